//! `plan.json`: everything that was decided at submit. Later edits to the sources do not reach it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backlog::Locator;
use super::best_of::Attempts;
use super::follow::Follow;
use super::id::{RunId, StepId};
use super::land::{Automatic, PreparedCommits};
use super::limits::Limits;
use super::one_or_many;
use super::outcome::display_as_json;
use super::pin::Runtime;
use super::project::ProjectRules;
use super::sandbox::{Confinement, Sandbox};
use super::secrets::Secrets;
use super::start::{LateStart, Started};
use super::step::{Node, Step};
use super::task::{Permissions, Task};
use super::tick::{SubmittedTask, TaskFile};
use super::usage::{Budget, DailyCap};
use super::variables::Variables;
use super::work::{Confined, Work};
use super::{Millis, is_default, text};

display_as_json!(Mode);

/// How many characters of its line a command has for the name of its run.
pub const NAME_LENGTH: usize = 200;
/// How many characters of a task a status shows.
pub const TASK_SHOWN: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// It comes first, and a release that finds a later one than its own stands back.
    #[serde(rename = "schemaVersion")]
    pub format: u32,
    pub run_id: RunId,
    /// Unix nanoseconds. It orders the queue and the history.
    pub submitted: u64,
    pub site: Site,
    /// Stands for the submitter's project and parent, among whose runs `last` chooses.
    #[serde(rename = "circle")]
    pub submitter: String,
    pub umask: u32,
    pub nice: i32,
    /// Each resource limit's name, with its soft and hard values.
    pub rlimits: Vec<(String, u64, u64)>,
    pub key: Option<Key>,
    pub label: Option<String>,
    pub parent: Option<Parent>,
    /// The runs above this one, nearest first.
    pub ancestors: Vec<Ancestor>,
    /// The runs that must be complete before it starts.
    #[serde(default, with = "one_or_many")]
    pub after: Vec<RunId>,
    /// Present if it waits for pieces of work, or starts from a branch as that is when its turn comes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Option<LateStart>,
    /// The run that tries the project's set-up and check on the starting files. This one starts once that is complete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Option<RunId>,
    /// It is such a run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_baseline: bool,
    pub notify: Option<String>,
    pub budget: Budget,
    /// The caps that were asked for, where the project's `maxCost` has made `budget` tighter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_budget: Option<Budget>,
    /// Present if it has an agent step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daily_cap: Option<DailyCap>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firing: Option<Firing>,
    pub limits: Limits,
    /// Pin a changed runtime again instead of pausing.
    pub auto_repin: bool,
    /// A step's work is synced before its verdict is.
    #[serde(default = "by_default")]
    pub sync_work: bool,
    pub runtimes: BTreeMap<String, Runtime>,
    pub worktrees: Option<Worktrees>,
    /// Present if any step has a sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: ProjectRules,
    pub fork: Option<ForkContext>,
    /// Absent for a run that has no definition, such as a fork.
    #[serde(default)]
    pub source: Option<Source>,
    #[serde(default)]
    pub rerun_of: Option<RunId>,
    #[serde(default)]
    pub continues: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rechecks: Option<RunId>,
    /// It is a fork whose result goes into the conversation of its parent's step.
    #[serde(default)]
    pub wakes_parent: bool,
    /// What a status shows of the task. It has no secret in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_start: Option<String>,
    /// Those of its own variables, and of the runs whose conversation, outputs or files it takes over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Secrets,
    /// The variables that it was submitted with, without their values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variables: Variables,
    /// What the submitter was warned of.
    pub notes: Vec<String>,
    #[serde(rename = "pieceOfWork", default)]
    pub work: Work,
    #[serde(rename = "work")]
    pub workflow: Workflow,
}

fn by_default() -> bool {
    true
}

impl Plan {
    /// The command that sets each of its worktrees up.
    pub fn setup(&self) -> Option<&str> {
        self.worktrees.as_ref()?.setup.as_deref()
    }

