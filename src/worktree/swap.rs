//! Replaces some of a checkout's files, all of them or none, whatever stops it on the way.
//!
//! The new files are written aside first, and the old ones linked there. Then a list of both is
//! synced, and each file is replaced by one rename. For as long as that list exists the swap is
//! unfinished, and whoever finds the list undoes it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use runner::{crash, durable, os, sync};
use serde::{Deserialize, Serialize};

use super::case::{self, PathSet};

/// What is to happen to one path, which is relative to the checkout's top.
pub struct Edit {
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Add,
    /// Its permissions stay.
    Rewrite,
    /// It becomes executable, or a link, or stops being one.
    Retype,
    Delete,
}

/// Tells a file from one that has since been edited or replaced. Links and renames keep it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp(u64, u64, i64, i64);

impl Stamp {
    fn of(path: &Path) -> Option<Stamp> {
        let file = path.symlink_metadata().ok().filter(|found| !found.is_dir())?;
        Some(Stamp(file.ino(), file.size(), file.mtime(), file.mtime_nsec()))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct List {
    files: Vec<Listed>,
    /// The directories to be made, outermost first.
    dirs: Vec<OsString>,
    head: Option<String>,
}

impl List {
    /// Has the swap fail for a file that has changed since `earlier` was begun.
    pub fn seen_as_in(mut self, earlier: &List) -> List {
        let seen: HashMap<&OsString, Option<Stamp>> = earlier.files.iter().map(|file| (&file.path, file.old)).collect();
        for file in self.files.iter_mut().filter(|file| file.old.is_some()) {
            file.old = seen.get(&file.path).copied().unwrap_or(file.old);
        }
        self
    }
}

/// What became of an unfinished swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Undone,
    /// HEAD has moved since, so the files may be committed as they are.
    Left,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    path: OsString,
    old: Option<Stamp>,
    new: Option<Stamp>,
}

/// The caller keeps others from swapping in the same checkout.
pub struct Swap {
    top: PathBuf,
    aside: PathBuf,
    head: Option<String>,
}

impl Swap {
    pub fn new(top: &Path, git_dir: &Path, head: Option<String>) -> Swap {
        // A rename cannot leave its mount.
        let mount = |dir: &Path| (dir.metadata().ok().map(|dir| dir.dev()), os::mount_id(dir));
        let aside = if mount(top) == mount(git_dir) { git_dir.join("cohort-apply") } else { top.join(".cohort-apply") };
        Swap { top: top.to_owned(), aside, head }
    }

    /// Where the caller writes each new file, under its own path.
    pub fn new_files(&self) -> PathBuf {
        self.aside.join("new")
    }

    fn old_file(&self, index: usize) -> PathBuf {
        self.aside.join("old").join(index.to_string())
    }

    fn list_file(&self) -> PathBuf {
        self.aside.join("list.json")
    }

    pub fn is_unfinished(&self) -> bool {
        self.list_file().exists()
    }

    /// The paths at which something that git does not know of is in the way, or a file is missing.
    pub fn obstacles(&self, edits: &[Edit]) -> Vec<PathBuf> {
        let deleted = edits.iter().filter(|edit| edit.kind == Kind::Delete).map(|edit| self.top.join(&edit.path));
        let deleted = PathSet::new(&self.top, deleted);
        let is_blocked = |edit: &&Edit| {
            let path = self.top.join(&edit.path);
            let parents = || path.ancestors().skip(1).take_while(|dir| *dir != self.top);
            match parents().find(|dir| Stamp::of(dir).is_some()) {
                Some(file) => !deleted.contains(file),
                None => match edit.kind {
                    Kind::Add => !holds_only(&path, &deleted) || parents().any(|dir| dir.join(".git").exists()),
                    // Outside a sparse checkout's patterns, a file can be written but not deleted.
                    Kind::Rewrite | Kind::Retype => path.is_dir() && !path.is_symlink(),
                    Kind::Delete => Stamp::of(&path).is_none(),
                },
            }
        };
        edits.iter().filter(is_blocked).map(|edit| edit.path.clone()).collect()
    }

