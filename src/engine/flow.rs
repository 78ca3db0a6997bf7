//! How readiness, ends and brakes travel through the graph.
//!
//! A fact changes one node. What follows is worked out through a queue of events, each of which looks
//! at one node and its neighbours. So the work for a fact is what it brings about, whatever the plan's size.

use std::sync::Arc;

use super::graph::{Event, Graph};
use super::node::{Brake, Children, End, Kind, Node, Past, Progress};
use super::task::TaskRun;
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason, State};
use crate::model::units;

impl Graph {
    pub fn start(&mut self) {
        self.activate(&StepId::RUN, Past::default(), Brake::Off);
    }

    /// Works out all that follows from the changes so far.
    pub fn settle(&mut self) {
        while let Some(event) = self.events.pop_front() {
            match event {
                Event::Changed(id) => {
                    let end = match self.node(&id).progress {
                        Progress::Deciding => self.decide(&id),
                        Progress::Active => self.advance(&id),
                        Progress::Waiting | Progress::Ended(_) => None,
                    };
                    if let Some(end) = end {
                        self.finish(&id, end);
                    }
                }
                Event::Ended(id) => self.pass_on(&id),
            }
        }
    }

    /// Has the node at `id`, or the one whose condition that is, looked at again.
    pub fn changed(&mut self, id: &StepId) {
        let id = id.conditioned().unwrap_or_else(|| id.clone());
        if self.get(&id).is_some() {
            self.events.push_back(Event::Changed(id));
        }
    }

    /// Notes that the present fact is about the work at `id`. A step is not entered by asking its condition.
    pub fn touch(&mut self, id: &StepId) {
        self.changed(id);
        let revision = self.revision;
        let mut from = id.conditioned().and_then(|step| step.split());
        if let Some(node) = self.get_mut(id) {
            node.touched = revision;
            from = id.split();
        }
        while let Some((id, index)) = from {
            let Some(node) = self.get_mut(&id) else { return };
            node.touched = revision;
            if let Kind::List(list) = &mut node.kind
                && list.steps().contains(&index)
            {
                list.entered = revision;
            }
            from = id.split();
        }
    }

    /// Counts the node at `id`, and those around it, against their parents' concurrency.
    pub fn begin(&mut self, id: &StepId) {
        for (parent, index) in id.and_ancestors().filter_map(|id| id.split()) {
            if let Some(Node { children, .. }) = self.get_mut(&parent)
                && children.ready.remove(&index)
            {
                children.begun.insert(index);
            }
        }
    }

    /// Its needs have ended. One that had ended before a resume only passes that on again.
    pub(super) fn activate(&mut self, id: &StepId, before: Past, brake: Brake) {
        if let Some((parent, index)) = id.split() {
            self.node_mut(&parent).children.ready.insert(index);
        }
        let node = self.node_mut(id);
        if node.end().is_some() {
            return self.events.push_back(Event::Ended(id.clone()));
        }
        node.progress = Progress::Deciding;
        node.before = before;
        node.brake = brake;
        if node.task().into_iter().chain(node.check.as_deref()).any(TaskRun::is_under_way) {
            self.begin(id);
        }
        self.changed(id);
    }

    pub fn brake(&mut self, id: &StepId, brake: Brake) {
        let node = self.node_mut(id);
        if node.brake >= brake || !matches!(node.progress, Progress::Deciding | Progress::Active) {
            return;
        }
        node.brake = brake;
        let in_finally = node.list().is_some_and(|list| list.end.is_some());
        if brake == Brake::Final || !in_finally {
            let children: Vec<usize> = node.children.ready.iter().chain(&node.children.begun).copied().collect();
            children.into_iter().for_each(|index| self.brake(&id.child(index), brake));
        }
        self.changed(id);
    }

