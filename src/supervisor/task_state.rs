//! What has become of a backlog's task since it was submitted, in the user's own file and on the branch.

use std::fs;
use std::io;
use std::path::Path;

use runner::durable;

use crate::backlog::{self, Drift, Ticked};
use crate::model::backlog::{Locator, Tick};
use crate::model::text;
use crate::model::tick::{DueTick, SubmittedTask};
use crate::worktree::{Git, tasks};

#[derive(Clone, Debug, PartialEq)]
pub enum TaskState {
    Open(Drift),
    Ticked,
    /// This is the source's word for that.
    Held(String),
    Deleted,
    Unreadable(String),
}

impl TaskState {
    fn in_text(bytes: &[u8], locator: &Locator) -> TaskState {
        match backlog::tick(bytes, locator) {
            Ok(Ticked::Edited { drift, .. }) => TaskState::Open(drift),
            Ok(Ticked::AlreadyDone { .. }) => TaskState::Ticked,
            Ok(Ticked::Held { word }) => TaskState::Held(text::printable(&text::gist(&word, 40))),
            Ok(Ticked::Gone) => TaskState::Deleted,
            Err(error) => TaskState::Unreadable(text::printable(&text::gist(&error.to_string(), 200))),
        }
    }

    fn in_file(file: &Path, locator: &Locator) -> io::Result<TaskState> {
        match durable::optional(fs::read(file)) {
            Ok(Some(bytes)) => Ok(TaskState::in_text(&bytes, locator)),
            Ok(None) => Ok(TaskState::Deleted),
            Err(error) if durable::is_transient(&error) => Err(error),
            Err(error) => Ok(TaskState::Unreadable(error.to_string())),
        }
    }

    /// Whether it still asks for what its agent was told.
    pub fn is_as_submitted(&self) -> bool {
        matches!(self, TaskState::Open(drift) if *drift != Drift::Reworded)
    }

    /// What has happened to it, as a sentence about its work. `None` if nothing has.
    pub fn describe(&self, submitted: &SubmittedTask) -> Option<String> {
        let id = &submitted.task.id;
        let source = &submitted.task.source;
        let what = match self {
            TaskState::Open(Drift::Same) => return None,
            TaskState::Open(Drift::Moved) => format!("was moved within {source}"),
            TaskState::Open(Drift::Corrected) => format!("was corrected in {source}"),
            TaskState::Open(Drift::Reworded) => format!("was reworded in {source}"),
            TaskState::Ticked => format!("was ticked by hand in {source}"),
            TaskState::Held(word) => format!("was set to `{word}` in {source}"),
            TaskState::Deleted => format!("was deleted from {source}"),
            TaskState::Unreadable(error) => format!("could not be read in {source} ({error})"),
        };
        Some(text::printable(&format!("its task {id} {what} after it was submitted")))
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
    pub state: TaskState,
    pub tick: DueTick,
}

/// `None` if the task is not ticked in a file.
pub fn find(git: &Git, submitted: &SubmittedTask, target: Option<&Target>) -> io::Result<Option<Found>> {
    let Some(Tick::Edit { file, locator }) = &submitted.task.tick else { return Ok(None) };
    let mut tick = DueTick { path: None, untracked: Some(file.clone()), locator: locator.clone() };
    let Some(path) = submitted.file().map(|file| file.path) else {
        return Ok(Some(Found { state: TaskState::in_file(file, locator)?, tick }));
    };
    let mut state = TaskState::Open(Drift::Same);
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
            state = TaskState::in_file(file, locator)?;
        }
    }
    // A checkout of the branch has all that the branch's copy has, and the user's later edits too.
    if let Some(target) = target.filter(|_| !has_target && state.is_as_submitted())
        && let Some(changed) = change_on_branch(git, target, &path, locator)?
    {
        state = changed;
    }
    tick.path = Some(path);
    Ok(Some(Found { state, tick }))
}

/// A branch that has always lacked the task, or had other words for it, has not changed it.
fn change_on_branch(git: &Git, target: &Target, path: &Path, locator: &Locator) -> io::Result<Option<TaskState>> {
    let state_in = |commit: &str| {
        let text = tasks::read(git, commit, path)?;
        io::Result::Ok(text.map_or(TaskState::Deleted, |text| TaskState::in_text(&text, locator)))
    };
    let state = state_in(target.tip)?;
    if state == TaskState::Open(Drift::Same) {
        return Ok(None);
    }
    // Two histories may have nothing in common.
    let Ok(shared) = git.run(&["merge-base", target.start, target.tip]) else { return Ok(None) };
    Ok((state_in(&shared)? != state).then_some(state))
}
