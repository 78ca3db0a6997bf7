//! What the choice of a `--best-of` group means for its attempts.
//!
//! Nothing is merged. The worktree of the chosen attempt is the run's work, and the others are alternatives: their
//! changes stay saved, and count for nothing else.

use super::Engine;
use super::node::{Choice, End, Node};
use super::task::TaskRun;
use crate::model::best_of::ChosenBy;
use crate::model::id::StepId;
use crate::model::span::{self, Change, Unit};
use crate::model::work::ConcernKind;

/// A complete attempt that is to be assessed.
#[derive(Clone, Debug, PartialEq)]
pub struct Unassessed {
    pub attempt: StepId,
    pub changes: Vec<Change>,
    /// What its checks and its reviewer have against it.
    pub concern: Option<String>,
}

impl Engine {
    /// Each `--best-of` group around `step`, with the child of it that holds the step.
    fn attempts_around(&self, step: &StepId) -> impl Iterator<Item = (&Node, &Choice)> {
        self.graph.upwards(step).filter_map(|child| Some((child, self.choice(&child.id.parent()?)?)))
    }

    /// Present if `group` is one of `--best-of`.
    pub fn choice(&self, group: &StepId) -> Option<&Choice> {
        let group = self.graph.get(group)?.group()?;
        group.spec.best_of.as_ref().map(|_| &group.choice)
    }

    /// Whether a `--best-of` group of the run has chosen.
    pub fn has_chosen(&self) -> bool {
        self.graph.nodes().any(|node| self.choice(&node.id).is_some_and(|choice| choice.chosen.is_some()))
    }

    /// The attempts that have changes, of a group that has not chosen.
    pub fn undecided_attempts(&self) -> Vec<&StepId> {
        let trees = self.trees().filter(|(id, tree)| self.awaits_choice(id) && !tree.changes.is_empty());
        let mut attempts: Vec<&StepId> = trees.filter_map(|(id, _)| self.attempt_of(id)).collect();
        attempts.dedup();
        attempts
    }

    /// The attempt that is `step`, or has it.
    pub fn attempt_of(&self, step: &StepId) -> Option<&StepId> {
        self.attempts_around(step).next().map(|(attempt, _)| &attempt.id)
    }

    /// Whether `step` is in an attempt other than the chosen one, or is the reviewer that chose.
    pub fn is_alternative(&self, step: &StepId) -> bool {
        self.is_alternative_to(step, None)
    }

    /// As [`Engine::is_alternative`], but if the step `own` is in an attempt, that counts as chosen.
    pub fn is_alternative_to(&self, step: &StepId, own: Option<&StepId>) -> bool {
        self.attempts_around(step).any(|(attempt, choice)| {
            match own.filter(|it| attempt.id.parent().is_some_and(|group| it.is_within(&group) && **it != group)) {
                Some(own) => !own.is_within(&attempt.id),
                None => choice.chosen.as_ref().is_some_and(|(chosen, _)| *chosen != attempt.id),
            }
        })
    }

    /// Whether `step` is in an attempt of a group that has not chosen.
    pub fn awaits_choice(&self, step: &StepId) -> bool {
        self.attempts_around(step).any(|(_, choice)| choice.chosen.is_none())
    }

    /// Whether `step` is a complete attempt that could take the place of the chosen one.
    pub fn can_choose(&self, step: &StepId) -> bool {
        let choice = step.parent().and_then(|group| self.choice(&group));
        let has_changes = |choice: &Choice| choice.assessments.iter().any(|it| it.attempt == *step && it.files > 0);
        choice.is_some_and(has_changes) && self.is_complete(step) && self.is_alternative(step)
    }

    pub fn is_skipped_attempt(&self, attempt: &StepId) -> bool {
        self.graph.get(attempt).is_some_and(|node| node.skip)
    }

    /// The choice that `task` is to make, if it is the reviewer of a `--best-of` group.
    pub fn choice_before(&self, task: &TaskRun) -> Option<&Choice> {
        if task.is_reviewer { self.choice(&task.id.parent()?) } else { None }
    }

    /// All that an attempt has saved.
    pub fn units_of_attempt(&self, attempt: &StepId) -> Vec<Unit> {
        let own = self.trees().filter(|(id, tree)| id.is_within(attempt) && tree.merged.is_none());
        own.filter_map(|(_, tree)| Unit::of(tree.changes.iter().map(|(step, change)| (step, change)))).collect()
    }

    pub(super) fn changes_of_attempt(&self, attempt: &StepId) -> Vec<Change> {
        span::all(&self.units_of_attempt(attempt))
    }

    pub(super) fn unassessed(&self, group: &Node) -> Vec<Unassessed> {
        let of_attempt = |attempt: &Node| {
            let is_own = |step: &StepId| step.is_within(&attempt.id);
            let tasks = || self.tasks_within(&attempt.id);
            let edited = tasks().flat_map(TaskRun::check_concerns).find(|it| it.kind == ConcernKind::Outdated);
            let concern = self.concerns_of_steps(is_own).into_iter().chain(edited).next();
            let failed = || tasks().find(|task| task.fault().is_some()).map(|it| format!("step {} has failed", it.id));
            Unassessed {
                attempt: attempt.id.clone(),
                changes: self.changes_of_attempt(&attempt.id),
                concern: concern.map(|concern| concern.headline().to_owned()).or_else(failed),
            }
        };
        self.graph.complete_attempts(group).map(of_attempt).collect()
    }

    /// Why an attempt has dropped out, if it has.
    pub fn why_dropped(&self, attempt: &StepId) -> Option<String> {
        if let Some(End::Failed(fault)) = self.graph.get(attempt)?.end() {
            return Some(fault.error.lines().next().unwrap_or_default().trim_end_matches(':').to_owned());
        }
        let found = self.choice(&attempt.parent()?)?.assessments.iter().find(|it| it.attempt == *attempt)?;
        if found.files == 0 { Some("it changed nothing".into()) } else { found.concern.clone() }
    }

    /// What a status says of a group's choice.
    pub(super) fn notes_on_choice(&self, group: &Node) -> Vec<String> {
        let Some(Choice { chosen: Some((chosen, by)), reviewer, .. }) = self.choice(&group.id) else {
            return Vec::new();
        };
        let name = |attempt: &Node| format!("{}, step {},", attempt.spec.title(), attempt.id);
        let excuse = if reviewer.is_some() && *by == ChosenBy::Size { ", since the reviewer named none" } else { "" };
        let dropped = |it: &Node| Some(format!("{} dropped out: {}", name(it), self.why_dropped(&it.id)?));
        let first = format!("{} was chosen {by}{excuse}", name(self.graph.node(chosen)));
        [first].into_iter().chain(self.graph.attempts(group).filter_map(dropped)).collect()
    }

    /// The attempts that a recheck leaves out: all but the chosen one, or with none those whose agents have failed.
    pub(super) fn attempts_not_to_recheck(&self) -> Vec<StepId> {
        let groups = self.graph.nodes().filter(|node| self.choice(&node.id).is_some());
        let has_failed = |task: &TaskRun| {
            let counts = !task.is_reviewer && self.awaits_choice(&task.id);
            counts && task.fault().is_some() && !task.failed_beside_its_work()
        };
        let is_out = |it: &&Node| it.skip || self.is_alternative(&it.id) || self.tasks_within(&it.id).any(has_failed);
        groups.flat_map(|group| self.graph.attempts(group)).filter(is_out).map(|it| it.id.clone()).collect()
    }
}
