//! Runs a check or a set-up in a landing's tree, to its end and with nothing left behind.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use runner::{crash, durable, spawn};

use crate::model::{Millis, units};
use crate::ops::Context;
use crate::ops::checks::Check;
use crate::supervisor::{Relocation, is_search_path};
use crate::worktree::REPOSITORY_VARIABLES;

/// How much of what a check printed goes back to an agent.
const TAIL: usize = 16 << 10;

pub struct Shell<'a> {
    pub context: &'a Context,
    /// The one that the run was submitted from.
    pub checkout: &'a Path,
    pub grace: Millis,
}

pub struct Failure {
    pub cause: String,
    pub printed: String,
}

impl Shell<'_> {
    /// All that it prints goes to `log`.
    pub fn run(&self, check: &Check, tree: &Path, log: &mut (dyn Write + Send)) -> io::Result<Result<(), Failure>> {
        let (printed, sink) = io::pipe()?;
        let mut command = self.command(check, tree)?;
        command.stdout(sink.try_clone()?).stderr(sink);
        thread::scope(|scope| {
            let tail = scope.spawn(|| copy(printed, log));
            let ended = spawn::leaving_nothing(Duration::from_millis(self.grace), || wait(command, check.timeout))?;
            let cause = match ended {
                Some(status) if status.success() => return Ok(Ok(())),
                Some(status) => {
                    status.code().map_or(format!("ended with {status}"), |code| format!("exited with code {code}"))
                }
                None => format!("timed out after {}", units::duration(check.timeout.unwrap_or_default())),
            };
            Ok(Err(Failure { cause, printed: tail.join().unwrap_or_default() }))
        })
    }

    fn command(&self, check: &Check, tree: &Path) -> io::Result<Command> {
        let (state, cwd) = (self.context.home.root().canonicalize()?, tree.join(&check.cwd));
        // Git does not carry over a directory that is empty.
        std::fs::create_dir_all(&cwd)?;
        let relocation = Relocation { checkout: self.checkout, tree, state };
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &check.script]).env_clear().envs(&self.context.environ).env("PWD", &cwd).current_dir(cwd);
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        // A path into the checkout would have it test other files than the merge.
        let inherited = self.context.environ.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let own = check.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in inherited.filter(|(name, _)| is_search_path(name)).chain(own) {
            command
                .env(name, if is_search_path(name) { relocation.search_path(value) } else { relocation.word(value) });
        }
        command.env("COHORT_CHECKOUT", self.checkout).envs(check.chain_dir.iter().map(|dir| ("COHORT_CHAIN_DIR", dir)));
        let stdin = check.stdin.as_ref().map(|file| durable::optional(File::open(file))).transpose()?.flatten();
        command.stdin(stdin.map_or(Stdio::null(), Stdio::from));
        Ok(command)
    }
}

/// `None` if the time ran out.
fn wait(mut command: Command, timeout: Option<Millis>) -> io::Result<Option<ExitStatus>> {
    let mut child = crash::around("land.check", || command.spawn())?;
    let (end, ended) = mpsc::channel();
    thread::Builder::new().spawn(move || end.send(child.wait()))?;
    ended.recv_timeout(timeout.map_or(Duration::MAX, Duration::from_millis)).ok().transpose()
}

/// Returns the end of what it copied.
fn copy(mut from: impl Read, to: &mut (dyn Write + Send)) -> String {
    let (mut tail, mut chunk) = (VecDeque::<u8>::new(), [0; 8192]);
    while let Ok(count @ 1..) = from.read(&mut chunk) {
        let _ = to.write_all(&chunk[..count]);
        tail.extend(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(TAIL));
    }
    String::from_utf8_lossy(tail.make_contiguous()).into_owned()
}
