//! Finds the files that a step has written and that git ignores, and tells those worth keeping from bulk output.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::include::Included;
use super::plain::{self, is_folder};
use super::redirect::is_virtualenv;
use super::tree::Tree;
use crate::model::ignored::{LARGEST_FILE, MOST_FILES, MOST_IN_A_FOLDER, MOST_IN_ALL};

/// Tools fill these by themselves.
const TOOL_FOLDERS: [&str; 14] = [
    "node_modules",
    "__pycache__",
    ".git",
    ".tox",
    ".nox",
    ".gradle",
    ".next",
    ".nuxt",
    ".turbo",
    ".cache",
    ".hypothesis",
    ".nyc_output",
    ".terraform",
    "htmlcov",
];
/// Beside a manifest these hold a build's output. Elsewhere, as in `src/build`, they may well be sources.
const OUTPUT_FOLDERS: [&str; 7] = ["build", "_build", "dist", "out", "obj", "target", "coverage"];
const MANIFESTS: [&str; 7] =
    ["package.json", "Cargo.toml", "pyproject.toml", "setup.py", "pom.xml", "build.gradle", "Makefile"];
const TOOL_EXTENSIONS: [&str; 12] =
    ["pyc", "pyo", "o", "a", "so", "class", "log", "tmp", "swp", "tsbuildinfo", "egg-info", "pid"];
const TOOL_FILES: [&str; 3] = [".coverage", ".eslintcache", ".DS_Store"];

/// What a job has left in a tree that no commit holds.
#[derive(Default)]
pub struct Leftovers {
    /// Written by the job, and worth keeping.
    pub written: Vec<PathBuf>,
    /// Kept before, still ignored, and not written since.
    pub unchanged: BTreeSet<PathBuf>,
    /// Files and folders that it wrote and that are past a limit.
    pub too_large: Vec<PathBuf>,
}

struct Search<'a> {
    top: &'a Path,
    included: Included,
    /// The change time of a file that was written just before the job began.
    since: (i64, i64),
}

fn has_name(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|known| name == *known))
}

impl Search<'_> {
    fn is_tools(&self, inner: &Path, found: &Metadata) -> bool {
        let path = self.top.join(inner);
        let is_marked = || path.join("CACHEDIR.TAG").exists() || is_virtualenv(&path);
        inner.extension().is_some_and(|extension| TOOL_EXTENSIONS.iter().any(|known| extension == *known))
            || has_name(inner, &TOOL_FILES)
            || found.is_dir() && (has_name(inner, &TOOL_FOLDERS) || is_marked())
    }

    /// The files in an ignored entry that the job wrote, with their sizes. It stops once they are too many.
    fn written_in(&self, entry: &Path) -> Vec<(PathBuf, u64)> {
        let mut files = Vec::new();
        let mut pending = vec![entry.to_owned()];
        while let Some(inner) = pending.pop().filter(|_| files.len() <= MOST_IN_A_FOLDER) {
            let Ok(found) = self.top.join(&inner).symlink_metadata() else { continue };
            if self.included.covers(&inner) || self.is_tools(&inner, &found) {
                continue;
            }
            if found.is_dir() {
                let entries = fs::read_dir(self.top.join(&inner)).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| inner.join(entry.file_name())));
            } else if found.is_file() && (found.ctime(), found.ctime_nsec()) >= self.since {
                files.push((inner, found.len()));
            }
        }
        files
    }

    /// Git lists what a folder ignores by a `.gitignore` of its own one by one.
    fn is_within_tools(&self, entry: &Path) -> bool {
        let mut folders = entry.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        folders.any(|it| self.top.join(it).symlink_metadata().is_ok_and(|found| self.is_tools(it, &found)))
    }
}

impl Tree<'_> {
    /// `kept` are the files that are kept so far, and `began` is a file that was written as the job began.
    pub fn leftovers(&self, kept: &BTreeSet<PathBuf>, began: &Path) -> io::Result<Leftovers> {
        let listed =
            self.git()?.list(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])?;
        let listed: HashSet<PathBuf> = listed.iter().map(|entry| entry.components().collect()).collect();
        let is_ignored = |file: &Path| file.ancestors().any(|outer| listed.contains(outer));
        let began = fs::metadata(began)?;
        let search = Search { top: self.path, included: self.included()?, since: (began.mtime(), began.mtime_nsec()) };

        // Git lists a folder that has only ignored files, and those too.
        let outer: HashSet<&Path> = listed.iter().flat_map(|entry| entry.ancestors().skip(1)).collect();
        let mut entries: Vec<&PathBuf> = listed.iter().collect();
        entries.retain(|entry| !outer.contains(entry.as_path()) && !search.is_within_tools(entry));
        entries.sort_by_key(|entry| (self.is_output(entry), *entry));
        let mut leftovers = Leftovers::default();
        let size_of =
            |file: &Path| self.path.join(file).symlink_metadata().ok().filter(Metadata::is_file).map(|it| it.len());
        let still_there = kept
            .iter()
            .filter(|file| is_ignored(file) && file.parent().is_some_and(|it| plain::has_no_link(self.path, it)));
        let mut unchanged: BTreeSet<&PathBuf> = still_there.filter(|file| size_of(file).is_some()).collect();
        let mut total: u64 = unchanged.iter().filter_map(|file| size_of(file)).sum();
        for entry in entries {
            let mut files = search.written_in(entry);
            if files.len() > MOST_IN_A_FOLDER {
                leftovers.too_large.extend((!self.is_output(entry)).then(|| entry.clone()));
                continue;
            }
            files.sort();
            for (file, size) in files {
                total -= if unchanged.remove(&file) { size.min(total) } else { 0 };
                let has_room = total + size <= MOST_IN_ALL && unchanged.len() + leftovers.written.len() < MOST_FILES;
                if size <= LARGEST_FILE && has_room && file.to_str().is_some() {
                    total += size;
                    leftovers.written.push(file);
                } else if !self.is_output(&file) {
                    leftovers.too_large.push(file);
                }
            }
        }
        leftovers.unchanged = unchanged.into_iter().cloned().collect();
        Ok(leftovers)
    }

    /// Whether a path lies in a folder that is most likely a build's.
    pub fn is_output(&self, inner: &Path) -> bool {
        inner.ancestors().filter(|folder| has_name(folder, &OUTPUT_FOLDERS)).any(|folder| {
            let parent = folder.parent().unwrap_or(Path::new(""));
            let has_manifest = MANIFESTS.iter().any(|name| self.path.join(parent).join(name).exists());
            is_folder(&self.path.join(folder)) && (parent.as_os_str().is_empty() || has_manifest)
        })
    }

    /// Copies `files` from the `folder` in which they were kept, where the tree has nothing in their way.
    pub fn restore(&self, folder: &Path, files: &[PathBuf]) -> io::Result<()> {
        let rules = plain::Copying { checkout: folder, hidden: &[] };
        for file in self.outside_build(files)? {
            if plain::make_way(self.path, file)? {
                plain::copy(&folder.join(file), &self.path.join(file), &rules)?;
            }
        }
        Ok(())
    }
}
