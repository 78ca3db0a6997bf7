//! A check: a line for the shell, with all that it needs to run again on other files.
//!
//! A step's `verify` and a loop's `until` become one when their work is continued or landed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::backend::BackendSpec;
use super::sandbox::Sandbox;
use super::{Millis, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Check {
    pub script: String,
    /// It is the `verify` of the project's file, and follows that when it changes.
    #[serde(skip_serializing_if = "is_default")]
    pub is_project: bool,
    /// Relative to the top of the tree.
    pub cwd: PathBuf,
    /// As its step had them, with the templates filled in. Paths are as the checkout has them.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// Those of them in which `{port}` stands for the first port of the tree that it runs in.
    #[serde(skip_serializing_if = "is_default")]
    pub port_variables: BTreeSet<String>,
    /// Its stdin, relative to the directory of the run that holds the check.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<PathBuf>,
    /// What it judges may be on its stdin, so the same script with another input is another check.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_input: bool,
    /// A landing's copy of the work's chain directory, relative to the landing's directory.
    #[serde(skip_serializing_if = "is_default")]
    pub chain_dir: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub idle_timeout: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub pools: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub backend: BackendSpec,
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: Option<Sandbox>,
}

/// The files that a check runs on a second time: the work's, but with the protected ones as they were at its start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldTests {
    /// A git tree.
    pub tree: String,
    /// The first of the protected files that the work has changed, added or deleted.
    pub files: Vec<String>,
}

/// `checks` with the project's `script` first, in place of an earlier one of the project's.
pub fn with_project(mut checks: Vec<Check>, script: Option<&str>) -> Vec<Check> {
    let Some(script) = script else { return checks };
    let is_it = |check: &Check| check.is_project || check.is_same_command(&Check::of_project(script));
    let earlier = checks.extract_if(.., |check| is_it(check)).last().unwrap_or_default();
    checks.insert(0, Check { script: script.to_owned(), is_project: true, ..earlier });
    checks
}

impl Check {
    pub fn of_project(script: &str) -> Check {
        Check { script: script.to_owned(), is_project: true, ..Check::default() }
    }

    /// Whether both are the same command in the same place. Of several such in one piece of work, the latest counts.
    pub fn is_same_command(&self, other: &Check) -> bool {
        self.script == other.script && self.cwd == other.cwd && self.env == other.env
    }

    /// Whether a pass of this check proves that `other`, which is of other work, passes on the same files.
    pub fn covers(&self, other: &Check) -> bool {
        let Check { script: _, cwd: _, env: _, input, reads_input, chain_dir, .. } = other;
        let has_same_input = !(self.reads_input || *reads_input) || self.input == *input;
        let has_same_limits = self.timeout == other.timeout
            && self.idle_timeout == other.idle_timeout
            && self.pools == other.pools
            && self.backend == other.backend
            && self.sandbox == other.sandbox;
        self.is_same_command(other) && has_same_input && self.chain_dir == *chain_dir && has_same_limits
    }

    /// Has the variables that name a path below `from` name the same one below `to`.
    pub fn move_paths(&mut self, from: &Path, to: &Path) {
        let from = from.to_string_lossy();
        let to = to.to_string_lossy();
        for value in self.env.values_mut() {
            let mut parts = value.split(&*from);
            let mut moved = parts.next().unwrap_or_default().to_owned();
            for rest in parts {
                let is_other_name = rest.starts_with(|c: char| c.is_alphanumeric() || "-_.".contains(c));
                moved += if is_other_name { &from } else { &to };
                moved += rest;
            }
            *value = moved;
        }
    }
}
