//! What has become of a backlog's task since it was submitted, in the user's own file and on the branch.

use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use runner::durable;

use crate::backlog::{self, Drift, Ticked};
use crate::model::backlog::{Locator, Tick};
use crate::model::text;
use crate::model::tick::{DueTick, SubmittedTask, TaskChange};
use crate::worktree::case;
use crate::worktree::{Git, tasks};

const TIME_TO_SAVE: Duration = Duration::from_millis(500);
const MOST_REREADS: usize = 10;

fn in_text(bytes: &[u8], locator: &Locator) -> TaskChange {
    let read = backlog::tick(bytes, locator).and_then(|ticked| {
        Ok(match ticked {
            Ticked::Edited { drift: Drift::Same, .. } => TaskChange::Unchanged,
            Ticked::Edited { drift: Drift::Moved, .. } => TaskChange::Moved,
            Ticked::Edited { drift: Drift::Corrected, .. } => TaskChange::Corrected,
            Ticked::Edited { drift: Drift::Reworded, .. } => TaskChange::Reworded(backlog::wording(bytes, locator)?),
            Ticked::AlreadyDone { .. } => TaskChange::Ticked,
            Ticked::Held { word } => TaskChange::Held(text::printable(&text::gist(&word, 40))),
            Ticked::Gone => TaskChange::Deleted,
        })
    });
    read.unwrap_or_else(|error| TaskChange::Unreadable(text::printable(&text::gist(&error.to_string(), 200))))
}

/// Editors empty a file or move it away before they write it, so a task may only seem gone or cut short. That is
/// believed once the file has been left alone for a moment.
fn in_file(file: &Path, locator: &Locator) -> io::Result<TaskChange> {
    let modified = || file.ancestors().find_map(|path| path.metadata().ok()?.modified().ok());
    let mut change = read_once(file, locator)?;
    for _ in 0..MOST_REREADS {
        if !matches!(change, TaskChange::Deleted | TaskChange::Reworded(_) | TaskChange::Unreadable(_)) {
            break;
        }
        let before = modified();
        let age = before.map_or(TIME_TO_SAVE, |at| at.elapsed().unwrap_or_default());
        thread::sleep(TIME_TO_SAVE.saturating_sub(age));
        change = read_once(file, locator)?;
        if modified() == before {
            break;
        }
    }
    Ok(change)
}

fn read_once(file: &Path, locator: &Locator) -> io::Result<TaskChange> {
    match durable::optional(fs::read(file)) {
        Ok(Some(bytes)) => Ok(in_text(&bytes, locator)),
        Ok(None) if locator.format.is_folder() && file.parent().is_some_and(Path::exists) => Ok(TaskChange::Deleted),
        // It may only be stashed, and that says nothing of any one task.
        Ok(None) => Ok(TaskChange::Unreadable("there is no such file".into())),
        Err(error) if durable::is_transient(&error) => Err(error),
        Err(error) => Ok(TaskChange::Unreadable(error.to_string())),
    }
}

/// A branch that a task is to land on.
pub struct Target<'a> {
    pub branch: &'a str,
    pub tip: &'a str,
    /// The commit that the task's work began on.
    pub start: &'a str,
}

pub struct Found {
    pub change: TaskChange,
    pub tick: DueTick,
}

/// If the task's file is gone, and git sees it under another name since the commit `start`, has the task name that.
/// Returns whether it has.
pub fn follow_rename(git: &Git, submitted: &mut SubmittedTask, start: &str) -> io::Result<bool> {
    let own = submitted.file();
    let (Some(own), Some(Tick::Edit { file, .. })) = (own, &mut submitted.task.tick) else { return Ok(false) };
    let is_there = file.exists() && case::on_disk(&submitted.checkout, file) == *file;
    if is_there || !submitted.checkout.join(".git").exists() {
        return Ok(false);
    }
    let Some(new) = tasks::renamed(&git.at(&submitted.checkout), start, &own.path)? else { return Ok(false) };
    // People move a spec to a folder such as `done` when they no longer want it worked on.
    if own.format.is_folder() && new.parent() != own.path.parent() && file.parent().is_some_and(Path::exists) {
        return Ok(false);
    }
    *file = submitted.checkout.join(new);
    Ok(true)
}

/// `None` if the task is not ticked in a file.
pub fn find(git: &Git, submitted: &SubmittedTask, target: Option<&Target>) -> io::Result<Option<Found>> {
    let Some(Tick::Edit { file, locator }) = &submitted.task.tick else { return Ok(None) };
    let mut tick = DueTick { path: None, untracked: Some(file.clone()), locator: locator.clone() };
    let Some(path) = submitted.file().map(|file| file.path) else {
        return Ok(Some(Found { change: in_file(file, locator)?, tick }));
    };
    let mut change = TaskChange::Unchanged;
    let mut has_target = false;
    if submitted.checkout.join(".git").exists() {
        let checkout = git.at(&submitted.checkout);
        let current = checkout.run(&["branch", "--show-current"])?;
        has_target = target.is_some_and(|target| target.branch == current);
        if tasks::is_tracked(&checkout, &path)? {
            tick.untracked = None;
        }
        // On some other branch, a tracked file says nothing of what the user wants now.
        let is_on_its_branch = has_target || submitted.task.read_on.as_deref().unwrap_or_default() == current;
        if is_on_its_branch || tick.untracked.is_some() && file.exists() {
            change = in_file(file, locator)?;
        }
    }
    // A checkout of the branch has all that the branch's copy has, and the user's later edits too.
    if !has_target
        && change.is_as_submitted()
        && let Some(target) = target
        && let Some(changed) = change_on_branch(git, target, &path, locator)?
    {
        change = changed;
    }
    tick.path = Some(path);
    Ok(Some(Found { change, tick }))
}

/// A branch that has always lacked the task, or had other words for it, has not changed it.
fn change_on_branch(git: &Git, target: &Target, path: &Path, locator: &Locator) -> io::Result<Option<TaskChange>> {
    let change_in = |commit: &str| {
        let text = tasks::read(git, commit, path)?;
        io::Result::Ok(text.map_or(TaskChange::Deleted, |text| in_text(&text, locator)))
    };
    let change = change_in(target.tip)?;
    if change == TaskChange::Unchanged {
        return Ok(None);
    }
    // Two histories may have nothing in common.
    let Ok(shared) = git.run(&["merge-base", target.start, target.tip]) else { return Ok(None) };
    Ok((change_in(&shared)? != change).then_some(change))
}
