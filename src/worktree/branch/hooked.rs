//! Makes a draft's commits again as the hooks have left them, and merges later work past the hooks' edits.

use std::io;
use std::path::PathBuf;

use super::Line;
use crate::model::fact::Change;
use crate::model::hooks::{Draft, DraftWork};
use crate::model::{text, trailer, units};
use crate::worktree::merge::{self, Merged};
use crate::worktree::tree::Tree;
use crate::worktree::{difference, loan, record};

/// What the hooks made of one piece of work.
pub struct Hooked {
    /// The commit that brings it in.
    pub commit: String,
    /// From its last commit in the draft to that one, if the hooks edited files.
    pub edits: Option<Change>,
    pub notes: Vec<String>,
}

impl<'a> Line<'a> {
    /// The commits after `base`, oldest first.
    pub fn commits_after(&self, base: &str) -> io::Result<Vec<String>> {
        self.git.first_parents(base, &self.tip)
    }

    /// `edits` are what hooks did to the work that this line goes on from, oldest first.
    pub fn after_hook_edits(self, edits: Vec<Change>) -> Line<'a> {
        Line { hook_edits: edits, ..self }
    }

    /// Merges `change` into the tip's files. Returns the git tree that it was merged into, too.
    ///
    /// An agent goes on from its own files, which lack a formatter's edits. Where the two conflict, those edits are
    /// taken back, and the hooks make them again.
    pub(super) fn merge(&self, change: &Change) -> io::Result<(String, Merged)> {
        let tip = self.git.tree_of(&self.tip)?;
        let merged = merge::merge(&self.git, &tip, std::slice::from_ref(change))?;
        if let Merged::Conflicts(_, files) = &merged {
            let mut unformatted = tip.clone();
            for edits in self.hook_edits.iter().rev() {
                let Some(tree) = self.take_back(&unformatted, edits, files)? else { continue };
                if let clean @ Merged::Tree(_) = merge::merge(&self.git, &tree, std::slice::from_ref(change))? {
                    return Ok((tree, clean));
                }
                unformatted = tree;
            }
        }
        Ok((tip, merged))
    }

    /// `tree` without `edits` in `files`. `None` if others have changed those lines, or git has pruned the draft.
    fn take_back(&self, tree: &str, edits: &Change, files: &[PathBuf]) -> io::Result<Option<String>> {
        for commit in [&edits.from, &edits.to] {
            if self.git.resolve(&format!("{commit}^{{tree}}"))?.is_none() {
                return Ok(None);
            }
        }
        let mut back = difference::between(&self.git, &edits.to, &edits.from)?;
        back.retain(|difference| files.contains(&difference.path));
        let to = difference::apply(&self.git, tempfile::tempdir()?.path(), &edits.to, &back)?;
        Ok(match merge::merge(&self.git, tree, &[Change { from: edits.to.clone(), to, files: 0 }])? {
            Merged::Tree(tree) => Some(tree),
            Merged::Conflicts(..) => None,
        })
    }

    /// Replaces the line with the commits of `draft`, as the hooks that ran in `tree` have left them.
    pub fn redo(&mut self, draft: &Draft, tree: &Tree) -> io::Result<Vec<Hooked>> {
        let git = tree.git()?;
        loan::Loan::of(tree.repository.dir(), tree.path).take_back(&git, tree.scratch, &[])?;
        let provisional = self.git.first_parents(&draft.base, &git.run(&["rev-parse", "HEAD"])?)?;
        if provisional.len() != draft.commit_count() {
            return Err(io::Error::other("HEAD is not where the hooks left it"));
        }
        let mut provisional = provisional.into_iter();
        let mut all = Vec::new();
        let mut drafted = &draft.base;
        self.tip.clone_from(&draft.base);
        for work in &draft.works {
            let Some(last) = work.commits.last() else { return Err(io::Error::other("the draft has no commit")) };
            let earlier_edits = self.git.differing(drafted, &self.tip)?;
            let own = self.git.differing(drafted, last)?;
            let mut notes = self.redo_work(work, &mut provisional)?;
            let mut edited = self.git.differing(last, &self.tip)?;
            edited.retain(|path| own.contains(path) || !earlier_edits.contains(path));
            let mut edits = None;
            if !edited.is_empty() {
                notes.push(format!("the pre-commit hook edited {}", text::paths(&edited)));
                edits = Some(Change { from: last.clone(), to: self.tip.clone(), files: edited.len() as u32 });
            }
            all.push(Hooked { commit: self.tip.clone(), edits, notes });
            drafted = last;
        }
        Ok(all)
    }

    /// Returns what the user should know.
    fn redo_work(
        &mut self,
        work: &DraftWork,
        provisional: &mut impl Iterator<Item = String>,
    ) -> io::Result<Vec<String>> {
        let before = self.tip.clone();
        let mut notes = Vec::new();
        let mut dropped: u64 = 0;
        for (drafted, hooked) in work.commits.iter().zip(provisional.by_ref()) {
            let tree = self.git.tree_of(&hooked)?;
            // A pull request's branch may have merged its base.
            let merged = self.git.resolve(&format!("{drafted}^2"))?;
            if merged.is_none() && tree == self.git.tree_of(&self.tip)? {
                dropped += 1;
                continue;
            }
            let mut message = self.git.message_of(&hooked)?;
            if work.trailer.is_some() && work.merge.is_some() {
                // It may have been given the message of the whole work, whose trailer is the merge commit's.
                message = trailer::without_tasks(&message);
            }
            let drafted_message = self.git.message_of(drafted)?;
            if message.lines().next() != drafted_message.lines().next() {
                notes.push(format!(
                    "for the commit-msg hook, \"{}\" became \"{}\"",
                    subject(&drafted_message),
                    subject(&message)
                ));
            }
            let parents: Vec<&str> = [&*self.tip].into_iter().chain(merged.as_deref()).collect();
            self.tip = self.rewrite(drafted, &tree, &parents, &message)?;
        }
        // A commit that only has a trailer was empty to begin with.
        if dropped > 0 && (self.tip != before || work.trailer.is_none()) {
            let commits = units::count(dropped, "commit");
            notes.push(format!("the hooks refused or emptied {commits}; any changes went in with the next"));
        }
        if let Some(merge) = &work.merge
            && let Some(hooked) = provisional.next()
            && self.commits_after(&before)?.len() > 1
        {
            let tree = self.git.tree_of(&self.tip)?;
            self.tip = self.rewrite(&merge.commit, &tree, &[&before, &self.tip], &self.git.message_of(&hooked)?)?;
        }
        if let Some(trailer) = &work.trailer {
            self.amend(&before, &self.git.tree_of(&self.tip)?, Some(trailer), &work.message)?;
        }
        Ok(notes)
    }

    /// A commit with the author and the time of `drafted`, which it is if nothing else differs.
    pub(super) fn rewrite(&self, drafted: &str, tree: &str, parents: &[&str], message: &str) -> io::Result<String> {
        let format = "--format=%an%n%ae%n%aI%n%T %P%n%B";
        let shown = self.git.run(&["rev-list", "-1", "--no-commit-header", "--encoding=UTF-8", format, drafted])?;
        let mut parts = shown.splitn(4, '\n');
        let author = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"].into_iter().zip(parts.by_ref());
        let git = author.fold(self.git.for_user(), |git, (name, value)| git.with_variable(name, value));
        if parts.next().map(str::trim_end) == Some(format!("{tree} {}\n{message}", parents.join(" ")).trim_end()) {
            return Ok(drafted.to_owned());
        }
        self.write(&git, tree, parents, message)
    }

    /// The record `files`, with the tip's files in place of its own.
    pub fn record_like(&self, files: &str) -> io::Result<String> {
        let head = record::head_of(&self.git, self.run, files)?;
        record::make(&self.git, self.run, &self.git.tree_of(&self.tip)?, &head, &head, "The work, merged")
    }
}

fn subject(message: &str) -> String {
    text::printable(&text::gist(message.lines().next().unwrap_or_default(), 72))
}
