//! Marks a task as done in the bytes of its file.

use std::path::Path;

use super::entry::{self, Edit, Entry, Status};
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
    /// It has been put aside or cancelled, and `word` is the status that says so.
    Held {
        word: String,
    },
    /// The file has no task that is certain to be this one.
    Gone,
}

/// It fails only if the file cannot be parsed at all. The error calls it "the backlog", for the caller to name.
pub fn tick(bytes: &[u8], locator: &Locator) -> Result<Ticked> {
    let entries = entries(&text::with_same_offsets(bytes), locator)?;
    let matches = Index::of(&entries).find_all(&locator.signatures.iter().collect::<Vec<_>>());
    let found: Vec<&Entry> = matches.iter().flatten().map(|found| &entries[found.index]).collect();
    // A section counts as reworded if one of its boxes is gone.
    let drift = matches.iter().map(|found| found.map_or(Drift::Reworded, |found| found.drift)).max();
    let drift = drift.unwrap_or(Drift::Same);
    let has_lost_status = |entry: &&Entry| entry.is_open() && entry.edits.is_empty() && !locator.has_no_status;
    Ok(if found.is_empty() || found.iter().any(has_lost_status) {
        Ticked::Gone
    } else if let Some(word) = found.iter().find_map(|entry| held_as(entry)) {
        Ticked::Held { word: word.clone() }
    } else if found.iter().any(|entry| entry.is_open()) {
        Ticked::Edited { bytes: entry::apply(bytes, edits_of(&found)), drift }
    } else {
        Ticked::AlreadyDone { drift }
    })
}

/// `bytes` with each of these tasks ticked that is open in them. A spec is ticked whatever its words are now, since its
/// agent may have edited them.
pub fn tick_all(bytes: &[u8], locators: &[&Locator]) -> Result<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    for alike in locators.chunk_by(|a, b| a.format == b.format && a.dialect == b.dialect) {
        let entries = entries(&text::with_same_offsets(&bytes), alike[0])?;
        let signatures: Vec<&Signature> = alike.iter().flat_map(|locator| &locator.signatures).collect();
        let found: Vec<&Entry> = if alike[0].format.is_folder() {
            entries.iter().collect()
        } else {
            Index::of(&entries).find_all(&signatures).iter().flatten().map(|found| &entries[found.index]).collect()
        };
        bytes = entry::apply(&bytes, edits_of(&found));
    }
    Ok(bytes)
}

/// A digest of the words that the task has in `bytes`, which tells one rewording from another.
pub fn wording(bytes: &[u8], locator: &Locator) -> Result<u64> {
    Ok(Index::of(&entries(&text::with_same_offsets(bytes), locator)?).wording(locator))
}

/// For each of the locator's signatures, whether `bytes` have it as open.
pub fn are_open(bytes: &[u8], locator: &Locator) -> Vec<bool> {
    let entries = entries(&text::with_same_offsets(bytes), locator).unwrap_or_default();
    let matches = Index::of(&entries).find_all(&locator.signatures.iter().collect::<Vec<_>>());
    matches.iter().map(|found| found.is_some_and(|found| entries[found.index].is_open())).collect()
}

fn held_as(entry: &Entry) -> Option<&String> {
    match &entry.status {
        Status::Held(word) | Status::Cancelled(word) => Some(word),
        Status::Open | Status::Done => None,
    }
}

fn edits_of(entries: &[&Entry]) -> Vec<Edit> {
    entries.iter().filter(|entry| entry.is_open()).flat_map(|entry| entry.edits.iter().cloned()).collect()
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
