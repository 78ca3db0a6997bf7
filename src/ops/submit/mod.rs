//! Validates a run, pins its runtimes, and puts it on disk.

pub mod continuation;
pub mod each;
pub mod fork;
pub mod pins;
pub mod rerun;
pub mod sandbox;
pub mod worktrees;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runner::lock::Lock;
use runner::{digest, linux, program};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::catalog::settings::Settings;
use crate::compile::Compiler;
use crate::engine::{Engine, Surroundings};
use crate::model::error::{Error, Result};
use crate::model::fact::{Entry, Fact};
use crate::model::id::{RunId, StepId};
use crate::model::json::canonical;
use crate::model::limits::{Limit, Limits};
use crate::model::pin::Runtime;
use crate::model::plan::{Ancestor, Firing, Key, Plan, Site, Source, Workflow};
use crate::model::task::Task;
use crate::model::usage::{Budget, DailyCap};
use crate::model::{FORMAT, Millis, units};
use crate::ops::deliver::branch;
use crate::ops::{Context, Defaults};
use crate::queue::{Admissions, Queue};
use crate::reconcile::{self, site};
use crate::runtime::{self, Traits};
use crate::store::{Draft, Fill, Line, QueueLock, RunDir};

pub const PROCESS_CONTROL_HINT: &str = "run cohort where /proc is mounted and no seccomp filter refuses pidfds";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Command(Vec<String>),
    /// A chain file, an agent file, a saved chain, an agent, a runtime, or a list of the last two.
    Named(String),
}

/// Where the task comes from. A file may be `-`, for stdin.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tasks {
    Text(String),
    File(PathBuf),
    /// A list, for a run each.
    Each(PathBuf),
}

/// What applies to a run as a whole. A schedule stores these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub label: Option<String>,
    pub key: Option<String>,
    pub cwd: Option<PathBuf>,
    pub after: Option<String>,
    /// A ref or a run, which its trees start from in place of the checkout.
    pub base: Option<String>,
    pub notify: Option<String>,
    pub budget: Budget,
    pub wait_for_quota: Option<Millis>,
    pub worktree_setup: Option<String>,
    pub no_sync_work: bool,
    #[serde(skip)]
    pub firing: Option<Firing>,
    pub defaults: Defaults,
}

pub const TASK_SHOWN: usize = 200;

/// A run that has passed every check, and is not yet on disk.
pub struct Prepared {
    pub plan: Plan,
    /// The chain file that it came from.
    pub file: Option<PathBuf>,
    /// Every file that a definition was read from.
    pub sources: Vec<PathBuf>,
    pub env: Vec<u8>,
}

/// What a run has behind it when it is submitted.
#[derive(Default)]
pub struct Start<'a> {
    pub facts: Vec<Fact>,
    pub fill: Option<Fill<'a>>,
}

impl Prepared {
    /// What would run, without what only a real submit settles.
    pub fn outline(&self) -> serde_json::Value {
        let Plan { workflow, runtimes, budget, after, notes, .. } = &self.plan;
        let pins: BTreeMap<_, _> = runtimes.iter().map(|(name, runtime)| (name, &runtime.pin)).collect();
        json!({"name": workflow.name, "file": self.file.as_ref().map(|file| file.to_string_lossy()), "mode": workflow.mode, "cwd": workflow.cwd, "chain": workflow.chain, "finally": workflow.finally, "inputs": workflow.inputs, "runtimes": pins, "budget": budget, "after": after, "notes": notes})
    }
}

#[derive(Debug)]
pub struct Submitted {
    pub run: RunDir,
    /// Its key was in use, so this is the earlier run and nothing was started.
    pub existing: bool,
    /// What the submitter should be warned of.
    pub notes: Vec<String>,
}

pub fn prepare(context: &Context, target: &Target, task: String, options: &Options) -> Result<Prepared> {
    resolve(context, target, task, options, false)
}

/// As [`prepare`], for a run that is only to be looked at: it needs no task and no installed runtime.
pub fn check(context: &Context, target: &str, options: &Options) -> Result<Prepared> {
    resolve(context, &Target::Named(target.into()), String::new(), options, true)
}

