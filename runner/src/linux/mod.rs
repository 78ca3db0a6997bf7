//! Everything that only Linux has: `/proc`, pidfds, subreapers, namespaces and a few raw calls.
//!
//! This is the only file that uses `rustix`, for the calls that `nix` lacks.

pub mod bubblewrap;
pub mod init;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::{prctl, statfs};
use rustix::fs::{AtFlags, CWD, IFlags, StatxFlags, statx};
use rustix::process::{Pid, PidfdFlags, WaitOptions, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

pub(crate) use nix::poll::ppoll;
pub(crate) use nix::sys::signalfd::{SfdFlags, SignalFd};

/// This very program, even after its file was replaced or deleted.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// [`OWN_PROGRAM`] as another process can name it, for as long as this one lives.
pub fn own_program_for_others() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// The ports that the kernel gives to outgoing connections.
pub fn ephemeral_ports() -> std::ops::RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().filter_map(|bound| bound.parse().ok());
    bounds.next().unwrap_or(32_768)..=bounds.next().unwrap_or(u16::MAX)
}

/// The kernel gives the first pid namespace this inode. It sees the processes of all others.
pub const ROOT_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// One process, told apart from any later one that gets its pid during the same boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub pid: i32,
    pub start_ticks: u64,
}

pub(crate) struct Stat {
    pub process: Process,
    pub parent: i32,
    /// A zombie with no thread left.
    pub dead: bool,
}

pub(crate) fn stat(pid: i32) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name comes before the last parenthesis, and may hold anything.
    let after_name = bytes.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    Some(Stat {
        process: Process { pid, start_ticks: fields.get(19)?.parse().ok()? },
        parent: fields.get(1)?.parse().ok()?,
        dead: matches!(*fields.first()?, "Z" | "X") && fields.get(17)?.parse::<u32>().ok()? <= 1,
    })
}

/// Every live process.
pub(crate) fn processes() -> Vec<Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(stat).filter(|stat| !stat.dead).collect()
}

/// Whether the kernel lists each thread's children, as it does if it was built with `CONFIG_PROC_CHILDREN`.
pub(crate) fn lists_children() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// The live children of a process, oldest first. One that forks or exits meanwhile can hide another.
pub(crate) fn children(pid: i32) -> Vec<Stat> {
    if !lists_children() {
        return processes().into_iter().filter(|stat| stat.parent == pid).collect();
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let found = lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| stat(child.parse().ok()?));
    found.filter(|child| child.parent == pid && !child.dead).collect()
}

