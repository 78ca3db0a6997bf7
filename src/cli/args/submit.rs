//! The arguments of the commands that start runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::Format;
use super::Selection;
use super::backlog::Backlog;
use super::commits::Commits;
use crate::catalog::scalar;
use crate::model::Millis;
use crate::model::best_of::Attempts;
use crate::model::error::{Error, Result};
use crate::model::sandbox::Sandbox;
use crate::model::spec::{Options, Origin, RunSpec, Target, Tasks};
use crate::model::task::Permissions;
use crate::model::units::{parse_dollars, parse_duration};
use crate::model::usage::Budget;
use crate::ops::Defaults;
use crate::ops::deliver::land;

#[derive(Args)]
pub struct Caps {
    /// Pause once the run and those below it have cost more than this
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    max_cost: Option<f64>,
    /// Pause once they have used more tokens than this, cached ones included
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
}

#[derive(Args)]
pub struct Run {
    /// A chain file, a saved chain, an agent, a runtime, or a list such as scout,planner,worker
    #[arg(required_unless_present = "command")]
    pub target: Option<String>,
    /// The task, or - for stdin; put -- before one that starts with a dash. With --each or --issues, a text that has {task} in it
    pub task: Option<String>,
    /// One command and its arguments
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
    /// Read the task from a file, or with - from stdin
    #[arg(long, value_name = "F", conflicts_with = "task")]
    pub task_file: Option<PathBuf>,

    #[command(flatten)]
    pub inputs: Inputs,
    /// Draw the plan, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub foreground: Foreground,
    /// Run in this directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Start only once this run is complete, and fail if it ends otherwise; it passes no files on
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// Start from this ref, or from this run's work once that is complete; implies --worktree
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    #[command(flatten)]
    common: Common,
    /// pi, claude, codex, opencode, gemini, or one from the settings
    #[arg(long, value_name = "R", help_heading = STEP_DEFAULTS)]
    runtime: Option<String>,
    /// off, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL", value_parser = parse_thinking, help_heading = STEP_DEFAULTS)]
    thinking: Option<String>,
    /// Check each agent that can edit with this command, or with no such agent the chain's end
    #[arg(long, value_name = "SHELL", help_heading = STEP_DEFAULTS)]
    verify: Option<String>,
    /// Have this agent read the task and the diff; its objection goes back to the author
    #[arg(long, value_name = "AGENT", help_heading = STEP_DEFAULTS)]
    review: Option<String>,
    /// Make N attempts, or one on each runtime, and keep the best that passes; implies --worktree
    #[arg(long, value_name = "N|R,R,…")]
    best_of: Option<Attempts>,
    /// read-only, edit or full; no agent of the run, or of a run below it, gets more
    #[arg(long, value_name = "P", value_parser = parse_permissions, help_heading = STEP_DEFAULTS)]
    permissions: Option<Permissions>,
    /// Tell the agents that they can put a question to you
    #[arg(long, help_heading = STEP_DEFAULTS)]
    may_ask: bool,
    /// Work in the directory itself, though the project's file has `worktree = true`
    #[arg(long, conflicts_with_all = ["worktree", "base"], help_heading = STEP_DEFAULTS)]
    no_worktree: bool,
    /// Run here, or through sbatch
    #[arg(long, help_heading = STEP_DEFAULTS)]
    backend: Option<Backend>,
    #[command(flatten)]
    backlog: Backlog,
}

#[derive(Args)]
pub struct Rerun {
    pub id: String,
    /// Run this step again whatever holds, and all that depends on it; an id or an `as` name
    #[arg(long, value_name = "S")]
    pub from: Vec<String>,
    /// Keep the results of the steps that may be stale, although files have changed
    #[arg(long)]
    pub reuse: bool,
    /// Use this chain in place of the run's own
    #[arg(long, value_name = "TARGET")]
    pub chain: Option<String>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Say of each step that it is reused, or why not, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub foreground: Foreground,
}

#[derive(Args)]
pub struct Recheck {
    #[command(flatten)]
    pub selection: Selection,
    /// Check with this command, in place of the work's own checks
    #[arg(long, value_name = "SHELL")]
    pub verify: Option<String>,
    /// Set its worktree up with this command, in place of its own
    #[arg(long, value_name = "SHELL")]
    pub worktree_setup: Option<String>,
    #[command(flatten)]
    pub foreground: Foreground,
}

#[derive(Args)]
pub struct Continue {
    pub id: String,
    /// What the agent is told, or - for stdin
    #[arg(allow_hyphen_values = true)]
    pub text: String,
    /// A step's id or its `as` name; without one, the last agent step
    #[arg(long, value_name = "S")]
    pub step: Option<String>,
    /// The model, in place of the step's own
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// A name to show
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    #[command(flatten)]
    pub caps: Caps,
    #[command(flatten)]
    pub foreground: Foreground,
}

