//! The checks that a run's work has passed, and whether they speak for it as it is.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use crate::engine::{Engine, TaskRun};
use crate::model::Millis;
use crate::model::id::{JobId, Part};
use crate::model::sandbox::Sandbox;
use crate::model::task::Call;
use crate::model::template::{self, INPUT_VARIABLES};
use crate::store::RunDir;
use crate::worktree::Git;

/// A line for the shell, and what it needs to run again on other files.
#[derive(Clone, Debug, Default)]
pub struct Check {
    pub script: String,
    /// Within the tree.
    pub cwd: PathBuf,
    /// Paths among the values are as the checkout has them.
    pub env: BTreeMap<String, String>,
    pub stdin: Option<PathBuf>,
    pub chain_dir: Option<PathBuf>,
    pub timeout: Option<Millis>,
    pub sandbox: Option<Sandbox>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// No check has passed.
    Unverified,
    /// The files have changed since the last one began.
    Outdated,
    Verified,
}

/// Its `verify`, or the `until` that it is.
fn script_of(task: &TaskRun) -> Option<&String> {
    let is_until = task.is_check && task.id.conditioned().is_none();
    match &task.spec.call {
        _ if !task.is_complete() || task.tree().is_none() => None,
        Call::Shell(script) if is_until => {
            task.last_attempt().filter(|(_, it)| it.exit_code == Some(0)).map(|_| script)
        }
        Call::Shell(_) | Call::Argv(_) | Call::Pinned { .. } | Call::Agent(_) | Call::Land(_) => {
            task.spec.options.verify.as_ref()
        }
    }
}

/// Those of a run and of the runs that it continues, each once, oldest first.
pub fn of(run: &RunDir) -> Vec<Check> {
    let load = |run: RunDir| run.load().ok().map(|engine| (run, engine));
    let earlier = |(_, engine): &(RunDir, Engine)| load(run.home().run(engine.plan().continues.as_ref()?));
    let runs: Vec<(RunDir, Engine)> = std::iter::successors(load(run.clone()), earlier).collect();
    let mut seen = HashSet::new();
    // The latest of several alike has the latest output on its stdin.
    let all = runs.iter().flat_map(|(run, engine)| engine.tasks().rev().filter_map(|task| check(run, engine, task)));
    let mut checks: Vec<Check> =
        all.filter(|it| seen.insert((it.script.clone(), it.cwd.clone(), it.env.clone()))).collect();
    checks.reverse();
    checks
}

fn check(run: &RunDir, engine: &Engine, task: &TaskRun) -> Option<Check> {
    let (script, plan, options) = (script_of(task)?.clone(), engine.plan(), &task.spec.options);
    let checkout = &plan.worktrees.as_ref()?.checkout;
    let attempt = match task.reused.as_deref() {
        Some((_, (origin, step))) => {
            run.home().run(origin).attempt(&JobId { step: step.clone(), part: Part::Work, number: 1 })
        }
        None => run.attempt(task.jobs().next_back()?.0),
    };
    let inputs = plan.workflow.inputs.iter().map(|(name, value)| (template::input_variable(name), value.clone()));
    let mut env: BTreeMap<String, String> = options.env.clone().into_iter().chain(inputs).collect();
    // Its job has the templates filled in.
    if let Ok(job) = attempt.job() {
        let depth =
            options.cwd.as_ref().unwrap_or(&plan.workflow.cwd).strip_prefix(checkout).ok()?.components().count();
        let tree = job.cwd.ancestors().nth(depth)?.to_string_lossy();
        let is_own = |name: &String| {
            options.env.contains_key(name) || name.starts_with(INPUT_VARIABLES) || name == "COHORT_ITEM"
        };
        let own = job.env.into_iter().filter(|(name, _)| is_own(name));
        env.extend(own.map(|(name, value)| (name, value.replace(&*tree, &checkout.to_string_lossy()))));
    }
    Some(Check {
        cwd: options.cwd.as_ref().unwrap_or(&plan.workflow.cwd).strip_prefix(checkout).ok()?.to_owned(),
        stdin: if task.is_check { Some(attempt.input()) } else { run.file_of(&task.output()) },
        chain_dir: Some(run.chain_dir()),
        timeout: options.timeout,
        sandbox: options.sandbox.clone(),
        script,
        env,
    })
}

/// Of the work that ends at these commits. Several trees were never checked together.
pub fn standing(git: &Git, engine: &Engine, ends: &[&String]) -> Standing {
    let passed: HashSet<&String> =
        engine.tasks().filter(|task| task.tree().is_some()).filter_map(TaskRun::verified_tree).collect();
    match ends {
        _ if passed.is_empty() => Standing::Unverified,
        [only] if git.tree_of(only).is_ok_and(|tree| passed.contains(&tree)) => Standing::Verified,
        _ => Standing::Outdated,
    }
}
