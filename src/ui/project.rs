//! What `trust` and `init` print.

use super::line::{Line, Tone, table};
use crate::ops::project::listing::Setting;
use crate::ops::project::trust::Report;

pub fn trust(report: &Report) -> Vec<Line> {
    let verdict = match (report.trusted, report.changed) {
        (true, true) => "trusted",
        (true, false) => "already trusted",
        (false, true) => "no longer trusted",
        (false, false) => "was not trusted",
    };
    let mut lines = settings(&report.settings);
    lines.push(Tone::Plain.line(format!("{verdict}: {}", report.file.display())));
    lines
}

fn settings(settings: &[Setting]) -> Vec<Line> {
    let mut rows = Vec::new();
    for setting in settings {
        for (index, line) in setting.lines().into_iter().enumerate() {
            rows.push(vec![Tone::Strong.cell(if index == 0 { setting.key } else { "" }), Tone::Plain.cell(line)]);
        }
    }
    table(rows)
}
