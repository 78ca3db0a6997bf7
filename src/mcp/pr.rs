//! The tool `pr`.

use serde_json::{Value, json};

use super::brief;
use super::parameters::{self, PullRequest};
use crate::model::error::{Error, Result};
use crate::ops::Context;
use crate::ops::deliver::{follow, land, pull_request};
use crate::ops::query::batch;
use crate::ops::query::wait::{self, Until};
use crate::store::RunDir;

pub fn propose(context: &Context, asked: PullRequest) -> Result<Value> {
    let PullRequest {
        id,
        batch: is_batch,
        draft,
        branch,
        onto,
        follow,
        wait,
        detach_after,
        max_cost,
        retries,
        message,
        no_hooks,
    } = asked;
    let [is_batch, draft, follows] = [is_batch, draft, follow].map(|flag| flag.unwrap_or(false));
    let patience = parameters::patience(wait, detach_after.as_ref());
    if !follows && (max_cost.is_some() || patience.is_some()) {
        return Err(Error::new("`maxCost`, `wait` and `detachAfter` go with `follow`"));
    }
    let commits = parameters::commit_options(message, no_hooks);
    let budget = parameters::budget(max_cost, None)?;
    let following = follow::Options {
        draft,
        branch: branch.clone(),
        onto: onto.clone(),
        commits: commits.clone(),
        retries,
        budget,
    };
    let landing = land::prepared::Options { commits, retries: retries.unwrap_or(0), on_start: None };
    let options = pull_request::Options { draft, branch, onto, landing, ..Default::default() };
    let (named, notes) = match is_batch {
        true => pull_request::batch::choose(context, &batch::find(context, &id)?, follows)?,
        false => (vec![context.find(&id)?], Vec::new()),
    };
    let runs = pull_request::in_order(&named, &options)?;

    let mut outcomes: Vec<Result<Value>> = if follows {
        let started: Vec<_> = runs.iter().map(|run| follow::start(context, run, &following)).collect();
        if patience.is_some() {
            let followers: Vec<RunDir> = started.iter().flatten().map(|one| one.run.clone()).collect();
            wait::wait(&followers, Until::All, patience, |_| {})?;
        }
        let shown = |one| if patience.is_some() { brief::awaited(context, &one) } else { brief::submitted(&one) };
        started.into_iter().map(|one| one.map(shown)).collect()
    } else {
        runs.iter().map(|run| Ok(json!(pull_request::open(context, run, &options)?))).collect()
    };
    if !is_batch && let Some(only) = outcomes.pop() {
        return only;
    }
    let rows: Vec<_> = runs.iter().zip(outcomes).collect();
    let (rows, omitted) = brief::rows(&rows, |(run, outcome)| match outcome {
        Ok(value) => value.clone(),
        Err(error) => json!({"runId": run.id(), "error": error.message}),
    });
    Ok(json!({"runs": rows, "runsOmitted": omitted, "warnings": notes}))
}
