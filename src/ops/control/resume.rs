//! Carries a run on from its first unfinished step, with whatever is to be different.

use std::collections::BTreeMap;

use runner::environ;

use super::choice;
use crate::compile::Shell;
use crate::engine::{Engine, TaskRun};
use crate::model::error::{Error, Result};
use crate::model::fact::{Request, Resume, Switch};
use crate::model::hint::{Hint, Verb, hint};
use crate::model::id::StepId;
use crate::model::outcome::{Reason, State};
use crate::model::pin::{Pin, Runtime};
use crate::model::status::Status;
use crate::model::talk::{self, Steer};
use crate::model::task::{self, AgentCall, Call, Task};
use crate::model::usage::{Budget, Prices};
use crate::model::work::{Member, Role};
use crate::ops::query::{result, status};
use crate::ops::submit::{self, NamedCap, pins, read_only};
use crate::ops::{Context, Defaults, control};
use crate::reconcile;
use crate::runtime::pin::Pinner;
use crate::settings::Settings;
use crate::store::{QueueLock, RunDir, StoredWork};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Also try again the steps that failed under `continueOnError`.
    pub failed: bool,
    /// Look the runtimes up again.
    pub repin: bool,
    /// Start without the work that the run waits for.
    pub ignore_dependencies: bool,
    pub skip: Vec<String>,
    /// A step of the attempt of `--best-of` that is to count in place of the chosen one.
    pub choose: Option<String>,
    pub model: Option<String>,
    pub runtime: Option<String>,
    pub message: Option<String>,
    pub budget: Budget,
    /// A new total cap, for a batch.
    pub total_cost: Option<f64>,
}

/// What came of resuming several runs. One that is refused does not hold the others up.
#[derive(Default)]
pub struct Resumed {
    pub statuses: Vec<Status>,
    pub notes: Vec<String>,
    pub refusals: Vec<Error>,
}

/// Returns the status, and what the user should be warned of.
pub fn resume(context: &Context, run: &RunDir, options: &Options) -> Result<(Status, Vec<String>)> {
    resume_one(context, run, options, false)
}

pub fn resume_each(context: &Context, runs: &[RunDir], options: &Options) -> Resumed {
    resume_all(context, runs.iter(), options, false)
}

/// Starts those of a batch's `heads` that await their baseline, whatever that has found. If there are none, it carries
/// on those that are paused, failed or cancelled. One that is blocked, or waits for an approval or an answer, is
/// left to wait.
pub(super) fn resume_batch(context: &Context, heads: &[RunDir], options: &Options) -> Resumed {
    let mut held = Vec::new();
    let mut stopped = Vec::new();
    for head in heads {
        // A run that cannot be read is refused, with the cause.
        let Ok(engine) = head.load() else {
            stopped.push(head);
            continue;
        };
        let reason = engine.rest().and_then(|rest| rest.fault()).map(|fault| fault.reason);
        let waits_for_person = matches!(reason, Some(Reason::Approval | Reason::Question | Reason::Blocked));
        let has_work = engine.has_work_for(&Resume { failed: options.failed, ..Resume::default() });
        if engine.awaited_baseline().is_some() && !engine.state().has_ended() {
            held.push(head);
        } else if engine.state().is_at_rest() && has_work && !waits_for_person {
            stopped.push(head);
        }
    }
    let chosen = if held.is_empty() { stopped } else { held };
    resume_all(context, chosen.into_iter(), options, true)
}

fn resume_all<'a>(
    context: &Context,
    runs: impl Iterator<Item = &'a RunDir>,
    options: &Options,
    skip_baseline: bool,
) -> Resumed {
    let mut resumed = Resumed::default();
    for run in runs {
        match resume_one(context, run, options, skip_baseline) {
            Ok((status, mut notes)) => {
                resumed.statuses.push(status);
                notes.retain(|note| !resumed.notes.contains(note));
                resumed.notes.append(&mut notes);
            }
            Err(error) => resumed.refusals.push(error.within(format!("{} was not resumed", run.id()))),
        }
    }
    resumed
}

