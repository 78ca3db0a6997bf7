//! Forks: new runs that continue an agent's conversation in the background.

use std::path::PathBuf;
use std::sync::Arc;

use super::commit::{Submitted, commit};
use super::prepare::prepare_with;
use super::worktrees;
use crate::engine::{Engine, TaskRun, TreeStage};
use crate::model::error::{Error, Result};
use crate::model::fact::ReusedTree;
use crate::model::id::Part;
use crate::model::limits::Limit;
use crate::model::plan::{Ancestor, Parent, Plan, Worktrees};
use crate::model::spec::{Fork, ForkBase, ForkedAgent, Options, Origin, RunSpec, Target, Tasks};
use crate::model::task::{AgentCall, Session};
use crate::model::text::{self, Secrets};
use crate::ops::Context;
use crate::ops::query::result::step_id;
use crate::runtime::Brief;
use crate::runtime::summary::{self, Summary};
use crate::store::RunDir;

/// How much of the parent's task, and of each of its last outputs, a brief holds.
const BRIEF_PART: u64 = 8 << 10;
const BRIEF_STEPS: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub from: Option<String>,
    pub step: Option<String>,
    /// Give a brief even where the conversation could be forked.
    pub brief: bool,
    /// The results go into the conversation of the parent step, which does not end before.
    pub wake: bool,
    /// One fork for each.
    pub instructions: Vec<String>,
    pub options: Options,
}

/// What the forks take from their parent.
#[derive(Default)]
struct Inherited {
    agent: ForkedAgent,
    /// The parent's directory, unless the caller is in it.
    cwd: Option<PathBuf>,
    /// The live step that the forks descend from.
    within: Option<Ancestor>,
    files: Option<Files>,
}

/// The files of a parent that works in a worktree.
struct Files {
    plan: Arc<Plan>,
    worktrees: Worktrees,
    /// Where the tree is, while it is on disk, and its last save.
    path: Option<PathBuf>,
    saved: ReusedTree,
}

/// Submits all of the forks or none.
pub fn fork(context: &Context, request: &Request) -> Result<Vec<Submitted>> {
    let settings = context.settings()?;
    let count = request.instructions.len() as u64;
    settings.limits().check(Limit::Forks, count, &format!("a call with {count} instructions"))?;
    if request.instructions.iter().any(|instruction| instruction.trim().is_empty()) {
        return Err(Error::new("an instruction is empty").hint("give each fork its instruction as one quoted argument"));
    }
    let own = context.own_run();
    if own.as_ref().is_some_and(|(run, step)| step.is_some() && run.plan().is_ok_and(|plan| plan.fork.is_some())) {
        return Err(Error::new("a fork cannot fork again")
            .hint("do the work yourself, or tell your parent what is left with `cohort return`"));
    }
    let parent = context
        .parent(request.from.as_deref())
        .map_err(|error| if request.from.is_none() { error.hint("name a run with --from") } else { error })?;
    let inherited = match &parent {
        Parent::Run { run_id } => of_run(context, &context.home.run(run_id), request.step.as_deref())?,
        Parent::Conversation { .. } if request.step.is_some() => {
            return Err(Error::new("--step needs a run").hint("name one with --from"));
        }
        Parent::Conversation { .. } => of_conversation(context),
    };

    let within = own.map(|(run, step)| Ancestor { run: run.id().clone(), step }).or(inherited.within);
    if request.wake {
        check_wakeable(context, &parent, within.as_ref())?;
    }
    let worktree = request.options.defaults.worktree;
    let is_outside = inherited.cwd.is_some();
    let mut options = request.options.clone();
    options.cwd = options.cwd.or(inherited.cwd);
    let mut base = None;
    // A parent's tree goes when its step ends, so only a fork that it waits for can share it.
    let shares_tree = request.wake && !is_outside && !worktree;
    if let Some(files) = inherited.files
        && !shares_tree
    {
        options.defaults.worktree = true;
        options.worktree_setup = options.worktree_setup.or(files.worktrees.setup.clone());
        // For a caller inside the tree, it is the checkout like any other.
        if is_outside {
            base = Some(ForkBase { commit: files.commit(context)?, recorded_as: files.plan.recorded_as().clone() });
        }
    }
    let agent = ForkedAgent { brief_only: request.brief, may_edit: worktree, ..inherited.agent };
    let spec = RunSpec {
        target: Target::ForkedAgent(Box::new(agent)),
        tasks: Tasks::List(request.instructions.clone()),
        options,
        origin: Origin::Fork(Fork {
            parent,
            within,
            wakes_parent: request.wake,
            base,
            step: request.step.clone(),
            brief: request.brief,
            worktree,
        }),
    };
    commit(context, prepare_with(context, &settings, spec)?.settle(context)?, None)
}