    fn decide(&mut self, id: &StepId) -> Option<End> {
        let revision = self.revision;
        let node = self.node_mut(id);
        if node.skip && node.touched == 0 {
            return Some(End::Skipped);
        } else if node.skip {
            // What was entered in it still has its `finally` to run.
            node.brake = node.brake.max(Brake::Hard);
        } else if node.spec.condition.is_some() {
            // A step that was skipped has done nothing, so it is asked again once what it rested on has changed.
            if node.decided.take_if(|(holds, at)| !*holds && *at < node.before.revision).is_some() {
                node.check.iter_mut().for_each(|check| check.restart());
            }
            if let Some(check) = node.check.as_ref().filter(|_| node.decided.is_none()) {
                if check.running().is_some() || check.unsaved {
                    return None;
                }
                match check.answer() {
                    Some(Ok(holds)) => node.decided = Some((holds, revision)),
                    Some(Err(fault)) => node.fault = Some(fault),
                    None => {}
                }
            }
            match node.decided {
                Some((true, _)) => {}
                Some((false, _)) => return Some(End::Skipped),
                None => return own_end(node),
            }
        }
        self.open(id);
        None
    }

    fn open(&mut self, id: &StepId) {
        let node = self.node_mut(id);
        node.progress = Progress::Active;
        node.children = Children::default();
        let (before, brake) = (node.before, node.brake);
        match &mut node.kind {
            Kind::Task(_) | Kind::Gate { .. } => {}
            Kind::List(list) => {
                list.end = None;
                let steps = list.steps();
                self.open_steps(id, steps, before, brake);
            }
            Kind::Group(_) => self.open_members(id),
            Kind::Loop(repeat) => {
                repeat.current = 0;
                self.activate(&id.child(0), before, brake);
            }
        }
        self.changed(id);
    }

    fn open_steps(&mut self, list: &StepId, steps: std::ops::Range<usize>, before: Past, brake: Brake) {
        for id in steps.map(|index| list.child(index)) {
            let step = self.node_mut(&id);
            step.unmet = step.needs.len();
            if step.unmet == 0 {
                self.activate(&id, before, brake);
            }
        }
    }

    /// All are ready at once. How many of them may begin is decided later.
    pub fn open_members(&mut self, id: &StepId) {
        let node = self.node(id);
        if let Some(group) = node.group().filter(|_| node.progress == Progress::Active) {
            let (before, brake) = (node.before, node.brake);
            group.members().for_each(|index| self.activate(&id.child(index), before, brake));
        }
    }

    /// Moves an active node on as far as it can go by itself, and says if that is its end.
    fn advance(&mut self, id: &StepId) -> Option<End> {
        let node = self.node(id);
        if node.children.is_busy() {
            return None;
        }
        if let Some(stranded) = self.stranded(node) {
            let (before, brake) = (node.before, node.brake.max(Brake::Hard));
            // With a need unmet, its end is passed on to no other.
            self.node_mut(&stranded).unmet += 1;
            self.activate(&stranded, before, brake);
            return None;
        }
        let end = match &node.kind {
            Kind::Task(task) if task.is_in_review() => self.advance_review(id),
            Kind::Task(task) => task_end(node, task),
            Kind::Gate { approved: true } => Some(End::Complete),
            Kind::Gate { approved: false } if node.fault.is_some() => own_end(node),
            Kind::Gate { approved: false } if node.brake == Brake::Off => {
                self.gates.insert(id.clone());
                None
            }
            Kind::Gate { approved: false } => Some(End::Stopped),
            Kind::List(_) => self.advance_list(id),
            Kind::Group(group) if group.spec.best_of.is_some() => self.advance_best_of(id),
            Kind::Group(_) => self.advance_group(id),
            Kind::Loop(_) => self.advance_loop(id),
        };
        end.filter(|_| !self.node(id).holds_tree)
    }

    /// A child that owes a `finally`, and that the run will not come back to: a resume went back to an
    /// earlier one, which has not passed.
    fn stranded(&self, node: &Node) -> Option<StepId> {
        let children = match &node.kind {
            _ if node.children.end() == End::Complete => return None,
            Kind::List(list) if list.end.is_none() => list.steps(),
            Kind::Loop(repeat) => 0..repeat.rounds,
            Kind::List(_) | Kind::Task(_) | Kind::Gate { .. } | Kind::Group(_) => return None,
        };
        let owes = |node: &Node| {
            !node.superseded
                && node.list().is_some_and(|list| {
                    !list.finally.is_empty() && (list.entered > list.left || self.is_part_way(node))
                })
        };
        let mut waiting =
            children.map(|index| self.child(node, index)).filter(|child| child.progress == Progress::Waiting);
        waiting.find(|child| self.within(&child.id).any(owes)).map(|child| child.id.clone())
    }

