//! Chooses who is admitted to the pools.
//!
//! A ticket names every pool that its owner needs, and gets all of them or none, so no two can
//! deadlock. A descendant may borrow an ancestor's slot, one borrower at a time, so a tree of runs
//! cannot deadlock on itself.

mod seats;
mod ticket;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

pub use self::ticket::Ticket;
pub use self::turns::Turns;

use self::seats::Seats;
use self::ticket::Claim;
use crate::model::id::{RunId, StepId};
use crate::model::plan::Plan;
use crate::model::pool::RUNS;
use crate::store::{Home, Line, QueueLock, Tickets};

const RUNS_LIMIT: u32 = 32;

/// A step that wants slots.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub pools: Vec<String>,
    /// Present if it needs a turn. That pool is among `pools`.
    pub turns: Option<Turns>,
    /// It is running, so it counts as a holder whatever the limit.
    pub running: bool,
}

#[derive(Debug, Default)]
pub struct Admissions {
    pub admitted: Vec<RunId>,
    /// The holders, if anyone is still waiting. A dead one among them would block the line.
    pub blocking: Vec<RunId>,
    /// The runs whose checks still wait. Their statuses name the holders, which may have changed.
    pub awaiting_turns: BTreeSet<RunId>,
}

/// What one pass over some waiters came to.
#[derive(Default)]
struct Choice {
    granted: Vec<(Ticket, Claim)>,
    /// These two are as in [`Admissions`].
    blocking: Vec<RunId>,
    awaiting_turns: BTreeSet<RunId>,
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

pub struct Queue {
    tickets: Tickets,
}

impl Queue {
    pub fn of(home: &Home) -> Queue {
        Queue { tickets: home.tickets() }
    }

    /// Where a run's own ticket is.
    pub fn place(&self, plan: &Plan) -> Option<Line> {
        self.tickets.find(&Ticket::of_run(plan).name)
    }

    pub fn has_waiters(&self) -> io::Result<bool> {
        self.tickets.any(Line::Waiting)
    }

    /// Gives a run a ticket in `line`, unless it has one.
    pub fn enter(&self, lock: &QueueLock, plan: &Plan, line: Line) -> io::Result<()> {
        let ticket = Ticket::of_run(plan);
        let claim = Claim::of(plan, vec![RUNS.into()]);
        self.place(plan).map_or_else(|| self.write(lock, line, &ticket, &claim), |_| Ok(()))
    }

    /// Puts a new run in line, which was submitted with the run of `like`.
    pub fn line_up(&self, lock: &QueueLock, ticket: &Ticket, like: &Plan) -> io::Result<()> {
        let claim = Claim { pools: vec![RUNS.into()], ancestors: like.ancestors.clone(), ..Claim::default() };
        self.write(lock, Line::Waiting, ticket, &claim)
    }

    /// Removes a run's own ticket.
    pub fn leave(&self, lock: &QueueLock, plan: &Plan) -> io::Result<()> {
        self.place(plan).map_or(Ok(()), |line| self.tickets.remove(lock, line, &Ticket::of_run(plan).name))
    }

    /// Removes every ticket of a run whose plan is not at hand.
    pub fn evict(&self, lock: &QueueLock, run: &RunId) -> io::Result<()> {
        self.owned_by(run)?.iter().try_for_each(|(line, ticket)| self.tickets.remove(lock, *line, &ticket.name))
    }

