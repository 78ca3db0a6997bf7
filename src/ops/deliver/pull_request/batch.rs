//! `cohort pr --batch`: the work of a batch that can be proposed.

use crate::model::batch::BatchRecord;
use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::work::WorkState;
use crate::ops::Context;
use crate::ops::query::{batch, work};
use crate::store::RunDir;

/// Returns the heads, and a note for each that is passed over. Followers can wait for work that is still going.
pub fn choose(context: &Context, batch: &BatchRecord, can_wait: bool) -> Result<(Vec<RunDir>, Vec<String>)> {
    let mut runs = Vec::new();
    let mut notes = Vec::new();
    for head in batch::heads(context, batch) {
        match work::status(context, &head.work()?).map(|status| status.state) {
            Some(WorkState::Ready | WorkState::Proposed) => runs.push(head),
            Some(WorkState::Working | WorkState::Blocked) if can_wait => runs.push(head),
            Some(state) => notes.push(format!("passed over {} ({state})", head.id())),
            None => notes.push(format!("passed over {}, which used no worktree", head.id())),
        }
    }
    if runs.is_empty() {
        return Err(Error::new("none of that batch's work is waiting to be proposed")
            .hint(hint![Verb::Status, " shows what needs you"]));
    }
    Ok((runs, notes))
}
