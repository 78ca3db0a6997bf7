//! Looks at an open request that has all of its work, and sends what has happened to it back to the agent.

use super::base::{BaseMerge, Tips, Unmergeable};
use super::prompt;
use super::repair::OnBranch;
use super::state::{Follower, Next};
use crate::forge::{Access, CiJob, Comment, PullRequest, RequestSummary};
use crate::judge::follow::{self, Ci, Decision, Job};
use crate::model::error::Result;
use crate::model::follow::Awaited;
use crate::model::outcome::{Reason, State};
use crate::model::work::{RequestEvent, RequestRepair};
use crate::model::{text, units};

/// The agent is shown the logs of so many failed jobs, and the names of the rest.
const MOST_LOGS: usize = 5;

/// All that a request has for its agent.
struct Findings {
    jobs: Vec<CiJob>,
    ci: Ci,
    comments: Vec<Comment>,
    unmergeable: Option<Unmergeable>,
}

impl Follower<'_> {
    pub(super) fn handle_events(&self, summary: &RequestSummary, has_pushed: bool) -> Result<Next> {
        let request = &summary.request;
        let mut access = Access::of_request(&self.gh, summary, &self.attempt.settings.bots)?;
        let unanswered = self.gh.comments(summary, &mut access)?;
        let sent = self.repairs_sent();
        if self.reply_for_any(request, &sent, &unanswered)? {
            return Ok(Next::Again);
        }
        let mut comments = Vec::new();
        for comment in unanswered.into_iter().filter(|comment| !comment.is_settled) {
            if comment.is_obeyed(&mut access)? {
                comments.push(comment);
            } else {
                self.log(format!("passed over {}: {} is not known to have write access", comment.url, comment.author));
            }
        }
        let (jobs, ci) = self.read_ci(summary)?;
        let commit = &request.head_ref_oid;
        let failure = |job: &String| RequestEvent::Failure { commit: commit.clone(), job: job.clone() };
        let mut events: Vec<RequestEvent> = ci.own_failures.iter().map(failure).collect();
        let base_was_at_fault = events.iter().any(|event| self.work.record.following.failed_on_base.contains(event));
        self.note_failing_on_base(commit, ci.failing_on_base.iter().map(failure))?;
        events.extend(comments.iter().map(|comment| RequestEvent::Comment { id: comment.id.clone() }));
        if events.is_empty() && !summary.is_conflicting() && self.merges_lacking(commit)?.is_empty() {
            return Ok(awaited(summary, &ci, has_pushed));
        }

        let Some(tips) = self.tips(request)? else {
            return Ok(Next::wait(Awaited::Forge, format!("GitHub to show the last push to {}", request.url)));
        };
        let repairs = self.repairs(&sent);
        let mut findings = Findings { jobs, ci, comments, unmergeable: None };
        // A job that failed for a fault of the base runs again once the branch has the base's fix.
        if let Some(since) = self.due_base_merge(&tips, summary.is_conflicting() || base_was_at_fault)? {
            let conflict = RequestEvent::Conflict { commit: commit.clone() };
            if repairs.of(&conflict).is_none() {
                match self.merge_base_in(request, &tips, since)? {
                    BaseMerge::Done(next) => return Ok(next),
                    BaseMerge::Unmergeable(unmergeable) => findings.unmergeable = Some(unmergeable),
                }
            }
            events.insert(0, conflict);
        }
        Ok(match repairs.decide(events) {
            Decision::Wait => awaited(summary, &findings.ci, has_pushed),
            Decision::Unsettled(repair, event) => self.unsettled(request, repair, &event),
            Decision::OutOfRetries(events) => {
                let times = units::count(u64::from(self.attempt.follow.retries), "time");
                let error =
                    format!("{} has {}, and it has gone back to its agent {times}", request.url, describe(&events));
                self.needs_user(Reason::Retries, error)
            }
            Decision::SendBack(events) if self.engine.author().is_none() => {
                let error =
                    format!("{} has {}, and no agent with a conversation wrote it", request.url, describe(&events));
                self.needs_user(Reason::Repair, error)
            }
            Decision::SendBack(events) => self.send_events(request, tips, events, findings)?,
        })
    }

    fn read_ci(&self, summary: &RequestSummary) -> Result<(Vec<CiJob>, Ci)> {
        if !summary.has_ci() || summary.has_passed_ci() {
            return Ok(Default::default());
        }
        let request = &summary.request;
        let states = |jobs: &[CiJob]| jobs.iter().map(|it| it.job.clone()).collect::<Vec<Job>>();
        let jobs = self.gh.jobs(request, &request.head_ref_oid)?;
        let mut ci = follow::ci(&states(&jobs), &[]);
        if !ci.own_failures.is_empty()
            && let Some(base) = summary.base_commit()
        {
            ci = follow::ci(&states(&jobs), &states(&self.gh.jobs(request, base)?));
        }
        Ok((jobs, ci))
    }

    fn note_failing_on_base(&self, commit: &str, failures: impl Iterator<Item = RequestEvent>) -> Result<()> {
        let known = &self.work.record.following.failed_on_base;
        let mut all = known.clone();
        all.retain(|event| matches!(event, RequestEvent::Failure { commit: its, .. } if its == commit));
        all.extend(failures.filter(|failure| !known.contains(failure)));
        if all == *known { Ok(()) } else { self.update_work(|record| record.following.failed_on_base = all) }
    }

    /// The commit since which the base's changes are to be merged in, if they are. A squash below always calls for
    /// that, and `is_wanted` stands for the other causes.
    fn due_base_merge(&self, tips: &Tips, is_wanted: bool) -> Result<Option<String>> {
        if let Some(since) = self.squashed_below(tips)? {
            return Ok(Some(since));
        }
        let shared = self.shared(&tips.base, &tips.own)?;
        if !is_wanted || shared == tips.base {
            return Ok(None);
        }
        Ok(self.rewritten_below(&shared)?.or(Some(shared)))
    }

    fn unsettled(&self, request: &PullRequest, repair: &RequestRepair, event: &RequestEvent) -> Next {
        let id = &repair.run;
        let status = self.context.home.run(id).status().filter(|status| status.state != State::Complete);
        let why = match status.and_then(|status| status.cause.error) {
            Some(error) => format!("did not complete: {error}"),
            None if repair.is_answered => {
                format!("changed nothing that settles it, and `cohort result {id}` may say why")
            }
            None => "did not pass its checks".to_owned(),
        };
        let what = describe(std::slice::from_ref(event));
        self.needs_user(Reason::Repair, format!("{} has {what}, and its repair {id} {why}", request.url))
    }

    fn send_events(
        &self,
        request: &PullRequest,
        tips: Tips,
        events: Vec<RequestEvent>,
        findings: Findings,
    ) -> Result<Next> {
        let mut text = prompt::opening(&request.url);
        text += &findings.unmergeable.as_ref().map(prompt::of_base).unwrap_or_default();
        let is_sent = |job: &&CiJob| {
            events.iter().any(|it| matches!(it, RequestEvent::Failure { job: name, .. } if *name == job.job.name))
        };
        for (index, job) in findings.jobs.iter().filter(is_sent).enumerate() {
            let log = if index < MOST_LOGS { self.gh.failure_of(request, job)? } else { String::new() };
            text += &prompt::of_failure(&job.job.name, &log);
        }
        let is_sent = |comment: &&Comment| events.contains(&RequestEvent::Comment { id: comment.id.clone() });
        text += &prompt::of_comments(&findings.comments.iter().filter(is_sent).collect::<Vec<_>>());
        self.log(format!("{} has {}", request.url, describe(&events)));
        let (start, tree, merges) = match findings.unmergeable {
            Some(Unmergeable { files, .. }) => (tips.base.clone(), files.tree, Some(tips.base)),
            None => (self.shared(&tips.base, &tips.own)?, self.git()?.tree_of(&tips.own)?, None),
        };
        self.send_back(text, events, &start, &tree, Some(OnBranch { tip: tips.own, merges }))
    }
}

