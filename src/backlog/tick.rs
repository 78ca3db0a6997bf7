//! Marks a task as done in the bytes of its file.

use std::path::Path;

use super::entry::{self, Entry, Status};
use super::folder::spec;
use super::locate::Index;
use super::task::Drift;
use super::{checklist, json, text};
use crate::model::backlog::{Format, Locator, Signature};
use crate::model::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Ticked {
    /// The file with the task's mark changed, and no other byte.
    Edited {
        bytes: Vec<u8>,
        drift: Drift,
    },
    AlreadyDone {
        drift: Drift,
    },
    /// It has been put aside or cancelled. This is the source's word for that.
    Held {
        word: String,
    },
    /// The file has no task that is certain to be this one.
    Gone,
}

/// It fails only if the file cannot be parsed at all. The error calls it "the backlog", for the caller to name.
pub fn tick(bytes: &[u8], locator: &Locator) -> Result<Ticked> {
    let entries = entries(&text::with_same_offsets(bytes), locator)?;
    let signatures: Vec<&Signature> = locator.signatures.iter().collect();
    let matches = Index::of(&entries).find_all(&signatures);
    if matches.iter().all(Option::is_none) {
        return Ok(Ticked::Gone);
    }
    let mut edits = Vec::new();
    let mut drift = Drift::Same;
    for found in matches {
        // A section that has lost a box asks for less than was done.
        drift = drift.max(found.map_or(Drift::Reworded, |found| found.drift));
        let Some(entry) = found.map(|found| &entries[found.index]) else { continue };
        match &entry.status {
            Status::Open if entry.edits.is_empty() => return Ok(Ticked::Gone),
            Status::Open => edits.extend(entry.edits.iter().cloned()),
            Status::Done => {}
            Status::Held(word) | Status::Cancelled(word) => return Ok(Ticked::Held { word: word.clone() }),
        }
    }
    if edits.is_empty() {
        return Ok(Ticked::AlreadyDone { drift });
    }
    Ok(Ticked::Edited { bytes: entry::apply(bytes, edits), drift })
}

fn entries(text: &str, locator: &Locator) -> Result<Vec<Entry>> {
    let place = Path::new("the backlog");
    match locator.format {
        Format::Checklist | Format::Sections => Ok(checklist::boxes(text, place)?.entries),
        Format::Ralph | Format::Taskmaster | Format::Json => json::entries(text, place, locator),
        Format::Folder | Format::BacklogMd => {
            let mut entry = spec::entry(text, locator.format, &locator.dialect);
            // A spec's id may be its file's name, and the caller has read the file of that name.
            entry.id = entry.id.or_else(|| locator.signatures.first()?.id.clone());
            Ok(vec![entry])
        }
        Format::Lines | Format::MarkdownList | Format::Beads | Format::GithubIssues => {
            Err(Error::new(format!("{} is not ticked in its file", locator.format)))
        }
    }
}