    /// The run whose name is in the commits that record this one's trees.
    pub fn recorded_as(&self) -> &RunId {
        self.worktrees.as_ref().and_then(|trees| trees.recorded_as.as_ref()).unwrap_or(&self.run_id)
    }

    /// Present if it works on a task of a backlog, in a repository.
    pub fn submitted_task(&self) -> Option<SubmittedTask> {
        Some(SubmittedTask { task: self.work.task.clone()?, checkout: self.worktrees.as_ref()?.checkout.clone() })
    }

    pub fn task_file(&self) -> Option<TaskFile> {
        self.submitted_task()?.file()
    }

    /// How its task is found in that file.
    pub fn locator(&self) -> Option<&Locator> {
        self.work.task.as_ref()?.tick.as_ref()?.locator()
    }

    /// The id of its piece of work, which is that of the work's first run.
    pub fn work_id(&self) -> &RunId {
        self.work.first.as_ref().map_or(&self.run_id, |first| &first.id)
    }

    /// What it shares with all the work that was submitted together with its own.
    pub fn batch_id(&self) -> &RunId {
        self.work.batch.as_ref().unwrap_or(self.work_id())
    }

    /// The start of the task of its work's first run, with no secret in it.
    pub fn first_task(&self) -> Option<&String> {
        self.work.first.as_ref().map_or(self.task_start.as_ref(), |first| first.task.as_ref())
    }

    /// What people have asked of its work, oldest first. What a landing tells an agent is not among that.
    pub fn tasks_so_far(&self) -> Vec<&str> {
        let own = self.work.repairs.is_none().then_some(&self.workflow.task);
        self.work
            .earlier_tasks
            .iter()
            .chain(own)
            .map(|task| text::trim_lines(task))
            .filter(|task| !task.is_empty())
            .collect()
    }

    /// How its work is confined: as its last confined step is, or else as the runs before it were.
    pub fn confined(&self) -> Option<Confined> {
        let own = self.workflow.tasks().into_iter().rev().find_map(|task| task.options.sandbox.clone());
        let own = own.zip(self.confinement.clone()).map(|(sandbox, confinement)| Confined { sandbox, confinement });
        own.or_else(|| self.work.confined.clone())
    }

    /// The ceiling on the permissions of `task`, or with none of the run, and of all that descends from that.
    pub fn ceiling_of(&self, task: Option<&Task>) -> Option<Permissions> {
        let source = self.source.as_ref().filter(|source| !source.inferred);
        let of_run =
            source.and_then(|source| source.defaults.permissions.into_iter().chain(source.max_permissions).min());
        task.and_then(|task| task.options.max_permissions).or(of_run)
    }

    /// The caps that a later run of its work asks for, if this one's are now `present`. That run reads the project's anew.
    pub fn budget_to_keep(&self, present: Budget) -> Budget {
        match self.asked_budget {
            Some(asked) if present.max_cost == self.budget.max_cost => Budget { max_cost: asked.max_cost, ..present },
            _ => present,
        }
    }

    /// Whether it starts only after other runs, and so needs no place in line yet.
    pub fn awaits_others(&self) -> bool {
        !self.after.is_empty() || self.baseline.is_some() || self.has_dependencies()
    }

    pub fn has_dependencies(&self) -> bool {
        self.start.as_ref().is_some_and(|start| !start.dependencies.is_empty())
    }

    /// Fills in what a [`LateStart`] has left open.
    pub fn start_from(&mut self, Started { base, stacked_on, stack_base, below, builds_on, reworded, .. }: Started) {
        if let Some(reworded) = reworded {
            self.task_start = Some(reworded.task.title.clone());
            self.workflow.task = reworded.text;
            self.work.task = Some(reworded.task);
        }
        if let Some(source) = &mut self.source {
            source.base = Some(base.clone());
            source.stacked_on = stacked_on.first().cloned();
        }
        if let Some(trees) = &mut self.worktrees {
            trees.base = base;
        }
        self.work.stacked_on = stacked_on;
        self.work.stack_base = stack_base;
        self.work.below = below;
        self.work.builds_on = builds_on;
    }

