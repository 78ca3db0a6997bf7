//! Tells by its shape which format a JSON source has.

mod beads;
mod github;
mod plain;
mod record;
mod taskmaster;
mod value;

use std::path::Path;

pub use self::github::written_blockers;
use self::record::File;
use self::value::{Object, Value};
use super::entry::{Document, Entry, MOST_ENTRIES};
use super::source::Source;
use super::text::BOM;
use crate::model::backlog::{Format, Locator};
use crate::model::error::{Result, suggest};
use crate::model::text::{clip, printable};

const SHAPES: &str =
    "use an array of strings or of objects with a `title`, or a file of Ralph, Taskmaster, beads or gh";
/// The fields in which an object may hold the list.
const WRAPPERS: [&str; 4] = ["userStories", "tasks", "data", "issues"];

/// A `.json` file.
pub fn read(source: &Source, text: &str) -> Result<Document> {
    let file = File::new(text, source.place());
    let root = match value::parse(text, file.place, 1) {
        Ok(root) => root,
        // `bd export` is often saved under that name.
        Err(error) => {
            let lines = of_lines(&file).ok().flatten();
            return lines.filter(|document| !document.entries.is_empty()).ok_or(error);
        }
    };
    let unknown = || file.error(root, "this JSON is no list of tasks that cohort knows").hint(SHAPES);
    of_root(source, &file, root)?.ok_or_else(unknown)
}

/// A list that is known to be of GitHub's issues, even if it is empty.
pub fn read_issues(source: &Source, text: &str) -> Result<Document> {
    let records = value::parse(text, source.place(), 1)?.array().unwrap_or_default();
    let issues: Vec<Object> = records.into_iter().filter_map(Value::object).collect();
    Ok(github::document(&File::new(text, source.place()), &issues))
}

/// Stdin, or `None` if it is not one JSON value that holds a list.
pub fn read_stdin(source: &Source, text: &str) -> Result<Option<Document>> {
    let Ok(root) = value::parse(text, source.place(), 1) else { return Ok(None) };
    let document = of_root(source, &File::new(text, source.place()), root);
    // One line of JSON Lines is an object too.
    if root.0.starts_with('{') && !root.0.contains('\n') { Ok(document.ok().flatten()) } else { document }
}

/// A `.jsonl` file, or `None` if its lines are no records that are known.
pub fn read_lines(source: &Source, text: &str) -> Result<Option<Document>> {
    let file = File::new(text, source.place());
    let array = value::parse(text, file.place, 1).ok().and_then(Value::array);
    match array.filter(|items| items.first().is_some_and(|&first| is_record(first))) {
        Some(records) => of_records(&file, &records, None, false).map(Some),
        None => of_lines(&file),
    }
}

fn is_record(value: Value) -> bool {
    value.object().is_some_and(|record| record.has("title") || is_memory(&record))
}

fn of_lines(file: &File) -> Result<Option<Document>> {
    let File { text, place, .. } = *file;
    let lines = || (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start_matches(BOM).trim().is_empty());
    // The first line that is JSON decides, so that a damaged one above it is refused and does not become a task.
    let first = lines().take(MOST_ENTRIES).find_map(|(_, line)| value::parse(line, place, 1).ok());
    if lines().next().is_some() && !first.is_some_and(is_record) {
        return Ok(None);
    }
    let mut records = Vec::new();
    for (number, line) in lines() {
        let record = value::parse(line, place, number)?;
        if !record.object().is_some_and(|record| is_memory(&record)) {
            records.push(record);
        }
        file.check_count(&records)?;
    }
    of_records(file, &records, None, true).map(Some)
}

/// A note that beads exports among its issues.
fn is_memory(record: &Object) -> bool {
    record.text("_type").is_some_and(|kind| kind == "memory")
}

