//! What a run knows of the backlog task that it works on.

use std::path::PathBuf;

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
}

impl BacklogTask {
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
    /// By `bd close` in this directory.
    Beads { dir: PathBuf },
}

/// What it takes to find a task in a later version of its file, and to tick it there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Locator {
    pub format: Format,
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
