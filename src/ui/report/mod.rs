//! `cohort report`: one HTML page that loads nothing.

pub mod batch;

use std::io::{BufReader, Write};

use askama::Template;
use jiff::tz::TimeZone;

use super::html::{self, Timeline};
use super::screen;
use crate::model::error::Result;
use crate::model::outcome::StepState;
use crate::model::patch::{Patch, Position};
use crate::model::status::Status;
use crate::model::text;
use crate::ops::Context;
use crate::ops::deliver::changes;
use crate::ops::query::logs::LogReader;
use crate::ops::query::{result, status};
use crate::store::RunDir;
use crate::worktree::patch;

/// How much of one transcript or diff the page holds, and of all of either kind together.
const EXCERPT: usize = 256 << 10;
const EXCERPTS: usize = 16 << 20;
/// An agent's events are about this many times as long as their transcript.
const EVENTS_PER_TRANSCRIPT: u64 = 32;
const FEW_STEPS: usize = 4;

#[derive(Template)]
#[template(path = "page.html", config = "src/ui/html/askama.toml")]
struct Page<'a> {
    status: &'a Status,
    title: String,
    facts: Vec<(&'static str, String)>,
    timeline: Timeline<'a>,
    /// One for each row of the timeline.
    works: Vec<Work>,
    output: Excerpt,
}

struct Work {
    /// Its details are shown at first.
    open: bool,
    output: Excerpt,
    transcript: Excerpt,
    diff: Patch,
    diff_error: Option<String>,
}

#[derive(Default)]
struct Excerpt {
    text: String,
    /// The command for all of it, if this is only a part.
    rest: Option<String>,
}

impl Excerpt {
    fn new(text: &str, cut: bool, command: String) -> Excerpt {
        Excerpt { text: text.to_owned(), rest: cut.then_some(command) }
    }
}

pub fn write(context: &Context, run: &RunDir, out: &mut dyn Write) -> Result<()> {
    let id = run.id();
    let status = status::status(context, id.as_str())?;
    let (now, result) = (runner::now(), result::of(run, &status));
    let share = EXCERPT.min(EXCERPTS / status.steps.len().max(1));
    let mut reader = LogReader::new(run, None, false, Some(share as u64 * EVENTS_PER_TRANSCRIPT)).ok();
    let changes = changes::all(run).ok();

    let mut works = Vec::new();
    for (index, step) in status.steps.iter().enumerate() {
        let command = |name: &str| format!("cohort {name} {id} --step {}", step.id);
        let (mut transcript, is_cut) = match &mut reader {
            Some(reader) if step.started_at.is_some() => reader.excerpt(step.id.clone(), share)?,
            Some(_) | None => (String::new(), false),
        };
        let own =
            changes.as_ref().and_then(|all| Some((all, all.units.iter().find(|unit| unit.steps.contains(&step.id))?)));
        let diff: Result<Patch> = own.map_or_else(
            || Ok(Patch::default()),
            |(all, unit)| {
                Ok(patch::read(BufReader::new(all.diff_without_secrets(context, unit)?), Position::default(), share)?)
            },
        );
        let output = result.results.get(index).filter(|one| one.step.id == step.id);
        // For a command that printed nothing else, the transcript only repeats the output.
        if output.is_some_and(|one| one.output == transcript) {
            transcript.clear();
        }
        works.push(Work {
            open: status.steps.len() <= FEW_STEPS
                || step.status == StepState::Failed
                || own.is_some_and(|(all, _)| all.units.len() <= FEW_STEPS),
            output: output
                .map(|one| Excerpt::new(&one.output, one.output_truncated, command("result")))
                .unwrap_or_default(),
            transcript: Excerpt::new(&transcript, is_cut && !transcript.is_empty(), command("logs")),
            diff_error: diff.as_ref().err().map(ToString::to_string),
            diff: diff.unwrap_or_default(),
        });
    }
    let page = Page {
        title: text::gist(status.title(), 120),
        facts: html::facts(&status, &TimeZone::UTC, now),
        timeline: Timeline::new(&status, &status.steps, now),
        output: Excerpt::new(&result.output, result.output_truncated, format!("cohort result {id}")),
        status: &status,
        works,
    };
    Ok(out.write_all(html::render(&page)?.as_bytes())?)
}
