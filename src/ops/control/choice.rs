//! When another attempt of `--best-of` may take the place of the chosen one.

use crate::engine::Engine;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::{RunId, StepId};
use crate::model::outcome::State;
use crate::model::work::WorkState;
use crate::ops::Context;
use crate::ops::query::live_landings::LiveLandings;
use crate::ops::query::{result, work};
use crate::store::{RunDir, StoredWork};

/// The attempt that has the step `selector`, if it could take the place of the chosen one.
pub fn choosable(run: &RunDir, engine: &Engine, selector: &str) -> Result<StepId> {
    let (id, step) = (run.id(), result::step_id(engine, run, selector)?);
    let shows = || hint![Verb::Status.on(id), " shows its attempts"];
    let Some(attempt) = engine.attempt_of(&step) else {
        return Err(Error::new(format!("step {step} is not one of several attempts")).hint(shows()));
    };
    if engine.state() != State::Complete {
        return Err(Error::new(format!("the run {id} is {}, so it has not chosen yet", engine.state())).hint(format!(
            "once it is at rest, `cohort resume {id} --skip STEP` has it choose without an unfinished attempt"
        )));
    }
    if !engine.is_alternative(attempt) {
        return Err(Error::new(format!("step {attempt} is the chosen attempt already")).hint(shows()));
    }
    if !engine.can_choose(attempt) {
        let why = engine.why_dropped(attempt).unwrap_or("it is no complete attempt".into());
        return Err(Error::new(format!("step {attempt} cannot be chosen: {why}")).hint(shows()));
    }
    Ok(attempt.clone())
}

/// Refuses if anything counts on the attempt that `run` has chosen.
pub fn refuse_if_final(context: &Context, run: &RunDir) -> Result<()> {
    let (id, stored) = (run.id(), run.work()?);
    refuse_if_delivered(run, &stored)?;
    if work::status(context, &stored).is_some_and(|work| work.state == WorkState::Applied) {
        return Err(is_final(id, "has been applied"));
    }
    if let Some(landing) = LiveLandings::default().of(&context.home, &stored.id)? {
        return Err(is_final(id, "is being landed").hint(hint![Verb::Cancel.on(&landing), " ends its landing"]));
    }
    match stacked_on(context, &stored.id)? {
        Some(above) => Err(is_final(id, &format!("has the run {above} stacked on it"))
            .hint(hint![Verb::Dismiss.on(&above), " gives that up"])),
        None => Ok(()),
    }
}

/// The part of [`refuse_if_final`] that needs nothing but the record.
pub fn refuse_if_delivered(run: &RunDir, work: &StoredWork) -> Result<()> {
    if work.record.was_delivered() { Err(is_final(run.id(), "has been landed or proposed")) } else { Ok(()) }
}

fn is_final(id: &RunId, why: &str) -> Error {
    Error::new(format!("the chosen attempt of the run {id} {why}"))
        .hint(format!("`cohort diff {id} {id}:STEP` is the patch from it to another"))
}

/// A run that has started from the files of `work`, and that nobody has given up.
fn stacked_on(context: &Context, work: &RunId) -> Result<Option<RunId>> {
    let is_above = |id: &RunId| {
        let run = context.home.run(id);
        run.plan().is_ok_and(|plan| plan.work.stacked_on.contains(work))
            && run.work().is_ok_and(|own| own.record.dismissal.is_none())
    };
    Ok(context.home.all_runs()?.into_iter().find(is_above))
}
