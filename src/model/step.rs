//! The shape of a plan: lists of steps, and the edges between the steps of a list.
//!
//! What a chain of the first release can say is stored as that release stored it, since a `--key` is
//! checked against a digest of it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::best_of::BestOf;
use super::task::{Task, Tree};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde(flatten)]
    pub node: Node,
    /// Indexes into its list. Without them it needs the step before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Arc<[u32]>>,
    #[serde(rename = "if", default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Arc<Condition>>,
    /// The `as` of a block, a loop or a gate. A task and a group carry their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Node {
    Task(Arc<Task>),
    Group(Arc<Group>),
    Repeat(Arc<Repeat>),
    Block(Arc<Block>),
    Approve(String),
    /// A gate whose answer is its output.
    Ask(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Condition {
    Expression(Expression),
    /// Exit 0 is true, and 1 is false.
    Command(Arc<Task>),
}

/// An expression in CEL, and what it reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expression {
    pub text: String,
    pub outputs: Vec<String>,
    pub steps: Vec<String>,
    pub inputs: Vec<String>,
    pub items: Vec<String>,
}

impl From<Node> for Step {
    fn from(node: Node) -> Step {
        Step { node, needs: None, condition: None, name: None }
    }
}

impl From<Task> for Step {
    fn from(task: Task) -> Step {
        Node::Task(task.into()).into()
    }
}

impl Step {
    /// What it needs, as the step at `index` of its list.
    pub fn needs_at(&self, index: usize) -> Arc<[u32]> {
        self.needs.clone().unwrap_or_else(|| index.checked_sub(1).map(|before| before as u32).into_iter().collect())
    }

    /// The steps that are written directly within it.
    pub fn inner(&self) -> impl Iterator<Item = &Step> {
        let (first, second): (&[Step], &[Step]) = match &self.node {
            Node::Task(_) | Node::Approve(_) | Node::Ask(_) => (&[], &[]),
            Node::Group(group) => (&group.members, &[]),
            Node::Repeat(repeat) => (&repeat.body, &[]),
            Node::Block(block) => (&block.steps, &block.finally),
        };
        first.iter().chain(second)
    }

    pub fn condition_task(&self) -> Option<&Arc<Task>> {
        match self.condition.as_deref()? {
            Condition::Command(task) => Some(task),
            Condition::Expression(_) => None,
        }
    }

    /// Every task written in it, once each. A reviewer comes before its author, whose output is the step's.
    pub fn tasks(&self) -> Vec<&Task> {
        let own = match &self.node {
            Node::Task(task) => Some(task),
            Node::Repeat(repeat) => repeat.until.as_ref(),
            Node::Group(group) => group.resolver().or(group.reviewer()),
            Node::Block(_) | Node::Approve(_) | Node::Ask(_) => None,
        };
        let condition = self.condition_task().map(Arc::as_ref);
        let own = own.into_iter().flat_map(|task| task.options.review.iter().chain([task])).map(Arc::as_ref);
        condition.into_iter().chain(self.inner().flat_map(Step::tasks)).chain(own).collect()
    }

    /// Calls `change` on each of its agents and commands, and with true on each loop's `until`.
    pub fn change_tasks(&mut self, change: &mut impl FnMut(&mut Task, bool)) {
        match &mut self.node {
            Node::Task(task) => change(Arc::make_mut(task), false),
            Node::Group(group) => Arc::make_mut(group).members.iter_mut().for_each(|step| step.change_tasks(change)),
            Node::Repeat(repeat) => {
                let Repeat { body, until, .. } = Arc::make_mut(repeat);
                body.iter_mut().for_each(|step| step.change_tasks(change));
                until.iter_mut().for_each(|until| change(Arc::make_mut(until), true));
            }
            Node::Block(block) => {
                let Block { steps, finally, .. } = Arc::make_mut(block);
                steps.iter_mut().chain(finally).for_each(|step| step.change_tasks(change));
            }
            Node::Approve(_) | Node::Ask(_) => {}
        }
    }

