//! A new run in which one agent of an ended run goes on, with its conversation and with all that its work has.

use std::io;

use super::commit::{Seed, Submitted, commit_one};
pub use super::continued_agent::only_step;
use super::continued_agent::{self, conversation_copy};
use super::handover::{Handover, Predecessor};
use super::succession::SentByFollower;
use super::succession::{self, Succession};
use super::worktrees;
use crate::engine::{Engine, TaskRun, TreeStage};
use crate::model::check::Check;
use crate::model::error::{Error, Result};
use crate::model::fact::Fact;
use crate::model::hint::{Verb, hint};
use crate::model::id::StepId;
use crate::model::land::{Feedback, FeedbackCause};
use crate::model::outcome::State;
use crate::model::span::Change;
use crate::model::spec::{self, ContinuedAgent, Origin, RunSpec, Target, Tasks};
use crate::model::task::{AgentCall, Session};
use crate::model::usage::{Budget, Usage};
use crate::model::work::{Comment, FromRequest, RequestEvent, RetryScope, Role, Work};
use crate::model::{talk, text};
use crate::ops::control::choice;
use crate::ops::query::result;
use crate::ops::{Context, control};
use crate::runtime::{self, Cli};
use crate::store::{CheckInput, Fill, RunDir, StoredWork, WorkVersion};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub step: Option<String>,
    pub model: Option<String>,
    pub label: Option<String>,
    pub budget: Budget,
}

/// All that a continuation takes from the runs before it.
pub struct Continuation {
    /// The run that has the files.
    old: RunDir,
    agent: ContinuedAgent,
    text: String,
    options: spec::Options,
    origin: Origin,
    inputs: Vec<CheckInput>,
    /// The steps of the other attempts of `--best-of`.
    alternatives: Vec<StepId>,
    /// Without one, the new run is a piece of work of its own.
    succession: Option<Succession>,
    cli: &'static dyn Cli,
}

/// The agent step that goes on.
struct ContinuedStep<'a> {
    run: &'a RunDir,
    engine: &'a Engine,
    task: &'a TaskRun,
}

pub fn continue_run(context: &Context, run: &RunDir, text: String, options: &Options) -> Result<Submitted> {
    talk::check(&text, "the message")?;
    prepare(context, run, text, options)?.submit(context, Vec::new(), &|_| Ok(()))
}

/// As [`continue_run`] for the agent that wrote the work, with a `text` that has the `comments`. It is refused unless
/// the work is still at the version `seen`.
pub fn continue_with_comments(
    context: &Context,
    run: &RunDir,
    text: String,
    seen: &WorkVersion,
    comments: Vec<Comment>,
) -> Result<Submitted> {
    talk::check(&text, "the message")?;
    let step = run.load()?.author().map(|author| author.id.to_string());
    let mut continuation = prepare(context, run, text, &Options { step, ..Options::default() })?;
    match &mut continuation.succession {
        Some(succession) => {
            succession.version.clone_from(seen);
            succession.comments = comments;
        }
        None if comments.is_empty() => {}
        None => {
            return Err(Error::new(format!("no one agent of the run {} has all of its changes", run.id()))
                .hint(hint![Verb::Continue.on(run.id()), " gives one of them another turn"]));
        }
    }
    continuation.submit(context, Vec::new(), &|_| Ok(()))
}

/// Has the last agent of `run` that could edit go on in the files of `feedback`.
///
/// `is_merged` says that those are made from the branch that the work is to land on, and not from its own start.
pub fn repair(
    context: &Context,
    run: &RunDir,
    text: String,
    feedback: &Feedback,
    is_merged: bool,
) -> Result<Submitted> {
    let asks_for_message = matches!(feedback.cause, FeedbackCause::CommitMessage(_));
    let repair = prepare_repair(run, text, feedback.files.clone(), asks_for_message, |work| {
        if is_merged {
            // The branch had all that the work was stacked on.
            work.stacked_on.clear();
            work.below.clear();
            work.from_request = None;
        }
    })?;
    repair.submit(context, Vec::new(), &|_| Ok(()))
}

/// What a follower has the agent of a piece of work see to.
pub struct RequestFeedback {
    pub text: String,
    pub files: Change,
    /// Absent if the work has no request yet.
    pub from_request: Option<FromRequest>,
    pub scope: RetryScope,
    pub events: Vec<RequestEvent>,
}

