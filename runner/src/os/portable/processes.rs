//! Finds processes with `sysinfo`, and signals them by pid.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::sys::signal::{Signal, kill};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::os::types::{Process, Stat};

pub const PROCESS_CONTROL_HINT: &str = "run cohort outside the sandbox that hides processes from it";

/// Whether [`adopt_orphans`] has an effect.
pub const ADOPTS_ORPHANS: bool = false;

/// Whether [`own_program`] is still this release after its file was replaced or deleted.
pub const OWN_PROGRAM_OUTLASTS_UPGRADE: bool = false;

/// The real path that this program was started from.
pub fn own_program() -> io::Result<PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    let path = PATH.get_or_init(|| std::env::current_exe().and_then(std::fs::canonicalize).ok()).clone();
    path.ok_or_else(|| io::Error::other("the path of cohort's own program is unknown"))
}

/// [`own_program`] as another process can name it.
pub fn own_program_for_others() -> io::Result<PathBuf> {
    own_program()
}

fn basics() -> ProcessRefreshKind {
    ProcessRefreshKind::nothing().without_tasks()
}

/// The whole table, or only the process `only`. `None` if it cannot be read.
///
/// A read that fails gives an empty table, as when the list of pids grows during it. That must not pass for "none is
/// left", so this process has to be in the table too.
fn table(only: Option<Pid>, wanted: ProcessRefreshKind) -> Option<System> {
    const TRIES: usize = 10;
    let own = Pid::from_u32(std::process::id());
    let pids = Vec::from_iter(BTreeSet::from([own, only.unwrap_or(own)]));
    let which = if only.is_some() { ProcessesToUpdate::Some(&pids) } else { ProcessesToUpdate::All };
    (0..TRIES).find_map(|_| {
        let mut table = System::new().ok()?;
        table.refresh_processes_specifics(which, false, wanted);
        table.process(own).is_some().then_some(table)
    })
}

fn read<T>(pid: i32, wanted: ProcessRefreshKind, take: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
    let pid = Pid::from_u32(pid.try_into().ok()?);
    table(Some(pid), wanted)?.process(pid).map(take)
}

fn row(found: &sysinfo::Process, mark: Option<&str>) -> Stat {
    let number = |pid: Pid| pid.as_u32().cast_signed();
    Stat {
        process: Process { pid: number(found.pid()), start_time: found.start_time() },
        parent: found.parent().map_or(0, number),
        session: found.session_id().map_or(0, number),
        dead: matches!(found.status(), ProcessStatus::Zombie | ProcessStatus::Dead),
        is_marked: mark.is_some_and(|mark| found.environ().iter().any(|entry| entry == mark)),
    }
}

/// Its start time is in whole seconds.
pub fn stat(pid: i32) -> Option<Stat> {
    read(pid, basics(), |found| row(found, None))
}

/// Every live process. Those with the entry `mark` in their environment are marked, except that macOS hides the
/// environment of its own programs, such as `/bin/sh`.
pub fn processes(mark: Option<&str>) -> Vec<Stat> {
    let wanted = if mark.is_some() { basics().with_environ(UpdateKind::Always) } else { basics() };
    let Some(table) = table(None, wanted) else { return Vec::new() };
    table.processes().values().map(|found| row(found, mark)).filter(|stat| !stat.dead).collect()
}

/// `None`, since only the whole table tells a process's children.
pub fn children(_pid: i32) -> Option<Vec<Stat>> {
    None
}

/// The arguments, with a NUL between each two. Empty for a process that is in the middle of `exec` or of exiting.
pub fn command_line(pid: i32) -> Vec<u8> {
    let joined = |found: &sysinfo::Process| found.cmd().iter().map(|word| word.as_bytes()).collect::<Vec<_>>().join(&0);
    read(pid, basics().with_cmd(UpdateKind::Always), joined).unwrap_or_default()
}

/// Whether a process runs this program, or another release of it whose copy lies in a folder beside this one's.
pub fn runs_own_program(pid: i32) -> bool {
    let theirs = read(pid, basics().with_exe(UpdateKind::Always), |found| found.exe().map(Path::to_owned)).flatten();
    let (Some(theirs), Ok(own)) = (theirs, own_program()) else { return false };
    let file = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_beside = theirs.file_name() == own.file_name() && theirs.ancestors().nth(2) == own.ancestors().nth(2);
    is_beside || file(&theirs).is_some_and(|found| file(&own) == Some(found))
}

/// Another process's descriptors cannot be read here.
pub fn stderr_of(_pid: i32) -> Option<PathBuf> {
    None
}

/// Checks that processes can be found from here. Otherwise none could be ended.
pub fn check_process_control() -> io::Result<()> {
    let hidden = || io::Error::other("processes could not be ended from here, since they cannot be listed");
    stat(std::process::id().cast_signed()).map(drop).ok_or_else(hidden)
}

/// Signals a process, unless its pid is another's by now. The pid could still change hands between the check and the
/// signal, if the system went through all its other pids in that instant.
pub fn signal(process: Process, signal: Signal) {
    if process.pid > 1 && stat(process.pid).is_some_and(|now| now.process == process) {
        let _ = kill(nix::unistd::Pid::from_raw(process.pid), signal);
    }
}

/// There is no subreaper here: an orphan becomes a child of the system's first process.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// The process has its file's name already. This notes the file's path, before an upgrade can replace it.
pub fn set_name() {
    let _ = own_program();
}

/// What other processes have open cannot be seen here, so any folder may be occupied.
pub fn is_occupied(_folders: &[PathBuf]) -> bool {
    true
}
