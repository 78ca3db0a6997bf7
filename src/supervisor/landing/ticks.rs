//! Decides whether a piece of work still answers its backlog task, and makes the commit that ticks that.

use std::io;

use super::Lander;
use crate::model::land::{Candidate, Rejection};
use crate::model::text;
use crate::model::tick::{DueTick, SubmittedTask, TaskChange, TaskFile, TaskTrailer};
use crate::model::work::{Concern, ConcernKind, WorkRecord};
use crate::supervisor::task_change::{self, Found, Target};
use crate::worktree::branch::Line;
use crate::worktree::landed::Branch;
use crate::worktree::{Git, tasks, trailers};

/// What the landing of one piece of work does about its task.
#[derive(Default)]
pub(super) struct TaskLanding {
    pub trailer: Option<TaskTrailer>,
    pub tick: Option<DueTick>,
    /// How a task that was changed meanwhile is handled.
    pub note: Option<String>,
}

pub(super) enum TaskVerdict {
    Lands(TaskLanding),
    /// The task has changed so much that a person must decide.
    NeedsReview(Rejection),
}

pub(super) struct TaskLander<'a> {
    pub git: &'a Git<'a>,
    pub candidate: &'a Candidate,
    pub submitted: SubmittedTask,
    /// The file that its agent saw the task in, which may have been renamed since.
    old_file: Option<TaskFile>,
    pub record: WorkRecord,
    pub target: Target<'a>,
}

impl Lander<'_> {
    /// Present if `candidate` is for a task of a backlog.
    pub(super) fn task_lander<'a>(
        &self,
        git: &'a Git,
        candidate: &'a Candidate,
        target: Target<'a>,
    ) -> io::Result<Option<TaskLander<'a>>> {
        let Some(mut submitted) = candidate.task.clone() else { return Ok(None) };
        let old_file = submitted.file();
        task_change::follow_rename(git, &mut submitted, &candidate.base)?;
        Ok(Some(TaskLander { git, candidate, submitted, old_file, record: self.work(&candidate.work)?.record, target }))
    }
}

