//! `--total-cost`: a cap that many pieces of work share.

use serde::{Deserialize, Serialize};

use super::Millis;
use super::id::RunId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TotalCap {
    Batch(RunId),
    /// All the work of a schedule shares one, which each firing renews.
    Schedule(String),
}

/// What the runs under a [`TotalCap`] may spend.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowance {
    pub max_cost: f64,
    /// Attempts that ended earlier do not count.
    pub since: Millis,
}

impl TotalCap {
    pub fn name(&self) -> String {
        match self {
            TotalCap::Batch(_) => "the total cap of its batch".into(),
            TotalCap::Schedule(name) => format!("the total cap of the schedule {name}"),
        }
    }
}
