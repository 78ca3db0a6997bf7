//! The status of one run.

use std::collections::BTreeMap;

use super::line::Tone::{self, Bad, Caution, Faint, Plain, Strong};
use super::line::{Line, table};
use super::{next, work};
use crate::model::id::StepId;
use crate::model::outcome::{Reason, State, StepState};
use crate::model::plan::{ForkContext, Parent};
use crate::model::status::Stopping;
use crate::model::status::{BlockStatus, GroupStatus, NoticeState, SkippedBy, Status, StepStatus};
use crate::model::talk::Delivery;
use crate::model::usage::Tokens;
use crate::model::work::WorkState;
use crate::model::{Millis, text, units};

/// Up to this many steps, every one has a line.
const ALL_SHOWN: usize = 24;
/// Past that, this many are shown of those that run and of those that failed.
const NOTABLE_SHOWN: usize = 8;
const FAILURES_EXPLAINED: usize = 3;
const TAIL_LINES: usize = 8;

/// The failed steps that are explained, starting with the one that failed the run.
fn explained(status: &Status) -> Vec<&StepStatus> {
    let mut failed: Vec<&StepStatus> = status.steps.iter().filter(|step| step.status == StepState::Failed).collect();
    failed.sort_by_cached_key(|step| !is_named(status, step));
    failed.truncate(FAILURES_EXPLAINED);
    failed
}

fn accusation(step: &StepStatus) -> String {
    format!("step {}: {}", step.id, step.cause.error.as_deref().unwrap_or("failed"))
}

/// Whether the run's own error already tells of this step.
fn is_named(status: &Status, step: &StepStatus) -> bool {
    status.cause.error_step.as_ref() == Some(&step.id)
}

/// The steps whose stderr [`screen`] would like to show.
pub fn failures(status: &Status) -> Vec<&StepId> {
    explained(status).into_iter().map(|step| &step.id).collect()
}