    /// Notes the files as they are now. If one changes after this, the swap fails.
    pub fn begin(&self, edits: &[Edit]) -> io::Result<List> {
        durable::make_dirs(&self.aside.join("old"))?;
        durable::write(&self.aside.join(".gitignore"), b"*\n")?;
        let listed = |edit: &Edit| {
            let old = Stamp::of(&self.top.join(&edit.path)).filter(|_| edit.kind != Kind::Add);
            Listed { path: edit.path.clone().into(), old, new: None }
        };
        let parents =
            edits.iter().filter(|edit| edit.kind != Kind::Delete).flat_map(|edit| edit.path.ancestors().skip(1));
        let is_missing = |dir: &&Path| self.top.join(dir).is_symlink() || !self.top.join(dir).is_dir();
        let missing: BTreeSet<&Path> = parents.filter(|dir| dir.ancestors().any(|dir| is_missing(&dir))).collect();
        let dirs = missing.into_iter().map(Into::into).collect();
        Ok(List { files: edits.iter().map(listed).collect(), dirs, head: self.head.clone() })
    }

    /// Puts the new files in place, durably. After an error, [`Swap::undo`] is due.
    pub fn finish(&self, edits: &[Edit], mut list: List) -> io::Result<()> {
        let mut written = vec![self.aside.join("old")];
        for (index, (edit, listed)) in edits.iter().zip(&mut list.files).enumerate() {
            let (path, new) = (self.top.join(&edit.path), self.new_files().join(&edit.path));
            if listed.old.is_some() {
                // Not every filesystem has hard links, and not every file may be given one.
                let kept = self.old_file(index);
                let linked = fs::hard_link(&path, &kept).or_else(|_| fs::copy(&path, &kept).map(drop));
                linked.map_err(durable::at(&path))?;
                written.push(kept);
            }
            if edit.kind != Kind::Delete {
                inherit_permissions(&new, &path, edit.kind).map_err(durable::at(&path))?;
                listed.new = Stamp::of(&new);
                written.push(new);
            }
        }
        written.retain(|path| !path.is_symlink());
        written.extend(self.aside.parent().map(Path::to_owned));
        sync::these(&written)?;

        uninterrupted(|| {
            crash::around("apply.list", || durable::replace_json(&self.list_file(), &list))?;
            if let Err(error) = self.replace_all(&list) {
                // The caller would too, but a signal that is waiting must not get there first.
                let _ = self.undo();
                return Err(error);
            }
            self.sync_dirs(&list)?;
            crash::around("apply.done", || self.forget())?;
            self.prune(&list);
            let _ = durable::remove_tree(&self.aside);
            Ok(())
        })
    }

    fn replace_all(&self, list: &List) -> io::Result<()> {
        let unchanged = |file: &Listed, path: &Path| match Stamp::of(path) == file.old {
            true => Ok(()),
            false => Err(changed_meanwhile(path)),
        };
        // These go first, since one may make way for a directory of the same name, or the reverse.
        for file in list.files.iter().filter(|file| file.new.is_none()) {
            let path = self.top.join(&file.path);
            unchanged(file, &path)?;
            crash::around("apply.delete", || fs::remove_file(&path)).map_err(durable::at(&path))?;
        }
        self.respell_dirs(list)?;
        for dir in list.dirs.iter().map(|dir| self.top.join(dir)) {
            fs::create_dir_all(&dir).map_err(durable::at(&dir))?;
        }
        for file in list.files.iter().filter(|file| file.new.is_some()) {
            let path = self.top.join(&file.path);
            remove_empty_dirs(&path);
            unchanged(file, &path)?;
            let new = self.new_files().join(&file.path);
            crash::around("apply.replace", || fs::rename(new, &path)).map_err(durable::at(&path))?;
        }
        Ok(())
    }

    /// Where the filesystem ignores case, gives a folder whose files move to its name in another case that name.
    /// Unlike [`case::respell`], it leaves alone a folder that only the user has given another case.
    fn respell_dirs(&self, list: &List) -> io::Result<()> {
        if !case::is_ignored(&self.top) {
            return Ok(());
        }
        let dirs_of = |is_new: bool| -> BTreeSet<&Path> {
            let files = list.files.iter().filter(|file| file.new.is_some() == is_new);
            files.flat_map(|file| Path::new(&file.path).ancestors().skip(1)).collect()
        };
        let left: HashMap<String, &Path> = dirs_of(false).into_iter().map(|dir| (case::folded(dir), dir)).collect();
        for dir in dirs_of(true) {
            if let Some(old) = left.get(&case::folded(dir)).filter(|old| old.file_name() != dir.file_name()) {
                fs::rename(self.top.join(old), self.top.join(dir)).map_err(durable::at(old))?;
            }
        }
        Ok(())
    }

