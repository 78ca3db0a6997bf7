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
    /// The rebuild that has just failed on the files which its next job, a check of this `part`, is to see.
    pub fn failed_rebuild(&self, part: Part) -> Option<(&JobId, &Fault)> {
        let last = self.jobs.last().filter(|last| last.launch.job.part == Part::Rebuild && self.checks_in(part))?;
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
    /// Whether the agent of `task` is to start though the set-up has failed.
    ///
    /// The work may be what breaks the set-up, and then only the agent can mend it. The check still needs it to pass.
    pub fn starts_without_setup(&self, task: &TaskRun) -> bool {
        let has_work = task.tree().and_then(|id| self.tree(&id)).is_some_and(|tree| !tree.changes.is_empty());
        let may_edit = task.spec.agent().is_some_and(|agent| agent.may_edit());
        has_work && may_edit && !task.is_reviewer && !task.is_verifying() && self.is_checked(task)
    }
}
