//! Results that are short enough for the caller's context.

use serde_json::{Value, json};

use super::wording;
use crate::model::error::Result;
use crate::model::outcome::StepState;
use crate::model::result::StepResult;
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::control::resume::Resumed;
use crate::ops::deliver::changes::{Changes, Outcome, Report};
use crate::ops::query::logs::LogReader;
use crate::ops::query::overview::{Group, Section};
use crate::ops::query::{result, status, work_cache};
use crate::ops::submit::Submitted;
use crate::store::RunDir;

/// How much output a result holds, over all its steps. `outputFile` has all of it.
const OUTPUT_HEAD: usize = 20 << 10;
/// How many steps a result lists, and how many bytes of JSON it stops at.
const MOST_STEPS: usize = 50;
const MOST_BYTES: usize = 64 << 10;

/// A run's result, with what a person would be shown beside it.
pub fn outcome(context: &Context, run: &RunDir, status: Status) -> Value {
    let status = &work_cache::with_work(context, status);
    let mut result = result::of(run, status);
    result.output_truncated |= result.output.len() > OUTPUT_HEAD;
    result.output.truncate(result.output.floor_char_boundary(OUTPUT_HEAD));
    let failed: Vec<_> =
        status.steps.iter().filter(|step| step.status == StepState::Failed).take(3).map(|step| &step.id).collect();
    let complaints =
        status::complaints(run, &failed).into_iter().map(|(step, text)| json!({"step": step, "text": text}));
    let changed = status
        .steps
        .iter()
        .filter_map(|step| Some((&step.id, step.worktree.as_ref().filter(|tree| tree.reference.is_some())?)));

    let mut value = json!(result);
    value.as_object_mut().map(|fields| (fields.shift_remove("results"), fields.shift_remove("runtimes")));
    value["finished"] = status.state.is_at_rest().into();
    if let Some(question) = &status.question {
        value["question"] = question.as_str().into();
    }
    if let Some(reason) = status.steps.iter().find_map(|step| step.attention_reason) {
        value["attentionReason"] = json!(reason);
    }
    if let Some(work) = &status.work {
        value["work"] = json!(work);
    }
    value["next"] = json!(wording::next(status));
    value["stderr"] = complaints.collect();
    value["changes"] = changed
        .take(100)
        .map(|(step, tree)| json!({"step": step, "files": tree.files_changed, "ref": tree.reference}))
        .collect();
    value
}

/// The results of a step, or of the first steps of a group or a loop.
pub fn steps(run: &RunDir, results: Vec<StepResult>) -> Value {
    let total = results.len();
    let share = OUTPUT_HEAD / total.clamp(1, MOST_STEPS);
    let mut listed = Vec::new();
    let mut bytes = 0;
    let mut is_cut = false;
    for mut step in results.into_iter().take(MOST_STEPS) {
        if step.output.len() > share {
            step.output.truncate(step.output.floor_char_boundary(share));
            step.output_truncated = true;
            step.structured = None;
        }
        let entry = json!(step);
        bytes += entry.to_string().len();
        if bytes > MOST_BYTES && !listed.is_empty() {
            break;
        }
        is_cut |= step.output_truncated;
        listed.push(entry);
    }

    let omitted = total - listed.len();
    let mut value = json!({"runId": run.id(), "results": listed});
    if omitted > 0 {
        value["resultsOmitted"] = omitted.into();
    }
    if is_cut || omitted > 0 {
        value["note"] =
            "This result was cut. Ask for one step by its id, or read its `outputFile` for all of it.".into();
    }
    value
}

pub fn submitted(Submitted { run, existing, notes }: &Submitted) -> Value {
    json!({"runId": run.id(), "state": status::observed(run).state, "existing": existing, "warnings": notes})
}

/// The outcome of a run that the call which submitted it has waited for.
pub fn awaited(context: &Context, Submitted { run, existing, notes }: &Submitted) -> Value {
    let mut value = outcome(context, run, result::current(run));
    value["existing"] = (*existing).into();
    value["warnings"] = json!(notes);
    value
}

pub fn resumed(Resumed { statuses, notes, refusals }: &Resumed) -> Value {
    let (runs, omitted) = rows(statuses, |status| json!({"runId": status.run_id, "state": status.state}));
    let refusals: Vec<String> = refusals.iter().take(MOST_STEPS).map(|error| error.word(&wording::Tools)).collect();
    json!({"runs": runs, "runsOmitted": omitted, "warnings": notes, "refusals": refusals})
}

/// The runs of a list, in the order of its tasks.
pub fn submitted_list(all: &[Submitted]) -> Value {
    let row = |one: &Submitted| json!({"runId": one.run.id(), "state": status::observed(&one.run).state, "existing": one.existing});
    let (runs, omitted) = rows(all, row);
    let warnings: Vec<&String> = all.iter().flat_map(|one| &one.notes).collect();
    json!({"runs": runs, "runsOmitted": omitted, "warnings": warnings})
}

