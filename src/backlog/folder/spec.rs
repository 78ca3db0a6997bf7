//! One file that is one task: a spec, or a task of Backlog.md.

use std::ops::Range;

use super::fields;
use crate::backlog::entry::{Edit, Entry, Status, Wait};
use crate::backlog::markdown::{self, Select};
use crate::backlog::text::{self, BOM, range_in};
use crate::backlog::{references, status};
use crate::catalog::line_of;
use crate::model::backlog::{Dialect, Format};

const WAITS: [&str; 4] = ["dependencies", "depends_on", "after", "blocked_by"];
/// A line such as `**Status:** Done` counts only this near the top.
const HEADER_LINES: usize = 12;

/// Where a file says what its status is.
pub struct StatusLine {
    pub line: Range<usize>,
    pub word: Range<usize>,
}

pub fn status_line(text: &str) -> Option<StatusLine> {
    let front = markdown::front_matter(text);
    if let Some(field) = front.as_ref().and_then(|front| fields::find(front.fields, "status")) {
        return Some(StatusLine { line: range_in(text, field.whole), word: range_in(text, field.written()) });
    }
    let body = front.map_or(text.trim_start_matches(BOM), |front| front.body);
    let lines: Vec<&str> = body.split_inclusive('\n').take_while(|line| !line.starts_with(['`', '~'])).collect();
    let in_header = lines.iter().take(HEADER_LINES).find_map(|&line| {
        let (name, value) = line.split_once(':')?;
        let word = value.trim_matches(|c: char| c.is_whitespace() || c == '*');
        let is_status = name.trim_start_matches("- ").trim_matches('*').eq_ignore_ascii_case("status");
        // `Status: 500` is part of a report of a bug.
        let is_word = word.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_alphabetic);
        (is_status && is_word).then(|| StatusLine { line: range_in(text, line), word: range_in(text, word) })
    });
    in_header.or_else(|| under_heading(text, &lines))
}

/// A status of at most two words under the heading `Status`. Its line takes in that heading.
fn under_heading(text: &str, lines: &[&str]) -> Option<StatusLine> {
    let is_heading =
        |line: &&&str| line.starts_with('#') && line.trim_start_matches('#').trim().eq_ignore_ascii_case("status");
    let mut rest = lines.iter().filter(|line| !line.trim().is_empty());
    let heading = rest.find(is_heading)?;
    let line = rest.next()?;
    let word = line.trim_matches(|c: char| c.is_whitespace() || c == '*');
    let is_status = word.split(' ').count() <= 2 && word.split(' ').all(|it| it.chars().all(char::is_alphabetic));
    (is_status && !word.is_empty()).then(|| StatusLine {
        line: range_in(text, heading).start..range_in(text, line).end,
        word: range_in(text, word),
    })
}

/// Its id is the one in its front matter, if any.
pub fn entry(text: &str, format: Format, dialect: &Dialect) -> Entry {
    let front = markdown::front_matter(text).map_or("", |front| front.fields);
    let mut entry = Entry { line: 1, id: fields::text(front, "id"), ..Entry::default() };
    for field in WAITS.into_iter().filter_map(|key| fields::find(front, key)) {
        entry.line = line_of(text, range_in(text, field.whole).start);
        entry.waits.extend(field.list().into_iter().map(Wait::on));
    }
    let mut without_status = text.to_owned();
    if let Some(StatusLine { line, word }) = status_line(text) {
        entry.status = status_of(&text[word.clone()], format, dialect);
        // A column of Backlog.md may have any name.
        let own = if format == Format::Folder { range_in(text, status::without_remark(&text[word])) } else { word };
        entry.edits.push(tick(text, own, dialect));
        without_status.replace_range(line, "");
    }
    let whole = with_open_boxes(&without_status);
    let whole = whole.trim_start_matches(BOM).trim_start().trim_start_matches("---\n---\n");
    let body = markdown::front_matter(whole).map_or(whole, |front| front.body).trim();
    if format == Format::BacklogMd {
        let lines = body.lines().filter(|line| !is_marker(line));
        entry.title = fields::text(front, "title").unwrap_or_default();
        entry.body = lines.collect::<Vec<_>>().join("\n").trim().to_owned();
        entry.text = format!("{}\n\n{}", entry.title, entry.body).trim().to_owned();
        let ordinal: i64 =
            fields::text(front, "ordinal").and_then(|number| number.parse::<u32>().ok()).unwrap_or(u32::MAX).into();
        entry.priority = (status::priority(&fields::text(front, "priority").unwrap_or_default()) << 32) + ordinal;
        return entry;
    }
    entry.waits.extend(body.lines().take(HEADER_LINES).flat_map(references::loose_waits));
    let (first, rest) = body.split_once('\n').unwrap_or((body, ""));
    let first = first.trim_start_matches('#').trim();
    (entry.title, entry.body) = match fields::text(front, "title") {
        Some(title) => (title, body.to_owned()),
        None => (references::take_waits(first, &mut entry.waits), rest.trim().to_owned()),
    };
    // A run is labelled with the start of its text, which should not be `---`.
    let is_title_first = whole.trim() == body && fields::find(front, "title").is_none();
    entry.text = if is_title_first { body.to_owned() } else { format!("{}\n\n{whole}", entry.title).trim().to_owned() };
    entry
}

