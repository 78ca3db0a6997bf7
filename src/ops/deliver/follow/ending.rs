//! What a follower does when its request, or one below it, has been merged or closed.

use std::collections::HashMap;
use std::slice;

use runner::crash;

use super::state::{Follower, Next};
use crate::forge::{PullRequest, RequestState, RequestSummary};
use crate::model::error::Result;
use crate::model::follow::{Awaited, FollowResult};
use crate::model::outcome::{Fault, Reason};
use crate::model::span;
use crate::model::work::{Merge, Role, WorkRecord};
use crate::ops::control;
use crate::ops::deliver::pull_request::merged;
use crate::store::StoredWork;
use crate::worktree;

impl Follower<'_> {
    /// For the merged `request` of `work`, which is its own or one below.
    pub(super) fn record_merge(&self, work: &StoredWork, request: &PullRequest) -> Result<Next> {
        let Some(merge) = merged::merge_of(self.context, work, request)? else { return Ok(Next::Again) };
        let notes = merged::fetch_and_record(self.context, work, merge, &self.git()?, &self.destination()?)?;
        notes.iter().for_each(|note| self.log(note));
        Ok(Next::Again)
    }

    /// `None` if a person has gone on with the work, which then needs a new request.
    pub(super) fn after_merge(
        &self,
        request: &PullRequest,
        all: &HashMap<String, RequestSummary>,
    ) -> Result<Option<Next>> {
        let known = merged::merge_of(self.context, &self.work, request)?;
        // Any repair that begins once the merge is recorded is for the next request.
        let is_news = self.work.record.merged.as_ref().is_none_or(|merge| merge.url != request.url);
        if is_news && known.as_ref().is_some_and(|merge| merge.run.is_none()) && self.give_up_repair()? {
            return Ok(Some(Next::Again));
        }
        let Some(merge) = known.filter(|merge| Some(merge) == self.work.record.merged.as_ref()) else {
            return self.record_merge(&self.work, request).map(Some);
        };
        let below = merged::work_with_branch(self.context, self.plan(), merge.base.as_ref());
        let (Some(below), true) = (below, self.work.record.is_published(&self.ends())) else { return Ok(None) };
        let Some(last) = below.record.merged.clone().filter(|last| last.run.is_some()) else {
            return Ok(Some(self.await_merge_below(&merge, &below, all)));
        };
        let git = self.git()?;
        let spans = span::all(&self.engine.complete_units());
        if git.is_ancestor(&merge.commit, &last.head)?
            || worktree::has_whole(&git, &last.commit, &spans).unwrap_or(false)
        {
            let merge = Merge { base: last.base, commit: last.commit, run: Some(self.head.id().clone()), ..merge };
            merged::record(self.context, &self.work, merge)?;
            return Ok(Some(Next::Again));
        }
        self.start_over(request, last.base).map(Some)
    }

    /// For work that is merged into the branch of the unmerged work `below`.
    fn await_merge_below(&self, merge: &Merge, below: &StoredWork, all: &HashMap<String, RequestSummary>) -> Next {
        let Merge { url, base, .. } = merge;
        let base = base.as_deref().unwrap_or_default();
        let its_request = below.record.proposal.as_ref().and_then(|proposal| all.get(proposal.url.as_ref()?));
        if its_request.is_none_or(|its| its.request.state != RequestState::Closed) {
            return Next::wait(Awaited::Reviewer, format!("the merge of {base}, into which {url} is merged"));
        }
        let id = self.head.id();
        let error = format!(
            "{url} is merged into {base}, whose own request is closed; reopen that, or propose this work by itself with \
             `cohort pr {id} --branch NAME`"
        );
        Next::pause(Fault::new(Reason::Dependency, error))
    }

    /// A repair that was not pushed in time is for a request that is over. Returns whether there was one.
    fn give_up_repair(&self) -> Result<bool> {
        let is_open =
            |head: &usize| self.work.record.runs[*head].role == Role::Repair && !self.work.record.runs[*head].has_stood;
        let Some(head) = self.work.head().filter(is_open).filter(|head| !self.work.record.runs[*head].rejected) else {
            return Ok(false);
        };
        self.log(format!("the request was merged without the repair {}", self.head.id()));
        if !self.engine.state().has_ended() {
            control::cancel(self.context, slice::from_ref(&self.head), false)?;
        }
        self.update_work(|record| {
            if record.position(self.head.id()) == Some(head) {
                record.reject_repairs(head);
            }
        })?;
        Ok(true)
    }

    pub(super) fn after_close(&self, summary: &RequestSummary, all: &HashMap<String, RequestSummary>) -> Result<Next> {
        let request = &summary.request;
        let url = &request.url;
        // GitHub may close a request when the branch that it goes into is deleted, as after that one's own merge.
        let below = merged::work_with_branch(self.context, self.plan(), request.base_ref_name.as_ref());
        if let Some(below) = below
            && summary.base_commit().is_none()
        {
            if let Some(merge) = below.record.merged {
                return self.start_over(request, merge.base);
            }
            let its_request = below.record.proposal.and_then(|proposal| all.get(&proposal.url?));
            if let Some(its) = its_request.filter(|its| its.request.state == RequestState::Merged) {
                return self.record_merge(&self.context.home.work(&below.id)?, &its.request);
            }
        }
        let branch = self.work.record.proposal.as_ref().map(|proposal| &*proposal.branch).unwrap_or_default();
        let id = self.attempt.run.id();
        let (reason, what) = match summary.base_commit() {
            _ if !summary.has_branch() => {
                (Reason::BranchDeleted, format!("{url} is closed, and its branch {branch} is deleted"))
            }
            None => (Reason::BranchDeleted, format!("{url} is closed, and its base is deleted")),
            Some(_) => (Reason::Closed, format!("{url} was closed")),
        };
        self.update_work(|record| record.note_closed(what.clone()))?;
        let error =
            format!("{what}; the work is on your branch {branch}, and `cohort resume {id}` goes on if it is reopened");
        Ok(Next::Result(FollowResult::Failed(Fault::new(reason, error))))
    }

    /// Has the branch get a new request, into `base`.
    fn start_over(&self, request: &PullRequest, base: Option<String>) -> Result<Next> {
        self.log(format!("{} leads nowhere any more, so its branch gets a new request", request.url));
        self.update_work(|record| {
            record.merged.take_if(|merge| merge.url == request.url);
            if let Some(proposal) = &mut record.proposal {
                proposal.earlier = proposal.published();
                proposal.is_published = false;
                proposal.url = None;
                proposal.base = base;
            }
        })?;
        Ok(Next::Again)
    }

    /// Has an open `request` go where the one below it has gone. `None` if there is nothing to do.
    pub(super) fn retarget(&self, request: &PullRequest) -> Result<Option<Next>> {
        let below = merged::work_with_branch(self.context, self.plan(), request.base_ref_name.as_ref());
        let merge = below
            .and_then(|below| below.record.merged)
            .filter(|merge| Some(&merge.branch) == request.base_ref_name.as_ref());
        if let Some(base) = merge.and_then(|merge| merge.base) {
            crash::around("follow.retarget", || self.gh.set_base(request, &base))?;
            self.log(format!("{} goes into {base} now", request.url));
            return Ok(Some(Next::Again));
        }
        let mut record = self.work.record.clone();
        let bring_up_to_date = |record: &mut WorkRecord| {
            record.note_open();
            if let Some(proposal) = &mut record.proposal {
                proposal.base.clone_from(&request.base_ref_name);
                let is_ours = !proposal.is_published || proposal.commit.as_ref() == Some(&request.head_ref_oid);
                proposal.unchecked_tip = (!is_ours).then(|| request.head_ref_oid.clone());
            }
        };
        bring_up_to_date(&mut record);
        if record == self.work.record {
            return Ok(None);
        }
        self.update_work(bring_up_to_date).map(|()| Some(Next::Again))
    }
}
