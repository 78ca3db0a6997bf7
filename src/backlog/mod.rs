//! Turns a source into tasks, and ticks a task in its file. Nothing here knows of runs.
//!
//! Each format's file gives a list of `Entry`, and finds no fault with how entries refer to one another, so a task can
//! be ticked in a file that could not be submitted. `graph` then names and orders them, and `locate` finds them again.

mod checklist;
mod entry;
mod folder;
mod graph;
mod ids;
mod json;
mod lines;
mod locate;
mod markdown;
mod read;
mod references;
mod reread;
mod restore;
mod source;
mod status;
mod task;
mod text;
mod tick;
mod words;

#[cfg(test)]
mod tests;

pub use self::entry::MOST_TASKS;
pub use self::folder::is_task_file;
pub use self::json::written_blockers;
pub use self::read::{Backlog, read, read_issues};
pub use self::reread::Reread;
pub use self::restore::restore;
pub use self::source::Source;
pub use self::task::{Drift, State, Task};
pub use self::tick::{Ticked, tick, tick_all, wording};
