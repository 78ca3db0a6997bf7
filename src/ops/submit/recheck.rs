//! `cohort recheck`: a new run of a piece of work that takes over every agent's turn, and runs the checks again.

use std::collections::HashSet;

use super::commit::{Seed, Submitted, commit_one};
use super::succession::{self, Succession};
use super::{last_checks, prepare, worktrees};
use crate::engine::reuse::{self, Inheritance};
use crate::engine::{Engine, TaskRun, Worktree};
use crate::model::check::Check;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::StepId;
use crate::model::option::SpecOption;
use crate::model::outcome::State;
use crate::model::plan::{Plan, Workflow};
use crate::model::spec::{self, CompiledWorkflow, Options, Origin, RunSpec, Target, Tasks};
use crate::model::step::Node;
use crate::model::task::{Call, Task};
use crate::model::work::{ConcernKind, Role, Work};
use crate::ops::query::{result, work};
use crate::ops::{Context, control};
use crate::store::{CheckInput, RunDir};

#[derive(Default)]
pub struct Request {
    /// In place of every check of the work, but not of the project's.
    pub verify: Option<String>,
    pub worktree_setup: Option<String>,
}

/// What came of rechecking several pieces of work. One that is refused does not hold the others up.
pub struct Rechecked {
    pub submitted: Vec<Submitted>,
    pub refusals: Vec<Error>,
}

/// It is an error if all are refused.
pub fn recheck_each(context: &Context, runs: &[RunDir], request: &Request) -> Result<Rechecked> {
    let mut done = Rechecked { submitted: Vec::new(), refusals: Vec::new() };
    let mut seen = HashSet::new();
    for run in runs.iter().filter(|run| seen.insert(run.work_id(None))) {
        match recheck(context, run, request) {
            Ok(submitted) => done.submitted.push(submitted),
            Err(error) => done.refusals.push(error),
        }
    }
    if done.submitted.is_empty() {
        return Err(done.refusals.into_iter().next().unwrap_or_else(|| Error::new("there is no work to check again")));
    }
    Ok(done)
}

/// Any run of a piece of work stands for its head.
pub fn recheck(context: &Context, named: &RunDir, request: &Request) -> Result<Submitted> {
    control::refuse_too_new(named)?;
    let work = named.work()?;
    let mut version = work.version();
    let old = work.head_run().unwrap_or(named.clone());
    let engine = old.load()?;
    let is_paused = refuse_unfit(&old, &engine)?;
    let has_chosen = engine.has_chosen() && engine.plan().rechecks.is_none();
    let mut inheritance = reuse::inherit_attempts(&engine);
    refuse_agent_turn(&engine, &inheritance)?;
    refuse_unchecked_tree(&inheritance)?;
    let has_concern = || {
        work::status(context, &work).is_some_and(|it| it.concerns.iter().any(|it| it.kind == ConcernKind::Protected))
    };
    if request.verify.is_some() && has_concern() {
        let id = old.id();
        return Err(Error::new(format!("the run {id} has changed what checks it, and another check would hide that"))
            .hint(hint!["look at it, and ", Verb::Approve.on(id), " first"]));
    }
    let (spec, inputs) = spec_of(&old, &engine, request)?;
    let settled = prepare::prepare(context, spec)?.settle(context)?;
    if is_paused {
        control::cancel(context, std::slice::from_ref(&old), false)?;
        version = old.work()?.version();
    }
    succession::refuse_unfinished(&old.work()?, named.id())?;

    let plan = settled.plan(context);
    context.home.run(&plan.run_id).repoint_all(&mut inheritance, &old);
    let Inheritance { engine, facts, jobs, .. } = inheritance;
    let changes = engine.trees().flat_map(|(_, tree)| &tree.changes);
    worktrees::keep_commits(context, &plan, changes.map(|(step, change)| (step, change)))?;
    let fill = |draft: &RunDir| draft.copy_inputs(&inputs).and_then(|()| draft.inherit(&old, &jobs, &HashSet::new()));
    let inherits = engine.saved_commits().cloned().collect();
    let succession = Some(Succession::new(&old, version, Role::Recheck, inherits));
    let mut submitted = commit_one(context, settled, Seed { facts, fill: Some(&fill), succession })?;
    let only_chosen = || format!("only the chosen attempt goes on; the alternatives stay in the run {}", old.id());
    submitted.notes.extend(has_chosen.then(only_chosen));
    Ok(submitted)
}

/// Returns whether the run is paused, which it may be only before it has begun.
fn refuse_unfit(old: &RunDir, engine: &Engine) -> Result<bool> {
    let id = old.id();
    if !engine.plan().workflow.has_trees() || engine.plan().workflow.is_landing() {
        return Err(Error::new(format!("the run {id} has no work in a worktree to check again"))
            .hint(hint![Verb::Resume.on(id), " tries its failed steps again"]));
    }
    match result::current(old).state {
        State::Complete if engine.complete_units().is_empty() => {
            Err(Error::new(format!("the run {id} has changed nothing, so there is nothing to check"))
                .hint(hint![Verb::Continue.on(id), " gives its agent another turn"]))
        }
        State::Complete => Ok(false),
        State::Failed if engine.has_failed_a_check() => Ok(false),
        State::Cancelled if engine.plan().rechecks.is_some() => Ok(false),
        State::Paused if engine.awaited_baseline().is_some() => Ok(true),
        state @ (State::Failed | State::Cancelled | State::Paused) => {
            Err(Error::new(format!("the run {id} is {state}, and not because of a check or a set-up"))
                .hint(hint![Verb::Resume.on(id), " carries it on"]))
        }
        state @ (State::Queued | State::Running) => {
            Err(Error::new(format!("the run {id} is {state}")).hint(hint!["wait for it, or ", Verb::Cancel.on(id)]))
        }
    }
}

