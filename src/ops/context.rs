//! Who is calling, and from where.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runner::attempt::TOKEN_VARIABLE;
use runner::environ::{self, Environ};
use runner::resources::Resources;

use crate::backend::REMOTE_VARIABLE;
use crate::catalog::{Catalog, Files, Places};
use crate::compile::{Caller, Compiler};
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::{RunId, StepId, ambiguous};
use crate::model::limits::{Limit, Limits};
use crate::model::plan::Defaults;
use crate::model::plan::Parent;
use crate::model::sandbox::{CHANNEL_VARIABLE, SANDBOX_VARIABLE};
use crate::model::talk;
use crate::model::task::Session;
use crate::model::text::Secrets;
use crate::runtime::{self, Cli};
use crate::settings::project::Project;
use crate::settings::{Layers, Settings};
use crate::store::{Bounds, History, Home, RunDir};
use crate::worktree::checkout::project;
use crate::worktree::{REPOSITORY_VARIABLES, redirect};

/// What cohort sets for one step or notice, and which must not reach the runs that it submits.
const STEP_VARIABLES: [&str; 23] = [
    CHANNEL_VARIABLE,
    SANDBOX_VARIABLE,
    runtime::OVERRIDES_VARIABLE,
    "COHORT_OUTCOME",
    "COHORT_RUN_ID",
    "COHORT_STEP",
    "COHORT_ATTEMPT",
    "COHORT_CHAIN_DIR",
    "COHORT_SCRATCH",
    "COHORT_ITEM",
    "COHORT_CHECKOUT",
    "COHORT_MODEL",
    "COHORT_SYSTEM_PROMPT_FILE",
    "COHORT_STATE",
    "COHORT_SUMMARY",
    "COHORT_EVENT_ID",
    "COHORT_TASK_ID",
    "COHORT_TASK_TITLE",
    "COHORT_COMMIT",
    "COHORT_BATCH_ID",
    "COHORT_BIN",
    TOKEN_VARIABLE,
    REMOTE_VARIABLE,
];

#[derive(Clone, Debug)]
pub struct Context {
    pub home: Home,
    pub settings_file: PathBuf,
    /// `None` if the directory has been deleted.
    pub cwd: Option<PathBuf>,
    pub environ: Environ,
    pub umask: u32,
    pub resources: Resources,
    /// This program's path.
    pub program: PathBuf,
    pub files: Arc<dyn Files>,
    /// The caller is a confined step, and this process answers it from outside.
    pub bounds: Option<Arc<Bounds>>,
}

impl Context {
    /// The variables of this process, as the operations are to see them.
    pub fn own_environ() -> Environ {
        let mut environ = std::env::vars_os().collect();
        redirect::drop_git_wrapper(&mut environ);
        environ
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        runtime::variable(&self.environ, name)
    }

    /// Those in the caller's variables and in the runtimes' own.
    pub fn secrets(&self, settings: &Settings) -> Secrets {
        let own = self.environ.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        Secrets::among(own.chain(settings.runtime_variables().map(|(_, name, value)| (name, value))))
    }

    pub fn cwd(&self) -> Result<&Path> {
        self.cwd
            .as_deref()
            .ok_or_else(|| Error::new("the current directory no longer exists").hint("change to one that does"))
    }

    pub fn time_zone(&self) -> jiff::tz::TimeZone {
        runtime::time_zone(self.variable("TZ"))
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(&self.settings_file)
    }

    /// A file that the caller names as `what`, or with `-` its stdin.
    pub fn read_text(&self, file: &Path, what: &str) -> Result<String> {
        self.read_text_within(&self.settings()?.limits(), file, what)
    }

    /// As [`Context::read_text`], for a caller that has read the settings.
    pub fn read_text_within(&self, limits: &Limits, file: &Path, what: &str) -> Result<String> {
        let bytes = self.files.read(file, limits.prompt_size.saturating_add(1)).map_err(runner::durable::at(file))?;
        limits.check(Limit::PromptSize, bytes.len() as u64, what)?;
        decode(bytes, file, what)
    }

    /// A message, a question or an answer from stdin. These have a limit of their own.
    pub fn read_message(&self, what: &str) -> Result<String> {
        let stdin = Path::new("-");
        let bytes = self.files.read(stdin, talk::LONGEST_TEXT as u64 + 1).map_err(runner::durable::at(stdin))?;
        talk::check_size(bytes.len(), what)?;
        decode(bytes, stdin, what)
    }

