//! Looks at an open request that has all of its work, and sends what has happened to it back to the agent.

use runner::crash;

use super::base::{BaseMerge, Tips, Unmergeable};
use super::prompt;
use super::state::{Follower, Next};
use crate::forge::{Access, CiJob, Comment, PullRequest, RequestSummary};
use crate::judge::follow::{self, Ci, Decision, Job};
use crate::model::error::Result;
use crate::model::follow::Awaited;
use crate::model::outcome::{Reason, State};
use crate::model::work::{Event, FromRequest, RequestRepair};
use crate::model::{text, units};
use crate::ops::deliver::{branch, secrets};
use crate::ops::submit::continuation::{self, RequestFeedback};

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
    pub(super) fn attend_to(&self, summary: &RequestSummary, has_pushed: bool) -> Result<Next> {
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
        let failure = |job: &String| Event::Failure { commit: commit.clone(), job: job.clone() };
        let mut events: Vec<Event> = ci.own_failures.iter().map(failure).collect();
        let base_was_at_fault = events.iter().any(|event| self.work.record.following.failed_on_base.contains(event));
        self.note_failing_on_base(commit, ci.failing_on_base.iter().map(failure))?;
        events.extend(comments.iter().map(|comment| Event::Comment { id: comment.id.clone() }));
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
            let conflict = Event::Conflict { commit: commit.clone() };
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
        if let Some(base) = summary.base_commit().filter(|_| !ci.own_failures.is_empty()) {
            ci = follow::ci(&states(&jobs), &states(&self.gh.jobs(request, base)?));
        }
        Ok((jobs, ci))
    }

    fn note_failing_on_base(&self, commit: &str, failures: impl Iterator<Item = Event>) -> Result<()> {
        let known = &self.work.record.following.failed_on_base;
        let mut all = known.clone();
        all.retain(|event| matches!(event, Event::Failure { commit: its, .. } if its == commit));
        all.extend(failures.filter(|failure| !known.contains(failure)));
        if all == *known { Ok(()) } else { self.update_work(|record| record.following.failed_on_base = all) }
    }

    /// The commit since which the base's changes are to be merged in, if they are. `is_wanted` is apart from a squash below.
    fn due_base_merge(&self, tips: &Tips, is_wanted: bool) -> Result<Option<String>> {
        if let Some(since) = self.squashed_below(tips)? {
            return Ok(Some(since));
        }
        let shared = self.shared(&tips.base, &tips.own)?;
        Ok((is_wanted && shared != tips.base).then_some(shared))
    }

    fn unsettled(&self, request: &PullRequest, repair: &RequestRepair, event: &Event) -> Next {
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

    fn send_events(&self, request: &PullRequest, tips: Tips, events: Vec<Event>, findings: Findings) -> Result<Next> {
        let mut text = prompt::opening(&request.url);
        text += &findings.unmergeable.as_ref().map(prompt::of_base).unwrap_or_default();
        let is_sent = |job: &&CiJob| {
            events.iter().any(|it| matches!(it, Event::Failure { job: name, .. } if *name == job.job.name))
        };
        for (index, job) in findings.jobs.iter().filter(is_sent).enumerate() {
            let log = if index < MOST_LOGS { self.gh.failure_of(request, job)? } else { String::new() };
            text += &prompt::of_failure(&job.job.name, &log);
        }
        let is_sent = |comment: &&Comment| events.contains(&Event::Comment { id: comment.id.clone() });
        text += &prompt::of_comments(&findings.comments.iter().filter(is_sent).collect::<Vec<_>>());
        self.log(format!("{} has {}", request.url, describe(&events)));
        match findings.unmergeable {
            Some(Unmergeable { files, .. }) => {
                self.send_back(text, events, &tips.base, &files.tree, Some((tips.own, Some(tips.base.clone()))))
            }
            None => {
                let tree = self.git()?.tree_of(&tips.own)?;
                self.send_back(text, events, &self.shared(&tips.base, &tips.own)?, &tree, Some((tips.own, None)))
            }
        }
    }

    /// Has the agent go on in the files `tree`, as changes to the commit `start`. `on_branch` is the commit of the
    /// request's branch that they are made from, with any of the base that is merged into them.
    pub(super) fn send_back(
        &self,
        text: String,
        events: Vec<Event>,
        start: &str,
        tree: &str,
        on_branch: Option<(String, Option<String>)>,
    ) -> Result<Next> {
        let files = self.line_at(start)?.files_from(start, tree)?;
        branch::sync(self.context, &self.changes()?.git(self.context))?;
        let earlier = self.plan().work.from_request.as_ref().map(|from| &from.own_tree);
        let own_tree = earlier.or(self.work.record.proposal.as_ref().map(|proposal| &proposal.tree));
        let from_request = on_branch.zip(own_tree).map(|((tip, merges), own_tree)| FromRequest {
            tip,
            merges,
            files: files.to.clone(),
            own_tree: own_tree.clone(),
        });
        let text = secrets::redactor(self.context, &self.head)?.secrets.hide(&text);
        let feedback = RequestFeedback { text, files, from_request, sender: self.attempt.sender.clone(), events };
        let repair =
            crash::around("follow.repair", || continuation::repair_for_request(self.context, &self.head, feedback))
                .map_err(|error| error.within("it could not go back to its agent"))?;
        self.log(format!("its agent goes on in the run {}", repair.run.id()));
        Ok(Next::Again)
    }
}

/// For a request that has nothing for its agent. CI takes a moment to show up after a push.
fn awaited(summary: &RequestSummary, ci: &Ci, has_pushed: bool) -> Next {
    let url = &summary.request.url;
    if ci.is_running || has_pushed && !summary.has_ci() {
        return Next::wait(Awaited::Forge, format!("CI on {url}"));
    }
    let on_base = match &ci.failing_on_base[..] {
        [] => String::new(),
        jobs => format!(", where {} fails as it does on the base", text::gist(&jobs.join(", "), 200)),
    };
    Next::wait(Awaited::Reviewer, format!("a review of {url}{on_base}"))
}

/// Such as `a failure of CI / test and 2 comments`.
fn describe(events: &[Event]) -> String {
    let mut parts = Vec::new();
    let mut jobs = Vec::new();
    let mut comments: u64 = 0;
    for event in events {
        match event {
            Event::Conflict { .. } => parts.push("a conflict with its base".to_owned()),
            Event::Failure { job, .. } => jobs.push(job.as_str()),
            Event::Comment { .. } => comments += 1,
        }
    }
    parts.extend((!jobs.is_empty()).then(|| format!("a failure of {}", text::gist(&jobs.join(", "), 200))));
    parts.extend((comments > 0).then(|| units::count(comments, "comment")));
    parts.join(" and ")
}
