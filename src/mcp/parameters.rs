//! What each tool takes. The doc comments are what a client is shown.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::scalar;
use crate::model::backlog::Split;
use crate::model::best_of::{self, Attempts};
use crate::model::error::{Error, Result};
use crate::model::hooks::CommitOptions;
use crate::model::one_or_many;
use crate::model::outcome::State;
use crate::model::plan::Defaults;
use crate::model::sandbox::Sandbox;
use crate::model::spec::{Options, Origin, RunSpec, Target, Tasks};
use crate::model::usage::Budget;
use crate::ops::query::list::Filter;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Run {
    /// An agent, a runtime, a saved chain, a chain file, or a list such as `scout,planner,worker`.
    pub target: Option<String>,
    /// A program and its arguments, to run instead of a target.
    pub command: Option<Vec<String>>,
    /// What the agent is to do. A command gets it on stdin.
    pub task: Option<String>,
    /// A file that holds the task.
    pub task_file: Option<PathBuf>,
    /// A backlog, for a run of each open task: a Markdown checklist, a tracker's file, a folder of specs, or a list.
    pub each: Option<PathBuf>,
    /// A search such as `label:agent`, for a run of each open GitHub issue that it finds.
    pub issues: Option<String>,
    /// As `each`, with the tasks given here.
    pub tasks: Option<Vec<String>>,
    /// Check it and return its plan, and start nothing.
    pub dry_run: Option<bool>,
    /// Wait up to 30 seconds, and return what the tool `wait` would.
    pub wait: Option<bool>,
    /// As `wait`, for this long: 10m at most.
    pub detach_after: Option<scalar::Duration>,
    /// The chain's inputs.
    pub inputs: Option<std::collections::BTreeMap<String, String>>,
    pub label: Option<String>,
    /// Makes the call safe to repeat: the same key returns the first run.
    pub key: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Start only once this run, or each of these, is complete.
    #[serde(default, with = "one_or_many")]
    #[schemars(with = "Option<Ids>")]
    pub after: Vec<String>,
    /// Make a task of each line of `each`, or of the open boxes under each heading.
    pub by: Option<Split>,
    /// Have each task wait for the one before it.
    pub in_order: Option<bool>,
    /// The ids of the only tasks to start.
    pub only: Option<Vec<String>>,
    /// Start at most this many tasks.
    pub limit: Option<usize>,
    /// Wraps each task, which takes the place of `{task}`.
    pub template: Option<String>,
    /// Land each piece of work once it is verified, and tick its task. Implies `worktree`.
    pub land: Option<bool>,
    /// Open and follow a pull request for each piece of work once it is verified. Implies `worktree`.
    pub pr: Option<bool>,
    /// The branch to land on, which is made if it is missing, or the base of the pull requests.
    pub onto: Option<String>,
    /// In US dollars, for all the runs together.
    pub total_cost: Option<f64>,
    /// A shell command that runs when a task has landed.
    pub on_landed: Option<String>,
    /// A shell command that runs when none of the work can go on without a person.
    pub notify_batch: Option<String>,
    pub runtime: Option<String>,
    pub model: Option<String>,
    /// No agent of the run, or of a run below it, gets more.
    pub permissions: Option<scalar::Permissions>,
    /// For each attempt, such as `10m`.
    pub timeout: Option<scalar::Duration>,
    pub retries: Option<u32>,
    /// Work in a git worktree, and leave the checkout alone.
    pub worktree: Option<bool>,
    /// Confine each step to its own directory.
    pub sandbox: Option<bool>,
    /// In US dollars.
    pub max_cost: Option<f64>,
    pub max_tokens: Option<u64>,
    /// Start from this ref, or from this run's work, in place of the checkout. Implies `worktree`.
    pub base: Option<String>,
    /// A shell command that runs when the run ends or pauses, with its status on stdin.
    pub notify: Option<String>,
    /// When every model is rate limited, keep trying for up to this long.
    pub wait_for_quota: Option<scalar::Duration>,
    /// A shell command that prepares each new worktree.
    pub worktree_setup: Option<String>,
    /// Work in the directory itself, though the project's file has `worktree = true`.
    pub no_worktree: Option<bool>,
    /// Do not sync the steps' files: quicker, but a power cut can lose finished work.
    pub no_sync_work: Option<bool>,
    /// Start a list's tasks without first trying the project's set-up and check on the starting files.
    pub no_baseline: Option<bool>,
    pub thinking: Option<scalar::Thinking>,
    /// End an attempt that prints nothing for this long.
    pub idle_timeout: Option<scalar::Duration>,
    /// A shell command that checks each agent that can edit, or with no such agent the chain's end.
    pub verify: Option<String>,
    /// An agent that reads the task and the diff, and must accept the change.
    pub review: Option<String>,
    /// A number of attempts, or runtimes such as "pi,claude". The best that passes is kept.
    #[schemars(with = "Option<best_of::Written>")]
    pub best_of: Option<Attempts>,
    /// The pools in which each step takes a slot.
    pub pool: Option<Vec<String>>,
    /// Tell the agents that they can ask a question, which `answer` answers.
    pub may_ask: Option<bool>,
    pub backend: Option<scalar::OnSlurm>,
    /// More paths that confined steps can write. Implies `sandbox`.
    pub sandbox_write: Option<Vec<PathBuf>>,
    /// The names of variables that confined steps get, though they may be secrets. Implies `sandbox`.
    pub sandbox_env: Option<Vec<String>>,
}

