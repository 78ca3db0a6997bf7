//! The review of a step's change. Each review is an agent step within that of its author: `2.1`, then `2.2`.
//!
//! An objection goes back to the author as a failed check does, and uses one of the same `retries`.

use std::sync::Arc;

use super::Engine;

use super::flow::{failed_at, is_braked};
use super::graph::Graph;
use super::node::{End, Place};
use super::task::{Phase, Reached, Stage, TaskRun};
use crate::model::id::{JobId, StepId};
use crate::model::outcome::{Fault, Reason};
use crate::model::step;
use crate::model::text;
use crate::model::work::Concern;

impl TaskRun {
    pub(super) fn needs_review(&self) -> bool {
        self.spec.options.review.is_some() && !self.reviews.is_current
    }

    pub(super) fn is_in_review(&self) -> bool {
        matches!(self.stage, Stage::Review(_)) && !self.has_ended() && self.running().is_none()
    }

    /// What its reviewer still has against its change.
    pub fn objection(&self) -> Option<&Concern> {
        self.reviews.objection.as_ref()
    }

    /// `objection` is what the reviewer said in this job, unless it has accepted the change.
    fn reviewed(&mut self, objection: Option<(JobId, Concern)>) {
        self.reviews.is_current = true;
        self.reviews.objection = objection.as_ref().map(|(_, concern)| concern.clone());
        self.stage = Stage::Attempt;
        self.phase = match objection {
            Some((job, _)) if self.has_retry() => {
                self.retries_used += 1;
                self.feedback = Some(job);
                Phase::Due(None)
            }
            // In the checkout there is no piece of work that could wait for a person.
            Some((job, concern)) if self.tree().is_none() => {
                self.feedback = Some(job);
                Phase::Ended(Err(Fault::new(Reason::Review, text::gist(&concern.text, 2000))))
            }
            Some(_) | None => self.reach(Reached::End),
        };
        if self.has_ended() {
            self.talk.close();
        }
    }
}

impl Engine {
    /// The step whose change `reviewer` reviews, if it is a reviewer.
    pub fn author_under(&self, reviewer: &TaskRun) -> Option<&TaskRun> {
        self.task(&reviewer.id.parent().filter(|_| reviewer.is_reviewer)?)
    }
}

impl Graph {
    /// Moves a step on that is in review, and has no reviewer at work. Says if that is its end.
    pub(super) fn advance_review(&mut self, id: &StepId) -> Option<End> {
        let node = self.node(id);
        let author = node.task().filter(|author| !author.unsaved)?;
        let Stage::Review(index) = author.stage else { return None };
        let reviewer = index.map(|index| self.child(node, index));
        match reviewer.and_then(|reviewer| Some((reviewer.task()?, reviewer.end()?))) {
            Some((reviewer, End::Complete | End::Skipped)) => {
                let said = reviewer.last_attempt().filter(|_| reviewer.is_complete());
                let objection = said.and_then(|(job, verdict)| Some((job.clone(), verdict.concerns.first()?.clone())));
                self.task_mut(id)?.reviewed(objection);
            }
            Some((_, End::Failed(fault))) => {
                let fault = Fault { error: format!("its review failed: {}", fault.error), ..fault.clone() };
                self.task_mut(id)?.refuse(fault.clone());
                return Some(failed_at(id, &fault));
            }
            Some((_, End::Stopped)) => return Some(End::Stopped),
            None if is_braked(node, author) => return Some(End::Stopped),
            None => {
                let before = node.before;
                let reviewer = index.map(|index| id.child(index)).or_else(|| self.add_reviewer(id))?;
                self.activate(&reviewer, before, Default::default());
                self.begin(id);
            }
        }
        self.changed(id);
        None
    }

    fn add_reviewer(&mut self, id: &StepId) -> Option<StepId> {
        let around = self.node(id).place.clone();
        let author = self.task_mut(id)?;
        let spec = Arc::clone(author.spec.options.review.as_ref()?);
        let place = Place { tree: author.tree().unwrap_or(around.tree.clone()), ..around };
        let reviewer = id.child(author.reviews.count);
        author.stage = Stage::Review(Some(author.reviews.count));
        author.reviews.count += 1;
        self.add(reviewer.clone(), step::Node::Task(spec).into(), place);
        self.task_mut(&reviewer)?.is_reviewer = true;
        Some(reviewer)
    }
}
