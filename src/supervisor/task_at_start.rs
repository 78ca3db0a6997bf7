//! Looks at a backlog's task once more when its turn comes, so that no agent is paid for what is no longer wanted.

use std::io;
use std::path::Path;

use super::task_state::{self, Target, TaskState};
use super::tree_ops::TreeOps;
use crate::backlog::{self, Drift};
use crate::catalog::OwnFiles;
use crate::model::backlog::{BacklogTask, Format, Split, Tick};
use crate::model::fact::Request;
use crate::model::plan::{Plan, TASK_SHOWN};
use crate::model::spec;
use crate::model::start::{LateStart, Reworded};
use crate::model::work::{Dismissal, Replacement};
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
        let Some(submitted) = plan.submitted_task().filter(|_| plan.work.first.is_none()) else {
            return Ok(TaskAtStart::AsSubmitted);
        };
        let branch = start.branch();
        let tip = branch.map(|branch| git.resolve(&format!("refs/heads/{branch}"))).transpose()?.flatten();
        let target =
            branch.zip(tip.as_deref()).map(|(branch, tip)| Target { branch, tip, start: &self.worktrees.base });
        let Some(found) = task_state::find(git, &submitted, target.as_ref())? else {
            return Ok(TaskAtStart::AsSubmitted);
        };
        let what = found.state.describe(&submitted).unwrap_or_default();
        match found.state {
            TaskState::Open(Drift::Reworded) => {
                let Some(reworded) = read_again(plan, start, &submitted.task) else {
                    return Ok(TaskAtStart::AsSubmitted);
                };
                let note = format!("{what}, and was started with its new words");
                self.run.home().update_work(plan.work_id(), |record| record.task_note = Some(note))?;
                Ok(TaskAtStart::Reworded(reworded.into()))
            }
            TaskState::Open(_) | TaskState::Unreadable(_) => Ok(TaskAtStart::AsSubmitted),
            TaskState::Ticked | TaskState::Held(_) | TaskState::Deleted => {
                self.dismiss(plan, format!("{what}, so it was not started"), found.state == TaskState::Ticked)?;
                Ok(TaskAtStart::Dismissed)
            }
        }
    }

    fn dismiss(&self, plan: &Plan, why: String, is_done_by_hand: bool) -> io::Result<()> {
        let home = self.run.home();
        home.update_work(plan.work_id(), |record| {
            record.dismissal.get_or_insert(Dismissal { at: runner::now(), why: Some(why), is_for_closed_task: true });
            if is_done_by_hand {
                record.replacement = Some(Replacement::DoneByHand);
            }
        })?;
        reconcile::wake_work_followers(home, plan.work_id())?;
        let lock = home.lock_queue()?;
        if self.run.cancels() == 0 {
            self.run.file_request(&lock, &Request::Cancel, None)?;
        }
        Ok(())
    }
}

/// `None` if the user's file cannot be submitted as it is now, or is not where the task was reworded. The landing then
/// asks a person.
fn read_again(plan: &Plan, start: &LateStart, old: &BacklogTask) -> Option<Reworded> {
    let Some(Tick::Edit { file, locator }) = &old.tick else { return None };
    let mut path = file.as_path();
    let mut name = Path::new(&old.source);
    if matches!(old.format, Format::Folder | Format::BacklogMd) {
        path = path.parent()?;
        name = path.strip_prefix(&plan.worktrees.as_ref()?.checkout).unwrap_or(name);
    }
    let by = (old.format == Format::Sections).then_some(Split::Section);
    let source = backlog::Source { files: &OwnFiles, path, name: &name.to_string_lossy(), by, in_order: false };
    let backlog = backlog::read(&source).ok()?;
    let Some((index, Drift::Reworded)) = backlog.find_all(&[locator]).pop()? else { return None };
    let new = backlog.tasks.into_iter().nth(index)?;
    let Some(Tick::Edit { locator, .. }) = new.tick else { return None };
    Some(Reworded {
        text: spec::wrapped(start.template.as_deref(), &new.text),
        task: BacklogTask {
            id: new.id,
            title: plan.secrets.gist(&new.title, TASK_SHOWN),
            tick: Some(Tick::Edit { file: file.clone(), locator }),
            ..old.clone()
        },
    })
}
