//! Forks: new runs that continue an agent's conversation in the background.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use crate::compile::Compiler;
use crate::engine::{Engine, TaskRun, TreeStage};
use crate::model::error::{Error, Result};
use crate::model::fact::ReusedTree;
use crate::model::id::{Part, RunId, StepId};
use crate::model::limits::Limit;
use crate::model::pin::Runtime;
use crate::model::plan::{ForkContext, Parent, Plan, Worktrees};
use crate::model::sandbox::Sandbox;
use crate::model::task::{self, AgentCall, Call, Permissions, Session, Task};
use crate::model::text::{self, Secrets};
use crate::model::tools;
use crate::ops::Context;
use crate::ops::query::result::step_id;
use crate::ops::submit::{self, Lineage, Options, Prepared, Submitted};
use crate::ops::submit::{pins, worktrees};
use crate::runtime::summary::{self, Summary};
use crate::runtime::{self, Brief};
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

/// What the forks are copies of.
#[derive(Default)]
struct Origin {
    call: Option<AgentCall>,
    system_prompt: String,
    runtime: Option<Runtime>,
    session: Option<Session>,
    brief: String,
    cwd: Option<PathBuf>,
    /// The live step that they descend from.
    within: Option<(RunDir, Option<StepId>)>,
    files: Option<Files>,
    sandbox: Option<Sandbox>,
}

/// The files of a parent that works in a worktree.
struct Files {
    plan: Arc<Plan>,
    worktrees: Worktrees,
    recorded_as: RunId,
    /// Where the tree is, while it is on disk, and its last save.
    path: Option<PathBuf>,
    saved: ReusedTree,
}

/// Every fork is checked before the first is submitted.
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
    let origin = match &parent {
        Parent::Run { run_id } => of_run(context, &context.home.run(run_id), request.step.as_deref())?,
        Parent::Conversation { .. } if request.step.is_some() => {
            return Err(Error::new("--step needs a run").hint("name one with --from"));
        }
        Parent::Conversation { .. } => of_conversation(context),
    };

    let within = own.clone().or(origin.within.clone());
    if request.wake {
        check_wakeable(&parent, within.as_ref())?;
    }
    // A parent's tree goes when its step ends, so only a fork that it waits for can share it.
    let files =
        origin.files.as_ref().filter(|_| !request.wake || origin.cwd.is_some() || request.options.defaults.worktree);
    let mut options = request.options.clone();
    if let Some(files) = files {
        options.defaults.worktree = true;
        options.worktree_setup = options.worktree_setup.or(files.worktrees.setup.clone());
    }
    // From inside the tree, it is the checkout like any other.
    let files = files.filter(|_| origin.cwd.is_some());
    let base = files.map(|files| files.commit(context)).transpose()?;

    let mut prepared = Vec::new();
    for (index, instruction) in request.instructions.iter().enumerate() {
        settings.limits().check(Limit::PromptSize, instruction.len() as u64, "the instruction")?;
        let lineage = Lineage::below(within.clone(), &settings)?;
        let cwd = submit::directory(context, options.cwd.as_deref().or(origin.cwd.as_deref()))?;
        let mut compiler = context.compiler(&settings, &options.defaults, cwd);
        compiler.inherited = lineage.runtimes.clone();
        origin.sandbox.iter().filter(|_| context.bounds.is_none()).for_each(|sandbox| compiler.confine_as(sandbox));
        let mut one = prepare(context, compiler, request, &options, &origin, instruction, lineage)?;
        if let (Some(worktrees), Some(files), Some(base)) = (&mut one.plan.worktrees, files, &base) {
            worktrees.base = base.clone();
            worktrees.recorded_as = Some(files.recorded_as.clone());
        }
        one.plan.wakes_parent = request.wake;
        let what = json!([request.instructions, request.step, request.brief, request.options.defaults.worktree]);
        one.plan.key = request.options.key.as_ref().map(|key| submit::key(key, &json!([parent, index]), &what));
        one.plan.parent = Some(parent.clone());
        prepared.push(one);
    }
    context.prepare_home()?;
    let lock = context.home.lock_queue()?;
    let existing =
        prepared.iter().map(|one| submit::same_key(context, &lock, &one.plan)).collect::<Result<Vec<_>>>()?;
    prepared.first().map_or(Ok(()), |one| {
        submit::check_tree(context, &one.plan, existing.iter().filter(|run| run.is_none()).count() as u64)
    })?;
    drop(lock);
    prepared.into_iter().map(|one| submit::submit(context, one)).collect()
}

