//! The waits for a batch: `wait --batch`, and `--wait` for a backlog or for work that lands by itself.

use std::time::Duration;

use serde_json::{Value, json};

use super::args::{Foreground, Format};
use super::output::Output;
use crate::model::Millis;
use crate::model::batch::BatchRecord;
use crate::model::batch_progress::{BatchProgress, TaskProgress};
use crate::model::error::Result;
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::query::batch_wait::{self, Waited};
use crate::ops::query::work_cache::WorkCache;
use crate::ops::query::{batch, result, status};
use crate::ui;

pub fn wait(context: &Context, id: &str, timeout: Option<Millis>, format: Format, out: &mut Output) -> Result<u8> {
    let waited = batch_wait::wait(context, &batch::find(context, id)?, timeout.map(Duration::from_millis), || {})?;
    if format.json {
        out.json(&results(context, &waited.progress))?;
    } else {
        out.lines(&ui::batch::draw(&waited.progress))?;
    }
    Ok(waited.exit_code())
}

/// For a command whose stdout has the ids of the runs that it has started.
pub fn watch(context: &Context, batch: &BatchRecord, args: &Foreground, out: &mut Output) -> Result<u8> {
    let waited = batch_wait::wait(context, batch, args.detach_after.map(Duration::from_millis), || {})?;
    if args.format.json {
        out.json(&results(context, &waited.progress))?;
    } else if !args.quiet {
        say(&waited, out);
    }
    Ok(waited.exit_code())
}

pub fn say(Waited { progress, is_finished }: &Waited, out: &Output) {
    out.say_lines(&ui::batch::draw(progress));
    if !is_finished {
        out.say(format_args!("it is still going; `cohort wait --batch {}` waits for it", progress.id));
    }
}

/// For each task, the result of its head with its `work` and `batchTask`. A removed one has only the last.
pub fn results(context: &Context, progress: &BatchProgress) -> Vec<Value> {
    let heads = progress.tasks.iter().flat_map(|task| &task.head);
    let mut statuses: Vec<Status> = heads.map(|id| status::observed(&context.home.run(id))).collect();
    WorkCache::default().add_to(context, &mut statuses);
    let mut statuses = statuses.iter();
    let result = |task: &TaskProgress| {
        let status = task.head.as_ref().and_then(|_| statuses.next());
        let mut value = match status {
            Some(status) => json!(result::of(&context.home.run(&status.run_id), status)),
            None => json!({"runId": task.work}),
        };
        if let Some(work) = status.and_then(|status| status.work.as_ref()) {
            value["work"] = json!(work);
        }
        value["batchTask"] = json!(task);
        value
    };
    progress.tasks.iter().map(result).collect()
}
