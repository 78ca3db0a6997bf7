//! A new run in which one agent of an ended run goes on, with its conversation, files, tools and check.

use std::collections::BTreeMap;
use std::io;

use runner::attempt::Job;

use super::commit::{Seed, Submitted, commit_one};
use super::continued_agent::conversation_copy;
pub use super::continued_agent::only_step;
use super::worktrees;
use crate::engine::{Engine, TaskRun, TreeStage};
use crate::model::error::{Error, Result};
use crate::model::fact::{Fact, ReusedTree};
use crate::model::id::{Part, StepId};
use crate::model::outcome::State;
use crate::model::plan::Plan;
use crate::model::spec::{self, ContinuedAgent, Origin, RunSpec, Target, Tasks};
use crate::model::task::{self, AgentCall, Permissions, Session, Tree};
use crate::model::usage::Budget;
use crate::model::{talk, template, text};
use crate::ops::query::result;
use crate::ops::{Context, control};
use crate::runtime::{self, Cli};
use crate::store::{Fill, RunDir};

/// Ends the system prompt of an agent whose conversation goes on in a new worktree.
const MOVED: &str =
    "The project has moved to the current directory since this conversation began. Use no path of before.";
/// How many bytes of its earlier task an agent is told when its conversation is gone.
const EARLIER_TASK_SHOWN: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub step: Option<String>,
    pub model: Option<String>,
    pub label: Option<String>,
    pub budget: Budget,
}

/// All that a continuation takes from the run before it.
pub struct Continuation {
    old: RunDir,
    agent: ContinuedAgent,
    text: String,
    options: spec::Options,
    origin: spec::Continuation,
    cli: &'static dyn Cli,
}

pub fn continue_run(context: &Context, run: &RunDir, text: String, options: &Options) -> Result<Submitted> {
    talk::check(&text, "the message")?;
    prepare(context, run, text, options)?.submit(context, Vec::new(), &|_| Ok(()))
}

/// The agent step that `selector` names, or else the one that began last.
pub fn agent_of<'a>(run: &RunDir, engine: &'a Engine, selector: Option<&str>) -> Result<&'a TaskRun> {
    let within = selector.map_or(Ok(StepId::RUN), |selector| result::step_id(engine, run, selector))?;
    let begun = engine.tasks().filter(|task| task.id.is_within(&within) && task.spec.agent().is_some());
    begun
        .filter(|task| task.started_at().is_some() || task.session().is_some())
        .max_by_key(|task| task.started_at())
        .ok_or_else(|| {
            let place = selector.map_or(format!("the run {}", run.id()), |_| format!("step {within}"));
            Error::new(format!("no agent has run in {place}, so there is no conversation"))
                .hint(format!("`cohort status {}` shows its steps", run.id()))
        })
}

/// The CLI that holds a step's conversation.
pub fn cli_of(engine: &Engine, task: &TaskRun) -> Result<&'static dyn Cli> {
    let name = task.spec.runtime().unwrap_or_default();
    engine.runtimes().get(name).and_then(runtime::driven).ok_or_else(|| {
        Error::new(format!("step {} runs on {name}, which has no conversations", task.id))
            .hint("`cohort fork --from ID` starts an agent with a brief of the run")
    })
}

/// The run in which a person has taken over this step's conversation since, if there is one.
fn attached_as(run: &RunDir, session: Option<&Session>) -> Option<RunDir> {
    let heir = run.home().run(&run.superseded_by()?);
    let engine = heir.load().ok().filter(|engine| engine.plan().continues.is_some())?;
    let task = engine.task(&only_step())?;
    (task.session()?.id == session?.id).then_some(heir)
}

