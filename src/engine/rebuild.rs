//! When a set-up runs again, so that a check does not pass on a build of older files.
//!
//! ```text
//! attempt ─> rebuild ─> check ─> rebuild, with the old tests in place ─> old tests
//! ```
//!
//! A rebuild has its worktree to itself and is undone, as a check is. It never fails its step by its exit code: the
//! check that follows fails in its place, so that a retry, a loop and the old tests need no rule of their own for it.

use super::Engine;
use super::task::TaskRun;
use super::trees::{Build, Worktree};
use crate::model::fact::{Ending, Launch};
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};

impl TaskRun {
    /// The rebuild that has failed just before its next or running job, if that is a check of this `part`.
    pub fn failed_rebuild(&self, part: Part) -> Option<(&JobId, &Fault)> {
        let last = self.jobs.iter().rfind(|record| record.verdict.is_some())?;
        let last = Some(last).filter(|last| last.launch.job.part == Part::Rebuild && self.checks_in(part))?;
        let has_same_files = last.launch.old_tests.is_some() == (part == Part::OldTests);
        match &last.verdict.as_ref()?.ending {
            Ending::Failed(fault) if fault.reason == Reason::Verify && has_same_files => {
                Some((&last.launch.job, fault))
            }
            Ending::Failed(_) | Ending::Held(_) | Ending::Complete | Ending::Stopped => None,
        }
    }

    /// `launch`, or the rebuild that must come before it in `tree`.
    pub(super) fn after_rebuild(&self, launch: Launch, tree: &Worktree) -> Launch {
        let part = launch.job.part;
        let files = launch.old_tests.as_ref().map_or(&tree.tip, |old| &old.tree);
        let is_stale = match &tree.build {
            Build::Nothing => false,
            Build::Of(built) => built != files,
            Build::Stale => true,
        };
        if !is_stale || !self.checks_in(part) || self.failed_rebuild(part).is_some() {
            return launch;
        }
        Launch { tree: launch.tree, old_tests: launch.old_tests, ..Launch::plain(self.next_job(Part::Rebuild)) }
    }
}

impl Engine {
    /// Whether `task` is to go on though the set-up of its new tree has failed.
    ///
    /// The work may be what breaks the set-up, and then only an agent can mend it. The check still needs it to pass.
    pub fn starts_without_setup(&self, task: &TaskRun) -> bool {
        let has_changes = self.work_around(task).is_some_and(|work| !work.changes.is_empty());
        let has_work = has_changes || self.plan.work.repairs.is_some();
        // The agent of a step that is only rechecked gets no turn.
        let can_mend = task.spec.agent().is_some_and(|agent| agent.may_edit()) && task.reused.is_none();
        has_work && can_mend && !task.is_reviewer && self.is_checked(task)
    }
}