fn resolve(context: &Context, target: &Target, task: String, options: &Options, checking: bool) -> Result<Prepared> {
    let settings = context.settings()?;
    settings.limits().check(Limit::PromptSize, task.len() as u64, "the task")?;
    let lineage = Lineage::below(context.own_run(), &settings)?;
    let mut compiler = context.compiler(&settings, &options.defaults, directory(context, options.cwd.as_deref())?);
    (compiler.checking, compiler.inherited) = (checking, lineage.runtimes.clone());
    let workflow = match target {
        Target::Command(argv) => compiler.command(argv, task)?,
        Target::Named(name) => compiler.target(name, task)?,
    };
    let Defaults { runtime, model, permissions, thinking, .. } = &options.defaults;
    let for_agents = runtime.is_some()
        || model.is_some()
        || permissions.is_some()
        || thinking.is_some()
        || options.defaults.may_ask
        || options.wait_for_quota.is_some();
    if for_agents && !workflow.tasks().into_iter().any(|task| task.agent().is_some()) {
        compiler.note("there is no agent step, so --runtime, --model, --thinking, --permissions, --may-ask and --wait-for-quota have nothing to apply to".into());
    }
    if options.budget.is_set() && !workflow.tasks().into_iter().any(|task| task.agent().is_some()) {
        compiler.note(
            "there is no agent step, so --max-cost and --max-tokens count only the runs that its commands submit"
                .into(),
        );
    }
    let mut prepared = assemble(context, compiler, workflow, options, lineage)?;
    let (mut base, mut stacked_on) = (None, None);
    if let Some((worktrees, name)) = prepared.plan.worktrees.as_mut().zip(options.base.as_ref()) {
        (worktrees.base, stacked_on) = branch::base(context, worktrees, name)?;
        base = Some(worktrees.base.clone());
    } else if options.base.is_some() && !checking {
        return Err(Error::new("no step has a worktree, so --base has nothing to apply to"));
    }
    // A path must lead to the same file from anywhere.
    let absolute = |name: &String| {
        let file = Some(Path::new(name)).filter(|path| prepared.sources.iter().any(|source| source == path));
        file.and_then(|file| std::path::absolute(file).ok())
            .map_or(name.clone(), |file| file.to_string_lossy().into_owned())
    };
    let inherited = context.bounds.as_ref().map(|bounds| bounds.sandbox.clone());
    prepared.plan.source = Some(Source {
        target: if let Target::Named(name) = target { absolute(name) } else { String::new() },
        // A rerun from outside is confined as this one is.
        defaults: Defaults { sandbox: inherited.or(options.defaults.sandbox.clone()), ..options.defaults.clone() },
        worktree_setup: options.worktree_setup.clone(),
        no_sync_work: options.no_sync_work,
        base,
        stacked_on,
        inferred: false,
    });
    Ok(prepared)
}

pub fn directory(context: &Context, asked: Option<&Path>) -> Result<PathBuf> {
    let dir = asked.map_or_else(
        || context.cwd().map(Path::to_owned),
        |dir| Ok(context.cwd.clone().unwrap_or_default().join(dir)),
    )?;
    let real = fs::canonicalize(&dir).ok().filter(|real| real.is_dir());
    let real = real.ok_or_else(|| {
        Error::new(format!("the directory {} does not exist", dir.display()))
            .hint("create it, or choose another with --cwd")
    })?;
    match real.to_str() {
        Some(_) => Ok(real),
        None => Err(Error::new(format!("the name of the directory {} is not valid UTF-8", real.display()))
            .hint("choose another with --cwd")),
    }
}

/// What a new run takes from the runs above it.
pub struct Lineage {
    ancestors: Vec<Ancestor>,
    pub runtimes: BTreeMap<String, Runtime>,
    limits: Limits,
}

impl Lineage {
    pub fn below(parent: Option<(RunDir, Option<StepId>)>, settings: &Settings) -> Result<Lineage> {
        let mut lineage = Lineage { ancestors: Vec::new(), runtimes: BTreeMap::new(), limits: settings.limits() };
        let Some((run, step)) = parent else { return Ok(lineage) };
        lineage.ancestors = [vec![Ancestor { run: run.id().clone(), step }], run.plan()?.ancestors].concat();
        for (levels, ancestor) in (1..).zip(&lineage.ancestors) {
            let Ok(engine) = run.home().run(&ancestor.run).load() else { continue };
            // A step cannot lift the limits of its tree by pointing at other settings.
            let above = engine.plan().limits;
            (lineage.limits.depth, lineage.limits.tree_runs) =
                (lineage.limits.depth.min(above.depth), lineage.limits.tree_runs.min(above.tree_runs));
            let agent = ancestor.step.as_ref().and_then(|step| engine.task(step)?.spec.agent());
            if let Some((agent, most)) =
                agent.and_then(|agent| Some((agent, agent.max_depth.filter(|&most| levels > most)?)))
            {
                let error = Error::new(format!("the agent {} allows a nesting depth of {most} below it", agent.name));
                return Err(error.hint("raise `maxSubagentDepth` in its file"));
            }
            let used = engine.plan().workflow.tasks().into_iter().filter_map(Task::agent);
            for (name, runtime) in used.filter_map(|agent| engine.runtimes().get_key_value(&agent.runtime)) {
                lineage.runtimes.entry(name.clone()).or_insert_with(|| runtime.clone());
            }
        }
        let depth = lineage.ancestors.len() as u64;
        lineage.limits.check(Limit::Depth, depth, &format!("a run at depth {depth}"))?;
        Ok(lineage)
    }
}

