//! What a new plan can take over from an earlier run.
//!
//! The new run is played through with no process. A step is reused if the old run completed one that
//! was defined alike, was given the same input, and followed the very same work. What cannot be reused
//! stays ready, and so holds back all that depends on it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::likeness::{condition_key, own_key};
use super::node::{End, GroupRun, Kind, Loop, Node, Progress};
use super::{Checkout, Engine, TaskRun, Worktree};
use crate::model::Millis;
use crate::model::fact::{Change, Ending, Entry, Fact, Item, Merged, MergedInto, Recheck, Reuse, ReusedTree};
use crate::model::id::{JobId, Part, StepId};
use crate::model::plan::Plan;
use crate::model::step::{self, OnConflict, Repeat};
use crate::model::talk::Reply;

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
    /// A file that it names has changed.
    File,
    /// Its work is taken over, but its `verify` passed on files that have changed.
    Check,
    /// Its `{diff}` would show other changes.
    Checkout,
    /// It shared its files with a step that runs.
    Entangled,
    Finally,
    Approval,
}

/// What has happened to files since the old run. The ids are that run's.
#[derive(Debug, Default)]
pub struct Changes {
    /// Someone else has changed the checkout.
    pub checkout: bool,
    /// The commands that are to run again.
    pub commands: HashSet<StepId>,
    /// The steps of which only the `verify` is.
    pub checks: HashSet<StepId>,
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
    /// An agent of the `old` run whose turn has ended, and is not taken over.
    pub fn lost_turn<'a>(&self, old: &'a Engine) -> Option<&'a StepId> {
        let kept: HashSet<&StepId> = self.jobs.values().map(|job| &job.step).collect();
        let has_had_turn = |task: &&TaskRun| {
            let ending = task.last_attempt().map(|(_, verdict)| &verdict.ending);
            task.spec.agent().is_some()
                && !task.is_reviewer
                && matches!(ending, Some(Ending::Complete | Ending::Failed(_)))
        };
        let counts = |id: &&StepId| !is_final(old, id) && !old.graph.upwards(id).any(|node| node.superseded);
        let left_out = old.attempts_not_to_recheck();
        let is_lost = |id: &&StepId| !kept.contains(id) && !left_out.iter().any(|attempt| id.is_within(attempt));
        old.tasks().filter(has_had_turn).map(|task| &task.id).filter(counts).find(is_lost)
    }

    /// `None` if the step is reused.
    pub fn obstacle(&self, step: &StepId) -> Option<Obstacle> {
        if self.engine.graph.get(step).is_some_and(Node::passes) && !self.obstacles.contains_key(step) {
            return None;
        }
        let own = step.and_ancestors().find_map(|id| self.obstacles.get(&id).copied());
        Some(own.unwrap_or(if is_final(&self.engine, step) { Obstacle::Finally } else { Obstacle::Dependency }))
    }
}

/// The steps at and within `from` are not reused.
pub fn inherit(old: &Engine, plan: &Arc<Plan>, from: &[StepId], changes: &Changes) -> Inheritance {
    take_over(old, plan, from, Purpose::Rerun, changes)
}

/// What a recheck takes over: every attempt that is complete, and no pass of a check.
///
/// The facts are for a plan that has the same steps as the old one, whatever its checks are.
pub fn inherit_attempts(old: &Engine) -> Inheritance {
    take_over(old, old.plan(), &[], Purpose::Recheck, &Changes::default())
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Rerun,
    Recheck,
}

fn take_over(old: &Engine, plan: &Arc<Plan>, from: &[StepId], purpose: Purpose, changes: &Changes) -> Inheritance {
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
        let mut trial = Trial {
            old,
            purpose,
            changes,
            known: &known,
            barred: &barred,
            taken: HashSet::new(),
            gates: Vec::new(),
            new,
        };
        if purpose == Purpose::Recheck {
            old.attempts_not_to_recheck().into_iter().for_each(|step| trial.add(Fact::Skipped { step }));
        }
        trial.play();
        let regrets = trial.regrets();
        if regrets.is_empty() {
            return trial.finish();
        }
        barred.extend(regrets);
    }
}

