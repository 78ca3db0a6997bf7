//! A run's nodes, and how the plan becomes them. Fan-outs, loops, conflicts and each further
//! `finally` add nodes as the run goes on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::node::{GroupRun, Kind, List, Loop, Node, Place, Progress};
use super::task::TaskRun;
use crate::model::fact::{Conflict, Item};
use crate::model::id::{RunId, StepId};
use crate::model::plan::Plan;
use crate::model::step::{self, Block, CONFLICTS, Group, Repeat, Step};
use crate::model::task::{AgentCall, Call, Task};

#[derive(Clone, Debug)]
pub struct Graph {
    pub run: RunId,
    nodes: BTreeMap<StepId, Box<Node>>,
    /// How many facts there have been.
    pub revision: u64,
    /// How many tasks and gates there are.
    pub steps: u64,
    /// The gates that wait for approval.
    pub gates: BTreeSet<StepId>,
    /// The run is being failed from outside its steps.
    pub aborted: bool,
    /// What `resume --runtime` has made of the plan's agent calls, by their digests.
    pub switched: BTreeMap<String, AgentCall>,
    /// What the last fact has yet to bring about.
    pub(super) events: VecDeque<Event>,
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    /// Something about this node has changed.
    Changed(StepId),
    /// This node has ended, and the one around it does not know yet.
    Ended(StepId),
}

impl Graph {
    pub fn new(plan: &Plan) -> Graph {
        let mut graph = Graph {
            run: plan.run_id.clone(),
            nodes: BTreeMap::new(),
            revision: 0,
            steps: 0,
            gates: BTreeSet::new(),
            aborted: false,
            switched: BTreeMap::new(),
            events: VecDeque::new(),
        };
        let root =
            Block { steps: plan.workflow.chain.clone(), finally: plan.workflow.finally.clone(), ..Block::default() };
        graph.add(StepId::RUN, step::Node::Block(root.into()).into(), Place::default());
        graph
    }

    pub fn get(&self, id: &StepId) -> Option<&Node> {
        self.nodes.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &StepId) -> Option<&mut Node> {
        self.nodes.get_mut(id).map(Box::as_mut)
    }

    /// Only for an id that the graph itself has given.
    pub fn node(&self, id: &StepId) -> &Node {
        &self.nodes[id]
    }

    pub(super) fn node_mut(&mut self, id: &StepId) -> &mut Node {
        self.get_mut(id).expect("the graph names only its own nodes")
    }

    pub fn root(&self) -> &Node {
        self.node(&StepId::RUN)
    }

    pub fn child(&self, node: &Node, index: usize) -> &Node {
        self.node(&node.id.child(index))
    }

    pub fn parent(&self, node: &Node) -> Option<&Node> {
        self.get(&node.id.parent()?)
    }

