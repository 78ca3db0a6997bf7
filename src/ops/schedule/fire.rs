//! Fires the schedules that are due, each once.
//!
//! A firing is named in its schedule before it submits, and in the plans of its runs. So after a crash those
//! say whether it happened.

use super::earlier::{self, Unfinished};
use super::record::{Fired, Schedule, Skipped};
use crate::model::Millis;
use crate::model::batch::EarlierWork;
use crate::model::error::{Error, Result};
use crate::model::fact::Fact;
use crate::model::id::RunId;
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::Firing;
use crate::model::spec::{CompiledWorkflow, Options, Origin, RunSpec, Target, Tasks};
use crate::model::task::{self, Call, Task};
use crate::model::work::Dismissal;
use crate::ops::submit::selection::{BusyTasks, Summary};
use crate::ops::submit::{self, Seed};
use crate::ops::{Context, Defaults};
use crate::settings::Settings;
use crate::store::{Home, ScheduleLock};

/// What a firing has started.
#[derive(Default)]
pub struct Started {
    /// A backlog may have nothing to start.
    pub runs: Vec<RunId>,
    /// What was understood of a backlog.
    pub summary: Option<Summary>,
    pub earlier: EarlierWork,
}

pub enum Outcome {
    /// With the error, if its run only says that it could not be submitted.
    Fired(Started, Option<String>),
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
                    earlier::obstacle(&context.home, &schedule)
                        .map_or(Outcome::Fired(Started::default(), None), Outcome::Skipped),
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

/// However many times have been missed, this stands for them all.
pub(super) fn fire(context: &Context, lock: &ScheduleLock, name: &str, schedule: &mut Schedule) -> Result<Outcome> {
    let (home, now) = (&context.home, runner::now());
    // This is found first, so that a run which goes on now stands for this firing, however soon it ends.
    let obstacle = if schedule.under_way.is_none() { earlier::obstacle(home, schedule) } else { None };
    let unfinished = Unfinished::find(home, name)?;
    let submitter = schedule.submitter(context);
    earlier::renew_total_cap(&submitter, name, schedule, obstacle.as_ref())?;
    unfinished.carry_on_after_cap(&submitter, schedule);
    if let Some(run_id) = obstacle {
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
    let runs = if was_cut_short { submitted(home, &firing)? } else { Vec::new() };
    let mut started = Started { runs, ..Started::default() };
    // A firing that had nothing to start leaves no run to say that it happened, and is safe to repeat.
    if started.runs.is_empty() {
        home.schedules().write(lock, name, schedule)?;
        let busy = unfinished.busy_tasks();
        started = runner::crash::around("schedule.fire", || submit(&submitter, schedule, &firing, &busy))?;
    }
    let error = misfire_of(home, &started.runs);
    if error.is_none() {
        unfinished.dismiss_replaced(&submitter, &started.runs)?;
    }
    dismiss_last_misfire(home, schedule, started.runs.first())?;
    schedule.last = Some(Fired { at: firing.began / 1_000_000, runs: started.runs.clone() });
    schedule.under_way = None;
    schedule.skipped = None;
    schedule.spend(now)?;
    home.schedules().write(lock, name, schedule)?;
    Ok(Outcome::Fired(started, error))
}

/// Only the latest misfire needs anyone. `later` is the first run of the firing that follows it.
fn dismiss_last_misfire(home: &Home, schedule: &Schedule, later: Option<&RunId>) -> Result<()> {
    let Some([earlier]) = schedule.last.as_ref().map(|last| &last.runs[..]) else { return Ok(()) };
    if home.run(earlier).plan().is_ok_and(|plan| plan.firing.is_some_and(|firing| firing.misfired)) {
        let how = later.map_or("with nothing to start".into(), |later| format!("as {later}"));
        let dismissal = Dismissal {
            at: runner::now(),
            why: Some(format!("its schedule has fired again, {how}")),
            is_withdrawn: false,
        };
        home.update_work(earlier, |record| record.dismissal = Some(dismissal))?;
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

fn submit(context: &Context, schedule: &Schedule, firing: &Firing, busy: &BusyTasks) -> Result<Started> {
    match submit::submit_except(context, schedule.order.spec(Origin::Schedule(firing.clone())), busy) {
        Ok(submission) => {
            let new = submission.runs.iter().filter(|one| !one.existing);
            let runs = new.map(|one| one.run.id().clone()).collect();
            let mut summary = submission.summary;
            // The tasks that a key has found again are not started.
            if let Some(summary) = &mut summary {
                let mut runs = submission.runs.iter();
                summary.tasks.retain(|_| runs.next().is_some_and(|one| !one.existing));
            }
            Ok(Started { runs, summary, earlier: submission.earlier })
        }
        Err(error) => {
            // A submit can fail after its run is on disk.
            let mut runs = submitted(&context.home, firing)?;
            if runs.is_empty() {
                runs.push(misfire(context, schedule, firing, &error)?);
            }
            Ok(Started { runs, ..Started::default() })
        }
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
