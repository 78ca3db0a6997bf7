//! Looks over everything that a run depends on. This changes nothing, unless it is asked to try the runtimes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use runner::os::{self, System};
use serde::Serialize;

use crate::forge::Gh;
use crate::model::error::Error;
use crate::model::id::RunId;
use crate::model::outcome::{Class, State};
use crate::model::pin::Runtime;
use crate::model::spec::Origin;
use crate::model::status::Status;
use crate::model::units;
use crate::ops::cron;
use crate::ops::project::listing::{self, Setting};
use crate::ops::query::definitions;
use crate::ops::schedule;
use crate::ops::submit::{self, sandbox};
use crate::ops::upkeep::trial;
use crate::ops::{Context, Defaults, project};
use crate::reconcile::{self, Due, Finding};
use crate::runtime;
use crate::settings::Settings;
use crate::settings::project::{FILE, Project};
use crate::worktree::{Git, version};

const LOW_SPACE: u64 = 512 << 20;

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub level: Level,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// Present if it only shows a setting.
    #[serde(flatten)]
    pub setting: Option<Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    /// No run could be submitted, or a runtime gave no answer.
    Error,
}

fn fine(name: &str, detail: impl ToString) -> Check {
    Check { name: name.into(), level: Level::Ok, detail: detail.to_string(), fix: None, setting: None }
}

fn failed(name: &str, level: Level, error: Error) -> Check {
    amiss(name, level, error.message, error.hint.map(|hint| hint.to_string()).unwrap_or_default())
}

fn amiss(name: &str, level: Level, detail: impl ToString, fix: impl ToString) -> Check {
    Check { level, fix: Some(fix.to_string()), ..fine(name, detail) }
}

/// With `live`, each runtime is sent a prompt.
pub fn examine(context: &Context, live: bool) -> Vec<Check> {
    let mut checks = Vec::from_iter(system());
    checks.extend([state_directory(context), free_space(context), processes(), git(context)]);
    let mut in_effect = Vec::new();
    match context.settings() {
        Ok(settings) => {
            let absent = if context.settings_file.exists() { "" } else { " (absent, so the defaults apply)" };
            checks.push(fine("settings", format!("{}{absent}", context.settings_file.display())));
            let found = context.cwd().and_then(|cwd| project::for_submit(context, &settings, &Origin::User, cwd));
            checks.push(project_file(&found));
            let project = found.as_ref().map_or(Project::none(), |(project, _)| project);
            checks.push(confinement(context, &settings, project));
            checks.extend(runtimes(context, &settings));
            if live {
                checks.extend(answers(context, &settings));
            }
            // Every chain would be refused for what is wrong with the project's file.
            if found.is_ok() {
                checks.extend(definitions(context));
                in_effect = each_setting(context, &settings, project);
            }
        }
        Err(error) => checks.push(failed("settings", Level::Error, error.or_hint("correct the file"))),
    }
    checks.extend(github(context));
    checks.extend(stale_runs(context));
    checks.push(reboot(context));
    checks.extend(in_effect);
    checks
}

/// `None` on Linux, where the whole test suite has run.
fn system() -> Option<Check> {
    let detail = match os::SYSTEM {
        System::Linux => return None,
        System::PortableLinux => "this is the build for macOS, compiled for Linux in order to test it",
        System::MacOs => "this is the build for macOS",
    };
    Some(amiss(
        "system",
        Level::Warning,
        format!("{detail}; it is type-checked for macOS, and has never been run on a Mac"),
        "`cohort docs macos` says what is weaker there",
    ))
}

fn project_file(found: &Result<(Project, Option<Error>), Error>) -> Check {
    match found {
        Err(error) | Ok((_, Some(error))) => failed("project", Level::Error, error.clone().or_hint("correct the file")),
        Ok((Project { file: Some(file), .. }, None)) => fine("project", format!("{}, trusted", file.path.display())),
        Ok((project, None)) if project.rules != Project::none().rules => fine("project", "that of the run around this"),
        Ok(_) => fine("project", format!("there is no {FILE}; `cohort init` writes one")),
    }
}

fn each_setting(context: &Context, settings: &Settings, project: &Project) -> Vec<Check> {
    let secrets = context.secrets(settings);
    let check = |mut setting: Setting| {
        setting.hide(&secrets);
        let detail = format!("{}  ({})", setting.lines().join("; "), setting.source);
        let name = format!("setting {}", setting.key);
        Check { setting: Some(setting), ..fine(&name, detail) }
    };
    match listing::in_effect(project, &context.settings_file) {
        Ok(all) => all.into_iter().map(check).collect(),
        Err(error) => vec![failed("settings", Level::Error, error)],
    }
}

