//! Whether an agent may be given an issue: a writer must have written it, or labelled it as it now stands.

use serde::Deserialize;

use super::access::{Access, Actor};
use crate::model::error::Result;

/// Who has written, edited and labelled an issue. Times are in UTC, so they sort as text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    viewer_did_author: bool,
    author: Option<Actor>,
    editor: Option<Actor>,
    last_edited_at: Option<String>,
    labels: Nodes<Label>,
    timeline_items: Nodes<Entry>,
}

#[derive(Deserialize)]
struct Nodes<T> {
    nodes: Vec<Option<T>>,
}

#[derive(Deserialize, PartialEq)]
struct Label {
    name: String,
}

/// The issue was given a label, or else another title.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    created_at: String,
    actor: Option<Actor>,
    label: Option<Label>,
}

/// The labels that a search asks for, in lower case.
pub fn labels_in(search: &str) -> Vec<String> {
    let mut is_quoted = false;
    let words = search.split(|c: char| {
        is_quoted ^= c == '"';
        !is_quoted && (c.is_whitespace() || "()".contains(c))
    });
    let words: Vec<String> = words.map(|word| word.replace('"', "").to_lowercase()).collect();
    let lists = words.iter().filter_map(|word| word.strip_prefix("label:"));
    lists.flat_map(|list| list.split(',')).map(Into::into).collect()
}

/// Why an agent may not be given `issue`. An issue's template can give it any label, so of a search that asks for
/// `labels`, one of those must be a writer's.
pub fn objection(issue: &History, labels: &[String], access: &mut Access) -> Result<Option<String>> {
    let author = issue.author.as_ref();
    let is_writers = issue.viewer_did_author && author.is_some_and(Actor::is_person) || access.allows(author)?;
    // A bot may edit anybody's issue.
    let other_editor = issue.editor.as_ref().filter(|editor| author.is_none_or(|author| author.login != editor.login));
    if is_writers && (other_editor.is_none() || access.allows(other_editor)?) {
        return Ok(None);
    }
    let counts = |label: &Label| {
        let is_asked_for = labels.is_empty() || labels.contains(&label.name.to_lowercase());
        is_asked_for && issue.labels.nodes.iter().flatten().any(|own| own == label)
    };
    let mut labelled_at = None;
    let mut edited_at = if access.allows(issue.editor.as_ref())? { None } else { issue.last_edited_at.as_ref() };
    for entry in issue.timeline_items.nodes.iter().flatten() {
        let is_by_writer = access.allows(entry.actor.as_ref())?;
        match &entry.label {
            Some(label) if is_by_writer && counts(label) => labelled_at = Some(&entry.created_at),
            None if !is_by_writer => edited_at = edited_at.max(Some(&entry.created_at)),
            Some(_) | None => {}
        }
    }
    let name = |actor: Option<&Actor>| actor.map_or("a deleted account".into(), |actor| actor.login.clone());
    let did =
        if is_writers { format!("{} edited it", name(other_editor)) } else { format!("{} wrote it", name(author)) };
    Ok(match labelled_at {
        None => Some(format!("{did}, and neither that account nor one that labelled it is known to have write access")),
        Some(_) if labelled_at <= edited_at => Some(format!("{did}, and it was edited after it was labelled")),
        Some(_) => None,
    })
}
