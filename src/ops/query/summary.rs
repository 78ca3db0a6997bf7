//! A run's status without most of its steps, for views that hold many runs.

use crate::model::outcome::StepState;
use crate::model::status::{Status, StepStatus};

/// At most this many steps of each kind are kept, so that a long run's summary stays small.
const KEPT_OF_A_KIND: usize = 12;

/// The kinds of step that bear on what a run needs, and on what can be done with it.
const KINDS: [fn(&StepStatus) -> bool; 8] = [
    |step| step.status == StepState::Skipped && step.skipped_by.is_none(),
    StepStatus::has_changes,
    StepStatus::needs_attention,
    |step| step.status == StepState::Failed,
    |step| step.question.is_some() || step.is_open_gate(),
    |step| step.agent.is_some() && step.status == StepState::Running,
    StepStatus::is_unfinished_agent,
    |step| step.session_id.is_some(),
];

#[derive(Clone)]
pub struct RunSummary {
    pub status: Status,
    /// How many steps the run has, and how many of them are complete.
    pub steps: usize,
    pub done: usize,
}

impl RunSummary {
    pub fn of(mut status: Status) -> RunSummary {
        let steps = status.steps.len();
        let done = status.steps.iter().filter(|step| step.status == StepState::Complete).count();
        let mut kept = [0; KINDS.len()];
        status.steps.retain(|step| {
            let room = kept.iter_mut().zip(KINDS).find(|(count, is_kind)| **count < KEPT_OF_A_KIND && is_kind(step));
            room.map(|(count, _)| *count += 1).is_some()
        });
        status.steps.shrink_to_fit();
        status.groups = Vec::new();
        status.blocks = Vec::new();
        RunSummary { status, steps, done }
    }
}
