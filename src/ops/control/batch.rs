//! Cancels or resumes all of a batch, with its landing or its followers.

use super::resume::{self, Resumed};
use crate::model::batch::BatchRecord;
use crate::model::batch_progress::TaskState;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::outcome::{Reason, State};
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::query::batch;
use crate::reconcile::batch::Watch;
use crate::store::RunDir;

/// Returns the statuses of the runs that had not ended. Work that is complete stays as it is.
pub fn cancel(context: &Context, batch: &BatchRecord, keep_children: bool) -> Result<Vec<Status>> {
    let home = &context.home;
    let landings = Watch::new(home, &batch.works).deliveries()?;
    let mut runs: Vec<RunDir> = landings.iter().map(|id| home.run(id)).collect();
    // A landing that has other work too is not the batch's to end.
    runs.retain(|landing| batch::of_run(landing).is_ok_and(|its| its.works.iter().all(|id| batch.works.contains(id))));
    runs.retain(|landing| landing.state().is_some_and(|state| !state.has_ended()));
    let works = batch.works.iter().filter_map(|id| home.work(id).ok());
    runs.extend(works.filter_map(|work| work.unfinished()).map(|(run, _)| run));
    super::cancel(context, &runs, keep_children)
}

/// The `options` are for its tasks. A task that is blocked stays so, and goes on by itself.
///
/// With a new total cap, it carries on only the runs that this cap had paused.
pub fn resume(context: &Context, batch: &BatchRecord, options: &resume::Options) -> Result<Resumed> {
    let heads = batch::heads(context, batch);
    if let Some((dollars, head)) = options.total_cost.zip(heads.first()) {
        let paused = super::total_cap::raise(context, head, dollars)?;
        let mut resumed = resume::resume_each(context, &paused, options);
        resumed.notes.extend(paused.is_empty().then(|| "the total cap is set, and no run was paused by it".into()));
        return Ok(resumed);
    }
    let mut helpers = Vec::from_iter(landing_to_resume(context, batch));
    helpers.extend(stopped_followers(context, batch));
    let mut resumed = resume::resume_batch(context, &heads, options);
    let Resumed { statuses, notes, refusals } = resume::resume_each(context, &helpers, &Default::default());
    resumed.statuses.extend(statuses);
    resumed.notes.extend(notes);
    resumed.refusals.extend(refusals);
    if resumed.statuses.is_empty() && resumed.refusals.is_empty() {
        return Err(Error::new("that batch has nothing to resume").hint(hint![Verb::Status, " shows what needs you"]));
    }
    Ok(resumed)
}

/// Its automatic landing, if that was stopped before all had landed, or has left work out that it could try again.
fn landing_to_resume(context: &Context, batch: &BatchRecord) -> Option<RunDir> {
    let landing = context.home.run(batch.landing.as_ref()?);
    let status = landing.status().filter(|status| status.state != State::Complete)?;
    let progress = context.home.batch_progress(batch);
    let is_stopped = status.state.is_at_rest() && status.cause.reason != Some(Reason::Blocked);
    let has_left_out = progress.tasks.iter().any(|task| task.state == TaskState::LeftOut);
    (is_stopped && !progress.is_done() || has_left_out).then_some(landing)
}

/// The followers of its work that a resume of the batch takes, whoever has started them.
pub fn stopped_followers(context: &Context, batch: &BatchRecord) -> Vec<RunDir> {
    let followers = batch.works.iter().filter_map(|id| context.home.work(id).ok()?.follower());
    followers.map(|id| context.home.run(&id)).filter(is_stopped_follower).collect()
}

/// One that only waits for its work goes on by itself, and one whose request was closed is for a person to name.
fn is_stopped_follower(follower: &RunDir) -> bool {
    follower.status().is_some_and(|status| {
        let is_left = matches!(status.cause.reason, Some(Reason::Blocked | Reason::Closed | Reason::BranchDeleted));
        status.state.is_at_rest() && status.state != State::Complete && !is_left
    })
}
