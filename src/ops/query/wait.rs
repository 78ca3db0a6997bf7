//! Waits for runs to come to rest, and repairs them meanwhile.

use std::collections::HashSet;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::control::family;
use crate::ops::query::status;
use crate::reconcile::{self, Finding};
use crate::store::{LoadError, RunDir, Stamp};

/// A supervisor's exit is seen at once, through its lock. All else is seen by looking, ever less often.
pub(super) const FIRST_LOOK: Duration = Duration::from_millis(5);
pub(super) const SLOWEST_LOOK: Duration = Duration::from_millis(200);
/// How often the runs that this one may be waiting for are repaired.
pub(super) const WIDER_REPAIR: Duration = Duration::from_secs(1);
/// With very many runs it is less often, so that a wait sleeps this many times as long as it repairs.
const REST_FACTOR: u32 = 20;
const MOST_LOCK_WATCHERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    All,
    Any,
}

/// The runs that `ids` name. With none, every queued or running run but the caller's own and those above it.
/// A baseline is left out too, since it goes by itself, and its tasks stand for it.
pub fn named(context: &Context, ids: &[String]) -> Result<Vec<RunDir>> {
    if !ids.is_empty() {
        return ids.iter().map(|id| context.find(id)).collect();
    }
    let own = context.own_run().and_then(|(run, _)| run.plan().ok());
    let reach = context.reach()?;
    let is_own = |id: &RunId| {
        own.as_ref().is_some_and(|own| own.run_id == *id || own.ancestors.iter().any(|ancestor| ancestor.run == *id))
    };
    let going = status::unfinished(context)?
        .into_iter()
        .rev()
        .filter(|status| !status.state.is_at_rest() && !is_own(&status.run_id) && !status.baseline)
        .filter(|status| reach.as_ref().is_none_or(|reach| reach.contains(&status.run_id)));
    Ok(going.map(|status| context.home.run(&status.run_id)).collect())
}

/// The children of the runs that `ids` name, or else of the caller. A wait for any passes over those
/// that were delivered, so that it can be called in a loop with `inbox`.
pub fn children(context: &Context, ids: &[String], until: Until) -> Result<Vec<RunDir>> {
    let mut runs = Vec::new();
    for id in ids.iter().map(|id| Some(id.as_str())).chain(ids.is_empty().then_some(None)) {
        let children = family::children(context, &context.parent(id)?)?
            .into_iter()
            .filter(|child| until == Until::All || !child.delivered);
        runs.extend(children.map(|child| context.home.run(&child.status.run_id)));
    }
    Ok(runs)
}

struct Awaited<'a> {
    run: &'a RunDir,
    stamp: Option<Stamp>,
    status: Option<Status>,
    /// A thread is asleep on its lock.
    watched: bool,
    settled: bool,
}

/// Returns each run's latest status, and whether that is final. `progress` is called at every look.
pub fn wait(
    runs: &[RunDir],
    until: Until,
    timeout: Option<Duration>,
    mut progress: impl FnMut(&Status),
) -> Result<Vec<(Status, bool)>> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut awaited: Vec<Awaited> =
        runs.iter().map(|run| Awaited { run, stamp: None, status: None, watched: false, settled: false }).collect();
    let (freed, frees) = mpsc::channel();
    let (mut pause, mut widen_at) = (FIRST_LOOK, Instant::now() + WIDER_REPAIR / 10);
    loop {
        let began = Instant::now();
        let widen = widen_at <= began;
        let mut going = Vec::new();
        for (rank, (index, one)) in awaited.iter_mut().enumerate().filter(|(_, one)| !one.settled).enumerate() {
            let is_near = until == Until::All || rank < MOST_LOCK_WATCHERS;
            if one.refresh()? || is_near || widen {
                one.look(is_near.then_some((index, &freed)))?;
            }
            one.status.iter().for_each(&mut progress);
            if !one.settled {
                going.push(one.run);
                if until == Until::All {
                    break;
                }
            }
        }
        if widen {
            repair_around(&going);
            widen_at = Instant::now() + WIDER_REPAIR.max(began.elapsed() * REST_FACTOR);
        }
        let done = match until {
            Until::All => awaited.iter().all(|one| one.settled),
            Until::Any => awaited.is_empty() || awaited.iter().any(|one| one.settled),
        };
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if done || left.is_some_and(|left| left.is_zero()) {
            return Ok(awaited.into_iter().map(Awaited::conclude).collect());
        }
        for index in frees.recv_timeout(left.map_or(pause, |left| left.min(pause))).into_iter().chain(frees.try_iter())
        {
            awaited[index].watched = false;
        }
        pause = (pause + pause / 4).min(SLOWEST_LOOK);
        runner::spawn::reap();
    }
}

