//! Gets the files ready that a check or a review is about to see, so that a pass speaks for those files alone.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use runner::crash;

use super::Supervisor;
use super::chores::Subject;
use super::old_tests::Search;
use super::rebuild;
use super::tree_ops::{history, lasting, persist};
use crate::engine::{self, TaskRun};
use crate::model::check::{Check, OldTests};
use crate::model::fact::{Fact, Launch};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Fault, Reason};
use crate::worktree::{Git, Tree, checkout, scripts};

#[derive(Clone, Default)]
struct Found {
    /// `None` is files that git cannot record.
    tree: Option<String>,
    old_tests: Option<Box<OldTests>>,
}

enum Look {
    Ready(Found),
    RebuildDue,
}

/// What chores have found for jobs that are not launched yet, each with the tip that its worktree had then.
#[derive(Clone, Default)]
pub struct CheckedTrees(Arc<Mutex<HashMap<JobId, (String, Found)>>>);

impl CheckedTrees {
    fn put(&self, job: JobId, tip: String, found: Found) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(job, (tip, found));
    }

    /// Another step may have changed the worktree meanwhile.
    fn take(&self, job: &JobId, tip: &str) -> Option<Found> {
        let (then, found) = self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(job)?;
        (then == tip).then_some(found)
    }

    /// A save puts the step's files back, so its old tests are no longer in place.
    pub fn forget_step(&self, step: &StepId) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).retain(|job, _| job.step != *step);
    }

    /// The files may change while a run is paused.
    pub fn forget(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Supervisor<'_> {
    /// Gives a check or a review its tree. Returns false while a chore is at work on that.
    pub(super) fn add_checked_tree(&mut self, launch: &mut Launch) -> io::Result<bool> {
        let job = launch.job.clone();
        let Some(task) = self.engine.task(&job.step).filter(|task| task.judges_in(job.part)).cloned() else {
            return Ok(true);
        };
        let tree = task.tree().and_then(|id| self.engine.tree(&id).cloned().map(|state| (id, state)));
        let tip = tree.as_ref().map(|(_, state)| state.tip.clone()).unwrap_or_default();
        if let Some(found) = self.checked_trees.take(&job, &tip) {
            (launch.tree, launch.old_tests) = (found.tree, found.old_tests);
            return Ok(true);
        }
        let Some((id, state)) = tree else { return Ok(job.part != Part::Verify || self.look_at_checkout(job, &task)) };
        let is_rebuild = job.part == Part::Rebuild;
        let (run, step, plan) = (self.run.clone(), job.step.clone(), self.plan.clone());
        let ready_rebuild =
            move |tree: &Tree, files: &str| rebuild::prepare(&run, &step, tree, files, &plan.project.cache);
        let setup = self.plan.setup().map(str::to_owned);
        let installed_on = state.installed_on().filter(|_| task.checks_in(job.part)).map(str::to_owned);
        let install = setup.clone().zip(installed_on);
        let needs_rebuild = move |tree: &Tree, files: &str| match &install {
            Some((setup, commit)) => scripts::changes_setup(&tree.repository.git, commit, setup, files),
            None => Ok(false),
        };
        if let Launch { tree: Some(files), old_tests: Some(old), .. } = launch.clone() {
            return self.add_look(id, job, tip, move |tree| {
                if needs_rebuild(tree, &old.tree)? {
                    return Ok(Look::RebuildDue);
                }
                crash::around("tree.old-tests", || tree.switch(&files, &old.tree))?;
                if is_rebuild {
                    ready_rebuild(tree, &old.tree)?;
                }
                Ok(Look::Ready(Found { tree: Some(files.clone()), old_tests: Some(old.clone()) }))
            });
        }
        let merged = self.engine.batch_under_check(&job.step).map(|batch| &batch.tree);
        let merged = self.engine.old_tests_under_check(&job.step).map(|old| &old.tests.tree).or(merged).cloned();
        let search = task.checks_in(job.part).then(|| self.search_for(&task)).flatten();
        self.add_look(id, job, tip, move |tree| {
            if is_rebuild {
                let files = tree.files(&history(&state))?;
                return ready_rebuild(tree, &files).map(|()| Look::Ready(Found { tree: Some(files), old_tests: None }));
            }
            let files = merged.clone().or_else(|| tree.files(&history(&state)).ok());
            if needs_rebuild(tree, files.as_ref().unwrap_or(&state.tip))? {
                return Ok(Look::RebuildDue);
            }
            let wanted = search.as_ref().zip(files.as_ref());
            let old_tests =
                wanted.map(|((search, check), files)| search.old_tests(check, setup.as_deref(), tree, files));
            Ok(Look::Ready(Found { old_tests: old_tests.transpose()?.flatten().map(Box::new), tree: files }))
        })
    }

    /// `None` for a check that has a set-up in a landing, since its old tests are then a suite of their own.
    fn search_for(&self, task: &TaskRun) -> Option<(Search, Check)> {
        let script = task.spec.check_line().unwrap_or_default();
        let check = task.spec.check().cloned().or_else(|| self.run.rendered(&self.engine, task, script));
        let check = check.unwrap_or_else(|| Check { script: script.to_owned(), ..Check::default() });
        let Some(batch) = self.engine.batch_under_check(&task.id) else {
            let changes = self.engine.work_around(task).map(|work| work.changes).unwrap_or_default();
            return Some((Search::in_work(&self.plan, engine::spans(&changes)), check));
        };
        let has_setup = self.engine.suite_under_check(&task.id).is_some_and(|suite| suite.setup.is_some());
        (!has_setup).then(|| (Search::in_batch(&self.plan, batch), check))
    }

    fn add_look(
        &mut self,
        tree: StepId,
        job: JobId,
        tip: String,
        look: impl Fn(&Tree) -> io::Result<Look> + Send + 'static,
    ) -> io::Result<bool> {
        let checked_trees = self.checked_trees.clone();
        self.add_git_chore(Subject::Tree(tree.clone()), move |tree_ops| {
            match tree_ops.with_tree(&tree, |tree| lasting(persist(|| look(tree))))? {
                Ok(Look::Ready(found)) => checked_trees.put(job, tip, found),
                Ok(Look::RebuildDue) => return Ok(vec![Fact::RebuildDue { tree }]),
                Err(error) => {
                    let fault = Fault::new(
                        Reason::Storage,
                        format!("its worktree could not be made ready for the check: {error}"),
                    );
                    return Ok(vec![Fact::Refused { step: job.step, fault }]);
                }
            }
            Ok(Vec::new())
        })?;
        Ok(false)
    }

    /// Returns true if there is nothing to look at.
    fn look_at_checkout(&mut self, job: JobId, task: &TaskRun) -> bool {
        let top = checkout::project(&self.engine.directory(task)).to_owned();
        let is_planted =
            self.plan.confinement.as_ref().is_some_and(|confinement| confinement.checkout.as_ref() != Some(&top));
        if is_planted || !top.join(".git").exists() {
            return true;
        }
        let (checked_trees, environ, home) =
            (self.checked_trees.clone(), self.environ.clone(), self.run.home().clone());
        self.chores.add(Subject::CheckedTree(job.step.clone()), move || {
            let tree = checkout::files(&Git::new(&environ, &top), home.root(), &home.cache()).ok();
            checked_trees.put(job, String::new(), Found { tree, old_tests: None });
            Ok(Vec::new())
        });
        false
    }
}
