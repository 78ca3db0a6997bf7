//! What state runs are in.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use crate::engine::Surroundings;
use crate::model::Millis;
use crate::model::error::Result;
use crate::model::id::{Part, RunId, StepId};
use crate::model::outcome::{Fault, Reason, State};
use crate::model::status::{Descendant, Descendants, Status};
use crate::model::usage::Usage;
use crate::ops::Context;
use crate::ops::query::{legacy, work_cache};
use crate::reconcile::{self, Due, Finding};
use crate::store::Home;
use crate::store::{self, LoadError, RunDir, Stall};

/// How long a repair is given to show in the status.
const REPAIR_SHOWS: Duration = Duration::from_secs(2);

/// A run's status with its tree, after repairing both. pi-cohort's runs are found too.
pub fn status(context: &Context, id: &str) -> Result<Status> {
    let run = match context.try_find(id)? {
        Some(run) => run,
        None => match legacy::find(&context.environ, id)? {
            Some(status) => return Ok(status),
            None => context.find(id)?,
        },
    };
    let mut status = work_cache::with_work(context, repaired(&run));
    // Nobody asks after a baseline by itself.
    if status.state == State::Queued
        && let Some(baseline) = run.plan().ok().and_then(|plan| plan.baseline)
    {
        reconcile::repaired(&context.home.run(&baseline));
    }
    let descendants = run.family().descendants()?;
    if !descendants.is_empty() {
        let below: Vec<(u32, Status)> = descendants.iter().map(|(depth, run)| (*depth, repaired(run))).collect();
        let usage: Usage =
            below.iter().map(|(_, status)| status).chain([&status]).map(|status| status.totals.usage()).sum();
        let describe = |(depth, status): (u32, Status)| Descendant {
            depth,
            title: status.title().to_owned(),
            state: status.state,
            total_tokens: status.totals.total_tokens,
            total_cost: status.totals.total_cost,
            run_id: status.run_id,
        };
        status.tree = Some(Descendants {
            runs: below.into_iter().map(describe).collect(),
            total_tokens: usage.tokens,
            total_cost: usage.cost(),
        });
        // A child can be submitted after the status was last written.
        for child in run.family().children()? {
            let step =
                status.steps.iter_mut().find(|step| child.step.as_ref().is_some_and(|own| own.is_within(&step.id)));
            step.into_iter()
                .filter(|step| !step.children.contains(child.run.id()))
                .for_each(|step| step.children.push(child.run.id().clone()));
        }
    }
    Ok(status)
}

/// A run's status, after starting a supervisor if it needs one.
pub fn repaired(run: &RunDir) -> Status {
    let status = after_repair(run);
    Status { superseded_by: run.superseded_by(&status), ..status }
}

fn after_repair(run: &RunDir) -> Status {
    if let Some(status) = reconcile::closed(run) {
        return status;
    }
    let before = run.status_stamp();
    let finding = reconcile::repair(run);
    let rewritten = match &finding {
        Ok(
            Finding::Due(Due::Gone | Due::Corrupt(_) | Due::Notice | Due::Poll)
            | Finding::Idle
            | Finding::Foreign
            | Finding::TooNew(_),
        )
        | Err(_) => false,
        Ok(Finding::Due(_)) => true,
        Ok(Finding::Supervised) => run.status().is_none(),
    };
    if rewritten {
        run.ring();
        let until = Instant::now() + REPAIR_SHOWS;
        while run.status_stamp() == before
            && run.is_supervised().unwrap_or(false)
            && run.stall().is_none()
            && Instant::now() < until
        {
            thread::sleep(Duration::from_millis(2));
        }
    }
    match finding {
        Ok(Finding::Foreign | Finding::TooNew(_)) | Err(_) => observed(run),
        Ok(Finding::Supervised | Finding::Idle | Finding::Due(_)) => published(run),
    }
}

/// A run's status, with nothing written. A run that needs a supervisor is marked as stale.
pub fn observed(run: &RunDir) -> Status {
    let status = found(run);
    Status { superseded_by: run.superseded_by(&status), ..status }
}

/// As [`observed`] but cheaper, since it does not ask whether the run has a supervisor.
#[cfg(feature = "web")]
pub fn last_published(run: &RunDir) -> Status {
    let status = run.status().unwrap_or_else(|| found(run));
    Status { superseded_by: run.superseded_by(&status), ..status }
}

/// All of the task that its status has the start of, with no secret in it.
#[cfg(feature = "web")]
pub fn whole_task(run: &RunDir, status: &Status) -> Option<String> {
    /// How many characters of it are read.
    const LONGEST: usize = 256 << 10;
    status.task.as_ref()?;
    let plan = run.plan().ok()?;
    Some(plan.secrets.clip(crate::model::text::trim_lines(&plan.workflow.task), LONGEST))
}

/// Whether a run has shown as running for a while with nothing to supervise it.
pub fn is_unsupervised(home: &Home, status: &Status) -> bool {
    const GRACE: Millis = 2000;
    status.state == State::Running
        && status.last_update + GRACE < runner::now()
        && !home.run(&status.run_id).is_supervised().unwrap_or(true)
}

