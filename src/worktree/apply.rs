//! Brings saved changes into the submitter's files, each step's whole or not at all.
//!
//! The merge happens in git's objects. The files are touched only once it has succeeded and they
//! are saved under a ref, and the real index never is.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use runner::lock::Lock;
use runner::{crash, digest, durable, sync};
use tempfile::TempDir;

use super::case;
use super::checkout;
use super::difference::{self, Difference};
use super::discarded;
use super::git::Git;
use super::index::{Ignoring, Index};
use super::merge::{self, Merged};
use super::repository::{self, Repository};
use super::swap::{self, Edit, Kind, Recovery, Swap};
use crate::model::fact::Change;

#[derive(Debug, PartialEq)]
pub enum Applied {
    /// These files changed. None did if the checkout had the changes already.
    Files(Vec<PathBuf>),
    Conflicts(Vec<PathBuf>),
    /// Nothing would be written, but only because a merge driver keeps these files as they are, or because all that the
    /// changes do is discard the uncommitted work in them.
    Overruled(Vec<PathBuf>),
    /// It moves, adds or removes these submodules, which are repositories of their own.
    Submodules(Vec<PathBuf>),
}

pub struct Checkout<'a> {
    git: Git<'a>,
    /// The files as they were last read.
    index: Index<'a>,
    left_out: Vec<PathBuf>,
    swap: Swap,
    /// Keeps other merges out of this checkout, whichever state directory they come from.
    lock: Lock,
    scratch: TempDir,
    /// The files are under a ref, as they were before any was touched.
    saved: bool,
    /// Files that were replaced and held something that git does not record, as when a filter strips it.
    pub unfiltered: Vec<PathBuf>,
    /// Files whose uncommitted changes a step has discarded in its tree, and which stay here all the same.
    pub spared: Vec<PathBuf>,
}

/// Ends the name of the ref that has the [`Checkout::unfiltered`] files.
pub const UNFILTERED: &str = "-unfiltered";

