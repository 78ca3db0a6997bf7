//! Checks a spec against the settings, the definitions and the machine. No run is changed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::caps::{NamedCap, check_caps, left_for_repair};
use super::followers;
use super::key::Keys;
use super::landing;
use super::lineage::Lineage;
use super::options::normalize;
use super::plan::Prepared;
use super::tasks::NewTask;
use super::{
    checkout_reads, dotenv_files, layering, outputs, read_only, sandbox, secrets, target, tasks, validate, worktrees,
};
use crate::compile::Compiler;
use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::plan::{Defaults, Site, Source, Workflow, Worktrees};
use crate::model::sandbox::Sandbox;
use crate::model::spec::{Options, Origin, RunSpec, Target, Tasks};
use crate::model::task::Permissions;
use crate::model::total_cap::TotalCap;
use crate::model::units;
use crate::model::usage::DailyCap;
use crate::model::variables::Variables;
use crate::ops::cron;
use crate::ops::deliver::branch::{self, NamedBase};
use crate::ops::query::result;
use crate::ops::{Context, project};
use crate::settings::{Layer, Layered, Layers, Settings};
use crate::worktree::{Git, checkout};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Run,
    /// The workflow is only to be looked at, so it needs no task and no installed runtime.
    Check,
}

pub fn prepare(context: &Context, spec: RunSpec) -> Result<Prepared> {
    prepare_with(context, &context.settings()?, spec)
}

/// As [`prepare`], for a caller that has read the settings to make the spec.
pub fn prepare_with(context: &Context, settings: &Settings, spec: RunSpec) -> Result<Prepared> {
    resolve(context, settings, spec, Vec::new(), Purpose::Run)
}

/// As [`prepare`], for the tasks that were chosen from a backlog.
pub(super) fn prepare_selected(context: &Context, spec: RunSpec, selected: Vec<NewTask>) -> Result<Prepared> {
    resolve(context, &context.settings()?, spec, selected, Purpose::Run)
}

/// As [`prepare`], for `cohort check`.
pub fn check(context: &Context, target: &str) -> Result<Prepared> {
    let spec = RunSpec {
        target: Target::Named(target.into()),
        tasks: Tasks::Text(String::new()),
        options: Options::default(),
        origin: Origin::User,
    };
    resolve(context, &context.settings()?, spec, Vec::new(), Purpose::Check)
}

