//! The forms that a page offers. `pieces.html` draws them, and `actions` carries them out.

use super::site::Fields;
use crate::judge::actions;
use crate::model::batch_progress::{BatchProgress, TaskState};
use crate::model::id::StepId;
use crate::model::outcome::{Cap, Reason, State, StepState};
use crate::model::status::{Status, StepStatus};
use crate::model::text;
use crate::model::work::WorkAction;
use crate::ops::schedule;
use crate::ui::next;

pub struct Form {
    /// Below the root.
    pub address: String,
    /// Tells it from others with that address. What is typed in it is kept under both.
    pub subject: String,
    pub label: String,
    pub manner: Manner,
    /// The question that it answers, or what it will do.
    pub prompt: String,
    pub fields: Vec<Field>,
    /// Those that are seldom needed, behind "More options".
    pub folded_fields: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// The run waits for it.
    Awaited,
    /// A button, and nothing else.
    Direct,
    /// A button that opens it, so it asks first.
    Folded,
    /// The same, for what cannot be taken back.
    Destructive,
}

pub struct Field {
    pub name: String,
    pub label: String,
    pub kind: Kind,
    pub value: String,
    pub is_required: bool,
}

pub enum Kind {
    Hidden,
    Line,
    Text,
    Tick,
    /// Values with their labels.
    Choice(Vec<(String, String)>),
}

pub fn field(kind: Kind, name: &str, label: &str) -> Field {
    Field { name: name.into(), label: label.into(), kind, value: String::new(), is_required: false }
}

pub fn hidden(name: &str, value: impl ToString) -> Field {
    Field { value: value.to_string(), ..field(Kind::Hidden, name, "") }
}

fn message(label: &str) -> Field {
    Field { is_required: true, ..field(Kind::Text, "text", label) }
}

/// What was typed for one question must not turn up under the next.
fn subject(step: &StepId, question: &str) -> String {
    format!("{step}-{}", &runner::digest::of_bytes(question.as_bytes())[..8])
}

/// A choice of step, where there is more than one.
fn among<'a>(steps: impl Iterator<Item = &'a StepStatus>, usual: Option<&str>) -> Option<Field> {
    let named = |step: &StepStatus| (step.id.to_string(), format!("{} {}", step.id, text::gist(step.title(), 50)));
    let steps: Vec<_> = steps.map(named).collect();
    let usual = usual.map(|label| (String::new(), label.to_owned()));
    (steps.len() > 1).then(|| field(Kind::Choice(usual.into_iter().chain(steps).collect()), "step", "Step"))
}

impl Form {
    /// Its label in lower case is the last part of its address.
    pub fn new(owner: &str, label: &str, manner: Manner, prompt: &str) -> Form {
        let address = format!("{owner}/{}", label.to_lowercase().replace(' ', "-"));
        Form {
            address,
            subject: String::new(),
            label: label.into(),
            manner,
            prompt: prompt.into(),
            fields: Vec::new(),
            folded_fields: Vec::new(),
        }
    }

    pub fn with(mut self, fields: impl IntoIterator<Item = Field>) -> Form {
        self.fields.extend(fields);
        self
    }

    /// With the values that it was once sent with.
    pub fn filled_in(mut self, sent: &Fields) -> Form {
        for field in self.fields.iter_mut().chain(&mut self.folded_fields) {
            field.value = sent.get(&field.name).cloned().unwrap_or_default();
        }
        self
    }
}

/// A form for each action of a run. If it has a worktree, it must be its work's head.
pub fn of_run(status: &Status) -> Vec<Form> {
    let own = actions::of(status).into_iter().flat_map(|action| of_action(action, status));
    next::misfired(status).map(|name| fire(name)).into_iter().chain(own).collect()
}

