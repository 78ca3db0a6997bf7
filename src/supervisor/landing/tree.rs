//! The tree in which a landing's set-ups and checks run. Nothing that they do to it is saved.

use std::io;

use super::{Lander, reject_all};
use crate::model::fact::{Ending, Fact, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::land::{Abandonment, Batch, LandingFact};
use crate::model::outcome::{Fault, Reason};
use crate::model::task::Call;
use crate::model::text;
use crate::model::work::Concern;
use crate::supervisor::Supervisor;
use crate::supervisor::chores::Subject;
use crate::supervisor::tree_ops::{lasting, persist};
use crate::worktree::Tree;
use crate::worktree::land::LandingTree;
use crate::worktree::redirect::Source;

impl Lander<'_> {
    pub(super) fn check_out(&self, batch: &Batch, commit: &str, fresh: bool) -> io::Result<Vec<LandingFact>> {
        let check_out = |tree: &Tree| {
            let cache = &self.plan.project.cache;
            LandingTree { tree, commit }.check_out(fresh, cache, self.tree_ops.spares.as_deref())?;
            self.tree_ops.include(&StepId::RUN, tree, commit)?;
            Ok(vec![LandingFact::CheckedOut { path: tree.path.to_owned() }])
        };
        self.with_git(check_out, |error| {
            let steps = batch.members.iter().map(|member| &member.step);
            let rejections = reject_all(steps, format!("the landing's worktree could not be made: {error}"));
            [vec![LandingFact::Abandoned(Abandonment::Withdrawn)], rejections].concat()
        })
    }
}

impl Supervisor<'_> {
    /// Records the verdict of a job in the landing's tree. A pass counts only on the files as they were merged.
    pub(in crate::supervisor) fn conclude_in_landing(&mut self, job: JobId, mut verdict: Verdict) -> io::Result<()> {
        let saved = Fact::Saved { step: job.step.clone(), change: None, doubt: None };
        if let Ending::Failed(fault) = &mut verdict.ending
            && verdict.concerns.iter().any(Concern::needs_review)
        {
            fault.reason = Reason::Review;
        }
        let commit = self.engine.commit_under_check(&job.step).filter(|_| verdict.ending == Ending::Complete);
        let Some(commit) = commit.map(str::to_owned) else {
            return self.record(saved).and_then(|()| self.record(Fact::judged(job, verdict)));
        };
        let script =
            self.engine.task(&job.step).map(|task| self.secrets.gist(&task.spec.title(), 200)).unwrap_or_default();
        let setup = self.engine.task(&job.step).and_then(|task| match &task.spec.call {
            Call::Shell(script) => Some(script.clone()),
            _ => None,
        });
        let launch = self.engine.in_flight().get(&job).filter(|_| job.part == Part::OldTests);
        let old_tests = launch.and_then(|launch| launch.old_tests.clone());
        let is_check = job.part == Part::Verify && self.engine.old_tests_under_check(&job.step).is_none();
        self.add_git_chore(Subject::Tree(StepId::RUN), move |tree_ops| {
            let edited = tree_ops.with_tree(&StepId::RUN, |tree| {
                lasting(persist(|| {
                    if let Some(script) = &setup {
                        tree_ops.repair(&StepId::RUN, tree, Source::Setup { commit: &commit, script })?;
                    }
                    let tree = LandingTree { tree, commit: &commit };
                    match &old_tests {
                        Some(old) => tree.finish_old_tests(&old.tree).map(|()| Vec::new()),
                        None if is_check => tree.edited(),
                        None => tree.finish_setup(),
                    }
                }))
            })?;
            match edited.map(|files| (!files.is_empty()).then(|| text::paths(&files))) {
                Ok(None) => {}
                Ok(Some(files)) if is_check => {
                    let error = format!("`{script}` changed {files}, so it did not pass on the files as merged");
                    verdict.ending = Ending::Failed(Fault::new(Reason::Verify, error));
                }
                Ok(Some(files)) => {
                    verdict.notes.push(format!("its changes to {files} are undone, since they would not land"))
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    verdict.ending = Ending::Failed(Fault::new(Reason::Exit, error))
                }
                Err(error) => {
                    let reason = if error.kind() == io::ErrorKind::Interrupted { Reason::Lost } else { Reason::Exit };
                    let error = format!("the landing's worktree could not be read afterwards: {error}");
                    verdict.ending = Ending::Failed(Fault::new(reason, error));
                }
            }
            Ok(vec![saved, Fact::judged(job, verdict)])
        })
    }
}