impl<'a> Checkout<'a> {
    /// `git` is at the checkout's top. This changes nothing.
    pub fn open(git: Git<'a>, state: &Path) -> io::Result<Checkout<'a>> {
        let (git_dir, scratch) = (git.path(&["--git-dir"])?, TempDir::new()?);
        let lock = Lock::take_dir(&git_dir)?;
        let index = Index::copy(&git, scratch.path())?;
        // An edit that git was told to overlook is not to be overwritten.
        index.unhide()?;
        let (swap, left_out) =
            (Swap::new(git.dir(), &git_dir, git.resolve("HEAD")?), checkout::state_within(git.dir(), state));
        Ok(Checkout {
            git,
            index,
            left_out,
            swap,
            lock,
            scratch,
            saved: false,
            unfiltered: Vec::new(),
            spared: Vec::new(),
        })
    }

    /// Deals with an `apply` that was cut short, if there was one.
    pub fn recover(&self) -> io::Result<Option<Recovery>> {
        self.swap.undo()
    }

    /// Whether the files have these changes now, by whatever route.
    pub fn contains(&self, changes: &[Change]) -> io::Result<bool> {
        let (changes, spared) = &self.without_discards(changes)?;
        if !spared.is_empty() && merge::are_nil(&self.git, changes)? {
            return Ok(false);
        }
        let ours = self.read(changes)?;
        let merged = merge::merge(&self.git, &ours, changes)?;
        Ok(!self.swap.is_unfinished()
            && matches!(merged, Merged::Tree(merged) if merged == ours)
            && self.overruled(&ours, changes)?.is_empty())
    }

    /// The changes less their loss of the user's uncommitted work, and the files which that concerns.
    fn without_discards(&self, changes: &[Change]) -> io::Result<(Vec<Change>, Vec<PathBuf>)> {
        let mut kept = Vec::new();
        let mut spared = Vec::new();
        for change in changes {
            let (change, files) = discarded::left_out_of(&self.git, self.scratch.path(), change)?;
            kept.push(change);
            spared.extend(files);
        }
        Ok((kept, spared))
    }

    fn overruled(&self, ours: &str, changes: &[Change]) -> io::Result<Vec<PathBuf>> {
        // An earlier one may have been taken back by a later.
        changes.last().map_or(Ok(Vec::new()), |last| merge::lacking(&self.git, ours, last))
    }

    /// Makes the files that these changes touch durable, whoever wrote them.
    pub fn sync(&self, changes: &[Change]) -> io::Result<()> {
        let (top, touched) = (self.git.dir(), self.touched(changes)?);
        let mut paths = swap::dirs_above(top, touched.iter().map(PathBuf::as_path));
        paths.extend(touched.iter().map(|path| top.join(path)).filter(|path| path.is_file() && !path.is_symlink()));
        sync::these(&paths)
    }

    /// Before the first file is touched, all of them are saved under `reference`.
    pub fn apply(&mut self, changes: &[Change], reference: &str) -> io::Result<Applied> {
        let (changes, spared) = self.without_discards(changes)?;
        let changes = &changes;
        self.spared.extend(spared.iter().cloned());
        if !spared.is_empty() && merge::are_nil(&self.git, changes)? {
            return Ok(Applied::Overruled(spared));
        }
        let ours = self.read(changes)?;
        let merged = match merge::merge(&self.git, &ours, changes)? {
            Merged::Tree(merged) => merged,
            Merged::Conflicts(_, files) => return Ok(Applied::Conflicts(files)),
        };
        let (edits, submodules) = self.edits(&ours, &merged)?;
        if !submodules.is_empty() {
            return Ok(Applied::Submodules(submodules));
        }
        self.refuse_respelling(&edits)?;
        let mut obstacles = self.swap.obstacles(&edits);
        let paths = || edits.iter().map(|edit| edit.path.clone());
        obstacles.extend(paths().filter(|path| self.left_out.iter().any(|state| path.starts_with(state))));
        if !obstacles.is_empty() {
            return Ok(Applied::Conflicts(obstacles));
        }
        if edits.is_empty() {
            let overruled = self.overruled(&ours, changes)?;
            self.sync(changes)?;
            return Ok(if overruled.is_empty() { Applied::Files(overruled) } else { Applied::Overruled(overruled) });
        }
        if !self.saved {
            crash::around("apply.save", || self.save(&ours, reference))?;
            self.saved = true;
        }
        match self.write(&edits, &ours, &merged, reference) {
            Ok(()) => Ok(Applied::Files(paths().collect())),
            Err(error) => match self.swap.undo() {
                Ok(_) => Err(error),
                Err(second) => Err(io::Error::other(format!(
                    "{error}; the files that were already replaced could not be put back ({second}), which the next \
                     `apply` does; they are also under {reference}"
                ))),
            },
        }
    }

    /// `apply` leaves the index alone, and without it git would not see such a rename, so no commit would have it.
    fn refuse_respelling(&self, edits: &[Edit]) -> io::Result<()> {
        let of =
            |kind| edits.iter().filter(|edit| edit.kind == kind).map(|edit| edit.path.as_path()).collect::<Vec<_>>();
        match case::first_respelling(&of(Kind::Delete), &of(Kind::Add)) {
            Some((old, new)) if case::is_ignored(self.git.dir()) => Err(io::Error::other(format!(
                "it renames {} to {}, which git would not notice on this filesystem; land it, or put it on a branch",
                old.display(),
                new.display()
            ))),
            Some(_) | None => Ok(()),
        }
    }

    /// The git tree that the files amount to.
    fn read(&self, changes: &[Change]) -> io::Result<String> {
        self.index.add_all(Ignoring::All, &self.left_out)?;
        // What the changes touch counts as it is on disk, even if it is ignored.
        let mut touched = self.touched(changes)?;
        touched.retain(|path| !self.left_out.iter().any(|state| path.starts_with(state)));
        let mut present = self.index.add_existing(&touched)?;
        let executable = self.executables(changes)?;
        present.retain(|path| executable.contains(path));
        self.index.add_modes(&present)?;
        self.index.write_tree()
    }

    fn touched(&self, changes: &[Change]) -> io::Result<Vec<PathBuf>> {
        let mut touched = Vec::new();
        for change in changes {
            touched.extend(self.git.differing(&change.from, &change.to)?);
        }
        Ok(touched)
    }

    /// The files that the changes make executable.
    fn executables(&self, changes: &[Change]) -> io::Result<HashSet<PathBuf>> {
        let mut paths = HashSet::new();
        for change in changes {
            let differences = difference::between(&self.git, &change.from, &change.to)?.into_iter();
            paths.extend(differences.filter(|it| it.new.is_executable() && !it.old.is_executable()).map(|it| it.path));
        }
        Ok(paths)
    }

    /// What turns one tree's files into another's, and the submodules that differ.
    fn edits(&self, from: &str, to: &str) -> io::Result<(Vec<Edit>, Vec<PathBuf>)> {
        let (submodules, files): (Vec<_>, Vec<_>) =
            difference::between(&self.git, from, to)?.into_iter().partition(Difference::is_submodule);
        Ok((files.iter().map(Difference::edit).collect(), submodules.into_iter().map(|it| it.path).collect()))
    }

    /// What an earlier `apply` saved stays, as an ancestor.
    fn save(&self, tree: &str, reference: &str) -> io::Result<()> {
        let earlier = [self.git.resolve("HEAD")?, self.git.resolve(reference)?];
        let parents: Vec<&str> = earlier.iter().flatten().map(String::as_str).collect();
        let commit = self.git.commit(tree, &parents, "Your files before `cohort apply`")?;
        let common = self.git.at_repository(&self.git.path(&["--git-common-dir"])?);
        let repository = Repository { git: common.holding(&self.lock), syncs_in: Some(self.scratch.path()) };
        repository.publish(reference, &commit, repository::recently())
    }

    fn write(&mut self, edits: &[Edit], ours: &str, merged: &str, reference: &str) -> io::Result<()> {
        let list = self.swap.begin(edits)?;
        // From here on the swap notices an edit. This finds one that came during the merge.
        let changed = self.index.git.list(&["diff-files", "-z", "--name-only", "--ignore-submodules"])?;
        let changed: HashSet<PathBuf> = changed.into_iter().collect();
        if let Some(edit) = edits.iter().find(|edit| changed.contains(&edit.path)) {
            return Err(swap::changed_meanwhile(&edit.path));
        }

        let unfiltered = self.lost_to_filters(edits, ours)?;
        if !unfiltered.is_empty() {
            let index = Index::of(&self.git, self.scratch.path(), ours)?;
            index.add_unfiltered(&unfiltered)?;
            crash::around("apply.save", || self.save(&index.write_tree()?, &format!("{reference}{UNFILTERED}")))?;
        }
        self.write_aside(merged, edits.iter().filter(|edit| edit.kind != Kind::Delete))?;
        self.swap.finish(edits, list)?;
        self.unfiltered.extend(unfiltered);
        Ok(())
    }

    /// The files about to be replaced that git could not make again from `ours`.
    fn lost_to_filters(&self, edits: &[Edit], ours: &str) -> io::Result<Vec<PathBuf>> {
        let (top, aside) = (self.git.dir(), self.swap.new_files());
        let is_file = |edit: &&Edit| top.join(&edit.path).symlink_metadata().is_ok_and(|found| found.is_file());
        let replaced: Vec<&Edit> = edits.iter().filter(|edit| edit.kind != Kind::Add).filter(is_file).collect();
        self.write_aside(ours, replaced.iter().copied())?;
        let mut lost = Vec::new();
        for Edit { path, .. } in replaced {
            if digest::of_file(&top.join(path))? != digest::of_file(&aside.join(path))? {
                lost.push(path.clone());
            }
        }
        durable::remove_tree(&aside).map(|()| lost)
    }

    fn write_aside<'e>(&self, tree: &str, edits: impl Iterator<Item = &'e Edit>) -> io::Result<()> {
        difference::write_aside(&self.git.holding(&self.lock), self.scratch.path(), &self.swap, (tree, tree), edits)
    }
}
