//! Gives each task an id that no other has.

use std::collections::{HashMap, HashSet};

use super::entry::Entry;
use super::words;

const LONGEST_OWN: usize = 80;
const LONGEST_SLUG: usize = 24;

/// In the order of `entries`.
pub fn assign(entries: &[Entry]) -> Vec<String> {
    let mut uses: HashMap<String, usize> = HashMap::new();
    for id in entries.iter().filter_map(|entry| entry.id.as_deref()) {
        *uses.entry(id.to_lowercase()).or_default() += 1;
    }
    let mut taken: HashSet<String> = uses.keys().cloned().collect();
    let mut repeats: HashMap<String, usize> = HashMap::new();
    let id_of = |entry: &Entry| {
        if let Some(own) = entry.id.as_deref().filter(|id| is_safe(id) && uses[&id.to_lowercase()] == 1) {
            return own.to_owned();
        }
        let made = made_for(entry);
        let count = repeats.entry(made.clone()).or_default();
        loop {
            *count += 1;
            let id = if *count == 1 { made.clone() } else { format!("{made}-{count}") };
            if taken.insert(id.clone()) {
                return id;
            }
        }
    };
    entries.iter().map(id_of).collect()
}

/// It can stand in a git trailer, in a list with commas, and on a terminal.
fn is_safe(id: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "#-_.:/".contains(c);
    id.len() <= LONGEST_OWN && id.starts_with(|c: char| c.is_alphanumeric() || c == '#') && id.chars().all(is_allowed)
}

/// The title's first words, and a digest that keeps the id apart from others whatever else the source comes to hold.
fn made_for(entry: &Entry) -> String {
    let title = words::of(&entry.title);
    // Anything but a plain word or a small number could be part of a key, which no redactor would know in lower case.
    let is_plain = |word: &&String| {
        word.chars().all(char::is_alphabetic) && word.chars().count() <= 14
            || word.chars().all(char::is_alphanumeric) && word.len() <= 4
    };
    let mut slug = String::new();
    for word in title.iter().filter(is_plain).take(4) {
        if slug.chars().count() + word.chars().count() > LONGEST_SLUG {
            break;
        }
        slug.push_str(word);
        slug.push('-');
    }
    // A section that gets new boxes after its work has landed is a new task.
    let boxes = if entry.boxes.is_empty() { "" } else { &entry.body };
    let whole = [words::of(&entry.headings.join(" ")), title, words::of(boxes)].concat();
    format!("{}{:05x}", if slug.is_empty() { "task-" } else { &slug }, words::sum(&whole) & 0xf_ffff)
}