#[derive(Args)]
pub struct Land {
    /// Any run of a piece of work names it
    #[arg(value_name = "ID", required_unless_present_any = ["ready", "batch"])]
    pub ids: Vec<String>,
    /// Land what can land of the work that was submitted together with this run, or with the last one
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "last", conflicts_with_all = ["ids", "ready", "exact"])]
    pub batch: Option<String>,
    /// Land all of this repository's work that is ready and verified
    #[arg(long, conflicts_with = "exact")]
    ready: bool,
    /// Land the named runs themselves, and not later runs of their work
    #[arg(long)]
    exact: bool,
    /// Check each piece of work by itself, and not all that are ready together
    #[arg(long)]
    one_by_one: bool,
    /// The branch [default: the current one]
    #[arg(long, value_name = "BRANCH")]
    onto: Option<String>,
    /// Check each merge with this command, in this folder of its tree, in place of the run's own checks
    #[arg(long, value_name = "SHELL")]
    verify: Option<String>,
    #[command(flatten)]
    commits: Commits,
    /// Send a conflict, a failed set-up or check, or a hook's refusal back to the run's agent, this many times
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Wait this long at most for a run to finish, and for each set-up and check
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    timeout: Option<Millis>,
    /// A name to show
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Run this when the landing ends or pauses, with its status on stdin
    #[arg(long, value_name = "SHELL")]
    notify: Option<String>,
    #[command(flatten)]
    caps: Caps,
    #[command(flatten)]
    pub foreground: Foreground,
}

impl Land {
    pub fn options(&self) -> land::Options {
        land::Options {
            onto: self.onto.clone(),
            verify: self.verify.clone(),
            retries: self.retries,
            ready: self.ready,
            exact: self.exact,
            shown: Default::default(),
            one_by_one: self.one_by_one,
            commits: self.commits.options(),
            timeout: self.timeout.filter(|&millis| millis > 0),
            label: self.label.clone(),
            notify: self.notify.clone(),
            budget: self.caps.budget(),
        }
    }
}

#[derive(Args)]
pub struct Inputs {
    /// Give one of the chain's inputs
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_input)]
    input: Vec<(String, String)>,
}

#[derive(Args, Clone, Copy)]
pub struct Foreground {
    /// Stay attached: progress on stderr, then the final output on stdout
    #[arg(short, long)]
    pub wait: bool,
    /// As --wait, but past this time print the id, leave the run going and exit 124
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    pub detach_after: Option<Millis>,
    /// Print no progress
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Fork {
    #[arg(value_name = "INSTRUCTION", required = true)]
    pub instructions: Vec<String>,
    /// The run to fork; without it, the step or the conversation that is calling
    #[arg(long, value_name = "ID")]
    pub from: Option<String>,
    /// The step to fork; without it, the last agent step
    #[arg(long, value_name = "S")]
    pub step: Option<String>,
    /// Copy the conversation, or give only a written brief
    #[arg(long, default_value = "fork")]
    pub context: ForkContext,
    /// Give the results to the parent step in its own conversation; it does not end before
    #[arg(long)]
    pub wake: bool,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub common: Common,
}

const STEP_DEFAULTS: &str = "Defaults for every step";

// What `run` and `fork` share. As a doc comment, this would become their help.
#[derive(Args)]
pub struct Common {
    /// A name to show
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Makes the call safe to repeat: the same key prints the first id and starts nothing
    #[arg(long)]
    key: Option<String>,
    /// Run this when the run ends or pauses, with its status on stdin
    #[arg(long, value_name = "SHELL")]
    notify: Option<String>,
    #[command(flatten)]
    caps: Caps,
    /// When every model is rate limited, keep trying for up to this long
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    wait_for_quota: Option<Millis>,
    /// Prepare each new worktree with this command
    #[arg(long, value_name = "SHELL")]
    worktree_setup: Option<String>,
    /// Do not sync the steps' files: quicker for tiny commands, but a power cut can lose finished work
    #[arg(long)]
    no_sync_work: bool,
    /// The model, as the runtime names it
    #[arg(long, value_name = "M", help_heading = STEP_DEFAULTS)]
    model: Option<String>,
    /// End an attempt after this long, such as 90s or 1h30m
    #[arg(long, value_name = "DUR", value_parser = parse_duration, help_heading = STEP_DEFAULTS)]
    timeout: Option<Millis>,
    /// End an attempt that prints nothing for this long
    #[arg(long, value_name = "DUR", value_parser = parse_duration, help_heading = STEP_DEFAULTS)]
    idle_timeout: Option<Millis>,
    /// Try a failed step again, this many times
    #[arg(long, value_name = "N", help_heading = STEP_DEFAULTS)]
    retries: Option<u32>,
    /// Take a slot in this pool
    #[arg(long, value_name = "NAME", help_heading = STEP_DEFAULTS)]
    pool: Vec<String>,
    /// Work in a git worktree, and save the changes for `diff` and `apply`
    #[arg(long, help_heading = STEP_DEFAULTS)]
    worktree: bool,
    /// Confine each step: it writes only in its own directory, and sees no credentials
    #[arg(long, help_heading = STEP_DEFAULTS)]
    sandbox: bool,
    /// Let confined steps write here too; implies --sandbox
    #[arg(long, value_name = "PATH", help_heading = STEP_DEFAULTS)]
    sandbox_write: Vec<PathBuf>,
    /// Give confined steps this variable of yours, though it may be a secret; implies --sandbox
    #[arg(long, value_name = "NAME", help_heading = STEP_DEFAULTS)]
    sandbox_env: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    Local,
    Slurm,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ForkContext {
    Fork,
    Brief,
}

impl Caps {
    pub fn budget(&self) -> Budget {
        Budget { max_cost: self.max_cost, max_tokens: self.max_tokens }
    }
}

impl Common {
    /// The options that only `run` has are left unset.
    pub fn options(&self) -> Options {
        Options {
            label: self.label.clone(),
            key: self.key.clone(),
            notify: self.notify.clone(),
            budget: self.caps.budget(),
            wait_for_quota: self.wait_for_quota,
            worktree_setup: self.worktree_setup.clone(),
            no_sync_work: self.no_sync_work,
            defaults: Defaults {
                model: self.model.clone(),
                timeout: self.timeout,
                idle_timeout: self.idle_timeout,
                retries: self.retries,
                pools: self.pool.clone(),
                sandbox: Sandbox::of_flags(self.sandbox, self.sandbox_write.clone(), self.sandbox_env.clone()),
                worktree: self.worktree,
                ..Defaults::default()
            },
            ..Options::default()
        }
    }
}

impl Run {
    pub fn spec(&self) -> Result<RunSpec> {
        let target = self.target.clone().map_or_else(|| Target::Command(self.command.clone()), Target::Named);
        let given = match (&self.target, &self.command[..]) {
            (None, _) | (_, []) => self.task.as_ref(),
            (Some(_), [task]) if self.task.is_none() && self.task_file.is_none() => Some(task),
            (Some(_), _) => {
                return Err(Error::new("give a target and its task, or a command after `--`, and not both"));
            }
        };
        let backlog = self.backlog.each.clone().map(Tasks::Each).or(self.backlog.issues.clone().map(Tasks::Issues));
        let tasks = match (backlog, &self.task_file, given) {
            (Some(backlog), ..) => backlog,
            (None, Some(file), _) => Tasks::File(file.clone()),
            (None, None, Some(task)) if task == "-" => Tasks::File(task.into()),
            (None, None, task) => Tasks::Text(task.cloned().unwrap_or_default()),
        };
        let template = given.filter(|_| tasks.is_backlog()).cloned();
        Ok(RunSpec { target, tasks, options: self.options(template), origin: Origin::User })
    }