fn resolve(
    context: &Context,
    settings: &Settings,
    mut spec: RunSpec,
    selected: Vec<NewTask>,
    purpose: Purpose,
) -> Result<Prepared> {
    normalize(context, &spec.tasks, &mut spec.options)?;
    let options = &spec.options;
    let tasks = tasks::read(context, &settings.limits(), &spec.tasks, options, selected)?;
    let ids = free_ids(context, tasks.len());
    let is_batch = ids.len() > 1
        || spec.tasks.is_backlog()
        || options.delivers()
        || options.total_cost.is_some()
        || options.notify_batch.is_some();
    let lineage = Lineage::of(context, &spec.origin, settings)?;
    let cwd = match &spec.target {
        Target::Compiled(ready) => ready.workflow.cwd.clone(),
        _ => validate::directory(context, options.cwd.as_deref())?,
    };
    let (project, distrust) = project::for_submit(context, settings, &spec.origin, &cwd)?;
    if let Some(error) = distrust.clone().filter(|_| purpose == Purpose::Run) {
        return Err(error);
    }
    let compiler_of = |layers| {
        let mut compiler = context.layered_compiler(layers, cwd.clone());
        compiler.checking = purpose == Purpose::Check;
        compiler.is_rerun = spec.origin.rerun().is_some();
        compiler.inherited.clone_from(&lineage.runtimes);
        compiler.lower_ceiling(lineage.max_permissions);
        compiler
    };
    let mut layers = Layers::new(&options.defaults, &project, settings);
    layers.has_editor = matches!(spec.target, Target::Named(_));
    let mut compiler = compiler_of(layers);
    let floor = compiler.floor().cloned();
    if let Some(asked) = options.defaults.permissions.filter(|_| spec.origin.rerun().is_none()) {
        compiler.require_permitted("a run that this step submits", asked)?;
    }

    // The runs differ only in their tasks, so the first is compiled for all.
    let first_run = context.home.run(&ids[0]);
    let mut work = spec.origin.work().cloned().unwrap_or_default();
    if let Some(old) = spec.origin.predecessor().map(|id| context.home.run(id)) {
        work.checks.iter_mut().for_each(|check| check.move_paths(old.path(), first_run.path()));
    }
    let mut compiled = target::compile(context, &mut compiler, &spec, &work, &first_run, &tasks[0].text)?;
    // Only the compiled steps show whether there is an agent that the project's `worktree` is for.
    if layers.has_project_worktree() && !layering::edits_in_tree(&compiled.workflow) {
        layers.has_editor = false;
        compiler = compiler_of(layers);
        compiled = target::compile(context, &mut compiler, &spec, &work, &first_run, &tasks[0].text)?;
    }
    // A trial says a fixed word in an empty directory, and is to show whether the runtime itself works.
    if !matches!(spec.origin, Origin::Trial) {
        read_only::enforce(context, &mut compiler, &mut compiled.workflow)?;
    }
    let workflow = &compiled.workflow;
    outputs::check(context, workflow)?;
    distrust.iter().for_each(|error| compiler.note(error.to_string()));
    validate::check_workflow(context, &mut compiler, workflow, options)?;
    let mut caps = NamedCap::shared(&context.home, settings, &ids[0], &lineage.ancestors);
    let own_total = options.total_cost.map(|_| match spec.origin.firing() {
        Some(firing) => TotalCap::Schedule(firing.schedule),
        None => TotalCap::Batch(ids[0].clone()),
    });
    let inherited = lineage.total_caps.iter().filter(|cap| !work.total_caps.contains(cap)).cloned();
    work.total_caps = inherited.chain(work.total_caps.iter().cloned()).chain(own_total).collect();
    caps.extend(NamedCap::total(&work.total_caps, options.total_cost.is_some()));
    let mut budget = layering::budget(&mut compiler, layers, workflow, options.budget, &mut caps);
    if let Origin::Repair(repair) = &spec.origin {
        budget = left_for_repair(&context.home.run(&repair.of), budget)?;
    }
    // A recheck takes its agents' work over. If a reviewer is to start after all, the supervisor holds it back.
    if spec.origin.recheck().is_none() {
        check_caps(workflow.tasks().into_iter().filter_map(|task| task.agent()), &compiler.runtimes, &caps)?;
    }
    let confinement = match &spec.target {
        Target::Compiled(ready) if ready.confinement.is_some() => ready.confinement.clone(),
        _ => sandbox::plan(context, &mut compiler, workflow, &spec)?,
    };
    let mut worktrees = repository(context, &mut compiler, layers, &spec, workflow)?;
    if let Some(worktrees) = &worktrees {
        checkout_reads::refuse(context, &context.secrets(settings), workflow, worktrees, &project.rules)?;
    }
    let after = options.after.iter().map(|id| Ok(context.find(id)?.id().clone())).collect::<Result<Vec<_>>>()?;
    if workflow.has_trees() && options.base.is_none() && !after.is_empty() {
        compiler.note("--after passes no files on to a worktree; --base ID waits for a run in a worktree, and starts from its work".into());
    }
    if lineage.ancestors.iter().any(|ancestor| after.contains(&ancestor.run)) {
        compiler.note("it waits for a run above it, so the step that submitted it must not wait for it".into());
    }
    let mut planned = None;
    if options.delivers() {
        landing::require_check(workflow, &project.rules, ids.len())?;
        landing::require_tracker(context, &tasks)?;
    }
    if options.pr && spec.origin.firing().is_none() {
        cron::unattended(context, followers::IF_UNATTENDED).into_iter().for_each(|note| compiler.note(note));
    }
    if options.land {
        let plan = |(trees, id)| landing::Planned::new(context, id, trees, options.onto.as_deref());
        planned = worktrees.as_ref().zip(free_ids(context, 1).pop()).map(plan).transpose()?;
    } else if options.on_landed.is_some() && !workflow.has_trees() {
        return Err(Error::new("work with no worktree never lands").hint(hint![
            "give ",
            SpecOption::Land,
            " with ",
            SpecOption::OnLanded
        ]));
    }
    let mut limits = lineage.limits;
    // A log that is cut is a little longer than its limit.
    let largest_log = context.resources.largest_file() / 8 * 7;
    if largest_log < limits.log_size {
        limits.log_size = largest_log;
        compiler.note(format!("`ulimit -f` lowers `logSize` to {}", units::size(largest_log)));
    }

    let awaited_base = awaited_base(context, worktrees.as_ref(), options)?;
    let named_base = if awaited_base.is_some() { None } else { named_base(context, worktrees.as_ref(), options)? };
    if let Some(below) = named_base.as_ref().and_then(|base| base.run.as_ref())
        && let Some(head) = context.home.run(below).work()?.head_run().filter(|head| head.id() != below)
    {
        compiler.note(format!("it starts from the run {below}, without what {} has done since", head.id()));
    }
    if let Some(worktrees) = &mut worktrees {
        if let Some(commit) =
            named_base.as_ref().map(|base| &base.commit).or(spec.origin.base()).or(planned.as_ref().map(|it| &it.tip))
        {
            worktrees.base.clone_from(commit);
        }
        // Runs that are submitted together share one snapshot of the checkout, which has the first one's name.
        let shared = if ids.len() > 1 { ids.first() } else { None };
        if let Some(name) = spec.origin.recorded_as().or(shared) {
            worktrees.recorded_as = Some(name.clone());
        }
    }
    if let Some(trees) = worktrees.as_ref().filter(|_| workflow.has_trees() && spec.origin.work().is_none()) {
        let base = options.base.clone().filter(|_| named_base.as_ref().is_some_and(|base| base.run.is_none()));
        let base = options.onto.clone().filter(|_| options.pr).or(base).or(planned.as_ref().map(|it| it.onto.clone()));
        work.branch = base
            .filter(|name| name != "HEAD")
            .or_else(|| checkout::branch(&Git::new(&context.environ, &trees.checkout)));
        work.stacked_on =
            named_base.iter().flat_map(|base| &base.run).map(|run| context.home.run(run).work_id(None)).collect();
        work.stack_base = named_base.as_ref().and_then(|base| base.stack_base.clone());
        work.below = named_base.as_ref().map(|base| base.stack.clone()).unwrap_or_default();
    }
    let definition_files = compiler.sources.take();
    let has_agent = workflow.tasks().into_iter().any(|task| task.agent().is_some());
    if is_batch {
        work.batch = ids.first().cloned();
    }
    work.on_landed = options.on_landed.clone().or(work.on_landed);
    work.notifies_batch |= options.notify_batch.is_some();
    let below = named_base.as_ref().and_then(|base| base.run.as_ref());
    let secrets = secrets::of_variables(context, settings, workflow, &project.rules)
        .and(&dotenv_files::secrets(context, workflow, worktrees.as_ref()))
        .and(&secrets::handed_on(context, &spec.origin, below))
        .and(&lineage.secrets);
    let mut prepared = Prepared {
        baseline: None,
        landing: planned,
        followers: if options.pr { free_ids(context, ids.len()) } else { Vec::new() },
        awaited_base,
        is_batch,
        keys: Keys::new(context, &spec, &tasks),
        source: source(context, &spec, &definition_files, floor, lineage.max_permissions, named_base),
        notify: notify(settings, &spec, lineage.ancestors.is_empty()),
        daily_cap: has_agent.then(|| DailyCap {
            settings: context.settings_file.to_string_lossy().as_ref().into(),
            max_cost: settings.daily_max_cost.map(|dollars| dollars.0),
        }),
        site: Site::default(),
        // `last` is to go on naming the work, and not the landing that another command has started for it.
        submitter: context.submitter().ok().filter(|_| workflow.prepared_commits().is_none()).unwrap_or_default(),
        caller: context.caller(),
        ancestors: lineage.ancestors,
        auto_repin: settings.auto_repin,
        sync_work: !options.no_sync_work && compiler.sync_work.or(settings.sync_work).unwrap_or(true),
        secrets,
        env: context.saved_environ(settings),
        variables: Variables::of(&context.environ_for_run()),
        project: project.rules.clone(),
        budget,
        runtimes: compiler.runtimes,
        notes: compiler.notes,
        file: compiler.file,
        definition_files,
        after,
        limits,
        worktrees,
        confinement,
        work,
        compiled,
        ids,
        tasks,
        spec,
    };
    let plan = prepared.first_plan(context);
    validate::check_lines(&plan, &prepared.spec.options)?;
    if prepared.wants_baseline(&plan) {
        prepared.baseline = free_ids(context, 1).pop();
    }
    Ok(prepared)
}

