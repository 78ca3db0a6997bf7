//! Ticks tasks in a git tree, and undoes an agent's edits to them there. This touches no file and no index.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use super::difference::{self, Difference};
use super::git::Git;
use super::index::Entry;
use crate::backlog;
use crate::model::backlog::{Format, Locator};
use crate::model::tick::TaskFile;

/// The versions that git has of one file, as a checkout would have them but for their line endings.
pub(super) struct Versions<'a> {
    git: &'a Git<'a>,
    path: &'a Path,
    /// Git stores other text than people see, as with git-crypt or LFS.
    is_filtered: bool,
}

impl<'a> Versions<'a> {
    /// `git` is in a checkout, whose attributes name the filters.
    pub fn of(git: &'a Git<'a>, path: &'a Path) -> io::Result<Versions<'a>> {
        let question = ["check-attr", "-z", "filter", "--"].map(OsStr::new);
        let answer = git.list(&[&question[..], &[path.as_os_str()]].concat())?;
        let is_filtered = answer.last().is_some_and(|value| !matches!(value.to_str(), Some("unspecified" | "unset")));
        Ok(Versions { git, path, is_filtered })
    }

    fn path_option(&self) -> OsString {
        OsString::from_iter([OsStr::new("--path="), self.path.as_os_str()])
    }

    fn read(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        if self.is_filtered {
            self.git.bytes(&["cat-file".into(), "--filters".into(), self.path_option(), entry.object.clone().into()])
        } else {
            self.git.bytes(&["cat-file", "blob", &entry.object])
        }
    }

    /// An entry with the mode of `like`.
    fn write(&self, like: &Entry, bytes: &[u8]) -> io::Result<Entry> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        file.rewind()?;
        let filters = if self.is_filtered { self.path_option() } else { "--no-filters".into() };
        let object = self.git.run_from(&["hash-object".into(), "-w".into(), "--stdin".into(), filters], file)?;
        Ok(Entry { mode: like.mode.clone(), object })
    }

    /// `entry` with each of these tasks ticked that is open in it.
    pub fn ticked(&self, entry: &Entry, locators: &[&Locator]) -> io::Result<Entry> {
        if !entry.is_file() {
            return Ok(entry.clone());
        }
        let old = self.read(entry)?;
        match backlog::tick_all(&old, locators) {
            Ok(new) if new != old => self.write(entry, &new),
            // A version that cannot be parsed has no task to tick.
            Ok(_) | Err(_) => Ok(entry.clone()),
        }
    }
}

/// What a commit or a tree has at `path`, if that is a plain file.
fn file_in(git: &Git, tree: &str, path: &Path) -> io::Result<Option<Entry>> {
    let question = ["--literal-pathspecs", "ls-tree", "-z", "--full-tree", tree, "--"].map(OsStr::new);
    let listed = git.list(&[&question[..], &[path.as_os_str()]].concat())?;
    let line = listed.first().map(|line| line.to_string_lossy()).unwrap_or_default();
    Ok(match line.split([' ', '\t']).collect::<Vec<_>>()[..] {
        [mode, "blob", object, ..] => Some(Entry { mode: mode.into(), object: object.into() }).filter(Entry::is_file),
        _ => None,
    })
}

/// The text of the file `path` of a commit or a tree.
pub fn read(git: &Git, tree: &str, path: &Path) -> io::Result<Option<Vec<u8>>> {
    file_in(git, tree, path)?.map(|entry| Versions::of(git, path)?.read(&entry)).transpose()
}

/// Whether the index of the checkout that `git` is in has the file `path`.
pub fn is_tracked(git: &Git, path: &Path) -> io::Result<bool> {
    let question = ["--literal-pathspecs", "ls-files", "-z", "--"].map(OsStr::new);
    Ok(!git.list(&[&question[..], &[path.as_os_str()]].concat())?.is_empty())
}

/// The old and the new name of each file that the git `command` lists as renamed. It may be limited to one `path`.
fn renames(git: &Git, command: &[&str], path: Option<&Path>) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let options = ["-z", "-M", "--diff-filter=R", "--name-status", "--"];
    let mut question: Vec<&OsStr> = command.iter().chain(&options).map(OsStr::new).collect();
    question.extend(path.map(Path::as_os_str));
    Ok(git.list(&question)?.as_chunks().0.iter().map(|[_, old, new]| (old.clone(), new.clone())).collect())
}

fn staged_renames(git: &Git) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    renames(git, &["diff-index", "--cached", "HEAD"], None)
}

