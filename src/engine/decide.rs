//! What the facts call for next. This looks at the ready set, and never at the whole plan.

use super::alternatives::Unassessed;
use super::flow::is_braked;
use super::landing::LandAction;
use super::node::{Brake, End, Kind, Node, Progress};
use super::task::{Pending, Phase, Stage, TaskRun};
use super::trees::Destination;
use super::waits::Wait;
use super::{Checkout, Engine, TreeStage, trees};
use crate::model::fact::{Change, Launch, ReusedTree};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Fault, Reason, Rest};
use crate::model::step::{self, OnConflict};
use crate::model::task::{Context, Session, Tree};
use crate::model::{Millis, talk, text};

/// The most steps of one list that are under way at once.
const WIDEST_LIST: usize = 64;
/// With this many of a group waiting for the same pools, the rest do not ask yet.
const MOST_QUEUED: usize = 8;

/// Each action is answered by a fact, after which it is no longer called for. `Stop` and the
/// `Await`s are answered later, and are asked for again until then.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Wait with no process and no slot, until one of these is over.
    Await(Vec<Wait>),
    AwaitAdmission,
    AwaitForks,
    /// Settle the files that the worktrees start from.
    Start,
    Expand(StepId),
    /// Evaluate this step's expression.
    Decide(StepId),
    /// Record the checkout as it is now, for this step.
    Snapshot(StepId),
    MakeTree {
        step: StepId,
        tree: StepId,
        commit: String,
    },
    Diff(StepId, Changed),
    /// Write the copy for `output` that a step's last attempt lacks.
    Copy(StepId),
    /// Once the step has a slot in each of its pools.
    Launch(Launch),
    Refuse(StepId, Fault),
    Stop(JobId),
    Save(StepId),
    Merge(Merge),
    /// Look at what the members of this `--best-of` group have changed.
    Assess(StepId, Vec<Unassessed>),
    CloseTree(StepId),
    Land(LandAction),
    /// Look at the complete steps' changes for what needs a person.
    Audit,
    /// Record what the run has made of the checkout, so that a rerun can tell that from later edits.
    LeaveCheckout,
    Rest(Rest),
    /// Announce a digest if none of the batch can move.
    CheckBatch,
}