    /// Makes the tickets of a run's steps match `wants`. Stating the whole set each time means that
    /// a supervisor which takes over needs no memory of what the last one held.
    pub fn claim(&self, lock: &QueueLock, plan: &Plan, wants: &BTreeMap<StepId, Want>) -> io::Result<()> {
        let mut missing = wants.clone();
        // A step that goes from its work to its check, or back, keeps its place in line.
        let mut places = BTreeMap::new();
        for (line, ticket) in self.owned_by(&plan.run_id)? {
            let Some(step) = ticket.step() else { continue };
            let fits =
                |want: &Want| want.pools == self.read(line, &ticket).pools && (line == Line::Held || !want.running);
            if missing.get(step).is_some_and(fits) {
                missing.remove(step);
            } else {
                places.extend(ticket.order().map(|order| (step.clone(), order)));
                self.tickets.remove(lock, line, &ticket.name)?;
            }
        }
        for (order, (step, want)) in (runner::now_nanos()..).zip(missing) {
            let order = places.get(&step).copied().unwrap_or(order);
            let claim = Claim { turns: want.turns, ..Claim::of(plan, want.pools) };
            let line = if want.running { Line::Held } else { Line::Waiting };
            self.write(lock, line, &Ticket::new(order, &plan.run_id, Some(step)), &claim)?;
        }
        Ok(())
    }

    /// The runs that hold any slot.
    pub fn holders(&self) -> io::Result<BTreeSet<RunId>> {
        Ok(self.line(Line::Held, |_| true)?.into_iter().map(|ticket| ticket.run).collect())
    }

    /// The runs that have the turns, unless one of those is free.
    pub fn holders_of_all(&self, turns: &Turns) -> io::Result<Vec<RunId>> {
        let seats = self.seats()?;
        if !seats.is_full(&turns.pool, self.tickets.limit(&turns.pool).unwrap_or_else(|| seats.limit_for(turns))) {
            return Ok(Vec::new());
        }
        let holders: BTreeSet<&RunId> = seats.checks(&turns.pool).map(|(run, _)| run).collect();
        Ok(holders.into_iter().cloned().collect())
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
        let choice = self.choose()?;
        choice.granted.iter().try_for_each(|(ticket, claim)| self.grant(lock, ticket, claim))?;
        let admitted = choice.granted.into_iter().map(|(ticket, _)| ticket.run).collect();
        Ok(Admissions { admitted, blocking: choice.blocking, awaiting_turns: choice.awaiting_turns })
    }

    /// Gives a new run its ticket, and admits as [`Queue::admit`] does. If it clearly has to wait, or
    /// clearly need not, nothing has changed for the others, and the line is not read.
    pub fn join(&self, lock: &QueueLock, plan: &Plan) -> io::Result<Admissions> {
        let limit = self.limit(RUNS) as usize;
        let mut holders = if limit == 0 { Vec::new() } else { self.line(Line::Held, |_| true)? };
        holders.retain(|ticket| ticket.is_top() || ticket.is_nested());
        if (limit == 0 || holders.len() < limit) && !self.has_waiters()? {
            return self.enter(lock, plan, Line::Held).map(|()| Admissions::default());
        }
        self.enter(lock, plan, Line::Waiting)?;
        // A nested run may be using a borrowed slot, or find one to borrow.
        holders.retain(Ticket::is_top);
        if limit == 0 || holders.len() < limit || !plan.ancestors.is_empty() {
            return self.admit(lock);
        }
        Ok(Admissions { blocking: holders.into_iter().map(|ticket| ticket.run).collect(), ..Admissions::default() })
    }

    /// The runs that [`Queue::admit`] would let go ahead. This writes nothing.
    pub fn admissible(&self) -> io::Result<Vec<RunId>> {
        Ok(self.choose()?.granted.into_iter().map(|(ticket, _)| ticket.run).collect())
    }

