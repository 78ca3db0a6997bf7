//! The `cohort` program: a thin face over the operations.

mod args;
mod commands;
mod manual;
mod output;
mod roles;
mod run;

use std::env;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use etcetera::BaseStrategy;
use runner::environ::Environ;
use runner::resources::Resources;
use runner::spawn::{self, Role};

use self::output::Output;
use crate::model::error::{Error, Result};
use crate::model::land;
use crate::ops::Context;
use crate::store::Home;

/// The exit code for bad input, an unknown id or an unusable state directory.
const REFUSED: u8 = 2;

/// Runs the `cohort` program with this process's arguments. It starts further copies of the
/// running executable, so it must be all that the executable's `main` does.
pub fn main() -> ExitCode {
    // The hidden roles start often, so they do without the parser.
    if let Some(role) = env::args_os().nth(1).and_then(|argument| Role::from_argument(argument.as_encoded_bytes())) {
        return ExitCode::from(roles::play(role));
    }
    spawn::heed_children();
    let mut output = Output::new();
    let outcome = if env::args_os().nth(1).is_some_and(|argument| argument == land::SUBCOMMAND) {
        context().and_then(|context| roles::land(&context, &mut output))
    } else {
        let command = args::Cli::parse().command;
        context().and_then(|context| commands::execute(&context, command, &mut output))
    };
    let flushed = output.flush();
    ExitCode::from(match (outcome, flushed) {
        (Err(error), _) | (Ok(_), Err(error)) if !error.closed_pipe => {
            output.error(&error);
            REFUSED
        }
        (outcome, _) => outcome.unwrap_or(0),
    })
}

fn context() -> Result<Context> {
    let environ: Environ = env::vars_os().collect();
    let chosen = |name: &str, default: fn(etcetera::base_strategy::Xdg) -> Option<PathBuf>| {
        let set = env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = set.or_else(|| default(etcetera::base_strategy::Xdg::new().ok()?));
        Ok::<_, Error>(
            path::absolute(path.ok_or_else(|| Error::new("there is no home directory").hint(format!("set {name}")))?)?
                .components()
                .collect(),
        )
    };
    let root: PathBuf = chosen("COHORT_HOME", |xdg| Some(xdg.state_dir()?.join("cohort")))?;
    if root.to_str().is_none() {
        return Err(Error::new(format!("the path {} is not valid UTF-8", root.display()))
            .hint("set COHORT_HOME to one that is"));
    }
    // A umask can only be read by setting it.
    let umask = spawn::set_umask(0o077);
    spawn::set_umask(umask);
    Ok(Context {
        home: Home::at(root),
        settings_file: chosen("COHORT_CONFIG", |xdg| Some(xdg.config_dir().join("cohort/config.toml")))
            .unwrap_or_default(),
        cwd: env::current_dir().ok(),
        program: env::current_exe()?,
        resources: Resources::current(),
        environ,
        umask,
    })
}
