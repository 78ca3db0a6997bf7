//! Whether any of some pieces of work can move without a person.
//!
//! Statuses alone cannot say: a task may have ended while its landing, or a task that it blocked, is yet to be woken.
//! So each run is asked whether it is due. The runs are read one after another, and work passes from one to the next
//! meanwhile, so they are still only if two looks in a row find them still and unchanged.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;

use super::{Due, Finding, closed, follower, readiness};
use crate::engine::{Engine, Need, Until};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::status::{NoticeState, Status};
use crate::model::task::Task;
use crate::store::{Home, LoadError, RunDir, Stamp};

/// [`inspect`](super::inspect), or something that also repairs.
pub type Find = fn(&RunDir) -> io::Result<Finding>;

/// Some pieces of work, with the landings that have them and the runs that they wait for.
pub struct Watch<'a> {
    home: &'a Home,
    works: &'a [RunId],
    /// For each other active run whose plan has been read, whether it is a landing or a follower of some of the work.
    deliveries: HashMap<RunId, bool>,
}

#[derive(Default)]
pub struct Look {
    pub can_move: bool,
    /// The runs that are queued or running.
    pub unfinished: Vec<RunDir>,
    stamps: Vec<Option<Stamp>>,
}

enum Motion {
    Moves,
    AtRest,
    /// It is queued behind these runs, and moves only if they do.
    Awaits(Vec<RunId>),
}

impl<'a> Watch<'a> {
    pub fn new(home: &'a Home, works: &'a [RunId]) -> Watch<'a> {
        Watch { home, works, deliveries: HashMap::new() }
    }

    pub fn look(&mut self, find: Find) -> Result<Look, LoadError> {
        let mut last = self.look_once(find)?;
        while !last.can_move {
            let next = self.look_once(find)?;
            if !next.can_move && next.stamps == last.stamps {
                break;
            }
            last = next;
        }
        Ok(last)
    }

    /// The landings and the followers that have some of the work and may not have ended, whoever submitted them.
    pub fn deliveries(&mut self) -> io::Result<Vec<RunId>> {
        let works: HashSet<&RunId> = self.works.iter().collect();
        let mut found = self.home.active()?;
        found.retain(|id| {
            if !works.contains(id)
                && !self.deliveries.contains_key(id)
                && let Ok(plan) = self.home.run(id).plan_as_submitted()
            {
                let mut steps = plan.workflow.tasks().into_iter().filter_map(Task::delivered_work);
                self.deliveries.insert(id.clone(), steps.any(|work| works.contains(work)));
            }
            self.deliveries.get(id) == Some(&true)
        });
        found.sort();
        Ok(found)
    }

    fn look_once(&mut self, find: Find) -> Result<Look, LoadError> {
        let mut look = Look::default();
        let mut pending = VecDeque::new();
        for id in self.works {
            look.stamps.push(self.home.work_stamp(id));
            // Only the last run of a piece of work can be unfinished.
            let last = self.home.work(id).ok().and_then(|mut work| work.record.runs.pop());
            pending.push_back(last.map_or_else(|| id.clone(), |member| member.run));
        }
        pending.extend(self.deliveries()?);
        let mut seen = HashSet::new();
        while let Some(id) = pending.pop_front() {
            let run = self.home.run(&id);
            if !seen.insert(id) {
                continue;
            }
            look.stamps.push(run.status_stamp());
            match motion(&run, find)? {
                Motion::AtRest => continue,
                Motion::Moves => look.can_move = true,
                Motion::Awaits(others) => pending.extend(others),
            }
            look.unfinished.push(run);
        }
        Ok(look)
    }
}

fn motion(run: &RunDir, find: Find) -> Result<Motion, LoadError> {
    if !run.exists() || closed(run).is_some() {
        return Ok(Motion::AtRest);
    }
    let is_idle = match find(run) {
        Ok(Finding::Idle | Finding::Due(Due::Poll)) => true,
        Ok(Finding::Supervised | Finding::Due(Due::Notice)) => false,
        Ok(Finding::Due(_) | Finding::Foreign) => return Ok(Motion::Moves),
        Ok(Finding::TooNew(cause)) => return Err(LoadError::TooNew(cause)),
        Err(_) if !run.exists() => return Ok(Motion::AtRest),
        Err(error) => return Err(LoadError::Io(error)),
    };
    let Some(status) = run.status().filter(|status| !run.has_request(status.requests + 1)) else {
        return Ok(Motion::Moves);
    };
    Ok(match status.state {
        State::Queued if is_idle && !is_announcing(run, &status) => {
            run.load().map_or(Motion::Moves, |engine| of_queued(run.home(), &engine))
        }
        State::Queued | State::Running => Motion::Moves,
        _ if is_announcing(run, &status) => Motion::Moves,
        _ if !is_idle && is_being_unblocked(run, &status) => Motion::Moves,
        state if state.has_ended() == run.has_result() => Motion::AtRest,
        _ => Motion::Moves,
    })
}

fn of_queued(home: &Home, engine: &Engine) -> Motion {
    match engine.need(runner::now()) {
        Need::OtherRuns(waits) if waits.iter().any(|wait| wait.deadline.is_some()) => Motion::Moves,
        Need::OtherRuns(_) if follower::moves(home, engine) => Motion::Moves,
        Need::OtherRuns(_) if engine.follower().is_some() => Motion::Awaits(Vec::new()),
        // The work of a landing that is of interest is looked at anyway.
        Need::OtherRuns(_) if engine.plan().workflow.is_landing() => Motion::Awaits(Vec::new()),
        Need::OtherRuns(_) => Motion::Awaits(awaited(home, engine)),
        Need::Nothing | Need::Slot | Need::Supervisor => Motion::Moves,
    }
}

/// Whether a run that has a supervisor is blocked only in its `status`. That supervisor may have just been woken, or may
/// only be sending a notice.
pub fn is_being_unblocked(run: &RunDir, status: &Status) -> bool {
    status.is_blocked() && !run.load().is_ok_and(|engine| stays_blocked(run.home(), &engine))
}

/// Whether a landing is yet to try `--on-landed` or `bd close` for a task. A wait includes that, since a script may stop the
/// machine or read the tracker as soon as it returns.
pub fn is_announcing(run: &RunDir, status: &Status) -> bool {
    status.notice.as_ref().is_some_and(|notice| notice.state != NoticeState::Delivered)
        && run.load().is_ok_and(|engine| engine.has_untried_landed_notice())
}

fn stays_blocked(home: &Home, engine: &Engine) -> bool {
    let found = readiness::readiness(home, engine, &engine.waits());
    engine.blocked_by().is_some() && found.is_none_or(|found| !readiness::needs_supervisor(engine, &found))
}

/// The runs that a queued run waits for.
pub fn awaited(home: &Home, engine: &Engine) -> Vec<RunId> {
    let mut runs = Vec::new();
    for wait in engine.waits() {
        if wait.until != Until::WorkChanged {
            runs.push(wait.run);
            continue;
        }
        let head = home.current_work(&wait.run).ok().and_then(|work| work.head_run());
        let landing = head.as_ref().and_then(|head| head.plan_as_submitted().ok()?.work.landing);
        runs.extend(head.map(|head| head.id().clone()).into_iter().chain(landing.map(|landing| landing.run)));
    }
    runs
}
