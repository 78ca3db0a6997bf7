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
use crate::model::id::RunId;
use crate::model::patch::Patch;
use crate::model::text;
use crate::model::work::{Comment, QuotedLine};
use crate::ops::review::comments::NewComment;

const INSTRUCTIONS: [&str; 3] = [
    "# Write each comment on lines of its own, below the line of code that it is about.",
    "# What you write above the first file is about the change as a whole.",
    "# Quoted lines may be deleted, but not changed.",
];

pub struct CommentFile {
    quotes: Vec<Quote>,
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
    /// For the changes of the run `head`, with the `comments` that it has so far. Returns its text too.
    pub fn new(head: &RunId, patch: &Patch, comments: &[Comment]) -> (CommentFile, String) {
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
        for comment in comments {
            let Some(line) = &comment.line else {
                text += &format!("{}\n\n", comment.text);
                continue;
            };
            let is_at = |quote: &Quote| quote.line.as_ref().is_some_and(|own| comment.run == *head && own.is_at(line));
            let place = quotes.iter().position(is_at).unwrap_or_else(|| {
                quotes.push(Quote::new(format!("=== {} (not in this diff)", line.file), None));
                quotes.push(Quote::of_line(line.clone()));
                quotes.len() - 1
            });
            quotes[place].comments.push(comment.text.clone());
        }
        for quote in &quotes {
            text += &format!("{}\n", quote.text);
            text.extend(quote.comments.iter().map(|comment| format!("\n{comment}\n\n")));
        }
        (CommentFile { quotes }, text)
    }

    /// The comments in `saved`, which is what the editor has made of the file at `path`.
    pub fn read(&self, path: &Path, saved: &str) -> Result<Vec<NewComment>> {
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, quote) in self.quotes.iter().enumerate() {
            places.entry(squeezed(&quote.text)).or_default().push(index);
        }
        let mut comments = vec![(None, String::new())];
        let mut next = 0;
        for (number, line) in (1..).zip(saved.trim_start_matches('\u{feff}').lines()) {
            let alike = places.get(&squeezed(line));
            if let Some(&index) = alike.and_then(|all| all.get(all.partition_point(|&index| index < next))) {
                next = index + 1;
                comments.push((Some(index), String::new()));
            } else if looks_quoted(line) {
                let error = Error::new("this quoted line has been changed or moved");
                let hint = "put it back or delete it, and write the comment on a line of its own";
                return Err(error.hint(hint).within(format!("{}:{number}", path.display())));
            } else if let Some((_, text)) = comments.last_mut().filter(|_| !INSTRUCTIONS.contains(&line.trim())) {
                *text += &format!("{line}\n");
            }
        }
        comments.retain(|(_, text)| !text.trim().is_empty());
        Ok(comments.into_iter().map(|(index, text)| self.comment_below(index, text::trim_lines(&text))).collect())
    }

    fn comment_below(&self, index: Option<usize>, text: &str) -> NewComment {
        let Some(index) = index else { return NewComment { line: None, text: text.into() } };
        if let Some(line) = &self.quotes[index].line {
            return NewComment { line: Some(line.clone()), text: text.into() };
        }
        let file = self.quotes[..=index].iter().rev().find_map(|quote| quote.text.strip_prefix("> === "));
        NewComment { line: None, text: format!("On {}: {text}", file.unwrap_or("the change")) }
    }
}

/// A comment may have a quotation of its own, but not one that starts as ours do.
fn looks_quoted(line: &str) -> bool {
    let Some(first) = line.trim_start().strip_prefix('>').and_then(|rest| rest.split_whitespace().next()) else {
        return false;
    };
    ["===", "@@"].contains(&first) || first.bytes().all(|byte| byte.is_ascii_digit())
}
