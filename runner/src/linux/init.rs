//! The first process in a sandbox. It starts the command, reaps orphans, and says truly how the command ended,
//! where bubblewrap's own would make one number of an exit code and a signal.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::libc;
use nix::sys::prctl;
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};
use serde::{Deserialize, Serialize};

use crate::attempt::Outcome;
use crate::environ::Environ;
use crate::sandbox::Command;
use crate::{durable, program, resources, spawn};

pub const SUBCOMMAND: &str = "__init";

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
    Ended(Outcome),
}

impl Report {
    /// The next report, or else whatever was written in its place. This reads no further.
    pub fn read(mut socket: &UnixStream) -> io::Result<Result<Report, String>> {
        let (mut line, mut byte) = (Vec::new(), [0]);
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

pub(crate) fn is_named_in(command_line: &[u8]) -> bool {
    command_line.split(|&byte| byte == 0).nth(1) == Some(SUBCOMMAND.as_bytes())
}

/// It must be all that `main` does.
pub fn run() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("this subcommand is for cohort's own use"));
    }
    let Orders { command, stdio, lingers } = serde_json::from_reader(io::stdin().lock())?;
    let main = match start(command, stdio) {
        Ok(main) => main,
        Err(error) => {
            Report::Ended(Outcome::NotStarted(resources::explain(&error))).send();
            return Ok(());
        }
    };
    Report::Started.send();
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_nonzero().get() == main => {
                let outcome =
                    status.exit_status().map(Outcome::Code).or(status.terminating_signal().map(Outcome::Signal));
                Report::Ended(outcome.unwrap_or(Outcome::Unknown)).send();
                if !lingers {
                    return Ok(());
                }
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return Ok(()),
        }
    }
}

fn start(command: Command, stdio: [Option<RawFd>; 3]) -> io::Result<i32> {
    for inherited in durable::names(Path::new("/proc/self/fd"))?.iter().filter_map(|name| name.parse::<RawFd>().ok()) {
        // SAFETY: the call takes plain integers, and fails for the descriptor that the listing had.
        unsafe { libc::fcntl(inherited, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    // SAFETY: each was opened for this process alone, and no value here owns it.
    let [stdin, stdout, stderr] = stdio.map(|stream| stream.map(|stream| unsafe { OwnedFd::from_raw_fd(stream) }));
    // The others are of the same user, and could otherwise trace this one or open its descriptors.
    prctl::set_dumpable(false)?;
    super::set_name();
    keep_from_abstract_sockets();

    let Command { program, argv, environ, cwd, input } = command;
    std::env::set_current_dir(&cwd).map_err(|error| program::unenterable(&cwd, &error))?;
    let stdin = match input {
        Some(path) => durable::optional(File::open(path))?.map(OwnedFd::from),
        None => stdin,
    };
    let (environ, name) = (Environ::from_iter(environ), argv.first().cloned().unwrap_or_default());
    let path =
        program.map_or_else(|| program::find(&name.to_string_lossy(), &environ, &cwd), Ok).map_err(io::Error::other)?;
    let stdio = [&stdin, &stdout, &stderr].map(|stream| stream.as_ref().map(OwnedFd::as_fd));
    let pid = spawn::process(&path, &argv, &environ, Some(stdio));
    Ok(pid.map_err(|error| io::Error::other(program::explain(&path, &error)))?.as_raw())
}

/// Such a socket has no path that could be hidden. Before Linux 6.12, or without Landlock, they stay in reach.
fn keep_from_abstract_sockets() {
    const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1;
    // The rules for files, those for the network, and the scopes.
    let ruleset: [u64; 3] = [0, 0, SCOPE_ABSTRACT_UNIX_SOCKET];
    // SAFETY: the first call reads `ruleset` within its size, and the second takes plain integers. The
    // descriptor is closed on `exec`.
    unsafe {
        let rules = libc::syscall(libc::SYS_landlock_create_ruleset, &raw const ruleset, size_of_val(&ruleset), 0);
        if rules >= 0 {
            libc::syscall(libc::SYS_landlock_restrict_self, rules, 0);
        }
    }
}
