//! Waits until none of a batch can move without a person, and repairs its runs meanwhile.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use super::wait::{self, FIRST_LOOK, SLOWEST_LOOK, WIDER_REPAIR};
use crate::model::batch::BatchRecord;
use crate::model::batch_progress::BatchProgress;
use crate::model::error::{Error, Result};
use crate::model::outcome::State;
use crate::ops::Context;
use crate::reconcile::batch::Watch;
use crate::reconcile::{self, Finding};
use crate::store::{RunDir, Stamp};

/// While runs are at work, a wait sleeps this many times as long as it takes to look at all of them.
const REST_FACTOR: u32 = 50;

pub struct Waited {
    pub progress: BatchProgress,
    /// Nothing can move without a person. Otherwise the time was up.
    pub is_finished: bool,
}

impl Waited {
    pub fn exit_code(&self) -> u8 {
        if self.is_finished { self.progress.exit_code() } else { State::Running.exit_code() }
    }
}

/// Where a batch stands now, after repairing its runs.
#[cfg(feature = "mcp")]
pub fn look(context: &Context, batch: &BatchRecord) -> Result<Waited> {
    let can_move = Watch::new(&context.home, &batch.works).look(repair)?.can_move;
    Ok(Waited { progress: super::batch::progress(context, batch), is_finished: !can_move })
}

/// `on_look` is called several times a second.
pub fn wait(
    context: &Context,
    batch: &BatchRecord,
    timeout: Option<Duration>,
    mut on_look: impl FnMut(),
) -> Result<Waited> {
    let home = &context.home;
    if let Some((own, Some(_))) = context.own_run()
        && batch.works.contains(&own.work_id(None))
    {
        return Err(Error::new("this step is part of that batch, so it would wait for itself"));
    }
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut watch = Watch::new(home, &batch.works);
    let mut pause = FIRST_LOOK;
    loop {
        let began = Instant::now();
        let look = watch.look(repair)?;
        on_look();
        if !look.can_move || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Waited { progress: super::batch::progress(context, batch), is_finished: !look.can_move });
        }
        let _ = reconcile::dispatch(home);
        look.unfinished.iter().for_each(wait::repair_descendants);
        let due = Instant::now() + WIDER_REPAIR.max(began.elapsed() * REST_FACTOR);
        let due = deadline.map_or(due, |deadline| deadline.min(due));
        let mut unfinished = Unfinished { runs: &look.unfinished, known: None };
        loop {
            thread::sleep(pause.min(due.saturating_duration_since(Instant::now())));
            pause = (pause + pause / 4).min(SLOWEST_LOOK);
            runner::spawn::reap();
            on_look();
            if due <= Instant::now() || unfinished.have_come_to_rest() {
                break;
            }
        }
    }
}

fn repair(run: &RunDir) -> io::Result<Finding> {
    reconcile::repair(run).or_else(wait::tolerate)
}

/// The runs that the last look found unfinished. One is enough to keep the wait going, so only the first is watched.
struct Unfinished<'a> {
    runs: &'a [RunDir],
    /// The state of the first, and the stamp of the status that it is from.
    known: Option<(Option<Stamp>, State)>,
}

impl Unfinished<'_> {
    fn have_come_to_rest(&mut self) -> bool {
        while let [run, rest @ ..] = self.runs {
            let stamp = run.status_stamp();
            let known = self.known.take().filter(|(known, _)| *known == stamp);
            let state = known.map(|(_, state)| state).or_else(|| run.state());
            if let Some(state) = state.filter(|state| !state.is_at_rest()) {
                if state == State::Running {
                    reconcile::repaired(run);
                }
                self.known = Some((stamp, state));
                return false;
            }
            self.runs = rest;
        }
        true
    }
}