fn of_action(action: WorkAction, status: &Status) -> Vec<Form> {
    let owner = format!("/runs/{}", status.run_id);
    let form = |label, manner, prompt: &str| Form::new(&owner, label, manner, prompt);
    let seen = || hidden("seen", status.requests);
    let landing = |retries: &str| {
        [
            field(Kind::Line, "onto", "Branch, if not the current one"),
            field(Kind::Line, "verify", "Check, in place of its own"),
            Field { value: retries.into(), ..field(Kind::Line, "retries", "Times that it may go back to its agent") },
        ]
    };
    vec![match action {
        // It is the Changes tab.
        WorkAction::Diff => return Vec::new(),
        WorkAction::Answer => {
            let asking = status.steps.iter().filter_map(|step| Some((&step.id, step.question.as_ref()?)));
            let answer = |(step, question): (&StepId, &String)| {
                let fields = [seen(), hidden("step", step), message("Your answer")];
                Form { subject: subject(step, question), ..form("Answer", Manner::Awaited, question).with(fields) }
            };
            return asking.map(answer).collect();
        }
        WorkAction::Approve if status.state.has_ended() => {
            let prompt = "You accept its changes as they are, with the concerns above, so that it can land.";
            form("Approve", Manner::Destructive, prompt).with([seen(), hidden("exact", true)])
        }
        WorkAction::Approve => {
            let (step, question) = gate(status);
            Form { subject: subject(&step, question), ..form("Approve", Manner::Awaited, question).with([seen()]) }
        }
        WorkAction::Reject => {
            let (step, question) = gate(status);
            let prompt = "The work goes back to its agent if the chain says so. Otherwise the run fails.";
            let reject =
                form("Reject", Manner::Destructive, prompt).with([seen(), field(Kind::Text, "text", "Reason")]);
            Form { subject: subject(&step, question), ..reject }
        }
        WorkAction::Steer => steer(form("Steer", Manner::Folded, ""), status),
        WorkAction::Pause => form("Pause", Manner::Direct, ""),
        WorkAction::Cancel => {
            form("Cancel", Manner::Destructive, "This ends the run and everything that it has started.")
        }
        WorkAction::Resume => {
            form("Resume", Manner::Folded, "It goes on from its first unfinished step.").with(resume_fields(status))
        }
        WorkAction::Continue => form("Continue", Manner::Folded, "A new run, in which its agent takes one more turn.")
            .with(among(status.steps.iter().filter(|step| step.session_id.is_some()), Some("the last")))
            .with([message("Message to the agent")]),
        WorkAction::Rerun => {
            let prompt = "A new run from the definitions as they are now, which reuses what still holds. \
                          A paused run is cancelled.";
            let from = field(Kind::Line, "from", "A step to run again in any case");
            let reuse = field(Kind::Tick, "reuse", "Reuse the steps that may be stale");
            form("Rerun", Manner::Destructive, prompt).with([from, reuse])
        }
        WorkAction::Recheck => {
            form("Recheck", Manner::Folded, "A new run that checks its work again, with no agent turn.").with([
                field(Kind::Line, "verify", "Check, in place of its own"),
                field(Kind::Line, "worktree-setup", "Set-up, in place of its own"),
            ])
        }
        WorkAction::Land => {
            let prompt = "Its work is committed on the branch, if that merge passes its checks.";
            form("Land", Manner::Destructive, prompt).with(landing(""))
        }
        WorkAction::SendBack => {
            let prompt = "Its agent is asked to mend the conflict or the failed check, and then the work lands.";
            form("Send back", Manner::Destructive, prompt).with(landing("1"))
        }
        WorkAction::Apply => {
            form("Apply", Manner::Destructive, "Its changes go into the checkout. Nothing is staged or committed.")
        }
        WorkAction::Pr => {
            let prompt = "Its work is pushed as a branch, and its pull request is opened or updated.";
            let fields =
                [field(Kind::Line, "onto", "Base, if not the usual one"), field(Kind::Tick, "draft", "As a draft")];
            Form { address: format!("{owner}/pr"), ..form("Propose", Manner::Destructive, prompt).with(fields) }
        }
        WorkAction::Dismiss => form("Dismiss", Manner::Folded, "It leaves the overview. Nothing is deleted.")
            .with([field(Kind::Line, "text", "Why, if you want it noted")]),
        WorkAction::Restore => form("Restore", Manner::Direct, ""),
    }]
}

