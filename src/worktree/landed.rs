//! Whether a branch still has a landing, after people have amended, rebased, reverted or reset its commits.

use std::io;

use super::git::Git;
use super::tasks;
use super::trailers::{Commit, commits_with};
use crate::backlog::{self, Ticked};
use crate::model::tick::DueTick;
use crate::model::trailer::TASK_TRAILER;
use crate::model::work::Landed;

/// How `git revert` starts the body of its message.
const REVERTS: &str = "This reverts commit ";

/// The commit `tip` of the branch `name`.
#[derive(Clone, Copy)]
pub struct Branch<'a> {
    pub git: &'a Git<'a>,
    pub name: Option<&'a str>,
    pub tip: &'a str,
}

impl Branch<'_> {
    /// The commit that stands for `landed` here. If only the task's tick says that it is here, that is the tip.
    pub fn find(&self, landed: &Landed) -> io::Result<Option<String>> {
        if self.git.is_ancestor(&landed.commit, self.tip)? {
            return Ok(Some(landed.commit.clone()));
        }
        if let Some(commit) = self.with_trailer_of(&landed.commit)? {
            return Ok(Some(commit));
        }
        Ok(self.has_tick(landed)?.then(|| self.tip.to_owned()))
    }

    /// Whether other work can build on it: it is here, and has not been reverted.
    pub fn has_in_effect(&self, landed: &Landed) -> io::Result<bool> {
        let Some(commit) = self.find(landed)? else { return Ok(false) };
        let reverts = Reverts::within(self.git, &format!("{commit}..{}", self.tip))?;
        let Some(revert) = reverts.of(&commit).or(reverts.of(&landed.commit)) else { return Ok(true) };
        // A person may have done the task by hand since.
        Ok(self.has_tick(landed)? && !Branch { tip: revert, ..*self }.has_tick(landed)?)
    }

    /// To amend or rebase a commit gives it another id, and mostly keeps its message.
    fn with_trailer_of(&self, commit: &str) -> io::Result<Option<String>> {
        if self.git.resolve(&format!("{commit}^{{commit}}"))?.is_none() {
            return Ok(None);
        }
        let format = format!("--format=%(trailers:key=Cohort-Run,key={TASK_TRAILER})");
        let trailers = self.git.run(&["log", "-1", "--no-show-signature", &format, commit])?;
        let Some(trailer) = trailers.lines().next() else { return Ok(None) };
        let mut commits = commits_with(self.git, trailer, &[self.tip, "--not", commit])?.into_iter();
        Ok(commits.find(|it| it.message.lines().any(|line| line.trim() == trailer)).map(|it| it.id))
    }

    /// Whether the backlog here has its task as done. That says nothing of work which is still on another branch, whereas
    /// one that has been deleted was squashed into this one.
    fn has_tick(&self, landed: &Landed) -> io::Result<bool> {
        let Some(DueTick { path: Some(path), locator, .. }) = &landed.tick else { return Ok(false) };
        if landed.branch.as_deref() != self.name && self.git.is_on_a_branch(&landed.commit)? {
            return Ok(false);
        }
        let text = tasks::read(self.git, self.tip, path)?;
        Ok(text.is_some_and(|text| matches!(backlog::tick(&text, locator), Ok(Ticked::AlreadyDone { .. }))))
    }
}

/// The reverts among some commits, less those that are reverted in their turn.
#[derive(Default)]
pub struct Reverts(Vec<Revert>);

struct Revert {
    commit: String,
    /// The id of the commit that it reverts, or the start of that.
    target: String,
}

impl Reverts {
    pub fn within(git: &Git, range: &str) -> io::Result<Reverts> {
        const SHORTEST_ID: usize = 7;
        let mut reverts = Reverts::default();
        for Commit { id, message } in commits_with(git, REVERTS, &[range])? {
            if reverts.of(&id).is_some() {
                continue;
            }
            let named = message.lines().filter_map(|line| line.strip_prefix(REVERTS)?.split(['.', ',', ' ']).next());
            let named = named.filter(|target| target.len() >= SHORTEST_ID);
            reverts.0.extend(named.map(|target| Revert { commit: id.clone(), target: target.into() }));
        }
        Ok(reverts)
    }

    /// The commit that reverts `commit`.
    pub fn of(&self, commit: &str) -> Option<&str> {
        self.0.iter().find(|revert| commit.starts_with(&revert.target)).map(|revert| revert.commit.as_str())
    }
}