/// The schema of one run's id or several.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "only its schema is used")]
enum Ids {
    One(String),
    Many(Vec<String>),
}

impl Run {
    /// Every field is named, so that a new option does not compile until it has a parameter.
    pub fn spec(self) -> Result<RunSpec> {
        let target = match (self.target, self.command) {
            (Some(name), None) => Target::Named(name),
            (None, Some(argv)) if !argv.is_empty() => Target::Command(argv),
            _ => return Err(Error::new("give either `target` or `command`")),
        };
        // Stdin carries the protocol, so neither `-` nor a pipe can be read.
        if let Some(file) = self
            .task_file
            .iter()
            .chain(&self.each)
            .find(|file| file.as_os_str() == "-" || !(file.is_file() || file.is_dir()))
        {
            return Err(Error::new(format!("there is no plain file {}", file.display()))
                .hint("`task` and `tasks` take the text itself"));
        }
        let given = [
            self.task.map(Tasks::Text),
            self.task_file.map(Tasks::File),
            self.each.map(Tasks::Each),
            self.issues.map(Tasks::Issues),
            self.tasks.map(Tasks::List),
        ];
        let mut given = given.into_iter().flatten();
        let tasks = given.next().unwrap_or(Tasks::Text(String::new()));
        if given.next().is_some() {
            return Err(Error::new("give only one of `task`, `taskFile`, `each`, `issues` and `tasks`"));
        }
        let write = self.sandbox_write.unwrap_or_default();
        let defaults = Defaults {
            runtime: self.runtime,
            model: self.model,
            thinking: self.thinking.map(|level| level.0.into()),
            permissions: self.permissions.map(|level| level.0),
            timeout: self.timeout.map(|limit| limit.0),
            idle_timeout: self.idle_timeout.map(|limit| limit.0),
            retries: self.retries,
            verify: self.verify,
            review: self.review,
            best_of: self.best_of,
            pools: self.pool.unwrap_or_default(),
            worktree: self.worktree.unwrap_or(false),
            no_worktree: self.no_worktree.unwrap_or(false),
            may_ask: self.may_ask.unwrap_or(false),
            on_slurm: self.backend.map(|backend| backend.0),
            sandbox: Sandbox::of_flags(self.sandbox.unwrap_or(false), write, self.sandbox_env.unwrap_or_default()),
            inputs: self.inputs.unwrap_or_default(),
        };
        let options = Options {
            label: self.label,
            key: self.key,
            cwd: self.cwd,
            after: self.after,
            base: self.base,
            notify: self.notify,
            budget: budget(self.max_cost, self.max_tokens)?,
            wait_for_quota: self.wait_for_quota.map(|limit| limit.0),
            worktree_setup: self.worktree_setup,
            no_sync_work: self.no_sync_work.unwrap_or(false),
            no_baseline: self.no_baseline.unwrap_or(false),
            by: self.by,
            in_order: self.in_order.unwrap_or(false),
            only: self.only.unwrap_or_default(),
            limit: self.limit,
            template: self.template,
            land: self.land.unwrap_or(false),
            pr: self.pr.unwrap_or(false),
            onto: self.onto,
            total_cost: budget(self.total_cost, None)?.max_cost,
            on_landed: self.on_landed,
            notify_batch: self.notify_batch,
            defaults,
        };
        Ok(RunSpec { target, tasks, options, origin: Origin::User })
    }
}

