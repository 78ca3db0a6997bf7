//! The keys of a project's file.

use crate::catalog::same_key;
use crate::model::error::{Error, Result, suggest};
use crate::model::hint::{Verb, hint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Setup,
    Verify,
    Env,
    Cache,
    Protect,
    Review,
    ParallelChecks,
    Worktree,
    Sandbox,
    Runtime,
    Retries,
    Timeout,
    MaxCost,
}

/// The keys that only the user's settings have.
const OF_USER: [&str; 9] =
    ["runtimes", "notify", "limits", "dailyMaxCost", "autoRepin", "syncWork", "mayAsk", "backend", "slurm"];

/// What flags, chains, the user's settings and other tools call a key.
const OTHER_WORDS: [(&str, Key); 6] = [
    ("worktreeSetup", Key::Setup),
    ("install", Key::Setup),
    ("check", Key::Verify),
    ("test", Key::Verify),
    ("defaultRuntime", Key::Runtime),
    ("budget", Key::MaxCost),
];

impl Key {
    pub const ALL: [Key; 13] = [
        Key::Setup,
        Key::Verify,
        Key::Env,
        Key::Cache,
        Key::Protect,
        Key::Review,
        Key::ParallelChecks,
        Key::Worktree,
        Key::Sandbox,
        Key::Runtime,
        Key::Retries,
        Key::Timeout,
        Key::MaxCost,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Key::Setup => "setup",
            Key::Verify => "verify",
            Key::Env => "env",
            Key::Cache => "cache",
            Key::Protect => "protect",
            Key::Review => "review",
            Key::ParallelChecks => "parallelChecks",
            Key::Worktree => "worktree",
            Key::Sandbox => "sandbox",
            Key::Runtime => "runtime",
            Key::Retries => "retries",
            Key::Timeout => "timeout",
            Key::MaxCost => "maxCost",
        }
    }

    /// A value that shows how to write it.
    pub(super) fn example(self) -> &'static str {
        match self {
            Key::Setup => r#""npm ci""#,
            Key::Verify => r#""make lint && make test""#,
            Key::Env => r#"{ PORT = "{port}" }"#,
            Key::Cache => r#"[".mypy_cache"]"#,
            Key::Protect => r#"["tests/**", "Makefile"]"#,
            Key::Review => r#""reviewer""#,
            Key::ParallelChecks => "4",
            Key::Worktree | Key::Sandbox => "true",
            Key::Runtime => r#""claude""#,
            Key::Retries => "2",
            Key::Timeout => r#""1h""#,
            Key::MaxCost => "3",
        }
    }

    /// Letter case, `_` and `-` do not count.
    pub(super) fn find(word: &str) -> Option<Key> {
        Key::ALL.into_iter().find(|key| same_key(key.name(), word))
    }

    pub(super) fn read(word: &str) -> Result<Key> {
        if let Some(key) = Key::find(word) {
            return Ok(key);
        }
        if OF_USER.iter().any(|key| same_key(key, word)) {
            return Err(Error::new(format!("only your own settings can have `{word}`, and not a project's file"))
                .hint(hint!["move it there; ", Verb::Docs.on("settings"), " says where they are"]));
        }
        let hint = match OTHER_WORDS.iter().find(|(other, _)| same_key(other, word)) {
            Some((_, key)) => format!("did you mean `{}`?", key.name()),
            None => suggest(word, Key::ALL.map(Key::name)),
        };
        Err(Error::new(format!("there is no key `{word}`")).hint(hint))
    }
}
