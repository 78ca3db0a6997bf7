//! `totals/<cap>/`: what the runs under a cap of `--total-cost` may spend, and which runs those are.
//!
//! The ledger has what each has spent. Both outlast the runs, so that removing one gives nothing back.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use runner::{crash, durable};

use super::{Home, QueueLock};
use crate::model::id::RunId;
use crate::model::total_cap::{Allowance, TotalCap};

const ALLOWANCE: &str = "allowance.json";
const RUNS: &str = "runs";

impl Home {
    pub(super) fn total_dir(&self, cap: &TotalCap) -> PathBuf {
        self.root.join("totals").join(match cap {
            TotalCap::Batch(id) => format!("batch-{id}"),
            TotalCap::Schedule(name) => format!("schedule-{name}"),
        })
    }

    /// One that is missing or damaged allows nothing, until it is set again.
    pub fn allowance(&self, cap: &TotalCap) -> Allowance {
        durable::read_json(&self.total_dir(cap).join(ALLOWANCE)).unwrap_or_default()
    }

    pub fn set_allowance(&self, _: &QueueLock, cap: &TotalCap, allowance: Allowance) -> io::Result<()> {
        let dir = self.total_dir(cap);
        durable::make_dirs(&dir)?;
        crash::around("total.allow", || durable::replace_json(&dir.join(ALLOWANCE), &allowance))?;
        durable::sync_parents(&dir, 2)
    }

    /// Counts from now on. The runs that have ended are forgotten, and one that is resumed joins again.
    pub fn renew_allowance(&self, lock: &QueueLock, cap: &TotalCap, max_cost: f64) -> io::Result<()> {
        self.set_allowance(lock, cap, Allowance { max_cost, since: runner::now() })?;
        let dir = self.total_dir(cap).join(RUNS);
        let mut ended = self.runs_under(cap)?.into_iter().filter(|id| !self.is_active(id));
        ended.try_for_each(|id| durable::remove(&dir.join(id.as_str())))
    }

    /// Call this before `run` spends anything.
    pub fn join_total(&self, cap: &TotalCap, run: &RunId) -> io::Result<()> {
        let dir = self.total_dir(cap).join(RUNS);
        let mark = dir.join(run.as_str());
        durable::make_dirs(&dir)?;
        crash::around("total.join", || durable::append(&mark).map(drop))?;
        durable::sync_parents(&mark, 2)
    }

    pub fn runs_under(&self, cap: &TotalCap) -> io::Result<HashSet<RunId>> {
        Ok(super::ids_in(&self.total_dir(cap).join(RUNS))?.into_iter().collect())
    }
}
