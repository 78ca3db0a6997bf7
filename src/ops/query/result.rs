//! What runs and steps produced. Reading a result never uses it up.

use std::fs::File;
use std::io::{self, Write};

use crate::engine::Engine;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::StepId;
use crate::model::outcome::{State, StepState};
use crate::model::result::{RunResult, StepResult};
use crate::model::status::Status;
use crate::ops::query::status;
use crate::reconcile;
use crate::store::RunDir;

/// A run's result. For one that has not ended, it is what its status implies so far.
pub fn of(run: &RunDir, status: &Status) -> RunResult {
    let stored = run.result().filter(|_| status.state.has_ended());
    stored.or_else(|| run.build_result(&run.load().ok()?, status).ok()).unwrap_or_else(|| RunResult::of(status))
}

/// Writes a run's whole final output, or for one at rest short of its end the last that it has.
pub fn write_output(run: &RunDir, status: &Status, out: &mut dyn Write) -> io::Result<()> {
    match run.result().filter(|_| status.state.has_ended()).and_then(|result| result.output_file).map(File::open) {
        Some(Ok(mut file)) => io::copy(&mut file, out).map(drop),
        _ if reconcile::was_given_up(status) => Ok(()),
        // The path in the result is stale if the state directory was moved.
        _ => run.write_output(&run.load()?.final_output(), out),
    }
}

/// The status to judge a result by. A request that is about to overturn it makes the run unfinished.
pub fn current(run: &RunDir) -> Status {
    let status = status::repaired(run);
    if status.state.is_at_rest() && run.has_request(status.requests + 1) {
        Status { state: State::Running, ..status }
    } else {
        status
    }
}

/// A step, a group or a loop of a run.
pub struct Selected {
    pub id: StepId,
    /// The state that a run would have if this were all of it.
    pub state: State,
    engine: Engine,
    selector: String,
}

/// `selector` is an id or an `as` name.
pub fn select(run: &RunDir, status: &Status, selector: &str) -> Result<Selected> {
    let engine = run.load()?;
    let id = step_id(&engine, run, selector)?;
    let fresh = engine.status(&Default::default());
    let states = fresh.steps.iter().filter(|step| step.id.is_within(&id)).map(|step| match step.status {
        StepState::Complete => State::Complete,
        StepState::Failed => State::Failed,
        StepState::Cancelled => State::Cancelled,
        StepState::Pending | StepState::Queued | StepState::Running | StepState::Paused | StepState::Skipped => {
            status.state
        }
    });
    let state = states.max_by_key(|state| state.exit_code()).unwrap_or(status.state);
    Ok(Selected { id, state, engine, selector: selector.to_owned() })
}

pub fn step_id(engine: &Engine, run: &RunDir, selector: &str) -> Result<StepId> {
    engine.select(selector).map(|(id, _)| id).ok_or_else(|| {
        Error::new(format!("the run {} has no step `{selector}`", run.id())).hint(hint![
            "give an id such as 2 or 2.7, or an `as` name; ",
            Verb::Status.on(run.id()),
            " lists them"
        ])
    })
}

impl Selected {
    pub fn write_output(&self, run: &RunDir, out: &mut dyn Write) -> io::Result<()> {
        self.engine.select(&self.selector).map_or(Ok(()), |(_, source)| run.write_output(&source, out))
    }

    /// The results of the steps that it covers.
    pub fn results(&self, run: &RunDir) -> io::Result<Vec<StepResult>> {
        let mut status = self.engine.status(&crate::engine::Surroundings { now: runner::now(), ..Default::default() });
        status.steps.retain(|step| step.id.is_within(&self.id));
        Ok(run.build_result(&self.engine, &status)?.results)
    }
}
