//! Talking to a run that has not ended: steer, ask, answer and reject.

use std::thread;
use std::time::{Duration, Instant};

use runner::crash;
use serde::Serialize;

use crate::engine::{Asker, Engine, TaskRun};
use crate::model::error::{Error, Result};
use crate::model::fact::{Entry, Fact, Request};
use crate::model::hint::{Hint, Verb, hint};
use crate::model::id::{Part, StepId};
use crate::model::status::Status;
use crate::model::talk::{self, Delivery, MOST_MESSAGES, QuestionId, Reply, Steer};
use crate::ops::Context;
use crate::ops::control;
use crate::ops::query::result;
use crate::reconcile;
use crate::store::RunDir;

const FIRST_LOOK: Duration = Duration::from_millis(5);
const SLOWEST_LOOK: Duration = Duration::from_millis(200);
const REPAIR_EVERY: Duration = Duration::from_secs(2);

/// How a message will reach a step's agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// In its running turn.
    Live,
    /// Its attempt is stopped, and the next one has the message.
    Restart,
    NextAttempt,
}

#[derive(Debug, Serialize)]
pub struct Steered {
    pub step: StepId,
    pub route: Route,
    pub state: Delivery,
}

/// The run as it will be once the requests that are on disk have been read.
pub fn expected(run: &RunDir) -> Result<Engine> {
    let mut engine = run.load()?;
    for request in run.requests_after(engine.requests())? {
        engine.apply(Entry { at: runner::now(), fact: Fact::Requested(request) });
    }
    Ok(engine)
}

/// Waits until `look` makes something of the run, and repairs it meanwhile.
pub fn until<T>(run: &RunDir, mut look: impl FnMut(&Engine) -> Result<Option<T>>) -> Result<T> {
    let (mut seen, mut pause, mut repaired_at) = (None, FIRST_LOOK, Instant::now());
    loop {
        let stamp = Some(run.facts_stamp());
        if std::mem::replace(&mut seen, stamp) != stamp
            && let Some(value) = look(&run.load()?)?
        {
            return Ok(value);
        }
        thread::sleep(pause);
        pause = (pause + pause / 4).min(SLOWEST_LOOK);
        if repaired_at.elapsed() > REPAIR_EVERY {
            repaired_at = Instant::now();
            reconcile::repaired(run);
            runner::spawn::reap();
        }
    }
}

fn nobody_listens(engine: &Engine, why: &str) -> Error {
    let id = &engine.plan().run_id;
    Error::new(why).hint(match engine.state().has_ended() {
        true => hint![Verb::Continue.on(id), " gives its agent another turn"],
        false if engine.gate().is_some_and(|gate| engine.sends_back(gate)) => {
            hint![Verb::Reject.on(id), " sends its work back"]
        }
        false => hint!["once the run has ended, ", Verb::Continue.on(id), " gives its agent another turn"],
    })
}

/// The one agent that is at work, or else the next; or every agent of the step that `selector` names.
fn listeners<'a>(run: &RunDir, engine: &'a Engine, selector: Option<&str>) -> Result<Vec<&'a TaskRun>> {
    let within = selector.map_or(Ok(StepId::RUN), |selector| result::step_id(engine, run, selector))?;
    let mut all: Vec<&TaskRun> =
        engine.tasks().filter(|task| task.id.is_within(&within) && engine.can_hear(task)).collect();
    if all.is_empty() {
        let place = selector.map_or(format!("the run {}", run.id()), |_| format!("step {within}"));
        return Err(nobody_listens(engine, &format!("{place} has no agent that is running or yet to run")));
    }
    if selector.is_none() {
        let begun: Vec<&TaskRun> = all.iter().copied().filter(|task| task.started_at().is_some()).collect();
        all = if begun.is_empty() { all[..1].to_vec() } else { begun };
        if all.len() > 1 {
            return Err(choose_one("several agents are at work", all.iter().map(|task| &task.id)));
        }
    }
    Ok(all)
}

pub fn choose_one<'a>(problem: &str, steps: impl Iterator<Item = &'a StepId>) -> Error {
    let steps: Vec<String> = steps.take(12).map(StepId::to_string).collect();
    Error::new(problem).hint(hint!["choose with ", Hint::Step, ": ", steps.join(", ")])
}

fn route(task: &TaskRun, interrupt: bool) -> Result<Route> {
    if task.talk.messages.len() >= MOST_MESSAGES {
        return Err(Error::new(format!("step {} has had the limit of {MOST_MESSAGES} messages", task.id)));
    }
    if task.running().is_some_and(|job| matches!(job.part, Part::Rebuild | Part::Verify | Part::OldTests))
        && task.session().is_none()
    {
        return Err(Error::new(format!("the agent of step {} has finished, and has no conversation", task.id))
            .hint(hint![Verb::ForkFrom, " starts an agent with a brief of the run"]));
    }
    let Some(launch) = task.running_launch().filter(|launch| launch.job.part == Part::Work) else {
        return Ok(Route::NextAttempt);
    };
    match launch.liveness.obstacle() {
        None => Ok(Route::Live),
        Some(_) if interrupt => Ok(Route::Restart),
        Some(why) => Err(Error::new(format!("step {} is not live, since {why}", task.id))
            .hint(hint![Hint::Interrupt, " stops its attempt, and has the next one go on with the message"])),
    }
}

