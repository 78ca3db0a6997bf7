//! What a follower has read before it decides on one thing to do.

use crate::engine::Engine;
use crate::forge::Gh;
use crate::judge::follow::Repairs;
use crate::model::error::Result;
use crate::model::follow::{Awaited, Follow, FollowResult, FollowWait};
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::Plan;
use crate::model::span;
use crate::model::work::{Ends, RequestRepair, RetryScope, WorkRecord};
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::deliver::pull_request::destination::Destination;
use crate::settings::GithubSettings;
use crate::store::{RunDir, StoredWork};
use crate::worktree::Git;

/// What stays the same throughout an attempt.
pub struct Attempt<'a> {
    pub context: &'a Context,
    pub run: &'a RunDir,
    pub follow: &'a Follow,
    pub scope: RetryScope,
    pub settings: GithubSettings,
    /// It is told of each thing that is done.
    pub log: &'a dyn Fn(&str),
}

pub struct Follower<'a> {
    pub attempt: &'a Attempt<'a>,
    pub context: &'a Context,
    pub gh: Gh<'a>,
    pub work: StoredWork,
    pub head: RunDir,
    /// That of the head.
    pub engine: Engine,
    /// All the work that it is stacked on, lowest first.
    pub below: Vec<StoredWork>,
}

/// What one action has come to.
pub enum Next {
    /// Something was done, so all is read again.
    Again,
    /// The same, after a push.
    Pushed,
    Result(FollowResult),
}

impl Next {
    pub fn wait(on: Awaited, what: impl Into<String>) -> Next {
        Next::Result(FollowResult::Waits(wait(on, what.into(), None)))
    }

    pub fn pause(fault: Fault) -> Next {
        Next::Result(FollowResult::Waits(wait(Awaited::User, String::new(), Some(fault))))
    }
}

/// The end of the attempt sets `seen` and `below`.
pub fn wait(on: Awaited, what: String, fault: Option<Fault>) -> FollowWait {
    FollowWait { on, what, fault, seen: String::new(), below: Vec::new(), until: None }
}

impl<'a> Follower<'a> {
    pub fn plan(&self) -> &Plan {
        self.engine.plan()
    }

    pub fn ends(&self) -> Ends {
        span::ends(&self.engine.complete_units())
    }

    pub fn changes(&self) -> Result<Changes> {
        changes::select(&self.head, &[])
    }

    pub fn git(&self) -> Result<Git<'a>> {
        Ok(self.changes()?.git_in_checkout(self.context).for_user())
    }

    pub fn destination(&self) -> Result<Destination<'a>> {
        Destination::of(&self.git()?, &self.gh, &self.plan().work)
    }

    pub fn update_work(&self, change: impl FnOnce(&mut WorkRecord)) -> Result<()> {
        Ok(self.context.home.update_work(&self.work.id, change)?)
    }

    pub fn log(&self, line: impl AsRef<str>) {
        (self.attempt.log)(line.as_ref());
    }

    /// A repair is recorded before it comes into view, and its submit may have been killed in between.
    pub fn repairs_sent(&self) -> Vec<RequestRepair> {
        let record = &self.work.record;
        let counts =
            |repair: &&RequestRepair| repair.is_answered || repair.is_removed || record.position(&repair.run).is_some();
        record.following.repairs.iter().filter(counts).cloned().collect()
    }

    pub fn repairs<'r>(&'r self, sent: &'r [RequestRepair]) -> Repairs<'r> {
        Repairs { all: sent, scope: &self.attempt.scope, retries: self.attempt.follow.retries }
    }

    /// Pauses for what would only come out the same way again, unless a person has changed something.
    pub fn needs_user(&self, reason: Reason, error: impl AsRef<str>) -> Next {
        let id = self.attempt.run.id();
        Next::pause(Fault::new(reason, format!("{}; `cohort resume {id}` tries again", error.as_ref())))
    }
}
