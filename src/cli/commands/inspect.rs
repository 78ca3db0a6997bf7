//! The commands that look at runs.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cli::args::Format;
use crate::cli::output::Output;
use crate::cli::run::explain;
use crate::model::error::Result;
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::model::{Millis, text};
use crate::ops::Context;
use crate::ops::query::list::{self, Filter};
use crate::ops::query::logs::{LogReader, Piece};
use crate::ops::query::usage::{self, By};
use crate::ops::query::wait::{self, Until};
use crate::ops::query::work_cache::WorkCache;
use crate::ops::query::{overview, result, status};
use crate::store::RunDir;
use crate::ui::{self, screen, tables};

pub fn status(context: &Context, id: Option<&str>, format: Format, out: &mut Output) -> Result<()> {
    let Some(id) = id else { return overview(context, format, out) };
    out.report(format, &status::status(context, id)?, |status| {
        screen::screen(
            status,
            &status::complaints(&context.home.run(&status.run_id), &screen::failures(status)),
            runner::now(),
        )
    })
}

fn overview(context: &Context, format: Format, out: &mut Output) -> Result<()> {
    if format.json {
        let mut runs = status::unfinished(context)?;
        WorkCache::default().add_to(context, &mut runs);
        return out.json(&runs);
    }
    let lines = ui::overview::draw(context, &overview::repaired(context)?, runner::now());
    if lines.is_empty() {
        out.say("No run is unfinished, and none needs you. `cohort list` shows the others.");
    }
    out.lines(&lines)
}

pub fn list(context: &Context, filter: Filter, format: Format, out: &mut Output) -> Result<()> {
    let runs = list::list(context, filter)?;
    if runs.is_empty() && !format.json {
        out.say("There are no such runs.");
        return Ok(());
    }
    out.report(format, &runs, |runs| tables::runs(runs, runner::now()))
}

pub fn usage(context: &Context, since: Option<Millis>, by: By, format: Format, out: &mut Output) -> Result<()> {
    usage::import(context);
    let [table] = usage::sum(context, since.map_or(0, |span| runner::now().saturating_sub(span)), [by])?;
    if table.rows.is_empty() && !format.json {
        out.say(if since.is_some() { "No agent has run in that time." } else { "No agent has run yet." });
        return Ok(());
    }
    out.report(format, &table.rows, |_| ui::usage::draw(&table, by))
}

pub fn wait(
    context: &Context,
    ids: &[String],
    any: bool,
    children: bool,
    timeout: Option<Millis>,
    format: Format,
    out: &mut Output,
) -> Result<u8> {
    let until = if any { Until::Any } else { Until::All };
    let runs = if children { wait::children(context, ids, until)? } else { wait::named(context, ids)? };
    let mut waited = wait::wait(&runs, until, timeout.map(Duration::from_millis), |_| {})?;
    if any && waited.iter().any(|(_, settled)| *settled) {
        waited.retain(|(_, settled)| *settled);
    }
    let code = |(status, settled): &(Status, bool)| if *settled { status.state } else { State::Running }.exit_code();
    let results = || waited.iter().map(|(status, _)| result::of(&context.home.run(&status.run_id), status));
    match (format.json, &waited[..]) {
        (true, [_]) if ids.len() == 1 && !children => results().try_for_each(|result| out.json(&result))?,
        (true, _) => out.json(&results().collect::<Vec<_>>())?,
        (false, _) => {
            out.lines(&waited.iter().map(|(status, _)| screen::headline(status, runner::now())).collect::<Vec<_>>())?
        }
    }
    if let (false, [(status, true)]) = (format.json, &waited[..]) {
        let _ = out.flush();
        explain(context, &context.home.run(&status.run_id), status, out);
    }
    Ok(waited.iter().map(code).max().unwrap_or(0))
}

pub fn result(run: &RunDir, step: Option<&str>, format: Format, out: &mut Output) -> Result<u8> {
    let status = result::current(run);
    let selected = step.map(|step| result::select(run, &status, step)).transpose()?;
    let state = selected.as_ref().map_or(status.state, |selected| selected.state);
    match (&selected, format.json) {
        (None, true) => out.json(&result::of(run, &status))?,
        (Some(selected), true) => match &selected.results(run)?[..] {
            [only] if only.step.id == selected.id => out.json(only)?,
            all => out.json(&all)?,
        },
        (_, false) if !state.is_at_rest() => {
            out.say(format_args!("it has not finished yet; `cohort wait {}` waits for it", run.id()))
        }
        (None, false) => result::write_output(run, &status, &mut out.stdout)?,
        (Some(selected), false) => selected.write_output(run, &mut out.stdout)?,
    }
    if !format.json && state.is_at_rest() && state != State::Complete {
        let _ = out.flush();
        // Any other run's result is the failed step's own output.
        let is_landing = run.plan().is_ok_and(|plan| plan.workflow.is_landing());
        let mut failures = if is_landing { screen::failures(&status) } else { Vec::new() };
        failures.retain(|step| selected.as_ref().is_none_or(|selected| step.is_within(&selected.id)));
        out.say_lines(&screen::trouble(&status, &status::complaints(run, &failures)));
    }
    Ok(state.exit_code())
}

pub fn logs(run: &RunDir, step: Option<&str>, follow: bool, raw: bool, format: Format, out: &mut Output) -> Result<()> {
    let mut reader = LogReader::new(run, step, raw, None)?;
    let on_terminal = io::stdout().is_terminal();
    let (mut repaired_at, mut at_line_start) = (Instant::now(), true);
    loop {
        let more = reader.poll(&mut |job, piece| {
            let stdout = &mut out.stdout;
            let (stream, bytes) = match piece {
                Piece::Heading(_) if format.json || raw => return Ok(()),
                Piece::Heading(heading) => ("heading", text::printable(&format!("{}── {heading} ──\n", if at_line_start { "" } else { "\n" })).into_bytes().into()),
                Piece::Transcript(lines) if on_terminal => ("transcript", text::printable(lines).into_bytes().into()),
                Piece::Transcript(lines) => ("transcript", lines.as_bytes().into()),
                Piece::Stdout(bytes) => ("stdout", std::borrow::Cow::from(bytes)),
                Piece::Stderr(bytes) if format.json => ("stderr", bytes.into()),
                Piece::Stderr(bytes) => return stdout.flush().and_then(|()| io::stderr().write_all(bytes)),
            };
            at_line_start = bytes.ends_with(b"\n");
            match format.json {
                true => writeln!(stdout, "{}", json!({"step": job.step, "attempt": job.leaf(), "stream": stream, "text": String::from_utf8_lossy(&bytes)})),
                false => stdout.write_all(&bytes),
            }
        })?;
        out.flush()?;
        if !follow || !more {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(50));
        if repaired_at.elapsed() > Duration::from_secs(1) {
            repaired_at = Instant::now();
            if status::repaired(run).state.has_ended() && !reader.needs_supervisor() {
                return Ok(());
            }
        }
    }
}
