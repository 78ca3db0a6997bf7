//! The state of a piece of work, in words.

use super::line::Tone::{self, Bad, Caution, Faint, Good, Plain};
use crate::model::batch_progress::task_name;
use crate::model::status::{AttentionReason, Status, StepStatus};
use crate::model::work::{ConcernKind, WorkState, WorkStatus};
use crate::model::{Millis, text, units};

pub fn state(state: WorkState) -> (Tone, &'static str) {
    match state {
        WorkState::Working => (Plain, "working"),
        WorkState::Blocked => (Caution, "blocked"),
        WorkState::Failed => (Bad, "failed"),
        WorkState::Empty => (Caution, "empty"),
        WorkState::Ready => (Good, "ready"),
        WorkState::NeedsReview => (Caution, "needs review"),
        WorkState::LeftOut => (Bad, "left out"),
        WorkState::Proposed => (Good, "proposed"),
        WorkState::Landed => (Faint, "landed"),
        WorkState::Applied => (Faint, "applied"),
        WorkState::Dismissed => (Faint, "dismissed"),
    }
}

/// What its checks say, in the states where that matters.
pub fn verification(work: &WorkStatus) -> Option<(Tone, &'static str)> {
    let is_outdated = work.concerns.iter().any(|concern| concern.kind == ConcernKind::Outdated);
    matches!(work.state, WorkState::Ready | WorkState::Proposed | WorkState::Landed).then_some(match work.verified {
        true => (Good, "verified"),
        false if is_outdated => (Caution, "changed since its check"),
        false => (Caution, "unverified"),
    })
}

/// Such as `ready, verified`.
pub fn phrase(work: &WorkStatus) -> (Tone, String) {
    let (tone, word) = state(work.state);
    match verification(work) {
        Some((own, checks)) => (if tone == Good { own } else { tone }, format!("{word}, {checks}")),
        None => (tone, word.into()),
    }
}

/// For a run's row in a list. It is empty where the run's own state says it all.
pub fn column(status: &Status) -> (Tone, String) {
    match &status.work {
        Some(work) if work.head != status.run_id => (Faint, format!("see {}", work.head)),
        Some(work) if work.state != WorkState::Working => phrase(work),
        None if status.dismissed => (Faint, "dismissed".into()),
        Some(_) | None => (Plain, String::new()),
    }
}

/// Why it is not done, or not verified.
pub fn concerns(work: &WorkStatus) -> Vec<String> {
    if work.state == WorkState::Ready && !work.verified && work.concerns.is_empty() {
        return vec!["it has no check".into()];
    }
    work.concerns.iter().map(|concern| concern.text.clone()).collect()
}

/// Its concerns, what became of its task, and the address of its pull request.
pub fn remarks(work: &WorkStatus) -> Vec<String> {
    concerns(work).into_iter().chain(work.task_note.clone()).chain(work.pull_request.clone()).collect()
}

/// Its label and its work's first task, each of at most `chars` characters.
pub fn title(status: &Status, chars: usize) -> String {
    let task = status.work.as_ref().and_then(|work| work.task.as_ref()).or(status.task.as_ref());
    let task = backlog_task(status, chars).or(task.map(|task| text::gist(task, chars)));
    let names: Vec<String> = status.label.iter().map(|label| text::gist(label, chars)).chain(task).collect();
    if names.is_empty() { text::gist(&status.name, chars) } else { names.join(": ") }
}

/// The id and the title of its task in a backlog.
pub fn backlog_task(status: &Status, chars: usize) -> Option<String> {
    status.backlog_task.as_ref().map(|task| task_name(Some(&task.id), &task.title, chars))
}

/// Why a step's agent needs attention, if it does.
pub fn attention(step: &StepStatus, now: Millis) -> Option<String> {
    if !step.needs_attention() {
        return None;
    }
    Some(match step.attention_reason {
        Some(AttentionReason::RepeatedCall) => "repeats a call that fails".into(),
        Some(AttentionReason::BackgroundCommand) => "a background command keeps it open".into(),
        Some(AttentionReason::Silent) | None => {
            let since = step.last_activity_at.or(step.started_at)?;
            format!("silent for {}", units::duration(now.saturating_sub(since)))
        }
    })
}

/// Why a run is in the overview.
pub fn reasons(status: &Status) -> Vec<String> {
    let own = status.work.as_ref().filter(|work| work.head == status.run_id && work.state != WorkState::Working);
    if let Some(work) = own {
        return remarks(work);
    }
    if let Some(undelivered) = status.undelivered() {
        return [undelivered].into_iter().chain(status.cause.error.clone()).collect();
    }
    let steps = || status.steps.iter();
    let asks = status.question.as_ref().map(|question| format!("asks: {question}"));
    let gate = || {
        let step = steps().find(|step| step.is_open_gate() && status.has_open_gate())?;
        Some(format!("step {} waits for approval: {}", step.id, step.approve.as_ref()?))
    };
    let stuck = || steps().find_map(|step| Some(format!("step {}: {}", step.id, attention(step, runner::now())?)));
    let failed = || steps().find_map(|step| Some(format!("step {}: {}", step.id, step.cause.error.as_ref()?)));
    Vec::from_iter(asks.or(status.cause.error.clone()).or_else(gate).or_else(stuck).or_else(failed))
}
