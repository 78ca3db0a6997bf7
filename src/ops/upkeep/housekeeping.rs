//! Removes runs, but never one that is live or that holds work nobody has taken.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use runner::lock::Lock;
use serde::Serialize;

use super::retention::{self, Removable};
use crate::engine::Engine;
use crate::model::Millis;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::status::WorktreeStatus;
use crate::model::work::Removed;
use crate::ops::Context;
use crate::ops::query::live_landings::LiveLandings;
use crate::ops::submit::pins;
use crate::reconcile::{self, charges};
use crate::store::garbage::{self, Leftovers};
use crate::store::{Home, LoadError, QueueLock, RunDir};
use crate::worktree::{Git, Repository, Tree};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub run_id: RunId,
    pub removed: bool,
    /// Why it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The room that it took, if it is removed.
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub struct Garbage {
    pub runs: Vec<Removal>,
    /// How many kept copies of programs were removed.
    pub copies: usize,
    pub leftovers: Leftovers,
    /// The room that all of it took.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub dry_run: bool,
    /// Give up unapplied changes, kept worktrees, undelivered notices and corrupt files.
    pub force: bool,
}

pub fn remove(context: &Context, runs: &[RunDir], options: Options) -> Result<Vec<Removal>> {
    remove_before(context, runs, options, None)
}

/// Only `gc` has a `cutoff`.
fn remove_before(context: &Context, runs: &[RunDir], options: Options, cutoff: Option<Millis>) -> Result<Vec<Removal>> {
    if !options.dry_run {
        context.prepare_home()?;
    }
    let mut landings = LiveLandings::default();
    // The head of a piece of work stays for as long as any other of its runs does.
    let mut order: Vec<(usize, &RunDir)> = runs.iter().enumerate().collect();
    order.sort_by_cached_key(|(_, run)| run.work().is_ok_and(|work| work.is_head(run.id())));
    let mut gone = BTreeSet::new();
    let mut removals = BTreeMap::new();
    for (place, run) in order.into_iter().filter(|(_, run)| run.exists()) {
        let size = garbage::room(run.path());
        let reason = remove_one(context, run, options, cutoff, &mut landings, &gone)
            .unwrap_or_else(|error| Some(error.to_string()));
        let removed = reason.is_none();
        if removed {
            gone.insert(run.id().clone());
        }
        let bytes = if removed { size } else { 0 };
        removals.insert(place, Removal { run_id: run.id().clone(), removed, reason, bytes });
    }
    if !options.dry_run {
        runner::crash::around("remove.delete", || context.home.empty_trash())?;
    }
    Ok(removals.into_values().collect())
}

/// Removes the runs that ended at least `older_than` ago, and reports the others of that age. Then it
/// removes all else that no run is left to need.
pub fn collect_garbage(context: &Context, older_than: Millis, dry_run: bool) -> Result<Garbage> {
    context.check_home()?;
    if !context.home.exists() {
        return Ok(Garbage::default());
    }
    let cutoff = runner::now().saturating_sub(older_than);
    let is_old =
        |run: &RunDir| run.status().is_none_or(|status| status.ended_at.unwrap_or(status.started_at) <= cutoff);
    let old: Vec<RunDir> = context.home.all_runs()?.iter().map(|id| context.home.run(id)).filter(is_old).collect();
    // A status that was only corrupt has been rebuilt by now, and may turn out to be recent.
    let old: Vec<RunDir> = old
        .into_iter()
        .filter(|run| {
            run.status().is_some() || crate::ops::query::status::observed(run).ended_at.is_none_or(|at| at <= cutoff)
        })
        .collect();
    let removals = remove_before(context, &old, Options { dry_run, force: false }, Some(cutoff))?;
    if !dry_run && removals.iter().any(|removal| removal.removed) {
        context.home.history().rebuild(&context.home.lock_queue()?)?;
    }
    let gone = removals.iter().filter(|removal| removal.removed).map(|removal| &removal.run_id).collect();
    let (copies, of_copies) = pins::collect_garbage(context, &gone, dry_run)?;
    let (leftovers, of_leftovers) = clear_leftovers(&context.home, cutoff, &gone, dry_run)?;
    let bytes = removals.iter().map(|removal| removal.bytes).sum::<u64>() + of_copies + of_leftovers;
    Ok(Garbage { runs: removals, copies, leftovers, bytes })
}

/// Also returns the room that they took.
fn clear_leftovers(home: &Home, cutoff: Millis, gone: &BTreeSet<&RunId>, dry_run: bool) -> Result<(Leftovers, u64)> {
    let find = || home.leftovers(cutoff, |id| gone.contains(id));
    // Submits wait for the lock, so the room is measured without it.
    let mut leftovers = find()?;
    let bytes = leftovers.paths().map(|path| garbage::room(path)).sum();
    if !dry_run && leftovers.paths().next().is_some() {
        let lock = home.lock_queue()?;
        leftovers = find()?;
        home.discard(&lock, &leftovers)?;
        drop(lock);
        home.empty_trash()?;
    }
    Ok((leftovers, bytes))
}

