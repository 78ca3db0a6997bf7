//! An item of the review queue, in words and as lines for a terminal.

use super::line::Tone::{self, Bad, Busy, Caution, Faint, Good, Plain, Strong};
use super::line::{Line, table};
use super::{next, overview, screen, work};
use crate::model::patch::LineKind;
use crate::model::status::Status;
use crate::model::usage::Usage;
use crate::model::work::{Comment, Landed, QuotedLine};
use crate::model::{text, units};
use crate::ops::query::overview::Group;
use crate::ops::review::diff::DiffPage;
use crate::ops::review::item::{self, Accept, Attempt, CheckOutcome, Item, SendBack};

/// How many lines of a task or an answer a terminal is shown.
const LINES_SHOWN: usize = 30;
const FILES_SHOWN: usize = 40;

pub fn outcome(outcome: CheckOutcome) -> (Tone, &'static str) {
    match outcome {
        CheckOutcome::Passed => (Good, "passed"),
        CheckOutcome::Failed => (Bad, "failed"),
        CheckOutcome::NotRun => (Caution, "has not run on these files"),
    }
}

pub fn fate(attempt: &Attempt) -> (Tone, String) {
    match (&attempt.chosen_by, &attempt.dropped) {
        (Some(by), None) => (Good, format!("chosen {by}")),
        (Some(by), Some(why)) => (Caution, format!("chosen {by}: {why}")),
        (None, Some(why)) => (Bad, format!("dropped out: {why}")),
        (None, None) if !attempt.is_complete => (Caution, "not finished".into()),
        (None, None) => (Faint, "an alternative".into()),
    }
}

pub fn spending(spent: &Usage) -> String {
    screen::spending(spent.tokens, spent.cost())
}

/// What a reader must know to judge the item, besides its concerns.
pub fn remarks(item: &Item) -> Vec<String> {
    let id = &item.status.run_id;
    let failed = item
        .failed_turn
        .as_ref()
        .map(|(run, error)| format!("Its last turn, in the run {run}, has failed and changed nothing: {error}"));
    let landed = item.landed_before.as_ref().map(|Landed { commit, branch, .. }| {
        let (commit, branch) = (text::short(commit), branch.as_deref().unwrap_or("its branch"));
        format!("The diff includes what has landed on {branch} as {commit}. That part does not land there again.")
    });
    let undecided = item
        .is_undecided
        .then(|| format!("No attempt is chosen. `cohort continue {id} --step 1.1` goes on from the first, and so on."));
    let has_no_branch = item.branch.is_none() && item::can_land(&item.status);
    let no_branch =
        has_no_branch.then(|| format!("It began on no branch, so name one: `cohort land {id} --onto BRANCH`."));
    [failed, landed, undecided, no_branch].into_iter().flatten().collect()
}

/// The state of its work, or else its own.
pub fn state(status: &Status) -> (Tone, String) {
    match &status.work {
        Some(work) if status.state.has_ended() && work.head == status.run_id => work::phrase(work),
        _ if status.dismissed => (Faint, "dismissed".into()),
        _ => (Tone::of_run(status.state), screen::state(status)),
    }
}

pub fn accept_label(item: &Item, accept: &Accept) -> String {
    match accept {
        Accept::Land(branch) if !item.comments.is_empty() => {
            format!("Accept and land on {branch}, with {} unsent", units::count(item.comments.len() as u64, "comment"))
        }
        Accept::Land(branch) => format!("Accept and land on {branch}"),
        Accept::Propose => "Accept and push to its pull request".into(),
        Accept::PassGate => "Approve".into(),
    }
}

pub fn send_back_label(item: &Item, way: SendBack) -> String {
    match way {
        SendBack::RejectGate => "Reject".into(),
        _ if item.takes_comments() && !item.comments.is_empty() => {
            format!("Send back with {}", units::count(item.comments.len() as u64, "comment"))
        }
        SendBack::Continue | SendBack::ContinueOrRepair => "Send back".into(),
    }
}

/// How many items each section has.
pub fn summary(groups: &[Group]) -> String {
    let count = |group: &Group| format!("{}: {}", overview::heading(group.section), group.rows.len());
    groups.iter().map(count).collect::<Vec<_>>().join(", ")
}

