//! Refuses a check that would test the checkout in place of its worktree, and a set-up that would point one of the
//! user's Pythons at a worktree.

use crate::model::error::{Error, Result};
use crate::model::plan::{Workflow, Worktrees};
use crate::model::project::ProjectRules;
use crate::model::step::{Node, Step};
use crate::model::task::Call;
use crate::model::text::Secrets;
use crate::ops::Context;
use crate::worktree::Git;
use crate::worktree::redirect::refusal::{Refusal, ShellLine};

/// How many characters of a line a refusal shows.
const SHOWN: usize = 80;

pub fn refuse(
    context: &Context,
    secrets: &Secrets,
    workflow: &Workflow,
    worktrees: &Worktrees,
    project: &ProjectRules,
) -> Result<()> {
    let line = |text| ShellLine::new(Git::new(&context.environ, &worktrees.checkout), context.home.root(), text);
    let error = |kind: &str, text: &str, Refusal { cause, hint }| {
        Error::new(format!("the {kind} `{}` {cause}", secrets.gist(text, SHOWN))).hint(hint)
    };
    let checks = checks(workflow);
    for check in checks.iter().chain(project.verify.iter().filter(|_| workflow.is_landing())) {
        line(check).as_check().map_or(Ok(()), |refusal| Err(error("check", check, refusal)))?;
    }
    match worktrees.setup.as_ref().filter(|_| workflow.has_trees()) {
        Some(setup) => line(setup).as_setup().map_or(Ok(()), |refusal| Err(error("set-up", setup, refusal))),
        None => Ok(()),
    }
}

/// The line of each check that runs in a worktree.
fn checks(workflow: &Workflow) -> Vec<String> {
    let mut checks = Vec::new();
    for task in workflow.tasks() {
        checks.extend(task.land().and_then(|land| land.verify.clone()));
        if task.options.tree.is_some() {
            checks.extend(task.options.verify.clone());
        }
    }
    let mut pending: Vec<&Step> = workflow.chain.iter().chain(&workflow.finally).collect();
    while let Some(step) = pending.pop() {
        pending.extend(step.inner());
        if let Node::Repeat(repeat) = &step.node
            && let Some(until) = repeat.until.as_ref().filter(|until| until.options.tree.is_some())
            && let Call::Shell(script) = &until.call
        {
            checks.push(script.clone());
        }
    }
    checks.sort();
    checks.dedup();
    checks
}
