//! What is stored of a piece of work: its runs, and what has become of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::comment::Comment;
use super::request::{Following, FromRequest, Merge};
use super::status::{Concern, ConcernKind, Leak, WorkStatus};
use crate::model::id::RunId;
use crate::model::span::Change;
use crate::model::tick::{DueTick, TaskChange};
use crate::model::{Millis, is_default};

/// `work/<id>.json`. A piece of work that has one run, and to which nothing has happened, needs no file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkRecord {
    /// In the order in which they were started or last resumed. Only the last can be unfinished.
    pub runs: Vec<Member>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub landings: Vec<Landed>,
    /// The landing that recorded the last of those, and so is to announce it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub landed_by: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Option<LeftOut>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proposal: Option<Proposal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub following: Following,
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged: Option<Merge>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dismissal: Option<Dismissal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferral: Option<Deferral>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replacement: Option<Replacement>,
    /// A person wants it landed, although its task has changed in these ways. That holds for its later runs too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved_task_changes: Vec<TaskChange>,
    /// How its task was handled when it landed, if that had changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_note: Option<String>,
    /// Those that are yet to be sent, and those that were sent last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub comments: Vec<Comment>,
}

/// An automatic landing could not take this run, and leaves it alone until it is resumed or approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deferral {
    pub run: RunId,
    /// How many requests the run had had.
    pub requests: u32,
    pub why: String,
}

/// What stands in for a piece of work, for the tasks that wait for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    /// Its task was started again, as this piece of work.
    Work(RunId),
    /// A person has marked its task as done.
    DoneByHand,
    /// Its task was deleted or cancelled, and its source has nothing wait for it any longer.
    Dropped,
}

impl WorkRecord {
    pub fn of_first_run(id: &RunId) -> WorkRecord {
        WorkRecord { runs: vec![Member::new(id.clone(), Role::First)], ..WorkRecord::default() }
    }

    pub fn position(&self, run: &RunId) -> Option<usize> {
        self.runs.iter().position(|member| member.run == *run)
    }

    pub fn is_approved(&self, run: &RunId, ends: &Ends) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.run == *run && approval.ends == *ends)
    }

    /// The concern about those `leaks` of `run`, which has these `ends`, that no person has approved.
    pub fn concern_of_leaks(&self, run: &RunId, ends: &Ends, mut leaks: BTreeSet<Leak>) -> Option<Concern> {
        if let Some(approval) = self.approval.as_ref().filter(|_| self.is_approved(run, ends)) {
            leaks.retain(|leak| !approval.secret_files.contains(&leak.file));
        }
        Concern::of_leaks(leaks)
    }

    /// Records that `branch` has the `commit` as which the work landed, perhaps on another branch.
    pub fn note_merged_into(&mut self, branch: &str, commit: &str) {
        let same = || self.landings.iter().filter(|landed| landed.commit == commit);
        if same().all(|landed| landed.branch.as_ref().is_some_and(|own| own != branch)) {
            let copy = same().next().map(|landed| Landed { branch: Some(branch.into()), ..landed.clone() });
            self.landings.extend(copy);
        }
    }

    /// Whether its pull request has the work with these `ends`.
    pub fn is_published(&self, ends: &Ends) -> bool {
        self.proposal.as_ref().is_some_and(|proposal| proposal.is_published && proposal.ends == *ends)
    }

    /// Has the work fall back on the run before the repairs that lead up to the one at `head`, less any that are pushed.
    pub fn reject_repairs(&mut self, head: usize) {
        let trailing = self.runs[..=head].iter_mut().rev().take_while(|run| run.role == Role::Repair && !run.has_stood);
        trailing.for_each(|repair| repair.rejected = true);
    }

    /// Records that its pull request was closed and not merged. No landing takes such work unless it is named.
    pub fn note_closed(&mut self, why: String) {
        if let Some(Proposal { ends, .. }) = &self.proposal {
            let concern = Concern::new(ConcernKind::Closed, why);
            self.left_out = Some(LeftOut { ends: ends.clone(), concern, task_change: None });
        }
    }

    pub fn note_open(&mut self) {
        self.left_out.take_if(|left_out| left_out.concern.kind == ConcernKind::Closed);
    }

    /// Whether any of the work has left for a branch. Then to undo all of it is a change too.
    pub fn was_delivered(&self) -> bool {
        !self.landings.is_empty() || self.proposal.is_some()
    }

    /// The latest run that went on from `run`, unless `run` has been resumed since.
    pub fn successor_of(&self, run: &RunId) -> Option<&RunId> {
        let later = &self.runs[self.position(run)? + 1..];
        later.iter().rfind(|member| member.from.as_ref() == Some(run)).map(|member| &member.run)
    }
}

