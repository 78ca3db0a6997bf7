//! The choice among the members of a `--best-of` group.
//!
//! ```text
//! attempts ─> assessment ─> the reviewer, if it has one and several are left ─> the choice
//! ```

use super::flow::own_end;
use super::graph::Graph;
use super::node::{Choice, End, GroupRun, Kind, Node};
use super::task::TaskRun;
use crate::model::best_of::{Assessment, ChosenBy};
use crate::model::id::StepId;
use crate::model::outcome::Fault;
use crate::model::step;

impl Choice {
    /// The attempts that have not dropped out.
    pub fn remaining(&self) -> impl Iterator<Item = &Assessment> {
        self.assessments.iter().filter(|attempt| !attempt.has_dropped_out())
    }

    /// The choice that needs no reviewer. With `has_failure`, an attempt that changed nothing is no answer.
    fn by_size(&self, has_failure: bool) -> Option<(StepId, ChosenBy)> {
        let rank = |it: &&Assessment| (it.has_dropped_out(), it.files == 0, it.lines, it.files);
        let best = self.assessments.iter().min_by_key(rank).filter(|best| best.files > 0 || !has_failure)?;
        let by = match self.remaining().count() {
            0 => ChosenBy::LastResort,
            1 => ChosenBy::Elimination,
            _ => ChosenBy::Size,
        };
        Some((best.attempt.clone(), by))
    }
}

impl Graph {
    pub(super) fn attempts<'a>(&'a self, group: &'a Node) -> impl Iterator<Item = &'a Node> {
        group.group().map_or(0..0, GroupRun::members).map(|index| self.child(group, index))
    }

    pub(super) fn complete_attempts<'a>(&'a self, group: &'a Node) -> impl Iterator<Item = &'a Node> {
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
        if node.group()?.spec.reviewer().is_some() && choice.remaining().count() > 1 {
            let reviewer = choice.reviewer.map(|index| self.child(node, index));
            let Some(reviewer) = reviewer.filter(|reviewer| reviewer.end().is_some()) else {
                let (before, brake) = (self.past_of_members(node), node.brake);
                let reviewer = choice.reviewer.or_else(|| self.add_reviewer_of_attempts(id))?;
                self.activate(&id.child(reviewer), before, brake);
                return None;
            };
            // If it has failed or named none, the smallest wins. It has accepted each of them by itself.
            let verdict = reviewer.task().filter(|task| task.is_complete()).and_then(TaskRun::last_attempt);
            let named = verdict.and_then(|(_, verdict)| verdict.choice.clone());
            if let Some(named) = named.filter(|named| choice.remaining().any(|it| it.attempt == *named)) {
                chosen = Some((named, ChosenBy::Reviewer));
            }
        }
        let end = if chosen.is_some() { End::Complete } else { failure.map_or(End::Complete, End::Failed) };
        self.choice_mut(id)?.chosen = chosen;
        Some(end)
    }

    /// That of a check comes first, since `recheck` can mend it.
    fn failure_of_attempts(&self, group: &Node) -> Option<Fault> {
        let faults =
            self.attempts(group).filter_map(|it| if let End::Failed(fault) = it.end()? { Some(fault) } else { None });
        let first = faults.min_by_key(|fault| !self.is_of_a_check(fault))?;
        Some(Fault { error: format!("no attempt has passed; {}", first.error), ..first.clone() })
    }

    /// Whether `group` has chosen an attempt in which nothing has failed. A resume then leaves all of it alone.
    fn keeps_choice(&self, group: &Node) -> bool {
        let chosen = group.group().and_then(|group| group.choice.chosen.as_ref()).filter(|_| group.passes());
        chosen.is_some_and(|(chosen, _)| !self.nodes().any(|node| node.id.is_within(chosen) && node.has_failed()))
    }

    /// Whether `node` passes, and a resume leaves it so. With `tolerated`, it looks for failures within.
    pub(super) fn stays_passed(&self, node: &Node, tolerated: bool) -> bool {
        node.passes() && !tolerated || self.keeps_choice(node)
    }

    /// Returns its index among the group's children.
    fn add_reviewer_of_attempts(&mut self, id: &StepId) -> Option<usize> {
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
