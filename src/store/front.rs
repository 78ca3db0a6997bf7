//! A note of the waiting tickets that could be admitted next, so that a long line is not read for each.
//!
//! The first line is when it was taken, and the others are names. A name whose ticket has gone means
//! nothing, but a name that is missing would be passed over. So the note is whole, or it is not there.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use runner::{crash, durable};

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

    /// The names, oldest first, unless the note is missing or too old.
    pub fn read(&self, _: &QueueLock) -> Option<BTreeSet<String>> {
        let note = fs::read_to_string(&self.0).ok()?;
        let mut lines = note.lines();
        let age = runner::now().checked_sub(lines.next()?.parse().ok()?)?;
        (age < LASTS).then(|| lines.map(str::to_owned).collect())
    }

    /// A note only saves time, so a failure to write one is no error.
    pub fn replace(&self, _: &QueueLock, names: &[&str]) {
        let (draft, note) = (self.0.with_extension("new"), format!("{}\n{}", runner::now(), names.join("\n")));
        // With the old one gone first, the filesystem sees no reason to write the new one out.
        let written = durable::remove(&self.0).and_then(|()| durable::write(&draft, note.as_bytes()));
        let _ = written.and_then(|_| crash::around("queue.note", || fs::rename(&draft, &self.0)));
    }

    /// Call this before the ticket is written.
    pub fn add(&self, _: &QueueLock, name: &str) -> io::Result<()> {
        let Some(mut note) = durable::optional(File::options().append(true).open(&self.0))? else { return Ok(()) };
        crash::around("queue.note-waiter", || note.write_all(format!("\n{name}").as_bytes()))
            .or_else(|_| durable::remove(&self.0))
    }
}