fn refuse_agent_turn(old: &Engine, inheritance: &Inheritance) -> Result<()> {
    let id = &old.plan().run_id;
    if let Some(step) = inheritance.lost_turn(old) {
        return Err(Error::new(format!("the agent of step {step} of the run {id} would have to work again"))
            .hint(hint![Verb::Resume.on(id), " or ", Verb::Rerun.on(id), " has it do so"]));
    }
    // The conversation that it was to go on with is in the old run's directory.
    if old.plan().source.is_none() && inheritance.jobs.is_empty() {
        return Err(Error::new(format!("the agent of the run {id} has not had its turn"))
            .hint(hint![Verb::Continue.on(id), " gives it one, with the project's set-up as it is now"]));
    }
    Ok(())
}

/// The run's own tree is checked at its end, and so is that of an attempt of `--best-of`.
/// Any other can be checked only by a step that has yet to complete in it.
fn refuse_unchecked_tree(Inheritance { engine, .. }: &Inheritance) -> Result<()> {
    let is_apart = |(id, tree): &(&StepId, &Worktree)| {
        let is_main = **id == StepId::RUN || engine.attempt_of(id) == Some(id);
        !is_main && tree.merged.is_none() && !tree.changes.is_empty()
    };
    let is_in_use = |id: &StepId| engine.tasks().any(|task| task.tree().as_ref() == Some(id) && !task.is_complete());
    match engine.trees().filter(is_apart).find(|(id, _)| !is_in_use(id) && !engine.is_to_be_merged(id)) {
        None => Ok(()),
        Some((step, _)) => Err(Error::new(format!(
            "step {step} of the run {} has a worktree of its own, and no check that could run there again",
            engine.plan().run_id
        ))
        .hint(hint!["a landing checks it, with ", SpecOption::Verify, " if you give one"])),
    }
}

fn spec_of(old: &RunDir, engine: &Engine, request: &Request) -> Result<(RunSpec, Vec<CheckInput>)> {
    let plan = engine.plan();
    let trees = plan.worktrees.as_ref().ok_or_else(|| Error::new(format!("the run {} has no repository", old.id())))?;
    let verify = request.verify.as_ref().filter(|script| !script.trim().is_empty());
    let workflow = workflow_of(plan, verify);
    let has_shared_tree = workflow.is_best_of()
        || engine.tree(&StepId::RUN).is_some()
        || engine.tasks().any(|task: &TaskRun| task.tree() == Some(StepId::RUN));

    let own_trees = engine.trees().filter(|(id, _)| !engine.is_alternative(id));
    let held = old.checks(engine, &own_trees.flat_map(|(_, tree)| &tree.changes).map(|(_, it)| &it.to).collect());
    let mut checks: Vec<Check> = held.into_iter().map(|held| held.check).collect();
    if let Some(script) = verify {
        let cwd = plan.workflow.cwd.strip_prefix(&trees.checkout).map(Into::into).unwrap_or_default();
        let like = checks.pop().filter(|check| !check.is_project).unwrap_or(Check { cwd, ..Check::default() });
        checks = vec![Check { script: script.clone(), ..like }];
    }
    let of_last = last_checks::last_task(workflow.main_list(), false).and_then(|last| last.options.verify.as_ref());
    checks.retain(|check| has_shared_tree && Some(&check.script) != of_last);
    let (work, inputs) = old.work_of_continuation(engine, None, checks);
    let Work { earlier_tasks, unfinished, repairs, .. } = plan.work.clone();

    let mut source = plan.source.clone();
    if let Some(source) = &mut source {
        source.defaults.verify = verify.or(source.defaults.verify.as_ref()).cloned();
        source.worktree_setup = request.worktree_setup.clone().or(source.worktree_setup.take());
    }
    let origin = Origin::Recheck(Box::new(spec::Recheck {
        of: old.id().clone(),
        recorded_as: plan.recorded_as().clone(),
        base: trees.base.clone(),
        has_shared_tree,
        wants_baseline: engine.awaited_baseline().is_some(),
        source,
        work: Work { earlier_tasks, unfinished, repairs, ..work },
    }));
    let options = Options {
        label: plan.label.clone(),
        notify: plan.notify.clone(),
        budget: plan.budget_to_keep(engine.budget()),
        wait_for_quota: plan.workflow.wait_for_quota,
        // An empty one keeps that of the settings out.
        worktree_setup: Some(request.worktree_setup.clone().or(trees.setup.clone()).unwrap_or_default()),
        no_sync_work: !plan.sync_work,
        ..Options::default()
    };
    let runtimes = engine.runtimes().clone();
    let compiled = CompiledWorkflow { workflow, runtimes, worktrees: None, confinement: None, notes: Vec::new() };
    let tasks = Tasks::Text(plan.workflow.task.clone());
    Ok((RunSpec { target: Target::Compiled(Box::new(compiled)), tasks, options, origin }, inputs))
}

/// The old run's steps, less the checks at their end, and with `verify` for each of their own checks.
fn workflow_of(plan: &Plan, verify: Option<&String>) -> Workflow {
    let mut workflow = plan.workflow.clone();
    for steps in workflow.main_lists_mut() {
        steps.retain(|step| !matches!(&step.node, Node::Task(task) if task.check().is_some()));
    }
    let mut replace = |task: &mut Task, is_until: bool| match verify.filter(|_| task.options.tree.is_some()) {
        Some(script) if is_until => task.call = Call::Shell(script.clone()),
        Some(script) if task.options.verify.is_some() => {
            task.options.verify = Some(script.clone());
            task.options.is_project_check = false;
        }
        Some(_) | None => {}
    };
    workflow.chain.iter_mut().for_each(|step| step.change_tasks(&mut replace));
    workflow
}
