//! The forms that a page offers. `pieces.html` draws them, and `actions` carries them out.

use crate::model::id::StepId;
use crate::model::outcome::{Reason, State, StepState};
use crate::model::status::{Status, StepStatus};
use crate::model::text;
use crate::ops::query::glance::{has_changes, is_unfinished_agent};
use crate::ops::schedule;
use crate::ui::screen;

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
        let address = format!("{owner}/{}", label.to_lowercase());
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
}

/// What can be done with a run as it is now.
pub fn of_run(status: &Status) -> Vec<Form> {
    let owner = format!("/runs/{}", status.run_id);
    let form = |label, manner, prompt: &str| Form::new(&owner, label, manner, prompt);
    if let Some(name) = screen::misfired(status) {
        return vec![fire(name)];
    }
    let (mut forms, seen) = (Vec::new(), || hidden("seen", status.requests));
    for (step, question) in status.steps.iter().filter_map(|step| Some((step, step.question.as_ref()?))) {
        let answer =
            form("Answer", Manner::Awaited, question).with([seen(), hidden("step", &step.id), message("Your answer")]);
        forms.push(Form { subject: subject(&step.id, question), ..answer });
    }
    let open = status.steps.iter().filter(|step| step.status == StepState::Paused);
    let whole = status.cause.error.as_ref().filter(|_| status.cause.reason == Some(Reason::Approval));
    let gate = open.filter_map(|step| Some((step.id.clone(), step.approve.as_ref()?))).next();
    if let Some((step, question)) = gate.or(whole.map(|it| (StepId::RUN, it))).filter(|_| !status.state.has_ended()) {
        let rejects = "The work goes back to its agent if the chain says so. Otherwise the run fails.";
        let approve = form("Approve", Manner::Awaited, question).with([seen()]);
        let reject = form("Reject", Manner::Destructive, rejects).with([seen(), field(Kind::Text, "text", "Reason")]);
        forms.extend([approve, reject].map(|form| Form { subject: subject(&step, question), ..form }));
    }
    let agents = || status.steps.iter().filter(|step| is_unfinished_agent(step) && !status.state.has_ended());
    let at_work = || agents().filter(|step| step.status == StepState::Running);
    if let Some(first) = at_work().next().or_else(|| agents().next()) {
        let (subject, to, label) = match among(at_work(), None) {
            Some(choice) => (String::new(), choice, "Message to the agent".into()),
            None => {
                (first.id.to_string(), hidden("step", &first.id), format!("Message to the agent of step {}", first.id))
            }
        };
        let fields = [to, message(&label), field(Kind::Tick, "interrupt", "Stop what it is doing first")];
        forms.push(Form { subject, ..form("Steer", Manner::Folded, "").with(fields) });
    }
    if status.state == State::Complete
        && status.steps.iter().any(|step| has_changes(step) && step.status == StepState::Complete)
    {
        forms.push(
            form("Land", Manner::Destructive, "Its work is committed on the branch, if that merge passes its checks.")
                .with([
                    field(Kind::Line, "onto", "Branch, if not the current one"),
                    field(Kind::Line, "verify", "Check, in place of its own"),
                    field(Kind::Line, "retries", "Times that it may go back to its agent"),
                ]),
        );
    }
    let talkers = || status.steps.iter().filter(|step| step.session_id.is_some());
    if status.state.has_ended() && talkers().next().is_some() {
        let prompt = "A new run, in which its agent takes one more turn.";
        forms.push(
            form("Continue", Manner::Folded, prompt)
                .with(among(talkers(), Some("the last")))
                .with([message("Message to the agent")]),
        );
    }
    forms.extend(
        resume_fields(status)
            .map(|fields| form("Resume", Manner::Folded, "It goes on from its first unfinished step.").with(fields)),
    );
    if status.state.is_at_rest() && status.continues.is_none() && status.context.is_none() {
        let prompt =
            "A new run from the definitions as they are now, which reuses what still holds. A paused run is cancelled.";
        forms.push(form("Rerun", Manner::Destructive, prompt).with([field(
            Kind::Line,
            "from",
            "A step to run again in any case",
        )]));
    }
    if !status.state.is_at_rest() {
        forms.push(form("Pause", Manner::Direct, ""));
    }
    if !status.state.has_ended() {
        forms.push(form("Cancel", Manner::Destructive, "This ends the run and everything that it has started."));
    }
    forms
}

/// `None` if a resume is not what the run needs.
fn resume_fields(status: &Status) -> Option<Vec<Field>> {
    let own = match (status.state, status.cause.reason) {
        (State::Queued | State::Running, _) | (_, Some(Reason::Approval | Reason::Question | Reason::Corrupt)) => {
            return None;
        }
        (State::Complete, _) if status.totals.failed_steps == 0 => return None,
        (State::Complete, _) => vec![hidden("failed", "on")],
        (_, Some(Reason::RuntimeChanged)) => vec![field(Kind::Tick, "repin", "Accept the runtimes as they are now")],
        (_, Some(Reason::Budget)) if !screen::is_daily_cap(status) => {
            vec![
                field(Kind::Line, "max-cost", "New cap in US dollars"),
                field(Kind::Line, "max-tokens", "New cap in tokens"),
            ]
        }
        (State::Paused | State::Failed | State::Cancelled, _) => Vec::new(),
    };
    let has_agent = status.steps.iter().any(|step| step.agent.is_some());
    Some(own.into_iter().chain(has_agent.then(|| field(Kind::Text, "text", "Message to the agent, if any"))).collect())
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
