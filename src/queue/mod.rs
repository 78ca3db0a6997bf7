//! Chooses who is admitted to the pools.
//!
//! A ticket names every pool that its owner needs, and gets all of them or none, so no two can
//! deadlock. A descendant may borrow an ancestor's slot, one borrower at a time, so a tree of runs
//! cannot deadlock on itself.

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde::{Deserialize, Serialize};

use crate::model::id::{RunId, StepId};
use crate::model::plan::{Ancestor, Plan};
use crate::store::{Home, Line, QueueLock, Tickets};

/// The pool that bounds whole runs.
pub const RUNS: &str = "runs";
const RUNS_LIMIT: u32 = 32;

/// Its name is `ORDER_RUN_STEP`, so names sort oldest first.
///
/// A top-level run's ticket has no step and is an empty file. A long line is mostly those, and they
/// need not be read.
#[derive(Clone, Debug)]
pub struct Ticket {
    name: String,
    pub run: RunId,
    /// [`StepId::RUN`] for a nested run's own ticket.
    step: Option<StepId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Claim {
    pools: Vec<String>,
    ancestors: Vec<Ancestor>,
    /// For each pool in which it uses another's slot, that ticket's name.
    borrowed: BTreeMap<String, String>,
}

/// A step that wants slots.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub pools: Vec<String>,
    /// It is running, so it counts as a holder whatever the limit.
    pub running: bool,
}

#[derive(Debug, Default)]
pub struct Admissions {
    pub admitted: Vec<Ticket>,
    /// The holders, if anyone is still waiting. A dead one among them would block the line.
    pub blocking: Vec<RunId>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    /// 0 is no limit.
    pub limit: u32,
    pub in_use: u32,
    pub waiting: u32,
}

impl Ticket {
    fn new(order: u64, run: &RunId, step: Option<StepId>) -> Ticket {
        let name = format!("{order:020}_{run}_{}", step.as_ref().map(StepId::to_string).unwrap_or_default());
        Ticket { name, run: run.clone(), step }
    }

    fn of_run(plan: &Plan) -> Ticket {
        Ticket::new(plan.submitted, &plan.run_id, (!plan.ancestors.is_empty()).then_some(StepId::RUN))
    }

    fn parse(name: String) -> Option<Ticket> {
        let [_, run, step] = name.split('_').collect::<Vec<_>>()[..] else { return None };
        Some(Ticket { run: run.parse().ok()?, step: step.parse().ok(), name })
    }

    /// The step that it is for, unless it is for a whole run.
    pub fn step(&self) -> Option<&StepId> {
        self.step.as_ref().filter(|&step| *step != StepId::RUN)
    }
}

pub struct Queue(Tickets);

impl Queue {
    pub fn of(home: &Home) -> Queue {
        Queue(home.tickets())
    }

    /// Where a run's own ticket is.
    pub fn place(&self, plan: &Plan) -> Option<Line> {
        self.0.find(&Ticket::of_run(plan).name)
    }

    pub fn has_waiters(&self) -> io::Result<bool> {
        self.0.any(Line::Waiting)
    }

    /// Gives a run a ticket in `line`, unless it has one.
    pub fn enter(&self, lock: &QueueLock, plan: &Plan, line: Line) -> io::Result<()> {
        let ticket = Ticket::of_run(plan);
        let claim = Claim { pools: vec![RUNS.into()], ancestors: plan.ancestors.clone(), ..Claim::default() };
        self.place(plan).map_or_else(|| self.write(lock, line, &ticket, &claim), |_| Ok(()))
    }

    /// Removes a run's own ticket.
    pub fn leave(&self, lock: &QueueLock, plan: &Plan) -> io::Result<()> {
        self.place(plan).map_or(Ok(()), |line| self.0.remove(lock, line, &Ticket::of_run(plan).name))
    }

    /// Removes every ticket of a run whose plan is not at hand.
    pub fn evict(&self, lock: &QueueLock, run: &RunId) -> io::Result<()> {
        self.owned_by(run)?.iter().try_for_each(|(line, ticket)| self.0.remove(lock, *line, &ticket.name))
    }