impl TaskLander<'_> {
    fn find(&self) -> io::Result<Option<Found>> {
        let Some(mut found) = task_change::find(self.git, &self.submitted, Some(&self.target))? else {
            return Ok(None);
        };
        // The branch may not have the rename yet.
        if let Some((new, old)) = found.tick.path.clone().zip(self.old_file.as_ref())
            && new != old.path
            && tasks::read(self.git, self.target.tip, &new)?.is_none()
        {
            found.tick.untracked = Some(self.submitted.checkout.join(new));
            found.tick.path = Some(old.path.clone());
        }
        Ok(Some(found))
    }

    /// For work whose changes the branch has already: whether its task is still open, and no commit has landed it.
    pub fn is_due(&self) -> io::Result<bool> {
        let found = self.find()?;
        Ok(found.is_none_or(|found| found.change.is_open()) && !self.has_trailer()?)
    }

    /// Whether a commit of the branch has the task's trailer, under whatever id a rebase has given it.
    fn has_trailer(&self) -> io::Result<bool> {
        let task = &self.submitted.task;
        let landed = trailers::landed_tasks(self.git, self.target.tip, &task.source)?;
        Ok(landed.get(&task.id).into_iter().flatten().any(|commit| commit.names(&task.title)))
    }

    /// Why a person should say whether the work, which leads from the commit `base` to `merged`, has done its task.
    pub fn doubt(&self, lander: &Lander, merged: &str, base: &str) -> io::Result<Option<Rejection>> {
        if !self.record.landings.is_empty() {
            return Ok(None);
        }
        // An agent that gives up often leaves a note in the backlog, and the checks pass as they did before.
        if !self.candidate.is_approved
            && let Some(file) = self.submitted.file()
            && self.git.differing(base, merged)? == [file.path.as_path()]
        {
            let files = vec![file.path.to_string_lossy().into_owned()];
            let text = format!("it changes nothing but its backlog, {}", text::paths(&[file.path]));
            return Ok(Some(Rejection::for_review(Concern { files, ..Concern::new(ConcernKind::Protected, text) })));
        }
        let branch = Branch { git: self.git, name: Some(self.target.branch), tip: self.target.tip };
        for dependency in &self.candidate.builds_on {
            let mut is_lost = true;
            for landed in &lander.tree_ops.run.home().current_work(&dependency.work)?.record.landings {
                is_lost = is_lost && !branch.has_in_effect(landed)?;
            }
            let change = TaskChange::LostDependency(dependency.name());
            if is_lost && !self.record.approved_task_changes.contains(&change) {
                let what = change.describe(&self.submitted.task).unwrap_or_default();
                return Ok(Some(self.rejection(change, &what)));
            }
        }
        Ok(None)
    }

    pub fn judge(&self) -> io::Result<TaskVerdict> {
        let trailer = Some(TaskTrailer::of(&self.submitted.task, &self.candidate.redactor));
        let found = self.find()?;
        if !self.record.landings.is_empty() {
            // The tick is this work's own. It is made again only on another branch, or if someone has taken it back.
            let is_open =
                found.as_ref().is_some_and(|it| it.change.is_as_submitted() && !it.tick.locator.has_no_status);
            if !is_open && self.has_trailer()? {
                return Ok(TaskVerdict::Lands(TaskLanding::default()));
            }
            let is_same_task = |found: &Found| found.change.is_as_submitted() || found.change == TaskChange::Ticked;
            let tick = found.filter(is_same_task).map(|found| found.tick);
            return Ok(TaskVerdict::Lands(TaskLanding { trailer, tick, note: None }));
        }
        let Some(Found { change, tick }) = found else {
            return Ok(TaskVerdict::Lands(TaskLanding { trailer, ..TaskLanding::default() }));
        };
        let note = match change.describe(&self.submitted.task) {
            None => None,
            Some(what) if change.is_as_submitted() => Some(format!("{what}, and is ticked all the same")),
            Some(what) if self.record.approved_task_changes.contains(&change) => {
                Some(format!("{what}, and a person approved the work"))
            }
            Some(what) => return Ok(TaskVerdict::NeedsReview(self.rejection(change, &what))),
        };
        // Its file may hold another task by now.
        let tick = (change != TaskChange::Deleted).then_some(tick);
        Ok(TaskVerdict::Lands(TaskLanding { trailer, tick, note }))
    }

    fn rejection(&self, change: TaskChange, what: &str) -> Rejection {
        let ticks = if change.is_open() { " and tick the task" } else { "" };
        let text = format!("{what}; approve the work to land it{ticks}, or dismiss it");
        let files = vec![self.submitted.task.source.clone()];
        let concern = Concern { files, ..Concern::new(ConcernKind::Task, text) };
        Rejection { task_change: Some(change), ..Rejection::for_review(concern) }
    }
}

impl TaskLanding {
    pub fn add_trailer(&self, message: &str) -> String {
        self.trailer.as_ref().map_or_else(|| message.to_owned(), |trailer| trailer.add_to(message))
    }

    /// Ticks the task in the last of the commits that `line` has after `base`. That gets the trailer too, unless a
    /// merge commit is to follow.
    pub fn amend(&self, git: &Git, line: &mut Line, base: &str, message: &str, is_linear: bool) -> io::Result<()> {
        let Some(trailer) = &self.trailer else { return Ok(()) };
        let tree = match &self.tick {
            Some(DueTick { path: Some(path), locator, .. }) => tasks::tick(git, &line.tip, path, &[locator])?,
            Some(_) | None => git.tree_of(&line.tip)?,
        };
        let is_last = is_linear || line.commits_after(base)?.len() <= 1;
        line.amend(base, &tree, is_last.then_some(trailer), message)
    }
}