pub fn budget(max_cost: Option<f64>, max_tokens: Option<u64>) -> Result<Budget> {
    match max_cost {
        Some(..0.0) => Err(Error::new("`maxCost` cannot be negative")),
        Some(_) | None => Ok(Budget { max_cost, max_tokens }),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// A run id, a unique prefix of one, or `last`. Without it, what needs attention and every unfinished run.
    pub id: Option<String>,
    /// Show all the work that was submitted together with that run, or with the last one.
    pub batch: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Wait {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// Wait until none of the work that was submitted together with that run can move without a person.
    pub batch: Option<bool>,
    /// The longest wait: 30 unless given, and 600 at most.
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// A step's id or its `as` name, for that step alone.
    pub step: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// End all the work that was submitted together with that run, and its landing.
    pub batch: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Said {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    pub text: String,
    /// A step's id or its `as` name, where the run has several that could be meant.
    pub step: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Steer {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    pub text: String,
    /// A step's id or its `as` name, where several agents are at work.
    pub step: Option<String>,
    /// Stop what the agent is doing first.
    pub interrupt: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Resume {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// Carry on all the work that was submitted together with that run, whatever its baseline has found.
    pub batch: Option<bool>,
    /// What to tell the agents that were cut short.
    pub message: Option<String>,
    pub model: Option<String>,
    pub runtime: Option<String>,
    /// Also try again the steps that failed under `continueOnError`.
    pub failed: Option<bool>,
    /// Steps to go on without.
    pub skip: Option<Vec<String>>,
    /// A new total cap for its batch, in US dollars. The runs that this cap has paused go on.
    pub total_cost: Option<f64>,
    /// A new cap, in US dollars.
    pub max_cost: Option<f64>,
    pub max_tokens: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dismiss {
    /// Any run of a piece of work names it.
    pub ids: Vec<String>,
    /// Why.
    pub message: Option<String>,
    /// Bring it back into view.
    pub undo: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Land {
    /// Runs that work in worktrees, in the order that they are to land.
    pub ids: Option<Vec<String>>,
    /// Take what can land of all the work that was submitted together with the one run in `ids`.
    pub batch: Option<bool>,
    /// Take all of this repository's work that is ready and verified.
    pub ready: Option<bool>,
    /// Land the named runs, and no later ones of their work.
    pub exact: Option<bool>,
    /// Check each merge by itself, and not all that is ready together.
    pub one_by_one: Option<bool>,
    /// The branch. Without it, the current one.
    pub onto: Option<String>,
    /// A shell command that checks each merge, in place of the runs' own checks.
    pub verify: Option<String>,
    /// How often a conflict, a failed check or a commit hook's refusal goes back to the run's agent.
    pub retries: Option<u32>,
    /// The commit's message, for one piece of work. Without it, the task and the answer.
    pub message: Option<String>,
    /// Skip the repository's git hooks. Only if the user has asked for that.
    pub no_hooks: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Recheck {
    pub ids: Vec<String>,
    /// Check all the work that was submitted together with the one run in `ids`.
    pub batch: Option<bool>,
    /// A shell command, in place of the work's own checks.
    pub verify: Option<String>,
    /// A shell command, in place of its worktree's set-up.
    pub worktree_setup: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Every run, pi-cohort's included.
    pub all: Option<bool>,
    /// Only runs in this state.
    pub state: Option<State>,
    /// Only runs of this project.
    pub here: Option<bool>,
    /// Only runs submitted within this time, such as `12h`.
    pub since: Option<scalar::Duration>,
    /// Only runs that have ended with changes which are in neither the checkout nor a branch.
    pub unapplied: Option<bool>,
    /// Only runs that need someone: paused, asking, stuck or failed, and work that is not landed, applied or dismissed.
    pub attention: Option<bool>,
    /// How many to return: 20 unless `all` is set.
    pub limit: Option<usize>,
}

impl List {
    pub fn filter(self) -> Filter {
        const USUAL_LIMIT: usize = 20;
        let all = self.all.unwrap_or(false);
        Filter {
            legacy: all,
            state: self.state,
            here: self.here.unwrap_or(false),
            since: self.since.map(|span| span.0),
            unapplied: self.unapplied.unwrap_or(false),
            attention: self.attention.unwrap_or(false),
            most: self.limit.or((!all).then_some(USUAL_LIMIT)),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PullRequest {
    /// A run id, a unique prefix of one, or `last`.
    pub id: String,
    /// Take all of that run's batch that is ready, and return a list.
    pub batch: Option<bool>,
    /// Open it as a draft, and push it even if a check or the run has failed.
    pub draft: Option<bool>,
    /// The branch to make and push. Without it, `cohort/ID`.
    pub branch: Option<String>,
    /// The branch to merge into. Without it, the one that the work began on.
    pub onto: Option<String>,
    /// Start a run that opens it, and has the agent see to failed CI jobs, comments and conflicts until it is merged.
    pub follow: Option<bool>,
    /// With `follow`, wait up to 30 seconds for the merge, or until it needs a person.
    pub wait: Option<bool>,
    /// As `wait`, for this long: 10m at most.
    pub detach_after: Option<scalar::Duration>,
    /// With `follow`, the most that the agent's further work may cost, in US dollars.
    pub max_cost: Option<f64>,
    /// How often the work may go back to its agent. Without it never, or with `follow` three times.
    pub retries: Option<u32>,
    /// The commit's message. Without it, the task and the answer.
    pub message: Option<String>,
    /// Skip the repository's git hooks. Only if the user has asked for that.
    pub no_hooks: Option<bool>,
}

/// In seconds. Clients give up on a call after about a minute.
pub const USUAL_WAIT: f64 = 30.0;
pub const LONGEST_WAIT: f64 = 600.0;

/// `None` if the call is not to wait.
pub fn patience(wait: Option<bool>, detach_after: Option<&scalar::Duration>) -> Option<Duration> {
    let seconds = detach_after.map(|time| time.0 as f64 / 1000.0).or(wait.unwrap_or(false).then_some(USUAL_WAIT));
    seconds.map(|seconds| Duration::from_secs_f64(seconds.min(LONGEST_WAIT)))
}

pub fn commit_options(message: Option<String>, no_hooks: Option<bool>) -> CommitOptions {
    CommitOptions { message: message.filter(|text| !text.trim().is_empty()), no_hooks: no_hooks.unwrap_or(false) }
}
