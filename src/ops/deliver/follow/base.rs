//! Keeps a request's branch mergeable with its base. No push is forced, so that is by a merge, and never by a rebase.

use super::state::{Follower, Next};
use crate::forge::PullRequest;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::hooks::CommitOptions;
use crate::model::span::Change;
use crate::model::work::{Merge, Proposal};
use crate::ops::deliver::land::prepared;
use crate::ops::deliver::pull_request::{Options, merged};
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
        let start = self.work.record.proposal.as_ref().and_then(|proposal| proposal.start.as_ref());
        for (below, merge) in self.merges_lacking(&tips.own)? {
            if !git.is_ancestor(&merge.commit, &tips.base)? {
                continue;
            }
            // The branch below may have been rebased, and then only an older commit of it is in this one.
            let pushed = below.record.proposal.as_ref().and_then(|proposal| proposal.commit.as_ref());
            for commit in [&merge.head].into_iter().chain(pushed).chain(start) {
                if let Some(last) = git.merge_base(commit, &tips.own)
                    && !git.is_ancestor(&last, &tips.base)?
                {
                    return self.with_shared(last, tips).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// Present if the request goes into the branch of the work below, and somebody has rewritten that. It is the commit of
    /// that branch which this one was made on.
    pub(super) fn rewritten_below(&self, shared: &str) -> Result<Option<String>> {
        let Some(Proposal { base, start: Some(start), .. }) = &self.work.record.proposal else { return Ok(None) };
        let is_stacked = merged::work_with_branch(self.context, self.plan(), base.as_ref()).is_some();
        Ok((is_stacked && start != shared && self.git()?.is_ancestor(shared, start)?).then(|| start.clone()))
    }

    /// The commit `last`, with what the branch has merged in of its base since. Otherwise that would count as the
    /// branch's own, and come back if the base has reverted it.
    fn with_shared(&self, last: String, tips: &Tips) -> Result<String> {
        let shared = self.shared(&tips.base, &tips.own)?;
        let merged_in = Change { from: self.shared(&shared, &last)?, to: shared, files: 0 };
        if merged_in.from == merged_in.to {
            return Ok(last);
        }
        let line = self.line_at(&last)?;
        let both = line.combine(&[merged_in], None)?;
        Ok(if both.conflicts.is_empty() { line.between(&both.tree, &tips.base)?.from } else { last })
    }

    /// A line of the head's, at `tip`.
    pub(super) fn line_at(&self, tip: &str) -> Result<Line<'_>> {
        let plan = self.plan();
        Ok(Line::begin(self.git()?, plan.recorded_as(), tip)?.for_backlog(plan.task_file()))
    }

    /// Pushes a merge of what the base has gained `since` that commit, if that has no conflict and passes the checks.
    pub(super) fn merge_base_in(&self, request: &PullRequest, tips: &Tips, since: String) -> Result<BaseMerge> {
        let change = Change { from: since, to: tips.base.clone(), files: 0 };
        let files = self.line_at(&tips.own)?.combine(std::slice::from_ref(&change), self.plan().locator())?;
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
