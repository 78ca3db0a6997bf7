//! GitHub: its repositories and pull requests, and the CLI through which they are reached.

mod gh;
mod repository;

use serde::Deserialize;

pub use self::gh::{Gh, NewRequest};
pub use self::repository::{Repository, RepositoryName};

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PullRequest {
    id: String,
    pub url: String,
    pub state: RequestState,
    pub body: String,
    pub is_draft: bool,
    /// Its branch is in a fork.
    pub is_cross_repository: bool,
    /// The commit that its branch is at.
    pub head_ref_oid: String,
    /// The branch that it merges into.
    pub base_ref_name: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestState {
    #[default]
    Open,
    Merged,
    Closed,
}
