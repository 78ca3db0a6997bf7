//! Chooses who is admitted to the pools.
//!
//! A ticket names every pool that its owner needs, and gets all of them or none, so no two can
//! deadlock. A descendant may borrow an ancestor's slot, one borrower at a time, so a tree of runs
//! cannot deadlock on itself.

mod seats;
mod ticket;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

pub use self::ticket::Ticket;

use self::seats::Seats;
use self::ticket::Claim;
use crate::model::id::{RunId, StepId};
use crate::model::plan::Plan;
use crate::model::pool::RUNS;
use crate::store::{Front, Home, Line, QueueLock, Tickets};

const RUNS_LIMIT: u32 = 32;
/// How many top-level runs of a long line are noted, so that it is read once for that many and not for each.
const FRONT: usize = 128;

/// A step that wants slots.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub pools: Vec<String>,
    /// It is running, so it counts as a holder whatever the limit.
    pub running: bool,
}

#[derive(Debug, Default)]
pub struct Admissions {
    pub admitted: Vec<RunId>,
    /// The holders, if anyone is still waiting. A dead one among them would block the line.
    pub blocking: Vec<RunId>,
}

/// What one pass over some waiters came to.
#[derive(Default)]
struct Choice {
    granted: Vec<(Ticket, Claim)>,
    /// As in [`Admissions`].
    blocking: Vec<RunId>,
    /// A top-level run found no room, so none behind it would.
    runs_full: bool,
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
    /// It names the oldest top-level runs that wait, and every waiter of another kind.
    front: Front,
}

impl Queue {
    pub fn of(home: &Home) -> Queue {
        Queue { tickets: home.tickets(), front: home.front() }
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
        let claim = Claim { pools: vec![RUNS.into()], ancestors: plan.ancestors.clone(), ..Claim::default() };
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
        self.owned_by(run, self.waiting()?)?
            .iter()
            .try_for_each(|(line, ticket)| self.tickets.remove(lock, *line, &ticket.name))
    }

    /// Makes the tickets of a run's steps match `wants`. Stating the whole set each time means that
    /// a supervisor which takes over needs no memory of what the last one held.
    pub fn claim(&self, lock: &QueueLock, plan: &Plan, wants: &BTreeMap<StepId, Want>) -> io::Result<()> {
        let mut missing = wants.clone();
        let waiting = self.front.read(lock).map_or_else(|| self.waiting(), Ok)?;
        for (line, ticket) in self.owned_by(&plan.run_id, waiting)? {
            let Some(step) = ticket.step() else { continue };
            let fits =
                |want: &Want| want.pools == self.read(line, &ticket).pools && (line == Line::Held || !want.running);
            if missing.get(step).is_some_and(fits) {
                missing.remove(step);
            } else {
                self.tickets.remove(lock, line, &ticket.name)?;
            }
        }
        for (order, (step, want)) in (runner::now_nanos()..).zip(missing) {
            let claim = Claim { pools: want.pools, ancestors: plan.ancestors.clone(), ..Claim::default() };
            let line = if want.running { Line::Held } else { Line::Waiting };
            self.write(lock, line, &Ticket::new(order, &plan.run_id, Some(step)), &claim)?;
        }
        Ok(())
    }

    /// The runs that hold any slot.
    pub fn holders(&self) -> io::Result<BTreeSet<RunId>> {
        Ok(self.line(Line::Held, |_| true)?.into_iter().map(|ticket| ticket.run).collect())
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
        let mut choice = self.choose(&self.front.read(lock).unwrap_or_default())?;
        // The note leaves out only newer top-level runs. If one that it names has to wait, so have they.
        if !choice.runs_full {
            let waiting = self.waiting()?;
            choice = self.choose(&waiting)?;
            if choice.runs_full {
                let (top, others): (Vec<&str>, Vec<&str>) =
                    waiting.iter().map(String::as_str).partition(|name| Ticket::names_top(name));
                self.front.replace(lock, &[&top[..top.len().min(FRONT)], &others].concat());
            }
        }
        choice.granted.iter().try_for_each(|(ticket, claim)| self.grant(lock, ticket, claim))?;
        let admitted = choice.granted.into_iter().map(|(ticket, _)| ticket.run).collect();
        Ok(Admissions { admitted, blocking: choice.blocking })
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
        Ok(self.choose(&self.waiting()?)?.granted.into_iter().map(|(ticket, _)| ticket.run).collect())
    }

