//! Makes a worktree, from a spare if one fits and otherwise by a checkout.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::PathBuf;

use runner::durable;
use runner::lock::Lock;

use super::spare::Spares;
use super::tree::Tree;
use super::{case, record};

impl Tree<'_> {
    /// Checks `commit` out, detached, so that no branch is made. Whatever is at the path goes.
    pub fn make(&self, commit: &str, spares: Option<&Spares>) -> io::Result<()> {
        let head = record::head_of(&self.repository.git, self.run, commit)?;
        let start_empty = || {
            self.remove()?;
            let began = runner::now();
            self.register(&head)?;
            // Git refuses to work anywhere in a repository that has an empty file among these.
            self.repository.sync(began)
        };
        start_empty()?;
        self.refuse_clashes(commit)?;
        let is_filled = match spares.map_or(Ok(false), |spares| spares.fill(self, commit)) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => start_empty().map(|()| false),
            outcome => outcome,
        };
        let (is_filled, git) = (is_filled?, self.git()?);
        if is_filled {
            case::respell_tracked(&git)?;
        } else {
            git.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", commit])?;
        }
        spares.map_or(Ok(()), |spares| spares.note(self, commit))?;
        if head != commit {
            git.run(&["read-tree", "--reset", &head])?;
        }
        self.stash()?.begin(self.repository.dir(), &head)
    }

    /// One file would take the other's place, and that would count as a step's change, or be checked in its stead.
    fn refuse_clashes(&self, commit: &str) -> io::Result<()> {
        if !case::is_ignored(self.path) {
            return Ok(());
        }
        let clashes = case::clashes(&self.repository.git, commit)?;
        let Some(clash) = clashes.iter().find(|clash| !clash.is_of_folders) else { return Ok(()) };
        Err(io::Error::other(format!(
            "{} and {} differ only in case, and the state directory's filesystem cannot hold both; rename one, or \
             put the project and COHORT_HOME on a case-sensitive volume",
            clash.part.display(),
            clash.other.display()
        )))
    }

    fn register(&self, head: &str) -> io::Result<()> {
        let add = ["worktree", "add", "--quiet", "--detach", "--no-checkout"].map(OsStr::new);
        let lock = Lock::take(self.list_lock)?;
        self.repository.mend_worktree_list()?;
        self.repository.git.holding(&lock).run(&[&add[..], &[self.path.as_os_str(), head.as_ref()]].concat())?;
        drop(lock);

        // With `extensions.worktreeConfig`, a new tree is as bare and as sparse as the main one.
        durable::append(&self.git_dir().join("config.worktree"))?
            .write_all(b"[core]\n\tbare = false\n\tsparseCheckout = false\n")?;
        // git-crypt looks for its keys beside each tree's own HEAD.
        let own = self.repository.git.at(self.checkout).path(&["--git-dir"]);
        let mut keys = own.iter().map(PathBuf::as_path).chain([self.repository.dir()]).map(|dir| dir.join("git-crypt"));
        match keys.find(|keys| keys.exists()) {
            Some(keys) => std::os::unix::fs::symlink(keys, self.git_dir().join("git-crypt")),
            None => Ok(()),
        }
    }
}
