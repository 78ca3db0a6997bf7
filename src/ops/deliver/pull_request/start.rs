//! Where the branch of a new request starts, if not where its work did: after a merge, or on the request below it.

use super::destination::Destination;
use super::merged;
use crate::forge::{Gh, PullRequest, RequestState};
use crate::model::error::{Error, Result};
use crate::model::plan::Plan;
use crate::model::span::{self, Change};
use crate::model::work::{Ends, Proposal};
use crate::ops::Context;
use crate::store::Standing;

#[derive(Default)]
pub struct Start {
    pub commit: String,
    /// The branch that the request goes into.
    pub base: Option<String>,
    /// Those of the work's states that `commit` has.
    pub merged_ends: Ends,
    /// What hooks did to that part of the work, or to the work below.
    pub hook_edits: Vec<Change>,
}

pub struct StartFinder<'a> {
    pub context: &'a Context,
    pub gh: &'a Gh<'a>,
    pub destination: &'a Destination<'a>,
    pub plan: &'a Plan,
    pub onto: Option<&'a String>,
}

/// The request that `proposal` was opened as, whatever has become of it.
pub fn request_of(gh: &Gh, proposal: &Proposal) -> Result<Option<PullRequest>> {
    let Some(url) = &proposal.url else { return Ok(None) };
    Ok(gh.list(&proposal.branch)?.into_iter().find(|request| request.url == *url))
}

impl StartFinder<'_> {
    /// On `base` as it is now, which has the work of `proposal` up to `merged_ends` in whatever form.
    pub fn after_merge(&self, proposal: &Proposal, base: Option<&String>, mut merged_ends: Ends) -> Result<Start> {
        let below = merged::work_with_branch(self.context, self.plan, base).and_then(|work| work.record.proposal);
        let below = below.map(|below| request_of(self.gh, &below)).transpose()?.flatten();
        let mut base = base.filter(|base| self.destination.has_base(base)).cloned();
        // The branch below leads nowhere any more, and may have been merged before this was merged into it.
        let goes_elsewhere = self.onto.is_some_and(|onto| Some(onto) != base.as_ref());
        if below.is_some_and(|request| request.state != RequestState::Open || goes_elsewhere) {
            base = None;
            merged_ends.clear();
        }
        let unknown = || Error::new("a part of it is merged, and its base is not known").hint("name that with --onto");
        let base = self.onto.cloned().or(base).or_else(|| self.destination.usual_base()).ok_or_else(unknown)?;
        let commit = self.destination.tip_of_base(&base)?;
        Ok(Start { commit, base: Some(base), merged_ends, hook_edits: proposal.hook_edits.clone() })
    }

    /// Present if all the work that it is stacked on is known to be merged, even if that has been removed since.
    fn after_all_merges(&self) -> Result<Option<Start>> {
        let mut hook_edits = Vec::new();
        let mut base = None;
        for id in &self.plan.work.stacked_on {
            let Ok(below) = self.context.home.work(id) else { return Ok(None) };
            let Standing::Merged(merge) = below.standing(None) else { return Ok(None) };
            hook_edits.extend(below.record.proposal.into_iter().flat_map(|proposal| proposal.hook_edits));
            base = merge.base.filter(|base| self.destination.has_base(base));
        }
        let Some(base) = base.map(|base| self.onto.cloned().unwrap_or(base)) else { return Ok(None) };
        Ok(Some(Start {
            commit: self.destination.tip_of_base(&base)?,
            base: Some(base),
            hook_edits,
            ..Start::default()
        }))
    }

    /// Present if the work is stacked on merged work, or on one piece of work that has an open request.
    pub fn on_request_below(&self) -> Result<Option<Start>> {
        if let Some(start) = self.after_all_merges()? {
            return Ok(Some(start));
        }
        let [id] = &self.plan.work.stacked_on[..] else { return Ok(None) };
        let Ok(below) = self.context.home.work(id) else { return Ok(None) };
        let Some(proposal) = &below.record.proposal else { return Ok(None) };
        let Some(url) = &proposal.url else { return Ok(None) };
        let request = request_of(self.gh, proposal)?.unwrap_or_default();
        if request.state == RequestState::Closed {
            return Ok(None);
        }
        let head = below.head_run().and_then(|head| head.load().ok()).map(|it| span::ends(&it.complete_units()));
        let began_on = self.plan.work.below.iter().rfind(|run| run.work == *id).map(|run| &run.ends);
        if !proposal.is_published || ![began_on, head.as_ref()].contains(&Some(&proposal.ends)) {
            return Err(Error::new(format!("nothing was pushed: it is stacked on changes that {url} lacks"))
                .hint(format!("`cohort pr {id}` proposes those")));
        }
        if request.state == RequestState::Merged {
            return self.after_merge(proposal, request.base_ref_name.as_ref(), Ends::new()).map(Some);
        }
        let Some(commit) = self.destination.remote.tip(&proposal.branch)? else { return Ok(None) };
        // A request cannot go into the branch of a fork.
        let base =
            if self.destination.fork_owner.is_some() { request.base_ref_name } else { Some(proposal.branch.clone()) };
        Ok(Some(Start { commit, base, hook_edits: proposal.hook_edits.clone(), ..Start::default() }))
    }
}
