//! The forms of a run's pages.

use super::form::{Field, Form, Kind, Manner, field, hidden, message};
use super::{schedule, variables};
use crate::judge::actions;
use crate::model::id::StepId;
use crate::model::land::Land;
use crate::model::outcome::{Cap, Reason, State};
use crate::model::plan::Plan;
use crate::model::status::{Status, StepStatus};
use crate::model::task::Task;
use crate::model::text;
use crate::model::work::{WorkAction, WorkStatus};
use crate::ops::review::queue::Branches;
use crate::ops::review::{self, item};
use crate::store::RunDir;
use crate::ui::next;
use crate::web::site::Site;

/// A form for each action of a run. Only the head of a piece of work has any, since another run's page does not show
/// what they would act on.
pub fn offered(site: &Site, status: &Status) -> Vec<Form> {
    with_actions(site, status, |_| true)
}

/// Those for the actions that are `wanted`.
pub fn with_actions(site: &Site, status: &Status, wanted: impl Fn(WorkAction) -> bool) -> Vec<Form> {
    if *actions::subject(status) != status.run_id {
        return Vec::new();
    }
    let run = site.context.home.run(&status.run_id);
    // One that has not ended keeps its own variables, and lands nowhere yet.
    let plan = if status.state.has_ended() { run.plan_as_submitted().ok() } else { None };
    let mut all = actions::of(status);
    let mut retried = Vec::new();
    if let Some(plan) = plan.as_ref().filter(|plan| plan.workflow.is_landing() && status.state == State::Failed) {
        let heads = left_out(site, plan);
        let is_outdated = |land: &Land| {
            let has_gone_on = |work: &WorkStatus| work.id == *land.work_id() && work.head != land.run;
            land.exact && heads.iter().flat_map(|head| &head.work).any(has_gone_on)
        };
        let can_retry = heads.iter().any(item::can_land_as_it_is)
            && !plan.workflow.tasks().into_iter().filter_map(Task::land).any(is_outdated);
        all.retain(|action| *action != WorkAction::Resume || can_retry);
        retried = heads.iter().map(review::version).collect();
    }
    let drawer = Drawer { site, run, status, plan, retried };
    let own = all.into_iter().filter(|action| wanted(*action)).flat_map(|action| drawer.forms(action));
    let misfired = next::misfired(status).into_iter().flat_map(|name| schedule::fire_by_name(site, name));
    misfired.chain(own).collect()
}

/// The head of each piece of work of a landing that has not landed.
pub fn left_out(site: &Site, landing: &Plan) -> Vec<Status> {
    let works = landing.workflow.tasks().into_iter().filter_map(Task::land);
    let heads = works.filter_map(|land| site.context.home.work(land.work_id()).ok()?.head_run());
    let mut all = site.statuses(heads);
    all.retain(|status| status.work.as_ref().is_some_and(|work| !work.state.is_settled()));
    all
}

struct Drawer<'a> {
    site: &'a Site,
    run: RunDir,
    status: &'a Status,
    plan: Option<Plan>,
    /// For a failed landing, the version of each run that a resume would land.
    retried: Vec<String>,
}

