//! A waiter's or holder's ticket: whose it is, by its name, and what it claims, by its contents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Turns;
use crate::model::id::{RunId, StepId};
use crate::model::plan::{Ancestor, Plan};

/// Its name is `ORDER_RUN_STEP`, so names sort oldest first.
///
/// A top-level run's ticket has no step and is an empty file. A long line is mostly those, and they
/// need not be read.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub(super) name: String,
    pub run: RunId,
    /// [`StepId::RUN`] for a nested run's own ticket.
    step: Option<StepId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Claim {
    pub pools: Vec<String>,
    pub ancestors: Vec<Ancestor>,
    /// For each pool in which it uses another's slot, that ticket's name.
    pub borrowed: BTreeMap<String, String>,
    /// Present for a check in a worktree. That pool is among `pools`.
    #[serde(default)]
    pub turns: Option<Turns>,
    #[serde(default)]
    pub is_landing: bool,
}

impl Claim {
    pub fn of(plan: &Plan, pools: Vec<String>) -> Claim {
        Claim { pools, ancestors: plan.ancestors.clone(), is_landing: plan.workflow.is_landing(), ..Claim::default() }
    }
}

impl Ticket {
    pub(super) fn new(order: u64, run: &RunId, step: Option<StepId>) -> Ticket {
        let name = format!("{order:020}_{run}_{}", step.as_ref().map(StepId::to_string).unwrap_or_default());
        Ticket { name, run: run.clone(), step }
    }

    pub fn of_run(plan: &Plan) -> Ticket {
        Ticket::new(plan.submitted, &plan.run_id, (!plan.ancestors.is_empty()).then_some(StepId::RUN))
    }

    pub(super) fn parse(name: String) -> Option<Ticket> {
        let [_, run, step] = name.split('_').collect::<Vec<_>>()[..] else { return None };
        Some(Ticket { run: run.parse().ok()?, step: step.parse().ok(), name })
    }

    /// Its place in line.
    pub(super) fn order(&self) -> Option<u64> {
        self.name.split('_').next()?.parse().ok()
    }

    /// Whether it is a top-level run's own.
    pub fn is_top(&self) -> bool {
        Ticket::names_top(&self.name)
    }

    /// As [`Ticket::is_top`], for a name that has not been parsed.
    pub fn names_top(name: &str) -> bool {
        name.ends_with('_')
    }

    /// Whether it is a nested run's own.
    pub fn is_nested(&self) -> bool {
        self.step == Some(StepId::RUN)
    }

    /// The step that it is for, unless it is for a whole run.
    pub fn step(&self) -> Option<&StepId> {
        self.step.as_ref().filter(|&step| *step != StepId::RUN)
    }
}
