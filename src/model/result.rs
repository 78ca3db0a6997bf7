//! `result.json`: a run's final status, with its outputs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::id::RunId;
use super::outcome::{Reason, State, StepState};
use super::pin::Pin;
use super::status::{Status, StepStatus, Totals};
use super::{Millis, SCHEMA_VERSION, is_default};

/// The outcome of a run that is complete, failed or cancelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    pub schema_version: u32,
    pub run_id: RunId,
    /// The same as `runId`.
    pub id: RunId,
    pub state: State,
    pub success: bool,
    pub reason: Option<Reason>,
    pub error: Option<String>,
    /// The first 200 KB of the final output.
    pub output: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_truncated: bool,
    /// The whole final output.
    pub output_file: Option<PathBuf>,
    pub cwd: PathBuf,
    pub duration_ms: Millis,
    pub runtimes: BTreeMap<String, Pin>,
    #[serde(flatten)]
    pub totals: Totals,
    pub results: Vec<StepResult>,
}

impl RunResult {
    /// The result that `status` implies, before any output is added.
    pub fn of(status: &Status) -> RunResult {
        RunResult {
            schema_version: SCHEMA_VERSION,
            run_id: status.run_id.clone(),
            id: status.run_id.clone(),
            state: status.state,
            success: status.state == State::Complete,
            reason: status.cause.reason,
            error: status.cause.error.clone(),
            output: String::new(),
            output_truncated: false,
            output_file: None,
            cwd: status.cwd.clone(),
            duration_ms: status.duration(status.last_update),
            runtimes: status.runtimes.clone(),
            totals: status.totals.clone(),
            results: status
                .steps
                .iter()
                .map(|step| StepResult {
                    success: step.status == StepState::Complete,
                    step: step.clone(),
                    ..StepResult::default()
                })
                .collect(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepResult {
    #[serde(flatten)]
    pub step: StepStatus,
    pub success: bool,
    /// The start of the step's output.
    pub output: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_truncated: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_file: Option<PathBuf>,
    /// The output as JSON, where the step has a schema and the output is not truncated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub structured: Option<Value>,
}
