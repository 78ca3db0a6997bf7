//! A stage: the tasks that may run side by side, filed by how far they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::task::{Phase, TaskRun};
use crate::model::Millis;
use crate::model::fact::Item;
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::{Expand, Group, Node, Repeat};
use crate::model::units;

#[derive(Clone, Debug)]
pub struct Stage {
    pub id: StepId,
    pub kind: Kind,
    /// A failure of the stage itself and not of a task.
    pub fault: Option<Fault>,
    /// The commit that its worktrees start from.
    pub base: Option<String>,
    tasks: Vec<TaskRun>,
    // Indexes into `tasks`, so that a decision costs what is in flight and not the whole fan-out.
    waiting: BTreeSet<usize>,
    open: BTreeSet<usize>,
    /// Failed, and not under `continueOnError`.
    broken: BTreeSet<usize>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Single,
    Group { group: Arc<Group>, expanded: bool },
    Gate { question: String, approved: bool },
    Until(Round),
}

/// The check at the end of a loop's round.
#[derive(Clone, Debug)]
pub struct Round {
    repeat: Arc<Repeat>,
    /// The loop's own id.
    pub of: StepId,
    /// From 1.
    pub number: u32,
    /// The last round allowed. A resume grants `max` more.
    limit: u32,
}

/// The stages of `nodes`, with the first round of each loop.
pub fn unroll(nodes: &[Node], within: &StepId) -> BTreeMap<StepId, Stage> {
    let mut stages = BTreeMap::new();
    for (index, node) in nodes.iter().enumerate() {
        let id = within.child(index);
        let stage = match node {
            Node::Task(task) => Stage::new(&id, Kind::Single, vec![TaskRun::new(id.clone(), task.clone(), None)]),
            Node::Approve(question) => {
                Stage::new(&id, Kind::Gate { question: question.clone(), approved: false }, Vec::new())
            }
            Node::Group(group) => {
                let expanded = group.expand.is_none();
                let copies =
                    group.tasks.iter().filter(|_| expanded).flat_map(|task| (0..task.copies()).map(move |_| task));
                let tasks = copies.enumerate().map(|(index, task)| TaskRun::new(id.child(index), task.clone(), None));
                Stage::new(&id, Kind::Group { group: group.clone(), expanded }, tasks.collect())
            }
            Node::Repeat(repeat) => {
                stages.extend(Round { repeat: repeat.clone(), of: id, number: 1, limit: repeat.max }.unroll());
                continue;
            }
        };
        stages.insert(id, stage);
    }
    stages
}

impl Round {
    fn unroll(self) -> BTreeMap<StepId, Stage> {
        let round = self.of.child(self.number as usize - 1);
        let mut stages = unroll(&self.repeat.body, &round);
        let id = round.child(self.repeat.body.len());
        let mut check = TaskRun::new(id.clone(), self.repeat.until.clone(), None);
        check.is_check = true;
        stages.insert(id.clone(), Stage::new(&id, Kind::Until(self), vec![check]));
        stages
    }
}

impl Stage {
    fn new(id: &StepId, kind: Kind, tasks: Vec<TaskRun>) -> Stage {
        let (waiting, open, broken) = ((0..tasks.len()).collect(), BTreeSet::new(), BTreeSet::new());
        Stage { id: id.clone(), kind, fault: None, base: None, tasks, waiting, open, broken }
    }

    pub fn tasks(&self) -> &[TaskRun] {
        &self.tasks
    }

    /// Tasks that have not begun, in order.
    pub fn waiting(&self) -> impl Iterator<Item = &TaskRun> {
        self.waiting.iter().map(|&index| &self.tasks[index])
    }

    /// Tasks that have begun, and have not both ended and been tidied up.
    pub fn open(&self) -> impl ExactSizeIterator<Item = &TaskRun> {
        self.open.iter().map(|&index| &self.tasks[index])
    }

    pub fn group(&self) -> Option<&Group> {
        match &self.kind {
            Kind::Group { group, .. } => Some(group),
            Kind::Single | Kind::Gate { .. } | Kind::Until(_) => None,
        }
    }