fn resume_one(
    context: &Context,
    run: &RunDir,
    options: &Options,
    skip_baseline: bool,
) -> Result<(Status, Vec<String>)> {
    let engine = run.load().map_err(|error| Error::from(error).within("it cannot be resumed"))?;
    control::refuse_misfire(engine.plan())?;
    // What a landing has left out is all that it has left to do.
    let (failed, budget) = (options.failed || engine.plan().workflow.is_landing(), options.budget);
    let mut resume = Resume { failed, budget, skip_baseline, model: options.model.clone(), ..Resume::default() };
    resume.ignore_dependencies = options.ignore_dependencies;
    resume.choose = options.choose.as_ref().map(|step| choice::choosable(run, &engine, step)).transpose()?;
    check(run, &engine, &resume, options)?;
    let may_choose_again =
        resume.choose.is_some() || failed && engine.has_chosen() && engine.state() == State::Complete;
    if may_choose_again {
        choice::refuse_if_final(context, run)?;
    }
    resume.skip = options.skip.iter().map(|selector| skippable(run, &engine, selector)).collect::<Result<_>>()?;
    resume.message = options.message.as_ref().map(|text| message(&engine, &resume, text)).transpose()?;
    let mut notes = Vec::new();
    if let Some(name) = &options.runtime {
        resume.switch = Some(Box::new(switch(context, &engine, name, options, &mut notes)?));
    }
    // Settings that cannot be read do not keep a run from going on as it was submitted.
    let settings = context.settings().unwrap_or_default();
    resume.prices = new_prices(&settings, &engine);
    check_caps(context, &settings, &engine, &resume)?;
    if options.repin {
        resume.pins = new_pins(context, run, &engine)?;
    }
    let _hold = pins::keep(context, &new_runtimes(&engine, &resume), &mut notes);
    // A run that is only paused keeps its submitter's environment. One that could end before it
    // reads this request must be sent one all the same. A follower may be paused for want of a login or of gh.
    let env = match std::fs::read(run.env_file()) {
        Ok(own) if !engine.state().has_ended() && engine.follower().is_none() => own,
        _ => context.saved_environ(&context.settings()?),
    };
    run.clear_starts()?;
    control::file_after(context, run, &Request::Resume(resume), Some(&env), |lock| {
        if may_choose_again {
            choice::refuse_if_delivered(run, &run.work()?)?;
        }
        make_last(run, lock)
    })?;
    let status = status::observed(run);
    for (_, below) in run.family().descendants()?.iter().filter(|_| budget.is_set()) {
        if below
            .status()
            .is_some_and(|status| status.state == State::Paused && status.cause.reason == Some(Reason::Budget))
        {
            let prices = below.load().map(|engine| new_prices(&settings, &engine)).unwrap_or_default();
            reconcile::request(below, &Request::Resume(Resume { prices, ..Resume::default() }), None)?;
        }
    }
    Ok((status, notes))
}

/// A run keeps the prices of a runtime for which the settings have none.
fn new_prices(settings: &Settings, engine: &Engine) -> BTreeMap<String, Prices> {
    let changed = |(name, runtime): (&String, &Runtime)| {
        let prices = settings.prices(name);
        (!prices.is_empty() && prices != runtime.prices).then(|| (name.clone(), prices))
    };
    engine.runtimes().iter().filter_map(changed).collect()
}

/// Refuses a resume that would only pause again, since an agent's cost would be unknown under a cap.
fn check_caps(context: &Context, settings: &Settings, engine: &Engine, resume: &Resume) -> Result<()> {
    let plan = engine.plan();
    let mut caps = NamedCap::shared(&context.home, settings, &plan.run_id, &plan.ancestors);
    caps.push(NamedCap::own(resume.budget.or(engine.budget())));
    caps.extend(NamedCap::total(&plan.work.total_caps, false));
    let mut runtimes = engine.runtimes().clone();
    let mut agents = engine.agents_left(resume);
    if let Some(switch) = &resume.switch {
        runtimes.entry(switch.name.clone()).or_insert(switch.runtime.clone());
        for agent in agents.iter_mut().filter(|agent| agent.runtime != switch.name) {
            *agent = AgentCall { runtime: switch.name.clone(), model: resume.model.clone(), ..AgentCall::default() };
        }
    }
    for (name, prices) in &resume.prices {
        runtimes.entry(name.clone()).and_modify(|runtime| runtime.prices.clone_from(prices));
    }
    submit::check_caps(&agents, &runtimes, &caps)
}

