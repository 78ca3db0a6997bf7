//! The one tree in which a landing checks each merge. Each set of checks finds it as a fresh clone would be, since
//! what an earlier one has built could make it pass.

use std::io;
use std::path::PathBuf;

use runner::crash;

use crate::worktree::index::with_pathspecs;
use crate::worktree::loan::Loan;
use crate::worktree::setup::BUILD_FILES;
use crate::worktree::tree::Tree;
use crate::worktree::{Spares, case};

pub struct LandingTree<'a> {
    pub tree: &'a Tree<'a>,
    pub commit: &'a str,
}

impl LandingTree<'_> {
    /// Makes the tree hold the commit, and nothing else but what git ignores in the folders of `cache`. Unless it is
    /// to be `fresh`, only what differs is written.
    pub fn check_out(&self, fresh: bool, cache: &[String], spares: Option<&Spares>) -> io::Result<()> {
        let reuse = || self.reset(&BUILD_FILES).and_then(|()| self.clean(cache));
        if fresh || crash::around("land.clean", reuse).is_err() {
            crash::around("land.tree", || self.tree.make(self.commit, spares))?;
        }
        Ok(())
    }

    fn clean(&self, cache: &[String]) -> io::Result<()> {
        let git = self.tree.git()?;
        let keep = |folder: &String| {
            let plain = folder.trim_start_matches("./").trim_matches('/');
            let escape = |c: char| (!c.is_alphanumeric() && c != '/').then_some('\\').into_iter().chain([c]);
            format!("--exclude=/{}/", plain.chars().flat_map(escape).collect::<String>())
        };
        let all_else: Vec<String> =
            ["clean".into(), "-qffdx".into()].into_iter().chain(cache.iter().map(keep)).collect();
        git.run(&all_else)?;
        // This comes second, so that no `.gitignore` which a check has left elsewhere counts.
        if cache.is_empty() { Ok(()) } else { git.run(&["clean", "-qffd"]).map(drop) }
    }

    /// Undoes a set-up's changes to the commit's files, since those would not land. Returns these files.
    pub fn finish_setup(&self) -> io::Result<Vec<PathBuf>> {
        let edited = self.edited()?;
        if !edited.is_empty() {
            self.reset(&[])?;
        }
        Ok(edited)
    }

    /// A commit of the git tree `old_tests`, on top of this one.
    pub fn commit_old_tests(&self, old_tests: &str) -> io::Result<String> {
        self.tree.repository.git.commit(old_tests, &[self.commit], "The old tests")
    }

    /// Gives the tree the commit's files again, after it has held the git tree `old_tests`.
    pub fn finish_old_tests(&self, old_tests: &str) -> io::Result<()> {
        crash::around("land.old-tests", || self.tree.switch(old_tests, self.commit))?;
        self.finish_setup().map(drop)
    }

    /// The commit's files that are no longer as it has them.
    pub fn edited(&self) -> io::Result<Vec<PathBuf>> {
        let options = ["--name-only", "--no-renames", "--diff-filter=a", "--ignore-submodules"];
        self.tree.git()?.list(&[&["diff", "-z"], &options[..], &[self.commit, "--"]].concat())
    }

    /// Files with one of the names `rewritten` are written anew, changed or not.
    fn reset(&self, rewritten: &[&str]) -> io::Result<()> {
        // The next confined job is to be lent the HEAD and the index that this leaves.
        Loan::of(self.tree.repository.dir(), self.tree.path).end()?;
        let args = ["checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", self.commit];
        let git = self.tree.git()?;
        if !rewritten.is_empty() {
            let forget = ["rm", "-qf", "--cached", "--sparse", "--ignore-unmatch"];
            let anywhere: Vec<PathBuf> = rewritten.iter().map(|name| format!("**/{name}").into()).collect();
            git.run(&with_pathspecs(&forget, "glob", &anywhere))?;
        }
        git.run(&args)?;
        case::respell_tracked(&git)
    }
}
