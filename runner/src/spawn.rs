//! Starts a process in a session of its own, with default signal handling and only the three
//! descriptors that it is given.

use std::collections::HashSet;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::environ::Environ;
pub use crate::role::{LOG_NAME, Role};
use crate::sweep;
use crate::{crash, os, program};

/// Stdin, stdout and stderr. `None` is `/dev/null`.
pub type Stdio<'a> = [Option<BorrowedFd<'a>>; 3];

/// Without `stdio` it stays in this process's session, on its terminal.
pub(crate) fn process(program: &Path, argv: &[OsString], environ: &Environ, stdio: Option<Stdio>) -> io::Result<Pid> {
    process_with(program, argv, environ, stdio, &[])
}

/// The process also has the descriptors in `more`, under the numbers that they have here.
pub(crate) fn process_with(
    program: &Path,
    argv: &[OsString],
    environ: &Environ,
    stdio: Option<Stdio>,
    more: &[BorrowedFd],
) -> io::Result<Pid> {
    let null = null()?;
    let mut actions = PosixSpawnFileActions::init()?;
    more.iter().try_for_each(|kept| actions.add_dup2(kept.as_raw_fd(), kept.as_raw_fd()))?;
    for (target, source) in (0..).zip(stdio.into_iter().flatten()) {
        actions.add_dup2(source.unwrap_or(null.as_fd()).as_raw_fd(), target)?;
    }
    let mut flags = PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK;
    if stdio.is_some() {
        // The new session is made before `exec`, so the caller's terminal or group can die at once.
        flags |= PosixSpawnFlags::from_bits_retain(os::DETACH);
    }
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_flags(flags)?;
    attributes.set_sigdefault(&SigSet::all())?;
    attributes.set_sigmask(&SigSet::empty())?;

    let argv = argv.iter().map(|argument| CString::new(argument.as_bytes()));
    let envp = environ.iter().map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let (argv, envp) = (argv.collect::<Result<Vec<_>, _>>()?, envp.collect::<Result<Vec<_>, _>>()?);
    Ok(posix_spawn(program, &actions, &attributes, &argv, &envp)?)
}

/// Children started by [`own`] and not yet reaped.
static CHILDREN: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// A child in one of this program's own roles.
#[derive(Debug)]
pub struct Child(Pid);

/// Starts this program in `role`, with an empty environment.
///
/// A lock passed as stdin stays held across the hand-over; see [`enter`].
pub fn own(role: Role, arguments: &[impl AsRef<OsStr>], stdio: Stdio) -> io::Result<Child> {
    own_from(&os::own_program()?, role, arguments, stdio)
}

/// As [`own`], from a copy of this program.
pub fn own_from(program: &Path, role: Role, arguments: &[impl AsRef<OsStr>], stdio: Stdio) -> io::Result<Child> {
    reap();
    let pid = own_unreaped(program, role, arguments, stdio)?;
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner).push(pid);
    Ok(Child(pid))
}

/// As [`own_from`], for a caller that reaps all its children itself.
pub(crate) fn own_unreaped(
    program: &Path,
    role: Role,
    arguments: &[impl AsRef<OsStr>],
    stdio: Stdio,
) -> io::Result<Pid> {
    let mut argv: Vec<OsString> = vec!["cohort".into(), role.argument().into()];
    argv.extend(arguments.iter().map(|argument| argument.as_ref().to_owned()));
    process(program, &argv, &own_environ(), Some(stdio))
}

/// Keeps the machine from going to sleep by itself for as long as this process lives, where the system has a program
/// for that. The program is looked up in `environ`.
pub fn keep_awake(environ: &Environ) {
    let Some(argv) = os::keep_awake() else { return };
    let Ok(path) = program::find(&argv[0], environ, Path::new("/")) else { return };
    let argv: Vec<OsString> = argv.into_iter().map(Into::into).collect();
    let start = || process(&path, &argv, &Environ::new(), Some([None; 3]));
    // The run goes on without it.
    if let Ok(pid) = crash::around("supervisor.awake", start) {
        CHILDREN.lock().unwrap_or_else(PoisonError::into_inner).push(pid);
    }
}

/// Empty, but for a test's crash point.
pub(crate) fn own_environ() -> Environ {
    let armed = crash::ENABLED.then(|| std::env::var_os(crash::VARIABLE)).flatten();
    armed.map(|value| (crash::VARIABLE.into(), value)).into_iter().collect()
}

/// Collects the children of [`own`] that have ended, so that they do not stay as zombies.
pub fn reap() {
    let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
    children.retain(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
}

impl Child {
    pub fn pid(&self) -> i32 {
        self.0.as_raw()
    }

    /// Kills the child and waits for it. An unreaped child's pid cannot belong to a stranger.
    pub fn kill(self) {
        let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = children.iter().position(|&pid| pid == self.0) {
            children.swap_remove(index);
            let _ = kill(self.0, Signal::SIGKILL);
            let _ = waitpid(self.0, None);
        }
    }
}

/// What a process started by [`own`] was given as stdin and stdout.
pub struct Handed {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
}

/// Lets go of the caller's directory and descriptors. It must be the first thing that `main` does
/// in a [`Role`], before any file is opened.
///
/// Stdin and stdout move to close-on-exec descriptors: a lock that leaked into a grandchild would
/// keep its dead owner alive.
pub fn enter() -> io::Result<Handed> {
    // SAFETY: this runs first in `main`, so every descriptor above stderr is an inherited one that
    // no value in this process owns.
    unsafe { os::close_inherited() };
    os::set_name();
    // SAFETY: no handler is installed. A write past `ulimit -f` is then an error that can be reported.
    unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) }?;
    std::env::set_current_dir("/")?;
    let handed =
        Handed { stdin: io::stdin().as_fd().try_clone_to_owned()?, stdout: io::stdout().as_fd().try_clone_to_owned()? };
    let null = null()?;
    nix::unistd::dup2_stdin(&null)?;
    nix::unistd::dup2_stdout(&null)?;
    Ok(handed)
}

/// Undoes an inherited "ignore" of SIGCHLD, under which no child can be waited for.
pub fn heed_children() {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Sets the umask, and returns the one before.
pub fn set_umask(mask: u32) -> u32 {
    let earlier = nix::sys::stat::umask(Mode::from_bits_truncate(mask as nix::libc::mode_t));
    // The type is narrower on macOS.
    earlier.bits() as _
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Kills this process's children that were started as `program`, and all below them.
pub fn kill_children(program: &str) {
    let is_program = |pid| os::command_line(pid).split(|&byte| byte == 0).next() == Some(program.as_bytes());
    // All are stopped first. A child that one forked just before its death would be out of reach, and keep its pipes open.
    let mut stopped = HashSet::new();
    loop {
        let mut found = sweep::descendants(|stat| is_program(stat.process.pid));
        found.retain(|process| stopped.insert(*process));
        if found.is_empty() {
            break;
        }
        for process in found {
            os::signal(process, Signal::SIGSTOP);
        }
    }
    for process in stopped {
        os::signal(process, Signal::SIGKILL);
    }
}