/// Returns the reason if the run is kept.
fn remove_one(
    context: &Context,
    run: &RunDir,
    options: Options,
    cutoff: Option<Millis>,
    landings: &mut LiveLandings,
    gone: &BTreeSet<RunId>,
) -> Result<Option<String>> {
    let engine = run.load();
    if let Err(LoadError::TooNew(cause)) = &engine {
        return Ok(Some(cause.clone()));
    }
    let requests = run.requests_filed();
    let removable = engine.as_ref().map_err(ToString::to_string);
    let removable = removable.and_then(|engine| Removable::read(context, run, engine).map_err(|error| error.message));
    let version = removable.as_ref().ok().map(|removable| removable.work().version());
    let obstacle = retention::in_use(run, engine.as_ref().ok(), landings)?.or_else(|| match &removable {
        _ if options.force => None,
        Ok(removable) => removable.holds(context, cutoff, gone),
        Err(error) => Some(format!("it cannot be read ({error}); `cohort rm --force` removes it")),
    });
    if obstacle.is_some() || options.dry_run {
        return Ok(obstacle);
    }
    // A supervisor that has published the final status is about to leave.
    let patience = (0..200).map(|_| {
        Lock::try_take(&run.lock_file()).transpose().or_else(|| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            None
        })
    });
    let Some(lock) = patience.into_iter().flatten().next().transpose()? else {
        return Ok(Some("it has a live supervisor".into()));
    };
    let plan = engine.as_ref().ok().map(Engine::plan);
    let git =
        plan.and_then(|plan| plan.worktrees.as_ref()).map(|trees| Git::in_repository(&context.environ, &trees.git_dir));
    let repository = git.map(|git| Repository { git, syncs_in: None });
    if let Ok(engine) = &engine
        && let Err(error) = charges::enter(run, engine)
        && !options.force
    {
        return Ok(Some(format!("its usage could not be recorded ({error}); `cohort rm --force` gives that up")));
    }
    // While the run is in view, a tree that cannot be removed is not forgotten.
    let trees = if run.has_request(requests + 1) { Ok(()) } else { remove_trees(run, repository.as_ref()) };
    let remains = removable.as_ref().ok().map(Removable::remains);
    let queue = context.home.lock_queue()?;
    let has_gone_on = version.is_some_and(|version| run.work().is_ok_and(|work| work.version() != version));
    if run.has_request(requests + 1) || has_gone_on || retention::in_use(run, engine.as_ref().ok(), landings)?.is_some()
    {
        drop((queue, lock));
        reconcile::repaired(run);
        return Ok(Some("it came into use just now".into()));
    }
    trees?;
    let work_id = run.work_id(None);
    discard(run, &queue, remains)?;
    plan.and_then(|plan| plan.key.as_ref()).map_or(Ok(()), |key| context.home.forget_key(&queue, &key.slot))?;
    drop(queue);
    reconcile::wake_work_waiters(&context.home, &work_id)?;
    if let Some(repository) = repository {
        // The repository may be gone, and its refs with it.
        let _ = repository.delete_refs(&WorktreeStatus::references(run.id()));
    }
    Ok(None)
}

/// Takes the run out of view, and out of its piece of work.
fn discard(run: &RunDir, lock: &QueueLock, remains: Option<Removed>) -> Result<()> {
    let home = run.home();
    let work_id = run.work_id(None);
    let Ok(mut work) = run.work() else {
        run.discard(lock)?;
        return Ok(if work_id == *run.id() { home.forget_work(lock, &work_id) } else { Ok(()) }?);
    };
    let remains = remains.unwrap_or(Removed { changed: true, stands: false, status: None });
    if work.is_head(run.id()) && !remains.stands && work.record.runs.len() > 1 {
        // The run before it is the head again, and may need somebody.
        home.mark_open(lock, &work_id)?;
    }
    work.note_removal(lock, run.id(), remains)?;
    run.discard(lock)?;
    Ok(home.work(&work_id)?.tidy(lock)?)
}

fn remove_trees(run: &RunDir, repository: Option<&Repository>) -> io::Result<()> {
    let home = run.home();
    home.trees_of(run.id())?.iter().try_for_each(|path| match repository {
        Some(repository) => Tree {
            repository: repository.clone(),
            run: run.id(),
            path,
            checkout: run.path(),
            scratch: run.path(),
            list_lock: &home.trees_lock(),
        }
        .remove(),
        None => runner::durable::remove_tree(path),
    })?;
    home.release_ports()
}
