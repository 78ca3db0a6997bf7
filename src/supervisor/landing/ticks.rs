//! Decides whether a piece of work still answers its backlog task, and makes the commit that ticks that.

use std::io;

use crate::backlog::Drift;
use crate::model::land::Candidate;
use crate::model::tick::{DueTick, SubmittedTask, TaskTrailer};
use crate::model::work::{Concern, ConcernKind, WorkRecord};
use crate::supervisor::task_state::{self, Found, Target, TaskState};
use crate::worktree::branch::Line;
use crate::worktree::{Git, tasks, trailers};

/// What the landing of one piece of work does about its task.
#[derive(Default)]
pub(super) struct TaskLanding {
    pub trailer: Option<TaskTrailer>,
    pub tick: Option<DueTick>,
    /// How a task that was changed meanwhile is handled.
    pub note: Option<String>,
}

pub(super) struct TaskLander<'a> {
    pub git: &'a Git<'a>,
    pub candidate: &'a Candidate,
    pub submitted: &'a SubmittedTask,
    pub record: WorkRecord,
    pub target: Target<'a>,
}

impl TaskLander<'_> {
    /// For work whose changes the branch has already: whether its task is still open, and no commit has landed it.
    pub fn is_due(&self) -> io::Result<bool> {
        let found = task_state::find(self.git, self.submitted, Some(&self.target))?;
        Ok(found.is_none_or(|found| matches!(found.state, TaskState::Open(_))) && !self.has_trailer()?)
    }

    /// Whether a commit of the branch has the task's trailer, under whatever id a rebase has given it.
    fn has_trailer(&self) -> io::Result<bool> {
        let task = &self.submitted.task;
        let landed = trailers::landed_tasks(self.git, Some(self.target.branch), &task.source)?;
        Ok(landed.get(&task.id).into_iter().flatten().any(|commit| commit.names(&task.title)))
    }

    /// The concern is for a task that has changed so much that a person must decide.
    pub fn plan(&self) -> io::Result<Result<TaskLanding, Concern>> {
        let trailer = Some(TaskTrailer::of(&self.submitted.task, &self.candidate.redactor));
        let found = task_state::find(self.git, self.submitted, Some(&self.target))?;
        if !self.record.landings.is_empty() {
            // The tick is this work's own. It is made again only on another branch, or if someone has taken it back.
            let is_open = found.as_ref().is_some_and(|found| found.state.is_as_submitted());
            if !is_open && self.has_trailer()? {
                return Ok(Ok(TaskLanding::default()));
            }
            let is_same_task = |found: &Found| found.state != TaskState::Open(Drift::Reworded);
            let tick = found.filter(is_same_task).map(|found| found.tick);
            return Ok(Ok(TaskLanding { trailer, tick, note: None }));
        }
        let Some(Found { state, tick }) = found else {
            return Ok(Ok(TaskLanding { trailer, ..TaskLanding::default() }));
        };
        let note = match state.describe(self.submitted) {
            None => None,
            Some(what) if state.is_as_submitted() => Some(format!("{what}, and is ticked all the same")),
            Some(what) if self.record.is_task_change_approved => {
                Some(format!("{what}, and a person approved the work"))
            }
            Some(what) => return Ok(Err(self.concern(&state, &what))),
        };
        Ok(Ok(TaskLanding { trailer, tick: Some(tick), note }))
    }

    fn concern(&self, state: &TaskState, what: &str) -> Concern {
        let ticks = if matches!(state, TaskState::Open(_)) { " and tick the task" } else { "" };
        let text = format!("{what}; approve the work to land it{ticks}, or dismiss it");
        Concern { files: vec![self.submitted.task.source.clone()], ..Concern::new(ConcernKind::Task, text) }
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
