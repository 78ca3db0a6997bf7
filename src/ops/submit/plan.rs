//! Makes the plans of a spec that has passed every check. No other place makes or changes a plan.

use std::collections::BTreeMap;
use std::path::PathBuf;

use runner::os;
use serde_json::json;

use super::followers;
use super::key::Keys;
use super::landing;
use super::target::Compiled;
use super::tasks::{Awaited, NewTask};
use super::worktrees;
use crate::model::FORMAT;
use crate::model::backlog::{BacklogTask, Format};
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::limits::Limits;
use crate::model::one_or_many;
use crate::model::pin::Runtime;
use crate::model::plan::{Ancestor, NAME_LENGTH, Parent, Plan, Site, Source, TASK_SHOWN, Workflow, Worktrees};
use crate::model::project::ProjectRules;
use crate::model::sandbox::Confinement;
use crate::model::spec::RunSpec;
use crate::model::start::{LateStart, StartFrom};
use crate::model::task::Task;
use crate::model::text::{self, Secrets};
use crate::model::usage::{Budget, DailyCap};
use crate::model::variables::Variables;
use crate::model::work::Dependency;
use crate::model::work::{LandingStep, Work};
use crate::ops::Context;
use crate::reconcile::site;

/// How many characters of its instruction a fork's label has.
const INSTRUCTION_SHOWN: usize = 60;

/// The runs of a spec, checked and not yet on disk. It holds once what all of their plans share.
pub struct Prepared {
    pub(super) spec: RunSpec,
    /// These two have an entry for each run, and at least one.
    pub(super) ids: Vec<RunId>,
    pub(super) tasks: Vec<NewTask>,
    pub(super) compiled: Compiled,
    pub(super) keys: Keys,
    pub(super) site: Site,
    pub(super) submitter: String,
    pub(super) caller: Option<Parent>,
    pub(super) ancestors: Vec<Ancestor>,
    pub(super) after: Vec<RunId>,
    /// The unfinished work that `--base` names.
    pub(super) awaited_base: Option<RunId>,
    pub(super) landing: Option<landing::Planned>,
    /// With `--pr`, the id of each run's follower.
    pub(super) followers: Vec<RunId>,
    /// The runs have a record as a batch, even if there is only one.
    pub(super) is_batch: bool,
    /// The id that their baseline is to have.
    pub(super) baseline: Option<RunId>,
    pub(super) notify: Option<String>,
    pub(super) daily_cap: Option<DailyCap>,
    pub(super) limits: Limits,
    pub(super) auto_repin: bool,
    pub(super) sync_work: bool,
    pub(super) runtimes: BTreeMap<String, Runtime>,
    pub(super) worktrees: Option<Worktrees>,
    pub(super) confinement: Option<Confinement>,
    pub(super) project: ProjectRules,
    pub(super) budget: Budget,
    pub(super) work: Work,
    pub(super) source: Option<Source>,
    pub(super) notes: Vec<String>,
    pub(super) secrets: Secrets,
    /// The contents of each run's `env` file.
    pub(super) env: Vec<u8>,
    pub(super) variables: Variables,
    /// The chain file that the workflow came from.
    pub(super) file: Option<PathBuf>,
    /// Every file that a definition was read from.
    pub(super) definition_files: Vec<PathBuf>,
}

/// Runs that have their site and the commit that their worktrees start from, and so can be committed.
pub struct Settled(pub(super) Prepared);

/// What a dry run shows.
pub struct Preview {
    /// That of the first run, with no site and perhaps no base.
    pub plan: Plan,
    /// The chain file that it came from.
    pub file: Option<PathBuf>,
    /// How many runs would start.
    #[cfg_attr(not(feature = "mcp"), expect(dead_code))]
    pub runs: usize,
}

