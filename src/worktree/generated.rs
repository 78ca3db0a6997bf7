//! Tracked files that a set-up generates, such as a lock file.
//!
//! What a set-up edits is no part of the work. So if it brought such a file up to date with the work, the check would
//! pass, a step could not make that edit itself, and the outdated copy would land.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use runner::durable;

use super::difference::{self, Difference};
use super::tree::{History, Tree};
use crate::model::fact::Stamps;

impl Tree<'_> {
    /// What the `setup` has edited between these commits.
    pub fn stamps(&self, setup: &str, from: &str, to: &str) -> io::Result<Stamps> {
        let files = self.repository.git.differing(from, to)?;
        Ok(Stamps {
            setup: setup.to_owned(),
            files: files.iter().map(|it| it.to_string_lossy().into_owned()).collect(),
        })
    }

    /// Undoes a set-up's edits to tracked files other than `stamps`. Returns whether there were any.
    pub fn undo_generated(&self, history: &History, stamps: &Stamps) -> io::Result<bool> {
        let git = &self.repository.git;
        let files = self.files(history)?;
        let stamped: HashSet<PathBuf> = stamps.files.iter().map(PathBuf::from).collect();
        let mut undoing: Vec<Difference> = difference::between(git, &files, history.tip)?;
        undoing.retain(|it| !it.new.is_absent() && !it.is_submodule() && !stamped.contains(&it.path));
        // A second try after a crash would find no edit.
        let mark = self.git_dir().join("cohort-setup-undone");
        if !undoing.is_empty() {
            durable::replace(&mark, b"")?;
            self.switch(&files, &difference::apply(git, self.scratch, &files, &undoing)?)?;
        }
        mark.try_exists()
    }
}
