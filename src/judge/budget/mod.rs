//! How a cap is shared out among the agents that work under it at once.
//!
//! An agent's share is what it has reported, and a reservation for the replies that it has made since. A reservation
//! grows with each such reply, so no part of a cap is set aside for work that may never be done. Once the reservations
//! no longer fit, their agents are stopped, which makes them report. They go on if the cap then has room.

#[cfg(test)]
mod properties;

use crate::model::fact::Activity;
use crate::model::id::RunId;
use crate::model::outcome::{Cap, Fault};
use crate::model::total_cap::TotalCap;
use crate::model::usage::{Amount, Budget, DailyCap, Price, Usage};
use crate::model::{Millis, units};

/// A cap looks for attempts from this long before it began, since a clock can be set back.
pub const CLOCK_SLACK: Millis = 24 * 3_600_000;

/// What a reply is taken to use until its step has reported any.
const DEAR_REPLY: Amount = Amount { cost: 0.5, tokens: 200_000 };

/// The runs that share a cap.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// This run, and all below it.
    Tree(RunId),
    Total(TotalCap),
    Day,
}

/// A cap, and what counts against it.
#[derive(Clone, Debug)]
pub struct Tally {
    pub scope: Scope,
    pub budget: Budget,
    pub spent: Usage,
    pub reserved: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Open,
    /// The reservations do not fit. Their agents must report, and no agent starts until they have.
    Overbooked,
    /// Nothing is left, so no agent starts. Those at work may have made their last reply.
    Reached,
    /// The agents at work are stopped too.
    Passed,
}

impl Scope {
    /// Whether passing its cap pauses a run that has no agent to stop.
    pub fn pauses_commands(&self) -> bool {
        match self {
            Scope::Tree(_) => true,
            Scope::Total(_) | Scope::Day => false,
        }
    }

    /// What `run` calls its cap.
    pub fn name(&self, run: &RunId) -> String {
        match self {
            Scope::Tree(owner) if owner == run => "the cap".into(),
            Scope::Tree(owner) => format!("the cap of the run {owner} above it"),
            Scope::Total(cap) => cap.name(),
            Scope::Day => DailyCap::NAME.into(),
        }
    }
}

impl Tally {
    fn counted(&self) -> Amount {
        self.spent.known() + self.spent.estimate
    }

    pub fn standing(&self) -> Standing {
        let Budget { max_cost, max_tokens } = self.budget;
        let passes =
            |it: Amount| max_cost.is_some_and(|cap| it.cost > cap) || max_tokens.is_some_and(|cap| it.tokens > cap);
        let counted = self.counted();
        if passes(counted) {
            Standing::Passed
        } else if passes(counted + self.reserved) {
            Standing::Overbooked
        } else if max_cost == Some(counted.cost) || max_tokens == Some(counted.tokens) {
            Standing::Reached
        } else {
            Standing::Open
        }
    }

    /// Whether the agent that has `reserved` this must be stopped, so that it reports.
    pub fn calls_in(&self, reserved: Amount) -> bool {
        let Budget { max_cost, max_tokens } = self.budget;
        let counts = max_cost.is_some() && reserved.cost > 0.0 || max_tokens.is_some() && reserved.tokens > 0;
        counts && self.standing() == Standing::Overbooked
    }

    pub fn cost_left(&self) -> Option<f64> {
        Some(self.budget.max_cost? - self.counted().cost)
    }

    /// What `run` pauses with, once the cap is reached or passed.
    pub fn fault(&self, run: &RunId) -> Fault {
        let Amount { cost, tokens } = self.counted();
        let extent = if self.standing() == Standing::Passed { "past" } else { "which is all of" };
        let whose = match &self.scope {
            Scope::Tree(owner) if owner != run => format!(" of the run {owner} above it"),
            Scope::Tree(_) | Scope::Total(_) | Scope::Day => String::new(),
        };
        let (cap, mut error) = match (&self.scope, self.budget.max_cost.filter(|&most| cost >= most)) {
            (Scope::Day, Some(most)) => {
                let spent = units::cost(Some(cost));
                (Cap::Daily, format!("all runs have spent {spent} today, and {} is ${most}", DailyCap::NAME))
            }
            (Scope::Total(cap), Some(most)) => {
                (Cap::Total, format!("{} spent in all, {extent} {}, ${most}", units::cost(Some(cost)), cap.name()))
            }
            (Scope::Tree(_), Some(most)) => (Cap::Cost, format!("${cost} spent, {extent} the cap of ${most}{whose}")),
            (_, None) => {
                let most = self.budget.max_tokens.unwrap_or_default();
                (Cap::Tokens, format!("{tokens} tokens used, {extent} the cap of {most}{whose}"))
            }
        };
        let estimate = match self.spent.estimate {
            Amount { tokens: tokens @ 1.., .. } if cap == Cap::Tokens => Some(tokens.to_string()),
            Amount { cost, .. } => (cap != Cap::Tokens && cost > 0.0).then(|| units::cost(Some(cost))),
        };
        error.extend(estimate.map(|it| format!("; {it} of that is an estimate for replies that were never reported")));
        Fault::past_cap(cap, error)
    }
}

/// What a step's attempts have reported, by which its further replies are estimated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Basis {
    used: Amount,
    replies: u32,
}

impl Basis {
    pub fn of<'a>(attempts: impl IntoIterator<Item = &'a Activity>) -> Basis {
        let mut basis = Basis::default();
        for attempt in attempts.into_iter().filter(|attempt| attempt.turns > attempt.unreported) {
            basis.used = basis.used + attempt.usage.known();
            basis.replies = basis.replies.saturating_add(attempt.turns - attempt.unreported);
        }
        basis
    }

    /// An upper estimate for `count` further replies. Each reply sends the conversation again, so it is taken to cost
    /// in proportion to its place there.
    fn estimate(&self, count: u32) -> Amount {
        let (known, count) = (f64::from(self.replies), f64::from(count));
        let scale = |used: f64, otherwise: f64| match used > 0.0 {
            true => used * count * (2.0 * known + count + 1.0) / (known * (known + 1.0)),
            false => otherwise * count,
        };
        Amount {
            cost: scale(self.used.cost, DEAR_REPLY.cost),
            tokens: scale(self.used.tokens as f64, DEAR_REPLY.tokens as f64).ceil() as u64,
        }
    }

    /// What an agent at work reserves. Its first unreported reply is one of the two by which it may pass a cap, so
    /// that every attempt gets somewhere.
    pub fn reservation(&self, unreported: u32) -> Amount {
        if unreported > 1 { self.estimate(unreported) } else { Amount::default() }
    }

    /// What counts as spent for an attempt that has ended with replies that it will never report.
    pub fn write_off(&self, attempt: &Activity) -> Amount {
        // With nothing to go by, one lost reply would be charged at many times its likely cost.
        let is_guess = self.replies == 0 && !attempt.usage.lacks_price;
        if is_guess { self.reservation(attempt.unreported) } else { self.estimate(attempt.unreported) }
    }
}

/// How a cap counts `usage`, whose model has this `price` now.
pub fn repriced(usage: Usage, price: Option<&Price>) -> Usage {
    match price.filter(|_| usage.unpriced) {
        None => usage,
        Some(price) => Usage {
            known_cost: usage.known_cost.max(price.of(usage.tokens)),
            estimate: Amount { cost: if price.is_free() { 0.0 } else { usage.estimate.cost }, ..usage.estimate },
            ..usage
        },
    }
}
