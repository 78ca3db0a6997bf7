//! Makes, saves and removes the run's worktrees. Each of these can be done twice without harm.

use std::io;

use runner::lock::Lock;
use runner::{crash, durable};

use super::Supervisor;
use crate::engine::{TaskRun, TreeStage};
use crate::model::fact::{Ending, Fact};
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason};
use crate::model::status::WorktreeStatus;
use crate::model::text;
use crate::worktree::{self, Git, Saved, Tree};

impl Supervisor {
    /// Runs git on a tree. The inner error is git's, and the outer one is a disk that may clear.
    fn with_tree<T>(
        &mut self,
        id: &StepId,
        work: impl FnOnce(&Tree) -> io::Result<T>,
    ) -> io::Result<Result<T, String>> {
        // What is done to a tree must rest on facts that are on disk.
        self.commit()?;
        // Git can take long, and a death meanwhile must be noticed.
        self.guards.arrange(self.backend.has_local_keeper())?;
        let Some(worktrees) = &self.plan.worktrees else { return Ok(Err("the plan has no repository".into())) };
        let (home, lock) = (self.run.home(), Lock::take(&self.run.git_lock())?);
        let tree = Tree {
            repository: Git::new(&self.environ, &worktrees.git_dir).holding(&lock),
            path: &home.tree(self.run.id(), id),
            index: &self.run.git_index(),
            list_lock: &home.trees_lock(),
        };
        match work(&tree) {
            Err(error) if durable::is_transient(&error) => Err(error),
            outcome => Ok(outcome.map_err(|error| error.to_string())),
        }
    }

    pub(super) fn tree_exists(&self, id: &StepId) -> bool {
        self.run.home().tree(self.run.id(), id).join(".git").is_file()
    }

    pub(super) fn snapshot(&mut self, stage: StepId) -> io::Result<()> {
        let checkout = self.plan.worktrees.as_ref().map(|worktrees| worktrees.checkout.clone()).unwrap_or_default();
        let commit = self.with_tree(&stage, |tree| {
            crash::around("tree.snapshot", || worktree::snapshot(&tree.repository.at(&checkout), tree.index))
        })?;
        self.record(match commit {
            Ok(commit) => Fact::Based { stage, commit },
            Err(error) => Fact::Aborted(Fault::new(
                Reason::Spawn,
                format!("the checkout could not be recorded for step {stage}: {error}"),
            )),
        })
    }

    pub(super) fn make_tree(&mut self, step: StepId, tree: StepId, commit: String) -> io::Result<()> {
        let kept = self.engine.tree(&tree).is_some_and(|tree| matches!(tree.stage, TreeStage::Kept(_)));
        let made = self.with_tree(&tree, |tree| match (kept && tree.path.exists(), tree.exists()) {
            (true, true) => Ok(()),
            (true, false) => Err(io::Error::other(format!(
                "{} may hold work and is no longer a worktree; move it away",
                tree.path.display()
            ))),
            (false, _) => crash::around("tree.make", || tree.make(&commit)),
        })?;
        self.record(match made {
            Ok(()) => Fact::TreeMade { path: self.run.home().tree(self.run.id(), &tree), tree, commit },
            Err(error) => Fact::Refused {
                step,
                fault: Fault::new(Reason::Spawn, format!("its worktree could not be made: {error}")),
            },
        })
    }

    /// Notes what a set-up command brought in, and returns how the set-up ends.
    pub(super) fn seal_tree(&mut self, task: &TaskRun) -> io::Result<Ending> {
        let Some((tree, tip)) = task.tree().and_then(|id| Some((id.clone(), self.engine.tree(&id)?.tip.clone())))
        else {
            return Ok(Ending::Complete);
        };
        match self.with_tree(&tree, |tree| crash::around("tree.seal", || tree.seal(&tip)))? {
            Ok((commit, excluded)) => {
                self.record(Fact::TreeReady { tree, commit, excluded }).map(|()| Ending::Complete)
            }
            Err(error) => Ok(Ending::Failed(Fault::new(
                Reason::Spawn,
                format!("its worktree could not be read after its set-up: {error}"),
            ))),
        }
    }

    pub(super) fn save_changes(&mut self, step: StepId) -> io::Result<()> {
        let found = self
            .engine
            .task(&step)
            .and_then(|task| task.tree().and_then(|id| Some((task, self.engine.tree(&id)?.clone(), id))));
        let Some((task, state, id)) = found else {
            return self.record(Fact::Saved { step, change: None, doubt: None });
        };
        // If nothing has come between, this save extends the step's last one.
        let last = task.changes.iter().flatten().next_back().filter(|last| last.to == state.tip);
        let from = last.map_or(&state.tip, |last| &last.from).clone();
        let message = format!(
            "{} (cohort run {}, step {step})",
            text::gist(&task.spec.options.label.clone().unwrap_or(task.spec.title()), 50),
            self.run.id()
        );
        let reference = WorktreeStatus::reference(self.run.id(), &step);
        let saved = self.with_tree(&id, |tree| {
            crash::around("tree.save", || tree.save(&from, &state.tip, &state.excluded, &reference, &message))
        })?;
        let Saved { change, doubt } = saved.unwrap_or_else(|error| Saved {
            change: None,
            doubt: Some(format!("its changes could not be saved: {error}")),
        });
        self.record(Fact::Saved { step, change, doubt })
    }

    pub(super) fn close_tree(&mut self, tree: StepId) -> io::Result<()> {
        let kept =
            match self.engine.tree(&tree).filter(|state| state.path.exists()).and_then(|state| state.doubt.clone()) {
                Some(doubt) => Some(doubt),
                None => self
                    .with_tree(&tree, |tree| crash::around("tree.remove", || tree.remove()))?
                    .err()
                    .map(|error| format!("it could not be removed: {error}")),
            };
        self.record(Fact::TreeClosed { tree, kept })
    }
}
