//! One attempt of a follower's step. It does one thing after another until it has to wait, and reads all afresh before
//! each. So it may be killed anywhere and begun again.

use super::state::{self, Attempt, Follower, Next};
use crate::forge::Gh;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::follow::{Awaited, FollowResult, FollowWait, Poll};
use crate::model::id::RunId;
use crate::model::outcome::{Class, Fault, Reason};
use crate::model::work::{Merge, RequestRepair, RetryScope, Role};
use crate::model::{span, text};
use crate::ops::Context;
use crate::ops::query::wait::{self, Until};
use crate::reconcile::follower;
use crate::store::{RunDir, Standing, StoredWork};

/// An attempt that is still finding things to do after this many waits for a while first.
const MOST_ACTIONS: usize = 40;
/// In poll intervals: how long CI is given to show up after a push, and the first wait after a failed call.
const PAUSE: u64 = 4;
/// That wait doubles at most this often.
const MOST_DOUBLINGS: u32 = 5;
/// After this many refused calls in a row, the follower pauses.
const REFUSALS_TOLERATED: u32 = 2;
const LONGEST_ERROR: usize = 1200;

/// Does the work of the step that is calling.
pub fn perform(context: &Context, log: &dyn Fn(&str)) -> Result<()> {
    let misplaced = || Error::new("this subcommand is for cohort's own use");
    let Some((run, Some(step))) = context.own_run() else { return Err(misplaced()) };
    let engine = run.load()?;
    let (follow, own) = engine.plan().workflow.follow().zip(engine.follower()).ok_or_else(misplaced)?;
    let job = engine.task(&step).and_then(|task| task.running()).ok_or_else(misplaced)?;
    let scope = RetryScope { follower: run.id().clone(), resumes: own.resumes };
    let attempt = Attempt { context, run: &run, follow, scope, settings: context.settings()?.github, log };
    attempt.await_landings()?;
    let mut result = attempt.act_until_waiting(own.failures)?;
    if let FollowResult::Waits(FollowWait { fault: Some(fault), .. }) | FollowResult::Failed(fault) = &mut result {
        fault.error = text::printable(&engine.secrets().gist(&fault.error, LONGEST_ERROR));
        log(&fault.error);
    }
    Ok(run.set_follow_result(job, &result)?)
}

fn merged(merge: &Merge) -> Next {
    let base = merge.base.as_ref().map(|base| format!(" into {base}")).unwrap_or_default();
    let summary = format!("{} was merged{base} as {}{}", merge.url, text::short(&merge.commit), merge.caveat());
    Next::Result(FollowResult::Merged { commit: merge.commit.clone(), summary })
}

fn ended(summary: impl Into<String>) -> Next {
    Next::Result(FollowResult::Ended { summary: summary.into() })
}

