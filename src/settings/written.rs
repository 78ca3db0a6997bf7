//! The user's settings as they are written, each with its line.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::catalog::{OwnFiles, at, line_of, read_text};
use crate::model::error::Result;
use crate::model::limits::Limits;

pub struct Entry {
    /// Dotted, and spelled as the manual spells it.
    pub key: String,
    /// It is `[hidden]` for one that often holds a credential.
    pub value: Value,
    pub line: usize,
}

/// In the order of the file. A missing file has none.
pub fn entries(path: &Path) -> Result<Vec<Entry>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    let text = read_text(&OwnFiles, path, &Limits::default())?;
    let table = DeTable::parse(&text).map_err(|error| at(path, 1, error.message()))?;
    let mut entries = Vec::new();
    collect(&text, table.get_ref(), &[], &mut entries);
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

fn collect(text: &str, table: &DeTable, outer: &[&str], entries: &mut Vec<Entry>) {
    for (name, item) in table {
        let names = [outer, &[name.get_ref()]].concat();
        let value = match (item.get_ref(), &names[..]) {
            (DeValue::Table(inner), _) if !inner.is_empty() => {
                collect(text, inner, &names, entries);
                continue;
            }
            (_, ["notify"] | ["runtimes", _, "env" | "command" | "acp", ..]) => "[hidden]".into(),
            _ => Value::deserialize(ValueDeserializer::from(item.clone())).unwrap_or_default(),
        };
        entries.push(Entry { key: key(&names), value, line: line_of(text, name.span().start) });
    }
}

fn key(names: &[&str]) -> String {
    match names {
        ["runtime"] => "defaultRuntime".into(),
        // These have names of the user's own.
        ["runtimes", ..] => names.join("."),
        _ => {
            let dotted = names.join(".");
            let mut words = dotted.split('_');
            let first = words.next().unwrap_or_default().to_owned();
            words.fold(first, |key, word| {
                let (initial, rest) = word.split_at_checked(1).unwrap_or(("", word));
                key + &initial.to_uppercase() + rest
            })
        }
    }
}
