//! A request for runs. Every way to start one makes a [`RunSpec`], and a plan is made from nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Millis;
use super::backlog::Split;
use super::fact::ReusedTree;
use super::id::RunId;
use super::one_or_many;
use super::pin::Runtime;
use super::plan::{Ancestor, Defaults, Firing, Parent, Source, Workflow, Worktrees};
use super::sandbox::{Confinement, Sandbox};
use super::task::{self, AgentCall, Session};
use super::usage::Budget;
use super::work::Work;

/// Where a template has each task of a list.
pub const PLACEHOLDER: &str = "{task}";

pub fn wrapped(template: Option<&str>, task: &str) -> String {
    template.map_or_else(|| task.to_owned(), |template| template.replace(PLACEHOLDER, task))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSpec {
    pub target: Target,
    pub tasks: Tasks,
    pub options: Options,
    pub origin: Origin,
}

/// What is to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Command(Vec<String>),
    /// A chain file, an agent file, a saved chain, an agent, a runtime, or a list of the last two.
    Named(String),
    ContinuedAgent(Box<ContinuedAgent>),
    ForkedAgent(Box<ForkedAgent>),
    Compiled(Box<CompiledWorkflow>),
}

/// Where the task comes from. A file may be `-`, for stdin.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tasks {
    Text(String),
    File(PathBuf),
    /// A run for each open task of a backlog.
    Each(PathBuf),
    /// The same for the open issues that this search finds on GitHub.
    Issues(String),
    /// A run for each text.
    List(Vec<String>),
}

/// The options of `cohort run`.
///
/// The command line, MCP and the web form each build this and its [`Defaults`] with no `..`, and the reuse key takes
/// them apart the same way. So a new option does not compile until all four know it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub label: Option<String>,
    pub key: Option<String>,
    pub cwd: Option<PathBuf>,
    #[serde(with = "one_or_many")]
    pub after: Vec<String>,
    /// A ref or a run, which the worktrees start from in place of the checkout.
    pub base: Option<String>,
    pub notify: Option<String>,
    pub budget: Budget,
    pub wait_for_quota: Option<Millis>,
    pub worktree_setup: Option<String>,
    pub no_sync_work: bool,
    pub no_baseline: bool,
    pub by: Option<Split>,
    pub in_order: bool,
    /// The ids of the only tasks to start.
    pub only: Vec<String>,
    pub limit: Option<usize>,
    /// Each task of a list is put in the place of `{task}` in this.
    pub template: Option<String>,
    pub land: bool,
    pub pr: bool,
    pub onto: Option<String>,
    /// In US dollars, for all the runs together.
    pub total_cost: Option<f64>,
    pub on_landed: Option<String>,
    pub notify_batch: Option<String>,
    pub defaults: Defaults,
}

