//! A landing: its steps, each of which stands for one piece of work, and the facts of its progress.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::check::{Check, OldTests};
use super::hooks::{CommitOptions, Draft};
use super::id::{JobId, RunId, StepId};
use super::one_or_many;
use super::outcome::{Fault, Reason};
use super::project::ProjectRules;
use super::redactor::Redactor;
use super::sandbox::Sandbox;
use super::span::{Change, Unit};
use super::tick::{DueTick, SubmittedTask, TaskChange};
use super::work::{Concern, ConcernKind, Dependency, Ends};
use super::{Millis, is_default};

/// The hidden subcommand that sends a piece of work back to its agent.
pub const SEND_BACK_SUBCOMMAND: &str = "__send-back";

/// The step that lands one piece of work. It has no process: the set-ups and checks are steps below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Land {
    /// The run that the user named.
    pub run: RunId,
    /// Its piece of work, unless it is that work's first run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<RunId>,
    /// The branch, without `refs/heads/`.
    pub onto: String,
    /// In place of the work's own checks.
    pub verify: Option<String>,
    /// How often the work may go back to its agent.
    pub retries: u32,
    /// The named run lands, and not the work's head.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exact: bool,
    /// How many requests the named run had had when a person was shown it. One more may have changed its files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Option<u32>,
    /// It is checked in a batch of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// `--ready` has chosen it, so a later run of its work has to be verified too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_verified: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commits: CommitOptions,
    /// Present if another command has made the commits, and will move the branch itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prepared: Option<Box<PreparedCommits>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub automatic: Option<Automatic>,
}

/// What a step of the landing of `run --land` has. Such a step does not end when its work cannot land. It watches that
/// work, for days if need be, and looks again whenever the work has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Automatic {
    /// The user's settings, against which the project's file is read again.
    pub settings: PathBuf,
}

/// What `apply --branch` or `pr` wants taken through the commit hooks and the checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreparedCommits {
    /// The commits after `base`, up to `commit`, are new.
    pub base: String,
    pub commit: String,
    /// The commit whose tracked hooks they must pass.
    pub hooks_from: String,
    /// The commit whose tests are the old ones, if that is a later one of the base than the work started on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests_from: Option<String>,
    /// From the commit that the work started on to a record of the work alone.
    pub work: Change,
    pub units: Vec<Unit>,
    /// The uncommitted files that its run saw and the commits lack.
    pub uncommitted: Vec<PathBuf>,
    pub message: String,
    pub checks: Checks,
}

/// What the checks have to do with prepared commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Checks {
    Skip,
    Require,
    /// The commits are used even if a check fails.
    Report,
}

impl Land {
    pub fn work_id(&self) -> &RunId {
        self.work.as_ref().unwrap_or(&self.run)
    }
}

/// All that a landing needs of a finished run, so that the run's directory is not read again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub work: RunId,
    pub run: RunId,
    /// It has to be its work's head for as long as it is being landed.
    pub is_head: bool,
    pub is_repair: bool,
    /// A person has accepted what it does to protected files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_approved: bool,
    /// How many requests the run had had. A later one may have changed its work.
    pub requests: u32,
    /// The run whose name is in the records of its trees, and the record that they started from.
    pub recorded_as: RunId,
    pub base: String,
    pub units: Vec<Unit>,
    pub ends: Ends,
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub redactor: Redactor,
    pub setup: Option<Setup>,
    pub checks: Vec<Check>,
    pub sandbox: Option<Sandbox>,
    #[serde(default, with = "one_or_many")]
    pub stacked_on: Vec<RunId>,
    /// The files that its steps wrote and that git ignores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: Vec<PathBuf>,
    /// Present if it is for a task of a backlog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<SubmittedTask>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub builds_on: Vec<Dependency>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub script: String,
    pub timeout: Millis,
}

/// Pieces of work that are merged one after another, and checked together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    /// Where the branch stood.
    pub tip: String,
    /// What it is to move to, and that commit's git tree.
    pub commit: String,
    pub tree: String,
    /// The commit of its last approved member. The old tests are those of this, or else those of the tip.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: Option<String>,
    pub members: Vec<BatchMember>,
    /// Present while its commits are a draft, which the commit hooks have yet to see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: Option<HookSuite>,
    pub suites: Vec<Suite>,
    /// For a batch of one, the files that its agent is given if a check fails.
    pub files: Option<Change>,
    /// For a batch of one, the uncommitted files that its run saw and the merge lacks.
    pub uncommitted: Vec<PathBuf>,
}

