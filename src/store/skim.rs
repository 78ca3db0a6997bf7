//! Reads a part of a run's files, for views that keep many runs in memory or have no need of the facts.

use super::RunDir;
use crate::model::status::{Status, StepStatus};

impl RunDir {
    /// The status with only the steps that `keep` chooses, and no groups or blocks.
    pub fn skim_status(&self, keep: impl FnMut(&StepStatus) -> bool) -> Option<Status> {
        let mut status = self.status()?;
        status.steps.retain(keep);
        status.steps.shrink_to_fit();
        Some(Status { groups: Default::default(), blocks: Default::default(), ..status })
    }
}

#[cfg(feature = "web")]
impl RunDir {
    /// The fields of the plan that `T` has.
    pub fn skim_plan<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        runner::durable::read_json(&self.plan_file()).ok()
    }

    /// The fields of the result that `T` has.
    pub fn skim_result<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        runner::durable::read_json(&self.result_file()).ok()
    }

    /// A step's jobs, oldest first, found without the facts.
    pub fn jobs_on_disk(&self, step: &crate::model::id::StepId) -> Vec<crate::model::id::JobId> {
        let names = runner::durable::names(&self.step_dir(step)).unwrap_or_default();
        let mut jobs: Vec<_> = names.iter().filter_map(|leaf| crate::model::id::JobId::with_leaf(step, leaf)).collect();
        jobs.sort_by_cached_key(|job| (self.attempt(job).started().map_or(u64::MAX, |it| it.at), job.clone()));
        jobs
    }
}