/// One run of a piece of work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub run: RunId,
    pub role: Role,
    /// The run that it continues, repeats or repairs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<RunId>,
    /// The commits of earlier runs' saved changes that it holds as its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits: BTreeSet<String>,
    /// It is a repair that a landing found no better than the work before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: bool,
    /// Nothing can make it void any more. It is a repair that has been pushed, or a rerun that stood for the work after it
    /// had failed and was then resumed: the runs before that may have been removed meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_stood: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: Option<Removed>,
}

impl Member {
    pub fn new(run: RunId, role: Role) -> Member {
        Member { run, role, from: None, inherits: BTreeSet::new(), rejected: false, has_stood: false, removed: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    First,
    Continuation,
    Rerun,
    Repair,
    Recheck,
}

/// What is still needed of a run that `rm` or `gc` has taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    /// It had changed files itself.
    pub changed: bool,
    /// It was the head, and still stands for the work, which needed nothing more.
    pub stands: bool,
    /// The work as it was then, if it has a worktree.
    pub status: Option<Box<WorkStatus>>,
}

/// The commit that each of a run's trees ends at. It tells one state of a piece of work from another.
pub type Ends = Vec<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    pub ends: Ends,
    pub commit: String,
    /// Earlier releases did not store it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// Its checks passed on the commit that the branch moved to.
    pub verified: bool,
    /// From the work as its agent left it to that commit, if the hooks edited files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_edits: Option<Change>,
    /// Present if that commit ticked a task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tick: Option<DueTick>,
}

impl Landed {
    /// Whether this landed the work as it stood after `changes`.
    pub fn ends_with(&self, changes: &[Change]) -> bool {
        changes.last().is_some_and(|last| self.ends.contains(&last.to))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub ends: Ends,
    pub concern: Concern,
    /// Present if the concern is that its task has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_change: Option<TaskChange>,
}

/// What `cohort pr` last put on a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub ends: Ends,
    pub branch: String,
    /// The last commit that `pr` put there. Any later one is the user's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// The git tree of the work alone, whatever else the branch has got since.
    pub tree: String,
    /// Present if that tree has what others had pushed after all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_request: Option<FromRequest>,
    /// The pull request's address, once one is open.
    pub url: Option<String>,
    /// The branch is pushed, and the request describes these `ends`.
    pub is_published: bool,
    /// While that is not so, the state of the work of which it last was.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Option<Published>,
    /// The branch that the request goes into, if that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<String>,
    /// Present if a follower has seen the branch at a commit that somebody else has pushed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked_tip: Option<String>,
    /// The commit that the branch was made on, if that is not where the work began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Option<String>,
    /// The request has been merged, with these `ends`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_merged: bool,
    /// Those with which earlier requests of the work were merged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged_ends: Ends,
    /// What the hooks edited each time that the branch got commits, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_edits: Vec<Change>,
    /// All that the branch changes, if hooks have made that differ from the work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub as_edited: Option<Change>,
}

/// A state of a piece of work that its pull request has had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub ends: Ends,
    pub tree: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_request: Option<FromRequest>,
}

impl Proposal {
    /// The work as far as the local branch has it.
    pub fn committed(&self) -> Published {
        let Proposal { ends, tree, commit, from_request, .. } = self.clone();
        Published { ends, tree, commit, from_request }
    }

    /// The work as far as the request is known to have it.
    pub fn published(&self) -> Option<Published> {
        self.is_published.then(|| self.committed()).or(self.earlier.clone())
    }

    /// The work as far as a request whose branch is at `head` has it. The last push may have gone unrecorded.
    pub fn pushed_to(&self, head: &str) -> Option<Published> {
        if self.commit.as_deref() == Some(head) { Some(self.committed()) } else { self.published() }
    }

    /// Records that the request was merged at `head`. What was made for it since then has come too late.
    pub fn note_merged(&mut self, head: &str) {
        if let Some(had) = self.pushed_to(head) {
            Published { ends: self.ends, tree: self.tree, commit: self.commit, from_request: self.from_request } = had;
        }
        self.is_published = true;
        self.is_merged = true;
        self.earlier = None;
    }
}

/// A person has accepted these changes of this run. It covers no later run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub run: RunId,
    pub ends: Ends,
    /// The files that the person was told have a secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_files: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dismissal {
    pub at: Millis,
    pub why: Option<String>,
    /// Cohort has withdrawn it, because of a change to its backlog. A submit that finds its task open starts that again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_withdrawn: bool,
}