pub fn screen(status: &Status, complaints: &[(StepId, String)], now: Millis) -> Vec<Line> {
    let sections = [
        [vec![headline(status, now)], facts(status, now)].concat(),
        steps(status, |step| step_row(step, now)),
        messages(status),
        tree(status),
        trouble(status, complaints),
        advice(status),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join(&Line::new())
}

/// `240 tokens, $0.0012`, or nothing where no agent has used any.
pub fn spending(tokens: Tokens, cost: Option<f64>) -> String {
    let cached = tokens.cache_read + tokens.cache_write;
    let cached = if cached > 0 { format!(" ({} cached)", units::tokens(cached)) } else { String::new() };
    match (tokens.total, cost) {
        (0, _) => String::new(),
        (total, _) => format!("{} tokens{cached}, {}", units::tokens(total), units::cost(cost)),
    }
}

/// The same for a step. That a cost is unknown is said once, of the run.
pub fn spending_of(step: &StepStatus) -> String {
    let said = step.tokens.map(|tokens| spending(tokens, step.cost)).unwrap_or_default();
    said.trim_end_matches(&units::cost(None)).trim_end_matches(", ").to_owned()
}

pub fn state(status: &Status) -> String {
    let mark = if status.stale {
        " (stale)"
    } else if status.legacy {
        " (legacy)"
    } else if let Some(stopping) = status.stopping {
        match stopping {
            Stopping::Cancelling => " (cancelling)",
            Stopping::Pausing => " (pausing)",
        }
    } else if status.question.is_some() {
        " (asks)"
    } else if status.state == State::Running && status.has_open_gate() {
        " (at a gate)"
    } else {
        ""
    };
    match status.totals.failed_steps {
        failed if failed > 0 && status.state == State::Complete => format!("complete ({failed} failed){mark}"),
        _ => format!("{}{mark}", status.state),
    }
}

/// The notes of groups whose changes later steps did not see.
pub fn left_out(status: &Status) -> Vec<&String> {
    status.groups.iter().filter_map(|group| group.merge_note.as_ref()).collect()
}

pub fn title_and_question(status: &Status, chars: usize) -> String {
    let question = status.question.as_ref().map(|question| format!(": {}", text::gist(question, chars)));
    let first_task = status.work.as_ref().filter(|work| work.head == status.run_id).and_then(|work| work.task.as_ref());
    let title = status.label.as_ref().or(first_task).or(status.task.as_ref()).unwrap_or(&status.name);
    // A continuation is told from the other runs of its task by what it was asked.
    let is_task = status.label.is_none() && (first_task.is_some() || status.continues.is_none());
    let of_backlog = if is_task { work::backlog_task(status, chars) } else { None };
    of_backlog.unwrap_or_else(|| text::gist(title, chars)) + &question.unwrap_or_default()
}

pub fn headline(status: &Status, now: Millis) -> Line {
    let cells = vec![
        Strong.cell(&status.run_id),
        Tone::of_run(status.state).cell(state(status)),
        Plain.cell(text::gist(status.title(), 60)),
        Faint.cell(units::duration(status.duration(now))),
        Faint.cell(spending(status.totals.total_tokens, status.totals.total_cost)),
    ];
    table(vec![cells]).remove(0)
}

fn facts(status: &Status, now: Millis) -> Vec<Line> {
    let mut rows = vec![("directory", status.cwd.display().to_string())];
    if let Some((task, name)) = status.backlog_task.as_ref().zip(work::backlog_task(status, 200)) {
        rows.push(("task", format!("{}: {name}", task.source)));
    }
    rows.extend(status.batch.iter().map(|id| ("batch", id.to_string())));
    if let Some(own) = &status.work {
        let place = if own.head == status.run_id { String::new() } else { format!(", in the run {}", own.head) };
        rows.push(("work", work::phrase(own).1 + &place));
        rows.extend(own.task.iter().filter(|_| own.id != status.run_id).map(|task| ("first task", task.clone())));
        // The run's own error is given below.
        let concerns = work::concerns(own)
            .into_iter()
            .chain(own.task_note.clone())
            .filter(|concern| status.cause.error.as_ref() != Some(concern));
        for concern in concerns {
            // What the old tests printed, or what a reviewer said, keeps its lines.
            rows.extend(["because"].into_iter().chain(std::iter::repeat("")).zip(concern.lines().map(str::to_owned)));
        }
        rows.extend(own.commit.iter().map(|commit| ("commit", commit.clone())));
        rows.extend(own.pull_request.iter().map(|url| ("pull request", url.clone())));
        rows.extend(own.follower.iter().map(|run| ("follower", run.to_string())));
    } else if status.dismissed {
        rows.push(("work", "dismissed".into()));
    }
    rows.extend(status.waiting_for.iter().map(|what| ("waits for", what.clone())));
    rows.extend((status.queued_ms >= 1000).then(|| ("queued", units::duration(status.queued_ms))));
    for (name, pin) in &status.runtimes {
        let version = pin.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        rows.push((
            "pinned",
            format!("{name}{version}, sha256 {}, {}", text::clip(&pin.program.sha256, 13), pin.program.path.display()),
        ));
    }
    let caps = [
        status.budget.max_cost.map(|cap| format!("${cap}")),
        status.budget.max_tokens.map(|cap| format!("{cap} tokens")),
    ];
    rows.extend(caps.into_iter().flatten().map(|cap| ("cap", cap)));
    rows.extend(status.schedule.iter().map(|name| ("schedule", name.clone())));
    rows.extend(status.rerun_of.iter().map(|run| ("rerun of", run.to_string())));
    rows.extend(status.rechecks.iter().map(|run| ("recheck of", run.to_string())));
    rows.extend(status.continues.iter().map(|run| ("continues", run.to_string())));
    rows.extend(status.superseded_by.iter().map(|run| ("superseded by", run.to_string())));
    rows.extend(status.parent.iter().map(|parent| match parent {
        Parent::Run { run_id } => ("parent", format!("run {run_id}")),
        Parent::Conversation { runtime, session_id } => ("parent", format!("{runtime} conversation {session_id}")),
    }));
    rows.extend(status.context.map(|context| match context {
        ForkContext::Fork => ("context", "a fork of its parent's conversation".into()),
        ForkContext::Brief => ("context", "a brief, not its parent's conversation".into()),
    }));
    rows.extend(status.notice.iter().map(|notice| {
        let failure =
            notice.error.as_ref().map(|error| format!("failed {}: {error}", units::count(notice.attempts, "time")));
        let again = notice.retry_at.map(|at| {
            format!("; the first reconcile in {} or later tries again", units::duration(at.saturating_sub(now)))
        });
        (
            "notice",
            match notice.state {
                NoticeState::Delivered => "delivered".into(),
                NoticeState::Pending => failure.unwrap_or("being delivered".into()) + &again.unwrap_or_default(),
                NoticeState::Failed => format!("given up; it {}", failure.unwrap_or_default()),
            },
        )
    }));
    rows.extend(status.notes.iter().map(|note| ("note", note.clone())));
    table(
        rows.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| vec![Faint.cell(format!("  {name}")), Plain.cell(value)])
            .collect(),
    )
}

