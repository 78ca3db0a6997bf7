//! A batch: all the work that was submitted together.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::id::RunId;
use super::status::Status;
use super::{is_default, text};

const TITLE_KEPT: usize = 200;

/// `batches/<id>.json`. It comes into view together with the batch's runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchRecord {
    /// What each plan has as its work's `batch`. It need not name a run.
    pub id: RunId,
    /// Unix nanoseconds.
    pub submitted: u64,
    /// The name of the backlog that its tasks are from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// In the order of their tasks.
    pub works: Vec<RunId>,
    /// The task of each piece of work, which is still shown once its runs are removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: BTreeMap<RunId, TaskLabel>,
    /// The run that lands them, for `--land`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub landing: Option<RunId>,
    /// For `--pr`, the run that follows each one's request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub followers: Vec<RunId>,
    /// The command of `--notify-batch`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<String>,
    /// The branch that all of the work is wanted on, whatever it was submitted with.
    #[serde(skip)]
    pub wanted_on: Option<String>,
}

/// The unsettled work that a backlog's open tasks have from earlier submits.
#[derive(Clone, Debug, Default)]
pub struct EarlierWork {
    pub works: Vec<RunId>,
    /// The branch of the new submit's `--land`.
    pub wanted_on: Option<String>,
    /// Some open task cannot be given work until a person has seen to it, or to what it waits for.
    pub has_stuck_task: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskLabel {
    /// Its id in its backlog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// It has no secret in it.
    pub title: String,
}

impl BatchRecord {
    /// One that is not stored, for work that has no record.
    pub fn of_works(id: RunId, works: Vec<RunId>) -> BatchRecord {
        BatchRecord {
            id,
            works,
            submitted: 0,
            source: None,
            names: BTreeMap::new(),
            landing: None,
            followers: Vec::new(),
            notify: None,
            wanted_on: None,
        }
    }

    /// Its own id, and those of the runs that it was submitted with.
    pub fn run_ids(&self) -> impl Iterator<Item = &RunId> {
        [&self.id].into_iter().chain(&self.works).chain(&self.landing).chain(&self.followers)
    }
}

impl TaskLabel {
    pub fn of(status: &Status) -> TaskLabel {
        let task = status.backlog_task.as_ref();
        let title = task.map(|task| task.title.as_str()).or(status.task.as_deref()).unwrap_or(status.title());
        TaskLabel { id: task.map(|task| task.id.clone()), title: text::gist(title, TITLE_KEPT) }
    }
}
