//! What a set-up has made in a tree, and whether that has a build of the project's own code.
//!
//! Such a build is out of date as soon as a step changes a file, so the set-up runs again before a check. The list of
//! what it made is kept, since that must be removed first: `mkdir build` fails the second time.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runner::durable;

use super::git;
use super::include::Included;
use super::index::Index;
use super::redirect::{is_build_folder, is_virtualenv};
use super::setup;
use super::tree::Tree;
use crate::model::fact::Built;

/// These hold other projects' code, or a cache.
const DEPENDENCY_FOLDERS: [&str; 6] = ["node_modules", "bower_components", "vendor", "deps", "Pods", "__pycache__"];
/// Other hidden files and folders are taken for a tool's own.
const HIDDEN_BUILD_FOLDERS: [&str; 5] = [".build", ".next", ".nuxt", ".output", ".svelte-kit"];
/// Compiled or generated code.
const CODE_EXTENSIONS: [&str; 22] = [
    "js", "mjs", "cjs", "ts", "css", "wasm", "node", "py", "pyd", "mo", "so", "dylib", "o", "a", "class", "jar",
    "beam", "c", "cc", "h", "go", "rs",
];
/// An install writes these from git's tags, and not from the sources.
const VERSION_FILES: [&str; 2] = ["_version.py", "version.py"];
/// Cargo leaves this in its build folder. It keeps that folder up to date by itself, and a new one takes long.
const CARGO_MARKER: &str = ".rustc_info.json";

/// Whether the `entries` of the tree at `top` hold a build. Links are not followed.
fn hold_build(top: &Path, entries: &[PathBuf], included: &Included) -> bool {
    let mut pending: Vec<(PathBuf, bool)> = entries.iter().map(|entry| (entry.clone(), false)).collect();
    while let Some((inner, is_in_build_folder)) = pending.pop() {
        let path = top.join(&inner);
        let Ok(found) = path.symlink_metadata() else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if included.covers(&inner) || name.starts_with('.') && !HIDDEN_BUILD_FOLDERS.contains(&&*name) {
            continue;
        }
        if found.is_file() && (is_in_build_folder || is_code(&path, &found) && !VERSION_FILES.contains(&&*name)) {
            return true;
        }
        let is_dependency =
            || DEPENDENCY_FOLDERS.contains(&&*name) || is_virtualenv(&path) || path.join(".git").exists();
        if found.is_dir() && !is_dependency() {
            let is_in_build_folder = is_in_build_folder || is_build_folder(&path);
            let children = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(children.map(|child| (inner.join(child.file_name()), is_in_build_folder)));
        }
    }
    false
}

fn is_code(file: &Path, found: &Metadata) -> bool {
    let is_executable = found.mode() & 0o111 != 0;
    is_executable || file.extension().is_some_and(|own| CODE_EXTENSIONS.iter().any(|known| own == *known))
}

impl Tree<'_> {
    fn made_by_setup_file(&self) -> PathBuf {
        self.git_dir().join("cohort-made-by-setup")
    }

    fn made_by_setup(&self) -> io::Result<BTreeSet<PathBuf>> {
        let bytes = durable::optional(fs::read(self.made_by_setup_file()))?.unwrap_or_default();
        Ok(git::entries(&bytes).into_iter().collect())
    }

    fn add_made_by_setup(&self, entries: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
        let mut all = self.made_by_setup()?;
        all.extend(entries);
        durable::replace(&self.made_by_setup_file(), &git::joined(&all))
    }

    /// Notes the `entries` that a new tree's set-up has left, if it is to run again.
    pub(super) fn note_setup(&self, entries: &[PathBuf], has_failed: bool) -> io::Result<Built> {
        if !has_failed && !hold_build(self.path, entries, &self.included()?) {
            return Ok(Built::Nothing);
        }
        self.add_made_by_setup(entries.iter().cloned())?;
        Ok(if has_failed { Built::Failed } else { Built::Project })
    }

    /// What must be removed before the set-up runs again, each name ended by NUL. The tree holds the git tree `files`.
    ///
    /// Those stay, and so do the included files, the folders of `cache`, and what steps have written elsewhere.
    pub fn to_remove_for_rebuild(&self, files: &str, cache: &[String]) -> io::Result<Vec<u8>> {
        let made = self.made_by_setup()?;
        let cache: Vec<PathBuf> = cache.iter().map(|it| it.trim_start_matches("./").trim_matches('/').into()).collect();
        let included = self.included_files()?;
        let around_kept: HashSet<&Path> = cache.iter().chain(&included).flat_map(|path| path.ancestors()).collect();
        let mut entries = Index::of(&self.git()?, self.scratch, files)?.other_entries()?;
        entries.retain(|entry| {
            let is_kept = around_kept.contains(entry.as_path())
                || cache.iter().any(|folder| entry.starts_with(folder))
                || self.path.join(entry).join(CARGO_MARKER).exists();
            !is_kept && entry.ancestors().any(|outer| made.contains(outer))
        });
        Ok(git::joined(&entries))
    }

    /// Notes what the set-up has made when it ran again on the git tree `files`. `began` is a file that was written
    /// as it began. Returns what it brought in that git does not ignore.
    pub fn note_rebuild(&self, files: &str, began: &Path) -> io::Result<Vec<String>> {
        let index = Index::of(&self.git()?, self.scratch, files)?;
        let began = fs::metadata(began)?;
        let is_new = |found: Metadata| (found.ctime(), found.ctime_nsec()) >= (began.mtime(), began.mtime_nsec());
        let mut entries = index.other_entries()?;
        entries.retain(|entry| self.path.join(entry).symlink_metadata().is_ok_and(is_new));
        self.add_made_by_setup(entries)?;
        self.write_seal()?;
        setup::brought_in(&index)
    }
}
