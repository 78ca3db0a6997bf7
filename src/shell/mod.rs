//! The meaning of a check's line, and of a set-up's: it fails if any command in it fails, unless it handles that itself.
//!
//! `set -e` passes over `! a` and `a && b`, and breaks `a; code=$?`. `pipefail` is missing from dash, fails
//! `yes | head -1`, and lets `! big | grep -q X` pass on a match. So the line is parsed, and plain POSIX shell is put
//! between its commands. Every command stays on its line, as it was written. This does no I/O.

mod commands;
mod parse;
mod strict;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use crate::model::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Check,
    Setup,
}

/// Why a line cannot be given its meaning.
#[derive(Debug)]
struct Refusal {
    /// The byte of the line at which the trouble is.
    at: usize,
    problem: String,
    advice: String,
}

/// The script for `sh -c` that has the meaning of `line`. The error is to follow the name of the line.
pub fn strict(line: &str, purpose: Purpose) -> Result<String, Error> {
    let source = line.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let script = parse::script(&source).and_then(|script| strict::rewrite(&source, &script, purpose));
    script.map_err(|Refusal { at, problem, advice }| {
        let error = Error::new(problem).hint(advice);
        if source.trim_end().contains('\n') {
            error.within(format!("in its line {}", 1 + source[..at].matches('\n').count()))
        } else {
            error
        }
    })
}

/// As [`strict`], for a line that is already in a plan. One that a submit would refuse today says why, and fails.
pub fn strict_or_failing(line: &str, purpose: Purpose) -> String {
    strict(line, purpose).unwrap_or_else(|error| format!("printf '%s\\n' {} >&2; exit 2", quoted(&error.to_string())))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
