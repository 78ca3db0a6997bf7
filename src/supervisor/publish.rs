//! Writes the status and the result.

use std::io;
use std::time::{Duration, Instant};

use runner::{crash, durable};

use super::Supervisor;
use crate::engine::{Engine, Surroundings};
use crate::model::id::{RunId, StepId};
use crate::model::outcome::State;
use crate::model::result::RunResult;
use crate::model::status::Status;
use crate::reconcile;
use crate::store::{RunDir, Stamp};

/// The least time between two writes of the status, the submitter's included.
const INTERVAL: Duration = Duration::from_millis(40);
/// A large status is written less often, so that its bytes grow with time and not with steps squared.
const BYTES_A_SECOND: f64 = 1e6;
/// How long a write waits for the pids of steps that have just been launched.
const PID_WAIT: Duration = Duration::from_millis(500);

pub struct Publisher {
    /// The revision that the status on disk is known to show in full.
    shown: Option<u64>,
    not_before: Instant,
    stale_since: Option<Instant>,
    /// The present rest has been published and cleaned up after.
    rest_published: bool,
    children: Vec<(StepId, RunId)>,
    /// The status file as it was last written by this supervisor.
    stamp: Option<Stamp>,
    /// Those who wait for the run's work know that it is under way.
    has_told_waiters: bool,
}

impl Publisher {
    pub fn new(run: &RunDir, engine: &Engine) -> Publisher {
        if engine.revision() > 1 || run.status().is_none() {
            run.preserve_corrupt();
        }
        Publisher {
            shown: None,
            not_before: Instant::now() + INTERVAL,
            stale_since: None,
            rest_published: false,
            children: Vec::new(),
            stamp: None,
            // Waiters assume that a first run is at work until they are told otherwise.
            has_told_waiters: engine.revision() <= 1 && engine.plan().work.first.is_none(),
        }
    }

    /// Something that the status shows has changed, though no fact has.
    pub fn touch(&mut self) {
        self.shown = None;
    }

    /// Someone is waiting to see the next status.
    pub fn hurry(&mut self) {
        self.not_before = Instant::now();
        self.rest_published = false;
    }
}

impl Supervisor<'_> {
    pub(super) fn status(&self) -> Status {
        self.engine.status(&Surroundings {
            now: runner::now(),
            pid: Some(std::process::id() as i32),
            live: self.followed.iter().map(|(job, followed)| (job, &followed.live)).collect(),
            children: self.publisher.children.clone(),
            awaits_other_landing: self.landing_lock.is_awaited(),
            turn_holders: self.turn_holders.clone(),
        })
    }

    /// Writes the status if it is behind and it is time to. Otherwise says when it will be.
    pub(super) fn publish_progress(&mut self) -> io::Result<Option<Instant>> {
        self.find_children()?;
        if self.publisher.stamp.is_some_and(|written| self.run.status_stamp() != Some(written)) {
            self.run.preserve_corrupt();
            self.publisher.touch();
        }
        // A rest is published in its own order, and a queued run's state when it is known to stay so.
        let settled = match self.engine.state() {
            State::Running => true,
            // A notice keeps it from leaving.
            State::Queued => !self.followed.is_empty(),
            _ => self.publisher.rest_published,
        };
        if !settled || self.publisher.shown == Some(self.engine.revision()) {
            return Ok(None);
        }
        let now = Instant::now();
        let stale_since = *self.publisher.stale_since.get_or_insert(now);
        let pids_due = self
            .followed
            .values()
            .any(|followed| !followed.has_ended && followed.live.pid.is_none() && followed.live.remote.is_none());
        let due = self.publisher.not_before.max(if pids_due { stale_since + PID_WAIT } else { now });
        if due > now {
            return Ok(Some(due));
        }
        // Whoever reads the pid may kill it.
        self.watchdogs.arrange(self.backend.has_local_keeper());
        self.publish_now().map(|()| None)
    }

    fn find_children(&mut self) -> io::Result<()> {
        let children = self
            .run
            .family()
            .children()?
            .into_iter()
            .filter_map(|child| Some((child.step?, child.run.id().clone())))
            .collect();
        if self.publisher.children != children {
            self.publisher.children = children;
            self.publisher.touch();
        }
        Ok(())
    }

    pub(super) fn publish_now(&mut self) -> io::Result<()> {
        if self.publisher.shown == Some(self.engine.revision()) {
            return Ok(());
        }
        self.commit_facts()?;
        let bytes = self.run.write_status(&self.status())?;
        let publisher = &mut self.publisher;
        publisher.not_before = Instant::now() + INTERVAL.max(Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND));
        publisher.shown = Some(self.engine.revision());
        publisher.stale_since = None;
        if std::mem::replace(&mut publisher.stamp, self.run.status_stamp()).is_none() {
            self.run.set_stall(None);
        }
        let is_under_way = self.engine.rest().is_none();
        if !std::mem::replace(&mut self.publisher.has_told_waiters, is_under_way) && is_under_way {
            reconcile::wake_work_waiters(self.run.home(), self.plan.work_id())?;
        }
        Ok(())
    }

    /// Once the run is at rest: the result, then the final status, and only then anything that
    /// tells others to look. Every step can be done again after a crash.
    pub(super) fn publish_rest(&mut self) -> io::Result<()> {
        if self.engine.rest().is_none() {
            self.publisher.rest_published = false;
            return Ok(());
        }
        if self.publisher.rest_published {
            return Ok(());
        }
        self.commit_facts()?;
        self.find_children()?;
        let status = self.status();
        if status.state.has_ended() {
            if self
                .run
                .result()
                .is_none_or(|result| result.state != status.state || result.reason != status.cause.reason)
            {
                let output_file = durable::optional(self.run.final_output_file(&self.engine.final_output()))?;
                self.run.write_result(&RunResult { output_file, ..self.run.build_result(&self.engine, &status)? })?;
            }
            if !self.engine.has_unsettled_notice() {
                self.run.delete_env(self.engine.requests())?;
            }
        }
        self.save_notice(&status)?;
        self.publish_now()?;
        self.release_slots()?;
        reconcile::wake_waiters(&self.run)?;
        self.wake_waiters_of_watched()?;
        self.publisher.rest_published = true;
        Ok(())
    }

    /// Keeps the status that the latest notice tells of, unless it has one.
    pub(super) fn save_notice(&self, status: &Status) -> io::Result<()> {
        let file = self.engine.latest_notice().map(|number| self.run.notice_file(&number));
        let Some(file) = file.filter(|file| !file.exists()) else { return Ok(()) };
        file.parent().map_or(Ok(()), durable::make_dirs)?;
        crash::around("supervisor.notice", || durable::replace_json(&file, status))?;
        durable::sync_parents(&file, 3)
    }
}