fn check(run: &RunDir, engine: &Engine, resume: &Resume, options: &Options) -> Result<()> {
    let id = run.id();
    if !engine.has_work_for(resume) && !run.has_request(engine.requests() + 1) {
        let hint = match engine.has_work_for(&Resume { failed: true, ..Resume::default() }) {
            true => hint![Verb::ResumeFailed.on(id), " tries its failed steps again"],
            false if options.message.is_some() => hint![Verb::Continue.on(id), " gives its agent another turn"],
            false => "finished work is never run twice".into(),
        };
        return Err(Error::new(format!("the run {id} is complete, so there is nothing to resume")).hint(hint));
    }
    refuse_superseded(run, &run.work()?)?;
    if options.ignore_dependencies && !(engine.plan().has_dependencies() && engine.is_yet_to_start()) {
        return Err(Error::new(format!("the run {id} waits for no other work")).hint("leave out --ignore-dependencies"));
    }
    if let Some(fault) =
        engine.blocked_by().filter(|_| !options.ignore_dependencies && engine.unmet_dependencies().is_some())
    {
        return Err(Error::new(format!("the run {id} is blocked: {}", fault.error)).hint(format!(
            "it starts by itself once that is mended; `cohort resume {id} --ignore-dependencies` starts it without"
        )));
    }
    if engine.is_in_finally() && engine.rest().is_none() {
        return Err(Error::new(format!("the run {id} is in its `finally`"))
            .hint(hint![Verb::Wait.on(id), ", and then resume it"]));
    }
    if options.model.as_ref().is_some_and(|model| model.is_empty() || model.starts_with('-')) {
        return Err(Error::new("--model needs the name of a model"));
    }
    let is_plain = matches!(
        options,
        Options { failed: false, repin: false, ignore_dependencies: _, choose: _, skip, model: None, runtime: None, message: None, budget, total_cost: _ }
            if skip.is_empty() && !budget.is_set()
    );
    match engine.rest().and_then(|rest| rest.fault()).filter(|_| is_plain).map(|fault| fault.reason) {
        Some(Reason::Approval) => Err(Error::new(format!("the run {id} is waiting for approval"))
            .hint(hint!["give it with ", Verb::Approve.on(id)])),
        Some(Reason::Question) => Err(Error::new(format!("the run {id} is waiting for an answer"))
            .hint(hint!["give it with ", Verb::Answer.on(id)])),
        Some(_) | None => Ok(()),
    }
}

/// A run goes on after continuations of it, if those have ended and have changed no file.
fn refuse_superseded(run: &RunDir, work: &StoredWork) -> Result<()> {
    let id = run.id();
    let Some(Member { run: later, role, .. }) = work.obstacle_to_resume(id) else { return Ok(()) };
    let hint = match (run.home().run(later).state(), role) {
        (None, _) => hint![Verb::Rerun.on(id), " runs it again"],
        (Some(_), Role::First | Role::Rerun | Role::Recheck) => hint!["resume that one, or ", Verb::Rerun.on(id)],
        (Some(state), _) if !state.has_ended() => hint![Verb::Wait.on(later), ", and try again"],
        (Some(_), Role::Continuation | Role::Repair) => {
            hint!["later steps would not see its changes; ", Verb::Apply.on(later), ", and then ", Verb::Rerun.on(id)]
        }
    };
    Err(Error::new(format!("the work of the run {id} has gone on as {later}")).hint(hint))
}

/// Makes it the run that its piece of work goes on in.
fn make_last(run: &RunDir, lock: &QueueLock) -> Result<()> {
    let mut work = run.work()?;
    refuse_superseded(run, &work)?;
    let Some(own) = work.record.position(run.id()) else {
        return Err(Error::new(format!("the run {} was removed just now", run.id())));
    };
    let mut member = Member { rejected: false, ..work.record.runs[own].clone() };
    member.has_stood |=
        member.role == Role::Rerun && run.state().is_some_and(State::has_ended) && !work.is_void(&member);
    if work.record.runs.last() != Some(&member) || work.record.dismissal.is_some() {
        work.put_last(lock, member)?;
    }
    Ok(())
}

/// Refuses a run that is at work, with `hint`.
fn require_rest(engine: &Engine, hint: Hint) -> Result<()> {
    let error = || Error::new(format!("the run {} is {}", engine.plan().run_id, engine.state())).hint(hint);
    engine.rest().map(drop).ok_or_else(error)
}

fn skippable(run: &RunDir, engine: &Engine, selector: &str) -> Result<StepId> {
    let (id, step) = (run.id(), result::step_id(engine, run, selector)?);
    require_rest(engine, hint![Verb::Pause.on(id), " first"])?;
    if !engine.can_skip(&step) {
        return Err(Error::new(format!("step {step} is over, so there is nothing to skip"))
            .hint(hint![Verb::Status.on(id), " shows the steps"]));
    }
    Ok(step)
}

/// It goes to the agents that were cut short, or else to the next one.
fn message(engine: &Engine, resume: &Resume, text: &str) -> Result<Steer> {
    let id = &engine.plan().run_id;
    talk::check(text, "the message")?;
    require_rest(engine, hint![Verb::Steer.on(id), " reaches an agent at work"])?;
    let is_left = |task: &&TaskRun| {
        engine.would_resume(task, resume.failed) && !resume.skip.iter().any(|skipped| task.id.is_within(skipped))
    };
    let left = || engine.tasks().filter(is_left);
    let mut steps: Vec<StepId> =
        left().filter(|task| task.started_at().is_some()).map(|task| task.id.clone()).collect();
    if steps.is_empty() {
        steps.push(left().next().map(|task| task.id.clone()).ok_or_else(|| {
            Error::new(format!("the run {id} has no agent step left, so nobody would get the message"))
                .hint(hint![Verb::Continue.on(id), " gives an agent that has finished another turn"])
        })?);
    }
    Ok(Steer { steps, text: text.to_owned(), interrupt: false })
}