/// As [`repair`], for a follower. `head` has to stand for the work.
pub fn repair_for_request(context: &Context, head: &RunDir, feedback: RequestFeedback) -> Result<Submitted> {
    let RequestFeedback { text, files, from_request, scope, events } = feedback;
    let mut repair = prepare_repair(head, text, files, false, |work| work.from_request = from_request)?;
    let gone_on = || Error::new(format!("the work of the run {} has gone on just now", head.id()));
    repair.succession.as_mut().ok_or_else(gone_on)?.by_follower = Some(SentByFollower { scope, events });
    repair.submit(context, Vec::new(), &|_| Ok(()))
}

fn prepare_repair(
    run: &RunDir,
    text: String,
    files: Change,
    asks_for_message: bool,
    adjust: impl FnOnce(&mut Work),
) -> Result<Continuation> {
    let work = run.work()?;
    let version = work.version();
    let engine = run.load()?;
    let task = engine.author().ok_or_else(|| Error::new("no agent with a conversation wrote it"))?;
    let continued = ContinuedStep { run, engine: &engine, task };
    let predecessor = Predecessor { run, engine: &engine, task: Some(task), own_check: continued.check() };
    let version = work.is_head(run.id()).then_some(version);
    let mut handover = predecessor.hand_back(files, asks_for_message);
    adjust(&mut handover.work);
    continued.go_on(&predecessor, handover, version, text, &Options::default())
}

/// The agent step that `selector` names, or else the one that began last.
pub fn agent_of<'a>(run: &RunDir, engine: &'a Engine, selector: Option<&str>) -> Result<&'a TaskRun> {
    let within = match (selector, &engine.undecided_attempts()[..]) {
        (Some(selector), _) => result::step_id(engine, run, selector)?,
        (None, []) => StepId::RUN,
        (None, [only]) => (*only).clone(),
        (None, [first, ..]) => {
            return Err(Error::new(format!("the run {} has chosen none of its attempts", run.id()))
                .hint(format!("name the step of one, as in --step {first}")));
        }
    };
    let begun = engine.tasks().filter(|task| task.id.is_within(&within) && task.spec.agent().is_some());
    let begun = begun.filter(|task| !task.is_reviewer || task.id == within);
    begun
        .filter(|task| task.started_at().is_some() || task.session().is_some())
        .max_by_key(|task| (!engine.is_alternative(&task.id), task.started_at()))
        .ok_or_else(|| {
            let place = selector.map_or(format!("the run {}", run.id()), |_| format!("step {within}"));
            Error::new(format!("no agent has run in {place}, so there is no conversation"))
                .hint(hint![Verb::Status.on(run.id()), " shows its steps"])
        })
}

/// The CLI that holds a step's conversation.
pub fn cli_of(engine: &Engine, task: &TaskRun) -> Result<&'static dyn Cli> {
    let name = task.spec.runtime().unwrap_or_default();
    engine.runtimes().get(name).and_then(runtime::driven).ok_or_else(|| {
        Error::new(format!("step {} runs on {name}, which has no conversations", task.id))
            .hint(hint![Verb::ForkFrom, " starts an agent with a brief of the run"])
    })
}

/// The run in which a person has taken over this step's conversation since, if there is one.
fn attached_as(work: &StoredWork, run: &RunDir, session: Option<&Session>) -> Option<RunDir> {
    let successor = run.home().run(work.record.successor_of(run.id())?);
    let engine = successor.load().ok().filter(|engine| engine.plan().continues.is_some())?;
    let task = engine.task(&only_step())?;
    (task.session()?.id == session?.id).then_some(successor)
}

