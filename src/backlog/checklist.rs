//! A Markdown file's tasks: its boxes, its sections, or else its list items or its lines.

use std::collections::HashMap;
use std::path::Path;

use super::entry::{self, Document, Edit, Entry, MOST_WAITS, Status, Wait};
use super::markdown::{self, Item, Outline, Select};
use super::task::PassedOver;
use super::text::{LineNumbers, one_line, range_in};
use super::{lines, references, status};
use crate::model::backlog::Format;
use crate::model::error::Result;

pub fn read(text: &str, place: &Path) -> Result<Document> {
    let boxes = boxes(text, place)?;
    if !boxes.entries.is_empty() || !boxes.passed_over.is_empty() {
        return Ok(boxes);
    }
    let outline = markdown::outline(text, Select::TopLevel);
    if !outline.items.is_empty() {
        return document(Format::MarkdownList, text, &outline, place);
    }
    let numbers = LineNumbers::of(text);
    let lines = outline.paragraphs.into_iter().flat_map(|paragraph| text[paragraph].lines());
    lines::of(lines.map(|line| (numbers.at(range_in(text, line).start), line)), place)
}

pub fn boxes(text: &str, place: &Path) -> Result<Document> {
    document(Format::Checklist, text, &markdown::outline(text, Select::Boxes), place)
}

fn document(format: Format, text: &str, outline: &Outline, place: &Path) -> Result<Document> {
    let items = &outline.items;
    let numbers = LineNumbers::of(text);
    entry::check_count(items.len(), place, items.last().map_or(1, |item| numbers.at(item.range.start)))?;
    let mut document = Document::new(format, Vec::new());
    // A few bytes can name a long range of ids, so these are counted before they have filled the memory.
    let mut waits = 0;
    for item in items {
        let entry = entry_of(text, item, numbers.at(item.range.start));
        waits += entry.waits.len();
        if waits > MOST_WAITS {
            return Err(entry.too_many_waits(place));
        }
        if entry.text.is_empty() {
            let id = format!("line {}", entry.line);
            document.passed_over.push(PassedOver { id, title: String::new(), why: "it has no text".into() });
        } else {
            document.entries.push(entry);
        }
    }
    for hidden in &outline.hidden {
        let id = format!("line {}", numbers.at(hidden.line.start));
        document.passed_over.push(PassedOver { id, title: text[hidden.line.clone()].into(), why: hidden.why.into() });
    }
    document.is_ordered = is_spec_kit(&document.entries, place);
    let count =
        |tick: &str| items.iter().filter_map(|item| item.mark.clone()).filter(|at| &text[at.clone()] == tick).count();
    let is_capital = if count("x") + count("X") == 0 { document.is_ordered } else { count("X") > count("x") };
    for edit in document.entries.iter_mut().flat_map(|entry| &mut entry.edits) {
        edit.with = if is_capital { "X" } else { "x" }.into();
    }
    Ok(document)
}

fn entry_of(text: &str, item: &Item, line: usize) -> Entry {
    let lead = item.title(text);
    let body = item.body(text);
    let mut waits = Vec::new();
    let bare = references::take_waits(&lead, &mut waits);
    let titled = references::split_id(bare.trim());
    let (labels, title) = split_labels(titled.title);
    // What is under a task may be an example, or speak of its own steps.
    let mut inner_waits = Vec::new();
    let bare_body = references::take_waits(&body, &mut inner_waits);
    waits.extend(inner_waits.into_iter().map(|wait| Wait::if_known(wait.id)));
    waits.extend([&bare, &bare_body].into_iter().flat_map(|text| references::loose_waits(text)));
    let inner_id = |mark: &std::ops::Range<usize>| {
        let line = one_line(text[mark.end + 1..].lines().next()?);
        references::split_id(&line).id.map(str::to_owned)
    };
    let status = match item.mark.clone().map(|mark| &text[mark]) {
        Some(mark) if markdown::is_tick(mark) => Status::Done,
        Some(mark) if !markdown::is_blank(mark) => Status::Held(format!("[{mark}]")),
        _ if is_struck_out(&lead) => Status::Cancelled("struck out".into()),
        _ => Status::Open,
    };
    Entry {
        line,
        id: titled.id.map(str::to_owned),
        aliases: item.inner_marks.iter().filter_map(inner_id).collect(),
        headings: item.headings.iter().map(|heading| &heading.text).chain(&item.parents).cloned().collect(),
        title: title.to_owned(),
        body: bare_body,
        text: format!("{lead}\n{body}").trim().to_owned(),
        status,
        waits,
        is_parallel: labels.contains("[P]"),
        edits: item.mark.iter().map(|mark| Edit { range: mark.clone(), with: String::new() }).collect(),
        ..Entry::default()
    }
}

fn is_struck_out(lead: &str) -> bool {
    lead.strip_prefix("~~").and_then(|rest| rest.strip_suffix("~~")).is_some_and(|inside| !inside.contains("~~"))
}