/// Models and arguments are in one CLI's own terms, so they stay behind.
fn switch(
    context: &Context,
    engine: &Engine,
    name: &str,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<Switch> {
    let (plan, id) = (engine.plan(), &engine.plan().run_id);
    require_rest(engine, hint![Verb::Pause.on(id), " first"])?;
    let written: Vec<&Task> = plan.workflow.tasks().into_iter().filter(|task| task.agent().is_some()).collect();
    if written.is_empty() {
        return Err(Error::new(format!("the run {id} has no agent step, so --runtime has nothing to apply to")));
    }
    let (settings, defaults) = (context.settings()?, Defaults::default());
    let mut compiler = context.compiler(&settings, &defaults, plan.workflow.cwd.clone());
    compiler.inherited = engine.runtimes().clone();
    let name = compiler.choose_runtime(Some(name.to_owned()), None)?;
    let mut calls = BTreeMap::new();
    let bubblewrap = read_only::Bubblewrap::new();
    for (task, old) in written.iter().filter_map(|task| Some((task, task.agent()?))) {
        let mut call = old.clone();
        if old.runtime != name {
            if old.is_bound_to_runtime {
                return Err(Error::new(format!("{name} cannot hold `{}` to the limits in its file", old.name))
                    .hint(hint!["take them out of it, name the runtime there, and ", Verb::Rerun.on(id)]));
            }
            call = AgentCall { runtime: name.clone(), model: options.model.clone(), provider: None, ..call };
            call.fallback_models.clear();
            call.args.clear();
            if matches!(call.context, task::Context::Fork(_) | task::Context::Continued(_)) {
                call.context = task::Context::Fresh;
                compiler.note(format!("{}: its earlier conversation cannot go with it to {name}", call.name));
            }
            if old.model.is_some() && call.model.is_none() || !old.fallback_models.is_empty() || !old.args.is_empty() {
                compiler.note(format!(
                    "{}: its models and arguments were for {}, and are left out",
                    call.name, old.runtime
                ));
            }
            compiler.fit(&mut call, if plan.fork.is_some() { Shell::Kept } else { Shell::Withheld })?;
        }
        let mut switched = Task { call: Call::Agent(Box::new(call)), ..(*task).clone() };
        read_only::enforce_on(context, &mut compiler, &bubblewrap, &mut switched)?;
        submit::check_backend(&[&switched], &compiler.runtimes)?;
        calls.extend(switched.agent().map(|call| (old.digest(), call.clone())));
    }
    notes.append(&mut compiler.notes);
    let runtime = compiler.runtimes.remove(&name).ok_or_else(|| Error::new(format!("{name} could not be pinned")))?;
    Ok(Switch { name, runtime, calls })
}

/// Each name is looked up as the caller would, or else as the submitter would.
fn new_pins(context: &Context, run: &RunDir, engine: &Engine) -> Result<BTreeMap<String, Pin>> {
    let (pinner, cwd) = (Pinner { cache: context.home.cache() }, &engine.plan().workflow.cwd);
    let repin = |(name, runtime): (&String, &Runtime)| {
        let own = environ::read(&run.env_file(), Some(name)).ok();
        let as_submitter = |error| own.as_ref().and_then(|own| pinner.repin(runtime, own, cwd).ok()).ok_or(error);
        let mut pin = pinner.repin(runtime, &context.environ, cwd).or_else(as_submitter).map_err(|error: Error| {
            error.within(format!("the runtime {name} cannot be pinned again")).hint("install it, then try again")
        })?;
        // A shim goes by the environment of the steps, and that stays the submitter's.
        if let Some(own) = own.filter(|_| pin.is_indirect() && !engine.state().has_ended()) {
            pinner.identify(&mut pin, runtime.flags, &own, cwd);
        }
        Ok((name.clone(), pin))
    };
    engine.runtimes().iter().map(repin).collect()
}

/// The runtimes that `resume` pins.
fn new_runtimes(engine: &Engine, resume: &Resume) -> BTreeMap<String, Runtime> {
    let repinned = engine.runtimes().iter().filter_map(|(name, runtime)| {
        Some((name.clone(), Runtime { pin: resume.pins.get(name)?.clone(), ..runtime.clone() }))
    });
    repinned.chain(resume.switch.as_ref().map(|to| (to.name.clone(), to.runtime.clone()))).collect()
}