/// A line for each step, or in a long run for those worth a look.
pub fn steps(status: &Status, step_row: impl Fn(&StepStatus) -> Line) -> Vec<Line> {
    let mut rows = Vec::new();
    let headings = status.groups.iter().map(|group| (&group.id, group_row(group)));
    let headings: BTreeMap<_, _> =
        headings.chain(status.blocks.iter().map(|block| (&block.id, block_row(block)))).collect();
    let mut headings = headings.into_iter().peekable();
    let (mut active, mut failed, mut hidden) = (0, 0, Vec::new());
    let flush = |hidden: &mut Vec<StepState>, rows: &mut Vec<Line>| {
        let states = [
            StepState::Complete,
            StepState::Failed,
            StepState::Running,
            StepState::Queued,
            StepState::Paused,
            StepState::Cancelled,
            StepState::Pending,
            StepState::Skipped,
        ];
        let counts = states.map(|state| (hidden.iter().filter(|&&one| one == state).count(), state));
        let told: Vec<String> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}")).collect();
        rows.extend((!told.is_empty()).then(|| Faint.line(format!("    … and {}", told.join(", ")))));
        hidden.clear();
    };
    for (index, step) in status.steps.iter().enumerate() {
        while let Some((id, heading)) = headings.next_if(|(id, _)| **id <= step.id) {
            let is_item = status.steps.len() > ALL_SHOWN && id.and_ancestors().count() > 2;
            if rows.len() < 2 * ALL_SHOWN && !is_item {
                flush(&mut hidden, &mut rows);
                rows.push(heading);
            }
        }
        let count = match step.status {
            StepState::Running | StepState::Queued | StepState::Paused => Some(&mut active),
            StepState::Failed => Some(&mut failed),
            StepState::Pending | StepState::Complete | StepState::Cancelled | StepState::Skipped => None,
        };
        let notable = count.is_some_and(|count| std::mem::replace(count, *count + 1) < NOTABLE_SHOWN);
        let at_an_end = !(2..status.steps.len().saturating_sub(2)).contains(&index)
            && !status.groups.iter().any(|group| step.id.is_within(&group.id));
        if status.steps.len() <= ALL_SHOWN || notable || at_an_end {
            if at_an_end {
                flush(&mut hidden, &mut rows);
            }
            rows.push(step_row(step));
        } else {
            hidden.push(step.status);
        }
    }
    flush(&mut hidden, &mut rows);
    table(rows)
}

fn group_row(group: &GroupStatus) -> Line {
    let extra = [(group.running, "running"), (group.failed, "failed")].into_iter().filter(|(count, _)| *count > 0);
    let extra: String = extra.map(|(count, what)| format!(", {count} {what}")).collect();
    let merged = group.merged.map_or("", |merged| if merged { ", merged" } else { ", not merged" });
    let waits = group.waiting_for.as_ref().map(|what| format!(", waits for {what}")).unwrap_or_default();
    let (extra, label) = (extra + merged + &waits, group.label.as_deref().unwrap_or("group"));
    vec![
        Strong.cell(format!("  ▾ {}", group.id)),
        Strong.cell(format!("{}: {}/{} complete{extra}", text::gist(label, 40), group.complete, group.total)),
    ]
}

/// The block that a step is in, for a view that has no headings.
pub fn block_of(status: &Status, step: &StepStatus) -> Option<String> {
    let find = |id: StepId| status.blocks.binary_search_by(|block| block.id.cmp(&id)).ok();
    let block = &status.blocks[step.id.and_ancestors().skip(1).find_map(find)?];
    Some(format!("in {} {}", block.id, text::gist(&block.title, 32)))
}

fn block_row(block: &BlockStatus) -> Line {
    let key = block.key.as_ref().map(|key| format!(" [{}]", text::gist(key, 30))).unwrap_or_default();
    let waits = block.waiting_for.as_ref().map(|what| format!(", waits for {what}")).unwrap_or_default();
    let title = text::gist(&block.title, 32);
    vec![Strong.cell(format!("  ▾ {}", block.id)), Strong.cell(format!("{title}{key}: {}{waits}", block.status))]
}

