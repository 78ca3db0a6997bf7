//! Pushes the head of a follower's work, if that may go out with nobody looking.

use std::collections::HashMap;

use super::state::{Follower, Next};
use crate::forge::{RequestState, RequestSummary};
use crate::model::error::Result;
use crate::model::follow::Awaited;
use crate::model::hooks::CommitOptions;
use crate::model::outcome::{Fault, Reason, State};
use crate::model::span;
use crate::ops::deliver::land::prepared;
use crate::ops::deliver::pull_request::Options;
use crate::ops::deliver::pull_request::refusal::Refusal;
use crate::reconcile::follower;
use crate::store::{Standing, StoredWork};

impl Follower<'_> {
    pub(super) fn publish(&self, is_open: bool, summaries: &HashMap<String, RequestSummary>) -> Result<Next> {
        let follow = self.attempt.follow;
        let proposal = self.work.record.proposal.as_ref();
        let was_published = proposal.and_then(|it| it.published()).is_some_and(|it| it.ends == self.ends());
        let is_chosen = follow.named.as_ref() == Some(self.head.id()) || was_published;
        let is_draft = follow.draft && is_chosen;
        let state = self.engine.state();
        if state != State::Complete && !is_draft {
            return Ok(Next::pause(follower::blocked_by(&self.head, state)));
        }
        if !is_chosen && let Some(next) = self.hold_for_review()? {
            return Ok(next);
        }
        if !is_open && let Some(next) = self.await_below(is_chosen, summaries)? {
            return Ok(next);
        }
        let is_first = proposal.is_none_or(|proposal| proposal.url.is_none() && proposal.earlier.is_none());
        let (branch, onto) = if is_first { (follow.branch.clone(), follow.onto.clone()) } else { (None, None) };
        let sent = self.repairs_sent();
        let has_retry = self.repairs(&sent).has_retry() && self.engine.author().is_some();
        let commits = CommitOptions { message: self.message()?, ..follow.commits.clone() };
        let options = Options {
            draft: is_draft,
            opens_as_draft: follow.draft,
            branch,
            onto,
            head: None,
            base_merge: None,
            landing: prepared::Options { commits, retries: u32::from(has_retry), on_start: None },
        };
        match self.propose(&options) {
            Err(Refusal { conflict: Some(conflict), .. }) if has_retry => self.send_conflict_back(*conflict),
            outcome => outcome.map_err(|refusal| refusal.error),
        }
    }

    /// Present while the work that it is stacked on has no request for its own to go on.
    fn await_below(&self, is_chosen: bool, summaries: &HashMap<String, RequestSummary>) -> Result<Option<Next>> {
        let stacked_on = &self.plan().work.stacked_on;
        let is_unmerged = |below: &&StoredWork| {
            stacked_on.contains(&below.id) && !matches!(below.standing(None), Standing::Merged(_))
        };
        for below in self.below.iter().filter(is_unmerged) {
            let id = &below.id;
            let request = below.record.proposal.as_ref().and_then(|proposal| summaries.get(proposal.url.as_ref()?));
            let head = below.head_run().map(|head| head.load()).transpose()?;
            let is_current = head.is_some_and(|head| below.record.is_published(&span::ends(&head.complete_units())));
            return Ok(match request.map(|it| &it.request).filter(|it| is_current && it.state == RequestState::Open) {
                // A request has only one base, and would otherwise show the changes of the others as its own.
                Some(open) if stacked_on.len() > 1 => {
                    Some(Next::wait(Awaited::Reviewer, format!("the merge of {}", open.url)))
                }
                Some(_) => None,
                None if below.live_follower().is_some() => {
                    Some(Next::wait(Awaited::Work, format!("the pull request of {id}, which it is stacked on")))
                }
                None if is_chosen => continue,
                None => Some(Next::pause(Fault::new(
                    Reason::Dependency,
                    format!(
                        "it is stacked on the work of {id}, which no open request has; `cohort pr {id}` proposes that, and `cohort pr {}` both as one",
                        self.head.id()
                    ),
                ))),
            });
        }
        Ok(None)
    }
}