pub fn prepare(context: &Context, old: &RunDir, text: String, options: &Options) -> Result<Continuation> {
    let id = old.id();
    control::refuse_too_new(old)?;
    let state = result::current(old).state;
    if !state.has_ended() {
        return Err(Error::new(format!("the run {id} is {state}")).hint(match state {
            State::Paused => format!("`cohort resume {id} -m TEXT` carries it on; or cancel it, and then continue"),
            _ => format!("`cohort steer {id} TEXT` reaches an agent at work"),
        }));
    }
    let engine = old.load()?;
    let plan = engine.plan();
    let task = agent_of(old, &engine, options.step.as_deref())?;
    if let Some(heir) = attached_as(old, task.session()) {
        return prepare(context, &heir, text, &Options { step: None, ..options.clone() })
            .map_err(|error| error.within(format!("someone has attached to the run {id}, as {}", heir.id())));
    }
    let cli = cli_of(&engine, task)?;
    if cli.traits().is_acp() && task.tree().is_some() {
        let name = task.spec.runtime().unwrap_or_default();
        return Err(Error::new(format!("{name} cannot take a conversation out of the worktree that it began in"))
            .hint(format!("`cohort fork --from {id} TEXT` starts an agent with its files and a brief of the run")));
    }
    let is_saved =
        |session: &&Session| session.dir.is_some() || session.file.as_ref().is_some_and(|file| file.is_file());
    let session = task.session().filter(is_saved).cloned();
    let tree = engine.work_around(task);
    let mut notes = notes(old, &engine, task);
    let mut text = text;
    if session.is_none() {
        notes.push(format!(
            "the conversation of step {} was never saved, or has been deleted, so the agent starts a new one and is told its earlier task",
            task.id
        ));
        text = with_earlier_task(&text, plan, task);
    }

    let call = task.spec.agent().cloned().unwrap_or_default();
    let earlier_prompt = call.system_prompt.and_then(|index| plan.workflow.prompts.get(index));
    // The run before may be a continuation too, and so have the notice already.
    let mut system_prompt =
        earlier_prompt.map(|prompt| prompt.replace(MOVED, "").trim().to_owned()).unwrap_or_default();
    if task.tree().is_some() && !call.replace_prompt && session.is_some() {
        system_prompt = format!("{system_prompt}\n\n{MOVED}");
    }
    let model = options.model.clone().or(task.model().map(str::to_owned));
    let (env, inputs) = variables(old, task);
    let step_options = task::Options {
        env,
        tree: tree.as_ref().map(|_| Tree::Shared),
        output_schema: None,
        output: None,
        output_apart: false,
        file_only: false,
        count: None,
        continue_on_error: false,
        reads_diff: false,
        ..task.spec.options.clone()
    };
    let agent = ContinuedAgent {
        runtime: engine.runtimes().get(&call.runtime).cloned(),
        call: AgentCall { model, reads: Vec::new(), progress: false, ..call },
        system_prompt,
        session,
        options: step_options,
        inputs,
        run_dir: old.path().to_owned(),
        notes,
    };
    let setup = tree.as_ref().and(plan.worktrees.as_ref()).and_then(|worktrees| worktrees.setup.clone());
    let run_options = spec::Options {
        label: options.label.clone().or(plan.label.clone()),
        cwd: Some(plan.workflow.cwd.clone()),
        notify: plan.notify.clone(),
        budget: options.budget.or(engine.budget()),
        wait_for_quota: plan.workflow.wait_for_quota,
        // An empty one keeps that of the settings out.
        worktree_setup: Some(setup.unwrap_or_default()),
        no_sync_work: !plan.sync_work,
        ..spec::Options::default()
    };
    let origin = spec::Continuation { of: id.clone(), recorded_as: plan.recorded_as().clone(), tree };
    Ok(Continuation { old: old.clone(), agent, text, options: run_options, origin, cli })
}

