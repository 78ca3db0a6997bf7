//! A new run from the definitions as they are now, which takes over the finished work that still holds.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::catalog::chain;
use crate::engine::reuse::{self, Inheritance, Obstacle};
use crate::engine::{Engine, Surroundings, TaskRun};
use crate::model::error::{Error, Result};
use crate::model::fact::{Change, Fact};
use crate::model::id::StepId;
use crate::model::outcome::{State, StepState};
use crate::model::plan::Plan;
use crate::model::status::WorktreeStatus;
use crate::model::task::Call;
use crate::model::text;
use crate::ops::query::result;
use crate::ops::submit::worktrees;
use crate::ops::submit::{self, Options, Prepared, Start, Submitted, Target};
use crate::ops::{Context, control};
use crate::store::RunDir;
use crate::worktree::{Git, Repository};

#[derive(Default)]
pub struct Request {
    /// Steps to run again, whatever holds.
    pub from: Vec<String>,
    /// In place of the run's own target.
    pub chain: Option<String>,
    pub inputs: BTreeMap<String, String>,
}

/// What becomes of one step.
#[derive(Debug, Serialize)]
pub struct Fate {
    pub id: StepId,
    pub title: String,
    pub reused: bool,
    /// Its condition was false, and nothing that it reads has changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Obstacle>,
}

pub struct Rerun {
    old: RunDir,
    prepared: Prepared,
    from: Vec<StepId>,
    /// Only definitions have changed in the checkout since the old run left it.
    same_checkout: bool,
    /// What the user should know of how the run was read.
    pub notes: Vec<String>,
}

/// Checks all that can be checked, and changes no run.
pub fn prepare(context: &Context, old: &RunDir, request: &Request) -> Result<Rerun> {
    let id = old.id();
    control::refuse_too_new(old)?;
    let state = result::current(old).state;
    if !state.is_at_rest() {
        return Err(
            Error::new(format!("the run {id} is {state}")).hint(format!("wait for it, or `cohort cancel {id}`"))
        );
    }
    let engine = old.load().map_err(|error| Error::from(error).within("it cannot be run again"))?;
    let plan = engine.plan();
    crate::ops::schedule::refuse_misfire(plan)?;
    if plan.fork.is_some() {
        return Err(
            Error::new(format!("the run {id} is a fork, and has no definition")).hint("`cohort fork` makes another")
        );
    }
    if plan.workflow.is_landing() {
        return Err(Error::new(format!("the run {id} is a landing, and has no definition"))
            .hint(format!("`cohort resume {id}` tries again what it left out")));
    }
    if let Some(first) = &plan.continues {
        return Err(Error::new(format!("the run {id} continues {first}, and has no definition"))
            .hint(format!("`cohort continue {id} TEXT` gives its agent another turn")));
    }
    let mut notes = Vec::new();
    if let Some(heir) = old.superseded_by().filter(|_| !old.handed_on().is_empty()) {
        notes.push(format!("what the run {heir} has changed since is not in this one, unless it was applied"));
    }
    let mut source = plan.source.clone().ok_or_else(|| Error::new(format!("the run {id} has no definition")))?;
    if source.inferred {
        notes.push("this run's flags were not recorded, so what all of its steps had in common is kept".into());
        let mut dirs = [Some(&plan.workflow.cwd), context.cwd.as_ref()].into_iter().flatten();
        if let Some(file) = dirs.find_map(|dir| chain::named_in(dir, &source.target)) {
            source.target = file.to_string_lossy().into_owned();
        }
    }
    source.defaults.inputs.extend(request.inputs.clone());
    let target = match (&request.chain, plan.workflow.tasks().first().map(|task| &task.call)) {
        (Some(chain), _) => Target::Named(chain.clone()),
        (None, Some(Call::Pinned { argv, .. })) => Target::Command(argv.clone()),
        (None, _) => Target::Named(source.target.clone()),
    };
    let options = Options {
        label: plan.label.clone(),
        cwd: Some(plan.workflow.cwd.clone()),
        notify: plan.notify.clone(),
        budget: engine.budget(),
        wait_for_quota: plan.workflow.wait_for_quota,
        worktree_setup: source.worktree_setup,
        no_sync_work: source.no_sync_work,
        base: source.base,
        defaults: source.defaults,
        ..Options::default()
    };
    let mut prepared = submit::prepare(context, &target, plan.workflow.task.clone(), &options).map_err(|error| {
        let is_lost = source.inferred && request.chain.is_none() && error.message.starts_with("there is no chain");
        if is_lost { error.hint("its file was not recorded; name it with --chain") } else { error }
    })?;
    prepared.plan.rerun_of = Some(id.clone());
    if let Some(new) = &mut prepared.plan.source {
        new.stacked_on = source.stacked_on;
    }
    submit::settle(context, &mut prepared.plan)?;
    let same_checkout = compare_checkout(context, &engine, &mut prepared)?;

    let new = Engine::new(Arc::new(prepared.plan.clone()));
    // The members of a fan-out are not in the new plan yet.
    let step = |selector: &String| match new.select(selector) {
        Some((id, _)) => Ok(id),
        None => result::step_id(&engine, old, selector),
    };
    let from = request.from.iter().map(step).collect::<Result<_>>()?;
    Ok(Rerun { old: old.clone(), prepared, from, same_checkout, notes })
}

