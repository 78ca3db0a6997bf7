//! Brings a pull request's base into its branch, and makes the files in which an agent settles a conflict.

use std::io;
use std::path::PathBuf;

use super::Line;
use crate::model::backlog::Locator;
use crate::model::fact::Change;
use crate::worktree::merge::{self, Merged};
use crate::worktree::record;

/// The result of a merge that may have conflicts.
pub struct Combined {
    /// A git tree, with markers in the files that conflict.
    pub tree: String,
    pub conflicts: Vec<PathBuf>,
}

impl Line<'_> {
    /// The tip's files with all of `changes`.
    ///
    /// The tick of the work's `own` task is left out, since git sees a conflict in two ticks on neighbouring lines.
    pub fn combine(&self, changes: &[Change], own: Option<&Locator>) -> io::Result<Combined> {
        let mut tree = match changes.first().zip(own) {
            Some((first, own)) => self.without_tick(&first.from, own)?,
            None => self.git.tree_of(&self.tip)?,
        };
        let mut conflicts = Vec::new();
        for change in changes {
            tree = match merge::merge(&self.git, &tree, std::slice::from_ref(change))? {
                Merged::Tree(tree) => tree,
                Merged::Conflicts(tree, files) => {
                    conflicts.extend(files);
                    tree
                }
            };
        }
        conflicts.sort();
        conflicts.dedup();
        Ok(Combined { tree, conflicts })
    }

    /// Adds a merge commit that has the files `tree`.
    pub fn add_merge(&mut self, tree: &str, other: &str, message: &str) -> io::Result<()> {
        self.tip = self.write(&self.git.for_user(), tree, &[&self.tip, other], message)?;
        Ok(())
    }

    /// From the commit `start` to a record in which an agent finds the files `tree` as its uncommitted work.
    pub fn files_from(&self, start: &str, tree: &str) -> io::Result<Change> {
        let to = record::make(&self.git, self.run, tree, start, start, "The work, as its pull request has it")?;
        Ok(Change { files: self.git.differing(start, &to)?.len() as u32, from: start.to_owned(), to })
    }
}
