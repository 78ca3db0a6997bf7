//! Names of runs, steps and jobs. Each is safe to use as a file name.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct RunId(String);

impl RunId {
    /// Short and random, so that a few characters pick one out. `pick` gives a number below its argument.
    pub fn random(mut pick: impl FnMut(usize) -> usize) -> RunId {
        // No `l`, so no id starts like `last`. A letter comes first, so none reads as a number.
        const ALPHABET: &[u8] = b"abcdefghjkmnpqrstuvwxyz23456789";
        RunId((0..8).map(|place| char::from(ALPHABET[pick(if place == 0 { 23 } else { ALPHABET.len() })])).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RunId {
    type Error = String;

    fn try_from(text: String) -> Result<RunId, String> {
        let valid =
            (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if valid { Ok(RunId(text)) } else { Err(format!("`{text}` is not a run id")) }
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<RunId, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// A position in a chain: `2`, `2.7` in a group, `3.2.1` in the second round of a loop.
/// It is a name, and not the order of execution. The empty id stands for the whole run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StepId(Vec<u32>);

impl StepId {
    pub const RUN: StepId = StepId(Vec::new());

    /// The id of the member at `index`, which counts from 0.
    pub fn child(&self, index: usize) -> StepId {
        StepId([&self.0[..], &[index as u32 + 1]].concat())
    }

    /// The inverse of [`StepId::child`].
    pub fn split(&self) -> Option<(StepId, usize)> {
        let (last, parent) = self.0.split_last()?;
        Some((StepId(parent.to_vec()), last.checked_sub(1)? as usize))
    }

    /// The id of the command that is this step's condition.
    pub fn condition(&self) -> StepId {
        StepId([&self.0[..], &[0]].concat())
    }

    /// The inverse of [`StepId::condition`].
    pub fn conditioned(&self) -> Option<StepId> {
        self.0.strip_suffix(&[0]).map(|step| StepId(step.to_vec()))
    }

    pub fn parent(&self) -> Option<StepId> {
        self.0.split_last().map(|(_, parent)| StepId(parent.to_vec()))
    }

    /// This id and then each one around it, up to the run's.
    pub fn and_ancestors(&self) -> impl Iterator<Item = StepId> + use<> {
        std::iter::successors(Some(self.clone()), StepId::parent)
    }

    pub fn is_within(&self, outer: &StepId) -> bool {
        self.0.starts_with(&outer.0)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0.is_empty() {
            true => out.pad("run"),
            false => out.pad(&self.0.iter().map(u32::to_string).collect::<Vec<_>>().join(".")),
        }
    }
}

impl FromStr for StepId {
    type Err = String;

    fn from_str(text: &str) -> Result<StepId, String> {
        if text == "run" {
            return Ok(StepId::RUN);
        }
        let parts = text.split('.').map(str::parse).collect::<Result<_, _>>();
        parts.map(StepId).map_err(|_| format!("`{text}` is not a step id"))
    }
}

impl TryFrom<String> for StepId {
    type Error = String;

    fn try_from(text: String) -> Result<StepId, String> {
        text.parse()
    }
}

impl From<StepId> for String {
    fn from(id: StepId) -> String {
        id.to_string()
    }
}

impl JsonSchema for StepId {
    fn schema_name() -> Cow<'static, str> {
        "StepId".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

/// What a keeper is started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A new worktree's set-up command.
    Setup,
    /// That command again before a check, if it builds the project.
    Rebuild,
    /// An attempt at the step itself.
    Work,
    Verify,
    /// The check again, with the protected files as they were when the work began.
    OldTests,
    /// A person at the terminal of the step's agent.
    Attach,
    /// The delivery of a notice. Its "step" is the number of the notice.
    Notice,
}

/// One process tree under one keeper. `number` counts from 1 for each part of each step.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub step: StepId,
    pub part: Part,
    pub number: u32,
}

impl JobId {
    /// The inverse of [`JobId::leaf`].
    #[cfg(feature = "web")]
    pub fn with_leaf(step: &StepId, leaf: &str) -> Option<JobId> {
        let number = leaf.rsplit('-').next()?.parse().ok()?;
        let parts = [Part::Work, Part::Setup, Part::Rebuild, Part::Verify, Part::OldTests, Part::Attach];
        parts.into_iter().map(|part| JobId { step: step.clone(), part, number }).find(|job| job.leaf() == leaf)
    }

    /// The name of its directory within the step's.
    pub fn leaf(&self) -> String {
        match self.part {
            Part::Work | Part::Notice => self.number.to_string(),
            Part::Setup => format!("setup-{}", self.number),
            Part::Rebuild => format!("rebuild-{}", self.number),
            Part::Verify => format!("verify-{}", self.number),
            Part::OldTests => format!("old-tests-{}", self.number),
            Part::Attach => format!("attach-{}", self.number),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.part == Part::Notice { "notice-" } else { "" };
        write!(out, "{kind}{}/{}", self.step, self.leaf())
    }
}

/// The error for a prefix that several runs have.
pub fn ambiguous(text: &str, matches: &[RunId]) -> Error {
    let shown: Vec<&str> = matches.iter().take(20).map(RunId::as_str).collect();
    let more = if matches.len() > shown.len() { ", …" } else { "" };
    Error::new(format!("`{text}` is ambiguous: it matches {}{more}", shown.join(", "))).hint("give more of the id")
}
