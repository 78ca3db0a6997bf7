//! Brings a checkout's files and index from one commit to another, keeping what is uncommitted as it is.
//!
//! Only the paths that differ between the two commits are looked at. Each side of a merge is a git tree of
//! those alone, so the cost does not grow with the checkout. Doing it twice changes nothing.
//!
//! A task's tick is made on each side before they are merged, so it never conflicts with an edit beside it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use runner::lock::Lock;
use runner::{crash, durable};

use super::ticks;
use crate::model::fact::Change;
use crate::model::text;
use crate::model::tick::DueTick;
use crate::worktree::difference::{self, Difference};
use crate::worktree::git::Git;
use crate::worktree::index::{Entry, Index};
use crate::worktree::merge::{self, Merged};
use crate::worktree::swap::{Edit, Kind, List, Swap};
use crate::worktree::tasks::{self, Versions};

/// The caller holds the index's lock.
pub struct CatchUp<'a> {
    git: Git<'a>,
    git_dir: PathBuf,
    /// Beside the index, which is replaced by a rename from here.
    scratch: PathBuf,
    to: String,
    /// The old side of each has the ticks already.
    differences: Vec<Difference>,
    ticks: &'a [DueTick],
    swap: Swap,
    /// Keeps an `apply` out.
    _lock: Lock,
}

pub struct Update {
    /// Uncommitted changes to these cannot be kept beside the new commit's. Their files stay as they are.
    pub in_the_way: Vec<PathBuf>,
    /// The new files are written aside already.
    files: (Vec<Edit>, List),
    entries: Vec<Difference>,
    /// Outside a sparse checkout's patterns.
    absent: Vec<PathBuf>,
}

/// What the index has at the paths that differ.
#[derive(Default)]
struct Staged {
    entries: BTreeMap<PathBuf, Entry>,
    absent: Vec<PathBuf>,
    unmerged: Vec<PathBuf>,
}

