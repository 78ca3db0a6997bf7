//! `cohort report`: one HTML page that loads nothing. The template escapes every value.

use std::io::Write;

use askama::Template;
use jiff::Timestamp;

use super::screen;
use crate::model::error::Result;
use crate::model::outcome::StepState;
use crate::model::status::{Status, StepStatus};
use crate::model::{Millis, text, units};
use crate::ops::logs::Follower;
use crate::ops::{Context, changes, result, status};
use crate::store::RunDir;

/// How much of one transcript or diff the page holds, and of all of either kind together.
const EXCERPT: usize = 256 << 10;
const EXCERPTS: usize = 16 << 20;
/// An agent's events are about this many times as long as their transcript.
const EVENTS_PER_TRANSCRIPT: u64 = 32;

#[derive(Template)]
#[template(path = "page.html", config = "src/ui/report/askama.toml", whitespace = "minimize")]
struct Page<'a> {
    status: &'a Status,
    title: String,
    facts: Vec<(&'static str, String)>,
    ticks: Vec<String>,
    steps: Vec<Step<'a>>,
    output: Excerpt,
}

struct Step<'a> {
    status: &'a StepStatus,
    title: String,
    time: String,
    spending: String,
    remarks: String,
    attempts: Vec<Attempt>,
    output: Excerpt,
    transcript: Excerpt,
    diff: Excerpt,
}

struct Attempt {
    number: u32,
    state: StepState,
    /// Its bar, in percent of the run.
    left: String,
    width: String,
    time: String,
    model: String,
    spending: String,
    error: String,
}

#[derive(Default)]
struct Excerpt {
    text: String,
    /// The command for all of it, if this is only a part.
    rest: Option<String>,
}

impl Excerpt {
    fn new(text: &str, cut: bool, command: String) -> Excerpt {
        Excerpt { text: text::printable(text), rest: cut.then_some(command) }
    }

    /// The lines of a patch, each with its class.
    fn patch_lines(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let classes =
            [("+++", "file"), ("---", "file"), ("diff ", "file"), ("@@", "hunk"), ("+", "added"), ("-", "removed")];
        self.text.lines().map(move |line| {
            (classes.iter().find(|(start, _)| line.starts_with(start)).map_or("", |(_, class)| class), line)
        })
    }
}

pub fn write(context: &Context, run: &RunDir, out: &mut dyn Write) -> Result<()> {
    let id = run.id();
    let status = status::status(context, id.as_str())?;
    let (now, result) = (runner::now(), result::of(run, &status));
    let span = status.duration(now).max(1);
    let share = EXCERPT.min(EXCERPTS / status.steps.len().max(1));
    let mut follower = Follower::new(run, None, false, Some(share as u64 * EVENTS_PER_TRANSCRIPT)).ok();
    let changes = changes::all(run).ok();

    let mut steps = Vec::new();
    for (index, step) in status.steps.iter().enumerate() {
        let command = |name: &str| format!("cohort {name} {id} --step {}", step.id);
        let mut transcript = String::new();
        if let Some(follower) = follower.as_mut().filter(|_| step.started_at.is_some()) {
            follower.turn_to(step.id.clone());
            follower.append_to(&mut transcript, share)?;
        }
        let own =
            changes.as_ref().and_then(|all| Some((all, all.units.iter().find(|unit| unit.steps.contains(&step.id))?)));
        let diff = own
            .map(|(all, spans)| all.patch_text(context, spans, share as u64).unwrap_or_else(|error| error.to_string()))
            .unwrap_or_default();
        let output = result.results.get(index).filter(|one| one.step.id == step.id);
        // For a command that printed nothing else, the transcript only repeats the output.
        let repeats = output.is_some_and(|one| one.output == transcript);
        steps.push(Step {
            status: step,
            title: text::printable(&text::gist(
                &format!("{} {}", step.title(), step.key.as_deref().unwrap_or_default()),
                120,
            )),
            time: step.duration(now).map(units::duration).unwrap_or_default(),
            spending: step.tokens.map(|tokens| screen::spending(tokens, step.cost)).unwrap_or_default(),
            remarks: text::printable(&screen::remarks(step, now).join("; ")),
            attempts: attempts(step, status.started_at, span, now),
            output: output
                .map(|one| Excerpt::new(&one.output, one.output_truncated, command("result")))
                .unwrap_or_default(),
            transcript: if repeats {
                Excerpt::default()
            } else {
                Excerpt::new(&transcript, transcript.len() + 4 > share, command("logs"))
            },
            diff: Excerpt::new(&diff, diff.len() >= share, command("diff")),
        });
    }
    let page = Page {
        title: text::printable(&text::gist(status.title(), 120)),
        facts: facts(&status, span),
        ticks: (0..=4).map(|quarter| units::duration(span * quarter / 4)).collect(),
        output: Excerpt::new(&result.output, result.output_truncated, format!("cohort result {id}")),
        status: &status,
        steps,
    };
    Ok(page.write_into(out)?)
}

fn facts(status: &Status, span: Millis) -> Vec<(&'static str, String)> {
    let submitted =
        Timestamp::from_millisecond(status.started_at as i64).map(|at| format!("{at:.0}")).unwrap_or_default();
    let mut facts = vec![
        ("Run", status.run_id.to_string()),
        ("Submitted", submitted),
        ("Time", units::duration(span)),
        ("Usage", screen::spending(status.totals.total_tokens, status.totals.total_cost)),
        (
            "With its children",
            status.tree.as_ref().map(|tree| screen::spending(tree.total_tokens, tree.total_cost)).unwrap_or_default(),
        ),
        ("Directory", status.cwd.display().to_string()),
    ];
    facts.extend(status.runtimes.iter().map(|(name, pin)| {
        (
            "Pinned",
            format!("{name} {} {}", pin.version.as_deref().unwrap_or_default(), text::clip(&pin.program.sha256, 13)),
        )
    }));
    facts.extend(status.notes.iter().map(|note| ("Note", note.clone())));
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name, text::printable(&value)))
        .collect()
}

fn attempts(step: &StepStatus, origin: Millis, span: Millis, now: Millis) -> Vec<Attempt> {
    let percent = |millis: Millis| format!("{:.2}", (millis as f64 * 100.0 / span as f64).min(100.0));
    let attempt = |number, state, start: Millis, end: Option<Millis>| {
        let length = end.unwrap_or(now).saturating_sub(start);
        let (left, width, time) = (percent(start.saturating_sub(origin)), percent(length), units::duration(length));
        Attempt {
            number,
            state,
            left,
            width,
            time,
            model: String::new(),
            spending: String::new(),
            error: String::new(),
        }
    };
    let only =
        step.started_at.filter(|_| step.history.is_empty()).map(|start| attempt(1, step.status, start, step.ended_at));
    let each = step.history.iter().map(|one| Attempt {
        model: text::printable(one.model.as_deref().unwrap_or_default()),
        spending: one.tokens.map(|tokens| screen::spending(tokens, one.cost)).unwrap_or_default(),
        error: text::printable(one.cause.error.as_deref().unwrap_or_default()),
        ..attempt(one.attempt, one.status, one.started_at, one.ended_at)
    });
    only.into_iter().chain(each).collect()
}
