//! `run --each`: a run for each task of a list, all of them or none.

use std::collections::HashMap;
use std::sync::Arc;

use runner::digest;

use crate::engine::{Engine, Surroundings};
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::plan::Plan;
use crate::ops::Context;
use crate::ops::submit::{self, Options, Prepared, Submitted, TASK_SHOWN, Target};
use crate::ops::submit::{pins, worktrees};
use crate::queue::{Queue, Ticket};
use crate::reconcile;
use crate::store::{Backlog, Draft};

pub const MOST_TASKS: usize = 10_000;

/// The lines of a list that are not blank. `place` names it in errors.
pub fn tasks(list: &str, place: &str) -> Result<Vec<String>> {
    let mut tasks = Vec::new();
    for (number, line) in (1..).zip(list.lines()) {
        if line.contains('\0') {
            return Err(Error::new(format!("{place}:{number}: the line has a NUL byte, as UTF-16 does"))
                .hint("save the list as UTF-8"));
        }
        // Lists that were joined have a mark at each one's start, and old editors end a line with a lone CR.
        let parts = line.split('\r').map(|task| task.trim_start_matches('\u{feff}').trim());
        tasks.extend(parts.filter(|task| !task.is_empty()).map(str::to_owned));
        if tasks.len() > MOST_TASKS {
            return Err(Error::new(format!("{place}:{number}: the list is past the limit of {MOST_TASKS} tasks"))
                .hint("split it"));
        }
    }
    if tasks.is_empty() {
        Err(Error::new(format!("{place} has no task")).hint("write one on each line"))
    } else {
        Ok(tasks)
    }
}

/// The runs differ only in their tasks, so one is checked for all.
pub fn prepare(context: &Context, target: &Target, tasks: &[String], options: &Options) -> Result<Prepared> {
    submit::prepare(context, target, tasks.first().cloned().unwrap_or_default(), options)
}

/// In the order of the tasks. Under a key, a task is known by its text, so the list may grow between two calls.
pub fn submit(
    context: &Context,
    mut prepared: Prepared,
    tasks: &[String],
    options: &Options,
) -> Result<Vec<Submitted>> {
    let (home, model) = (&context.home, &mut prepared.plan);
    submit::settle(context, model)?;
    if let Some(worktrees) = &mut model.worktrees {
        worktrees.recorded_as = Some(model.run_id.clone());
    }
    let _hold = pins::keep(context, &model.runtimes, &mut model.notes);
    let (model, secrets) = (&prepared.plan, context.secrets(&context.settings()?));
    let lock = home.lock_queue().map_err(|error| context.unusable(error))?;
    let (queue, now) = (Queue::of(home), runner::now_nanos());
    let mut backlog = Backlog::begin(home, &lock).map_err(|error| context.unusable(error))?;
    let (mut all, mut tickets, mut seen, mut last) = (Vec::new(), Vec::new(), HashMap::new(), None);
    for (submitted, task) in (now..).zip(tasks) {
        let mut plan = Plan { submitted, task_start: Some(secrets.gist(task, TASK_SHOWN)), ..model.clone() };
        plan.workflow.task.clone_from(task);
        let copy: u32 = *seen.entry(task).and_modify(|copies| *copies += 1).or_insert(1);
        let key = options.key.as_ref().map(|key| format!("{key}/{}/{copy}", &digest::of_bytes(task.as_bytes())[..16]));
        plan.key = key.map(|key| submit::key_of_run(context, &key, &plan.workflow, plan.after.as_ref(), options));
        if let Some(run) = submit::same_key(context, &lock, &plan)? {
            all.push(Submitted { run, existing: true, notes: Vec::new() });
            continue;
        }
        while backlog.has(&plan.run_id) || home.run(&plan.run_id).exists() {
            plan.run_id = RunId::random(|below| fastrand::usize(..below));
        }
        let plan = last.insert(Arc::new(plan));
        let status = Engine::new(plan.clone()).status(&Surroundings { now: plan.submitted_at(), ..Default::default() });
        let draft = Draft { plan, env: &prepared.env, facts: &[], status: &status, fill: None };
        backlog.add(&draft).map_err(|error| context.unusable(error))?;
        tickets.extend(plan.after.is_none().then(|| Ticket::of_run(plan)));
        all.push(Submitted { run: home.run(&plan.run_id), existing: false, notes: Vec::new() });
    }
    submit::check_tree(context, model, all.iter().filter(|one| !one.existing).count() as u64)?;
    backlog.commit(model).map_err(|error| context.unusable(error))?;
    // A run with no place in line is given one by the next repair.
    let _ = tickets.iter().try_for_each(|ticket| queue.line_up(&lock, ticket, model));
    drop(lock);

    // The last to start waits longest.
    last.iter().for_each(|plan| worktrees::keep_base(context, plan));
    for Submitted { run, .. } in all.iter().filter(|one| one.existing || model.after.is_some()) {
        reconcile::repaired(run);
    }
    reconcile::dispatch(home)?;
    model.ancestors.first().iter().for_each(|parent| home.run(&parent.run).ring());
    if let Some(first) = all.iter_mut().find(|one| !one.existing) {
        first.notes.clone_from(&model.notes);
    }
    Ok(all)
}
