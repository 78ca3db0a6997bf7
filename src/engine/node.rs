//! A node of a run's graph: a step of the plan in one place, and how far it is.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::task::TaskRun;
use crate::model::best_of::{Assessment, ChosenBy};
use crate::model::fact::{Conflict, Item};
use crate::model::id::StepId;
use crate::model::outcome::{Fault, State};
use crate::model::status::SkippedBy;
use crate::model::step::{self, Block, Group, Step};
use crate::model::talk::Reply;

#[derive(Clone, Debug)]
pub struct Node {
    pub id: StepId,
    pub spec: Step,
    pub kind: Kind,
    pub place: Place,
    pub progress: Progress,

    /// The indexes of the siblings that it waits for, and of those that wait for it.
    pub needs: Arc<[u32]>,
    pub dependants: Vec<u32>,
    /// How many of its needs have yet to end.
    pub unmet: usize,
    pub children: Children,

    /// The command that is its condition.
    pub check: Option<Box<TaskRun>>,
    /// Whether its condition holds, and the revision at which that was found.
    pub decided: Option<(bool, u64)>,
    /// A person has asked to go on without it.
    pub skip: bool,
    pub brake: Brake,
    /// What was said at this gate, unless that was yes.
    pub reply: Option<Box<Reply>>,
    /// A failure of its own, and not of a task in it.
    pub fault: Option<Fault>,

    /// The commit that its worktrees start from.
    pub base: Option<String>,
    /// A worktree of its own is on disk.
    pub holds_tree: bool,
    /// Its group has done with its changes, whether or not they went in.
    pub was_offered: bool,

    /// The revision of the latest fact about it or anything in it.
    pub touched: u64,
    pub before: Past,
    pub after: Past,
    /// It belongs to the `finally` of an ending that a resume has undone.
    pub superseded: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Task(Box<TaskRun>),
    Gate {
        approved: bool,
    },
    /// The run itself, a block, or a round of a loop.
    List(Box<List>),
    Group(Box<GroupRun>),
    Loop(Loop),
}

/// What a node takes from those around it.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The tree that the steps around it share.
    pub tree: StepId,
    pub item: Option<Arc<Item>>,
    pub in_finally: bool,
    /// It was added below a step of a landing, whose row in the status speaks for it.
    pub is_helper: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// For its needs, or for the node around it.
    Waiting,
    /// Its needs have ended, and its condition is next.
    Deciding,
    Active,
    Ended(End),
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Complete,
    Skipped,
    /// The error names the step that it comes from.
    Failed(Fault),
    /// It was braked before it had an outcome.
    Stopped,
}

/// How much a node may still do. A node passes this on to those in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Brake {
    #[default]
    Off,
    /// Steps in flight finish, and no more start.
    Soft,
    /// Running steps are stopped. A `finally` still runs.
    Hard,
    /// So are the steps of a `finally`.
    Final,
}

/// What led up to a point of the graph.
#[derive(Clone, Copy, Debug, Default)]
pub struct Past {
    /// A hash of the work that it depends on. It is the same in two runs only if one reused all of that.
    pub lineage: u64,
    /// The revision of the latest fact about that work.
    pub revision: u64,
}

impl Past {
    /// This, followed by the work that `what` names.
    pub fn then(self, what: impl Hash) -> Past {
        let mut hasher = DefaultHasher::new();
        (self.lineage, what).hash(&mut hasher);
        Past { lineage: hasher.finish(), ..self }
    }

    pub fn until(self, revision: u64) -> Past {
        Past { revision: self.revision.max(revision), ..self }
    }

    pub fn joined(pasts: impl IntoIterator<Item = Past>) -> Option<Past> {
        pasts.into_iter().reduce(|all, next| all.then(next.lineage).until(next.revision))
    }
}

/// The ready set of one node: those in it whose needs have ended and that have not, by index.
#[derive(Clone, Debug, Default)]
pub struct Children {
    /// Nothing in them has been started.
    pub ready: BTreeSet<usize>,
    pub begun: BTreeSet<usize>,
    /// The first that failed, and not under `continueOnError`.
    pub failure: Option<(usize, Fault)>,
    pub failed: usize,
    pub stopped: usize,
}

impl Children {
    pub fn is_busy(&self) -> bool {
        !self.ready.is_empty() || !self.begun.is_empty()
    }

    pub fn end(&self) -> End {
        match &self.failure {
            Some((_, fault)) => End::Failed(fault.clone()),
            None if self.stopped > 0 => End::Stopped,
            None => End::Complete,
        }
    }
}

#[derive(Clone, Debug)]
pub struct List {
    pub block: Arc<Block>,
    /// Each name that its steps give, with that step's index among its steps and then its `finally`.
    pub names: HashMap<String, usize>,
    /// The children that are its `finally`. Each ending has new ones.
    pub finally: Range<usize>,
    /// How its steps ended, once they have.
    pub end: Option<End>,
    /// The outcome that the present `finally` was started for.
    pub outcome: Option<State>,
    /// The revision of the latest fact about its steps, and that at which its `finally` last started.
    pub entered: u64,
    pub left: u64,
}

