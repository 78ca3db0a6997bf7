//! The table of `cohort schedule list`.

use super::line::Line;
use super::line::Tone::{self, Bad, Caution, Faint, Plain, Strong};
use super::tables::headed;
use crate::model::{Millis, text, units};
use crate::ops::schedule::{Last, Listing};

pub fn next(schedule: &Listing, now: Millis) -> String {
    match schedule.next.zip(schedule.next_local.as_ref()) {
        // Cron takes up to a minute.
        Some((at, local)) if at + 120_000 < now => format!("overdue since {local}"),
        Some((_, local)) => local.clone(),
        None if schedule.paused => "paused".into(),
        None => "never".into(),
    }
}

pub fn last(last: &Last, now: Millis) -> String {
    let absence = if last.runs == 0 { "nothing to start" } else { "removed" };
    let state = last.state.map_or(absence.into(), |state| state.to_string());
    let several = if last.runs > 1 { format!(", the worst of {}", last.runs) } else { String::new() };
    format!("{state}{several}, fired {}", units::ago(last.at, now))
}

pub fn skipped(schedule: &Listing, now: Millis) -> Option<String> {
    let skipped = schedule.skipped.as_ref()?;
    let (times, when) = (units::count(skipped.count, "time"), units::ago(skipped.at, now));
    Some(format!("skipped {times} since, last {when}, because {} had not ended", skipped.run_id))
}

pub fn command(schedule: &Listing) -> String {
    let words = shlex::Quoter::new().allow_nul(true).join(schedule.args.iter().map(String::as_str));
    format!("cohort run {}", words.unwrap_or_default())
}

pub fn draw(all: &[Listing], now: Millis) -> Vec<Line> {
    let row = |schedule: &Listing| {
        let fired = schedule.last.as_ref();
        vec![
            Strong.cell(&schedule.name),
            Plain.cell(&schedule.cron),
            Plain.cell(next(schedule, now)),
            Plain.cell(fired.and_then(|last| last.run_id.as_ref()).map_or("", |id| id.as_str())),
            fired
                .and_then(|last| last.state)
                .map_or(Faint, Tone::of_run)
                .cell(fired.map_or("not yet".into(), |it| last(it, now))),
        ]
    };
    let mut rows = headed(&["NAME", "CRON", "NEXT", "RUN", "LAST"], all.iter().map(row)).into_iter();
    let mut lines = Vec::from_iter(rows.next());
    for (schedule, row) in all.iter().zip(rows) {
        let error = schedule.error.clone().or_else(|| schedule.last.as_ref()?.error.clone());
        let more = [
            (Faint, schedule.error.is_none().then(|| command(schedule))),
            (Bad, error),
            (Caution, skipped(schedule, now)),
        ];
        lines.push(row);
        lines.extend(
            more.into_iter().filter_map(|(tone, said)| Some(tone.line(format!("  {}", text::gist(&said?, 200))))),
        );
    }
    lines
}
