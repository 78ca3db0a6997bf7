//! A pass of the reconciler over the active runs, once or whenever they change.

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use runner::lock::{Claim, Lock};
use serde::Serialize;

use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::ops::schedule::{self, Outcome};
use crate::ops::{Context, control};
use crate::queue::Queue;
use crate::reconcile::{self, Due, Finding};
use crate::store::RunDir;

/// Lets a burst of changes become one pass.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    /// Absent for a schedule that has no run to name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// What was wrong.
    pub found: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    StartSupervisor,
    FailRun,
    Forget,
    Poll,
    Fire,
    Skip,
    /// The repair itself failed, or is for a later release, and `found` says how.
    None,
}

fn describe((run_id, due): (RunId, Due)) -> Repair {
    let action = match due {
        Due::Gone => Action::Forget,
        Due::Poll => Action::Poll,
        Due::Corrupt(_) => Action::FailRun,
        Due::Unsupervised
        | Due::Orphaned
        | Due::Request
        | Due::Admitted
        | Due::Unqueued
        | Due::DependencyEnded
        | Due::Notice
        | Due::Unneeded
        | Due::Unpublished => Action::StartSupervisor,
    };
    Repair::of(run_id, due.to_string(), action)
}

impl Repair {
    fn of(run_id: RunId, found: String, action: Action) -> Repair {
        Repair { run_id: Some(run_id), schedule: None, found, action }
    }

    fn of_schedule((name, outcome): (String, Result<Outcome>)) -> Repair {
        let (run_id, found, action) = match outcome {
            Ok(Outcome::Fired(started, error)) => {
                let is_empty = started.runs.is_empty() && started.summary.is_some();
                let found = if is_empty { "it was due, and had nothing to start" } else { "it was due" };
                (started.runs.into_iter().next(), error.unwrap_or(found.into()), Action::Fire)
            }
            Ok(Outcome::Skipped(id)) => (Some(id), "its last run had not ended".into(), Action::Skip),
            Err(error) => (None, error.to_string(), Action::None),
        };
        Repair { run_id, schedule: Some(name), found, action }
    }

    pub fn subject(&self) -> String {
        let names =
            self.schedule.iter().map(|name| format!("schedule {name}")).chain(self.run_id.iter().map(RunId::to_string));
        names.collect::<Vec<_>>().join(", run ")
    }
}

/// Repairs every active run, and fires the schedules that are due. One run's trouble does not stop the others.
pub fn pass(context: &Context, dry_run: bool) -> Result<Vec<Repair>> {
    let home = &context.home;
    context.check_home()?;
    if !home.exists() {
        return Ok(Vec::new());
    }
    if !dry_run {
        context.prepare_home()?;
        if !home.drafts()?.is_empty() {
            home.clear_drafts(&home.lock_queue()?)?;
        }
    }
    let mut repairs = Vec::new();
    for id in home.active().map_err(|error| context.unusable(error))? {
        let run = home.run(&id);
        match if dry_run { reconcile::inspect(&run) } else { reconcile::repair_alone(&run) } {
            // It is routine, and cron would mail each line.
            Ok(Finding::Due(Due::Poll)) if !dry_run => {}
            Ok(Finding::Due(due)) => repairs.push(describe((id, due))),
            // A live supervisor mends its own status, once it is woken.
            Ok(Finding::Supervised) if !dry_run && run.status().is_none() => run.ring(),
            Ok(Finding::Supervised | Finding::Idle | Finding::Foreign) => {}
            Ok(Finding::TooNew(found)) => repairs.push(Repair::of(id, found, Action::None)),
            Err(error) => repairs.push(Repair::of(id, error.to_string(), Action::None)),
        }
    }
    match dry_run {
        true => repairs.extend(Queue::of(home).admissible()?.into_iter().map(|id| describe((id, Due::Admitted)))),
        false => repairs.extend(reconcile::dispatch(home)?.into_iter().map(describe)),
    }
    repairs.extend(schedule::fire_due(context, dry_run)?.into_iter().map(Repair::of_schedule));
    Ok(repairs)
}

/// Supervises a run from here although it was last supervised where this process cannot see.
pub fn take_over(context: &Context, run: &RunDir) -> Result<Vec<Repair>> {
    context.prepare_home()?;
    control::refuse_too_new(run)?;
    let lock = Lock::try_take(&run.lock_file())?
        .ok_or_else(|| Error::new(format!("the run {} has a live supervisor", run.id())))?;
    reconcile::start_supervisor(run, lock)?;
    Ok(vec![describe((run.id().clone(), Due::Unsupervised))])
}

pub enum News {
    Repairs(Vec<Repair>),
    Warning(String),
}

/// Makes a pass whenever a run becomes active or ends, and every `interval`, since a death writes
/// no file. It returns only if `tell` fails.
pub fn watch(context: &Context, interval: Duration, mut tell: impl FnMut(News) -> Result<()>) -> Result<()> {
    context.prepare_home()?;
    // On a full disk it is not known to be watching, and repairs all the same.
    let _claim = Claim::make(&context.home.watched_file());
    let dir = context.home.active_dir();
    let (changed, changes) = mpsc::sync_channel(1);
    // Any event only means "look again", an overflow included. The mask leaves out our own reads.
    let alert = changed.clone();
    let watcher = RecommendedWatcher::new(
        move |_| _ = alert.try_send(()),
        Config::default().with_event_kinds(EventKindMask::CORE),
    );
    let polling =
        |error: notify::Error| News::Warning(format!("cannot watch {} ({error}); polling instead", dir.display()));
    let mut watcher = watcher.map_or_else(|error| tell(polling(error)).map(|()| None), |watcher| Ok(Some(watcher)))?;
    let (mut watched, mut last_trouble) = (None, Vec::new());
    loop {
        // A directory that was made again is another directory, even with the same inode.
        let present = dir.metadata().ok().map(|found| (found.ino(), found.created().ok()));
        if let Some(active) = watcher.as_mut().filter(|_| present.is_some() && present != watched) {
            let _ = active.unwatch(&dir);
            match active.watch(&dir, RecursiveMode::NonRecursive) {
                Ok(()) => watched = present,
                Err(_) if !dir.exists() => {}
                Err(error) => tell(polling(error)).map(|()| watcher = None)?,
            }
        }
        // Trouble that lasts is told once.
        let (repairs, trouble): (Vec<Repair>, Vec<String>) = match pass(context, false) {
            Ok(all) => {
                let (failed, made): (Vec<_>, _) = all.into_iter().partition(|repair| repair.action == Action::None);
                (made, failed.iter().map(|repair| format!("{}: {}", repair.subject(), repair.found)).collect())
            }
            Err(error) => (Vec::new(), vec![error.to_string()]),
        };
        trouble
            .iter()
            .filter(|&line| !last_trouble.contains(line))
            .try_for_each(|line| tell(News::Warning(line.clone())))?;
        last_trouble = trouble;
        if !repairs.is_empty() {
            tell(News::Repairs(repairs))?;
        }
        if changes.recv_timeout(interval).is_ok() {
            thread::sleep(SETTLE);
            let _ = changes.try_recv();
        }
        runner::spawn::reap();
    }
}