fn state_directory(context: &Context) -> Check {
    let (name, root) = ("state directory", context.home.root());
    let nearest = root.ancestors().find(|dir| dir.exists()).unwrap_or(root);
    let elsewhere = "set COHORT_HOME to a directory that you own";
    let foreign = root.metadata().is_ok_and(|found| found.uid() != nix::unistd::geteuid().as_raw());
    if !nearest.is_dir() || access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).is_err() || foreign {
        amiss(name, Level::Error, format!("{} cannot be written", root.display()), elsewhere)
    } else if os::is_in_memory(nearest) {
        amiss(
            name,
            Level::Warning,
            format!("{} is in memory, so a reboot erases it", root.display()),
            "set COHORT_HOME to a directory on a disk",
        )
    } else if context.home.exists() && root.metadata().is_ok_and(|found| found.mode() & 0o022 != 0) {
        amiss(
            name,
            Level::Warning,
            format!("others can write to {}", root.display()),
            format!("chmod 700 {}", root.display()),
        )
    } else {
        fine(name, root.display())
    }
}

fn free_space(context: &Context) -> Check {
    match context.home.free_space() {
        Ok(free) if free >= LOW_SPACE => fine("free space", units::size(free)),
        Ok(free) => {
            amiss("free space", Level::Warning, format!("only {}", units::size(free)), "`cohort gc` removes old runs")
        }
        Err(error) => amiss("free space", Level::Warning, error, "check the state directory"),
    }
}

fn processes() -> Check {
    match os::check_process_control() {
        Ok(()) => fine("processes", "they can be found and ended"),
        Err(error) => amiss("processes", Level::Error, error, os::PROCESS_CONTROL_HINT),
    }
}

fn git(context: &Context) -> Check {
    match version::check(&Git::new(&context.environ, Path::new("/"))) {
        Ok(version) => fine("git", version),
        Err(error) => amiss("git", Level::Warning, error, "install a current git, which `land`, `pr` and `apply` need"),
    }
}

fn confinement(context: &Context, settings: &Settings, project: &Project) -> Check {
    let is_required = project.rules.defaults.sandbox.is_some()
        || settings.sandbox.as_ref().is_some_and(|sandbox| sandbox.rules().is_some());
    match sandbox::try_out(context) {
        Ok(program) => fine("sandbox", format!("it works, with {}", program.display())),
        Err(error) => {
            let level = if is_required { Level::Error } else { Level::Warning };
            failed("sandbox", level, error)
        }
    }
}

fn runtimes(context: &Context, settings: &Settings) -> Vec<Check> {
    let defaults = Defaults::default();
    let compiler = context.compiler(settings, &defaults, context.cwd.clone().unwrap_or("/".into()));
    let any = compiler.runtime_names().any(|name| compiler.is_installed(name));
    let wanted =
        |name: &str| !any || settings.runtimes.contains_key(name) || settings.default_runtime.as_deref() == Some(name);
    let check = |name: &str| match compiler.pin_runtime(name) {
        Ok(runtime) if let Some(news) = untested(&runtime) => amiss(
            &format!("runtime {name}"),
            Level::Warning,
            format!("{news}, at {}", runtime.pin.program.path.display()),
            "it will probably work; `cohort doctor --live` tries it",
        ),
        Ok(runtime) => fine(
            &format!("runtime {name}"),
            format!("{} at {}", runtime.pin.version.as_deref().unwrap_or("found"), runtime.pin.program.path.display()),
        ),
        Err(_) if !wanted(name) && !compiler.is_installed(name) => fine(&format!("runtime {name}"), "not installed"),
        Err(error) => failed(&format!("runtime {name}"), Level::Warning, error),
    };
    compiler.runtime_names().map(check).collect()
}

fn untested(runtime: &Runtime) -> Option<String> {
    let (version, tested) = (runtime.pin.version.as_deref()?, runtime::cli(&runtime.format)?.traits().tested?);
    let is_newer = runtime.flags && runtime::version_numbers(version)[..] > tested[..];
    is_newer.then(|| {
        format!("{version}, which is newer than the {} that was tested", tested.map(|it| it.to_string()).join("."))
    })
}

fn answers(context: &Context, settings: &Settings) -> Vec<Check> {
    let (defaults, elsewhere) = (Defaults::default(), "set TMPDIR to a directory that you can write to");
    let dir = match tempfile::tempdir() {
        Ok(dir) => dir,
        Err(error) => return vec![amiss("answers", Level::Error, error, elsewhere)],
    };
    let compiler = context.compiler(settings, &defaults, dir.path().into());
    let installed = compiler.runtime_names().filter(|name| compiler.is_installed(name));
    let trials: Vec<_> = installed.map(|name| (name, trial::start(context, name, dir.path()))).collect();
    let check = |(name, run): (&str, Result<_, _>)| match run.and_then(|run| trial::finish(context, run)) {
        Ok(status) => answer(name, &status),
        Err(error) => failed(&format!("answer of {name}"), Level::Error, error),
    };
    trials.into_iter().map(check).collect()
}