pub fn step_row(step: &StepStatus, now: Millis) -> Line {
    let (tone, mark) = Tone::of_step(step.status);
    let key = step.key.as_ref().map(|key| format!(" [{}]", text::gist(key, 30))).unwrap_or_default();
    vec![
        tone.cell(format!("  {mark} {}", step.id)),
        Plain.cell(format!("{}{}{key}", if step.until { "until " } else { "" }, text::gist(step.title(), 32))),
        tone.cell(step.status),
        Plain.cell(step.duration(now).map(units::duration).unwrap_or_default()),
        Faint.cell(step.model.as_deref().unwrap_or_default()),
        Faint.cell(spending_of(step)),
        if step.needs_attention() || !step.denials.is_empty() { Caution } else { Plain }
            .cell(remarks(step, now).join("; ")),
    ]
}

/// What there is to say of a step besides its columns.
pub fn remarks(step: &StepStatus, now: Millis) -> Vec<String> {
    let job = step.slurm.as_ref().map(|job| {
        let parts = [("Slurm job ", &job.job_id), (" on ", &job.node), (" ", &job.state), (": ", &job.reason)];
        parts
            .iter()
            .filter_map(|(before, part)| Some(format!("{before}{}", part.as_ref()?)))
            .collect::<String>()
            .trim_start_matches([':', ' '])
            .to_owned()
    });
    let tree = step.worktree.as_ref();
    let remarks = [
        step.finally.then(|| "finally".into()),
        step.sandboxed.then(|| "sandboxed".into()),
        step.reused_from.as_ref().map(|run| format!("reused from {run}")),
        step.skipped_by.map(|by| match by {
            SkippedBy::Condition => "its condition is false".into(),
            SkippedBy::Request => "skipped on request".into(),
        }),
        step.rejection.as_ref().map(|why| format!("rejected: {}", text::gist(why, 60))),
        step.current_tool.as_ref().map(|tool| format!("using {tool}")),
        work::attention(step, now).map(|why| format!("needs attention: {why}")),
        step.waiting_for.as_ref().map(|what| format!("waits for {what}")),
        step.retry_at.map(|at| format!("tries again in {}", units::duration(at.saturating_sub(now)))),
        job.filter(|job| !job.is_empty()),
        (step.attempts > 1).then(|| format!("attempt {}", step.attempts)),
        step.cause.reason.filter(|_| step.status == StepState::Failed).map(|reason| match (reason, step.exit_code) {
            (Reason::Exit, Some(code)) => format!("exit {code}"),
            _ => step.cause.error_class.map_or(reason.to_string(), |class| format!("{reason}: {class}")),
        }),
        step.exit_code.filter(|&code| step.until && code != 0).map(|code| format!("not yet (exit {code})")),
        (step.attempted_models.len() > 1).then(|| format!("tried {}", step.attempted_models.join(", "))),
        (!step.denials.is_empty()).then(|| format!("denied {}", step.denials.join(", "))),
        step.queued_ms
            .filter(|_| step.status != StepState::Queued)
            .map(|millis| format!("queued {}", units::duration(millis))),
        (step.swept > 0).then(|| format!("swept {}", units::count(step.swept, "process"))),
        tree.and_then(|tree| tree.files_changed)
            .filter(|&files| files > 0)
            .map(|files| format!("{} changed", units::count(files, "file"))),
        tree.and_then(|tree| Some(format!("kept {}: {}", tree.path.as_ref()?.display(), tree.kept.as_ref()?))),
        step.implicit.then(|| "implicit result".into()),
        step.last_output
            .as_ref()
            .filter(|_| step.current_tool.is_none())
            .map(|said| format!("“{}”", text::clip(said, 60))),
    ];
    remarks.into_iter().flatten().chain(step.notes.iter().cloned()).collect()
}

/// The latest messages.
fn messages(status: &Status) -> Vec<Line> {
    let all = status.steps.iter().flat_map(|step| step.messages.iter().map(move |message| (&step.id, message)));
    let mut rows: Vec<Line> = all
        .map(|(step, message)| {
            let tone = if message.state == Delivery::Delivered { Faint } else { Caution };
            vec![
                Faint.cell(format!("  » {step}")),
                tone.cell(message.state),
                Plain.cell(text::gist(&message.text, 100)),
            ]
        })
        .collect();
    let earlier = rows.drain(..rows.len().saturating_sub(NOTABLE_SHOWN)).count();
    let more = (earlier > 0).then(|| Faint.line(format!("    … {earlier} earlier; `cohort logs` has them all")));
    more.into_iter().chain(table(rows)).collect()
}

