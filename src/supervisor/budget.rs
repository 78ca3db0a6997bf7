//! Pauses the run when it, or a tree of runs that it belongs to, has spent past a cap.

use std::io;

use super::Supervisor;
use crate::judge;
use crate::model::fact::Fact;
use crate::model::outcome::{Fault, State};
use crate::model::usage::{Budget, Usage};
use crate::store::RunDir;

impl Supervisor<'_> {
    pub(super) fn enforce_budget(&mut self) -> io::Result<()> {
        if self.engine.state() != State::Running || self.engine.is_halted_for_budget() {
            return Ok(());
        }
        let Some((_, fault)) = self.breach()? else { return Ok(()) };
        self.record(Fact::Halted(fault))
    }

    /// Call this after publishing, so that the other runs under a broken cap see it too.
    pub(super) fn spread_breach(&self) -> io::Result<()> {
        let Some((owner, _)) = self.breach()? else { return Ok(()) };
        let tree = owner.family().descendants()?.into_iter().map(|(_, run)| run).chain([owner]);
        tree.filter(|run| run.id() != self.run.id()).for_each(|run| run.ring());
        Ok(())
    }

    /// The topmost run whose cap is broken.
    fn breach(&self) -> io::Result<Option<(RunDir, Fault)>> {
        let above = self.plan.ancestors.iter().rev().map(|ancestor| self.run.home().run(&ancestor.run));
        let capped =
            above.filter_map(|run| Some((run.status()?.budget, run))).chain([(self.engine.budget(), self.run.clone())]);
        for (budget, owner) in capped.filter(|(budget, _)| Budget::is_set(budget)) {
            let below = owner.family().descendants()?;
            let spent = below.iter().map(|(_, run)| run).chain([&owner]).map(|run| self.spent_by(run)).sum();
            if let Some(fault) = judge::budget::breach(budget, spent, owner.id(), self.run.id()) {
                return Ok(Some((owner, fault)));
            }
        }
        Ok(None)
    }

    fn spent_by(&self, run: &RunDir) -> Usage {
        if run.id() != self.run.id() {
            return run.status().map(|status| status.totals.usage()).unwrap_or_default();
        }
        self.engine.spent()
            + self.followed.values().flat_map(|followed| &followed.live.activity).map(|activity| activity.usage).sum()
    }
}
