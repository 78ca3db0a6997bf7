//! The chores that run git: each takes what the engine knew, and gives the facts that came of it.
//!
//! An error is a disk or a limit that may clear. Whatever else git says becomes a fact.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use runner::environ::Environ;
use runner::lock::Lock;
use runner::sync::Changes;
use runner::{crash, durable};

use crate::engine::Worktree;
use crate::model::fact::{Change, Fact, SetupOutcome};
use crate::model::id::{JobId, RunId, StepId};
use crate::model::outcome::{Fault, Reason};
use crate::model::plan::{Plan, Worktrees};
use crate::model::status::WorktreeStatus;
use crate::model::tick::TaskFile;
use crate::model::{Millis, units};
use crate::reconcile::site;
use crate::store::{Home, RunDir};
use crate::worktree::redirect::Source;
use crate::worktree::{self, Git, History, KeptTasks, Repository, Saved, Sealed, Spares, Tree};

/// With less free than this, a disk is full as far as git is concerned.
const NO_ROOM: u64 = 1 << 20;

/// What a chore needs to work on the run's trees and its repository.
#[derive(Clone)]
pub struct TreeOps {
    pub run: RunDir,
    pub recorded_as: RunId,
    pub worktrees: Worktrees,
    pub environ: Environ,
    pub syncs: bool,
    pub lock: GitLock,
    /// `None` if a process may outlive its step, and so go on writing in its tree.
    pub spares: Option<Arc<Spares>>,
}

/// The run's git lock, taken by the first chore. It may have to wait for a dead supervisor's git.
#[derive(Clone, Default)]
pub struct GitLock(Arc<Mutex<Option<Arc<Lock>>>>);

/// A tree to make for a step.
pub struct Make {
    pub step: StepId,
    pub tree: StepId,
    pub commit: String,
    /// It is taken up as it stands.
    pub was_kept: bool,
    /// What earlier set-ups did to tracked files, which `commit` may hold.
    pub setup_edits: Vec<Change>,
    /// The saved work that `commit` may hold.
    pub work: Vec<Change>,
}

/// What to save of a step.
pub struct Save {
    pub step: StepId,
    pub tree: StepId,
    pub state: Worktree,
    /// Where its change starts.
    pub from: String,
    pub subject: String,
    pub since: Millis,
    /// The job completed. Otherwise the step may go on, and needs the stash that it had.
    pub is_complete: bool,
    /// The job that this follows, if that is the step's own work and no check.
    pub own_job: Option<JobId>,
    /// No other process can be at work in the tree.
    pub is_alone: bool,
    /// Present if the run works on a task of a backlog that is in the repository.
    pub task_file: Option<TaskFile>,
    /// The commit that has the backlog's tasks as the step was given them.
    pub tasks_as_in: String,
}

pub fn spares(run: &RunDir, plan: &Plan) -> io::Result<Option<Arc<Spares>>> {
    if plan.worktrees.is_none() || plan.workflow.tasks().iter().any(|task| task.options.keep_processes) {
        return Ok(None);
    }
    Ok(Some(Spares { dir: run.home().spares(), site: site::here(run.home())?, umask: plan.umask }.into()))
}

pub fn history(tree: &Worktree) -> History<'_> {
    History { start: &tree.start, tip: &tree.tip, excluded: &tree.excluded, tasks: None }
}

pub fn unreadable(error: io::Error) -> Fault {
    Fault::new(Reason::Spawn, format!("its worktree could not be read after its set-up: {error}"))
}

/// Sets what git said apart from what may clear.
pub fn lasting<T>(outcome: io::Result<T>) -> io::Result<Result<T, io::Error>> {
    match outcome {
        Err(error) if durable::is_transient(&error) => Err(error),
        outcome => Ok(outcome),
    }
}

/// Does `work` again if its git was killed, as by the kernel when memory is short.
pub fn persist<T>(work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let was_killed =
        |outcome: &io::Result<T>| outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted);
    (0..2).map(|_| work()).find(|outcome| !was_killed(outcome)).unwrap_or_else(work)
}

