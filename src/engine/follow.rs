//! The step of a follower. Between two attempts it has no process, and waits for what the last one has named.

use super::node::Brake;
use super::task::Phase;
use super::waits::{Until, Wait};
use super::{Engine, TaskRun};
use crate::model::follow::{Awaited, Follow, FollowResult, FollowWait};
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason, Rest, StepState};
use crate::model::status::StepStatus;

#[derive(Clone, Debug, Default)]
pub struct FollowRun {
    pub is_due: bool,
    pub last: Option<FollowResult>,
    /// How many attempts in a row GitHub has failed.
    pub failures: u32,
    pub resumes: u32,
    /// What the last notice was about, for as long as that lasts.
    told: Option<Fault>,
}

impl FollowRun {
    pub(super) fn of(follow: &Follow) -> FollowRun {
        FollowRun { is_due: follow.named.is_some(), ..FollowRun::default() }
    }

    pub fn wait(&self) -> Option<&FollowWait> {
        if let Some(FollowResult::Waits(wait)) = &self.last { Some(wait) } else { None }
    }

    pub(super) fn summary(&self) -> Option<&String> {
        match self.last.as_ref()? {
            FollowResult::Merged { summary, .. } | FollowResult::Ended { summary } => Some(summary),
            FollowResult::Waits(_) | FollowResult::Failed(_) => None,
        }
    }

    pub(super) fn describe_wait(&self) -> String {
        self.wait().filter(|wait| wait.on != Awaited::User).map_or("its work".into(), |wait| wait.what.clone())
    }

    /// Takes in the result of an attempt, and returns what follows for the step.
    pub(super) fn take(&mut self, result: FollowResult) -> Phase {
        let phase = match &result {
            FollowResult::Waits(wait) => {
                let has_failed = wait.fault.as_ref().is_some_and(|fault| fault.reason == Reason::Forge);
                self.failures = if has_failed { self.failures.saturating_add(1) } else { 0 };
                self.told.take_if(|_| wait.fault.is_none());
                self.is_due = false;
                Phase::Due(None)
            }
            FollowResult::Merged { .. } | FollowResult::Ended { .. } => Phase::Ended(Ok(())),
            FollowResult::Failed(fault) => Phase::Ended(Err(fault.clone())),
        };
        self.last = Some(result);
        phase
    }
}

impl TaskRun {
    /// Whether it is a follower's step, and between two attempts.
    pub(super) fn is_watching(&self) -> bool {
        self.follow.as_ref().is_some_and(|follow| !follow.is_due) && !self.has_ended()
    }
}

impl Engine {
    /// Present if the run is a follower.
    pub fn follower(&self) -> Option<&FollowRun> {
        self.plan.workflow.follow()?;
        self.task(&StepId::RUN.child(0))?.follow.as_deref()
    }

    pub(super) fn update_follower(&mut self, change: impl FnOnce(&mut FollowRun)) {
        if self.follower().is_some() {
            self.update(&StepId::RUN.child(0), |task| task.follow.as_deref_mut().map_or((), change));
        }
    }

    pub(super) fn awaited_by_follower(&self) -> Option<Wait> {
        let follow = self.plan.workflow.follow()?;
        let step = StepId::RUN.child(0);
        let is_watching = self.task(&step)?.is_watching() && self.graph.get(&step)?.brake == Brake::Off;
        is_watching.then(|| Wait { step, run: follow.work.clone(), until: Until::WorkChanged, deadline: None })
    }

    /// Whether a follower's `rest` is worth a notice. It is woken by each change, and may then pause as it did before.
    pub(super) fn is_news_of_follower(&mut self, rest: &Rest) -> bool {
        let mut is_news = true;
        self.update_follower(|follower| match rest {
            Rest::Paused(fault) if fault.reason != Reason::Requested => {
                is_news = follower.told.replace(fault.clone()).as_ref() != Some(fault)
            }
            // The person who has dismissed the work knows of it.
            Rest::Complete => is_news = matches!(follower.last, Some(FollowResult::Merged { .. })),
            // One that had not begun is cancelled with its batch, whose tasks send notices of their own.
            Rest::Cancelled => is_news = follower.last.is_some(),
            Rest::Paused(_) | Rest::Failed(_) => {}
        });
        is_news
    }

    pub(super) fn add_follower(&self, step: &mut StepStatus, task: &TaskRun, follower: &FollowRun) {
        // Each change of the request adds an attempt, and none of them has failed.
        step.history.clear();
        if task.is_watching() && self.rest().is_none() {
            step.status = StepState::Queued;
            step.waiting_for = Some(follower.describe_wait());
            if let Some(wait) = follower.wait().filter(|wait| wait.on == Awaited::Forge && wait.fault.is_some()) {
                step.cause = wait.fault.clone().into();
                step.retry_at = wait.until;
            }
        }
        step.notes.extend(follower.summary().cloned());
    }
}
