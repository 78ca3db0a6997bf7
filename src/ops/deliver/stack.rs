//! The runs whose changes a branch of stacked work holds.

use crate::model::error::Result;
use crate::model::span;
use crate::model::work::{Concern, StackedRun, Work};
use crate::ops::Context;
use crate::ops::query::work;
use crate::store::RunDir;

/// `run` and the runs that it is stacked on, lowest first.
pub fn up_to(context: &Context, run: &RunDir) -> Result<Vec<StackedRun>> {
    let engine = run.load()?;
    let plan = engine.plan();
    let mut stack = below(context, &plan.work)?;
    stack.push(StackedRun {
        work: plan.work_id().clone(),
        run: run.id().clone(),
        submitted: plan.work.first.as_ref().map_or(plan.submitted, |first| first.submitted),
        branch: plan.work.branch.clone(),
        base: plan.worktrees.as_ref().map(|trees| trees.base.clone()).unwrap_or_default(),
        ends: span::ends(&engine.complete_units()),
        concerns: work::own_concerns(context, run)?,
        commits: None,
    });
    Ok(stack)
}

/// A plan of an earlier release names only the work below it.
fn below(context: &Context, work: &Work) -> Result<Vec<StackedRun>> {
    match work.stacked_on.first() {
        Some(id) if work.below.is_empty() => {
            let head = context.home.work(id).ok().and_then(|work| work.head_run()).filter(RunDir::exists);
            head.map_or(Ok(Vec::new()), |head| up_to(context, &head))
        }
        Some(_) | None => Ok(work.below.clone()),
    }
}

/// The concerns of the runs below `work`, less those that a person has approved since.
pub fn concerns_below(context: &Context, work: &Work) -> Result<Vec<Concern>> {
    let mut open = Vec::new();
    for StackedRun { work, run, ends, concerns, .. } in below(context, work)? {
        let is_approved = context.home.work(&work).is_ok_and(|work| work.record.is_approved(&run, &ends));
        for concern in concerns.into_iter().filter(|concern| !(is_approved && concern.needs_review())) {
            open.push(Concern { text: format!("the run {run} below it: {}", concern.text), ..concern });
        }
    }
    Ok(open)
}
