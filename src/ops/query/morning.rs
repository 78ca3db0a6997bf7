//! What needs a person: questions, pauses, failures, and finished work that has not landed.

use crate::model::Millis;
use crate::model::error::Result;
use crate::model::outcome::State;
use crate::model::plan::Parent;
use crate::model::status::{ActivityState, Status};
use crate::ops::Context;
use crate::ops::deliver::changes;
use crate::ops::deliver::checks::{self, Standing};
use crate::ops::query::status;
use crate::store::{Home, RunDir};
use crate::worktree::has_changes;

/// Of the runs that have ended, only those among the newest are looked at, and only if they ended lately.
pub const NEWEST: usize = 1000;
pub const LATELY: Millis = 7 * 24 * 3_600_000;
/// For each need.
pub const SHOWN: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It has a question, is paused, or has long been silent.
    Word,
    Repair,
    Landing,
}

pub struct Item {
    pub need: Need,
    pub status: Status,
    pub work: Option<Work>,
}

/// The saved changes of a run's complete steps.
pub struct Work {
    pub files: usize,
    pub added: u64,
    pub removed: u64,
    pub standing: Standing,
}

#[derive(Default)]
pub struct Morning {
    /// By need, and then oldest first.
    pub items: Vec<Item>,
    /// How many more there may be.
    pub more: usize,
    /// The runs that are getting on by themselves.
    pub going: Vec<Status>,
}

/// What a status alone says that its run needs. For a landing, its work is yet to be looked at.
pub fn need(home: &Home, status: &Status) -> Option<Need> {
    let has_changes = status.steps.iter().any(|step| step.worktree.as_ref().is_some_and(|it| it.reference.is_some()));
    let is_silent = status.steps.iter().any(|step| step.activity_state == Some(ActivityState::NeedsAttention));
    match status.state {
        _ if status.superseded_by.is_some() && home.run(&status.run_id).heir().is_some() => None,
        State::Paused => Some(Need::Word),
        State::Queued | State::Running => (status.question.is_some() || is_silent).then_some(Need::Word),
        State::Failed => Some(Need::Repair),
        State::Complete if status.totals.failed_steps > 0 => Some(Need::Repair),
        State::Complete => has_changes.then_some(Need::Landing),
        State::Cancelled => None,
    }
}

pub fn morning(context: &Context) -> Result<Morning> {
    let (mut needy, going): (Vec<Status>, _) =
        status::unfinished(context)?.into_iter().partition(|it| need(&context.home, it).is_some());
    let since = runner::now().saturating_sub(LATELY);
    let ended = status::newest(context)?.take(NEWEST).map(|run| status::observed(&run));
    // What a step has started is that step's to look after.
    needy.extend(
        ended.filter(|it| it.ended_at.is_some_and(|at| at >= since) && !matches!(it.parent, Some(Parent::Run { .. }))),
    );
    let mut morning = Morning { going, ..Morning::default() };
    for status in needy {
        let run = context.home.run(&status.run_id);
        let Some(need) = need(&context.home, &status).filter(|_| !is_settled(&run, &status)) else { continue };
        if morning.items.iter().filter(|item| item.need == need).count() == SHOWN {
            morning.more += 1;
            continue;
        }
        let work = work(context, &run);
        if need != Need::Landing || work.is_some() {
            morning.items.push(Item { need, status, work });
        }
    }
    // The runs of one list have the same time, and are to stay in its order.
    morning.items.reverse();
    morning.items.sort_by_key(|item| (item.need, item.status.started_at));
    Ok(morning)
}

/// Whether cohort has taken a complete run's work, or all that a landing left out.
pub fn is_settled(run: &RunDir, status: &Status) -> bool {
    let is_taken = |run: &RunDir| changes::select(run, &[]).is_ok_and(|it| !it.units.is_empty() && it.are_marked());
    match status.state {
        State::Complete => is_taken(run),
        State::Failed if status.steps.iter().all(|step| step.agent.is_none()) => run.load().is_ok_and(|engine| {
            let mut left_out = engine.tasks().filter(|task| task.fault().is_some()).filter_map(|task| task.spec.land());
            let is_gone = |run: RunDir| !run.exists() || run.heir().is_some() || is_taken(&run);
            engine.plan().workflow.is_landing() && left_out.all(|land| is_gone(run.home().run(&land.run)))
        }),
        State::Failed | State::Cancelled | State::Queued | State::Running | State::Paused => false,
    }
}

/// `None` if it has no changes, or HEAD has them. No file of the checkout is read.
pub fn work(context: &Context, run: &RunDir) -> Option<Work> {
    let changes = changes::select(run, &[]).ok()?;
    let git = changes.git_in_checkout(context);
    let left = changes.units.iter().filter(|unit| !has_changes(&git, "HEAD", unit.spans()).unwrap_or(false));
    let files: Vec<_> = left.flat_map(|unit| changes.stat(context, unit).unwrap_or_default()).collect();
    (!files.is_empty()).then_some(Work {
        files: files.len(),
        added: files.iter().filter_map(|file| file.added).sum(),
        removed: files.iter().filter_map(|file| file.removed).sum(),
        standing: checks::standing(&git, &run.load().ok()?, &changes.ends()),
    })
}
