//! The agent of a continuation: what it takes from its earlier step, and the steps that it is compiled to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use runner::attempt::Job;
use runner::sandbox::is_within;

use super::pins;
use crate::compile::{Compiler, Reviewer};
use crate::engine::{Engine, TaskRun};

use crate::model::error::Result;
use crate::model::id::{Part, StepId};
use crate::model::plan::{Plan, Workflow};
use crate::model::port;
use crate::model::spec::ContinuedAgent;

use crate::model::task::{self, AgentCall, Call, Session, Task, Tree};

use crate::model::{template, text};
use crate::ops::Context;
use crate::runtime::pin::Pinner;
use crate::store::RunDir;

/// Ends the system prompt of an agent whose conversation goes on in a new worktree.
const MOVED: &str =
    "The project has moved to the current directory since this conversation began. Use no path of before.";
/// How many bytes of its earlier task an agent is told when its conversation is gone.
const EARLIER_TASK_SHOWN: usize = 32 << 10;

/// The step of a continuation's agent.
pub fn only_step() -> StepId {
    StepId::RUN.child(0)
}

/// Where `run` keeps its copy of a conversation. One that is in its CLI's own folders is not copied.
pub fn conversation_copy(run: &RunDir, session: &Session) -> Option<PathBuf> {
    let file = session.file.as_ref().filter(|file| is_within(file, run.home().root()))?;
    Some(run.sessions_dir(&only_step()).join(file.file_name()?))
}

/// The agent of `task`, which is a step of `run`.
pub fn of(run: &RunDir, engine: &Engine, task: &TaskRun, model: Option<String>, has_tree: bool) -> ContinuedAgent {
    let is_saved =
        |session: &&Session| session.dir.is_some() || session.file.as_ref().is_some_and(|file| file.is_file());
    let session = task.session().filter(is_saved).cloned();
    let lost = || {
        format!(
            "the conversation of step {} was never saved, or has been deleted, so the agent starts a new one and is told its earlier task",
            task.id
        )
    };
    let plan = engine.plan();
    let call = task.spec.agent().cloned().unwrap_or_default();
    let earlier_prompt = call.system_prompt.and_then(|index| plan.workflow.prompts.get(index));
    // The run before may be a continuation too, and so have the notice already.
    let mut system_prompt =
        earlier_prompt.map(|prompt| prompt.replace(MOVED, "").trim().to_owned()).unwrap_or_default();
    if task.tree().is_some() && !call.replace_prompt && session.is_some() {
        system_prompt = format!("{system_prompt}\n\n{MOVED}");
    }
    let (env, inputs) = variables(run, task);
    let options = task::Options {
        env,
        tree: has_tree.then_some(Tree::Shared),
        output_schema: None,
        output: None,
        output_apart: false,
        file_only: false,
        count: None,
        continue_on_error: false,
        reads_diff: false,
        max_permissions: plan.ceiling_of(Some(&task.spec)),
        ..task.spec.options.clone()
    };
    ContinuedAgent {
        runtime: engine.runtimes().get(&call.runtime).cloned(),
        call: AgentCall {
            model: model.or(task.model().map(str::to_owned)),
            reads: Vec::new(),
            progress: false,
            ..call
        },
        notes: Vec::from_iter(session.is_none().then(lost)),

        run_dir: run.path().to_owned(),
        system_prompt,
        session,
        options,
        inputs,
    }
}

