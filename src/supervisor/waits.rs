//! Waits for other runs. A run that has nothing else to do gives up its slot and its process meanwhile.

use std::io;
use std::time::{Duration, Instant};

use super::{Supervisor, Turn};
use crate::engine::Wait;
use crate::model::fact::Fact;
use crate::model::id::StepId;
use crate::model::land::LandingFact;
use crate::model::outcome::{Fault, Reason, State};
use crate::reconcile;

impl Supervisor<'_> {
    /// Records the end of each step's wait that is over.
    pub(super) fn end_waits(&mut self, turn: &mut Turn) -> io::Result<()> {
        if self.engine.rest().is_some() {
            return Ok(());
        }
        for wait in self.engine.waits().into_iter().filter(|wait| wait.step != StepId::RUN) {
            if reconcile::is_over(self.run.home(), &wait) {
                self.record(Fact::Landing(LandingFact::WorkChanged { step: wait.step }))?;
            } else if let Some(deadline) = wait.deadline {
                turn.wake_by(Some(Instant::now() + Duration::from_millis(deadline.saturating_sub(runner::now()))));
            }
        }
        Ok(())
    }

    /// For a run that can only wait. Says whether it has to.
    pub(super) fn park(&mut self, waits: &[Wait]) -> io::Result<bool> {
        if let Some(after) = waits.iter().find(|wait| wait.step == StepId::RUN) {
            let is_baseline = self.plan.baseline.as_ref() == Some(&after.run);
            return if is_baseline { self.await_baseline(&after.run) } else { self.await_dependency(after) };
        }
        if !self.chores.is_idle() {
            return Ok(false);
        }
        if self.engine.state() == State::Running {
            self.record(Fact::Parked)?;
        }
        self.commit()?;
        self.release_slots().map(|()| true)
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