impl<'a> CatchUp<'a> {
    pub fn open(git: Git<'a>, git_dir: &Path, from: &str, to: &str, ticks: &'a [DueTick]) -> io::Result<CatchUp<'a>> {
        let (lock, scratch) = (Lock::take_dir(git_dir)?, git_dir.join("cohort-land-scratch"));
        Swap::new(git.dir(), git_dir, git.resolve("HEAD")?).undo()?;
        durable::remove_tree(&scratch)?;
        durable::make_dirs(&scratch)?;
        let mut differences = difference::between(&git, from, to)?;
        for (path, locators) in ticks::by_path(ticks) {
            if let Some(changed) = differences.iter_mut().find(|it| it.path == path) {
                changed.old = Versions::of(&git, path)?.ticked(&changed.old, &locators)?;
            }
        }
        Ok(CatchUp {
            differences,
            ticks,
            swap: Swap::new(git.dir(), git_dir, Some(to.to_owned())),
            git_dir: git_dir.to_owned(),
            to: to.to_owned(),
            _lock: lock,
            scratch,
            git,
        })
    }

    /// This changes neither a file nor the index.
    pub fn plan(&self) -> io::Result<Update> {
        let Staged { entries, absent, unmerged: mut in_the_way } = self.staged()?;
        let all: Vec<&Difference> = self.differences.iter().collect();
        let staged = self.index_of(entries.iter())?.write_tree()?;
        let (merged, conflicts) = self.merge(&staged, &all)?;
        let entries_after = difference::between(&self.git, &staged, &merged)?;
        in_the_way.extend(conflicts);
        let mut left: HashSet<PathBuf> = in_the_way.iter().chain(&absent).cloned().collect();
        // A file that only gains ticks is edited as it is, and does not pass through git's filters.
        left.extend(all.iter().filter(|it| it.old == it.new).map(|it| it.path.clone()));
        loop {
            let files: Vec<&Difference> =
                all.iter().copied().filter(|it| !it.is_submodule() && !left.contains(&it.path)).collect();
            let whole: Vec<Edit> = files.iter().map(|it| Edit { path: it.path.clone(), kind: Kind::Rewrite }).collect();
            let before = self.swap.begin(&whole)?;
            let ours = self.read_files(&files, &entries)?;
            let (merged, mut blocked) = self.merge(&ours, &files)?;
            let edits: Vec<Edit> =
                difference::between(&self.git, &ours, &merged)?.iter().map(Difference::edit).collect();
            if blocked.is_empty() {
                blocked = self.swap.obstacles(&edits);
            }
            if blocked.is_empty() {
                let list = self.swap.begin(&edits)?.seen_as_in(&before);
                let written = edits.iter().filter(|edit| edit.kind != Kind::Delete);
                difference::write_aside(&self.git, &self.scratch, &self.swap, (&merged, &self.to), written)?;
                return Ok(Update { in_the_way, files: (edits, list), entries: entries_after, absent });
            }
            // Git may name a conflict after neither side's path.
            if !files.iter().any(|it| blocked.contains(&it.path)) {
                blocked = files.iter().map(|it| it.path.clone()).collect();
            }
            left.extend(blocked.iter().cloned());
            in_the_way.extend(blocked);
        }
    }

    fn staged(&self) -> io::Result<Staged> {
        let wanted: HashSet<&Path> = self.differences.iter().map(|it| it.path.as_path()).collect();
        let mut staged = Staged::default();
        // Each is `TAG MODE OBJECT STAGE`, a tab and the name.
        for line in self.git.list(&["ls-files", "-z", "-t", "--stage"])? {
            let mut parts = line.as_os_str().as_bytes().splitn(2, |&byte| byte == b'\t');
            let (facts, path) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            let path = Path::new(OsStr::from_bytes(path));
            if !wanted.contains(path) {
                continue;
            }
            match String::from_utf8_lossy(facts).split(' ').collect::<Vec<_>>()[..] {
                [tag, mode, object, "0"] => {
                    if tag == "S" && self.git.dir().join(path).symlink_metadata().is_err() {
                        staged.absent.push(path.to_owned());
                    }
                    staged.entries.insert(path.to_owned(), Entry { mode: mode.into(), object: object.into() });
                }
                _ => staged.unmerged.push(path.to_owned()),
            }
        }
        staged.unmerged.dedup();
        Ok(staged)
    }

    fn index_of<'e>(&self, entries: impl Iterator<Item = (&'e PathBuf, &'e Entry)>) -> io::Result<Index<'a>> {
        let index = Index::empty(&self.git, &self.scratch)?;
        index.set(entries).map(|()| index)
    }

    /// The entries give the modes, where git is told not to believe those of the files.
    fn read_files(&self, files: &[&Difference], staged: &BTreeMap<PathBuf, Entry>) -> io::Result<String> {
        let paths: Vec<PathBuf> = files.iter().map(|it| it.path.clone()).collect();
        let is_there = |path: &&PathBuf| self.git.dir().join(path).symlink_metadata().is_ok_and(|it| !it.is_dir());
        let index = self.index_of(paths.iter().filter(is_there).filter_map(|path| staged.get_key_value(path)))?;
        index.add_existing(&paths)?;
        index.write_tree()
    }

    /// The tree `ours` with these differences made to it. Where they conflict, it is the new commit's.
    fn merge(&self, ours: &str, differences: &[&Difference]) -> io::Result<(String, Vec<PathBuf>)> {
        let mut ours = ours.to_owned();
        for (path, locators) in ticks::by_path(self.ticks) {
            if differences.iter().any(|it| it.path == path) {
                ours = tasks::tick(&self.git, &ours, path, &locators)?;
            }
        }
        let old = self.index_of(differences.iter().map(|it| (&it.path, &it.old)))?.write_tree()?;
        let new = self.index_of(differences.iter().map(|it| (&it.path, &it.new)))?.write_tree()?;
        if ours == old || ours == new {
            return Ok((new, Vec::new()));
        }
        let change = Change { from: self.git.commit(&old, &[], "The base of a merge")?, to: new.clone(), files: 0 };
        Ok(match merge::merge(&self.git, &ours, &[change])? {
            Merged::Tree(merged) => (merged, Vec::new()),
            Merged::Conflicts(_, files) => (new, files),
        })
    }

    /// Call this once the branch has moved. Returns what the user should know.
    pub fn carry_out(&self, update: Update) -> io::Result<Vec<String>> {
        let Update { in_the_way: mut behind, files: (edits, list), entries, absent } = update;
        let mut cause = "they have edits of yours".to_owned();
        if let Err(error) = self.swap.finish(&edits, list) {
            self.swap.undo()?;
            behind.extend(edits.into_iter().map(|edit| edit.path));
            cause = error.to_string();
        }
        let on_ticks = ticks::deliver(self.ticks, Some(self.git.dir()))?;
        self.replace_index(&entries, absent)?;
        let note = || {
            let (files, top) = (text::paths(&behind), self.git.dir().display());
            format!("{files} in {top} lack what was landed, since {cause}; `git diff` there shows it")
        };
        Ok((!behind.is_empty()).then(note).into_iter().chain(on_ticks).collect())
    }

    fn replace_index(&self, entries: &[Difference], mut absent: Vec<PathBuf>) -> io::Result<()> {
        let index = Index::copy(&self.git, &self.scratch)?;
        index.set(entries.iter().map(|it| (&it.path, &it.new)))?;
        let kept: HashSet<&PathBuf> = entries.iter().filter(|it| !it.new.is_absent()).map(|it| &it.path).collect();
        absent.retain(|path| kept.contains(path));
        index.update(&["--skip-worktree"], &absent)?;
        // It only spares the next command some reading, and exits 1 for any file with an edit.
        index.git.output(&["update-index", "-q", "--refresh"])?;
        let real = self.git_dir.join("index");
        if let Some(found) = durable::optional(real.metadata())? {
            fs::set_permissions(index.file(), found.permissions())?;
        }
        durable::sync(&index.file())?;
        crash::around("land.index", || fs::rename(index.file(), &real))?;
        durable::sync(&self.git_dir)
    }
}

impl Drop for CatchUp<'_> {
    fn drop(&mut self) {
        let _ = self.swap.undo();
        let _ = durable::remove_tree(&self.scratch);
    }
}
