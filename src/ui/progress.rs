//! What is shown on stderr while attached to a run.

use std::collections::HashMap;
use std::io::{self, Write};

use super::line::{Line, Painter, Tone, table};
use super::screen;
use crate::model::id::StepId;
use crate::model::outcome::{State, StepState};
use crate::model::status::{Status, StepStatus};
use crate::model::{Millis, text, units};

const REDRAW: Millis = 100;
/// With fewer columns, models and tokens are left out and titles are cut, so that states, times and costs show.
const WIDE: usize = 110;

pub enum Progress {
    /// A block of lines, drawn over itself.
    Live { colour: bool, drawn: usize, at: Millis },
    /// A line for each change.
    Plain { seen: HashMap<StepId, (StepState, u32)>, version: Option<(u64, Millis)>, asked: Option<String> },
}

impl Progress {
    pub fn new(on_terminal: bool, colour: bool) -> Progress {
        if on_terminal {
            Progress::Live { colour, drawn: 0, at: 0 }
        } else {
            Progress::Plain { seen: HashMap::new(), version: None, asked: None }
        }
    }

    pub fn show(&mut self, status: &Status) {
        let now = runner::now();
        let text = match self {
            Progress::Live { at, .. } if now < *at + REDRAW && !status.state.is_at_rest() => return,
            Progress::Live { colour, drawn, at } => {
                // A block that wraps or scrolls could not be drawn over.
                let (width, height) = terminal_size::terminal_size_of(io::stderr())
                    .map_or((80, 24), |(width, height)| (width.0, height.0));
                let waiting = status.waiting_for.iter().map(|what| Tone::Faint.line(format!("  waits for {what}")));
                let waiting = waiting.chain(question(status));
                let (headline, steps) = match usize::from(width) {
                    WIDE.. => {
                        (screen::headline(status, now), screen::steps(status, |step| screen::step_row(step, now)))
                    }
                    width => narrow(status, width, now),
                };
                let lines = [headline].into_iter().chain(waiting).chain(steps);
                let lines: Vec<Line> = lines.take(usize::from(height).saturating_sub(2).max(1)).collect();
                let back = Some(std::mem::replace(drawn, lines.len()))
                    .filter(|&up| up > 0)
                    .map(|up| format!("\x1b[{up}F\x1b[J"));
                *at = now;
                back.unwrap_or_default()
                    + &Painter { colour: *colour, width: Some(usize::from(width).saturating_sub(1)) }.paint(&lines)
            }
            Progress::Plain { version, .. } if *version == Some((status.revision, status.last_update)) => return,
            Progress::Plain { seen, version, asked } => {
                let waiting = status
                    .waiting_for
                    .iter()
                    .filter(|_| version.is_none())
                    .map(|what| Tone::Plain.line(format!("queued: it waits for {what}")));
                let mut lines: Vec<Line> = waiting.collect();
                // Why the run has failed is said next.
                let is_explained =
                    |step: &StepStatus| status.state == State::Failed && step.status == StepState::Failed;
                *version = Some((status.revision, status.last_update));
                lines.extend(question(status).filter(|_| *asked != status.question));
                asked.clone_from(&status.question);
                for step in
                    status.steps.iter().filter(|step| !matches!(step.status, StepState::Pending | StepState::Skipped))
                {
                    if seen.insert(step.id.clone(), (step.status, step.attempts)) != Some((step.status, step.attempts))
                    {
                        let time = step.duration_ms.map(units::duration);
                        let spent = Some(screen::spending_of(step)).filter(|spent| !spent.is_empty());
                        let details: String = time
                            .into_iter()
                            .chain(spent)
                            .chain(screen::remarks(step, now).into_iter().filter(|_| !is_explained(step)))
                            .map(|detail| format!(", {detail}"))
                            .collect();
                        lines.push(Tone::Plain.line(format!(
                            "step {} ({}): {}{details}",
                            step.id,
                            text::gist(step.title(), 60),
                            step.status
                        )));
                    }
                }
                Painter { colour: false, width: None }.paint(&lines)
            }
        };
        // Progress that nobody reads is no reason to stop waiting.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// A run that has paused for its question says so in its own words.
fn question(status: &Status) -> Option<Line> {
    let question = text::gist(status.question.as_ref().filter(|_| !status.state.is_at_rest())?, 300);
    Some(Tone::Caution.line(format!("it waits for `cohort answer {} TEXT`: {question}", status.run_id)))
}

/// The headline and the steps.
fn narrow(status: &Status, width: usize, now: Millis) -> (Line, Vec<Line>) {
    let title = |title: &str| Tone::Plain.cell(text::gist(title, width.saturating_sub(40).clamp(8, 32)));
    let cost = |cost: Option<f64>| {
        Tone::Faint.cell(cost.filter(|&cost| cost > 0.0).map(|cost| units::cost(Some(cost))).unwrap_or_default())
    };
    let headline = vec![
        Tone::Strong.cell(&status.run_id),
        Tone::of_run(status.state).cell(status.state),
        title(status.title()),
        Tone::Faint.cell(units::duration(status.duration(now))),
        cost(status.totals.total_cost),
    ];
    let row = |step: &StepStatus| {
        let mut row = screen::step_row(step, now);
        row[1] = title(step.title());
        row.splice(4..6, [cost(step.cost)]);
        row
    };
    (table(vec![headline]).remove(0), screen::steps(status, row))
}
