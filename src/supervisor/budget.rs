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
        let breach = |(budget, spent, owner): (_, _, RunDir)| {
            judge::budget::breach(budget, spent, owner.id(), self.run.id()).map(|fault| (owner, fault))
        };
        Ok(self.caps()?.into_iter().find_map(breach))
    }

    /// What may still be spent under the tightest cap on cost.
    pub(super) fn cost_left(&self) -> io::Result<Option<f64>> {
        let left = |(budget, spent, _): (Budget, Usage, _)| Some(budget.max_cost? - spent.known_cost);
        Ok(self.caps()?.into_iter().filter_map(left).chain(self.left_today()).reduce(f64::min))
    }

    /// Each cap over this run, topmost first, with what has been spent under it and whose it is.
    fn caps(&self) -> io::Result<Vec<(Budget, Usage, RunDir)>> {
        let above = self.plan.ancestors.iter().rev().map(|ancestor| self.run.home().run(&ancestor.run));
        let capped =
            above.filter_map(|run| Some((run.status()?.budget, run))).chain([(self.engine.budget(), self.run.clone())]);
        let with_spending = |(budget, owner): (Budget, RunDir)| {
            let below = owner.family().descendants()?;
            let spent = below.iter().map(|(_, run)| run).chain([&owner]).map(|run| self.spent_by(run)).sum();
            Ok((budget, spent, owner))
        };
        capped.filter(|(budget, _)| Budget::is_set(budget)).map(with_spending).collect()
    }

    fn spent_by(&self, run: &RunDir) -> Usage {
        if run.id() != self.run.id() {
            return run.status().map(|status| status.totals.usage()).unwrap_or_default();
        }
        self.engine.spent()
            + self.followed.values().flat_map(|followed| &followed.live.activity).map(|activity| activity.usage).sum()
    }
}
