//! A task as its format has it, before it has a final id and its waits are looked up.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::task::{PassedOver, State};
use crate::catalog::at;
use crate::model::backlog::{Dialect, Format};
use crate::model::error::{Error, Result};

/// The most open tasks in a source.
pub const MOST_TASKS: usize = 10_000;
/// The most tasks in a source, with those that are done.
pub const MOST_ENTRIES: usize = 100_000;
pub const MOST_WAITS: usize = 200_000;

#[derive(Debug)]
pub struct Document {
    pub format: Format,
    pub dialect: Dialect,
    pub records_done: bool,
    /// In the order of the source.
    pub entries: Vec<Entry>,
    pub passed_over: Vec<PassedOver>,
    /// The format says that each task waits for the one before it.
    pub is_ordered: bool,
}

impl Document {
    pub fn new(format: Format, entries: Vec<Entry>) -> Document {
        let records_done = !matches!(format, Format::Lines | Format::MarkdownList);
        Document {
            format,
            dialect: Dialect::default(),
            records_done,
            entries,
            passed_over: Vec::new(),
            is_ordered: false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Its file, if the source is a folder.
    pub file: Option<PathBuf>,
    pub line: usize,
    pub id: Option<String>,
    /// Other ids by which it can be waited for, such as those of its subtasks.
    pub aliases: Vec<String>,
    pub headings: Vec<String>,
    pub title: String,
    /// What it asks for besides its title, without its state and its waits.
    pub body: String,
    /// What its agent is told, less where it is from.
    pub text: String,
    /// It is told nothing but that.
    pub is_verbatim: bool,
    pub status: Status,
    pub waits: Vec<Wait>,
    /// Lower starts sooner.
    pub priority: i64,
    /// In an ordered source, it may run beside its neighbours that have this too.
    pub is_parallel: bool,
    /// What marks it as done. There is none if its file cannot record that.
    pub edits: Vec<Edit>,
    /// For a section, the indexes of its open boxes among all boxes.
    pub boxes: Vec<usize>,
}

impl Entry {
    pub fn is_open(&self) -> bool {
        self.status == Status::Open
    }

    pub fn error(&self, place: &Path, message: impl std::fmt::Display) -> Error {
        at(self.file.as_deref().unwrap_or(place), self.line, message)
    }

    pub fn too_many_waits(&self, place: &Path) -> Error {
        self.error(place, format!("the list is past the limit of {MOST_WAITS} dependencies")).hint("split it")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Open,
    Done,
    /// Nobody waits for it any longer, but work on it is not wanted either. This is the source's word for that.
    Cancelled(String),
    Held(String),
}

impl Status {
    pub fn state(&self) -> State {
        match self {
            Status::Open => State::Open,
            Status::Done | Status::Cancelled(_) => State::Done,
            Status::Held(word) => State::Held(word.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub id: String,
    /// It is no fault if the source has no such task.
    pub is_optional: bool,
}

impl Wait {
    pub fn on(id: impl Into<String>) -> Wait {
        Wait { id: id.into(), is_optional: false }
    }

    pub fn if_known(id: impl Into<String>) -> Wait {
        Wait { id: id.into(), is_optional: true }
    }
}

#[derive(Clone, Debug)]
pub struct Edit {
    pub range: Range<usize>,
    pub with: String,
}

/// `bytes` with these edits, which do not overlap.
pub fn apply(bytes: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
    edits.sort_by_key(|edit| edit.range.start);
    let mut edited = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for edit in edits {
        edited.extend(&bytes[copied..edit.range.start]);
        edited.extend(edit.with.as_bytes());
        copied = edit.range.end;
    }
    edited.extend(&bytes[copied..]);
    edited
}

/// Refuses the task at this line if it is one too many, as the `count`th.
pub fn check_count(count: usize, place: &Path, line: usize) -> Result<()> {
    if count > MOST_ENTRIES {
        let message = format!("the list is past the limit of {MOST_ENTRIES} tasks, open or done");
        return Err(at(place, line, message).hint("split it, or move what is done out of it"));
    }
    Ok(())
}
