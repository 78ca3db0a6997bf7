//! What a submit has understood of a backlog, in words.

use super::line::{Line, Tone};
use crate::model::{text, units};
use crate::ops::submit::selection::{Cause, PassedOver, Summary};

/// How many of the open tasks that are passed over a submit names.
const NAMED: usize = 5;
const TITLE_SHOWN: usize = 80;

/// Such as `TODO.md, read as a Markdown checklist: 5 open, 61 done, 2 waiting; 5 tasks to start`.
pub fn headline(summary: &Summary) -> String {
    let Summary { source, format, open, done, waiting, tasks, .. } = summary;
    let starting = if tasks.is_empty() { "nothing".into() } else { units::count(tasks.len() as u64, "task") };
    text::printable(&format!(
        "{source}, read as {format}: {open} open, {done} done, {waiting} waiting; {starting} to start"
    ))
}

/// The tasks that are not done and do not start, unless the user has asked for that.
pub fn surprises(summary: &Summary) -> Vec<String> {
    let is_surprise = |task: &&PassedOver| !matches!(task.cause, Cause::Done | Cause::NotChosen | Cause::NotATask);
    let all: Vec<&PassedOver> = summary.passed_over.iter().filter(is_surprise).collect();
    let mut lines: Vec<String> =
        all.iter().take(NAMED).map(|task| text::printable(&format!("passed over {}: {}", task.id, task.why))).collect();
    if all.len() > NAMED {
        lines.push(format!("passed over {} more; --dry-run lists them", all.len() - NAMED));
    }
    lines
}

/// Every task, for a dry run.
pub fn listing(summary: &Summary) -> Vec<Line> {
    let row = |id: &str, title: &str, remark: String| {
        vec![Tone::Plain.cell(format!("  {id}  {}", text::gist(title, TITLE_SHOWN))), Tone::Faint.cell(remark)]
    };
    let mut lines = Vec::new();
    if !summary.tasks.is_empty() {
        lines.push(Tone::Strong.line("To start"));
    }
    for task in &summary.tasks {
        let remark = if task.after.is_empty() { String::new() } else { format!("  (after {})", task.after.join(", ")) };
        lines.push(row(&task.id, &task.title, remark));
    }
    if !summary.passed_over.is_empty() {
        lines.push(Tone::Strong.line("Passed over"));
    }
    lines.extend(summary.passed_over.iter().map(|task| row(&task.id, &task.title, format!("  ({})", task.why))));
    lines
}
