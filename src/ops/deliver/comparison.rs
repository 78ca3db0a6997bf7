//! `cohort diff A B`: the patch from the files of one run or step to those of another.

use super::changes::{self, Changes};
use crate::model::error::{Error, Result};
use crate::model::span::{Change, Unit};
use crate::model::text;
use crate::ops::Context;
use crate::store::RunDir;
use crate::worktree::{Repository, Tree};

/// The run and the step of `RUN` or `RUN:STEP`.
pub fn find(context: &Context, name: &str) -> Result<(RunDir, Option<String>)> {
    let (run, step) = name.split_once(':').map_or((name, None), |(run, step)| (run, Some(step.to_owned())));
    Ok((context.find(run)?, step))
}

pub fn named(context: &Context, name: &str) -> Result<Changes> {
    let (run, step) = find(context, name)?;
    changes::select(&run, step.as_slice())
}

/// One unit that leads from `old` to `new`, and what its reader should know.
///
/// Both are put on the files that `new` began with, so that what the branch got in between is no difference.
pub fn compare(context: &Context, old: &Changes, mut new: Changes) -> Result<(Changes, Vec<String>)> {
    if old.worktrees.git_dir != new.worktrees.git_dir {
        return Err(Error::new(format!(
            "the runs {} and {} are of different repositories",
            old.run.id(),
            new.run.id()
        )));
    }
    let mut notes = Vec::new();
    let start = spans(&new).first().map_or(&new.worktrees.base, |first| &first.from).clone();
    let from = files_after(context, old, &start, &mut notes)?;
    let to = files_after(context, &new, &start, &mut notes)?;
    let spans = vec![Change { from, to, files: 0 }];
    new.units = vec![Unit { steps: Vec::new(), step_ends: Vec::new(), spans, handovers: Vec::new() }];
    new.passed_over.clear();
    Ok((new, notes))
}

fn spans(changes: &Changes) -> Vec<Change> {
    changes.units.iter().flat_map(|unit| unit.spans.clone()).collect()
}

/// A commit of `start` with `changes`.
fn files_after(context: &Context, changes: &Changes, start: &str, notes: &mut Vec<String>) -> Result<String> {
    let id = changes.run.id();
    let spans = spans(changes);
    let Some(last) = spans.last() else {
        notes.push(format!("the run {id} has no saved changes of a complete step; {id}:STEP names any step"));
        return Ok(start.to_owned());
    };
    let tree = Tree {
        repository: Repository { git: changes.git(context), syncs_in: None },
        run: id,
        path: changes.run.path(),
        checkout: &changes.worktrees.checkout,
        scratch: changes.run.path(),
        list_lock: &context.home.trees_lock(),
    };
    let (commit, conflicts) = tree.merged(start, &spans, "A comparison")?;
    if conflicts.is_empty() {
        return Ok(commit);
    }
    notes.push(format!(
        "the changes of {id} do not fit the other's start in {}, so this also has what differs between their starts",
        text::paths(&conflicts)
    ));
    Ok(last.to.clone())
}