    /// The fan-out, if its items are not yet known.
    pub fn unexpanded(&self) -> Option<&Expand> {
        match &self.kind {
            Kind::Group { group, expanded: false } => group.expand.as_ref(),
            Kind::Group { .. } | Kind::Single | Kind::Gate { .. } | Kind::Until(_) => None,
        }
    }

    pub fn expand(&mut self, items: &[Item]) {
        if let Kind::Group { group, expanded: expanded @ false } = &mut self.kind
            && let Some(spec) = group.tasks.first()
        {
            let tasks = items.iter().enumerate();
            self.tasks = tasks
                .map(|(index, item)| TaskRun::new(self.id.child(index), spec.clone(), Some(item.clone())))
                .collect();
            self.waiting = (0..items.len()).collect();
            *expanded = true;
        }
    }

    pub fn update(&mut self, index: usize, change: impl FnOnce(&mut TaskRun)) {
        let Some(task) = self.tasks.get_mut(index) else { return };
        change(task);
        let waiting = matches!(task.phase, Phase::Waiting) && !task.is_untidy();
        let open = !waiting && (!task.has_ended() || task.is_untidy());
        let broken = task.fault().is_some() && !task.spec.options.continue_on_error;
        for (set, member) in [(&mut self.waiting, waiting), (&mut self.open, open), (&mut self.broken, broken)] {
            if member {
                set.insert(index)
            } else {
                set.remove(&index)
            };
        }
    }

    pub fn is_done(&self) -> bool {
        let passable = !matches!(self.kind, Kind::Gate { approved: false, .. }) && self.unexpanded().is_none();
        passable && self.fault.is_none() && self.waiting.is_empty() && self.open.is_empty() && self.broken.is_empty()
    }

    pub fn has_failures(&self) -> bool {
        self.tasks.iter().any(|task| task.fault().is_some())
    }

    /// Why the run fails here, once nothing else in the stage is to be waited for.
    pub fn failure(&self) -> Option<Fault> {
        if let Some(fault) = &self.fault {
            return Some(Fault { error: format!("step {}: {}", self.id, fault.error), ..fault.clone() });
        }
        let first = &self.tasks[*self.broken.first()?];
        let all_ended = || self.waiting.is_empty() && self.open().all(TaskRun::has_ended);
        if !self.group().is_some_and(|group| group.fail_fast) && !all_ended() {
            return None;
        }
        let fault = first.fault()?;
        let error = match self.broken.len() {
            1 => format!("step {}: {}", first.id, fault.error),
            many => format!("{many} of {} tasks failed; step {}: {}", self.tasks.len(), first.id, fault.error),
        };
        Some(Fault { error, ..fault.clone() })
    }

    /// After a loop's check has ended: the next round's stages, if there is to be one.
    pub fn next_round(&mut self) -> BTreeMap<StepId, Stage> {
        let Kind::Until(round) = &self.kind else { return BTreeMap::new() };
        if !self.tasks.iter().any(TaskRun::check_failed) {
            return BTreeMap::new();
        }
        if round.number >= round.limit {
            let error =
                format!("`{}` still fails after {}", round.repeat.until.title(), units::count(round.number, "round"));
            self.fault = Some(Fault::new(Reason::Verify, error));
            return BTreeMap::new();
        }
        Round { number: round.number + 1, ..round.clone() }.unroll()
    }

    /// Gives the unfinished tasks a fresh start, and the `tolerated` failures too if asked.
    /// Returns the new round of a loop that had run out of them.
    pub fn reopen(&mut self, tolerated: bool, model: Option<&str>) -> BTreeMap<StepId, Stage> {
        for index in 0..self.tasks.len() {
            self.update(index, |task| task.reopen(tolerated, model));
        }
        match (self.fault.take(), &mut self.kind) {
            (Some(_), Kind::Until(round)) => {
                round.limit = round.limit.saturating_add(round.repeat.max);
                self.next_round()
            }
            _ => BTreeMap::new(),
        }
    }

    pub fn leave_queue(&mut self, at: Millis) {
        for index in self.open.clone() {
            self.update(index, |task| task.leave_queue(at));
        }
    }
}