/// The open questions that the run's own error does not give.
fn questions(status: &Status) -> Vec<Line> {
    let asked =
        status.steps.iter().filter_map(|step| Some(format!("step {} asks: {}", step.id, step.question.as_ref()?)));
    let others = asked.filter(|asked| status.cause.error.as_ref() != Some(asked)).take(NOTABLE_SHOWN);
    others.flat_map(|asked| asked.lines().map(|line| Caution.line(line)).collect::<Vec<_>>()).collect()
}

fn tree(status: &Status) -> Vec<Line> {
    let Some(tree) = &status.tree else { return Vec::new() };
    let rows = tree.runs.iter().map(|run| {
        vec![
            Plain.cell(format!("{}└ {}", "  ".repeat(run.depth as usize), run.run_id)),
            Tone::of_run(run.state).cell(run.state),
            Plain.cell(text::gist(&run.title, 50)),
            Faint.cell(spending(run.total_tokens, run.total_cost)),
        ]
    });
    let total = Some(spending(tree.total_tokens, tree.total_cost))
        .filter(|total| !total.is_empty())
        .map(|total| format!("; in all, with this one, {total}"));
    [
        vec![Strong.line(format!(
            "{} below it{}",
            units::count(tree.runs.len() as u64, "run"),
            total.unwrap_or_default()
        ))],
        table(rows.collect()),
    ]
    .concat()
}

/// Why the run, or steps of it, did not complete.
pub fn trouble(status: &Status, complaints: &[(StepId, String)]) -> Vec<Line> {
    let tone = if status.state == State::Failed { Bad } else { Caution };
    let reason = status.cause.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let mut lines: Vec<Line> = status.cause.error.iter().map(|error| tone.line(format!("{error}{reason}"))).collect();
    // Its first line is the cause, and the others are what the baseline printed.
    if let (Some(Reason::Baseline), Some(error)) = (status.cause.reason, &status.cause.error) {
        let (cause, printed) = error.split_once('\n').unwrap_or((error, ""));
        lines = vec![tone.line(format!("{cause}{reason}"))];
        lines.extend(printed.lines().map(|line| Plain.line(text::clip(line, 300))));
    }
    lines.extend(questions(status));
    for step in explained(status) {
        lines.extend((!is_named(status, step)).then(|| Bad.line(accusation(step))));
        let mut said: Vec<&str> =
            complaints.iter().filter(|(id, _)| *id == step.id).flat_map(|(_, text)| text.lines()).collect();
        let quotes = || step.cause.error.iter().flat_map(|error| error.lines());
        let is_quoted = |line: &str| line.len() > 8 && quotes().any(|quote| quote.ends_with(line.trim()));
        said.retain(|line| !is_quoted(line));
        lines.extend(
            said[said.len().saturating_sub(TAIL_LINES)..]
                .iter()
                .map(|line| vec![Faint.cell("  │ "), Plain.cell(text::clip(line, 300))]),
        );
    }
    lines
}

/// Why the run's work needs review. It is empty if the work needs none.
pub fn why_review(status: &Status) -> Vec<Line> {
    let own = status.work.iter().filter(|own| own.state == WorkState::NeedsReview && own.head == status.run_id);
    let concerns = own.flat_map(|own| &own.concerns).filter(|concern| concern.needs_review());
    concerns.map(|concern| Caution.line(format!("it needs review: {}", text::clip(concern.headline(), 300)))).collect()
}

/// The commands to type next.
pub fn advice(status: &Status) -> Vec<Line> {
    if status.legacy {
        return vec![Faint.line("This run belongs to pi-cohort. It can be looked at, but not controlled.")];
    } else if status.too_new {
        return vec![Faint.line("This run needs a newer cohort. This one leaves it as it is.")];
    }
    let row = |(index, (command, why)): (usize, (String, &str))| {
        vec![
            Faint.cell(if index == 0 { "Next:" } else { "" }),
            Plain.cell(format!("cohort {command}")),
            Faint.cell(format!("# {why}")),
        ]
    };
    table(next::commands(status).into_iter().enumerate().map(row).collect())
}
