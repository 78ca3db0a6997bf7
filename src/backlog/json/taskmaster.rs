//! Taskmaster's `tasks.json`, in which each tag is a list of its own.

use std::collections::HashSet;

use super::record::{File, add_to_body, describe};
use super::value::{self, Object, Value};
use crate::backlog::entry::{Document, Status, Wait};
use crate::backlog::source::Source;
use crate::backlog::status;
use crate::backlog::task::PassedOver;
use crate::model::backlog::Format;

pub const FIRST_TAG: &str = "master";
const FIELDS: [(&str, &str); 4] = [
    ("description", ""),
    ("details", "Details"),
    ("acceptanceCriteria", "Acceptance criteria"),
    ("testStrategy", "Test strategy"),
];

pub struct Tag<'a> {
    pub name: String,
    pub tasks: Vec<Value<'a>>,
}

pub fn tags<'a>(root: &Object<'a>) -> Vec<Tag<'a>> {
    let tag = |(name, value): (&String, &Value<'a>)| {
        Some(Tag { name: name.clone(), tasks: value.object()?.get("tasks")?.array()? })
    };
    root.fields.iter().filter_map(tag).collect()
}

/// The tag that `task-master` would list, if the source is in its `.taskmaster/tasks`.
pub fn current_tag(source: &Source) -> Option<String> {
    let own_folder = std::path::absolute(source.path).ok()?.parent()?.parent()?.to_owned();
    if source.is_stdin() || !own_folder.ends_with(".taskmaster") {
        return None;
    }
    let setting = |name: &str, keys: &[&str]| {
        let path = own_folder.join(name);
        let text = source.text_of(&path, 0).ok()?;
        keys.iter().try_fold(value::parse(&text, &path, 1).ok()?, |value, key| value.object()?.get(key))?.text()
    };
    setting("state.json", &["currentTag"]).or_else(|| setting("config.json", &["global", "defaultTag"]))
}

fn status_of(record: &Object) -> Status {
    status::of(&record.text("status").unwrap_or_default())
}

/// A tag that was not chosen, if anything is left to do in it.
pub fn other_tag(tag: &Tag) -> Option<PassedOver> {
    let open = tag.tasks.iter().filter_map(|task| task.object()).filter(|task| status_of(task) == Status::Open).count();
    let title = format!("{open} open {}", if open == 1 { "task" } else { "tasks" });
    (open > 0).then(|| PassedOver { id: tag.name.clone(), title, why: "it is not Taskmaster's current tag".into() })
}

fn dependencies(record: &Object) -> Vec<String> {
    record.items("dependencies").into_iter().filter_map(Value::text).collect()
}

struct Subtask<'a> {
    /// With its task's, as in `3.2`.
    id: String,
    record: Object<'a>,
}

fn subtasks<'a>(task: &Object<'a>) -> Vec<Subtask<'a>> {
    let parent = task.text("id").unwrap_or_default();
    let subtask = |record: Object<'a>| {
        let id = record.text("id").unwrap_or_default();
        Subtask { id: if id.contains('.') { id } else { format!("{parent}.{id}") }, record }
    };
    task.objects("subtasks").into_iter().map(subtask).collect()
}

pub fn document(file: &File, records: &[Object]) -> Document {
    let subtasks: Vec<Vec<Subtask>> = records.iter().map(subtasks).collect();
    let is_over = |subtask: &&Subtask| matches!(status_of(&subtask.record), Status::Done | Status::Cancelled(_));
    let finished: HashSet<&str> =
        subtasks.iter().flatten().filter(is_over).map(|subtask| subtask.id.as_str()).collect();
    let mut entries = Vec::new();
    for (record, subtasks) in records.iter().zip(&subtasks) {
        let mut entry = file.entry(record, &FIELDS);
        entry.status = status_of(record);
        entry.priority = status::priority(&record.text("priority").unwrap_or_default());
        entry.edits.push(file.set(record, "status", "\"done\""));
        entry.aliases = subtasks.iter().map(|subtask| subtask.id.clone()).collect();
        entry.waits = dependencies(record).into_iter().map(Wait::on).collect();
        // A subtask names its siblings by their number alone, so only an id with a dot can be another task's.
        let own = format!("{}.", entry.id.as_deref().unwrap_or_default());
        let inner =
            subtasks.iter().filter(|subtask| !is_over(subtask)).flat_map(|subtask| dependencies(&subtask.record));
        entry.waits.extend(inner.filter(|id| id.contains('.') && !id.starts_with(&own)).map(Wait::if_known));
        entry.waits.retain(|wait| !finished.contains(wait.id.as_str()));
        let part = |Subtask { record, .. }: &Subtask| {
            let title = record.text("title").unwrap_or_default();
            let remark = match status_of(record) {
                Status::Cancelled(word) | Status::Held(word) if word != "review" => {
                    format!(" ({word}, so leave it out)")
                }
                _ => String::new(),
            };
            format!("Subtask: {title}{remark}\n\n{}", describe(record, &FIELDS)).trim_end().to_owned()
        };
        add_to_body(&mut entry, &subtasks.iter().map(part).collect::<Vec<_>>().join("\n\n"));
        entries.push(entry);
    }
    // Taskmaster goes by a subtask's own status, so one that another task waits for is ticked with its task.
    let awaited: HashSet<String> = entries.iter().flat_map(|entry| &entry.waits).map(|wait| wait.id.clone()).collect();
    for (entry, subtasks) in entries.iter_mut().zip(&subtasks) {
        let due = subtasks.iter().filter(|subtask| awaited.contains(&subtask.id));
        let due = due.filter(|subtask| status_of(&subtask.record) == Status::Open);
        entry.edits.extend(due.map(|subtask| file.set(&subtask.record, "status", "\"done\"")));
    }
    Document::new(Format::Taskmaster, entries)
}
