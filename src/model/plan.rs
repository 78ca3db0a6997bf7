//! `plan.json`: everything that was decided at submit. Later edits to the sources do not reach it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::id::{RunId, StepId};
use super::limits::Limits;
use super::outcome::display_as_json;
use super::pin::Runtime;
use super::usage::{Budget, Tokens};
use super::{Millis, is_default};

display_as_json!(Permissions, Mode);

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
    pub after: Option<RunId>,
    pub notify: Option<String>,
    pub budget: Budget,
    pub limits: Limits,
    /// Pin a changed runtime again instead of pausing.
    pub auto_repin: bool,
    /// A step's work is synced before its verdict is.
    #[serde(default = "by_default")]
    pub sync_work: bool,
    pub runtimes: BTreeMap<String, Runtime>,
    pub worktrees: Option<Worktrees>,
    pub fork: Option<ForkContext>,
    /// What the submitter was warned of.
    pub notes: Vec<String>,
    pub work: Work,
}

fn by_default() -> bool {
    true
}

impl Plan {
    pub fn submitted_at(&self) -> Millis {
        self.submitted / 1_000_000
    }
}

/// What was asked for. Two submits under one key must agree on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub mode: Mode,
    pub name: String,
    pub cwd: PathBuf,
    pub task: String,
    pub chain: Vec<Node>,
    /// System prompts, stored once however many steps use them.
    pub prompts: Vec<String>,
    pub wait_for_quota: Option<Millis>,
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

/// Where a run's pids and locks mean something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub host: String,
    pub boot_id: String,
    pub pid_namespace: u64,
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
}

impl Worktrees {
    /// The place in `tree` that matches `dir` in the checkout.
    pub fn relocate(&self, dir: &Path, tree: &Path) -> PathBuf {
        dir.strip_prefix(&self.checkout)
            .map_or_else(|_| dir.to_owned(), |inner| tree.join(inner).components().collect())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Node {
    Task(Arc<Task>),
    Group(Arc<Group>),
    Repeat(Arc<Repeat>),
    Approve(String),
}

impl Node {
    /// Every task written in the node, once each.
    pub fn tasks(&self) -> Vec<&Task> {
        match self {
            Node::Task(task) => vec![task],
            Node::Group(group) => group.tasks.iter().map(Arc::as_ref).collect(),
            Node::Repeat(repeat) => repeat.body.iter().flat_map(Node::tasks).chain([&*repeat.until]).collect(),
            Node::Approve(_) => Vec::new(),
        }
    }

    /// The most steps it can become, leaving out fan-outs, which are counted when they expand.
    pub fn most_steps(&self) -> u64 {
        match self {
            Node::Task(_) | Node::Approve(_) => 1,
            Node::Group(group) if group.expand.is_some() => 0,
            Node::Group(group) => group.tasks.iter().map(|task| u64::from(task.copies())).sum(),
            Node::Repeat(repeat) => {
                let round = repeat.body.iter().map(Node::most_steps).fold(1, u64::saturating_add);
                round.saturating_mul(repeat.max.into())
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// With `expand`, the one task that every item gets.
    pub tasks: Vec<Arc<Task>>,
    pub expand: Option<Expand>,
    pub concurrency: u32,
    pub fail_fast: bool,
    pub label: Option<String>,
    /// The name of the tasks' outputs as text.
    pub name: Option<String>,
    /// The name of the tasks' outputs as a JSON array.
    pub collect: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expand {
    pub output: String,
    /// A JSON pointer to the list within that output.
    pub path: String,
    /// The item's name in templates.
    pub item: String,
    /// A JSON pointer to the key within an item.
    pub key: Option<String>,
    pub max_items: Option<u32>,
    pub fail_on_empty: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repeat {
    pub body: Vec<Node>,
    pub until: Arc<Task>,
    pub max: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub call: Call,
    /// The template for stdin.
    pub input: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
}

impl Task {
    pub fn agent(&self) -> Option<&AgentCall> {
        match &self.call {
            Call::Agent(agent) => Some(agent),
            Call::Shell(_) | Call::Argv(_) | Call::Pinned { .. } => None,
        }
    }

    /// The name of the pinned runtime that it runs on.
    pub fn runtime(&self) -> Option<&str> {
        match &self.call {
            Call::Agent(agent) => Some(&agent.runtime),
            Call::Pinned { runtime, .. } => Some(runtime),
            Call::Shell(_) | Call::Argv(_) => None,
        }
    }

    /// The agent's name, or the command line.
    pub fn title(&self) -> String {
        let line = |words: Vec<&str>| shlex::try_join(words.clone()).unwrap_or_else(|_| words.join(" "));
        match &self.call {
            Call::Agent(agent) => agent.name.clone(),
            Call::Shell(script) => script.clone(),
            Call::Argv(argv) | Call::Pinned { argv, .. } => line(argv.iter().map(String::as_str).collect()),
        }
    }

    pub fn copies(&self) -> u32 {
        self.options.count.unwrap_or(1)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    /// For `sh -c`. It is never a template.
    Shell(String),
    /// Each element is a template.
    Argv(Vec<String>),
    /// The command of `cohort run -- CMD`, taken literally.
    Pinned {
        runtime: String,
        argv: Vec<String>,
    },
    Agent(Box<AgentCall>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub name: Option<String>,
    pub label: Option<String>,
    pub phase: Option<String>,
    /// Absolute, and as seen in the submitter's checkout.
    pub cwd: Option<PathBuf>,
    /// The values are templates.
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Millis>,
    pub idle_timeout: Option<Millis>,
    pub retries: u32,
    pub verify: Option<String>,
    pub output_schema: Option<Value>,
    /// A template for the path of a copy of the output, relative to the chain directory.
    pub output: Option<String>,
    /// Other tasks would write the same path, so it goes in a folder named after the step.
    pub output_apart: bool,
    /// Hand on that path instead of the output.
    pub file_only: bool,
    pub count: Option<u32>,
    pub pools: Vec<String>,
    pub tree: Option<Tree>,
    pub continue_on_error: bool,
    pub keep_processes: bool,
    /// Without it, the step runs on this host.
    pub slurm: Option<Slurm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tree {
    /// The run's one worktree.
    Shared,
    Own,
}

/// What a job asks of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Slurm {
    pub partition: Option<String>,
    pub cpus: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
    pub time: Option<Millis>,
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentCall {
    pub name: String,
    pub runtime: String,
    pub model: Option<String>,
    pub fallback_models: Vec<String>,
    /// Who serves a model whose name does not say.
    pub provider: Option<String>,
    pub thinking: Option<String>,
    pub permissions: Permissions,
    /// Without a list, the CLI's usual tools.
    pub tools: Option<Vec<String>>,
    pub args: Vec<String>,
    /// An index into [`Work::prompts`].
    pub system_prompt: Option<usize>,
    /// The system prompt replaces the CLI's own instead of following it.
    pub replace_prompt: bool,
    /// Templates for paths, relative to the chain directory.
    pub reads: Vec<String>,
    pub progress: bool,
    pub context: Context,
    /// How many levels of runs may be started below this step.
    pub max_depth: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    ReadOnly,
    #[default]
    Edit,
    Full,
}

/// The conversation that an agent starts from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Context {
    #[default]
    Fresh,
    /// A fork of the previous agent step's.
    Previous,
    Fork(Session),
}

/// A conversation, as its CLI stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Session {
    pub id: String,
    pub file: Option<PathBuf>,
    /// The running totals that the CLI last reported, for those that count across resume and fork.
    pub tokens_so_far: Tokens,
    pub cost_so_far: f64,
}
