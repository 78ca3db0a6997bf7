//! Cancel, pause, approve and resume. Each is a request on disk, so it works whether or not a
//! supervisor is alive.

use std::thread;
use std::time::{Duration, Instant};

use runner::environ;

use super::wait::{self, Until};
use super::{Context, result, status, submit};
use crate::engine::Engine;
use crate::model::error::{Error, Result};
use crate::model::fact::{Request, Resume, Returned};
use crate::model::id::{Part, StepId};
use crate::model::limits::{Limit, Limits};
use crate::model::outcome::{Reason, State};
use crate::model::status::Status;
use crate::model::task::Task;
use crate::reconcile::{self, Finding};
use crate::runtime::pin::Pinner;
use crate::store::{LoadError, RunDir, Stall};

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
    told.iter().try_for_each(|run| run.file_request(&lock, &request, None).map(drop))?;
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

pub(super) fn refuse_too_new(run: &RunDir) -> Result<()> {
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
    ask(context, run, &Request::Pause, None)
}

pub fn approve(context: &Context, run: &RunDir) -> Result<Status> {
    let engine = run.load()?;
    let gate = engine.gate().filter(|_| reconcile::outcome(run).is_none()).cloned();
    let gate = gate.ok_or_else(|| {
        Error::new(format!("the run {} is not waiting for approval", run.id()))
            .hint(format!("`cohort status {}` shows where it is", run.id()))
    })?;
    ask(context, run, &Request::Approve(gate), None)
}

/// Continues a run from its first unfinished step. With `repin`, its runtimes are looked up again.
pub fn resume(context: &Context, run: &RunDir, mut resume: Resume, skip: &[String], repin: bool) -> Result<Status> {
    let (id, engine) = (run.id(), run.load().map_err(|error| Error::from(error).within("it cannot be resumed"))?);
    if !engine.has_work_for(&resume) && !run.has_request(engine.requests() + 1) {
        let failures = engine.has_work_for(&Resume { failed: true, ..Resume::default() });
        let hint = if failures {
            format!("`cohort resume {id} --failed` tries its failed steps again")
        } else {
            "finished work is never run twice".into()
        };
        return Err(Error::new(format!("the run {id} is complete, so there is nothing to resume")).hint(hint));
    }
    if let Some(heir) = run.superseded_by().filter(|heir| context.home.run(heir).exists()) {
        return Err(Error::new(format!("the run {id} has been run again as {heir}"))
            .hint(format!("resume that one, or `cohort rerun {id}`")));
    }
    if engine.is_in_finally() && engine.rest().is_none() {
        return Err(Error::new(format!("the run {id} is in its `finally`"))
            .hint(format!("`cohort wait {id}`, and then resume it")));
    }
    resume.skip = skip.iter().map(|selector| skippable(run, &engine, selector)).collect::<Result<_>>()?;
    let plain = !(repin || !skip.is_empty() || resume.failed || resume.model.is_some() || resume.budget.is_set());
    if plain && engine.rest().and_then(|rest| rest.fault()).is_some_and(|fault| fault.reason == Reason::Approval) {
        return Err(Error::new(format!("the run {id} is waiting for approval"))
            .hint(format!("give it with `cohort approve {id}`")));
    }
    if resume.model.as_ref().is_some_and(|model| model.is_empty() || model.starts_with('-')) {
        return Err(Error::new("--model needs the name of a model"));
    }
    let tasks: Vec<&Task> = engine.plan().work.tasks();
    submit::check_budget(&tasks, engine.runtimes(), resume.budget)?;
    if repin {
        resume.pins = new_pins(context, run, &engine)?;
    }
    // A run that is only paused keeps its submitter's environment. One that could end before it
    // reads this request must be sent one all the same.
    let env = match std::fs::read(run.env_file()) {
        Ok(own) if !engine.state().has_ended() => own,
        _ => context.saved_environ(&context.settings()?),
    };
    let raises_cap = resume.budget.is_set();
    run.clear_starts()?;
    let status = ask(context, run, &Request::Resume(resume), Some(&env))?;
    for (_, below) in run.family().descendants()?.iter().filter(|_| raises_cap) {
        if below
            .status()
            .is_some_and(|status| status.state == State::Paused && status.cause.reason == Some(Reason::Budget))
        {
            reconcile::request(below, &Request::Resume(Resume::default()), None)?;
        }
    }
    Ok(status)
}

fn skippable(run: &RunDir, engine: &Engine, selector: &str) -> Result<StepId> {
    let (id, step) = (run.id(), result::step_id(engine, run, selector)?);
    if engine.plan().format < 2 {
        let error = Error::new(format!("the run {id} is stored in format 1, which has no skipped steps"));
        Err(error.hint(format!("`cohort rerun {id}` takes its finished work into a run that has")))
    } else if engine.rest().is_none() {
        Err(Error::new(format!("the run {id} is {}", engine.state())).hint(format!("`cohort pause {id}` first")))
    } else if !engine.can_skip(&step) {
        Err(Error::new(format!("step {step} is over, so there is nothing to skip"))
            .hint(format!("`cohort status {id}` shows the steps")))
    } else {
        Ok(step)
    }
}

/// Each name is looked up as the caller would, or else as the submitter would.
fn new_pins(
    context: &Context,
    run: &RunDir,
    engine: &Engine,
) -> Result<std::collections::BTreeMap<String, crate::model::pin::Pin>> {
    let (pinner, cwd) = (Pinner { cache: context.home.cache() }, &engine.plan().work.cwd);
    let repin = |(name, runtime): (&String, _)| {
        let as_submitter = |error| {
            environ::read(&run.env_file(), Some(name))
                .ok()
                .and_then(|own| pinner.repin(runtime, &own, cwd).ok())
                .ok_or(error)
        };
        let pin = pinner.repin(runtime, &context.environ, cwd).or_else(as_submitter);
        Ok((
            name.clone(),
            pin.map_err(|error: Error| {
                error.within(format!("the runtime {name} cannot be pinned again")).hint("install it, then try again")
            })?,
        ))
    };
    engine.runtimes().iter().map(repin).collect()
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
        Some((Part::Work, task)) if task.returned.is_some() => {
            return Err(Error::new("this step has already returned its result"));
        }
        Some((Part::Setup | Part::Verify, _)) if !failed => return Ok(false),
        Some((Part::Work | Part::Setup | Part::Verify, _)) => {}
        Some((Part::Notice, _)) | None => {
            return Err(Error::new(format!("step {step} of the run {} is not running", run.id())));
        }
    }
    ask(context, &run, &Request::Return(Returned { step, text, failed }), None).map(|_| true)
}

/// Files a request, and returns the status once that shows it.
fn ask(context: &Context, run: &RunDir, request: &Request, env: Option<&[u8]>) -> Result<Status> {
    context.prepare_home()?;
    refuse_too_new(run)?;
    let number = reconcile::request(run, request, env)?;
    let until = Instant::now() + PATIENCE;
    let unread = || run.status().is_none_or(|status| status.requests < number);
    while unread() && Instant::now() < until && is_within_reach(run)? {
        thread::sleep(Duration::from_millis(3));
    }
    Ok(status::observed(run))
}
