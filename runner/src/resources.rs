//! A submitter's resource limits and priority, carried to processes that someone else starts.
//!
//! A supervisor may be started by another run or by cron, and would otherwise pass on theirs.
//! Everything here is done as far as the kernel allows: without privilege, a hard limit cannot be
//! raised and a priority cannot be improved.

use std::io;

use nix::errno::Errno;
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use serde::{Deserialize, Serialize};

use crate::os;

const KINDS: [(&str, Resource); 8] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    pub nice: i32,
    /// Each limit's name, with its soft and hard values.
    pub limits: Vec<(String, u64, u64)>,
}

impl Resources {
    pub fn current() -> Resources {
        let limit = |(name, kind): &(&str, Resource)| {
            let (soft, hard) = limits_of(*kind);
            (name.to_string(), soft, hard)
        };
        Resources { nice: getpriority_process(None).unwrap_or(0), limits: KINDS.iter().map(limit).collect() }
    }

    /// The hard limit on the size of a file, which holds for logs too.
    pub fn largest_file(&self) -> u64 {
        self.limits.iter().find(|(name, ..)| name == "fsize").map_or(u64::MAX, |&(_, _, hard)| hard)
    }

    /// Takes these on. A hard limit is never lowered, so that this can be undone.
    pub fn assume(&self) {
        let _ = setpriority_process(None, self.nice);
        for (name, soft, hard) in &self.limits {
            let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| known == name) else { continue };
            let (now, ceiling) = limits_of(kind);
            if (now, ceiling) != (*soft, *hard) {
                let _ = set_limits(kind, *soft, ceiling.max(*hard))
                    .or_else(|_| set_limits(kind, ceiling.min(*soft), ceiling));
            }
        }
    }
}

/// The soft limit and the hard one. No limit is `u64::MAX`, on every system.
fn limits_of(kind: Resource) -> (u64, u64) {
    let Rlimit { current, maximum } = getrlimit(kind);
    (current.unwrap_or(u64::MAX), maximum.unwrap_or(u64::MAX))
}

fn set_limits(kind: Resource, soft: u64, hard: u64) -> io::Result<()> {
    let finite = |limit: u64| (limit != u64::MAX).then_some(limit);
    Ok(setrlimit(kind, Rlimit { current: finite(soft), maximum: finite(hard) })?)
}

/// Lifts the soft limits that cohort's own processes could run into: a supervisor has a descriptor
/// for each running step, and a keeper writes large logs.
pub fn lift() {
    for kind in [Resource::Nofile, Resource::Fsize, Resource::Cpu] {
        let (soft, hard) = limits_of(kind);
        let most = if kind == Resource::Nofile { os::most_descriptors(hard) } else { hard };
        if soft < most {
            let _ = set_limits(kind, most, hard);
        }
    }
}

/// How many descriptors this process may have open.
pub fn most_descriptors() -> u64 {
    limits_of(Resource::Nofile).0
}

/// The limit that an error comes from, which the system's own words do not name.
pub fn limit_met(error: &io::Error) -> Option<&'static str> {
    match crate::durable::errno(error)? {
        Errno::EAGAIN => Some("the limit on processes (`ulimit -u`) was met"),
        Errno::EMFILE => Some("the limit on open files (`ulimit -n`) was met"),
        Errno::ENFILE => Some("the system's limit on open files was met"),
        Errno::ENOMEM => Some("the limit on memory (`ulimit -v`) was met, or the machine has none left"),
        Errno::EFBIG => Some("the limit on the size of a file (`ulimit -f`) was met"),
        _ => None,
    }
}

/// An error as a sentence, with the limit that it comes from.
pub fn explain(error: &io::Error) -> String {
    limit_met(error).map_or_else(|| error.to_string(), |limit| format!("{limit}: {error}"))
}
