//! Puts a short question to a program, and leaves nothing of it running.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use runner::environ::Environ;

/// Long enough for Node to start on a machine that is very busy.
const PATIENCE: Duration = Duration::from_secs(20);

/// The start of what `command` prints, if it succeeds in time.
pub fn ask(command: &mut Command, environ: &Environ, cwd: &Path) -> Option<String> {
    command.env_clear().envs(environ).current_dir(cwd).process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let pid = Pid::from_raw(child.id().cast_signed());
    let (sender, ended) = mpsc::channel();
    // It is not reaped yet, so its group's id cannot pass to a stranger before the group is signalled.
    let watch = move || sender.send(runner::reap::wait_unreaped(pid.as_raw()));
    if thread::Builder::new().spawn(watch).is_ok() {
        let _ = ended.recv_timeout(PATIENCE);
    }
    let _ = killpg(pid, Signal::SIGKILL);
    let _ = child.kill();
    if !child.wait().ok()?.success() {
        return None;
    }
    // A daemon that it started may hold the pipe open.
    let (mut stdout, mut said) = (child.stdout.take()?, [0; 4096]);
    fcntl(&stdout, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).ok()?;
    let length = stdout.read(&mut said).unwrap_or(0);
    Some(String::from_utf8_lossy(&said[..length]).into_owned())
}

/// The word of `--version` that starts with a number and a dot. The last line counts, since a wrapper may speak first.
pub fn version(mut command: Command, environ: &Environ, cwd: &Path) -> Option<String> {
    let is_version = |word: &&str| word.split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok());
    let said = ask(command.arg("--version"), environ, cwd)?;
    let words = said.lines().rev().flat_map(str::split_whitespace);
    words.map(|word| word.trim_start_matches('v')).find(is_version).map(str::to_owned)
}
