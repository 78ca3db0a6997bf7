//! A command of a confined step. The caller inside only passes it on, and reads the files that it names. A server
//! outside, which its keeper starts for this one call, carries it out within the step's bounds.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, process, thread};

use clap::Parser;
use runner::attempt::Attempt;
use runner::channel::Call;
use runner::{environ, spawn};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::args::{Cli, Command};
use crate::catalog::{Files, OwnFiles};
use crate::model::error::{Error, Result};
use crate::model::sandbox::{CHANNEL_VARIABLE, SANDBOX_VARIABLE};
use crate::ops::Context;
use crate::store::Bounds;
use crate::supervisor::confine;

/// The most that a server reads as one message. A byte of a file takes up to four.
const LONGEST_MESSAGE: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
enum ToServer {
    Run {
        arguments: Vec<String>,
        cwd: PathBuf,
    },
    /// The answer to [`ToCaller::Read`]: the bytes, or an error's number.
    File(Result<Vec<u8>, i32>),
    /// The answer to [`ToCaller::List`].
    Names(Result<Vec<String>, i32>),
}

#[derive(Serialize, Deserialize)]
enum ToCaller {
    Read { path: PathBuf, most: u64 },
    List { folder: PathBuf },
    Exit(u8),
}

fn send(mut to: &File, message: &impl Serialize) -> io::Result<()> {
    to.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
}

fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    let mut line = Vec::new();
    from.take(LONGEST_MESSAGE).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// What a command needs of the state directory.
#[derive(PartialEq)]
enum Need {
    Nothing,
    /// It reads runs that it names.
    Reading,
    /// It starts runs, or talks to those that it names.
    Writing,
    /// More than a confined step is given.
    Everything,
}

fn need(command: &Command) -> Need {
    use Command::*;
    match command {
        Agents(_) | Chains(_) | Check { .. } | Schema { .. } | Completions { .. } | Man { .. } | Docs { .. } => {
            Need::Nothing
        }
        Status { id: Some(_), .. } | Wait { .. } | Result { .. } | Logs { .. } | Children { .. } | Diff(_) => {
            Need::Reading
        }
        Run(_) | Fork(_) | Return { .. } | Ask { .. } | Inbox { .. } | Send { .. } | Cancel { .. } => Need::Writing,
        _ => Need::Everything,
    }
}

fn out_of_bounds() -> Error {
    Error::new("this step is in a sandbox, and that command would reach outside it")
        .hint("it has run, fork, return, ask, wait, inbox, send, children, status ID, result, logs, diff and cancel")
}

/// The channel that this process must pass `command` to. An agent's own sandbox lets it read the state itself.
pub fn route(command: &Command) -> Result<Option<PathBuf>> {
    let (channel, is_blind) =
        (env::var_os(CHANNEL_VARIABLE).map(PathBuf::from), env::var_os(SANDBOX_VARIABLE).is_some());
    match (need(command), is_blind) {
        (Need::Nothing, _) | (Need::Reading | Need::Everything, false) => Ok(None),
        (Need::Writing, false) => Ok(channel),
        (Need::Everything, true) => Err(out_of_bounds()),
        (Need::Reading | Need::Writing, true) => {
            channel.map(Some).ok_or_else(|| Error::new("this sandbox has no way to reach runs"))
        }
    }
}

/// Has this process's own command line carried out. Returns its exit code.
pub fn call(channel: &Path) -> Result<u8> {
    let Call { to_server, to_caller, mut stdout, mut stderr } = Call::make(channel, fastrand::u64(..))?;
    let arguments = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    send(&to_server, &ToServer::Run { arguments, cwd: env::current_dir()? })?;
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut stdout, &mut io::stdout()).and_then(|_| io::stdout().flush()));
        scope.spawn(move || io::copy(&mut stderr, &mut io::stderr()));
        let mut to_caller = BufReader::new(to_caller);
        loop {
            match receive(&mut to_caller) {
                Some(ToCaller::Exit(code)) => return Ok(code),
                Some(ToCaller::Read { path, most }) => send(
                    &to_server,
                    &ToServer::File(OwnFiles.read(&path, most).map_err(|error| error.raw_os_error().unwrap_or(0))),
                )?,
                Some(ToCaller::List { folder }) => send(
                    &to_server,
                    &ToServer::Names(OwnFiles.list(&folder).map_err(|error| error.raw_os_error().unwrap_or(0))),
                )?,
                None => {
                    return Err(
                        Error::new("the call was cut short").hint("`cohort children` shows what it had started")
                    );
                }
            }
        }
    })
}

