//! The `cohort` program: a thin face over the operations.

mod args;
mod batch;
mod channel;
mod commands;
mod complete;
mod help;
mod keyboard;
mod manual;
mod output;
mod roles;
mod run;

use std::env;
use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use runner::environ::Environ;
use runner::resources::Resources;
use runner::spawn::{self, Role};

use self::output::Output;
use crate::catalog::OwnFiles;
use crate::model::error::{Error, Result};
use crate::model::follow;
use crate::model::sandbox::SERVE_SUBCOMMAND;
use crate::model::{hooks, land};
use crate::ops::Context;
use crate::store::{Home, program};

/// The exit code for bad input, an unknown id or an unusable state directory.
const REFUSED: u8 = 2;

/// Runs the `cohort` program with this process's arguments. It starts further copies of the
/// running executable, so it must be all that the executable's `main` does.
pub fn main() -> ExitCode {
    // The hidden roles start often, so they do without the parser.
    if let Some(role) = env::args_os().nth(1).and_then(|argument| Role::from_argument(argument.as_encoded_bytes())) {
        return ExitCode::from(roles::play(role));
    }
    if let Some(code) = env::args_os().nth(1).and_then(|argument| roles::help_sandbox(&argument)) {
        return ExitCode::from(code);
    }
    spawn::heed_children();
    let code = match env::args_os().nth(1).and_then(|argument| argument.into_string().ok()).as_deref() {
        Some(land::SEND_BACK_SUBCOMMAND) => conclude(|out| roles::send_back(&context()?, out)),
        Some(follow::SUBCOMMAND) => conclude(|_| roles::follow(&context()?)),
        Some(hooks::SUBCOMMAND) => conclude(|_| roles::run_hooks()),
        Some(SERVE_SUBCOMMAND) => {
            let execute = |admitted: Result<_>| {
                conclude(|out| admitted.and_then(|(context, command)| commands::execute(&context, command, out)))
            };
            channel::serve(execute).map_or(REFUSED, |()| 0)
        }
        _ => {
            complete::answer(context);
            let command = help::parse();
            conclude(|out| match channel::route(&command)? {
                Some(channel) => channel::call(&channel),
                None => commands::execute(&context()?, command, out),
            })
        }
    };
    ExitCode::from(code)
}

/// Does `work`, prints its error if it has one, and returns the exit code.
fn conclude(work: impl FnOnce(&mut Output) -> Result<u8>) -> u8 {
    let mut output = Output::new();
    let outcome = work(&mut output);
    let flushed = output.flush();
    match (outcome, flushed) {
        (Err(error), _) | (Ok(_), Err(error)) if !error.is_closed_pipe() => {
            output.error(&error);
            REFUSED
        }
        (outcome, _) => outcome.unwrap_or(0),
    }
}

fn context() -> Result<Context> {
    context_of(Context::own_environ())
}

fn context_of(environ: Environ) -> Result<Context> {
    let set = |name: &str| environ.get(OsStr::new(name)).filter(|path| !path.is_empty()).map(PathBuf::from);
    // `name`, or else `leaf` in one of the XDG base directories.
    let chosen = |name: &str, (base, below_home): (&str, &str), leaf: &str| -> Result<PathBuf> {
        let in_home = || Some(set("HOME").or_else(env::home_dir)?.join(below_home));
        let usual = || Some(set(base).filter(|base| base.is_absolute()).or_else(in_home)?.join(leaf));
        let path = set(name)
            .or_else(usual)
            .ok_or_else(|| Error::new("there is no home directory").hint(format!("set {name}")))?;
        Ok(path::absolute(path)?.components().collect())
    };
    let root = chosen("COHORT_HOME", ("XDG_STATE_HOME", ".local/state"), "cohort")?;
    if root.to_str().is_none() {
        return Err(Error::new(format!("the path {} is not valid UTF-8", root.display()))
            .hint("set COHORT_HOME to one that is"));
    }
    // A umask can only be read by setting it.
    let umask = spawn::set_umask(0o077);
    spawn::set_umask(umask);
    let home = Home::at(root);
    // A step that is cohort's own may run from a copy, which is no path to give to others.
    let own = env::current_exe()?;
    let installed = set("COHORT_BIN").filter(|_| program::is_copy(&home.cache(), &own));
    Ok(Context {
        home,
        settings_file: chosen("COHORT_CONFIG", ("XDG_CONFIG_HOME", ".config"), "cohort/config.toml")
            .unwrap_or_default(),
        cwd: env::current_dir().ok(),
        program: installed.unwrap_or(own),
        resources: Resources::current(),
        files: OwnFiles::shared(),
        bounds: None,
        environ,
        umask,
    })
}