    /// The plan of a landing or a follower that is submitted together with this run.
    pub fn helper(&self, run_id: RunId, workflow: Workflow) -> Plan {
        Plan {
            run_id,
            // Nobody's `last` chooses among the runs of this submitter.
            submitter: "landing".into(),
            after: Vec::new(),
            start: None,
            baseline: None,
            key: None,
            label: None,
            budget: Budget::default(),
            asked_budget: None,
            daily_cap: None,
            firing: None,
            // Nothing that its checks write is kept.
            sync_work: false,
            runtimes: Default::default(),
            source: None,
            task_start: None,
            notes: Vec::new(),
            work: Work { batch: self.work.batch.clone(), notifies_batch: self.work.notifies_batch, ..Work::default() },
            workflow,
            ..self.clone()
        }
    }

    pub fn submitted_at(&self) -> Millis {
        self.submitted / 1_000_000
    }
}

/// What was asked for. Two submits under one key must agree on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workflow {
    pub mode: Mode,
    pub name: String,
    pub cwd: PathBuf,
    pub task: String,
    pub chain: Vec<Step>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finally: Vec<Step>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<String, String>,
    /// System prompts, stored once however many steps use them.
    pub prompts: Vec<String>,
    pub wait_for_quota: Option<Millis>,
}

impl Workflow {
    /// One of steps that cohort has made itself.
    pub fn of_steps(name: String, cwd: PathBuf, chain: Vec<Step>) -> Workflow {
        Workflow {
            mode: if chain.len() > 1 { Mode::Chain } else { Mode::Single },
            name,
            cwd,
            task: String::new(),
            chain,
            finally: Vec::new(),
            inputs: Default::default(),
            prompts: Vec::new(),
            wait_for_quota: None,
        }
    }

    /// Every task written in it, once each.
    pub fn tasks(&self) -> Vec<&Task> {
        self.chain.iter().chain(&self.finally).flat_map(Step::tasks).collect()
    }

    /// Whether it is that of `--best-of`: one group, with a block for each attempt.
    pub fn is_best_of(&self) -> bool {
        matches!(self.chain.first(), Some(Step { node: Node::Group(group), .. }) if group.best_of.is_some())
    }

    /// Its chain, or with `--best-of` that of the first attempt. The others differ only in their runtimes.
    pub fn main_list(&self) -> &[Step] {
        let attempt = if self.is_best_of() { self.chain[0].inner().next() } else { None };
        match attempt.map(|attempt| &attempt.node) {
            Some(Node::Block(block)) => &block.steps,
            Some(_) | None => &self.chain,
        }
    }

    /// Its chain, or with `--best-of` that of each attempt.
    pub fn main_lists_mut(&mut self) -> Vec<&mut Vec<Step>> {
        if !self.is_best_of() {
            return vec![&mut self.chain];
        }
        let Node::Group(group) = &mut self.chain[0].node else { return Vec::new() };
        let attempts = Arc::make_mut(group).members.iter_mut();
        let lists = attempts.filter_map(|attempt| match &mut attempt.node {
            Node::Block(block) => Some(&mut Arc::make_mut(block).steps),
            Node::Task(_) | Node::Group(_) | Node::Repeat(_) | Node::Approve(_) | Node::Ask(_) => None,
        });
        lists.collect()
    }

    /// Whether it is that of `cohort land`, whose steps are all of one kind.
    pub fn is_landing(&self) -> bool {
        matches!(self.chain.first(), Some(Step { node: Node::Task(task), .. }) if task.land().is_some())
    }

    /// Present if it is the landing of `run --land`.
    pub fn automatic_landing(&self) -> Option<&Automatic> {
        let Node::Task(task) = &self.chain.first()?.node else { return None };
        task.land()?.automatic.as_ref()
    }

    /// Present if it is a landing that `apply --branch` or `pr` waits for.
    pub fn prepared_commits(&self) -> Option<&PreparedCommits> {
        let Node::Task(task) = &self.chain.first()?.node else { return None };
        task.land()?.prepared.as_deref()
    }