/// One of the comments by which Backlog.md finds the parts of a task.
fn is_marker(line: &str) -> bool {
    line.starts_with("<!-- ") && (line.ends_with(":BEGIN -->") || line.ends_with(":END -->"))
}

fn with_open_boxes(text: &str) -> String {
    let items = markdown::outline(text, Select::Boxes).items;
    let marks: Vec<Range<usize>> =
        items.into_iter().flat_map(|item| item.mark.into_iter().chain(item.inner_marks)).collect();
    markdown::with_open_boxes(text, 0..text.len(), &marks)
}

fn status_of(word: &str, format: Format, dialect: &Dialect) -> Status {
    if dialect.done.as_ref().is_some_and(|done| done.to_lowercase() == word.to_lowercase()) {
        return Status::Done;
    }
    match status::of(word) {
        // It is not the project's last status, and yet nobody would want the task done again.
        Status::Done if format == Format::BacklogMd => status::held(word),
        status => status,
    }
}

fn tick(text: &str, word: Range<usize>, dialect: &Dialect) -> Edit {
    let done = dialect.done.clone().unwrap_or_else(|| status::in_case_of(&text[word.clone()], "done"));
    let is_plain = done.starts_with(char::is_alphabetic) && !done.contains([':', '#']);
    let with = match text[..word.start].chars().next_back() {
        Some('\'') => done.replace('\'', "''"),
        Some('"') => done.replace('"', "\\\""),
        before => {
            let space = if matches!(before, Some(':' | '\n')) { " " } else { "" };
            if is_plain { format!("{space}{done}") } else { format!("{space}'{}'", done.replace('\'', "''")) }
        }
    };
    Edit { range: word, with }
}

/// `after` with the status of `before`.
pub fn with_old_status(before: &[u8], after: &[u8]) -> Vec<u8> {
    let old = text::with_same_offsets(before);
    let new = text::with_same_offsets(after);
    let replace = |range: Range<usize>, with: &[u8]| [&after[..range.start], with, &after[range.end..]].concat();
    match (status_line(&old), status_line(&new)) {
        (None, None) => after.to_vec(),
        (Some(was), Some(is)) if old[was.word.clone()] == new[is.word.clone()] => after.to_vec(),
        (Some(was), Some(is)) if was.line.end < old.len() || is.line.end == new.len() => {
            replace(is.line, &before[was.line])
        }
        (Some(was), Some(is)) => replace(is.word, &before[was.word]),
        (None, Some(is)) => match markdown::front_matter(&new) {
            Some(front) if range_in(&new, front.fields) == is.line => {
                replace(new.len() - new.trim_start_matches(BOM).len()..range_in(&new, front.body).start, b"")
            }
            _ => replace(is.line, b""),
        },
        (Some(was), None) => with_line_back(after, &new, &old, was.line),
    }
}

/// `after`, whose text is `new`, with the status line that it has lost from `old`.
fn with_line_back(after: &[u8], new: &str, old: &str, line: Range<usize>) -> Vec<u8> {
    let was_in_front =
        markdown::front_matter(old).is_some_and(|front| range_in(old, front.fields).contains(&line.start));
    let line = old[line].trim_end();
    let front = markdown::front_matter(new);
    let body = front.as_ref().map_or(new.trim_start_matches(BOM), |front| front.body);
    let insert = |place: usize, text: String| [&after[..place], text.as_bytes(), &after[place..]].concat();
    match (front, body.split_inclusive('\n').next()) {
        (Some(front), _) if was_in_front => insert(range_in(new, front.fields).start, format!("{line}\n")),
        (None, _) if was_in_front => insert(range_in(new, body).start, format!("---\n{line}\n---\n")),
        (_, Some(title)) if title.ends_with('\n') => insert(range_in(new, title).end, format!("{line}\n")),
        _ => insert(new.len(), format!("\n{line}\n")),
    }
}
