//! A reviewer's comments on a piece of work, and the message that takes them to its agent.

use serde::{Deserialize, Serialize};

use crate::model::id::RunId;
use crate::model::is_default;
use crate::model::patch::LineKind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comment {
    pub id: String,
    /// The run whose changes were shown.
    pub run: RunId,
    /// Without one, it is on the change as a whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<QuotedLine>,
    pub text: String,
    /// The continuation that took it to the agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sent_in: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotedLine {
    pub file: String,
    pub kind: LineKind,
    /// In the old file if it was removed, and otherwise in the new.
    pub number: u64,
    pub code: String,
}

impl Comment {
    /// Whether it is on this line. The code must fit too, since another version, or the old side of the last turn, may
    /// have another line at that number.
    pub fn is_at(&self, line: &QuotedLine) -> bool {
        let has_code = |own: &QuotedLine| match own.code.strip_suffix('…') {
            Some(start) => line.code.starts_with(start),
            None => line.code.trim_end() == own.code,
        };
        self.line.as_ref().is_some_and(|own| own.is_at(line) && has_code(own))
    }
}

impl QuotedLine {
    /// Such as `src/cart.py:12`.
    pub fn place(&self) -> String {
        format!("{}:{}{}", self.file, self.number, if self.kind == LineKind::Removed { " (removed)" } else { "" })
    }

    /// Whether the two are the same line of the same file. A line that one diff adds is context in a later one.
    pub fn is_at(&self, other: &QuotedLine) -> bool {
        let is_old = |line: &QuotedLine| line.kind == LineKind::Removed;
        self.file == other.file && self.number == other.number && is_old(self) == is_old(other)
    }
}

/// What the agent of the run `head` is told. `message` comes first, since a status shows the start of it.
pub fn review_message(head: &RunId, message: Option<&str>, comments: &[Comment]) -> String {
    let on_whole = comments.iter().filter(|comment| comment.line.is_none()).map(|comment| comment.text.as_str());
    let mut paragraphs: Vec<String> = message.into_iter().chain(on_whole).map(str::to_owned).collect();
    let mut on_lines: Vec<_> = comments.iter().filter_map(|it| Some((it.line.as_ref()?, it))).collect();
    on_lines.sort_by_key(|(line, _)| (&line.file, line.number));
    if !on_lines.is_empty() {
        paragraphs.push("Deal with each of these review comments on your change. The line is quoted above it.".into());
    }
    for (line, Comment { run, text, .. }) in on_lines {
        let age = if run == head { "" } else { " (of an earlier version)" };
        paragraphs.push(format!("{}{age}\n> {}\n{text}", line.place(), line.code));
    }
    paragraphs.join("\n\n")
}