fn check_wakeable(context: &Context, parent: &Parent, within: Option<&Ancestor>) -> Result<()> {
    let refusal = || {
        Error::new("--wake needs a parent that is an agent step at work")
            .hint("without it, `cohort wait --children` and `cohort inbox` give the results")
    };
    let is_parent = |within: &&Ancestor| matches!(parent, Parent::Run { run_id } if *run_id == within.run);
    let Some(Ancestor { run, step: Some(step) }) = within.filter(is_parent) else { return Err(refusal()) };
    let engine = context.home.run(run).load()?;
    let task = engine.task(step).filter(|task| engine.can_hear(task)).ok_or_else(refusal)?;
    crate::reconcile::require_current_format(&context.home.run(run))?;
    match task.spec.runtime().and_then(|name| engine.runtimes().get(name)).is_some_and(|runtime| runtime.flags) {
        true => Ok(()),
        false => Err(Error { message: "--wake needs a parent whose runtime has conversations".into(), ..refusal() }),
    }
}

impl Files {
    fn commit(&self, context: &Context) -> Result<String> {
        let Some(path) = &self.path else {
            return Ok(self.saved.changes.last().map_or(&self.saved.origin, |last| &last.to).clone());
        };
        context.prepare_home()?;
        let tree = Worktrees { checkout: path.clone(), ..self.worktrees.clone() };
        worktrees::snapshot(context, &self.plan, &tree, self.plan.recorded_as())
    }
}

fn of_conversation(context: &Context) -> Inherited {
    let Some((cli, session)) = context.conversation() else { return Inherited::default() };
    let model = session.file.as_ref().and_then(|file| summary::last_model(cli, file));
    let brief = session
        .file
        .as_ref()
        .map(|file| format!("Its conversation is recorded in {}.", file.display()))
        .unwrap_or_default();
    let agent = ForkedAgent {
        call: Some(AgentCall { runtime: cli.name().into(), model, ..AgentCall::default() }),
        session: Some(session),
        brief,
        ..ForkedAgent::default()
    };
    Inherited { agent, ..Inherited::default() }
}