fn of_root(source: &Source, file: &File, root: Value) -> Result<Option<Document>> {
    if let Some(records) = root.array() {
        return of_records(file, &records, None, false).map(Some);
    }
    let Some(object) = root.object() else { return Ok(None) };
    if let Some((wrapper, records)) = unwrap(&object) {
        return of_records(file, &records, Some(wrapper), false).map(Some);
    }
    let mut tags = taskmaster::tags(&object);
    if tags.is_empty() {
        return Ok(None);
    }
    let current = taskmaster::current_tag(source);
    let name = current.as_deref().unwrap_or(if tags.len() == 1 { &tags[0].name } else { taskmaster::FIRST_TAG });
    let Some(chosen) = tags.iter().position(|tag| tag.name == name) else {
        let known = printable(&clip(&suggest(name, tags.iter().map(|tag| tag.name.as_str())), 400));
        let message = format!("Taskmaster's current tag `{}` is not in this file", printable(&clip(name, 80)));
        return Err(file.error(root, message).hint(format!("choose one with `task-master tags use`; {known}")));
    };
    let tag = tags.remove(chosen);
    let mut document = taskmaster::document(file, &checked(file, &tag.tasks, false)?);
    document.dialect.tag = Some(tag.name).filter(|name| name != taskmaster::FIRST_TAG);
    document.passed_over.extend(tags.iter().filter_map(taskmaster::other_tag));
    Ok(Some(document))
}

fn unwrap<'a>(object: &Object<'a>) -> Option<(&'static str, Vec<Value<'a>>)> {
    WRAPPERS.into_iter().find_map(|key| Some((key, object.get(key)?.array()?)))
}

/// The objects among `records`, if each of those has a title.
fn checked<'a>(file: &File, records: &[Value<'a>], allows_strings: bool) -> Result<Vec<Object<'a>>> {
    file.check_count(records)?;
    let check = |&record: &Value<'a>| {
        let titled = record.object().filter(|object| object.text("title").is_some());
        titled.ok_or_else(|| file.error(record, "this item has no `title`").hint(SHAPES))
    };
    records.iter().filter(|record| !(allows_strings && record.is_string())).map(check).collect()
}

fn of_records(file: &File, records: &[Value], wrapper: Option<&str>, is_lines: bool) -> Result<Document> {
    let objects = checked(file, records, true)?;
    let any_has = |key: &str| objects.iter().any(|record| record.has(key));
    let all_have = |key: &str| objects.len() == records.len() && any_has(key) && objects.iter().all(|one| one.has(key));
    let has_own_states = plain::FLAGS.into_iter().chain(["state"]).any(any_has);
    Ok(if wrapper == Some("userStories") {
        plain::document(file, records, Format::Ralph)
    } else if all_have("id") && any_has("issue_type") {
        beads::document(file, &objects, is_lines)?
    } else if all_have("number") {
        github::document(file, &objects)
    } else if wrapper == Some("tasks") && all_have("id") && any_has("dependencies") && !has_own_states {
        taskmaster::document(file, &objects)
    } else {
        plain::document(file, records, Format::Json)
    })
}

/// The records of a file that a task is to be ticked in, less any that has become unreadable.
pub fn entries(text: &str, place: &Path, locator: &Locator) -> Result<Vec<Entry>> {
    let file = File::new(text, place);
    let records = match value::parse(text, place, 1) {
        Ok(root) => records_in(root, locator),
        Err(error) => {
            let lines = text.lines().filter_map(|line| value::parse(line, place, 1).ok());
            let is_json_lines = text.lines().filter(|line| line.trim_start_matches(BOM).starts_with("{\"")).count() > 1;
            if locator.format != Format::Json || !is_json_lines {
                return Err(error);
            }
            lines.take(MOST_ENTRIES).collect()
        }
    };
    let document = match locator.format {
        Format::Taskmaster => {
            taskmaster::document(&file, &records.into_iter().filter_map(Value::object).collect::<Vec<_>>())
        }
        format => plain::document(&file, &records, format),
    };
    Ok(document.entries)
}

fn records_in<'a>(root: Value<'a>, locator: &Locator) -> Vec<Value<'a>> {
    let Some(object) = root.object() else { return root.array().unwrap_or_default() };
    if object.has("title") && locator.format == Format::Json && !root.0.contains('\n') && unwrap(&object).is_none() {
        return vec![root];
    }
    let wanted = locator.dialect.tag.as_deref().unwrap_or(taskmaster::FIRST_TAG);
    let tagged = || taskmaster::tags(&object).into_iter().find(|tag| tag.name == wanted).map(|tag| tag.tasks);
    unwrap(&object).map(|(_, records)| records).or_else(tagged).unwrap_or_default()
}
