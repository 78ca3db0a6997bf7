//! What can be done with a run. Every face offers these actions, and words each for itself.

use crate::model::id::RunId;
use crate::model::outcome::{Reason, State};
use crate::model::status::{Status, StepStatus};
use crate::model::work::WorkAction;

/// The run that the actions apply to.
pub fn subject(status: &Status) -> &RunId {
    status.work.as_ref().map_or(&status.run_id, |work| &work.head)
}

/// The likeliest first. `status` must have been through `WorkCache::add_to`.
pub fn of(status: &Status) -> Vec<WorkAction> {
    match &status.work {
        _ if status.legacy || status.too_new => Vec::new(),
        Some(work) => work.actions.clone(),
        None => without_worktree(status),
    }
}

fn without_worktree(status: &Status) -> Vec<WorkAction> {
    use WorkAction::*;
    let is_paused = status.state == State::Paused;
    let has_question = status.question.is_some();
    let has_gate = status.has_open_gate();
    let is_dead_end = status.misfired || status.superseded_by.is_some() || status.cause.reason == Some(Reason::Corrupt);
    let offers: &[(WorkAction, bool)] = if status.dismissed {
        &[(Restore, true), (Cancel, !status.state.has_ended())]
    } else if !status.state.has_ended() {
        &[
            (Answer, has_question),
            (Approve, has_gate),
            (Reject, has_gate),
            (Resume, is_paused && !has_question && !has_gate && status.cause.reason != Some(Reason::Blocked)),
            (Steer, status.steps.iter().any(StepStatus::is_unfinished_agent)),
            (Pause, !is_paused),
            (Cancel, true),
            (Rerun, is_paused && status.has_source),
        ]
    } else if is_dead_end {
        // A continuation gives one agent another turn, and leaves the rest of a failed chain undone.
        let has_rest = status.superseded_by.is_some() && status.may_resume && status.has_steps_not_run();
        &[(Resume, has_rest), (Dismiss, status.has_failure())]
    } else {
        &[
            (Resume, status.has_failure() || status.state == State::Cancelled),
            (Continue, status.steps.iter().any(|step| step.session_id.is_some())),
            (Rerun, status.has_source),
            (Dismiss, status.has_failure() || status.undelivered().is_some()),
        ]
    };
    offers.iter().filter(|(_, is_possible)| *is_possible).map(|(action, _)| *action).collect()
}
