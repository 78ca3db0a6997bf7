//! Has bubblewrap set up a sandbox, and starts an [`init`](super::init) in it.

use std::os::unix::fs::OpenOptionsExt;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::init::{Orders, Report};
use crate::attempt::Outcome;
use crate::durable::{self, optional};
use crate::environ::Environ;
use crate::os::linux::{files, processes};
use crate::os::types::Process;
use crate::role::INIT_SUBCOMMAND;
use crate::sandbox::command::{Command, Confined, Ended};
use crate::sandbox::error::{HOW_TO_INSTALL, refusal};
use crate::sandbox::policy::{Access, PROGRAM, Place, SandboxPolicy};
use crate::spawn::{self, Stdio};

/// Whether this build has a sandbox at all.
pub fn check_support() -> io::Result<()> {
    Ok(())
}

/// Starts `command` for a subreaper, whose child the init becomes. What the main process leaves running goes on.
pub fn start(policy: &SandboxPolicy, command: Command, stdio: Stdio, marks: &Environ) -> io::Result<Confined> {
    let (bubblewrap, reports) = launch(policy, command, stdio, marks, true)?;
    let first = |parent: i32| children(parent).first().copied();
    // A quick command is gone by now.
    let init = first(bubblewrap.as_raw()).unwrap_or(Process { pid: bubblewrap.as_raw(), start_time: 0 });
    let main = first(init.pid).unwrap_or(init);
    // It would only wait.
    end(bubblewrap);
    Ok(Confined { init, main, reports })
}

/// Runs `command` to its end, and with it all that it started. `None` if `timeout` ran out first.
pub fn run(
    policy: &SandboxPolicy,
    command: Command,
    stdio: Stdio,
    timeout: Option<Duration>,
) -> io::Result<Option<Outcome>> {
    let (bubblewrap, reports) = launch(policy, command, stdio, &Environ::new(), false)?;
    let outcome = reports.set_read_timeout(timeout).ok().and_then(|()| ending(&reports)).map(|ended| ended.outcome);
    // The kernel ends the init only after all the others, and bubblewrap waits for that.
    children(bubblewrap.as_raw()).into_iter().for_each(|init| processes::signal(init, Signal::SIGKILL));
    let _ = waitpid(bubblewrap, None);
    Ok(outcome)
}

/// How the main process ended. `None` if the read timed out or would block.
pub fn ending(reports: &UnixStream) -> Option<Ended> {
    match Report::read(reports).ok()? {
        Ok(Report::Ended(ended)) => Some(ended),
        // Only KILL ends an init, and that takes all the others with it.
        Ok(Report::Started) | Err(_) => {
            Some(Ended { outcome: Outcome::Signal(Signal::SIGKILL as i32), ignored_input: false })
        }
    }
}

fn children(pid: i32) -> Vec<Process> {
    let candidates = processes::children(pid).unwrap_or_else(|| processes::processes(None));
    candidates.iter().filter(|stat| stat.parent == pid).map(|stat| stat.process).collect()
}

/// A handle on what is at `path`, which needs no right to read it.
fn handle(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(nix::libc::O_PATH).open(path)
}

fn end(bubblewrap: Pid) {
    let _ = kill(bubblewrap, Signal::SIGKILL);
    let _ = waitpid(bubblewrap, None);
}

/// Returns once the command runs. Its environment goes to the init alone: bubblewrap itself is not confined.
fn launch(
    policy: &SandboxPolicy,
    mut command: Command,
    stdio: Stdio,
    marks: &Environ,
    lingers: bool,
) -> io::Result<(Pid, UnixStream)> {
    let mut arguments = Arguments { argv: vec![PROGRAM.into()], files: Vec::new() };
    arguments.add(["--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--cap-drop", "ALL"]);
    if nix::unistd::geteuid().is_root() {
        // Without it, root cannot make the user namespace of an agent's own sandbox.
        arguments.add(["--cap-add", "CAP_SETFCAP"]);
    }
    arguments.add((!policy.network).then_some("--unshare-net"));
    arguments.add((!lingers).then_some("--die-with-parent"));
    arguments.add(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--chdir", "/"]);
    arguments.mount(policy)?;
    let own = handle(&processes::own_program()?)?;
    arguments.add([files::path_of(&own)?.as_os_str(), INIT_SUBCOMMAND.as_ref()]);

    let streams = stdio.map(|stream| stream.map(|stream| stream.try_clone_to_owned()).transpose());
    let streams: Vec<Option<OwnedFd>> = streams.into_iter().collect::<io::Result<_>>()?;
    let kept: Vec<_> = arguments
        .files
        .iter()
        .chain([&own])
        .map(File::as_fd)
        .chain(streams.iter().flatten().map(OwnedFd::as_fd))
        .collect();
    let (reports, theirs) = UnixStream::pair()?;
    let ends = Some([Some(theirs.as_fd()), None, Some(theirs.as_fd())]);
    let pid = spawn::process_with(&policy.program, &arguments.argv, marks, ends, &kept).map_err(|error| match error
        .kind()
    {
        io::ErrorKind::NotFound => {
            refusal(&format!("{} is not on this machine", policy.program.display()), HOW_TO_INSTALL)
        }
        _ => durable::at(&policy.program)(error),
    })?;
    drop(theirs);

    command.environ.retain(|(name, _)| !policy.unset.iter().any(|unset| name == unset.as_str()));
    for (name, value) in &mut command.environ {
        if let Some(other) = name.to_str().and_then(|name| policy.replaced.get(name)) {
            *value = other.into();
        }
    }
    let stdio = [0, 1, 2].map(|index| streams[index].as_ref().map(AsRawFd::as_raw_fd));
    // If this fails, what bubblewrap has said tells why.
    let _ = serde_json::to_vec(&Orders { command, stdio, lingers }).map(|orders| (&reports).write_all(&orders));
    let _ = reports.shutdown(std::net::Shutdown::Write);
    let error = match Report::read(&reports) {
        Ok(Ok(Report::Started)) => return Ok((pid, reports)),
        Ok(Ok(Report::Ended(Ended { outcome: Outcome::NotStarted(cause), .. }))) => io::Error::other(cause),
        Ok(Err(said)) if !said.trim().is_empty() => refusal(said.trim(), &fix(&said)),
        Ok(Ok(Report::Ended(_)) | Err(_)) => {
            refusal("bubblewrap ended without a word", "try `bwrap --ro-bind / / true`")
        }
        Err(error) => error,
    };
    end(pid);
    Err(error)
}

/// What to do on this system about bubblewrap's complaint.
fn fix(said: &str) -> String {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|found| found.trim() == value)
    };
    let is_about_namespaces = ["namespace", "uid map", "loopback", "mount proc"].iter().any(|word| said.contains(word));
    let fix = match is_about_namespaces {
        false if said.contains("nknown option") => {
            "it needs bubblewrap 0.10.0 or later, or a distribution's older one that has been given --bind-fd"
        }
        false => "check the paths in `write` and `hide`",
        true if is("user/max_user_namespaces", "0") => "turn user namespaces on: sysctl user.max_user_namespaces=15000",
        true if is("kernel/unprivileged_userns_clone", "0") => {
            "turn user namespaces on: sysctl kernel.unprivileged_userns_clone=1"
        }
        true if is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            "AppArmor restricts user namespaces: give bwrap a profile with the rule `userns,`"
        }
        true => {
            "it needs user namespaces: raise the sysctl user.max_user_namespaces, or start a container with \
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
        }
    };
    fix.to_owned()
}