    /// The node at `id` and then each one around it. A condition stands where its step does.
    pub fn upwards(&self, id: &StepId) -> impl Iterator<Item = &Node> + use<'_> {
        id.and_ancestors().filter_map(|id| self.get(&id))
    }

    /// Each node before those in it.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &Node> {
        self.nodes.values().map(Box::as_ref)
    }

    pub fn within<'a>(&'a self, id: &'a StepId) -> impl Iterator<Item = &'a Node> {
        self.nodes.range(id..).map(|(_, node)| node.as_ref()).take_while(move |node| node.id.is_within(id))
    }

    pub fn task(&self, id: &StepId) -> Option<&TaskRun> {
        match id.conditioned() {
            Some(step) => self.get(&step)?.check.as_deref(),
            None => self.get(id)?.task(),
        }
    }

    pub fn task_mut(&mut self, id: &StepId) -> Option<&mut TaskRun> {
        match id.conditioned() {
            Some(step) => self.get_mut(&step)?.check.as_deref_mut(),
            None => match &mut self.get_mut(id)?.kind {
                Kind::Task(task) => Some(task),
                Kind::Gate { .. } | Kind::List(_) | Kind::Group(_) | Kind::Loop(_) => None,
            },
        }
    }

    pub(super) fn add(&mut self, id: StepId, spec: Step, place: Place) {
        let task =
            |id: StepId, task: &Arc<Task>| Box::new(TaskRun::new(id, task.clone(), place.item.clone(), &place.tree));
        let mut check = spec.condition_task().map(|command| task(id.condition(), command));
        if let Some(check) = &mut check {
            check.is_check = true;
        }
        let kind = match &spec.node {
            step::Node::Task(spec) => {
                let mut task = task(id.clone(), spec);
                switched(&self.switched, spec).into_iter().for_each(|spec| task.switch(spec));
                Kind::Task(task)
            }
            step::Node::Approve(_) | step::Node::Ask(_) => Kind::Gate { approved: false },
            step::Node::Block(block) => Kind::List(Box::new(list(block))),
            step::Node::Group(group) => Kind::Group(Box::new(group_run(group))),
            step::Node::Repeat(repeat) => {
                Kind::Loop(Loop { round: round(repeat).into(), rounds: 0, current: 0, limit: repeat.max as usize })
            }
        };
        let node = Node {
            id: id.clone(),
            spec: spec.clone(),
            kind,
            place: place.clone(),
            progress: Progress::Waiting,
            needs: Arc::default(),
            dependants: Vec::new(),
            unmet: 0,
            children: Default::default(),
            check,
            decided: None,
            skip: false,
            brake: Default::default(),
            reply: None,
            fault: None,
            base: None,
            holds_tree: false,
            was_offered: false,
            touched: 0,
            before: Default::default(),
            after: Default::default(),
            superseded: false,
        };
        self.nodes.insert(id.clone(), Box::new(node));

        match &spec.node {
            step::Node::Task(_) | step::Node::Approve(_) | step::Node::Ask(_) => self.steps += 1,
            step::Node::Block(block) => {
                self.add_list(&id, &block.steps, 0, false);
                self.add_list(&id, &block.finally, block.steps.len(), true);
            }
            step::Node::Group(group) if group.expand.is_some() => {}
            step::Node::Group(group) => {
                let copies = group.members.iter().flat_map(|member| (0..member.copies()).map(move |_| member));
                self.add_members(&id, copies.map(|member| (member.clone(), place.clone())).collect());
            }
            step::Node::Repeat(_) => self.add_round(&id),
        }
    }

    /// Adds `steps` to a list from the index `start`, with the edges between them.
    fn add_list(&mut self, list: &StepId, steps: &[Step], start: usize, is_finally: bool) {
        let owner = self.node(list);
        let mut place = owner.place.clone();
        place.in_finally |= is_finally;
        if owner.spec.has_own_tree() {
            place.tree = list.clone();
        }
        for (index, step) in steps.iter().enumerate() {
            self.add(list.child(start + index), step.clone(), place.clone());
        }
        for (index, step) in steps.iter().enumerate() {
            let mut needs = step.needs_at(index);
            // A plan that was edited by hand may name anything.
            if start > 0 || needs.iter().any(|&need| need as usize >= steps.len()) {
                needs = needs
                    .iter()
                    .filter(|&&need| (need as usize) < steps.len())
                    .map(|need| need + start as u32)
                    .collect();
            }
            for &need in needs.iter() {
                self.node_mut(&list.child(need as usize)).dependants.push((start + index) as u32);
            }
            self.node_mut(&list.child(start + index)).needs = needs;
        }
    }

    fn add_members(&mut self, id: &StepId, members: Vec<(Step, Place)>) {
        if let Kind::Group(group) = &mut self.node_mut(id).kind {
            group.members = Some(members.len());
        }
        for (index, (member, place)) in members.into_iter().enumerate() {
            self.add(id.child(index), member, place);
        }
    }

    /// Gives a fan-out its items. Returns whether it was waiting for them.
    pub fn expand(&mut self, id: &StepId, items: Vec<Item>) -> bool {
        let Some(node) = self.get(id) else { return false };
        let Some(member) =
            node.group().filter(|group| group.members.is_none()).and_then(|group| group.spec.members.first())
        else {
            return false;
        };
        let members =
            items.into_iter().map(|item| (member.clone(), Place { item: Some(item.into()), ..node.place.clone() }));
        self.add_members(id, members.collect());
        true
    }

    pub(super) fn add_round(&mut self, id: &StepId) {
        let node = self.node_mut(id);
        let Kind::Loop(repeat) = &mut node.kind else { return };
        let (round, block, place) = (id.child(repeat.rounds), repeat.round.clone(), node.place.clone());
        repeat.rounds += 1;
        let check = round.child(block.steps.len() - 1);
        self.add(round, step::Node::Block(block).into(), place);
        if let Some(check) = self.task_mut(&check) {
            check.is_check = true;
        }
    }

    /// Adds the agent that is to settle a conflict, in a tree that starts from it.
    pub fn add_resolver(&mut self, conflict: Conflict) {
        let Some(node) = self.get_mut(&conflict.step) else { return };
        let id = node.id.child(node.child_count());
        let Kind::Group(group) = &mut node.kind else { return };
        let Some(task) = group.spec.resolver().cloned() else { return };
        let files = Item { key: CONFLICTS.into(), value: Value::String(conflict.files.join("\n")) };
        let (place, base) = (Place { item: Some(files.into()), ..node.place.clone() }, conflict.commit.clone());
        group.added += 1;
        group.conflict = Some(conflict);
        self.add(id.clone(), step::Node::Task(task).into(), place);
        self.node_mut(&id).base = Some(base);
    }

    /// Adds a step below one of a landing's. It is ready at once.
    pub(super) fn add_helper(&mut self, id: StepId, spec: Step) {
        self.add(id.clone(), spec, Place { is_helper: true, ..Place::default() });
        self.activate(&id, Default::default(), Default::default());
        self.begin(&id);
    }

    /// Gives a list a `finally` that has not run, in place of the one that has.
    pub(super) fn renew_finally(&mut self, id: &StepId) {
        let Kind::List(list) = &mut self.node_mut(id).kind else { return };
        let (block, used) = (list.block.clone(), list.finally.clone());
        list.finally = used.end..used.end + used.len();
        list.outcome = None;
        for node in self.nodes.range_mut(id.child(used.start)..id.child(used.end)).map(|(_, node)| node) {
            node.superseded = true;
        }
        self.add_list(id, &block.finally, used.end, true);
    }

    /// The children in `range` that no other waits for.
    pub fn last_of<'a>(&'a self, list: &'a Node, range: Range<usize>) -> impl Iterator<Item = &'a Node> {
        range.map(|index| self.child(list, index)).filter(|child| child.dependants.is_empty())
    }
}

