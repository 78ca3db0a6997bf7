//! What the tools return for a backlog, and for a batch.

use serde_json::{Value, json};

use super::brief;
use crate::model::batch_progress::{BatchProgress, TaskProgress};
use crate::ops::query::batch_wait::Waited;
use crate::ops::submit::selection::{Cause, Summary};
use crate::ui::backlog;

/// What a submit has understood of its source. The tasks that are done are only counted.
pub fn summary(summary: &Summary) -> Value {
    let not_done: Vec<_> = summary.passed_over.iter().filter(|task| task.cause != Cause::Done).collect();
    let (passed_over, omitted) = brief::rows(&not_done, |task| json!(task));
    json!({
        "text": backlog::headline(summary),
        "source": summary.source,
        "format": summary.format,
        "open": summary.open,
        "done": summary.done,
        "waiting": summary.waiting,
        "passedOver": passed_over,
        "passedOverOmitted": omitted,
    })
}

pub fn tally(progress: &BatchProgress) -> Value {
    json!({
        "batch": progress.id,
        "progress": progress.line(),
        "counts": progress.counts(),
        "totalCost": progress.usage().cost(),
        "landing": progress.landing,
    })
}

/// The tally, and the tasks with those that need someone first.
pub fn outcome(Waited { progress, is_finished }: &Waited) -> Value {
    let (tasks, omitted) = brief::rows(&progress.by_urgency(), |task: &&TaskProgress| json!(task));
    let mut value = tally(progress);
    value["finished"] = (*is_finished).into();
    value["success"] = progress.is_done().into();
    value["tasks"] = tasks.into();
    value["tasksOmitted"] = omitted.into();
    value
}
