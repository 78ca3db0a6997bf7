//! How far the tasks of a batch have got, and the words for that which every face uses.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::id::RunId;
use super::usage::Usage;
use super::work::{WorkState, WorkStatus};
use super::{text, units};

const TITLE_SHOWN: usize = 70;
const REASON_SHOWN: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct BatchProgress {
    pub id: RunId,
    /// The name of the backlog that its tasks are from.
    pub source: Option<String>,
    /// The run that lands them, for `--land`.
    pub landing: Option<RunId>,
    /// It was submitted with `--pr`.
    pub has_followers: bool,
    /// In the order of their submission.
    pub tasks: Vec<TaskProgress>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskProgress {
    /// The id of its piece of work.
    pub work: RunId,
    /// The run that stands for that work, unless it has been removed.
    pub head: Option<RunId>,
    /// Its id in its backlog.
    pub id: Option<String>,
    pub title: String,
    pub state: TaskState,
    /// What it waits for, or why it needs a person.
    pub why: Option<String>,
    /// Where it landed.
    pub commit: Option<String>,
    /// Of those of its runs that have not been removed, and the runs below them.
    #[serde(skip)]
    pub usage: Usage,
}

/// In the order in which a line of progress counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Landed,
    /// Its pull request has been merged.
    Merged,
    /// Its run is complete, and it was submitted with neither `--land` nor `--pr`.
    Complete,
    /// A person has marked it as done in its source.
    DoneByHand,
    Dismissed,
    /// Its runs were removed before it landed.
    Removed,
    /// Its run is complete, and its automatic landing is taking it.
    Landing,
    /// Its run is complete, and its follower is to push it.
    Proposing,
    /// It was submitted with `--pr`, and its request is open.
    Proposed,
    Working,
    /// It is queued, for a slot or for other work.
    Waiting,
    Blocked,
    Paused,
    /// Its run is complete, and is to land, but nothing will land it by itself.
    Ready,
    NeedsReview,
    LeftOut,
    Empty,
    Cancelled,
    Failed,
}

impl TaskState {
    pub fn is_done(self) -> bool {
        use TaskState::*;
        matches!(self, Landed | Merged | Complete | DoneByHand | Dismissed | Removed)
    }

    /// Whether it is getting on by itself.
    pub fn is_moving(self) -> bool {
        matches!(self, TaskState::Landing | TaskState::Proposing | TaskState::Working | TaskState::Waiting)
    }

    /// A blocked task needs nothing itself: what blocks it does.
    pub fn needs_person(self) -> bool {
        !self.is_done() && !self.is_moving() && self != TaskState::Blocked
    }

    pub fn word(self) -> &'static str {
        match self {
            TaskState::Landed => "landed",
            TaskState::Complete => "complete",
            TaskState::DoneByHand => "done by hand",
            TaskState::Dismissed => "dismissed",
            TaskState::Removed => "removed",
            TaskState::Landing => "landing",
            TaskState::Merged => "merged",
            TaskState::Proposing => "proposing",
            TaskState::Proposed => "proposed",
            TaskState::Working => "working",
            TaskState::Waiting => "waiting",
            TaskState::Blocked => "blocked",
            TaskState::Paused => "paused",
            TaskState::Ready => "ready",
            TaskState::NeedsReview => "needs review",
            TaskState::LeftOut => "left out",
            TaskState::Empty => "empty",
            TaskState::Cancelled => "cancelled",
            TaskState::Failed => "failed",
        }
    }
}

impl TaskProgress {
    /// The run to name in a command.
    pub fn run(&self) -> &RunId {
        self.head.as_ref().unwrap_or(&self.work)
    }

    /// Its id and its title.
    pub fn name(&self) -> String {
        task_name(self.id.as_deref(), &self.title, TITLE_SHOWN)
    }

    /// Its commit, or else its reason.
    pub fn remark(&self) -> String {
        match (&self.commit, &self.why) {
            (Some(commit), None) => text::short(commit).to_owned(),
            (Some(commit), Some(why)) => format!("{}, {}", text::short(commit), text::gist(why, REASON_SHOWN)),
            (None, Some(why)) => text::gist(why, REASON_SHOWN),
            (None, None) => String::new(),
        }
    }

