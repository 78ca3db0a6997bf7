//! Keeps a request's branch mergeable with its base. No push is forced, so that is by a merge, and never by a rebase.

use super::state::{Follower, Next};
use crate::forge::PullRequest;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::hooks::CommitOptions;
use crate::model::span::Change;
use crate::model::work::Merge;
use crate::ops::deliver::land::prepared;
use crate::ops::deliver::pull_request::Options;
use crate::store::StoredWork;
use crate::worktree::branch::{Combined, Line};

/// The commits that a request's branch and its base are at, both fetched.
pub struct Tips {
    pub own: String,
    pub base: String,
}

/// The branch merged with its base, which takes its agent.
pub struct Unmergeable {
    pub files: Combined,
    /// If they have no conflict, how a check has failed on them.
    pub failure: Option<String>,
}

pub enum BaseMerge {
    Done(Next),
    Unmergeable(Unmergeable),
}

impl Follower<'_> {
    /// `None` while what GitHub says of the request is behind its branch.
    pub(super) fn tips(&self, request: &PullRequest) -> Result<Option<Tips>> {
        let destination = self.destination()?;
        let branch = self.work.record.proposal.as_ref().map(|proposal| &*proposal.branch).unwrap_or_default();
        let own = destination.remote.tip(branch)?.filter(|tip| *tip == request.head_ref_oid);
        let Some((own, base)) = own.zip(request.base_ref_name.as_ref()) else { return Ok(None) };
        Ok(Some(Tips { own, base: destination.tip_of_base(base)? }))
    }

    pub(super) fn shared(&self, base: &str, tip: &str) -> Result<String> {
        self.git()?
            .merge_base(base, tip)
            .ok_or_else(|| Error::new("the request's branch has no commit in common with its base"))
    }

    /// The merged work below it, from the top down, whose merge the commit `tip` is not known to have.
    pub(super) fn merges_lacking(&self, tip: &str) -> Result<Vec<(&StoredWork, &Merge)>> {
        let git = self.git()?;
        let merged = self.below.iter().rev().filter_map(|below| Some((below, below.record.merged.as_ref()?)));
        Ok(merged.filter(|(_, merge)| !git.is_ancestor(&merge.commit, tip).unwrap_or(false)).collect())
    }

    /// Present if the work below was squashed or rebased into the base. The branch then still has that work's own
    /// commits, and shows their changes as its own, until the base is merged as a change from the last of those.
    pub(super) fn squashed_below(&self, tips: &Tips) -> Result<Option<String>> {
        let git = self.git()?;
        for (below, merge) in self.merges_lacking(&tips.own)? {
            let pushed = below.record.proposal.as_ref().and_then(|proposal| proposal.commit.as_ref());
            let last = [&merge.head].into_iter().chain(pushed).find_map(|commit| git.merge_base(commit, &tips.own));
            if let Some(last) = last
                && git.is_ancestor(&merge.commit, &tips.base)?
                && !git.is_ancestor(&last, &tips.base)?
            {
                return Ok(Some(last));
            }
        }
        Ok(None)
    }

    /// A line of the head's, at `tip`.
    pub(super) fn line_at(&self, tip: &str) -> Result<Line<'_>> {
        let plan = self.plan();
        Ok(Line::begin(self.git()?, plan.recorded_as(), tip)?.for_backlog(plan.task_file()))
    }

    /// Pushes a merge of what the base has gained `since` that commit, if that has no conflict and passes the checks.
    pub(super) fn merge_base_in(&self, request: &PullRequest, tips: &Tips, since: String) -> Result<BaseMerge> {
        let change = Change { from: since, to: tips.base.clone(), files: 0 };
        let files = self.line_at(&tips.own)?.combine(std::slice::from_ref(&change))?;
        if !files.conflicts.is_empty() {
            return Ok(BaseMerge::Unmergeable(Unmergeable { files, failure: None }));
        }
        let base = request.base_ref_name.as_deref().unwrap_or("its base");
        let message = Some(self.message_with(&format!("This merges {base} into the branch."))?);
        let commits = CommitOptions { message, ..self.attempt.follow.commits.clone() };
        let landing = prepared::Options { commits, ..Default::default() };
        match self.propose(&Options { base_merge: Some(change), landing, ..Options::default() }).map_err(|it| it.error)
        {
            Ok(next) => Ok(BaseMerge::Done(next)),
            Err(Error { kind: ErrorKind::CheckFailed, message, .. }) => {
                Ok(BaseMerge::Unmergeable(Unmergeable { files, failure: Some(message) }))
            }
            Err(error) => Err(error),
        }
    }
}
