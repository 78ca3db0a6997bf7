//! What is stored of a pull request's life: what went back to the agent, and the merge.

use serde::{Deserialize, Serialize};

use crate::model::id::RunId;
use crate::model::is_default;

/// What followers have done for a piece of work. It outlasts each of them, so that the next repeats nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Following {
    /// The last follower. No other acts until this one has ended.
    pub run: Option<RunId>,
    #[serde(skip_serializing_if = "is_default")]
    pub repairs: Vec<RequestRepair>,
    /// The failures at the request's last commit that were seen on its base too.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_on_base: Vec<RequestEvent>,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_check: Option<FailedCheck>,
}

/// One time that a follower has sent the work back. It is recorded with the run, so a crash cannot part the two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestRepair {
    pub run: RunId,
    pub scope: RetryScope,
    pub events: Vec<RequestEvent>,
    /// Its result is pushed, and each of its comments has a reply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_answered: bool,
    /// Its run has been removed, and still counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_removed: bool,
}

impl RequestRepair {
    pub fn new(run: RunId, scope: RetryScope, events: Vec<RequestEvent>) -> RequestRepair {
        RequestRepair { run, scope, events, is_answered: false, is_removed: false }
    }
}

/// A check that has kept a follower from pushing. It is not run again until something has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedCheck {
    /// A digest of all that the push was made from.
    pub inputs: String,
    pub message: String,
}

/// Whose `--retries` a repair uses up. Each resume of a follower starts a new count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryScope {
    pub follower: RunId,
    pub resumes: u32,
}

/// Something on a pull request that its agent is to see to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequestEvent {
    /// The CI job that has this name failed on this commit. To run it again is no new event.
    Failure { commit: String, job: String },
    /// This commit does not merge with the base, or fails a check once it is merged.
    Conflict { commit: String },
    /// With GitHub's id for it, which an edit does not change.
    Comment { id: String },
}

/// The branch of a pull request, as a repair took it over. Its files have other people's commits too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FromRequest {
    pub tip: String,
    /// The commit of the base that was merged into those files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merges: Option<String>,
    /// The record of the files that the agent was given.
    pub files: String,
    /// The git tree of the work alone, before the first such repair. A rerun is compared with that.
    pub own_tree: String,
}

/// A pull request that has been merged. No removal forgets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Merge {
    pub url: String,
    pub branch: String,
    /// The last commit of that branch.
    pub head: String,
    pub base: Option<String>,
    /// The commit of the base that brought it in.
    pub commit: String,
    /// The head of the work, if the request had all of that.
    pub run: Option<RunId>,
    /// Others have changed or dropped a part of what was pushed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_altered: bool,
}

impl Merge {
    /// What to add wherever it is told of.
    pub fn caveat(&self) -> String {
        let altered =
            || format!("; others had changed or dropped a part of the work, which your branch {} has", self.branch);
        if self.is_altered { altered() } else { String::new() }
    }
}
