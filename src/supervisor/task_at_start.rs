//! Looks at a backlog's task once more when its turn comes, so that no agent is paid for what is no longer wanted.

use std::io;
use std::path::Path;

use super::task_change::{self, Target};
use super::tree_ops::TreeOps;
use crate::backlog::{self, Backlog, Drift, State};
use crate::catalog::OwnFiles;
use crate::model::backlog::{BacklogTask, Format, Locator, Split, Tick};
use crate::model::plan::{Plan, TASK_SHOWN};
use crate::model::spec;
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
        // Whoever dismissed it was killed before the cancel was filed.
        if self.run.cancels() == 0 && self.run.work()?.record.dismissal.is_some() {
            return self.withdraw(plan, String::new(), None);
        }
        let Some(submitted) = plan.submitted_task() else { return Ok(TaskAtStart::AsSubmitted) };
        let branch = start.branch();
        let tip = branch.map(|branch| git.resolve(&format!("refs/heads/{branch}"))).transpose()?.flatten();
        let target =
            branch.zip(tip.as_deref()).map(|(branch, tip)| Target { branch, tip, start: &self.worktrees.base });
        let Some(found) = task_change::find(git, &submitted, target.as_ref())? else {
            return Ok(TaskAtStart::AsSubmitted);
        };
        let task = &submitted.task;
        let what = found.change.describe(task).unwrap_or_default();
        let replacement = match found.change {
            TaskChange::Unchanged | TaskChange::Moved | TaskChange::Corrected | TaskChange::Unreadable(_) => {
                return Ok(TaskAtStart::AsSubmitted);
            }
            TaskChange::Reworded(_) => {
                let Some(reworded) = reworded(plan, start, task) else { return Ok(TaskAtStart::AsSubmitted) };
                let note = format!("{what}, and was started with its new words");
                self.run.home().update_work(plan.work_id(), |record| record.task_note = Some(note))?;
                return Ok(TaskAtStart::Reworded(reworded.into()));
            }
            TaskChange::Ticked => Some(Replacement::DoneByHand),
            TaskChange::Held(_) | TaskChange::Deleted => is_dropped(plan, task).then_some(Replacement::Dropped),
        };
        self.withdraw(plan, format!("{what}, so it was not started"), replacement)
    }

    fn withdraw(&self, plan: &Plan, why: String, replacement: Option<Replacement>) -> io::Result<TaskAtStart> {
        reconcile::withdraw(&self.run, why, replacement)?;
        reconcile::wake_work_followers(self.run.home(), plan.work_id())?;
        Ok(TaskAtStart::Dismissed)
    }
}

/// The user's source as it is now, with the task's file and locator. `None` if it could not be submitted as it is.
fn read_again<'a>(plan: &Plan, old: &'a BacklogTask) -> Option<(Backlog, &'a Path, &'a Locator)> {
    let Some(Tick::Edit { file, locator }) = &old.tick else { return None };
    let mut path = file.as_path();
    let mut name = Path::new(&old.source);
    if old.format.is_folder() {
        path = path.parent()?;
        name = path.strip_prefix(&plan.worktrees.as_ref()?.checkout).unwrap_or(name);
    }
    let by = (old.format == Format::Sections).then_some(Split::Section);
    let source = backlog::Source { files: &OwnFiles, path, name: &name.to_string_lossy(), by, in_order: false };
    Some((backlog::read(&source).ok()?, file, locator))
}

/// Whether the task is cancelled or gone, so that others need not wait for it. A source in which an open task still
/// names a deleted one cannot be read.
fn is_dropped(plan: &Plan, old: &BacklogTask) -> bool {
    read_again(plan, old).is_some_and(|(backlog, _, locator)| {
        let found = backlog.find_all(&[locator]).pop().flatten().map(|(index, _)| &backlog.tasks[index]);
        let task = found.or_else(|| backlog.tasks.iter().find(|task| task.id == old.id));
        task.is_none_or(|task| task.state == State::Done)
    })
}

/// `None` if the user's file cannot be read, or is not where the task was reworded. The landing then asks a person.
fn reworded(plan: &Plan, start: &LateStart, old: &BacklogTask) -> Option<Reworded> {
    let (backlog, file, locator) = read_again(plan, old)?;
    let Some((index, Drift::Reworded)) = backlog.find_all(&[locator]).pop()? else { return None };
    let new = backlog.tasks.into_iter().nth(index)?;
    let Some(Tick::Edit { locator, .. }) = new.tick else { return None };
    Some(Reworded {
        text: spec::wrapped(start.template.as_deref(), &new.text),
        task: BacklogTask {
            id: new.id,
            title: plan.secrets.gist(&new.title, TASK_SHOWN),
            tick: Some(Tick::Edit { file: file.to_owned(), locator }),
            ..old.clone()
        },
    })
}
