//! Gives a person a step's conversation, in its agent's own terminal interface.
//!
//! Their turn is a job of the step like any other, so nothing else has the conversation meanwhile, what they
//! change is saved, and nothing outlives it. Its keeper is this process, since this one has the terminal.

use std::cell::Cell;
use std::io;

use runner::bell::Bell;
use runner::lock::Lock;
use runner::{crash, durable, keeper};

use crate::engine::{Engine, TaskRun};
use crate::model::error::{Error, Result};
use crate::model::fact::{Ending, Fact, Request, Seat};
use crate::model::hint::{Verb, hint};
use crate::model::id::{Part, StepId};
use crate::model::outcome::Fault;
use crate::ops::Context;
use crate::ops::control::{self, talk};
use crate::ops::query::result;
use crate::ops::submit::continuation::{self, agent_of, cli_of};
use crate::ops::submit::fork;
use crate::store::RunDir;

/// A step whose conversation is being made ready for the caller.
pub struct Attachment {
    /// A run that has ended stays as it is, so this may be a new one that continues it.
    pub run: RunDir,
    pub notes: Vec<String>,
    seat: Seat,
    held: (Lock, Bell),
}

fn occupy(run: &RunDir, seat: &Seat) -> io::Result<(Lock, Bell)> {
    durable::make_dirs(run.seat(seat).dir())?;
    run.seat(seat).occupy()
}

pub fn begin(context: &Context, run: &RunDir, step: Option<&str>) -> Result<Attachment> {
    let number = fastrand::u32(..);
    if result::current(run).state.has_ended() {
        let (seat, held) = (Seat { step: continuation::only_step(), number }, Cell::new(None));
        let options = continuation::Options { step: step.map(str::to_owned), ..Default::default() };
        let fill = |draft: &RunDir| occupy(draft, &seat).map(|occupied| held.set(Some(occupied)));
        let engine = run.load()?;
        check_terminal(&engine, agent_of(run, &engine, step)?)?;
        let continuation = continuation::prepare(context, run, String::new(), &options)?;
        if !continuation.has_conversation() {
            return Err(Error::new("the step's conversation was never saved, or has been deleted")
                .hint(hint![Verb::Continue.on(run.id()), " has its agent go on in a new one"]));
        }
        let submitted = continuation.submit(context, vec![Fact::Seated(seat.clone())], &fill)?;
        let held = held.take().ok_or_else(|| Error::new("the new run was made without a place for the terminal"))?;
        return Ok(Attachment { run: submitted.run, notes: submitted.notes, seat, held });
    }
    let engine = talk::expected(run)?;
    let seat = Seat { step: choose(run, &engine, step)?.id.clone(), number };
    let held = occupy(run, &seat)?;
    control::file(context, run, &Request::Attach(seat.clone()), None)?;
    Ok(Attachment { run: run.clone(), notes: Vec::new(), seat, held })
}

fn check_terminal(engine: &Engine, task: &TaskRun) -> Result<()> {
    match cli_of(engine, task)?.traits().is_acp() {
        true => Err(Error::new(format!("step {} runs over ACP, which has no terminal interface", task.id))
            .hint(hint![Verb::Steer, " and ", Verb::Continue, " reach it"])),
        false => Ok(()),
    }
}

fn choose<'a>(run: &RunDir, engine: &'a Engine, selector: Option<&str>) -> Result<&'a TaskRun> {
    let at_work: Vec<&TaskRun> =
        engine.tasks().filter(|task| task.started_at().is_some() && engine.can_hear(task)).collect();
    let task = match (selector, &at_work[..]) {
        (None, [only]) => only,
        (None, [_, _, ..]) => {
            return Err(talk::choose_one("several agents are at work", at_work.iter().map(|it| &it.id)));
        }
        (None, []) | (Some(_), _) => agent_of(run, engine, selector)?,
    };
    let (id, step) = (run.id(), &task.id);
    check_terminal(engine, task)?;
    if let Some(obstacle) = engine.obstacle_to_attach(task) {
        return Err(Error::new(format!("step {step} cannot be taken over: {obstacle}")).hint(hint![
            "try again when the run has ended; ",
            Verb::Status.on(id),
            " shows where it is"
        ]));
    }
    let session = fork::live_session(run, engine, task).or(task.session().cloned());
    match session.and_then(|session| session.file) {
        Some(_) => Ok(task),
        None => Err(Error::new(format!("step {step} has saved no conversation yet")).hint("try again in a moment")),
    }
}

impl Attachment {
    pub fn step(&self) -> &StepId {
        &self.seat.step
    }

    /// Runs the interface until the person leaves, and returns once what they did is saved. Gives the
    /// fault, if it did not end well.
    pub fn take_over(self) -> Result<Option<Fault>> {
        let Attachment { run, seat, held, .. } = self;
        let job = talk::until(&run, |engine| {
            let task = engine.task(&seat.step).filter(|task| task.talk.seat == Some(seat.number));
            let is_unread = run.has_request(engine.requests() + 1);
            match (task.and_then(TaskRun::running).filter(|job| job.part == Part::Attach), engine.rest()) {
                (Some(job), _) => Ok(Some(job.clone())),
                (None, rest) if is_unread || task.is_some() && rest.is_none() => Ok(None),
                (None, rest) => {
                    let fault =
                        engine.task(&seat.step).and_then(TaskRun::fault).cloned().or(rest.and_then(|it| it.fault()));
                    let cause = fault.map_or("it has moved on".into(), |fault| fault.error);
                    Err(Error::new(format!("step {} was not handed over: {cause}", seat.step))
                        .hint(hint![Verb::Status.on(run.id()), " shows where it is"]))
                }
            }
        })?;
        crash::around("attach.keep", || keeper::run_here(&run.attempt(&job), held))?;
        talk::until(&run, |engine| {
            let verdict = engine.task(&job.step).and_then(|task| task.jobs().find(|(own, _)| **own == job));
            Ok(match verdict.map(|(_, verdict)| verdict.map(|verdict| &verdict.ending)) {
                Some(None) => None,
                Some(Some(Ending::Failed(fault) | Ending::Held(fault))) => Some(Some(fault.clone())),
                Some(Some(Ending::Complete | Ending::Stopped)) | None => Some(None),
            })
        })
    }
}