/// A file with no name, from which `text` or nothing is read.
fn file_with(text: Option<&str>) -> io::Result<File> {
    let Some(text) = text else { return File::open("/dev/null") };
    let mut file = File::from(memfd_create("cohort", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind().map(|()| file)
}

/// Bubblewrap's arguments, and the descriptors that they name.
struct Arguments {
    argv: Vec<OsString>,
    files: Vec<File>,
}

impl Arguments {
    fn add<S: AsRef<OsStr>>(&mut self, words: impl IntoIterator<Item = S>) {
        self.argv.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
    }

    fn add_file(&mut self, option: &str, file: File, path: &Path) {
        self.add([option.as_ref(), file.as_raw_fd().to_string().as_ref(), path.as_os_str()]);
        self.files.push(file);
    }

    /// By descriptor, so that what was checked is what is mounted.
    fn bind(&mut self, option: &str, source: &Path, path: &Path) -> io::Result<()> {
        let file = handle(source).map_err(durable::at(source))?;
        if fs::read_link(files::path_of(&file)?)? != source {
            let cause = format!("a link has taken the place of {}, or of a folder above it", source.display());
            return Err(refusal(&cause, "see where it leads, and remove it"));
        }
        self.add_file(option, file, path);
        Ok(())
    }

    fn mount(&mut self, policy: &SandboxPolicy) -> io::Result<()> {
        let mut around: Vec<(&Path, Access)> = Vec::new();
        let mut pinned = BTreeSet::new();
        let mut hidden = Vec::new();
        for (path, Place { access, source, text, text_file }) in &policy.places {
            while around.pop_if(|(outer, _)| !path.starts_with(outer)).is_some() {}
            let (outer, outer_access) = around.last().copied().unwrap_or((Path::new("/"), Access::Read));
            let source = source.as_ref().unwrap_or(path);
            let Some(found) = optional(source.metadata()).ok().flatten() else { continue };
            let access = match (*access, outer_access) {
                (Access::Locked, Access::Write) => Access::Read,
                (Access::Hidden, Access::Private) if text.is_some() || text_file.is_some() => Access::Hidden,
                (Access::Locked, _) | (Access::Hidden, Access::Hidden | Access::Private) => continue,
                (same @ (Access::Write | Access::Read), _) if same == outer_access && source == path => continue,
                (access, _) => access,
            };
            if outer_access == Access::Write {
                // A mount point cannot be renamed, so the place will be where the next sandbox looks for it.
                let between: Vec<&Path> = path.ancestors().skip(1).take_while(|dir| *dir != outer).collect();
                for dir in between.into_iter().rev().filter(|dir| dir.is_dir() && pinned.insert(*dir)) {
                    self.bind("--bind-fd", dir, dir)?;
                }
            }
            match access {
                Access::Write if path.starts_with("/dev") => self.add(["--dev-bind".as_ref(), source.as_path(), path]),
                Access::Write => self.bind("--bind-fd", source, path)?,
                Access::Read | Access::Locked => self.bind("--ro-bind-fd", source, path)?,
                Access::Hidden | Access::Private if !found.is_dir() => {
                    let content = text_file.as_ref().map_or_else(|| file_with(text.as_deref()), File::open)?;
                    self.add_file("--ro-bind-data", content, path)
                }
                Access::Hidden | Access::Private => self.add(["--tmpfs".as_ref(), path.as_path()]),
            }
            hidden.extend((access == Access::Hidden && found.is_dir()).then_some(path));
            around.push((path, access));
        }
        // Not before the mount points within them are made.
        hidden.into_iter().for_each(|dir| self.add(["--remount-ro".as_ref(), dir.as_path()]));
        Ok(())
    }
}
