//! What a new plan can take over from an earlier run.
//!
//! The new run is played through with no process. A step is reused if the old run completed one that
//! was defined alike, was given the same input, and followed the very same work. What cannot be reused
//! stays ready, and so holds back all that depends on it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::node::{End, GroupRun, Kind, Node, Progress};
use super::{Engine, TaskRun, Worktree};
use crate::model::fact::{Change, Entry, Fact, Item, Merged, MergedInto, Reuse, ReusedTree};
use crate::model::id::{JobId, Part, StepId};
use crate::model::plan::Plan;
use crate::model::step::{Condition, OnConflict};
use crate::model::task::{AgentCall, Call, Options, Task};
use crate::model::template;

/// Why a step has to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Requested,
    /// It is new, or its definition or its input is.
    Changed,
    Unfinished,
    /// Something that it depends on runs.
    Dependency,
    /// Its worktree would start from other files.
    Checkout,
    /// It shared its worktree with a step that runs.
    Entangled,
    Finally,
    Approval,
}

pub struct Inheritance {
    /// The new run after its `facts`.
    pub engine: Engine,
    pub facts: Vec<Fact>,
    /// The old job that each reused step has its files from.
    pub jobs: BTreeMap<StepId, JobId>,
    obstacles: HashMap<StepId, Obstacle>,
}

impl Inheritance {
    /// `None` if the step is reused.
    pub fn obstacle(&self, step: &StepId) -> Option<Obstacle> {
        if self.engine.graph.get(step).is_some_and(Node::passes) {
            return None;
        }
        let own = step.and_ancestors().find_map(|id| self.obstacles.get(&id).copied());
        Some(own.unwrap_or(if is_final(&self.engine, step) { Obstacle::Finally } else { Obstacle::Dependency }))
    }
}

/// The steps at and within `from` are not reused.
pub fn inherit(old: &Engine, plan: &Arc<Plan>, from: &[StepId]) -> Inheritance {
    let mut known: HashMap<u64, Vec<&Node>> = HashMap::new();
    for node in old.graph.nodes().filter(|node| node.progress != Progress::Waiting && !node.superseded) {
        let keys = [condition_key(old, node), own_key(old, node)];
        keys.into_iter().flatten().for_each(|key| known.entry(key).or_default().push(node));
    }
    let mut barred: HashMap<StepId, Obstacle> = from.iter().map(|step| (step.clone(), Obstacle::Requested)).collect();
    loop {
        let new = Inheritance {
            engine: Engine::new(plan.clone()),
            facts: Vec::new(),
            jobs: BTreeMap::new(),
            obstacles: HashMap::new(),
        };
        let mut trial = Trial { old, known: &known, barred: &barred, taken: HashSet::new(), gates: Vec::new(), new };
        trial.play();
        let (regrets, new) = (trial.regrets(), trial.new);
        if regrets.is_empty() {
            return new;
        }
        barred.extend(regrets);
    }
}

struct Trial<'a> {
    old: &'a Engine,
    known: &'a HashMap<u64, Vec<&'a Node>>,
    barred: &'a HashMap<StepId, Obstacle>,
    /// The old steps and conditions that have been matched.
    taken: HashSet<StepId>,
    gates: Vec<StepId>,
    new: Inheritance,
}

impl<'a> Trial<'a> {
    fn play(&mut self) {
        loop {
            // Saved work goes into a tree in its old order, so a step may only have been too early.
            let is_open =
                |id: &StepId| self.new.obstacles.get(id).is_none_or(|obstacle| *obstacle == Obstacle::Entangled);
            let ready: Vec<StepId> =
                self.new.engine.ready(true).iter().map(|node| node.id.clone()).filter(is_open).collect();
            let before = self.new.facts.len();
            for id in ready.into_iter().filter(|id| *id != StepId::RUN) {
                match self.take_over(&id) {
                    Ok(fact) => {
                        self.new.obstacles.remove(&id);
                        self.new.engine.apply(Entry { at: self.new.engine.plan.submitted_at(), fact: fact.clone() });
                        self.new.facts.push(fact);
                    }
                    Err(obstacle) => _ = self.new.obstacles.insert(id, obstacle),
                }
            }
            if self.new.facts.len() == before {
                return;
            }
        }
    }

