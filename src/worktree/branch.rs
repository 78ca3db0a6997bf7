//! Turns saved changes into commits that the user can push. This touches no file and no index.
//!
//! A change is measured from a record, which has the user's uncommitted files and the set-up's. Merging it
//! onto the HEAD of that record leaves those out, and conflicts exactly where the work needs them.

mod base;
mod hooked;
mod ticked;

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::path::PathBuf;

pub use self::base::Combined;
use super::git::{self, Git};
use super::merge::{self, Merged};
use super::{leaks, record, ref_lock, tasks};
use crate::model::fact::Change;
use crate::model::id::RunId;
use crate::model::redactor::Redactor;
use crate::model::tick::TaskFile;
use crate::model::trailer;

/// The work cannot be had without changes to these files that it did not make.
pub struct Entangled(pub Vec<PathBuf>);

/// A line of commits that is being made.
#[derive(Clone)]
pub struct Line<'a> {
    git: Git<'a>,
    /// The run whose name is in the records.
    run: &'a RunId,
    base: String,
    /// What HEAD was at the submit.
    head: String,
    /// The commit that the work's own come after, which is usually that one.
    pub start: String,
    pub tip: String,
    /// The tip, less a last commit that was made for what the steps left uncommitted.
    committed: String,
    signs: bool,
    /// What hooks did to the earlier work that this goes on from, oldest first.
    hook_edits: Vec<Change>,
    redactor: Redactor,
    task_file: Option<TaskFile>,
}

