//! Where a piece of work stands for those who wait for it, and who they are. This asks nothing of git.

use std::io;
use std::path::PathBuf;

use runner::{crash, durable};

use super::{Home, LoadError, RunDir, StoredWork};
use crate::engine::TaskRun;
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::work::{Landed, Merge, Replacement};

/// A task that is started again more often than this has a damaged record.
const MOST_REPLACEMENTS: usize = 1000;
const WAITERS: &str = "followers";

#[derive(Clone, Debug)]
pub enum Standing {
    /// It has landed on the branch that was asked about.
    Landed(Landed),
    /// Its pull request was merged with all of it.
    Merged(Merge),
    /// A person has marked its task as done.
    DoneByHand,
    /// It is dismissed, and nothing waits for it.
    Dropped,
    Dismissed,
    Removed,
    /// Its head is queued or running.
    Working,
    /// Its head is paused, has failed or was cancelled.
    Stopped(RunDir, State),
    Complete(RunDir),
    /// Its head is complete, and an automatic landing could not take it, for this reason.
    Deferred(RunDir, String),
}

impl StoredWork {
    /// With no `branch`, a landing counts only once the work has no run left.
    pub fn standing(&self, branch: Option<&str>) -> Standing {
        let head = self.head_run().and_then(|head| Some((head.state()?, head)));
        let counts = |landed: &&Landed| match branch {
            Some(branch) => landed.branch.as_ref().is_none_or(|own| own == branch),
            None => head.is_none(),
        };
        if let Some(landed) = self.record.landings.iter().rfind(counts) {
            return Standing::Landed(landed.clone());
        }
        match head {
            // Its changes may have been applied by hand, and are still needed by work that starts from them.
            Some((State::Complete, head))
                if branch.is_none() && self.record.dismissal.is_none() && !self.is_merged(Some(&head)) =>
            {
                Standing::Complete(head)
            }
            head => self.standing_at(head),
        }
    }

    fn is_merged(&self, head: Option<&RunDir>) -> bool {
        let merged = self.record.merged.as_ref().and_then(|merge| merge.run.as_ref());
        merged.is_some_and(|run| head.is_none_or(|head| head.id() == run))
    }

    /// Where it stands apart from its landings, given its head and that run's state.
    pub(super) fn standing_at(&self, head: Option<(State, RunDir)>) -> Standing {
        match head {
            _ if let Some(merge) = &self.record.merged
                && self.is_merged(head.as_ref().map(|(_, head)| head)) =>
            {
                Standing::Merged(merge.clone())
            }
            _ if self.record.replacement == Some(Replacement::DoneByHand) => Standing::DoneByHand,
            _ if self.record.replacement == Some(Replacement::Dropped) => Standing::Dropped,
            _ if self.record.dismissal.is_some() => Standing::Dismissed,
            None => Standing::Removed,
            Some((State::Queued | State::Running, _)) => Standing::Working,
            Some((state @ (State::Paused | State::Failed | State::Cancelled), head)) => Standing::Stopped(head, state),
            Some((State::Complete, head)) => match &self.record.deferral {
                Some(deferral) if deferral.run == *head.id() && !head.has_request(deferral.requests + 1) => {
                    Standing::Deferred(head, deferral.why.clone())
                }
                Some(_) | None => Standing::Complete(head),
            },
        }
    }
}

impl RunDir {
    /// For a complete run: whether an agent was asked to edit a worktree, and nothing was changed.
    pub fn is_empty_work(&self) -> bool {
        let edits = |task: &TaskRun| task.tree().is_some() && task.spec.agent().is_some_and(|agent| agent.may_edit());
        self.load().is_ok_and(|engine| engine.tasks().any(edits) && engine.complete_units().is_empty())
    }
    /// For a run that has not started: whether whoever dismissed its work was killed before filing the cancel.
    pub fn has_uncancelled_dismissal(&self) -> bool {
        self.cancels() == 0 && self.work().is_ok_and(|work| work.record.dismissal.is_some())
    }
}

impl Home {
    /// The work `id`, or the one in which its task was last started again.
    pub fn current_work(&self, id: &RunId) -> Result<StoredWork, LoadError> {
        let mut work = self.work(id)?;
        for _ in 0..MOST_REPLACEMENTS {
            let Some(Replacement::Work(next)) = &work.record.replacement else { break };
            let next = self.work(next)?;
            // The submit that named it may have been killed.
            if next.record == Default::default() {
                break;
            }
            work = next;
        }
        Ok(work)
    }

    /// Whether the first run of the work `id` has not ended, and nothing else has happened to that work. This reads no
    /// file, and so costs much less than its standing.
    pub fn is_in_first_run(&self, id: &RunId) -> bool {
        let run = self.run(id);
        self.work_stamp(id).is_none() && !run.has_result() && run.exists()
    }

    pub(super) fn work_waiters_dir(&self, work: &RunId) -> PathBuf {
        self.root.join(WAITERS).join(work.as_str())
    }

    /// Has `waiter` woken whenever `work` changes. It is only a short cut, since a reconcile finds the change too.
    pub fn add_work_waiter(&self, work: &RunId, waiter: &RunId) -> io::Result<()> {
        let dir = self.work_waiters_dir(work);
        crash::around("work.follow", || {
            durable::make_dirs(&dir)?;
            durable::append(&dir.join(waiter.as_str())).map(drop)
        })
    }

    pub fn work_waiters(&self, work: &RunId) -> io::Result<Vec<RunDir>> {
        let ids = super::ids_in(&self.work_waiters_dir(work))?;
        Ok(ids.iter().map(|id| self.run(id)).filter(RunDir::exists).collect())
    }

    /// For work whose last run has been removed.
    pub(super) fn drop_work_waiters(&self, work: &RunId) -> io::Result<()> {
        if self.has_waiter(work)? { Ok(()) } else { durable::remove_tree(&self.work_waiters_dir(work)) }
    }

    pub(super) fn has_waiter(&self, work: &RunId) -> io::Result<bool> {
        Ok(self.work_waiters(work)?.iter().any(|run| run.state().is_some_and(|state| !state.has_ended())))
    }

    /// The pieces of work that have waiters.
    pub(super) fn awaited_works(&self) -> io::Result<Vec<RunId>> {
        super::ids_in(&self.root.join(WAITERS))
    }
}