    fn take_over(&mut self, id: &StepId) -> Result<Fact, Obstacle> {
        let engine = &self.new.engine;
        if let Some(obstacle) = id.and_ancestors().find_map(|id| self.barred.get(&id)) {
            return Err(*obstacle);
        }
        if is_final(engine, id) {
            return Err(Obstacle::Finally);
        }
        let node = engine.graph.node(id);
        let (old, fact) = if node.progress == Progress::Deciding { self.condition(node)? } else { self.step(node)? };
        match &fact {
            Fact::Reused(reuse) => {
                let job = self
                    .old
                    .task(&old)
                    .and_then(TaskRun::last_attempt)
                    .map(|(job, _)| (reuse.step.clone(), job.clone()));
                self.new.jobs.extend(job);
            }
            Fact::Approved { step } => self.gates.push(step.clone()),
            _ => {}
        }
        // A group is matched for its items, and then again for its merge.
        self.taken.extend((!matches!(fact, Fact::Expanded { .. })).then_some(old));
        Ok(fact)
    }

    /// The old node with this key whose `part` is free and that `is_done`: one of the same name or place, if it can be.
    fn find(
        &self,
        node: &Node,
        key: Option<u64>,
        part: fn(&StepId) -> StepId,
        is_done: impl Fn(&Node) -> bool,
    ) -> Result<&'a Node, Obstacle> {
        let alike = key.and_then(|key| self.known.get(&key)).ok_or(Obstacle::Changed)?;
        let is_free = |old: &&Node| !self.taken.contains(&part(&old.id));
        let in_place = alike.binary_search_by(|old| old.id.cmp(&node.id)).ok().map(|index| alike[index]);
        let named = node.spec.name().and_then(|name| alike.iter().copied().find(|old| old.spec.name() == Some(name)));
        let mut free = named.into_iter().chain(in_place).chain(alike.iter().copied()).filter(is_free);
        let old = free.next().ok_or(Obstacle::Changed)?;
        if is_done(old) { Ok(old) } else { Err(Obstacle::Unfinished) }
    }

    fn condition(&self, node: &Node) -> Result<(StepId, Fact), Obstacle> {
        let is_current = |old: &Node| old.decided.is_some_and(|(_, at)| at >= old.before.revision);
        let old = self.find(node, condition_key(&self.new.engine, node), StepId::condition, is_current)?;
        let fact = match node.check.as_deref().zip(old.check.as_deref()) {
            Some((check, done)) => self.task(check, done)?,
            None => Fact::Decided { step: node.id.clone(), holds: old.decided.is_some_and(|(holds, _)| holds) },
        };
        Ok((old.id.condition(), fact))
    }

    fn step(&self, node: &Node) -> Result<(StepId, Fact), Obstacle> {
        let find =
            |is_done: fn(&Node) -> bool| self.find(node, own_key(&self.new.engine, node), StepId::clone, is_done);
        let step = node.id.clone();
        let (old, fact) = match &node.kind {
            Kind::Task(task) => {
                let old = find(|old| old.task().is_some_and(TaskRun::is_complete) && !old.is_stale())?;
                (old, self.task(task, old.task().ok_or(Obstacle::Changed)?)?)
            }
            Kind::Gate { .. } => {
                let old =
                    find(|old| matches!(old.kind, Kind::Gate { approved: true })).map_err(|_| Obstacle::Approval)?;
                (old, Fact::Approved { step })
            }
            Kind::Group(group) if group.members.is_none() => {
                let old = find(|old| old.group().is_some_and(|group| group.members.is_some()))?;
                let members = old.group().map_or(0..0, GroupRun::members).map(|index| self.old.graph.child(old, index));
                let items: Vec<Item> = members.filter_map(|member| member.place.item.as_deref().cloned()).collect();
                (old, Fact::Expanded { stage: step, items })
            }
            Kind::Group(group) => {
                let lineage = self.new.engine.graph.past_of_members(node).lineage;
                let alike = own_key(&self.new.engine, node).and_then(|key| self.known.get(&key)).into_iter().flatten();
                let is_same = |old: &&Node| {
                    old.end() == Some(&End::Complete) && old.group().is_some_and(|old| old.lineage == lineage)
                };
                let old = alike.copied().find(is_same).ok_or(Obstacle::Unfinished)?;
                (old, self.merge(node, group, old)?)
            }
            Kind::List(_) | Kind::Loop(_) => return Err(Obstacle::Changed),
        };
        Ok((old.id.clone(), fact))
    }

    fn task(&self, task: &TaskRun, old: &TaskRun) -> Result<Fact, Obstacle> {
        let mut verdict = old.last_attempt().ok_or(Obstacle::Unfinished)?.1.clone();
        verdict.swept = 0;
        if let Some(activity) = &mut verdict.agent {
            activity.usage = Default::default();
            activity.turns = 0;
        }
        let tree = task.tree().zip(old.tree()).map(|(new, was)| {
            let (tree, changes) = self.saved(&new, &was, &old.id)?;
            Ok(ReusedTree { origin: tree.origin.clone(), changes, setup_edits: tree.setup_edits.clone() })
        });
        let from = self.old.plan.run_id.clone();
        let origin = old.reused.as_deref().map_or_else(|| (from.clone(), old.id.clone()), |(_, origin)| origin.clone());
        Ok(Fact::Reused(Box::new(Reuse { step: task.id.clone(), from, origin, verdict, tree: tree.transpose()? })))
    }

    fn merge(&self, node: &Node, group: &GroupRun, old: &Node) -> Result<Fact, Obstacle> {
        let (merge, was) = group.spec.merge.as_ref().zip(old.group()).ok_or(Obstacle::Changed)?;
        let (step, members) =
            (node.id.clone(), self.new.engine.graph.unmerged(node).map(|member| member.id.clone()).collect());
        if was.spec.merge.as_ref().is_none_or(|was| was.into_tree != merge.into_tree) {
            return Err(Obstacle::Changed);
        }
        match (&was.left_out, &merge.on_conflict) {
            (Some(files), OnConflict::LeaveOut) => Ok(Fact::LeftOut { step, members, files: files.clone() }),
            (Some(_), OnConflict::Fail | OnConflict::Resolve(_)) => Err(Obstacle::Changed),
            (None, _) if merge.into_tree => {
                let (tree, changes) = self.saved(&node.place.tree, &old.place.tree, &old.id)?;
                let into = MergedInto { tree: node.place.tree.clone(), origin: tree.origin.clone(), changes };
                Ok(Fact::Merged(Merged { step, members, into: Some(into) }))
            }
            (None, _) => Ok(Fact::Merged(Merged { step, members, into: None })),
        }
    }

    /// The old tree `was`, and what `step` added to it, if the tree `new` holds just what it did before that.
    fn saved(&self, new: &StepId, was: &StepId, step: &StepId) -> Result<(&'a Worktree, Vec<Change>), Obstacle> {
        let tree = self.old.tree(was).filter(|tree| tree.doubt.is_none()).ok_or(Obstacle::Unfinished)?;
        let base = |engine: &Engine| engine.plan.worktrees.as_ref().map(|trees| trees.base.clone());
        if base(self.old).as_ref() == Some(&tree.origin) && base(self.old) != base(&self.new.engine) {
            return Err(Obstacle::Checkout);
        }
        let held = self.new.engine.tree(new).map_or(0, |tree| tree.changes.len());
        let count = tree.changes.iter().filter(|(by, _)| by == step).count();
        let next = tree.changes.iter().skip(held).take(count).filter(|(by, _)| by == step);
        let changes: Vec<Change> = next.map(|(_, change)| change.clone()).collect();
        if changes.len() == count { Ok((tree, changes)) } else { Err(Obstacle::Entangled) }
    }

    /// What was taken over, and turns out to rest on something that was not.
    fn regrets(&self) -> Vec<(StepId, Obstacle)> {
        let graph = &self.new.engine.graph;
        // An approval was given for the steps that then followed it.
        let leads_to_new_work = |gate: &&StepId| {
            let gate = graph.node(gate);
            let mut next =
                gate.dependants.iter().filter_map(|&index| Some(graph.child(graph.parent(gate)?, index as usize)));
            gate.dependants.is_empty() || next.any(|step| !step.passes())
        };
        let gates = self.gates.iter().filter(leads_to_new_work).map(|gate| (gate.clone(), Obstacle::Approval));

        // What one step saved may hold half of the work of another that ran beside it.
        let overlapped =
            self.old.tasks().filter(|task| task.overlapped && task.jobs().any(|(job, _)| job.part == Part::Work));
        let spoiled: BTreeSet<StepId> =
            overlapped.filter(|task| !self.taken.contains(&task.id)).filter_map(TaskRun::tree).collect();
        let is_spoiled = |job: &JobId| {
            let task = self
                .old
                .task(&job.step)
                .filter(|task| task.overlapped && task.changes.iter().flatten().next().is_some());
            task.and_then(TaskRun::tree).is_some_and(|tree| spoiled.contains(&tree))
        };
        let entangled = self.new.jobs.iter().filter(|(_, job)| is_spoiled(job));
        gates
            .chain(entangled.map(|(step, _)| (step.conditioned().unwrap_or(step.clone()), Obstacle::Entangled)))
            .collect()
    }
}

