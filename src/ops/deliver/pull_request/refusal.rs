//! Why nothing was pushed, with what a follower needs to have the work's agent mend that.

use std::io;

use crate::model::error::Error;
use crate::worktree::branch::Combined;

pub struct Refusal {
    pub error: Error,
    pub conflict: Option<Box<Conflict>>,
}

/// The work does not merge with the commit `onto`, which is of its request's branch if it has one, and else of its base.
pub struct Conflict {
    pub onto: String,
    pub is_of_branch: bool,
    pub files: Combined,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal { error, conflict: None }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        Error::from(error).into()
    }
}
