//! Finds processes in `/proc`, and signals them through pidfds.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::prctl;
use nix::sys::signal::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};

use crate::os::types::{Process, Stat};

pub const PROCESS_CONTROL_HINT: &str = "run cohort where /proc is mounted and no seccomp filter refuses pidfds";

/// Whether [`adopt_orphans`] has an effect.
pub const ADOPTS_ORPHANS: bool = true;

/// Whether [`own_program`] is still this release after its file was replaced or deleted.
pub const OWN_PROGRAM_OUTLASTS_UPGRADE: bool = true;

const OWN_PROGRAM: &str = "/proc/self/exe";

/// This very program, even after its file was replaced or deleted.
pub fn own_program() -> io::Result<PathBuf> {
    Ok(OWN_PROGRAM.into())
}

/// [`own_program`] as another process can name it, for as long as this one lives.
pub fn own_program_for_others() -> io::Result<PathBuf> {
    Ok(format!("/proc/{}/exe", std::process::id()).into())
}

pub fn stat(pid: i32) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name comes before the last parenthesis, and may hold anything.
    let after_name = bytes.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    Some(Stat {
        process: Process { pid, start_time: fields.get(19)?.parse().ok()? },
        parent: fields.get(1)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        dead: matches!(*fields.first()?, "Z" | "X") && fields.get(17)?.parse::<u32>().ok()? <= 1,
        is_marked: false,
    })
}

/// Every live process. Those with the entry `mark` in their environment are marked.
pub fn processes(mark: Option<&str>) -> Vec<Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_marked = |pid| mark.is_some_and(|mark| has_in_environment(pid, mark));
    let live = pids.filter_map(stat).filter(|stat| !stat.dead);
    live.map(|stat| Stat { is_marked: is_marked(stat.process.pid), ..stat }).collect()
}

fn has_in_environment(pid: i32, entry: &str) -> bool {
    fs::read(format!("/proc/{pid}/environ"))
        .is_ok_and(|environ| environ.split(|&byte| byte == 0).any(|found| found == entry.as_bytes()))
}

/// The live children of a process, oldest first. One that forks or exits meanwhile can hide another.
///
/// `None` if the kernel keeps no such list, because it was built without `CONFIG_PROC_CHILDREN`.
pub fn children(pid: i32) -> Option<Vec<Stat>> {
    if !Path::new("/proc/thread-self/children").exists() {
        return None;
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let found = lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| stat(child.parse().ok()?));
    Some(found.filter(|child| child.parent == pid && !child.dead).collect())
}

/// Empty for a process that is in the middle of `exec` or of exiting.
pub fn command_line(pid: i32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// Whether a process runs the very file that this one does.
pub fn runs_own_program(pid: i32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    file(&format!("/proc/{pid}/exe")).is_some_and(|theirs| file(OWN_PROGRAM) == Some(theirs))
}

pub fn stderr_of(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/2")).ok()
}

/// Checks that processes can be found and signalled from here. Otherwise none could be ended.
pub fn check_process_control() -> io::Result<()> {
    let unusable = |what: &str, cause: io::Error| {
        io::Error::other(format!("processes could not be ended from here, since {what}: {cause}"))
    };
    let own = nix::unistd::getpid();
    let listed = fs::read_dir("/proc").and_then(|mut entries| entries.next().transpose());
    let link = listed.and_then(|_| fs::read("/proc/self/stat")).and_then(|_| fs::read_link("/proc/self"));
    if link.map_err(|cause| unusable("/proc cannot be read", cause))? != Path::new(&own.to_string()) {
        return Err(unusable("/proc is not this process's", io::Error::other("it belongs to another pid namespace")));
    }
    let handle = open_pidfd(own.as_raw()).map_err(|cause| unusable("pidfd_open fails", cause))?;
    // It means nothing to a process that is running.
    signal_pidfd(&handle, Signal::SIGCONT).map_err(|cause| unusable("pidfd_send_signal fails", cause))
}

fn open_pidfd(pid: i32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?)
}

fn signal_pidfd(pidfd: &OwnedFd, signal: Signal) -> io::Result<()> {
    let signal = rustix::process::Signal::from_named_raw(signal as i32).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(pidfd_send_signal(pidfd, signal)?)
}

/// Signals this process and never another: the pidfd is opened first and checked second.
pub fn signal(process: Process, signal: Signal) {
    let Ok(handle) = open_pidfd(process.pid) else {
        return;
    };
    if stat(process.pid).is_some_and(|now| now.process == process) {
        let _ = signal_pidfd(&handle, signal);
    }
}

/// Makes orphaned descendants children of this process, so that none slips out of its tree.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// A process started through [`own_program`] would otherwise show as `exe`.
pub fn set_name() {
    let _ = prctl::set_name(c"cohort");
}

/// Whether any process works in one of these real folders, or has something open there.
pub fn is_occupied(folders: &[PathBuf]) -> bool {
    let leads_in =
        |link: PathBuf| fs::read_link(link).is_ok_and(|path| folders.iter().any(|dir| path.starts_with(dir)));
    processes(None).iter().map(|stat| PathBuf::from(format!("/proc/{}", stat.process.pid))).any(|process| {
        let open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
        open.chain([process.join("cwd")]).any(leads_in)
    })
}