    /// Takes back an unfinished swap, if there is one. A file that was edited since is left as it is.
    pub fn undo(&self) -> io::Result<Option<Recovery>> {
        let list = durable::optional(durable::read_json::<List>(&self.list_file()))?;
        if let Some(list) = &list {
            if list.head == self.head {
                uninterrupted(|| crash::around("apply.undo", || self.restore(list)))?;
            }
            self.sync_dirs(list)?;
            self.forget()?;
        }
        durable::remove_tree(&self.aside)?;
        Ok(list.map(|list| if list.head == self.head { Recovery::Undone } else { Recovery::Left }))
    }

    fn restore(&self, list: &List) -> io::Result<()> {
        let files = || {
            list.files.iter().enumerate().map(|(index, file)| (file, self.top.join(&file.path), self.old_file(index)))
        };
        for (file, path, old) in files().filter(|(file, path, _)| file.new.is_some() && Stamp::of(path) == file.new) {
            let restored = if file.old.is_some() { fs::rename(old, &path) } else { fs::remove_file(&path) };
            restored.map_err(durable::at(&path))?;
        }
        for dir in list.dirs.iter().rev() {
            let _ = fs::remove_dir(self.top.join(dir));
        }
        for (_, path, old) in files().filter(|(file, _, old)| file.new.is_none() && Stamp::of(old).is_some()) {
            // Whatever is there or in its way is the user's, and newer.
            if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                let made = path.parent().map_or(Ok(()), fs::create_dir_all);
                made.and_then(|()| fs::rename(old, &path)).map_err(durable::at(&path))?;
            }
        }
        Ok(())
    }

    fn sync_dirs(&self, list: &List) -> io::Result<()> {
        sync::these(&dirs_above(&self.top, list.files.iter().map(|file| Path::new(&file.path))))
    }

    fn forget(&self) -> io::Result<()> {
        durable::remove(&self.list_file())?;
        durable::sync(&self.aside)
    }

    /// Removes the directories that deletions have emptied, as git does, but not the current one.
    fn prune(&self, list: &List) {
        let here = std::env::current_dir().unwrap_or_default();
        for file in list.files.iter().filter(|file| file.new.is_none()) {
            for dir in self.top.join(&file.path).ancestors().skip(1) {
                if dir == self.top || dir == here || fs::remove_dir(dir).is_err() {
                    break;
                }
            }
        }
    }
}

pub fn changed_meanwhile(path: &Path) -> io::Error {
    io::Error::other(format!("{} was changed by something else meanwhile", path.display()))
}

/// The directories from `top` down that lead to `paths`.
pub fn dirs_above<'a>(top: &Path, paths: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
    let dirs: BTreeSet<&Path> = paths.flat_map(|path| path.ancestors().skip(1)).collect();
    dirs.into_iter().map(|dir| top.join(dir)).filter(|dir| dir.is_dir() && !dir.is_symlink()).collect()
}

/// Whether nothing is at or below `path` but directories and files that are to be `deleted`.
fn holds_only(path: &Path, deleted: &PathSet) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::read_dir(path)
            .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(|entry| holds_only(&entry.path(), deleted)))),
        Ok(_) => deleted.contains(path),
        Err(_) => true,
    }
}

fn remove_empty_dirs(path: &Path) {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            remove_empty_dirs(&entry.path());
        }
        let _ = fs::remove_dir(path);
    }
}

/// Git knows only whether a file is executable. The rest of its mode, and its owner, are the user's choice.
fn inherit_permissions(new: &Path, old: &Path, kind: Kind) -> io::Result<()> {
    let made = new.symlink_metadata()?;
    let Some(had) = old.symlink_metadata().ok().filter(Metadata::is_file).filter(|_| made.is_file()) else {
        return Ok(());
    };
    // Only root may give a file away.
    let _ = std::os::unix::fs::chown(new, Some(had.uid()), Some(had.gid()));
    let mode = match kind {
        Kind::Retype if made.mode() & 0o100 != 0 => had.mode() | (had.mode() & 0o444) >> 2,
        Kind::Retype => had.mode() & !0o111,
        Kind::Add | Kind::Rewrite | Kind::Delete => had.mode(),
    };
    match made.mode() == mode {
        true => Ok(()),
        false => fs::set_permissions(new, Permissions::from_mode(mode)),
    }
}

/// Holds back Ctrl-C and its kin until `work`, which is short, is done.
pub fn uninterrupted<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]);
    let before = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let outcome = work();
    before.thread_set_mask()?;
    outcome
}
