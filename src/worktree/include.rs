//! `.worktreeinclude`: ignored files of the checkout that each new tree gets a copy of. They are never its work.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::{crash, durable};

use super::case::PathSet;
use super::git::{self, Git};
use super::index::Index;
use super::plain::{self, Copying};
use super::tree::Tree;
use super::{checkout, drivers};
use crate::model::text;

const FILE: &str = ".worktreeinclude";

/// The files and folders that were copied into a tree.
pub struct Included(PathSet);

impl Included {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, path: &Path) -> bool {
        !self.is_empty() && path.ancestors().any(|outer| self.0.contains(outer))
    }
}

/// The files that both git ignores and the list names. `git` is in the checkout.
pub fn listed(git: &Git) -> io::Result<Vec<PathBuf>> {
    if !git.dir().join(FILE).is_file() {
        return Ok(Vec::new());
    }
    let others = ["ls-files", "-z", "--others", "--ignored"];
    let mut files = git.list(&[&others[..], &["--exclude-from", FILE]].concat())?;
    let ignored = git.list(&[&others[..], &["--exclude-standard", "--directory"]].concat())?;
    let ignored = Included(PathSet::new(git.dir(), ignored));
    files.retain(|file| ignored.covers(file));
    Ok(files)
}

impl Tree<'_> {
    /// It lies where no step can write.
    fn included_file(&self) -> PathBuf {
        self.git_dir().join("cohort-included")
    }

    pub(super) fn included_files(&self) -> io::Result<Vec<PathBuf>> {
        Ok(git::entries(&durable::optional(fs::read(self.included_file()))?.unwrap_or_default()))
    }

    pub(super) fn included(&self) -> io::Result<Included> {
        Ok(Included(PathSet::new(self.path, self.included_files()?)))
    }

    /// Copies in what the checkout's list names, less what the tree has and what a sandbox hides. Returns whether
    /// there is any such file.
    pub fn include(&self, state: &Path) -> io::Result<bool> {
        if !self.checkout.join(FILE).is_file() {
            return Ok(false);
        }
        let git = self.repository.git.at(self.checkout);
        let mut hidden = drivers::hidden(git.environ(), self.checkout);
        hidden.extend(checkout::state_within(self.checkout, state).iter().map(|inner| self.checkout.join(inner)));
        let mut files = listed(&git)?;
        files.retain(|file| {
            let is_hidden = hidden.iter().any(|hidden| self.checkout.join(file).starts_with(hidden));
            !is_hidden && self.path.join(file).symlink_metadata().is_err()
        });
        if files.is_empty() {
            return Ok(false);
        }
        crash::around("tree.include", || {
            // The list is durable first, so that not even a salvage takes these for work.
            durable::replace(&self.included_file(), &git::joined(&files))?;
            let rules = Copying { checkout: self.checkout, hidden: &hidden };
            for file in &files {
                if plain::make_way(self.path, file)? {
                    plain::copy(&self.checkout.join(file), &self.path.join(file), &rules)?;
                }
            }
            Ok(true)
        })
    }

    /// Takes the included files out of `index`, where a step has added them to git or has stopped ignoring them.
    pub(super) fn leave_out_included(&self, index: &Index, tip: &str) -> io::Result<()> {
        let included = self.included()?;
        if included.is_empty() {
            return Ok(());
        }
        let mut added = index.git.list(&["diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", tip])?;
        added.retain(|file| included.covers(file));
        index.update(&["--force-remove"], &added)
    }

    /// Present if a commit that `head` has beyond `tip` holds an included file. Those commits must not be saved.
    pub(super) fn note_on_committed(&self, git: &Git, head: &str, tip: &str) -> io::Result<Option<String>> {
        let included = self.included()?;
        if included.is_empty() {
            return Ok(None);
        }
        let log =
            ["log", "-z", "--format=", "--name-only", "--no-renames", "--no-show-signature", "--diff-merges=separate"];
        let mut files = git.list(&[&log[..], &[head, "--not", tip, "--"]].concat())?;
        files.retain(|file| included.covers(file));
        files.sort();
        files.dedup();
        let files = (!files.is_empty()).then(|| text::paths(&files));
        Ok(files.map(|files| {
            format!("it committed {files}, which {FILE} lists, so its files are saved without its commits")
        }))
    }
}
