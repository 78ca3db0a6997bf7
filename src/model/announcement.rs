//! The notices that tell of something other than the run which sends them: a task that a landing has, or a batch.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::id::RunId;
use super::outcome::{Reason, State};

/// It has all that its delivery needs, since the runs that it tells of may be removed before that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub topic: Topic,
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// One line, with no secret in it.
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    /// For `--on-landed`.
    Landed { task: NoticeTask, commit: String },
    /// For `bd close`.
    Closed { task: NoticeTask, commit: String },
    /// For `--notify`: an automatic landing needs a person for this task.
    NotLanded { task: NoticeTask, reason: Reason },
    /// For `--notify-batch`.
    Digest { batch: RunId, state: State, text: String },
}

/// How a notice names a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoticeTask {
    pub run: RunId,
    /// Its id in its backlog, or else that of its piece of work.
    pub id: String,
    pub title: String,
}

impl Announcement {
    pub fn shell(script: &str) -> Vec<String> {
        ["/bin/sh", "-c", script].map(str::to_owned).into()
    }
}

impl Topic {
    /// What a status calls its delivery.
    pub fn name(&self) -> String {
        match self {
            Topic::Landed { task, .. } => format!("--on-landed for task {}", task.id),
            Topic::Closed { task, .. } => format!("`bd close {}`", task.id),
            Topic::NotLanded { task, .. } => format!("--notify for task {}", task.id),
            Topic::Digest { .. } => "--notify-batch".into(),
        }
    }
}
