//! Puts the runs of a submit on disk, all or none, and starts them. No other place makes a run.

use std::io;
use std::sync::Arc;

use runner::lock::Lock;

use super::batch_writer::{BatchWriter, SourceEntries, first_status};
use super::plan::{Prepared, Settled};
use super::succession::Succession;
use super::tasks::NewTask;
use super::{pins, worktrees};
use crate::model::error::{Error, Result};
use crate::model::fact::{Entry, Fact};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::limits::Limit;
use crate::model::plan::{Key, Plan};
use crate::ops::Context;
use crate::queue::{Admissions, Queue};
use crate::reconcile;
use crate::store::{Draft, Fill, Line, QueueLock, RunDir};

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
pub fn commit(context: &Context, settled: Settled, source: Option<SourceEntries>) -> Result<Vec<Submitted>> {
    write(context, settled.0, Seed::default(), source)
}

/// As [`commit`], for a spec with one task. Only such a run can have a seed.
pub fn commit_one(context: &Context, settled: Settled, seed: Seed) -> Result<Submitted> {
    let not_one = || Error::new("there must be exactly one task");
    if settled.0.ids.len() != 1 {
        return Err(not_one());
    }
    write(context, settled.0, seed, None)?.pop().ok_or_else(not_one)
}

fn write(
    context: &Context,
    mut prepared: Prepared,
    seed: Seed,
    source: Option<SourceEntries>,
) -> Result<Vec<Submitted>> {
    let _hold = pins::keep(context, &prepared.runtimes, &mut prepared.notes);
    let lock = context.home.lock_queue().map_err(|error| context.unusable(error))?;
    let mut all = if prepared.is_batch || prepared.baseline.is_some() || prepared.awaited_base.is_some() {
        find_keyed(context, &lock, &mut prepared)?;
        // Such a run reuses no step of an earlier one, so its seed has no facts and no files.
        write_many(context, lock, &prepared, seed.succession, source)?
    } else {
        vec![write_one(context, lock, &prepared, seed)?]
    };
    if let Some(first) = all.iter_mut().find(|one| !one.existing) {
        first.notes = prepared.notes;
    }
    Ok(all)
}

/// A single run is admitted before it is written, so that its supervisor starts while the disk is busy.
fn write_one(context: &Context, lock: QueueLock, prepared: &Prepared, mut seed: Seed) -> Result<Submitted> {
    let plan = Arc::new(prepared.plan(context, 0, runner::now_nanos()));
    if let Some(run) = same_key(context, &lock, plan.key.as_ref())? {
        drop(lock);
        reconcile::repaired(&run);
        return Ok(Submitted { run, existing: true, notes: Vec::new() });
    }
    check_tree(context, &plan, 1)?;
    // A cancel is filed under the same lock, so no agent is paid for a repair that its landing will only cancel.
    let sender = plan.work.repairs.as_ref().and(plan.ancestors.first());
    if let Some(landing) = sender.filter(|landing| context.home.run(&landing.run).cancels() > 0) {
        return Err(Error::new(format!("the landing {} is cancelled", landing.run)));
    }
    let run = free_place(context, &plan.run_id)?;
    seed.succession.take().map_or(Ok(()), |succession| succession.record(&lock, run.id()))?;
    enter(&run, lock, &plan, &prepared.env, seed).map_err(|error| context.unusable(error))?;
    worktrees::keep_base(context, &plan);
    Ok(Submitted { run, existing: false, notes: Vec::new() })
}

/// Other tasks may wait for one that has a run under its key, so those are found before any plan is made.
fn find_keyed(context: &Context, lock: &QueueLock, prepared: &mut Prepared) -> Result<()> {
    if prepared.spec.options.key.is_none() {
        return Ok(());
    }
    for index in 0..prepared.ids.len() {
        let key = prepared.keys.of_run(&prepared.spec, index, &prepared.workflow(index), &prepared.after);
        let task = &mut prepared.tasks[index];
        if task.replaces.is_none()
            && let Some(run) = same_key(context, lock, key.as_ref())?
        {
            task.existing = Some(run.id().clone());
        }
    }
    Ok(())
}

/// Several runs come into view with one rename, and are admitted afterwards.
fn write_many(
    context: &Context,
    lock: QueueLock,
    prepared: &Prepared,
    succession: Option<Succession>,
    source: Option<SourceEntries>,
) -> Result<Vec<Submitted>> {
    let home = &context.home;
    let submitted = |(task, id): (&NewTask, &RunId)| Submitted {
        run: home.run(task.existing.as_ref().unwrap_or(id)),
        existing: task.existing.is_some(),
        notes: Vec::new(),
    };
    let all: Vec<Submitted> = prepared.tasks.iter().zip(&prepared.ids).map(submitted).collect();
    let new: Vec<usize> = (0..all.len()).filter(|&index| !all[index].existing).collect();
    let mut unqueued: Vec<RunId> = all.iter().filter(|one| one.existing).map(|one| one.run.id().clone()).collect();
    let mut last = None;
    if let Some(&index) = new.first() {
        let first = prepared.plan(context, index, runner::now_nanos());
        check_tree(context, &first, new.len() as u64)?;
        new.iter().try_for_each(|&index| free_place(context, &prepared.ids[index]).map(drop))?;
        let unusable = |error| context.unusable(error);
        let mut batch = BatchWriter::begin(context, &lock, prepared, &first).map_err(unusable)?;
        new.iter().try_for_each(|&index| batch.add_task(index)).map_err(unusable)?;
        batch.add_baseline_landing_and_records(source).map_err(unusable)?;
        succession.map_or(Ok(()), |succession| succession.record(&lock, &first.run_id))?;
        let written = batch.commit().map_err(unusable)?;
        unqueued.extend(written.unqueued);
        last = written.last;
    }
    drop(lock);

    // One ref keeps the base that they share. A run that starts from a branch writes that ref itself, and may be doing so now.
    if prepared.landing.is_none()
        && let Some(plan) = last
    {
        worktrees::keep_base(context, &plan);
    }
    unqueued.iter().for_each(|id| _ = reconcile::repaired(&home.run(id)));
    prepared
        .tasks
        .iter()
        .flat_map(|task| &task.replaces)
        .try_for_each(|work| reconcile::wake_work_waiters(home, work))?;
    reconcile::dispatch(home)?;
    prepared.ancestors.first().iter().for_each(|parent| home.run(&parent.run).ring());
    Ok(all)
}

fn free_place(context: &Context, id: &RunId) -> Result<RunDir> {
    let run = context.home.run(id);
    if run.exists() {
        return Err(Error::new(format!("another run has just taken the id {id}")).hint("submit it again"));
    }
    Ok(run)
}

/// The earlier run that has this key.
fn same_key(context: &Context, lock: &QueueLock, key: Option<&Key>) -> Result<Option<RunDir>> {
    let Some(key) = key else { return Ok(None) };
    let Some(run) = context.home.keyed(lock, &key.slot)? else { return Ok(None) };
    if run
        .plan_as_submitted()
        .ok()
        .and_then(|earlier| earlier.key)
        .is_some_and(|earlier| earlier.fingerprint != key.fingerprint)
    {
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
    let mut admissions = if plan.awaits_others() { Admissions::default() } else { queue.join(&lock, plan)? };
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