/// The message for an agent that has lost its conversation. What the person said comes first, since a status shows
/// the start of it.
pub fn with_earlier_task(message: &str, plan: &Plan, task: &TaskRun) -> String {
    let tasks = plan.tasks_so_far().join("\n\n");
    let overall = tasks.as_str();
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

/// A step's `env`, and the inputs that it needs. What came from other steps is taken as its last job had it.
fn variables(old: &RunDir, task: &TaskRun) -> (BTreeMap<String, String>, BTreeMap<String, String>) {
    let job = task.jobs().rfind(|(job, _)| matches!(job.part, Part::Work | Part::Attach));
    let had = job.and_then(|(job, _)| old.attempt(job).job().ok()).map(|job: Job| job.env).unwrap_or_default();
    let mut env = task.spec.options.env.clone();
    let mut inputs = BTreeMap::new();
    for (name, value) in had.clone() {
        if let Some(input) = name.strip_prefix(template::INPUT_VARIABLES) {
            inputs.insert(input.to_lowercase(), value);
        } else if name == "COHORT_ITEM" || env.get(&name).is_some_and(|template| template.contains('{')) {
            let input = format!("env_{}", name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
            // The new run's tree has other ports.
            let written = task.spec.options.env.get(&name).map_or("", String::as_str);
            let mut templates = Vec::new();
            for (index, piece) in port::pieces(&value, written, &had).into_iter().enumerate() {
                let input = if index == 0 { input.clone() } else { format!("{input}_{index}") };
                templates.push(format!("{{inputs.{input}}}"));
                inputs.insert(input, piece.to_owned());
            }
            env.insert(name, templates.join(port::PLACEHOLDER));
        }
    }
    (env, inputs)
}

/// `run` is where the new run will be.
pub fn compile(
    context: &Context,
    compiler: &mut Compiler,
    agent: &ContinuedAgent,

    run: &RunDir,
    text: String,
) -> Result<Workflow> {
    let name = &agent.call.runtime;
    if let Some(mut runtime) = agent.runtime.clone() {
        // The version that it was pinned to may be gone, but its conversation is where it was.
        if let Some(change) = pins::loss(context, &runtime, &compiler.cwd) {
            let pinner = Pinner { cache: context.home.cache() };
            runtime.pin = pinner.repin(&runtime, &context.environ, &compiler.cwd)?;
            compiler.note(format!("{change}, so {name} is pinned as it is now"));
        }
        compiler.runtimes.insert(name.clone(), runtime);
    }
    agent.notes.iter().for_each(|note| compiler.note(note.clone()));

    let conversation = match agent.session.clone() {
        Some(session) => {
            let file = conversation_copy(run, &session).or(session.file.clone());
            task::Context::Continued(Session { file, ..session })
        }
        None => task::Context::Fresh,
    };
    let call = AgentCall {
        system_prompt: compiler.store_prompt(agent.system_prompt.trim()),
        context: conversation,
        ..agent.call.clone()
    };
    compiler.check_models(&call)?;
    compiler.lower_ceiling(agent.options.max_permissions);
    compiler.require_permitted(&call.name, call.permissions)?;
    let sandbox = agent.options.sandbox.clone().or(compiler.sandbox().cloned());
    let mut options = task::Options { sandbox, max_permissions: compiler.ceiling(), ..agent.options.clone() };
    if options.is_project_check || options.verify.is_none() && call.may_edit() {
        compiler.give_default_check(&mut options);
    }
    let earlier = agent.options.review.as_ref().and_then(|review| review.agent());
    let earlier =
        earlier.map(|it| Reviewer { agent: &it.name, runtime: Some(&it.runtime), model: it.model.as_deref() });
    let of_project = compiler.project().review.clone().filter(|_| call.may_edit());
    if let Some(reviewer) = earlier.or(of_project.as_deref().map(Reviewer::called)) {
        options.review = Some(compiler.reviewer(&reviewer, &options).map_err(|error| error.within("its reviewer"))?);
    }
    let step = Task { call: Call::Agent(Box::new(call)), input: "{task}".into(), options };
    let workflow = compiler.workflow(agent.call.name.clone(), text, vec![step.into()], Vec::new())?;
    Ok(Workflow { inputs: moved(&agent.inputs, &agent.run_dir, run), ..workflow })
}

/// `inputs` with the paths that lead into `old_dir` leading into the directory of `run`.
pub fn moved(inputs: &BTreeMap<String, String>, old_dir: &Path, run: &RunDir) -> BTreeMap<String, String> {
    let (from, to) = (old_dir.to_string_lossy(), run.path().to_string_lossy());
    inputs.iter().map(|(name, value)| (name.clone(), value.replace(&*from, &to))).collect()
}
