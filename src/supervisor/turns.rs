//! Checks in the worktrees of one repository take turns, since they may share a port, a database or a cache.
//!
//! A turn is a slot in a pool. It is claimed together with the step's other slots, so whoever waits holds nothing.

use std::collections::HashMap;
use std::io;

use super::Supervisor;
use crate::model::id::{JobId, RunId, StepId};
use crate::queue::{Queue, Turns};

impl Supervisor<'_> {
    /// The turns, if the job needs one.
    pub(super) fn turns_for(&self, job: &JobId) -> Option<Turns> {
        let has_tree = self.engine.task(&job.step)?.tree().is_some();
        if has_tree && self.engine.is_check_job(job) { Turns::of(&self.plan) } else { None }
    }

    /// For each of the `waiting` jobs that lacks a turn, finds the runs that have them.
    pub(super) fn find_turn_holders(&mut self, waiting: &[JobId]) -> io::Result<()> {
        let checks: Vec<&JobId> = waiting.iter().filter(|job| self.turns_for(job).is_some()).collect();
        let holders = match checks.first().and_then(|job| self.turns_for(job)) {
            Some(turns) => Queue::of(self.run.home()).holders_of_all(&turns)?,
            None => Vec::new(),
        };
        let found: HashMap<StepId, Vec<RunId>> = checks.iter().map(|job| (job.step.clone(), holders.clone())).collect();
        if self.turn_holders != found {
            self.turn_holders = found;
            self.publisher.touch();
        }
        Ok(())
    }
}
