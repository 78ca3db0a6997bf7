//! Lays the dashboard out. Only the rows in view are built, however many runs and steps there are.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{self as rich, Span};
use ratatui::widgets::{Block, Borders, Paragraph};
use unicode_width::UnicodeWidthChar;

use super::{Pane, Top, keys};
use crate::model::outcome::State;
use crate::model::units;
use crate::model::usage::Usage;
use crate::ui::line::Tone::{self, Caution, Faint, Plain, Strong};
use crate::ui::line::{Line, table};
use crate::ui::{batch, screen, tables, work};

/// The header has a line for each of the newest batches.
const BATCHES_SHOWN: usize = 4;

pub fn frame(top: &mut Top, frame: &mut Frame) {
    let steps = top.status().map_or(0, |status| status.steps.len());
    let third = usize::from(frame.area().height.saturating_sub(3) / 3);
    let fit = |rows: usize| Constraint::Length(third.min(rows.max(1) + 1) as u16);
    let summary = summary(top);
    let areas = [
        Constraint::Length(summary.len() as u16),
        fit(top.board.rows.len()),
        fit(steps),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
    let [header, runs, steps, transcript, footer] = Layout::vertical(areas).areas(frame.area());
    let inner = |area: Rect| usize::from(area.height.saturating_sub(1));

    frame.render_widget(paragraph(top, summary, None), header);
    let (row, count) = (top.row(), top.board.rows.len());
    let shown = window(row, count, inner(runs));
    let lines = if count == 0 {
        let is_idle = top.board.batches.is_empty();
        vec![Faint.line(if is_idle { "  No runs yet. Start one with `cohort run`." } else { "  No task is running." })]
    } else {
        run_rows(top, shown.clone())
    };
    pane(
        top,
        frame,
        runs,
        Pane::Runs,
        format!("Runs {}/{count}", count.min(row + 1)),
        lines,
        (count > 0).then(|| row - shown.start),
    );

    let (step, now) = (top.step(), runner::now());
    if let Some(status) = top.status() {
        let shown = window(step, status.steps.len(), inner(steps));
        let row = |step| {
            [
                screen::step_row(step, now),
                Vec::from_iter(screen::block_of(status, step).map(|block| Tone::Faint.cell(block))),
            ]
            .concat()
        };
        let lines = table(status.steps[shown.clone()].iter().map(row).collect());
        let waits = || status.waiting_for.as_ref().map(|what| format!(": waits for {what}"));
        let concern = status.work.iter().flat_map(|work| &work.concerns).map(|concern| &concern.text).next();
        let cause = status
            .cause
            .error
            .as_ref()
            .or(concern)
            .map(|error| format!(": {error}"))
            .or_else(waits)
            .unwrap_or_default();
        pane(
            top,
            frame,
            steps,
            Pane::Steps,
            format!("Steps of {}{cause}", status.run_id),
            lines,
            Some(step - shown.start),
        );
    }

    let mut lines = wrap(&top.transcript, transcript.width.into(), top.scroll.saturating_add(inner(transcript)));
    top.scroll = top.scroll.min(lines.len().saturating_sub(inner(transcript)));
    lines.truncate(inner(transcript));
    let held = if top.scroll > 0 { " (scrolled back; End follows it again)" } else { "" };
    let title = top.following.as_ref().map_or("Output".into(), |(_, step, _)| format!("Output of step {step}{held}"));
    let (title, lines) = match &top.diff {
        Some(diff) => {
            let shown = diff.lines.iter().skip(diff.top).take(inner(transcript)).cloned().collect();
            (format!("Diff of {} (d closes it)", diff.run), shown)
        }
        None => (title, lines),
    };
    pane(top, frame, transcript, Pane::Transcript, title, lines, None);

    let last = match (&top.confirming, top.message.as_str()) {
        _ if let Some(draft) = &top.draft => Strong.line(draft.line(footer.width.into())),
        (Some((action, run)), _) => Caution.line(keys::question(*action, run).unwrap_or_default() + " y/n"),
        (None, "") => Faint.line(keys::help(top.status())),
        (None, message) => Caution.line(message),
    };
    frame.render_widget(paragraph(top, vec![last], None), footer);
}

/// The rows of `count` that fit in `height`, with `selected` among them.
fn window(selected: usize, count: usize, height: usize) -> Range<usize> {
    let start = selected.saturating_sub(height / 2).min(count.saturating_sub(height));
    start..count.min(start + height)
}

fn summary(top: &Top) -> Vec<Line> {
    let count = |state| {
        let count = top.board.statuses().filter(|status| status.state == state).count();
        if count > 0 { Tone::of_run(state) } else { Faint }.cell(format!("  {count} {state}"))
    };
    let spent: Usage = top.board.statuses().map(|status| status.totals.usage()).sum();
    let more = if spent.unpriced { " and an unknown cost" } else { "" };
    let spent = Faint.cell(format!(
        "  {} tokens, {}{more}",
        units::tokens(spent.tokens.total),
        units::cost(Some(spent.known_cost))
    ));
    let pools = top.board.pools.iter().map(|pool| {
        let limit = if pool.limit > 0 { format!("/{}", pool.limit) } else { String::new() };
        let waiting = if pool.waiting > 0 { format!(" +{} waiting", pool.waiting) } else { String::new() };
        if pool.waiting > 0 { Caution } else { Plain }.cell(format!("  {} {}{limit}{waiting}", pool.name, pool.in_use))
    });
    let needy =
        if top.board.needy.is_empty() { Faint } else { Caution }.cell(format!("  {} for you", top.board.needy.len()));
    let first =
        vec![Strong.cell("cohort"), count(State::Running), count(State::Queued), count(State::Paused), needy, spent];
    let mut lines = vec![first, [Faint.cell("pools ")].into_iter().chain(pools).collect()];
    let more = top.board.batches.len().saturating_sub(BATCHES_SHOWN);
    lines.extend(top.board.batches[more..].iter().map(batch::headline));
    lines.extend((more > 0).then(|| Faint.line(format!("… and {more} older: cohort status"))));
    lines
}

fn run_rows(top: &Top, shown: Range<usize>) -> Vec<Line> {
    let now = runner::now();
    let rows = top.board.rows[shown].iter().filter_map(|(depth, id)| {
        let status = top.board.status(id)?;
        let [tokens, cost] = tables::usage(status);
        let (tone, work) = work::column(status);
        let branch = if *depth > 0 { format!("{}└ ", "  ".repeat(depth - 1)) } else { String::new() };
        Some(vec![
            Strong.cell(format!("  {branch}{id}")),
            Tone::of_run(status.state).cell(screen::state(status)),
            tone.cell(work),
            Plain.cell(tables::steps_done(status)),
            Plain.cell(units::duration(status.duration(now))),
            Faint.cell(tokens),
            Faint.cell(cost),
            Plain.cell(screen::title_and_question(status, 200)),
        ])
    });
    table(rows.collect())
}

/// The last `most` rows of `text` when it is folded to `width`.
fn wrap(text: &str, width: usize, most: usize) -> Vec<Line> {
    let mut rows = Vec::new();
    for line in text.lines().rev().take(most) {
        // A progress bar draws over itself, and only its last state is worth a row.
        let line = Plain.cell(line.trim_end_matches('\r').rsplit('\r').next().unwrap_or(line));
        let tone = match line.text().chars().find(|c| !c.is_whitespace()) {
            Some('│' | '─') => Faint,
            Some('→') => Tone::Busy,
            _ => Plain,
        };
        let (mut folded, mut used) = (vec![String::new()], 0);
        for c in line.text().chars() {
            used += c.width().unwrap_or(0);
            if used > width {
                used = c.width().unwrap_or(0);
                folded.push(String::new());
            }
            folded.last_mut().into_iter().for_each(|row| row.push(c));
        }
        rows.extend(folded.into_iter().rev().map(|row| tone.line(row)));
    }
    rows.truncate(most);
    rows.reverse();
    rows
}

fn pane(
    top: &Top,
    frame: &mut Frame,
    area: Rect,
    which: Pane,
    title: String,
    lines: Vec<Line>,
    selected: Option<usize>,
) {
    let focused = top.pane == which;
    let title = Plain.cell(format!("{} {title} ", if focused { "▶" } else { "─" }));
    let block = Block::new().borders(Borders::TOP).border_style(style(top, Faint));
    let block = block.title(Span::styled(
        title.text().to_owned(),
        if focused { Style::new().bold().not_dim() } else { Style::new() },
    ));
    frame.render_widget(paragraph(top, lines, selected).block(block), area);
}

fn paragraph(top: &Top, lines: Vec<Line>, selected: Option<usize>) -> Paragraph<'static> {
    let convert = |(index, line): (usize, Line)| {
        let style = |tone| if selected == Some(index) { Style::new().reversed() } else { style(top, tone) };
        rich::Line::from_iter(line.iter().map(|cell| Span::styled(cell.text().to_owned(), style(cell.tone))))
    };
    Paragraph::new(lines.into_iter().enumerate().map(convert).collect::<Vec<_>>())
}

fn style(top: &Top, tone: Tone) -> Style {
    let coloured = |colour| if top.colour { Style::new().fg(colour) } else { Style::new() };
    match tone {
        Plain => Style::new(),
        Strong => Style::new().bold(),
        Faint => Style::new().dim(),
        Tone::Good => coloured(Color::Green),
        Tone::Bad => coloured(Color::Red),
        Tone::Busy => coloured(Color::Cyan),
        Caution => coloured(Color::Yellow),
    }
}
