//! `--best-of`: the whole chain becomes a block, and a group has one copy of it for each attempt.

use std::sync::Arc;

use super::Compiler;
use crate::model::best_of::{Attempts, BestOf};
use crate::model::error::{Error, Result};
use crate::model::hint::hint;
use crate::model::option::SpecOption;
use crate::model::step::{Block, Group, Node, Step};
use crate::model::task::{Options, Task, Tree};

impl Compiler<'_> {
    /// What `compile` makes, or with `--best-of` a group of that.
    pub(super) fn once_or_best_of(&mut self, compile: impl Fn(&mut Self) -> Result<Block>) -> Result<Block> {
        let Some(Attempts(runtimes)) = self.layers.flags.best_of.clone() else { return compile(self) };
        let mut members = Vec::new();
        let mut reviewer = None;
        for (number, runtime) in (1..).zip(runtimes) {
            self.attempt_runtime.clone_from(&runtime);
            self.previous_runtime = None;
            let block = compile(self)?;
            self.attempt_runtime = None;
            let label =
                format!("attempt {number}{}", runtime.as_ref().map(|it| format!(" on {it}")).unwrap_or_default());
            let attempt: Step = Node::Block(Arc::new(Block { label: Some(label), has_tree: true, ..block })).into();
            require_independent(&attempt.tasks(), runtime.as_deref())?;
            reviewer = attempt.tasks().into_iter().rev().find_map(|task| task.options.review.clone());
            members.push(attempt);
        }
        let group = Group {
            concurrency: members.len() as u32,
            label: Some(format!("best of {}", members.len())),
            members,
            expand: None,
            fail_fast: false,
            name: None,
            collect: None,
            merge: None,
            best_of: Some(BestOf { reviewer: reviewer.map(|reviewer| for_attempts(&reviewer)) }),
        };
        Ok(Block { steps: vec![Node::Group(Arc::new(group)).into()], ..Block::default() })
    }
}

/// The attempts' `reviewer` once more, in a worktree with the files that they started from. Their variables may be
/// made of outputs that it cannot see.
fn for_attempts(reviewer: &Task) -> Arc<Task> {
    let options = Options { env: Default::default(), tree: Some(Tree::Own), ..reviewer.options.clone() };
    Arc::new(Task { options, ..reviewer.clone() })
}

/// Refuses the `tasks` of an attempt if they could not differ from the others', or would share files with them.
fn require_independent(tasks: &[&Task], runtime: Option<&str>) -> Result<()> {
    let refusal = |why: String| Err(Error::new(why).hint(hint!["leave out ", SpecOption::BestOf]));
    let editors = || tasks.iter().filter(|task| task.is_editing_agent());
    if let Some(task) = tasks.iter().find(|task| task.options.tree.is_none()) {
        return refusal(format!("{} has `worktree: false`, so every attempt would work in the checkout", task.title()));
    }
    if editors().next().is_none() && tasks.iter().any(|task| task.agent().is_some()) {
        return refusal("no agent of this run can edit, so its attempts would have no changes to compare".into());
    }
    let agents = || tasks.iter().filter_map(|task| task.agent());
    let reads_output = tasks.iter().any(|it| it.options.output.is_some()) && agents().any(|it| !it.reads.is_empty());
    if reads_output || agents().any(|agent| agent.progress) {
        return refusal("its steps pass files on in the chain directory, which the attempts would share".into());
    }
    match runtime {
        Some(name) if !editors().any(|task| task.runtime().is_some_and(|own| own.eq_ignore_ascii_case(name))) => {
            Err(Error::new(format!("no agent that can edit would run on {name}"))
                .hint("name an agent such as worker, and not a runtime, a command or a step with its own `runtime`"))
        }
        Some(_) | None => Ok(()),
    }
}