impl Rerun {
    fn inherit(&self) -> Result<Inheritance> {
        Ok(reuse::inherit(&self.old.load()?, &Arc::new(self.prepared.plan.clone()), &self.from, self.same_checkout))
    }

    pub fn warnings(&self) -> &[String] {
        &self.prepared.plan.notes
    }

    pub fn fates(&self) -> Result<Vec<Fate>> {
        Ok(fates(&self.inherit()?))
    }

    pub fn submit(self, context: &Context) -> Result<(Submitted, Vec<Fate>)> {
        let id = self.old.id();
        if result::current(&self.old).state == State::Paused {
            control::cancel(context, std::slice::from_ref(&self.old), false)?;
        }
        if !result::current(&self.old).state.has_ended() {
            return Err(Error::new(format!("the run {id} has not ended yet"))
                .hint(format!("`cohort wait {id}`, and try again")));
        }
        let inheritance = self.inherit()?;
        let stale = stale_copies(&self.old.load()?, &inheritance);
        let (fates, Inheritance { engine, mut facts, jobs, .. }) = (fates(&inheritance), inheritance);
        let new = context.home.run(&self.prepared.plan.run_id);
        for fact in &mut facts {
            if let Fact::Reused(reuse) = fact
                && let Some(job) = jobs.get(&reuse.step)
            {
                new.repoint(&mut reuse.verdict, &reuse.step, &self.old, job);
            }
        }
        let changes = engine.trees().flat_map(|(_, tree)| &tree.changes);
        keep_commits(context, engine.plan(), changes.map(|(step, change)| (step, change)))?;
        let fill = |draft: &RunDir| draft.inherit(&self.old, &jobs, &stale);
        let submitted = submit::start(context, self.prepared, Start { facts, fill: Some(&fill) })?;
        self.old.mark_superseded(new.id())?;
        Ok((submitted, fates))
    }
}

/// The `output` files of the old steps that are not reused.
fn stale_copies(old: &Engine, inheritance: &Inheritance) -> HashSet<PathBuf> {
    let copy = |task: &TaskRun| task.last_attempt()?.1.saved_to.clone();
    let kept: HashSet<PathBuf> = inheritance.engine.tasks().filter_map(copy).collect();
    old.tasks().filter_map(copy).filter(|file| !kept.contains(file)).collect()
}

fn fates(inheritance: &Inheritance) -> Vec<Fate> {
    let steps = inheritance.engine.status(&Surroundings::default()).steps;
    let fates = steps.into_iter().map(|step| Fate {
        title: text::gist(step.title(), 60),
        reused: step.status == StepState::Complete && inheritance.obstacle(&step.id).is_none(),
        skipped: step.status == StepState::Skipped,
        why: inheritance.obstacle(&step.id).filter(|_| step.status != StepState::Skipped),
        id: step.id,
    });
    fates.collect()
}

/// Whether only definitions have changed in the checkout. This also has the new run go on with the old one's records.
fn compare_checkout(context: &Context, old: &Engine, new: &mut Prepared) -> Result<bool> {
    let (was, has_trees, plan) = (old.plan(), new.plan.workflow.has_trees(), new.plan.clone());
    let Some((before, now)) = was.worktrees.as_ref().zip(new.plan.worktrees.as_mut()) else { return Ok(true) };
    if new.plan.source.as_ref().is_some_and(|source| source.base.is_some()) {
        now.recorded_as = Some(was.recorded_as().clone());
        return Ok(before.base == now.base);
    }
    let present = worktrees::snapshot(context, &plan, now, was.recorded_as())?;
    let sources: HashSet<PathBuf> = new.sources.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_definition = |path: &PathBuf| chain::identify(path).is_some() || sources.contains(&now.checkout.join(path));
    let git = Git::new(&context.environ, &now.git_dir);
    let is_alike = |known: &String| git.differing(known, &present).is_ok_and(|paths| paths.iter().all(is_definition));
    let is_same = before.git_dir == now.git_dir && old.known_checkout().is_some_and(is_alike);
    if has_trees {
        now.base = present;
    }
    now.recorded_as = Some(was.recorded_as().clone());
    Ok(is_same)
}

/// Puts the reused work under the new run's refs, so that the old run can be removed.
pub fn keep_commits<'a>(
    context: &Context,
    plan: &Plan,
    changes: impl Iterator<Item = (&'a StepId, &'a Change)>,
) -> Result<()> {
    let Some(worktrees) = &plan.worktrees else { return Ok(()) };
    let refs = changes.map(|(step, change)| (WorktreeStatus::reference(&plan.run_id, step), change.to.clone()));
    let scratch = tempfile::tempdir_in(context.home.cache())?;
    let git = Git::new(&context.environ, &worktrees.git_dir);
    let repository = Repository { git, syncs_in: plan.sync_work.then_some(scratch.path()) };
    Ok(runner::crash::around("rerun.refs", || repository.create_refs(&refs.collect()))?)
}
