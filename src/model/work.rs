//! A piece of work: a run, and all the runs that continue, rerun or repair it.
//!
//! Each plan carries a [`Work`], so no run needs an earlier one's directory. One [`WorkRecord`] says which runs there
//! have been and what became of the work, and a [`WorkStatus`] is what people and programs are shown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backlog::BacklogTask;
use super::check::Check;
use super::id::RunId;
use super::one_or_many;
use super::outcome::display_as_json;
use super::sandbox::{Confinement, Sandbox};
use super::span::Change;
use super::tick::{DueTick, TaskChange};
use super::total_cap::TotalCap;
use super::usage::Usage;
use super::{Millis, is_default, text};

display_as_json!(WorkState, WorkAction);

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

/// `work/<id>.json`. A piece of work that has one run, and to which nothing has happened, needs no file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkRecord {
    /// In the order in which they were started or last resumed. Only the last can be unfinished.
    pub runs: Vec<Member>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub landings: Vec<Landed>,
    /// The landing that recorded the last of those, and so is to announce it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub landed_by: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Option<LeftOut>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proposal: Option<Proposal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dismissal: Option<Dismissal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferral: Option<Deferral>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replacement: Option<Replacement>,
    /// A person wants it landed, although its task has changed in these ways. That holds for its later runs too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved_task_changes: Vec<TaskChange>,
    /// How its task was handled when it landed, if that had changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_note: Option<String>,
}

/// An automatic landing could not take this run, and leaves it alone until it is resumed or approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deferral {
    pub run: RunId,
    /// How many requests the run had had.
    pub requests: u32,
    pub why: String,
}

/// What stands in for a piece of work, for the tasks that wait for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    /// Its task was started again, as this piece of work.
    Work(RunId),
    /// A person has marked its task as done.
    DoneByHand,
    /// Its task was deleted or cancelled, and its source has nothing wait for it any longer.
    Dropped,
}

impl WorkRecord {
    pub fn of_first_run(id: &RunId) -> WorkRecord {
        WorkRecord { runs: vec![Member::new(id.clone(), Role::First)], ..WorkRecord::default() }
    }

    pub fn position(&self, run: &RunId) -> Option<usize> {
        self.runs.iter().position(|member| member.run == *run)
    }

    pub fn is_approved(&self, run: &RunId, ends: &Ends) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.run == *run && approval.ends == *ends)
    }

    /// The concern about those `leaks` of `run` that no person has approved.
    pub fn concern_of_leaks(&self, run: &RunId, mut leaks: BTreeSet<Leak>) -> Option<Concern> {
        if let Some(approval) = self.approval.as_ref().filter(|approval| approval.run == *run) {
            leaks.retain(|leak| !approval.secret_files.contains(&leak.file));
        }
        Concern::of_leaks(leaks)
    }

    /// Records that `branch` has the `commit` as which the work landed, perhaps on another branch.
    pub fn note_merged_into(&mut self, branch: &str, commit: &str) {
        let same = || self.landings.iter().filter(|landed| landed.commit == commit);
        if same().all(|landed| landed.branch.as_ref().is_some_and(|own| own != branch)) {
            let copy = same().next().map(|landed| Landed { branch: Some(branch.into()), ..landed.clone() });
            self.landings.extend(copy);
        }
    }

    /// Whether any of the work has left for a branch. Then to undo all of it is a change too.
    pub fn was_delivered(&self) -> bool {
        !self.landings.is_empty() || self.proposal.is_some()
    }

    /// The latest run that went on from `run`, unless `run` has been resumed since.
    pub fn successor_of(&self, run: &RunId) -> Option<&RunId> {
        let later = &self.runs[self.position(run)? + 1..];
        later.iter().rfind(|member| member.from.as_ref() == Some(run)).map(|member| &member.run)
    }
}

/// One run of a piece of work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub run: RunId,
    pub role: Role,
    /// The run that it continues, repeats or repairs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<RunId>,
    /// The commits of earlier runs' saved changes that it holds as its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits: BTreeSet<String>,
    /// It is a repair that a landing found no better than the work before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: bool,
    /// It is a rerun that stood for the work after it had failed, and was then resumed. A cancel does not undo that,
    /// since the runs before it may have been removed meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_stood: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: Option<Removed>,
}

impl Member {
    pub fn new(run: RunId, role: Role) -> Member {
        Member { run, role, from: None, inherits: BTreeSet::new(), rejected: false, has_stood: false, removed: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    First,
    Continuation,
    Rerun,
    Repair,
    Recheck,
}

/// What is still needed of a run that `rm` or `gc` has taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    /// It had changed files itself.
    pub changed: bool,
    /// It was the head, and still stands for the work, which needed nothing more.
    pub stands: bool,
    /// The work as it was then, if it has a worktree.
    pub status: Option<Box<WorkStatus>>,
}

/// The commit that each of a run's trees ends at. It tells one state of a piece of work from another.
pub type Ends = Vec<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    pub ends: Ends,
    pub commit: String,
    /// Earlier releases did not store it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// Its checks passed on the commit that the branch moved to.
    pub verified: bool,
    /// From the work as its agent left it to that commit, if the hooks edited files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_edits: Option<Change>,
    /// Present if that commit ticked a task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tick: Option<DueTick>,
}

