//! `cohort report`: one HTML page that loads nothing. The template escapes every value.

use std::io::Write;

use askama::Template;
use jiff::Timestamp;

use super::screen;
use crate::model::error::Result;
use crate::model::outcome::{Reason, StepState};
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
const FEW_STEPS: usize = 4;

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
    /// The class that gives it its colour.
    tone: String,
    /// Its details are shown at first.
    open: bool,
    /// From its start to its end, so with the checks and waits between attempts.
    bar: Option<Bar>,
    time: String,
    cost: String,
    spending: String,
    remarks: String,
    attempts: Vec<Attempt>,
    output: Excerpt,
    transcript: Excerpt,
    diff: Excerpt,
}

struct Attempt {
    number: u32,
    state: String,
    bar: Bar,
    model: String,
    spending: String,
    error: String,
}

/// A stretch of the timeline.
struct Bar {
    /// In percent of the run.
    left: String,
    width: String,
    time: String,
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

    /// The lines of a patch that are for people, each with its class.
    fn patch_lines(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let (mut in_hunk, mut binary) = (false, false);
        self.text.lines().filter_map(move |line| {
            if line.starts_with("diff --git ") {
                (in_hunk, binary) = (false, false);
                return Some(("file", line));
            }
            if line == "GIT binary patch" {
                binary = true;
                return Some(("faint", "a binary file"));
            }
            in_hunk |= line.starts_with("@@ ");
            let for_git = binary || !in_hunk && ["index ", "--- ", "+++ "].iter().any(|start| line.starts_with(start));
            let class = match line.chars().next() {
                Some('+') => "added",
                Some('-') => "removed",
                Some(' ') | None => "",
                Some(_) => "faint",
            };
            (!for_git).then_some((class, line))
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

    let bar = |start: Millis, end: Option<Millis>| {
        let percent = |millis: Millis| format!("{:.2}", (millis as f64 * 100.0 / span as f64).min(100.0));
        let length = end.unwrap_or(now).saturating_sub(start);
        let left = percent(start.saturating_sub(status.started_at));
        Bar { left, width: percent(length), time: units::duration(length) }
    };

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
            title: title(step),
            tone: tone(step),
            open: status.steps.len() <= FEW_STEPS
                || step.status == StepState::Failed
                || !diff.is_empty() && changes.as_ref().is_some_and(|all| all.units.len() <= FEW_STEPS),
            bar: step.started_at.map(|start| bar(start, step.ended_at)),
            cost: step.cost.map(|cost| units::cost(Some(cost))).unwrap_or_default(),
            time: step.duration(now).map(units::duration).unwrap_or_default(),
            spending: step.tokens.map(|tokens| screen::spending(tokens, step.cost)).unwrap_or_default(),
            remarks: text::printable(
                &[Vec::from_iter(screen::block_of(&status, step)), screen::remarks(step, now)].concat().join("; "),
            ),
            attempts: attempts(step, bar),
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
    let submitted = Timestamp::from_millisecond(status.started_at as i64)
        .map(|at| at.strftime("%F %T UTC").to_string())
        .unwrap_or_default();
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
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name, text::printable(&value)))
        .collect()
}

fn title(step: &StepStatus) -> String {
    let key = step.key.as_ref().map(|key| format!(" [{}]", text::gist(key, 60))).unwrap_or_default();
    text::printable(&format!("{}{}{key}", if step.until { "until " } else { "" }, text::gist(step.title(), 120)))
}

/// A loop's check is complete whatever it finds, but one that did not pass should not look like success.
fn tone(step: &StepStatus) -> String {
    let not_yet = step.until && step.status == StepState::Complete && step.exit_code != Some(0);
    if not_yet { "rejected".into() } else { step.status.to_string() }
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
            model: text::printable(one.model.as_deref().unwrap_or_default()),
            spending: one.tokens.map(|tokens| screen::spending(tokens, one.cost)).unwrap_or_default(),
            error: text::printable(one.cause.error.as_deref().unwrap_or_default()),
        }
    });
    only.into_iter().chain(each).collect()
}
