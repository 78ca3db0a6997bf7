//! One of a run's worktrees: making it, saving what was done in it, and removing it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use runner::durable;
use runner::lock::Lock;

use super::git::Git;
use super::index::{Ignoring, Index, Unseen};
use super::repository::Repository;
use super::{record, stash};
use crate::model::fact::Change;
use crate::model::id::RunId;
use crate::model::text;

/// Up to this many, what a set-up command brought in is listed file by file, so that a step can
/// still add files of its own beside them.
const LISTED_SINGLY: usize = 200;

/// A tree is on the state directory's filesystem, whatever is true of the user's checkout.
const OWN_TREE: [&str; 2] = ["core.fileMode=true", "core.symlinks=true"];

pub struct Tree<'a> {
    pub repository: Repository<'a>,
    pub run: &'a RunId,
    pub path: &'a Path,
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
}

pub struct Sealed {
    /// The step's work is measured from this.
    pub commit: String,
    pub excluded: Vec<String>,
    pub notes: Vec<String>,
}

pub struct Saved {
    pub change: Option<Change>,
    /// Why the tree may hold work that the commit does not.
    pub doubt: Option<String>,
    pub notes: Vec<String>,
}

impl<'a> Tree<'a> {
    pub fn exists(&self) -> bool {
        self.path.join(".git").is_file()
    }

