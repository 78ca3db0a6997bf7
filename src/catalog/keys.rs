//! What becomes of a key that is not known where it stands.

use std::path::Path;

use super::scalar::Flag;
use super::{at, same_key};
use crate::model::error::{Result, near_miss};

/// Where a key is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Chain,
    Step,
    Agent,
}

/// Other tools' way to say `permissions: read-only`.
pub const READ_ONLY: &str = "readonly";

/// The keys without which a step would run unchecked, unbounded or with more power, and where each has its effect.
const GUARDS: [(&str, &[Level]); 24] = [
    ("sandbox", &[Level::Step, Level::Chain]),
    ("if", &[Level::Step]),
    ("needs", &[Level::Step]),
    ("merge", &[Level::Step]),
    ("finally", &[Level::Step, Level::Chain]),
    ("verify", &[Level::Step]),
    ("review", &[Level::Step]),
    ("until", &[Level::Step]),
    ("approve", &[Level::Step]),
    ("outputSchema", &[Level::Step]),
    ("timeout", &[Level::Step]),
    ("idleTimeout", &[Level::Step]),
    ("failFast", &[Level::Step]),
    ("cwd", &[Level::Step]),
    ("worktree", &[Level::Step]),
    ("worktreeSetup", &[Level::Chain]),
    ("permissions", &[Level::Step, Level::Agent]),
    (READ_ONLY, &[Level::Step, Level::Agent]),
    ("permissionMode", &[Level::Agent]),
    ("tools", &[Level::Agent]),
    ("allowedTools", &[Level::Agent]),
    ("disallowedTools", &[Level::Agent]),
    ("disabled", &[Level::Agent]),
    ("maxSubagentDepth", &[Level::Agent]),
];

impl Level {
    fn place(self) -> &'static str {
        match self {
            Level::Chain => "at the top level of a chain",
            Level::Step => "on a step",
            Level::Agent => "in an agent file",
        }
    }
}

fn guard(key: &str) -> Option<(&'static str, &'static [Level])> {
    GUARDS.into_iter().find(|(guard, _)| same_key(guard, key))
}

pub fn is_guard(key: &str) -> bool {
    guard(key).is_some()
}

pub fn guards_agent(key: &str) -> bool {
    guard(key).is_some_and(|(_, levels)| levels.contains(&Level::Agent))
}

/// Whether `word` is a guard but for a final `s`, which makes it a real word too.
pub fn is_guard_or_plural(word: &str) -> bool {
    GUARDS.iter().any(|(guard, _)| same_key(word.trim_end_matches('s'), guard.trim_end_matches('s')))
}

/// The guard that `written` is a near miss of, and where that belongs.
fn missed_guard(written: &str) -> Option<(&'static str, &'static [Level])> {
    if is_guard(written) {
        return None;
    }
    // In YAML, `verify:false` without its space is one word.
    let word = written.split([':', '=']).next().unwrap_or(written);
    let word = word.strip_suffix("ies").map_or(word.to_owned(), |stem| format!("{stem}y"));
    guard(near_miss(&word, GUARDS.map(|(guard, _)| guard))?)
}

pub fn misses_guard(written: &str) -> bool {
    missed_guard(written).is_some()
}

/// Refuses a near miss of a guard.
pub fn refuse_near_miss(path: &Path, line: usize, written: &str, level: Level) -> Result<()> {
    let Some((guard, levels)) = missed_guard(written) else { return Ok(()) };
    let error = at(path, line, format!("unknown key `{written}`"));
    if levels.contains(&level) {
        return Err(error.hint(format!("did you mean `{guard}`?")));
    }
    // Away from the guard's own place, `timeouts` or `tool` is a word in its own right.
    if is_guard_or_plural(written) {
        return Ok(());
    }
    Err(error.hint(format!("did you mean `{guard}`? It belongs {}", levels[0].place())))
}

/// The warning for a guard that is spelt right, and stands where it guards nothing.
pub fn misplaced(path: &Path, line: usize, written: &str, level: Level) -> Option<String> {
    let (guard, levels) = guard(written)?;
    let warning = at(path, line, format!("`{guard}` has no effect {}", level.place()));
    Some(warning.hint(format!("it belongs {}", levels[0].place())).to_string())
}

/// Whether a `readonly` key asks for it, and a warning if its value is unclear. Doubt means yes.
pub fn asks_read_only(path: &Path, line: usize, value: &serde_json::Value, warnings: &mut Vec<String>) -> bool {
    match Flag::parse(value) {
        Ok(flag) => flag.0,
        Err(_) if value.is_null() || matches!(value.as_str(), Some("" | "null" | "~" | "0")) || *value == 0 => false,
        Err(error) => {
            warnings.push(at(path, line, format!("`{READ_ONLY}`: {error}, so it is taken as true")).to_string());
            true
        }
    }
}

/// The warning for a `readonly: true` beside `permissions` that allow more.
pub fn read_only_wins(path: &Path, line: usize) -> String {
    let warning = at(path, line, format!("`{READ_ONLY}` contradicts `permissions`, so the agent is read-only"));
    warning.hint("remove one of them").to_string()
}
