//! `cohort dismiss`: takes a piece of work out of view, or brings it back.

use serde::Serialize;

use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::work::{Dismissal, WorkState};
use crate::model::{talk, text};
use crate::ops::Context;
use crate::reconcile;
use crate::store::RunDir;

/// How many characters of a reason are kept.
const REASON_LENGTH: usize = 2000;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Dismissed {
    pub run_id: RunId,
    /// The id of its piece of work.
    pub work: RunId,
    /// Whether that is dismissed now.
    pub dismissed: bool,
}

/// A run that is still at work goes on. One that waits for other work, or to start from a branch, is cancelled.
pub fn dismiss(context: &Context, runs: &[RunDir], why: Option<&str>) -> Result<Vec<Dismissed>> {
    let why = why.filter(|why| !why.trim().is_empty());
    why.map_or(Ok(()), |why| talk::check(why, "the reason"))?;
    let secrets = context.secrets(&context.settings()?);
    let why = why.map(|why| text::printable(&secrets.gist(why, REASON_LENGTH)));
    set(context, runs, Some(Dismissal { at: runner::now(), why, is_withdrawn: false }))
}

pub fn restore(context: &Context, runs: &[RunDir]) -> Result<Vec<Dismissed>> {
    set(context, runs, None)
}

fn set(context: &Context, runs: &[RunDir], dismissal: Option<Dismissal>) -> Result<Vec<Dismissed>> {
    context.prepare_home()?;
    let mut all = Vec::new();
    for run in runs {
        let lock = context.home.lock_queue()?;
        if !run.exists() {
            return Err(Error::new(format!("the run {} was removed just now", run.id())));
        }
        let mut work = run.work()?;
        if dismissal.is_none() {
            // A head that was removed while it was dismissed cannot come back, so the run before it does.
            for removed in work.record.runs.iter_mut().filter_map(|member| member.removed.as_mut()) {
                removed.stands &= removed.status.as_ref().is_none_or(|status| status.state != WorkState::Dismissed);
            }
            context.home.mark_open(&lock, &work.id)?;
        }
        work.record.dismissal.clone_from(&dismissal);
        work.save(&lock)?;
        drop(lock);
        // It would otherwise start, and be paid for, long after it was given up.
        let unstarted =
            work.unfinished().map(|(run, _)| run).filter(|run| run.load().is_ok_and(|it| it.is_yet_to_start()));
        if dismissal.is_some()
            && let Some(run) = unstarted
        {
            super::cancel(context, &[run], false)?;
        }
        reconcile::wake_work_waiters(&context.home, &work.id)?;
        all.push(Dismissed { run_id: run.id().clone(), work: work.id, dismissed: dismissal.is_some() });
    }
    Ok(all)
}