    fn git(&self) -> io::Result<Git<'a>> {
        // Without this file, git would go up and find some other repository.
        self.exists()
            .then(|| self.repository.git.at(self.path).with_settings(&OWN_TREE))
            .ok_or_else(|| io::Error::other("its `.git` file is gone"))
    }

    /// Where the repository keeps this tree's HEAD and index.
    fn git_dir(&self) -> PathBuf {
        self.repository.dir().join("worktrees").join(self.path.file_name().unwrap_or_default())
    }

    /// Checks `commit` out, detached, so that no branch is made. Whatever is at the path goes.
    pub fn make(&self, commit: &str, checkout: &Path) -> io::Result<()> {
        self.remove()?;
        let began = runner::now();
        let head = record::head_of(&self.repository.git, self.run, commit)?;
        self.register(&head, checkout)?;
        // Git refuses to work anywhere in a repository that has an empty file among these.
        self.repository.sync(began)?;

        let git = self.git()?;
        git.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", commit])?;
        if head != commit {
            git.run(&["read-tree", "--reset", &head])?;
        }
        self.compare_stash(&git).map(drop)
    }

    fn register(&self, head: &str, checkout: &Path) -> io::Result<()> {
        let add = ["worktree", "add", "--quiet", "--detach", "--no-checkout"].map(OsStr::new);
        let lock = Lock::take(self.list_lock)?;
        self.repository.mend_worktree_list()?;
        self.repository.git.holding(&lock).run(&[&add[..], &[self.path.as_os_str(), head.as_ref()]].concat())?;
        drop(lock);

        // With `extensions.worktreeConfig`, a new tree is as bare and as sparse as the main one.
        durable::append(&self.git_dir().join("config.worktree"))?
            .write_all(b"[core]\n\tbare = false\n\tsparseCheckout = false\n")?;
        // git-crypt looks for its keys beside each tree's own HEAD.
        let own = self.repository.git.at(checkout).path(&["--git-dir"]);
        let mut keys = own.iter().map(PathBuf::as_path).chain([self.repository.dir()]).map(|dir| dir.join("git-crypt"));
        match keys.find(|keys| keys.exists()) {
            Some(keys) => std::os::unix::fs::symlink(keys, self.git_dir().join("git-crypt")),
            None => Ok(()),
        }
    }

    fn compare_stash(&self, git: &Git) -> io::Result<Vec<String>> {
        stash::compare(git, &self.git_dir().join("cohort-stash"))
    }

    /// Records the tree after its set-up command, so that what that brought in is no step's work.
    pub fn seal(&self, history: &History, checkout: &Path) -> io::Result<Sealed> {
        let git = self.git()?;
        let before = Index::of(&git, self.scratch, history.tip)?;
        let mut excluded = before.untracked(Ignoring::Project, &[])?;
        if excluded.len() > LISTED_SINGLY {
            let is_bulk = |entry: &PathBuf| {
                excluded.iter().filter(|file| file.starts_with(entry)).nth(LISTED_SINGLY / 10).is_some()
            };
            let mut bulk = before.untracked(Ignoring::Project, &["--directory", "--no-empty-directory"])?;
            bulk.retain(is_bulk);
            excluded.retain(|file| !bulk.iter().any(|dir| file.starts_with(dir)));
            excluded.extend(bulk);
        }
        let excluded: Vec<String> = excluded.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let (commit, _) = self.record(&History { excluded: &excluded, ..*history }, "Set up the worktree")?;

        let mut links = before.git.list(&["ls-files", "-z", "--others", "--directory"])?;
        links.retain(|path| self.leads_into(path, checkout));
        let mut notes = Vec::new();
        if !links.is_empty() {
            notes.push(format!(
                "the set-up links {} into your checkout, so what a step changes or deletes there is changed in your own files",
                text::paths(&links)
            ));
        }
        Ok(Sealed { commit, excluded, notes })
    }

    /// The tree itself may lie within the checkout, if the state directory does.
    fn leads_into(&self, entry: &Path, checkout: &Path) -> bool {
        let (Ok(real), Ok(top)) = (self.path.join(entry).canonicalize(), self.path.canonicalize()) else {
            return false;
        };
        real.starts_with(checkout) && !real.starts_with(top)
    }

    /// Saves all that has happened since the last record under `reference`, as a change that starts at `from`.
    /// `since` is when that work began.
    pub fn save(&self, history: &History, from: &str, reference: &str, subject: &str, since: u64) -> io::Result<Saved> {
        let (to, doubt) = self.record(history, subject)?;
        let mut notes = self.compare_stash(&self.git()?)?;
        if to == history.tip {
            return Ok(Saved { change: None, doubt, notes });
        }
        self.repository.publish(reference, &to, since)?;
        let files = self.repository.git.differing(from, &to)?;
        notes.extend(self.discarded(history, &to, &files)?);
        Ok(Saved { change: Some(Change { from: from.to_owned(), to, files: files.len() as u32 }), doubt, notes })
    }

    /// A note if the step took back what was uncommitted when the tree was made, as `git reset --hard` does.
    fn discarded(&self, history: &History, to: &str, changed: &[PathBuf]) -> io::Result<Option<String>> {
        let git = &self.repository.git;
        let head = record::head_of(git, self.run, history.start)?;
        let mut discarded = git.differing(&head, history.start)?;
        let changed: HashSet<&PathBuf> = changed.iter().collect();
        discarded.retain(|path| changed.contains(path));
        if !discarded.is_empty() {
            let still_differ: HashSet<PathBuf> = git.differing(&head, to)?.into_iter().collect();
            discarded.retain(|path| !still_differ.contains(path));
        }
        Ok((!discarded.is_empty()).then(|| {
            format!("it discarded the uncommitted changes in {}, and so will `apply`", text::paths(&discarded))
        }))
    }

    /// A record of the tree, which is its tip if nothing has changed, and why it may lack some work.
    fn record(&self, history: &History, subject: &str) -> io::Result<(String, Option<String>)> {
        let git = self.git()?;
        let (tree, doubt) = self.read_files(&Index::copy(&git, self.scratch)?, history)?;
        let head = git.run(&["rev-parse", "HEAD"])?;
        Ok((record::make(&git, self.run, &tree, &head, history.tip, subject)?, doubt))
    }

    fn read_files(&self, index: &Index, history: &History) -> io::Result<(String, Option<String>)> {
        let excluded: Vec<PathBuf> = history.excluded.iter().map(PathBuf::from).collect();
        let repositories = index.add_all(Ignoring::Project, &excluded)?;
        // A file that the user has not committed is not deleted by being ignored.
        let head = record::head_of(&index.git, self.run, history.start)?;
        index.add_existing(&index.git.differing(&head, history.start)?)?;
        let tree = index.write_tree()?;

        let nested = |path: &Path| format!("{} is a repository of its own, which a commit cannot hold", path.display());
        let unseen = index.unseen()?.into_iter().filter_map(|unseen| match unseen {
            Unseen::Submodule(path) => self.holds_work(&path, history.start).then(|| nested(&path)),
            Unseen::Hidden(path) => Some(format!("git was told not to look at {}", path.display())),
        });
        Ok((tree, repositories.iter().map(|path| nested(path.components().as_path())).chain(unseen).next()))
    }

    /// Whether a submodule's folder has anything but a clean checkout of the commit that it started at.
    fn holds_work(&self, submodule: &Path, start: &str) -> bool {
        let dir = self.path.join(submodule);
        let is_untouched = || -> io::Result<bool> {
            let (inner, recorded) = (self.repository.git.at(&dir), format!("{start}:{}", submodule.display()));
            Ok(dir.join(".git").exists()
                && inner.resolve("HEAD")? == self.repository.git.resolve(&recorded)?
                && inner.run(&["status", "--porcelain", "--untracked-files=normal"])?.is_empty())
        };
        fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some()) && !is_untouched().unwrap_or(false)
    }

    /// After a power cut: puts what the tree holds under `reference`, relying on none of git's own
    /// files for it. Returns why that may not be all.
    pub fn salvage(&self, history: &History, reference: &str) -> io::Result<Option<String>> {
        let began = runner::now();
        self.repository.drop_empty_objects()?;
        let repository = &self.repository.git;
        let git = repository.at(self.path).with_settings(&OWN_TREE);
        let git = git.with_variable("GIT_DIR", repository.dir()).with_variable("GIT_WORK_TREE", self.path);
        let (tree, doubt) = self.read_files(&Index::of(&git, self.scratch, history.tip)?, history)?;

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
