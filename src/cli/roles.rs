//! The hidden subcommands that cohort starts itself with.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use runner::lock::Lock;
use runner::sandbox;
use runner::spawn::{self, Role};

use super::output::Output;
use crate::model::error::Result;
use crate::model::text;
use crate::ops::Context;
use crate::ops::deliver::{follow, land};
use crate::store::{Home, RunDir};
use crate::supervisor;
use crate::worktree::{drivers, hooks};

/// Returns the exit code. Stderr is the run's `runner.log`.
pub fn play(role: Role) -> u8 {
    perform(role).unwrap_or_else(|error| {
        let line = format!("{}: {}\n", role.argument(), runner::resources::explain(&error));
        // `eprintln!` would panic on a full disk.
        let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
        1
    })
}

fn perform(role: Role) -> io::Result<u8> {
    let handed = spawn::enter()?;
    let argument = |place| {
        std::env::args_os()
            .nth(place)
            .map(PathBuf::from)
            .ok_or_else(|| io::Error::other("this subcommand is for cohort's own use"))
    };
    let run = || -> io::Result<RunDir> {
        Ok(Home::at(argument(2)?).run(&argument(3)?.to_string_lossy().parse().map_err(io::Error::other)?))
    };
    match role {
        Role::Keeper => runner::keeper::run(argument(2)?, handed).map(|()| 0),
        Role::Repair => supervisor::repair(&run()?),
        Role::Watchdog => supervisor::keep_watch(&run()?).map(|()| 0),
        Role::Poller => {
            log_to_stderr();
            supervisor::poll(&run()?, Lock::handed_over(handed.stdin)).map(|()| 0)
        }
        Role::Supervisor => {
            log_to_stderr();
            // A submit starts its supervisor before the run is on disk, and closes this pipe once it is.
            io::copy(&mut File::from(handed.stdout), &mut io::sink())?;
            supervisor::supervise(&run()?, Lock::handed_over(handed.stdin)).map(|()| 0)
        }
    }
}

fn log_to_stderr() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
}

/// The first process of a sandbox, or a filter of git's that must run in one. Returns the exit code.
pub fn help_sandbox(subcommand: &OsStr) -> Option<u8> {
    let outcome = match subcommand.to_str()? {
        sandbox::INIT_SUBCOMMAND => sandbox::run_init().map(|()| 0),
        drivers::SUBCOMMAND => drivers::run(std::env::vars_os().collect(), std::env::args_os().skip(2)),
        _ => return None,
    };
    Some(outcome.unwrap_or_else(|error| {
        Output::new().say(error);
        1
    }))
}

/// Runs the user's git hooks in the current directory. It may be in a sandbox, and so reads no state.
pub fn run_hooks() -> Result<u8> {
    let call = serde_json::from_reader(io::stdin().lock()).ok().zip(std::env::var_os("COHORT_SCRATCH"));
    let (call, scratch) = call.ok_or_else(|| io::Error::other("this subcommand is for cohort's own use"))?;
    Ok(hooks::run(&call, &std::env::vars_os().collect(), &std::env::current_dir()?, scratch.as_ref())?)
}

/// A step of a landing. It has a keeper like any other step's, and so is no [`Role`].
pub fn send_back(context: &Context, out: &mut Output) -> Result<u8> {
    let repair = land::send_back::perform(context)?;
    out.text(format!("its agent tries again in the run {repair}\n")).map(|()| 0)
}

/// The step of a follower.
pub fn follow(context: &Context) -> Result<u8> {
    follow::attempt::perform(context, &|line| Output::new().say(text::printable(line))).map(|()| 0)
}