    /// Every field is named, so that a new option does not compile until it has a flag.
    fn options(&self, template: Option<String>) -> Options {
        let backlog = &self.backlog;
        let common = self.common.options();
        let defaults = Defaults {
            runtime: self.runtime.clone(),
            model: common.defaults.model,
            thinking: self.thinking.clone(),
            permissions: self.permissions,
            timeout: common.defaults.timeout,
            idle_timeout: common.defaults.idle_timeout,
            retries: common.defaults.retries,
            review: self.review.clone(),
            best_of: self.best_of.clone(),
            verify: self.verify.clone(),
            pools: common.defaults.pools,
            worktree: common.defaults.worktree,
            no_worktree: self.no_worktree,
            may_ask: self.may_ask,
            on_slurm: self.backend.map(|backend| backend == Backend::Slurm),
            sandbox: common.defaults.sandbox,
            inputs: self.inputs.values(),
        };
        Options {
            label: common.label,
            key: common.key,
            cwd: self.cwd.clone(),
            after: self.after.clone(),
            base: self.base.clone(),
            notify: common.notify,
            budget: common.budget,
            wait_for_quota: common.wait_for_quota,
            worktree_setup: common.worktree_setup,
            no_sync_work: common.no_sync_work,
            no_baseline: backlog.no_baseline,
            by: backlog.by.map(Into::into),
            in_order: backlog.in_order,
            only: backlog.only.iter().map(|id| id.trim().to_owned()).collect(),
            limit: backlog.limit,
            template,
            land: backlog.land,
            pr: backlog.pr,
            onto: backlog.onto.clone(),
            total_cost: backlog.total_cost,
            on_landed: backlog.on_landed.clone(),
            notify_batch: backlog.notify_batch.clone(),
            defaults,
        }
    }
}

impl Inputs {
    pub fn values(&self) -> BTreeMap<String, String> {
        self.input.iter().cloned().collect()
    }
}

fn parse_input(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| "write it as NAME=VALUE".into())
}

fn parse_thinking(text: &str) -> Result<String, String> {
    scalar::Thinking::parse(&text.into()).map(|level| level.0.into())
}

fn parse_permissions(text: &str) -> Result<Permissions, String> {
    scalar::Permissions::parse(&text.into()).map(|level| level.0)
}

impl Foreground {
    pub fn waits(&self) -> bool {
        self.wait || self.detach_after.is_some()
    }
}
