//! The files of the queue: a ticket for each waiter and each holder, and a limit for each pool.
//!
//! Tickets are not synced. After a power cut nothing is running, and each run's facts say whether
//! it needs a new one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::{crash, durable};

use super::QueueLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    Waiting,
    Held,
}

pub struct Tickets {
    queue: PathBuf,
    pools: PathBuf,
}

impl Tickets {
    pub(super) fn new(root: &Path) -> Tickets {
        Tickets { queue: root.join("queue"), pools: root.join("pools") }
    }

    fn dir(&self, line: Line) -> PathBuf {
        self.queue.join(match line {
            Line::Waiting => "waiting",
            Line::Held => "held",
        })
    }

    pub fn names(&self, line: Line) -> io::Result<Vec<String>> {
        durable::names(&self.dir(line))
    }

    pub fn any(&self, line: Line) -> io::Result<bool> {
        Ok(durable::optional(fs::read_dir(self.dir(line)))?.is_some_and(|mut entries| entries.next().is_some()))
    }

    pub fn has(&self, line: Line, name: &str) -> bool {
        self.dir(line).join(name).exists()
    }

    /// Tickets move only from waiting to held, so looking in that order never misses one.
    pub fn find(&self, name: &str) -> Option<Line> {
        [Line::Waiting, Line::Held].into_iter().find(|&line| self.has(line, name))
    }

    pub fn read(&self, line: Line, name: &str) -> Vec<u8> {
        fs::read(self.dir(line).join(name)).unwrap_or_default()
    }

    pub fn write(&self, _: &QueueLock, line: Line, name: &str, body: &[u8]) -> io::Result<()> {
        let (draft, path) = (self.queue.join("ticket.new"), self.dir(line).join(name));
        crash::around("queue.ticket", || match body {
            [] => durable::create(&path).map(drop),
            _ => durable::write(&draft, body).and_then(|_| fs::rename(&draft, &path)),
        })
    }

    pub fn admit(&self, _: &QueueLock, name: &str) -> io::Result<()> {
        crash::around("queue.admit", || fs::rename(self.dir(Line::Waiting).join(name), self.dir(Line::Held).join(name)))
    }

    pub fn remove(&self, _: &QueueLock, line: Line, name: &str) -> io::Result<()> {
        crash::around("queue.release", || durable::remove(&self.dir(line).join(name)))
    }

    /// `None` if it was never set.
    pub fn limit(&self, pool: &str) -> Option<u32> {
        fs::read_to_string(self.pools.join(format!("{pool}.limit"))).ok()?.trim().parse().ok()
    }

    pub fn set_limit(&self, _: &QueueLock, pool: &str, limit: u32) -> io::Result<()> {
        durable::replace(&self.pools.join(format!("{pool}.limit")), format!("{limit}\n").as_bytes())
    }

    pub fn limited_pools(&self) -> io::Result<Vec<String>> {
        Ok(durable::names(&self.pools)?
            .iter()
            .filter_map(|name| name.strip_suffix(".limit"))
            .map(str::to_owned)
            .collect())
    }
}
