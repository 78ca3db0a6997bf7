//! `cohort pr --follow`: submits a follower, which is a run whose one step follows a pull request to its end.
//!
//! ```text
//! await the work ─> push ─> await the request ─> merged, or closed
//!        └─── a repair <── a failed job, a comment or a conflict
//! ```

pub mod attempt;
mod base;
mod dispatch;
mod ending;
mod events;
mod hold;
mod prompt;
mod publish;
mod push;
mod repair;
mod replies;
mod state;

use crate::model::error::{Error, Result};
use crate::model::follow::{Follow, USUAL_RETRIES};
use crate::model::hint::{Verb, hint};
use crate::model::hooks::CommitOptions;
use crate::model::spec::{self, CompiledWorkflow, Origin, RunSpec, Target, Tasks};
use crate::model::usage::Budget;
use crate::ops::Context;
use crate::ops::cron;
use crate::ops::submit::{self, Submitted, followers};
use crate::store::RunDir;

#[derive(Clone, Default)]
pub struct Options {
    pub draft: bool,
    pub branch: Option<String>,
    pub onto: Option<String>,
    pub commits: CommitOptions,
    pub retries: Option<u32>,
    /// For all that goes back to the agent.
    pub budget: Budget,
}

impl Options {
    fn names_other_than(&self, branch: Option<&String>, base: Option<&String>) -> bool {
        let differs = |asked: &Option<String>, own| asked.is_some() && asked.as_ref() != own;
        differs(&self.branch, branch) || differs(&self.onto, base)
    }
}

/// Work that is followed already keeps its follower.
pub fn start(context: &Context, named: &RunDir, options: &Options) -> Result<Submitted> {
    let work = named.work()?;
    let head = work.head_run().unwrap_or(named.clone());
    let id = head.id();
    let plan = head.plan()?;
    let Some(trees) = plan.worktrees.as_ref().filter(|_| plan.workflow.has_trees()) else {
        return Err(Error::new(format!("the run {id} used no worktree, so it has no changes to propose"))
            .hint("its steps worked in the directory itself; --worktree keeps their work apart"));
    };
    if work.record.dismissal.is_some() {
        return Err(
            Error::new(format!("the run {id} is dismissed")).hint(hint![Verb::Restore.on(id), " brings it back"])
        );
    }
    let request = work.record.proposal.as_ref().filter(|proposal| proposal.url.is_some());
    if request.is_some_and(|request| options.names_other_than(Some(&request.branch), request.base.as_ref())) {
        return Err(Error::new(format!("the work of {id} has a request already, with another branch or base"))
            .hint("give --branch or --onto to `cohort pr` without --follow first"));
    }
    if let Some(run) = work.live_follower() {
        let its_plan = run.plan_as_submitted()?;
        let differs = |own: &Follow| options.names_other_than(own.branch.as_ref(), own.onto.as_ref());
        let goes_elsewhere = request.is_none() && its_plan.workflow.follow().is_some_and(differs);
        let is_plain = options.retries.is_none()
            && !options.budget.is_set()
            && options.commits == CommitOptions::default()
            && !options.draft;
        let followed = format!("the run {} follows the work of {id} already", run.id());
        if !is_plain || goes_elsewhere {
            return Err(Error::new(followed)
                .hint(hint![Verb::Cancel.on(run.id()), " lets another with other options take over"]));
        }
        return Ok(Submitted { run, existing: true, notes: vec![followed] });
    }

    let follow = Follow {
        work: work.id.clone(),
        // Nobody has seen the work of a run that has not ended.
        named: work.unfinished().is_none().then(|| id.clone()),
        retries: options.retries.unwrap_or(USUAL_RETRIES),
        draft: options.draft,
        branch: options.branch.clone(),
        onto: options.onto.clone(),
        commits: options.commits.clone(),
    };
    let cwd = if trees.checkout.exists() { trees.checkout.clone() } else { context.cwd()?.to_owned() };
    let compiled = CompiledWorkflow {
        workflow: followers::workflow(follow, &plan, cwd),
        runtimes: Default::default(),
        worktrees: None,
        confinement: None,
        notes: Vec::from_iter(cron::unattended(context, followers::IF_UNATTENDED)),
    };
    let spec = RunSpec {
        target: Target::Compiled(Box::new(compiled)),
        tasks: Tasks::Text(String::new()),
        options: spec::Options {
            notify: plan.notify.clone(),
            budget: options.budget,
            no_sync_work: true,
            ..Default::default()
        },
        origin: Origin::Delivery,
    };
    let submitted = submit::submit_one(context, spec)?;
    context.home.claim_following(&work.id, submitted.run.id())?;
    Ok(submitted)
}