impl List {
    pub fn steps(&self) -> Range<usize> {
        0..self.block.steps.len()
    }

    /// The child that gives a name.
    pub fn child_named(&self, name: &str) -> Option<usize> {
        let index = *self.names.get(name)?;
        Some(index.checked_sub(self.block.steps.len()).map_or(index, |within| self.finally.start + within))
    }
}

/// How far a group has got with its choice.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The revision at which its members were last assessed.
    pub(super) assessed_at: Option<u64>,
    pub assessments: Vec<Assessment>,
    /// The child that is to choose among those.
    pub(super) reviewer: Option<usize>,
    pub chosen: Option<(StepId, ChosenBy)>,
}

#[derive(Clone, Debug)]
pub struct GroupRun {
    pub spec: Arc<Group>,
    /// How many members it has, once that is known.
    pub members: Option<usize>,
    /// How many children come after them, to resolve conflicts or to choose among them.
    pub added: usize,
    pub choice: Choice,
    /// The conflict that its last resolver is for, until that work is merged.
    pub conflict: Option<Conflict>,
    /// The files whose conflict kept changes from later steps.
    pub left_out: Option<String>,
    pub has_merged: bool,
    /// Its members wait for the same pools, so if some are queued the rest would be.
    pub shares_pools: bool,
    /// The lineage of its members, without what was merged.
    pub lineage: u64,
}

impl GroupRun {
    pub fn members(&self) -> Range<usize> {
        0..self.members.unwrap_or(0)
    }

    /// The child that is to settle the present conflict.
    pub fn resolver(&self) -> Option<usize> {
        self.conflict.as_ref().map(|_| self.members().end + self.added - 1)
    }
}

#[derive(Clone, Debug)]
pub struct Loop {
    /// Its steps, the last of which is its check or its gate.
    pub round: Arc<Block>,
    pub rounds: usize,
    /// The index of the round that it is in.
    pub current: usize,
    /// The most rounds. A resume grants `max` more.
    pub limit: usize,
}

impl Node {
    pub fn task(&self) -> Option<&TaskRun> {
        if let Kind::Task(task) = &self.kind { Some(task) } else { None }
    }

    pub fn list(&self) -> Option<&List> {
        if let Kind::List(list) = &self.kind { Some(list) } else { None }
    }

    pub fn group(&self) -> Option<&GroupRun> {
        if let Kind::Group(group) = &self.kind { Some(group) } else { None }
    }

    /// The question of an `ask` step.
    pub fn question(&self) -> Option<&str> {
        if let step::Node::Ask(question) = &self.spec.node { Some(question) } else { None }
    }

    pub fn answer(&self) -> Option<&str> {
        if let Some(Reply::Answer(text)) = self.reply.as_deref() { Some(text) } else { None }
    }

    pub fn rejection(&self) -> Option<&str> {
        if let Some(Reply::Rejection(text)) = self.reply.as_deref() { Some(text) } else { None }
    }

    /// Whether it is a loop whose rounds come of rejections.
    pub fn is_review(&self) -> bool {
        matches!(&self.spec.node, step::Node::Repeat(repeat) if repeat.until.is_none())
    }

    pub fn end(&self) -> Option<&End> {
        if let Progress::Ended(end) = &self.progress { Some(end) } else { None }
    }

    pub fn child_count(&self) -> usize {
        match &self.kind {
            Kind::Task(task) => task.reviews.count,
            Kind::Gate { .. } => 0,
            Kind::List(list) => list.finally.end,
            Kind::Group(group) => group.members().end + group.added,
            Kind::Loop(repeat) => repeat.rounds,
        }
    }

    /// Whether it has a failure that `resume --failed` would try again.
    pub fn has_failed(&self) -> bool {
        !self.superseded && !self.place.is_helper && matches!(self.end(), Some(End::Failed(_)))
    }

    /// Whether it has ended in a way that lets the steps after it go on.
    pub fn passes(&self) -> bool {
        match self.end() {
            Some(End::Complete | End::Skipped) => true,
            Some(End::Failed(_)) => self.spec.continues_on_error(),
            Some(End::Stopped) | None => false,
        }
    }

    pub fn skipped_by(&self) -> Option<SkippedBy> {
        match self.decided {
            _ if self.skip => Some(SkippedBy::Request),
            Some((false, _)) => Some(SkippedBy::Condition),
            Some((true, _)) | None => None,
        }
    }

    /// Whether it finished before something that it depends on ran again.
    pub fn is_stale(&self) -> bool {
        self.task().is_some_and(TaskRun::is_complete) && self.touched < self.before.revision
    }
}
