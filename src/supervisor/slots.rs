//! The run's slot, and its steps' slots in other pools.

use std::collections::BTreeMap;
use std::io;

use super::Supervisor;
use crate::model::fact::{Fact, Launch};
use crate::model::id::{JobId, Part, StepId};
use crate::model::task::Task;
use crate::queue::{Queue, Want};
use crate::reconcile;
use crate::store::Line;

/// What the queue was last told. `None` until it has been told anything.
#[derive(Default)]
pub struct Slots(Option<BTreeMap<StepId, Vec<String>>>);

impl Supervisor<'_> {
    /// Joins the line for the pool `runs`, and says whether the run has a slot.
    pub(super) fn seek_admission(&mut self) -> io::Result<bool> {
        let (home, queue) = (self.run.home().clone(), Queue::of(self.run.home()));
        if queue.place(&self.plan) != Some(Line::Held) {
            queue.enter(&home.lock_queue()?, &self.plan, Line::Waiting)?;
            reconcile::dispatch(&home)?;
        }
        let admitted = queue.place(&self.plan) == Some(Line::Held);
        if admitted {
            self.record(Fact::Admitted)?;
            self.hold_back_unbegun()?;
        }
        Ok(admitted)
    }

    /// Brings the steps' tickets up to date, and returns those of `launches` that may go ahead.
    pub(super) fn claim_slots(&mut self, mut launches: Vec<Launch>) -> io::Result<Vec<Launch>> {
        let running = self.followed.keys().map(|job| (job, true));
        let jobs =
            launches.iter().map(|launch| (&launch.job, false)).chain(running).filter(|(job, _)| needs_slots(job));
        let wants = jobs.filter_map(|(job, running)| {
            let turns = self.turns_for(job);
            let mut pools = self.engine.task(&job.step)?.pools();
            pools.extend(turns.iter().map(|turns| turns.pool.clone()));
            Some((job.step.clone(), Want { pools, turns, running }))
        });
        let wants: BTreeMap<StepId, Want> = wants.filter(|(_, want)| !want.pools.is_empty()).collect();
        let asks_for_slots = wants.values().any(|want| !want.running);
        self.tell_queue(&wants)?;
        if !asks_for_slots {
            return Ok(launches);
        }

        let held = Queue::of(self.run.home()).held_steps(self.run.id())?;
        let must_wait = |launch: &mut Launch| {
            needs_slots(&launch.job) && wants.contains_key(&launch.job.step) && !held.contains(&launch.job.step)
        };
        let waiting: Vec<JobId> = launches.extract_if(.., must_wait).map(|launch| launch.job).collect();
        self.find_turn_holders(&waiting)?;
        for job in waiting {
            if self.engine.task(&job.step).is_some_and(|task| !task.is_queued()) {
                self.record(Fact::Queued { step: job.step })?;
            }
        }
        Ok(launches)
    }

    fn tell_queue(&mut self, wants: &BTreeMap<StepId, Want>) -> io::Result<()> {
        let told = Some(wants.iter().map(|(step, want)| (step.clone(), want.pools.clone())).collect());
        let uses_pools = || {
            let has_pool = |task: &&Task| task.agent().is_some() || !task.options.pools.is_empty();
            self.plan.worktrees.is_some() || self.plan.workflow.tasks().iter().any(has_pool)
        };
        if self.slots.0 == told || self.slots.0.is_none() && !uses_pools() {
            self.slots.0 = told;
            return Ok(());
        }
        // A slot is given up only for an outcome that is on disk.
        self.commit()?;
        let home = self.run.home();

        Queue::of(home).claim(&home.lock_queue()?, &self.plan, wants)?;
        self.slots.0 = told;
        reconcile::dispatch(home).map(drop)
    }

    /// A running run counts against the limit even if a power cut took its ticket.
    pub(super) fn hold_run_slot(&self) -> io::Result<()> {
        let queue = Queue::of(self.run.home());
        queue
            .place(&self.plan)
            .map_or_else(|| queue.enter(&self.run.home().lock_queue()?, &self.plan, Line::Held), |_| Ok(()))
    }

    /// Gives up every slot, and passes each on.
    pub(super) fn release_slots(&mut self) -> io::Result<()> {
        self.tell_queue(&BTreeMap::new())?;
        let (home, queue) = (self.run.home(), Queue::of(self.run.home()));
        if queue.place(&self.plan).is_some() {
            queue.leave(&home.lock_queue()?, &self.plan)?;
        }
        reconcile::dispatch(home).map(drop)
    }
}

/// A person is not kept waiting.
fn needs_slots(job: &JobId) -> bool {
    !matches!(job.part, Part::Notice | Part::Attach)
}
