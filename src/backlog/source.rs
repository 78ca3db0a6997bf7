//! What is to be read, and with whose rights.

use std::path::Path;

use super::text;
use crate::catalog::{Files, at};
use crate::model::backlog::Split;
use crate::model::error::{Error, Result};

/// The most bytes in a source. A folder's files count together.
const MOST_BYTES: usize = 64 << 20;
/// The most lines in one file. Markdown is parsed whole before its tasks can be counted.
const MOST_LINES: usize = 1_000_000;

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

impl Source<'_> {
    pub(super) fn is_stdin(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    /// What errors call it.
    pub(super) fn place(&self) -> &Path {
        if self.is_stdin() { Path::new("stdin") } else { self.path }
    }

    /// One of its files, when `so_far` bytes of others have been read.
    pub(super) fn text_of(&self, path: &Path, so_far: usize) -> Result<String> {
        let left = MOST_BYTES.saturating_sub(so_far);
        let bytes = self.files.read(path, left as u64 + 1).map_err(runner::durable::at(path))?;
        if bytes.len() > left {
            let message = format!("{} is past the limit of {} MiB", self.place().display(), MOST_BYTES >> 20);
            return Err(Error::new(message).hint("split it, or move what is done out of it"));
        }
        let place = if self.is_stdin() { self.place() } else { path };
        let text = text::decode(bytes, place)?;
        if text.lines().nth(MOST_LINES).is_some() {
            let message = format!("the list is past the limit of {MOST_LINES} lines");
            return Err(at(place, MOST_LINES + 1, message).hint("split it, or move what is done out of it"));
        }
        Ok(text)
    }
}
