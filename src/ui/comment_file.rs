//! The file in which comments are written in an editor. The diff is quoted, as in a reply to a mail:
//!
//! ```text
//! > === src/cart.py
//! >    12 +    return round(total)
//! Round to cents.
//! ```

use std::collections::HashMap;
use std::path::Path;

use crate::model::error::{Error, Result};
use crate::model::patch::Patch;
use crate::model::text;
use crate::model::work::{Comment, QuotedLine};
use crate::ops::review::comments::NewComment;

const INSTRUCTIONS: [&str; 3] = [
    "# Write each comment on lines of its own, below the line of code that it is about.",
    "# What you write above the first file is about the change as a whole.",
    "# Quoted lines may be deleted, but not changed.",
];

const HEADING: &str = "> ===";

pub struct CommentFile {
    quotes: Vec<Quote>,
    /// The index of each quote that names a file.
    headings: Vec<usize>,
    /// The stored comments on the change as a whole.
    on_whole: Vec<String>,
}

struct Quote {
    text: String,
    /// `None` for the head of a file or of a hunk.
    line: Option<QuotedLine>,
    comments: Vec<String>,
}

impl Quote {
    fn new(text: String, line: Option<QuotedLine>) -> Quote {
        let text = text::printable(&text).replace('\n', "␊").trim_end().to_owned();
        Quote { text: format!("> {text}"), line, comments: Vec::new() }
    }

    fn of_line(line: QuotedLine) -> Quote {
        Quote::new(format!("{:>5} {}{}", line.number, line.kind.sign(), line.code.trim_end()), Some(line))
    }
}

/// An editor may change the white space of a line.
fn squeezed(line: &str) -> String {
    line.split_whitespace().collect()
}

impl CommentFile {
    /// For `patch`, with the `comments` that it has so far. Returns its text too.
    pub fn new(patch: &Patch, comments: &[Comment]) -> (CommentFile, String) {
        let mut quotes = Vec::new();
        for file in &patch.files {
            quotes.push(Quote::new(format!("=== {}", file.name), None));
            quotes.extend(file.lines.iter().map(|line| match line.number {
                Some(number) => Quote::of_line(QuotedLine {
                    file: file.name.clone(),
                    kind: line.kind,
                    number,
                    code: line.text.clone(),
                }),
                None => Quote::new(line.text.clone(), None),
            }));
        }
        let mut text = INSTRUCTIONS.join("\n") + "\n\n";
        let mut on_whole = Vec::new();
        for comment in comments {
            let Some(line) = &comment.line else {
                text += &format!("{}\n", escaped(&comment.text));
                on_whole.push(comment.text.clone());
                continue;
            };
            let is_at = |quote: &Quote| quote.line.as_ref().is_some_and(|own| comment.is_at(own));
            let place = quotes.iter().position(is_at).unwrap_or_else(|| {
                quotes.push(Quote::new(format!("=== {} (not in this diff)", line.file), None));
                quotes.push(Quote::of_line(line.clone()));
                quotes.len() - 1
            });
            quotes[place].comments.push(comment.text.clone());
        }
        for quote in &quotes {
            text += &format!("{}\n", quote.text);
            text.extend(quote.comments.iter().map(|comment| format!("\n{}\n", escaped(comment))));
        }
        let headings = (0..quotes.len()).filter(|&index| quotes[index].text.starts_with(HEADING)).collect();
        (CommentFile { quotes, headings, on_whole }, text)
    }

    /// The comments in `saved`, which is what the editor has made of the file at `path`.
    pub fn read(&self, path: &Path, saved: &str) -> Result<Vec<NewComment>> {
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, quote) in self.quotes.iter().enumerate() {
            places.entry(squeezed(&quote.text)).or_default().push(index);
        }

        let at =
            |number, error: &str, hint| Error::new(error).hint(hint).within(format!("{}:{number}", path.display()));
        let mut comments: Vec<(Option<usize>, String)> = vec![(None, String::new())];
        // The number of the last quoted line, if that could be of several files.
        let mut ambiguous = None;
        for (number, line) in (1..).zip(saved.trim_start_matches('\u{feff}').lines()) {
            let last = comments.last().and_then(|(index, _)| *index);
            let alike = places.get(&squeezed(line)).map_or(&[][..], Vec::as_slice);
            if let later @ [index, ..] = &alike[alike.partition_point(|&index| Some(index) <= last)..] {
                let file = self.file_at(*index);
                let is_sure = ambiguous.is_none() && last.is_some_and(|last| self.file_at(last) == file);
                let is_only = || later.iter().all(|other| self.file_at(*other) == file);
                ambiguous = (!is_sure && !is_only()).then_some(number);
                comments.push((Some(*index), String::new()));
            } else if looks_quoted(line) {
                let hint = "put it back or delete it, and write the comment on a line of its own";
                return Err(at(number, "this quoted line has been changed or moved", hint));
            } else if let Some(number) = ambiguous.filter(|_| !line.trim().is_empty()) {
                return Err(at(number, "several files have this line", "put the line with `===` and its file back"));
            } else if let Some((_, text)) =
                comments.last_mut().filter(|_| !INSTRUCTIONS.map(squeezed).contains(&squeezed(line)))
            {
                *text += &format!("{}\n", line.strip_prefix('\\').filter(|rest| looks_quoted(rest)).unwrap_or(line));
            }
        }
        comments.retain(|(_, text)| !text.trim().is_empty());
        Ok(comments.iter().flat_map(|(index, text)| self.comments_below(*index, text)).collect())
    }

    /// Several that were stored for one line stay apart, unless they have been edited.
    fn comments_below(&self, index: Option<usize>, text: &str) -> Vec<NewComment> {
        let stored = index.map_or(&self.on_whole, |index| &self.quotes[index].comments);
        match stored.len() > 1 && squeezed(&stored.concat()) == squeezed(text) {
            true => stored.iter().map(|text| self.comment_below(index, text)).collect(),
            false => vec![self.comment_below(index, text::trim_lines(text))],
        }
    }

    /// The name of the file that a quote is of.
    fn file_at(&self, index: usize) -> &str {
        let heading = self.headings[self.headings.partition_point(|&heading| heading <= index).saturating_sub(1)];
        self.quotes[heading].text[HEADING.len()..].trim_start()
    }

    fn comment_below(&self, index: Option<usize>, text: &str) -> NewComment {
        let Some(index) = index else { return NewComment { line: None, text: text.into() } };
        if let Some(line) = &self.quotes[index].line {
            return NewComment { line: Some(line.clone()), text: text.into() };
        }
        NewComment { line: None, text: format!("On {}: {text}", self.file_at(index)) }
    }
}

/// A comment may have a quotation of its own, but not one that starts as ours do.
fn looks_quoted(line: &str) -> bool {
    let Some(first) = line.trim_start().strip_prefix('>').and_then(|rest| rest.split_whitespace().next()) else {
        return false;
    };
    ["===", "@@"].contains(&first) || first.bytes().all(|byte| byte.is_ascii_digit())
}

/// With a backslash before each line that would pass for one of ours.
fn escaped(comment: &str) -> String {
    comment.lines().map(|line| format!("{}{line}\n", if looks_quoted(line) { "\\" } else { "" })).collect()
}
