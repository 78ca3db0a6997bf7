//! `cohort approve`: passes a run's gate, or accepts work that needs review.

use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::span;
use crate::model::status::Status;
use crate::model::work::{Approval, Concern, ConcernKind, WorkRecord, WorkStatus};
use crate::ops::Context;
use crate::ops::query::{status, work};
use crate::reconcile;
use crate::store::{RunDir, StoredWork};

/// For work that needs review, any of its runs stands for its head.
pub fn approve(context: &Context, run: &RunDir) -> Result<Status> {
    match super::pass_gate(context, run)? {
        Some(status) => Ok(status),
        None => approve_exactly(context, &run.work()?.head_run().unwrap_or(run.clone())),
    }
}

/// Accepts the changes of `run`, unless its work has gone on since.
pub fn approve_exactly(context: &Context, run: &RunDir) -> Result<Status> {
    let id = run.id();
    let seen = run.work()?;
    let version = seen.version();
    let engine = run.load()?;
    let ends = span::ends(&engine.complete_units());
    let WorkStatus { head, mut concerns, .. } =
        work::status(context, &seen).ok_or_else(|| super::not_at_gate(&engine))?;
    // A secret keeps work off a branch in any state, also once it has been applied or proposed.
    let left_out = seen.record.left_out.iter().filter(|it| it.ends == ends && it.concern.kind == ConcernKind::Secret);
    concerns.extend(left_out.map(|left_out| left_out.concern.clone()));
    if !concerns.iter().any(Concern::needs_review) {
        return Err(super::not_at_gate(&engine));
    }
    if context.own_run().is_some() {
        return Err(Error::new("a step cannot approve work that needs review").hint("that is for a person to do"));
    }
    context.prepare_home()?;
    let lock = context.home.lock_queue()?;
    let mut work = run.work()?;
    if head != *id || work.version() != version {
        return Err(Error::new(format!("the work of the run {id} has gone on since"))
            .hint(hint![Verb::Status.on(id), " shows where it stands"]));
    }
    if let Some(change) = work.record.left_out.as_ref().and_then(|left_out| left_out.task_change.clone()) {
        work.record.approved_task_changes.push(change);
    }
    // Work that is approved only for its task is still held to the old tests.
    if concerns.iter().any(|it| it.needs_review() && it.kind != ConcernKind::Task) {
        let earlier = work.record.approval.take().filter(|earlier| earlier.run == head && earlier.ends == ends);
        let mut secret_files = earlier.map(|earlier| earlier.secret_files).unwrap_or_default();
        secret_files.extend(concerns.into_iter().filter(|it| it.kind == ConcernKind::Secret).flat_map(|it| it.files));
        work.record.approval = Some(Approval { run: head, ends, secret_files });
    }
    work.record.left_out.take_if(|left_out| left_out.concern.needs_review());
    work.record.deferral = None;
    runner::crash::around("work.approve", || work.save(&lock))?;
    drop(lock);
    reconcile::wake_work_waiters(&context.home, &work.id)?;
    Ok(Status { work: work::status(context, &work), ..status::observed(run) })
}

/// Undoes [`approve_exactly`], given the work as it was `before`.
pub fn withdraw(context: &Context, StoredWork { id, record: before, .. }: StoredWork) -> Result<()> {
    let undo = |record: &mut WorkRecord| {
        record.approval = before.approval;
        record.approved_task_changes = before.approved_task_changes;
        record.left_out = before.left_out;
    };
    Ok(context.home.update_work(&id, undo)?)
}
