//! What `trust` and `init` print.

use super::line::{Line, Tone, table};
use crate::model::units;
use crate::ops::project::listing::Setting;
use crate::ops::project::trust::Report;
use crate::ops::upkeep::init::trial::Trial;
use crate::ops::upkeep::init::{self, ProjectReport, Written};

/// What `init` says before its trial.
pub fn written(report: &init::Report) -> Vec<Line> {
    let file = |file: &Written| {
        Tone::Plain.line(format!("{} {}", if file.created { "wrote" } else { "kept your own" }, file.path.display()))
    };
    let mut lines = vec![file(&report.chain), file(&report.settings)];
    for found in &report.project.found {
        let tests = if found.verify.is_none() && found.file != ".gitmodules" { ", with no tests" } else { "" };
        lines.push(Tone::Plain.line(format!("found {} ({}){tests}", found.tool, found.file)));
    }
    lines.push(file(&report.project.file));
    let indented = |line: Line| [Tone::Plain.line("  "), line].concat();
    lines.extend(settings(&report.project.settings).into_iter().map(indented));
    lines
}

/// What `init` says last.
pub fn outcome(project: &ProjectReport) -> Vec<Line> {
    let failure = |what: &str, error: &str, output: &str| {
        let printed = output.lines().map(|line| Tone::Faint.line(format!("  {line}")));
        let advice = "Next: correct the project or .cohort/config.toml, then: cohort trust && cohort init";
        printed.chain([Tone::Bad.line(format!("{what}: {error}")), Tone::Faint.line(advice)]).collect()
    };
    let mut lines = match &project.trial {
        Some(Trial::SetupFailed { error, output }) => return failure("the set-up does not work", error, output),
        Some(Trial::CheckFailed { error, output }) => return failure("the check does not pass", error, output),
        Some(Trial::Incomplete { error }) => return vec![Tone::Bad.line(format!("it could not be tried: {error}"))],
        Some(Trial::Passed { duration_ms }) => {
            let what = if project.rules.verify.is_some() { "the check passes" } else { "the set-up works" };
            vec![Tone::Good.line(format!("{what} in a new worktree ({})", units::duration(*duration_ms)))]
        }
        None => Vec::new(),
    };
    let next = if !project.trusted {
        lines.push(Tone::Caution.line("that file is not trusted, so nothing was tried"));
        "read it, then: cohort trust && cohort init"
    } else if !project.has_commit {
        lines.push(Tone::Caution.line("nothing was tried, since a worktree needs a git repository with a commit"));
        "make one, then: cohort init"
    } else if project.rules.verify.is_none() {
        lines.push(Tone::Caution.line("there is no check, so no work will be verified"));
        "set `verify` in .cohort/config.toml, then: cohort trust && cohort init"
    } else {
        let worktree = if project.rules.defaults.worktree == Some(true) { "" } else { " --worktree" };
        lines.push(
            Tone::Faint.line(format!("Next: commit .cohort, then: cohort run{worktree} change 'What is to be done'")),
        );
        lines.push(Tone::Faint.line("      or, for a backlog: cohort run --each TODO.md --land worker"));
        return lines;
    };
    lines.push(Tone::Faint.line(format!("Next: {next}")));
    lines
}

pub fn trust(report: &Report) -> Vec<Line> {
    let verdict = match (report.trusted, report.changed) {
        (true, true) => "trusted",
        (true, false) => "already trusted",
        (false, true) => "no longer trusted",
        (false, false) => "was not trusted",
    };
    let mut lines = settings(&report.settings);
    lines.push(Tone::Plain.line(format!("{verdict}: {}", report.file.display())));
    lines
}

fn settings(settings: &[Setting]) -> Vec<Line> {
    let mut rows = Vec::new();
    for setting in settings {
        for (index, line) in setting.lines().into_iter().enumerate() {
            rows.push(vec![Tone::Strong.cell(if index == 0 { &setting.key } else { "" }), Tone::Plain.cell(line)]);
        }
    }
    table(rows)
}
