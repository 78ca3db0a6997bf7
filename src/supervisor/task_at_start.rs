//! Looks at a backlog's task once more when its turn comes, so that no agent is paid for what is no longer wanted.

use std::io;

use super::task_change::{self, Target};
use super::tree_ops::TreeOps;
use crate::backlog::Reread;
use crate::catalog::OwnFiles;
use crate::model::plan::Plan;
use crate::model::start::{LateStart, Reworded};
use crate::model::tick::TaskChange;
use crate::model::work::Replacement;
use crate::reconcile;
use crate::worktree::Git;

pub(super) enum TaskAtStart {
    AsSubmitted,
    Reworded(Box<Reworded>),
    /// Its work has been dismissed, and its run is to be cancelled.
    Dismissed,
}

impl TreeOps {
    /// Doing it twice changes nothing.
    pub(super) fn settle_task(&self, git: &Git, plan: &Plan, start: &LateStart) -> io::Result<TaskAtStart> {
        // A person has asked for any later run, and knows what has become of the task.
        if plan.work.first.is_some() {
            return Ok(TaskAtStart::AsSubmitted);
        }
        if self.run.has_uncancelled_dismissal() {
            return self.withdraw(plan, String::new(), None);
        }
        let Some(mut submitted) = plan.submitted_task() else { return Ok(TaskAtStart::AsSubmitted) };
        let branch = start.branch();
        let tip = branch.map(|branch| git.resolve(&format!("refs/heads/{branch}"))).transpose()?.flatten();
        let target =
            branch.zip(tip.as_deref()).map(|(branch, tip)| Target { branch, tip, start: &self.worktrees.base });
        let has_moved = task_change::follow_rename(git, &mut submitted, &self.worktrees.base)?;
        let Some(found) = task_change::find(git, &submitted, target.as_ref())? else {
            return Ok(TaskAtStart::AsSubmitted);
        };
        let task = &submitted.task;
        let what = found.change.describe(task).unwrap_or_default();
        let reread = || Reread::of(&OwnFiles, plan, task);
        let replacement = match found.change {
            // Its landing finds the task's file by itself, but only if that was renamed after the work began.
            change if has_moved && change.is_as_submitted() => {
                let moved = Reworded { text: plan.workflow.task.clone(), task: task.clone() };
                return Ok(TaskAtStart::Reworded(moved.into()));
            }
            TaskChange::Unchanged
            | TaskChange::Moved
            | TaskChange::Corrected
            | TaskChange::Unreadable(_)
            | TaskChange::LostDependency(_) => return Ok(TaskAtStart::AsSubmitted),
            TaskChange::Reworded(_) => {
                // If it was reworded elsewhere than in the user's file, the landing asks a person.
                let Some(reworded) = reread().and_then(|it| it.reworded()) else { return Ok(TaskAtStart::AsSubmitted) };
                let note = format!("{what}, and was started with its new words");
                self.run.home().update_work(plan.work_id(), |record| record.task_note = Some(note))?;
                return Ok(TaskAtStart::Reworded(reworded.into()));
            }
            TaskChange::Ticked => Some(Replacement::DoneByHand),
            TaskChange::Held(_) | TaskChange::Deleted => {
                reread().is_some_and(|it| it.is_dropped()).then_some(Replacement::Dropped)
            }
        };
        self.withdraw(plan, format!("{what}, so it was not started"), replacement)
    }

    fn withdraw(&self, plan: &Plan, why: String, replacement: Option<Replacement>) -> io::Result<TaskAtStart> {
        reconcile::withdraw(&self.run, why, replacement)?;
        reconcile::wake_work_waiters(self.run.home(), plan.work_id())?;
        Ok(TaskAtStart::Dismissed)
    }
}