impl Attempt<'_> {
    /// An attempt that was killed may have left a commit in its checks.
    fn await_landings(&self) -> Result<()> {
        let mut landings: Vec<RunDir> = self.run.family().descendants()?.into_iter().map(|(_, run)| run).collect();
        landings.retain(|run| run.state().is_some_and(|state| !state.is_at_rest()));
        landings.retain(|run| run.plan_as_submitted().is_ok_and(|plan| plan.workflow.is_landing()));
        wait::wait(&landings, Until::All, None, |_| {}).map(drop)
    }

    fn act_until_waiting(&self, failures: u32) -> Result<FollowResult> {
        let pause = self.settings.poll_interval().saturating_mul(PAUSE);
        let mut has_pushed = false;
        for _ in 0..MOST_ACTIONS {
            let work = self.context.home.work(&self.follow.work)?;
            let head = work.head_run().and_then(|head| head.plan().ok());
            let mut below: Vec<RunId> = head.into_iter().flat_map(|plan| plan.work.below).map(|run| run.work).collect();
            below.dedup();
            // Whatever changes from here on has the next attempt made.
            let local = follower::local_state(&work, &below, self.scope.resumes);
            let mut poll = self.run.poll();
            let mut wait = match self.act(work, &below, &mut poll, has_pushed) {
                Ok(Next::Again) => continue,
                Ok(Next::Pushed) => {
                    has_pushed = true;
                    continue;
                }
                Ok(Next::Result(FollowResult::Waits(wait))) => wait,
                Ok(Next::Result(end)) => return Ok(end),
                Err(error) => self.after_error(error, failures, pause << failures.min(MOST_DOUBLINGS))?,
            };
            if wait.on == Awaited::Forge && wait.fault.is_none() && has_pushed {
                wait.until = Some(runner::now().saturating_add(pause));
            }
            return Ok(FollowResult::Waits(FollowWait { seen: follower::seen(&local, poll.as_ref()), below, ..wait }));
        }
        let error = format!("it has done {MOST_ACTIONS} things in a row, and its request has not come to rest");
        Ok(FollowResult::Failed(Fault::new(Reason::Forge, error)))
    }

    /// `failures` is how many attempts before this one GitHub has failed in a row.
    fn after_error(&self, error: Error, failures: u32, delay: u64) -> Result<FollowWait> {
        let later = runner::now().saturating_add(delay);
        let (class, until) = match error.kind {
            ErrorKind::Forge { class, until } => (class, until),
            ErrorKind::Io(_) => (Class::Other, None),
            ErrorKind::CheckFailed | ErrorKind::Refused | ErrorKind::UnknownTarget => {
                let left_out = self.context.home.work(&self.follow.work)?.record.left_out;
                let reason = match left_out {
                    _ if error.kind == ErrorKind::CheckFailed => Reason::Verify,
                    Some(left_out) if left_out.concern.needs_review() => Reason::Review,
                    Some(_) | None => Reason::Push,
                };
                return Ok(state::wait(Awaited::User, String::new(), Some(Fault::new(reason, error))));
            }
        };
        let (on, until) = match class {
            Class::RateLimit | Class::ServerError => (Awaited::Forge, until.or(Some(later))),
            Class::Other if failures < REFUSALS_TOLERATED => (Awaited::Forge, Some(later)),
            // Each try of a push runs the checks again.
            Class::Other => (Awaited::User, (failures <= MOST_DOUBLINGS).then_some(later)),
            _ => (Awaited::User, Some(later)),
        };
        let what = format!("another try, since {}", text::gist(&error.message, 200));
        let fault = Fault { class: Some(class), ..Fault::new(Reason::Forge, error) };
        Ok(FollowWait { until, ..state::wait(on, what, Some(fault)) })
    }

    /// Does the one thing that is due first. `poll` is left as what it went by.
    fn act(&self, work: StoredWork, below: &[RunId], poll: &mut Option<Poll>, has_pushed: bool) -> Result<Next> {
        let home = &self.context.home;
        if let Some(other) = home.claim_following(&work.id, self.run.id())? {
            return Ok(ended(format!("the run {} follows that work", other.id())));
        }
        below.iter().try_for_each(|id| home.add_work_waiter(id, self.run.id()))?;
        let head = match work.standing(None) {
            Standing::Merged(merge) => return Ok(merged(&merge)),
            Standing::Dismissed | Standing::Dropped | Standing::DoneByHand => {
                return Ok(ended("its work was dismissed"));
            }
            Standing::Removed | Standing::Landed(_) => return Ok(ended("its work was removed")),
            Standing::Working => return Ok(Next::wait(Awaited::Work, "its agent")),
            Standing::Stopped(head, _) | Standing::Complete(head) | Standing::Deferred(head, _) => head,
        };
        let engine = head.load()?;
        let ends = span::ends(&engine.complete_units());
        if work.record.proposal.is_none() && work.record.landings.iter().any(|landed| landed.ends == ends) {
            return Ok(ended("its work has landed, and so needs no pull request"));
        }
        if self.count_landings_repairs(&work)? {
            return Ok(Next::Again);
        }
        let below = below.iter().filter_map(|id| home.work(id).ok()).collect();
        let gh = Gh::find(home, &self.context.environ, self.context.cwd()?)?;
        let follower = Follower { attempt: self, context: self.context, gh, work, head, engine, below };
        let summaries = follower.read_requests(poll)?;
        follower.act(&summaries, has_pushed)
    }

    /// The run that checks a commit may have sent the work back too. Returns whether there was one to count.
    fn count_landings_repairs(&self, work: &StoredWork) -> Result<bool> {
        let is_counted = |run: &RunId| work.record.following.repairs.iter().any(|repair| repair.run == *run);
        let is_own = |run: &RunId| {
            let plan = self.context.home.run(run).plan_as_submitted();
            plan.is_ok_and(|plan| plan.ancestors.iter().any(|ancestor| ancestor.run == *self.run.id()))
        };
        let repairs = work.record.runs.iter().filter(|member| member.role == Role::Repair).map(|member| &member.run);
        let Some(run) = repairs.into_iter().find(|run| !is_counted(run) && is_own(run)) else { return Ok(false) };
        let repair =
            RequestRepair { is_answered: true, ..RequestRepair::new(run.clone(), self.scope.clone(), Vec::new()) };
        self.context.home.update_work(&work.id, |record| record.following.repairs.push(repair))?;
        Ok(true)
    }
}