impl Landed {
    /// Whether this landed the work as it stood after `changes`.
    pub fn ends_with(&self, changes: &[Change]) -> bool {
        changes.last().is_some_and(|last| self.ends.contains(&last.to))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub ends: Ends,
    pub concern: Concern,
    /// Present if the concern is that its task has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_change: Option<TaskChange>,
}

/// What `cohort pr` last put on a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub ends: Ends,
    pub branch: String,
    /// The last commit that `pr` put there. Any later one is the user's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// The git tree of the work alone, whatever else the branch has got since.
    pub tree: String,
    /// The pull request's address, once one is open.
    pub url: Option<String>,
    /// The branch is pushed, and the request describes these `ends`.
    pub is_published: bool,
    /// What the hooks edited each time that the branch got commits, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_edits: Vec<Change>,
    /// All that the branch changes, if hooks have made that differ from the work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub as_edited: Option<Change>,
}

/// A person has accepted these changes of this run. It covers no later run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub run: RunId,
    pub ends: Ends,
    /// The files that the person was told have a secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_files: BTreeSet<String>,
}

/// A change adds the value of a secret variable to a file.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leak {
    pub variable: String,
    pub file: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dismissal {
    pub at: Millis,
    pub why: Option<String>,
    /// Cohort has withdrawn it, because of a change to its backlog. A submit that finds its task open starts that again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_withdrawn: bool,
}

/// A piece of work: a run in a worktree, and all the runs that continue, rerun or repair it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkStatus {
    /// Its first run's, for life.
    pub id: RunId,
    /// The start of its first run's task.
    pub task: Option<String>,
    /// The run that stands for it.
    pub head: RunId,
    pub state: WorkState,
    /// Every one of its checks has passed on exactly its last files, or on the commit that landed it.
    pub verified: bool,
    /// Why it is not done, or not verified.
    pub concerns: Vec<Concern>,
    /// Where it landed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// How its backlog task was handled when it landed, if that had changed since the submit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_note: Option<String>,
    /// The address of its pull request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_request: Option<String>,
    /// What can be done with it, the likeliest first.
    pub actions: Vec<WorkAction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkState {
    /// Its head is queued, running or paused.
    Working,
    /// It has not started, since work that it waits for needs a person.
    Blocked,
    /// Its head failed or was cancelled.
    Failed,
    /// Its head is complete, and changed nothing.
    Empty,
    Ready,
    /// It changes what checks it, has a secret, its reviewer objects or its task has changed, so it lands only once a
    /// person approves it.
    NeedsReview,
    /// A landing could not take it as it is.
    LeftOut,
    /// It has a pull request.
    Proposed,
    Landed,
    /// Its changes are in the checkout or on a branch, by `apply` or by hand.
    Applied,
    Dismissed,
}

impl WorkState {
    /// Whether it needs nothing more, and so leaves the view.
    pub fn is_settled(self) -> bool {
        match self {
            WorkState::Landed | WorkState::Applied | WorkState::Dismissed => true,
            WorkState::Working
            | WorkState::Blocked
            | WorkState::Failed
            | WorkState::Empty
            | WorkState::Ready
            | WorkState::NeedsReview
            | WorkState::LeftOut
            | WorkState::Proposed => false,
        }
    }
}

/// Something that a person can do with a piece of work. Each applies to its head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkAction {
    Answer,
    Approve,
    Reject,
    Steer,
    Pause,
    Cancel,
    Resume,
    Continue,
    Rerun,
    Recheck,
    Diff,
    Land,
    /// `land --retries`, so that its agent mends a conflict or a failed check.
    SendBack,
    Apply,
    Pr,
    Dismiss,
    /// `dismiss --undo`.
    Restore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Concern {
    pub kind: ConcernKind,
    pub text: String,
    pub files: Vec<String>,
}

impl Concern {
    pub fn new(kind: ConcernKind, text: impl Into<String>) -> Concern {
        Concern { kind, text: text.into(), files: Vec::new() }
    }

    pub fn of_leaks(leaks: BTreeSet<Leak>) -> Option<Concern> {
        let mut by_variable: BTreeMap<&str, Vec<PathBuf>> = BTreeMap::new();
        for Leak { variable, file } in &leaks {
            by_variable.entry(variable).or_default().push(file.into());
        }
        let places = by_variable.iter().map(|(variable, files)| format!("${variable} in {}", text::paths(files)));
        let text = format!("it has a secret in its files: {}", places.collect::<Vec<_>>().join("; "));
        let files: BTreeSet<String> = leaks.into_iter().map(|leak| leak.file).collect();
        (!files.is_empty()).then(|| Concern { kind: ConcernKind::Secret, text, files: files.into_iter().collect() })
    }

    /// Its text, without the output that may follow.
    pub fn headline(&self) -> &str {
        self.text.lines().next().unwrap_or_default().trim_end_matches(':')
    }

    /// Whether it keeps the work from landing until a person has approved that.
    pub fn needs_review(&self) -> bool {
        matches!(self.kind, ConcernKind::Protected | ConcernKind::Review | ConcernKind::Secret | ConcernKind::Task)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConcernKind {
    /// Its head failed or was cancelled.
    Failed,
    /// It changed nothing.
    Empty,
    /// Some of its steps did not complete.
    Unfinished,
    /// A check failed, in its run or on the merge.
    Verify,
    /// Its files have changed since a check passed.
    Outdated,
    /// It deletes a protected file or changes the project's file, or a check fails with the protected files as they were.
    Protected,
    /// Its reviewer's objection still stands.
    Review,
    /// It adds the value of a secret variable to a file.
    Secret,
    /// Its backlog task has been reworded, deleted, ticked by hand or put on hold since it was submitted.
    Task,
    /// It conflicts with the branch.
    Conflict,
    /// It needs changes that the user has not committed, or would overwrite some.
    Uncommitted,
    /// A commit hook refused its files or its message.
    Hook,
    /// It is stacked on work that the branch lacks, or is blocked by other work.
    Dependency,
    /// The landing itself could not go on, as when git or a set-up fails.
    Landing,
    /// What was said when it was dismissed.
    Dismissed,
}
