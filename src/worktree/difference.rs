//! How two git trees differ, as entries and as edits to a checkout's files.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use runner::crash;

use super::git::Git;
use super::index::{Entry, Index};
use super::swap::{Edit, Kind, Swap};

/// So many names fit on a command line, however long each is.
const NAMES_AT_ONCE: usize = 256;

pub struct Difference {
    pub path: PathBuf,
    pub old: Entry,
    pub new: Entry,
}

impl Difference {
    pub fn is_submodule(&self) -> bool {
        self.old.is_submodule() || self.new.is_submodule()
    }

    pub fn edit(&self) -> Edit {
        let kind = match self {
            _ if self.old.is_absent() => Kind::Add,
            _ if self.new.is_absent() => Kind::Delete,
            _ if self.old.mode == self.new.mode => Kind::Rewrite,
            _ => Kind::Retype,
        };
        Edit { path: self.path.clone(), kind }
    }
}

pub fn between(git: &Git, from: &str, to: &str) -> io::Result<Vec<Difference>> {
    // Each is `:OLD_MODE NEW_MODE OLD_OBJECT NEW_OBJECT STATUS`, and then its path.
    let listed = git.list(&["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to])?;
    let parse = |[facts, path]: &[PathBuf; 2]| {
        let facts: Vec<&str> = facts.to_str()?.strip_prefix(':')?.split(' ').collect();
        let [old_mode, new_mode, old, new, _] = facts[..] else { return None };
        let entry = |mode: &str, object: &str| Entry { mode: mode.into(), object: object.into() };
        Some(Difference { path: path.clone(), old: entry(old_mode, old), new: entry(new_mode, new) })
    };
    let parsed: Option<_> = listed.as_chunks().0.iter().map(parse).collect();
    parsed.ok_or_else(|| io::Error::other("git's diff cannot be read"))
}

/// Has git write files of `tree` where `swap` takes them from, so that filters and line endings are as in any
/// checkout. The commit or tree `attributes` names those.
pub fn write_aside<'e>(
    git: &Git,
    scratch: &Path,
    swap: &Swap,
    (tree, attributes): (&str, &str),
    edits: impl Iterator<Item = &'e Edit>,
) -> io::Result<()> {
    let index = Index::of(git, scratch, tree)?;
    let git = index.git.with_variable("GIT_ATTR_SOURCE", attributes);
    let prefix = OsString::from_iter([OsStr::new("--prefix="), swap.new_files().as_os_str(), OsStr::new("/")]);
    let written: Vec<&OsStr> = edits.map(|edit| edit.path.as_os_str()).collect();
    for names in written.chunks(NAMES_AT_ONCE) {
        let args = [&[OsStr::new("checkout-index"), &prefix, OsStr::new("--")], names].concat();
        crash::around("apply.write", || git.run(&args))?;
    }
    Ok(())
}

/// The git tree of `commit` with the new entry of each of `differences`.
pub fn apply(git: &Git, scratch: &Path, commit: &str, differences: &[Difference]) -> io::Result<String> {
    if differences.is_empty() {
        return git.tree_of(commit);
    }
    let index = Index::of(git, scratch, commit)?;
    index.set(differences.iter().map(|it| (&it.path, &it.new)))?;
    index.write_tree()
}