    /// Calls `change` on each of its [`Step::tasks`] but the reviewers, which are part of their authors' options.
    pub fn change_every_task(&mut self, change: &mut impl FnMut(&mut Task)) {
        if let Some(Condition::Command(task)) = self.condition.as_mut().map(Arc::make_mut) {
            change(Arc::make_mut(task));
        }
        match &mut self.node {
            Node::Task(task) => change(Arc::make_mut(task)),
            Node::Group(group) => {
                let Group { members, merge, best_of, .. } = Arc::make_mut(group);
                members.iter_mut().for_each(|step| step.change_every_task(change));
                if let Some(BestOf { reviewer: Some(task) }) = best_of {
                    change(Arc::make_mut(task));
                }
                if let Some(OnConflict::Resolve(task)) = merge.as_mut().map(|merge| &mut merge.on_conflict) {
                    change(Arc::make_mut(task));
                }
            }
            Node::Repeat(repeat) => {
                let Repeat { body, until, .. } = Arc::make_mut(repeat);
                body.iter_mut().for_each(|step| step.change_every_task(change));
                until.iter_mut().for_each(|until| change(Arc::make_mut(until)));
            }
            Node::Block(block) => {
                let Block { steps, finally, .. } = Arc::make_mut(block);
                steps.iter_mut().chain(finally).for_each(|step| step.change_every_task(change));
            }
            Node::Approve(_) | Node::Ask(_) => {}
        }
    }

    /// A step that follows all of `steps`.
    pub fn after_all(steps: &[Step], task: Task) -> Step {
        if steps.iter().all(|step| step.needs.is_none()) {
            return task.into();
        }
        let needed: HashSet<u32> =
            steps.iter().enumerate().flat_map(|(index, step)| step.needs_at(index).to_vec()).collect();
        let last = (0..steps.len() as u32).filter(|index| !needed.contains(index));
        Step { needs: Some(last.collect()), ..task.into() }
    }

    /// The most steps that one copy can become, leaving out fan-outs, which are counted when they expand.
    pub fn most_steps(&self) -> u64 {
        let inner = self
            .inner()
            .map(|step| step.most_steps().saturating_mul(step.copies().into()))
            .fold(0, u64::saturating_add);
        match &self.node {
            Node::Task(task) if task.options.review.is_some() => u64::from(task.options.retries) + 2,
            Node::Task(_) | Node::Approve(_) | Node::Ask(_) => 1,
            Node::Group(group) if group.expand.is_some() => 0,
            Node::Group(_) | Node::Block(_) => inner,
            Node::Repeat(repeat) => inner.saturating_add(1).saturating_mul(repeat.max.into()),
        }
    }

    /// How many of it a group has.
    pub fn copies(&self) -> u32 {
        match &self.node {
            Node::Task(task) => task.copies(),
            Node::Block(block) => block.count.unwrap_or(1),
            Node::Group(_) | Node::Repeat(_) | Node::Approve(_) | Node::Ask(_) => 1,
        }
    }

    /// The name of its own output.
    pub fn name(&self) -> Option<&str> {
        match &self.node {
            Node::Task(task) => task.options.name.as_deref(),
            Node::Group(group) => group.name.as_deref(),
            Node::Repeat(_) | Node::Block(_) | Node::Approve(_) | Node::Ask(_) => self.name.as_deref(),
        }
    }

    /// The names that it gives to the list that it is in. Those inside a block are the block's own.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.name());
        match &self.node {
            Node::Group(group) => {
                names.extend(group.collect.as_deref().into_iter().chain(self.inner().filter_map(Step::name)))
            }
            Node::Repeat(_) => names.extend(self.inner().flat_map(Step::names)),
            Node::Task(_) | Node::Block(_) | Node::Approve(_) | Node::Ask(_) => {}
        }
        names
    }

    pub fn label(&self) -> Option<&str> {
        match &self.node {
            Node::Task(task) => task.options.label.as_deref(),
            Node::Group(group) => group.label.as_deref(),
            Node::Block(block) => block.label.as_deref(),
            Node::Repeat(_) | Node::Approve(_) | Node::Ask(_) => None,
        }
    }

    /// What to call it, for people.
    pub fn title(&self) -> String {
        let unlabelled = || match &self.node {
            Node::Task(task) => task.title(),
            Node::Approve(question) | Node::Ask(question) => question.clone(),
            Node::Block(block) if let Some(used) = &block.used => used.chain.clone(),
            Node::Block(_) => self.name().unwrap_or("block").into(),
            Node::Group(_) => self.name().unwrap_or("group").into(),
            Node::Repeat(_) => self.name().unwrap_or("loop").into(),
        };
        self.label().map_or_else(unlabelled, str::to_owned)
    }

    pub fn continues_on_error(&self) -> bool {
        match &self.node {
            Node::Task(task) => task.options.continue_on_error,
            Node::Block(block) => block.continue_on_error,
            Node::Group(_) | Node::Repeat(_) | Node::Approve(_) | Node::Ask(_) => false,
        }
    }

    pub fn has_own_tree(&self) -> bool {
        match &self.node {
            Node::Task(task) => task.options.tree == Some(Tree::Own),
            Node::Block(block) => block.has_tree,
            Node::Group(_) | Node::Repeat(_) | Node::Approve(_) | Node::Ask(_) => false,
        }
    }
}