impl Prepared {
    /// The plan of the run for the task at `index`, if it is submitted at the Unix nanosecond `submitted`.
    pub(super) fn plan(&self, context: &Context, index: usize, submitted: u64) -> Plan {
        let RunSpec { options, origin, .. } = &self.spec;
        let task = &self.tasks[index].text;
        let mut workflow = self.workflow(index);
        let key = self.keys.of_run(&self.spec, index, &workflow, &self.after);
        let start = self.late_start(index);
        let work = self.work(index);
        // A line is its own title, and every task of a template would start alike.
        let title = work
            .task
            .as_ref()
            .filter(|it| it.format != Format::Lines || options.template.is_some())
            .map(|it| &it.title);
        // A command's name is the start of its line, and that cut may lie within a secret.
        if let [step] = workflow.tasks()[..]
            && workflow.name == text::clip(&step.title(), NAME_LENGTH)
        {
            workflow.name = self.secrets.clip(&step.title(), NAME_LENGTH);
        }
        let label = options.label.as_ref().map(|label| self.secrets.hide(label));
        let fork = origin.fork();
        Plan {
            format: FORMAT,
            run_id: self.ids[index].clone(),
            submitted,
            site: self.site.clone(),
            submitter: self.submitter.clone(),
            umask: context.umask,
            nice: context.resources.nice,
            rlimits: context.resources.limits.clone(),
            key,
            label: label.or_else(|| fork.map(|_| self.secrets.gist(task, INSTRUCTION_SHOWN))),
            parent: fork.map(|fork| fork.parent.clone()).or(self.caller.clone()),
            ancestors: self.ancestors.clone(),
            after: self.after.clone(),
            // The work that it waits for has had its own.
            baseline: self
                .baseline
                .clone()
                .filter(|_| start.as_ref().is_none_or(|start| start.dependencies.is_empty())),
            start,
            is_baseline: false,
            notify: self.notify.clone(),
            budget: self.budget,
            asked_budget: (self.budget != options.budget).then_some(options.budget),
            daily_cap: self.daily_cap.clone(),
            firing: origin.firing(),
            limits: self.limits,
            auto_repin: self.auto_repin,
            sync_work: self.sync_work,
            runtimes: self.runtimes.clone(),
            worktrees: self.worktrees.clone(),
            confinement: self.confinement.clone(),
            project: self.project.clone(),
            fork: self.compiled.fork,
            source: self.source.clone(),
            rerun_of: origin.rerun().map(|rerun| rerun.of.clone()),
            continues: origin.continuation().map(|continuation| continuation.of.clone()),
            rechecks: origin.recheck().map(|recheck| recheck.of.clone()),
            wakes_parent: fork.is_some_and(|fork| fork.wakes_parent),
            task_start: Some(self.secrets.gist(title.unwrap_or(&workflow.task), TASK_SHOWN))
                .filter(|start| !start.is_empty()),
            secrets: self.secrets.clone(),
            variables: self.variables.clone(),
            notes: self.notes.clone(),
            work,
            workflow,
        }
    }

    pub(super) fn workflow(&self, index: usize) -> Workflow {
        let task = format!("{}{}", self.compiled.preamble, self.tasks[index].text);
        Workflow { task, ..self.compiled.workflow.clone() }
    }

    fn work(&self, index: usize) -> Work {
        let mut work = self.work.clone();
        if let Some(task) = &self.tasks[index].of_backlog {
            work.task = Some(BacklogTask { title: self.secrets.gist(&task.title, TASK_SHOWN), ..task.clone() });
            work.template.clone_from(&self.spec.options.template);
        }
        if let Some(follower) = self.followers.get(index) {
            work.follower = Some(follower.clone());
        }
        if let Some(landing) = &self.landing {
            let index = self.tasks[..index].iter().filter(|task| task.existing.is_none()).count();
            work.landing = Some(LandingStep { run: landing.id.clone(), index, onto: landing.onto.clone() });
        }
        work
    }

