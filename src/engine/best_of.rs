//! The choice among the members of a `--best-of` group.
//!
//! ```text
//! attempts ─> assessment ─> the reviewer, if it has one and several are left ─> the choice
//! ```
//!
//! Nothing is merged. The worktree of the chosen attempt is the run's work, and the others are alternatives: their
//! changes stay saved, and count for nothing else.

use super::Engine;
use super::flow::own_end;
use super::graph::Graph;
use super::node::{End, GroupRun, Kind, Node};
use super::task::TaskRun;
use crate::model::best_of::{Assessment, ChosenBy};
use crate::model::fact::Change;
use crate::model::id::StepId;
use crate::model::outcome::Fault;
use crate::model::span::Unit;
use crate::model::step;
use crate::model::work::ConcernKind;

/// How far a group has got with its choice.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The revision at which its members were last assessed.
    assessed_at: Option<u64>,
    pub assessments: Vec<Assessment>,
    /// The child that is to choose among those.
    reviewer: Option<usize>,
    pub chosen: Option<(StepId, ChosenBy)>,
}

/// A complete attempt that is to be assessed.
#[derive(Clone, Debug, PartialEq)]
pub struct Unassessed {
    pub attempt: StepId,
    pub changes: Vec<Change>,
    /// What its checks and its reviewer have against it.
    pub concern: Option<String>,
}

impl Choice {
    /// The attempts that have not dropped out.
    pub fn finalists(&self) -> impl Iterator<Item = &Assessment> {
        self.assessments.iter().filter(|attempt| attempt.is_in_the_running())
    }

    /// The choice that needs no reviewer. With `has_failure`, an attempt that changed nothing is no answer.
    fn by_size(&self, has_failure: bool) -> Option<(StepId, ChosenBy)> {
        let rank = |it: &&Assessment| (!it.is_in_the_running(), it.files == 0, it.lines, it.files);
        let best = self.assessments.iter().min_by_key(rank).filter(|best| best.files > 0 || !has_failure)?;
        let by = match self.finalists().count() {
            0 => ChosenBy::LastResort,
            1 => ChosenBy::Elimination,
            _ => ChosenBy::Size,
        };
        Some((best.attempt.clone(), by))
    }
}

impl Graph {
    fn attempts<'a>(&'a self, group: &'a Node) -> impl Iterator<Item = &'a Node> {
        group.group().map_or(0..0, GroupRun::members).map(|index| self.child(group, index))
    }

