//! What a run knows of the backlog task that it works on.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::RunId;
use super::is_default;

/// What `--by` makes a task of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    Line,
    Section,
}

/// How a source is written, which says how it is read again and ticked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Lines,
    MarkdownList,
    Checklist,
    /// A checklist with `--by section`.
    Sections,
    Folder,
    BacklogMd,
    Ralph,
    Taskmaster,
    Beads,
    GithubIssues,
    Json,
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Format::Lines => "a list of lines",
            Format::MarkdownList => "a Markdown list",
            Format::Checklist => "a Markdown checklist",
            Format::Sections => "a Markdown checklist by section",
            Format::Folder => "a folder of specs",
            Format::BacklogMd => "a Backlog.md project",
            Format::Ralph => "a Ralph PRD",
            Format::Taskmaster => "a Taskmaster list",
            Format::Beads => "a list of beads issues",
            Format::GithubIssues => "a list of GitHub issues",
            Format::Json => "a JSON list",
        })
    }
}

/// A task of a backlog, as it was when its work was submitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BacklogTask {
    /// The source's path from the top of its repository, or else its file name.
    pub source: String,
    pub format: Format,
    pub id: String,
    /// It has no secret in it.
    pub title: String,
    /// Absent if its source does not record what is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tick: Option<Tick>,
    /// The branch that was checked out when the source was read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_on: Option<String>,
    /// It is an issue of the repository on GitHub, which its commit is to close.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_issue: bool,
}

impl BacklogTask {
    /// The line by which GitHub closes it.
    pub fn closing_line(&self) -> Option<String> {
        self.is_issue.then(|| format!("Closes {}", self.id))
    }

    /// The value of the trailer `Cohort-Task`.
    pub fn trailer(&self) -> String {
        format!("{}#{}", self.source, self.id)
    }
}

/// How a task is marked as done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tick {
    /// By an edit of the file at this absolute path.
    Edit { file: PathBuf, locator: Locator },
    /// By `bd close` in `dir`. `file` is the export that it was read from.
    Beads { dir: PathBuf, file: PathBuf },
}

impl Tick {
    pub fn file(&self) -> &Path {
        let (Tick::Edit { file, .. } | Tick::Beads { file, .. }) = self;
        file
    }

    pub fn locator(&self) -> Option<&Locator> {
        if let Tick::Edit { locator, .. } = self { Some(locator) } else { None }
    }
}

/// What it takes to find a task in a later version of its file, and to tick it there. It has digests in place of the
/// task's words, which may hold a secret. It depends on the tasks around it, so two locators of one task may differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Locator {
    pub format: Format,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dialect: Dialect,
    /// One for the task, or for a section one for each of its open boxes.
    pub signatures: Vec<Signature>,
    /// The task has no status that could be set, so its tick changes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_no_status: bool,
}

impl Format {
    /// Whether each task has a file of its own.
    pub fn is_folder(self) -> bool {
        matches!(self, Format::Folder | Format::BacklogMd)
    }
}

/// What a tracker keeps outside the file of its tasks, and is needed to read that file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Dialect {
    /// Taskmaster's tag.
    #[serde(skip_serializing_if = "is_default")]
    pub tag: Option<String>,
    /// The status that a folder's files have when they are done, such as the last of Backlog.md's.
    #[serde(skip_serializing_if = "is_default")]
    pub done: Option<String>,
}

/// What tells one box or record from the others of its file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Signature {
    /// Its own id, unless another task has the same.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    pub digests: Digests,
    /// Present if other tasks have the very same words.
    #[serde(skip_serializing_if = "is_default")]
    pub copies: Option<Copies>,
    /// Another task has the same title, so only its heading says which is which.
    #[serde(skip_serializing_if = "is_default")]
    pub shares_title: bool,
    /// The digests of other tasks' titles that could be taken for a new wording of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub similar: Vec<u32>,
    /// There are too many of those to list.
    #[serde(skip_serializing_if = "is_default")]
    pub has_many_similar: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Digests {
    pub headings: u32,
    /// Of its title and body, to the letter.
    pub written: u32,
    /// Of all its words, whatever their case and punctuation.
    pub words: u64,
    /// Of those of its signs that mean something.
    pub signs: u32,
    /// Of each of its title's first words.
    pub title: Vec<u32>,
    /// Of the first letters of those, which a typo leaves alone.
    pub initials: u32,
    /// Of the words after those.
    pub rest: u64,
    /// Of the nearest other titles above and below it.
    pub neighbours: [u32; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Copies {
    /// Its place among those under its heading, from 0.
    pub index: usize,
    pub under_heading: usize,
    pub in_file: usize,
}

/// `sources/<digest>.json`: the piece of work that each task of one source has been given. No removal changes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceRecord {
    pub tasks: Vec<StartedTask>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartedTask {
    pub id: String,
    pub work: RunId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub locator: Option<Locator>,
    /// Its target, if its agents could only read. Such work counts only for a submit that would do the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_by: Option<String>,
}

/// What a status shows of a [`BacklogTask`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskName {
    pub source: String,
    pub id: String,
    pub title: String,
}

impl From<&BacklogTask> for TaskName {
    fn from(task: &BacklogTask) -> TaskName {
        TaskName { source: task.source.clone(), id: task.id.clone(), title: task.title.clone() }
    }
}