/// The name that the file `path` of `commit` has now in the checkout that `git` is in, if that is another.
pub fn renamed(git: &Git, commit: &str, path: &Path) -> io::Result<Option<PathBuf>> {
    // Each commit is asked by itself, since ticks make a short file unlike what it was.
    let since = format!("{commit}..HEAD");
    let committed = renames(git, &["log", "--reverse", "--no-show-signature", "--format=", &since], None)?;
    let follow = |name: PathBuf, (old, new): (PathBuf, PathBuf)| if name == old { new } else { name };
    let name = committed.into_iter().chain(staged_renames(git)?).fold(path.to_owned(), follow);
    Ok((name != path).then_some(name))
}

/// The names that the file `path` has had in the last year, latest first.
pub fn former_names(git: &Git, path: &Path) -> io::Result<Vec<PathBuf>> {
    if git.resolve("HEAD")?.is_none() {
        return Ok(Vec::new());
    }
    let staged = staged_renames(git)?.into_iter().find(|(_, new)| new == path).map(|(old, _)| old);
    let follow = ["--literal-pathspecs", "log", "--follow", "--since=1.year", "--no-show-signature", "--format="];
    let committed = renames(git, &follow, Some(staged.as_deref().unwrap_or(path)))?;
    Ok(staged.into_iter().chain(committed.into_iter().map(|(old, _)| old)).collect())
}

/// The git tree of `commit`, with each of these tasks ticked that is open in its file `path`.
pub fn tick(git: &Git, commit: &str, path: &Path, locators: &[&Locator]) -> io::Result<String> {
    let Some(old) = file_in(git, commit, path)? else { return git.tree_of(commit) };
    let new = Versions::of(git, path)?.ticked(&old, locators)?;
    difference::apply(git, tempfile::tempdir()?.path(), commit, &[Difference { path: path.to_owned(), old, new }])
}

/// The git tree of `commit`, with these files as `source` has them.
pub fn with_files_of(git: &Git, commit: &str, source: &str, paths: &[PathBuf]) -> io::Result<String> {
    let mut differences = difference::between(git, commit, source)?;
    differences.retain(|it| paths.contains(&it.path));
    difference::apply(git, tempfile::tempdir()?.path(), commit, &differences)
}

/// A git tree whose tasks have been put back.
pub struct Restored {
    pub tree: String,
    pub files: Vec<PathBuf>,
}

/// The files of `after` with the backlog's tasks as they are in `before`. `None` if they are so already.
pub fn restore(git: &Git, before: &str, after: &str, own: &TaskFile) -> io::Result<Option<Restored>> {
    let differences = difference::between(git, before, after)?;
    let is_task = |it: &&Difference| is_of_backlog(&it.path, own);
    let deleted = differences.iter().filter(is_task).filter(|it| it.new.is_absent());
    let deleted: HashSet<&OsStr> = deleted.filter_map(|it| it.path.file_name()).collect();
    let mut undone = Vec::new();
    for changed in &differences {
        let Difference { path, old, new } = changed;
        // Agents move what they have finished to a folder such as `done`.
        let is_moved_here = old.is_absent() && path.file_name().is_some_and(|name| deleted.contains(name));
        // To write another spec may be the task.
        let is_new_spec = old.is_absent() && own.format == Format::Folder && *path != own.path;
        if !is_moved_here && (!is_task(&changed) || is_new_spec) {
            continue;
        }
        let mut entry = old.clone();
        // Any other task's file goes back whole, or the agent's words would count as the user's.
        if *path == own.path && old.is_file() && new.is_file() {
            let versions = Versions::of(git, path)?;
            let old_text = versions.read(old)?;
            match backlog::restore(&old_text, &versions.read(new)?, own.format) {
                None => continue,
                Some(text) if text == old_text => {}
                Some(text) => entry = versions.write(new, &text)?,
            }
        }
        undone.push(Difference { path: path.clone(), old: new.clone(), new: entry });
    }
    if undone.is_empty() {
        return Ok(None);
    }
    let tree = difference::apply(git, tempfile::tempdir()?.path(), after, &undone)?;
    Ok(Some(Restored { tree, files: undone.into_iter().map(|it| it.path).collect() }))
}

/// Whether `path` is the file of the task itself, or of another task of the same source.
fn is_of_backlog(path: &Path, own: &TaskFile) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_beside = path.parent() == own.path.parent();
    match own.format {
        _ if path == own.path => true,
        Format::Folder | Format::BacklogMd => is_beside && backlog::is_task_file(&name),
        // `bd close` runs the hooks in this folder, outside any sandbox.
        Format::Beads => path.iter().any(|part| part == ".beads"),
        _ => false,
    }
}
