//! What a person decides about an item of the queue.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::slice;
use std::time::Duration;

use super::Shown;
use super::item::{self, Accept, Item, SendBack, needs_review};
use super::queue::Landings;
use crate::model::error::{Error, Result};
use crate::model::id::StepId;
use crate::model::status::Status;
use crate::model::work::review_message;
use crate::ops::Context;
use crate::ops::control::{approval, dismiss, resume, talk};
use crate::ops::deliver::land;
use crate::ops::query::wait::{self, Until};
use crate::ops::submit::continuation;
use crate::reconcile::readiness;
use crate::store::RunDir;

fn not_possible(item: &Item, what: &str) -> Error {
    Error::new(format!("the run {} cannot be {what} as it is", item.shown.run.id())).hint("look at it again")
}

/// Returns the landing that was started for it, if any was.
pub fn accept(context: &Context, item: &Item) -> Result<Option<RunDir>> {
    match item.accept.as_ref().ok_or_else(|| not_possible(item, "accepted"))? {
        Accept::Land(onto) => Ok(land_together(context, &[(item.shown.clone(), onto.clone())])?.pop()),
        Accept::Propose => {
            item.shown.current(context)?;
            approval::approve_exactly(context, &item.shown.run).map(|_| None)
        }
        Accept::PassGate => {
            item.shown.current(context)?;
            approval::approve(context, &item.shown.run).map(|_| None)
        }
    }
}

/// Approves what needs that, and lands each run as it was shown on the branch beside it. If any has moved on, nothing is
/// done. Returns the landings, of which each branch has one.
pub fn land_together(context: &Context, chosen: &[(Shown, String)]) -> Result<Vec<RunDir>> {
    let statuses = chosen.iter().map(|(shown, _)| shown.current(context)).collect::<Result<Vec<_>>>()?;
    if let Some(status) = statuses.iter().find(|status| !item::can_land(status)) {
        return Err(Error::new(format!("the run {} cannot land as it is", status.run_id)).hint("look at it again"));
    }
    let mut landings = Landings::default();
    landings.refresh(&context.home)?;
    if let Some((id, landing)) = statuses.iter().find_map(|it| Some((&it.run_id, landings.holding(it)?))) {
        return Err(Error::new(format!("the run {id} is being landed already, in the run {landing}")));
    }
    let mut by_branch: BTreeMap<(PathBuf, &String), Vec<Status>> = BTreeMap::new();
    let mut watched = Vec::new();
    for ((Shown { run, .. }, onto), status) in chosen.iter().zip(statuses) {
        if needs_review(&status) && readiness::is_watched(run, onto) {
            watched.push(run);
        } else {
            let repository = run.plan_as_submitted()?.worktrees.map(|trees| trees.git_dir).unwrap_or_default();
            by_branch.entry((repository, onto)).or_default().push(status);
        }
    }
    let landings = by_branch.iter().map(|((_, onto), statuses)| approve_and_land(context, statuses, onto));
    let landings = landings.collect::<Result<_>>()?;
    // These land by themselves.
    watched.into_iter().try_for_each(|run| approval::approve_exactly(context, run).map(drop))?;
    Ok(landings)
}

/// If the landing is refused, the work needs review again.
fn approve_and_land(context: &Context, statuses: &[Status], onto: &str) -> Result<RunDir> {
    let unapproved = || statuses.iter().filter(|it| needs_review(it)).map(|it| context.home.run(&it.run_id));
    let before = unapproved().map(|run| run.work()).collect::<Result<Vec<_>, _>>()?;
    let landing = unapproved().try_for_each(|run| approval::approve_exactly(context, &run).map(drop)).and_then(|()| {
        land_as_shown(context, statuses, land::Options { onto: Some(onto.into()), ..Default::default() })
    });
    if landing.is_err() {
        before.into_iter().try_for_each(|work| approval::withdraw(context, work))?;
    }
    landing
}

/// Lands these runs of one repository, and no later state of them, from where the first was submitted.
pub fn land_as_shown(context: &Context, statuses: &[Status], options: land::Options) -> Result<RunDir> {
    let runs: Vec<RunDir> = statuses.iter().map(|status| context.home.run(&status.run_id)).collect();
    let shown = statuses.iter().map(|status| (status.run_id.clone(), status.requests)).collect();
    let there = Context { cwd: statuses.first().map(|status| status.cwd.clone()), ..context.clone() };
    Ok(land::land(&there, &runs, &land::Options { exact: true, shown, ..options })?.run)
}

/// Sends the item's comments and `message` to its agent. Returns the run in which that goes on.
pub fn send_back(context: &Context, item: &Item, message: Option<&str>) -> Result<RunDir> {
    let run = &item.shown.run;
    let seen = run.work()?.version();
    let status = item.shown.current(context)?;
    let comments = if item.takes_comments() { item.comments.clone() } else { Vec::new() };
    let text = review_message(run.id(), message, &comments);
    match item.send_back.ok_or_else(|| not_possible(item, "sent back"))? {
        SendBack::RejectGate => talk::reject(context, run, None, message.map(Into::into)).map(|_| run.clone()),
        SendBack::ContinueOrRepair if text.is_empty() => land_as_shown(
            context,
            &[status],
            land::Options { onto: item.branch.clone(), retries: 1, ..Default::default() },
        ),
        SendBack::Continue if text.is_empty() => {
            Err(Error::new("there is nothing to tell its agent").hint("write a message, or comment on a line"))
        }
        SendBack::Continue | SendBack::ContinueOrRepair => {
            Ok(continuation::continue_with_comments(context, run, text, &seen, comments)?.run)
        }
    }
}

/// Answers the first of its questions, which is the one that its status shows.
pub fn answer(context: &Context, item: &Item, text: &str) -> Result<()> {
    let status = item.shown.current(context)?;
    let step = status.steps.iter().find(|step| step.question.is_some() && step.question == status.question);
    talk::answer(context, &item.shown.run, step.map(|step| step.id.to_string()).as_deref(), text.into()).map(drop)
}

pub fn dismiss(context: &Context, item: &Item) -> Result<()> {
    item.shown.current(context)?;
    dismiss::dismiss(context, slice::from_ref(&item.shown.run), None).map(drop)
}

/// Has another attempt of `--best-of` stand for the work.
pub fn choose(context: &Context, item: &Item, attempt: &StepId) -> Result<()> {
    item.shown.current(context)?;
    let options = resume::Options { choose: Some(attempt.to_string()), ..Default::default() };
    resume::resume(context, &item.shown.run, &options)?;
    // It only has to look at the other attempt's files, and whoever chose is about to be shown them.
    wait::wait(slice::from_ref(&item.shown.run), Until::All, Some(Duration::from_secs(10)), |_| {}).map(drop)
}