/// The final status is on disk, and no request is about to overturn it.
fn is_final(run: &RunDir, status: &Status) -> bool {
    status.state.is_at_rest() && !run.has_request(status.requests + 1) && status.state.has_ended() == run.has_result()
}

impl Awaited<'_> {
    /// Reads the status if it has changed. Returns whether the run may be at rest.
    fn refresh(&mut self) -> Result<bool> {
        let run = self.run;
        if !run.exists() {
            return Err(Error::new(format!("the run {} was removed", run.id())));
        }
        let stamp = run.status_stamp();
        if stamp != self.stamp {
            (self.stamp, self.status) = (stamp, run.status());
        }
        if self.status.is_none() {
            run.ring();
        }
        Ok(self.status.as_ref().is_none_or(|status| status.state.is_at_rest()))
    }

    fn look(&mut self, watcher: Option<(usize, &Sender<usize>)>) -> Result<()> {
        let run = self.run;
        let finding = if self.watched { Finding::Supervised } else { reconcile::repair(run).or_else(tolerate)? };
        if let Finding::TooNew(cause) = finding {
            return Err(LoadError::TooNew(cause).into());
        }
        let is_woken = |status| finding == Finding::Supervised && reconcile::batch::is_being_unblocked(run, status);
        let is_busy = |status| is_woken(status) || reconcile::batch::is_announcing(run, status);
        self.settled = self.status.as_ref().is_some_and(|status| is_final(run, status) && !is_busy(status))
            && !matches!(finding, Finding::Due(ref due) if !matches!(due, reconcile::Due::Notice | reconcile::Due::Poll));
        if self.settled {
            return Ok(());
        }
        if let Some((index, freed)) =
            watcher.filter(|_| !self.watched && matches!(finding, Finding::Supervised | Finding::Due(_)))
        {
            let (lock, freed) = (run.lock_file(), freed.clone());
            let watch = move || (runner::lock::wait_until_free(&lock), freed.send(index));
            self.watched = thread::Builder::new().stack_size(64 << 10).spawn(watch).is_ok();
        }
        Ok(())
    }

    fn conclude(self) -> (Status, bool) {
        match self.status.filter(|_| self.settled) {
            Some(status) => (status, true),
            None => {
                let status = status::observed(self.run);
                let settled = is_final(self.run, &status);
                (status, settled)
            }
        }
    }
}

/// Repairs what these runs may be waiting for, once each: the holders of slots, dependencies, descendants.
fn repair_around(runs: &[&RunDir]) {
    let Some(home) = runs.first().map(|run| run.home()) else { return };
    let _ = reconcile::dispatch(home);
    let mut seen: HashSet<RunId> = runs.iter().map(|run| run.id().clone()).collect();
    for run in runs {
        repair_descendants(run);
        let mut pending = awaited(run);
        while let Some(id) = pending.pop() {
            if seen.insert(id.clone()) {
                reconcile::repaired(&home.run(&id));
                pending.extend(awaited(&home.run(&id)));
            }
        }
    }
}

pub(super) fn repair_descendants(run: &RunDir) {
    run.family().descendants().unwrap_or_default().iter().for_each(|(_, run)| _ = reconcile::repaired(run));
}

/// The runs that a queued run waits for.
fn awaited(run: &RunDir) -> Vec<RunId> {
    let engine = run.status().filter(|status| status.state == State::Queued).and_then(|_| run.load().ok());
    engine.map(|engine| reconcile::batch::awaited(run.home(), &engine)).unwrap_or_default()
}

/// A caller that may not write, as in a sandbox or on a full disk, can still wait.
pub(super) fn tolerate(error: std::io::Error) -> std::io::Result<Finding> {
    match runner::durable::is_transient(&error) || error.kind() == std::io::ErrorKind::PermissionDenied {
        true => Ok(Finding::Foreign),
        false => Err(error),
    }
}
