//! What a landing does about the backlog task of a piece of work: the trailer of its commit, and its tick.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::backlog::{BacklogTask, Format, Locator};
use super::is_default;
use super::redactor::Redactor;
use super::text;
use super::trailer::{self, TASK_TRAILER};

/// The trailer that has the task's title, if the message's subject is not that.
const TITLE_TRAILER: &str = "Cohort-Title";
const TITLE_LENGTH: usize = 72;

/// A task, with the checkout that it was submitted from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubmittedTask {
    pub task: BacklogTask,
    pub checkout: PathBuf,
}

/// The file of a repository that says whether a task is done.
#[derive(Clone, Debug)]
pub struct TaskFile {
    /// From the top of the repository.
    pub path: PathBuf,
    pub format: Format,
}

impl SubmittedTask {
    /// `None` if it lies outside the repository, or the source does not record what is done.
    pub fn file(&self) -> Option<TaskFile> {
        let file = self.task.tick.as_ref()?.file();
        Some(TaskFile { path: file.strip_prefix(&self.checkout).ok()?.to_owned(), format: self.task.format })
    }
}

/// What has become of a task in its source since it was submitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TaskChange {
    Unchanged,
    Moved,
    Corrected,
    /// With a digest of its new words.
    Reworded(u64),
    Ticked,
    /// With the status that it has been given.
    Held(String),
    Deleted,
    /// With the cause.
    Unreadable(String),
    /// The branch no longer has the work that it waited for, which has this name.
    LostDependency(String),
}

impl TaskChange {
    /// Whether the task is open, and still asks for what its agent was told.
    pub fn is_as_submitted(&self) -> bool {
        matches!(self, TaskChange::Unchanged | TaskChange::Moved | TaskChange::Corrected)
    }

    pub fn is_open(&self) -> bool {
        self.is_as_submitted() || matches!(self, TaskChange::Reworded(_))
    }

    /// What has happened to `task`, as a sentence about its work. `None` if nothing has.
    pub fn describe(&self, BacklogTask { id, source, .. }: &BacklogTask) -> Option<String> {
        let what = match self {
            TaskChange::Unchanged => return None,
            TaskChange::Moved => format!("was moved within {source}"),
            TaskChange::Corrected => format!("was corrected in {source}"),
            TaskChange::Reworded(_) => format!("was reworded in {source}"),
            TaskChange::Ticked => format!("was ticked by hand in {source}"),
            TaskChange::Held(word) => format!("was set to `{word}` in {source}"),
            TaskChange::LostDependency(name) => format!("lost what it builds on, since {name} was reverted or reset"),
            TaskChange::Deleted => format!("was deleted from {source}"),
            TaskChange::Unreadable(error) => format!("could not be read in {source} ({error})"),
        };
        Some(text::printable(&format!("its task {id} {what} after it was submitted")))
    }
}

/// A tick that is to reach the user's own files once the branch has moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DueTick {
    /// Its file from the top of the repository, unless it lies outside. The branch's checkout gets the tick there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<PathBuf>,
    /// The file that it was read from, if git does not track that. It gets the tick whatever is checked out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untracked: Option<PathBuf>,
    pub locator: Locator,
}

/// What the message of the commit that lands a task says of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskTrailer {
    value: String,
    title: String,
    #[serde(default, skip_serializing_if = "is_default")]
    closing_line: Option<String>,
}

impl TaskTrailer {
    pub fn of(task: &BacklogTask, redactor: &Redactor) -> TaskTrailer {
        TaskTrailer {
            value: redactor.apply(&task.trailer()).replace(char::is_control, " "),
            title: text::gist(&redactor.apply(&task.title), TITLE_LENGTH),
            closing_line: task.closing_line(),
        }
    }

    /// Adding it twice changes nothing.
    pub fn add_to(&self, message: &str) -> String {
        let own = format!("{TASK_TRAILER}: {}", self.value);
        let mut message = message.to_owned();
        if let Some(closing) =
            self.closing_line.as_ref().filter(|closing| !message.lines().any(|line| line == *closing))
        {
            message = trailer::end_body_with(&message, closing);
        }
        if !trailer::lines(&message).any(|line| line == own) {
            message = trailer::append(&message, &own);
        }
        // An id may be used again for another task, so a later submit looks for the title too.
        if !names_title(&message, &self.title) {
            message = trailer::append(&message, &format!("{TITLE_TRAILER}: {}", self.title));
        }
        message
    }
}

/// Whether the subject of `message`, or its trailer for that, is this title.
pub fn names_title(message: &str, title: &str) -> bool {
    let letters = |text: &str| -> String {
        text::gist(text, TITLE_LENGTH).to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
    };
    let trailers = trailer::lines(message).filter_map(|line| line.strip_prefix(TITLE_TRAILER)?.strip_prefix(':'));
    trailers.chain(message.lines().next()).any(|named| letters(named.trim()) == letters(title))
}