    /// Whether a list's `finally` was started, and has steps left.
    fn is_part_way(&self, node: &Node) -> bool {
        let is_left = |index| {
            let step = self.child(node, index);
            step.end().is_none() && !step.task().is_some_and(TaskRun::has_ended)
        };
        node.list().is_some_and(|list| list.outcome.is_some() && list.finally.clone().any(is_left))
    }

    fn advance_list(&mut self, id: &StepId) -> Option<End> {
        let node = self.node_mut(id);
        let ended = node.children.end();
        let Kind::List(list) = &mut node.kind else { return None };
        match &list.end {
            None => {
                list.end = Some(ended.clone());
                (!self.open_finally(id, &ended)).then_some(ended)
            }
            // A `finally` can fail what was complete, and undo nothing.
            Some(End::Complete) => Some(ended),
            Some(end) => Some(end.clone()),
        }
    }

    /// Starts the `finally` of a list whose steps have ended, or goes on with it. Returns whether there is one to run.
    fn open_finally(&mut self, id: &StepId, end: &End) -> bool {
        let outcome = match end {
            End::Complete | End::Skipped => State::Complete,
            End::Failed(_) => State::Failed,
            End::Stopped if self.aborted => State::Failed,
            End::Stopped => State::Cancelled,
        };
        let Some(list) = self.node(id).list().filter(|list| !list.finally.is_empty()) else { return false };
        // A resume can turn a failure into a success with no step running, as by a skip.
        let is_turned = list.outcome.is_none() && list.left > 0 && outcome == State::Complete;
        let is_new_ending = list.entered > list.left || is_turned;
        if !is_new_ending && list.outcome != Some(outcome) {
            return false;
        }
        if is_new_ending && list.outcome.is_some() {
            self.renew_finally(id);
        }
        let (revision, before) = (self.revision, self.past_of_steps(self.node(id)));
        let node = self.node_mut(id);
        let Kind::List(list) = &mut node.kind else { return false };
        if is_new_ending {
            list.left = revision;
            list.outcome = Some(outcome);
        }
        node.children = Children::default();
        let (steps, brake) = (list.finally.clone(), finally_brake(node.brake));
        self.open_steps(id, steps, before.then(outcome as u8), brake);
        true
    }

    fn advance_group(&mut self, id: &StepId) -> Option<End> {
        let node = self.node(id);
        let (group, children) = (node.group()?, &node.children);
        let Some(members) = group.members else { return own_end(node) };
        match &children.failure {
            Some((index, fault)) if *index >= members => {
                let error = format!("the conflict of step {id} is not settled; {}", fault.error);
                let reason = if fault.reason == Reason::Lost { Reason::Lost } else { Reason::Conflict };
                return Some(End::Failed(Fault::new(reason, error)));
            }
            Some((_, fault)) if group.spec.fail_fast || children.stopped == 0 => {
                let many = if children.failed > 1 {
                    format!("{} of {members} tasks failed; ", children.failed)
                } else {
                    String::new()
                };
                return Some(End::Failed(Fault { error: many + &fault.error, ..fault.clone() }));
            }
            Some(_) | None if children.stopped > 0 => return Some(End::Stopped),
            Some(_) | None => {}
        }
        if let Some(resolver) =
            group.resolver().map(|index| self.child(node, index)).filter(|child| child.end().is_none())
        {
            let (resolver, before, brake) = (resolver.id.clone(), self.past_of_members(node), node.brake);
            self.activate(&resolver, before, brake);
            return None;
        }
        if self.unmerged(node).next().is_some() { own_end(node) } else { Some(End::Complete) }
    }

