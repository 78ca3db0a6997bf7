//! Colours the syntax of a diff's lines, and marks the words that a line has changed.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use similar::{Algorithm, DiffOp};
use two_face::re_exports::syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::model::patch::{File, Line, LineKind};

/// A longer line is data or minified, and would take long.
const LONGEST_LINE: usize = 500;
/// Two lines that share less than this are not one line, edited.
const LEAST_LIKENESS: f32 = 0.5;

/// Each grammar is read when it is first used.
static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// The scopes that have a colour, each with its class. The first that fits counts.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let all = [
        ("comment", "remark"),
        ("string", "string"),
        ("constant", "constant"),
        ("keyword.operator", ""),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("entity.name", "name"),
        ("support.function", "name"),
        ("variable.function", "name"),
        ("markup.heading", "keyword"),
    ];
    all.into_iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class))).collect()
});

/// A stretch of a line that looks the same throughout.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub text: String,
    /// Empty for plain text.
    pub class: &'static str,
    pub is_changed: bool,
}

/// Where each class begins in a line.
type Colours = Vec<(usize, &'static str)>;

/// The pieces of each of its lines. A hunk is read by itself, so one that begins within a string may have wrong colours.
pub fn pieces(file: &File) -> Vec<Vec<Piece>> {
    let all = file.lines.iter().zip(colours(file)).zip(changed_words(&file.lines));
    all.map(|((line, colours), changed)| split(&line.text, &colours, &changed)).collect()
}

#[derive(Clone)]
struct Reader {
    state: ParseState,
    scopes: ScopeStack,
}

impl Reader {
    fn read(&mut self, line: &str) -> Colours {
        let mut colours = vec![(0, self.class())];
        for (at, operation) in self.state.parse_line(line, &GRAMMARS).unwrap_or_default() {
            if self.scopes.apply(&operation).is_ok() {
                colours.push((at, self.class()));
            }
        }
        colours
    }

    fn class(&self) -> &'static str {
        let class_of = |scope: &Scope| CLASSES.iter().find(|(known, _)| known.is_prefix_of(*scope));
        self.scopes.as_slice().iter().rev().find_map(class_of).map_or("", |(_, class)| class)
    }
}

fn colours(file: &File) -> Vec<Colours> {
    let path = Path::new(&file.name);
    let names = [path.file_name(), path.extension()].into_iter().flatten();
    let Some(grammar) = names.into_iter().find_map(|name| GRAMMARS.find_syntax_by_extension(name.to_str()?)) else {
        return vec![Vec::new(); file.lines.len()];
    };
    let fresh = || Reader { state: ParseState::new(grammar), scopes: ScopeStack::new() };
    let mut new = fresh();
    // Removed lines are read as a branch off the new file.
    let mut old: Option<Reader> = None;
    let colour = |line: &Line| {
        old.take_if(|_| line.kind != LineKind::Removed);
        match line.kind {
            LineKind::Hunk => new = fresh(),
            _ if line.text.len() > LONGEST_LINE || line.number.is_none() => {}
            LineKind::Removed => return old.get_or_insert_with(|| new.clone()).read(&line.text),
            LineKind::Added | LineKind::Same => return new.read(&line.text),
        }
        Vec::new()
    };
    file.lines.iter().map(colour).collect()
}

/// For each line, the stretches in which it differs from its partner. The nth of some removed lines is the partner of
/// the nth added line after them.
fn changed_words(lines: &[Line]) -> Vec<Vec<Range<usize>>> {
    let mut changed = vec![Vec::new(); lines.len()];
    let mut removed = 0..0;
    for (index, line) in lines.iter().enumerate() {
        match line.kind {
            LineKind::Removed if removed.end == index => removed.end += 1,
            LineKind::Removed => removed = index..index + 1,
            LineKind::Added => {
                let Some(partner) = removed.next() else { continue };
                if let Some([old, new]) = differences(&lines[partner].text, &line.text) {
                    changed[partner] = old;
                    changed[index] = new;
                }
            }
            LineKind::Same | LineKind::Hunk => removed = 0..0,
        }
    }
    changed
}

fn differences(old: &str, new: &str) -> Option<[Vec<Range<usize>>; 2]> {
    if old.len().max(new.len()) > LONGEST_LINE {
        return None;
    }
    let (old, new) = (words(old), words(new));
    let operations = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
    if similar::get_diff_ratio(&operations, old.len(), new.len()) < LEAST_LIKENESS {
        return None;
    }
    let in_bytes = |words: &[&str], range: fn(&DiffOp) -> Range<usize>| {
        let offset = |count: usize| words[..count].iter().map(|word| word.len()).sum();
        let edits = operations.iter().filter(|operation| !matches!(operation, DiffOp::Equal { .. })).map(range);
        edits.map(|edit| offset(edit.start.min(words.len()))..offset(edit.end.min(words.len()))).collect()
    };
    Some([in_bytes(&old, DiffOp::old_range), in_bytes(&new, DiffOp::new_range)])
}

/// Its words, and each other character by itself.
fn words(line: &str) -> Vec<&str> {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let mut words = Vec::new();
    let mut rest = line;
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|c| !is_letter(c)).unwrap_or(rest.len()).max(first.len_utf8());
        words.push(&rest[..length]);
        rest = &rest[length..];
    }
    words
}

fn split(line: &str, colours: &Colours, changed: &[Range<usize>]) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for (at, character) in line.char_indices() {
        let class = colours[..colours.partition_point(|(start, _)| *start <= at)].last().map_or("", |(_, class)| class);
        let is_changed = changed.iter().any(|range| range.contains(&at));
        match pieces.last_mut().filter(|last| last.class == class && last.is_changed == is_changed) {
            Some(last) => last.text.push(character),
            None => pieces.push(Piece { text: character.into(), class, is_changed }),
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_line_has_its_colours_and_its_changed_word() {
        let line = |kind, text: &str| Line { kind, number: Some(1), text: text.into() };
        let lines = vec![line(LineKind::Removed, "return é + 1  # why"), line(LineKind::Added, "return é + 22  # why")];
        let all = pieces(&File { name: "src/cart.py".into(), lines, ..File::default() });
        let seen: Vec<_> = all[1].iter().map(|piece| (piece.text.as_str(), piece.class, piece.is_changed)).collect();
        let (keyword, remark) = (("return", "keyword", false), ("# why", "remark", false));
        assert_eq!(seen, [keyword, (" é + ", "", false), ("22", "constant", true), ("  ", "", false), remark]);
    }
}
