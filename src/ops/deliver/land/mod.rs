//! `cohort land`: a run with a step for each run to be landed. This submits it, and [`step`] is each step's process.

mod shell;
pub mod step;
mod work;

use std::collections::HashSet;

use crate::model::error::{Error, Result};
use crate::model::land::Land;
use crate::model::outcome::State;
use crate::model::plan::Worktrees;
use crate::model::spec::{self, CompiledWorkflow, Origin, RunSpec, Target, Tasks};
use crate::model::task::{self, Call, Task};
use crate::model::usage::Budget;
use crate::model::{Millis, text, units};
use crate::ops::deliver::{branch, changes, checks};
use crate::ops::query::result;
use crate::ops::submit::worktrees;
use crate::ops::submit::{self, Submitted};
use crate::ops::{Context, Defaults};
use crate::store::RunDir;
use crate::worktree::{Git, checkout, land};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Without it, the caller's current branch.
    pub onto: Option<String>,
    pub verify: Option<String>,
    pub retries: u32,
    /// For each step, all in all.
    pub timeout: Option<Millis>,
    pub label: Option<String>,
    pub notify: Option<String>,
    pub budget: Budget,
}

pub fn land(context: &Context, runs: &[RunDir], options: &Options) -> Result<Submitted> {
    let cwd = submit::directory(context, None)?;
    let (top, git_dir) = checkout::locate(&Git::new(&context.environ, &cwd)).map_err(|error| {
        Error::new(format!("nothing can be landed from {}: {error}", cwd.display()))
            .hint("run it in a checkout of the runs' repository")
    })?;
    let git = Git::new(&context.environ, &top);
    let onto = target(&git, options.onto.as_deref())?;
    land::find_checkout(&git.at(&git_dir), &onto)?;
    git.for_user().run(&["var", "GIT_COMMITTER_IDENT"]).map_err(branch::uncommittable)?;
    let worktrees = worktrees::of(top, git_dir);

    let mut seen = HashSet::new();
    let runs: Vec<&RunDir> = runs.iter().filter(|run| seen.insert(run.id())).collect();
    let verify = options.verify.clone().filter(|check| !check.trim().is_empty());
    let (settings, defaults) = (context.settings()?, Defaults::default());
    let mut compiler = context.compiler(&settings, &defaults, cwd);
    let (mut steps, mut hopeless) = (Vec::new(), Vec::new());
    for run in &runs {
        let title = title(run, &worktrees)?;
        let latest = work::latest(run);
        if latest.id() != run.id() {
            compiler.note(format!("the work of {} has gone on in {}, so that is landed", run.id(), latest.id()));
        }
        match prospect(&latest) {
            Err(error) => hopeless.push(error),
            Ok(State::Complete) if verify.is_none() && checks::of(&latest).is_empty() => {
                compiler.note(format!("{} has no check, so it is landed unverified; --verify gives one", latest.id()));
            }
            Ok(_) => {}
        }
        let land = Land { run: run.id().clone(), onto: onto.clone(), verify: verify.clone(), retries: options.retries };
        let label = Some(format!("{} {title}", run.id()));
        let options = task::Options { label, timeout: options.timeout, continue_on_error: true, ..Default::default() };
        steps.push(Task { call: Call::Land(Box::new(land)), input: String::new(), options }.into());
    }
    if hopeless.len() == runs.len() {
        return Err(hopeless.into_iter().next().unwrap_or_else(|| Error::new("no run is named")));
    }
    hopeless.into_iter().for_each(|error| compiler.note(error.message));

    let name = format!("land {} on {onto}", units::count(runs.len() as u64, "run"));
    let workflow = compiler.workflow(name, String::new(), steps, Vec::new())?;
    let run_options = spec::Options {
        label: options.label.clone(),
        notify: options.notify.clone(),
        budget: options.budget,
        // Each step syncs what it writes, and the checkout is not its work.
        no_sync_work: true,
        ..Default::default()
    };
    let compiled =
        CompiledWorkflow { workflow, runtimes: compiler.runtimes, worktrees: Some(worktrees), notes: compiler.notes };
    let target = Target::Compiled(Box::new(compiled));
    submit::submit_one(
        context,
        RunSpec { target, tasks: Tasks::Text(String::new()), options: run_options, origin: Origin::Landing },
    )
}

/// As [`land`], for a caller that may be in any directory.
#[cfg(any(feature = "top", feature = "web"))]
pub fn land_where_submitted(context: &Context, run: &RunDir, options: &Options) -> Result<Submitted> {
    land(&Context { cwd: Some(run.plan()?.workflow.cwd), ..context.clone() }, std::slice::from_ref(run), options)
}

fn target(git: &Git, asked: Option<&str>) -> Result<String> {
    let current = || {
        land::current_branch(git)?.ok_or_else(|| {
            Error::new("HEAD is detached, so there is no branch to land on")
                .hint("switch to one, or name it with --onto")
        })
    };
    let branch = asked.map_or_else(current, |name| Ok(name.trim_start_matches("refs/heads/").to_owned()))?;
    match git.run(&["show-ref", "--verify", &format!("refs/heads/{branch}")]) {
        Ok(_) => Ok(branch),
        Err(_) => {
            Err(Error::new(format!("there is no branch {branch}")).hint(format!("`git branch {branch}` makes it")))
        }
    }
}

/// Refuses a run that could never be landed in this repository.
fn title(run: &RunDir, here: &Worktrees) -> Result<String> {
    let (id, plan) = (run.id(), run.plan()?);
    match plan.worktrees.as_ref().filter(|_| plan.workflow.has_trees()) {
        None => Err(Error::new(format!("the run {id} used no worktree, so it has no changes to land"))
            .hint("its steps worked in the directory itself; --worktree keeps their work apart")),
        Some(own) if own.git_dir != here.git_dir => {
            Err(Error::new(format!("the run {id} is of another repository, {}", own.checkout.display()))
                .hint("land it from there"))
        }
        Some(_) => Ok(text::gist(plan.label.as_ref().or(plan.task_start.as_ref()).unwrap_or(&plan.workflow.name), 80)),
    }
}

/// The run's state, unless it has ended with nothing to land.
fn prospect(run: &RunDir) -> Result<State> {
    let (id, state) = (run.id(), result::current(run).state);
    match state {
        State::Failed | State::Cancelled => Err(work::unfinished(run, state)),
        State::Complete if changes::select(run, &[])?.units.is_empty() => {
            Err(Error::new(format!("the run {id} has no changes to land"))
                .hint(format!("`cohort result {id}` may say why")))
        }
        State::Complete | State::Queued | State::Running | State::Paused => Ok(state),
    }
}
