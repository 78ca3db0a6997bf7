//! One process of a plan: an agent or a command, and how it is run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::backend::BackendSpec;
use super::check::Check;
use super::follow::Follow;
use super::hooks::HookCall;
use super::id::RunId;
use super::land::Land;
use super::outcome::display_as_json;
use super::sandbox::Sandbox;
use super::usage::Tokens;
use super::{Millis, is_default};

display_as_json!(Permissions);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
            Call::Shell(_)
            | Call::Argv(_)
            | Call::Pinned { .. }
            | Call::Check(_)
            | Call::Land(_)
            | Call::SendBack
            | Call::Follow(_)
            | Call::Hooks(_) => None,
        }
    }

    /// For a task that has a check or is one: its `verify`, or else the `until` that it is.
    pub fn check_line(&self) -> Option<&str> {
        let own = if let Call::Shell(script) = &self.call { Some(script) } else { None };
        self.options.verify.as_ref().or(own).map(String::as_str)
    }

    pub fn is_editing_agent(&self) -> bool {
        self.agent().is_some_and(AgentCall::may_edit)
    }

    pub fn land(&self) -> Option<&Land> {
        if let Call::Land(land) = &self.call { Some(land) } else { None }
    }

    pub fn follow(&self) -> Option<&Follow> {
        if let Call::Follow(follow) = &self.call { Some(follow) } else { None }
    }

    /// The piece of work that it lands, or whose pull request it follows.
    pub fn delivered_work(&self) -> Option<&RunId> {
        self.land().map(Land::work_id).or(self.follow().map(|follow| &follow.work))
    }

    pub fn check(&self) -> Option<&Check> {
        if let Call::Check(check) = &self.call { Some(check) } else { None }
    }

    pub fn runs_hooks(&self) -> bool {
        matches!(self.call, Call::Hooks(_))
    }

    /// The step that runs `check` in the shared tree of a run whose checkout is `checkout`.
    pub fn of_check(check: Check, checkout: &Path) -> Task {
        let options = Options {
            verify: Some(check.script.clone()),
            cwd: Some(checkout.join(&check.cwd).components().collect()),
            timeout: check.timeout,
            idle_timeout: check.idle_timeout,
            pools: check.pools.clone(),
            backend: check.backend.clone(),
            sandbox: check.sandbox.clone(),
            tree: Some(Tree::Shared),
            ..Options::default()
        };
        Task { call: Call::Check(Box::new(check)), input: String::new(), options }
    }

    /// The name of the pinned runtime that it runs on.
    pub fn runtime(&self) -> Option<&str> {
        match &self.call {
            Call::Agent(agent) => Some(&agent.runtime),
            Call::Pinned { runtime, .. } => Some(runtime),
            Call::Shell(_)
            | Call::Argv(_)
            | Call::Check(_)
            | Call::Land(_)
            | Call::SendBack
            | Call::Follow(_)
            | Call::Hooks(_) => None,
        }
    }

    /// The agent's name, or the command line.
    pub fn title(&self) -> String {
        let line = |words: Vec<&str>| shlex::try_join(words.clone()).unwrap_or_else(|_| words.join(" "));
        match &self.call {
            Call::Agent(agent) => agent.name.clone(),
            Call::Shell(script) => script.clone(),
            Call::Check(check) => check.script.clone(),
            Call::SendBack => "send the work back to its agent".into(),
            Call::Hooks(call) => call.title().into(),
            Call::Land(land) => format!("land {}", land.run),
            Call::Follow(follow) => format!("follow {}", follow.work),
            Call::Argv(argv) | Call::Pinned { argv, .. } => line(argv.iter().map(String::as_str).collect()),
        }
    }

    pub fn copies(&self) -> u32 {
        self.options.count.unwrap_or(1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// A check of earlier work. It has no attempt of its own, and runs as a `verify` does.
    Check(Box<Check>),
    Land(Box<Land>),
    /// The job of a landing that submits a repair.
    SendBack,
    Follow(Box<Follow>),
    /// The job of a landing that runs the user's git hooks.
    Hooks(Box<HookCall>),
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
    /// That `verify` is the project's, and runs at the top of the tree.
    #[serde(skip_serializing_if = "is_default")]
    pub is_project_check: bool,
    /// The agent that must accept its change.
    #[serde(skip_serializing_if = "is_default")]
    pub review: Option<Arc<Task>>,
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
    #[serde(rename = "slurm")]
    pub backend: BackendSpec,
    /// A template of it has `{diff}`.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_diff: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: Option<Sandbox>,
    /// The ceiling on its permissions and on those of the runs that it submits, if that is not the run's flag.
    #[serde(skip_serializing_if = "is_default")]
    pub max_permissions: Option<Permissions>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tree {
    /// That of the nearest block around it that has one, or else the run's.
    Shared,
    Own,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// The path of bubblewrap, if it takes that to keep this read-only agent from writing.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only_sandbox: Option<PathBuf>,
    /// Its `args` have limits from its file, which no other runtime would keep to.
    #[serde(skip_serializing_if = "is_default")]
    pub is_bound_to_runtime: bool,
    /// Without a list, the CLI's usual tools.
    pub tools: Option<Vec<String>>,
    pub args: Vec<String>,
    /// An index into the plan's prompts.
    pub system_prompt: Option<usize>,
    /// The system prompt replaces the CLI's own instead of following it.
    pub replace_prompt: bool,
    /// Templates for paths, relative to the chain directory.
    pub reads: Vec<String>,
    pub progress: bool,
    pub context: Context,
    /// How many levels of runs may be started below this step.
    pub max_depth: Option<u32>,
    /// It is told of `cohort ask`.
    #[serde(skip_serializing_if = "is_default")]
    pub may_ask: bool,
}

impl AgentCall {
    pub fn may_edit(&self) -> bool {
        self.permissions != Permissions::ReadOnly
    }

    pub fn digest(&self) -> String {
        runner::digest::of_bytes(super::json::canonical(serde_json::json!(self)).as_bytes())
    }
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Context {
    #[default]
    Fresh,
    /// A fork of the previous agent step's.
    Previous,
    Fork(Session),
    /// A copy of its own, from the round before.
    LastRound,
    /// A copy of its own, from the run that this one continues.
    Continued(Session),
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
    /// For one that has no file: the only directory in which its agent can open it again.
    #[serde(skip_serializing_if = "is_default")]
    pub dir: Option<PathBuf>,
}