/// Why a run is started, with what it takes from the runs before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// Someone asked for it: on the command line, through MCP or on the web page.
    User,
    Schedule(Firing),
    /// A firing whose runs could not be submitted. This run fails at once, to report that.
    Misfire(Firing),
    Rerun(Rerun),
    Recheck(Box<Recheck>),
    /// `continue` or `attach`. The new run takes the old one's work over.
    Continuation(Continuation),
    /// A landing has sent the work back to its agent.
    Repair(Continuation),
    Fork(Fork),
    /// A landing or a follower.
    Delivery,
    /// A prompt that `doctor --live` sends to a runtime.
    Trial,
    /// `init` tries the project's set-up and check.
    ProjectTrial,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rerun {
    pub of: RunId,
    /// The name in the old run's saved commits, if it has a repository.
    pub recorded_as: Option<RunId>,
    /// The run whose work `--base` named.
    pub stacked_on: Option<RunId>,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recheck {
    pub of: RunId,
    /// The name in the old run's saved commits, and the commit that its worktrees started from.
    pub recorded_as: RunId,
    pub base: String,
    /// Its steps share a worktree, in which the last checks can run.
    pub has_shared_tree: bool,
    /// The old run was held by its baseline, so nothing has shown yet that the project's check can pass.
    pub wants_baseline: bool,
    /// What a rerun of it compiles.
    pub source: Option<Source>,
    /// Its checks name paths in the old run's directory.
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Continuation {
    pub of: RunId,
    /// The name in the old run's saved commits.
    pub recorded_as: RunId,
    /// The files that the agent goes on in, if it works in a worktree.
    pub tree: Option<ReusedTree>,
    /// Its checks name paths in the old run's directory.
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fork {
    pub parent: Parent,
    /// The live step that the forks descend from.
    pub within: Option<Ancestor>,
    /// The results go into the conversation of the parent step, which does not end before.
    pub wakes_parent: bool,
    /// The parent's files, if it works in a worktree that the forks cannot share.
    pub base: Option<ForkBase>,
    /// `--step`, `--context brief` and `--worktree` as they were given, for the reuse key.
    pub step: Option<String>,
    pub brief: bool,
    pub worktree: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ForkBase {
    pub commit: String,
    /// The name in that commit.
    pub recorded_as: RunId,
}

/// An agent step of an earlier run, which is to take one more turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContinuedAgent {
    pub call: AgentCall,
    pub system_prompt: String,
    /// As the earlier run pinned it.
    pub runtime: Option<Runtime>,
    /// Where the earlier run has the conversation. Without one, the agent starts a new one.
    pub session: Option<Session>,
    pub options: task::Options,
    /// Paths in these that lead into `run_dir` are moved to the new run's directory.
    pub inputs: BTreeMap<String, String>,
    pub run_dir: PathBuf,

    /// What the submitter is to be warned of.
    pub notes: Vec<String>,
}

/// The agent that forks are copies of. A parent that has none leaves most of this empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ForkedAgent {
    pub call: Option<AgentCall>,
    pub system_prompt: String,
    pub runtime: Option<Runtime>,
    pub session: Option<Session>,
    pub sandbox: Option<Sandbox>,
    pub max_permissions: Option<task::Permissions>,
    /// What a fork is told of its parent if it does not get the conversation.
    pub brief: String,
    /// The forks get the brief even if the conversation could be copied.
    pub brief_only: bool,
    /// The forks keep the tools that edit, since each has a worktree for its changes.
    pub may_edit: bool,
}

/// A workflow that cohort itself has put together, such as a landing's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompiledWorkflow {
    pub workflow: Workflow,
    /// The pins that its steps name.
    pub runtimes: BTreeMap<String, Runtime>,
    /// Its repository. Without one, that is found from the steps, as for any workflow.
    pub worktrees: Option<Worktrees>,
    /// What its sandboxes reach. Without it, that is found from the steps too.
    pub confinement: Option<Confinement>,
    /// What the submitter is to be warned of.
    pub notes: Vec<String>,
}

impl Tasks {
    pub fn is_backlog(&self) -> bool {
        matches!(self, Tasks::Each(_) | Tasks::Issues(_))
    }

    /// Whether there may be any number of them.
    pub fn is_list(&self) -> bool {
        self.is_backlog() || matches!(self, Tasks::List(_))
    }
}

impl Options {
    /// Whether the work goes on to a branch by itself, so that a wait for it includes that.
    pub fn delivers(&self) -> bool {
        self.land || self.pr
    }
}

impl Target {
    pub fn name(&self) -> Option<&str> {
        if let Target::Named(name) = self { Some(name) } else { None }
    }
}

impl Origin {
    pub fn continuation(&self) -> Option<&Continuation> {
        match self {
            Origin::Continuation(continuation) | Origin::Repair(continuation) => Some(continuation),
            _ => None,
        }
    }

    /// What the new run has of the earlier runs of its piece of work.
    pub fn work(&self) -> Option<&Work> {
        self.continuation().map(|it| &it.work).or(self.rerun().map(|it| &it.work)).or(self.recheck().map(|it| &it.work))
    }

    pub fn rerun(&self) -> Option<&Rerun> {
        if let Origin::Rerun(rerun) = self { Some(rerun) } else { None }
    }

    pub fn recheck(&self) -> Option<&Recheck> {
        if let Origin::Recheck(recheck) = self { Some(recheck) } else { None }
    }

    /// The run whose files and checks the new one goes on with.
    pub fn predecessor(&self) -> Option<&RunId> {
        self.continuation().map(|it| &it.of).or(self.recheck().map(|it| &it.of))
    }

    pub fn fork(&self) -> Option<&Fork> {
        if let Origin::Fork(fork) = self { Some(fork) } else { None }
    }

    pub fn firing(&self) -> Option<Firing> {
        match self {
            Origin::Schedule(firing) => Some(firing.clone()),
            Origin::Misfire(firing) => Some(Firing { misfired: true, ..firing.clone() }),
            _ => None,
        }
    }

    /// The commit that the worktrees start from, if an earlier run's files decide that.
    pub fn base(&self) -> Option<&String> {
        let of_fork = self.fork().and_then(|fork| fork.base.as_ref()).map(|base| &base.commit);
        let of_continuation = self.continuation().and_then(|it| it.tree.as_ref()).map(|tree| &tree.origin);
        of_fork.or(of_continuation).or(self.recheck().map(|it| &it.base))
    }

    /// The earlier run whose name the new one's saved commits carry, so that they form one line with its own.
    pub fn recorded_as(&self) -> Option<&RunId> {
        match self {
            Origin::Rerun(rerun) => rerun.recorded_as.as_ref(),
            Origin::Recheck(recheck) => Some(&recheck.recorded_as),
            Origin::Continuation(it) | Origin::Repair(it) => it.tree.as_ref().and(Some(&it.recorded_as)),
            Origin::Fork(fork) => fork.base.as_ref().map(|base| &base.recorded_as),
            Origin::User | Origin::Schedule(_) | Origin::Misfire(_) | Origin::Delivery => None,
            Origin::Trial | Origin::ProjectTrial => None,
        }
    }

    /// Whether the run sends a notice. The end of a repair or a trial is reported by whoever waits for it.
    pub fn notifies(&self) -> bool {
        !matches!(self, Origin::Repair(_) | Origin::Trial | Origin::ProjectTrial)
    }
}
