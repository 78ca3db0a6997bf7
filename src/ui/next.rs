//! The commands to type next: a run's actions as the command line has them, and ways to look at it.

use crate::judge::actions;
use crate::model::id::{RunId, StepId};
use crate::model::outcome::{Cap, Reason, State, StepState};
use crate::model::status::Status;
use crate::model::work::WorkAction;
use crate::model::work::WorkState;

/// A command without the word `cohort`, and what it is for.
pub type Suggestion = (String, &'static str);

pub fn commands(status: &Status) -> Vec<Suggestion> {
    let id = &status.run_id;
    if status.legacy || status.too_new {
        return Vec::new();
    } else if status.stale {
        return vec![
            ("reconcile".into(), "on the host, or in the container, where it runs"),
            (format!("reconcile --take-over {id}"), "if that is gone for good"),
        ];
    }
    let worded = for_actions(status);
    let looks = looks(status);
    // What a run waits for comes first.
    if status.question.is_some() || status.has_open_gate() {
        [worded, looks].concat()
    } else {
        [looks, worded].concat()
    }
}

pub fn for_actions(status: &Status) -> Vec<Suggestion> {
    actions::of(status).into_iter().flat_map(|action| word(action, status)).collect()
}

/// What is worth typing besides its actions.
fn looks(status: &Status) -> Vec<Suggestion> {
    let id = &status.run_id;
    let heir = status.work.as_ref().map_or(status.superseded_by.as_ref(), |work| Some(&work.head));
    if let Some(heir) = heir.filter(|heir| *heir != id) {
        return vec![(format!("status {heir}"), "its work has gone on there")];
    } else if let Some(name) = misfired(status) {
        return vec![(format!("schedule run {name}"), "fire it now, once the cause is gone")];
    }
    match status.state {
        State::Paused if status.cause.reason == Some(Reason::Blocked) => when_blocked(status),
        State::Queued | State::Paused if let Some(work) = &status.follows => {
            vec![(format!("status {work}"), "see its work"), (format!("logs {id}"), "read what it has done")]
        }
        State::Queued => vec![(format!("wait {id}"), "wait for it"), ("pool".into(), "see the queue")],
        State::Running => vec![(format!("logs {id} --follow"), "watch it"), (format!("wait {id}"), "wait for it")],
        State::Complete => vec![(format!("result {id}"), "print the final output")],
        State::Paused | State::Failed | State::Cancelled => {
            Vec::from_iter(culprit(status).map(|step| (format!("logs {id} --step {step}"), "read what it printed")))
        }
    }
}

fn when_blocked(status: &Status) -> Vec<Suggestion> {
    let id = &status.run_id;
    let cause = ("status".into(), "see what needs you; this goes on by itself once that is mended");
    if status.follows.is_some() {
        return vec![cause];
    }
    // Only a landing is blocked without having a task or work of its own.
    if status.work.is_none() && status.backlog_task.is_none() {
        return vec![cause, (format!("resume {id}"), "try again to land what was left out")];
    }
    vec![cause, (format!("resume {id} --ignore-dependencies"), "start it without the work that it waits for")]
}

/// The step that failed the run, or else the first that failed.
fn culprit(status: &Status) -> Option<&StepId> {
    let mut failed = status.steps.iter().filter(|step| step.status == StepState::Failed).map(|step| &step.id);
    failed.clone().find(|id| status.cause.error_step.as_ref() == Some(id)).or(failed.next())
}

pub fn word(action: WorkAction, status: &Status) -> Vec<Suggestion> {
    let id = actions::subject(status);
    vec![match action {
        WorkAction::Resume => return resume(status, id),
        WorkAction::Answer => (format!("answer {id} TEXT"), "answer it"),
        WorkAction::Approve if status.state.has_ended() => (format!("approve {id}"), "accept it, so that it can land"),
        WorkAction::Approve => (format!("approve {id}"), "go on"),
        WorkAction::Reject => (format!("reject {id} TEXT"), "say no"),
        WorkAction::Steer => (format!("steer {id} TEXT"), "correct its agent"),
        WorkAction::Pause => (format!("pause {id}"), "stop it for now"),
        WorkAction::Cancel => (format!("cancel {id}"), "end it here"),
        WorkAction::Continue => (format!("continue {id} TEXT"), "give its agent another turn"),
        // Every step of such a run is complete, and would be reused.
        WorkAction::Rerun
            if status.work.as_ref().is_some_and(|it| matches!(it.state, WorkState::Empty | WorkState::LeftOut)) =>
        {
            (format!("rerun {id} --from 1"), "run it again from its first step")
        }
        WorkAction::Rerun => (format!("rerun {id}"), "run it again, with the definitions as they are now"),
        WorkAction::Recheck => {
            (format!("recheck {id}"), "check it again with no agent turn; --verify corrects the check")
        }
        WorkAction::Diff => (format!("diff {id}"), "see its changes"),
        WorkAction::Land => (format!("land {id}"), "check its changes, and commit them on the current branch"),
        WorkAction::SendBack => (format!("land {id} --retries 1"), "have its agent mend it, and land that"),
        WorkAction::Apply => (format!("apply {id}"), "bring its changes into the checkout"),
        WorkAction::Pr if status.work.as_ref().is_some_and(|it| it.state == WorkState::LeftOut) => {
            (format!("pr {id} --branch NAME"), "open another pull request")
        }
        WorkAction::Pr => (format!("pr {id}"), "open or update its pull request"),
        WorkAction::Dismiss => (format!("dismiss {id}"), "take it out of view"),
        WorkAction::Restore => (format!("dismiss {id} --undo"), "bring it back into view"),
    }]
}

fn resume(status: &Status, id: &RunId) -> Vec<Suggestion> {
    let usual = (format!("resume {id}"), "go on from the first unfinished step");
    vec![match (status.state, status.cause.reason) {
        _ if *id != status.run_id => usual,
        (_, reason) if status.follows.is_some() && reason != Some(Reason::Budget) => {
            (format!("resume {id}"), "try again, with as many retries as at first")
        }
        (State::Complete, _) => (format!("resume {id} --failed"), "try the failed steps again"),
        (State::Failed, Some(Reason::Dependency)) if status.totals.failed_steps == 0 => {
            (format!("resume {id}"), "run it although that run did not complete")
        }
        (State::Paused, Some(Reason::Baseline)) => {
            return vec![
                (format!("resume --batch {id}"), "start all of its tasks regardless"),
                (format!("recheck --batch {id}"), "try again, once .cohort/config.toml is corrected and trusted"),
            ];
        }
        (State::Paused, Some(Reason::RuntimeChanged)) => {
            (format!("resume {id} --repin"), "go on with the runtime as it is now")
        }
        (State::Paused, Some(Reason::Budget)) if status.cause.cap == Some(Cap::UnknownCost) => {
            (format!("resume {id}"), "go on, once the settings have a price for its model")
        }
        (State::Paused, Some(Reason::Budget)) if status.cause.cap == Some(Cap::Total) => {
            (format!("resume --batch {id} --total-cost USD"), "raise the total cap and go on")
        }
        (State::Paused, Some(Reason::Budget)) if is_daily_cap(status) => {
            (format!("resume {id}"), "tomorrow, or once `dailyMaxCost` in the settings is raised")
        }
        (State::Paused, Some(Reason::Budget)) => {
            let flag = match status.cause.cap {
                Some(Cap::Tokens) => "--max-tokens N",
                None if status.budget.max_cost.is_none() && status.budget.max_tokens.is_some() => "--max-tokens N",
                Some(Cap::Cost | Cap::Daily | Cap::Total | Cap::UnknownCost) | None => "--max-cost USD",
            };
            let owner = if status.budget.is_set() { id.as_str() } else { "ID-ABOVE" };
            (format!("resume {owner} {flag}"), "raise the cap and go on")
        }
        (State::Paused, Some(Reason::Provider)) => {
            return vec![
                (format!("resume {id}"), "go on, once the account has credit"),
                (format!("resume {id} --model M"), "go on with another model"),
            ];
        }
        _ => usual,
    }]
}

/// Whether that is the cap which has paused a run. A CLI that stops itself at what was left does not name it.
pub fn is_daily_cap(status: &Status) -> bool {
    match status.cause.cap {
        Some(cap) => cap == Cap::Daily,
        None => !status.budget.is_set() && status.parent.is_none(),
    }
}

/// The schedule whose run could not be submitted, if this run only says so.
pub fn misfired(status: &Status) -> Option<&String> {
    if status.misfired { status.schedule.as_ref() } else { None }
}
