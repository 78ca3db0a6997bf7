//! Finds the caps over this run, and adds up what counts against each: the ledger, and the shares of the agents at work.
//!
//! A further kind of cap needs a [`Scope`], a line in [`Supervisor::caps_over`], and its [`Members`].

use std::collections::{BTreeSet, HashMap};
use std::io;

use super::Supervisor;
use super::spending::{LedgerSums, Members, PriceList, Spending, UnpricedModel};
use crate::judge::budget::{CLOCK_SLACK, Scope, Tally};
use crate::model::id::RunId;
use crate::model::total_cap::{Allowance, TotalCap};
use crate::model::usage::{Amount, Budget, Share};
use crate::model::{Millis, units};
use crate::queue::Queue;
use crate::reconcile::charges;
use crate::runtime;
use crate::settings::Settings;
use crate::store::RunDir;

/// What the settings said when they could last be read.
pub struct SettingsSeen {
    pub daily_cap: Option<f64>,
    prices: PriceList,
}

pub struct ScopedCap {
    scope: Scope,
    budget: Budget,
    /// Attempts that ended earlier do not count.
    since: Millis,
}

pub struct Count {
    pub tally: Tally,
    /// The other runs under the cap that are at work.
    pub peers: Vec<RunDir>,
    /// The models that have turned out to have no price.
    pub unpriced: BTreeSet<UnpricedModel>,
}

impl Supervisor<'_> {
    pub(super) fn read_settings(&self) -> Option<SettingsSeen> {
        let settings = Settings::load(&self.plan.daily_cap.as_ref()?.settings).ok()?;
        Some(SettingsSeen {
            daily_cap: settings.daily_max_cost.map(|dollars| dollars.0),
            prices: settings.runtimes.keys().map(|name| (name.clone(), settings.prices(name))).collect(),
        })
    }

    /// Each cap over this run, topmost first.
    pub(super) fn caps_over(&self, daily_cap: Option<f64>, totals: &[TotalCap]) -> Vec<ScopedCap> {
        let of_tree = |owner: &RunId, budget, began: Millis| ScopedCap {
            scope: Scope::Tree(owner.clone()),
            budget,
            since: began.saturating_sub(CLOCK_SLACK),
        };
        let above = self.plan.ancestors.iter().rev().filter_map(|ancestor| {
            let status = self.run.home().run(&ancestor.run).status()?;
            Some(of_tree(&ancestor.run, status.budget, status.started_at))
        });
        let own = of_tree(self.run.id(), self.engine.budget(), self.plan.submitted_at());
        let of_day = daily_cap.map(|dollars| {
            let zone = runtime::time_zone(runtime::variable(&self.environ, "TZ"));
            let since = units::day_of(runner::now(), &zone).start;
            ScopedCap { scope: Scope::Day, budget: Budget::of_cost(dollars), since }
        });
        let of_totals = totals.iter().map(|cap| {
            let Allowance { max_cost, since } = self.run.home().allowance(cap);
            ScopedCap { scope: Scope::Total(cap.clone()), budget: Budget::of_cost(max_cost), since }
        });
        above.chain([own]).chain(of_totals).chain(of_day).filter(|cap| cap.budget.is_set()).collect()
    }

    fn members(&self, scope: &Scope) -> io::Result<Members> {
        Ok(match scope {
            Scope::Day => Members::All,
            Scope::Total(cap) => {
                let mut ids = self.run.home().runs_under(cap)?;
                ids.remove(self.run.id());
                Members::Only(ids)
            }
            Scope::Tree(owner) => {
                let mut ids = self.run.home().run(owner).family().ids_below()?;
                ids.insert(owner.clone());
                ids.remove(self.run.id());
                Members::Only(ids)
            }
        })
    }

    /// `own` are the shares of this run's agents.
    pub(super) fn count(
        &self,
        cap: ScopedCap,
        own: &[Share],
        settings: Option<&SettingsSeen>,
        ledger: &mut Vec<LedgerSums>,
    ) -> io::Result<Count> {
        let ScopedCap { scope, budget, since } = cap;
        let home = self.run.home();
        let no_prices = PriceList::new();
        let prices = settings.map_or(&no_prices, |settings| &settings.prices);
        let mut spending = Spending::default();
        for judged in self.engine.charges().iter().filter(|judged| judged.at >= since) {
            spending.charge(prices, &judged.runtime, judged.model.as_deref(), judged.is_default_model, judged.usage);
        }

        let members = self.members(&scope)?;
        let is_other = |run: &str| run != self.run.id().as_str() && members.has(run);
        let mut peers = Vec::new();
        let mut at_work = HashMap::new();
        if !matches!(&members, Members::Only(others) if others.is_empty()) {
            peers.extend(Queue::of(home).holders()?.iter().filter(|id| is_other(id.as_str())).map(|id| home.run(id)));
            // Shares are read first, since an attempt is in the ledger before its share is given up.
            for peer in &peers {
                at_work.extend(shares_of(peer)?.into_iter().map(|it| (format!("{}/{}", peer.id(), it.job), it)));
            }
            LedgerSums::of(ledger, &scope, since, prices).add_to(&mut spending, &self.run, &members, &mut at_work)?;
        }
        let mut tally = Tally { scope, budget, spent: spending.usage, reserved: Amount::default() };
        for share in at_work.values().chain(own) {
            tally.spent = tally.spent + share.used;
            tally.reserved = tally.reserved + share.reserved;
        }
        Ok(Count { tally, peers, unpriced: spending.unpriced })
    }
}

/// A run that has not yet seen a cap over it writes no shares, and its status stands for them.
fn shares_of(run: &RunDir) -> io::Result<Vec<Share>> {
    Ok(run.shares()?.unwrap_or_else(|| {
        let running = charges::brief_status(run).as_ref().map(charges::in_flight).unwrap_or_default();
        running.into_iter().map(|it| Share { job: it.job, used: it.usage, reserved: Amount::default() }).collect()
    }))
}