pub fn assemble(
    context: &Context,
    mut compiler: Compiler,
    mut workflow: Workflow,
    options: &Options,
    lineage: Lineage,
) -> Result<Prepared> {
    let settings = compiler.settings;
    workflow.wait_for_quota = options.wait_for_quota.filter(|&millis| millis > 0);
    let tasks: Vec<&Task> = workflow.tasks();
    check_backend(&tasks, &compiler.runtimes)?;
    check_budget(&tasks, &compiler.runtimes, options.budget)?;
    let max_cost = settings.daily_max_cost.map(|dollars| dollars.0);
    for task in tasks.iter().filter(|_| max_cost.is_some()) {
        if check_budget(&[task], &compiler.runtimes, Budget { max_cost, max_tokens: None }).is_err() {
            let name = task.runtime().unwrap_or_default();
            compiler.note(format!(
                "{name} has no price in the settings or reports no usage, so `dailyMaxCost` does not count it"
            ));
        }
    }
    let has_agent = tasks.iter().any(|task| task.agent().is_some());
    if let Some(remote) = tasks.iter().map(|task| &task.options.backend).find(|backend| backend.is_remote()) {
        match crate::backend::required_programs(remote)
            .iter()
            .try_for_each(|tool| program::find(tool, &context.environ, &workflow.cwd).map(drop))
        {
            Err(missing) if compiler.checking => compiler.note(format!("{remote} is not installed here: {missing}")),
            Err(missing) => {
                return Err(Error::new(format!("{remote} is not installed here: {missing}"))
                    .hint("submit from a login node, or use --backend local"));
            }
            Ok(()) => {}
        }
    }
    if context.bounds.is_some()
        && (options.notify.is_some() || options.defaults.sandbox.as_ref().is_some_and(|flags| !flags.write.is_empty()))
    {
        return Err(Error::new("--notify and --sandbox-write reach outside the sandbox that this step is in")
            .hint("`cohort wait --children` and `cohort inbox` give the results"));
    }
    let confinement = sandbox::plan(context, &mut compiler, &workflow)?;
    let setup = options.worktree_setup.clone().or(compiler.worktree_setup.take());
    if setup.as_ref().is_some_and(|setup| !setup.trim().is_empty())
        && tasks.iter().all(|task| task.options.tree.is_none())
    {
        compiler
            .note("no step has a worktree, so the worktree's set-up will not run; --worktree gives them one".into());
    }
    let setup = setup.or(settings.worktree.setup.clone());
    let worktrees = match worktrees::plan(context, &mut compiler, &tasks, &workflow.cwd, setup) {
        Err(error) if compiler.checking => {
            compiler.note(error.to_string());
            None
        }
        found => found?,
    };
    let after = options.after.as_deref().map(|id| context.find(id)).transpose()?.map(|run| run.id().clone());
    if after.as_ref().is_some_and(|after| lineage.ancestors.iter().any(|ancestor| ancestor.run == *after)) {
        compiler.note("it waits for a run above it, so the step that submitted it must not wait for it".into());
    }
    let mut limits = lineage.limits;
    // A log that is cut is a little longer than its limit.
    let largest_log = context.resources.largest_file() / 8 * 7;
    if largest_log < limits.log_size {
        limits.log_size = largest_log;
        compiler.note(format!("`ulimit -f` lowers `logSize` to {}", units::size(largest_log)));
    }
    let key = options.key.as_ref().map(|text| key_of_run(context, text, &workflow, after.as_ref(), options));
    let plan = Plan {
        format: FORMAT,
        run_id: RunId::random(|below| fastrand::usize(..below)),
        submitted: runner::now_nanos(),
        site: Site::default(),
        submitter: context.submitter().unwrap_or_default(),
        umask: context.umask,
        nice: context.resources.nice,
        rlimits: context.resources.limits.clone(),
        key,
        label: options.label.clone(),
        parent: context.caller(),
        // A nested run is heard of through its parent, so the default notice is for top runs only.
        notify: options
            .notify
            .clone()
            .or(settings.notify.clone().filter(|_| lineage.ancestors.is_empty()))
            .filter(|command| !command.trim().is_empty()),
        ancestors: lineage.ancestors,
        after,
        budget: options.budget,
        daily_cap: has_agent
            .then(|| DailyCap { settings: context.settings_file.to_string_lossy().as_ref().into(), max_cost }),
        firing: options.firing.clone(),
        limits,
        auto_repin: settings.auto_repin,
        sync_work: !options.no_sync_work && compiler.sync_work.or(settings.sync_work).unwrap_or(true),
        runtimes: compiler.runtimes,
        worktrees,
        confinement,
        fork: None,
        source: None,
        rerun_of: None,
        continues: None,
        wakes_parent: false,
        task_start: Some(context.secrets(settings).gist(&workflow.task, TASK_SHOWN)).filter(|start| !start.is_empty()),
        notes: compiler.notes,
        workflow,
    };
    Ok(Prepared {
        plan,
        file: compiler.file,
        sources: compiler.sources.into_inner(),
        env: context.saved_environ(settings),
    })
}

