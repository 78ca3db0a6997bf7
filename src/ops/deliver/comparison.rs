//! `cohort diff A B`: the patch from the files of one run or step to those of another.

use super::changes::{self, Changes};
use crate::model::error::{Error, Result};
use crate::model::span::{self, Change, Unit};
use crate::model::text;
use crate::ops::Context;
use crate::ops::query::result::step_id;
use crate::store::RunDir;
use crate::worktree::{Repository, Tree};

/// The run and the step of `RUN` or `RUN:STEP`.
pub fn find(context: &Context, name: &str) -> Result<(RunDir, Option<String>)> {
    let (run, step) = name.split_once(':').map_or((name, None), |(run, step)| (run, Some(step.to_owned())));
    Ok((context.find(run)?, step))
}

/// All that a run has changed, or has changed up to and with one step.
pub fn named(context: &Context, name: &str) -> Result<Changes> {
    let (run, step) = find(context, name)?;
    let mut changes = changes::select(&run, &[])?;
    if let Some(step) = step {
        let engine = run.load()?;
        changes.units = engine.units_up_to(&step_id(&engine, &run, &step)?);
    }
    Ok(changes)
}

/// One unit that leads from `old` to `new`, and what its reader should know.
///
/// Both are put on the later of their starts, so that what the branch got in between is no difference.
pub fn compare(context: &Context, old: &Changes, mut new: Changes) -> Result<(Changes, Vec<String>)> {
    if old.worktrees.git_dir != new.worktrees.git_dir {
        return Err(Error::new(format!(
            "the runs {} and {} are of different repositories",
            old.run.id(),
            new.run.id()
        )));
    }
    let mut notes = Vec::new();
    let (old_start, new_start) = (start_of(old), start_of(&new));
    let start = if new.git(context).is_ancestor(&new_start, &old_start)? { old_start } else { new_start };
    let from = files_after(context, old, &start, &mut notes)?;
    let to = files_after(context, &new, &start, &mut notes)?;
    let spans = vec![Change { from, to, files: 0 }];
    new.units = vec![Unit { steps: Vec::new(), step_ends: Vec::new(), spans, handovers: Vec::new() }];
    new.passed_over.clear();
    Ok((new, notes))
}

fn start_of(changes: &Changes) -> String {
    span::all(&changes.units).first().map_or(&changes.worktrees.base, |first| &first.from).clone()
}

/// A commit of `start` with `changes`.
fn files_after(context: &Context, changes: &Changes, start: &str, notes: &mut Vec<String>) -> Result<String> {
    let id = changes.run.id();
    let spans = span::all(&changes.units);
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
