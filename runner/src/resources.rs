//! A submitter's resource limits and priority, carried to processes that someone else starts.
//!
//! A supervisor may be started by another run or by cron, and would otherwise pass on theirs.
//! Everything here is done as far as the kernel allows: without privilege, a hard limit cannot be
//! raised and a priority cannot be improved.

use std::io;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::linux;

const KINDS: [(&str, Resource); 8] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("nproc", Resource::RLIMIT_NPROC),
    ("stack", Resource::RLIMIT_STACK),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    pub nice: i32,
    /// Each limit's name, with its soft and hard values.
    pub limits: Vec<(String, u64, u64)>,
}

impl Resources {
    pub fn current() -> Resources {
        let limit =
            |(name, kind): &(&str, Resource)| getrlimit(*kind).ok().map(|(soft, hard)| (name.to_string(), soft, hard));
        Resources { nice: linux::priority().unwrap_or(0), limits: KINDS.iter().filter_map(limit).collect() }
    }

    /// The hard limit on the size of a file, which holds for logs too.
    pub fn largest_file(&self) -> u64 {
        self.limits.iter().find(|(name, ..)| name == "fsize").map_or(u64::MAX, |&(_, _, hard)| hard)
    }

    /// Takes these on. A hard limit is never lowered, so that this can be undone.
    pub fn assume(&self) {
        let _ = linux::set_priority(self.nice);
        for (name, soft, hard) in &self.limits {
            let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| known == name) else { continue };
            if let Some((_, ceiling)) = getrlimit(kind).ok().filter(|now| *now != (*soft, *hard)) {
                let _ = setrlimit(kind, *soft, ceiling.max(*hard))
                    .or_else(|_| setrlimit(kind, ceiling.min(*soft), ceiling));
            }
        }
    }
}

/// Lifts the soft limits that cohort's own processes could run into: a supervisor has a descriptor
/// for each running step, and a keeper writes large logs.
pub fn lift() {
    for kind in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_FSIZE, Resource::RLIMIT_CPU] {
        if let Some((_, hard)) = getrlimit(kind).ok().filter(|(soft, hard)| soft < hard) {
            let _ = setrlimit(kind, hard, hard);
        }
    }
}

/// How many descriptors this process may have open.
pub fn most_descriptors() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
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
