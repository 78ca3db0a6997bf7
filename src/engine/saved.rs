//! A run's saved work: which changes can be taken, and which checks go with them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::trees::Destination;
use super::{Engine, TaskRun, Worktree};
use crate::model::id::StepId;
use crate::model::span::{Change, Unit};
use crate::model::task::{AgentCall, Call};
use crate::model::work::Concern;

impl Engine {
    /// The run's tree up to the last step in it that is `wanted`, and then each other tree whose owner is. A tree
    /// that its group has merged is part of another, or of the checkout. An alternative of `--best-of` is not the
    /// run's work.
    pub fn units(&self, wanted: impl Fn(&StepId) -> bool) -> Vec<Unit> {
        let unit = |(id, tree): (&StepId, &Worktree)| {
            let mut length = if wanted(id) && tree.merged.is_none() { tree.changes.len() } else { 0 };
            if *id == StepId::RUN {
                // A step that changed nothing still passed with all that came before it in the tree.
                let in_tree = self.tasks().filter(|task| task.tree() == Some(StepId::RUN) && !task.is_reviewer);
                let passed = in_tree.rev().find(|task| wanted(&task.id));
                let counts =
                    |step: &StepId| wanted(step) || passed.is_some_and(|passed| self.follows(&passed.id, step));
                length = tree.changes.iter().rposition(|(step, _)| counts(step)).map_or(0, |last| last + 1);
            }
            let unit = Unit::of(tree.changes[..length].iter().map(|(step, change)| (step, change)))?;
            Some(Unit { handovers: tree.handovers.clone(), ..unit })
        };
        self.trees().filter(|(id, _)| !self.is_alternative(id)).filter_map(unit).collect()
    }

    /// What `apply`, `land` and `pr` take.
    pub fn complete_units(&self) -> Vec<Unit> {
        self.units(|step| self.is_complete(step) && !self.awaits_choice(step))
    }

    /// The changes that lead to the files as `step` left them, with those of the steps before it in its tree.
    pub fn units_up_to(&self, step: &StepId) -> Vec<Unit> {
        let tasks = || self.tasks_within(step).filter(|task| !self.is_alternative_to(&task.id, Some(step)));
        let last = tasks().filter(|task| task.tree().is_some() && task.changes.is_some()).last();
        let Some((task, tree)) = last.and_then(|task| Some((task, self.work_around(task)?))) else { return Vec::new() };
        let is_later = |change: &&Change| {
            let mut saved = self.trees().flat_map(|(_, tree)| &tree.changes);
            saved.any(|(by, it)| it == *change && !by.is_within(step) && self.follows(by, &task.id))
        };
        Vec::from_iter(Unit::of(tree.changes.iter().take_while(|it| !is_later(it)).map(|change| (step, change))))
    }

    /// What its last agent has changed: since the files were handed to it, or else in its own step.
    pub fn last_turn(&self) -> Vec<Unit> {
        let Some(tree) = self.tree(&StepId::RUN).filter(|it| it.inherited.is_some() || !it.handovers.is_empty()) else {
            let Some(author) = self.author() else { return self.complete_units() };
            return Vec::from_iter(Unit::of(author.changes.iter().flatten().map(|change| (&author.id, change))));
        };
        let began = tree.inherited.as_ref().or(tree.handovers.last());
        let mut own = tree.changes.clone();
        match own.iter().rposition(|(_, change)| Some(&change.to) == began) {
            Some(last) => _ = own.drain(..=last),
            // The turn has extended the last change that it took over.
            None => {
                own.drain(..own.len().saturating_sub(1));
                own.iter_mut().zip(began).for_each(|((_, change), began)| change.from.clone_from(began));
            }
        }
        Vec::from_iter(Unit::of(own.iter().map(|(step, change)| (step, change))))
    }

    /// The commit of each saved change.
    pub fn saved_commits(&self) -> impl Iterator<Item = &String> {
        self.trees().flat_map(|(_, tree)| &tree.changes).map(|(_, change)| &change.to)
    }

    /// Whether it has saved any change but the `inherited` ones.
    pub fn has_own_changes(&self, inherited: &BTreeSet<String>) -> bool {
        self.saved_commits().any(|commit| !inherited.contains(commit))
    }

