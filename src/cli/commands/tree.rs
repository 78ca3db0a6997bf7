//! The commands for parents and children.

use crate::cli::args::{Fork, ForkContext, Format};
use crate::cli::output::Output;
use crate::cli::run::argument_text;
use crate::model::error::Result;
use crate::ops::Context;
use crate::ops::control::{self, family};
use crate::ops::query::status;
use crate::ops::submit::fork;
use crate::ui::tables;

pub fn fork(context: &Context, args: &Fork, out: &mut Output) -> Result<()> {
    let request = fork::Request {
        from: args.from.clone(),
        step: args.step.clone(),
        brief: args.context == ForkContext::Brief,
        wake: args.wake,
        instructions: args
            .instructions
            .iter()
            .map(|text| argument_text(context, text.clone(), "the instruction"))
            .collect::<Result<_>>()?,
        options: args.common.options(),
    };
    let forks = fork::fork(context, &request)?;
    forks.first().iter().for_each(|first| out.warn(&first.notes));
    if args.wake {
        out.say("The results will come as a message once every fork has ended. There is no need to wait for them.");
    }
    match args.format.json {
        true => out.json(&forks.iter().map(|fork| status::observed(&fork.run)).collect::<Vec<_>>()),
        false => forks.iter().try_for_each(|fork| out.text(format_args!("{}\n", fork.run.id()))),
    }
}

pub fn children(context: &Context, id: Option<&str>, format: Format, out: &mut Output) -> Result<()> {
    out.report(format, &family::children(context, &context.parent(id)?)?, |children| tables::children(children))
}

pub fn inbox(
    context: &Context,
    id: Option<&str>,
    message: Option<u32>,
    format: Format,
    out: &mut Output,
) -> Result<()> {
    let parent = context.parent(id)?;
    if let Some(number) = message {
        return out.text(family::message(context, &parent, number)?);
    }
    family::inbox(context, &parent, |batch, left| {
        match (format.json, batch) {
            (true, _) => out.json(&batch)?,
            (false, []) => {}
            (false, _) => out.text(tables::inbox(batch))?,
        }
        let more = format!("{left} more are waiting; `cohort inbox` again gives the next");
        match format.json {
            _ if left == 0 => {}
            true => out.say(more),
            false => out.text(format_args!("\n[{more}]\n"))?,
        }
        out.flush()
    })
}

pub fn give_result(context: &Context, text: String, failed: bool, out: &mut Output) -> Result<()> {
    match control::give_result(context, argument_text(context, text, "the result")?, failed)? {
        true => out.say("The result is recorded. Nothing more is needed, so stop here."),
        false => out.say("Nothing was recorded: a check or a set-up has no result, and passes by exiting 0."),
    }
    Ok(())
}
