//! Bare `cohort status`: what needs a person, and then what is getting on by itself.

use std::collections::BTreeMap;
use std::path::Path;

use super::line::Tone::{Bad, Caution, Faint, Plain, Strong};
use super::line::{Line, table};
use super::{batch, next, tables, work};
use crate::judge::actions;
use crate::model::patch::Size;
use crate::model::status::Status;
use crate::model::work::WorkAction;
use crate::model::{Millis, text, units};
use crate::ops::Context;
use crate::ops::query::overview::{Group, Overview, Row, Section};

/// How many of a row's commands are shown, besides the one that dismisses it.
const COMMANDS_SHOWN: usize = 2;

pub fn heading(section: Section) -> &'static str {
    match section {
        Section::Waiting => "Waiting for you",
        Section::Failed => "Failed",
        Section::NeedsReview => "Needs review",
        Section::LeftOut => "Left out",
        Section::Empty => "Changed nothing",
        Section::Blocked => "Blocked",
        Section::Ready => "Ready to land",
        Section::Proposed => "Proposed",
        Section::AtWork => "At work",
    }
}

pub fn size(size: Size) -> String {
    format!("{} +{} -{}", units::count(size.files as u64, "file"), size.added, size.removed)
}

pub fn draw(context: &Context, Overview { batches, groups, .. }: &Overview, now: Millis) -> Vec<Line> {
    let section = |group: &Group| {
        let is_at_work = group.section == Section::AtWork;
        let mut lines = Vec::new();
        if !is_at_work || groups.len() > 1 || !batches.is_empty() {
            lines.push(Strong.line(heading(group.section)));
        }
        if is_at_work {
            lines.extend(tables::summaries(group.rows.iter().map(|row| &row.summary), now));
        } else {
            lines.extend(needy(context, group));
        }
        if group.more > 0 {
            let command = if is_at_work { "cohort list --all" } else { "cohort list --attention --all" };
            lines.push(Faint.line(format!("  … and {} more: {command}", group.more)));
        }
        lines
    };
    let progress = (!batches.is_empty()).then(|| batches.iter().map(batch::headline).collect());
    progress.into_iter().chain(groups.iter().map(section)).collect::<Vec<_>>().join(&Line::new())
}

fn needy(context: &Context, Group { section, rows, .. }: &Group) -> Vec<Line> {
    let statuses: Vec<&Status> = rows.iter().map(|row| &row.summary.status).collect();
    let tone = match section {
        Section::Failed | Section::LeftOut => Bad,
        Section::Proposed | Section::Blocked => Plain,
        Section::Waiting | Section::NeedsReview | Section::Empty | Section::Ready | Section::AtWork => Caution,
    };
    let mut lines = Vec::new();
    for (status, line) in statuses.iter().zip(table(rows.iter().map(|row| cells(context, row)).collect())) {
        lines.push(line);
        lines.extend(work::reasons(status).iter().map(|why| tone.line(format!("    {}", brief(why)))));
        // A blocked task needs nothing itself.
        if !matches!(section, Section::Ready | Section::Blocked) {
            lines.extend(commands(*section, status));
        }
    }
    if *section == Section::Ready {
        lines.extend(landings(&statuses));
    }
    lines
}

/// The first line, without the check's output that follows it. A line that ends in a colon keeps what it introduces.
fn brief(why: &str) -> String {
    text::gist(why.lines().next().filter(|first| !first.ends_with(':')).unwrap_or(why), 200)
}

fn commands(section: Section, status: &Status) -> Option<Line> {
    // There the run's own output says nothing of why it is in view.
    let is_about_work = matches!(section, Section::NeedsReview | Section::LeftOut | Section::Proposed);
    let all = if is_about_work { next::for_actions(status) } else { next::commands(status) };
    let dismiss = next::word(WorkAction::Dismiss, status);
    let shown = all.iter().enumerate().filter(|(index, one)| *index < COMMANDS_SHOWN || dismiss.contains(one));
    let shown: Vec<String> = shown.map(|(_, (command, _))| format!("cohort {command}")).collect();
    (!shown.is_empty()).then(|| Faint.line(format!("    {}", shown.join("  or  "))))
}

/// One `land` for each directory, in place of one for each row.
fn landings(ready: &[&Status]) -> Vec<Line> {
    let offering = |action| ready.iter().filter(move |status| actions::of(status).contains(&action));
    let mut ids: BTreeMap<&Path, Vec<&str>> = BTreeMap::new();
    for status in offering(WorkAction::Land) {
        ids.entry(&status.cwd).or_default().push(status.run_id.as_str());
    }
    let diff = offering(WorkAction::Diff).take(1).map(|status| format!("diff {}", status.run_id));
    let lands = ids.iter().map(|(dir, own)| {
        let place = if ids.len() > 1 { format!("  # in {}", dir.display()) } else { String::new() };
        format!("land {}{place}", own.join(" "))
    });
    diff.chain(lands).map(|command| Faint.line(format!("    cohort {command}"))).collect()
}

fn cells(context: &Context, row: &Row) -> Line {
    let status = &row.summary.status;
    let (tone, word) = status.work.as_ref().and_then(work::verification).unwrap_or((Plain, ""));
    let [_, cost] = tables::usage(status);
    vec![
        Strong.cell(format!("  {}", status.run_id)),
        Plain.cell(row.size(context).map(size).unwrap_or_default()),
        tone.cell(word),
        Plain.cell(if cost == "unknown" { "cost unknown".into() } else { cost }),
        Plain.cell(work::title(status, 70)),
    ]
}