/// Work in a worktree goes on from its head, whichever of its runs is named. `--step` may name an earlier run's agent.
pub fn prepare(context: &Context, named: &RunDir, text: String, options: &Options) -> Result<Continuation> {
    let id = named.id();
    control::refuse_too_new(named)?;
    let work = named.work()?;
    let version = work.version();
    refuse_unended(named)?;
    let has_trees = named.plan()?.workflow.has_trees();
    let old = if has_trees { latest_files(&work, named)? } else { named.clone() };
    let run = if options.step.is_some() { named } else { &old };
    let engine = run.load()?;
    let old_engine = old.load()?;
    let task = agent_of(run, &engine, options.step.as_deref())?;
    if let Some(successor) = attached_as(&work, run, task.session()) {
        let step = Some(only_step().to_string());
        return prepare(context, &successor, text, &Options { step, ..options.clone() })
            .map_err(|error| error.within(format!("someone has attached to the run {id}, as {}", successor.id())));
    }

    let continued = ContinuedStep { run, engine: &engine, task };
    let mut notes = continued.notes();
    if engine.is_alternative(&task.id) && !task.is_reviewer {
        if old.id() != id {
            return Err(Error::new(format!("the work has gone on from the chosen attempt, as the run {}", old.id()))
                .hint(hint![Verb::ForkFrom.on(id), " with --step starts an agent with another attempt's files"]));
        }
        choice::refuse_if_final(context, run)?;
        notes.push(format!("step {} was not chosen; the work goes on with its files alone", task.id));
    }
    let anchor = match run.id() == old.id() {
        true => Some(task),
        false => old_engine
            .tasks()
            .rfind(|task| task.tree().is_some() && task.changes.is_some() && !old_engine.is_alternative(&task.id)),
    };
    let mut own_check = continued.check();
    own_check.iter_mut().for_each(|check| check.move_paths(run.path(), old.path()));
    let predecessor = Predecessor { run: &old, engine: &old_engine, task: anchor, own_check };
    let handover = predecessor.hand_over(context)?;
    if old.id() != id {
        notes.push(format!("the work of {id} is in the run {}, so this goes on from there", old.id()));
    } else if let Some(successor) = work.record.successor_of(id).filter(|_| !has_trees) {
        notes.push(format!("this goes on from the run {id}, without what {successor} has done since"));
    }
    let apart = |gap| format!("{gap}, so this is a piece of work of its own; those stay in the run {}", old.id());
    notes.extend(handover.gap.as_ref().map(apart));
    let version = (handover.gap.is_none() && work.unfinished().is_none()).then_some(version);
    let mut continuation = continued.go_on(&predecessor, handover, version, text, options)?;
    continuation.agent.notes.extend(notes);
    Ok(continuation)
}

fn refuse_unended(run: &RunDir) -> Result<()> {
    let id = run.id();
    let state = result::current(run).state;
    if state.has_ended() {
        return Ok(());
    }
    Err(Error::new(format!("the run {id} is {state}")).hint(match state {
        State::Paused => hint![Verb::ResumeWithMessage.on(id), " carries it on; or cancel it, and then continue"],
        _ => hint![Verb::Steer.on(id), " reaches an agent at work"],
    }))
}

/// The head, or `named` if that has gone on from the head and come to nothing.
fn latest_files(work: &StoredWork, named: &RunDir) -> Result<RunDir> {
    succession::refuse_unfinished(work, named.id())?;
    let Some((head, own)) = work.head().zip(work.record.position(named.id())) else { return Ok(named.clone()) };
    let run = work.run(if own > head && work.record.runs[own].role != Role::Rerun { own } else { head });
    if !run.exists() {
        return Err(Error::new(format!(
            "the work of {} went on in the run {}, which is removed",
            named.id(),
            run.id()
        ))
        .hint("start a new run"));
    }
    Ok(run)
}