/// A whole status, and what can be done with its run.
pub fn status(status: &Status) -> Value {
    let mut value = json!(status);
    value["next"] = json!(wording::next(status));
    value
}

pub fn runs(all: &[Status]) -> Value {
    let (runs, omitted) = rows(all, row);
    json!({"runs": runs, "runsOmitted": omitted})
}

/// What needs someone, beside the `unfinished` runs.
pub fn overview(groups: &[Group], unfinished: &[Status]) -> Value {
    let needy = groups.iter().filter(|group| group.section != Section::AtWork);
    let all: Vec<_> = needy.clone().flat_map(|group| group.rows.iter().map(|row| (group.section, row))).collect();
    let (attention, cut) = rows(&all, |(section, one)| {
        let mut value = row(&one.summary.status);
        value["section"] = json!(section);
        value["next"] = json!(wording::next(&one.summary.status));
        value
    });
    let omitted = cut + needy.map(|group| group.more).sum::<usize>();
    let mut value = json!({"attention": attention, "attentionOmitted": omitted, "runs": unfinished});
    if omitted > 0 {
        value["note"] =
            format!("{omitted} more need attention: `list {}`", json!({"attention": true, "all": true})).into();
    }
    value
}

/// What tells runs apart in a list. `status` has the rest.
fn row(status: &Status) -> Value {
    let mut row = json!({
        "runId": status.run_id,
        "state": status.state,
        "name": status.name,
        "label": status.label,
        "task": status.task,
        "backlogTask": status.backlog_task,
        "batch": status.batch,
        "cwd": status.cwd.to_string_lossy(),
        "startedAt": status.started_at,
        "reason": status.cause.reason,
        "error": status.cause.error,
        "question": status.question,
        "attentionReason": status.steps.iter().find_map(|step| step.attention_reason),
        "supersededBy": status.superseded_by,
        "work": status.work,
        "dismissed": status.dismissed.then_some(true),
    });
    row.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    row
}

/// The first rows that fit in a result, and how many do not.
pub fn rows<T>(all: &[T], row: impl Fn(&T) -> Value) -> (Vec<Value>, usize) {
    let mut listed = Vec::new();
    let mut bytes = 0;
    for entry in all.iter().map(row) {
        bytes += entry.to_string().len();
        if bytes > MOST_BYTES && !listed.is_empty() {
            break;
        }
        listed.push(entry);
    }
    let omitted = all.len() - listed.len();
    (listed, omitted)
}

/// Where a request has left a run.
pub fn state(status: &Status, warnings: &[String]) -> Value {
    json!({"runId": status.run_id, "state": status.state, "question": status.question, "warnings": warnings})
}

pub fn logs(run: &RunDir, step: Option<&str>) -> Result<Value> {
    /// An agent's events are far longer than their transcript.
    const LOG_TAIL: u64 = 1 << 20;
    let mut text = String::new();
    let is_running = LogReader::new(run, step, false, Some(LOG_TAIL))?.append_to(&mut text, OUTPUT_HEAD)?;
    Ok(json!({"runId": run.id(), "truncated": text.len() + 4 > OUTPUT_HEAD, "finished": !is_running, "text": text}))
}

pub fn diff(context: &Context, changes: &Changes) -> Result<Value> {
    let share = MOST_BYTES / 2 / changes.units.len().clamp(1, MOST_STEPS);
    let mut patches = Vec::new();
    for unit in changes.units.iter().take(MOST_STEPS) {
        let patch = changes.patch_text(context, unit, share as u64)?;
        let steps = &unit.steps[..unit.steps.len().min(MOST_STEPS)];
        patches.push(json!({"steps": steps, "truncated": patch.len() >= share, "patch": patch}));
    }
    let omitted = changes.units.len() - patches.len();
    Ok(json!({"patches": patches, "patchesOmitted": omitted, "notComplete": first(&changes.passed_over)}))
}

pub fn applied(changes: &Changes, Report { notes, applications, error }: Report) -> Value {
    let brief = first(&applications).iter().map(|one| {
        json!({"steps": first(&one.steps), "outcome": one.outcome, "files": first(&one.files), "fileCount": one.files.len()})
    });
    json!({
        "applications": brief.collect::<Vec<_>>(),
        "conflicts": applications.iter().filter(|one| one.outcome == Outcome::Conflict).count(),
        "error": error.map(|error| error.to_string()),
        "notComplete": first(&changes.passed_over),
        "keptWorktrees": first(&changes.kept),
        "notes": first(&notes),
    })
}

fn first<T>(all: &[T]) -> &[T] {
    &all[..all.len().min(MOST_STEPS)]
}
