//! What a set-up has made in a tree, and whether that has a build of the project's own code.
//!
//! Such a build is out of date as soon as a step changes a file, so the set-up runs again before a check. Any set-up
//! may have to, so the list of what it made is kept. That must be removed first: `mkdir build` fails the second time.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runner::durable;

use super::git;
use super::index::Index;
use super::plain::is_folder;
use super::redirect::{BUILD_FOLDERS, is_build_folder, is_virtualenv, touch_sources};
use super::setup;
use super::tree::Tree;
use crate::model::fact::SetupOutcome;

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

/// Whether the `entries` of the tree at `top` hold a build that was written since `began`. Links are not followed.
fn hold_build(top: &Path, entries: &[PathBuf], began: &Metadata) -> bool {
    let mut pending: Vec<(PathBuf, bool)> = entries.iter().map(|entry| (top.join(entry), false)).collect();
    while let Some((path, is_in_build_folder)) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') && !HIDDEN_BUILD_FOLDERS.contains(&&*name) {
            continue;
        }
        let is_executable = found.mode() & 0o111 != 0;
        if found.is_file() && is_written_since(&found, began) && (is_in_build_folder || is_executable || is_code(&path))
        {
            return true;
        }
        let is_dependency =
            || DEPENDENCY_FOLDERS.contains(&&*name) || is_virtualenv(&path) || path.join(".git").exists();
        if found.is_dir() && !is_dependency() {
            let is_in_build_folder = is_in_build_folder || is_build_folder(&path);
            let children = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(children.map(|child| (child.path(), is_in_build_folder)));
        }
    }
    false
}

fn is_code(file: &Path) -> bool {
    let has_extension = file.extension().is_some_and(|own| CODE_EXTENSIONS.iter().any(|known| own == *known));
    has_extension && !VERSION_FILES.iter().any(|name| file.ends_with(name))
}

/// `began` is of a file that was written as a job began.
fn is_written_since(found: &Metadata, began: &Metadata) -> bool {
    (found.ctime(), found.ctime_nsec()) >= (began.mtime(), began.mtime_nsec())
}

/// Whether `path` is one of the `entries`, or lies in one.
fn is_among(path: &Path, entries: &BTreeSet<PathBuf>) -> bool {
    path.ancestors().any(|outer| entries.contains(outer))
}