fn answer(runtime: &str, status: &Status) -> Check {
    let name = format!("answer of {runtime}");
    if status.state == State::Complete {
        let model = status.steps.first().and_then(|step| step.model.as_deref()).unwrap_or("not reported");
        let version = status.runtimes.get(runtime).and_then(|pin| pin.version.as_deref()).unwrap_or("unknown");
        return fine(&name, format!("logged in, model {model}, version {version}"));
    }
    let fix = match status.cause.error_class {
        Some(Class::Authentication) => format!("log in to {runtime}, or set its API key"),
        Some(Class::Billing) => "add credit to the account".into(),
        Some(Class::UnavailableModel) => format!("choose another default model in the settings of {runtime}"),
        Some(Class::RateLimit | Class::ServerError) => "try again later".into(),
        Some(Class::ContextOverflow | Class::CutOff | Class::NotInstalled | Class::TooOld | Class::Other) | None => {
            format!("try {runtime} by itself")
        }
    };
    amiss(
        &name,
        Level::Error,
        status.cause.error.clone().unwrap_or_else(|| format!("it is still {}", status.state)),
        fix,
    )
}

fn definitions(context: &Context) -> Vec<Check> {
    let (Ok(agents), Ok(chains)) = (definitions::agents(context), definitions::chains(context)) else {
        return Vec::new();
    };
    let paths = chains.usable.iter().filter_map(|chain| chain.path.as_deref()?.to_str());
    let unresolved = paths.filter_map(|path| submit::check(context, path).err()).map(|error| error.to_string());
    let broken = agents.broken.into_iter().chain(chains.broken).chain(unresolved);
    let checks: Vec<Check> = broken
        .map(|error| amiss("definitions", Level::Warning, error, "correct the file; `cohort check FILE` tests it"))
        .collect();
    let counts = format!(
        "{}, {}",
        units::count(agents.usable.len() as u64, "agent"),
        units::count(chains.usable.len() as u64, "chain")
    );
    if checks.is_empty() { vec![fine("definitions", counts)] } else { checks }
}

/// `None` unless a follower or a schedule needs gh.
fn github(context: &Context) -> Option<Check> {
    let home = &context.home;
    let is_follower = |id: &RunId| home.run(id).status().is_some_and(|status| status.follows.is_some());
    let needs_gh = |word: &String| word == "--pr" || word.starts_with("--issues");
    let is_scheduled = || schedule::list(context).unwrap_or_default().iter().any(|it| it.args.iter().any(needs_gh));
    if !home.active().unwrap_or_default().iter().any(is_follower) && !is_scheduled() {
        return None;
    }
    let found = Gh::find(home, &context.environ, Path::new("/"));
    Some(match found.and_then(|gh| gh.too_old().map_or_else(|| gh.probe(None), Err)) {
        Ok(()) => fine("gh", "it reaches GitHub"),
        Err(error) => failed("gh", Level::Warning, error.or_hint("`gh auth status` checks the login")),
    })
}

fn stale_runs(context: &Context) -> Vec<Check> {
    let active = context.home.active().unwrap_or_default();
    let stale = active.iter().filter_map(|id| {
        let (why, fix) = match reconcile::inspect(&context.home.run(id)) {
            Ok(Finding::Supervised | Finding::Idle | Finding::Due(Due::Poll)) => return None,
            Ok(Finding::Due(due)) => (due.to_string(), "cohort reconcile".into()),
            Ok(Finding::Foreign) => (
                "it belongs to another host or container".into(),
                format!("reconcile there, or if that is gone: cohort reconcile --take-over {id}"),
            ),
            Ok(Finding::TooNew(cause)) => (cause, "upgrade cohort".into()),
            Err(error) => (error.to_string(), "correct the file's permissions".into()),
        };
        Some(amiss("runs", Level::Warning, format!("{id} is stale: {why}"), fix))
    });
    let checks: Vec<Check> = stale.collect();
    if checks.is_empty() { vec![fine("runs", format!("{} active, none stale", active.len()))] } else { checks }
}

fn reboot(context: &Context) -> Check {
    let stalls = "nothing runs `cohort reconcile`, so runs wait until someone looks at them, and no schedule fires";
    match cron::at_boot(context) {
        Some(how) => fine("after a reboot", how),
        None => amiss("after a reboot", Level::Warning, stalls, "cohort cron --install"),
    }
}
