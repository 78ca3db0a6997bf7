//! One of a run's worktrees: saving what was done in it, and removing it.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::durable;
use runner::lock::Lock;

use super::case;
use super::git::{self, Git};
use super::index::{Ignoring, Index, Unseen};
use super::loan::Loan;
use super::repository::Repository;
use super::stash::Stash;
use super::switch;
use super::unsaved::PutAside;
use super::{difference, discarded, drivers, merge, record, setup, tasks};
use crate::model::fact::{Change, Stamps};
use crate::model::id::RunId;
use crate::model::text;
use crate::model::tick::TaskFile;

/// Git's settings for the tree at `path`. It is on the state directory's filesystem, whatever is true of the user's checkout.
pub(super) fn own_settings(path: &Path) -> &'static [&'static str] {
    if case::is_ignored(path) {
        &["core.fileMode=true", "core.symlinks=true", "core.ignoreCase=true"]
    } else {
        &["core.fileMode=true", "core.symlinks=true", "core.ignoreCase=false"]
    }
}

#[derive(Clone)]
pub struct Tree<'a> {
    pub repository: Repository<'a>,
    pub run: &'a RunId,
    pub path: &'a Path,
    /// The submitter's.
    pub checkout: &'a Path,
    /// A directory for scratch files.
    pub scratch: &'a Path,
    /// Serialises changes to the repository's list of worktrees.
    pub list_lock: &'a Path,
}

/// What is known of a tree's past.
pub struct History<'a> {
    /// The commit that it was made from.
    pub start: &'a str,
    /// A commit of what it held when it was last recorded.
    pub tip: &'a str,
    /// What the set-up command brought in.
    pub excluded: &'a [String],
    /// Present if edits to a backlog's tasks are to be undone before the tree is recorded.
    pub tasks: Option<KeptTasks<'a>>,
}

#[derive(Clone, Copy)]
pub struct KeptTasks<'a> {
    pub file: &'a TaskFile,
    /// The commit that has them as they are to be.
    pub as_in: &'a str,
}

pub struct Sealed {
    /// The step's work is measured from this.
    pub commit: String,
    pub excluded: Vec<String>,
    pub is_undone: bool,
    pub notes: Vec<String>,
}

pub struct Saved {
    pub change: Option<Change>,
    /// Why the tree may hold work that the commit does not.
    pub doubt: Option<String>,
    /// The tree's own stash is not empty.
    pub has_stash: bool,
    pub notes: Vec<String>,
}

pub struct PutBack {
    /// Those of the work's files that the check had changed or deleted.
    pub edited: Vec<PathBuf>,
    /// The tree now holds nothing but its last record.
    pub is_saved: bool,
    pub notes: Vec<String>,
}

/// What a tree holds.
struct Files {
    tree: String,

    doubt: Option<String>,
    notes: Vec<String>,
}

impl<'a> Tree<'a> {
    pub fn exists(&self) -> bool {
        self.path.join(".git").is_file()
    }