fn check_wakeable(parent: &Parent, within: Option<&(RunDir, Option<StepId>)>) -> Result<()> {
    let refusal = || {
        Error::new("--wake needs a parent that is an agent step at work")
            .hint("without it, `cohort wait --children` and `cohort inbox` give the results")
    };
    let is_parent = |run: &RunDir| matches!(parent, Parent::Run { run_id } if run_id == run.id());
    let Some((run, Some(step))) = within.filter(|(run, _)| is_parent(run)) else { return Err(refusal()) };
    let engine = run.load()?;
    let task = engine.task(step).filter(|task| engine.can_hear(task)).ok_or_else(refusal)?;
    crate::reconcile::require_current_format(run)?;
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
        worktrees::snapshot(context, &self.plan, &tree, &self.recorded_as)
    }
}

/// `options` are those of the `request`, with the worktree that the parent's own may call for.
fn prepare(
    context: &Context,
    mut compiler: Compiler,
    request: &Request,
    options: &Options,
    origin: &Origin,
    instruction: &str,
    lineage: Lineage,
) -> Result<Prepared> {
    let defaults = &request.options.defaults;
    let mut call = origin.call.clone().unwrap_or_default();
    // A parent that ended long ago may have been pinned to a version that is gone.
    if let Some(runtime) =
        origin.runtime.clone().filter(|runtime| pins::loss(context, runtime, &compiler.cwd).is_none())
    {
        compiler.inherited.insert(call.runtime.clone(), runtime);
    }
    let runtime = compiler
        .choose_runtime(defaults.runtime.clone().or(origin.call.as_ref().map(|call| call.runtime.clone())), None)?;
    if runtime != call.runtime {
        call = AgentCall {
            runtime: runtime.clone(),
            tools: call.tools,
            permissions: call.permissions,
            ..AgentCall::default()
        };
    }
    let cli = compiler.runtimes.get(&runtime).and_then(runtime::driven);
    let same_runtime = origin.call.as_ref().is_some_and(|parent| parent.runtime == runtime);
    let session = origin.session.clone().filter(|session| {
        !request.brief && same_runtime && cli.is_some() && session.file.as_ref().is_some_and(|file| file.exists())
    });
    if session.is_none() && !request.brief {
        compiler.note("there is no conversation that could be forked, so it was given a brief".into());
    }

    call = AgentCall {
        name: "fork".into(),
        model: defaults.model.clone().or(call.model),
        system_prompt: compiler.store_prompt(&origin.system_prompt),
        reads: Vec::new(),
        progress: false,
        may_ask: false,
        context: session.clone().map_or(task::Context::Fresh, task::Context::Fork),
        ..call
    };
    if let Some(cli) = cli.filter(|_| !defaults.worktree) {
        withhold_editing(&mut call, cli.traits().sandboxed);
    }
    compiler.fit(&mut call, false)?;

    let task = format!("{}\n\n{instruction}", briefing(context, session.is_some(), defaults.worktree, &origin.brief));
    let step = Task { call: Call::Agent(Box::new(call)), input: "{task}".into(), options: compiler.default_options()? };
    let workflow = compiler.workflow("fork".into(), task, vec![step.into()], Vec::new())?;
    let label = request.options.label.clone().or_else(|| Some(text::gist(instruction, 60)));
    let mut prepared =
        submit::assemble(context, compiler, workflow, &Options { label, key: None, ..options.clone() }, lineage)?;
    prepared.plan.fork = Some(if session.is_some() { ForkContext::Fork } else { ForkContext::Brief });
    Ok(prepared)
}

/// It shares its parent's files. It keeps a shell, if its parent had one, to run checks and `cohort return`.
fn withhold_editing(call: &mut AgentCall, sandboxed: bool) {
    let harmless = |tool: &String| !tools::can_edit(tool) || tools::base(tool) == tools::SHELL;
    call.tools = Some(call.tools.take().unwrap_or_else(tools::usual).into_iter().filter(harmless).collect());
    call.permissions = if sandboxed { Permissions::ReadOnly } else { call.permissions.min(Permissions::Edit) };
}

