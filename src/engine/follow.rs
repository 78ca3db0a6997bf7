//! The step of a follower. Between two attempts it has no process, and waits for what the last one has named.

use super::node::Brake;
use super::waits::{Until, Wait};
use super::{Engine, FollowRun, TaskRun};
use crate::model::follow::{Awaited, FollowResult};
use crate::model::id::StepId;
use crate::model::outcome::{Reason, Rest, StepState};
use crate::model::status::StepStatus;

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
