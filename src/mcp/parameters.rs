//! What each tool takes. The doc comments are what a client is shown.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::scalar;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Run {
    /// An agent, a runtime, a saved chain, a chain file, or a list such as `scout,planner,worker`.
    pub target: Option<String>,
    /// A program and its arguments, to run instead of a target.
    pub command: Option<Vec<String>>,
    /// What the agent is to do. A command gets it on stdin.
    pub task: Option<String>,
    /// The chain's inputs.
    pub inputs: Option<std::collections::BTreeMap<String, String>>,
    pub label: Option<String>,
    /// Makes the call safe to repeat: the same key returns the first run.
    pub key: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Start only once this run is complete.
    pub after: Option<String>,
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub permissions: Option<scalar::Permissions>,
    /// For each attempt, such as `10m`.
    pub timeout: Option<scalar::Duration>,
    pub retries: Option<u32>,
    /// Work in a git worktree, and leave the checkout alone.
    pub worktree: Option<bool>,
    /// Confine each step to its own directory.
    pub sandbox: Option<bool>,
    /// In US dollars.
    pub max_cost: Option<f64>,
    pub max_tokens: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// A run id, a unique prefix of one, or `last`. Without it, every unfinished run.
    pub id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Wait {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// The longest wait: 30 unless given, and 600 at most.
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// A step's id or its `as` name, for that step alone.
    pub step: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct One {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Said {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    pub text: String,
    /// A step's id or its `as` name, where the run has several that could be meant.
    pub step: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Steer {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    pub text: String,
    /// A step's id or its `as` name, where several agents are at work.
    pub step: Option<String>,
    /// Stop what the agent is doing first.
    pub interrupt: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Resume {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// What to tell the agents that were cut short.
    pub message: Option<String>,
    pub model: Option<String>,
    pub runtime: Option<String>,
    /// Also try again the steps that failed under `continueOnError`.
    pub failed: Option<bool>,
    /// Steps to go on without.
    pub skip: Option<Vec<String>>,
    /// A new cap, in US dollars.
    pub max_cost: Option<f64>,
    pub max_tokens: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Land {
    /// Runs that work in worktrees, in the order that they are to land.
    pub ids: Vec<String>,
    /// The branch. Without it, the current one.
    pub onto: Option<String>,
    /// A shell command that checks each merge, in place of the runs' own checks.
    pub verify: Option<String>,
    /// How often a conflict or a failed check goes back to the run's agent.
    pub retries: Option<u32>,
}