/// Ids that no run has now. The commit looks again, under its lock.
fn free_ids(context: &Context, count: usize) -> Vec<RunId> {
    let mut ids = HashSet::new();
    while ids.len() < count {
        let id = RunId::random(|below| fastrand::usize(..below));
        if !context.home.run(&id).exists() {
            ids.insert(id);
        }
    }
    ids.into_iter().collect()
}

fn repository(
    context: &Context,
    compiler: &mut Compiler,
    layers: Layers,
    spec: &RunSpec,
    workflow: &Workflow,
) -> Result<Option<Worktrees>> {
    if let Target::Compiled(ready) = &spec.target
        && ready.worktrees.is_some()
    {
        return Ok(ready.worktrees.clone());
    }
    let setup = layers.setup(layering::asked_setup(context, layers, spec), compiler.worktree_setup.take());
    let is_asked_for = |setup: &Layered<String>| setup.layer < Layer::Project && !setup.value.trim().is_empty();
    if setup.as_ref().is_some_and(is_asked_for) && !workflow.has_trees() {
        compiler
            .note("no step has a worktree, so the worktree's set-up will not run; --worktree gives them one".into());
    }
    let setup = setup.map(|setup| setup.value);
    match worktrees::plan(context, compiler, &workflow.tasks(), &workflow.cwd, setup) {
        Err(error) if compiler.checking => {
            compiler.note(error.to_string());
            Ok(None)
        }
        Err(error) if layers.has_project_worktree() => Err(layering::blame_worktree(layers, error)),
        found => found,
    }
}

