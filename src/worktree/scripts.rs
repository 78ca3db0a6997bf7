//! The project's scripts that a check or a set-up runs. This reads git's objects, and no worktree.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::case::folded;
use super::git::Git;
use crate::judge::named_files::{NamedFiles, looks_like_a_check};
use crate::judge::setup_inputs;

/// How many scripts and manifests are read.
const MOST_SCRIPTS: usize = 32;
/// A longer file is read neither as a script nor as a manifest.
const LONGEST_TEXT: usize = 1 << 20;

/// A line for the shell, and the commit whose files it finds.
pub struct Scripts<'a> {
    pub git: &'a Git<'a>,
    pub commit: &'a str,
    pub line: &'a str,
    pub cwd: &'a Path,
    pub env: &'a BTreeMap<String, String>,
}

impl Scripts<'_> {
    /// Those that the line runs. If `is_deep`, also those that they run in turn, if these look like checks themselves.
    /// Their paths are [`folded`], since a filesystem that ignores case runs a script under any spelling.
    pub fn find(&self, is_deep: bool) -> io::Result<BTreeSet<String>> {
        let line = NamedFiles::of(self.line, self.cwd, self.env);
        let mut scripts: BTreeSet<String> = line.run.iter().map(|path| folded(path)).collect();
        let mut pending: Vec<PathBuf> = line.run.into_iter().chain(line.task_files).collect();
        if !is_deep || pending.is_empty() {
            return Ok(scripts);
        }
        let tracked = self.git.list(&["ls-tree", "-r", "-z", "--name-only", "--full-tree", self.commit])?;
        let mut read = BTreeSet::new();
        while read.len() < MOST_SCRIPTS
            && let Some(file) = pending.pop()
        {
            if !read.insert(file.clone()) {
                continue;
            }
            let is_alike = |path: &&PathBuf| path.as_os_str().eq_ignore_ascii_case(&file);
            let Some(spelled) = tracked.iter().filter(is_alike).max_by_key(|path| **path == file) else { continue };
            let Some(text) = text_of(self.git, &format!("{}:{}", self.commit, spelled.display()))? else { continue };
            // A script may name another from its own folder, as with `dirname "$0"`.
            for cwd in BTreeSet::from([self.cwd, file.parent().unwrap_or(self.cwd)]) {
                let inner = NamedFiles::of(&text.replace("$(dirname \"$0\")", "."), cwd, self.env);
                let checks: Vec<PathBuf> = inner.run.into_iter().filter(|path| looks_like_a_check(path)).collect();
                pending.extend(inner.task_files.into_iter().chain(checks.iter().cloned()));
                scripts.extend(checks.iter().map(|path| folded(path)));
            }
        }
        Ok(scripts)
    }
}

/// As [`Scripts::find`], for a set-up. A manifest is none of them, though the line may seem to run it.
pub fn of_setup(git: &Git, commit: &str, setup: &str, is_deep: bool) -> io::Result<BTreeSet<String>> {
    let mut scripts = Scripts { git, commit, line: setup, cwd: Path::new(""), env: &BTreeMap::new() }.find(is_deep)?;
    let is_manifest = setup_inputs::manifests();
    scripts.retain(|path| !is_manifest(path.as_ref()));
    Ok(scripts)
}

/// Whether the git tree `files` differs in something that `setup` has read when it ran on `commit`.
pub fn changes_setup(git: &Git, commit: &str, setup: &str, files: &str) -> io::Result<bool> {
    let changed = git.differing(commit, files)?;
    if setup_inputs::reads_any(setup, &changed)
        || !setup_inputs::only_copies(setup) && is_any_included(git, commit, &changed)?
    {
        return Ok(true);
    }
    let scripts = of_setup(git, commit, setup, changed.iter().any(|path| looks_like_a_check(path)))?;
    Ok(changed.iter().any(|path| scripts.contains(&folded(path))))
}

/// Whether a requirements file of `commit` includes a file with the name of one of `files`.
fn is_any_included(git: &Git, commit: &str, files: &[PathBuf]) -> io::Result<bool> {
    let is_list = |file: &&PathBuf| file.extension().is_some_and(|it| it == "txt" || it == "in");
    let names: HashSet<&OsStr> = files.iter().filter(is_list).filter_map(|file| file.file_name()).collect();
    if names.is_empty() {
        return Ok(false);
    }
    let include = "^(-r|-c|--requirement|--constraint)";
    let found = git.output(&["grep", "-hIE", "-e", include, commit, "--", "*.txt", "*.in"])?;
    let lines = String::from_utf8_lossy(&found.stdout);
    let mut words = lines.split(|c: char| c.is_whitespace() || "/=".contains(c));
    Ok(words
        .any(|word| names.contains(OsStr::new(word.strip_prefix("-r").or(word.strip_prefix("-c")).unwrap_or(word)))))
}

pub(super) fn text_of(git: &Git, object: &str) -> io::Result<Option<String>> {
    let size = git.output(&["cat-file", "-s", object])?;
    if !String::from_utf8_lossy(&size.stdout).trim().parse().is_ok_and(|size: usize| size <= LONGEST_TEXT) {
        return Ok(None);
    }
    let output = git.output(&["cat-file", "blob", object])?;
    Ok(String::from_utf8(output.stdout).ok().filter(|_| output.status.success()))
}
