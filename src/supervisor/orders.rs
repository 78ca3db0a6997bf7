//! Turns a launch into a keeper's orders and the child's input.

use std::fs;
use std::io;
use std::path::Path;

use runner::attempt::{Attempt, Job, Owner, Stdin};
use runner::environ::Environ;
use runner::sync::Changes;
use runner::{durable, environ, os, sandbox};

use super::Supervisor;
use super::prompt::StepError;
use super::relocate::{self, Relocation};
use crate::engine::TaskRun;
use crate::model::fact::Launch;
use crate::model::id::{JobId, Part};
use crate::model::outcome::{Fault, Reason};
use crate::model::pin::Pin;
use crate::model::task::Call;
use crate::model::{Millis, follow, hooks, land, template};
use crate::runtime::{self, pin};
use crate::shell::{self, Purpose};
use crate::worktree::{self, checkout};

/// For a check in a worktree that has no limit of its own. If it hung, it would keep every other from its turn.
const CHECK_TIMEOUT: Millis = 3_600_000;
const SMALL_INPUT: u64 = 1024;

impl Supervisor<'_> {
    pub(super) fn prepare(&mut self, launch: &Launch, attempt: &Attempt) -> Result<(), StepError> {
        let id = &launch.job;
        durable::remove_tree(attempt.dir())?;
        durable::make_dirs(attempt.dir())?;
        let job = match self.engine.task(&id.step).filter(|_| id.part != Part::Notice) {
            Some(task) => self.step_job(launch, task, attempt)?,
            None => self.notice_job(id, attempt)?,
        };
        self.add_secrets(self.secrets_of_step(&id.step, &job))?;
        Ok(self.backend.prepare(id, job, &self.backend_of(id))?)
    }

    /// The orders that every job starts from: `script`, run by the shell in `cwd`.
    pub(super) fn shell_job(&self, id: &JobId, script: &str, cwd: &Path) -> Job {
        let (run, limits) = (&self.run, &self.plan.limits);
        Job {
            program: Some("/bin/sh".into()),
            argv: ["sh", "-c", script].map(str::to_owned).into(),
            cwd: cwd.to_owned(),
            umask: self.plan.umask,
            resources: super::resources(&self.plan),
            env_file: run.env_file(),
            env_scope: None,
            env: vec![variable("COHORT_HOME", run.home().root().display()), variable("COHORT_RUN_ID", run.id())],
            inherit: Vec::new(),
            token: format!("{}/{id}/{:016x}", run.id(), fastrand::u64(..)),
            timeout_ms: None,
            idle_timeout_ms: None,
            grace_ms: limits.stop_grace,
            keep_processes: false,
            log_limit: limits.log_size,
            required: Vec::new(),
            work: None,
            stdin: Stdin::File,
            keeps_overflow: false,
            sandbox: None,
            channel: None,
            owner: Some(Owner {
                lock: run.lock_file(),
                bell: run.bell_file(),
                ring_every_ms: 1000,
                repair: run.arguments().into(),
            }),
        }
    }

    fn step_job(&self, launch: &Launch, task: &TaskRun, attempt: &Attempt) -> Result<Job, StepError> {
        let (id, options) = (&launch.job, &task.spec.options);
        let (chain_dir, scratch) = (self.run.chain_dir_of(task.spec.check()), self.run.scratch_dir(&id.step));
        durable::make_dirs(&chain_dir)?;
        durable::make_dirs(&scratch)?;

        let worktrees = self.plan.worktrees.as_ref();
        let mut job = self.shell_job(id, &self.script_of(id, task), &self.engine.directory(task));
        (job.timeout_ms, job.idle_timeout_ms) = (options.timeout, options.idle_timeout);
        if task.checks_in(id.part) && task.tree().is_some() {
            job.timeout_ms.get_or_insert(CHECK_TIMEOUT);
        }
        self.add_variables(&mut job, task)?;
        let attempt_number = task
            .last_attempt()
            .filter(|_| matches!(id.part, Part::Verify | Part::OldTests))
            .map_or(id.number, |(work, _)| work.number);
        job.env.extend([
            variable("COHORT_STEP", &id.step),
            variable("COHORT_ATTEMPT", attempt_number),
            variable("COHORT_CHAIN_DIR", chain_dir.display()),
            variable("COHORT_SCRATCH", scratch.display()),
        ]);
        for (name, input) in self.engine.inputs(&id.step) {
            job.env.push((template::input_variable(name), super::prompt::word(self.input_text(input)?.into_bytes())?));
        }
        job.env.extend(self.engine.outcome_for(&id.step).map(|outcome| variable("COHORT_OUTCOME", outcome)));
        let item = task.item.as_ref().and_then(|item| template::item_text(&item.value, None));
        job.env.extend(
            item.map(|item| super::prompt::word(item.into_bytes()).map(|item| variable("COHORT_ITEM", item)))
                .transpose()?,
        );
        job.env.extend(
            worktrees
                .filter(|_| task.tree().is_some())
                .map(|worktrees| variable("COHORT_CHECKOUT", worktrees.checkout.display())),
        );

        if task.tree().is_some() && (options.cwd.is_none() || task.spec.check().is_some()) {
            // Git does not carry over a directory that is empty or ignored.
            let top = task.tree().and_then(|tree| self.engine.tree(&tree)).filter(|_| self.plan.confinement.is_some());
            match top.and_then(|tree| Some((&tree.path, job.cwd.strip_prefix(&tree.path).ok()?))) {
                Some((top, inner)) => sandbox::enter(top, inner, 0o777).map(drop)?,
                None => fs::create_dir_all(&job.cwd)?,
            }
        }

        if matches!(id.part, Part::Setup | Part::Rebuild) || options.is_project_check && task.checks_in(id.part) {
            job.cwd = task.tree().and_then(|tree| self.engine.tree(&tree)).map_or(job.cwd, |tree| tree.path.clone());
        }
        match id.part {
            Part::Setup | Part::Rebuild => {
                (job.timeout_ms, job.idle_timeout_ms) = (worktrees.map(|worktrees| worktrees.setup_timeout), None);
                if id.part == Part::Rebuild {
                    self.undo_setup_first(&mut job, task, attempt)?;
                }
            }
            Part::OldTests if task.is_until() => self.write_input(task, &attempt.input())?,
            Part::Verify | Part::OldTests if let Some(check) = task.spec.check() => {
                let mut input = durable::create(&attempt.input())?;
                if let Some(file) = &check.input {
                    io::copy(&mut durable::open_plain(&self.run.path().join(file))?, &mut input)?;
                }
            }
            Part::Verify | Part::OldTests => {
                self.run.write_output(&task.output(), &mut durable::create(&attempt.input())?)?
            }
            Part::Work | Part::Attach | Part::Notice => self.add_work(&mut job, launch, task, attempt)?,
        }
        self.pass_on_failed_rebuild(&mut job, id.part, task);
        self.fit_environment(&mut job, id.part, task)?;
        self.confine(&mut job, launch, task)?;
        job.work = self.plan.sync_work.then(|| self.work_of(id, task, &job.cwd));
        Ok(job)
    }

    /// What the shell runs for a job. A check and a set-up fail if any of their commands does.
    fn script_of(&self, id: &JobId, task: &TaskRun) -> String {
        let line = match (id.part, &task.spec.call) {
            (Part::Setup | Part::Rebuild, _) => self.plan.setup(),
            (Part::Verify | Part::OldTests, _) => task.spec.check_line(),
            (Part::Work, Call::Shell(script)) => Some(script.as_str()),
            (Part::Work | Part::Attach | Part::Notice, _) => None,
        };
        let line = line.unwrap_or_default();
        if self.engine.is_check_job(id) {
            shell::strict_or_failing(line, Purpose::Check)
        } else if self.engine.is_setup_job(id) {
            shell::strict_or_failing(line, Purpose::Setup)
        } else {
            line.to_owned()
        }
    }

    pub(super) fn relocation(&self, task: &TaskRun) -> Option<Relocation<'_>> {
        let (tree, state) = (self.engine.tree(&task.tree()?)?, self.run.home().root());
        let checkout = &self.plan.worktrees.as_ref()?.checkout;
        Some(Relocation {
            checkout,
            tree: &tree.path,
            state: state.canonicalize().unwrap_or_else(|_| state.to_owned()),
        })
    }

    pub(super) fn relocate(&self, word: &str, task: &TaskRun) -> String {
        self.relocation(task).map_or_else(|| word.to_owned(), |relocation| relocation.word(word))
    }

    /// A template as an argument or a variable.
    pub(super) fn render_argument(&self, template: &str, task: &TaskRun) -> Result<String, StepError> {
        let word = self.render_word(template, &task.id)?;
        Ok(self.relocation(task).map(|relocation| relocation.filled(&word, template)).unwrap_or(word))
    }

    /// Changes the variables that keep a step in its tree, and that have its git sync.
    fn fit_environment(&self, job: &mut Job, part: Part, task: &TaskRun) -> Result<(), StepError> {
        let mut environ = environ::read(&job.env_file, job.env_scope.as_deref())?;
        environ.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
        if let Some(relocation) = self.relocation(task) {
            let variables = environ.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
            for (name, list) in variables.filter(|(name, _)| relocate::is_search_path(name)) {
                let relocated = relocation.search_path(list);
                if relocated != list {
                    job.env.push(variable(name, relocated));
                }
            }
            environ.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
            self.redirect(job, part, task, &environ)?;
        }
        self.have_git_sync(job, &environ);
        Ok(())
    }

    pub(super) fn have_git_sync(&self, job: &mut Job, environ: &Environ) {
        if self.plan.sync_work {
            job.env.push(worktree::syncing_variable(|name| runtime::variable(environ, name).map(str::to_owned)));
        }
    }

    /// Where a job's keeper looks for its work. What is done in a worktree is saved through git instead.
    fn work_of(&self, id: &JobId, task: &TaskRun, cwd: &Path) -> Changes {
        let mut dirs = vec![self.run.chain_dir(), self.run.scratch_dir(&id.step), self.run.sessions_dir(&id.step)];
        if task.tree().is_none() {
            dirs.extend(checkout::work_dirs(cwd));
        }
        let runtime = task.spec.agent().and_then(|agent| self.engine.runtimes().get(&agent.runtime));
        if let Some(runtime) = runtime.filter(|_| matches!(id.part, Part::Work | Part::Attach)) {
            let folder = runtime::cli(&runtime.format).and_then(|cli| cli.traits().sessions_folder);
            dirs.extend(runtime.pin.config_dir.as_ref().zip(folder).map(|(dir, folder)| dir.join(folder)));
        }
        // An attempt may build on what a lost one left unsynced.
        let since = task.started_at().unwrap_or_else(runner::now);
        let shared_in = (!self.backend_of(id).is_remote()).then(|| self.run.path().to_owned());
        Changes { dirs, since, shared_in }
    }

    pub(super) fn run_pinned(&self, job: &mut Job, task: &TaskRun, pinned: &Pin, args: impl Iterator<Item = String>) {
        let kept = pinned.as_kept();
        // A worktree's own copy of the program comes before a kept one.
        let pinned = if self.relocated(task, pinned).program == pinned.program { &kept } else { pinned };
        let in_use = self.relocated(task, pinned);
        let (program, argv) = pin::command(&in_use);
        job.program = Some(program);
        job.argv = argv.into_iter().chain(args).collect();
        let unmoved = pinned.files().filter(|&file| in_use.files().any(|used| used == file));
        job.required = unmoved.map(|file| (file.path.clone(), file.sha256.clone())).collect();
    }

    pub(super) fn relocated(&self, task: &TaskRun, pin: &Pin) -> Pin {
        self.relocation(task).map_or_else(|| pin.clone(), |relocation| relocation.pin(pin))
    }

    fn add_work(&self, job: &mut Job, launch: &Launch, task: &TaskRun, attempt: &Attempt) -> Result<(), StepError> {
        job.keep_processes = task.spec.options.keep_processes;
        // A path that cannot be worked out should fail the step before it costs anything.
        self.output_path(task)?;
        let runtime = task.spec.runtime().map(|name| {
            self.engine
                .runtimes()
                .get(name)
                .ok_or_else(|| Fault::new(Reason::Corrupt, format!("the plan has no runtime {name}")))
        });
        match (&task.spec.call, runtime.transpose()?) {
            (Call::Agent(call), Some(runtime)) => return self.add_agent(job, launch, task, call, runtime),
            (Call::Pinned { argv, .. }, Some(runtime)) => {
                self.run_pinned(job, task, &runtime.pin, argv.iter().skip(1).map(|word| self.relocate(word, task)))
            }
            (Call::Argv(templates), _) => {
                job.program = None;
                job.argv =
                    templates.iter().map(|template| self.render_argument(template, task)).collect::<Result<_, _>>()?;
            }
            (Call::SendBack, _) => {
                job.program = Some(os::own_program()?);
                job.argv = vec!["cohort".into(), land::SEND_BACK_SUBCOMMAND.into()];
            }
            (Call::Follow(_), _) => {
                job.program = Some(os::own_program()?);
                job.argv = vec!["cohort".into(), follow::SUBCOMMAND.into()];
            }
            (Call::Hooks(call), _) => {
                job.program = Some(os::own_program()?);
                job.argv = vec!["cohort".into(), hooks::SUBCOMMAND.into()];
                durable::write(&attempt.input(), &serde_json::to_vec(call).map_err(io::Error::other)?)?;
                return Ok(());
            }
            (Call::Shell(_) | Call::Agent(_) | Call::Pinned { .. } | Call::Check(_) | Call::Land(_), _) => {}
        }
        self.write_input(task, &attempt.input())
    }

    /// Every item of a fan-out may be given the whole list, so a large input is stored once.
    fn write_input(&self, task: &TaskRun, path: &Path) -> Result<(), StepError> {
        let key = (!task.spec.options.reads_diff).then(|| self.engine.key_of(&task.spec.input, &task.id));
        let same = self.last_input.borrow().clone().filter(|(last, _)| key == Some(*last));
        if same.is_some_and(|(_, file)| fs::hard_link(file, path).is_ok()) {
            return Ok(());
        }
        let mut file = durable::create(path)?;
        self.render(&task.spec.input, &task.id, &mut file)?;
        if file.metadata()?.len() > SMALL_INPUT {
            self.last_input.replace(key.map(|key| (key, path.to_owned())));
        }
        Ok(())
    }
}

pub(super) fn variable(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}