/// A list of steps that counts as one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Block {
    pub steps: Vec<Step>,
    pub finally: Vec<Step>,
    pub label: Option<String>,
    /// Its steps share a worktree of its own.
    pub has_tree: bool,
    pub continue_on_error: bool,
    pub count: Option<u32>,
    pub used: Option<Used>,
}

/// Another chain, which sees nothing of this one but its inputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Used {
    pub chain: String,
    /// Templates, which are filled in where the block stands.
    pub with: BTreeMap<String, String>,
    /// The other inputs.
    pub defaults: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// Tasks and blocks. With `expand`, the one that every item gets.
    #[serde(rename = "tasks", with = "members")]
    pub members: Vec<Step>,
    pub expand: Option<Expand>,
    pub concurrency: u32,
    pub fail_fast: bool,
    pub label: Option<String>,
    /// The name of the members' outputs as text.
    pub name: Option<String>,
    /// The name of the members' outputs as a JSON array.
    pub collect: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge: Option<Merge>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_of: Option<BestOf>,
}

impl Group {
    /// The agent that chooses among its members.
    pub fn reviewer(&self) -> Option<&Arc<Task>> {
        self.best_of.as_ref()?.reviewer.as_ref()
    }
    /// The agent that is handed a conflict.
    pub fn resolver(&self) -> Option<&Arc<Task>> {
        match &self.merge.as_ref()?.on_conflict {
            OnConflict::Resolve(task) => Some(task),
            OnConflict::LeaveOut | OnConflict::Fail => None,
        }
    }
}

/// The members' changes go to where later steps work.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Merge {
    /// That is the tree around the group. Otherwise it is the checkout.
    pub into_tree: bool,
    pub on_conflict: OnConflict,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OnConflict {
    /// None of them goes in, and the run goes on. Only plans of earlier releases have it.
    LeaveOut,
    Fail,
    Resolve(Arc<Task>),
}

/// What the files of a conflict are called in its resolver's templates, where they are its item.
pub const CONFLICTS: &str = "conflicts";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expand {
    pub output: String,
    /// A JSON pointer to the list within that output.
    pub path: String,
    /// The item's name in templates.
    pub item: String,
    /// A JSON pointer to the key within an item.
    pub key: Option<String>,
    pub max_items: Option<u32>,
    pub fail_on_empty: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repeat {
    pub body: Vec<Step>,
    /// Without it, the body ends in a gate, and each rejection there starts another round.
    pub until: Option<Arc<Task>>,
    pub max: u32,
}

/// A member that is only a task is stored as that task.
mod members {
    use serde::{Deserializer, Serializer};

    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Member {
        Task(Arc<Task>),
        Step(Step),
    }

    pub fn serialize<S: Serializer>(members: &[Step], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(members.iter().map(|step| match (&step.node, &step.condition) {
            (Node::Task(task), None) => Member::Task(task.clone()),
            _ => Member::Step(step.clone()),
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<Step>, D::Error> {
        let step = |member| match member {
            Member::Task(task) => Node::Task(task).into(),
            Member::Step(step) => step,
        };
        Ok(Vec::deserialize(source)?.into_iter().map(step).collect())
    }
}
