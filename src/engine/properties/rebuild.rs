//! No check runs on a build that a step has outdated, that has failed, or that is of other tests.

use super::Simulation;
use crate::engine::TaskRun;
use crate::model::fact::{Ending, Fact, SetupOutcome};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};

/// What the build in a tree is of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sources {
    Work,
    OldTests,
    Unknown,
}

impl Simulation {
    pub(super) fn fails_as_a_check(&self, job: &JobId) -> bool {
        match job.part {
            Part::Setup => self.engine.starts_without_setup(self.engine.task(&job.step).unwrap()),
            part => matches!(part, Part::Rebuild | Part::Verify | Part::OldTests),
        }
    }

    pub(super) fn end_setup(&mut self, task: &TaskRun, part: Part, ending: &Ending) {
        let tree = task.tree().unwrap();
        let passed = *ending == Ending::Complete;
        if part == Part::Rebuild {
            let old_tests = task.running_launch().unwrap().old_tests.as_ref().map(|old| old.tree.clone());
            if passed {
                self.builds.insert(tree.clone(), if old_tests.is_some() { Sources::OldTests } else { Sources::Work });
            }
            self.record(Fact::Saved { step: task.id.clone(), change: None, doubt: None });
            self.unsaved.remove(&task.id);
            return self.record(Fact::TreeRebuilt { tree, excluded: Vec::new(), passed, old_tests });
        }
        let (outcome, sources) = match ending {
            Ending::Complete if self.journal.len().is_multiple_of(3) => (SetupOutcome::Installed, None),
            Ending::Complete if self.journal.len().is_multiple_of(5) => (SetupOutcome::Undone, Some(Sources::Unknown)),
            Ending::Complete => (SetupOutcome::Built, Some(Sources::Work)),
            Ending::Failed(Fault { reason: Reason::Verify, .. }) => (SetupOutcome::Failed, Some(Sources::Unknown)),
            Ending::Failed(_) | Ending::Held(_) | Ending::Stopped => return,
        };
        self.builds.remove(&tree);
        self.builds.extend(sources.map(|sources| (tree.clone(), sources)));
        self.record(Fact::TreeReady { tree, commit: "ready".into(), excluded: Vec::new(), outcome, stamps: None });
    }

    /// Now and then, the look before a check finds that the work has changed what the set-up installs.
    pub(super) fn call_for_rebuild(&mut self, job: &JobId, die: usize) -> Option<Fact> {
        let tree = self.engine.task(&job.step).filter(|task| task.checks_in(job.part) && die % 3 == 1)?.tree()?;
        self.plan.setup()?;
        self.engine.tree(&tree)?.installed_on()?;
        self.builds.insert(tree.clone(), Sources::Unknown);
        Some(Fact::RebuildDue { tree })
    }

    pub(super) fn check_built(&mut self, job: &JobId) {
        let task = self.engine.task(&job.step).unwrap();
        let Some(sources) = task.tree().and_then(|tree| self.builds.get_mut(&tree)) else {
            return assert!(job.part != Part::Rebuild, "{job} repeats a set-up that builds nothing");
        };
        if task.checks_in(job.part) {
            let wanted = if job.part == Part::OldTests { Sources::OldTests } else { Sources::Work };
            assert!(*sources == wanted || task.failed_rebuild(job.part).is_some(), "{job} sees a build of {sources:?}");
        } else if job.part == Part::Rebuild || !task.is_reviewer {
            *sources = Sources::Unknown;
        }
    }
}