/// What a `{diff}` shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Changed {
    Saved(Vec<Change>),
    /// Those of each of these attempts of `--best-of`.
    Attempts(Vec<(StepId, Vec<Change>)>),
    /// All that has happened in the checkout since this commit of it.
    Checkout(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Merge {
    pub step: StepId,
    pub members: Vec<StepId>,
    pub changes: Vec<Change>,
    /// A tree and its tip. Without one it is the checkout.
    pub into: Option<(StepId, String)>,
    pub on_conflict: Conflicts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflicts {
    LeaveOut,
    Fail,
    HandOver,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub actions: Vec<Action>,
    /// When there will be more to do even without a new fact.
    pub wake_at: Option<Millis>,
    /// Something would start, if the run had a slot.
    wants_slot: bool,
    /// That something is a person's turn at an agent, which a pause does not hold up.
    has_guest: bool,
    /// The trees whose set-up is among the actions.
    setups: Vec<StepId>,
}

/// What a run with no supervisor needs before one is worth starting.
#[derive(Debug, PartialEq)]
pub enum Need {
    Nothing,
    OtherRuns(Vec<Wait>),
    Slot,
    Supervisor,
}

impl Decision {
    fn wake_by(&mut self, at: Millis) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Several steps can ask for one snapshot or one tree.
    fn add(&mut self, action: Action) {
        let is_same = |asked: &Action| match (asked, &action) {
            (Action::MakeTree { tree, .. }, Action::MakeTree { tree: wanted, .. }) => tree == wanted,
            (asked, action) => asked == action,
        };
        let is_shared = matches!(
            action,
            Action::AwaitForks | Action::Start | Action::Snapshot(_) | Action::MakeTree { .. } | Action::CloseTree(_)
        );
        if !is_shared || !self.actions.iter().any(is_same) {
            self.actions.push(action);
        }
    }
}

impl Engine {
    pub fn next(&self, now: Millis) -> Decision {
        let mut decision = Decision::default();
        if self.rest.is_none() {
            match self.graph.root().end() {
                Some(end) => self.wind_up(end, &mut decision),
                None => self.carry_on(now, &mut decision),
            }
        }
        if let Some(last @ Action::Rest(_)) = decision.actions.last_mut().filter(|_| self.owes_checkout()) {
            *last = Action::LeaveCheckout;
        }
        if let Some(last @ Action::Rest(Rest::Complete)) = decision.actions.last_mut()
            && self.owes_audit()
        {
            *last = Action::Audit;
        }
        if self.owes_batch_check && (self.rest.is_some() || self.awaited_by_follower().is_some()) {
            decision.actions.push(Action::CheckBatch);
        }
        for (job, wait) in self.notices.pending(now) {
            match wait.contains(&now) {
                true => decision.wake_by(wait.end),
                false => decision.actions.push(Action::Launch(Launch::plain(job))),
            }
        }
        decision
    }

    fn owes_checkout(&self) -> bool {
        self.checkout == Checkout::Changed && self.plan.worktrees.is_some()
    }

    pub fn need(&self, now: Millis) -> Need {
        match &self.next(now).actions[..] {
            _ if !self.in_flight.is_empty() => Need::Supervisor,
            [] if self.blocked_by().is_some() => Need::OtherRuns(self.waits()),
            [] if self.rest.is_some() => Need::Nothing,
            [Action::Await(waits)] if self.queued_since.is_some() => Need::OtherRuns(waits.clone()),
            [Action::AwaitAdmission] => Need::Slot,
            _ => Need::Supervisor,
        }
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &JobId> {
        self.in_flight.keys().filter(|job| job.part != Part::Notice)
    }

    /// The tasks that have a job in a tree.
    pub fn users_of<'a>(&'a self, tree: &'a StepId) -> impl Iterator<Item = &'a JobId> {
        self.jobs().filter(move |job| self.task(&job.step).is_some_and(|task| task.tree().as_ref() == Some(tree)))
    }

    /// Tidies what a resume left part-way and the run did not come back to, and then ends.
    fn wind_up(&self, end: &End, decision: &mut Decision) {
        let actions = &mut decision.actions;
        actions.extend(self.jobs().cloned().map(Action::Stop));
        if actions.is_empty() {
            actions.extend(self.owed_by_landing().map(Action::Land));
        }
        if actions.is_empty() {
            actions.extend(self.unsaved.iter().cloned().map(Action::Save));
        }
        if actions.is_empty() {
            actions
                .extend(self.trees().filter(|(_, tree)| tree.is_open()).map(|(id, _)| Action::CloseTree(id.clone())));
        }
        if actions.is_empty() {
            actions.push(Action::Rest(match (end, &self.abort) {
                (End::Complete | End::Skipped, _) => self.left_out().map_or(Rest::Complete, Rest::Failed),
                (End::Failed(_) | End::Stopped, Some(fault)) | (End::Failed(fault), None) => {
                    Rest::Failed(fault.clone())
                }
                (End::Stopped, None) => Rest::Cancelled,
            }));
        }
    }

    /// A landing goes on past the runs that it leaves out, and fails at its end.
    fn left_out(&self) -> Option<Fault> {
        let wanted = self.graph.nodes().filter(|node| node.skipped_by().is_none()).filter_map(Node::task);
        let mut failed = wanted.filter_map(|task| task.spec.land().zip(task.fault()));
        let (first, fault) = failed.next()?;
        let others = match failed.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        Some(Fault::new(fault.reason, format!("it left out {}{others}", first.run)))
    }

    /// The pause that the run is heading for. A cancelled run goes on to its end.
    fn pause(&self) -> Option<&Fault> {
        self.halt.as_ref().filter(|_| self.graph.root().brake < Brake::Hard)
    }

    fn carry_on(&self, now: Millis, decision: &mut Decision) {
        let waits = self.waits_before_start();
        if !waits.is_empty() {
            let waiting = Action::Await(waits);
            return decision
                .actions
                .push(self.pause().map_or(waiting, |fault| Action::Rest(Rest::Paused(fault.clone()))));
        }
        for node in self.ready(false) {
            self.attend(node, now, decision);
        }
        // A gate needs no slot, but opens only after a late start.
        if self.pending_start().is_some() && !self.graph.gates.is_empty() {
            self.start(decision, |_| None);
        }
        if let Some(owed) = self.owed_by_landing() {
            decision.add(Action::Land(owed));
        } else if let Some(next) = self.next_in_landing() {
            self.start(decision, |_| Some(Action::Land(next)));
        }
        if !decision.actions.is_empty() || decision.wake_at.is_some() || self.jobs().next().is_some() {
            return;
        }
        let gate = self.gate().and_then(|id| self.approval_of(self.graph.node(id)));
        let question =
            || self.questions().next().map(|(asker, text)| asks(Reason::Question, asker.step(), text, &self.secrets));
        decision.actions.push(match (self.pause(), gate.or_else(question)) {
            _ if decision.has_guest => Action::AwaitAdmission,
            (Some(fault), _) => Action::Rest(Rest::Paused(fault.clone())),
            (None, _) if decision.wants_slot => Action::AwaitAdmission,
            (None, Some(fault)) => Action::Rest(Rest::Paused(fault)),
            (None, None) if let waits @ [_, ..] = &self.waits()[..] => Action::Await(waits.to_vec()),
            (None, None) => Action::Rest(Rest::Failed(Fault::new(Reason::Corrupt, "its steps wait for one another"))),
        });
    }

    /// What a run pauses with at a gate.
    pub(super) fn approval_of(&self, gate: &Node) -> Option<Fault> {
        match &gate.spec.node {
            step::Node::Approve(question) => Some(asks(Reason::Approval, &gate.id, question, &self.secrets)),
            step::Node::Ask(question) => Some(asks(Reason::Question, &gate.id, question, &self.secrets)),
            step::Node::Task(_) | step::Node::Group(_) | step::Node::Repeat(_) | step::Node::Block(_) => None,
        }
    }

    /// The nodes that wait for something of their own, and not for their children. With `every`, also
    /// those that their group has no room for yet.
    pub(super) fn ready(&self, every: bool) -> Vec<&Node> {
        let (mut found, mut pending) = (Vec::new(), vec![self.graph.root()]);
        while let Some(node) = pending.pop() {
            if !node.children.is_busy() {
                found.push(node);
                continue;
            }
            let child = |index: &usize| self.graph.child(node, *index);
            let ready =
                node.children.ready.iter().map(child).filter(|child| every || !self.graph.gates.contains(&child.id));
            let room = if every { usize::MAX } else { self.room_in(node) };
            let first = pending.len();
            pending.extend(node.children.begun.iter().map(child).chain(ready.take(room)));
            pending[first..].reverse();
        }
        found
    }

    /// How many more of a node's children may begin.
    fn room_in(&self, node: &Node) -> usize {
        let begun = &node.children.begun;
        let Some(group) = node.group() else { return WIDEST_LIST.saturating_sub(begun.len()) };
        let mut tasks = begun.iter().filter_map(|&index| self.graph.child(node, index).task());
        // A provider that has refused one task would only refuse the others.
        if node.brake == Brake::Off && tasks.any(TaskRun::awaits_quota) {
            return 0;
        }
        let room = (group.spec.concurrency as usize).saturating_sub(begun.len());
        let queued = || self.queued.range(&node.id..).take_while(|id| id.is_within(&node.id)).count();
        if group.shares_pools { room.min(MOST_QUEUED.saturating_sub(queued())) } else { room }
    }

    fn attend(&self, node: &Node, now: Millis, decision: &mut Decision) {
        match (&node.progress, &node.kind) {
            (Progress::Deciding, _) => match &node.check {
                Some(check) => self.attend_task(node, check, now, decision),
                None => self.start(decision, |_| Some(Action::Decide(node.id.clone()))),
            },
            (Progress::Active, Kind::Task(task)) => self.attend_task(node, task, now, decision),
            (Progress::Active, Kind::List(_)) => {
                let unsaved = self.unsaved_in(&node.id);
                decision.add(unsaved.map_or_else(|| Action::CloseTree(node.id.clone()), Action::Save))
            }
            (Progress::Active, Kind::Group(group)) if group.members.is_none() => {
                self.start(decision, |_| Some(Action::Expand(node.id.clone())))
            }
            (Progress::Active, Kind::Group(group)) if group.spec.best_of.is_some() => {
                self.start(decision, |_| Some(Action::Assess(node.id.clone(), self.unassessed(node))))
            }
            (Progress::Active, Kind::Group(_)) => self.start(decision, |decision| self.merge(node, decision)),
            (Progress::Active, Kind::Gate { .. } | Kind::Loop(_)) | (Progress::Waiting | Progress::Ended(_), _) => {}
        }
    }

    /// Adds what begins something, if the run may begin anything.
    fn start(&self, decision: &mut Decision, action: impl FnOnce(&mut Decision) -> Option<Action>) {
        if self.pause().is_some() {
            return;
        }
        if self.queued_since.is_some() {
            decision.wants_slot = true;
        } else if self.pending_start().is_some() && self.graph.root().brake == Brake::Off {
            decision.add(Action::Start);
        } else if self.needs_baseline && self.graph.root().base.is_none() && self.graph.root().brake == Brake::Off {
            decision.add(Action::Snapshot(StepId::RUN));
        } else if let Some(action) = action(decision) {
            decision.add(action);
        }
    }

    fn attend_task(&self, node: &Node, task: &TaskRun, now: Millis, decision: &mut Decision) {
        let halt = self.halt.as_ref();
        // A check costs no tokens, so a budget lets it finish.
        let is_paid = task.spec.agent().is_some() && !task.is_verifying();
        if let Some(job) = task.running() {
            let over_budget =
                is_paid && job.part == Part::Work && halt.is_some_and(|halt| halt.reason == Reason::Budget);
            if node.brake >= Brake::Hard || over_budget || task.must_give_way() {
                decision.add(Action::Stop(job.clone()));
            }
            return;
        }
        if task.has_ended() || is_braked(node, task) || task.is_in_review() {
            return decision.add(if task.unsaved {
                Action::Save(task.id.clone())
            } else {
                Action::CloseTree(node.id.clone())
            });
        }
        if task.land.is_some() || task.is_watching() {
            return;
        }
        let seat = task.talk.seat.filter(|_| halt.is_none_or(|halt| halt.reason != Reason::RuntimeChanged));
        match (seat, task.waits_for()) {
            (Some(_), _) if self.queued_since.is_some() => return decision.has_guest = true,
            (Some(_), _) => {
                return self.step_forward(task, decision).into_iter().for_each(|action| decision.add(action));
            }
            (None, Some(Pending::Forks)) if halt.is_none() => {
                return self.start(decision, |_| Some(Action::AwaitForks));
            }
            (None, Some(Pending::Answer)) if halt.is_none() => return,
            (None, Some(_) | None) => {}
        }
        let lets_finish = |halt: &Fault| matches!(halt.reason, Reason::Requested | Reason::Budget);
        match (&task.phase, halt) {
            (Phase::Due(None), Some(halt))
                if task.is_verifying() && lets_finish(halt) && self.queued_since.is_none() =>
            {
                if let Some(action) = self.step_forward(task, decision) {
                    decision.add(action);
                }
            }
            // A cancelled run cannot pause, so an agent of its `finally` fails of what would have paused it.
            (_, Some(halt)) if is_paid && self.pause().is_none() => {
                decision.add(Action::Refuse(task.id.clone(), halt.clone()))
            }
            // A clock that is set back to before a delay began ends it too.
            (Phase::Due(Some(delay)), _)
                if (delay.since..delay.until).contains(&now) && self.queued_since.is_none() =>
            {
                if self.pause().is_none() {
                    decision.wake_by(delay.until);
                }
            }
            _ if task.jobs.is_empty()
                && self.graph.parent(node).is_some_and(|group| self.is_held_back(group, task)) => {}
            _ => self.start(decision, |decision| self.step_forward(task, decision)),
        }
    }

    /// Whether a task that has only queued so far is to wait for a sibling's quota.
    fn is_held_back(&self, parent: &Node, task: &TaskRun) -> bool {
        let mut siblings = parent.children.begun.iter().filter_map(|&index| self.graph.child(parent, index).task());
        task.is_queued()
            && parent.group().is_some()
            && self.plan.workflow.wait_for_quota.is_some()
            && siblings.any(TaskRun::awaits_quota)
    }

    /// The next thing to do for a task that is due: its worktree, that tree's set-up, its diff, or a job.
    /// `None` while it waits for another step's job in its tree.
    fn step_forward(&self, task: &TaskRun, decision: &mut Decision) -> Option<Action> {
        if task.stage == Stage::Copy && task.talk.seat.is_none() {
            return Some(Action::Copy(task.id.clone()));
        }
        let launch = || match task.spec.options.reads_diff && !task.has_diff && self.plan.worktrees.is_some() {
            true => Action::Diff(task.id.clone(), self.changed_before(task)),
            false => Action::Launch(task.next_launch(|| self.origin(task))),
        };
        let Some(id) = task.tree() else { return Some(launch()) };
        let make = |commit: String| Action::MakeTree { step: task.id.clone(), tree: id.clone(), commit };
        let tree = self.tree(&id);
        match tree.map(|tree| &tree.stage) {
            Some(TreeStage::Ready) => match launch() {
                Action::Launch(launch) if !self.may_use(&id, Some((task, launch.job.part)), decision) => None,
                Action::Launch(launch) => Some(Action::Launch(task.after_rebuild(launch, tree?))),
                action => Some(action),
            },
            Some(TreeStage::AwaitingSetup) if decision.setups.contains(&id) || self.users_of(&id).next().is_some() => {
                None
            }
            Some(TreeStage::AwaitingSetup) => {
                decision.setups.push(id);
                Some(Action::Launch(Launch::plain(task.next_job(Part::Setup))))
            }
            Some(TreeStage::Suspect(_)) => self.clear_suspect(id),
            Some(TreeStage::Kept(_) | TreeStage::Removed) | None => {
                Some(self.tip_of(&id, &task.id).map_or_else(Action::Snapshot, make))
            }
        }
    }

    fn clear_suspect(&self, tree: StepId) -> Option<Action> {
        if self.users_of(&tree).next().is_some() {
            return None;
        }
        Some(self.unsaved_in(&tree).map_or(Action::CloseTree(tree), Action::Save))
    }

    fn unsaved_in(&self, tree: &StepId) -> Option<StepId> {
        self.unsaved.iter().find(|step| self.task(step).is_some_and(|task| task.tree().as_ref() == Some(tree))).cloned()
    }

    /// A commit of what a tree holds, or would if it were made now for the step `asker`. A new tree sees what
    /// the steps before it did, wherever they did it. The error names the step that needs a snapshot first.
    pub(super) fn tip_of(&self, tree: &StepId, asker: &StepId) -> Result<String, StepId> {
        let owner =
            self.graph.upwards(if *tree == StepId::RUN { asker } else { tree }).next().unwrap_or(self.graph.root());
        let parent = self.graph.parent(owner);
        let is_resolver = parent
            .and_then(Node::group)
            .is_some_and(|group| owner.id.split().is_some_and(|(_, index)| index >= group.members().end));
        if let (true, None, Some(conflict)) = (is_resolver, self.tree(tree), &owner.base) {
            return Ok(conflict.clone());
        }
        if let Some(known) = self.trees_around(tree).find_map(|id| self.tree(id)) {
            return Ok(known.tip.clone());
        }
        // The members of a group start from one snapshot.
        let holder = parent.filter(|parent| parent.group().is_some()).unwrap_or(owner);
        match &self.plan.worktrees {
            Some(worktrees) if self.checkout == Checkout::Untouched => Ok(worktrees.base.clone()),
            Some(_) | None => holder.base.clone().ok_or_else(|| holder.id.clone()),
        }
    }

    /// Whether the `user` may start its job of this `part` in `tree` now. `None` is a group's merge into it.
    fn may_use(&self, tree: &StepId, user: Option<(&TaskRun, Part)>, decision: &Decision) -> bool {
        let judges = user.is_some_and(|(task, part)| task.judges_in(part));
        let is_other = |step: &StepId| user.is_none_or(|(task, _)| task.id != *step);
        let in_tree = |step: &StepId| self.task(step).filter(|task| task.tree().as_ref() == Some(tree));
        let mut unsaved = self.unsaved.iter().filter(|step| is_other(step)).filter_map(in_tree);
        if unsaved.any(|other| other.judged_files().is_some() || judges && other.running().is_some()) {
            return false;
        }
        let is_in_the_way = |action: &Action| match action {
            Action::Launch(Launch { job, .. }) => {
                in_tree(&job.step).is_some_and(|other| judges || other.judges_in(job.part))
            }
            Action::Merge(merge) => judges && merge.into.as_ref().is_some_and(|(into, _)| into == tree),
            _ => false,
        };
        !decision.actions.iter().any(is_in_the_way)
    }

    /// `tree`, and then each that is shared around its owner, up to the run's.
    fn trees_around<'a>(&'a self, tree: &'a StepId) -> impl Iterator<Item = &'a StepId> {
        let outer =
            |tree: &&StepId| self.graph.get(tree).filter(|_| **tree != StepId::RUN).map(|owner| &owner.place.tree);
        std::iter::successors(Some(tree), outer)
    }

    /// All the saved work that a task's files hold, wherever they have been merged to. `None` if they are the checkout.
    pub fn work_around(&self, task: &TaskRun) -> Option<ReusedTree> {
        let mut id = &task.tree()?;
        while let Some(destination) = self.tree(id)?.merged {
            id = &self.graph.get(id).filter(|_| destination == Destination::Tree)?.place.tree;
        }
        let own = self.tree(id)?;
        let outer: Vec<_> = self.trees_around(id).skip(1).filter_map(|outer| self.tree(outer)).collect();
        let before = outer.iter().rev().flat_map(|tree| &tree.changes).filter(|(by, _)| self.follows(id, by));
        Some(ReusedTree {
            origin: own.origin.clone(),
            changes: before.chain(&own.changes).map(|(_, change)| change.clone()).collect(),
            setup_edits: own.setup_edits.clone(),
            stamps: own.stamps.clone(),
            handovers: own.handovers.iter().chain(own.changes.last().map(|(_, last)| &last.to)).cloned().collect(),
        })
    }

    /// The changes of the block or the run that a task works for.
    fn changed_before(&self, task: &TaskRun) -> Changed {
        if let Some(choice) = self.choice_before(task) {
            let remaining = choice.remaining().map(|it| (it.attempt.clone(), self.changes_of_attempt(&it.attempt)));
            return Changed::Attempts(remaining.collect());
        }
        let around = self.graph.upwards(&task.id).next().map(|node| &node.place.tree);
        let tree = around.filter(|_| task.spec.options.tree.is_some()).and_then(|id| self.tree(id));
        let baseline = self.graph.root().base.clone().filter(|_| self.checkout != Checkout::Untouched);
        let is_in_item = around.is_some_and(|id| *id != StepId::RUN) && task.spec.options.tree.is_some();
        match (tree, baseline) {
            (Some(tree), _)
                if task.spec.options.tree == Some(Tree::Shared) || is_in_item || !tree.changes.is_empty() =>
            {
                Changed::Saved(tree.spans())
            }
            (_, Some(baseline)) if !is_in_item => Changed::Checkout(baseline),
            _ => Changed::Saved(Vec::new()),
        }
    }

    fn merge(&self, node: &Node, decision: &Decision) -> Option<Action> {
        let group = node.group()?;
        let spec = group.spec.merge.as_ref()?;
        let mut into = None;
        if spec.into_tree {
            let tree = node.place.tree.clone();
            if self
                .tree(&tree)
                .is_some_and(|tree| matches!(tree.stage, TreeStage::Suspect(_) | TreeStage::AwaitingSetup))
            {
                return self.clear_suspect(tree);
            }
            if !self.may_use(&tree, None, decision) {
                return None;
            }
            match self.tip_of(&tree, &node.id) {
                Ok(tip) => into = Some((tree, tip)),
                Err(step) => return Some(Action::Snapshot(step)),
            }
        }
        let step = node.id.clone();
        if let Some((conflict, resolver)) = group.conflict.as_ref().zip(group.resolver()) {
            let resolver = step.child(resolver);
            // What the set-up did to the resolver's tree lies between these, and is no part of the merge.
            let marked = Change { from: conflict.base.clone(), to: conflict.commit.clone(), files: 0 };
            let settled = self.tree(&resolver).into_iter().flat_map(|tree| &tree.changes).map(|(_, change)| change);
            let changes = trees::spans([&marked].into_iter().chain(settled));
            let members = conflict.members.iter().cloned().chain([resolver]).collect();
            return Some(Action::Merge(Merge { step, members, changes, into, on_conflict: Conflicts::Fail }));
        }
        let members: Vec<StepId> = self.graph.unmerged(node).map(|member| member.id.clone()).collect();
        let changes = members.iter().filter_map(|member| self.tree(member)).flat_map(|tree| tree.spans()).collect();
        let on_conflict = match spec.on_conflict {
            OnConflict::LeaveOut => Conflicts::LeaveOut,
            OnConflict::Fail => Conflicts::Fail,
            OnConflict::Resolve(_) => Conflicts::HandOver,
        };
        Some(Action::Merge(Merge { step, members, changes, into, on_conflict }))
    }

    /// The conversation that a task's first attempt forks.
    fn origin(&self, task: &TaskRun) -> Option<Session> {
        match &task.spec.agent()?.context {
            _ if task.follows_up => self.last_round_of(task),
            Context::Fresh => None,
            Context::LastRound => self.last_round_of(task),
            Context::Fork(session) | Context::Continued(session) => Some(session.clone()),
            Context::Previous => {
                let previous = self.agent_before(&task.id)?;
                previous.session().filter(|_| previous.spec.runtime() == task.spec.runtime()).cloned()
            }
        }
    }
}

fn asks(reason: Reason, step: &StepId, question: &str, secrets: &text::Secrets) -> Fault {
    Fault::new(reason, format!("step {step} asks: {}", secrets.clip(question, talk::SHOWN)))
}