impl<'a> Line<'a> {
    pub fn begin(git: Git<'a>, run: &'a RunId, base: &str) -> io::Result<Line<'a>> {
        let start = record::head_of(&git, run, base)?;
        let signs = git.for_user().run(&["config", "--type=bool", "--default=false", "commit.gpgSign"])? == "true";
        Ok(Line {
            git,
            run,
            base: base.to_owned(),
            head: start.clone(),
            tip: start.clone(),
            committed: start.clone(),
            start,
            signs,
            hook_edits: Vec::new(),
            redactor: Redactor::default(),
            task_file: None,
        })
    }

    /// Has the commits go onto `tip`, in place of what the run started from.
    pub fn onto(self, tip: &str) -> Line<'a> {
        Line { tip: tip.to_owned(), committed: tip.to_owned(), ..self }
    }

    /// Goes on as if the run had started from `commit`.
    pub fn start_at(&mut self, commit: &str) {
        self.start = commit.to_owned();
        self.tip = commit.to_owned();
        self.committed = commit.to_owned();
    }

    /// Keeps what `redactor` knows of out of the commits that the steps have made.
    pub fn redacting(self, redactor: &Redactor) -> Line<'a> {
        Line { redactor: redactor.clone(), ..self }
    }

    /// Whether the tip has all that the run started from, by descent or by content.
    pub fn has_start(&self) -> io::Result<bool> {
        match self.git.run(&["merge-base", &self.start, &self.tip]) {
            Ok(from) if from == self.start => Ok(true),
            Ok(from) => merge::has(&self.git, &self.tip, &[Change { from, to: self.start.clone(), files: 0 }]),
            Err(_) => Ok(false),
        }
    }

    /// Whether `commit` has these files as they were committed when the run started.
    pub fn has_as_at_start(&self, commit: &str, files: &[PathBuf]) -> io::Result<bool> {
        Ok(!self.git.differing(&self.start, commit)?.iter().any(|path| files.contains(path)))
    }

    /// Several commits are joined to `base` by a merge, so that each of a branch's first parents was its tip.
    pub fn join(&mut self, base: &str, message: &str) -> io::Result<()> {
        if self.git.resolve(&format!("{}^", self.tip))?.as_deref() != Some(base) {
            self.tip = self.write(&self.git.for_user(), &self.git.tree_of(&self.tip)?, &[base, &self.tip], message)?;
        }
        Ok(())
    }

    /// A record in which an agent finds its work as it left it: committed or not.
    pub fn record(&self) -> io::Result<String> {
        let (tree, head) = (self.git.tree_of(&self.tip)?, &self.committed);
        record::make(&self.git, self.run, &tree, head, head, "The work, merged")
    }

    /// A record of the tip with what was uncommitted at the submit, or the tip alone if that conflicts with it.
    pub fn with_uncommitted(&self) -> io::Result<String> {
        let uncommitted = Change { from: self.head.clone(), to: self.base.clone(), files: 0 };
        let is_backlog = |path: &PathBuf| self.task_file.as_ref().is_some_and(|file| file.path == *path);
        let tree = match merge::merge(&self.git, &self.git.tree_of(&self.tip)?, &[uncommitted])? {
            Merged::Tree(tree) => tree,
            // A tick beside the user's edit is no reason to leave out their other files.
            Merged::Conflicts(tree, files) if files.iter().all(is_backlog) => {
                tasks::with_files_of(&self.git, &tree, &self.tip, &files)?
            }
            Merged::Conflicts(..) => return Ok(self.tip.clone()),
        };
        record::make(&self.git, self.run, &tree, &self.tip, &self.tip, record::SNAPSHOT)
    }

    /// The files in which the commits after `base` leave a conflict of one of cohort's merges.
    pub fn marked(&self, base: &str) -> io::Result<Vec<PathBuf>> {
        let marker = "-G^(<{7}|>{7}) [0-9a-f]{40}";
        let changed = self.git.list(&["diff-tree", "-r", "-z", "--name-only", marker, base, &self.tip])?;
        if changed.is_empty() {
            return Ok(changed);
        }
        let found = self.git.output(&["grep", "-z", "-l", "-E", "-e", &marker[2..], &self.tip])?;
        let prefix = format!("{}:", self.tip);
        let found = git::entries(&found.stdout);
        let has_marker =
            |path: &PathBuf| found.contains(&OsString::from_iter([prefix.as_ref(), path.as_os_str()]).into());
        Ok(changed.into_iter().filter(has_marker).collect())
    }

    /// The files that were uncommitted at the submit.
    pub fn left_out(&self) -> io::Result<Vec<PathBuf>> {
        self.git.differing(&self.head, &self.base)
    }

    /// Adds the commits that were made during `change`, and then one with `message` for the rest of it.
    pub fn add(&mut self, change: &Change, message: &str) -> io::Result<Result<(), Entangled>> {
        let (before, merged) = self.merge(change)?;
        let whole = match merged {
            Merged::Tree(tree) => tree,
            Merged::Conflicts(_, files) => return Ok(Err(Entangled(files))),
        };
        let [first, last] = [&change.from, &change.to].map(|record| record::head_of(&self.git, self.run, record));
        let (first, last) = (first?, last?);
        // A commit lacks what was uncommitted when the change began, which only the user's own work may be.
        let began_clean = || merge::has(&self.git, &self.tip, &[Change { to: first.clone(), ..change.clone() }]);
        if first != last && began_clean()? {
            let leaks = |from: &str, to: &str| leaks::between(&self.git, &self.redactor.secrets, from, to);
            let lasting = leaks(&before, &whole)?;
            let mut kept: Vec<(String, String)> = Vec::new();
            for commit in self.git.run(&["rev-list", "--reverse", "--first-parent", &last, "--not", &first])?.lines() {
                // One that needs an uncommitted file which a later one does without goes in with that one.
                // So does one with a secret that a later one takes out.
                if let Merged::Tree(tree) = merge::merge(&self.git, &before, &[self.part_until(change, commit)?])?
                    && leaks(kept.last().map_or(&before, |(_, tree)| tree), &tree)?.is_subset(&lasting)
                {
                    kept.push((commit.to_owned(), tree));
                }
            }
            kept.iter().try_for_each(|(commit, tree)| self.copy(commit, tree))?;
        }
        self.committed = self.tip.clone();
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
        let redacted = self.redactor.apply(&trailer::without_tasks(message));
        if own_tree == tree && parents == self.tip && redacted == message && !self.signs {
            self.tip = commit.to_owned();
            return Ok(());
        }
        let author = [("GIT_AUTHOR_NAME", name), ("GIT_AUTHOR_EMAIL", email), ("GIT_AUTHOR_DATE", date)];
        let git = author.into_iter().fold(self.git.for_user(), |git, (name, value)| git.with_variable(name, value));
        self.commit(&git, tree, &redacted)
    }

    fn commit(&mut self, git: &Git, tree: &str, message: &str) -> io::Result<()> {
        if self.git.tree_of(&self.tip)? != tree {
            self.tip = self.write(git, tree, &[&self.tip], message)?;
        }
        Ok(())
    }

    fn write(&self, git: &Git, tree: &str, parents: &[&str], message: &str) -> io::Result<String> {
        let mut text = tempfile::tempfile()?;
        writeln!(text, "{}", message.trim_end().replace('\0', ""))?;
        text.rewind()?;
        let mut args = vec!["commit-tree", if self.signs { "--gpg-sign" } else { "--no-gpg-sign" }, tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        git.run_from(&args, text)
    }

    /// Adds one commit with what differs between two git trees.
    pub fn add_between(&mut self, from: &str, to: &str, message: &str) -> io::Result<Result<(), Entangled>> {
        self.add_change(&self.between(from, to)?, message)
    }

    /// The change from one git tree to another.
    pub fn between(&self, from: &str, to: &str) -> io::Result<Change> {
        Ok(Change { from: self.git.commit(from, &[], "The base of a merge")?, to: to.to_owned(), files: 0 })
    }

    /// Adds one commit with all of `change`.
    pub fn add_change(&mut self, change: &Change, message: &str) -> io::Result<Result<(), Entangled>> {
        match self.merge(change)?.1 {
            Merged::Tree(tree) => self.commit(&self.git.for_user(), &tree, message).map(Ok),
            Merged::Conflicts(_, files) => Ok(Err(Entangled(files))),
        }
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
        ref_lock::drop_stale(&self.git, &format!("refs/heads/{branch}"))?;
        self.git.for_user().run(&["branch", "--no-track", "--", branch, &self.tip]).map(drop)
    }
}
