//! The parts of a run's page that `report` and `serve` share. `parts.html` draws them.

pub mod batch;
pub mod time_scale;

use askama::Template;
use jiff::tz::TimeZone;

use self::time_scale::TimeScale;
use super::line::Tone;
use super::{screen, work};
use crate::model::error::{Error, Result};
use crate::model::outcome::{Reason, StepState};
use crate::model::status::{Status, StepStatus};
use crate::model::{Millis, text, units};

pub const STYLE: &str = include_str!("style.css");

/// A template escapes every value. This also takes out colour codes, and what could reorder text.
pub fn render(page: &impl Template) -> Result<String> {
    page.render().map(|html| text::printable(&html)).map_err(Error::new)
}

/// The class that gives an element its colour.
pub fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "complete",
        Tone::Bad => "failed",
        Tone::Caution => "paused",
        Tone::Busy => "running",
        Tone::Plain | Tone::Strong | Tone::Faint => "faint",
    }
}

pub struct Timeline<'a> {
    pub rows: Vec<Row<'a>>,
    pub ticks: Vec<String>,
}

pub struct Row<'a> {
    pub status: &'a StepStatus,
    pub title: String,
    /// The class that gives it its colour.
    pub tone: String,
    /// From its start to its end, so with the checks and waits between attempts.
    pub bar: Option<Bar>,
    pub time: String,
    pub cost: String,
    pub spending: String,
    pub remarks: String,
    pub attempts: Vec<Attempt>,
}

pub struct Attempt {
    pub number: u32,
    pub state: String,
    pub bar: Bar,
    pub model: String,
    pub spending: String,
    pub error: String,
}

/// A stretch of the timeline.
pub struct Bar {
    /// In percent of the run.
    pub left: String,
    pub width: String,
    pub time: String,
}

impl<'a> Timeline<'a> {
    /// Of these steps of a run.
    pub fn new(status: &Status, steps: &'a [StepStatus], now: Millis) -> Timeline<'a> {
        let stretches = steps.iter().filter_map(|step| Some((step.started_at?, step.ended_at.unwrap_or(now))));
        let scale = TimeScale::new(status.started_at, status.started_at + status.duration(now), stretches.collect());
        let bar = |start: Millis, end: Option<Millis>| {
            let end = end.unwrap_or(now);
            let left = scale.percent(start).min(99.5);
            let width = (scale.percent(end) - left).max(0.5);
            Bar {
                left: format!("{left:.2}"),
                width: format!("{width:.2}"),
                time: units::duration(end.saturating_sub(start)),
            }
        };
        let row = |step: &'a StepStatus| Row {
            status: step,
            title: title(step),
            tone: tone(step),
            bar: step.started_at.map(|start| bar(start, step.ended_at)),
            cost: step.cost.map(|cost| units::cost(Some(cost))).unwrap_or_default(),
            time: step.duration(now).map(units::duration).unwrap_or_default(),
            spending: step.tokens.map(|tokens| screen::spending(tokens, step.cost)).unwrap_or_default(),
            remarks: [Vec::from_iter(screen::block_of(status, step)), screen::remarks(step, now)].concat().join("; "),
            attempts: attempts(step, bar),
        };
        Timeline {
            rows: steps.iter().map(row).collect(),
            ticks: (0..=4).map(|quarter| units::duration(scale.time_at(f64::from(quarter) / 4.0))).collect(),
        }
    }
}

pub fn facts(status: &Status, zone: &TimeZone, now: Millis) -> Vec<(&'static str, String)> {
    let in_all = status.tree.as_ref().map(|tree| screen::spending(tree.total_tokens, tree.total_cost));
    let mut facts = vec![
        ("Run", status.run_id.to_string()),
        ("Backlog", status.backlog_task.as_ref().map(|task| task.source.clone()).unwrap_or_default()),
        ("Task", work::backlog_task(status, 120).unwrap_or_default()),
        ("Submitted", units::zoned(status.started_at, zone).strftime("%F %T %Z").to_string()),
        ("Time", units::duration(status.duration(now))),
        ("Usage", screen::spending(status.totals.total_tokens, status.totals.total_cost)),
        ("With its children", in_all.unwrap_or_default()),
        ("Waits for", status.waiting_for.clone().unwrap_or_default()),
        ("Schedule", status.schedule.clone().unwrap_or_default()),
        ("Directory", status.cwd.display().to_string()),
    ];
    for (name, pin) in &status.runtimes {
        let version = pin.version.as_deref().unwrap_or_default();
        facts.push(("Pinned", format!("{name} {version} {}", text::clip(&pin.program.sha256, 13))));
    }
    facts.retain(|(_, value)| !value.is_empty());
    facts
}

pub fn title(step: &StepStatus) -> String {
    let key = step.key.as_ref().map(|key| format!(" [{}]", text::gist(key, 60))).unwrap_or_default();
    format!("{}{}{key}", if step.until { "until " } else { "" }, text::gist(step.title(), 120))
}

/// A loop's check and a gate that sends work back are complete whatever they say, but a no should not look like success.
pub fn tone(step: &StepStatus) -> String {
    let not_yet = step.until && step.status == StepState::Complete && step.exit_code != Some(0);
    if not_yet || step.rejection.is_some() { "rejected".into() } else { step.status.to_string() }
}

fn attempts(step: &StepStatus, bar: impl Fn(Millis, Option<Millis>) -> Bar) -> Vec<Attempt> {
    let only = step.started_at.filter(|_| step.history.is_empty()).map(|start| Attempt {
        number: 1,
        state: tone(step),
        bar: bar(start, step.ended_at),
        model: String::new(),
        spending: String::new(),
        error: String::new(),
    });
    let each = step.history.iter().map(|one| {
        let rejected = one.cause.reason == Some(Reason::Verify);
        Attempt {
            number: one.attempt,
            state: if rejected { "rejected".into() } else { one.status.to_string() },
            bar: bar(one.started_at, one.ended_at),
            model: one.model.clone().unwrap_or_default(),
            spending: one.tokens.map(|tokens| screen::spending(tokens, one.cost)).unwrap_or_default(),
            error: one.cause.error.clone().unwrap_or_default(),
        }
    });
    only.into_iter().chain(each).collect()
}