impl ContinuedStep<'_> {
    fn check(&self) -> Option<Check> {
        self.run.rendered(self.engine, self.task, self.task.spec.options.verify.as_ref()?)
    }

    fn notes(&self) -> Vec<String> {
        let ContinuedStep { engine, task, .. } = self;
        let can_edit = |task: &&TaskRun| task.spec.agent().is_some_and(AgentCall::may_edit);
        let has_run =
            |other: &&TaskRun| other.started_at().is_some() && !engine.is_alternative_to(&other.id, Some(&task.id));
        let editor = engine.tasks().filter(has_run).rfind(can_edit).filter(|_| !can_edit(task));
        let kept = task.tree().and_then(|id| engine.tree(&id)).filter(|tree| matches!(tree.stage, TreeStage::Kept(_)));
        let of_editor = editor.map(|editor| {
            let title = text::gist(&task.spec.title(), 60);
            let other = text::gist(&editor.spec.title(), 60);
            format!("step {} ({title}) is read-only; --step {} goes on with {other}", task.id, editor.id)
        });
        let of_kept = kept.map(|tree| {
            format!("the worktree {} was kept, and what was not saved of it stays there", tree.path.display())
        });
        of_editor.into_iter().chain(of_kept).collect()
    }

    /// With a `version` of the predecessor's work, the new run is the next of that work.
    fn go_on(
        &self,
        Predecessor { run: old, engine: old_engine, task: anchor, .. }: &Predecessor,
        Handover { tree, inherits, mut work, inputs, .. }: Handover,
        version: Option<WorkVersion>,
        mut text: String,
        options: &Options,
    ) -> Result<Continuation> {
        let cli = cli_of(self.engine, self.task)?;
        let plan = old_engine.plan();
        if cli.traits().is_acp() && self.task.tree().is_some() {
            let name = self.task.spec.runtime().unwrap_or_default();
            return Err(Error::new(format!("{name} cannot take a conversation out of the worktree that it began in"))
                .hint(hint![
                    Verb::ForkFrom.on(self.run.id()),
                    " starts an agent with its files and a brief of the run"
                ]));
        }
        let mut agent = continued_agent::of(self.run, self.engine, self.task, options.model.clone(), tree.is_some());
        if agent.session.is_none() {
            text = continued_agent::with_earlier_task(&text, self.engine.plan(), self.task);
        }
        // An objection must not be lost because another of the work's agents goes on.
        if agent.options.review.is_none() {
            agent.options.review = plan.workflow.tasks().iter().rev().find_map(|task| task.options.review.clone());
        }
        if self.run.id() != old.id() {
            agent.options.sandbox = agent.options.sandbox.or(work.confined.as_ref().map(|it| it.sandbox.clone()));
        }
        if version.is_none() {
            work.first = None;
            work.spent = Usage::default();
        }
        let setup = tree.as_ref().and(plan.worktrees.as_ref()).and_then(|worktrees| worktrees.setup.clone());
        let options = spec::Options {
            label: options.label.clone().or(plan.label.clone()),
            cwd: Some(plan.workflow.cwd.clone()),
            notify: plan.notify.clone(),
            budget: options.budget.or(plan.budget_to_keep(old_engine.budget())),
            wait_for_quota: plan.workflow.wait_for_quota,
            // An empty one keeps that of the settings out.
            worktree_setup: Some(setup.unwrap_or_default()),
            no_sync_work: !plan.sync_work,
            ..spec::Options::default()
        };
        let role = if work.repairs.is_some() { Role::Repair } else { Role::Continuation };
        let origin = spec::Continuation { of: old.id().clone(), recorded_as: plan.recorded_as().clone(), tree, work };
        let origin = if role == Role::Repair { Origin::Repair(origin) } else { Origin::Continuation(origin) };
        let succession = version.map(|version| Succession::new(old, version, role, inherits));
        let steps = old_engine.tasks().map(|task| task.id.clone());
        let alternatives =
            steps.filter(|step| old_engine.is_alternative_to(step, anchor.map(|task| &task.id))).collect();
        Ok(Continuation { old: (*old).clone(), agent, text, options, origin, inputs, alternatives, succession, cli })
    }
}

impl Continuation {
    /// Whether the agent goes on in its own conversation, and not in a new one.
    pub fn has_conversation(&self) -> bool {
        self.agent.session.is_some()
    }

    /// `facts` are what else the run starts with, and `fill` adds to its files.
    pub fn submit(self, context: &Context, mut facts: Vec<Fact>, fill: Fill) -> Result<Submitted> {
        let Continuation { old, agent, text, options, origin, inputs, alternatives, succession, cli } = self;
        let tree = origin.continuation().and_then(|continuation| continuation.tree.clone());
        let session = agent.session.clone();
        let step_cwd = agent.options.cwd.clone();
        let spec =
            RunSpec { target: Target::ContinuedAgent(Box::new(agent)), tasks: Tasks::Text(text), options, origin };
        let settled = super::prepare::prepare(context, spec)?.settle(context)?;

        let plan = settled.plan(context);
        let mut cwd = step_cwd.unwrap_or(plan.workflow.cwd.clone());
        if let Some((repository, tree)) = plan.worktrees.as_ref().zip(tree) {
            let step = only_step();
            cwd = repository.relocate(&cwd, &context.home.tree(&plan.run_id, &StepId::RUN));
            worktrees::keep_commits(context, &plan, tree.changes.iter().map(|change| (&step, change)))?;
            facts.insert(0, Fact::Inherited { step, tree });
        }
        let fill = |draft: &RunDir| -> io::Result<()> {
            if let Some(session) = &session
                && let Some((from, to)) = session.file.as_ref().zip(conversation_copy(draft, session))
            {
                draft.copy_conversation(from, &to, |header| cli.move_header(header, &cwd))?;
            }
            draft.copy_inputs(&inputs)?;
            if plan.workflow.has_trees() {
                draft.inherit_all_ignored(&old, &only_step(), &alternatives)?;
            }
            draft.inherit_chain_dir(&old).and_then(|()| fill(draft))
        };
        commit_one(context, settled, Seed { facts, fill: Some(&fill), succession })
    }
}