fn of_run(context: &Context, run: &RunDir, step: Option<&str>) -> Result<Inherited> {
    let engine = run.load()?;
    let own_step = context.own_run().filter(|(own, _)| own.id() == run.id()).map(|(_, step)| step);
    let named = step.map(|step| step_id(&engine, run, step)).transpose()?.or(own_step.clone().flatten());
    let own_tasks = || engine.tasks().filter(|task| !engine.is_alternative_to(&task.id, named.as_ref()));
    let begun_agents = || own_tasks().filter(|task| task.spec.agent().is_some() && task.jobs().next().is_some());
    // A command has no conversation of its own, but one that calls `fork` means the last agent's.
    let task = begun_agents()
        .rfind(|task| named.as_ref().is_none_or(|id| task.id.is_within(id)))
        .or(begun_agents().next_back().filter(|_| step.is_none()));
    let call =
        task.and_then(|task| Some(AgentCall { model: task.model().map(str::to_owned), ..task.spec.agent()?.clone() }));
    // A step that calls stands for its own files.
    let holder = own_step.clone().flatten().and_then(|id| engine.task(&id));
    let holder = holder.or(task).or_else(|| own_tasks().rfind(|task| task.started_at().is_some()));
    let files = holder.zip(engine.plan().worktrees.clone()).and_then(|(task, worktrees)| {
        let path =
            engine.tree(&task.tree()?).filter(|tree| tree.stage == TreeStage::Ready).map(|tree| tree.path.clone());
        Some(Files { plan: engine.plan().clone(), worktrees, path, saved: engine.work_around(task)? })
    });
    let dir = holder.and_then(|task| task.spec.options.cwd.clone()).filter(|dir| dir.exists());
    let dir = dir.unwrap_or(engine.plan().workflow.cwd.clone());
    let agent = ForkedAgent {
        system_prompt: call
            .as_ref()
            .and_then(|call| engine.plan().workflow.prompts.get(call.system_prompt?))
            .cloned()
            .unwrap_or_default(),
        runtime: call.as_ref().and_then(|call| engine.runtimes().get(&call.runtime)).cloned(),
        session: task.and_then(|task| live_session(run, &engine, task).or(task.session().cloned())),
        brief: brief(run, &engine, task)?,
        call,
        sandbox: task.or(holder).and_then(|task| task.spec.options.sandbox.clone()),
        max_permissions: engine.plan().ceiling_of(task.or(holder).map(|task| &*task.spec)),
        ..ForkedAgent::default()
    };
    let within = Ancestor { run: run.id().clone(), step: task.map(|task| task.id.clone()) };
    Ok(Inherited {
        agent,
        cwd: own_step.is_none().then_some(dir),
        within: (!engine.state().has_ended()).then_some(within),
        files,
    })
}

/// The conversation of an attempt in flight, from its own events and so with no delay.
pub fn live_session(run: &RunDir, engine: &Engine, task: &TaskRun) -> Option<Session> {
    let launch = task.running_launch().filter(|launch| launch.job.part == Part::Work)?;
    let (runtime, limit) = (engine.runtimes().get(task.spec.runtime()?)?, engine.plan().limits.log_size);
    let brief = Brief::new(task.spec.agent()?, launch, engine.directory(task));
    let mut summary = Summary::new(runtime, brief, run.attempt(&launch.job), limit, run.sessions_dir(&task.id))?;
    summary.restore().and_then(|()| summary.catch_up(false, &Secrets::default())).ok()?;
    summary.activity().session
}

/// It leaves out the attempts of `--best-of` that `own` is not in.
fn brief(run: &RunDir, engine: &Engine, own: Option<&TaskRun>) -> Result<String> {
    let workflow = &engine.plan().workflow;
    let mut brief = format!("It is the run {} ({}), in {}.\n", run.id(), workflow.name, workflow.cwd.display());
    if !workflow.task.trim().is_empty() {
        brief += &format!("\nIts task:\n{}\n", text::clip(workflow.task.trim(), BRIEF_PART as usize));
    }
    let counts = |task: &&TaskRun| task.has_ended() && !engine.is_alternative_to(&task.id, own.map(|own| &own.id));
    let mut ended: Vec<&TaskRun> = engine.tasks().rev().filter(counts).take(BRIEF_STEPS).collect();
    ended.reverse();
    for task in ended {
        let (output, more) = run.read_output(&task.output(), BRIEF_PART)?;
        let fate = task.fault().map_or("gave".into(), |fault| format!("failed ({}) and gave", fault.error));
        let rest =
            if more { format!("… (the rest: cohort result {} --step {})", run.id(), task.id) } else { String::new() };
        brief += &format!(
            "\nStep {} ({}) {fate}:\n{}{rest}\n",
            task.id,
            text::gist(&task.spec.title(), 80),
            String::from_utf8_lossy(&output).trim_end()
        );
    }
    Ok(brief)
}
