//! How far one piece of work has got in a landing.

use std::sync::Arc;

use crate::model::Millis;
use crate::model::id::{JobId, RunId, StepId};
use crate::model::land::{Candidate, Land, LandOutcome, Rejection};
use crate::model::outcome::Fault;

#[derive(Clone, Debug, Default)]
pub struct LandRun {
    pub stage: LandStage,
    /// The work as it was last taken.
    pub candidate: Option<Arc<Candidate>>,
    /// Which half of a failed batch it is in.
    pub part: u32,
    /// How often it has gone back to its agent, and the step that last sent it.
    pub repairs: u32,
    pub sent_by: Option<StepId>,
    /// The run that `sent_by` submitted has yet to be taken.
    pub awaits_repair: bool,
    /// The set-up or check that failed on it alone.
    pub failed_job: Option<JobId>,
    /// The blocks of set-ups and checks that have run on a merge with its work, oldest first.
    pub suites: Vec<StepId>,
    pub notes: Vec<String>,
    /// When it first found the run unfinished that it is yet to take.
    pub waits_since: Option<Millis>,
    pub began_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    /// How many steps have been added below its own.
    pub children: usize,
}

#[derive(Clone, Debug, Default)]
pub enum LandStage {
    /// Its work is to be looked at.
    #[default]
    Due,
    Awaiting(RunId),
    /// An automatic step waits for its work to change. The fault says why that could not land as it was.
    Watching(Option<Fault>),
    Ready,
    /// The step `sent_by` is submitting a repair.
    SendingBack(Box<Rejection>),
    /// It is left out, once its work's record says so.
    Rejected(Box<Rejection>),
    Ended(LandOutcome),
}

impl LandRun {
    pub fn of(land: &Land) -> LandRun {
        let stage = if land.automatic.is_some() { LandStage::Watching(None) } else { LandStage::Due };
        LandRun { stage, ..LandRun::default() }
    }

    pub fn outcome(&self) -> Option<&LandOutcome> {
        if let LandStage::Ended(outcome) = &self.stage { Some(outcome) } else { None }
    }

    /// Has it begin again. The steps below it stay, for their logs.
    pub fn reset(&mut self) {
        *self = LandRun { children: self.children, suites: std::mem::take(&mut self.suites), ..LandRun::default() };
    }

    /// What came of it in a line, and then its notes.
    pub fn lines(&self) -> Vec<String> {
        let summary = self.outcome().map(|outcome| match outcome {
            LandOutcome::Landed { summary, .. }
            | LandOutcome::Present { summary }
            | LandOutcome::Accepted { summary } => summary.clone(),
            LandOutcome::Repaired { run } => format!("it went back to its agent, in the run {run}"),
            LandOutcome::Dismissed => "passed over, since it was dismissed".into(),
            LandOutcome::LeftOut(fault) => format!("left out: {}", fault.error),
        });
        summary.into_iter().chain(self.notes.iter().cloned()).collect()
    }
}
