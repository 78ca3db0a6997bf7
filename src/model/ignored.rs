//! Files that a step wrote and that git ignores. They are no part of its change, and are kept beside the run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::id::StepId;

/// The limits of what is kept for one tree. An ignored folder with more new files than its limit is bulk output.
pub const LARGEST_FILE: u64 = 1 << 20;
pub const MOST_IN_ALL: u64 = 16 << 20;
pub const MOST_FILES: usize = 1000;
pub const MOST_IN_A_FOLDER: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IgnoredFile {
    /// Relative to the top of the tree.
    pub path: PathBuf,
    /// The step that last wrote it.
    pub step: StepId,
}