pub fn key_of_run(context: &Context, text: &str, workflow: &Workflow, after: Option<&RunId>, options: &Options) -> Key {
    let what = [json!(workflow), json!(after), json!(options.budget)].into_iter();
    // A confined step neither finds others' runs by their keys, nor takes a key from them.
    let scope = if context.bounds.is_some() { json!([workflow.cwd, context.caller()]) } else { json!(workflow.cwd) };
    key(text, &scope, &what.chain(options.base.as_deref().map(Into::into)).collect())
}

/// A key is unique within `scope`, and stands for the work that `what` describes.
pub fn key(text: &str, scope: &serde_json::Value, what: &serde_json::Value) -> Key {
    let sum = |value: &serde_json::Value| digest::of_bytes(canonical(value.clone()).as_bytes());
    Key { text: text.to_owned(), slot: sum(&json!([scope, text])), fingerprint: sum(what) }
}

/// An ACP agent must be talked to while it runs, and only a keeper on this host can do that.
pub fn check_backend(tasks: &[&Task], runtimes: &BTreeMap<String, Runtime>) -> Result<()> {
    let is_acp = |name: &&str| {
        runtimes.get(*name).and_then(|it| runtime::cli(&it.format)).is_some_and(|it| it.traits().is_acp())
    };
    let remote = tasks.iter().filter(|task| task.options.backend.is_remote());
    match remote.filter_map(|task| Some(task.agent()?.runtime.as_str())).find(is_acp) {
        Some(name) => Err(Error::new(format!("{name} is an ACP agent, so it cannot run on a cluster"))
            .hint("give that step `backend: local`")),
        None => Ok(()),
    }
}

/// A cap is refused where it could not be kept.
pub fn check_budget(tasks: &[&Task], runtimes: &BTreeMap<String, Runtime>, budget: Budget) -> Result<()> {
    for agent in tasks.iter().filter_map(|task| task.agent()).filter(|_| budget.is_set()) {
        let (name, Some(runtime)) = (&agent.runtime, runtimes.get(&agent.runtime)) else { continue };
        let Some(cli) = runtime::cli(&runtime.format) else {
            let error = Error::new(format!(
                "the runtime {name} reports no usage and so has no price, and --max-cost and --max-tokens cannot be kept"
            ));
            return Err(error.hint("bound it with --timeout instead"));
        };
        let Traits { reports_tokens, reports_cost, .. } = *cli.traits();
        if !reports_tokens && (budget.max_tokens.is_some() || !reports_cost) {
            let error = Error::new(format!("the cap cannot be kept: {name} is not known to report all of its tokens"));
            return Err(
                error.hint(format!("bound it with {} instead", if reports_cost { "--max-cost" } else { "--timeout" }))
            );
        }
        let mut models =
            [agent.model.as_deref()].into_iter().chain(agent.fallback_models.iter().map(|model| Some(model.as_str())));
        if budget.max_cost.is_some() && !reports_cost && models.any(|model| runtime.price(model).is_none()) {
            let error = Error::new(format!(
                "--max-cost cannot be kept: {name} reports no cost, and the settings give it no price"
            ));
            return Err(error.hint(format!("add `price = {{ input = 1.25, output = 10 }}` (dollars a million tokens) under [runtimes.{name}], or use --max-tokens")));
        }
    }
    Ok(())
}

/// Once this returns, the run is on disk and synced, and it is running or has its place in line.
pub fn submit(context: &Context, mut prepared: Prepared) -> Result<Submitted> {
    settle(context, &mut prepared.plan)?;
    start(context, prepared, Start::default())
}

