//! A plain list: each line that is not blank is a task, verbatim.

use std::path::Path;

use super::entry::{Document, Entry, MOST_TASKS};
use super::text::BOM;
use crate::catalog::at;
use crate::model::backlog::Format;
use crate::model::error::{Error, Result};

pub fn read(list: &str, place: &Path) -> Result<Document> {
    let document = of((1..).zip(list.lines()), place)?;
    if document.entries.is_empty() {
        return Err(Error::new(format!("{} has no task", place.display())).hint("write one on each line"));
    }
    Ok(document)
}

/// From lines with their numbers.
pub fn of<'a>(lines: impl Iterator<Item = (usize, &'a str)>, place: &Path) -> Result<Document> {
    let mut entries = Vec::new();
    for (line, text) in lines {
        // Lists that were joined have a mark at each one's start, and old editors end a line with a lone CR.
        let parts = text.split('\r').map(|task| task.trim_start_matches(BOM).trim());
        for task in parts.filter(|task| !task.is_empty()) {
            if entries.len() == MOST_TASKS {
                let message = format!("the list is past the limit of {MOST_TASKS} tasks");
                return Err(at(place, line, message).hint("split it"));
            }
            entries.push(Entry { line, title: task.into(), text: task.into(), is_verbatim: true, ..Entry::default() });
        }
    }
    Ok(Document::new(Format::Lines, entries))
}
