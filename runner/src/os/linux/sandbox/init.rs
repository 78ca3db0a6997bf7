//! The first process in a sandbox. It starts the command, reaps orphans, and says truly how the command ended,
//! where bubblewrap's own would make one number of an exit code and a signal.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use landlock::{Ruleset, RulesetAttr, RulesetError, Scope};
use nix::libc;
use nix::sys::prctl;
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};

use crate::attempt::Outcome;
use crate::environ::Environ;
use crate::os::linux::processes;
use crate::sandbox::command::{Command, Ended};
use crate::{durable, program, reap, resources, spawn};

/// All of its stdin, which is a socket.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub command: Command,
    /// Descriptors that it has inherited.
    pub stdio: [Option<RawFd>; 3],
    /// It stays for as long as anything else does.
    pub lingers: bool,
}

/// A line on that socket.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started,
    Ended(Ended),
}

impl Report {
    /// The next report, or else whatever was written in its place. This reads no further.
    pub fn read(mut socket: &UnixStream) -> io::Result<Result<Report, String>> {
        let mut line = Vec::new();
        let mut byte = [0];
        while byte != *b"\n" {
            match socket.read_exact(&mut byte) {
                Ok(()) => line.extend(byte),
                Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(serde_json::from_slice(&line).map_err(|_| String::from_utf8_lossy(&line).into_owned()))
    }

    /// A keeper that has died does not hear it.
    fn send(&self) {
        let _ = serde_json::to_string(self).map(|line| io::stderr().write_all(format!("{line}\n").as_bytes()));
    }
}

/// It must be all that `main` does.
pub fn run() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("this subcommand is for cohort's own use"));
    }
    let Orders { command, stdio, lingers } = serde_json::from_reader(io::stdin().lock())?;
    let (main, stdin) = match start(command, stdio) {
        Ok(started) => started,
        Err(error) => {
            Report::Ended(Ended { outcome: Outcome::NotStarted(resources::explain(&error)), ignored_input: false })
                .send();
            return Ok(());
        }
    };
    Report::Started.send();
    loop {
        match reap::any(WaitOptions::empty()) {
            Ok(Some(child)) if child.pid == main => {
                let outcome = child.code.map(Outcome::Code).or(child.signal.map(Outcome::Signal));
                let ignored_input = stdin.as_ref().is_some_and(durable::is_unread);
                Report::Ended(Ended { outcome: outcome.unwrap_or(Outcome::Unknown), ignored_input }).send();
                if !lingers {
                    return Ok(());
                }
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(_) => return Ok(()),
        }
    }
}

/// Returns the main process, and its stdin if that is a file.
fn start(command: Command, stdio: [Option<RawFd>; 3]) -> io::Result<(i32, Option<File>)> {
    for inherited in durable::names(Path::new("/proc/self/fd"))?.iter().filter_map(|name| name.parse::<RawFd>().ok()) {
        // SAFETY: the call takes plain integers, and fails for the descriptor that the listing had.
        unsafe { libc::fcntl(inherited, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    // SAFETY: each was opened for this process alone, and no value here owns it.
    let [stdin, stdout, stderr] = stdio.map(|stream| stream.map(|stream| unsafe { OwnedFd::from_raw_fd(stream) }));
    // The others are of the same user, and could otherwise trace this one or open its descriptors.
    prctl::set_dumpable(false)?;
    processes::set_name();
    block_abstract_sockets().map_err(|error| {
        io::Error::other(format!("the sandbox could not be set up: Landlock failed to block abstract sockets: {error}"))
    })?;

    let Command { program, argv, environ, cwd, input } = command;
    std::env::set_current_dir(&cwd).map_err(|error| program::unenterable(&cwd, &error))?;
    let is_file = input.is_some();
    let stdin = match input {
        Some(path) => durable::optional(File::open(path))?.map(OwnedFd::from),
        None => stdin,
    };
    let environ = Environ::from_iter(environ);
    let name = argv.first().cloned().unwrap_or_default();
    let path =
        program.map_or_else(|| program::find(&name.to_string_lossy(), &environ, &cwd), Ok).map_err(io::Error::other)?;
    let stdio = [&stdin, &stdout, &stderr].map(|stream| stream.as_ref().map(OwnedFd::as_fd));
    let pid = spawn::process(&path, &argv, &environ, Some(stdio));
    let pid = pid.map_err(|error| io::Error::other(program::explain(&path, &error)))?;
    Ok((pid.as_raw(), if is_file { stdin.map(File::from) } else { None }))
}

/// An abstract socket has no path that could be hidden. A kernel that cannot block them (one before 6.12, or without
/// Landlock) is no error, and they stay in reach. A kernel that can and then refuses is one.
fn block_abstract_sockets() -> Result<(), RulesetError> {
    Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self().map(drop)
}