/// The work that `--base` names, if the run has to wait for that: until it is complete, or with `--land` has landed.
fn awaited_base(context: &Context, worktrees: Option<&Worktrees>, options: &Options) -> Result<Option<RunId>> {
    let Some((name, worktrees)) = options.base.as_ref().zip(worktrees) else { return Ok(None) };
    match branch::base_run(context, worktrees, name)? {
        Some(run) if options.land || !result::current(&run).state.has_ended() => Ok(Some(run.work_id(None))),
        None if options.land => {
            Err(Error::new(format!("work that lands by itself starts from its branch, and not from {name}"))
                .hint(hint!["name the branch with ", SpecOption::Onto]))
        }
        Some(_) | None => Ok(None),
    }
}

fn named_base(context: &Context, worktrees: Option<&Worktrees>, options: &Options) -> Result<Option<NamedBase>> {
    let Some(name) = &options.base else { return Ok(None) };
    let worktrees = worktrees.ok_or_else(|| Error::new("no step has a worktree, so --base has nothing to apply to"))?;
    branch::base(context, worktrees, name).map(Some)
}

fn notify(settings: &Settings, spec: &RunSpec, is_top: bool) -> Option<String> {
    if !spec.origin.notifies() {
        return None;
    }
    // A nested run is heard of through its parent, so the default notice is for top runs only.
    let usual = if is_top { settings.notify.clone() } else { None };
    spec.options.notify.clone().or(usual).filter(|command| !command.trim().is_empty())
}

/// What a rerun compiles again. Only a command and a named target have a definition.
fn source(
    context: &Context,
    spec: &RunSpec,
    definition_files: &[PathBuf],
    floor: Option<Sandbox>,
    max_permissions: Option<Permissions>,
    base: Option<NamedBase>,
) -> Option<Source> {
    let target = match &spec.target {
        Target::Command(_) => String::new(),
        // A path must lead to the same file from anywhere.
        Target::Named(name) if definition_files.iter().any(|file| file == Path::new(name)) => {
            std::path::absolute(name).map_or(name.clone(), |file| file.to_string_lossy().into_owned())
        }
        Target::Named(name) => name.clone(),
        Target::ContinuedAgent(_) | Target::ForkedAgent(_) => return None,
        Target::Compiled(_) => return spec.origin.recheck()?.source.clone(),
    };
    let options = &spec.options;
    let callers_sandbox = context.bounds.as_ref().map(|bounds| bounds.sandbox.clone());
    Some(Source {
        target,
        // A rerun from outside is confined as this one is.
        defaults: Defaults {
            sandbox: callers_sandbox.or(options.defaults.sandbox.clone()),
            ..options.defaults.clone()
        },
        sandbox: floor,
        max_permissions,
        worktree_setup: options.worktree_setup.clone(),
        no_sync_work: options.no_sync_work,
        stacked_on: match spec.origin.rerun() {
            Some(rerun) => rerun.stacked_on.clone(),
            None => base.as_ref().and_then(|base| base.run.clone()),
        },
        base: base.map(|base| base.commit),
        inferred: false,
    })
}
