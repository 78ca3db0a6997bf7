//! Reads a follower's requests, and chooses the one thing that is due.

use std::collections::HashMap;

use super::state::{Follower, Next};
use crate::forge::{self, RequestState, RequestSummary};
use crate::model::error::{Error, Result};
use crate::model::follow::{Awaited, Poll};
use crate::model::outcome::{Class, Fault, State};
use crate::reconcile::follower;
use crate::store::StoredWork;

/// The address of the request of `work`, unless that is known to be merged.
fn unmerged_request(work: &StoredWork) -> Option<String> {
    let url = work.record.proposal.as_ref()?.url.clone()?;
    work.record.merged.as_ref().is_none_or(|merge| merge.url != url).then_some(url)
}

impl Follower<'_> {
    /// Asks about its own request and those below it, and has the poller watch them from now on.
    pub(super) fn read_requests(&self, last: &mut Option<Poll>) -> Result<HashMap<String, RequestSummary>> {
        let interval = self.attempt.settings.poll_interval();
        let mut poll = Poll {
            own: self.work.record.proposal.as_ref().and_then(|proposal| proposal.url.clone()),
            below: self.below.iter().filter_map(unmerged_request).collect(),
            fingerprint: String::new(),
            failure: None,
            at: runner::now(),
            interval,
            delay: interval,
        };
        let summaries = self.gh.summaries(&poll.addresses().collect::<Vec<_>>())?;
        if let Some(url) = poll.own.as_ref().filter(|url| !summaries.contains_key(*url)) {
            return Err(Error::of_forge(Class::Authentication, format!("GitHub does not show {url} to gh's account"))
                .hint("`gh auth status` checks the login"));
        }
        poll.fingerprint = forge::fingerprint(&poll, &summaries);
        *last = (!summaries.is_empty()).then_some(poll);
        self.attempt.run.set_poll(last.as_ref())?;
        Ok(summaries)
    }

    pub(super) fn act(&self, summaries: &HashMap<String, RequestSummary>, has_pushed: bool) -> Result<Next> {
        for below in &self.below {
            let request = unmerged_request(below).and_then(|url| summaries.get(&url)).map(|summary| &summary.request);
            let Some(request) = request.filter(|request| request.state == RequestState::Merged) else { continue };
            // Its own follower may have a repair to give up first. Until then a squash would look like a conflict.
            let status = below.live_follower().and_then(|follower| follower.status());
            if status.is_some_and(|status| status.goes_on_by_itself()) {
                return Ok(Next::wait(Awaited::Work, format!("the follower of {} to see its merge", request.url)));
            }
            return self.record_merge(below, request);
        }
        let own = self.work.record.proposal.as_ref().and_then(|proposal| summaries.get(proposal.url.as_ref()?));
        let ending = match own.map(|summary| (summary, summary.request.state)) {
            Some((summary, RequestState::Merged)) => self.after_merge(&summary.request, summaries)?,
            Some((summary, RequestState::Closed)) => Some(self.after_close(summary, summaries)?),
            Some((summary, RequestState::Open)) => self.retarget(&summary.request)?,
            None => None,
        };
        if let Some(next) = ending {
            return Ok(next);
        }
        if self.engine.state() == State::Paused {
            return Ok(self.paused());
        }
        match own.filter(|summary| summary.request.state == RequestState::Open) {
            Some(summary) if self.work.record.is_published(&self.ends()) => self.handle_events(summary, has_pushed),
            open => self.publish(open.is_some(), summaries),
        }
    }

    /// For a head that is paused. A repair sends no notice itself, so its cause is passed on.
    fn paused(&self) -> Next {
        let id = self.head.id();
        match self.engine.rest().and_then(|rest| rest.fault()).filter(|_| self.plan().work.repairs.is_some()) {
            Some(fault) => {
                Next::pause(Fault { error: format!("its repair {id} is paused: {}", fault.error), step: None, ..fault })
            }
            None => Next::pause(follower::blocked_by(&self.head, State::Paused)),
        }
    }
}
