//! Names that differ only in case, on a filesystem that takes them for one, as that of macOS does by default.
//!
//! Git's trees tell such names apart, so a tree and the files on disk could disagree without git noticing.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git::Git;

/// A merge adds this to the name of a new file or folder that the other side has in another case.
pub const CLASH_SUFFIX: &str = "~differs-only-in-case";

/// A real path within the working tree `top` as it is written on disk. Any other is returned as it is.
pub fn on_disk(top: &Path, path: &Path) -> PathBuf {
    let spelled = || Some(top.join(Spellings::of(top)?.on_disk(path.strip_prefix(top).ok()?)));
    spelled().map_or_else(|| path.to_owned(), |spelled| spelled.components().collect())
}

/// The first of these changes that only gives a file another case: its old path and its new one.
pub fn first_respelling<'a>(deleted: &[&'a Path], added: &[&'a Path]) -> Option<(&'a Path, &'a Path)> {
    let deleted: HashMap<String, &Path> = deleted.iter().map(|path| (folded(path), *path)).collect();
    added.iter().find_map(|new| Some((*deleted.get(&folded(new))?, *new)))
}

/// Whether the filesystem of a working tree's top, or of a git directory, ignores case.
pub fn is_ignored(dir: &Path) -> bool {
    let identity = |path: &Path| path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()));
    let probe = |path: PathBuf| {
        let found = identity(&path)?;
        let name = path.file_name()?;
        let other = [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|other| other != name)?;
        Some(identity(&path.with_file_name(other)) == Some(found))
    };
    [dir.join(".git"), dir.join("HEAD"), dir.to_owned()].into_iter().find_map(probe).unwrap_or(false)
}

/// Gives the files `wanted`, and their folders, that case on disk. Git writes `Lib/a` into a folder `lib` that an ignored
/// file has kept there, and a check would then see the wrong name.
pub fn respell(top: &Path, wanted: &[PathBuf]) -> io::Result<()> {
    let Some(mut spellings) = Spellings::of(top) else { return Ok(()) };
    let mut renames = BTreeMap::new();
    for (file, on_disk) in spellings.renamed(wanted) {
        for (right, wrong) in file.ancestors().zip(on_disk.ancestors()) {
            if let Some(name) = wrong.file_name().filter(|name| right.file_name() != Some(name)) {
                renames.insert(top.join(right), name.to_owned());
            }
        }
    }
    renames.iter().try_for_each(|(right, name)| fs::rename(right.with_file_name(name), right))
}

/// As [`respell`], for all files in the index of the working tree that `git` is in.
pub fn respell_tracked(git: &Git) -> io::Result<()> {
    if is_ignored(git.dir()) { respell(git.dir(), &git.list(&["ls-files", "-z"])?) } else { Ok(()) }
}

/// What all spellings of a path have in common.
pub fn folded(path: &Path) -> String {
    path.to_string_lossy().to_lowercase()
}

/// A set of paths within a working tree, which has each under any name that leads to it.
pub struct PathSet {
    names: HashSet<PathBuf>,
    ignores_case: bool,
}

impl PathSet {
    pub fn new(top: &Path, paths: impl IntoIterator<Item = PathBuf>) -> PathSet {
        let paths: Vec<PathBuf> = paths.into_iter().collect();
        let mut set = PathSet { names: HashSet::new(), ignores_case: !paths.is_empty() && is_ignored(top) };
        set.names = paths.iter().map(|path| set.name(path).into_owned()).collect();
        set
    }

    fn name<'p>(&self, path: &'p Path) -> Cow<'p, Path> {
        if self.ignores_case { Cow::Owned(folded(path).into()) } else { Cow::Borrowed(path) }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.names.contains(&*self.name(path))
    }
}

/// The branch that a new branch `name` would move or hide where case is ignored, as `Main` would `main`.
pub fn clashing_branch(git: &Git, name: &str) -> io::Result<Option<String>> {
    let listed = git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"])?;
    let alike = listed.lines().find(|other| other.to_lowercase() == name.to_lowercase());
    Ok(alike.filter(|_| !listed.lines().any(|other| other == name)).map(str::to_owned))
}

/// A file's path, and the part of it that another file or folder has in other case.
pub struct Clash {
    pub file: PathBuf,
    pub part: PathBuf,
    pub other: PathBuf,
    /// Both are folders, which the disk can hold as one.
    pub is_of_folders: bool,
}

/// Each file of a git tree whose name, or one of whose folders, the tree also has in another case.
pub fn clashes(git: &Git, tree: &str) -> io::Result<Vec<Clash>> {
    let files = git.list(&["ls-tree", "-r", "-z", "--name-only", "--full-tree", tree])?;
    let mut spellings: HashMap<String, BTreeSet<&Path>> = HashMap::new();
    for part in files.iter().flat_map(|file| file.ancestors()) {
        spellings.entry(folded(part)).or_default().insert(part);
    }
    let is_file: HashSet<&Path> = files.iter().map(PathBuf::as_path).collect();
    let clash_at = |file: &PathBuf, part: &Path| {
        let others = spellings.get(&folded(part))?.iter().filter(|other| **other != part);
        let other = others.max_by_key(|other| is_file.contains(*other))?;
        let is_of_folders = part != file && !is_file.contains(other);
        Some(Clash { file: file.clone(), part: part.into(), other: other.into(), is_of_folders })
    };
    let all = files.iter().flat_map(|file| file.ancestors().filter_map(move |part| clash_at(file, part)));
    Ok(all.collect())
}

/// The names below a working tree's top, as they are written on disk. Each folder is read once.
pub struct Spellings<'a> {
    top: &'a Path,
    folders: HashMap<PathBuf, HashMap<String, OsString>>,
}

impl<'a> Spellings<'a> {
    /// `None` if its filesystem tells names of different case apart.
    pub fn of(top: &'a Path) -> Option<Spellings<'a>> {
        is_ignored(top).then(|| Spellings { top, folders: HashMap::new() })
    }

    /// The path as it is on disk. A part that is not there stays as it is.
    pub fn on_disk(&mut self, path: &Path) -> PathBuf {
        let mut spelled = PathBuf::new();
        for name in path {
            let names = self.folders.entry(spelled.clone()).or_insert_with(|| {
                let entries = fs::read_dir(self.top.join(&spelled)).into_iter().flatten().flatten();
                entries.map(|entry| (folded(entry.file_name().as_ref()), entry.file_name())).collect()
            });
            spelled.push(names.get(&folded(name.as_ref())).map_or(name, OsString::as_os_str));
        }
        spelled
    }

    /// Those of the `tracked` files that were renamed to another case, each with its new path.
    ///
    /// A folder that git has under two spellings has only one of them on disk, and that is no rename.
    pub fn renamed(&mut self, tracked: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
        let known: HashSet<&Path> = tracked.iter().flat_map(|file| file.ancestors()).collect();
        let mut renamed = Vec::new();
        for file in tracked {
            let spelled = self.on_disk(file);
            let outermost = spelled.ancestors().zip(file.ancestors()).filter(|(new, old)| new != old).last();
            if outermost.is_some_and(|(new, _)| !known.contains(new)) {
                renamed.push((file.clone(), spelled));
            }
        }
        renamed
    }
}
