//! Turns saved changes into commits that the user can push. This touches no file and no index.
//!
//! A change is measured from a record, which has the user's uncommitted files and the set-up's. Merging it
//! onto the HEAD of that record leaves those out, and conflicts exactly where the work needs them.

use std::io::{self, Seek, Write};
use std::path::PathBuf;

use super::git::Git;
use super::merge::{self, Merged};
use super::record;
use crate::model::fact::Change;
use crate::model::id::RunId;

/// The work cannot be had without changes to these files that it did not make.
pub struct Entangled(pub Vec<PathBuf>);

/// A line of commits that is being made.
pub struct Line<'a> {
    git: Git<'a>,
    /// The run whose name is in the records.
    run: &'a RunId,
    base: String,
    /// What HEAD was at the submit.
    pub start: String,
    pub tip: String,
    signs: bool,
}

impl<'a> Line<'a> {
    pub fn begin(git: Git<'a>, run: &'a RunId, base: &str) -> io::Result<Line<'a>> {
        let start = record::head_of(&git, run, base)?;
        let signs = git.for_user().run(&["config", "--type=bool", "--default=false", "commit.gpgSign"])? == "true";
        Ok(Line { git, run, base: base.to_owned(), tip: start.clone(), start, signs })
    }

    /// The files that were uncommitted at the submit.
    pub fn left_out(&self) -> io::Result<Vec<PathBuf>> {
        self.git.differing(&self.start, &self.base)
    }

    /// Adds the commits that were made during `change`, and then one with `message` for the rest of it.
    pub fn add(&mut self, change: &Change, message: &str) -> io::Result<Result<(), Entangled>> {
        let before = self.git.tree_of(&self.tip)?;
        let whole = match merge::merge(&self.git, &before, std::slice::from_ref(change))? {
            Merged::Tree(tree) => tree,
            Merged::Conflicts(_, files) => return Ok(Err(Entangled(files))),
        };
        let [first, last] = [&change.from, &change.to].map(|record| record::head_of(&self.git, self.run, record));
        let (first, last) = (first?, last?);
        // A commit lacks what was uncommitted when the change began, which only the user's own work may be.
        let began_clean = merge::merge(&self.git, &before, &[Change { to: first.clone(), ..change.clone() }])?;
        if matches!(began_clean, Merged::Tree(tree) if tree == before) {
            for commit in self.git.run(&["rev-list", "--reverse", "--first-parent", &last, "--not", &first])?.lines() {
                // One that needs an uncommitted file which a later one does without goes in with that one.
                if let Merged::Tree(tree) =
                    merge::merge(&self.git, &before, &[Change { to: commit.into(), ..change.clone() }])?
                {
                    self.copy(commit, &tree)?;
                }
            }
        }
        self.commit(&self.git.for_user(), &whole, message).map(Ok)
    }

    /// Keeps its message, its author and its time, and if nothing else differs the commit itself.
    fn copy(&mut self, commit: &str, tree: &str) -> io::Result<()> {
        let format = "--format=%T%n%P%n%an%n%ae%n%aI%n%B";
        let shown = self.git.run(&["rev-list", "-1", "--encoding=UTF-8", format, commit])?;
        let [_, own_tree, parents, name, email, date, message] =
            shown.splitn(7, '\n').chain([""]).take(7).collect::<Vec<_>>()[..]
        else {
            return Err(io::Error::other(format!("git could not show the commit {commit}")));
        };
        if own_tree == tree && parents == self.tip && !self.signs {
            self.tip = commit.to_owned();
            return Ok(());
        }
        let author = [("GIT_AUTHOR_NAME", name), ("GIT_AUTHOR_EMAIL", email), ("GIT_AUTHOR_DATE", date)];
        let git = author.into_iter().fold(self.git.for_user(), |git, (name, value)| git.with_variable(name, value));
        self.commit(&git, tree, message)
    }

    fn commit(&mut self, git: &Git, tree: &str, message: &str) -> io::Result<()> {
        if self.git.tree_of(&self.tip)? != tree {
            let mut text = tempfile::tempfile()?;
            writeln!(text, "{}", message.trim_end().replace('\0', ""))?;
            text.rewind()?;
            let sign = if self.signs { "--gpg-sign" } else { "--no-gpg-sign" };
            self.tip = git.run_from(&["commit-tree", sign, "-p", &self.tip, tree], text)?;
        }
        Ok(())
    }

    /// Whether `commit` is what an earlier making of this line gave.
    pub fn is_like(&self, commit: &str) -> io::Result<bool> {
        let outline = |tip: &str| self.git.run(&["rev-list", "--format=%T %B", tip, "--not", &self.start]);
        let lines =
            |tip| Ok::<_, io::Error>(outline(tip)?.lines().filter(|it| !it.starts_with("commit ")).collect::<String>());
        Ok(self.git.is_ancestor(&self.start, commit)? && lines(commit)? == lines(&self.tip)?)
    }

    /// The id and the subject of each commit, oldest first.
    pub fn commits(&self) -> io::Result<Vec<(String, String)>> {
        let listed = self.git.run(&["rev-list", "--reverse", "--pretty=oneline", &self.tip, "--not", &self.start])?;
        let parts = listed.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        Ok(parts.map(|(id, subject)| (id.to_owned(), subject.to_owned())).collect())
    }

    /// Makes the branch, which must not exist.
    pub fn name(&self, branch: &str) -> io::Result<()> {
        self.git.for_user().run(&["branch", "--no-track", "--", branch, &self.tip]).map(drop)
    }
}