    /// Decides among the waiters, oldest first. This writes nothing.
    fn choose(&self) -> io::Result<Choice> {
        let (mut choice, mut names) = (Choice::default(), self.tickets.names(Line::Waiting)?);
        names.sort_unstable();
        if names.is_empty() {
            return Ok(choice);
        }
        // Once a top-level run finds no room, none behind it would.
        let (mut seats, mut blocked, mut runs_full) = (self.seats()?, false, false);
        for name in names {
            if runs_full && Ticket::names_top(&name) {
                continue;
            }
            let Some(ticket) = Ticket::parse(name) else { continue };
            let claim = self.read(Line::Waiting, &ticket);
            let Some(borrowed) = seats.fit(&claim, |pool| self.known_limit(pool)) else {
                choice.awaiting_turns.extend(claim.turns.map(|_| ticket.run.clone()));
                runs_full |= ticket.is_top();
                blocked = true;
                continue;
            };
            let claim = Claim { borrowed, ..claim };
            choice.granted.push((ticket.clone(), claim.clone()));
            seats.take(ticket, claim);
        }
        if blocked {
            choice.blocking = seats.runs();
        }
        Ok(choice)
    }

    fn grant(&self, lock: &QueueLock, ticket: &Ticket, claim: &Claim) -> io::Result<()> {
        if !claim.ancestors.is_empty() {
            self.write(lock, Line::Waiting, ticket, claim)?;
        }
        self.tickets.admit(lock, &ticket.name)
    }

    pub fn limit(&self, pool: &str) -> u32 {
        self.known_limit(pool).unwrap_or(0)
    }

    fn known_limit(&self, pool: &str) -> Option<u32> {
        self.tickets.limit(pool).or((pool == RUNS).then_some(RUNS_LIMIT))
    }

    pub fn set_limit(&self, lock: &QueueLock, pool: &str, limit: u32) -> io::Result<()> {
        self.tickets.set_limit(lock, pool, limit)
    }

    /// Every pool that has a limit, a holder or a waiter, and those in `also`.
    pub fn pools(&self, also: &[&str]) -> io::Result<Vec<Pool>> {
        let seats = self.seats()?;
        let used = &seats.used;
        let named = self
            .tickets
            .limited_pools()?
            .into_iter()
            .chain(also.iter().map(|&name| name.into()))
            .chain(used.keys().cloned());
        let mut waiting: BTreeMap<String, u32> = named.map(|name| (name, 0)).collect();
        for ticket in self.line(Line::Waiting, |_| true)? {
            self.read(Line::Waiting, &ticket).pools.into_iter().for_each(|pool| *waiting.entry(pool).or_default() += 1);
        }
        let pool = |(name, waiting): (String, u32)| Pool {
            limit: self.known_limit(&name).or(seats.checks(&name).map(|(_, limit)| limit).min()).unwrap_or(0),
            in_use: used.get(&name).copied().unwrap_or(0),
            waiting,
            name,
        };
        Ok(waiting.into_iter().map(pool).collect())
    }

    fn seats(&self) -> io::Result<Seats> {
        let held = self.line(Line::Held, |_| true)?.into_iter();
        Ok(Seats::of(held.map(|ticket| (self.read(Line::Held, &ticket), ticket))))
    }

    fn line(&self, line: Line, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Ticket>> {
        Ok(self.tickets.names(line)?.into_iter().filter(|name| wanted(name)).filter_map(Ticket::parse).collect())
    }

    fn owned_by(&self, run: &RunId) -> io::Result<Vec<(Line, Ticket)>> {
        let (mark, mut owned) = (format!("_{run}_"), Vec::new());
        for line in [Line::Held, Line::Waiting] {
            owned.extend(self.line(line, |name| name.contains(&mark))?.into_iter().map(|ticket| (line, ticket)));
        }
        Ok(owned)
    }

    fn read(&self, line: Line, ticket: &Ticket) -> Claim {
        match ticket.is_top() {
            true => Claim { pools: vec![RUNS.into()], ..Claim::default() },
            false => serde_json::from_slice(&self.tickets.read(line, &ticket.name)).unwrap_or_default(),
        }
    }

    fn write(&self, lock: &QueueLock, line: Line, ticket: &Ticket, claim: &Claim) -> io::Result<()> {
        let body = if ticket.is_top() { Vec::new() } else { serde_json::to_vec(claim)? };
        self.tickets.write(lock, line, &ticket.name, &body)
    }
}