    /// Makes the tickets of a run's steps match `wants`. Stating the whole set each time means that
    /// a supervisor which takes over needs no memory of what the last one held.
    pub fn claim(&self, lock: &QueueLock, plan: &Plan, wants: &BTreeMap<StepId, Want>) -> io::Result<()> {
        let mut missing = wants.clone();
        for (line, ticket) in self.owned_by(&plan.run_id)? {
            let Some(step) = ticket.step() else { continue };
            let fits =
                |want: &Want| want.pools == self.read(line, &ticket).pools && (line == Line::Held || !want.running);
            if missing.get(step).is_some_and(fits) {
                missing.remove(step);
            } else {
                self.0.remove(lock, line, &ticket.name)?;
            }
        }
        for (order, (step, want)) in (runner::now_nanos()..).zip(missing) {
            let claim = Claim { pools: want.pools, ancestors: plan.ancestors.clone(), ..Claim::default() };
            let line = if want.running { Line::Held } else { Line::Waiting };
            self.write(lock, line, &Ticket::new(order, &plan.run_id, Some(step)), &claim)?;
        }
        Ok(())
    }

    /// The steps of a run that hold their slots.
    pub fn held_steps(&self, run: &RunId) -> io::Result<Vec<StepId>> {
        Ok(self
            .line(Line::Held, |name| name.contains(run.as_str()))?
            .iter()
            .filter_map(Ticket::step)
            .cloned()
            .collect())
    }

    /// Admits every waiter that has room, oldest first.
    pub fn admit(&self, lock: &QueueLock) -> io::Result<Admissions> {
        self.choose(|ticket, claim| {
            if !claim.ancestors.is_empty() {
                self.write(lock, Line::Waiting, ticket, claim)?;
            }
            self.0.admit(lock, &ticket.name)
        })
    }

    /// As [`Queue::admit`], after `plan` has joined the line. If it clearly has to wait, nothing has
    /// changed for the others either, and the line is not read.
    pub fn admit_newcomer(&self, lock: &QueueLock, plan: &Plan) -> io::Result<Admissions> {
        let limit = self.limit(RUNS);
        let holders = self.line(Line::Held, |name| limit > 0 && name.ends_with('_'))?;
        match plan.ancestors.is_empty() && limit > 0 && holders.len() >= limit as usize {
            true => Ok(Admissions {
                admitted: Vec::new(),
                blocking: holders.into_iter().map(|ticket| ticket.run).collect(),
            }),
            false => self.admit(lock),
        }
    }

    /// The runs that [`Queue::admit`] would let go ahead. This writes nothing.
    pub fn admissible(&self) -> io::Result<Vec<RunId>> {
        Ok(self.choose(|_, _| Ok(()))?.admitted.into_iter().map(|ticket| ticket.run).collect())
    }

    fn choose(&self, mut grant: impl FnMut(&Ticket, &Claim) -> io::Result<()>) -> io::Result<Admissions> {
        let mut waiting = self.0.names(Line::Waiting)?;
        let mut admissions = Admissions::default();
        if waiting.is_empty() {
            return Ok(admissions);
        }
        waiting.sort_unstable();
        let mut seats = self.seats()?;
        let (mut runs_full, mut blocked) = (false, false);
        for name in waiting {
            if runs_full && name.ends_with('_') {
                continue;
            }
            let Some(ticket) = Ticket::parse(name) else { continue };
            let claim = self.read(Line::Waiting, &ticket);
            let Some(borrowed) = seats.fit(&claim, |pool| self.limit(pool)) else {
                (runs_full, blocked) = (runs_full || ticket.step.is_none(), true);
                continue;
            };
            let claim = Claim { borrowed, ..claim };
            grant(&ticket, &claim)?;
            admissions.admitted.push(ticket.clone());
            seats.take(ticket, claim);
        }
        if blocked {
            admissions.blocking = seats.holders.into_values().map(|(ticket, _)| ticket.run).collect();
            admissions.blocking.sort();
            admissions.blocking.dedup();
        }
        Ok(admissions)
    }

    pub fn limit(&self, pool: &str) -> u32 {
        self.0.limit(pool).unwrap_or(if pool == RUNS { RUNS_LIMIT } else { 0 })
    }