    pub fn catalog(&self, cwd: &Path, settings: &Settings) -> Catalog {
        let places = Places {
            cwd: cwd.to_owned(),
            project: project(cwd).to_owned(),
            home: self.variable("HOME").map(PathBuf::from),
            config_dir: self.settings_file.parent().map(Path::to_owned),
            codex_home: self.variable("CODEX_HOME").map(PathBuf::from),
        };
        Catalog::new(&places, settings.limits(), self.files.clone())
    }

    /// One that knows of no project's file.
    pub fn compiler<'a>(&'a self, settings: &'a Settings, defaults: &'a Defaults, cwd: PathBuf) -> Compiler<'a> {
        self.layered_compiler(Layers::new(defaults, Project::none(), settings), cwd)
    }

    pub fn layered_compiler<'a>(&'a self, layers: Layers<'a>, cwd: PathBuf) -> Compiler<'a> {
        let catalog = self.catalog(&cwd, layers.user);
        let caller = Caller {
            environ: &self.environ,
            settings_file: &self.settings_file,
            cache: self.home.cache(),
            catalog,
            is_confined: self.bounds.is_some(),
        };
        let mut compiler = Compiler::new(caller, layers, cwd);
        self.bounds.iter().for_each(|bounds| compiler.confine_as(&bounds.sandbox));
        compiler
    }

    /// Makes the state directory ready to be written to.
    pub fn prepare_home(&self) -> Result<()> {
        if self.variable(REMOTE_VARIABLE).is_some() {
            let error = Error::new(
                "a step that runs on a cluster cannot start or control runs: the state directory's locks hold on one host only",
            );
            return Err(error.hint("give that step `backend: local`"));
        }
        self.home.prepare().and_then(|()| self.home.import_work()).map_err(|error| self.unusable(error))
    }

    pub fn unusable(&self, cause: io::Error) -> Error {
        Error::from(cause)
            .within(format!("the state directory {} cannot be used", self.home.root().display()))
            .or_hint("set COHORT_HOME to a directory that you can write to")
    }

    /// The contents of a run's `env` file for this caller.
    pub fn saved_environ(&self, settings: &Settings) -> Vec<u8> {
        environ::encode(&self.environ_for_run(), settings.runtime_variables())
    }

    /// The variables that a run gets from this caller.
    pub fn environ_for_run(&self) -> Environ {
        // This process has that of the caller's run, but as cohort's own git gets it.
        let of_run =
            self.bounds.as_ref().and(self.own_run()).and_then(|(run, _)| environ::read(&run.env_file(), None).ok());
        let mut environ = of_run.unwrap_or_else(|| self.environ.clone());
        if let Some(names) = self.variable(runtime::OVERRIDES_VARIABLE) {
            let mut users =
                self.own_run().and_then(|(run, _)| environ::read(&run.env_file(), None).ok()).unwrap_or_default();
            for name in names.split(' ').map(std::ffi::OsStr::new) {
                environ.remove(name);
                environ.extend(users.remove_entry(name));
            }
        }
        let dropped = |name: &str| {
            REPOSITORY_VARIABLES.contains(&name)
                || STEP_VARIABLES.contains(&name)
                || name.starts_with(crate::model::template::INPUT_VARIABLES)
                || runtime::is_session_variable(name)
        };
        environ.retain(|name, _| !name.to_str().is_some_and(dropped));
        environ.insert("COHORT_BIN".into(), self.program.clone().into());
        // A step runs elsewhere, where a relative path would name other settings.
        environ.entry("COHORT_CONFIG".into()).and_modify(|path| *path = self.settings_file.clone().into());
        environ
    }

    /// The run that the caller is part of, and its step. A notice has a run and no step.
    pub fn own_run(&self) -> Option<(RunDir, Option<StepId>)> {
        let run = self.home.run(&self.variable("COHORT_RUN_ID")?.parse().ok()?);
        run.exists().then(|| (run, self.variable("COHORT_STEP").and_then(|step| step.parse().ok())))
    }

    /// The interactive conversation that is calling. Where one agent runs inside another, it is the
    /// one that wrote last.
    pub fn conversation(&self) -> Option<(&'static dyn Cli, Session)> {
        let found = runtime::CLIS.into_iter().filter_map(|cli| Some((cli, cli.calling_session(&self.environ)?)));
        found.max_by_key(|(_, session)| session.file.as_ref().and_then(|file| file.metadata().ok()?.modified().ok()))
    }

    pub fn caller(&self) -> Option<Parent> {
        let run = self.own_run().map(|(run, _)| Parent::Run { run_id: run.id().clone() });
        run.or_else(|| {
            self.conversation()
                .map(|(cli, session)| Parent::Conversation { runtime: cli.name().into(), session_id: session.id })
        })
    }

    /// The run that `id` names, or else the caller.
    pub fn parent(&self, id: Option<&str>) -> Result<Parent> {
        match id {
            Some(id) => Ok(Parent::Run { run_id: self.find(id)?.id().clone() }),
            None => self.caller().ok_or_else(|| {
                Error::new("there is no parent here: this is neither a step nor a tool of pi, Claude Code or Codex")
                    .hint("name a run by its id")
            }),
        }
    }

    pub fn submitter(&self) -> Result<String> {
        Ok(History::submitter(project(self.cwd()?), self.caller().as_ref()))
    }

    /// The run that a full id, a unique prefix or `last` names.
    pub fn find(&self, text: &str) -> Result<RunDir> {
        self.try_find(text)?.ok_or_else(|| match text {
            "last" => {
                Error::new("no run has been submitted from this project by you; each agent has a `last` of its own")
                    .hint(hint![Verb::List, " shows the runs of every project"])
            }
            _ if crate::ops::query::legacy::find(&self.environ, text).is_ok_and(|found| found.is_some()) => {
                Error::new(format!("the run `{text}` belongs to pi-cohort"))
                    .hint("only `status` and `list --all` work on it")
            }
            _ => Error::new(format!("there is no run `{text}` in {}", self.home.root().display()))
                .hint(hint![Verb::List, " shows the runs"]),
        })
    }

    pub fn try_find(&self, text: &str) -> Result<Option<RunDir>> {
        self.check_home()?;
        let history = self.home.history();
        if text == "last" {
            return Ok(history.last(&self.submitter()?));
        }
        if let Some(own) = self.reach()? {
            let named: Vec<RunId> =
                own.into_iter().filter(|id| id.as_str().starts_with(&text.trim().to_lowercase())).collect();
            return match &named[..] {
                [] => Err(Error::new(format!("`{text}` is neither this step's run nor one below it"))
                    .hint("from a sandbox, only those can be named; `cohort children` lists them")),
                [only] => Ok(Some(self.home.run(only))),
                many => Err(ambiguous(text, many)),
            };
        }
        let Ok(id) = text.trim().to_lowercase().parse::<RunId>() else { return Ok(None) };
        let exact = self.home.run(&id);
        if exact.exists() {
            return Ok(Some(exact));
        }
        match &history.matching(id.as_str()).map_err(|error| self.unusable(error))?[..] {
            [] => Ok(None),
            [only] => Ok(Some(self.home.run(only))),
            many => Err(ambiguous(text, many)),
        }
    }

    /// The only runs that a confined caller may name: its own, and those below it.
    pub fn reach(&self) -> Result<Option<Vec<RunId>>> {
        let Some(_) = self.bounds else { return Ok(None) };
        let (own, _) = self.own_run().ok_or_else(|| Error::new("this step's run was removed"))?;
        let below = own.family().descendants()?.into_iter().map(|(_, run)| run);
        Ok(Some(below.chain([own]).map(|run| run.id().clone()).collect()))
    }

    /// A state directory that does not exist yet is an empty one. One that cannot exist is an error.
    pub fn check_home(&self) -> Result<()> {
        if runner::durable::optional(self.home.active_dir().metadata()).map_err(|error| self.unusable(error))?.is_some()
        {
            // A reader may have no right to write, and then sees each older run as a piece of work of its own.
            let _ = self.home.import_work();
        }
        Ok(())
    }
}

fn decode(bytes: Vec<u8>, file: &Path, what: &str) -> Result<String> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let line =
            1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        Error::new(format!("{}:{line}: {what} is not UTF-8 text", file.display())).hint("convert it with iconv")
    })?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}
