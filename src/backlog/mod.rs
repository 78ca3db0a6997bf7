//! Turns a source into tasks, and ticks a task in its file. Nothing here knows of runs.

use std::path::Path;

use crate::catalog::Files;
use crate::model::backlog::{Format, Locator, Split, Tick};
use crate::model::error::{Error, Result};

pub const MOST_TASKS: usize = 10_000;

pub struct Source<'a> {
    pub files: &'a dyn Files,
    /// A file or a folder as the caller has named it, or `-` for stdin.
    pub path: &'a Path,
    /// What a task's text calls the source.
    pub name: &'a str,
    pub by: Option<Split>,
    /// Each task also waits for the open one before it.
    pub in_order: bool,
}

#[derive(Clone, Debug)]
pub struct Backlog {
    pub format: Format,
    /// It says which tasks are done, as a plain list does not.
    pub records_done: bool,
    /// Open or not, in the order in which they are to start. Their ids differ, and they wait in no cycle.
    pub tasks: Vec<Task>,
    /// What is in the source and is no task, such as an epic.
    pub passed_over: Vec<PassedOver>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: String,
    /// One line.
    pub title: String,
    /// What its agent is told.
    pub text: String,
    pub state: State,
    /// The ids of the tasks that it waits for, done or not. Each is among the backlog's tasks.
    pub after: Vec<String>,
    pub tick: Option<Tick>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Open,
    Done,
    /// It is neither done nor to be started. This is the source's word for that, such as `deferred`.
    Held(String),
}

#[derive(Clone, Debug)]
pub struct PassedOver {
    pub id: String,
    pub title: String,
    pub why: String,
}

/// How a task differs from what it was when its locator was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    Same,
    /// It is under another heading, with the same words.
    Moved,
    /// Only its spelling, case, punctuation or line breaks differ.
    Corrected,
    /// It is still that task, and asks for something else.
    Reworded,
}

impl Backlog {
    /// For each locator, the index of its task here. No task is found twice.
    pub fn find_all(&self, locators: &[&Locator]) -> Vec<Option<(usize, Drift)>> {
        locators.iter().map(|_| None).collect()
    }
}

pub fn read(source: &Source) -> Result<Backlog> {
    let bytes = source.files.read(source.path, 1 << 26)?;
    let text = String::from_utf8(bytes).map_err(Error::new)?;
    let task = |(index, line): (usize, &str)| Task {
        id: (index + 1).to_string(),
        title: line.into(),
        text: line.into(),
        state: State::Open,
        after: Vec::new(),
        tick: None,
    };
    let tasks = text.lines().map(str::trim).filter(|line| !line.is_empty()).enumerate().map(task).collect();
    Ok(Backlog { format: Format::Lines, records_done: false, tasks, passed_over: Vec::new() })
}
