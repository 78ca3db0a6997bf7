//! A new run in which one agent of an ended run goes on, with its conversation, files, tools and check.

use std::collections::BTreeMap;
use std::io;

use runner::attempt::Job;

use crate::engine::{Engine, TaskRun, TreeStage};
use crate::model::error::{Error, Result};
use crate::model::fact::{Fact, ReusedTree};
use crate::model::id::{Part, StepId};
use crate::model::outcome::State;
use crate::model::task::{self, AgentCall, Call, Permissions, Session, Task, Tree};
use crate::model::usage::Budget;
use crate::model::{talk, template, text};
use crate::ops::query::result;
use crate::ops::submit::{self, Lineage, Prepared, Start, Submitted};
use crate::ops::submit::{pins, rerun};
use crate::ops::{Context, Defaults, control};
use crate::runtime::pin::Pinner;
use crate::runtime::{self, Cli};
use crate::store::{Fill, RunDir};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub step: Option<String>,
    pub model: Option<String>,
    pub label: Option<String>,
    pub budget: Budget,
}

/// A continuation that has passed every check.
pub struct Continuation {
    old: RunDir,
    prepared: Prepared,
    tree: Option<ReusedTree>,
    /// The conversation as the old run has it.
    session: Session,
    cli: &'static dyn Cli,
}

