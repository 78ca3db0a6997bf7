//! Repairs what was copied or linked into a tree and still leads to the checkout. No process may be at work there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sandbox::real;

use super::{Redirect, builds, node, python};
use crate::model::text;
use crate::worktree::git::Git;
use crate::worktree::plain::{Copying, is_folder};

/// How far below an untracked folder a virtualenv or `node_modules` is looked for.
const DEEPEST: usize = 2;
const COPYING_PROGRAMS: [&str; 5] = ["cp", "rsync", "tar", "unzip", "cpio"];

/// What has brought files into a tree. `commit` is what the tree was made from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Include {
        commit: &'a str,
    },
    Setup {
        commit: &'a str,
        script: &'a str,
    },
    /// A step's other links may be its work, so only its virtualenvs and `node_modules` are repaired.
    Step,
}

#[derive(Default)]
struct Found {
    copied: Vec<PathBuf>,
    unlinked: Vec<PathBuf>,
}

impl Redirect<'_> {
    /// `git` is in the tree. Returns notes for the step, or an error of the kind `InvalidInput` if a check would
    /// still read the checkout.
    pub fn repair(&self, git: &Git, source: Source) -> io::Result<Vec<String>> {
        let mut found = Found::default();
        let mut has_output = false;
        for entry in git.list(&["ls-files", "-z", "--others", "--directory"])? {
            let entry: PathBuf = entry.components().collect();
            let is_installed = self.repair_entry(&self.tree.join(&entry), source, DEEPEST, &mut found)?;
            has_output |=
                !is_installed && builds::may_be_output(&self.tree.join(&entry)) && self.checkout().join(entry).exists();
        }
        match source {
            Source::Include { commit } if has_output => builds::touch_sources(git, commit, |_| true)?,
            Source::Setup { commit, script } if has_output && self.may_copy(git, commit, script)? => {
                builds::touch_sources(git, commit, |_| true)?
            }
            Source::Include { .. } | Source::Setup { .. } | Source::Step => {}
        }
        let notes = [
            (
                found.copied,
                "these links into your checkout were replaced by copies, so that workspaces are the tree's:",
            ),
            (found.unlinked, "these links were replaced by empty folders, since another build's output could pass:"),
        ];
        let notes = notes.iter().filter(|(paths, _)| !paths.is_empty());
        Ok(notes.map(|(paths, note)| format!("{note} {}", text::paths(paths))).collect())
    }

    /// Returns whether it is a virtualenv or `node_modules`.
    fn repair_entry(&self, path: &Path, source: Source, depth: usize, found: &mut Found) -> io::Result<bool> {
        let inner = path.strip_prefix(&self.tree).unwrap_or(path);
        let is_step = matches!(source, Source::Step);
        if path.ends_with(node::MODULES) {
            if self.adopt_modules(path)? {
                found.copied.push(inner.to_owned());
            }
            return Ok(true);
        }
        if python::is_virtualenv(path) {
            return self.repair_virtualenv(path).map(|()| true);
        }
        if path.is_symlink() && !is_step && self.unshare_build_folder(path)? {
            found.unlinked.push(inner.to_owned());
        }
        if !is_folder(path) {
            return Ok(false);
        }
        if !is_step && builds::cmake_sources(path).is_some_and(|sources| self.twin(&real(&sources)).is_some()) {
            let error = format!(
                "CMake configured {0} for your checkout, so a check would build that; do not copy the folder, and have \
                 the set-up run `cmake -B {0}`",
                inner.display()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, error));
        }
        if depth > 0 && !builds::is_build_folder(path) {
            // A step may have taken away the right to read it.
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| !kind.is_file()) {
                    self.repair_entry(&entry.path(), source, depth - 1, found)?;
                }
            }
        }
        Ok(false)
    }

    fn repair_virtualenv(&self, path: &Path) -> io::Result<()> {
        let original = real(path);
        if !path.is_symlink() {
            return self.adopt_virtualenv(path);
        }
        if self.is_own(&original) || self.is_hidden(&original) {
            return Ok(());
        }
        let draft = path.with_added_extension("cohort-new");
        durable::remove(&draft).or_else(|_| durable::remove_tree(&draft))?;
        fs::create_dir(&draft)?;
        self.layer_over(&original, &draft, path)?;
        fs::remove_file(path)?;
        fs::rename(draft, path)
    }

    /// Whether a set-up may have copied output, and not built it. To say yes only costs a build.
    fn may_copy(&self, git: &Git, commit: &str, script: &str) -> io::Result<bool> {
        let mut words = script.split(|c: char| !c.is_alphanumeric());
        Ok(words.any(|word| COPYING_PROGRAMS.contains(&word) || word == "CHECKOUT")
            || script.contains(&*self.checkout().to_string_lossy())
            || git.has_text(commit, "COHORT_CHECKOUT")?)
    }

    pub(super) fn copying(&self) -> Copying<'_> {
        Copying { checkout: self.checkout(), hidden: &self.hidden }
    }
}