    /// Present if it is a follower's.
    pub fn follow(&self) -> Option<&Follow> {
        let Node::Task(task) = &self.chain.first()?.node else { return None };
        task.follow()
    }

    pub fn has_trees(&self) -> bool {
        self.tasks().iter().any(|task| task.options.tree.is_some())
    }
}

/// What a plan was compiled from, so that it can be compiled again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Source {
    /// A name, or an absolute path. Empty for a command.
    pub target: String,
    pub defaults: Defaults,
    /// The sandbox of the flags and the settings together. A rerun keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    /// The ceiling on permissions that the runs above it have set. A rerun keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_permissions: Option<Permissions>,
    pub worktree_setup: Option<String>,
    pub no_sync_work: bool,
    /// The commit that `--base` named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The run whose work that commit is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stacked_on: Option<RunId>,
    /// It was not recorded at submit but worked out from the steps, so `target` is only the workflow's name.
    #[serde(skip_serializing_if = "is_default")]
    pub inferred: bool,
}

/// What the flags of `cohort run` give to every step that does not say otherwise.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Defaults {
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub permissions: Option<Permissions>,
    pub timeout: Option<Millis>,
    pub idle_timeout: Option<Millis>,
    pub retries: Option<u32>,
    pub verify: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_of: Option<Attempts>,
    pub pools: Vec<String>,
    pub worktree: bool,
    /// Sets the project's `worktree` aside.
    #[serde(skip_serializing_if = "is_default")]
    pub no_worktree: bool,
    pub may_ask: bool,
    pub on_slurm: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    pub inputs: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Single,
    Parallel,
    Chain,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub text: String,
    /// Names the key's entry in the state directory.
    pub slot: String,
    /// A digest of what was asked for.
    pub fingerprint: String,
}

/// One time that a schedule came due.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Firing {
    pub schedule: String,
    /// Unix nanoseconds. It tells this one from the others.
    pub began: u64,
    /// Its run could not be submitted, and this one only says so.
    #[serde(default)]
    pub misfired: bool,
}

/// Where a run's pids and locks mean something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub host: String,
    pub boot_id: String,
    #[serde(rename = "pidNamespace")]
    pub container: u64,
    /// The mount that holds the state directory.
    #[serde(default)]
    pub mount: Option<u64>,
}

impl Site {
    /// Whether what was written at the `earlier` site, and not synced, may have been lost since.
    pub fn has_restarted_since(&self, earlier: &Site) -> bool {
        self.boot_id != earlier.boot_id || self.mount.zip(earlier.mount).is_some_and(|(now, then)| now != then)
    }
}

/// Who gets a run's result in its inbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Parent {
    Run {
        run_id: RunId,
    },
    /// An interactive agent conversation.
    Conversation {
        runtime: String,
        session_id: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    pub run: RunId,
    /// The step that the line of descent passes through.
    pub step: Option<StepId>,
}

/// What a fork was given of its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForkContext {
    /// A copy of the conversation.
    Fork,
    /// A written summary.
    Brief,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Worktrees {
    /// The top of the submitter's checkout.
    pub checkout: PathBuf,
    /// The repository's common git directory, which outlasts a checkout that is itself a worktree.
    pub git_dir: PathBuf,
    /// A commit of the checkout as it was at submit.
    pub base: String,
    pub setup: Option<String>,
    pub setup_timeout: Millis,
    /// The run whose name is in its records, if it has taken over another's or was submitted with it.
    #[serde(default)]
    pub recorded_as: Option<RunId>,
}

impl Worktrees {
    /// The place in `tree` that matches `dir` in the checkout.
    pub fn relocate(&self, dir: &Path, tree: &Path) -> PathBuf {
        dir.strip_prefix(&self.checkout)
            .map_or_else(|_| dir.to_owned(), |inner| tree.join(inner).components().collect())
    }
}
