//! `apply` and `pr` for the dashboard and the web page, which may be in any directory and have one line for the outcome.

use crate::model::error::{Error, Result};
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Outcome};
use crate::ops::deliver::pull_request::{self, Options, PullRequest};
use crate::store::RunDir;

/// Returns what people should know besides. A conflict is an error.
pub fn apply(context: &Context, run: &RunDir) -> Result<Vec<String>> {
    let report = changes::select(run, &[])?.apply(&where_submitted(context, run)?)?;
    if report.applications.is_empty() && report.error.is_none() {
        return Err(Error::new(format!("the run {} has no saved changes of a complete step", run.id())));
    }
    let conflict = report.applications.iter().find(|one| one.outcome == Outcome::Conflict).map(|one| {
        Error::new(format!("the changes of {} conflict with the checkout in {}", run.id(), one.files.join(", ")))
    });
    report.error.or(conflict).map_or(Ok(report.notes), Err)
}

pub fn pull_request(context: &Context, run: &RunDir, options: &Options) -> Result<PullRequest> {
    pull_request::open(&where_submitted(context, run)?, run, options)
}

fn where_submitted(context: &Context, run: &RunDir) -> Result<Context> {
    Ok(Context { cwd: Some(run.plan()?.workflow.cwd), ..context.clone() })
}
