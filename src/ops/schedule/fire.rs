//! Fires the schedules that are due, each once.
//!
//! A firing is named in its schedule before it submits, and in the plans of its runs. So after a crash those
//! say whether it happened.

use super::record::{Fired, Schedule, Skipped};
use crate::model::error::{Error, Result};
use crate::model::fact::{Fact, Request, Resume};
use crate::model::id::RunId;
use crate::model::outcome::{Cap, Fault, Reason, State};
use crate::model::plan::Firing;
use crate::model::spec::{CompiledWorkflow, Options, Origin, RunSpec, Target, Tasks};
use crate::model::status::Status;
use crate::model::task::{self, Call, Task};
use crate::model::work::Dismissal;
use crate::model::{Millis, units};
use crate::ops::submit::{self, Seed};
use crate::ops::{Context, Defaults};
use crate::reconcile;
use crate::settings::Settings;
use crate::store::{Home, ScheduleLock};

pub enum Outcome {
    /// With the error, if its run only says that it could not be submitted.
    Fired(Vec<RunId>, Option<String>),
    /// This run of the last firing has not ended.
    Skipped(RunId),
}

/// Each schedule that was due or could not be read, with what came of it. A dry run fires no run.
pub fn fire_due(context: &Context, dry_run: bool) -> Result<Vec<(String, Result<Outcome>)>> {
    let (store, mut all, mut first) = (context.home.schedules(), Vec::new(), Millis::MAX);
    if store.are_idle(runner::now()) {
        return Ok(all);
    }
    let lock = if dry_run { None } else { store.try_lock()? };
    if lock.is_none() && !dry_run {
        return Ok(all);
    }
    for name in store.names()? {
        let outcome = store.read(&name).map_err(Error::from).and_then(|mut schedule: Schedule| {
            if schedule.correct(runner::now())?
                && let Some(lock) = &lock
            {
                store.write(lock, &name, &schedule)?;
            }
            let is_due = schedule.is_due(runner::now());
            let outcome = match &lock {
                _ if !is_due && schedule.under_way.is_none() => None,
                Some(lock) => Some(fire(context, lock, &name, &mut schedule)?),
                None => Some(
                    unfinished(&context.home, &schedule).map_or(Outcome::Fired(Vec::new(), None), Outcome::Skipped),
                ),
            };
            first = first.min(schedule.next.filter(|_| !schedule.paused).unwrap_or(Millis::MAX));
            Ok(outcome)
        });
        all.extend(outcome.transpose().map(|outcome| (name, outcome)));
    }
    if let Some(lock) = lock.filter(|_| all.iter().all(|(_, outcome)| outcome.is_ok())) {
        // The note only saves time.
        let _ = store.set_idle(&lock, runner::now()..first);
    }
    Ok(all)
}

pub(super) fn unfinished(home: &Home, schedule: &Schedule) -> Option<RunId> {
    schedule.last.iter().flat_map(|last| &last.runs).find(|id| reconcile::outcome(&home.run(id)).is_none()).cloned()
}

/// However many times have been missed, this stands for them all.
pub(super) fn fire(context: &Context, lock: &ScheduleLock, name: &str, schedule: &mut Schedule) -> Result<Outcome> {
    let (home, now) = (&context.home, runner::now());
    if let Some(run_id) = unfinished(home, schedule).filter(|_| schedule.under_way.is_none()) {
        carry_on_after_cap(home, schedule)?;
        let count = schedule.skipped.as_ref().map_or(0, |skipped| skipped.count).saturating_add(1);
        schedule.skipped = Some(Skipped { count, at: now, run_id: run_id.clone() });
        schedule.spend(now)?;
        home.schedules().write(lock, name, schedule)?;
        return Ok(Outcome::Skipped(run_id));
    }
    let was_cut_short = schedule.under_way.is_some();
    let firing = Firing {
        schedule: name.into(),
        began: *schedule.under_way.get_or_insert_with(runner::now_nanos),
        misfired: false,
    };
    let mut runs = if was_cut_short { submitted(home, &firing)? } else { Vec::new() };
    if runs.is_empty() {
        home.schedules().write(lock, name, schedule)?;
        runs = runner::crash::around("schedule.fire", || submit(&schedule.submitter(context), schedule, &firing))?;
    }
    // Only the latest misfire needs anyone.
    if let Some(([earlier], later)) = schedule.last.as_ref().map(|last| &last.runs[..]).zip(runs.first()) {
        let earlier = home.run(earlier);
        if earlier.plan().is_ok_and(|plan| plan.firing.is_some_and(|firing| firing.misfired)) {
            let dismissal = Dismissal {
                at: runner::now(),
                why: Some(format!("its schedule has fired again, as {later}")),
                is_for_closed_task: false,
            };
            home.update_work(earlier.id(), |record| record.dismissal = Some(dismissal))?;
        }
    }
    schedule.last = Some(Fired { at: firing.began / 1_000_000, runs: runs.clone() });
    schedule.under_way = None;
    schedule.skipped = None;
    schedule.spend(now)?;
    home.schedules().write(lock, name, schedule)?;
    let error = misfire_of(home, &runs);
    Ok(Outcome::Fired(runs, error))
}

