//! `cohort land --batch`: a landing of all of a batch's work that can land.

use super::Options;
use crate::model::batch::BatchRecord;
use crate::model::batch_progress::{TaskProgress, TaskState};
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::work::WorkState;
use crate::ops::Context;
use crate::ops::query::{self, work};
use crate::ops::submit::Submitted;
use crate::store::StoredWork;

/// How many of the tasks that are passed over are named.
const NAMED: usize = 5;

/// Work that is still going is waited for, unless its automatic landing will take it.
pub fn land(context: &Context, batch: &BatchRecord, options: &Options) -> Result<Submitted> {
    let home = &context.home;
    let own_landing = batch.landing.as_ref().map(|id| home.run(id));
    let own_status = own_landing.as_ref().and_then(|landing| landing.status());
    let is_watched = own_status.is_some_and(|status| status.goes_on_by_itself());
    let progress = query::batch::progress(context, batch);
    let stored = batch.works.iter().map(|id| home.work(id)).collect::<Result<Vec<StoredWork>, _>>()?;
    let inspected = work::inspect(context, &stored.iter().collect::<Vec<_>>());

    let mut runs = Vec::new();
    let mut passed_over = Vec::new();
    for (task, found) in progress.tasks.iter().zip(inspected) {
        let Some(state) = found.map(|found| found.status.state) else { continue };
        let can_land = match state {
            _ if state.is_settled() || task.state == TaskState::DoneByHand => continue,
            _ if task.state.is_moving() && is_watched => continue,
            WorkState::Working => task.state.is_moving(),
            _ => matches!(state, WorkState::Ready | WorkState::LeftOut | WorkState::Proposed),
        };
        if can_land {
            runs.push(home.run(task.run()));
        } else {
            passed_over.push(note(task, state));
        }
    }
    if runs.is_empty() {
        let error = Error::new(format!("none of that batch's work is waiting to be landed; {}", progress.line()));
        return Err(error.hint(hint![Verb::Status, " shows what needs you"]));
    }

    let own_plan = own_landing.and_then(|landing| landing.plan_as_submitted().ok());
    let own_branch = own_plan.and_then(|plan| Some(plan.workflow.tasks().first()?.land()?.onto.clone()));
    let options = Options { onto: options.onto.clone().or(own_branch), ..options.clone() };
    let mut submitted = super::land(context, &runs, &options)?;
    let more = passed_over.len().saturating_sub(NAMED);
    submitted.notes.extend(passed_over.into_iter().take(NAMED));
    submitted.notes.extend((more > 0).then(|| format!("passed over {more} more")));
    Ok(submitted)
}

fn note(task: &TaskProgress, state: WorkState) -> String {
    let word = match state {
        WorkState::NeedsReview => TaskState::NeedsReview.word(),
        WorkState::Empty => TaskState::Empty.word(),
        WorkState::Failed if task.state == TaskState::Complete => TaskState::Failed.word(),
        _ => task.state.word(),
    };
    format!("passed over {} ({word}): {}", task.run(), task.name())
}