    fn late_start(&self, index: usize) -> Option<LateStart> {
        let of_base = self.awaited_base.iter().map(|work| Dependency { work: work.clone(), task: None });
        let of_tasks = self.tasks[index].after.iter().map(|(id, awaited)| {
            let work = match awaited {
                Awaited::Task(other) => self.tasks[*other].existing.as_ref().unwrap_or(&self.ids[*other]),
                Awaited::Work(work) => work,
            };
            Dependency { work: work.clone(), task: Some(id.clone()) }
        });
        let dependencies: Vec<Dependency> = of_base.chain(of_tasks).collect();
        let from = match &self.landing {
            Some(landing) => StartFrom::Branch(landing.onto.clone()),
            None if dependencies.is_empty() => return None,
            None if self.awaited_base.is_some() => StartFrom::NamedWork,
            None if self.compiled.workflow.has_trees() => StartFrom::MergedWork,
            None => StartFrom::Directory,
        };
        Some(LateStart { dependencies, from, in_order: self.spec.options.in_order })
    }

    /// The name of its target, if that has no agent which can edit.
    pub(super) fn reader(&self) -> Option<String> {
        let only_reads = |step: &&Task| step.check().is_some() || step.agent().is_some_and(|agent| !agent.may_edit());
        if self.compiled.workflow.tasks().iter().all(only_reads) {
            self.spec.target.name().map(Into::into)
        } else {
            None
        }
    }

    pub(super) fn first_plan(&self, context: &Context) -> Plan {
        self.plan(context, 0, runner::now_nanos())
    }

    pub fn preview(&self, context: &Context) -> Preview {
        Preview { plan: self.first_plan(context), file: self.file.clone(), runs: self.ids.len() }
    }

    /// Makes the state directory ready, and records the checkout unless the worktrees start from another commit.
    pub fn settle(mut self, context: &Context) -> Result<Settled> {
        os::check_process_control().map_err(|error| Error::new(error).hint(os::PROCESS_CONTROL_HINT))?;
        context.prepare_home()?;
        self.site = site::here(&context.home)?;
        if let Some((landing, trees)) = self.landing.as_ref().zip(self.worktrees.as_ref()) {
            landing.make_branch(context, trees)?;
        }
        let options = &self.spec.options;
        if let Some(trees) = self.worktrees.as_mut().filter(|_| options.pr) {
            let base = followers::base(context, trees, &self.work, options.onto.as_ref())?;
            // A request has neither the user's uncommitted files nor their unpushed commits.
            if options.base.is_none() {
                self.source.iter_mut().for_each(|source| source.base = Some(base.commit.clone()));
                self.notes.extend(base.note);
                trees.base = base.commit;
            }
        }
        if let Some(trees) = &self.worktrees
            && trees.base.is_empty()
            && self.compiled.workflow.has_trees()
        {
            let plan = self.first_plan(context);
            let base = worktrees::snapshot(context, &plan, trees, plan.recorded_as())?;
            self.worktrees = Some(Worktrees { base, ..trees.clone() });
        }
        Ok(Settled(self))
    }
}

impl Settled {
    /// The plan of the first run as it will be committed, but for its time and any warning about its pins.
    pub fn plan(&self, context: &Context) -> Plan {
        self.0.first_plan(context)
    }
}

impl Preview {
    /// What would run, without what only a real submit settles.
    pub fn outline(&self) -> serde_json::Value {
        let Plan { workflow, runtimes, budget, after, notes, .. } = &self.plan;
        let pins: BTreeMap<_, _> = runtimes.iter().map(|(name, runtime)| (name, &runtime.pin)).collect();
        json!({"name": workflow.name, "file": self.file.as_ref().map(|file| file.to_string_lossy()), "mode": workflow.mode, "cwd": workflow.cwd, "chain": workflow.chain, "finally": workflow.finally, "inputs": workflow.inputs, "runtimes": pins, "budget": budget, "after": one_or_many::to_json(after), "notes": notes})
    }
}
