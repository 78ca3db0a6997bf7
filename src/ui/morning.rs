//! Bare `cohort status`: what needs a person, and then what is getting on by itself.

use super::line::Tone::{self, Bad, Caution, Faint, Good, Plain, Strong};
use super::line::{Line, table};
use super::{screen, tables};
use crate::model::{Millis, text, units};
use crate::ops::deliver::checks::Standing;
use crate::ops::query::morning::{Item, Morning, Need, Work};

pub fn heading(need: Need) -> &'static str {
    match need {
        Need::Word => "Waiting for you",
        Need::Repair => "Failed",
        Need::Landing => "Ready to land",
    }
}

pub fn standing(standing: Standing) -> (Tone, &'static str) {
    match standing {
        Standing::Verified => (Good, "verified"),
        Standing::Outdated => (Caution, "changed since its check"),
        Standing::Unverified => (Caution, "unverified"),
    }
}

pub fn size(work: &Work) -> String {
    format!("{} +{} -{}", units::count(work.files as u64, "file"), work.added, work.removed)
}

pub fn draw(morning: &Morning, now: Millis) -> Vec<Line> {
    let mut sections: Vec<Vec<Line>> = morning.items.chunk_by(|a, b| a.need == b.need).map(section).collect();
    if morning.more > 0 {
        sections.push(vec![Faint.line(format!("… and up to {} more: cohort list --attention --all", morning.more))]);
    }
    if !morning.going.is_empty() {
        let heading = (!sections.is_empty()).then(|| Strong.line("At work"));
        sections.push(heading.into_iter().chain(tables::runs(&morning.going, now)).collect());
    }
    sections.join(&Line::new())
}

fn section(items: &[Item]) -> Vec<Line> {
    let mut lines = Vec::from_iter(items.first().map(|item| Strong.line(heading(item.need))));
    for (item, row) in items.iter().zip(table(items.iter().map(row).collect())) {
        let status = &item.status;
        lines.push(row);
        let asks = status.question.as_ref().map(|question| format!("asks: {question}"));
        let failed_step =
            status.steps.iter().find_map(|step| Some(format!("step {}: {}", step.id, step.cause.error.as_ref()?)));
        let why = asks.or(status.cause.error.clone()).or(failed_step).filter(|_| item.need != Need::Landing);
        let tone = if item.need == Need::Repair { Bad } else { Caution };
        lines.extend(why.map(|why| tone.line(format!("    {}", text::gist(&why, 200)))));
        if item.need != Need::Landing {
            let next: Vec<String> = screen::next_commands(status)
                .into_iter()
                .take(2)
                .map(|(command, _)| format!("cohort {command}"))
                .collect();
            lines.extend((!next.is_empty()).then(|| Faint.line(format!("    {}", next.join("  or  ")))));
        }
    }
    let ready: Vec<&Item> = items.iter().filter(|item| item.need == Need::Landing).collect();
    let mut dirs: Vec<_> = ready.iter().map(|item| &item.status.cwd).collect();
    dirs.sort();
    dirs.dedup();
    lines.extend(ready.first().map(|item| Faint.line(format!("    cohort diff {}", item.status.run_id))));
    for dir in &dirs {
        let ids: Vec<&str> =
            ready.iter().filter(|it| it.status.cwd == **dir).map(|it| it.status.run_id.as_str()).collect();
        let place = if dirs.len() > 1 { format!("  # in {}", dir.display()) } else { String::new() };
        lines.push(Faint.line(format!("    cohort land {}{place}", ids.join(" "))));
    }
    lines
}

fn row(Item { status, work, .. }: &Item) -> Line {
    let (tone, word) = work.as_ref().map_or((Plain, ""), |work| standing(work.standing));
    let [_, cost] = tables::usage(status);
    let names: Vec<String> =
        [&status.label, &status.task].into_iter().flatten().map(|name| text::gist(name, 70)).collect();
    vec![
        Strong.cell(format!("  {}", status.run_id)),
        Plain.cell(work.as_ref().map(size).unwrap_or_default()),
        tone.cell(word),
        Plain.cell(if cost == "unknown" { "cost unknown".into() } else { cost }),
        Plain.cell(if names.is_empty() { text::gist(&status.name, 70) } else { names.join(": ") }),
    ]
}