/// Spec-kit's `[P]` and `[US1]`, and the title after them.
fn split_labels(text: &str) -> (&str, &str) {
    let mut title = text;
    while let Some((label, rest)) = title.strip_prefix('[').and_then(|rest| rest.split_once("] "))
        && (label == "P" || label.strip_prefix("US").is_some_and(|story| story.parse::<u32>().is_ok()))
    {
        title = rest;
    }
    text.split_at(text.len() - title.len())
}

fn is_phase(heading: &str) -> bool {
    heading.starts_with("Phase ")
}

/// Ids such as `T012` alone do not say that order matters, since anybody may number tasks so.
fn is_spec_kit(entries: &[Entry], place: &Path) -> bool {
    let is_numbered = |entry: &&Entry| {
        let number = entry.id.as_deref().and_then(|id| id.strip_prefix('T'));
        number.is_some_and(|number| number.len() >= 3 && number.starts_with(|c: char| c.is_ascii_digit() || c == 'X'))
    };
    let has_its_marks = |entry: &Entry| entry.is_parallel || entry.headings.iter().any(|heading| is_phase(heading));
    let is_in_its_place = place.ends_with("tasks.md") && place.iter().any(|folder| folder == "specs");
    entries.iter().filter(is_numbered).count() * 2 > entries.len()
        && (is_in_its_place || entries.iter().any(has_its_marks))
}

/// One entry for each heading of `boxes`, and for each box the index of its section.
pub fn sections(boxes: &Document, text: &str) -> (Document, Vec<usize>) {
    // Spec-kit's tests are meant to fail until the tasks under the phase's next heading are done.
    let headings_of = |item: &Item| {
        let phase = item.headings.iter().position(|heading| boxes.is_ordered && is_phase(&heading.text));
        item.headings[..phase.map_or(item.headings.len(), |phase| phase + 1)].to_vec()
    };
    let numbers = LineNumbers::of(text);
    let mut items = markdown::outline(text, Select::Boxes).items.into_iter();
    let mut placed = Vec::new();
    for (index, entry) in boxes.entries.iter().enumerate() {
        let item = items.find(|item| numbers.at(item.range.start) == entry.line);
        placed.push((index, item.as_ref().map(headings_of).unwrap_or_default()));
    }
    let mut document = Document::new(Format::Sections, Vec::new());
    document.is_ordered = boxes.is_ordered;
    document.passed_over = boxes.passed_over.clone();
    let statuses: HashMap<String, &Status> =
        boxes.entries.iter().flat_map(|entry| names(entry).map(|name| (name.to_lowercase(), &entry.status))).collect();
    let status_of = |wait: &Wait| statuses.get(&wait.id.to_lowercase()).copied();
    let mut section_of = Vec::new();
    for members in placed.chunk_by(|(_, a), (_, b)| a == b) {
        let headings: Vec<String> = members[0].1.iter().map(|heading| heading.text.clone()).collect();
        let members: Vec<usize> = members.iter().map(|(index, _)| *index).collect();
        section_of.extend(members.iter().map(|_| document.entries.len()));
        let mut section = section(&boxes.entries, members, headings);
        // A box that is done is not waited for, though others of its section are open.
        section.waits.retain(|wait| !matches!(status_of(wait), Some(Status::Done | Status::Cancelled(_))));
        let on_held = section.waits.iter().find(|wait| matches!(status_of(wait), Some(Status::Held(_))));
        if let Some(wait) = on_held
            && section.is_open()
        {
            section.status = status::held(&format!("blocked by {}", wait.id));
        }
        document.entries.push(section);
    }
    (document, section_of)
}

fn names(entry: &Entry) -> impl Iterator<Item = &String> {
    entry.id.iter().chain(&entry.aliases)
}

fn section(all: &[Entry], members: Vec<usize>, mut headings: Vec<String>) -> Entry {
    let depth = headings.len();
    let open: Vec<usize> = members.iter().copied().filter(|&index| all[index].is_open()).collect();
    let held = members.iter().map(|&index| &all[index].status).find(|status| matches!(status, Status::Held(_)));
    let status = if open.is_empty() { held.cloned().unwrap_or(Status::Done) } else { Status::Open };
    let aliases = members.iter().flat_map(|&index| names(&all[index])).cloned().collect();
    let boxes = if open.is_empty() { members } else { open };
    let entries = || boxes.iter().map(|&index| &all[index]);
    let title = headings.pop().unwrap_or_else(|| all[boxes[0]].title.clone());
    let mut text = format!("{title}\n\nDo all of these, in order:\n");
    let mut inner: &[String] = &[];
    for entry in entries() {
        if entry.headings[depth..] != *inner {
            inner = &entry.headings[depth..];
            text.push_str(&format!("\n\n{}\n", inner.join(" > ")));
        }
        text.push_str(&format!("\n- {}", entry.text.replace('\n', "\n  ")));
    }
    Entry {
        line: all[boxes[0]].line,
        aliases,
        headings,
        title,
        body: entries().map(|entry| entry.title.as_str()).collect::<Vec<_>>().join("\n"),
        text: text.replace("\n\n\n", "\n\n"),
        status,
        waits: entries().flat_map(|entry| entry.waits.clone()).collect(),
        edits: entries().flat_map(|entry| entry.edits.clone()).collect(),
        boxes,
        ..Entry::default()
    }
}