/// The message for an agent that has lost its conversation. What the person said comes first, since a status shows
/// the start of it.
fn with_earlier_task(message: &str, plan: &Plan, task: &TaskRun) -> String {
    let overall = plan.workflow.task.trim();
    let earlier = match task.spec.input.trim() {
        "" | "{task}" | "{previous}" => overall.to_owned(),
        own if own.contains("{task}") => own.replace("{task}", overall),
        own => format!("{overall}\n\n{own}"),
    };
    let earlier = text::clip(earlier.trim(), EARLIER_TASK_SHOWN);
    let quoted: Vec<String> = earlier.lines().map(|line| format!("> {line}")).collect();
    format!(
        "{message}\n\nThis follows up on a task that you worked on in a conversation that is gone. \
         The files in the current directory hold your work so far. The task was:\n\n{}",
        quoted.join("\n")
    )
}

fn notes(old: &RunDir, engine: &Engine, task: &TaskRun) -> Vec<String> {
    let can_edit = |task: &&TaskRun| task.spec.agent().is_some_and(|agent| agent.permissions != Permissions::ReadOnly);
    let editor = engine.tasks().filter(|task| task.started_at().is_some()).rfind(can_edit).filter(|_| !can_edit(&task));
    let kept = task.tree().and_then(|id| engine.tree(&id)).filter(|tree| matches!(tree.stage, TreeStage::Kept(_)));
    let notes = [
        editor.map(|editor| {
            let (title, other) = (text::gist(&task.spec.title(), 60), text::gist(&editor.spec.title(), 60));
            format!("step {} ({title}) is read-only; --step {} goes on with {other}", task.id, editor.id)
        }),
        kept.map(|tree| {
            format!("the worktree {} was kept, and what was not saved of it stays there", tree.path.display())
        }),
        old.superseded_by()
            .map(|heir| format!("this goes on from the run {}, without what {heir} has done since", old.id())),
    ];
    notes.into_iter().flatten().collect()
}

/// A step's `env`, and the inputs that it needs. What came from other steps is taken as its last job had it.
fn variables(old: &RunDir, task: &TaskRun) -> (BTreeMap<String, String>, BTreeMap<String, String>) {
    let job = task.jobs().rfind(|(job, _)| matches!(job.part, Part::Work | Part::Attach));
    let had = job.and_then(|(job, _)| old.attempt(job).job().ok()).map(|job: Job| job.env).unwrap_or_default();
    let mut env = task.spec.options.env.clone();
    let mut inputs = BTreeMap::new();
    for (name, value) in had {
        if let Some(input) = name.strip_prefix(template::INPUT_VARIABLES) {
            inputs.insert(input.to_lowercase(), value);
        } else if name == "COHORT_ITEM" || env.get(&name).is_some_and(|template| template.contains('{')) {
            let input = format!("env_{}", name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
            env.insert(name, format!("{{inputs.{input}}}"));
            inputs.insert(input, value);
        }
    }
    (env, inputs)
}

impl Continuation {
    /// Whether the agent goes on in its own conversation, and not in a new one.
    pub fn has_conversation(&self) -> bool {
        self.agent.session.is_some()
    }

    /// Has the agent go on in other files than it left. The old run stays as it is, and so keeps its work.
    pub fn submit_with(self, context: &Context, tree: ReusedTree) -> Result<Submitted> {
        if self.origin.tree.is_none() {
            return Err(Error::new("its agent did not work in a worktree"));
        }
        let origin = Origin::Repair(spec::Continuation { tree: Some(tree), ..self.origin.clone() });
        self.start(context, origin, Vec::new(), &|_| Ok(()))
    }

    /// `facts` are what else the run starts with, and `fill` adds to its files.
    pub fn submit(self, context: &Context, facts: Vec<Fact>, fill: Fill) -> Result<Submitted> {
        let origin = Origin::Continuation(self.origin.clone());
        self.start(context, origin, facts, fill)
    }

    fn start(self, context: &Context, origin: Origin, mut facts: Vec<Fact>, fill: Fill) -> Result<Submitted> {
        let Continuation { old, agent, text, options, cli, .. } = self;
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
            draft.inherit_chain_dir(&old).and_then(|()| fill(draft))
        };
        commit_one(context, settled, Seed { facts, fill: Some(&fill) })
    }
}
