//! Finds and ends the processes of an attempt.
//!
//! Process groups are no help here, since agents start their tools in new sessions. A keeper on Linux is a subreaper, so
//! all of an attempt's processes stay below it. Without a subreaper, or after the keeper's death, an orphan is known by
//! its session or by the token in its environment.

use std::collections::{HashMap, HashSet};
use std::iter::successors;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::os::{self, Process, Stat};
use crate::role::{self, LOG_NAME, Role};

/// How often a sweep looks for processes that were born since it last looked.
pub const RESCAN: Duration = Duration::from_millis(20);

/// How long a process may outlast KILL before it is given up on: it belongs to another user, or
/// is stuck in the kernel.
const UNKILLABLE: Duration = Duration::from_secs(10);

/// How long a process without a command line is left alone. It may be about to become another
/// run's supervisor.
const UNNAMED: Duration = Duration::from_secs(1);

/// The live processes that `is_root` picks and all below them, less other runs' processes. The members of a session count
/// as below the process that began it. `is_root` is told which have the entry `mark` in their environment.
///
/// A parent comes before its children. Signalled in another order, a shell would see its command end and start the next.
pub fn below(mark: Option<&str>, is_root: impl Fn(&Stat) -> bool) -> Vec<Process> {
    let table = os::processes(mark);
    let mut dependants: HashMap<i32, Vec<&Stat>> = HashMap::new();
    for stat in &table {
        dependants.entry(stat.parent).or_default().push(stat);
        dependants.entry(stat.session).or_default().push(stat);
    }
    let mut pending: Vec<&Stat> = table.iter().filter(|stat| is_root(stat)).collect();
    let mut seen = HashSet::from([std::process::id().cast_signed()]);
    let mut found = Vec::new();
    while let Some(stat) = pending.pop() {
        let pid = stat.process.pid;
        if seen.insert(pid) && !is_ours(pid, &os::command_line(pid)) {
            pending.extend(dependants.remove(&pid).unwrap_or_default());
            found.push(stat);
        }
    }
    parents_first(&found)
}

fn parents_first(found: &[&Stat]) -> Vec<Process> {
    let parents: HashMap<i32, i32> = found.iter().map(|stat| (stat.process.pid, stat.parent)).collect();
    let mut ordered: Vec<Process> = found.iter().map(|stat| stat.process).collect();
    // The table is not read at one instant, so its parents could form a circle.
    let depth =
        |process: &Process| successors(Some(&process.pid), |pid| parents.get(pid)).take(found.len() + 1).count();
    ordered.sort_by_cached_key(depth);
    ordered
}

/// As [`below`], for the children of this process that `is_root` picks. Where the system lists a process's children, it
/// reads no more of the machine than those.
pub fn descendants(is_root: impl Fn(&Stat) -> bool) -> Vec<Process> {
    let own = std::process::id().cast_signed();
    let Some(mut pending) = os::children(own) else { return below(None, |stat| stat.parent == own && is_root(stat)) };
    let mut found = Vec::new();
    pending.retain(is_root);
    while let Some(Stat { process, .. }) = pending.pop() {
        if !is_ours(process.pid, &os::command_line(process.pid)) {
            pending.extend(os::children(process.pid).unwrap_or_default());
            found.push(process);
        }
    }
    found
}

/// Whether a process plays a [`Role`]. A name proves nothing, so it must also be this very program,
/// or, as another release would, have the log of the run that it names as its stderr.
fn is_ours(pid: i32, command_line: &[u8]) -> bool {
    let mut arguments = command_line.split(|&byte| byte == 0).skip(1);
    if arguments.next().and_then(Role::from_argument).is_none() {
        return false;
    }
    if os::runs_own_program(pid) {
        return true;
    }
    let log = os::stderr_of(pid).filter(|log| log.ends_with(LOG_NAME));
    let Some(run) = log.as_ref().and_then(|log| log.parent()?.file_name()) else { return false };
    arguments.flat_map(|path| path.split(|&byte| byte == b'/')).any(|part| part == run.as_encoded_bytes())
}

/// TERM, a grace, then KILL.
pub struct Sweep {
    began: Instant,
    kill_at: Instant,
    signalled: HashSet<Process>,
    left: usize,
}

impl Sweep {
    pub fn new(grace: Duration) -> Sweep {
        Sweep { began: Instant::now(), kill_at: Instant::now() + grace, signalled: HashSet::new(), left: 0 }
    }

    /// Signals those still `alive`, and says whether the sweep is over.
    pub fn pass(&mut self, alive: &[Process]) -> bool {
        let now = Instant::now();
        for &process in alive {
            let command_line = os::command_line(process.pid);
            if is_ours(process.pid, &command_line) || command_line.is_empty() && now < self.began + UNNAMED {
                continue;
            }
            // A sandbox's first process ends by itself after the others, and is none of the step's.
            let new = !role::is_sandbox_init(&command_line) && self.signalled.insert(process);
            if now >= self.kill_at {
                os::signal(process, Signal::SIGKILL);
            } else if new {
                os::signal(process, Signal::SIGTERM);
                os::signal(process, Signal::SIGCONT);
            }
        }
        self.left = alive.len();
        alive.is_empty() || now >= self.kill_at + UNKILLABLE
    }

    /// A process that was found as a descendant stays a target after its parent has died.
    pub fn has_signalled(&self, process: Process) -> bool {
        self.signalled.contains(&process)
    }

    /// How many processes it ended, not counting `main`.
    pub fn swept(&self, main: Option<Process>) -> u32 {
        self.signalled.iter().filter(|&&process| Some(process) != main).count() as u32
    }

    /// How many it could not end.
    pub fn left(&self) -> u32 {
        self.left as u32
    }
}
