//! A piece of work: a run, and all the runs that continue, rerun or repair it.
//!
//! Each plan carries a [`Work`], so no run needs an earlier one's directory. One [`WorkRecord`] says which runs there
//! have been and what became of the work, and a [`WorkStatus`] is what people and programs are shown.

mod comment;
mod record;
mod request;
mod status;

use serde::{Deserialize, Serialize};

pub use self::comment::*;
pub use self::record::*;
pub use self::request::*;
pub use self::status::*;
use super::backlog::BacklogTask;
use super::check::Check;
use super::id::RunId;
use super::sandbox::{Confinement, Sandbox};
use super::span::Change;
use super::total_cap::TotalCap;
use super::usage::Usage;
use super::{is_default, one_or_many};

/// What a run takes over from the earlier runs of its work. A first run has only what its submit has settled.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Work {
    /// Absent in the first run itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<FirstRun>,
    /// The tasks that people gave the runs which this one continues, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_tasks: Vec<String>,
    /// The checks of those runs, also the ones that failed, less the one that this run's agent step has itself.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// Present if a confined step wrote any of the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confined: Option<Confined>,
    /// What `--base` named, unless that is a run, or else the branch that was checked out when the work began.
    #[serde(skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// The piece of work that `--base` named, or those that its task waited for.
    #[serde(with = "one_or_many", skip_serializing_if = "is_default")]
    pub stacked_on: Vec<RunId>,
    /// The user's own commit that the lowest work of that stack began on.
    #[serde(skip_serializing_if = "is_default")]
    pub stack_base: Option<String>,
    /// The runs of that stack, lowest first.
    #[serde(skip_serializing_if = "is_default")]
    pub below: Vec<StackedRun>,
    /// Present if other work was submitted together with it. It need not name a run.
    #[serde(skip_serializing_if = "is_default")]
    pub batch: Option<RunId>,
    /// Present if it is for a task of a backlog.
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<BacklogTask>,
    /// What that task was wrapped in, in case it is reworded.
    #[serde(skip_serializing_if = "is_default")]
    pub template: Option<String>,
    /// The work that it waited for, and found on its branch when it started.
    #[serde(skip_serializing_if = "is_default")]
    pub builds_on: Vec<Dependency>,
    /// Present if it was submitted with `--land`.
    #[serde(skip_serializing_if = "is_default")]
    pub landing: Option<LandingStep>,
    /// Present if it was submitted with `--pr`: the run that opens and follows its request.
    #[serde(skip_serializing_if = "is_default")]
    pub follower: Option<RunId>,
    /// Present once a repair has taken over the files of its pull request.
    #[serde(skip_serializing_if = "is_default")]
    pub from_request: Option<FromRequest>,
    /// The command of `--on-landed`.
    #[serde(skip_serializing_if = "is_default")]
    pub on_landed: Option<String>,
    /// Its batch has `--notify-batch`.
    #[serde(skip_serializing_if = "is_default")]
    pub notifies_batch: bool,
    /// The caps of `--total-cost` that it is under: those of the runs above it, and then its own batch's.
    #[serde(skip_serializing_if = "is_default")]
    pub total_caps: Vec<TotalCap>,
    /// What the earlier runs used.
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Usage,
    /// Present if this run continues a chain of which some steps did not complete.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: Option<String>,
    /// Present if a landing has sent the work back to its agent in this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repairs: Option<Repaired>,
}

impl Work {
    /// Whether `branch` is the one that its task was read on, or is to land on.
    pub fn follows_backlog_on(&self, branch: Option<&str>) -> bool {
        self.task.as_ref().is_some_and(|task| task.read_on.as_deref() == branch)
            || self.landing.as_ref().is_some_and(|landing| Some(landing.onto.as_str()) == branch)
    }
}

/// A piece of work that a run waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub work: RunId,
    /// The id of its task in a backlog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<String>,
}

impl Dependency {
    pub fn name(&self) -> String {
        self.task.as_ref().map_or_else(|| format!("run {}", self.work), |task| format!("task {task}"))
    }
}

/// The step of an automatic landing that watches a piece of work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LandingStep {
    pub run: RunId,
    pub index: usize,
    pub onto: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FirstRun {
    pub id: RunId,
    /// The start of its task, with no secret in it.
    pub task: Option<String>,
    /// Unix nanoseconds.
    pub submitted: u64,
}

/// What a pull request must know of a run whose changes it publishes, even once that run is removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackedRun {
    pub work: RunId,
    pub run: RunId,
    /// When its work was first submitted, in Unix nanoseconds.
    pub submitted: u64,
    pub branch: Option<String>,
    /// The commit that its trees were made from.
    pub base: String,
    pub ends: Ends,
    pub concerns: Vec<Concern>,
    /// Its commits within the base of the run that is stacked on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commits: Option<Change>,
}

/// The sandbox that whatever runs a piece of work's code is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confined {
    pub sandbox: Sandbox,
    pub confinement: Confinement,
}

/// The run that a repair stands in for. A commit's message speaks of that run, and not of the repair.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repaired {
    pub run: RunId,
    pub answer: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: NewMessage,
}

/// The commit message that the agent has written, since a hook refused the usual one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NewMessage {
    #[default]
    NotAsked,
    /// It is this repair's answer.
    Asked,
    /// It was an earlier repair's.
    Given(String),
}

impl Repaired {
    /// `answer` is the repair's own.
    pub fn new_message<'a>(&'a self, answer: Option<&'a str>) -> Option<&'a str> {
        match &self.message {
            NewMessage::NotAsked => None,
            NewMessage::Asked => answer,
            NewMessage::Given(message) => Some(message),
        }
    }
}
