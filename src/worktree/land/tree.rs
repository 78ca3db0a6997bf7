//! The one tree in which a landing checks each merge. What git ignores stays in it, so a build finds its cache.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use runner::{crash, durable};
use serde::{Deserialize, Serialize};

use crate::model::plan::Site;
use crate::worktree::tree::Tree;

pub struct LandingTree<'a> {
    tree: &'a Tree<'a>,
    commit: String,
    left: Left,
}

/// Kept beside the tree's HEAD between two uses. Without it, the tree is not trusted.
#[derive(Serialize, Deserialize)]
struct Left {
    site: Site,
    /// What the last set-up made.
    brought_in: Vec<OsString>,
}

impl<'a> LandingTree<'a> {
    /// Makes the tree hold `commit`, and nothing else that git does not ignore.
    pub fn show(tree: &'a Tree<'a>, commit: &str, site: Site) -> io::Result<LandingTree<'a>> {
        let file = LandingTree::left_file(tree);
        let left = durable::read_json::<Left>(&file).ok().filter(|left| !site.has_restarted_since(&left.site));
        durable::remove(&file)?;
        let reuse = |left: Left| {
            // A set-up may not expect to find its own work.
            for path in left.brought_in.iter().map(|path| tree.path.join(path).components().collect::<PathBuf>()) {
                let is_inside =
                    path.parent().and_then(|dir| dir.canonicalize().ok()).zip(tree.path.canonicalize().ok());
                if is_inside.is_some_and(|(dir, top)| dir.starts_with(top)) {
                    durable::remove(&path).or_else(|_| durable::remove_tree(&path))?;
                }
            }
            check_out(tree, commit)?;
            tree.git()?.run(&["clean", "-qffd"])
        };
        if left.is_none_or(|left| reuse(left).is_err()) {
            crash::around("land.tree", || tree.make(commit, None))?;
        }
        let left = Left { site, brought_in: Vec::new() };
        Ok(LandingTree { tree, commit: commit.to_owned(), left })
    }

    fn left_file(tree: &Tree) -> PathBuf {
        tree.git_dir().join("cohort-left")
    }

    pub fn path(&self) -> &Path {
        self.tree.path
    }

    pub fn set_up<T>(&mut self, command: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let untracked = || self.tree.git()?.list(&["ls-files", "-z", "--others", "--directory"]);
        let before: HashSet<PathBuf> = untracked()?.into_iter().collect();
        let outcome = command(self.tree.path)?;
        self.left.brought_in = untracked()?.into_iter().filter(|path| !before.contains(path)).map(Into::into).collect();
        Ok(outcome)
    }

    /// Puts back the commit's files that are no longer as it has them, and returns those.
    pub fn undo_edits(&self) -> io::Result<Vec<PathBuf>> {
        let edited = self.edited()?;
        if !edited.is_empty() {
            check_out(self.tree, &self.commit)?;
        }
        Ok(edited)
    }

    /// The commit's files that are no longer as it has them.
    pub fn edited(&self) -> io::Result<Vec<PathBuf>> {
        let options = ["--name-only", "--no-renames", "--diff-filter=a", "--ignore-submodules"];
        self.tree.git()?.list(&[&["diff", "-z"], &options[..], &[&self.commit, "--"]].concat())
    }

    /// Leaves it for the next step.
    pub fn leave(self) -> io::Result<()> {
        durable::write(&LandingTree::left_file(self.tree), &serde_json::to_vec(&self.left)?).map(drop)
    }
}

fn check_out(tree: &Tree, commit: &str) -> io::Result<()> {
    tree.git()?.run(&["checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit]).map(drop)
}
