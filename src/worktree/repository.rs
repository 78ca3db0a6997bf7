//! The objects and refs that all of a repository's working trees share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use runner::durable;
use runner::sync::Changes;

use super::git::Git;
use crate::model::fact::Change;

/// A time before which the kernel has written everything out by itself. It does so within a minute.
///
/// Work that starts from the user's commits needs those on disk too.
pub fn recently() -> u64 {
    runner::now().saturating_sub(300_000)
}

#[derive(Clone)]
pub struct Repository<'a> {
    /// Git in the common directory.
    pub git: Git<'a>,
    /// Where syncs are shared. Without it, nothing is synced but by git itself.
    pub syncs_in: Option<&'a Path>,
}

impl Repository<'_> {
    pub fn dir(&self) -> &Path {
        self.git.dir()
    }

    /// Makes durable what anyone has written here since then. Git never syncs a directory, nor an
    /// object that it finds already written.
    pub fn sync(&self, since: u64) -> io::Result<()> {
        self.sync_within(vec![self.dir().to_owned()], since)
    }

    fn sync_within(&self, dirs: Vec<PathBuf>, since: u64) -> io::Result<()> {
        self.syncs_in.map_or(Ok(()), |dir| Changes { dirs, since, shared_in: Some(dir.to_owned()) }.sync())
    }

    /// Points one of a run's refs at `commit`, durably, once the objects written `since` then are.
    /// The caller must be the only one who writes that ref.
    pub fn publish(&self, reference: &str, commit: &str, since: u64) -> io::Result<()> {
        self.sync(since)?;
        let (file, began) = (self.dir().join(reference), runner::now());
        // Only a git that was killed can have left it.
        let _ = fs::remove_file(file.with_added_extension("lock"));
        self.git.run(&["update-ref", reference, commit])?;
        let dirs = file.parent().map(Path::to_owned).into_iter().chain([self.dir().join("reftable")]);
        self.sync_within(dirs.collect(), began)
    }

    /// Removes the empty files that a power cut leaves for objects that were not synced. Git takes
    /// one for the object, and so would never write that object again.
    pub fn drop_empty_objects(&self) -> io::Result<()> {
        let objects = self.dir().join("objects");
        let is_hex = |name: &String| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        for dir in durable::names(&objects)?.into_iter().filter(is_hex).map(|name| objects.join(name)) {
            for object in durable::names(&dir)?.into_iter().filter(is_hex).map(|name| dir.join(name)) {
                if object.metadata().is_ok_and(|found| found.len() == 0) {
                    durable::remove(&object)?;
                }
            }
        }
        Ok(())
    }

    /// The names that the repository has for its linked working trees.
    pub fn worktree_names(&self) -> io::Result<Vec<String>> {
        durable::names(&self.dir().join("worktrees"))
    }

    /// A power cut while any tree was being added can leave its `commondir` empty, and git then
    /// refuses to add another. That file always has the same contents.
    pub(super) fn mend_worktree_list(&self) -> io::Result<()> {
        for name in self.worktree_names()? {
            let file = self.dir().join("worktrees").join(name).join("commondir");
            if file.metadata().is_ok_and(|found| found.len() == 0) {
                durable::optional(fs::write(file, "../..\n"))?;
            }
        }
        Ok(())
    }

    pub fn has(&self, reference: &str) -> io::Result<bool> {
        Ok(self.git.resolve(reference)?.is_some())
    }

    /// Makes many refs at once, durably, for commits that are on disk.
    pub fn create_refs(&self, refs: &BTreeMap<String, String>) -> io::Result<()> {
        let began = runner::now();
        self.update_refs(refs.iter().map(|(name, commit)| format!("update {name} {commit}\n")).collect())?;
        self.sync(began)
    }

    fn update_refs(&self, orders: String) -> io::Result<()> {
        let mut file = tempfile::tempfile()?;
        file.write_all(orders.as_bytes())?;
        file.rewind()?;
        self.git.run_from(&["update-ref", "--stdin"], file).map(drop)
    }

    /// Writes a change for a reader: with renames, and without binary contents.
    pub fn write_diff(&self, change: &Change, out: &File) -> io::Result<()> {
        let diff = ["diff-tree", "-r", "-p", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color"];
        let git = self.git.clone().with_settings(&["core.quotePath=false"]);
        git.run_into(&[&diff[..], &[&change.from, &change.to]].concat(), out)
    }

    /// Each file of a change, with the lines added to it and removed, unless it is binary.
    pub fn lines_changed(&self, change: &Change) -> io::Result<Vec<(String, Option<[u64; 2]>)>> {
        let listed = self.git.run(&["diff-tree", "-r", "-z", "--numstat", "--no-renames", &change.from, &change.to])?;
        let entry = |entry: &str| {
            let (added, rest) = entry.split_once('\t')?;
            let (removed, path) = rest.split_once('\t')?;
            Some((path.to_owned(), added.parse().ok().zip(removed.parse().ok()).map(Into::into)))
        };
        Ok(listed.split('\0').filter_map(entry).collect())
    }

    /// Deletes the refs in the folder `prefix`, which nobody may be writing.
    pub fn delete_refs(&self, prefix: &str) -> io::Result<()> {
        // This takes the loose ones, and any lock that a killed git left on one.
        durable::remove_tree(&self.dir().join(prefix))?;
        let packed = self.git.run(&["for-each-ref", "--format=%(refname)", prefix])?;
        self.update_refs(packed.lines().map(|name| format!("delete {name}\n")).collect())
    }

    /// Writes a change as a patch that `git apply` takes, binary files included.
    pub fn write_patch(&self, from: &str, to: &str, out: &File) -> io::Result<()> {
        let plain = ["--no-renames", "--no-ext-diff", "--no-textconv", "--no-color"];
        self.git
            .run_into(&[&["diff-tree", "-r", "-p", "--binary", "--full-index"], &plain[..], &[from, to]].concat(), out)
    }
}