/// Otherwise one costly day would stop a schedule for good.
fn carry_on_after_cap(home: &Home, schedule: &Schedule) -> Result<()> {
    let today = units::day_of(runner::now(), &schedule.zone()).start;
    let was_capped = |status: Status| {
        status.state == State::Paused
            && status.last_update < today
            && status.cause.reason == Some(Reason::Budget)
            && (!status.budget.is_set() || status.cause.cap == Some(Cap::Daily))
    };
    for run in schedule.last.iter().flat_map(|last| &last.runs).map(|id| home.run(id)) {
        if run.skim_status(|_| false).is_some_and(was_capped) {
            reconcile::request(&run, &Request::Resume(Resume::default()), None)?;
        }
    }
    Ok(())
}

/// Why these runs of a firing are not the ones that were meant.
fn misfire_of(home: &Home, runs: &[RunId]) -> Option<String> {
    let run = home.run(runs.first()?);
    run.plan().ok()?.firing.filter(|firing| firing.misfired)?;
    // A queued one has no error in its status yet.
    run.load().ok()?.abort_fault().map(|fault| fault.error.clone())
}

/// The runs of a firing. This reads every plan, and is only for when something has gone wrong.
fn submitted(home: &Home, firing: &Firing) -> Result<Vec<RunId>> {
    // Taking this brings into view a list that was submitted.
    drop(home.lock_queue()?);
    let is_ours = |found: &Firing| found.schedule == firing.schedule && found.began == firing.began;
    let plans = home.all_runs()?.into_iter().filter_map(|id| home.run(&id).plan().ok());
    let mut ours: Vec<_> =
        plans.filter(|plan| plan.firing.as_ref().is_some_and(is_ours)).map(|it| (it.submitted, it.run_id)).collect();
    ours.sort();
    Ok(ours.into_iter().map(|(_, id)| id).collect())
}

fn submit(context: &Context, schedule: &Schedule, firing: &Firing) -> Result<Vec<RunId>> {
    match submit::submit(context, schedule.order.spec(Origin::Schedule(firing.clone()))) {
        Ok(all) => Ok(all.runs.iter().map(|one| one.run.id().clone()).collect()),
        // A submit can fail after its run is on disk.
        Err(error) => match submitted(&context.home, firing)? {
            runs if runs.is_empty() => misfire(context, schedule, firing, &error).map(|id| vec![id]),
            runs => Ok(runs),
        },
    }
}

/// A run that has failed from the start, so that the error is shown and told as any other is.
fn misfire(context: &Context, schedule: &Schedule, firing: &Firing, error: &Error) -> Result<RunId> {
    let settings = context.settings().unwrap_or_else(|_| {
        let mut usual = Settings::default();
        usual.notify = schedule.notify.clone();
        usual
    });
    let defaults = Defaults::default();
    let cwd = schedule.cwd.ancestors().find(|dir| dir.is_dir()).unwrap_or(&schedule.cwd);
    let mut compiler = context.compiler(&settings, &defaults, cwd.to_owned());
    let label = task::Options { label: Some("submit".into()), ..Default::default() };
    let step = Task { call: Call::Shell("false".into()), input: String::new(), options: label };
    let workflow =
        compiler.workflow(format!("schedule {}", firing.schedule), String::new(), vec![step.into()], Vec::new())?;
    let compiled = CompiledWorkflow {
        workflow,
        runtimes: compiler.runtimes,
        worktrees: None,
        confinement: None,
        notes: Vec::new(),
    };
    let spec = RunSpec {
        target: Target::Compiled(Box::new(compiled)),
        tasks: Tasks::Text(String::new()),
        options: Options { notify: schedule.order.options.notify.clone(), ..Options::default() },
        origin: Origin::Misfire(firing.clone()),
    };
    let settled = submit::prepare_with(context, &settings, spec)?.settle(context)?;
    let error = context.secrets(&settings).gist(&format!("its schedule could not submit it: {error}"), 2000);
    let seed = Seed { facts: vec![Fact::Aborted(Fault::new(Reason::Spawn, error))], ..Seed::default() };
    Ok(submit::commit_one(context, settled, seed)?.run.id().clone())
}