/// The one step of a continuation.
pub fn only_step() -> StepId {
    StepId::RUN.child(0)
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
    let (plan, task) = (engine.plan(), agent_of(old, &engine, options.step.as_deref())?);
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
    let session = session.ok_or_else(|| {
        Error::new(format!("the conversation of step {} was never saved, or has been deleted", task.id))
            .hint(format!("`cohort resume {id}` or `cohort rerun {id}` starts the step again"))
    })?;

    let (settings, defaults, tree) = (context.settings()?, Defaults::default(), engine.work_around(task));
    let lineage = Lineage::below(context.own_run(), &settings)?;
    let mut compiler = context.compiler(&settings, &defaults, submit::directory(context, Some(&plan.workflow.cwd))?);
    let mut call = task.spec.agent().cloned().unwrap_or_default();
    // The version that it was pinned to may be gone, but its conversation is where it was.
    if let Some(mut runtime) = engine.runtimes().get(&call.runtime).cloned() {
        let pinner = Pinner { cache: context.home.cache() };
        if let Some(change) = pins::loss(context, &runtime, &plan.workflow.cwd) {
            runtime.pin = pinner.repin(&runtime, &context.environ, &plan.workflow.cwd)?;
            compiler.note(format!("{change}, so {} is pinned as it is now", call.runtime));
        }
        compiler.runtimes.insert(call.runtime.clone(), runtime);
    }
    notes(old, &engine, task).into_iter().for_each(|note| compiler.note(note));

    let mut role = call.system_prompt.and_then(|index| plan.workflow.prompts.get(index)).cloned().unwrap_or_default();
    if task.tree().is_some() && !call.replace_prompt {
        role +=
            "\n\nThe project has moved to the current directory since this conversation began. Use no path of before.";
    }
    let model = options.model.clone().or(task.model().map(str::to_owned));
    call = AgentCall {
        model,
        system_prompt: compiler.store_prompt(role.trim()),
        reads: Vec::new(),
        progress: false,
        ..call
    };
    compiler.check_models(&call)?;
    let (env, inputs) = variables(old, task);
    let kept = &task.spec.options;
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
        sandbox: kept.sandbox.clone().or(compiler.sandbox().cloned()),
        ..kept.clone()
    };
    let (name, label) = (call.name.clone(), options.label.clone().or(plan.label.clone()));
    let step = Task { call: Call::Agent(Box::new(call)), input: "{task}".into(), options: step_options };
    let mut workflow = compiler.workflow(name, text, vec![step.into()], Vec::new())?;
    workflow.inputs = inputs;
    let run_options = submit::Options {
        label,
        notify: plan.notify.clone(),
        budget: options.budget.or(engine.budget()),
        wait_for_quota: plan.workflow.wait_for_quota,
        worktree_setup: Some(
            plan.worktrees.as_ref().filter(|_| tree.is_some()).and_then(|it| it.setup.clone()).unwrap_or_default(),
        ),
        no_sync_work: !plan.sync_work,
        ..submit::Options::default()
    };
    let mut prepared = submit::assemble(context, compiler, workflow, &run_options, lineage)?;
    prepared.plan.continues = Some(id.clone());
    if let Some((worktrees, tree)) = prepared.plan.worktrees.as_mut().zip(tree.as_ref()) {
        worktrees.base = tree.origin.clone();
        worktrees.recorded_as = Some(plan.recorded_as().clone());
    }
    Ok(Continuation { old: old.clone(), prepared, tree, session, cli })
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
    let (mut env, mut inputs) = (task.spec.options.env.clone(), BTreeMap::new());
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
    /// Has the agent go on in other files than it left. The old run stays as it is, and so keeps its work.
    pub fn submit_with(mut self, context: &Context, tree: ReusedTree) -> Result<Submitted> {
        let plan = &mut self.prepared.plan;
        let worktrees = plan.worktrees.as_mut().ok_or_else(|| Error::new("its agent did not work in a worktree"))?;
        worktrees.base = tree.origin.clone();
        plan.notify = None;
        Continuation { tree: Some(tree), ..self }.start(context, Vec::new(), &|_| Ok(()))
    }

    /// `facts` are what else it starts with, and `fill` adds to its files.
    pub fn submit(self, context: &Context, facts: Vec<Fact>, fill: Fill) -> Result<Submitted> {
        let handed_on: Vec<String> = self.tree.iter().flat_map(|tree| &tree.changes).map(|it| it.to.clone()).collect();
        let (old, submitted) = (self.old.clone(), self.start(context, facts, fill)?);
        old.mark_handed_on(handed_on)?;
        old.mark_superseded(submitted.run.id())?;
        Ok(submitted)
    }

    fn start(mut self, context: &Context, mut facts: Vec<Fact>, fill: Fill) -> Result<Submitted> {
        let (plan, step) = (&mut self.prepared.plan, only_step());
        submit::settle(context, plan)?;
        let new = context.home.run(&plan.run_id);
        let file = self.session.file.take_if(|file| file.starts_with(context.home.root()));
        let copy = |run: &RunDir| Some(run.sessions_dir(&step).join(file.as_ref()?.file_name()?));
        let session = Session { file: copy(&new).or(self.session.file), ..self.session };
        let mut cwd = plan.workflow.cwd.clone();
        if let Some(task) = plan.workflow.chain.first_mut().and_then(|step| step.task_mut()) {
            cwd = task.options.cwd.clone().unwrap_or(cwd);
            if let Call::Agent(call) = &mut task.call {
                call.context = task::Context::Continued(session);
            }
        }
        let (from, to) = (self.old.path().to_string_lossy(), new.path().to_string_lossy());
        plan.workflow.inputs.values_mut().for_each(|value| *value = value.replace(&*from, &to));

        if let Some((worktrees, tree)) = plan.worktrees.as_ref().zip(self.tree) {
            cwd = worktrees.relocate(&cwd, &context.home.tree(&plan.run_id, &StepId::RUN));
            rerun::keep_commits(context, plan, tree.changes.iter().map(|change| (&step, change)))?;
            facts.insert(0, Fact::Inherited { step: step.clone(), tree });
        }
        let fill = |draft: &RunDir| -> io::Result<()> {
            if let Some((from, to)) = file.as_ref().zip(copy(draft)) {
                draft.copy_conversation(from, &to, |header| self.cli.move_header(header, &cwd))?;
            }
            draft.inherit_chain_dir(&self.old).and_then(|()| fill(draft))
        };
        submit::start(context, self.prepared, Start { facts, fill: Some(&fill) })
    }
}
