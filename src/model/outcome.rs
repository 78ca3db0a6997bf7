//! How runs, steps and attempts end.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::class::Class;
use super::id::StepId;

/// Shows an enum's unit variants under their JSON names.
macro_rules! display_as_json {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.pad(serde_json::to_value(self).map_err(|_| std::fmt::Error)?.as_str().ok_or(std::fmt::Error)?)
            }
        }
    )*};
}

pub(super) use display_as_json;

display_as_json!(State, StepState, Reason, Class);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    Paused,
    Complete,
    Failed,
    Cancelled,
}

impl State {
    /// It has a result.
    pub fn has_ended(self) -> bool {
        match self {
            State::Complete | State::Failed | State::Cancelled => true,
            State::Queued | State::Running | State::Paused => false,
        }
    }

    /// What `wait` and `result` exit with. The worst of several is the highest.
    pub fn exit_code(self) -> u8 {
        match self {
            State::Complete => 0,
            State::Failed => 1,
            State::Paused => 3,
            State::Cancelled => 4,
            State::Queued | State::Running => 124,
        }
    }

    /// It will not move again unless someone asks.
    pub fn is_at_rest(self) -> bool {
        self.has_ended() || self == State::Paused
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    Queued,
    Running,
    Paused,
    Complete,
    Failed,
    Cancelled,
    Skipped,
}

/// Why a run or a step did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Exit,
    Signal,
    Spawn,
    Timeout,
    Idle,
    RepeatedCall,
    BackgroundCommand,
    Lost,
    Provider,
    Schema,
    Verify,
    Review,
    Condition,
    Conflict,
    Budget,
    SizeLimit,
    Dependency,
    Blocked,
    Baseline,
    Approval,
    Question,
    Rejected,
    Requested,
    RuntimeChanged,
    Storage,
    Corrupt,
    Supervisor,
    Forge,
    Push,
    Repair,
    Retries,
    Closed,
    BranchDeleted,
}

/// The cap behind a pause whose reason is `budget`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    Cost,
    Tokens,
    Daily,
    // That of `--total-cost`.
    Total,
    // No cap can be kept, since an agent's usage has no price or is not reported.
    UnknownCost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub reason: Reason,
    /// The cause, as a sentence.
    pub error: String,
    #[serde(rename = "errorClass", default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap: Option<Cap>,
    /// The step whose failure this one passes on.
    #[serde(rename = "errorStep", default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
}

impl Fault {
    pub fn new(reason: Reason, error: impl fmt::Display) -> Fault {
        Fault { reason, error: error.to_string(), class: None, cap: None, step: None }
    }

    pub fn past_cap(cap: Cap, error: impl fmt::Display) -> Fault {
        Fault { cap: Some(cap), ..Fault::new(Reason::Budget, error) }
    }

    /// This fault of `step`, as that of what the step is in.
    pub fn passed_on_from(&self, step: &StepId) -> Fault {
        let first = self.step.as_ref().unwrap_or(step);
        Fault { error: format!("step {step}: {}", self.error), step: Some(first.clone()), ..self.clone() }
    }

    pub fn unsynced(cause: impl fmt::Display) -> Fault {
        Fault::new(Reason::Storage, format!("its work could not be written to the disk: {cause}"))
    }

    pub fn provider(class: Class, error: impl fmt::Display) -> Fault {
        Fault { class: Some(class), ..Fault::new(Reason::Provider, error) }
    }
}

/// Where a run comes to a stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Rest {
    Complete,
    Failed(Fault),
    Cancelled,
    Paused(Fault),
}

impl Rest {
    pub fn state(&self) -> State {
        match self {
            Rest::Complete => State::Complete,
            Rest::Failed(_) => State::Failed,
            Rest::Cancelled => State::Cancelled,
            Rest::Paused(_) => State::Paused,
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        match self {
            Rest::Complete => None,
            Rest::Cancelled => Some(Fault::new(Reason::Requested, "cancelled on request")),
            Rest::Failed(fault) | Rest::Paused(fault) => Some(fault.clone()),
        }
    }
}