/// Gives a plan its site, a free id, and the commit that its trees start from.
pub fn settle(context: &Context, plan: &mut Plan) -> Result<()> {
    linux::check_process_control().map_err(|error| Error::new(error).hint(PROCESS_CONTROL_HINT))?;
    context.prepare_home()?;
    plan.site = site::here(&context.home)?;
    while context.home.run(&plan.run_id).exists() {
        plan.run_id = RunId::random(|below| fastrand::usize(..below));
    }
    worktrees::take_base(context, plan)
}

pub fn start(context: &Context, Prepared { mut plan, env, .. }: Prepared, start: Start) -> Result<Submitted> {
    let _hold = pins::keep(context, &plan.runtimes, &mut plan.notes);
    let lock = context.home.lock_queue().map_err(|error| context.unusable(error))?;
    if let Some(run) = same_key(context, &lock, &plan)? {
        drop(lock);
        reconcile::repaired(&run);
        return Ok(Submitted { run, existing: true, notes: Vec::new() });
    }
    check_tree(context, &plan, 1)?;
    if context.home.run(&plan.run_id).exists() {
        return Err(Error::new(format!("another run has just taken the id {}", plan.run_id)).hint("submit it again"));
    }
    plan.submitted = runner::now_nanos();
    let (run, plan) = (context.home.run(&plan.run_id), Arc::new(plan));
    enter(&run, lock, &plan, &env, start).map_err(|error| context.unusable(error))?;
    worktrees::keep_base(context, &plan);
    Ok(Submitted { run, existing: false, notes: plan.notes.clone() })
}

pub fn same_key(context: &Context, lock: &QueueLock, plan: &Plan) -> Result<Option<RunDir>> {
    let Some(key) = &plan.key else { return Ok(None) };
    let Some(run) = context.home.keyed(lock, &key.slot)? else { return Ok(None) };
    if run.plan().ok().and_then(|earlier| earlier.key).is_some_and(|earlier| earlier.fingerprint != key.fingerprint) {
        let error =
            Error::new(format!("the key `{}` belongs to the run {}, which has a different plan", key.text, run.id()));
        return Err(error.hint(format!("choose another key, or remove that run with `cohort rm {}`", run.id())));
    }
    Ok(Some(run))
}

/// Refuses `more` runs in the tree that `plan` belongs to, if there is no room for them.
pub fn check_tree(context: &Context, plan: &Plan, more: u64) -> Result<()> {
    let Some(root) = plan.ancestors.last() else { return Ok(()) };
    let size = context.home.run(&root.run).family().descendants()?.len() as u64 + 1 + more;
    plan.limits.check(Limit::TreeRuns, size, &format!("a tree of {size} runs"))
}

fn enter(run: &RunDir, lock: QueueLock, plan: &Arc<Plan>, env: &[u8], Start { facts, fill }: Start) -> io::Result<()> {
    let (home, queue) = (run.home(), Queue::of(run.home()));
    home.clear_drafts(&lock)?;
    // Whatever a killed submit leaves is found through this mark.
    home.mark_active(&lock, run.id())?;
    // Admission comes first, so that the very first status is true.
    let mut admissions = if plan.after.is_none() { queue.join(&lock, plan)? } else { Admissions::default() };
    let admitted = queue.place(plan) == Some(Line::Held);
    let facts = facts.into_iter().chain(admitted.then_some(Fact::Admitted));
    let facts: Vec<Entry> = facts.map(|fact| Entry { at: plan.submitted_at(), fact }).collect();
    let mut engine = Engine::new(plan.clone());
    facts.iter().for_each(|entry| engine.apply(entry.clone()));
    let status = engine.status(&Surroundings { now: plan.submitted_at(), ..Surroundings::default() });

    let draft = Draft { plan, env, facts: &facts, status: &status, fill };
    let start = |run_lock: &Lock| admitted.then(|| reconcile::start_supervisor_early(run, run_lock).ok()).flatten();
    let supervised = run.create(&lock, &draft, start).map(|go| go.is_some());
    if supervised.is_err() && !run.exists() {
        let _ = (home.clear_drafts(&lock), queue.leave(&lock, plan), home.mark_inactive(&lock, run.id()));
    }
    drop(lock);
    if matches!(supervised, Ok(false)) {
        // Unlock, look again: it may have been admitted or cancelled while it was locked.
        reconcile::repaired(run);
    }
    // The run itself has been seen to.
    admissions.admitted.retain(|id| *id != plan.run_id);
    plan.ancestors.first().iter().for_each(|parent| home.run(&parent.run).ring());
    if !reconcile::wake(home, admissions).is_empty() {
        let _ = reconcile::dispatch(home);
    }
    supervised.map(drop)
}