    /// The steps other than `except` that failed or never ran, as people read them. Checks are not among them.
    pub fn unfinished_steps(&self, except: Option<&StepId>) -> Option<String> {
        let is_wanted = |task: &TaskRun| {
            let mut around = self.graph.upwards(&task.id);
            !around.any(|node| node.superseded || node.place.in_finally || node.skipped_by().is_some())
        };
        let is_unfinished = |task: &&TaskRun| {
            let is_check = task.is_check || task.is_reviewer || task.spec.check().is_some();
            !task.is_complete()
                && !is_check
                && Some(&task.id) != except
                && is_wanted(task)
                && !self.is_alternative_to(&task.id, except)
        };
        let mut ids: Vec<String> = self.tasks().filter(is_unfinished).take(6).map(|task| task.id.to_string()).collect();
        if let Some(sixth) = ids.get_mut(5) {
            *sixth = "…".into();
        }
        (!ids.is_empty()).then(|| format!("step {}", ids.join(", ")))
    }

    /// The last agent that could edit a worktree and has a conversation. A landing sends the work back to it.
    /// Several attempts of which none is chosen have no such agent.
    pub fn author(&self) -> Option<&TaskRun> {
        let is_author =
            |task: &&TaskRun| task.session().is_some() && task.spec.agent().is_some_and(AgentCall::may_edit);
        let undecided = self.undecided_attempts();
        let counts = |task: &&TaskRun| match undecided[..] {
            [] => !self.is_alternative(&task.id),
            [only] => task.id.is_within(only),
            _ => false,
        };
        self.tasks().filter(|task| task.tree().is_some()).filter(counts).rfind(is_author)
    }

    /// The objections that stand against the changes in its worktrees. Of a loop's rounds, only the last has any.
    pub(super) fn objections(&self, wanted: impl Fn(&StepId) -> bool) -> Vec<&Concern> {
        let reviewed =
            self.tasks().filter(|task| task.spec.options.review.is_some() && task.is_complete() && wanted(&task.id));
        let latest: BTreeMap<_, _> =
            reviewed.filter_map(|task| Some(((task.tree()?, Arc::as_ptr(&task.written)), task))).collect();
        let mut tasks: Vec<&TaskRun> = latest.into_values().collect();
        tasks.sort_by_key(|task| &task.id);
        tasks.into_iter().filter_map(TaskRun::objection).collect()
    }

    /// Whether the group around the step that owns this tree merges it into another.
    pub fn is_to_be_merged(&self, tree: &StepId) -> bool {
        tree.parent().and_then(|group| self.group(&group)).is_some_and(|group| group.merge.is_some())
    }

    /// Whether a group has put changes into the user's own files.
    pub fn has_merged_into_checkout(&self) -> bool {
        self.trees().any(|(_, tree)| tree.merged == Some(Destination::Checkout) && !tree.changes.is_empty())
    }

    /// The steps whose checks speak for the changes that end at the `taken` commits, passed or not, each with its
    /// line for the shell. The checks that the run has from earlier ones are in its plan, and not among these.
    pub fn checking_steps(&self, taken: &HashSet<&String>) -> Vec<(&TaskRun, &String)> {
        let is_taken = |tree: &Worktree| tree.changes.iter().any(|(_, change)| taken.contains(&change.to));
        let counts = |task: &TaskRun, tree: &Worktree| match task.changes.iter().flatten().next_back() {
            _ if tree.merged.is_some() => tree.merged == Some(Destination::Tree),
            Some(last) => taken.contains(&last.to),
            None if self.graph.get(&task.id).is_some_and(|node| node.skip) => false,
            None if tree.changes.is_empty() && self.attempt_of(&task.id).is_some() => false,
            None if tree.changes.is_empty() => task.is_complete() || task.tree() == Some(StepId::RUN),
            None => is_taken(tree),
        };
        let has_begun = |task: &&TaskRun| task.started_at().is_some() || task.changes.is_some();
        let in_taken_tree =
            |task: &&TaskRun| task.tree().and_then(|id| self.tree(&id)).is_some_and(|it| counts(task, it));
        let tasks = self.tasks().filter(has_begun).filter(in_taken_tree);
        tasks.filter_map(|task| Some((task, script_of(task)?))).collect()
    }
}

/// Its `verify`, or the `until` that it is.
fn script_of(task: &TaskRun) -> Option<&String> {
    match &task.spec.call {
        Call::Check(_) | Call::Land(_) | Call::SendBack | Call::Follow(_) | Call::Hooks(_) => None,
        Call::Shell(script) if task.is_until() => Some(script),
        Call::Shell(_) | Call::Argv(_) | Call::Pinned { .. } | Call::Agent(_) => task.spec.options.verify.as_ref(),
    }
}
