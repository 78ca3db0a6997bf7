//! Starts an attempt's main process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::feed::Feed;
use crate::attempt::{Attempt, Job, Outcome, Stdin, TOKEN_VARIABLE};
use crate::linux::{self, Process};
use crate::log::Log;
use crate::{crash, digest, durable, environ, program, resources, spawn};

pub struct Child {
    pub process: Process,
    /// Stdout and stderr.
    pub outputs: [Output; 2],
    pub feed: Option<Feed>,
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
    linux::check_process_control()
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
    let inherited =
        |name: &OsString| job.inherit.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
    environ.extend(std::env::vars_os().filter(|(name, _)| inherited(name)));
    environ.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
    environ.insert(TOKEN_VARIABLE.into(), job.token.as_str().into());
    environ.insert("PWD".into(), job.cwd.clone().into());

    std::env::set_current_dir(&job.cwd).map_err(|error| {
        io::Error::other(format!("the working directory {} cannot be entered: {error}", job.cwd.display()))
    })?;
    let name = job.argv.first().map_or("", String::as_str);
    let path = job.program.clone().map_or_else(|| program::find(name, &environ, &job.cwd), Ok);
    let path = path.map_err(io::Error::other)?;
    let argv: Vec<OsString> = job.argv.iter().map(Into::into).collect();
    let piped = [input.as_ref().map(File::as_fd), Some(stdout_end.as_fd()), Some(stderr_end.as_fd())];
    let stdio = (job.stdin != Stdin::Terminal).then_some(piped);

    spawn::set_umask(job.umask);
    if job.owner.is_some() && job.stdin != Stdin::Terminal {
        job.resources.assume();
    }
    let pid = crash::around("keeper.spawn", || spawn::process(&path, &argv, &environ, stdio));
    resources::lift();
    spawn::set_umask(0o077);
    let _ = std::env::set_current_dir("/");
    let pid = pid.map_err(|error| io::Error::other(program::explain(&path, &error)))?.as_raw();

    // From here on the child exists, so nothing may fail. The token finds it if this file is missing.
    let process = linux::stat(pid).map_or(Process { pid, start_ticks: 0 }, |stat| stat.process);
    if let Ok(record) = serde_json::to_vec(&process) {
        let _ = durable::write(&attempt.child_file(), &record);
    }
    Ok(Child { process, outputs: [stdout, stderr], feed })
}

fn output(log: Log) -> io::Result<(Output, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((Output { pipe: Some(OwnedFd::from(reader).into()), log: Some(log) }, writer.into()))
}
