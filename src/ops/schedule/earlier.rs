//! What a firing does about the runs of earlier firings that have not ended.

use std::collections::HashSet;

use super::record::Schedule;
use crate::model::backlog::TaskName;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::outcome::{Cap, Reason, State};
use crate::model::status::Status;
use crate::model::total_cap::TotalCap;
use crate::model::units;
use crate::ops::Context;
use crate::ops::control::{dismiss, resume, total_cap};
use crate::ops::submit::selection::BusyTasks;
use crate::reconcile;
use crate::store::{Home, RunDir};

/// The run that keeps the schedule from firing. A task of a list holds up only itself.
pub fn obstacle(home: &Home, schedule: &Schedule) -> Option<RunId> {
    let is_obstacle = |run: &RunDir| {
        reconcile::outcome(run).is_none()
            && run.status().is_none_or(|status| status.backlog_task.is_none() && !is_blocked(&status))
    };
    schedule.last.iter().flat_map(|last| &last.runs).find(|id| is_obstacle(&home.run(id))).cloned()
}

/// Gives all of the schedule's work a new total cap to share, and has the runs that the last one paused go on under it.
///
/// A firing that is skipped for an `obstacle` at work adds nothing to what that may spend. One that a crash has cut
/// short has renewed the cap already.
pub fn renew_total_cap(context: &Context, name: &str, schedule: &Schedule, obstacle: Option<&RunId>) -> Result<()> {
    let Some(dollars) = schedule.order.options.total_cost else { return Ok(()) };
    let home = &context.home;
    let cap = TotalCap::Schedule(name.into());
    let paused = total_cap::paused_by(home, &cap)?;
    if schedule.under_way.is_some() || obstacle.is_some() && paused.is_empty() {
        return Ok(());
    }
    home.renew_allowance(&home.lock_queue()?, &cap, dollars)?;
    resume_in_order(context, &paused);
    Ok(())
}

/// Each has its place in line before the next, and before any new task, so that those cannot take all of a cap night
/// after night. One that is refused stays paused, and in view.
fn resume_in_order(context: &Context, runs: &[RunDir]) {
    resume::resume_each(context, runs, &resume::Options::default());
}

/// The runs of a schedule's work that have not ended, whichever firing began that work.
pub struct Unfinished<'a> {
    home: &'a Home,
    /// Oldest first.
    statuses: Vec<Status>,
}

impl<'a> Unfinished<'a> {
    pub fn find(home: &'a Home, name: &str) -> Result<Unfinished<'a>> {
        let mut statuses = Vec::new();
        for run in home.active()?.iter().map(|id| home.run(id)) {
            let Some(status) = run.skim_status(|_| false).filter(|status| !status.state.has_ended()) else { continue };
            // A repair or a continuation does not name the schedule, and the first run of its work does.
            let work = run.work_id(Some(&status));
            let schedule = if work == *run.id() { status.schedule.clone() } else { schedule_of(&home.run(&work)) };
            if schedule.as_deref() == Some(name) {
                statuses.push(status);
            }
        }
        statuses.sort_by_key(|status| status.started_at);
        Ok(Unfinished { home, statuses })
    }

    /// Resumes the runs that the daily cap paused on an earlier day, so that one costly day stops no task for good.
    pub fn carry_on_after_cap(&self, context: &Context, schedule: &Schedule) {
        let today = units::day_of(runner::now(), &schedule.zone()).start;
        let was_capped = |status: &&Status| {
            status.state == State::Paused
                && status.last_update < today
                && status.cause.reason == Some(Reason::Budget)
                && status.cause.cap != Some(Cap::Total)
                && (!status.budget.is_set() || status.cause.cap == Some(Cap::Daily))
                && total_cap::is_wanted(&self.home.run(&status.run_id))
        };
        let capped = self.statuses.iter().filter(was_capped).map(|status| self.home.run(&status.run_id));
        resume_in_order(context, &capped.collect::<Vec<_>>());
    }

    pub fn busy_tasks(&self) -> BusyTasks {
        let busy = self.statuses.iter().filter(|status| !is_blocked(status));
        busy.filter_map(|status| Some((status.backlog_task.as_ref()?.id.clone(), status.run_id.clone()))).collect()
    }

    /// Gives up each blocked run whose task is among the `new` runs, so that it cannot be done twice over.
    pub fn dismiss_replaced(&self, context: &Context, new: &[RunId]) -> Result<()> {
        let blocked: Vec<&Status> = self.statuses.iter().filter(|status| is_blocked(status)).collect();
        if blocked.is_empty() {
            return Ok(());
        }
        let new_ids: HashSet<&RunId> = new.iter().collect();
        let started: Vec<Option<TaskName>> =
            new.iter().filter_map(|id| self.home.run(id).status()).map(|status| status.backlog_task).collect();
        let replaced: Vec<RunDir> = blocked
            .into_iter()
            .filter(|status| !new_ids.contains(&status.run_id) && started.contains(&status.backlog_task))
            .map(|status| self.home.run(&status.run_id))
            .collect();
        dismiss::dismiss(context, &replaced, Some("its schedule has started its task again")).map(drop)
    }
}

fn schedule_of(run: &RunDir) -> Option<String> {
    run.status()?.schedule
}

/// Such a run may wait for ever, behind work that nobody mends.
fn is_blocked(status: &Status) -> bool {
    status.cause.reason == Some(Reason::Blocked)
}