/// The caller, as the source of the files that it names. It can so name none that it could not read itself.
#[derive(Debug)]
struct Caller {
    to_caller: File,
    answers: Mutex<Receiver<ToServer>>,
}

impl Files for Caller {
    fn read(&self, path: &Path, most: u64) -> io::Result<Vec<u8>> {
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        send(&self.to_caller, &ToCaller::Read { path: path.to_owned(), most })?;
        match answers.recv() {
            Ok(ToServer::File(answer)) => answer.map_err(io::Error::from_raw_os_error),
            _ => Err(io::Error::other("the caller did not send it")),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        send(&self.to_caller, &ToCaller::List { folder: folder.to_owned() })?;
        match answers.recv() {
            Ok(ToServer::Names(answer)) => answer.map_err(io::Error::from_raw_os_error),
            _ => Err(io::Error::other("the caller did not send it")),
        }
    }
}

/// Answers one call. `execute` carries a command out, prints its errors, and returns its exit code.
pub fn serve(execute: impl FnOnce(Result<(Context, Command)>) -> u8) -> io::Result<()> {
    let argument = |place| {
        env::args_os()
            .nth(place)
            .map(PathBuf::from)
            .ok_or_else(|| io::Error::other("this subcommand is for cohort's own use"))
    };
    let (attempt, call) = (Attempt::at(argument(2)?), Call::take(&argument(3)?)?);
    nix::unistd::dup2_stdout(&call.stdout)?;
    nix::unistd::dup2_stderr(&call.stderr)?;
    let (answer, answers) = mpsc::channel();
    let mut to_server = BufReader::new(call.to_server);
    thread::Builder::new().spawn(move || {
        while receive(&mut to_server).is_some_and(|message| answer.send(message).is_ok()) {}
        // The command ends with its caller, as it would if that were its own process.
        process::exit(1)
    })?;
    let Ok(ToServer::Run { arguments, cwd }) = answers.recv() else { return Ok(()) };
    let caller = Arc::new(Caller { to_caller: call.to_caller, answers: Mutex::new(answers) });
    let code = execute(admit(&attempt, arguments, cwd, caller.clone()));
    send(&caller.to_caller, &ToCaller::Exit(code))
}

/// Of all that the caller says, only its arguments and its directory count. The rest is as its run was submitted.
fn admit(attempt: &Attempt, arguments: Vec<String>, cwd: PathBuf, files: Arc<Caller>) -> Result<(Context, Command)> {
    let command = Cli::try_parse_from(["cohort".to_owned()].into_iter().chain(arguments)).map_err(Error::new)?.command;
    let (job, bounds) = (attempt.job()?, Bounds::of(attempt)?);
    if !matches!(need(&command), Need::Reading | Need::Writing) {
        return Err(out_of_bounds());
    }
    let mut environ = environ::read(&job.env_file, None)?;
    // Cohort sets these after a chain's own, so the last of each is its word.
    let own = job
        .env
        .iter()
        .filter(|(name, _)| ["COHORT_HOME", "COHORT_RUN_ID", "COHORT_STEP", "COHORT_ATTEMPT"].contains(&name.as_str()));
    environ.extend(own.map(|(name, value)| (name.into(), value.into())));
    spawn::set_umask(job.umask);
    let context = Context {
        cwd: Some(cwd),
        resources: job.resources,
        files,
        bounds: Some(bounds.into()),
        ..super::context_of(environ)?
    };
    let (run, _) = context.own_run().ok_or_else(|| Error::new("this step's run was removed"))?;
    let environ = confine::guarded(&run.plan()?, &context.home, context.environ.clone())?;
    Ok((Context { environ, ..context }, command))
}
