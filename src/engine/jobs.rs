//! What a job is for, where its part alone does not say.

use super::Engine;
use crate::model::id::{JobId, Part};
use crate::model::task::Call;

impl Engine {
    /// Whether a job is a check: a `verify`, a loop's `until`, or one that was carried from earlier work.
    pub fn is_check_job(&self, job: &JobId) -> bool {
        self.task(&job.step).is_some_and(|task| task.checks_in(job.part))
    }

    /// Whether a job prepares a worktree. In a landing, that is a step of its own.
    pub fn is_setup_job(&self, job: &JobId) -> bool {
        let is_shell = || self.task(&job.step).is_some_and(|task| matches!(task.spec.call, Call::Shell(_)));
        matches!(job.part, Part::Setup | Part::Rebuild)
            || job.part == Part::Work && self.plan.workflow.is_landing() && is_shell()
    }
}
