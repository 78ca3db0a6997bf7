//! A new run from the definitions as they are now, which takes over the finished work that still holds.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::changed_files::{self, ChangedFiles};
use super::commit::{Seed, Submitted, commit_one};
use super::plan::Settled;
use super::prepare::prepare_with;
pub use super::stale_steps::Doubt;
use super::stale_steps::StaleSteps;
use super::succession::{self, Succession};
use super::worktrees;
use crate::backlog::Reread;
use crate::catalog::chain;
use crate::engine::reuse::{self, Inheritance, Obstacle};
use crate::engine::{Engine, Surroundings, TaskRun};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::fact::Fact;
use crate::model::hint::{Verb, hint};
use crate::model::id::StepId;
use crate::model::outcome::{State, StepState};
use crate::model::plan::{Defaults, Plan, Source};
use crate::model::sandbox::Sandbox;
use crate::model::spec::{self, Options, Origin, RunSpec, Target, Tasks};
use crate::model::task::Call;
use crate::model::text;
use crate::model::work::{Member, Role};
use crate::ops::query::result;
use crate::ops::{Context, control};
use crate::settings::Settings;
use crate::store::{self, RunDir};
use crate::worktree::{Git, checkout, tasks};

#[derive(Default)]
pub struct Request {
    /// Steps to run again, whatever holds.
    pub from: Vec<String>,
    /// Keep the steps that may be stale.
    pub reuse: bool,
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
    /// Why it may be stale, though it could be reused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<Doubt>,
}

pub struct Rerun {
    old: RunDir,
    settled: Settled,
    plan: Arc<Plan>,
    from: Vec<StepId>,
    stale: StaleSteps,
    changed: ChangedFiles,
    /// Why it cannot start until the user has chosen what becomes of the steps that may be stale.
    pub refusal: Option<Error>,
    /// What the user should know of how the run was read.
    pub notes: Vec<String>,
}