    pub fn set_limit(&self, lock: &QueueLock, pool: &str, limit: u32) -> io::Result<()> {
        self.0.set_limit(lock, pool, limit)
    }

    /// Every pool that has a limit, a holder or a waiter, and those in `also`.
    pub fn pools(&self, also: &[&str]) -> io::Result<Vec<Pool>> {
        let used = self.seats()?.used;
        let named =
            self.0.limited_pools()?.into_iter().chain(also.iter().map(|&name| name.into())).chain(used.keys().cloned());
        let mut waiting: BTreeMap<String, u32> = named.map(|name| (name, 0)).collect();
        for ticket in self.line(Line::Waiting, |_| true)? {
            self.read(Line::Waiting, &ticket).pools.into_iter().for_each(|pool| *waiting.entry(pool).or_default() += 1);
        }
        let pool = |(name, waiting): (String, u32)| Pool {
            limit: self.limit(&name),
            in_use: used.get(&name).copied().unwrap_or(0),
            waiting,
            name,
        };
        Ok(waiting.into_iter().map(pool).collect())
    }

    fn seats(&self) -> io::Result<Seats> {
        let held = self.line(Line::Held, |_| true)?.into_iter();
        let mut seats = Seats {
            holders: held
                .map(|ticket| (ticket.name.clone(), (ticket.clone(), self.read(Line::Held, &ticket))))
                .collect(),
            ..Seats::default()
        };
        for (_, claim) in seats.holders.values() {
            // A borrower whose lender has gone holds the slot itself.
            let own = claim
                .pools
                .iter()
                .filter(|&pool| claim.borrowed.get(pool).is_none_or(|lender| !seats.holders.contains_key(lender)));
            own.for_each(|pool| *seats.used.entry(pool.clone()).or_default() += 1);
        }
        Ok(seats)
    }

    fn line(&self, line: Line, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Ticket>> {
        Ok(self.0.names(line)?.into_iter().filter(|name| wanted(name)).filter_map(Ticket::parse).collect())
    }

    fn owned_by(&self, run: &RunId) -> io::Result<Vec<(Line, Ticket)>> {
        let mark = format!("_{run}_");
        let of = |line| {
            Ok::<_, io::Error>(
                self.line(line, |name| name.contains(&mark))?.into_iter().map(move |ticket| (line, ticket)),
            )
        };
        Ok(of(Line::Held)?.chain(of(Line::Waiting)?).collect())
    }

    fn read(&self, line: Line, ticket: &Ticket) -> Claim {
        match ticket.step {
            None => Claim { pools: vec![RUNS.into()], ..Claim::default() },
            Some(_) => serde_json::from_slice(&self.0.read(line, &ticket.name)).unwrap_or_default(),
        }
    }

    fn write(&self, lock: &QueueLock, line: Line, ticket: &Ticket, claim: &Claim) -> io::Result<()> {
        let body = if ticket.step.is_none() { Vec::new() } else { serde_json::to_vec(claim)? };
        self.0.write(lock, line, &ticket.name, &body)
    }
}

/// Who holds what.
#[derive(Default)]
struct Seats {
    holders: BTreeMap<String, (Ticket, Claim)>,
    used: HashMap<String, u32>,
    limits: HashMap<String, u32>,
}

impl Seats {
    /// What `claim` would have to borrow, or `None` if there is no room for it.
    fn fit(&mut self, claim: &Claim, limit: impl Fn(&str) -> u32) -> Option<BTreeMap<String, String>> {
        let mut borrowed = BTreeMap::new();
        for pool in &claim.pools {
            let limit = *self.limits.entry(pool.clone()).or_insert_with(|| limit(pool));
            if limit != 0 && self.used.get(pool).is_some_and(|&used| used >= limit) {
                borrowed.insert(pool.clone(), claim.ancestors.iter().find_map(|ancestor| self.lender(ancestor, pool))?);
            }
        }
        Some(borrowed)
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

    fn take(&mut self, ticket: Ticket, claim: Claim) {
        for pool in claim.pools.iter().filter(|&pool| !claim.borrowed.contains_key(pool)) {
            *self.used.entry(pool.clone()).or_default() += 1;
        }
        self.holders.insert(ticket.name.clone(), (ticket, claim));
    }
}