    /// The names of the waiting tickets, oldest first.
    fn waiting(&self) -> io::Result<BTreeSet<String>> {
        self.tickets.names(Line::Waiting).map(BTreeSet::from_iter)
    }

    /// Decides among those of `names` that are waiting. This writes nothing.
    fn choose(&self, names: &BTreeSet<String>) -> io::Result<Choice> {
        let mut choice = Choice::default();
        if names.is_empty() {
            return Ok(choice);
        }
        let (mut seats, mut blocked) = (self.seats()?, false);
        for name in names {
            if choice.runs_full && Ticket::names_top(name) {
                continue;
            }
            let Some(ticket) = self.waiter(name) else { continue };
            let claim = self.read(Line::Waiting, &ticket);
            let Some(borrowed) = seats.fit(&claim, |pool| self.limit(pool)) else {
                choice.runs_full |= ticket.is_top();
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

    fn waiter(&self, name: &str) -> Option<Ticket> {
        self.tickets.has(Line::Waiting, name).then(|| Ticket::parse(name.into()))?
    }

    fn grant(&self, lock: &QueueLock, ticket: &Ticket, claim: &Claim) -> io::Result<()> {
        if !claim.ancestors.is_empty() {
            self.write(lock, Line::Waiting, ticket, claim)?;
        }
        self.tickets.admit(lock, &ticket.name)
    }

    pub fn limit(&self, pool: &str) -> u32 {
        self.tickets.limit(pool).unwrap_or(if pool == RUNS { RUNS_LIMIT } else { 0 })
    }

    pub fn set_limit(&self, lock: &QueueLock, pool: &str, limit: u32) -> io::Result<()> {
        self.tickets.set_limit(lock, pool, limit)
    }

    /// Every pool that has a limit, a holder or a waiter, and those in `also`.
    pub fn pools(&self, also: &[&str]) -> io::Result<Vec<Pool>> {
        let used = self.seats()?.used;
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
            limit: self.limit(&name),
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

    /// A run's tickets, among the held and those of `waiting`.
    fn owned_by(&self, run: &RunId, waiting: BTreeSet<String>) -> io::Result<Vec<(Line, Ticket)>> {
        let mark = format!("_{run}_");
        let held = self.line(Line::Held, |name| name.contains(&mark))?.into_iter().map(|ticket| (Line::Held, ticket));
        let waiting = waiting.iter().filter(|name| name.contains(&mark)).filter_map(|name| self.waiter(name));
        Ok(held.chain(waiting.map(|ticket| (Line::Waiting, ticket))).collect())
    }

    fn read(&self, line: Line, ticket: &Ticket) -> Claim {
        match ticket.is_top() {
            true => Claim { pools: vec![RUNS.into()], ..Claim::default() },
            false => serde_json::from_slice(&self.tickets.read(line, &ticket.name)).unwrap_or_default(),
        }
    }

    fn write(&self, lock: &QueueLock, line: Line, ticket: &Ticket, claim: &Claim) -> io::Result<()> {
        // A run that is resumed, or has waited for another, goes back to its old place.
        let is_behind = |name: &String| Ticket::names_top(name) && *name > ticket.name;
        if line == Line::Waiting && (!ticket.is_top() || self.front.read(lock).iter().flatten().any(is_behind)) {
            self.front.add(lock, &ticket.name)?;
        }
        let body = if ticket.is_top() { Vec::new() } else { serde_json::to_vec(claim)? };
        self.tickets.write(lock, line, &ticket.name, &body)
    }
}
