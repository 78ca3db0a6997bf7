//! Cancel, pause, passing a gate and return. Each is a request on disk, so it works whether or not a
//! supervisor is alive.

pub mod approval;
pub mod attach;
pub mod batch;
pub mod choice;
pub mod dismiss;
pub mod family;
pub mod resume;
pub mod talk;
pub mod total_cap;

use std::thread;
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::model::error::{Error, Result};
use crate::model::fact::{Request, Returned};
use crate::model::hint::{Verb, hint};
use crate::model::id::Part;
use crate::model::limits::{Limit, Limits};
use crate::model::plan::{Firing, Plan};
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::query::status;
use crate::ops::query::wait::{self, Until};
use crate::reconcile::{self, Finding};
use crate::store::{LoadError, QueueLock, RunDir, Stall};

/// How long a command waits to see its request take effect. The request stands in any case.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns each run's status once its processes, and its descendants', have ended.
pub fn cancel(context: &Context, runs: &[RunDir], keep_children: bool) -> Result<Vec<Status>> {
    context.prepare_home()?;
    let request = if keep_children { Request::CancelAlone } else { Request::Cancel };
    let below = |run: &RunDir| {
        run.family().descendants().unwrap_or_default().into_iter().map(|(_, run)| run).filter(|_| !keep_children)
    };
    let live =
        |run: &&RunDir| reconcile::outcome(run).is_none() || below(run).any(|run| reconcile::outcome(&run).is_none());
    let told: Vec<&RunDir> = runs.iter().filter(live).collect();
    // All are told before any is woken, or a queued one could take the slot that another frees.
    let lock = context.home.lock_queue()?;
    RunDir::file_request_with_each(&told, &lock, &request)?;
    drop(lock);
    let mut reachable = Vec::new();
    for run in told {
        runner::crash::around("control.wake", || run.ring());
        if is_within_reach(run)? && !matches!(run.stall(), Some(Stall::Storage(_))) {
            reachable.push(run.clone());
        }
    }
    let grace = reachable.iter().filter_map(|run| run.plan().ok()).map(|plan| plan.limits.stop_grace).max();
    let patience = PATIENCE * 2 + Duration::from_millis(grace.unwrap_or(Limits::default().stop_grace));
    await_ends(reachable.clone(), patience)?;
    await_ends(reachable.iter().flat_map(below).collect(), patience)?;
    Ok(runs.iter().map(status::observed).collect())
}

pub fn refuse_too_new(run: &RunDir) -> Result<()> {
    match reconcile::inspect(run)? {
        Finding::TooNew(cause) => Err(LoadError::TooNew(cause).into()),
        Finding::Supervised | Finding::Idle | Finding::Foreign | Finding::Due(_) => Ok(()),
    }
}

/// Repairs a run, and says whether a request to it will be acted on with no one else's help.
fn is_within_reach(run: &RunDir) -> Result<bool> {
    Ok(match reconcile::repair(run)? {
        Finding::Supervised | Finding::Idle | Finding::Due(_) => true,
        Finding::Foreign | Finding::TooNew(_) => false,
    })
}

/// Gives up only when `patience` passes and not one more has ended, since a thousand take a while.
fn await_ends(mut runs: Vec<RunDir>, patience: Duration) -> Result<()> {
    loop {
        let (count, seen) = (runs.len(), wait::wait(&runs, Until::All, Some(patience), |_| {})?);
        runs = runs.into_iter().zip(seen).filter(|(_, (_, ended))| !ended).map(|(run, _)| run).collect();
        if runs.is_empty() || runs.len() == count {
            return Ok(());
        }
    }
}

/// Lets the running steps finish, and starts no more.
pub fn pause(context: &Context, run: &RunDir) -> Result<Status> {
    if let Some(state) = reconcile::outcome(run) {
        return Err(Error::new(format!("the run {} is already {state}", run.id()))
            .hint("only a queued or running run can be paused"));
    }
    request(context, run, &Request::Pause, None)
}

/// `None` if the run is at no gate.
fn pass_gate(context: &Context, run: &RunDir) -> Result<Option<Status>> {
    let gate = run.load()?.gate().filter(|_| reconcile::outcome(run).is_none()).cloned();
    gate.map(|gate| request(context, run, &Request::Approve(gate), None)).transpose()
}

pub fn not_at_gate(engine: &Engine) -> Error {
    let id = &engine.plan().run_id;
    Error::new(format!("the run {id} is not waiting for approval")).hint(match engine.questions().next() {
        Some(_) => hint!["it has a question: ", Verb::Answer.on(id)],
        None => hint![Verb::Status.on(id), " shows where it is"],
    })
}

/// Makes `text` the result of the step that is calling. A check or a set-up has no result, and can only
/// report a failure. Returns whether anything was recorded.
pub fn give_result(context: &Context, text: String, failed: bool) -> Result<bool> {
    let Some((run, Some(step))) = context.own_run() else {
        return Err(Error::new("`cohort return` is for a fork or another step, and this is neither")
            .hint("it takes its run from $COHORT_RUN_ID"));
    };
    let engine = run.load()?;
    engine.plan().limits.check(Limit::PromptSize, text.len() as u64, "the result")?;
    match engine.task(&step).and_then(|task| Some((task.running()?.part, task))) {
        Some((Part::Work, task)) if task.returned.is_some() && task.talk.messages.is_empty() => {
            return Err(Error::new("this step has already returned its result"));
        }
        Some((Part::Setup | Part::Rebuild | Part::Verify | Part::OldTests, _)) if !failed => return Ok(false),
        Some((Part::Work | Part::Setup | Part::Rebuild | Part::Verify | Part::OldTests, _)) => {}
        Some((Part::Attach | Part::Notice, _)) | None => {
            return Err(Error::new(format!("step {step} of the run {} is not running", run.id())));
        }
    }
    request(context, &run, &Request::Return(Returned { step, text, failed }), None).map(|_| true)
}

/// Files a request, and returns the status once that shows it.
pub fn request(context: &Context, run: &RunDir, request: &Request, env: Option<&[u8]>) -> Result<Status> {
    file(context, run, request, env).map(|_| status::observed(run))
}

/// The same, and returns its number.
pub fn file(context: &Context, run: &RunDir, request: &Request, env: Option<&[u8]>) -> Result<u32> {
    file_after(context, run, request, env, |_| Ok(()))
}

/// As [`file`], if `prepare` succeeds. Nothing is submitted and no other request is filed between the two.
fn file_after(
    context: &Context,
    run: &RunDir,
    request: &Request,
    env: Option<&[u8]>,
    prepare: impl FnOnce(&QueueLock) -> Result<()>,
) -> Result<u32> {
    context.prepare_home()?;
    refuse_too_new(run)?;
    let number = reconcile::request_after(run, request, env, prepare)?;
    let until = Instant::now() + PATIENCE;
    let unread = || run.status().is_none_or(|status| status.requests < number);
    while unread() && Instant::now() < until && is_within_reach(run)? {
        thread::sleep(Duration::from_millis(3));
    }
    Ok(number)
}

/// A misfire has nothing to carry on with, or to repeat.
pub fn refuse_misfire(plan: &Plan) -> Result<()> {
    match plan.firing.as_ref().filter(|firing| firing.misfired) {
        Some(Firing { schedule, .. }) => {
            Err(Error::new(format!("the run {} only says that a firing failed", plan.run_id))
                .hint(hint![Verb::FireSchedule.on(schedule), " fires it now"]))
        }
        None => Ok(()),
    }
}