impl Drawer<'_> {
    fn form(&self, label: &str, manner: Manner, prompt: &str) -> Form {
        Form::new(&format!("/runs/{}", self.run.id()), label, manner, prompt)
    }

    /// One that does something to the run as it is.
    fn current(&self, label: &str, manner: Manner, prompt: &str) -> Form {
        self.form(label, manner, prompt).assuming(&review::version(self.status))
    }

    /// One that starts steps.
    fn starting(&self, label: &str, manner: Manner, prompt: &str) -> Form {
        Form { variables: variables::fields(&self.site.context, &self.plan), ..self.current(label, manner, prompt) }
    }

    /// One that takes the run's changes.
    fn taking(&self, form: Form) -> Form {
        form.about(&review::version(self.status))
    }

    fn forms(&self, action: WorkAction) -> Vec<Form> {
        use Manner::*;
        let status = self.status;
        vec![match action {
            // It is the Changes tab.
            WorkAction::Diff => return Vec::new(),
            WorkAction::Answer => return self.answers(),
            WorkAction::Steer => return self.steers(),
            WorkAction::Approve if status.state.has_ended() => {
                let prompt = "You accept its changes as they are, with the concerns above, so that it can land.";
                self.taking(self.form("Approve", Destructive, prompt)).with([hidden("exact", true)])
            }
            WorkAction::Approve => {
                self.form("Approve", Awaited, gate(status).1).about(&gate(status)).assuming(&status.requests)
            }
            WorkAction::Reject => {
                let prompt = "The work goes back to its agent if the chain says so. Otherwise the run fails.";
                let reject = self.form("Reject", Destructive, prompt).with([field(Kind::Text, "text", "Reason")]);
                reject.about(&gate(status)).assuming(&status.requests)
            }
            WorkAction::Pause if status.stopping.is_some() => return Vec::new(),
            WorkAction::Pause => self.form("Pause", Direct, ""),
            WorkAction::Cancel => self.cancel(),
            WorkAction::Resume => self
                .starting("Resume", Folded, "It goes on from its first unfinished step.")
                .assuming(&self.retried)
                .with(resume_fields(status)),
            WorkAction::Continue => {
                let form = self.starting("Continue", Folded, "A new run, in which its agent takes one more turn.");
                form.with(choice_of_agent(status)).with([message("Message to the agent")])
            }
            WorkAction::Rerun => {
                let prompt = "A new run from the definitions as they are now, which reuses what still holds. \
                              A paused run is cancelled.";
                let from = field(Kind::Line, "from", "A step to run again in any case");
                let reuse = field(Kind::Tick, "reuse", "Reuse the steps that may be stale");
                let plan = self.run.plan_as_submitted().ok();
                let variables = variables::fields(&self.site.context, &plan);
                Form { variables, ..self.current("Rerun", Destructive, prompt) }.with([from, reuse])
            }
            WorkAction::Recheck => {
                self.starting("Recheck", Folded, "A new run that checks its work again, with no agent turn.").with([
                    field(Kind::Line, "verify", "Check, in place of its own"),
                    field(Kind::Line, "worktree-setup", "Set-up, in place of its own"),
                ])
            }
            WorkAction::Land => {
                self.landing("Land", "Its changes are committed on the branch, if that merge passes its checks.", "")
            }
            WorkAction::SendBack => {
                let prompt = "Its agent is asked to mend the conflict or the failed check, and then the work lands.";
                self.landing("Send back", prompt, "1")
            }
            WorkAction::Apply => {
                let prompt = "Its changes go into the checkout. Nothing is staged or committed.";
                self.taking(self.form("Apply", Destructive, prompt))
            }
            WorkAction::Pr => {
                let prompt = "Its work is pushed as a branch, and its pull request is opened or updated.";
                let base = field(Kind::Line, "onto", "Base, if not the usual one");
                let form = self.taking(self.starting("Pr", Destructive, prompt)).labelled("Propose");
                form.with([
                    base,
                    field(Kind::Line, "branch", "Name to push it under, for another request after a closed one"),
                    field(Kind::Tick, "draft", "As a draft"),
                    field(Kind::Tick, "follow", "Follow it until it is merged"),
                    field(Kind::Line, "retries", "Times that a follower may send it back to its agent"),
                    field(Kind::Line, "max-cost", "A follower's cap in US dollars"),
                ])
            }
            WorkAction::Dismiss => {
                let why = field(Kind::Line, "text", "Why, if you want it noted");
                self.current("Dismiss", Folded, "It leaves the overview. Nothing is deleted.").with([why])
            }
            WorkAction::Restore => self.current("Restore", Direct, ""),
        }]
    }

    fn landing(&self, label: &str, prompt: &str, retries: &str) -> Form {
        let branch = self.plan.as_ref().and_then(|plan| Branches::default().of(&self.site.context, plan));
        self.taking(self.starting(label, Manner::Destructive, prompt)).with([
            Field { value: branch.unwrap_or_default(), is_required: true, ..field(Kind::Line, "onto", "Branch") },
            field(Kind::Line, "verify", "Check, in place of its own"),
            Field { value: retries.into(), ..field(Kind::Line, "retries", "Times that it may go back to its agent") },
        ])
    }

    /// A step may ask the same thing twice, so an answer also counts the requests.
    fn answers(&self) -> Vec<Form> {
        let asking = self.status.steps.iter().filter_map(|step| Some((&step.id, step.question.as_ref()?)));
        let answer = |(step, question): (&StepId, &String)| {
            let form = self.form("Answer", Manner::Awaited, question).about(&(step, question));
            form.assuming(&self.status.requests).with([hidden("step", step), message("Your answer")])
        };
        asking.map(answer).collect()
    }

    /// One for each agent at work, so that no message is turned to another. With none at work, one for the next.
    fn steers(&self) -> Vec<Form> {
        let agents = || self.status.steps.iter().filter(|step| step.is_unfinished_agent());
        let mut listeners: Vec<&StepStatus> = agents().filter(|step| step.attempts > 0).collect();
        if listeners.is_empty() {
            listeners.extend(agents().next());
        }
        let steer = |step: &&StepStatus| {
            let label = format!("Message to {} in step {}", text::gist(step.title(), 50), step.id);
            let interrupt = field(Kind::Tick, "interrupt", "Stop what it is doing first");
            let form = self.form("Steer", Manner::Folded, "").about(&step.id).assuming(&self.status.requests);
            let form = form.with([hidden("step", &step.id), message(&label), interrupt]);
            if listeners.len() > 1 { form.labelled(format!("Steer {}", step.id)) } else { form }
        };
        listeners.iter().map(steer).collect()
    }

    fn cancel(&self) -> Form {
        let cancels = self.run.cancels();
        if cancels == 0 {
            return self.form("Cancel", Manner::Destructive, "This ends the run and everything that it has started.");
        }
        let warning = "It is being cancelled already. A second cancel also kills its clean-up, the steps of `finally`.";
        self.form("Cancel", Manner::Destructive, warning).about(&cancels).labelled("Cancel again")
    }
}

/// The first open gate and its question. A whole run can wait for approval too.
pub fn gate(status: &Status) -> (StepId, &str) {
    match status.steps.iter().find(|step| step.is_open_gate()) {
        Some(step) => (step.id.clone(), step.approve.as_deref().unwrap_or_default()),
        None => (StepId::RUN, status.cause.error.as_deref().unwrap_or_default()),
    }
}

/// Present if more than one agent has a conversation.
fn choice_of_agent(status: &Status) -> Option<Field> {
    let named = |step: &StepStatus| (step.id.to_string(), format!("{} {}", step.id, text::gist(step.title(), 50)));
    let steps: Vec<_> = status.steps.iter().filter(|step| step.session_id.is_some()).map(named).collect();
    let usual = (String::new(), "the last".to_owned());
    (steps.len() > 1).then(|| field(Kind::Choice([usual].into_iter().chain(steps).collect()), "step", "Step"))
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