struct Trial<'a> {
    old: &'a Engine,
    purpose: Purpose,
    changes: &'a Changes,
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
                        self.add(fact);
                    }
                    Err(obstacle) => _ = self.new.obstacles.insert(id, obstacle),
                }
            }
            if self.new.facts.len() == before {
                return;
            }
        }
    }

    fn add(&mut self, fact: Fact) {
        self.new.engine.apply(Entry { at: self.new.engine.plan.submitted_at(), fact: fact.clone() });
        self.new.facts.push(fact);
    }

    fn finish(mut self) -> Inheritance {
        // A `{diff}` of the checkout must show the reused steps' work too.
        if let Some(commit) =
            self.old.graph.root().base.clone().filter(|_| self.new.engine.checkout != Checkout::Untouched)
        {
            self.add(Fact::Based { stage: StepId::RUN, commit });
        }
        // An approval carries the finished steps after it, and does not cover new work.
        let graph = &self.new.engine.graph;
        let is_work = |node: &&Node| !matches!(node.kind, Kind::Gate { .. }) && !is_final(&self.new.engine, &node.id);
        let latest =
            self.new.obstacles.keys().map(|id| graph.node(id)).filter(is_work).map(|node| node.before.revision).max();
        let gate = self.gates.iter().map(|id| graph.node(id)).rfind(|gate| Some(gate.touched) <= latest);
        if let Some((id, fault)) = gate.and_then(|gate| Some((gate.id.clone(), self.new.engine.approval_of(gate)?))) {
            self.new.obstacles.insert(id, Obstacle::Approval);
            self.add(Fact::Halted(fault));
        }
        self.new
    }

    fn take_over(&mut self, id: &StepId) -> Result<Fact, Obstacle> {
        let engine = &self.new.engine;
        if let Some(obstacle) = id.and_ancestors().find_map(|id| self.barred.get(&id)) {
            return Err(*obstacle);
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
        // The attempts of `--best-of` are alike on purpose.
        let attempt = self.new.engine.attempt_of(&node.id);
        let is_peer = |old: &&Node| self.old.attempt_of(&old.id).zip(attempt).is_none_or(|(old, new)| old == new);
        let is_free = |old: &&Node| !self.taken.contains(&part(&old.id)) && is_peer(old);
        let in_place = alike.binary_search_by(|old| old.id.cmp(&node.id)).ok().map(|index| alike[index]);
        let named = node
            .spec
            .name()
            .and_then(|name| alike.iter().copied().filter(is_peer).find(|old| old.spec.name() == Some(name)));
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
            // Its attempt has been taken over, and its check is to run.
            Kind::Task(task) if task.reused.is_some() => return Err(Obstacle::Check),
            Kind::Task(task) => {
                let old = match self.purpose {
                    Purpose::Rerun => find(|old| old.task().is_some_and(TaskRun::is_complete) && !old.is_stale())?,
                    Purpose::Recheck => find(|old| old.task().is_some_and(has_done_its_work))?,
                };
                (old, self.task(task, old.task().ok_or(Obstacle::Changed)?)?)
            }
            Kind::Gate { .. } => {
                let old =
                    find(|old| matches!(old.kind, Kind::Gate { approved: true })).map_err(|_| Obstacle::Approval)?;
                match old.reply.as_deref().cloned() {
                    Some(Reply::Rejection(_)) if !self.new.engine.sends_back(&step) => return Err(Obstacle::Approval),
                    Some(reply) => (old, Fact::Replied { step, reply }),
                    None => (old, Fact::Approved { step }),
                }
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
        if task.spec.options.reads_diff && self.old.graph.root().base.is_some() && self.changes.checkout {
            return Err(Obstacle::Checkout);
        }
        if self.changes.commands.contains(&old.id) {
            return Err(Obstacle::File);
        }
        if old.check_failed() && self.would_end_loop(task, old) {
            return Err(Obstacle::Unfinished);
        }
        let mut verdict = old.last_attempt().ok_or(Obstacle::Unfinished)?.1.clone();
        verdict.swept = 0;
        if let Some(activity) = &mut verdict.agent {
            activity.usage = Default::default();
            activity.turns = 0;
            activity.session.take_if(|_| old.spec.runtime() != task.spec.runtime());
        }
        let tree = task.tree().zip(old.tree()).map(|(new, was)| {
            let (tree, changes) = self.saved(&new, &was, &old.id)?;
            Ok(ReusedTree {
                origin: tree.origin.clone(),
                changes,
                setup_edits: tree.setup_edits.clone(),
                stamps: tree.stamps.clone(),
                handovers: tree.handovers.clone(),
            })
        });
        let from = self.old.plan.run_id.clone();
        let origin = old.reused.as_deref().map_or_else(|| (from.clone(), old.id.clone()), |(_, origin)| origin.clone());
        verdict.verified_tree = None;
        verdict.concerns = Vec::from_iter(old.objection().cloned());
        let mut recheck = None;
        match self.purpose {
            Purpose::Rerun if self.changes.checks.contains(&old.id) => recheck = Some(Recheck::Passed),
            Purpose::Rerun => {
                verdict.verified_tree = old.verified_tree().cloned();
                verdict.concerns.extend(old.check_concerns().cloned());
            }
            Purpose::Recheck if !old.is_complete() => recheck = Some(Recheck::Failed),
            Purpose::Recheck if old.spec.options.verify.is_some() && self.is_last(&old.id) => {
                recheck = Some(Recheck::Passed)
            }
            Purpose::Recheck => {}
        }
        verdict.ignored_input = old.check_ignored_input();
        Ok(Fact::Reused(Box::new(Reuse {
            step: task.id.clone(),
            from,
            origin,
            verdict,
            tree: tree.transpose()?,
            recheck,
        })))
    }

    /// Whether nothing but checks of the old run has followed this step.
    fn is_last(&self, step: &StepId) -> bool {
        let graph = &self.old.graph;
        graph.upwards(step).all(|node| {
            let is_check = |index: &u32| {
                let sibling = graph.parent(node).and_then(|parent| graph.child(parent, *index as usize).task());
                sibling.is_some_and(|task| task.spec.check().is_some())
            };
            let is_merged = node.group().is_some_and(|group| group.spec.merge.is_some());
            !is_merged && !matches!(node.kind, Kind::Loop(_)) && node.dependants.iter().all(is_check)
        })
    }

    /// Whether `check` is of a loop's last round, past which no resume had taken the `old` one.
    fn would_end_loop(&self, check: &TaskRun, old: &TaskRun) -> bool {
        fn place<'e>(engine: &'e Engine, check: &TaskRun) -> Option<(&'e Loop, &'e Repeat, usize)> {
            let (id, round) = check.id.parent().filter(|_| check.id.conditioned().is_none())?.split()?;
            match engine.graph.get(&id).map(|node| (&node.kind, &node.spec.node))? {
                (Kind::Loop(repeat), step::Node::Repeat(spec)) => Some((repeat, spec, round)),
                _ => None,
            }
        }
        place(&self.new.engine, check).zip(place(self.old, old)).is_some_and(|((new, _, round), (old, spec, _))| {
            round + 1 >= new.limit && !(old.limit > spec.max as usize && round + 1 < old.rounds)
        })
    }

    fn merge(&self, node: &Node, group: &GroupRun, old: &Node) -> Result<Fact, Obstacle> {
        if let Some(choice) = self.old.choice(&old.id).filter(|_| group.spec.best_of.is_some()) {
            // A recheck leaves some out.
            let complete = self.new.engine.graph.complete_attempts(node).map(|attempt| &attempt.id);
            if !complete.eq(choice.assessments.iter().map(|it| &it.attempt)) {
                return Err(Obstacle::Changed);
            }
            let (attempts, chosen) = (choice.assessments.clone(), choice.chosen.clone());
            return Ok(Fact::Assessed { step: node.id.clone(), attempts, chosen });
        }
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
        let held = self.new.engine.tree(new).map_or(0, |tree| tree.changes.len());
        let count = tree.changes.iter().filter(|(by, _)| by == step).count();
        let next = tree.changes.iter().skip(held).take(count).filter(|(by, _)| by == step);
        let changes: Vec<Change> = next.map(|(_, change)| change.clone()).collect();
        if changes.len() == count { Ok((tree, changes)) } else { Err(Obstacle::Entangled) }
    }

    /// What was taken over, and turns out to rest on something that was not.
    fn regrets(&self) -> Vec<(StepId, Obstacle)> {
        let graph = &self.new.engine.graph;
        // A command that guards a step is asked again whenever that step runs.
        let guarded = self.new.jobs.keys().filter_map(StepId::conditioned).filter(|step| {
            let node = graph.node(step);
            node.touched == 0 && node.end().is_none()
        });
        let guarded = guarded.map(|step| {
            let obstacle = self.new.obstacles.get(&step).copied().unwrap_or(Obstacle::Changed);
            (step, obstacle)
        });

        // A `{diff}` showed whatever had been done by then, whether or not its step depends on that.
        let mut first_to_run: HashMap<Option<StepId>, Millis> = HashMap::new();
        for task in self
            .old
            .tasks()
            .filter(|task| !self.taken.contains(&task.id) && !task.is_reviewer && task.id.conditioned().is_none())
        {
            for place in [task.tree(), Some(StepId::RUN), None] {
                let first = first_to_run.entry(place).or_insert(Millis::MAX);
                *first = task.started_at().map_or(*first, |at| at.min(*first));
            }
        }
        let saw_old_work = |job: &JobId| {
            let task = self.old.task(&job.step).filter(|task| task.spec.options.reads_diff && task.reused.is_none());
            task.is_some_and(|task| {
                first_to_run.get(&task.tree()).copied().zip(task.started_at()).is_some_and(|(first, at)| first < at)
            })
        };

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
        let entangled = self.new.jobs.iter().filter(|(_, job)| is_spoiled(job) || saw_old_work(job));
        guarded
            .chain(entangled.map(|(step, _)| (step.conditioned().unwrap_or(step.clone()), Obstacle::Entangled)))
            .collect()
    }
}

/// Whether it is complete, or has failed only in what came after its attempt.
fn has_done_its_work(task: &TaskRun) -> bool {
    let has_answer = task.last_attempt().is_some_and(|(_, verdict)| verdict.ending == Ending::Complete);
    task.is_complete()
        || has_answer && task.spec.options.verify.is_some() && (task.failed_beside_its_work() || task.is_verifying())
}

/// Whether a step is in the run's own `finally`, which belongs to one ending.
pub(super) fn is_final(engine: &Engine, step: &StepId) -> bool {
    let top = step.and_ancestors().filter_map(|id| id.split()).find(|(parent, _)| *parent == StepId::RUN);
    top.is_some_and(|(_, index)| index >= engine.plan.workflow.chain.len())
}
