//! A diff as files and numbered lines.

use serde::{Deserialize, Serialize};

/// How much some changes change. A renamed file counts once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub files: usize,
    pub added: u64,
    pub removed: u64,
}

/// A place in a diff: a file's index, and how many of its lines come before.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub file: usize,
    pub row: usize,
}

/// As much of a diff as there was room for.
#[derive(Debug, Default)]
pub struct Patch {
    pub files: Vec<File>,
    /// Where the rest begins.
    pub next: Option<Position>,
}

#[derive(Debug, Default)]
pub struct File {
    pub name: String,
    /// Such as that it is new or renamed.
    pub remarks: Vec<String>,
    /// Git has not compared its lines.
    pub is_binary: bool,
    /// Those among `lines`.
    pub added: u64,
    pub removed: u64,
    pub lines: Vec<Line>,
    /// Some of its lines come before or after these.
    pub is_partial: bool,
}

#[derive(Debug)]
pub struct Line {
    pub kind: LineKind,
    /// In the old file if it was removed, and otherwise in the new. The later parts of a very long line have none.
    pub number: Option<u64>,
    /// Without its `+` or `-`.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    Added,
    Removed,
    Same,
    /// The head of a hunk, or git's remark on a missing line feed.
    Hunk,
}

super::outcome::display_as_json!(LineKind);

impl LineKind {
    pub fn sign(self) -> &'static str {
        match self {
            LineKind::Added => "+",
            LineKind::Removed => "-",
            LineKind::Same => " ",
            LineKind::Hunk => "",
        }
    }
}
