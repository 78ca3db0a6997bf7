//! Finds the git tree that a check is about to see, so that a pass speaks for that tree alone.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::history;
use crate::engine::TaskRun;
use crate::model::fact::Launch;
use crate::model::id::{JobId, Part};
use crate::worktree::{Git, checkout};

/// What chores have found for checks that are not launched yet. `None` is files that git cannot record.
#[derive(Clone, Default)]
pub struct CheckedTrees(Arc<Mutex<HashMap<JobId, Option<String>>>>);

impl CheckedTrees {
    fn put(&self, job: JobId, tree: Option<String>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(job, tree);
    }

    fn take(&self, job: &JobId) -> Option<Option<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(job)
    }

    /// The files may change while a run is paused.
    pub fn forget(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Supervisor<'_> {
    /// Gives a check its tree. Returns false while a chore is finding that.
    pub(super) fn add_checked_tree(&mut self, launch: &mut Launch) -> io::Result<bool> {
        let job = launch.job.clone();
        let is_check = |task: &&TaskRun| match job.part {
            Part::Verify => true,
            Part::Work => task.is_check && job.step.conditioned().is_none() && task.tree().is_some(),
            Part::Setup | Part::Attach | Part::Notice => false,
        };
        let Some(task) = self.engine.task(&job.step).filter(is_check) else { return Ok(true) };
        if let Some(batch) = self.engine.batch_under_check(&job.step) {
            launch.tree = Some(batch.tree.clone());
            return Ok(true);
        }
        if let Some(tree) = self.checked_trees.take(&job) {
            launch.tree = tree;
            return Ok(true);
        }
        let checked_trees = self.checked_trees.clone();
        if let Some((id, state)) = task.tree().and_then(|id| self.engine.tree(&id).cloned().map(|state| (id, state))) {
            let look = move |tree_ops: &super::tree_ops::TreeOps| {
                checked_trees.put(job, tree_ops.with_tree(&id, |tree| Ok(tree.files(&history(&state)).ok()))?);
                Ok(Vec::new())
            };
            return self.add_git_chore(Subject::CheckedTree(launch.job.step.clone()), look).map(|()| false);
        }
        let top = checkout::project(&self.engine.directory(task)).to_owned();
        let is_planted =
            self.plan.confinement.as_ref().is_some_and(|confinement| confinement.checkout.as_ref() != Some(&top));
        if is_planted || !top.join(".git").exists() {
            return Ok(true);
        }
        let (environ, home) = (self.environ.clone(), self.run.home().clone());
        self.chores.add(Subject::CheckedTree(job.step.clone()), move || {
            checked_trees.put(job, checkout::files(&Git::new(&environ, &top), home.root(), &home.cache()).ok());
            Ok(Vec::new())
        });
        Ok(false)
    }
}