/// `place` is such as `2 of 15`.
pub fn draw(item: &Item, place: &str) -> Vec<Line> {
    let status = &item.status;
    let (tone, state) = state(status);
    let mut lines = vec![
        Vec::new(),
        vec![Faint.cell(format!("{place}  ")), Strong.cell(work::title(status, 100))],
        vec![
            Plain.cell(format!("{}  ", status.run_id)),
            tone.cell(state),
            Faint.cell(format!("  {}", spending(&item.spent))),
        ],
    ];
    lines.extend(work::reasons(status).iter().flat_map(|reason| block(Caution, reason)));
    lines.extend(remarks(item).iter().flat_map(|remark| block(Caution, remark)));
    lines.extend(item.landing.iter().map(|id| Busy.line(format!("It is being landed, in the run {id}."))));
    for (index, task) in item.tasks.iter().enumerate() {
        lines.extend(section(if index == 0 { "Task" } else { "Then" }, block(Plain, task)));
    }
    lines.extend(section("Answer", block(Plain, &item.answer)));
    let checks = item.checks.iter().map(|check| {
        let (tone, word) = outcome(check.outcome);
        vec![tone.cell(format!("  {word}")), Plain.cell(&check.what)]
    });
    lines.extend(section("Checked", table(checks.collect())));
    let attempts = (1..).zip(&item.attempts).map(|(number, attempt): (usize, _)| {
        let (tone, fate) = fate(attempt);
        let name = format!("  {number}: {}", attempt.title);
        vec![Plain.cell(name), Faint.cell(spending(&attempt.spent)), tone.cell(fate)]
    });
    lines.extend(section("Attempts", table(attempts.collect())));
    lines.extend(section("Comments to send", item.comments.iter().flat_map(comment).collect()));
    if item.accept.is_none() {
        let commands = next::commands(status).into_iter().take(4);
        let rows = commands.map(|(command, what)| vec![Plain.cell(format!("  cohort {command}")), Faint.cell(what)]);
        lines.extend(section("In a shell", table(rows.collect())));
    }
    lines
}

fn comment(comment: &Comment) -> Vec<Line> {
    let place = comment.line.as_ref().map(QuotedLine::place).map(|place| Faint.line(format!("  {place}")));
    place.into_iter().chain(block(Plain, &comment.text)).collect()
}

fn section(heading: &str, body: Vec<Line>) -> Vec<Line> {
    if body.is_empty() { body } else { [Vec::new(), Strong.line(heading)].into_iter().chain(body).collect() }
}

fn block(tone: Tone, text: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = text.lines().take(LINES_SHOWN).map(|line| tone.line(format!("  {line}"))).collect();
    let more = text.lines().count().saturating_sub(LINES_SHOWN);
    lines.extend((more > 0).then(|| Faint.line(format!("  … {} more", units::count(more as u64, "line")))));
    lines
}

/// The start of a diff, and the names of the files after that.
pub fn draw_diff(DiffPage { listing, patch, .. }: &DiffPage) -> Vec<Line> {
    let mark = |is_protected| Caution.cell(if is_protected { "  protected" } else { "" });
    let mut lines = Vec::new();
    for (file, listed) in patch.files.iter().zip(listing) {
        let remarks = file.remarks.iter().map(String::as_str).chain(file.is_binary.then_some("binary or very large"));
        let remarks: String = remarks.map(|remark| format!("  {remark}")).collect();
        lines.push(vec![Strong.cell(&file.name), Faint.cell(remarks), mark(listed.is_protected)]);
        lines.extend(file.lines.iter().map(|line| {
            let tone = match line.kind {
                LineKind::Added => Good,
                LineKind::Removed => Bad,
                LineKind::Same => Plain,
                LineKind::Hunk => Busy,
            };
            let number = line.number.map(|number| number.to_string()).unwrap_or_default();
            vec![Faint.cell(format!("{number:>5} ")), tone.cell(format!("{}{}", line.kind.sign(), line.text))]
        }));
    }
    if let Some(next) = patch.next {
        lines.push(Caution.line("… this is only the start, and v shows all. The rest is in:"));
        let mut rest: Vec<_> = listing.iter().skip(next.file).collect();
        rest.sort_by_key(|file| !file.is_protected);
        let more = rest.len().saturating_sub(FILES_SHOWN);
        lines.extend(rest.iter().take(FILES_SHOWN).map(|it| vec![Plain.cell(&it.name), mark(it.is_protected)]));
        lines.extend((more > 0).then(|| Faint.line(format!("and {more} more"))));
    }
    section("Changes", lines)
}
