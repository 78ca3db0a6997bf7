//! A file's bytes as text, and the lines of that text.

use std::ops::Range;
use std::path::Path;

use crate::catalog::{at, line_of};
use crate::model::error::Result;

pub const BOM: char = '\u{feff}';

pub fn decode(bytes: Vec<u8>, place: &Path) -> Result<String> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        at(place, line, "the list is not UTF-8 text").hint("convert it with iconv")
    })?;
    match text.find('\0') {
        Some(nul) => {
            Err(at(place, line_of(&text, nul), "the line has a NUL byte, as UTF-16 does")
                .hint("save the list as UTF-8"))
        }
        None => Ok(text),
    }
}

/// Text whose offsets are those of `bytes`. Each byte that is not UTF-8 is a `?`, and a lone CR is a line feed.
pub fn with_same_offsets(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for (index, part) in chunk.valid().split('\r').enumerate() {
            if index > 0 {
                text.push(if part.starts_with('\n') { '\r' } else { '\n' });
            }
            text.push_str(part);
        }
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

/// Where `part`, which is a slice of `text`, lies in it.
pub fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr() as usize - text.as_ptr() as usize;
    start..start + part.len()
}

pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Gives the line of an offset without counting from the top each time.
pub struct LineNumbers(Vec<usize>);

impl LineNumbers {
    pub fn of(text: &str) -> LineNumbers {
        LineNumbers(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}