/// Whether a step is in the run's own `finally`, which belongs to one ending.
fn is_final(engine: &Engine, step: &StepId) -> bool {
    let top = step.and_ancestors().filter_map(|id| id.split()).find(|(parent, _)| *parent == StepId::RUN);
    top.is_some_and(|(_, index)| index >= engine.plan.work.chain.len())
}

fn hash(what: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}

fn items_key(engine: &Engine, step: &StepId) -> String {
    json!(engine.items(step).iter().map(|(_, item)| &item.value).collect::<Vec<_>>()).to_string()
}

fn condition_key(engine: &Engine, node: &Node) -> Option<u64> {
    let own = match node.spec.condition.as_deref()? {
        Condition::Command(_) => task_key(engine, node.check.as_deref()?),
        Condition::Expression(expression) => {
            let names: Vec<_> = expression
                .outputs
                .iter()
                .chain(&expression.steps)
                .map(|name| engine.name_key(name, &node.id))
                .collect();
            let inputs: Vec<_> = expression.inputs.iter().map(|name| engine.input_key(name, &node.id)).collect();
            hash((&expression.text, names, inputs, items_key(engine, &node.id)))
        }
    };
    Some(hash(("if", node.before.lineage, own)))
}

fn own_key(engine: &Engine, node: &Node) -> Option<u64> {
    let own = match &node.kind {
        Kind::Task(task) => task_key(engine, task),
        Kind::Gate { .. } => hash(("approve", node.spec.title())),
        Kind::Group(group) => {
            let expand = group.spec.expand.as_ref();
            let list = expand
                .map(|it| (engine.name_key(&it.output, &node.id), &it.path, &it.key, it.max_items, it.fail_on_empty));
            hash(("group", list))
        }
        Kind::List(_) | Kind::Loop(_) => return None,
    };
    Some(hash((node.before.lineage, own)))
}