    pub fn git(&self) -> io::Result<Git<'a>> {
        // Without this file, git would go up and find some other repository.
        // A sandboxed step may write the file that names the repository, and so could name one whose settings run a filter.
        let git = self.repository.git.at(self.path).with_variable("GIT_COMMON_DIR", self.repository.dir());
        self.exists()
            .then(|| git.with_settings(own_settings(self.path)))
            .ok_or_else(|| io::Error::other("its `.git` file is gone"))
    }

    /// Where the repository keeps this tree's HEAD and index.
    pub(super) fn git_dir(&self) -> PathBuf {
        self.repository.dir().join("worktrees").join(self.path.file_name().unwrap_or_default())
    }

    /// That folder, and the one that confined jobs see in its place.
    fn git_dirs(&self) -> [PathBuf; 2] {
        [self.git_dir(), Loan::of(self.repository.dir(), self.path).lent()]
    }

    pub(super) fn stash(&self) -> io::Result<Stash<'a>> {
        Ok(Stash { git: self.git()?, git_dir: self.git_dir(), scratch: self.scratch })
    }

    /// Records the tree after its set-up command, so that what that brought in is no step's work.
    ///
    /// If its `stamps` are known, its edits to other tracked files are undone.
    pub fn seal(&self, history: &History, stamps: Option<&Stamps>) -> io::Result<Sealed> {
        let git = self.git()?;
        self.write_seal()?;
        let before = Index::of(&git, self.scratch, history.tip)?;
        let excluded = setup::brought_in(&before)?;
        let history = History { excluded: &excluded, ..*history };
        let is_undone = stamps.map_or(Ok(false), |stamps| self.undo_generated(&history, stamps))?;
        let (commit, _) = self.record(&history, "Set up the worktree", &[])?;

        let mut links = before.other_entries()?;
        links.retain(|path| self.leads_into(path));
        let mut notes = Vec::new();
        if !links.is_empty() {
            notes.push(format!(
                "the set-up links {} into your checkout, so what a step changes or deletes there is changed in your own files",
                text::paths(&links)
            ));
        }
        Ok(Sealed { commit, excluded, is_undone, notes })
    }

    pub(super) fn write_seal(&self) -> io::Result<()> {
        durable::write(&self.seal_file(), b"sealed\n").map(drop)
    }

    /// What has changed since this file was written is no longer as the set-up left it.
    pub(super) fn seal_file(&self) -> PathBuf {
        self.git_dir().join("cohort-sealed")
    }

    /// The tree itself may lie within the checkout, if the state directory does.
    fn leads_into(&self, entry: &Path) -> bool {
        let (Ok(real), Ok(top)) = (self.path.join(entry).canonicalize(), self.path.canonicalize()) else {
            return false;
        };
        real.starts_with(self.checkout) && !real.starts_with(top)
    }

    /// Saves all that has happened since the last record under `reference`, as a change that starts at `from`.
    /// `since` is when that work began.
    pub fn save(&self, history: &History, from: &str, reference: &str, subject: &str, since: u64) -> io::Result<Saved> {
        let mut notes = self.stash()?.give_back(history.tip, || self.files(history))?;
        let aside = PutAside::read(&self.git_dirs());
        let has_stash = !aside.stashed.is_empty();
        let is_marked = |git_dir: &PathBuf| git_dir.join(discarded::MARK).symlink_metadata().is_ok();
        let was_cleaned = has_stash || self.git_dirs().iter().any(is_marked);
        let subject = if was_cleaned { &format!("{subject}\n\n{}", discarded::CLEANED) } else { subject };
        let (to, Files { doubt, notes: on_files, .. }) =
            self.record(history, subject, &Vec::from_iter(aside.commits()))?;
        notes.extend(on_files);
        notes.extend(aside.keep(&self.repository, &to, reference, since)?);
        if to == history.tip {
            return Ok(Saved { change: None, doubt, has_stash, notes });
        }
        self.repository.publish(reference, &to, since)?;
        let files = self.repository.git.differing(from, &to)?.len() as u32;
        let change = Change { from: from.to_owned(), to, files };
        let discarded: Vec<PathBuf> =
            discarded::by(&self.repository.git, &change)?.into_iter().map(|it| it.path).collect();
        if !discarded.is_empty() {
            notes.push(format!("it discarded its copy of your uncommitted changes in {}", text::paths(&discarded)));
        }
        Ok(Saved { change: Some(change), doubt, has_stash, notes })
    }

    /// The git tree that would be saved now.
    pub fn files(&self, history: &History) -> io::Result<String> {
        Ok(self.read_files(&Index::copy(&self.git()?, self.scratch)?, history)?.tree)
    }

    /// Gives the tree the files of the git tree `to`, where those differ from the ones of `from`.
    pub fn switch(&self, from: &str, to: &str) -> io::Result<()> {
        switch::switch(&self.git()?, self.scratch, from, to)
    }

    /// Undoes all that a check has done to the work's `files` and to HEAD.
    ///
    /// What it has edited is first written to the file `list`, since a second try after a crash would find no edit.
    pub fn put_back(&self, history: &History, files: &str, list: Option<&Path>) -> io::Result<PutBack> {
        let git = self.git()?;
        let notes = self.stash()?.give_back(history.tip, || self.files(history))?;
        // A commit that cannot be read would be dropped in any case.
        let _ = Loan::of(self.repository.dir(), self.path).take_back(&git, self.scratch, &[]);
        let head = record::head_of(&git, self.run, history.tip)?;
        if git.resolve("HEAD")?.is_some_and(|moved| moved != head) {
            git.run(&["reset", "--quiet", "--mixed", &head])?;
            self.stage_submodules(history.tip, |_| true)?;
        }
        let listed = list.map(|list| durable::optional(fs::read(list))).transpose()?.flatten();
        let mut edited = BTreeSet::from_iter(git::entries(&listed.unwrap_or_default()));
        let mut found = self.files(history)?;
        // A `.gitignore` that the check wrote may have hidden more of its files.
        for _ in 0..3 {
            if found == files {
                break;
            }
            let to_undo = difference::between(&git, &found, files)?.into_iter();
            edited.extend(to_undo.filter(|it| !it.new.is_absent() && !it.is_submodule()).map(|it| it.path));
            if let Some(list) = list.filter(|_| !edited.is_empty()) {
                durable::replace(list, &git::joined(&edited))?;
            }
            switch::switch(&git, self.scratch, &found, files)?;
            found = self.files(history)?;
        }
        Ok(PutBack { edited: Vec::from_iter(edited), is_saved: found == git.tree_of(history.tip)?, notes })
    }

    /// A record of the tree, which is its tip if nothing has changed. The commits `aside` reach the repository too.
    fn record(&self, history: &History, subject: &str, aside: &[&String]) -> io::Result<(String, Files)> {
        let git = self.git()?;
        let unread = match Loan::of(self.repository.dir(), self.path).take_back(&git, self.scratch, aside) {
            Err(error) if durable::is_transient(&error) || error.kind() == io::ErrorKind::Interrupted => {
                return Err(error);
            }
            taken => {
                taken.err().map(|error| format!("its files are saved, but its commits could not be read: {error}"))
            }
        };
        let mut files = self.read_files(&Index::copy(&git, self.scratch)?, history)?;
        files.notes.extend(unread);
        if let Some(KeptTasks { file, as_in }) = history.tasks
            && let Some(restored) = tasks::restore(&git, as_in, &files.tree, file)?
        {
            self.switch(&files.tree, &restored.tree)?;
            files.tree = restored.tree;
            let edited = text::paths(&restored.files);
            files
                .notes
                .push(format!("its edits to the tasks in {edited} are undone, since a task is ticked when it lands"));
        }
        // A new branch with no commit yet leaves HEAD nowhere.
        let mut head = git.resolve("HEAD")?.map_or_else(|| record::head_of(&git, self.run, history.tip), Ok)?;
        if let Some(note) = self.note_on_committed(&git, &head, history.tip)? {
            head = record::head_of(&git, self.run, history.tip)?;
            files.notes.push(note);
        }
        Ok((record::make(&git, self.run, &files.tree, &head, history.tip, subject)?, files))
    }

    fn read_files(&self, index: &Index, history: &History) -> io::Result<Files> {
        let excluded: Vec<PathBuf> = history.excluded.iter().map(PathBuf::from).collect();
        let changed = setup::changed(index, &excluded, &self.seal_file())?;
        index.add_respellings()?;
        let repositories = index.add_all(Ignoring::AlsoCaches, &excluded)?;
        // A file that is still there is not deleted by being ignored.
        let gone = ["diff-index", "--cached", "-z", "--name-only", "--diff-filter=D", history.tip];
        index.add_existing(&[index.git.list(&gone)?, changed.added].concat())?;
        self.leave_out_included(index, history.tip)?;

        let nested = |path: &Path| format!("{} is a repository of its own, which a commit cannot hold", path.display());
        let mut doubts: Vec<String> = repositories.iter().map(|path| nested(path.components().as_path())).collect();
        let mut links = Vec::new();
        for unseen in index.unseen()? {
            match unseen {
                Unseen::Submodule(path) => doubts.extend(self.holds_work(&path, history.start).then(|| nested(&path))),
                Unseen::Hidden(path) => doubts.push(format!("git was told not to look at {}", path.display())),
                Unseen::Link(path) => links.extend(self.leads_into(&path).then_some(path)),
            }
        }
        let notes = [
            (changed.others, "it changed what the set-up made, and that is not saved unless it is added to git:"),
            (links, "what it wrote through these links into your checkout is in your own files:"),
        ];
        let notes = notes.iter().filter(|(paths, _)| !paths.is_empty());
        let notes = notes.map(|(paths, note)| format!("{note} {}", text::paths(paths))).collect();
        Ok(Files { tree: index.write_tree()?, doubt: doubts.into_iter().next(), notes })
    }

    /// Whether a submodule's folder has anything but a clean checkout of the commit that it started at.
    fn holds_work(&self, submodule: &Path, start: &str) -> bool {
        let dir = self.path.join(submodule);
        let is_untouched = || -> io::Result<bool> {
            let (inner, recorded) = (self.repository.git.at(&dir), format!("{start}:{}", submodule.display()));
            Ok(dir.join(".git").exists()
                && inner.resolve("HEAD")? == self.repository.git.resolve(&recorded)?
                && inner.run(&["status", "--porcelain", "--untracked-files=normal"])?.is_empty()
                && inner
                    .run(&["rev-list", "-1", "--branches", "--glob=refs/stas[h]", "--not", "--remotes"])?
                    .is_empty())
        };
        // A confined step may have written its settings, which git would act on.
        let is_trusted = drivers::policy(self.repository.git.environ()).is_none();
        fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some())
            && !(is_trusted && is_untouched().unwrap_or(false))
    }

    /// A record of `tip` with `changes` merged in, and the files that have conflict markers in it.
    pub fn merged(&self, tip: &str, changes: &[Change], subject: &str) -> io::Result<(String, Vec<PathBuf>)> {
        let git = &self.repository.git;
        // The checkout's attributes name the merge drivers.
        let merger = if self.checkout.exists() { git.at(self.checkout) } else { git.clone() };
        let (mut tree, mut conflicts) = (git.tree_of(tip)?, BTreeSet::new());
        for change in changes {
            tree = match merge::merge(&merger, &tree, std::slice::from_ref(change))? {
                merge::Merged::Tree(tree) => tree,
                merge::Merged::Conflicts(tree, files) => {
                    conflicts.extend(files);
                    tree
                }
            };
        }
        let head = record::head_of(git, self.run, tip)?;
        Ok((record::make(git, self.run, &tree, &head, tip, subject)?, conflicts.into_iter().collect()))
    }

    /// `commit` without the latest of the set-up `edits` that it holds, so that a set-up never runs on its own output.
    pub fn before_setup(&self, commit: &str, edits: &[Change]) -> io::Result<String> {
        let git = &self.repository.git;
        for edit in edits {
            if !git.is_ancestor(&edit.to, commit)? {
                continue;
            }
            let back = Change { from: edit.to.clone(), to: edit.from.clone(), files: edit.files };
            if let Ok(merge::Merged::Tree(tree)) = merge::merge(git, &git.tree_of(commit)?, &[back]) {
                let head = record::head_of(git, self.run, commit)?;
                return record::make(git, self.run, &tree, &head, commit, "Take back the set-up's edits");
            }
        }
        Ok(commit.to_owned())
    }

    /// After a power cut: puts what the tree holds under `reference`, relying on none of git's own
    /// files for it. Returns why that may not be all.
    pub fn salvage(&self, history: &History, reference: &str) -> io::Result<Option<String>> {
        let began = runner::now();
        self.repository.drop_empty_objects()?;
        let repository = &self.repository.git;
        let git = repository.at(self.path).with_settings(own_settings(self.path));
        let git = git.with_variable("GIT_DIR", repository.dir()).with_variable("GIT_WORK_TREE", self.path);
        let Files { tree, doubt, .. } = self.read_files(&Index::of(&git, self.scratch, history.tip)?, history)?;

        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_whole =
            |head: &String| repository.run(&["rev-list", "--objects", "--quiet", head, "--not", history.tip]).is_ok();
        let head = match repository.resolve(&format!("worktrees/{name}/HEAD^{{commit}}"))?.filter(is_whole) {
            Some(head) => head,
            None => record::head_of(repository, self.run, history.tip)?,
        };
        let commit = record::make(repository, self.run, &tree, &head, history.tip, "Salvaged after a restart")?;
        // If the ref is there, this is a second try, and the tree may be half removed.
        if commit != history.tip && !self.repository.has(reference)? {
            self.repository.publish(reference, &commit, began)?;
        }
        Ok(doubt)
    }

    pub fn remove(&self) -> io::Result<()> {
        // This file goes first, so that a removal cut short does not look like a tree.
        let _ = fs::remove_file(self.path.join(".git"));
        durable::remove_tree(self.path)?;
        self.unregister()
    }

    /// `git worktree remove` would give up on files that a power cut has left empty.
    fn unregister(&self) -> io::Result<()> {
        let dir = self.git_dir();
        if dir.exists() {
            let _lock = Lock::take(self.list_lock)?;
            // Without this file, git passes over the rest.
            durable::remove(&dir.join("gitdir"))?;
            durable::remove_tree(&dir)?;
        }
        Ok(())
    }
}

/// The folders outside the tree at `top` that a commit in it writes to. They hold no branch, hook or setting.
pub fn written_by_commits(git_dir: &Path, top: &Path) -> Vec<PathBuf> {
    let own = git_dir.join("worktrees").join(top.file_name().unwrap_or_default());
    [own, git_dir.join("objects"), git_dir.join("lfs")].into_iter().filter(|dir| dir.is_dir()).collect()
}