impl Tree<'_> {
    fn made_by_setup_file(&self) -> PathBuf {
        self.git_dir().join("cohort-made-by-setup")
    }

    /// It is there if the set-up builds, or has failed and so may.
    fn build_mark(&self) -> PathBuf {
        self.git_dir().join("cohort-setup-builds")
    }

    fn failed_setup_mark(&self) -> PathBuf {
        self.git_dir().join("cohort-setup-failed")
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

    /// If a crash came after the seal, the steps' ignored files may be back, and would be taken for the set-up's.
    fn is_noted(&self, began: &Metadata) -> bool {
        self.seal_file().metadata().is_ok_and(|seal| is_written_since(&seal, began))
    }

    /// Notes what the set-up of a tree that was made from `commit` has left. `began` is a file that was written as
    /// it began.
    pub fn note_setup(&self, commit: &str, began: &Path, has_failed: bool) -> io::Result<SetupOutcome> {
        let began = fs::metadata(began)?;
        if !self.is_noted(&began) {
            let index = Index::of(&self.git()?, self.scratch, commit)?;
            let entries = index.other_entries()?;
            if has_failed {
                durable::replace(&self.failed_setup_mark(), b"")?;
            }
            if has_failed || hold_build(self.path, &entries, &began) || self.has_regenerated(&index, commit, &began)? {
                durable::replace(&self.build_mark(), b"")?;
            }
            self.add_made_by_setup(entries)?;
        }
        Ok(match (has_failed, self.build_mark().try_exists()?) {
            (true, _) => SetupOutcome::Failed,
            (false, true) => SetupOutcome::Built,
            (false, false) => SetupOutcome::Installed,
        })
    }

    /// Whether tracked code was written since `began`, and has come out as `commit` has it.
    fn has_regenerated(&self, index: &Index, commit: &str, began: &Metadata) -> io::Result<bool> {
        let is_written =
            |file: &Path| self.path.join(file).symlink_metadata().is_ok_and(|found| is_written_since(&found, began));
        let mut files = index.git.list(&["ls-files", "-z"])?;
        files.retain(|file| is_code(file) && is_written(file));
        if files.is_empty() {
            return Ok(false);
        }
        let edited: HashSet<PathBuf> =
            index.git.list(&["diff", "-z", "--name-only", commit, "--"])?.into_iter().collect();
        Ok(files.iter().any(|file| !edited.contains(file)))
    }

    /// Keeps uv from using the build that it has cached. The tree holds the git tree `files`.
    pub fn touch_build_files(&self, files: &str) -> io::Result<()> {
        touch_sources(&self.git()?, files, |file| setup::BUILD_FILES.iter().any(|name| file.ends_with(name)))
    }

    /// What must be removed before the set-up runs again, each name ended by NUL. The tree holds the git tree `files`.
    ///
    /// Those stay, and so do the included files, the folders of `cache`, and what steps have written elsewhere.
    pub fn to_remove_for_rebuild(&self, files: &str, cache: &[String]) -> io::Result<Vec<u8>> {
        let mut made = self.made_by_setup()?;
        if self.failed_setup_mark().exists() {
            // An agent that mends a set-up also runs it, and so makes what the set-up did not get to.
            made.extend(BUILD_FOLDERS.iter().chain(&[".venv", "venv"]).map(PathBuf::from));
        }
        let cache = cache.iter().map(|folder| PathBuf::from(folder.trim_start_matches("./").trim_matches('/')));
        let kept: BTreeSet<PathBuf> = cache.chain(self.included_files()?).collect();
        let around_kept: HashSet<&Path> = kept.iter().flat_map(|path| path.ancestors()).collect();
        let mut pending = Index::of(&self.git()?, self.scratch, files)?.other_entries()?;
        let mut removed = Vec::new();
        while let Some(entry) = pending.pop() {
            let path = self.path.join(&entry);
            if is_among(&entry, &kept) || path.join(CARGO_MARKER).exists() {
                continue;
            }
            if around_kept.contains(entry.as_path()) && is_folder(&path) {
                for child in fs::read_dir(&path)? {
                    pending.push(entry.join(child?.file_name()));
                }
            } else if is_among(&entry, &made) {
                removed.push(entry);
            }
        }
        Ok(git::joined(&removed))
    }

    /// Those of the ignored `files` of steps that are no part of the set-up's build. An old copy of such a part could
    /// stand in for a source that the work has deleted.
    pub(super) fn outside_build<'f>(&self, files: &'f [PathBuf]) -> io::Result<Vec<&'f PathBuf>> {
        let made = if self.build_mark().try_exists()? { self.made_by_setup()? } else { BTreeSet::new() };
        let is_built = |file: &Path| {
            let mut folders = file.ancestors().skip(1).filter(|folder| is_among(folder, &made));
            is_among(file, &made) && is_code(file) || folders.any(|it| is_build_folder(&self.path.join(it)))
        };
        Ok(files.iter().filter(|file| !is_built(file)).collect())
    }

    /// Notes what the set-up has made when it ran again, on the work's `files` or with the git tree `old_tests` in
    /// their place. `began` is a file that was written as it began. Returns what it brought in that git does not ignore.
    pub fn note_rebuild(&self, files: &str, old_tests: Option<&str>, began: &Path) -> io::Result<BTreeSet<String>> {
        let git = self.git()?;
        let index = Index::of(&git, self.scratch, old_tests.unwrap_or(files))?;
        let began = fs::metadata(began)?;
        if !self.is_noted(&began) {
            let since = began.modified()?;
            // A step's own folder is not the set-up's for having been written in. Not every filesystem records creation.
            let is_new = |found: Metadata| found.created().or(found.modified()).is_ok_and(|time| time >= since);
            let mut entries = index.other_entries()?;
            entries.retain(|entry| self.path.join(entry).symlink_metadata().is_ok_and(is_new));
            // The work may have given the project its first build.
            if hold_build(self.path, &entries, &began) {
                durable::replace(&self.build_mark(), b"")?;
            }
            self.add_made_by_setup(entries)?;
            self.write_seal()?;
        }

        let mut brought_in = BTreeSet::from_iter(setup::brought_in(&index)?);
        if old_tests.is_some() {
            // It may have generated a file that the work has and the old tests lack.
            let beside_work = BTreeSet::from_iter(setup::brought_in(&Index::of(&git, self.scratch, files)?)?);
            brought_in.retain(|entry| beside_work.contains(entry));
        }
        Ok(brought_in)
    }
}
