//! A check or a review has its tree to itself, and no step completes without its old tests and its review.

use super::Simulation;
use crate::model::check::OldTests;
use crate::model::fact::{Ending, Launch};
use crate::model::id::{JobId, Part};
use crate::model::work::{Concern, ConcernKind};

impl Simulation {
    pub(super) fn add_checked_tree(&self, launch: &mut Launch, die: usize) {
        let Some(task) = self.engine.task(&launch.job.step).filter(|task| task.tree().is_some()) else { return };
        if launch.is_for_old_tests() || !task.judges_in(launch.job.part) {
            return;
        }
        launch.tree = Some("files".into());
        let touches_tests = task.checks_in(launch.job.part) && die % 5 < 2;
        launch.old_tests = touches_tests.then(|| OldTests { tree: "old".into(), files: Vec::new() }.into());
    }

    pub(super) fn check_alone(&self, job: &JobId) {
        let task = |job: &JobId| self.engine.task(&job.step).filter(|_| job.part != Part::Notice);
        let Some(own) = task(job).filter(|own| own.tree().is_some()) else { return };
        for other in &self.running {
            let Some(neighbour) = task(other).filter(|it| it.tree() == own.tree()) else { continue };
            assert!(!own.judges_in(job.part) && !neighbour.judges_in(other.part), "{job} shares a tree with {other}");
        }
    }

    /// A reviewer objects now and then, and its author may then work again.
    pub(super) fn concerns(&mut self, job: &JobId, ending: &Ending) -> Vec<Concern> {
        let reviewer = self.engine.task(&job.step).filter(|_| job.part == Part::Work && *ending == Ending::Complete);
        let objects = self.journal.len().is_multiple_of(3) && self.resumes < 20;
        let Some(author) = reviewer.and_then(|it| self.engine.author_under(it)) else { return Vec::new() };
        // A reviewer that is steered answers again, and its last answer counts.
        if objects && (author.has_retry() || author.tree().is_none()) {
            self.finished.remove(&author.id);
            self.worked.remove(&author.id);
        } else {
            self.finished.insert(author.id.clone());
        }
        Vec::from_iter(objects.then(|| Concern::new(ConcernKind::Review, "no")))
    }

    pub(super) fn check_judged(&self) {
        assert!(!self.engine.owes_audit(), "it is complete without an audit");
        for task in self.engine.tasks().filter(|task| task.is_complete() && task.reused.is_none()) {
            let last = task.jobs.last().unwrap();
            let has_passed = last.verdict.as_ref().is_some_and(|verdict| verdict.ending == Ending::Complete);
            let lacks_old_tests =
                has_passed && last.launch.old_tests.is_some() && last.launch.job.part != Part::OldTests;
            assert!(!lacks_old_tests, "step {} is complete without its old tests", task.id);
            assert!(!task.needs_review(), "step {} is complete without its review", task.id);
        }
    }
}
