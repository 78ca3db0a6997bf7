//! Sets the chores that make, save and remove the run's worktrees.

use std::io;
use std::time::{Duration, Instant};

use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::{Make, Save, TreeOps};
use crate::engine::{Changed, Merge, TaskRun, TreeStage};
use crate::model::Millis;
use crate::model::fact::{Ending, Fact, Verdict};
use crate::model::id::{JobId, Part, StepId};
use crate::model::outcome::{Fault, Reason};

/// However little time steps get to stop, saving what they did is worth this much.
const LEAST_GIT_GRACE: Millis = 5000;

impl Supervisor<'_> {
    pub(super) fn add_git_chore(
        &mut self,
        subject: Subject,
        work: impl FnOnce(&TreeOps) -> io::Result<Vec<Fact>> + Send + 'static,
    ) -> io::Result<()> {
        if self.chores.has(&subject) {
            return Ok(());
        }
        let Some(worktrees) = self.plan.worktrees.clone() else {
            return self.record(Fact::Aborted(Fault::new(Reason::Corrupt, "the plan has no repository")));
        };
        let tree_ops = TreeOps {
            run: self.run.clone(),
            recorded_as: self.plan.recorded_as().clone(),
            worktrees,
            environ: self.environ.clone(),
            // A landing's checks leave no work to sync, but its commits are work.
            syncs: self.plan.sync_work || self.plan.workflow.is_landing(),
            lock: self.git_lock.clone(),
            spares: self.spares.clone(),
        };
        self.chores.add(subject, move || work(&tree_ops));
        Ok(())
    }

    pub(super) fn tree_exists(&self, id: &StepId) -> bool {
        self.run.home().tree(self.run.id(), id).join(".git").is_file()
    }

    fn is_suspect(&self, task: &TaskRun) -> bool {
        task.tree().and_then(|id| self.engine.tree(&id)).is_some_and(|tree| matches!(tree.stage, TreeStage::Suspect(_)))
    }

    pub(super) fn snapshot(&mut self, stage: StepId) -> io::Result<()> {
        self.add_git_chore(Subject::Checkout, |tree_ops| tree_ops.snapshot(stage))
    }

    pub(super) fn leave_checkout(&mut self) -> io::Result<()> {
        self.add_git_chore(Subject::Checkout, TreeOps::leave_checkout)
    }

    pub(super) fn diff(&mut self, step: StepId, changed: Changed) -> io::Result<()> {
        let is_for_agent = self.engine.task(&step).is_some_and(|task| task.spec.agent().is_some() && !task.is_reviewer);
        self.add_git_chore(Subject::Diff(step.clone()), move |tree_ops| tree_ops.diff(step, &changed, is_for_agent))
    }

    pub(super) fn merge(&mut self, merge: Merge) -> io::Result<()> {
        let id = merge.into.as_ref().map(|(tree, _)| tree.clone());
        let on_disk =
            id.as_ref().and_then(|id| self.engine.tree(id)).filter(|tree| tree.stage != TreeStage::Removed).cloned();
        self.add_git_chore(id.map_or(Subject::Checkout, Subject::Tree), |tree_ops| tree_ops.merge(merge, on_disk))
    }

    pub(super) fn make_tree(&mut self, step: StepId, tree: StepId, commit: String) -> io::Result<()> {
        let was_kept = self.engine.tree(&tree).is_some_and(|tree| matches!(tree.stage, TreeStage::Kept(_)));
        let earlier: Vec<_> = tree.and_ancestors().filter_map(|id| self.engine.tree(&id)).collect();
        let setup_edits = earlier.iter().filter_map(|tree| tree.setup_edits.clone()).collect();
        let work = earlier.iter().flat_map(|tree| tree.spans()).collect();
        let make = Make { step, tree, commit, was_kept, setup_edits, work };
        self.add_git_chore(Subject::Tree(make.tree.clone()), |tree_ops| tree_ops.make(make))
    }

    /// Ends the git of a cancelled run once it has had the time that a step gets: a filter may hang.
    pub(super) fn stop_git(&self) -> Option<Instant> {
        let asked_at = self.engine.cancelled_by().and_then(|request| self.run.request_time(request))?;
        let began = self.chores.last_begun().filter(|_| self.engine.is_winding_up())?;
        // A time that lies ahead is from before the clock was set back.
        let since = [asked_at, began].into_iter().filter(|at| *at <= runner::now()).max().unwrap_or_default();
        if runner::now() >= since + self.plan.limits.stop_grace.max(LEAST_GIT_GRACE) {
            ["git", runner::sandbox::PROGRAM].into_iter().for_each(runner::spawn::kill_children);
        }
        Some(Instant::now() + Duration::from_millis(100))
    }

    /// Records a job's verdict. One that ran in a worktree waits until what it did there is saved.
    pub(super) fn conclude(&mut self, job: JobId, mut verdict: Verdict) -> io::Result<()> {
        let task = self.engine.task(&job.step).filter(|_| job.part != Part::Notice).cloned();
        let Some((task, save)) = task.and_then(|task| self.plan_save(&task).map(|save| (task, save))) else {
            return self.record(Fact::judged(job, verdict));
        };
        if self.is_suspect(&task) && !self.plan.workflow.is_landing() {
            match job.part {
                _ if verdict.ending != Ending::Complete || task.is_reviewer => {}
                // Its tree no longer shows whether it has edited the work, so it runs again.
                Part::Verify => verdict.ending = Ending::Stopped,
                // These ran on work that was saved before they began.
                Part::Rebuild | Part::OldTests => {}
                Part::Setup | Part::Work | Part::Attach | Part::Notice => {
                    let error = "the machine went down before the work in its worktree was saved";
                    verdict.ending = Ending::Failed(Fault::new(Reason::Lost, error));
                }
            }
            return self.record(Fact::judged(job, verdict));
        }
        let subject = Subject::Tree(save.tree.clone());
        if self.chores.has(&subject) {
            self.unconcluded.push((job, verdict));
            return Ok(());
        }
        match job.part {
            _ if self.plan.workflow.is_landing() => self.conclude_in_landing(job, verdict),
            Part::Setup => self.conclude_setup(&task, save, job, verdict),
            Part::Rebuild if let Some(files) = task.judged_files() => {
                self.conclude_rebuild(save, files.clone(), job, verdict)
            }
            Part::Rebuild | Part::Notice => self.record(Fact::judged(job, verdict)),
            _ if let Some(files) = task.judged_files() => self.conclude_check(&task, save, files.clone(), job, verdict),
            Part::Work | Part::Verify | Part::OldTests | Part::Attach => self.add_git_chore(subject, move |tree_ops| {
                let (saved, safe) = tree_ops.save(Save { is_complete: verdict.ending == Ending::Complete, ..save })?;
                match safe {
                    Ok(notes) => verdict.notes.extend(notes),
                    Err(fault) => verdict.ending.spoil(fault),
                }
                Ok(vec![saved, Fact::judged(job, verdict)])
            }),
        }
    }

    fn conclude_setup(&mut self, task: &TaskRun, save: Save, job: JobId, mut verdict: Verdict) -> io::Result<()> {
        match &mut verdict.ending {
            Ending::Complete => {}
            Ending::Failed(fault) if fault.reason == Reason::Exit && self.engine.starts_without_setup(task) => {
                // It is now for the check to fail.
                fault.reason = Reason::Verify;
                verdict.notes.push(format!("it went on in spite of {}", fault.error));
            }
            Ending::Failed(_) | Ending::Held(_) | Ending::Stopped => return self.record(Fact::judged(job, verdict)),
        }
        self.add_git_chore(Subject::Tree(save.tree.clone()), move |tree_ops| {
            let mut facts = Vec::new();
            match tree_ops.seal(&save, &job, verdict.ending != Ending::Complete)? {
                Ok((ready, notes)) => {
                    facts.push(ready);
                    verdict.notes.extend(notes);
                }
                Err(fault) => verdict.ending = Ending::Failed(fault),
            }
            facts.push(Fact::judged(job, verdict));
            Ok(facts)
        })
    }

    /// For a step that has a verdict, or none to come, and is not saved: its keeper never started it, the
    /// machine went down, or its verdict was stored without a save, as in format 1.
    pub(super) fn save_changes(&mut self, step: StepId) -> io::Result<()> {
        self.checked_trees.forget_step(&step);
        let task = self.engine.task(&step).filter(|_| !self.plan.workflow.is_landing());
        let judged = task.and_then(TaskRun::judged_files).cloned();
        // What a check leaves behind is no more trusted than a lost attempt's work.
        let is_salvage = |task: &TaskRun| {
            self.is_suspect(task) && (task.changes.is_some() || !task.is_complete() || judged.is_some())
        };
        match task.filter(|task| !is_salvage(task)).and_then(|task| self.plan_save(task)) {
            Some(save) => self.add_git_chore(Subject::Tree(save.tree.clone()), |tree_ops| match judged {
                Some(files) => Ok(vec![tree_ops.put_back(save, &files, None)?.0]),
                None => Ok(vec![tree_ops.save(save)?.0]),
            }),
            None => {
                let tree = task.and_then(TaskRun::tree).and_then(|id| self.engine.tree(&id));
                let doubt = tree.and_then(|tree| tree.doubt.clone());
                self.record(Fact::Saved { step, change: None, doubt })
            }
        }
    }

    fn plan_save(&self, task: &TaskRun) -> Option<Save> {
        let tree = task.tree()?;
        let state = self.engine.tree(&tree)?.clone();
        // If nothing has come between, this save extends the step's last one.
        let last = task.changes.iter().flatten().next_back().filter(|last| last.to == state.tip);
        let title = self.secrets.gist(&task.spec.options.label.clone().unwrap_or(task.spec.title()), 50);
        let last_job = task.jobs().next_back().map(|(job, _)| job);
        // A repair's tree may begin with a conflict's markers among the tasks.
        let base = self.plan.worktrees.as_ref().map(|trees| &trees.base);
        // A pull request's branch may have a reviewer's edits to them.
        let of_request = self.plan.work.from_request.as_ref().map(|from| &from.files);
        let repair_base = self.plan.work.repairs.as_ref().and(of_request.or(base));
        Some(Save {
            task_file: self.plan.task_file(),
            tasks_as_in: repair_base.unwrap_or(&state.tip).clone(),
            step: task.id.clone(),
            from: last.map_or(&state.tip, |last| &last.from).clone(),
            subject: format!("{title} (cohort run {}, step {})", self.run.id(), task.id),
            since: task.started_at().unwrap_or(0),
            is_complete: task.is_complete(),
            own_job: last_job.filter(|job| !task.is_check && matches!(job.part, Part::Work | Part::Attach)).cloned(),
            is_alone: self.spares.is_some() && self.engine.users_of(&tree).all(|job| Some(job) == last_job),
            tree,
            state,
        })
    }

    /// Call this before the run comes to rest. Returns whether it has set a chore that must be done first.
    pub(super) fn remove_strays(&mut self) -> io::Result<bool> {
        if self.plan.worktrees.is_none() || !std::mem::take(&mut self.may_have_strays) {
            return Ok(false);
        }
        let known = self.engine.trees().filter(|(_, tree)| tree.stage != TreeStage::Removed).map(|(id, _)| id.clone());
        let known = known.collect();
        let is_landing = self.plan.workflow.is_landing() && self.plan.workflow.prepared_commits().is_none();
        let tidy = move |tree_ops: &TreeOps| {
            if is_landing {
                tree_ops.finish_landing()?;
            }
            tree_ops.remove_strays(&known)
        };
        self.add_git_chore(Subject::Checkout, tidy).map(|()| true)
    }

    pub(super) fn close_tree(&mut self, id: StepId) -> io::Result<()> {
        let subject = Subject::Tree(id.clone());
        self.evict_forks(&id)?;
        // A landing's tree holds no work.
        match self.engine.tree(&id).filter(|_| !self.plan.workflow.is_landing()).cloned() {
            Some(state) if let TreeStage::Suspect(number) = state.stage => {
                self.add_git_chore(subject, move |tree_ops| tree_ops.salvage(id, &state, number))
            }
            Some(state) if state.doubt.is_some() && state.path.exists() => {
                self.record(Fact::TreeClosed { tree: id, kept: state.doubt, salvaged: None })
            }
            Some(_) | None => self.add_git_chore(subject, |tree_ops| tree_ops.remove(id)),
        }
    }
}
