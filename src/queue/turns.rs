//! The pool in which the checks of one repository take turns.

use runner::digest;
use serde::{Deserialize, Serialize};

use crate::model::plan::Plan;

/// Its limit comes with each ticket, since it is in the project's file and may differ between two runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turns {
    pub pool: String,
    /// How many checks this one can run beside, itself included.
    pub limit: u32,
}

impl Turns {
    pub fn of(plan: &Plan) -> Option<Turns> {
        let repository = &plan.worktrees.as_ref()?.git_dir;
        let digest = digest::of_bytes(repository.as_os_str().as_encoded_bytes());
        Some(Turns {
            pool: format!("checks:{}", &digest[..12]),
            limit: plan.project.parallel_checks.unwrap_or(1).max(1),
        })
    }
}