/// The first open gate and its question. A whole run can wait for approval too.
fn gate(status: &Status) -> (StepId, &str) {
    match status.steps.iter().find(|step| step.is_open_gate()) {
        Some(step) => (step.id.clone(), step.approve.as_deref().unwrap_or_default()),
        None => (StepId::RUN, status.cause.error.as_deref().unwrap_or_default()),
    }
}

fn steer(form: Form, status: &Status) -> Form {
    let agents = || status.steps.iter().filter(|step| step.is_unfinished_agent());
    let at_work = || agents().filter(|step| step.status == StepState::Running);
    let (subject, to, label) = match (among(at_work(), None), at_work().chain(agents()).next()) {
        (None, Some(StepStatus { id, .. })) => {
            (id.to_string(), Some(hidden("step", id)), format!("Message to the agent of step {id}"))
        }
        (choice, _) => (String::new(), choice, "Message to the agent".into()),
    };
    let fields = [message(&label), field(Kind::Tick, "interrupt", "Stop what it is doing first")];
    Form { subject, ..form.with(to).with(fields) }
}

fn resume_fields(status: &Status) -> Vec<Field> {
    let mut fields = match (status.state, status.cause.reason) {
        (State::Complete, _) => vec![hidden("failed", "on")],
        (_, Some(Reason::RuntimeChanged)) => vec![field(Kind::Tick, "repin", "Accept the runtimes as they are now")],
        (_, Some(Reason::Budget)) if status.cause.cap == Some(Cap::UnknownCost) => Vec::new(),
        (_, Some(Reason::Budget)) if status.cause.cap == Some(Cap::Total) => {
            vec![field(Kind::Line, "total-cost", "New total cap of its batch, in US dollars")]
        }
        (_, Some(Reason::Budget)) if !next::is_daily_cap(status) => vec![
            field(Kind::Line, "max-cost", "New cap in US dollars"),
            field(Kind::Line, "max-tokens", "New cap in tokens"),
        ],
        _ => Vec::new(),
    };
    if status.steps.iter().any(|step| step.agent.is_some()) {
        fields.push(field(Kind::Text, "text", "Message to the agent, if any"));
    }
    fields
}

pub fn of_batch(batch: &BatchProgress, has_total_cap: bool) -> Vec<Form> {
    use TaskState::*;
    let owner = format!("/batches/{}", batch.id);
    let has = |states: &[TaskState]| batch.tasks.iter().any(|task| states.contains(&task.state));
    let mut forms = Vec::new();
    if has(&[Paused, Failed, Cancelled, Ready, LeftOut]) {
        let prompt = "Its paused, failed and cancelled tasks go on, and so does its landing.";
        let cap = has_total_cap
            .then(|| field(Kind::Line, "total-cost", "New total cap in US dollars, for the tasks that it has paused"));
        forms.push(Form::new(&owner, "Resume", Manner::Folded, prompt).with(cap));
    }
    if has(&[Complete, Ready, LeftOut]) {
        let prompt =
            "Each piece of its work that can land is committed on the branch, if that merge passes its checks.";
        let onto = field(Kind::Line, "onto", "Branch, if not the usual one");
        forms.push(Form::new(&owner, "Land", Manner::Destructive, prompt).with([onto]));
    }
    if has(&[Landing, Working, Waiting, Blocked, Paused]) {
        let prompt = "This ends all of its runs and its landing. What has landed stays.";
        forms.push(Form::new(&owner, "Cancel", Manner::Destructive, prompt));
    }
    forms
}

fn fire(schedule: &str) -> Form {
    Form::new(&format!("/schedules/{schedule}"), "Fire", Manner::Folded, "It starts its run now.")
}

pub fn of_schedule(schedule: &schedule::Listing) -> Vec<Form> {
    let owner = format!("/schedules/{}", schedule.name);
    let remove = Form::new(&owner, "Remove", Manner::Destructive, "It is deleted, with its variables. Its runs stay.");
    match schedule.error {
        Some(_) => vec![remove],
        None => vec![
            fire(&schedule.name),
            Form::new(&owner, if schedule.paused { "Resume" } else { "Pause" }, Manner::Direct, ""),
            remove,
        ],
    }
}
