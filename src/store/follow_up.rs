//! What a run hands on to the next run of its piece of work.

use std::path::Path;

use super::{CheckInput, RunDir};
use crate::engine::Engine;
use crate::model::check::Check;
use crate::model::id::StepId;
use crate::model::plan::Plan;
use crate::model::step::Step;
use crate::model::usage::Usage;
use crate::model::work::{FirstRun, Work};

/// The folder of a continuation that has the inputs of the checks which it has taken over.
const CHECK_INPUTS: &str = "checks";

/// The [`Work`] of a rerun of the run of `plan`. Its definitions give it its tasks and its checks anew.
pub fn work_of_rerun(plan: &Plan, spent: Usage) -> Work {
    let own = || Some(FirstRun { id: plan.run_id.clone(), task: plan.task_start.clone(), submitted: plan.submitted });
    Work {
        first: plan.work.first.clone().or_else(own),
        branch: plan.work.branch.clone(),
        stacked_on: plan.work.stacked_on.clone(),
        stack_base: plan.work.stack_base.clone(),
        below: plan.work.below.clone(),
        batch: plan.work.batch.clone(),
        task: plan.work.task.clone(),
        template: plan.work.template.clone(),
        builds_on: plan.work.builds_on.clone(),
        landing: plan.work.landing.clone(),
        follower: plan.work.follower.clone(),
        on_landed: plan.work.on_landed.clone(),
        notifies_batch: plan.work.notifies_batch,
        total_caps: plan.work.total_caps.clone(),
        spent: plan.work.spent + spent,
        ..Work::default()
    }
}

impl RunDir {
    /// The [`Work`] of a run that continues this one with `checks`, and the files that those need.
    ///
    /// `continued` is the step whose agent goes on, if that is one of this run's.
    pub fn work_of_continuation(
        &self,
        engine: &Engine,
        continued: Option<&StepId>,
        mut checks: Vec<Check>,
    ) -> (Work, Vec<CheckInput>) {
        let plan = engine.plan();
        let inputs = self.move_inputs(&mut checks, Path::new(CHECK_INPUTS));
        let unfinished = engine.unfinished_steps(continued).map(|steps| format!("{steps} of the run {}", self.id()));
        let work = Work {
            earlier_tasks: plan.tasks_so_far().into_iter().map(str::to_owned).collect(),
            checks,
            confined: plan.confined(),
            from_request: plan.work.from_request.clone(),
            unfinished: plan.work.unfinished.clone().or(unfinished.map(|steps| format!("{steps} did not complete"))),
            ..work_of_rerun(plan, engine.spent())
        };
        (work, inputs)
    }

    /// What its last agent said, if that is its output.
    pub fn answer(&self, plan: &Plan) -> Option<String> {
        let steps = plan.workflow.main_list().iter().chain(&plan.workflow.finally);
        let last = steps.flat_map(Step::tasks).rfind(|task| task.check().is_none())?;
        last.agent().and_then(|_| self.result()).map(|result| result.output)
    }
}
