//! A run whose start is settled only when its turn comes: what it waits for, and the files that it then starts from.

use serde::{Deserialize, Serialize};

use super::backlog::BacklogTask;
use super::id::RunId;
use super::is_default;
use super::secrets::Secrets;
use super::work::{Dependency, StackedRun};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LateStart {
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependencies: Vec<Dependency>,
    pub from: StartFrom,
    /// It was submitted with `--in-order`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_order: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StartFrom {
    /// This branch as it is then. Each dependency must have landed on it.
    Branch(String),
    /// The files of its submit, with the work of each dependency.
    MergedWork,
    /// The work of its first dependency, as `--base` has named it, with that of the others.
    NamedWork,
    /// It has no worktree, and finds what its dependencies did in the directory itself.
    Directory,
}

/// The files that such a run has started from. They replace those that its plan was written with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Started {
    pub base: String,
    /// These four are as in [`Work`](super::work::Work).
    #[serde(skip_serializing_if = "is_default")]
    pub stacked_on: Vec<RunId>,
    #[serde(skip_serializing_if = "is_default")]
    pub stack_base: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub below: Vec<StackedRun>,
    #[serde(skip_serializing_if = "is_default")]
    pub builds_on: Vec<Dependency>,
    /// Those of the runs whose files it has.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Secrets,
    #[serde(skip_serializing_if = "is_default")]
    pub reworded: Option<Box<Reworded>>,
}

/// A backlog's task as it reads now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reworded {
    /// What its agent is told.
    pub text: String,
    pub task: BacklogTask,
}

impl LateStart {
    /// The branch that its dependencies must have landed on. Without one, they need only be complete.
    pub fn branch(&self) -> Option<&str> {
        if let StartFrom::Branch(name) = &self.from { Some(name) } else { None }
    }
}
