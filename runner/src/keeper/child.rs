//! Starts an attempt's main process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::feed::Feed;
use crate::attempt::{Attempt, Job, Outcome, Stdin, TOKEN_VARIABLE};
use crate::channel::Door;
use crate::environ::Environ;
use crate::log::Log;
use crate::os::{self, Process};
use crate::sandbox::{Command, SandboxPolicy};
use crate::spawn::Stdio;
use crate::{crash, digest, durable, environ, program, resources, spawn};

pub struct Child {
    pub process: Process,
    /// Stdout and stderr.
    pub outputs: [Output; 2],
    pub feed: Option<Feed>,
    /// Its stdin, if that is a file whose offset it shares with the keeper.
    pub input: Option<File>,
    /// One in a sandbox is no child of the keeper's, and its end is reported here.
    pub reports: Option<UnixStream>,
    pub door: Option<Door>,
}

/// The child writes to a pipe and not to the log itself, which `> /dev/stderr` would truncate.
pub struct Output {
    pub pipe: Option<File>,
    pub log: Option<Log>,
}

/// The error is the outcome of an attempt in which nothing ran.
pub fn start(attempt: &Attempt, job: &Job, logs: [Log; 2]) -> Result<Child, Outcome> {
    if let Some((path, _)) = job.required.iter().find(|(path, sum)| digest::of_file(path).ok().as_ref() != Some(sum)) {
        return Err(Outcome::Changed(path.clone()));
    }
    os::check_process_control()
        .and_then(|()| spawn_child(attempt, job, logs))
        .map_err(|error| Outcome::NotStarted(resources::explain(&error)))
}

fn spawn_child(attempt: &Attempt, job: &Job, [stdout, stderr]: [Log; 2]) -> io::Result<Child> {
    let (stdout, stdout_end) = output(stdout)?;
    let (stderr, stderr_end) = output(stderr)?;
    let (feed, input) = match job.stdin {
        Stdin::File | Stdin::Terminal => (None, durable::optional(File::open(attempt.input()))?),
        Stdin::Feed => Feed::open(&attempt.input()).map(|(feed, end)| (Some(feed), Some(end)))?,
    };

    let mut environ = environ::read(&job.env_file, job.env_scope.as_deref())?;
    let inherited = |name: &OsString| {
        let starts = |prefix: &String| prefix.ends_with('_') && name.as_encoded_bytes().starts_with(prefix.as_bytes());
        job.inherit.iter().any(|wanted| name == wanted.as_str() || starts(wanted))
    };
    environ.extend(std::env::vars_os().filter(|(name, _)| inherited(name)));
    environ.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
    environ.insert(TOKEN_VARIABLE.into(), job.token.as_str().into());
    environ.insert("PWD".into(), job.cwd.clone().into());

    let marks = Environ::from([(TOKEN_VARIABLE.into(), job.token.as_str().into())]);
    let door = job.channel.as_ref().map(|channel| Door::open(channel, &marks)).transpose()?;
    let piped = [input.as_ref().map(File::as_fd), Some(stdout_end.as_fd()), Some(stderr_end.as_fd())];
    let stdio = (job.stdin != Stdin::Terminal).then_some(piped);
    spawn::set_umask(job.umask);
    if job.owner.is_some() && job.stdin != Stdin::Terminal {
        job.resources.assume();
    }
    let started = crash::around("keeper.spawn", || match &job.sandbox {
        Some(policy) => {
            spawn_confined(attempt, job, policy, environ, stdio, &marks).map(|(main, reports)| (main, Some(reports)))
        }
        None => spawn_plain(job, &environ, stdio).map(|main| (main, None)),
    });
    resources::lift();
    spawn::set_umask(0o077);
    let _ = std::env::set_current_dir("/");
    // From here on the child exists, so nothing may fail.
    let (process, reports) = started?;
    note(&attempt.child_file(), process);
    let input = if job.stdin == Stdin::File && reports.is_none() { input } else { None };
    Ok(Child { process, outputs: [stdout, stderr], input, feed, reports, door })
}

fn spawn_plain(job: &Job, environ: &Environ, stdio: Option<Stdio>) -> io::Result<Process> {
    std::env::set_current_dir(&job.cwd).map_err(|error| program::unenterable(&job.cwd, &error))?;
    let name = job.argv.first().map_or("", String::as_str);
    let path =
        job.program.clone().map_or_else(|| program::find(name, environ, &job.cwd), Ok).map_err(io::Error::other)?;
    let argv: Vec<OsString> = job.argv.iter().map(Into::into).collect();
    let pid = spawn::process(&path, &argv, environ, stdio);
    let pid = pid.map_err(|error| io::Error::other(program::explain(&path, &error)))?.as_raw();
    Ok(os::stat(pid).map_or(Process { pid, start_time: 0 }, |stat| stat.process))
}

/// On a terminal too it gets a session of its own, or it could type into the shell that it was started from.
fn spawn_confined(
    attempt: &Attempt,
    job: &Job,
    policy: &SandboxPolicy,
    environ: Environ,
    stdio: Option<Stdio>,
    marks: &Environ,
) -> io::Result<(Process, UnixStream)> {
    let command = Command {
        program: job.program.clone(),
        argv: job.argv.iter().map(Into::into).collect(),
        environ: environ.into_iter().collect(),
        cwd: job.cwd.clone(),
        input: (job.stdin == Stdin::File).then(|| attempt.input()),
    };
    let terminal = (io::stdin(), io::stdout(), io::stderr());
    let stdio = stdio.unwrap_or([terminal.0.as_fd(), terminal.1.as_fd(), terminal.2.as_fd()].map(Some));
    let confined = os::sandbox::start(policy, command, stdio, marks)?;
    note(&attempt.init_file(), confined.init);
    Ok((confined.main, confined.reports))
}

/// The token finds a process if this file is missing.
fn note(file: &Path, process: Process) {
    let _ = serde_json::to_vec(&process).map(|record| durable::write(file, &record));
}

fn output(log: Log) -> io::Result<(Output, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((Output { pipe: Some(OwnedFd::from(reader).into()), log: Some(log) }, writer.into()))
}