/// A task of the plan with the call that it has been given in place of its own, if any.
pub(super) fn switched(calls: &BTreeMap<String, AgentCall>, written: &Task) -> Option<Arc<Task>> {
    let call = calls.get(&written.agent().filter(|_| !calls.is_empty())?.digest())?;
    Some(Arc::new(Task { call: Call::Agent(Box::new(call.clone())), ..written.clone() }))
}

fn list(block: &Arc<Block>) -> List {
    let steps = block.steps.iter().chain(&block.finally).enumerate();
    List {
        names: steps
            .flat_map(|(index, step)| step.names().into_iter().map(move |name| (name.to_owned(), index)))
            .collect(),
        finally: block.steps.len()..block.steps.len() + block.finally.len(),
        block: block.clone(),
        end: None,
        outcome: None,
        entered: 0,
        left: 0,
    }
}

fn group_run(group: &Arc<Group>) -> GroupRun {
    let pools = |member: &Step| -> BTreeSet<Vec<String>> {
        let tasks = member.tasks().into_iter();
        tasks.map(|task| TaskRun::pools_of(task, task.agent().and_then(|agent| agent.model.as_deref()))).collect()
    };
    let first = group.members.first().map(pools).unwrap_or_default();
    GroupRun {
        spec: group.clone(),
        members: None,
        added: 0,
        choice: Default::default(),
        conflict: None,
        left_out: None,
        has_merged: false,
        shares_pools: first.iter().any(|pools| !pools.is_empty())
            && group.members.iter().all(|member| pools(member) == first),
        lineage: 0,
    }
}

/// A loop's steps, and its check, which waits for all of them.
fn round(repeat: &Repeat) -> Block {
    let Some(until) = &repeat.until else { return Block { steps: repeat.body.clone(), ..Block::default() } };
    let mut last: BTreeSet<u32> = (0..repeat.body.len() as u32).collect();
    for (index, step) in repeat.body.iter().enumerate() {
        step.needs_at(index).iter().for_each(|need| _ = last.remove(need));
    }
    let is_line = last.len() <= 1 && last.last().is_none_or(|&only| only as usize + 1 == repeat.body.len());
    let needs = (!is_line).then(|| last.into_iter().collect());
    let check = Step { needs, ..step::Node::Task(until.clone()).into() };
    Block { steps: repeat.body.iter().cloned().chain([check]).collect(), ..Block::default() }
}
