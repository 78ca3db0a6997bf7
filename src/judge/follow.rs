//! What an open pull request calls for: which of its events go back to the agent, and when it needs a person.

use crate::model::work::{RequestEvent, RequestRepair, RetryScope};

/// So many comments go to the agent at a time.
const MOST_COMMENTS: usize = 50;

/// One job of CI, or one status that another service has set on a commit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub name: String,
    pub state: JobState,
}

/// Of several runs of one job, the first in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobState {
    Running,
    Failed,
    Passed,
    /// It was skipped or cancelled, or waits for a person.
    Other,
}

#[derive(Debug, Default, PartialEq)]
pub struct Ci {
    /// The names of the jobs whose failure is the request's own. There are none until all jobs have ended, so that one
    /// repair sees them all.
    pub own_failures: Vec<String>,
    pub failing_on_base: Vec<String>,
    pub is_running: bool,
}

pub fn ci(jobs: &[Job], of_base: &[Job]) -> Ci {
    let mut ci = Ci { is_running: jobs.iter().any(|job| job.state == JobState::Running), ..Ci::default() };
    for failed in jobs.iter().filter(|job| job.state == JobState::Failed) {
        match of_base.iter().find(|job| job.name == failed.name).map(|job| job.state) {
            Some(JobState::Failed) => ci.failing_on_base.push(failed.name.clone()),
            Some(JobState::Running) => ci.is_running = true,
            Some(JobState::Passed | JobState::Other) | None => ci.own_failures.push(failed.name.clone()),
        }
    }
    if ci.is_running {
        ci.own_failures.clear();
    }
    ci
}

#[derive(Debug, PartialEq)]
pub enum Decision<'a> {
    Wait,
    SendBack(Vec<RequestEvent>),
    /// These would go back, but for `--retries`.
    OutOfRetries(Vec<RequestEvent>),
    /// This repair has had the event, and has not settled it.
    Unsettled(&'a RequestRepair, RequestEvent),
}

/// The repairs of a piece of work, as one follower sees them.
pub struct Repairs<'a> {
    pub all: &'a [RequestRepair],
    pub scope: &'a RetryScope,
    pub retries: u32,
}

impl<'a> Repairs<'a> {
    pub fn has_retry(&self) -> bool {
        self.own().count() < self.retries as usize
    }

    fn own(&self) -> impl DoubleEndedIterator<Item = &'a RequestRepair> {
        self.all.iter().filter(|repair| repair.scope == *self.scope)
    }

    /// The repair that has had `event` since the last resume.
    pub fn of(&self, event: &RequestEvent) -> Option<&'a RequestRepair> {
        self.own().rfind(|repair| repair.events.contains(event))
    }

    /// `events` are all that the request has now, less the comments that have a reply.
    pub fn decide(&self, mut events: Vec<RequestEvent>) -> Decision<'a> {
        // Its reply may have been deleted.
        let was_answered = |event: &RequestEvent| self.all.iter().any(|it| it.is_answered && it.events.contains(event));
        events.retain(|event| !(matches!(event, RequestEvent::Comment { .. }) && was_answered(event)));
        let unsettled = events.iter().find_map(|event| Some(Decision::Unsettled(self.of(event)?, event.clone())));
        let (mut comments, mut new): (Vec<RequestEvent>, Vec<RequestEvent>) = events
            .into_iter()
            .filter(|event| self.of(event).is_none())
            .partition(|event| matches!(event, RequestEvent::Comment { .. }));
        comments.truncate(MOST_COMMENTS);
        new.append(&mut comments);
        if new.is_empty() {
            unsettled.unwrap_or(Decision::Wait)
        } else if self.has_retry() {
            Decision::SendBack(new)
        } else {
            Decision::OutOfRetries(new)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(text: &str) -> Vec<Job> {
        let state = |sign| match sign {
            "!" => JobState::Failed,
            "?" => JobState::Running,
            "+" => JobState::Passed,
            _ => JobState::Other,
        };
        text.split_whitespace().map(|word| Job { name: word[..1].into(), state: state(&word[1..]) }).collect()
    }

    #[test]
    fn a_failure_is_the_requests_own_once_all_jobs_have_ended_and_the_base_does_not_share_it() {
        let table = [
            ("a+ b-", "a!", ("", "", false)),
            ("a! b!", "", ("ab", "", false)),
            ("a! b?", "a+", ("", "", true)),
            ("a! b!", "a! b+", ("b", "a", false)),
            ("a! b!", "a?", ("", "", true)),
            ("a!", "a- b?", ("a", "", false)),
        ];
        for (own, base, expected) in table {
            let found = ci(&jobs(own), &jobs(base));
            assert_eq!((&*found.own_failures.concat(), &*found.failing_on_base.concat(), found.is_running), expected);
        }
    }

    #[test]
    fn an_event_goes_back_once_and_a_resume_tries_only_what_has_no_reply() {
        let scope = |resumes| RetryScope { follower: "f".parse().unwrap(), resumes };
        let comment = |id: &str| RequestEvent::Comment { id: id.into() };
        let failure = RequestEvent::Failure { commit: "c".into(), job: "test".into() };
        let repair = |events, is_answered| RequestRepair {
            is_answered,
            ..RequestRepair::new("r".parse().unwrap(), scope(0), events)
        };
        let all = [repair(vec![failure.clone(), comment("1")], true), repair(vec![comment("2")], false)];
        let decide = |resumes, retries, events: &[RequestEvent], expected: Decision| {
            assert_eq!(Repairs { all: &all, scope: &scope(resumes), retries }.decide(events.to_vec()), expected);
        };
        let old = [failure.clone(), comment("1"), comment("2")];
        decide(0, 3, &[comment("1")], Decision::Wait);
        decide(0, 3, &old, Decision::Unsettled(&all[0], failure.clone()));
        decide(0, 3, &[comment("2"), comment("3")], Decision::SendBack(vec![comment("3")]));
        decide(0, 2, &[comment("3")], Decision::OutOfRetries(vec![comment("3")]));
        decide(1, 2, &old, Decision::SendBack(vec![failure, comment("2")]));
    }
}
