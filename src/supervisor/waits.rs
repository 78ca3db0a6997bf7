//! Waits for other runs. A run that has nothing else to do gives up its slot and its process meanwhile.

use std::io;
use std::time::{Duration, Instant};

use super::{Supervisor, Turn};
use crate::engine::{Until, Wait};
use crate::model::fact::Fact;
use crate::model::id::StepId;
use crate::model::land::LandingFact;
use crate::model::outcome::{Fault, Reason, Rest, State};
use crate::reconcile;
use crate::reconcile::readiness::{self, Readiness};

impl Supervisor<'_> {
    /// Records the end of each wait that is over.
    pub(super) fn end_waits(&mut self, turn: &mut Turn) -> io::Result<()> {
        if self.engine.rest().is_some() && self.engine.blocked_by().is_none() {
            return Ok(());
        }
        let waits = self.engine.waits();
        for wait in waits.iter().filter(|wait| wait.step != StepId::RUN && wait.until != Until::WorkChanged) {
            if reconcile::is_over(self.run.home(), wait) {
                self.record(Fact::Landing(LandingFact::WorkChanged { step: wait.step.clone() }))?;
            } else if let Some(deadline) = wait.deadline {
                turn.wake_by(Some(Instant::now() + Duration::from_millis(deadline.saturating_sub(runner::now()))));
            }
        }
        // A landing may watch a thousand pieces of work, and could take none of them during a batch.
        if self.chores.is_idle() && self.engine.open_batch().is_none() {
            self.look_at_awaited_work(&waits, turn)?;
        }
        Ok(())
    }

    fn look_at_awaited_work(&mut self, waits: &[Wait], turn: &mut Turn) -> io::Result<()> {
        let home = self.run.home();
        // A task that was started again is another piece of work. Follow first and look second, so that no change is missed.
        for dependency in self.engine.unmet_dependencies().iter().flat_map(|start| &start.dependencies) {
            if let Ok(work) = home.current_work(&dependency.work) {
                home.add_work_waiter(&work.id, self.run.id())?;
            }
        }
        let Some(found) = readiness::readiness(home, &self.engine, waits) else { return Ok(()) };
        if self.engine.blocked_by().is_some() && readiness::needs_supervisor(&self.engine, &found) {
            self.record(Fact::Unblocked)?;
            self.publisher.hurry();
        }
        match found {
            Readiness::Ready(steps) if steps == [StepId::RUN] && self.run.has_uncancelled_dismissal() => {
                reconcile::withdraw(&self.run, String::new(), None)?;
                self.run.ring();
            }
            Readiness::Ready(steps) if steps == [StepId::RUN] => self.record(Fact::Dependencies { are_met: true })?,
            Readiness::Ready(_) if self.engine.follower().is_some() => self.record(Fact::FollowDue)?,
            Readiness::Ready(steps) => {
                steps.into_iter().try_for_each(|step| self.record(Fact::Landing(LandingFact::WorkChanged { step })))?
            }
            Readiness::Pending => {}
            Readiness::Blocked(fault) => turn.blocked_by = Some(fault),
        }
        Ok(())
    }

    /// For a run that can only wait. Says whether it has to.
    pub(super) fn park(&mut self, waits: &[Wait], blocked_by: Option<Fault>) -> io::Result<bool> {
        if let Some(after) = waits.iter().find(|wait| wait.step == StepId::RUN && wait.until != Until::WorkChanged) {
            let is_baseline = self.plan.baseline.as_ref() == Some(&after.run);
            return if is_baseline { self.await_baseline(&after.run) } else { self.await_dependency(after) };
        }
        if !self.chores.is_idle() {
            return Ok(false);
        }
        if let Some(fault) = blocked_by {
            return self.record(Fact::Rested(Rest::Paused(fault))).map(|()| false);
        }
        if self.engine.state() == State::Running {
            self.record(Fact::Parked)?;
        }
        self.commit()?;
        self.release_slots().map(|()| true)
    }

    /// The pieces of work that a landing has settled or set aside by this `fact` have waiters to wake. That comes before
    /// the fact is recorded, so that a crash cannot lose it.
    pub(super) fn wake_for(&self, fact: &Fact) -> io::Result<()> {
        let Fact::Landing(LandingFact::Ended { step, .. } | LandingFact::Watches { step, .. }) = fact else {
            return Ok(());
        };
        let land = self.engine.task(step).and_then(|task| task.spec.land());
        land.map_or(Ok(()), |land| reconcile::wake_work_waiters(self.run.home(), land.work_id()))
    }

    /// Tasks wait for what an automatic landing lands, so they are blocked while it is stopped, and no longer.
    pub(super) fn wake_waiters_of_watched(&self) -> io::Result<()> {
        if self.plan.workflow.automatic_landing().is_none() || self.engine.blocked_by().is_some() {
            return Ok(());
        }
        let mut open = self.engine.tasks().filter(|task| !task.is_complete()).filter_map(|task| task.spec.land());
        open.try_for_each(|land| reconcile::wake_work_waiters(self.run.home(), land.work_id()))
    }

    fn await_dependency(&mut self, Wait { run: id, .. }: &Wait) -> io::Result<bool> {
        let other = self.run.home().run(id);
        let Some(state) = reconcile::outcome(&other) else { return Ok(true) };
        let fate = if other.exists() { state.to_string() } else { "removed".into() };
        self.record(match state {
            State::Complete => Fact::Released,
            _ => Fact::Aborted(Fault::new(Reason::Dependency, format!("the run {id}, which it waited for, is {fate}"))),
        })?;
        Ok(false)
    }
}