/// Checks all that can be checked, and changes no run.
pub fn prepare(context: &Context, old: &RunDir, request: &Request) -> Result<Rerun> {
    let id = old.id();
    control::refuse_too_new(old)?;
    if old.status().is_some_and(|status| status.follows.is_some()) {
        return Err(Error::new(format!("the run {id} follows a pull request, and has no definition"))
            .hint(hint![Verb::Resume.on(id), " has it try again"]));
    }
    let state = result::current(old).state;
    if !state.is_at_rest() {
        return Err(Error::new(format!("the run {id} is {state}")).hint(hint!["wait for it, or ", Verb::Cancel.on(id)]));
    }
    let engine = old.load().map_err(|error| Error::from(error).within("it cannot be run again"))?;
    let plan = engine.plan();
    control::refuse_misfire(plan)?;
    if plan.fork.is_some() {
        return Err(Error::new(format!("the run {id} is a fork, and has no definition"))
            .hint(hint![Verb::Fork, " makes another"]));
    }
    if plan.workflow.is_landing() {
        return Err(Error::new(format!("the run {id} is a landing, and has no definition"))
            .hint(hint![Verb::Resume.on(id), " tries again what it left out"]));
    }

    if let Some(first) = &plan.continues {
        return Err(Error::new(format!("the run {id} continues {first}, and has no definition"))
            .hint(hint![Verb::Continue.on(id), " gives its agent another turn"]));
    }
    if let Some(earlier) = plan.rechecks.as_ref().filter(|_| plan.source.is_none()) {
        return Err(Error::new(format!("the run {id} checks {earlier} again, and has no definition"))
            .hint(hint![Verb::Recheck.on(id), " checks it once more"]));
    }
    if plan.has_dependencies() && engine.is_yet_to_start() {
        return Err(Error::new(format!("the run {id} waits for other work, and has not started")).hint(hint![
            "it starts by itself once that is done; if it has failed or was cancelled, ",
            Verb::Resume.on(id),
            " has it wait again"
        ]));
    }
    let mut notes = Vec::new();
    let work = old.work()?;
    if work.unfinished().is_some_and(|(run, _)| run.id() != id) {
        succession::refuse_unfinished(&work, id)?;
    }
    let is_continued =
        |member: &&Member| !matches!(member.role, Role::Rerun | Role::Recheck) && work.has_changed(member);
    if let Some(Member { run, .. }) = work.later_than(id).filter(is_continued).last() {
        notes.push(format!("what the run {run} has changed since is not in this one, unless it was applied"));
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
    let settings = context.settings()?;
    let sandbox = kept_sandbox(&source, &settings);
    let options = Options {
        label: plan.label.clone(),
        cwd: Some(plan.workflow.cwd.clone()),
        notify: plan.notify.clone(),
        budget: plan.budget_to_keep(engine.budget()),
        wait_for_quota: plan.workflow.wait_for_quota,
        worktree_setup: source.worktree_setup,
        no_sync_work: source.no_sync_work,
        // Work that lands by itself starts from its branch as that is now.
        base: plan.work.landing.as_ref().map(|landing| format!("refs/heads/{}", landing.onto)).or(source.base),
        defaults: Defaults { sandbox, ..source.defaults },
        ..Options::default()
    };
    let mut carried = store::work_of_rerun(plan, engine.spent());
    let mut task = plan.workflow.task.clone();
    if work.record.landings.is_empty()
        && let Some(old) = &plan.work.task
        && let Some(reworded) = Reread::of(&*context.files, plan, old).and_then(|it| it.reworded())
        && is_backlog_current(context, plan)
    {
        notes.push(format!("its task has been reworded in {}, and this run has the new words", old.source));
        task = reworded.text;
        carried.task = Some(reworded.task);
    }
    let origin = Origin::Rerun(spec::Rerun {
        of: id.clone(),
        recorded_as: plan.worktrees.as_ref().map(|_| plan.recorded_as().clone()),
        stacked_on: source.stacked_on,
        work: carried,
    });
    let spec = RunSpec { target, tasks: Tasks::Text(task), options, origin };
    let prepared = prepare_with(context, &settings, spec).map_err(|error| {
        let is_lost = source.inferred && request.chain.is_none() && error.kind == ErrorKind::UnknownTarget;
        if is_lost { error.hint("its file was not recorded; name it with --chain") } else { error }
    })?;
    let settled = prepared.settle(context)?;
    let new_plan = Arc::new(settled.plan(context));

    let new = Engine::new(new_plan.clone());
    // The members of a fan-out are not in the new plan yet.
    let step = |selector: &String| match new.select(selector) {
        Some((id, _)) => Ok(id),
        None => result::step_id(&engine, old, selector),
    };
    let from: Vec<StepId> = request.from.iter().map(step).collect::<Result<_>>()?;

    let changed = ChangedFiles::find(context, old, &engine, &new_plan, &settled.0.definition_files)?;
    let stale = StaleSteps::find(&engine, &new_plan, &from, &changed);
    let refusal = stale.refusal(plan, !from.is_empty(), request.reuse);
    if refusal.is_none() && !stale.doubts.is_empty() && !request.reuse {
        notes.push(format!("what --from does not reach is reused, though {}", stale.describe()));
    }
    Ok(Rerun { old: old.clone(), settled, plan: new_plan, from, stale, changed, refusal, notes })
}

/// Whether the file of the task of `plan` says what the user wants now. A tracked one on some other branch does not.
fn is_backlog_current(context: &Context, plan: &Plan) -> bool {
    let Some((trees, file)) = plan.worktrees.as_ref().zip(plan.task_file()) else { return true };
    let git = Git::in_checkout(&context.environ, trees);
    plan.work.follows_backlog_on(checkout::branch(&git).as_deref())
        || tasks::is_tracked(&git, &file.path).is_ok_and(|is| !is)
}

/// The sandbox that the old run had from its flags and its settings, which today's settings cannot take away.
fn kept_sandbox(source: &Source, settings: &Settings) -> Option<Sandbox> {
    let flags = &source.defaults.sandbox;
    let Some(old) = source.sandbox.clone() else { return flags.clone() };
    if settings.sandbox.as_ref().and_then(|sandbox| sandbox.rules()).is_none() {
        return Some(old);
    }
    // Today's settings say what they grant, so a path or a variable that was taken out of them is granted no more.
    let Sandbox { write, env, .. } = flags.clone().unwrap_or_default();
    Some(Sandbox { write, env, ..old })
}

impl Rerun {
    fn inherit(&self) -> Result<Inheritance> {
        Ok(reuse::inherit(&self.old.load()?, &self.plan, &self.from, &self.stale.changes))
    }

    pub fn warnings(&self) -> &[String] {
        &self.plan.notes
    }

    pub fn fates(&self) -> Result<Vec<Fate>> {
        Ok(fates(&self.inherit()?, &self.stale))
    }

    pub fn submit(self, context: &Context) -> Result<(Submitted, Vec<Fate>)> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let id = self.old.id();
        if result::current(&self.old).state == State::Paused {
            control::cancel(context, std::slice::from_ref(&self.old), false)?;
        }
        let work = self.old.work()?;
        let version = work.version();
        if !result::current(&self.old).state.has_ended() {
            return Err(
                Error::new(format!("the run {id} has not ended yet")).hint(hint![Verb::Wait.on(id), ", and try again"])
            );
        }
        succession::refuse_unfinished(&work, id)?;
        let mut inheritance = self.inherit()?;
        let old = self.old.load()?;
        let stale = stale_copies(&old, &inheritance);
        let fates = fates(&inheritance, &self.stale);
        let survey = if inheritance.jobs.is_empty() {
            None
        } else {
            let is_doubted = |step: &StepId| self.stale.stays_doubtful(step);
            changed_files::first_survey(context, &old, &self.changed.commands, &inheritance.jobs, is_doubted)?
        };
        if self.stale.keeps_old_trees() {
            // The next rerun has to know that these trees still lack the changes.
            inheritance.facts.push(Fact::CheckoutLeft { commit: old.known_checkout().cloned() });
        }
        context.home.run(&self.plan.run_id).repoint_all(&mut inheritance, &self.old);
        let Inheritance { engine, facts, jobs, .. } = inheritance;
        let changes = engine.trees().flat_map(|(_, tree)| &tree.changes);
        worktrees::keep_commits(context, engine.plan(), changes.map(|(step, change)| (step, change)))?;
        let fill = |draft: &RunDir| {
            survey.iter().try_for_each(|log| draft.write_survey(log))?;
            draft.inherit(&self.old, &jobs, &stale)
        };
        let inherits = engine.saved_commits().cloned().collect();
        let succession = Some(Succession::new(&self.old, version, Role::Rerun, inherits));
        let submitted = commit_one(context, self.settled, Seed { facts, fill: Some(&fill), succession })?;
        Ok((submitted, fates))
    }
}

/// The `output` files of the old steps that are not reused.
fn stale_copies(old: &Engine, inheritance: &Inheritance) -> HashSet<PathBuf> {
    let copy = |task: &TaskRun| task.last_attempt()?.1.saved_to.clone();
    let kept: HashSet<PathBuf> = inheritance.engine.tasks().filter_map(copy).collect();
    old.tasks().filter_map(copy).filter(|file| !kept.contains(file)).collect()
}

fn fates(inheritance: &Inheritance, stale: &StaleSteps) -> Vec<Fate> {
    let steps = inheritance.engine.status(&Surroundings::default()).steps;
    let fates = steps.into_iter().map(|step| Fate {
        title: text::gist(step.title(), 60),
        reused: step.status == StepState::Complete && inheritance.obstacle(&step.id).is_none(),
        skipped: step.status == StepState::Skipped,
        why: inheritance.obstacle(&step.id).filter(|_| step.status != StepState::Skipped),
        stale: stale.doubts.get(&step.id).or(stale.doubts.get(&step.id.condition())).map(|(doubt, _)| *doubt),
        id: step.id,
    });
    fates.collect()
}
