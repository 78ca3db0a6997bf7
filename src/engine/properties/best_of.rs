//! What must hold of the choice among the attempts of `--best-of`.

use super::Simulation;
use crate::engine::Unassessed;
use crate::model::best_of::{Assessment, ChosenBy};
use crate::model::fact::Fact;
use crate::model::id::StepId;

pub fn assessed(step: StepId, attempts: Vec<Unassessed>, die: usize) -> Fact {
    let assess = |(index, Unassessed { attempt, concern, .. })| {
        let die: usize = die + index * 3;
        let concern = concern.or((die % 5 == 4).then(|| "it deletes a test".into()));
        Assessment { attempt, files: u64::from(die % 7 != 6), lines: die as u64 % 4, concern }
    };
    Fact::Assessed { step, chosen: None, attempts: attempts.into_iter().enumerate().map(assess).collect() }
}

impl Simulation {
    /// A complete run has the changes of one complete attempt, which has dropped out only if all have.
    pub(super) fn check_choice(&self) {
        let Some(choice) = self.engine.choice(&StepId::RUN.child(0)) else { return };
        let steps: Vec<StepId> = self.engine.complete_units().into_iter().flat_map(|unit| unit.steps).collect();
        let taken = || steps.iter().filter_map(|step| self.engine.attempt_of(step));
        let Some((chosen, by)) = &choice.chosen else { return assert_eq!(taken().next(), None) };
        assert!(self.engine.is_complete(chosen), "step {chosen} is chosen, and is not complete");
        assert!(taken().all(|attempt| attempt == chosen), "an alternative is among the changes");
        let remains = choice.remaining().any(|it| it.attempt == *chosen);
        assert!(remains || *by == ChosenBy::Person || choice.remaining().next().is_none());
    }
}
