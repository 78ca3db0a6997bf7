//! A run's `survey.json`, and the commands whose files it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use runner::environ::Environ;
use runner::{crash, durable, program};

use super::RunDir;
use crate::engine::{Engine, TaskRun};
use crate::judge::command_files::CommandFiles;
use crate::judge::staleness::{self, Command};
use crate::model::id::Part;
use crate::model::secrets;
use crate::model::survey::{Scope, SurveyLog};
use crate::model::task::Call;
use crate::runtime;

impl RunDir {
    fn survey_file(&self) -> PathBuf {
        self.path().join("survey.json")
    }

    pub fn has_survey_log(&self) -> bool {
        self.survey_file().exists()
    }

    pub fn survey_log(&self) -> SurveyLog {
        let damaged = |_| Some(SurveyLog { unknown_until: runner::now(), ..SurveyLog::default() });
        durable::optional(durable::read_json(&self.survey_file())).unwrap_or_else(damaged).unwrap_or_default()
    }

    /// This is not synced. If a power cut takes it, a rerun treats the commands as possibly stale.
    pub fn write_survey(&self, log: &SurveyLog) -> io::Result<()> {
        crash::around("survey.write", || durable::write(&self.survey_file(), &serde_json::to_vec(log)?)).map(drop)
    }

    /// This is synced, or the run's own changes could later be taken for another's.
    pub fn write_end_of_rest(&self, log: &SurveyLog) -> io::Result<()> {
        crash::around("survey.end-rest", || durable::replace_json(&self.survey_file(), log))
    }

    /// Every command and `verify` of the run. `environ` has the variables that their jobs did not set.
    pub fn commands(&self, engine: &Engine, environ: &Environ) -> Vec<Command> {
        let has_line = |task: &&TaskRun| task.spec.agent().is_none() || task.spec.options.verify.is_some();
        engine.tasks().filter(has_line).flat_map(|task| self.commands_of(engine, task, environ)).collect()
    }

    fn commands_of(&self, engine: &Engine, task: &TaskRun, environ: &Environ) -> Vec<Command> {
        let (plan, options) = (engine.plan(), &task.spec.options);
        let job = task.last_attempt().and_then(|(job, _)| self.attempt(job).job().ok());
        let cwd = directory(engine, task);
        let variable = |name: &str| {
            let own = job.iter().flat_map(|job| &job.env).rfind(|(known, _)| known == name);
            match own {
                _ if name == "PWD" => cwd.to_str().map(str::to_owned),
                Some((_, value)) => Some(value.clone()),
                None => runtime::variable(environ, name).map(str::to_owned),
            }
        };
        let work = match &task.spec.call {
            Call::Shell(line) => Some(CommandFiles::of_line(line, &cwd, &variable)),
            Call::Argv(words) => {
                Some(CommandFiles::of_argv(job.as_ref().map_or(words, |job| &job.argv), &cwd, &variable))
            }
            Call::Pinned { argv, .. } => Some(CommandFiles::of_argv(argv, &cwd, &variable)),
            Call::Agent(_) | Call::Check(_) | Call::Land(_) | Call::SendBack | Call::Follow(_) | Call::Hooks(_) => None,
        };
        let top = plan.worktrees.as_ref().filter(|_| options.is_project_check).map(|trees| &trees.checkout);
        let verify = options.verify.as_ref().map(|line| CommandFiles::of_line(line, top.unwrap_or(&cwd), &variable));
        // An `until` that said no only explains why another round followed.
        let stands = task.is_complete() && !(task.is_until() && task.check_failed());
        let command = |(part, files): (Part, Option<CommandFiles>)| {
            let mut files = files?;
            // A rerun has its own chain directory.
            let is_of_run = |path: &Path| self.path().parent().is_some_and(|runs| path.starts_with(runs));
            files.named.retain(|path| !is_of_run(path));
            files.outputs.retain(|path| !is_of_run(path));
            // A command in a worktree reads that tree's folders, and not the checkout's.
            let copied = plan.worktrees.as_ref().filter(|_| task.tree().is_some()).map(|trees| &trees.checkout);
            files.patterns.retain(|it| !is_of_run(&it.folder) && !copied.is_some_and(|top| it.folder.starts_with(top)));
            let began = if stands { task.last_began(part) } else { None };
            Some(Command {
                step: task.id.clone(),
                part,
                is_in_tree: task.tree().is_some(),
                is_reused: task.reused.is_some() && began <= Some(plan.submitted_at()),
                began,
                ended: task.last_ended(part),
                variables: digests(&files.variables, job.as_ref().map_or(&[], |job| &job.env), environ),
                files,
                record: None,
            })
        };
        [(Part::Work, work), (Part::Verify, verify)].into_iter().filter_map(command).collect()
    }
}

/// The files that a survey of the run covers. `None` if the run has no step that could become stale.
pub fn survey_scope(engine: &Engine, all: &[Command], environ: &Environ) -> Option<Scope> {
    let commands: Vec<&Command> = all.iter().filter(|command| command.began.is_some()).collect();
    let in_checkout = commands.iter().filter(|command| !command.is_in_tree);
    let mut tasks: Vec<&TaskRun> = in_checkout.clone().filter_map(|command| engine.task(&command.step)).collect();
    // A step in the checkout may change the files that a worktree started from. Only a survey tells that from a user's edit.
    if engine.tasks().any(|task| task.tree().is_some() && task.is_complete()) {
        tasks.extend(engine.tasks().filter(|task| task.tree().is_none() && task.started_at().is_some()));
    }
    let dirs: BTreeSet<PathBuf> = tasks.into_iter().map(|task| directory(engine, task)).collect();
    if dirs.is_empty() && commands.is_empty() {
        return None;
    }
    let names: BTreeSet<&String> = in_checkout.flat_map(|command| &command.files.programs).collect();
    let programs = names.into_iter().filter_map(|name| program::find(name, environ, &engine.plan().workflow.cwd).ok());
    let named = commands.iter().flat_map(|command| command.files.named.union(&command.files.outputs)).cloned();
    Some(Scope { dirs, files: named.chain(programs).collect(), patterns: staleness::patterns(all) })
}

/// A digest of each of these variables that a job gets from `environ`, and not from its `own`, from cohort or from its shell.
fn digests(names: &BTreeSet<String>, own: &[(String, String)], environ: &Environ) -> BTreeMap<String, String> {
    let is_callers = |name: &&String| {
        let is_shells = ["PWD", "OLDPWD", "SHLVL", "_"].contains(&name.as_str());
        !is_shells && !name.starts_with("COHORT_") && !own.iter().any(|(known, _)| known == *name)
    };
    let digest = |name: &String| {
        let value = environ.get(OsStr::new(name))?;
        Some((name.clone(), secrets::digest(name, value.as_encoded_bytes())))
    };
    names.iter().filter(is_callers).filter_map(digest).collect()
}

/// Where a task runs, or for one in a worktree the same place in the checkout.
fn directory(engine: &Engine, task: &TaskRun) -> PathBuf {
    let dir = task.spec.options.cwd.as_ref().unwrap_or(&engine.plan().workflow.cwd);
    dir.canonicalize().unwrap_or_else(|_| dir.clone())
}
