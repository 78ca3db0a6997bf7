//! Both sides of a baseline: a task that awaits it, and the run itself, which goes once no task needs it.

use std::{fs, io};

use runner::crash;

use super::Supervisor;
use crate::model::fact::{Fact, Request, Resume};
use crate::model::id::RunId;
use crate::model::outcome::{Fault, Reason, State};
use crate::model::status::WorktreeStatus;
use crate::queue::Queue;
use crate::reconcile::{self, is_baseline_needed};
use crate::store::{self, Line, RunDir};
use crate::worktree::{Git, Repository};

/// How many bytes of the end of each log are shown.
const SHOWN: u64 = 700;
/// How often a baseline that crashes keep losing is started again.
const MOST_RESUMES: u32 = 20;

impl Supervisor<'_> {
    /// Says whether the run has to wait. Only a baseline that is complete lets it start.
    pub(super) fn await_baseline(&mut self, id: &RunId) -> io::Result<bool> {
        let baseline = self.run.home().run(id);
        let cause = match baseline.state() {
            Some(State::Queued | State::Running) => return Ok(true),
            Some(State::Complete) => {
                self.line_up_tasks(&baseline)?;
                return self.record(Fact::Released).map(|()| false);
            }
            Some(State::Failed) if self.resume_if_lost(&baseline)? => return Ok(true),
            Some(State::Failed) => self.baseline_failure(&baseline),
            Some(state) => format!("the baseline {id}, which checks the starting files, is {state}"),
            None => format!("the baseline {id}, which checks the starting files, was removed"),
        };
        self.record(Fact::Halted(Fault::new(Reason::Baseline, cause))).map(|()| false)
    }

    /// The first task to wake gives each its place in line, so that they start in the order of their list.
    fn line_up_tasks(&self, baseline: &RunDir) -> io::Result<()> {
        let home = self.run.home();
        let queue = Queue::of(home);
        let lock = home.lock_queue()?;
        if queue.place(&self.plan).is_some() {
            return Ok(());
        }
        for task in baseline.waiters()?.iter().map(|id| home.run(id)) {
            // One that has been sent a request may be paused or cancelled, and takes its place for itself.
            let is_untouched = !task.has_request(1) && task.state() == Some(State::Queued);
            if is_untouched && let Ok(plan) = task.plan_as_submitted() {
                queue.enter(&lock, &plan, Line::Waiting)?;
            }
        }
        Ok(())
    }

    /// A crash says nothing of the starting files, and must not hold a night's work up. Says whether it runs again.
    fn resume_if_lost(&self, baseline: &RunDir) -> io::Result<bool> {
        let Some(status) = baseline.status() else { return Ok(false) };
        if status.state != State::Failed {
            // Another task has just resumed it, and this one looks again when it rests.
            return Ok(true);
        }
        if status.cause.reason != Some(Reason::Lost) || status.requests >= MOST_RESUMES {
            return Ok(false);
        }
        let env = fs::read(self.run.env_file())?;
        reconcile::request(baseline, &Request::Resume(Resume::default()), Some(&env)).map(|_| true)
    }

    fn baseline_failure(&self, baseline: &RunDir) -> String {
        let status = baseline.status();
        let of_step = status.as_ref().and_then(|status| status.steps.first()?.cause.error.clone());
        let error = of_step.or(status.and_then(|status| status.cause.error)).unwrap_or_default();
        let last_job = baseline.load().ok().and_then(|engine| Some(engine.tasks().next()?.jobs().last()?.0.clone()));
        let mut lines = vec![format!("the baseline {} failed on the starting files: {error}", baseline.id())];
        if let Some(job) = last_job {
            let printed = store::printed_by(&baseline.attempt(&job), SHOWN, &self.secrets);
            lines.extend(printed.lines().filter(|line| !line.is_empty()).map(|line| format!("  {line}")));
        }
        lines.join("\n")
    }

    /// For a task: tells its baseline once that is of no more use to it.
    pub(super) fn leave_baseline(&mut self) -> io::Result<()> {
        let Some(id) = self.plan.baseline.clone() else { return Ok(()) };
        let needs_it = self.engine.awaited_baseline().is_some() && !self.engine.state().has_ended();
        let had_left = std::mem::replace(&mut self.has_left_baseline, !needs_it);
        if needs_it || had_left {
            return Ok(());
        }
        self.commit()?;
        let baseline = self.run.home().run(&id);
        if baseline.remove_waiter(self.run.id())? {
            baseline.ring();
            reconcile::repaired(&baseline);
        }
        Ok(())
    }

    /// For a baseline: stops it if its tasks have all been cancelled, or have gone on without it.
    pub(super) fn stop_unneeded_baseline(&mut self) -> io::Result<()> {
        let is_going = !self.engine.state().has_ended() && !self.engine.is_cancelled();
        if !self.plan.is_baseline || !is_going || is_baseline_needed(&self.run)? {
            return Ok(());
        }
        // Taking the lock brings into view the tasks that a killed submit has left out.
        let lock = self.run.home().lock_queue()?;
        if !is_baseline_needed(&self.run)? {
            self.run.file_request(&lock, &Request::Cancel, None)?;
        }
        drop(lock);
        self.read_requests()
    }

    /// For a baseline that has ended.
    pub(super) fn remove_unneeded_baseline(&self) -> io::Result<()> {
        let home = self.run.home();
        if is_baseline_needed(&self.run)? {
            return Ok(());
        }
        if !home.trees_of(self.run.id())?.is_empty() {
            // Its tree could not be removed, so `rm` must know of it.
            return reconcile::retire(&self.run, None, self.engine.requests());
        }
        if let Some(trees) = &self.plan.worktrees {
            let repository = Repository { git: Git::in_repository(&self.environ, &trees.git_dir), syncs_in: None };
            // The repository may be gone, and its refs with it.
            let _ = repository.delete_refs(&WorktreeStatus::references(self.run.id()));
        }
        let lock = home.lock_queue()?;
        if is_baseline_needed(&self.run)? || self.run.has_request(self.engine.requests() + 1) {
            return Ok(());
        }
        crash::around("baseline.remove", || self.run.discard(&lock))?;
        home.forget_work(&lock, self.run.id())?;
        drop(lock);
        home.empty_trash()
    }
}