fn briefing(context: &Context, forked: bool, worktree: bool, brief: &str) -> String {
    let cohort = context.program.to_string_lossy();
    let cohort = shlex::try_quote(&cohort).unwrap_or_default();
    let origin = if forked {
        "You are now a background fork of the conversation above; the original goes on without you."
    } else {
        "You are a background helper."
    };
    let files = match worktree {
        true => "You work in a git worktree of your own, the current directory; your changes there are saved.",
        false => "Others are using the project's files, so do not change them.",
    };
    let brief = if forked || brief.is_empty() {
        String::new()
    } else {
        format!("\n\nWhat is known of your parent's work:\n{brief}")
    };
    format!(
        "{origin} Do only the job below, and do not fork. {files} Scratch files go in $COHORT_SCRATCH. Nobody can answer questions. \
         Finish with `{cohort} return \"RESULT\"`, adding --failed if you could not do it; otherwise your last reply is your result.{brief}\n\nYour job:"
    )
}

fn of_conversation(context: &Context) -> Origin {
    let Some((cli, session)) = context.conversation() else { return Origin::default() };
    let model = session.file.as_ref().and_then(|file| summary::last_model(cli, file));
    let brief = session
        .file
        .as_ref()
        .map(|file| format!("Its conversation is recorded in {}.", file.display()))
        .unwrap_or_default();
    Origin {
        call: Some(AgentCall { runtime: cli.name().into(), model, ..AgentCall::default() }),
        session: Some(session),
        brief,
        ..Origin::default()
    }
}

fn of_run(context: &Context, run: &RunDir, step: Option<&str>) -> Result<Origin> {
    let engine = run.load()?;
    let own_step = context.own_run().filter(|(own, _)| own.id() == run.id()).map(|(_, step)| step);
    let named = step.map(|step| step_id(&engine, run, step)).transpose()?.or(own_step.clone().flatten());
    let begun_agents = || engine.tasks().filter(|task| task.spec.agent().is_some() && task.jobs().next().is_some());
    // A command has no conversation of its own, but one that calls `fork` means the last agent's.
    let task = begun_agents()
        .rfind(|task| named.as_ref().is_none_or(|id| task.id.is_within(id)))
        .or(begun_agents().next_back().filter(|_| step.is_none()));
    let call =
        task.and_then(|task| Some(AgentCall { model: task.model().map(str::to_owned), ..task.spec.agent()?.clone() }));
    // A step that calls stands for its own files.
    let holder = own_step.clone().flatten().and_then(|id| engine.task(&id));
    let holder = holder.or(task).or_else(|| engine.tasks().rfind(|task| task.started_at().is_some()));
    let files = holder.zip(engine.plan().worktrees.clone()).and_then(|(task, worktrees)| {
        let path =
            engine.tree(&task.tree()?).filter(|tree| tree.stage == TreeStage::Ready).map(|tree| tree.path.clone());
        Some(Files {
            plan: engine.plan().clone(),
            worktrees,
            recorded_as: engine.plan().recorded_as().clone(),
            path,
            saved: engine.work_around(task)?,
        })
    });
    let dir = holder.and_then(|task| task.spec.options.cwd.clone()).filter(|dir| dir.exists());
    let dir = dir.unwrap_or(engine.plan().workflow.cwd.clone());
    Ok(Origin {
        system_prompt: call
            .as_ref()
            .and_then(|call| engine.plan().workflow.prompts.get(call.system_prompt?))
            .cloned()
            .unwrap_or_default(),
        runtime: call.as_ref().and_then(|call| engine.runtimes().get(&call.runtime)).cloned(),
        session: task.and_then(|task| live_session(run, &engine, task).or(task.session().cloned())),
        brief: brief(run, &engine)?,
        cwd: own_step.is_none().then_some(dir),
        within: (!engine.state().has_ended()).then(|| (run.clone(), task.map(|task| task.id.clone()))),
        files,
        call,
        sandbox: task.or(holder).and_then(|task| task.spec.options.sandbox.clone()),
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

fn brief(run: &RunDir, engine: &Engine) -> Result<String> {
    let workflow = &engine.plan().workflow;
    let mut brief = format!("It is the run {} ({}), in {}.\n", run.id(), workflow.name, workflow.cwd.display());
    if !workflow.task.trim().is_empty() {
        brief += &format!("\nIts task:\n{}\n", text::clip(workflow.task.trim(), BRIEF_PART as usize));
    }
    let mut ended: Vec<&TaskRun> = engine.tasks().rev().filter(|task| task.has_ended()).take(BRIEF_STEPS).collect();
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
