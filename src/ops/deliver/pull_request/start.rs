//! Where the branch of a new request starts, if not where its work did: after a merge, or on the request below it.

use super::destination::Destination;
use crate::forge::{Gh, PullRequest, RequestState};
use crate::model::error::{Error, Result};
use crate::model::plan::Plan;
use crate::model::span;
use crate::model::work::Proposal;
use crate::ops::Context;

pub struct Start {
    pub commit: String,
    /// The branch that the request goes into.
    pub base: Option<String>,
    /// The git tree of the work as far as `commit` has it. Without one, it has none of the work's own changes.
    pub merged_tree: Option<String>,
}

/// The request that `proposal` was opened as, whatever has become of it.
pub fn request_of(gh: &Gh, proposal: &Proposal) -> Result<Option<PullRequest>> {
    let Some(url) = &proposal.url else { return Ok(None) };
    Ok(gh.list(&proposal.branch)?.into_iter().find(|request| request.url == *url))
}

/// On the base as it is now, which has the changes of the `merged` request in whatever form.
pub fn after_merge(destination: &Destination, merged: &PullRequest, onto: Option<&String>) -> Result<Start> {
    let own = merged.base_ref_name.clone().filter(|base| destination.has_base(base));
    let base = onto.cloned().or(own).or_else(|| destination.usual_base());
    let base = base.ok_or_else(|| {
        Error::new("a part of it is merged, and its base is not known").hint("name the base with --onto")
    })?;
    Ok(Start { commit: destination.tip_of_base(&base)?, base: Some(base), merged_tree: None })
}

/// Present if the work of `plan` is stacked on one piece of work, and that has a request which is open or merged.
pub fn on_request_below(
    context: &Context,
    gh: &Gh,
    destination: &Destination,
    plan: &Plan,
    onto: Option<&String>,
) -> Result<Option<Start>> {
    let [id] = &plan.work.stacked_on[..] else { return Ok(None) };
    let Ok(below) = context.home.work(id) else { return Ok(None) };
    let Some(proposal) = &below.record.proposal else { return Ok(None) };
    let request = request_of(gh, proposal)?.filter(|request| request.state != RequestState::Closed);
    let Some(request) = request else { return Ok(None) };

    let head = below.head_run().and_then(|head| head.load().ok()).map(|engine| span::ends(&engine.complete_units()));
    let began_on = plan.work.below.iter().rfind(|run| run.work == *id).map(|run| &run.ends);
    if !proposal.is_published || ![began_on, head.as_ref()].contains(&Some(&proposal.ends)) {
        return Err(Error::new(format!("nothing was pushed: it is stacked on changes that {} lacks", request.url))
            .hint(format!("`cohort pr {id}` proposes those")));
    }
    if request.state == RequestState::Merged {
        return after_merge(destination, &request, onto).map(Some);
    }
    let Some(commit) = destination.remote.tip(&proposal.branch)? else { return Ok(None) };
    // A request cannot go into the branch of a fork.
    let base = if destination.fork_owner.is_some() { request.base_ref_name } else { Some(proposal.branch.clone()) };
    Ok(Some(Start { commit, base, merged_tree: None }))
}
