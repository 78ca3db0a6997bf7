//! What the records of all JSON formats have in common.

use std::path::Path;

use super::value::{Object, Value};
use crate::backlog::entry::{self, Edit, Entry};
use crate::backlog::task::PassedOver;
use crate::backlog::text::{LineNumbers, one_line, range_in};
use crate::catalog::at;
use crate::model::error::{Error, Result};

/// The file that values are slices of.
pub struct File<'a> {
    pub text: &'a str,
    pub place: &'a Path,
    lines: LineNumbers,
}

impl<'a> File<'a> {
    pub fn new(text: &'a str, place: &'a Path) -> File<'a> {
        File { text, place, lines: LineNumbers::of(text) }
    }

    pub fn line(&self, value: Value) -> usize {
        self.lines.at(range_in(self.text, value.0).start)
    }

    pub fn error(&self, value: Value, message: impl std::fmt::Display) -> Error {
        at(self.place, self.line(value), message)
    }

    pub fn check_count(&self, records: &[Value]) -> Result<()> {
        entry::check_count(records.len(), self.place, records.last().map_or(1, |&last| self.line(last)))
    }

    /// A record's id, its title, and a body of those of its fields that say what is asked, each with its label.
    pub fn entry(&self, record: &Object, fields: &[(&str, &str)]) -> Entry {
        let title = record.text("title").unwrap_or_default();
        let mut entry =
            Entry { line: self.line(record.whole), id: record.text("id"), title: one_line(&title), ..Entry::default() };
        entry.text = title;
        add_to_body(&mut entry, &describe(record, fields));
        entry
    }

    /// Gives a field this value, and adds the field if it is missing.
    pub fn set(&self, record: &Object, key: &str, value: &str) -> Edit {
        if let Some(old) = record.fields.get(key) {
            return Edit { range: range_in(self.text, old.0), with: value.into() };
        }
        let inside = &record.whole.0[1..];
        let space = &inside[..inside.len() - inside.trim_start().len()];
        let start = range_in(self.text, inside).start;
        let comma = if record.fields.is_empty() { "" } else { "," };
        Edit { range: start..start, with: format!("{space}\"{key}\": {value}{comma}") }
    }
}

pub fn add_to_body(entry: &mut Entry, part: &str) {
    if !part.is_empty() {
        entry.body = format!("{}\n\n{part}", entry.body).trim_start().to_owned();
        entry.text = format!("{}\n\n{part}", entry.text);
    }
}

pub fn describe(record: &Object, fields: &[(&str, &str)]) -> String {
    let part = |&(key, label): &(&str, &str)| {
        let value = record.get(key)?;
        // Spaces in nested JSON are left out, since they change when its file is formatted.
        let compact = |value: Value| serde_json::from_str::<serde_json::Value>(value.0).unwrap_or_default().to_string();
        let item = |value: Value| value.text().unwrap_or_else(|| compact(value));
        let text = match value.array() {
            Some(items) => items.into_iter().map(|value| format!("- {}\n", item(value))).collect(),
            None => item(value),
        };
        match text.trim() {
            "" => None,
            text if label.is_empty() => Some(text.to_owned()),
            text => Some(format!("{label}:\n{text}")),
        }
    };
    fields.iter().filter_map(part).collect::<Vec<_>>().join("\n\n")
}

pub fn passed_over(entry: &Entry, why: impl Into<String>) -> PassedOver {
    let id = entry.id.clone().unwrap_or_else(|| format!("line {}", entry.line));
    PassedOver { id, title: entry.title.clone(), why: why.into() }
}
