//! `--best-of`: several attempts at one task, as the members of a group, of which one is chosen.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::StepId;
use super::is_default;
use super::task::Task;

/// They all run at once, each in a worktree.
const MOST_ATTEMPTS: usize = 16;

/// The attempts that were asked for. Each has the name of its runtime, if it is not the usual one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub struct Attempts(pub Vec<Option<String>>);

/// A number, or the names of runtimes with commas between them.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Written {
    Count(u32),
    Text(String),
}

impl FromStr for Attempts {
    type Err = String;

    fn from_str(text: &str) -> Result<Attempts, String> {
        let attempts: Vec<Option<String>> = match text.trim().parse::<usize>() {
            Ok(count) => vec![None; count.min(MOST_ATTEMPTS + 1)],
            Err(_) => text.split(',').map(|name| Some(name.trim().to_owned())).collect(),
        };
        if !(2..=MOST_ATTEMPTS).contains(&attempts.len()) || attempts.iter().flatten().any(String::is_empty) {
            return Err(format!("give a number from 2 to {MOST_ATTEMPTS}, or as many runtimes, as in pi,claude,codex"));
        }
        Ok(Attempts(attempts))
    }
}

impl TryFrom<Written> for Attempts {
    type Error = String;

    fn try_from(written: Written) -> Result<Attempts, String> {
        match written {
            Written::Count(count) => count.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
    }
}

impl From<Attempts> for String {
    fn from(Attempts(attempts): Attempts) -> String {
        let names: Vec<&str> = attempts.iter().flatten().map(String::as_str).collect();
        if names.is_empty() { attempts.len().to_string() } else { names.join(",") }
    }
}

impl Attempts {
    /// The runtimes that it names.
    pub fn runtimes(&self) -> BTreeSet<&String> {
        self.0.iter().flatten().collect()
    }
}

/// What a group has if only one of its members is to count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BestOf {
    /// The agent that chooses. Without one, the smallest change wins.
    pub reviewer: Option<Arc<Task>>,
}

/// What a complete attempt has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub attempt: StepId,
    /// It has changed nothing if this is 0.
    pub files: u64,
    /// Those added and those removed.
    pub lines: u64,
    /// The first reason why it would not be verified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub concern: Option<String>,
}

impl Assessment {
    pub fn has_dropped_out(&self) -> bool {
        self.files == 0 || self.concern.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChosenBy {
    /// No other attempt was left.
    Elimination,
    Size,
    Reviewer,
    Person,
    /// Every attempt has dropped out, and this is the smallest of those that completed.
    LastResort,
}

impl fmt::Display for ChosenBy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            ChosenBy::Elimination => "as the only one left",
            ChosenBy::Size => "as the smallest change",
            ChosenBy::Reviewer => "by the reviewer",
            ChosenBy::Person => "on request",
            ChosenBy::LastResort => "although every attempt has dropped out",
        })
    }
}
