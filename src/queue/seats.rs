//! Who holds which slots, and whether another claim fits beside them. This does no I/O.

use std::collections::{BTreeMap, HashMap};

use super::Turns;
use super::ticket::{Claim, Ticket};
use crate::model::id::RunId;
use crate::model::plan::Ancestor;

pub struct Seats {
    holders: BTreeMap<String, (Ticket, Claim)>,
    pub used: HashMap<String, u32>,
    limits: HashMap<String, Option<u32>>,
}

impl Seats {
    pub fn of(held: impl Iterator<Item = (Claim, Ticket)>) -> Seats {
        let holders: BTreeMap<_, _> = held.map(|(claim, ticket)| (ticket.name.clone(), (ticket, claim))).collect();
        let mut used = HashMap::new();
        for (_, claim) in holders.values() {
            // A borrower whose lender has gone holds the slot itself.
            let is_own = |pool: &&String| claim.borrowed.get(*pool).is_none_or(|lender| !holders.contains_key(lender));
            claim.pools.iter().filter(is_own).for_each(|pool| *used.entry(pool.clone()).or_default() += 1);
        }
        Seats { holders, used, limits: HashMap::new() }
    }

    /// The runs that hold any slot.
    pub fn runs(self) -> Vec<RunId> {
        let mut runs: Vec<RunId> = self.holders.into_values().map(|(ticket, _)| ticket.run).collect();
        runs.sort();
        runs.dedup();
        runs
    }

    /// What `claim` would have to borrow, or `None` if there is no room for it. `limit` gives those that are set.
    pub fn fit(&mut self, claim: &Claim, limit: impl Fn(&str) -> Option<u32>) -> Option<BTreeMap<String, String>> {
        let mut borrowed = BTreeMap::new();
        for pool in &claim.pools {
            let turns = claim.turns.as_ref().filter(|turns| turns.pool == *pool);
            let set = *self.limits.entry(pool.clone()).or_insert_with(|| limit(pool));
            if self.is_full(pool, set.or(turns.map(|turns| self.limit_for(turns))).unwrap_or(0)) {
                // A landing that a check has started may wait for this one's lock, so that check lends to both.
                let landings = self.holders.values().map(|(_, other)| other).filter(|other| other.is_landing);
                let others = landings.filter(|_| claim.is_landing && turns.is_some()).flat_map(|it| &it.ancestors);
                let lender = claim.ancestors.iter().chain(others).find_map(|ancestor| self.lender(ancestor, pool))?;
                borrowed.insert(pool.clone(), lender);
            }
        }
        Some(borrowed)
    }

    pub fn is_full(&self, pool: &str, limit: u32) -> bool {
        limit != 0 && self.used.get(pool).is_some_and(|&used| used >= limit)
    }

    /// The holders of a pool that checks take turns in, each with the limit that it asks for.
    pub fn checks<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = (&'a RunId, u32)> {
        let all = self.holders.values().filter_map(|(ticket, claim)| Some((&ticket.run, claim.turns.as_ref()?)));
        all.filter(move |(_, turns)| turns.pool == pool).map(|(run, turns)| (run, turns.limit))
    }

    /// A check overlaps with no more others than any of them allows.
    pub fn limit_for(&self, turns: &Turns) -> u32 {
        self.checks(&turns.pool).map(|(_, limit)| limit).fold(turns.limit, u32::min)
    }

    fn lender(&self, ancestor: &Ancestor, pool: &String) -> Option<String> {
        let is_theirs = |ticket: &Ticket| {
            ticket.run == ancestor.run && ticket.step().is_none_or(|step| Some(step) == ancestor.step.as_ref())
        };
        let is_lent =
            |ticket: &Ticket| self.holders.values().any(|(_, claim)| claim.borrowed.get(pool) == Some(&ticket.name));
        let mut holders = self.holders.values();
        holders
            .find(|(ticket, claim)| is_theirs(ticket) && claim.pools.contains(pool) && !is_lent(ticket))
            .map(|(ticket, _)| ticket.name.clone())
    }

    pub fn take(&mut self, ticket: Ticket, claim: Claim) {
        for pool in claim.pools.iter().filter(|&pool| !claim.borrowed.contains_key(pool)) {
            *self.used.entry(pool.clone()).or_default() += 1;
        }
        self.holders.insert(ticket.name.clone(), (ticket, claim));
    }
}
