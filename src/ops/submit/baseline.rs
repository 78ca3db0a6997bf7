//! The baseline of a list of tasks: one run of the project's set-up and check on the starting files, which they await.

use super::plan::Prepared;
use crate::model::check::Check;
use crate::model::plan::{Mode, Plan, Workflow, Worktrees};
use crate::model::spec::Origin;
use crate::model::task::Task;
use crate::model::usage::Budget;
use crate::model::work::Work;

/// Nobody's `last` chooses among the runs of this submitter.
const SUBMITTER: &str = "baseline";

impl Prepared {
    pub(super) fn wants_baseline(&self, plan: &Plan) -> bool {
        let is_list = self.spec.tasks.is_list() && matches!(self.spec.origin, Origin::User | Origin::Schedule(_));
        let Some(trees) = plan.worktrees.as_ref().filter(|_| plan.workflow.has_trees()) else { return false };
        let uses_setup = plan.project.setup.is_some() && trees.setup == plan.project.setup;
        let is_owed = self.spec.origin.recheck().is_some_and(|recheck| recheck.wants_baseline);
        (is_list && !self.spec.options.no_baseline || is_owed) && (plan.project.verify.is_some() || uses_setup)
    }
}

/// The plan of the baseline that `task` awaits. It has that task's files, set-up, variables and sandbox.
pub fn plan(task: &Plan) -> Option<Plan> {
    let run_id = task.baseline.clone()?;
    let trees = task.worktrees.as_ref()?;
    let steps: Vec<&Task> = task.workflow.tasks().into_iter().filter(|step| step.options.tree.is_some()).collect();
    let checked = steps.iter().find(|step| step.options.verify.is_some() && step.options.verify == task.project.verify);
    let options = &checked.or(steps.first())?.options;
    let check = Check {
        script: task.project.verify.clone().unwrap_or("true".into()),
        timeout: options.timeout,
        idle_timeout: options.idle_timeout,
        pools: options.pools.clone(),
        backend: options.backend.clone(),
        sandbox: options.sandbox.clone().or(task.confined().map(|confined| confined.sandbox)),
        ..Check::default()
    };
    let workflow = Workflow {
        mode: Mode::Single,
        name: "baseline".into(),
        cwd: task.workflow.cwd.clone(),
        task: String::new(),
        chain: vec![Task::of_check(check, &trees.checkout).into()],
        finally: Vec::new(),
        inputs: task.workflow.inputs.clone(),
        prompts: Vec::new(),
        wait_for_quota: None,
    };
    Some(Plan {
        run_id,
        is_baseline: true,
        start: None,
        baseline: None,
        submitted: task.submitted - 1,
        submitter: SUBMITTER.into(),
        key: None,
        label: None,
        parent: None,
        notify: None,
        budget: Budget::default(),
        daily_cap: None,
        firing: None,
        sync_work: false,
        runtimes: Default::default(),
        worktrees: Some(Worktrees { recorded_as: Some(task.recorded_as().clone()), ..trees.clone() }),
        source: None,
        task_start: None,
        notes: Vec::new(),
        work: Work { batch: Some(task.batch_id().clone()), ..Work::default() },
        workflow,
        ..task.clone()
    })
}
