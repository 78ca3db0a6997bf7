//! The checks of a run's work, as they were rendered, and the files that go with them to another run.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::durable;

use super::RunDir;
use crate::engine::{Engine, TaskRun};
use crate::model::check::Check;
use crate::model::id::{JobId, Part, StepId};
use crate::model::port;
use crate::model::template::{self, INPUT_VARIABLES};

/// One check of a piece of work.
#[derive(Clone, Debug)]
pub struct HeldCheck {
    pub check: Check,
    /// The step of this run that runs it.
    pub step: Option<StepId>,
}

impl RunDir {
    /// The checks that the changes which end at the `taken` commits must pass: those of the runs that this one
    /// continues, and its own. Each is there once, oldest first.
    pub fn checks(&self, engine: &Engine, taken: &HashSet<&String>) -> Vec<HeldCheck> {
        let tasks = || engine.tasks().filter(|task| !engine.is_alternative(&task.id));
        let carried = engine.plan().work.checks.iter().map(|check| {
            let step = tasks().find(|task| task.spec.check().is_some_and(|own| own.is_same_command(check)));
            let reads_input = check.reads_input && !step.is_some_and(TaskRun::check_ignored_input);
            HeldCheck { check: Check { reads_input, ..check.clone() }, step: step.map(|task| task.id.clone()) }
        });
        let project = tasks().find_map(|task| {
            let check = task.spec.check().filter(|check| check.is_project)?;
            Some(HeldCheck { check: check.clone(), step: Some(task.id.clone()) })
        });
        let own = engine.checking_steps(taken).into_iter().filter_map(|(task, script)| {
            Some(HeldCheck { check: self.rendered(engine, task, script)?, step: Some(task.id.clone()) })
        });
        // The steps that a run has for the carried checks come after all others.
        let carried: Vec<HeldCheck> = carried.collect();
        let is_carried = |own: &Check| carried.iter().any(|it| it.step.is_some() && it.check.is_same_command(own));
        let own: Vec<HeldCheck> = own.filter(|own| !is_carried(&own.check)).collect();
        // Of several alike, the latest has seen the latest files, and has the latest output on its stdin.
        let mut seen = HashSet::new();
        let mut all: Vec<HeldCheck> = carried.into_iter().chain(own).chain(project).collect();
        all.reverse();
        all.retain(|HeldCheck { check, .. }| {
            seen.insert((!check.is_project).then(|| (check.script.clone(), check.cwd.clone(), check.env.clone())))
        });
        all.reverse();
        all
    }

    /// The check that is the `script` of `task`.
    pub fn rendered(&self, engine: &Engine, task: &TaskRun, script: &str) -> Option<Check> {
        let plan = engine.plan();
        let options = &task.spec.options;
        let checkout = &plan.worktrees.as_ref()?.checkout;
        let cwd = options.cwd.as_ref().unwrap_or(&plan.workflow.cwd).strip_prefix(checkout).ok()?;
        let first = JobId { step: task.id.clone(), part: Part::Work, number: 1 };
        let last = task.jobs().map(|(job, _)| job).rfind(|job| !matches!(job.part, Part::Setup | Part::Rebuild));
        let attempt = self.attempt(last.unwrap_or(&first));

        let inputs = plan.workflow.inputs.iter().map(|(name, value)| (template::input_variable(name), value.clone()));
        let mut env: BTreeMap<String, String> = options.env.clone().into_iter().chain(inputs).collect();
        let mut moves = Vec::new();
        // Its job has the templates filled in.
        if let Ok(job) = attempt.job() {
            let is_at_top = options.is_project_check && last.is_some_and(|job| task.checks_in(job.part));
            let depth = if is_at_top { 0 } else { cwd.components().count() };
            moves.extend(job.cwd.ancestors().nth(depth).map(|tree| (tree.into(), checkout.clone())));
            // The first of a name is the step's own. A later one has been fitted to that run's tree.
            for (name, value) in job.env.clone().into_iter().rev() {
                if name == "COHORT_CHAIN_DIR" {
                    // A reused step's job is that of an earlier run.
                    moves.push((PathBuf::from(value), self.chain_dir()));
                } else if options.env.contains_key(&name) || name.starts_with(INPUT_VARIABLES) || name == "COHORT_ITEM"
                {
                    let template = options.env.get(&name).map_or("", String::as_str);
                    env.insert(name, port::pieces(&value, template, &job.env).join(port::PLACEHOLDER));
                }
            }
        }

        let input = if task.is_check { Some(attempt.input()) } else { self.file_of(&task.output()) };
        let input = input.filter(|file| file.metadata().is_ok_and(|found| found.len() > 0));
        // Reading it through another name leaves no trace.
        let may_reopen = ["stdin", "/fd/0"].iter().any(|name| script.contains(name));
        let with_port = options.env.iter().filter(|(_, template)| template.contains(port::PLACEHOLDER));
        let mut check = Check {
            port_variables: with_port.map(|(name, _)| name.clone()).collect(),
            script: script.to_owned(),
            is_project: options.is_project_check,
            cwd: if options.is_project_check { PathBuf::new() } else { cwd.to_owned() },
            env,
            reads_input: input.is_some() && (may_reopen || !task.check_ignored_input()),
            input: input.and_then(|file| Some(file.strip_prefix(self.path()).ok()?.to_owned())),
            chain_dir: None,
            timeout: options.timeout,
            idle_timeout: options.idle_timeout,
            pools: options.pools.clone(),
            backend: options.backend.clone(),
            sandbox: options.sandbox.clone(),
        };
        moves.iter().for_each(|(from, to): &(PathBuf, PathBuf)| check.move_paths(from, to));
        Some(check)
    }

    /// The chain directory that a check of this run sees.
    pub fn chain_dir_of(&self, check: Option<&Check>) -> PathBuf {
        check.and_then(|check| check.chain_dir.as_ref()).map_or_else(|| self.chain_dir(), |dir| self.path().join(dir))
    }

    /// Where a landing keeps what the checks of a step need of the run `of`, relative to its directory.
    pub fn check_files(step: &StepId, of: &RunDir) -> PathBuf {
        Path::new("steps").join(step.to_string()).join(format!("of-{}", of.id()))
    }

    /// Gives the run the `inputs` of checks that it has taken over. The caller syncs them.
    pub fn copy_inputs(&self, inputs: &[CheckInput]) -> io::Result<()> {
        for CheckInput { from, to } in inputs {
            let to = self.path().join(to);
            to.parent().map_or(Ok(()), durable::make_dirs)?;
            durable::remove(&to)?;
            // It is never written again, so a link will do.
            fs::hard_link(from, &to).or_else(|_| fs::copy(from, &to).map(drop)).map_err(durable::at(from))?;
        }
        Ok(())
    }

    /// Has this run's `checks` look for their inputs in `folder` of another run, and returns what to copy there.
    pub fn move_inputs(&self, checks: &mut [Check], folder: &Path) -> Vec<CheckInput> {
        let mut inputs = Vec::new();
        for (number, input) in (1..).zip(checks.iter_mut().filter_map(|check| check.input.as_mut())) {
            let to = folder.join(format!("input-{number}"));
            inputs.push(CheckInput { from: self.path().join(&*input), to: to.clone() });
            *input = to;
        }
        inputs
    }
}

#[derive(Clone, Debug)]
pub struct CheckInput {
    from: PathBuf,
    /// Relative to the directory of the run that takes it.
    to: PathBuf,
}