    /// The members whose changes a group has yet to merge.
    pub fn unmerged<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        let members = node.group().filter(|group| group.spec.merge.is_some()).map_or(0..0, |group| group.members());
        let is_due =
            |member: &&Node| member.spec.has_own_tree() && member.end() == Some(&End::Complete) && !member.was_offered;
        members.map(|index| self.child(node, index)).filter(is_due)
    }

    fn advance_loop(&mut self, id: &StepId) -> Option<End> {
        let node = self.node(id);
        let Kind::Loop(repeat) = &node.kind else { return None };
        let round = self.child(node, repeat.current);
        let last = self.child(round, repeat.round.steps.len() - 1);
        let (end, rejection) = (node.children.end(), last.rejection().map(Arc::from));
        if end != End::Complete || rejection.is_none() && !last.task().is_some_and(TaskRun::check_failed) {
            return Some(end);
        }
        let (next, before, brake) = (repeat.current + 1, round.after, node.brake);
        if next >= repeat.limit && rejection.is_none() {
            let error = format!("`{}` still fails after {}", last.spec.title(), units::count(next as u64, "round"));
            let (check, fault) = (last.id.clone(), Fault::new(Reason::Verify, error));
            self.node_mut(id).fault = Some(fault.clone());
            return Some(failed_at(&check, &fault));
        }
        if next == repeat.rounds {
            self.add_round(id);
            rejection.into_iter().for_each(|text| self.send_back(&id.child(next), text));
        }
        if let Kind::Loop(repeat) = &mut self.node_mut(id).kind {
            repeat.current = next;
        }
        self.activate(&id.child(next), before, brake);
        None
    }

    /// Gives a rejection to the agent that a new round starts with.
    fn send_back(&mut self, round: &StepId, text: Arc<str>) {
        let first =
            std::iter::successors(Some(round.clone()), |id| Some(id.child(0)).filter(|id| self.get(id).is_some()));
        if let Some(task) = first.last().and_then(|id| self.task_mut(&id)) {
            task.follows_up = true;
            task.talk.tell(text, false, None);
        }
    }

    fn finish(&mut self, id: &StepId, mut end: End) {
        let node = self.node(id);
        if node.skip && end == End::Stopped {
            end = End::Skipped;
        }
        let members = self.past_of_members(node);
        let after = match &node.kind {
            _ if end == End::Skipped => node.before,
            Kind::Task(task) => match task.reused.as_deref() {
                Some((_, origin)) => node.before.then(origin),
                None => node.before.then((&self.run, id)),
            },
            Kind::Gate { .. } => node.reply.as_ref().map_or(node.before, |reply| node.before.then(reply)),
            Kind::List(list) if list.outcome.is_some() => {
                Past::joined(self.last_of(node, list.finally.clone()).map(|step| step.after)).unwrap_or(node.before)
            }
            Kind::List(_) => self.past_of_steps(node),
            Kind::Group(group) => members.then(group.has_merged),
            Kind::Loop(repeat) => self.child(node, repeat.current).after,
        };
        self.gates.remove(id);
        let node = self.node_mut(id);
        if let Kind::Group(group) = &mut node.kind {
            group.lineage = members.lineage;
        }
        node.after = after.until(node.before.revision).until(node.touched);
        node.progress = Progress::Ended(end);
        self.events.push_back(Event::Ended(id.clone()));
    }

    fn past_of_steps(&self, list: &Node) -> Past {
        let (steps, entered) = list.list().map_or((0..0, 0), |list| (list.steps(), list.entered));
        Past::joined(self.last_of(list, steps).map(|step| step.after)).unwrap_or(list.before).until(entered)
    }

    pub fn past_of_members(&self, group: &Node) -> Past {
        let members = group.group().map_or(0..0, |group| group.members()).map(|index| self.child(group, index));
        members.fold(group.before, |past, member| {
            past.then((member.after.lineage, member.place.item.as_ref().map(|item| &item.key)))
                .until(member.after.revision)
        })
    }

    /// Tells the node around `id`, and the siblings that wait for it, that it has ended.
    fn pass_on(&mut self, id: &StepId) {
        let Some((parent_id, index)) = id.split() else { return };
        let node = self.node(id);
        let (passes, end, dependants) =
            (node.passes(), node.end().cloned(), if node.unmet == 0 { node.dependants.clone() } else { Vec::new() });
        let parent = self.node_mut(&parent_id);
        let in_finally = parent.list().is_some_and(|list| list.finally.contains(&index));
        let is_group = parent.group().is_some();
        let children = &mut parent.children;
        children.ready.remove(&index);
        children.begun.remove(&index);
        match end.filter(|_| !passes) {
            Some(End::Failed(fault)) => {
                children.failed += 1;
                if children.failure.as_ref().is_none_or(|(first, _)| is_group && index < *first) {
                    children.failure = Some((index, fault));
                }
                self.spread_failure(&parent_id, in_finally);
            }
            Some(End::Stopped) => children.stopped += 1,
            Some(End::Complete | End::Skipped) | None => {}
        }

        // Each step of a `finally` runs, whatever became of the others.
        for dependant in
            dependants.into_iter().filter(|_| passes || in_finally).map(|index| parent_id.child(index as usize))
        {
            let node = self.node_mut(&dependant);
            node.unmet -= 1;
            if node.unmet == 0 {
                let (parent, node) = (self.node(&parent_id), self.node(&dependant));
                let before = Past::joined(node.needs.iter().map(|&need| self.child(parent, need as usize).after));
                let brake = if in_finally { finally_brake(parent.brake) } else { parent.brake };
                self.activate(&dependant, before.unwrap_or_default(), brake);
            }
        }
        self.changed(&parent_id);
    }

    /// A child of `id` has failed. Brakes all that is now sure to fail, so that nothing more starts there.
    fn spread_failure(&mut self, id: &StepId, in_finally: bool) {
        match self.node(id).group() {
            Some(group) if group.spec.fail_fast => self.brake(id, Brake::Hard),
            // Its other members still run.
            Some(_) => return,
            None if in_finally => return,
            None => self.brake(id, Brake::Soft),
        }
        if let Some((parent, index)) = id.split().filter(|_| !self.node(id).spec.continues_on_error()) {
            let in_finally = self.node(&parent).list().is_some_and(|list| list.finally.contains(&index));
            self.spread_failure(&parent, in_finally);
        }
    }

    /// Whether the steps of some `finally` are under way.
    pub fn is_in_finally(&self) -> bool {
        self.nodes().any(|node| node.children.is_busy() && node.list().is_some_and(|list| list.end.is_some()))
    }

    /// Gives what is unfinished a fresh start, and with `tolerated` what failed under `continueOnError` too.
    /// Readiness is then worked out again from the top, and passes straight through whatever is finished.
    pub fn reopen(&mut self, id: &StepId, tolerated: bool, model: Option<&str>) {
        if self.node(id).superseded || self.stays_passed(self.node(id), tolerated) {
            return;
        }
        let node = self.node_mut(id);
        node.progress = Progress::Waiting;
        node.unmet = node.needs.len();
        node.children = Children::default();
        let had_fault = node.fault.take().is_some();
        if let Some(check) = node.check.as_mut().filter(|_| node.decided.is_none()) {
            check.restart();
            check.reopen(true, None);
        }
        let mut is_undone = false;
        match &mut node.kind {
            Kind::Task(task) => task.reopen(tolerated, model),
            Kind::Gate { .. } | Kind::Group(_) => {}
            Kind::List(list) => {
                list.end = None;
                is_undone = list.outcome.is_some_and(|outcome| outcome != State::Complete);
            }
            Kind::Loop(repeat) => {
                if let (true, crate::model::step::Node::Repeat(spec)) = (had_fault && node.touched > 0, &node.spec.node)
                {
                    repeat.limit = repeat.limit.saturating_add(spec.max as usize);
                }
            }
        }
        self.gates.remove(id);
        if is_undone {
            self.renew_finally(id);
        }
        (0..self.node(id).child_count()).for_each(|index| self.reopen(&id.child(index), tolerated, model));
    }
}

/// Only a second cancel reaches a `finally`.
fn finally_brake(brake: Brake) -> Brake {
    if brake == Brake::Final { brake } else { Brake::Off }
}

pub(super) fn failed_at(step: &StepId, fault: &Fault) -> End {
    End::Failed(fault.passed_on_from(step))
}

/// The end of a node that waits for something of its own: its condition, its items or its merge.
pub(super) fn own_end(node: &Node) -> Option<End> {
    match &node.fault {
        Some(fault) => Some(failed_at(&node.id, fault)),
        None => (node.brake != Brake::Off).then_some(End::Stopped),
    }
}

/// Whether a task that has not ended is to start no further job.
pub fn is_braked(node: &Node, task: &TaskRun) -> bool {
    match node.brake {
        Brake::Off => false,
        Brake::Soft => task.id != node.id || !task.is_in_flight(),
        Brake::Hard | Brake::Final => true,
    }
}

fn task_end(node: &Node, task: &TaskRun) -> Option<End> {
    if task.running().is_some() || task.unsaved {
        None
    } else if let Some(fault) = task.fault() {
        Some(failed_at(&node.id, fault))
    } else if task.is_complete() {
        Some(End::Complete)
    } else {
        is_braked(node, task).then_some(End::Stopped)
    }
}
