//! Makes a new run the last of an earlier one's piece of work, unless that work has moved on since it was read.

use std::collections::BTreeSet;

use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::work::{Comment, Member, RequestEvent, RequestRepair, RetryScope, Role};
use crate::store::{QueueLock, RunDir, StoredWork, WorkVersion};

pub struct Succession {
    /// The run that the new one continues, repeats or repairs.
    pub from: RunDir,
    /// Of the work, from before anything else of it was read.
    pub version: WorkVersion,
    pub role: Role,
    pub inherits: BTreeSet<String>,
    /// The comments that the new run takes to its agent.
    pub comments: Vec<Comment>,
    pub by_follower: Option<SentByFollower>,
}

pub struct SentByFollower {
    pub scope: RetryScope,
    /// What has happened to the pull request.
    pub events: Vec<RequestEvent>,
}

impl Succession {
    pub fn new(from: &RunDir, version: WorkVersion, role: Role, inherits: BTreeSet<String>) -> Succession {
        Succession { from: from.clone(), version, role, inherits, comments: Vec::new(), by_follower: None }
    }

    /// The record names `successor` before that comes into view. A name with no run behind it is ignored.
    pub(super) fn record(self, lock: &QueueLock, successor: &RunId) -> Result<()> {
        let id = self.from.id();
        let mut work = self.from.work()?;
        if work.version() != self.version || !self.from.exists() {
            return Err(Error::new(format!("the work of the run {id} was resumed, continued or removed just now"))
                .hint(hint![Verb::Status.on(id), " shows where it stands"]));
        }
        work.mark_comments_sent(&self.comments, successor);
        let repair = self.by_follower.map(|sent| RequestRepair::new(successor.clone(), sent.scope, sent.events));
        work.record.following.repairs.extend(repair);
        let member =
            Member { from: Some(id.clone()), inherits: self.inherits, ..Member::new(successor.clone(), self.role) };
        Ok(work.put_last(lock, member)?)
    }
}

/// A piece of work has one unfinished run at most. `named` is the run that the user has named.
pub fn refuse_unfinished(work: &StoredWork, named: &RunId) -> Result<()> {
    let Some((run, state)) = work.unfinished() else { return Ok(()) };
    let id = run.id();
    let error = match id == named {
        true => Error::new(format!("the run {id} is {state}")),
        false => Error::new(format!("the work of the run {named} has gone on as {id}, which is {state}")),
    };
    Err(error.hint(match state {
        State::Paused => hint![Verb::Status.on(id), " says what it waits for; ", Verb::Cancel.on(id), " ends it"],
        _ => hint!["wait for it, or ", Verb::Cancel.on(id)],
    }))
}