impl Batch {
    pub fn ticks(&self) -> impl Iterator<Item = &DueTick> {
        self.members.iter().filter_map(|member| member.tick.as_ref())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchMember {
    pub step: StepId,
    /// The commit that brings its work in.
    pub commit: String,
    /// From its draft to that commit, if the hooks edited files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_edits: Option<Change>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tick: Option<DueTick>,
    /// How its task is handled, if that was changed meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_note: Option<String>,
    pub notes: Vec<String>,
}

/// All that a landing runs to take a batch through the hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HookSuite {
    pub draft: Draft,
    pub setups: Vec<Setup>,
    pub sandbox: Option<Sandbox>,
}

/// The checks that share a set-up and one fresh checkout of the batch's commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suite {
    pub setup: Option<Setup>,
    pub checks: Vec<Check>,
    /// Present if it repeats the checks of an earlier suite on the old tests, which are then checked out instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub old_tests: Option<OldTestsCommit>,
}

/// The old tests as a commit on top of the batch's. It never lands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldTestsCommit {
    pub commit: String,
    pub tests: OldTests,
}

/// Why a piece of work cannot land as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    pub reason: Reason,
    pub concern: Concern,
    /// Present if its agent could mend that.
    pub feedback: Option<Feedback>,
    /// If it is a repair, it is no better than the work that it was to repair.
    pub discards_repair: bool,
    /// Present if the concern is that its task has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_change: Option<TaskChange>,
}

impl Rejection {
    pub fn new(reason: Reason, kind: ConcernKind, text: impl Into<String>) -> Rejection {
        Rejection {
            reason,
            concern: Concern::new(kind, text),
            feedback: None,
            discards_repair: false,
            task_change: None,
        }
    }

    /// No agent is given another try at what needs a person.
    pub fn for_review(concern: Concern) -> Rejection {
        Rejection { reason: Reason::Review, concern, feedback: None, discards_repair: false, task_change: None }
    }

    pub fn in_files(mut self, files: &[PathBuf]) -> Rejection {
        self.concern.files = files.iter().take(200).map(|file| file.to_string_lossy().into_owned()).collect();
        self
    }

    pub fn fault(&self) -> Fault {
        match self.reason {
            Reason::Review => Fault::new(self.reason, format!("it needs review: {}", self.concern.headline())),
            _ => Fault::new(self.reason, &self.concern.text),
        }
    }
}

/// What an agent is given when its work goes back to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feedback {
    /// From the branch's tip to the files that it is to go on with.
    pub files: Change,
    pub cause: FeedbackCause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FeedbackCause {
    Conflict,
    /// A merge driver kept the branch's side of some files.
    Dropped,
    /// This job of the landing failed.
    Check(JobId),
    /// A hook refused its files, or its message, in this job.
    PreCommit(JobId),
    CommitMessage(JobId),
}

/// How a step of a landing ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum LandOutcome {
    /// This landing has put it on the branch. `verified_tree` is the git tree that its checks passed on.
    Landed {
        summary: String,
        verified_tree: Option<String>,
    },
    /// The branch had it already.
    Present {
        summary: String,
    },
    /// Its prepared commits have passed.
    Accepted {
        summary: String,
    },
    /// Its prepared commits are outdated, since it went back to its agent in this run.
    Repaired {
        run: RunId,
    },
    Dismissed,
    LeftOut(Fault),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum LandingFact {
    /// The run that has a step's work is not finished.
    Awaits {
        step: StepId,
        run: RunId,
    },
    /// An automatic step waits for its work to change. The fault says why that could not land as it was.
    Watches {
        step: StepId,
        fault: Option<Fault>,
    },
    /// The user has changed and trusted the project's file since the submit.
    ProjectChanged(Box<ProjectRules>),
    /// That run has come to rest, or the work has a new head, so the step looks again.
    WorkChanged {
        step: StepId,
    },
    Taken {
        step: StepId,
        candidate: Box<Candidate>,
    },
    Merged(Box<Batch>),
    /// The landing's tree holds the batch's commit, for its next suite.
    CheckedOut {
        path: PathBuf,
    },
    /// The branch cannot move until the user's git is done.
    Blocked {
        cause: String,
    },
    /// The branch and this checkout have moved, so its `post-merge` hook is due.
    Moved {
        checkout: PathBuf,
        notes: Vec<String>,
    },
    /// The batch will not be published.
    Abandoned(Abandonment),
    Rejected {
        step: StepId,
        rejection: Box<Rejection>,
    },
    Ended {
        step: StepId,
        outcome: LandOutcome,
        notes: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Abandonment {
    /// Its members are merged again, less any that the following facts settle.
    Withdrawn,
    /// The branch had moved.
    Overtaken,
    /// Some member would overwrite the user's changes, so each half is tried by itself.
    InTheWay,
}
