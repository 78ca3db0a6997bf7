//! The steps that a run's chain is given at its end, so that its last files pass all that its work has to pass.

use crate::compile::Compiler;
use crate::model::check::Check;
use crate::model::error::Result;
use crate::model::plan::Workflow;
use crate::model::spec::Origin;
use crate::model::step::{Node, Step};
use crate::model::task::Task;
use crate::model::work::Work;
use crate::worktree::checkout;

/// Adds the checks that the work has from earlier runs, and the project's unless the chain ends with that already.
pub fn add(compiler: &Compiler, workflow: &mut Workflow, origin: &Origin, work: &Work) -> Result<()> {
    let has_shared_tree = match origin {
        Origin::Continuation(continuation) => continuation.tree.is_some(),
        Origin::Recheck(recheck) => recheck.has_shared_tree,
        // A repair's landing runs them anyway, on the merge.
        Origin::Repair(_) | Origin::Delivery | Origin::Misfire(_) | Origin::Trial | Origin::ProjectTrial => false,
        Origin::User | Origin::Schedule(_) | Origin::Rerun(_) | Origin::Fork(_) => compiler.has_shared_tree(),
    };
    let of_project = compiler.project().verify.as_ref();
    if let Some(script) = of_project.filter(|_| origin.recheck().is_some()) {
        let follow =
            |task: &mut Task, _| _ = task.options.is_project_check.then(|| task.options.verify.replace(script.clone()));
        workflow.chain.iter_mut().chain(&mut workflow.finally).for_each(|step| step.change_tasks(&mut { follow }));
    }
    if !has_shared_tree {
        return Ok(());
    }
    let mut checks = work.checks.clone();
    if let Some(script) = of_project {
        checks.retain(|check| !check.is_project);
        // A recheck runs only the check of the very last step again.
        if !last_task(workflow.main_list(), origin.recheck().is_none())
            .is_some_and(|last| last.options.is_project_check)
        {
            let usual = compiler.default_options()?;
            let check = Check {
                timeout: usual.timeout,
                pools: usual.pools,
                backend: usual.backend,
                ..Check::of_project(script)
            };
            checks.push(check);
        }
    }
    let of_steps = workflow.tasks().into_iter().rev().find_map(|task| task.options.sandbox.clone());
    let fallback = work.confined.as_ref().map(|it| it.sandbox.clone()).or(of_steps).or(compiler.sandbox().cloned());
    let top = checkout::project(&workflow.cwd).to_owned();
    for check in checks {
        let check = Check { sandbox: check.sandbox.or(fallback.clone()), ..check };
        for steps in workflow.main_lists_mut() {
            steps.push(Step::after_all(steps, Task::of_check(check.clone(), &top)));
        }
    }
    Ok(())
}

/// The task that is sure to run last, and to count. With `past_readers`, that is the last which may change a file.
pub fn last_task(steps: &[Step], past_readers: bool) -> Option<&Task> {
    let only_reads = |step: &&Step| match &step.node {
        Node::Approve(_) | Node::Ask(_) => true,
        Node::Task(task) => task.agent().is_some() && !task.is_editing_agent(),
        Node::Group(_) | Node::Repeat(_) | Node::Block(_) => false,
    };
    let is_line = steps.iter().all(|step| step.needs.is_none());
    let last = steps.iter().rfind(|step| !(past_readers && only_reads(step)))?;
    match &last.node {
        Node::Task(task) if is_line && last.condition.is_none() && !last.continues_on_error() => Some(task),
        _ => None,
    }
}