/// A path that leads to an open file or directory, whatever is renamed or replaced meanwhile.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A handle on what is at `path`, which needs no right to read it.
fn handle(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Empty for a process that is in the middle of `exec` or of exiting.
pub(crate) fn command_line(pid: i32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// Whether a process runs the very file that this one does.
pub(crate) fn runs_own_program(pid: i32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    file(&format!("/proc/{pid}/exe")).is_some_and(|theirs| file(OWN_PROGRAM) == Some(theirs))
}

pub(crate) fn stderr_of(pid: i32) -> Option<PathBuf> {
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

/// A child that has ended, with its exit code or the signal that killed it.
pub(crate) struct Reaped {
    pub pid: i32,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

pub(crate) enum Blocking {
    Yes,
    No,
}

/// Reaps any one child. `None` if none has ended yet, and an error if there are none.
///
/// The `wait` of `nix` would lose the status of a child that a real-time signal killed.
pub(crate) fn reap_any(blocking: Blocking) -> io::Result<Option<Reaped>> {
    let options = match blocking {
        Blocking::Yes => WaitOptions::empty(),
        Blocking::No => WaitOptions::NOHANG,
    };
    Ok(rustix::process::wait(options)?.map(|(pid, status)| Reaped {
        pid: pid.as_raw_nonzero().get(),
        code: status.exit_status(),
        signal: status.terminating_signal(),
    }))
}

/// This process's nice value.
pub(crate) fn priority() -> io::Result<i32> {
    Ok(rustix::process::getpriority_process(None)?)
}

pub(crate) fn set_priority(nice: i32) -> io::Result<()> {
    Ok(rustix::process::setpriority_process(None, nice)?)
}

pub(crate) fn has_in_environment(pid: i32, entry: &str) -> bool {
    fs::read(format!("/proc/{pid}/environ"))
        .is_ok_and(|environ| environ.split(|&byte| byte == 0).any(|found| found == entry.as_bytes()))
}

impl Process {
    /// Signals this process and never another: the pidfd is opened first and checked second.
    pub(crate) fn signal(self, signal: Signal) {
        let Ok(handle) = open_pidfd(self.pid) else {
            return;
        };
        if stat(self.pid).is_some_and(|now| now.process == self) {
            let _ = signal_pidfd(&handle, signal);
        }
    }
}

pub fn boot_id() -> io::Result<String> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(path).map_err(crate::durable::at(path))?.trim().to_owned())
}

/// Names the mount that holds `path`. From Linux 6.8, no later mount of the same boot has its number.
pub fn mount_id(path: &Path) -> Option<u64> {
    let wanted = StatxFlags::MNT_ID | StatxFlags::from_bits_retain(libc::STATX_MNT_ID_UNIQUE);
    let found = statx(CWD, path, AtFlags::empty(), wanted).ok()?;
    (found.stx_mask & wanted.bits() != 0).then_some(found.stx_mnt_id)
}

/// How much the whole machine has yet to write to its disks.
pub(crate) fn unwritten_bytes() -> Option<u64> {
    let memory = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name: &str| -> Option<u64> {
        memory.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    Some((kibibytes("Dirty:")? + kibibytes("Writeback:")?) << 10)
}

/// Syncs the whole filesystem that holds `file`.
pub fn sync_filesystem(file: &File) -> io::Result<()> {
    Ok(nix::unistd::syncfs(file)?)
}

pub fn pid_namespace() -> io::Result<u64> {
    Ok(fs::metadata("/proc/self/ns/pid")?.ino())
}

/// A name for this machine that outlasts a reboot.
pub fn host_id() -> io::Result<String> {
    match fs::read_to_string("/etc/machine-id") {
        Ok(id) if !id.trim().is_empty() => Ok(crate::digest::of_bytes(id.as_bytes())[..16].to_owned()),
        _ => Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned()),
    }
}

/// Makes orphaned descendants children of this process, so that none slips out of its tree.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// A process started through [`OWN_PROGRAM`] would otherwise show as `exe`.
pub(crate) fn set_name() {
    let _ = prctl::set_name(c"cohort");
}

/// Closes every descriptor above stderr.
///
/// # Safety
/// Nothing in this process may own such a descriptor.
pub(crate) unsafe fn close_inherited() {
    // SAFETY: the call takes plain integers, and the caller vouches that no descriptor is in use.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Starts writing a file to disk without waiting, so that a later sync has less to do.
pub fn start_writeback(file: &File) {
    // SAFETY: the descriptor is open for as long as `file` is borrowed; no memory is passed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Frees the blocks of a file's first `length` bytes. A filesystem that cannot keeps them.
pub(crate) fn punch_hole(file: &File, length: u64) {
    if let Ok(length) = length.try_into() {
        let _ = fallocate(file, FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length);
    }
}

/// Whether a reboot would erase what is there.
pub fn is_in_memory(path: &Path) -> bool {
    statfs::statfs(path).is_ok_and(|found| found.filesystem_type() == statfs::TMPFS_MAGIC)
}

/// What a folder has besides its mode: the size of its extended attributes' names, and the flags of `chattr`.
pub fn extras(path: &Path) -> (usize, u32) {
    let chosen = IFlags::APPEND | IFlags::IMMUTABLE | IFlags::NODUMP | IFlags::NOATIME | IFlags::SYNC | IFlags::DIRSYNC;
    let flags = File::open(path).ok().and_then(|dir| rustix::fs::ioctl_getflags(dir).ok());
    (rustix::fs::llistxattr(path, &mut [0u8; 0][..]).unwrap_or(0), flags.map_or(0, |flags| (flags & chosen).bits()))
}

/// Whether any process works in one of these real folders, or has something open there.
pub fn is_occupied(folders: &[PathBuf]) -> bool {
    let leads_in =
        |link: PathBuf| fs::read_link(link).is_ok_and(|path| folders.iter().any(|dir| path.starts_with(dir)));
    processes().iter().map(|stat| PathBuf::from(format!("/proc/{}", stat.process.pid))).any(|process| {
        let open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
        open.chain([process.join("cwd")]).any(leads_in)
    })
}
