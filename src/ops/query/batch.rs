//! A batch: all the work that was submitted together.

use std::collections::{BTreeMap, HashSet};

use super::work;
use crate::model::batch::{BatchRecord, EarlierWork};
use crate::model::batch_progress::{BatchProgress, TaskState};
use crate::model::error::{Error, Result};
use crate::model::id::{RunId, ambiguous};
use crate::model::task::Task;
use crate::ops::Context;
use crate::store::{Home, RunDir, Standing, StoredWork};

/// The batch that `text` names: by any of its runs, by a landing of its work, by its own id, or as `last`.
pub fn find(context: &Context, text: &str) -> Result<BatchRecord> {
    let batch = match context.try_find(text)? {
        Some(run) => of_run(&run)?,
        None => match recorded(&context.home, text)? {
            Some(batch) => batch,
            None => of_run(&context.find(text)?)?,
        },
    };
    if let Some(reach) = context.reach()?
        && !batch.works.iter().all(|id| reach.contains(id) || !context.home.run(id).exists())
    {
        return Err(Error::new("that batch has runs which are neither this step's nor below it")
            .hint("from a sandbox, only those can be named; `cohort children` lists them"));
    }
    Ok(batch)
}

/// The batch with a removed run whose id starts with `text`.
fn recorded(home: &Home, text: &str) -> Result<Option<BatchRecord>> {
    let Ok(prefix) = text.trim().to_lowercase().parse::<RunId>() else { return Ok(None) };
    let mut found: Vec<BatchRecord> = home.batches()?.iter().filter_map(|id| home.batch(id).ok().flatten()).collect();
    found.retain(|batch| batch.run_ids().any(|id| id.as_str().starts_with(prefix.as_str())));
    if found.len() > 1 {
        return Err(ambiguous(text, &found.into_iter().map(|batch| batch.id).collect::<Vec<_>>()));
    }
    Ok(found.pop())
}

/// A run that was submitted by itself is a batch of one.
pub fn of_run(run: &RunDir) -> Result<BatchRecord> {
    let home = run.home();
    let plan = run.plan_as_submitted()?;
    if let Some(id) = &plan.work.batch {
        return home.batch(id)?.map_or_else(|| unrecorded(home, id), Ok);
    }
    // A landing or a follower that a person has started stands for the batch of its work, if that is all of one.
    let works: Vec<RunId> = plan.workflow.tasks().into_iter().filter_map(Task::delivered_work).cloned().collect();
    let Some(first) = works.first() else {
        return Ok(BatchRecord::of_works(plan.work_id().clone(), vec![plan.work_id().clone()]));
    };
    let of_first = match home.work(first)?.head_run() {
        Some(head) => Some(of_run(&head)?),
        None => recorded(home, first.as_str())?,
    };
    let whole = of_first.filter(|batch| works.iter().all(|work| batch.works.contains(work)));
    Ok(whole.unwrap_or_else(|| BatchRecord::of_works(run.id().clone(), works)))
}

/// Earlier releases kept no record, so this reads every plan.
fn unrecorded(home: &Home, id: &RunId) -> Result<BatchRecord> {
    let plans = home.all_runs()?.into_iter().filter_map(|id| home.run(&id).plan_as_submitted().ok());
    let mut works = BTreeMap::new();
    for plan in plans.filter(|plan| plan.batch_id() == id && !plan.is_baseline && !plan.workflow.is_landing()) {
        let submitted = plan.work.first.as_ref().map_or(plan.submitted, |first| first.submitted);
        works.insert(submitted, plan.work_id().clone());
    }
    Ok(BatchRecord::of_works(id.clone(), works.into_values().collect()))
}

/// All that one submit stands for: the work of its `runs`, and the `earlier` work that its open tasks had already.
/// `None` if there is neither.
pub fn of_submit(home: &Home, runs: &[RunDir], earlier: &EarlierWork) -> Result<Option<BatchRecord>> {
    let earlier_head = || earlier.works.iter().rev().find_map(|id| home.work(id).ok()?.head_run());
    let Some(named) = runs.last().cloned().or_else(earlier_head) else { return Ok(None) };
    let mut seen = HashSet::new();
    let all = earlier.works.iter().chain(runs.iter().map(RunDir::id));
    Ok(Some(BatchRecord {
        works: all.filter(|id| seen.insert(*id)).cloned().collect(),
        wanted_on: earlier.wanted_on.clone(),
        ..of_run(&named)?
    }))
}

/// How far its tasks have got, after asking git whether those that have landed are still on a branch.
pub fn progress(context: &Context, batch: &BatchRecord) -> BatchProgress {
    let mut progress = context.home.batch_progress(batch);
    let landed = progress.tasks.iter().filter(|task| task.state == TaskState::Landed);
    let stored: Vec<StoredWork> = landed.filter_map(|task| context.home.work(&task.work).ok()).collect();
    let inspected = work::inspect(context, &stored.iter().collect::<Vec<_>>());
    progress.correct(inspected.iter().flatten().map(|found| &found.status));
    let Some(branch) = &batch.wanted_on else { return progress };
    let is_elsewhere = |work: &&StoredWork| !matches!(work.standing(Some(branch)), Standing::Landed(_));
    let elsewhere: HashSet<&RunId> = stored.iter().filter(is_elsewhere).map(|work| &work.id).collect();
    for task in &mut progress.tasks {
        if task.state == TaskState::Complete || elsewhere.contains(&task.work) {
            task.state = TaskState::Ready;
            task.why = Some(format!("nothing will land it on {branch} by itself"));
            task.commit = None;
        }
    }
    progress
}

/// The head of each of its pieces of work, less those that have been landed, applied or dismissed.
pub fn heads(context: &Context, batch: &BatchRecord) -> Vec<RunDir> {
    let stored: Vec<StoredWork> = batch.works.iter().filter_map(|id| context.home.work(id).ok()).collect();
    let open: Vec<&StoredWork> = stored.iter().filter(|work| work.record.dismissal.is_none()).collect();
    let inspected = open.iter().zip(work::inspect(context, &open));
    let unsettled = inspected.filter(|(_, found)| found.as_ref().is_none_or(|found| !found.status.state.is_settled()));
    unsettled.filter_map(|(work, _)| work.head_run()).collect()
}
