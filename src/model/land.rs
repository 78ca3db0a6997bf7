//! A step that lands one run's work on a branch, and what came of it.

use serde::{Deserialize, Serialize};

use super::id::{RunId, StepId};
use super::outcome::Fault;

/// The hidden subcommand that is the step's process.
pub const SUBCOMMAND: &str = "__land";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Land {
    pub run: RunId,
    /// The branch, without `refs/heads/`.
    pub onto: String,
    /// In place of the run's own checks.
    pub verify: Option<String>,
    /// How often the work may go back to its agent.
    pub retries: u32,
}

/// What the step's process tells its supervisor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Why the run was left out.
    pub fault: Option<Fault>,
    pub verified_tree: Option<String>,
    pub notes: Vec<String>,
}

/// A commit that is about to become the branch's tip. The branch says whether it did.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub commit: String,
    /// The landing and its step.
    pub by: (RunId, StepId),
    pub verified_tree: Option<String>,
}

/// What `cohort pr` last put on a branch for a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub branch: String,
    /// The git tree of the work alone, whatever else the branch has got since.
    pub work: String,
}
