//! What people and programs are shown of a piece of work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::id::RunId;
use crate::model::outcome::display_as_json;
use crate::model::{is_default, text};

display_as_json!(WorkState, WorkAction);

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
    /// Where it landed, or was merged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// How its backlog task was handled when it landed, if that had changed since the submit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_note: Option<String>,
    /// The address of its pull request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_request: Option<String>,
    /// The last run to follow that request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follower: Option<RunId>,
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
    /// A landing could not take it as it is, or its pull request was closed.
    LeftOut,
    /// It has a pull request.
    Proposed,
    Landed,
    /// Its changes are in the checkout or on a branch, by `apply`, by hand or by a merged pull request.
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
    /// The set-up failed on the merge, whether for the work or for something else, such as a download.
    Setup,
    /// The landing itself could not go on, as when git fails.
    Landing,
    /// Its pull request was closed, and not merged.
    Closed,
    /// What was said when it was dismissed.
    Dismissed,
}

/// A change adds the value of a secret variable to a file.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leak {
    pub variable: String,
    pub file: String,
}
