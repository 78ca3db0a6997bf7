//! Saved changes, as spans between commits.

use serde::{Deserialize, Serialize};

use super::id::StepId;

/// A stretch of work in a worktree, as two commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub from: String,
    pub to: String,
    /// How many files differ between the start of the step's work and `to`.
    pub files: u32,
}

/// Changes that are taken together or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unit {
    /// One step, or those that built on one another in the run's shared tree.
    pub steps: Vec<StepId>,
    /// For each of the steps, the commit that its part ends at.
    pub step_ends: Vec<String>,
    pub spans: Vec<Change>,
    /// Where the work stood when earlier runs handed it on, oldest first.
    pub handovers: Vec<String>,
}

impl Unit {
    /// Joins the stretches that follow one another, so that a file made and later deleted is no change.
    pub fn of<'a>(parts: impl IntoIterator<Item = (&'a StepId, &'a Change)>) -> Option<Unit> {
        let mut spans = Vec::<Change>::new();
        let mut ends = std::collections::BTreeMap::new();
        for (step, change) in parts {
            match spans.last_mut() {
                Some(last) if last.to == change.from || ends.get(step) == Some(&last.to) => last.to = change.to.clone(),
                Some(_) | None => spans.push(change.clone()),
            }
            ends.insert(step.clone(), change.to.clone());
        }
        let (steps, step_ends) = ends.into_iter().unzip();
        (!spans.is_empty()).then_some(Unit { steps, step_ends, spans, handovers: Vec::new() })
    }

    /// Each step with the commit that its part ends at.
    pub fn parts(&self) -> impl Iterator<Item = (&StepId, &String)> {
        self.steps.iter().zip(&self.step_ends)
    }

    /// The steps as people read them: `2`, or `1, 2`.
    pub fn name(&self) -> String {
        self.steps.iter().map(StepId::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Its changes, less those of an earlier run that their destination `has` already.
    pub fn new_to<E>(&self, mut has: impl FnMut(&[Change]) -> Result<bool, E>) -> Result<Vec<Change>, E> {
        let [whole] = &self.spans[..] else { return Ok(self.spans.clone()) };
        for handover in self.handovers.iter().rev() {
            if has(&[Change { to: handover.clone(), ..whole.clone() }])? {
                return Ok(vec![Change { from: handover.clone(), ..whole.clone() }]);
            }
        }
        Ok(self.spans.clone())
    }
}

/// The commit that each of `units` ends at.
pub fn ends(units: &[Unit]) -> Vec<String> {
    units.iter().filter_map(|unit| Some(unit.spans.last()?.to.clone())).collect()
}

/// The spans of all `units`, in order.
pub fn all(units: &[Unit]) -> Vec<Change> {
    units.iter().flat_map(|unit| unit.spans.clone()).collect()
}
