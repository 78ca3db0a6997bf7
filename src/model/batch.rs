//! A batch: all the work that was submitted together.

use serde::{Deserialize, Serialize};

use super::id::RunId;
use super::is_default;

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
    /// The run that lands them, for `--land`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub landing: Option<RunId>,
    /// In US dollars, for all of its runs together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub total_cost: Option<f64>,
    /// The command of `--notify-batch`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<String>,
}
