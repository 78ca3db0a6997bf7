//! The commands that change what runs do.

use crate::cli::args::{Format, One, Selection};
use crate::cli::output::Output;
use crate::model::error::Result;
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::ops::control::resume;
use crate::ops::upkeep::pools;
use crate::ops::{Context, control};
use crate::ui::work;
use crate::ui::{self, screen, tables};

/// Shows where a request has left a run.
pub fn acknowledge(status: &Status, format: Format, out: &mut Output) -> Result<()> {
    let why = match status.state {
        _ if status.stale => screen::advice(status),
        State::Paused => screen::trouble(status, &[]),
        State::Complete if let Some(own) = &status.work => {
            let (tone, phrase) = work::phrase(own);
            vec![tone.line(format!("its work is {phrase}"))]
        }
        State::Queued | State::Running | State::Complete | State::Failed | State::Cancelled => Vec::new(),
    };
    out.report(format, status, |status| [vec![screen::headline(status, runner::now())], why].concat())
}

pub fn cancel(
    context: &Context,
    selection: &Selection,
    keep_children: bool,
    format: Format,
    out: &mut Output,
) -> Result<()> {
    let batch = selection.batch(context)?;
    let statuses = match &batch {
        Some(batch) => control::batch::cancel(context, batch, keep_children)?,
        None => control::cancel(context, &selection.runs(context)?, keep_children)?,
    };
    for status in statuses.iter().filter(|status| !status.state.has_ended()) {
        let when = if status.too_new { " once a newer cohort looks at it" } else { "" };
        out.say(format_args!("{} has not stopped yet; the request is on disk, and it will{when}", status.run_id));
    }
    if let Some(batch) = batch {
        return out.report(format, &statuses, |_| ui::batch::draw(&context.home.batch_progress(&batch)));
    }
    match &statuses[..] {
        [_, _, ..] if format.json => out.json(&statuses),
        all => all.iter().try_for_each(|status| acknowledge(status, format, out)),
    }
}

pub fn resume(
    context: &Context,
    selection: &Selection,
    options: &resume::Options,
    format: Format,
    out: &mut Output,
) -> Result<u8> {
    let runs = selection.runs(context)?;
    let resumed = match &runs[..] {
        _ if let Some(batch) = selection.batch(context)? => control::batch::resume(context, &batch, options)?,
        [only] => {
            let (status, notes) = resume::resume(context, only, options)?;
            out.warn(&notes);
            return acknowledge(&status, format, out).map(|()| 0);
        }
        several => resume::resume_each(context, several, options),
    };
    out.warn(&resumed.notes);
    resumed.refusals.iter().for_each(|refusal| out.say(refusal));
    if format.json {
        out.json(&resumed.statuses)?;
    } else {
        resumed.statuses.iter().try_for_each(|status| acknowledge(status, format, out))?;
    }
    Ok(if resumed.refusals.is_empty() { 0 } else { 2 })
}

pub fn pause(context: &Context, args: &One, out: &mut Output) -> Result<()> {
    let status = control::pause(context, &context.find(&args.id)?)?;
    if !status.state.is_at_rest() {
        out.say("it will pause once its running steps have finished");
    }
    acknowledge(&status, args.format, out)
}

pub fn pool(context: &Context, name: Option<&str>, limit: Option<u32>, format: Format, out: &mut Output) -> Result<()> {
    name.zip(limit).map_or(Ok(()), |(name, limit)| pools::set(context, name, limit))?;
    match &pools::show(context, name)?[..] {
        [only] if format.json && name.is_some() => out.json(only),
        all => out.report(format, &all, |all| tables::pools(all)),
    }
}