/// Returns once the message is on disk.
pub fn steer(
    context: &Context,
    run: &RunDir,
    step: Option<&str>,
    text: String,
    interrupt: bool,
) -> Result<Vec<Steered>> {
    talk::check(&text, "the message")?;
    let engine = expected(run)?;
    let tasks = listeners(run, &engine, step)?;
    if let Some(task) = tasks.iter().find(|task| task.talk.seat.is_some()) {
        return Err(Error::new(format!("someone is attached to step {}", task.id)).hint("say it there, or leave first"));
    }
    let routes = tasks.iter().map(|task| route(task, interrupt)).collect::<Result<Vec<_>>>()?;
    let steps: Vec<StepId> = tasks.iter().map(|task| task.id.clone()).collect();
    let number = control::file(context, run, &Request::Steer(Steer { steps: steps.clone(), text, interrupt }), None)?;

    let engine = expected(run)?;
    let steered = steps.into_iter().zip(routes).map(|(step, route)| {
        let messages = engine.task(&step).into_iter().flat_map(|task| &task.talk.messages);
        let state = messages.rev().find(|message| message.request == Some(number)).map(|message| message.state);
        Steered { step, route, state: state.unwrap_or(Delivery::Undelivered) }
    });
    let steered: Vec<Steered> = steered.collect();
    match steered.iter().all(|one| one.state == Delivery::Undelivered) {
        true => Err(nobody_listens(&engine, "the agent finished first, so the message is undelivered")),
        false => Ok(steered),
    }
}

/// Puts a question for the step that is calling, and hands the answer to `print`.
pub fn ask(context: &Context, text: String, print: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let Some((run, Some(step))) = context.own_run() else {
        return Err(
            Error::new("`cohort ask` is for a step, and this is none").hint("it takes its run from $COHORT_RUN_ID")
        );
    };
    talk::check(&text, "the question")?;
    let engine = run.load()?;
    let job = engine.task(&step).and_then(TaskRun::running);
    let _waiting = job.map(|job| crash::around("talk.clocks", || run.attempt(job).stop_clocks())).transpose()?;
    let filed = control::file(context, &run, &Request::Ask { step: step.clone(), text: text.clone() }, None)?;
    let (number, answer) = until(&run, |engine| {
        let task = engine.task(&step).filter(|task| task.running().is_some());
        let task = task.ok_or_else(|| Error::new(format!("step {step} of the run {} is not running", run.id())))?;
        let number = task.talk.questions.iter().rposition(|question| question.text == text);
        let number = number.filter(|_| engine.requests() >= filed);
        Ok(number.and_then(|number| Some((number as u32, task.talk.questions[number].answer.clone()?))))
    })?;
    print(&answer)?;
    // Without this, the agent is sent the answer as a message too.
    let _ = reconcile::request(&run, &Request::Heard(QuestionId { step, number }), None);
    Ok(())
}

pub fn answer(context: &Context, run: &RunDir, step: Option<&str>, text: String) -> Result<Status> {
    talk::check(&text, "the answer")?;
    let (id, engine) = (run.id(), expected(run)?);
    let within = step.map_or(Ok(StepId::RUN), |selector| result::step_id(&engine, run, selector))?;
    let askers: Vec<Asker> =
        engine.questions().map(|(asker, _)| asker).filter(|it| it.step().is_within(&within)).collect();
    let request = match &askers[..] {
        [Asker::Gate(gate)] => Request::Reply { gate: gate.clone(), reply: Reply::Answer(text.clone()) },
        [Asker::Task(question)] => Request::Answer { question: question.clone(), text: text.clone() },
        [_, _, ..] => return Err(choose_one("several steps have a question", askers.iter().map(Asker::step))),
        [] => {
            let place = step.map_or(format!("the run {id}"), |_| format!("step {within}"));
            return Err(Error::new(format!("{place} has no open question")).hint(match engine.gate() {
                Some(_) => hint!["it waits for ", Verb::Approve.on(id), " or ", Verb::Reject.on(id)],
                None => hint![Verb::Status.on(id), " shows where it is"],
            }));
        }
    };
    let status = control::request(context, run, &request, None)?;
    let engine = expected(run)?;
    let taken = match &askers[0] {
        Asker::Gate(gate) => engine.answer_at(gate),
        Asker::Task(QuestionId { step, number }) => {
            engine.task(step).and_then(|task| task.talk.questions.get(*number as usize)?.answer.as_deref())
        }
    };
    match taken {
        Some(taken) if taken == text => Ok(status),
        Some(_) => Err(Error::new("another answer came first")),
        None => Err(Error::new("the step ended before the answer came")),
    }
}

/// Says no at the gate that the run waits at, which may be an `ask` step.
pub fn reject(context: &Context, run: &RunDir, step: Option<&str>, text: Option<String>) -> Result<Status> {
    text.iter().try_for_each(|text| talk::check(text, "the reason"))?;
    let engine = expected(run)?;
    let within = step.map_or(Ok(StepId::RUN), |selector| result::step_id(&engine, run, selector))?;
    let questions =
        engine.questions().filter_map(|(asker, _)| matches!(asker, Asker::Gate(_)).then(|| asker.step().clone()));
    let mut gates = engine.gate().into_iter().chain(engine.approvals()).cloned().chain(questions);
    let gate = gates.find(|gate| gate.is_within(&within)).filter(|_| !engine.state().has_ended());
    if step.is_some() && gate.is_none() {
        return Err(Error::new(format!("step {within} is not waiting at a gate"))
            .hint(hint![Verb::Status.on(run.id()), " shows where the run is"]));
    }
    let gate = gate.ok_or_else(|| control::not_at_gate(&engine))?;
    let unexplained =
        if engine.sends_back(&gate) { "Your work was rejected. Look it over, and improve it." } else { "" };
    let reply = Reply::Rejection(text.unwrap_or(unexplained.into()));
    control::request(context, run, &Request::Reply { gate, reply }, None)
}