fn found(run: &RunDir) -> Status {
    if let Some(status) = reconcile::closed(run) {
        return status;
    }
    match reconcile::inspect(run) {
        Ok(Finding::Supervised | Finding::Idle | Finding::Due(Due::Notice | Due::Poll)) => published(run),
        Ok(Finding::Due(Due::Unpublished)) => rebuilt(run),
        Ok(Finding::Due(_) | Finding::Foreign) => stale(run),
        Ok(Finding::TooNew(cause)) => noted(Status { too_new: true, ..stale(run) }, cause),
        Err(error) => noted(stale(run), format!("it cannot be read just now: {error}")),
    }
}

fn stale(run: &RunDir) -> Status {
    let status = published(run);
    Status { stale: !status.state.has_ended() || run.has_request(status.requests + 1), ..status }
}

fn noted(mut status: Status, note: String) -> Status {
    status.notes.push(note);
    status
}

fn published(run: &RunDir) -> Status {
    let mut status = run.status().unwrap_or_else(|| rebuilt(run));
    if let Some(stall) = run.stall().filter(|_| !status.state.is_at_rest()) {
        let (reason, error) = match stall {
            Stall::Storage(cause) => (Reason::Storage, format!("the state directory cannot be written ({cause})")),
            Stall::Limit(cause) => (Reason::Spawn, cause),
        };
        status.cause = Some(Fault::new(reason, format!("{error}; the run goes on once it can"))).into();
    }
    status
}

/// The status from the facts alone.
fn rebuilt(run: &RunDir) -> Status {
    let error = match run.load() {
        Ok(engine) => return engine.status(&Surroundings { now: runner::now(), ..Surroundings::default() }),
        Err(error) => error,
    };
    run.status().unwrap_or_else(|| {
        let (state, fault) = match (run.result(), error) {
            (Some(result), _) => {
                (result.state, result.reason.zip(result.error).map(|(reason, error)| Fault::new(reason, error)))
            }
            (None, LoadError::Corrupt(cause)) => (State::Failed, Some(Fault::new(Reason::Corrupt, cause))),
            // Nothing is known against it.
            (None, LoadError::TooNew(_) | LoadError::Io(_)) => (State::Running, None),
        };
        Status { cause: fault.into(), ..Status::bare(run.id().clone(), state, runner::now()) }
    })
}

/// The runs that have not ended, newest first, after repairing them.
pub fn unfinished(context: &Context) -> Result<Vec<Status>> {
    active(context, repaired).map(|mut all| {
        all.retain(|status| !status.state.has_ended());
        all
    })
}

pub fn active(context: &Context, look: fn(&RunDir) -> Status) -> Result<Vec<Status>> {
    context.check_home()?;
    let runs =
        context.home.active().map_err(|error| context.unusable(error))?.into_iter().map(|id| context.home.run(&id));
    let mut all: Vec<Status> = runs.filter(RunDir::exists).map(|run| look(&run)).collect();
    all.sort_by_key(|status| std::cmp::Reverse(status.started_at));
    Ok(all)
}

/// The indexed runs, newest first, and then any that the index lacks.
pub fn newest(context: &Context) -> Result<impl Iterator<Item = RunDir>> {
    context.check_home()?;
    let home = &context.home;
    let mut seen: HashSet<RunId> = HashSet::new();
    let (mut indexed, mut rest) = (home.history().newest().fuse(), None);
    let ids = std::iter::from_fn(move || {
        if let Some((id, _)) = indexed.find(|(id, _)| seen.insert(id.clone())) {
            return Some(id);
        }
        let unindexed = || home.history().scan_except(&seen).unwrap_or_default().into_iter();
        rest.get_or_insert_with(unindexed).next().map(|(id, _)| id)
    });
    Ok(ids.map(|id| home.run(&id)).filter(RunDir::exists))
}

/// The last lines that each of `steps` printed when it failed. They are read from the logs and not
/// kept in the status, since a step may print a secret.
pub fn complaints(run: &RunDir, steps: &[&StepId]) -> Vec<(StepId, String)> {
    let Some(engine) = (!steps.is_empty()).then(|| run.load().ok()).flatten() else { return Vec::new() };
    let complaint = |step: &StepId| {
        let own = || engine.task(step)?.jobs().rfind(|(_, verdict)| verdict.is_some()).map(|(job, _)| job);
        let land = engine.land_run(step);
        let job = land.map_or_else(own, |land| land.failed_job.as_ref())?;
        let attempt = run.attempt(job);
        let is_check = matches!(job.part, Part::Verify | Part::OldTests) || land.is_some();
        // Test runners report on stdout.
        let stdout =
            if is_check { store::tail_without(engine.secrets(), &attempt.stdout(), 1000) } else { String::new() };
        let text = stdout + &store::tail_without(engine.secrets(), &attempt.stderr(), 2000);
        (!text.trim().is_empty()).then(|| (step.clone(), text))
    };
    steps.iter().filter_map(|step| complaint(step)).collect()
}
