//! The user's git hooks, as they are run on commits that cohort makes.
//!
//! Commits are first made without hooks, as a [`Draft`]. One process then takes each through `pre-commit` and
//! `commit-msg` in a worktree, and the commits are made again with the files and the messages that the hooks left.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::tick::TaskTrailer;
use super::{Millis, is_default};

/// The hidden subcommand that reads a [`HookCall`] on stdin, and runs it in its directory.
pub const SUBCOMMAND: &str = "__hooks";

/// How long the hooks may take for one commit, and `post-merge` for one move.
const TIMEOUT: Millis = 600_000;

/// What a person may say of the commits that are made for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CommitOptions {
    /// In place of the task and the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub no_hooks: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookCall {
    Commit(Draft),
    /// The checkout's files have moved on from this commit.
    PostMerge(String),
}

impl HookCall {
    pub fn title(&self) -> &'static str {
        match self {
            HookCall::Commit(_) => "the commit hooks",
            HookCall::PostMerge(_) => "the post-merge hook",
        }
    }

    pub fn timeout(&self) -> Millis {
        match self {
            HookCall::Commit(draft) => TIMEOUT * draft.commit_count().max(1) as Millis,
            HookCall::PostMerge(_) => TIMEOUT,
        }
    }
}

/// Commits that no hook has seen yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Draft {
    /// The commit that the first one goes on.
    pub base: String,
    /// The commit whose tracked hooks the work must pass, whatever it has done to them.
    pub hooks_from: String,
    pub folder: HookFolder,
    pub works: Vec<DraftWork>,
}

impl Draft {
    pub fn commit_count(&self) -> usize {
        self.works.iter().map(|work| work.commits.len() + usize::from(work.merge.is_some())).sum()
    }
}

/// The commits of one piece of work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DraftWork {
    /// What the commit that brings it in says of its task, whatever the hooks do to its messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trailer: Option<TaskTrailer>,
    /// A backlog that gains nothing but ticks. `pre-commit` does not see those, so it neither formats nor lints the file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ticked: Option<PathBuf>,
    /// Oldest first.
    pub commits: Vec<String>,
    /// The work's own message, which its last commit gets if a step's is refused.
    pub message: String,
    pub merge: Option<DraftMerge>,
}

/// The merge commit that joins several commits to the branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DraftMerge {
    pub commit: String,
    /// A message as `git merge` would write it, which it gets if the work's is refused.
    pub plain_message: String,
}

/// Where git looks for the hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookFolder {
    /// Absolute, and as the user's checkout has it.
    pub path: PathBuf,
    /// Present if that is among the checkout's files, so that each worktree has its own.
    pub in_tree: Option<PathBuf>,
}

/// Why the hooks let no commit be made. Each is an exit code of the [`SUBCOMMAND`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Files = 10,
    Message = 11,
    /// The shell found no program that a hook names, which says nothing of the work.
    MissingProgram = 12,
}

impl Refusal {
    pub fn from_code(code: i32) -> Option<Refusal> {
        [Refusal::Files, Refusal::Message, Refusal::MissingProgram].into_iter().find(|it| *it as i32 == code)
    }

    pub fn text(self) -> &'static str {
        match self {
            Refusal::Files => "the pre-commit hook refused it",
            Refusal::Message => "the commit-msg hook refused its message",
            Refusal::MissingProgram => "a commit hook needs a program that neither PATH nor the worktree's set-up has",
        }
    }
}
