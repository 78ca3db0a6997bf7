//! What agents have used, summed by project, model, runtime or day.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::model::error::Result;
use crate::model::usage::{Tokens, Usage};
use crate::model::{Millis, units};
use crate::ops::Context;
use crate::reconcile::charges;
use crate::store::ledger::Item;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    #[default]
    Project,
    Model,
    Runtime,
    Day,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub key: String,
    /// Those with an attempt under this key.
    pub runs: usize,
    pub tokens: Tokens,
    /// Null when any of it is unknown.
    pub cost: Option<f64>,
    pub known_cost: f64,
}

pub struct Table {
    /// Days are in their order, and otherwise the costliest comes first.
    pub rows: Vec<Row>,
    pub total: Row,
}

#[derive(Default)]
struct Sum {
    usage: Usage,
    /// Each run's name is kept as a hash, since there may be very many.
    runs: Vec<u64>,
}

impl Sum {
    fn row(mut self, key: String) -> Row {
        self.runs.sort_unstable();
        self.runs.dedup();
        let Usage { tokens, known_cost, .. } = self.usage;
        Row { key, runs: self.runs.len(), tokens, cost: self.usage.cost(), known_cost }
    }
}

struct Tally {
    by: By,
    sums: BTreeMap<String, Sum>,
    zone: TimeZone,
    /// The day of the last item, which is likely to be that of the next.
    day: (Range<Millis>, String),
}

impl Tally {
    fn add(&mut self, item: Item) {
        if self.by == By::Day && !self.day.0.contains(&item.at) {
            self.day = (units::day_of(item.at, &self.zone), units::zoned(item.at, &self.zone).date().to_string());
        }
        let key = match self.by {
            By::Project => item.project,
            By::Model if item.model.is_empty() => "unknown",
            By::Model => item.model,
            By::Runtime => item.runtime,
            By::Day => &self.day.1,
        };
        let sum = match self.sums.get_mut(key) {
            Some(sum) => sum,
            None => self.sums.entry(key.to_owned()).or_default(),
        };
        sum.usage = sum.usage + item.usage;
        sum.runs.push(BuildHasherDefault::<DefaultHasher>::new().hash_one(item.run));
    }

    fn table(self) -> Table {
        let usage = self.sums.values().map(|sum| sum.usage).sum();
        let total = Sum { usage, runs: self.sums.values().flat_map(|sum| &sum.runs).copied().collect() };
        let mut rows: Vec<Row> = self.sums.into_iter().map(|(key, sum)| sum.row(key)).collect();
        if self.by != By::Day {
            rows.sort_by(|a, b| b.known_cost.total_cmp(&a.known_cost).then(b.tokens.total.cmp(&a.tokens.total)));
        }
        Table { rows, total: total.row("total".into()) }
    }
}

/// Has the ledger take in the stored runs, once. [`sum`] is right without this, and quicker with it.
pub fn import(context: &Context) {
    if context.home.exists() && context.prepare_home().is_ok() {
        let _ = charges::import(&context.home);
    }
}

/// A table for each of `by`, of the attempts that run or that ended at or after `since`. This writes nothing.
pub fn sum<const N: usize>(context: &Context, since: Millis, by: [By; N]) -> Result<[Table; N]> {
    context.check_home()?;
    let (home, zone) = (&context.home, context.time_zone());
    let mut tallies = by.map(|by| Tally { by, sums: BTreeMap::new(), zone: zone.clone(), day: Default::default() });
    let mut add = |item: Item| tallies.iter_mut().filter(|_| item.at >= since).for_each(|tally| tally.add(item));
    let mut counted = HashSet::new();
    for id in charges::unsettled(home)? {
        let run = home.run(&id);
        // The status is read first, so an attempt that ends meanwhile is among the facts.
        let status = charges::brief_status(&run);
        let Some(engine) = charges::load_spender(&run, status.as_ref())? else { continue };
        let running = status.iter().flat_map(charges::in_flight).filter(|it| engine.in_flight().contains_key(&it.job));
        let all: Vec<_> = engine.charges().iter().cloned().chain(running).collect();
        charges::itemise(home, engine.plan(), &all, &mut add);
        counted.insert(id.to_string());
    }
    home.ledger().read(since, |item| {
        if !counted.contains(item.run) {
            add(item);
        }
    })?;
    Ok(tallies.map(Tally::table))
}