/// For a request that has nothing for its agent. CI takes a moment to show up after a push.
fn awaited(summary: &RequestSummary, ci: &Ci, has_pushed: bool) -> Next {
    let url = &summary.request.url;
    if ci.is_running || has_pushed && !summary.has_ci() {
        return Next::wait(Awaited::Forge, format!("CI on {url}"));
    }
    let remark = match &ci.failing_on_base[..] {
        [] if summary.has_failed_ci() => ", whose CI has not passed, though no job is seen to have failed".into(),
        [] => String::new(),
        jobs => format!(", where {} fails as it does on the base", text::gist(&jobs.join(", "), 200)),
    };
    Next::wait(Awaited::Reviewer, format!("a review of {url}{remark}"))
}

/// Such as `a failure of CI / test and 2 comments`.
fn describe(events: &[RequestEvent]) -> String {
    let mut parts = Vec::new();
    let mut jobs = Vec::new();
    let mut comments: u64 = 0;
    for event in events {
        match event {
            RequestEvent::Conflict { .. } => parts.push("a conflict with its base".to_owned()),
            RequestEvent::Failure { job, .. } => jobs.push(job.as_str()),
            RequestEvent::Comment { .. } => comments += 1,
        }
    }
    parts.extend((!jobs.is_empty()).then(|| format!("a failure of {}", text::gist(&jobs.join(", "), 200))));
    parts.extend((comments > 0).then(|| units::count(comments, "comment")));
    parts.join(" and ")
}