    fn complete_attempts<'a>(&'a self, group: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.attempts(group).filter(|attempt| attempt.end() == Some(&End::Complete))
    }

    fn choice_mut(&mut self, id: &StepId) -> Option<&mut Choice> {
        if let Kind::Group(group) = &mut self.get_mut(id)?.kind { Some(&mut group.choice) } else { None }
    }

    /// Moves a group on whose children have all ended, and says if that is its end.
    pub(super) fn advance_best_of(&mut self, id: &StepId) -> Option<End> {
        let node = self.node(id);
        let choice = &node.group()?.choice;
        if node.children.stopped > 0 {
            return Some(End::Stopped);
        }
        let failure = self.failure_of_attempts(node);
        let complete: Vec<&StepId> = self.complete_attempts(node).map(|attempt| &attempt.id).collect();
        let is_assessed = self.attempts(node).all(|attempt| Some(attempt.touched) <= choice.assessed_at)
            && choice.assessments.iter().map(|it| &it.attempt).eq(complete.iter().copied());
        let stands = |(attempt, by): &(StepId, ChosenBy)| {
            complete.contains(&attempt) && (is_assessed || *by == ChosenBy::Person)
        };
        if choice.chosen.as_ref().is_some_and(stands) {
            return Some(End::Complete);
        }
        if complete.is_empty() || !is_assessed {
            let end =
                if complete.is_empty() { Some(failure.map_or(End::Complete, End::Failed)) } else { own_end(node) };
            self.choice_mut(id)?.chosen = None;
            return end;
        }

        let mut chosen = choice.by_size(failure.is_some());
        if node.group()?.spec.reviewer().is_some() && choice.finalists().count() > 1 {
            let reviewer = choice.reviewer.map(|index| self.child(node, index));
            let Some(reviewer) = reviewer.filter(|reviewer| reviewer.end().is_some()) else {
                let (before, brake) = (self.past_of_members(node), node.brake);
                let reviewer = choice.reviewer.or_else(|| self.add_chooser(id))?;
                self.activate(&id.child(reviewer), before, brake);
                return None;
            };
            // If it has failed or named none, the smallest wins. It has accepted each of them by itself.
            let verdict = reviewer.task().filter(|task| task.is_complete()).and_then(TaskRun::last_attempt);
            let named = verdict.and_then(|(_, verdict)| verdict.choice.clone());
            if let Some(named) = named.filter(|named| choice.finalists().any(|it| it.attempt == *named)) {
                chosen = Some((named, ChosenBy::Reviewer));
            }
        }
        let end = if chosen.is_some() { End::Complete } else { failure.map_or(End::Complete, End::Failed) };
        self.choice_mut(id)?.chosen = chosen;
        Some(end)
    }

    fn failure_of_attempts(&self, group: &Node) -> Option<Fault> {
        let mut faults =
            self.attempts(group).filter_map(|it| if let End::Failed(fault) = it.end()? { Some(fault) } else { None });
        let first = faults.next()?;
        Some(Fault { error: format!("no attempt has passed; {}", first.error), ..first.clone() })
    }

    /// Returns its index among the group's children.
    fn add_chooser(&mut self, id: &StepId) -> Option<usize> {
        let node = self.node_mut(id);
        let (index, place) = (node.child_count(), node.place.clone());
        let Kind::Group(group) = &mut node.kind else { return None };
        let task = group.spec.reviewer()?.clone();
        group.added += 1;
        group.choice.reviewer = Some(index);
        self.add(id.child(index), step::Node::Task(task).into(), place);
        self.task_mut(&id.child(index))?.is_reviewer = true;
        Some(index)
    }

    pub(super) fn assessed(&mut self, id: &StepId, assessments: Vec<Assessment>, chosen: Option<(StepId, ChosenBy)>) {
        let assessed_at = Some(self.revision);
        if let Some(choice) = self.choice_mut(id) {
            *choice = Choice { assessed_at, assessments, reviewer: None, chosen };
            self.touch(id);
        }
    }

    /// A person's choice.
    pub(super) fn choose(&mut self, attempt: &StepId) {
        if let Some(choice) = attempt.parent().and_then(|group| self.choice_mut(&group)) {
            choice.chosen = Some((attempt.clone(), ChosenBy::Person));
        }
    }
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

    /// The attempt that is `step`, or has it.
    pub fn attempt_of(&self, step: &StepId) -> Option<&StepId> {
        self.attempts_around(step).next().map(|(attempt, _)| &attempt.id)
    }

    /// Whether `step` is in an attempt other than the chosen one, or is the reviewer that chose.
    pub fn is_alternative(&self, step: &StepId) -> bool {
        self.is_rival(step, None)
    }

    /// As [`Engine::is_alternative`], but if the step `favourite` is in an attempt, that counts as chosen.
    pub fn is_rival(&self, step: &StepId, favourite: Option<&StepId>) -> bool {
        self.attempts_around(step).any(|(attempt, choice)| {
            match favourite.filter(|it| attempt.id.parent().is_some_and(|group| it.is_within(&group))) {
                Some(favourite) => !favourite.is_within(&attempt.id),
                None => choice.chosen.as_ref().is_some_and(|(chosen, _)| *chosen != attempt.id),
            }
        })
    }

    /// Whether `step` is in an attempt of a group that has not chosen.
    pub(super) fn awaits_choice(&self, step: &StepId) -> bool {
        self.attempts_around(step).any(|(_, choice)| choice.chosen.is_none())
    }

    /// Whether `step` is a complete attempt that could take the place of the chosen one.
    pub fn can_choose(&self, step: &StepId) -> bool {
        let choice = step.parent().and_then(|group| self.choice(&group));
        let has_changes = |choice: &Choice| choice.assessments.iter().any(|it| it.attempt == *step && it.files > 0);
        choice.is_some_and(has_changes) && self.is_complete(step) && self.is_alternative(step)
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
        self.units_of_attempt(attempt).into_iter().flat_map(|unit| unit.spans).collect()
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

    /// Why an attempt is out of the running, if it is.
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
