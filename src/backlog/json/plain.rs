//! Lists that no tracker owns: Ralph's stories, and any array of strings or of objects with a title.

use super::record::{File, passed_over};
use super::value::{Object, Value};
use crate::backlog::entry::{Document, Entry, Status, Wait};
use crate::backlog::status;
use crate::backlog::text::one_line;
use crate::catalog::same_key;
use crate::model::backlog::Format;

/// Fields that say with `true` that a task is done.
pub const FLAGS: [&str; 3] = ["passes", "done", "completed"];
const WORDS: [&str; 2] = ["status", "state"];
const WAITS: [&str; 5] = ["dependencies", "dependsOn", "after", "blockedBy", "needs"];
const DESCRIPTIONS: [&str; 2] = ["description", "body"];
/// Fields that change while a task stays the same.
const BOOKKEEPING: [&str; 8] = ["id", "title", "priority", "assignee", "owner", "created", "updated", "order"];

pub fn document(file: &File, records: &[Value], format: Format) -> Document {
    let mut document = Document::new(format, Vec::new());
    let objects: Vec<Option<Object>> = records.iter().map(|record| record.object()).collect();
    let word_of = |record: &Object| WORDS.iter().find_map(|key| record.text(key));
    let done = objects.iter().flatten().filter_map(word_of).find(|word| status::is_plain_done(word));
    let fields = || FLAGS.into_iter().chain(WORDS);
    // A record that lacks the field is open, and gets the field that the others have.
    let usual = fields().find(|key| format == Format::Ralph || objects.iter().flatten().any(|record| record.has(key)));
    for (&value, record) in records.iter().zip(&objects) {
        let Some(record) = record else {
            let text = value.text().unwrap_or_default().trim().to_owned();
            if !text.is_empty() {
                document.entries.push(Entry {
                    line: file.line(value),
                    title: one_line(&text),
                    text,
                    is_verbatim: true,
                    ..Entry::default()
                });
            }
            continue;
        };
        let mut entry = entry_of(file, record);
        if record.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("epic")) {
            document.passed_over.push(passed_over(&entry, "it is an epic"));
            continue;
        }
        let is_set = FLAGS.iter().any(|key| record.get(key).is_some_and(|flag| matches!(flag.0, "true" | "\"true\"")));
        let word = word_of(record).unwrap_or_default();
        entry.status = if is_set { Status::Done } else { status::of(&word) };
        if let Some(key) = fields().find(|key| record.has(key)).or(usual) {
            let own = status::in_case_of(&word, if key == "state" { "closed" } else { "done" });
            let word = format!("\"{}\"", done.as_ref().unwrap_or(&own));
            entry.edits.push(file.set(record, key, if FLAGS.contains(&key) { "true" } else { &word }));
        }
        if format == Format::Ralph {
            let priority = record.text("priority").and_then(|number| number.parse::<f64>().ok());
            entry.priority = priority.map_or(i64::MAX, |number| (number * 1000.0) as i64);
        }
        document.entries.push(entry);
    }
    document.is_ordered = format == Format::Ralph;
    document.records_done = usual.is_some() || format == Format::Ralph;
    document
}

/// Nobody knows which of its own fields an author needs the agent to see, so it sees all that are not bookkeeping.
fn entry_of(file: &File, record: &Object) -> Entry {
    let is_among = |key: &str, known: &[&str]| known.iter().any(|known| same_key(key, known));
    let is_told = |key: &&str| {
        let is_time = key.ends_with("At") || key.ends_with("_at");
        !is_time && ![&FLAGS[..], &WORDS, &WAITS, &DESCRIPTIONS, &BOOKKEEPING].iter().any(|known| is_among(key, known))
    };
    let labelled = |key| (key, if same_key(key, "acceptanceCriteria") { "Acceptance criteria" } else { key });
    let others = record.fields.keys().map(String::as_str).filter(is_told).map(labelled);
    let fields: Vec<(&str, &str)> = DESCRIPTIONS.into_iter().map(|key| (key, "")).chain(others).collect();
    let mut entry = file.entry(record, &fields);
    let awaited = record.fields.keys().filter(|key| is_among(key, &WAITS)).flat_map(|key| record.items(key));
    entry.waits = awaited.filter_map(Value::text).filter(|id| !id.is_empty()).map(Wait::on).collect();
    entry
}
