//! Puts the runs of a submit on disk, all or none, and starts them. No other place makes a run.

use std::io;
use std::sync::Arc;

use runner::lock::Lock;

use super::plan::{Prepared, Settled};
use super::succession::Succession;
use super::{baseline, pins, worktrees};
use crate::engine::{Engine, Surroundings};
use crate::model::error::{Error, Result};
use crate::model::fact::{Entry, Fact};
use crate::model::hint::{Verb, hint};
use crate::model::limits::Limit;
use crate::model::plan::Plan;
use crate::model::status::Status;
use crate::ops::Context;
use crate::queue::{Admissions, Queue, Ticket};
use crate::reconcile;
use crate::store::{Backlog, Draft, Fill, Line, QueueLock, RunDir};

/// The facts and the files that a run has when it is submitted, and its place in an earlier run's piece of work.
#[derive(Default)]
pub struct Seed<'a> {
    pub facts: Vec<Fact>,
    pub fill: Option<Fill<'a>>,
    pub succession: Option<Succession>,
}

#[derive(Debug)]
pub struct Submitted {
    pub run: RunDir,
    /// Its key was in use, so this is the earlier run and nothing was started.
    pub existing: bool,
    /// What the submitter should be warned of.
    pub notes: Vec<String>,
}

/// Once this returns, the runs are on disk and synced, and each is running or has its place in line.
/// They are in the order of the tasks.
pub fn commit(context: &Context, settled: Settled) -> Result<Vec<Submitted>> {
    write(context, settled.0, Seed::default())
}

/// As [`commit`], for a spec with one task. Only such a run can have a seed.
pub fn commit_one(context: &Context, settled: Settled, seed: Seed) -> Result<Submitted> {
    let not_one = || Error::new("there must be exactly one task");
    if settled.0.ids.len() != 1 {
        return Err(not_one());
    }
    write(context, settled.0, seed)?.pop().ok_or_else(not_one)
}

fn write(context: &Context, mut prepared: Prepared, seed: Seed) -> Result<Vec<Submitted>> {
    let _hold = pins::keep(context, &prepared.runtimes, &mut prepared.notes);
    let lock = context.home.lock_queue().map_err(|error| context.unusable(error))?;
    let mut all = match prepared.ids.len() {
        1 if prepared.baseline.is_none() => vec![write_one(context, lock, &prepared, seed)?],
        // A run that awaits a baseline has taken over no step.
        _ => write_many(context, lock, &prepared, seed.succession)?,
    };
    if let Some(first) = all.iter_mut().find(|one| !one.existing) {
        first.notes = prepared.notes;
    }
    Ok(all)
}

/// A single run is admitted before it is written, so that its supervisor starts while the disk is busy.
fn write_one(context: &Context, lock: QueueLock, prepared: &Prepared, mut seed: Seed) -> Result<Submitted> {
    let plan = Arc::new(prepared.plan(context, 0, runner::now_nanos()));
    if let Some(run) = same_key(context, &lock, &plan)? {
        drop(lock);
        reconcile::repaired(&run);
        return Ok(Submitted { run, existing: true, notes: Vec::new() });
    }
    check_tree(context, &plan, 1)?;
    let run = free_place(context, &plan)?;
    seed.succession.take().map_or(Ok(()), |succession| succession.record(&lock, run.id()))?;
    enter(&run, lock, &plan, &prepared.env, seed).map_err(|error| context.unusable(error))?;
    worktrees::keep_base(context, &plan);
    Ok(Submitted { run, existing: false, notes: Vec::new() })
}

/// Several runs come into view with one rename, and are admitted afterwards.
fn write_many(
    context: &Context,
    lock: QueueLock,
    prepared: &Prepared,
    succession: Option<Succession>,
) -> Result<Vec<Submitted>> {
    let home = &context.home;
    let now = runner::now_nanos();
    let first = prepared.plan(context, 0, now);
    let mut backlog = Backlog::begin(home, &lock).map_err(|error| context.unusable(error))?;
    let mut all = Vec::new();
    let mut tickets = Vec::new();
    let mut last = None;
    for (index, submitted) in (0..prepared.ids.len()).zip(now..) {
        let plan = Arc::new(prepared.plan(context, index, submitted));
        if let Some(run) = same_key(context, &lock, &plan)? {
            all.push(Submitted { run, existing: true, notes: Vec::new() });
            continue;
        }
        let run = free_place(context, &plan)?;
        let status = first_status(&plan, &[]);
        let draft = Draft { plan: &plan, env: &prepared.env, facts: &[], status: &status, fill: None };
        backlog.add(&draft).map_err(|error| context.unusable(error))?;
        if plan.after.is_none() && plan.baseline.is_none() {
            tickets.push(Ticket::of_run(&plan));
        }
        all.push(Submitted { run, existing: false, notes: Vec::new() });
        last = Some(plan);
    }
    check_tree(context, &first, all.iter().filter(|one| !one.existing).count() as u64)?;
    if let Some(plan) = baseline::plan(&first).filter(|_| last.is_some()).map(Arc::new) {
        free_place(context, &plan)?;
        let status = first_status(&plan, &[]);
        let draft = Draft { plan: &plan, env: &prepared.env, facts: &[], status: &status, fill: None };
        backlog.add_baseline(&draft).map_err(|error| context.unusable(error))?;
        if plan.after.is_none() {
            tickets.push(Ticket::of_run(&plan));
        }
    }
    succession.map_or(Ok(()), |succession| succession.record(&lock, &first.run_id))?;
    backlog.commit(&first).map_err(|error| context.unusable(error))?;
    // A run with no place in line is given one by the next repair.
    let queue = Queue::of(home);
    let _ = tickets.iter().try_for_each(|ticket| queue.line_up(&lock, ticket, &first));
    drop(lock);

    // The last to start waits longest.
    last.iter().for_each(|plan| worktrees::keep_base(context, plan));
    for Submitted { run, .. } in all.iter().filter(|one| one.existing || first.after.is_some()) {
        reconcile::repaired(run);
    }
    if let Some(baseline) = first.baseline.as_ref().filter(|_| first.after.is_some()) {
        reconcile::repaired(&home.run(baseline));
    }
    reconcile::dispatch(home)?;
    first.ancestors.first().iter().for_each(|parent| home.run(&parent.run).ring());
    Ok(all)
}

