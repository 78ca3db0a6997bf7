//! What the words in a `status` field mean, where no tool has fixed them.

use super::entry::Status;
use super::words;
use crate::model::text::{gist, printable};

const DONE: &str = "done complete completed closed resolved finished fixed implemented shipped merged";
const CANCELLED: &str =
    "cancelled canceled wontfix wontdo rejected abandoned dropped superseded obsolete duplicate archived";
const HELD: &str = "deferred blocked onhold hold paused waiting draft review inreview skipped";

/// These take back a word for done, as in `Done except for the tests`.
const RESERVATIONS: [&str; 7] = ["except", "but", "apart", "partly", "partially", "not", "pending"];

/// Any other word leaves a task open. What follows a word, as in `Done (May)`, does not count.
pub fn of(word: &str) -> Status {
    let words = words::of(word);
    let starts = [words.first().cloned().unwrap_or_default(), words.iter().take(2).map(String::as_str).collect()];
    let is_in = |list: &str| list.split(' ').any(|known| starts.iter().any(|start| start == known));
    if is_in(DONE) && !words::of(without_remark(word)).iter().any(|word| RESERVATIONS.contains(&word.as_str())) {
        Status::Done
    } else if is_in(CANCELLED) {
        Status::Cancelled(shown(word))
    } else if is_in(HELD) {
        held(word)
    } else {
        Status::Open
    }
}

/// A status less what is set off after it, as in `Open (ask Ann)` or `Open | Owner: Ann`.
pub fn without_remark(word: &str) -> &str {
    let starts = ["|", "(", "[", ";", "—", "–", " - ", "<!--"].into_iter().filter_map(|mark| word.find(mark));
    let lead = word[..starts.min().unwrap_or(word.len())].trim_end_matches([' ', '\t', '*']);
    if lead.is_empty() { word } else { lead }
}

pub fn held(word: &str) -> Status {
    Status::Held(shown(word))
}

fn shown(word: &str) -> String {
    printable(&gist(word, 80))
}

/// Whether others that are done can be given this very word.
pub fn is_plain_done(word: &str) -> bool {
    DONE.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// `done` in the letter case of the word that it replaces.
pub fn in_case_of(old: &str, done: &str) -> String {
    if !old.starts_with(char::is_uppercase) {
        done.into()
    } else if old.contains(char::is_lowercase) {
        done[..1].to_uppercase() + &done[1..]
    } else {
        done.to_uppercase()
    }
}

/// Lower is more urgent. No priority counts as a middling one.
pub fn priority(word: &str) -> i64 {
    match word.to_lowercase().as_str() {
        "critical" | "urgent" => 0,
        "high" => 1,
        "low" => 3,
        _ => 2,
    }
}
