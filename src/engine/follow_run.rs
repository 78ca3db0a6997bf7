//! What a follower's step remembers from one attempt to the next.

use crate::model::follow::{Awaited, Follow, FollowResult, FollowWait};
use crate::model::outcome::{Fault, Reason};

#[derive(Clone, Debug, Default)]
pub struct FollowRun {
    pub is_due: bool,
    pub last: Option<FollowResult>,
    /// How many attempts in a row GitHub has failed.
    pub failures: u32,
    pub resumes: u32,
    /// What the last notice was about, for as long as that lasts.
    pub(super) told: Option<Fault>,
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

    /// Takes in the result of an attempt, and returns how the step has ended, if it has.
    pub(super) fn take(&mut self, result: FollowResult) -> Option<Result<(), Fault>> {
        let end = match &result {
            FollowResult::Waits(wait) => {
                let has_failed = wait.fault.as_ref().is_some_and(|fault| fault.reason == Reason::Forge);
                self.failures = if has_failed { self.failures.saturating_add(1) } else { 0 };
                self.told.take_if(|_| wait.fault.is_none());
                self.is_due = false;
                None
            }
            FollowResult::Merged { .. } | FollowResult::Ended { .. } => Some(Ok(())),
            FollowResult::Failed(fault) => Some(Err(fault.clone())),
        };
        self.last = Some(result);
        end
    }
}
