//! What a source is read into.

use std::path::Path;

use crate::model::backlog::{Locator, Tick};

#[derive(Clone, Debug)]
pub struct Task {
    pub id: String,
    /// One line.
    pub title: String,
    /// What its agent is told.
    pub text: String,
    pub state: State,
    /// The ids of the tasks that it waits for, done or not. Each is among the backlog's tasks. Only an open task waits.
    pub after: Vec<String>,
    /// A task that is done has none.
    pub tick: Option<Tick>,
}

impl Task {
    pub fn file(&self) -> Option<&Path> {
        self.tick.as_ref().map(Tick::file)
    }

    pub fn locator(&self) -> Option<&Locator> {
        self.tick.as_ref()?.locator()
    }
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    Same,
    /// It is under another heading, with the same words.
    Moved,
    /// Only its spelling, case, punctuation or line breaks differ.
    Corrected,
    /// It is still that task, and asks for something else.
    Reworded,
}
