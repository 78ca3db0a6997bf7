//! A batch: all the work that was submitted together.

use std::collections::BTreeSet;

use super::work;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::ops::Context;
use crate::store::{RunDir, StoredWork};

/// The head of each piece of work that was submitted together with that of `run`, in the order of their submission.
/// Work that has been landed, applied or dismissed is left out.
pub fn heads(context: &Context, run: &RunDir) -> Result<Vec<RunDir>> {
    let plan = run.plan()?;
    let batch = plan.batch_id();
    let candidates = match &plan.work.batch {
        None => vec![run.work()?],
        Some(_) if plan.workflow.has_trees() => work::open(context)?,
        // Work with no worktree has no mark once it has ended.
        Some(_) => {
            let home = &context.home;
            let plans = home.all_runs()?.into_iter().filter_map(|id| home.run(&id).plan().ok());
            let ids: BTreeSet<RunId> =
                plans.filter(|other| other.batch_id() == batch).map(|other| other.work_id().clone()).collect();
            ids.iter().filter_map(|id| home.work(id).ok()).collect()
        }
    };
    let mut members = Vec::new();
    for stored in candidates.iter().filter(|stored| stored.record.dismissal.is_none()) {
        let Some(head) = stored.head_run() else { continue };
        if let Some(plan) = head.plan().ok().filter(|other| other.batch_id() == batch && !other.is_baseline) {
            members.push((plan.work.first.map_or(plan.submitted, |first| first.submitted), stored, head));
        }
    }
    members.sort_by_key(|(submitted, ..)| *submitted);
    let stored: Vec<&StoredWork> = members.iter().map(|(_, stored, _)| *stored).collect();
    let inspected = members.into_iter().zip(work::inspect(context, &stored));
    let unsettled = inspected.filter(|(_, found)| found.as_ref().is_none_or(|found| !found.status.state.is_settled()));
    Ok(unsettled.map(|((.., head), _)| head).collect())
}