fn free_place(context: &Context, plan: &Plan) -> Result<RunDir> {
    let run = context.home.run(&plan.run_id);
    if run.exists() {
        return Err(Error::new(format!("another run has just taken the id {}", plan.run_id)).hint("submit it again"));
    }
    Ok(run)
}

fn first_status(plan: &Arc<Plan>, facts: &[Entry]) -> Status {
    let mut engine = Engine::new(plan.clone());
    facts.iter().for_each(|entry| engine.apply(entry.clone()));
    engine.status(&Surroundings { now: plan.submitted_at(), ..Surroundings::default() })
}

/// The earlier run that has this plan's key.
fn same_key(context: &Context, lock: &QueueLock, plan: &Plan) -> Result<Option<RunDir>> {
    let Some(key) = &plan.key else { return Ok(None) };
    let Some(run) = context.home.keyed(lock, &key.slot)? else { return Ok(None) };
    if run.plan().ok().and_then(|earlier| earlier.key).is_some_and(|earlier| earlier.fingerprint != key.fingerprint) {
        let error =
            Error::new(format!("the key `{}` belongs to the run {}, which has a different plan", key.text, run.id()));
        return Err(error.hint(hint!["choose another key, or remove that run with ", Verb::Remove.on(run.id())]));
    }
    Ok(Some(run))
}

/// Refuses `more` runs in the tree that `plan` belongs to, if there is no room for them.
fn check_tree(context: &Context, plan: &Plan, more: u64) -> Result<()> {
    let Some(root) = plan.ancestors.last() else { return Ok(()) };
    let size = context.home.run(&root.run).family().descendants()?.len() as u64 + 1 + more;
    plan.limits.check(Limit::TreeRuns, size, &format!("a tree of {size} runs"))
}

fn enter(
    run: &RunDir,
    lock: QueueLock,
    plan: &Arc<Plan>,
    env: &[u8],
    Seed { facts, fill, .. }: Seed,
) -> io::Result<()> {
    let home = run.home();
    let queue = Queue::of(home);
    home.clear_drafts(&lock)?;
    // Whatever a killed submit leaves is found through this mark.
    home.mark_active(&lock, run.id())?;
    // Admission comes first, so that the very first status is true.
    let mut admissions = if plan.after.is_none() { queue.join(&lock, plan)? } else { Admissions::default() };
    let admitted = queue.place(plan) == Some(Line::Held);
    let facts = facts.into_iter().chain(admitted.then_some(Fact::Admitted));
    let facts: Vec<Entry> = facts.map(|fact| Entry { at: plan.submitted_at(), fact }).collect();
    let status = first_status(plan, &facts);

    let draft = Draft { plan, env, facts: &facts, status: &status, fill };
    let start = |run_lock: &Lock| admitted.then(|| reconcile::start_supervisor_early(run, run_lock).ok()).flatten();
    let supervised = run.create(&lock, &draft, start).map(|go| go.is_some());
    if supervised.is_err() && !run.exists() {
        let _ = (home.clear_drafts(&lock), queue.leave(&lock, plan), home.mark_inactive(&lock, run.id()));
    }
    drop(lock);
    if matches!(supervised, Ok(false)) {
        // Unlock, look again: it may have been admitted or cancelled while it was locked.
        reconcile::repaired(run);
    }
    // The run itself has been seen to.
    admissions.admitted.retain(|id| *id != plan.run_id);
    plan.ancestors.first().iter().for_each(|parent| home.run(&parent.run).ring());
    if !reconcile::wake(home, admissions).is_empty() {
        let _ = reconcile::dispatch(home);
    }
    supervised.map(drop)
}