/// All that bears on what a task does. Its name, its limits and its place in a queue do not.
fn task_key(engine: &Engine, task: &TaskRun) -> u64 {
    let (Task { call, input, options }, plan) = (&*task.spec, &engine.plan);
    let mut templates: Vec<&String> = [input].into_iter().chain(options.env.values()).chain(&options.output).collect();
    let call = match call {
        Call::Shell(script) => json!({"shell": script}),
        Call::Argv(words) => {
            templates.extend(words);
            json!({"words": words.len()})
        }
        Call::Pinned { runtime, argv } => {
            json!({"argv": argv, "program": plan.runtimes.get(runtime).map(|it| &it.pin.program.sha256)})
        }
        Call::Agent(agent) => {
            templates.extend(&agent.reads);
            let prompt = agent.system_prompt.and_then(|index| plan.work.prompts.get(index));
            let agent =
                AgentCall { system_prompt: None, fallback_models: Vec::new(), provider: None, ..(**agent).clone() };
            json!({"agent": agent, "prompt": prompt})
        }
    };
    let Options { cwd, env, verify, output_schema, file_only, tree, keep_processes, .. } = options;
    let setup = tree.and(plan.worktrees.as_ref()).map(|trees| &trees.setup);
    let dir = cwd.as_ref().unwrap_or(&plan.work.cwd);
    let definition = json!([
        call,
        dir,
        env.keys().collect::<Vec<_>>(),
        verify,
        output_schema,
        file_only,
        tree,
        setup,
        keep_processes
    ]);
    let definition = definition.to_string();

    // A command may run a script that reads any input from its variable. An agent is not told of those.
    let may_read = |name: &&str| task.spec.agent().is_none() || definition.contains(&template::input_variable(name));
    let inputs = engine.inputs(&task.id).into_keys().filter(may_read);
    let inputs: Vec<_> = inputs.map(|name| (name, engine.input_key(name, &task.id))).collect();
    let templates: Vec<u64> = templates.iter().map(|template| engine.key_of(template, &task.id)).collect();
    hash((definition, templates, inputs, items_key(engine, &task.id), task.is_check))
}