    /// Such as `k3f9x2  landed  T1 Add the parser (3f2a9c1b7e)`.
    pub fn line(&self) -> String {
        let remark = self.remark();
        let remark = if remark.is_empty() { remark } else { format!(" ({remark})") };
        text::printable(&format!("{}  {}  {}{remark}", self.run(), self.state.word(), self.name()))
    }
}

/// A task's id and at most `chars` characters of its title, which may start with that id already.
pub fn task_name(id: Option<&str>, title: &str, chars: usize) -> String {
    let title = text::gist(title, chars);
    let starts_title = |id: &str| title.strip_prefix(id).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
    match id {
        Some(id) if !starts_title(id) => format!("{id} {title}").trim_end().to_owned(),
        Some(_) | None => title,
    }
}

impl BatchProgress {
    pub fn counts(&self) -> BTreeMap<TaskState, usize> {
        let mut counts = BTreeMap::new();
        self.tasks.iter().for_each(|task| *counts.entry(task.state).or_default() += 1);
        counts
    }

    /// Takes back "landed" from the tasks whose work, as git has it, is ready to land again.
    pub fn correct<'a>(&mut self, works: impl Iterator<Item = &'a WorkStatus>) {
        let lost: HashSet<&RunId> = works.filter(|work| work.state == WorkState::Ready).map(|work| &work.id).collect();
        for task in self.tasks.iter_mut().filter(|task| task.state == TaskState::Landed && lost.contains(&task.work)) {
            task.state = TaskState::Ready;
            task.why = Some("no branch has what it landed".into());
            task.commit = None;
        }
    }

    pub fn usage(&self) -> Usage {
        self.tasks.iter().map(|task| task.usage).sum()
    }

    pub fn is_done(&self) -> bool {
        self.tasks.iter().all(|task| task.state.is_done())
    }

    /// What a wait exits with once nothing can move.
    pub fn exit_code(&self) -> u8 {
        if self.is_done() {
            0
        } else if self.tasks.iter().any(|task| task.state == TaskState::Failed) {
            1
        } else {
            3
        }
    }

    /// Those that need a person, then those that they block, those that move, and those that are done.
    pub fn by_urgency(&self) -> Vec<&TaskProgress> {
        let mut tasks: Vec<&TaskProgress> = self.tasks.iter().collect();
        tasks.sort_by_key(|task| (task.state.is_done(), task.state.is_moving(), !task.state.needs_person()));
        tasks
    }

    pub fn name(&self) -> String {
        match (&self.source, &self.tasks[..]) {
            (Some(source), _) => source.clone(),
            (None, [only]) => only.name(),
            (None, _) => "A list of tasks".into(),
        }
    }

    /// Such as `TODO.md: 12 of 20 landed, 3 working, 2 waiting, 2 blocked, 1 failed · $4.10`.
    pub fn line(&self) -> String {
        let mut counts = self.counts();
        let landed = counts.remove(&TaskState::Landed).unwrap_or(0);
        let complete = counts.remove(&TaskState::Complete).unwrap_or(0);
        let lands = complete == 0 && (self.landing.is_some() || landed > 0);
        let merged = if self.has_followers { counts.remove(&TaskState::Merged).unwrap_or(0) } else { 0 };
        let done = if lands {
            TaskState::Landed
        } else if self.has_followers && complete == 0 {
            TaskState::Merged
        } else {
            TaskState::Complete
        };
        let mut line =
            format!("{}: {} of {} {}", self.name(), landed + merged + complete, self.tasks.len(), done.word());
        for (state, count) in counts {
            let word = if state == TaskState::NeedsReview && count > 1 { "need review" } else { state.word() };
            line += &format!(", {count} {word}");
        }
        let usage = self.usage();
        if usage.known_cost > 0.0 {
            let bound = if usage.unpriced { "at least " } else { "" };
            line += &format!(" · {bound}{}", units::cost(Some(usage.known_cost)));
        }
        text::printable(&line)
    }
}
