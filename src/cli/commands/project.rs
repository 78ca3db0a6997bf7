//! The commands for a project's file.

use crate::cli::args::Format;
use crate::cli::output::Output;
use crate::model::error::Result;
use crate::ops::Context;
use crate::ops::project::trust;
use crate::ops::upkeep::init::trial::{self, Trial};
use crate::ops::upkeep::init::{self, ProjectReport};
use crate::ui;

pub fn init(context: &Context, no_trial: bool, format: Format, out: &mut Output) -> Result<u8> {
    let mut report = init::init(context)?;
    if !format.json {
        out.lines(&ui::project::written(&report))?;
        out.flush()?;
    }
    if !no_trial && report.project.can_be_tried() {
        report.project.trial = Some(try_out(context, &report.project, out)?);
    }
    out.report(format, &report, |report| ui::project::outcome(&report.project))?;
    Ok(report.project.trial.is_some_and(|trial| !matches!(trial, Trial::Passed { .. })).into())
}

fn try_out(context: &Context, project: &ProjectReport, out: &Output) -> Result<Trial> {
    let started = match trial::start(context, &project.top, &project.rules) {
        Ok(started) => started,
        Err(refusal) => return Ok(Trial::Incomplete { error: refusal.to_string() }),
    };
    out.warn(&started.notes);
    out.say(format_args!("trying it in a new worktree; `cohort logs {} --follow` shows how it goes", started.run.id()));
    trial::finish(context, &started.run)
}

pub fn trust(context: &Context, revoke: bool, format: Format, out: &mut Output) -> Result<()> {
    let report = if revoke { trust::revoke(context)? } else { trust::give(context)? };
    out.report(format, &report, ui::project::trust)
}