impl TreeOps {
    fn take_lock(&self) -> io::Result<Arc<Lock>> {
        let mut held = self.lock.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lock) = &*held {
            return Ok(lock.clone());
        }
        let lock = Lock::take(&self.run.git_lock())?;
        // A git that outlived its supervisor may still be writing among these, so some may stay.
        let _ = durable::remove_tree(&self.run.git_scratch());
        durable::make_dirs(&self.run.git_scratch())?;
        Ok(held.insert(Arc::new(lock)).clone())
    }

    pub fn with_tree<T>(&self, id: &StepId, work: impl FnOnce(&Tree) -> io::Result<T>) -> io::Result<T> {
        let (home, lock) = (self.run.home(), self.take_lock()?);
        let outcome = work(&Tree {
            repository: Repository {
                git: Git::in_repository(&self.environ, &self.worktrees.git_dir).holding(&lock),
                syncs_in: self.syncs.then_some(self.run.path()),
            },
            run: &self.recorded_as,
            path: &home.tree(self.run.id(), id),
            checkout: &self.worktrees.checkout,
            scratch: &self.run.git_scratch(),
            list_lock: &home.trees_lock(),
        });
        // Whatever git made of a directory that was away says nothing of the tree.
        self.run.check_present().and(outcome)
    }

    pub fn snapshot(&self, stage: StepId) -> io::Result<Vec<Fact>> {
        let commit = self.with_tree(&stage, |tree| {
            lasting(crash::around("tree.snapshot", || {
                let commit = persist(|| self.record_checkout(tree))?;
                tree.repository.sync(worktree::recently()).map(|()| commit)
            }))
        })?;
        Ok(vec![match commit {
            Ok(commit) => Fact::Based { stage, commit },
            // Only a `{diff}` needs this one, and will say that there is none.
            Err(_) if stage == StepId::RUN => Fact::Based { stage, commit: String::new() },
            Err(error) => {
                let error = format!("the checkout could not be recorded: {error}");
                Fact::Aborted(Fault::new(Reason::Spawn, error))
            }
        }])
    }

    /// Without this commit, a rerun only reuses less.
    pub fn leave_checkout(&self) -> io::Result<Vec<Fact>> {
        let commit =
            self.with_tree(&StepId::RUN, |tree| Ok(crash::around("tree.leave", || self.record_checkout(tree)).ok()))?;
        Ok(vec![Fact::CheckoutLeft { commit }])
    }

    pub fn make(&self, make: Make) -> io::Result<Vec<Fact>> {
        let Make { step, tree: id, commit, was_kept, setup_edits, work } = make;
        let make = |tree: &Tree| {
            let start = tree.before_setup(&commit, &setup_edits)?;
            tree.make(&start, self.spares.as_deref())?;
            // A set-up may be unable to fetch a submodule's commit that is among the user's uncommitted changes.
            let of_work = tree.submodules_changed_by(&work)?;
            tree.stage_submodules(&start, |path| self.worktrees.setup.is_none() || of_work.contains(path))?;
            self.include(&id, tree, &start)?;
            if self.worktrees.setup.is_none() {
                self.restore_ignored(&id, tree)?;
            }
            Ok(start)
        };
        let made = self.with_tree(&id, |tree| match (was_kept && tree.path.exists(), tree.exists()) {
            (true, true) => Ok(Ok(commit.clone())),
            (true, false) => {
                let error = format!("{} may hold work and is no longer a worktree; move it away", tree.path.display());
                Ok(Err(Fault::new(Reason::Spawn, error)))
            }
            (false, _) => match crash::around("tree.make", || persist(|| make(tree))) {
                Ok(start) => Ok(Ok(start)),
                Err(error) => self.give_up_making(tree, error).map(Err),
            },
        })?;
        Ok(vec![match made {
            Ok(commit) => Fact::TreeMade { path: self.run.home().tree(self.run.id(), &id), tree: id, commit },
            Err(fault) => {
                let error = format!("its worktree could not be made: {}", fault.error);
                Fact::Refused { step, fault: Fault { error, ..fault } }
            }
        }])
    }

    /// Removes a half-made tree. If it was the tree that filled the disk, waiting would not help.
    fn give_up_making(&self, tree: &Tree, error: io::Error) -> io::Result<Fault> {
        let home = self.run.home();
        let was_full = home.free_space()? < NO_ROOM || error.kind() == io::ErrorKind::StorageFull;
        let _ = tree.remove();
        match (was_full, home.free_space()?) {
            (true, 0) => Err(io::ErrorKind::StorageFull.into()),
            (true, free) => {
                let room = format!("the disk of {} has {} free", home.root().display(), units::size(free));
                Ok(Fault::new(Reason::Storage, format!("there is no space for it: {room}; {error}")))
            }
            (false, _) if durable::is_transient(&error) => Err(error),
            (false, _) => Ok(Fault::new(Reason::Spawn, error)),
        }
    }

    /// Notes what the set-up `job` brought in. Returns the fact, and notes for the step.
    pub fn seal(&self, save: &Save, job: &JobId, has_failed: bool) -> io::Result<Result<(Fact, Vec<String>), Fault>> {
        let Save { tree: id, state, since, .. } = save;
        let began = self.run.attempt(job).job_file();
        let sealed = self.with_tree(id, |tree| {
            lasting(crash::around("tree.seal", || {
                // This comes first, since a repair may give all files a new time.
                let outcome = persist(|| tree.note_setup(&state.tip, &began, has_failed))?;
                let script = self.worktrees.setup.as_deref().unwrap_or_default();
                let notes = persist(|| self.repair(id, tree, Source::Setup { commit: &state.tip, script }))?;
                let known = state.stamps.as_ref().filter(|known| known.setup == script);
                let Sealed { commit, excluded, is_undone, notes: more } =
                    persist(|| tree.seal(&history(state), known))?;
                let edits = Change { from: state.tip.clone(), to: commit.clone(), files: 0 };
                persist(|| tree.refuse_moved_submodules(edits.clone(), &state.spans()))?;
                let outcome = if is_undone && !has_failed { SetupOutcome::Undone } else { outcome };
                let stamps = match known {
                    None if !has_failed => Some(persist(|| tree.stamps(script, &state.tip, &commit))?),
                    known => known.cloned(),
                };
                self.restore_ignored(id, tree)?;
                tree.repository.sync(*since)?;
                Ok((Fact::TreeReady { tree: id.clone(), commit, excluded, outcome, stamps }, [more, notes].concat()))
            }))
        })?;
        Ok(sealed.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => Fault::new(Reason::Spawn, error),
            _ => unreadable(error),
        }))
    }

    /// Returns the fact, and notes for the step, or else why its work is not safe on disk.
    pub fn save(&self, save: Save) -> io::Result<(Fact, Result<Vec<String>, Fault>)> {
        let Save { step, tree: id, state, from, subject, since, is_complete, own_job, is_alone, .. } = save;
        let tasks = save.task_file.as_ref().map(|file| KeptTasks { file, as_in: &save.tasks_as_in });
        let reference = WorktreeStatus::reference(self.run.id(), &step);
        self.with_tree(&id, |tree| {
            let save = || {
                let may_repair = own_job.is_some() && is_alone && tree.exists();
                let repaired = if may_repair { self.repair_after_step(&id, tree)? } else { Ok(Vec::new()) };
                let mut saved = tree.save(&History { tasks, ..history(&state) }, &from, &reference, &subject, since)?;
                // A step that goes on needs its stash, and so does the user if that has all of the work.
                let has_other_work = saved.change.is_some() || !state.changes.is_empty();
                if saved.has_stash && !(is_complete && has_other_work) {
                    saved.doubt.get_or_insert("it has left changes in its stash".into());
                }
                if let Some(job) = &own_job {
                    self.save_ignored(job, &id, tree, &mut saved)?;
                }
                let failure = repaired.map(|notes| saved.notes.extend(notes)).err();
                Ok((saved, failure))
            };
            let saved = crash::around("tree.save", || persist(save));
            let (Saved { change, doubt, notes, .. }, failure) = match lasting(saved)? {
                Ok(saved) => saved,
                Err(error) => {
                    let doubt = format!("its changes could not be saved: {error}");
                    // If git was stopped, so is the run, and the tree is taken up again.
                    let failure =
                        (error.kind() != io::ErrorKind::Interrupted).then(|| Fault::new(Reason::Storage, &doubt));
                    (Saved { change: None, doubt: Some(doubt), has_stash: false, notes: Vec::new() }, failure)
                }
            };
            // Then the tree is the only copy of some work.
            let synced = if doubt.is_some() && self.syncs { self.sync_whole(tree.path) } else { Ok(()) };
            let failure = failure.or(synced.err().map(Fault::unsynced));
            Ok((Fact::Saved { step, change, doubt }, failure.map_or(Ok(notes), Err)))
        })
    }

    fn sync_whole(&self, tree: &Path) -> io::Result<()> {
        let dirs = vec![tree.to_owned(), self.worktrees.git_dir.clone()];
        Changes { dirs, since: 0, shared_in: Some(self.run.path().to_owned()) }.sync()
    }

    pub fn remove(&self, id: StepId) -> io::Result<Vec<Fact>> {
        let removed = self.with_tree(&id, |tree| {
            // Whatever is not kept is removed.
            let _ = self.spares.as_ref().map(|spares| spares.keep(tree));
            lasting(crash::around("tree.remove", || tree.remove().and_then(|()| self.remove_support(&id))))
        })?;
        // A link that stays holds no ports.
        let _ = self.run.home().release_ports();
        let kept = removed.err().map(|error| format!("it could not be removed: {error}"));
        Ok(vec![Fact::TreeClosed { tree: id, kept, salvaged: None }])
    }

    /// Removes what is left of trees that were being made when a supervisor died. The `known` ones stay.
    pub fn remove_strays(&self, known: &BTreeSet<StepId>) -> io::Result<Vec<Fact>> {
        let (home, run) = (self.run.home(), self.run.id());
        let registered =
            self.with_tree(&StepId::RUN, |tree| Ok(tree.repository.worktree_names().unwrap_or_default()))?;
        let paths = home.trees_of(run)?.into_iter().chain(registered.into_iter().map(PathBuf::from));
        let found: BTreeSet<StepId> =
            paths.filter_map(|path| Home::tree_id(run, path.file_name()?.to_str()?)).collect();
        for id in found.difference(known) {
            self.remove(id.clone())?;
        }
        Ok(Vec::new())
    }

    /// Takes away a tree that a power cut may have spoiled, keeping all that it held. `number` is
    /// the same each time that this is tried for one restart.
    pub fn salvage(&self, id: StepId, state: &Worktree, number: u64) -> io::Result<Vec<Fact>> {
        let name = format!("salvaged-{id}-{number}");
        let reference = format!("{}{name}", WorktreeStatus::references(self.run.id()));
        let aside = self.run.home().tree_aside(self.run.id(), &name);
        let has_commit = self.with_tree(&id, |tree| {
            if tree.path.exists() {
                let salvaged = crash::around("tree.salvage", || persist(|| tree.salvage(&history(state), &reference)));
                let is_whole = matches!(lasting(salvaged)?, Ok(None)) && state.doubt.is_none();
                if !is_whole {
                    crash::around("tree.aside", || fs::rename(tree.path, &aside))?;
                }
            }
            // If it stays, the next attempt to make it says why.
            let _ = lasting(tree.remove())?;
            persist(|| tree.repository.has(&reference))
        })?;
        let places: Vec<String> =
            [has_commit.then_some(reference), aside.exists().then(|| aside.display().to_string())]
                .into_iter()
                .flatten()
                .collect();
        let salvaged = (!places.is_empty()).then(|| places.join(" and "));
        Ok(vec![Fact::TreeClosed { tree: id, kept: None, salvaged }])
    }
}
