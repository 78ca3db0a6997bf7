//! Runs a check or a set-up in a landing's tree, to its end and with nothing left behind.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use runner::attempt::Outcome;
use runner::environ::Environ;
use runner::sandbox::{self, Access, SandboxPolicy, real};
use runner::{crash, durable, spawn};

use crate::backend::sandbox::ConfinedProcess;
use crate::model::plan::{Plan, Worktrees};
use crate::model::sandbox::SANDBOX_VARIABLE;
use crate::model::{Millis, units};
use crate::ops::Context;
use crate::ops::deliver::checks::Check;
use crate::supervisor::confine::{DENIED_WRITE, tells_of_denied_write};
use crate::supervisor::{Relocation, is_search_path};
use crate::worktree::REPOSITORY_VARIABLES;

/// How much of what a check printed goes back to an agent.
const TAIL: usize = 16 << 10;

pub struct Shell<'a> {
    pub context: &'a Context,
    /// Those of the run whose work is checked.
    pub worktrees: &'a Worktrees,
    pub grace: Millis,
    /// A run of this landing that has a sandbox. The tree may hold what that one wrote, so no check goes without.
    pub confined: Option<&'a Plan>,
}

pub struct Failure {
    pub cause: String,
    pub printed: String,
}

impl Shell<'_> {
    /// All that it prints goes to `log`.
    pub fn run(&self, check: &Check, tree: &Path, log: &mut (dyn Write + Send)) -> io::Result<Result<(), Failure>> {
        let (printed, sink) = io::pipe()?;
        let (walls, environ) = (self.walls(check, tree)?, self.environ(check, tree)?);
        let (cwd, timeout) = (tree.join(&check.cwd), check.timeout.map(Duration::from_millis));
        // Git does not carry over a directory that is empty.
        match walls {
            Some(_) => sandbox::enter(tree, &check.cwd, 0o777).map(drop)?,
            None => fs::create_dir_all(&cwd)?,
        }
        let run = || match &walls {
            Some(walls) => run_confined(walls, check, environ, &cwd, sink, timeout),
            None => run_plain(check, environ, &cwd, sink, timeout),
        };
        thread::scope(|scope| {
            let tail = scope.spawn(|| copy(printed, log));
            let mut cause = match spawn::leaving_nothing(Duration::from_millis(self.grace), run)? {
                Some(Outcome::Code(0)) => return Ok(Ok(())),
                Some(Outcome::Code(code)) => format!("exited with code {code}"),
                Some(Outcome::Signal(number)) => format!("was killed by signal {number}"),
                Some(Outcome::NotStarted(_) | Outcome::Changed(_) | Outcome::Unknown) => "did not end".into(),
                None => format!("timed out after {}", units::duration(check.timeout.unwrap_or_default())),
            };
            let printed = tail.join().unwrap_or_default();
            if walls.is_some() && tells_of_denied_write(&printed) {
                cause += &format!(" ({DENIED_WRITE})");
            }
            Ok(Err(Failure { cause, printed }))
        })
    }

    fn walls(&self, check: &Check, tree: &Path) -> io::Result<Option<SandboxPolicy>> {
        let Some((plan, confinement)) = self.confined.and_then(|plan| Some((plan, plan.confinement.as_ref()?))) else {
            return Ok(None);
        };
        let of_run = || plan.workflow.tasks().into_iter().rev().find_map(|task| task.options.sandbox.as_ref());
        let sandbox =
            check.sandbox.as_ref().or_else(of_run).ok_or_else(|| io::Error::other("its run has no sandbox"))?;
        let (home, environ, top) = (&self.context.home, &self.context.environ, real(tree));
        let needs = vec![&*self.worktrees.checkout, &self.worktrees.git_dir, home.root()];
        let mut walls = ConfinedProcess {
            confinement,
            sandbox,
            home,
            environ,
            dir: Some((&top, Access::Write)),
            agent: None,
            needs,
        }
        .policy()?;
        let twins = sandbox.hide.iter().filter_map(|path| path.strip_prefix(&self.worktrees.checkout).ok());
        twins.for_each(|inner| walls.set(top.join(inner), Access::Hidden));
        check.stdin.iter().chain(&check.chain_dir).for_each(|path| walls.set(real(path), Access::Read));
        Ok(Some(walls))
    }

    fn environ(&self, check: &Check, tree: &Path) -> io::Result<Environ> {
        let checkout = &self.worktrees.checkout;
        let relocation = Relocation { checkout, tree, state: self.context.home.root().canonicalize()? };
        let mut environ = self.context.environ.clone();
        REPOSITORY_VARIABLES.iter().for_each(|name| _ = environ.remove(OsStr::new(name)));
        // A path into the checkout would have it test other files than the merge.
        let inherited = self.context.environ.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let own = check.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in inherited.filter(|(name, _)| is_search_path(name)).chain(own) {
            let value = if is_search_path(name) { relocation.search_path(value) } else { relocation.word(value) };
            environ.insert(name.into(), value.into());
        }
        environ.insert("PWD".into(), tree.join(&check.cwd).components().as_path().into());
        environ.insert("COHORT_CHECKOUT".into(), checkout.into());
        environ.extend(check.chain_dir.iter().map(|dir| ("COHORT_CHAIN_DIR".into(), dir.into())));
        Ok(environ)
    }
}

/// `None` if the time ran out.
fn run_plain(
    check: &Check,
    environ: Environ,
    cwd: &Path,
    sink: PipeWriter,
    timeout: Option<Duration>,
) -> io::Result<Option<Outcome>> {
    let stdin = check.stdin.as_ref().map(|file| durable::optional(File::open(file))).transpose()?.flatten();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &check.script]).env_clear().envs(environ).current_dir(cwd);
    command.stdin(stdin.map_or(Stdio::null(), Stdio::from)).stdout(sink.try_clone()?).stderr(sink);
    let mut child = crash::around("land.check", || command.spawn())?;
    let (end, ended) = mpsc::channel();
    thread::Builder::new().spawn(move || end.send(child.wait()))?;
    let status = ended.recv_timeout(timeout.unwrap_or(Duration::MAX)).ok().transpose()?;
    Ok(status.map(|status| {
        status.code().map(Outcome::Code).or(status.signal().map(Outcome::Signal)).unwrap_or(Outcome::Unknown)
    }))
}

fn run_confined(
    walls: &SandboxPolicy,
    check: &Check,
    mut environ: Environ,
    cwd: &Path,
    sink: PipeWriter,
    timeout: Option<Duration>,
) -> io::Result<Option<Outcome>> {
    environ.insert(SANDBOX_VARIABLE.into(), "1".into());
    let command = sandbox::Command {
        program: Some("/bin/sh".into()),
        argv: ["sh", "-c", &check.script].map(Into::into).into(),
        environ: environ.into_iter().collect(),
        cwd: cwd.to_owned(),
        input: check.stdin.clone(),
    };
    crash::around("land.check", || {
        sandbox::run(walls, command, [None, Some(sink.as_fd()), Some(sink.as_fd())], timeout)
    })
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
