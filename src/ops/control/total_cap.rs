//! Raises a cap of `--total-cost`, and finds the runs that it has paused.

use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::option::SpecOption;
use crate::model::outcome::{Cap, State};
use crate::model::total_cap::{Allowance, TotalCap};
use crate::ops::Context;
use crate::store::{Home, RunDir};

/// Sets the cap that `run` is under to `max_cost`, and returns the runs that wait for that.
pub fn raise(context: &Context, run: &RunDir, max_cost: f64) -> Result<Vec<RunDir>> {
    let home = &context.home;
    if max_cost < 0.0 {
        return Err(Error::new("a total cap cannot be negative"));
    }
    let Some(cap) = run.plan_as_submitted()?.work.total_caps.pop() else {
        return Err(Error::new("that batch has no total cap").hint(hint!["leave out ", SpecOption::TotalCost]));
    };
    let lock = home.lock_queue()?;
    home.set_allowance(&lock, &cap, Allowance { max_cost, ..home.allowance(&cap) })?;
    drop(lock);
    paused_by(home, &cap)
}

/// Oldest first. Work that a person has given up, or done themselves, is left out.
pub fn paused_by(home: &Home, cap: &TotalCap) -> Result<Vec<RunDir>> {
    let mut paused = Vec::new();
    for run in home.active()?.iter().map(|id| home.run(id)) {
        if run.status().is_some_and(|status| status.state == State::Paused && status.cause.cap == Some(Cap::Total))
            && let Ok(plan) = run.plan_as_submitted()
            && plan.work.total_caps.contains(cap)
            && is_wanted(&run)
        {
            paused.push((plan.submitted, run));
        }
    }
    paused.sort_by_key(|(submitted, _)| *submitted);
    Ok(paused.into_iter().map(|(_, run)| run).collect())
}

pub fn is_wanted(run: &RunDir) -> bool {
    run.work().is_ok_and(|work| work.record.dismissal.is_none() && work.record.replacement.is_none())
}
