//! Shows and applies what steps changed in their worktrees.

use std::fs::File;
use std::io::{Read, Seek};

use serde::Serialize;

use super::Context;
use super::result::step_id;
use crate::engine::{Engine, TaskRun};
use crate::model::error::{Error, Result};
use crate::model::fact::Change;
use crate::model::id::StepId;
use crate::model::plan::Worktrees;
use crate::store::RunDir;
use crate::worktree::{self, Applied, Checkout, Git};

#[derive(Debug, Serialize)]
pub struct Application {
    pub step: StepId,
    pub outcome: Outcome,
    /// The files that changed, or that conflict.
    pub files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    AlreadyApplied,
    Conflict,
}

/// The saved changes of some of a run's steps.
pub struct Changes {
    run: RunDir,
    worktrees: Worktrees,
    pub steps: Vec<(StepId, Vec<Change>)>,
    /// Steps with changes that were left out because they did not complete.
    pub passed_over: Vec<StepId>,
}

pub(super) fn of_task(task: &TaskRun) -> Option<(StepId, Vec<Change>)> {
    task.changes.clone().filter(|changes| !changes.is_empty()).map(|changes| (task.id.clone(), changes))
}

/// Those of every step, complete or not.
pub fn all(run: &RunDir) -> Result<Changes> {
    choose(run, &run.load()?, &[StepId::RUN])
}

/// Those of the steps named by `selectors`, or else of the complete ones.
pub fn select(run: &RunDir, selectors: &[String]) -> Result<Changes> {
    let engine = run.load()?;
    choose(run, &engine, &selectors.iter().map(|selector| step_id(&engine, run, selector)).collect::<Result<Vec<_>>>()?)
}

fn choose(run: &RunDir, engine: &Engine, named: &[StepId]) -> Result<Changes> {
    let no_trees = || {
        Error::new(format!("the run {} used no worktree, so it has no saved changes", run.id()))
            .hint("its steps worked in the directory itself; see `git diff`")
    };
    let worktrees = engine.plan().worktrees.clone().ok_or_else(no_trees)?;

    let chosen = |task: &&TaskRun| {
        if named.is_empty() { task.is_complete() } else { named.iter().any(|id| task.id.is_within(id)) }
    };
    let passed_over =
        engine.tasks().filter(|task| named.is_empty() && !chosen(task)).filter_map(of_task).map(|(id, _)| id).collect();
    Ok(Changes {
        run: run.clone(),
        worktrees,
        steps: engine.tasks().filter(chosen).filter_map(of_task).collect(),
        passed_over,
    })
}

impl Changes {
    /// A patch that `git apply` takes, in a file that has no name.
    pub fn patch(&self, context: &Context, changes: &[Change]) -> Result<File> {
        let (git, mut file) = (Git::new(&context.environ, &self.worktrees.git_dir), tempfile::tempfile()?);
        changes.iter().try_for_each(|change| worktree::write_patch(&git, &change.from, &change.to, &file))?;
        file.rewind()?;
        Ok(file)
    }

    /// The start of a patch, as text.
    pub fn patch_text(&self, context: &Context, changes: &[Change], most: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.patch(context, changes)?.take(most).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Applies each step to the submitter's checkout, whole or not at all. Nothing is staged.
    pub fn apply(&self, context: &Context) -> Result<Vec<Application>> {
        let unusable = |error| Error::new(format!("{} cannot be changed: {error}", self.worktrees.checkout.display()));
        let _only_one = runner::lock::Lock::take(&context.home.apply_lock())?;
        let mut checkout = Checkout::open(Git::new(&context.environ, &self.worktrees.checkout)).map_err(unusable)?;
        let mut applications = Vec::new();
        for (step, changes) in &self.steps {
            let (outcome, files) = match checkout.apply(changes).map_err(unusable)? {
                Applied::Files(files) if files.is_empty() => (Outcome::AlreadyApplied, files),
                Applied::Files(files) => (Outcome::Applied, files),
                // Later work on top of it, a later step's for one, looks like a conflict.
                Applied::Conflicts(_) if is_marked(&self.run, step, changes) => (Outcome::AlreadyApplied, Vec::new()),
                Applied::Conflicts(files) => (Outcome::Conflict, files),
            };
            if let Some(last) = changes.last().filter(|_| outcome != Outcome::Conflict) {
                self.run.mark_applied(step, &last.to)?;
            }
            applications.push(Application { step: step.clone(), outcome, files });
        }
        Ok(applications)
    }
}

fn is_marked(run: &RunDir, step: &StepId, changes: &[Change]) -> bool {
    changes.last().is_some_and(|last| run.applied(step).as_ref() == Some(&last.to))
}

/// The steps whose changes were neither applied by cohort nor are in the checkout by another route.
pub(super) fn unapplied(context: &Context, run: &RunDir, engine: &Engine) -> Vec<StepId> {
    let mut steps: Vec<_> =
        engine.tasks().filter_map(of_task).filter(|(step, changes)| !is_marked(run, step, changes)).collect();
    let trees = engine.plan().worktrees.as_ref().filter(|_| !steps.is_empty());
    if let Some(checkout) = trees.and_then(|trees| Checkout::open(Git::new(&context.environ, &trees.checkout)).ok()) {
        steps.retain(|(_, changes)| !checkout.contains(changes).unwrap_or(false));
    }
    steps.into_iter().map(|(step, _)| step).collect()
}
