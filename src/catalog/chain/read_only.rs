//! `readonly: true` on a step, which stands for `permissions: read-only` on each agent in it.

use std::path::Path;

use super::{Parallel, Step};
use crate::catalog::{at, keys, scalar};
use crate::model::task::Permissions;

/// `line` is that of the `readonly` key.
pub fn confine(step: &mut Step, path: &Path, line: usize, warnings: &mut Vec<String>) {
    if step.run.is_some() || step.approve.is_some() || step.ask.is_some() {
        let warning = at(path, line, "`readonly` has no effect on a step that is not an agent");
        warnings.push(warning.hint("`worktree: true` keeps a command out of your checkout").to_string());
    }
    if step.agent.is_some() {
        if step.permissions.as_ref().is_some_and(|level| level.0 != Permissions::ReadOnly) {
            warnings.push(keys::read_only_wins(path, line));
        }
        step.permissions = Some(scalar::Permissions(Permissions::ReadOnly));
    }
    let inner = match &mut step.parallel {
        Some(Parallel::Tasks(tasks)) => &mut tasks[..],
        Some(Parallel::Each(task)) => std::slice::from_mut(&mut **task),
        None => step.repeat.as_deref_mut().or(step.steps.as_deref_mut()).unwrap_or_default(),
    };
    for step in inner.iter_mut().chain(step.finally.iter_mut().flatten()) {
        confine(step, path, line, warnings);
    }
}
