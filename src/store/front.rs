//! A note of the waiting tickets that could be admitted next, so that a long line is not read for each.
//!
//! Its lines are a digest of the rest, when it was taken, and the names. A name whose ticket has gone
//! means nothing, but a name that is missing would be passed over. So a note counts only if it is whole.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use runner::{crash, digest, durable};

use super::QueueLock;
use crate::model::Millis;

/// A release that keeps no note may put an older run back in line. This bounds how long that one is passed over.
const LASTS: Millis = 1000;

pub struct Front(PathBuf);

impl Front {
    pub(super) fn new(root: &Path) -> Front {
        // A release that keeps no note drafts the tickets of steps and nested runs under this name. So it
        // destroys the note whenever it adds a waiter that the note would have to name.
        Front(root.join("queue/draft"))
    }

    /// The names, oldest first, unless the note is missing, damaged or too old.
    pub fn read(&self, _: &QueueLock) -> Option<BTreeSet<String>> {
        Some(self.load()?.lines().skip(1).map(str::to_owned).collect())
    }

    /// A note only saves time, so a failure to write one is no error.
    pub fn replace(&self, _: &QueueLock, names: &[&str]) {
        let _ = crash::around("queue.note", || self.save(&format!("{}\n{}", runner::now(), names.join("\n"))));
    }

    /// Leaves a note that has this name, or none. Call it before the ticket is written.
    pub fn add(&self, _: &QueueLock, name: &str) -> io::Result<()> {
        let extend = |body| crash::around("queue.note-waiter", || self.save(&format!("{body}\n{name}"))).ok();
        self.load().and_then(extend).map_or_else(|| durable::remove(&self.0), Ok)
    }

    fn load(&self) -> Option<String> {
        let note = fs::read_to_string(&self.0).ok()?;
        let (sum, body) = note.split_once('\n')?;
        let age = runner::now().checked_sub(body.lines().next()?.parse().ok()?)?;
        (age < LASTS && sum == digest::of_bytes(body.as_bytes())).then(|| body.to_owned())
    }

    /// Writes in place, since ext4 flushes a file that was emptied or renamed over another. The digest
    /// gives away a write that was cut short.
    fn save(&self, body: &str) -> io::Result<()> {
        let note = format!("{}\n{body}", digest::of_bytes(body.as_bytes()));
        let mut file = durable::private().open(&self.0)?;
        file.write_all(note.as_bytes())?;
        file.set_len(note.len() as u64)
    }
}
