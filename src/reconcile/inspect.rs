//! Finds out whether a run needs a supervisor. This writes nothing.

use std::fmt;
use std::io;

use super::{follower, readiness, site};
use crate::engine::{Engine, Need, Until, Wait};
use crate::model::outcome::{Reason, State};
use crate::model::status::Status;
use crate::queue::Queue;
use crate::store::{Home, Line, LoadError, RunDir};

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Supervised,
    /// It needs no process now.
    Idle,
    /// It is due, but its processes are where this one cannot see them.
    Foreign,
    /// Only a later release can tell what it needs, for this reason.
    TooNew(String),
    Due(Due),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Due {
    Unsupervised,
    /// The same, while a keeper is at work.
    Orphaned,
    Request,
    Admitted,
    Unqueued,
    DependencyEnded,
    /// It is a follower, and GitHub is to be asked whether its request has changed. That needs no supervisor.
    Poll,
    Notice,
    Unpublished,
    /// It is a baseline that no task needs.
    Unneeded,
    /// It is named as active, and has no directory.
    Gone,
    Corrupt(String),
}

impl Due {
    /// Whether its repair frees the run's slots, and leaves no supervisor to pass them on.
    pub fn frees_slots(&self) -> bool {
        matches!(self, Due::Gone | Due::Corrupt(_))
    }
}

impl fmt::Display for Due {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Due::Unsupervised | Due::Orphaned => "its supervisor was gone",
            Due::Request => "a request was waiting",
            Due::Admitted => "it was queued and had a slot",
            Due::Unqueued => "its place in the queue was missing",
            Due::DependencyEnded => "the run it waited for had ended",
            Due::Poll => "its pull request was due a poll",
            Due::Notice => "a notice was undelivered",
            Due::Unpublished => "its status or result was behind the facts",
            Due::Unneeded => "no task needed this baseline",
            Due::Gone => "its directory was missing",
            Due::Corrupt(cause) => cause,
        })
    }
}

pub fn inspect(run: &RunDir) -> io::Result<Finding> {
    if run.is_supervised()? {
        return Ok(Finding::Supervised);
    }
    if !run.exists() {
        return Ok(Finding::Due(Due::Gone));
    }
    if closed(run).is_some() {
        return Ok(Finding::Idle);
    }
    let status = run.status();
    let engine = match run.load().and_then(|engine| run.requests_after(engine.requests()).map(|_| engine)) {
        Ok(engine) => engine,
        Err(_) if !run.exists() => return Ok(Finding::Due(Due::Gone)),
        Err(LoadError::Corrupt(cause)) => return Ok(Finding::Due(Due::Corrupt(cause))),
        Err(LoadError::TooNew(cause)) => return Ok(Finding::TooNew(cause)),
        Err(LoadError::Io(error)) => return Err(error),
    };
    if run.has_old_keeper(&engine)? {
        return Ok(Finding::Supervised);
    }
    Ok(match due(run, &engine, status.as_ref()) {
        None => Finding::Idle,
        // Pids matter only where there are processes, or could be.
        Some(_)
            if !engine.state().has_ended()
                && !site::can_supervise(run.home(), engine.site(), !engine.in_flight().is_empty())? =>
        {
            Finding::Foreign
        }
        Some(due) => Finding::Due(due),
    })
}

/// The status of a run that is over and done with, as told without reading its facts.
pub fn closed(run: &RunDir) -> Option<Status> {
    if run.home().is_active(run.id()) || !run.has_result() {
        return None;
    }
    run.status().filter(|status| status.state.has_ended() && !run.has_request(status.requests + 1))
}

fn due(run: &RunDir, engine: &Engine, status: Option<&Status>) -> Option<Due> {
    let place = Queue::of(run.home()).place(engine.plan());
    let published = status.is_some_and(|status| (status.revision, status.state) == (engine.revision(), engine.state()));
    let unpublished = (!published).then_some(Due::Unpublished);
    if engine.in_flight().keys().any(|job| run.attempt(job).is_kept().unwrap_or(false)) {
        return Some(Due::Orphaned);
    }
    if run.has_request(engine.requests() + 1) {
        return Some(Due::Request);
    }
    let is_baseline = engine.plan().is_baseline;
    if is_baseline && run.home().is_active(run.id()) && is_baseline_needed(run).is_ok_and(|needed| !needed) {
        return Some(Due::Unneeded);
    }
    match engine.need(runner::now()) {
        Need::Supervisor if engine.rest().is_some() => Some(Due::Notice),
        Need::Supervisor => Some(Due::Unsupervised),
        Need::Slot => match place {
            Some(Line::Held) => Some(Due::Admitted),
            Some(Line::Waiting) => unpublished,
            None => Some(Due::Unqueued),
        },
        Need::OtherRuns(waits) if waits.iter().any(|wait| is_over(run.home(), wait)) => Some(Due::DependencyEnded),
        Need::OtherRuns(waits)
            if readiness::readiness(run.home(), engine, &waits)
                .is_some_and(|found| readiness::needs_supervisor(engine, &found)) =>
        {
            Some(Due::DependencyEnded)
        }
        // Its supervisor died before it gave the slot up.
        Need::OtherRuns(_) if place.is_some() => Some(Due::Unpublished),
        Need::OtherRuns(_)
            if published && engine.follower().is_some() && follower::is_poll_due(run).unwrap_or(false) =>
        {
            Some(Due::Poll)
        }
        Need::OtherRuns(_) => unpublished,
        Need::Nothing => {
            let stays_active = engine.has_unsettled_notice() || is_baseline;
            let open = !run.has_result() || !stays_active && run.home().is_active(run.id());
            (place.is_some() || engine.state().has_ended() && open).then_some(Due::Unpublished).or(unpublished)
        }
    }
}

/// Whether any task still waits for this baseline, or is paused because it has failed. It stays active until none does,
/// and then its supervisor removes it.
pub fn is_baseline_needed(baseline: &RunDir) -> io::Result<bool> {
    let needs_it = |task: RunDir| match task.load() {
        Ok(engine) => {
            engine.awaited_baseline().is_some() && outcome(&task).is_none() || task.has_request(engine.requests() + 1)
        }
        Err(_) => task.exists() && outcome(&task).is_none(),
    };
    Ok(baseline.waiters()?.iter().any(|id| needs_it(baseline.home().run(id))))
}

pub fn is_over(home: &Home, wait: &Wait) -> bool {
    let run = home.run(&wait.run);
    let has_come = match wait.until {
        Until::Ended => outcome(&run).is_some(),
        Until::Rested => run.state().is_none_or(State::is_at_rest),
        Until::WorkChanged => false,
    };
    has_come || wait.deadline.is_some_and(|deadline| deadline <= runner::now())
}

/// How a run ended, for those who wait for it. One that was removed counts as failed.
pub fn outcome(run: &RunDir) -> Option<State> {
    let settled = |state: State, requests: u32| (state.has_ended() && !run.has_request(requests + 1)).then_some(state);
    match run.status() {
        // The status can lag behind a resume, but then the request is still beyond it.
        Some(status) => settled(status.state, status.requests),
        None if !run.exists() => Some(State::Failed),
        None => run.load().ok().and_then(|engine| settled(engine.state(), engine.requests())),
    }
}

/// Whether a status was written for a run that could not be supervised.
pub fn was_given_up(status: &Status) -> bool {
    matches!(status.cause.reason, Some(Reason::Corrupt | Reason::Supervisor))
}
