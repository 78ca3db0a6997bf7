//! Removes runs, but never one that is live or that holds work nobody has taken.

use std::collections::BTreeSet;
use std::io;

use runner::lock::Lock;
use serde::Serialize;

use crate::engine::Engine;
use crate::model::Millis;
use crate::model::error::Result;
use crate::model::id::{RunId, StepId};
use crate::model::outcome::State;
use crate::model::plan::Parent;
use crate::model::status::WorktreeStatus;
use crate::ops::deliver::changes;
use crate::ops::submit::pins;
use crate::ops::{Context, schedule};
use crate::reconcile::{self, Finding, charges};
use crate::store::garbage::{self, Leftovers};
use crate::store::{Home, LoadError, RunDir};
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
    if !options.dry_run {
        context.prepare_home()?;
    }
    let removals = runs.iter().filter(|run| run.exists()).map(|run| {
        let size = garbage::room(run.path());
        let reason = remove_one(context, run, options).unwrap_or_else(|error| Some(error.to_string()));
        Removal {
            run_id: run.id().clone(),
            removed: reason.is_none(),
            bytes: if reason.is_none() { size } else { 0 },
            reason,
        }
    });
    let removals = removals.collect();
    if !options.dry_run {
        runner::crash::around("remove.delete", || context.home.empty_trash())?;
    }
    Ok(removals)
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
    let removals = remove(context, &old, Options { dry_run, force: false })?;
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
fn remove_one(context: &Context, run: &RunDir, options: Options) -> Result<Option<String>> {
    let engine = run.load();
    if let Err(LoadError::TooNew(cause)) = &engine {
        return Ok(Some(cause.clone()));
    }
    let requests = run.requests_filed();
    let obstacle = in_use(run, engine.as_ref().ok())?.or_else(|| match &engine {
        _ if options.force => None,
        Ok(engine) => holds_work(context, run, engine),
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
    let git = plan.and_then(|plan| plan.worktrees.as_ref()).map(|trees| Git::new(&context.environ, &trees.git_dir));
    let repository = git.map(|git| Repository { git, syncs_in: None });
    if let Ok(engine) = &engine
        && let Err(error) = charges::enter(run, engine)
        && !options.force
    {
        return Ok(Some(format!("its usage could not be recorded ({error}); `cohort rm --force` gives that up")));
    }
    // While the run is in view, a tree that cannot be removed is not forgotten.
    let trees = if run.has_request(requests + 1) { Ok(()) } else { remove_trees(run, repository.as_ref()) };
    let queue = context.home.lock_queue()?;
    if run.has_request(requests + 1) || in_use(run, engine.as_ref().ok())?.is_some() {
        drop((queue, lock));
        reconcile::repaired(run);
        return Ok(Some("it came into use just now".into()));
    }
    trees?;
    run.discard(&queue)?;
    plan.and_then(|plan| plan.key.as_ref()).map_or(Ok(()), |key| context.home.forget_key(&queue, &key.slot))?;
    drop(queue);
    if let Some(repository) = repository {
        // The repository may be gone, and its refs with it.
        let _ = repository.delete_refs(&WorktreeStatus::references(run.id()));
    }
    Ok(None)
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
    })
}

/// Why no flag can remove the run.
fn in_use(run: &RunDir, engine: Option<&Engine>) -> Result<Option<String>> {
    let (home, id) = (run.home(), run.id());
    let is_live = |run: &RunDir| reconcile::outcome(run).is_none();
    let waits = |follower: &RunDir| {
        follower.status().is_some_and(|status| matches!(status.state, State::Queued | State::Paused))
    };
    let unreadable_and_idle =
        engine.is_none() && !matches!(reconcile::inspect(run), Ok(Finding::Supervised) | Err(_)) && !home.is_active(id);
    Ok(if is_live(run) && !unreadable_and_idle {
        let state = run.status().map_or(State::Running, |status| status.state);
        Some(format!("it is {}; `cohort cancel {id}` ends it", if state.has_ended() { State::Running } else { state }))
    } else if engine.and_then(|engine| engine.plan().firing.as_ref()).is_some_and(|it| schedule::is_under_way(home, it))
    {
        Some("its schedule has yet to record it; `cohort reconcile` does that".into())
    } else if let Some((_, child)) = run.family().descendants()?.iter().find(|(_, child)| is_live(child)) {
        Some(format!("it has a live child, {}", child.id()))
    } else {
        run.followers()?
            .iter()
            .find(|id| waits(&home.run(id)))
            .map(|follower| format!("the run {follower} waits for it"))
    })
}

fn holds_work(context: &Context, run: &RunDir, engine: &Engine) -> Option<String> {
    let id = run.id();
    let unapplied: Vec<String> =
        changes::unapplied(context, run, engine).iter().take(10).map(StepId::to_string).collect();
    let live_parent = match &engine.plan().parent {
        Some(Parent::Run { run_id }) => {
            Some(run_id).filter(|parent| reconcile::outcome(&run.home().run(parent)).is_none())
        }
        Some(Parent::Conversation { .. }) | None => None,
    };
    let trees = engine.plan().worktrees.as_ref().and_then(|_| run.home().trees_of(id).ok()).unwrap_or_default();
    let why = if let Some(tree) = trees.first() {
        format!("its worktree {} was kept, and may hold work", tree.display())
    } else if let Some((_, place)) = engine.salvaged().last().filter(|_| engine.state() != State::Complete) {
        format!("what its worktree held after a restart is in {place}")
    } else if !unapplied.is_empty() {
        format!(
            "the changes of step {} were not applied; see `cohort diff {id} --step {}`",
            unapplied.join(", "),
            unapplied[0]
        )
    } else if engine.has_unsettled_notice() {
        "its notice is not delivered yet".into()
    } else {
        format!("its parent {} is live, and its usage counts there", live_parent?)
    };
    Some(format!("{why}; `cohort rm --force {id}` gives that up"))
}
