//! The forms of a batch.

use super::form::{Field, Form, Kind, Manner, field, hidden};
use super::variables;
use crate::model::batch_progress::{BatchProgress, TaskState};
use crate::model::outcome::Cap;
use crate::model::plan::Plan;
use crate::model::status::Status;
use crate::model::units;
use crate::ops::control;
use crate::ops::review::queue::Branches;
use crate::ops::review::{self, item};
use crate::store::RunDir;
use crate::web::site::Site;

pub fn offered(site: &Site, batch: &BatchProgress) -> Vec<Form> {
    use TaskState::*;
    let owner = format!("/batches/{}", batch.id);
    let plan_of = |runs: &[RunDir]| runs.first().and_then(|run| run.plan_as_submitted().ok());
    let taking = |plan: &Option<Plan>, form| Form { variables: variables::fields(&site.context, plan), ..form };
    let mut forms = Vec::new();

    let mut stopped = runs_in(site, batch, &[Paused, Failed, Cancelled, Ready, LeftOut]);
    if batch.has_followers
        && let Ok(Some(record)) = site.context.home.batch(&batch.id)
    {
        stopped.extend(control::batch::stopped_followers(&site.context, &record));
    }
    if !stopped.is_empty() {
        let prompt = "Its paused, failed and cancelled tasks go on, and so do its landing and its followers.";
        let mut paused = runs_in(site, batch, &[Paused]).into_iter().filter_map(|run| run.status());
        let cap = field(Kind::Line, "total-cost", "New total cap in US dollars, for the tasks that it has paused");
        let cap = paused.any(|status| status.cause.cap == Some(Cap::Total)).then_some(cap);
        let states: Vec<_> = stopped.iter().map(|run| (run.id(), run.requests_filed())).collect();
        let form = Form::new(&owner, "Resume", Manner::Folded, prompt).assuming(&states).with(cap);
        forms.push(taking(&plan_of(&stopped), form));
    }
    let landable = landable(site, batch);
    if let Some(first) = landable.first() {
        let count = units::count(landable.len() as u64, "task");
        let prompt = format!("This lands the work of {count} that is ready now, each if its merge passes its checks.");
        let plan = plan_of(&[site.context.home.run(&first.run_id)]);
        let branch = plan.as_ref().and_then(|plan| Branches::default().of(&site.context, plan)).unwrap_or_default();
        let onto = Field { value: branch, is_required: true, ..field(Kind::Line, "onto", "Branch") };
        let versions: Vec<String> = landable.iter().map(review::version).collect();
        let runs: Vec<&str> = landable.iter().map(|head| head.run_id.as_str()).collect();
        let form = Form::new(&owner, "Land", Manner::Destructive, &prompt).about(&versions);
        forms.push(taking(&plan, form.with([hidden("runs", runs.join(" ")), onto])));
    }
    let unfinished = runs_in(site, batch, &[Landing, Proposing, Proposed, Working, Waiting, Blocked, Paused]);
    if !unfinished.is_empty() {
        let is_again = unfinished.iter().any(|run| run.cancels() > 0);
        let prompt = match is_again {
            true => "Some of its runs are being cancelled already. A second cancel also kills their clean-up.",
            false => "This ends all of its runs, its landing and its followers. What has landed or is proposed stays.",
        };
        forms.push(Form::new(&owner, "Cancel", Manner::Destructive, prompt).about(&is_again));
    }
    forms
}

/// The heads of its work that can land now, and that its own landing is not about to take.
pub fn landable(site: &Site, batch: &BatchProgress) -> Vec<Status> {
    let heads = runs_in(site, batch, &[TaskState::Complete, TaskState::Ready, TaskState::LeftOut]);
    site.statuses(heads).into_iter().filter(item::can_land_as_it_is).collect()
}

fn runs_in(site: &Site, batch: &BatchProgress, states: &[TaskState]) -> Vec<RunDir> {
    let tasks = batch.tasks.iter().filter(|task| states.contains(&task.state));
    tasks.map(|task| site.context.home.run(task.run())).collect()
}
