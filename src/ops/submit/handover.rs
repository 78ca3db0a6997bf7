//! What a continuation takes over from its piece of work: the files, the checks, and its place among the runs.

use std::collections::{BTreeSet, HashSet};

use crate::engine::{Engine, TaskRun};
use crate::model::check::Check;
use crate::model::error::Result;
use crate::model::fact::ReusedTree;
use crate::model::span::{self, Change, Unit};
use crate::model::text;
use crate::model::work::{NewMessage, Repaired, Work};
use crate::ops::Context;
use crate::ops::deliver::branch;
use crate::store::{CheckInput, RunDir};
use crate::worktree::{Git, Repository, Tree};

pub struct Handover {
    /// The files that the agent goes on in. Without them, those are the checkout.
    pub tree: Option<ReusedTree>,
    /// The commits of the earlier run whose changes are in those files.
    pub inherits: BTreeSet<String>,
    pub work: Work,
    pub inputs: Vec<CheckInput>,
    /// If some of the earlier run's work is not among those files, why not.
    pub gap: Option<String>,
}

/// The earlier run, and the step of it whose files come first.
pub struct Predecessor<'a> {
    pub run: &'a RunDir,
    pub engine: &'a Engine,
    pub task: Option<&'a TaskRun>,
    /// The check that the agent's own step will run.
    pub own_check: Option<Check>,
}

impl Predecessor<'_> {
    /// The step's files, with the work of the run's other complete steps merged in.
    pub fn hand_over(&self, context: &Context) -> Result<Handover> {
        let mut tree = self.task.and_then(|task| self.engine.work_around(task));
        let mut inherits: BTreeSet<String> =
            tree.iter().flat_map(|tree| &tree.changes).map(|it| it.to.clone()).collect();
        let mut others = self.engine.complete_units();
        let own = self.task.map(|task| &task.id);
        others.retain(|unit| !unit.steps.iter().any(|step| self.engine.is_alternative_to(step, own)));
        others.retain(|unit| !unit.step_ends.iter().all(|end| inherits.contains(end)));
        let names = others.iter().map(Unit::name).collect::<Vec<_>>().join(", ");
        let gap = match &mut tree {
            None if self.engine.units(|_| true).is_empty() => None,
            None => Some("its agent works in the checkout, which lacks the changes of the other steps".into()),
            Some(_) if others.is_empty() => None,
            Some(tree) => self
                .merge_into(context, tree, &others)?
                .map(|files| format!("the changes of step {names} conflict with its agent's in {files}")),
        };
        if gap.is_none() {
            inherits.extend(others.into_iter().flat_map(|unit| unit.step_ends));
            inherits.extend(tree.iter().flat_map(|tree| &tree.changes).map(|change| change.to.clone()));
        }
        Ok(Handover { gap, ..self.with_files(tree, inherits) })
    }

    /// For a landing that has merged all of the run's complete work into `files`.
    pub fn hand_back(&self, files: Change, asks_for_message: bool) -> Handover {
        let plan = self.engine.plan();
        let units = self.engine.complete_units();
        let inherits = units.into_iter().flat_map(|unit| unit.step_ends).chain([files.to.clone()]).collect();
        let stamps = self.task.and_then(|task| self.engine.work_around(task)?.stamps);
        let tree = ReusedTree {
            origin: files.from.clone(),
            changes: vec![files],
            setup_edits: None,
            stamps,
            handovers: Vec::new(),
        };
        let mut handover = self.with_files(Some(tree), inherits);
        let answer = self.run.answer(plan);
        let first_repaired =
            || Repaired { run: plan.run_id.clone(), answer: answer.clone(), message: NewMessage::NotAsked };
        let mut repaired = plan.work.repairs.clone().unwrap_or_else(first_repaired);
        let given = repaired.new_message(answer.as_deref()).map(|message| NewMessage::Given(message.to_owned()));
        repaired.message = if asks_for_message { NewMessage::Asked } else { given.unwrap_or_default() };
        handover.work.repairs = Some(repaired);
        handover
    }

    fn with_files(&self, tree: Option<ReusedTree>, inherits: BTreeSet<String>) -> Handover {
        let taken: HashSet<&String> = inherits.iter().collect();
        let held = if tree.is_some() { self.run.checks(self.engine, &taken) } else { Vec::new() };
        let mut checks: Vec<Check> = held.into_iter().map(|held| held.check).collect();
        checks.retain(|check| !self.own_check.as_ref().is_some_and(|own| own.is_same_command(check)));
        let (work, inputs) = self.run.work_of_continuation(self.engine, self.task.map(|task| &task.id), checks);
        Handover { tree, inherits, work, inputs, gap: None }
    }

    /// Returns the files that conflict, and then leaves `tree` as it was.
    fn merge_into(&self, context: &Context, tree: &mut ReusedTree, others: &[Unit]) -> Result<Option<String>> {
        let plan = self.engine.plan();
        let Some(trees) = &plan.worktrees else { return Ok(None) };
        let git = Git::in_repository(&context.environ, &trees.git_dir);
        let merger = Tree {
            repository: Repository { git: git.clone(), syncs_in: None },
            run: plan.recorded_as(),
            path: self.run.path(),
            checkout: &trees.checkout,
            scratch: self.run.path(),
            list_lock: &context.home.trees_lock(),
        };
        let from = tree.changes.last().map_or(&tree.origin, |last| &last.to).clone();
        let spans = span::all(others);
        let (to, conflicts) = merger.merged(&from, &spans, &format!("The work of the run {}", plan.run_id))?;
        if !conflicts.is_empty() {
            return Ok(Some(text::paths(&conflicts)));
        }
        branch::sync(context, &git)?;
        tree.handovers.push(to.clone());
        tree.changes.push(Change { files: git.differing(&from, &to)?.len() as u32, from, to });
        Ok(None)
    }
}
