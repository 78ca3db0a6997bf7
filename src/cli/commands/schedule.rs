//! `cohort schedule`.

use std::slice;

use clap::Parser;

use crate::cli::args::{Cli, Command, Format, Schedule};
use crate::cli::output::Output;
use crate::cli::run;
use crate::model::error::{Error, Result};
use crate::model::hint::Hint;
use crate::model::spec::{RunSpec, Tasks};
use crate::ops::Context;
use crate::ops::schedule::{self, Listing, Order, Started};
use crate::ui::{backlog, schedules};

const SECOND_DASHES: &str =
    "after `--` comes what would follow `cohort run`, so a command needs a second: -- -- make test";

pub fn execute(context: &Context, command: Schedule, out: &mut Output) -> Result<u8> {
    match command {
        Schedule::Add(args) => {
            let (added, notes) =
                schedule::add(context, &args.name, &args.cron, &args.env, order(args.args)?).map_err(|error| {
                    let is_command = matches!(error.hint, Some(Hint::AsCommand(_) | Hint::InShell(_)));
                    if is_command { error.hint(SECOND_DASHES) } else { error }
                })?;
            out.warn(&notes);
            show(&added, args.format, out)
        }
        Schedule::List(format) => {
            let all = schedule::list(context)?;
            if all.is_empty() && !format.json {
                out.say("There is no schedule. `cohort schedule add` makes one.");
                return Ok(0);
            }
            if all.iter().any(|one| one.next.is_some()) && !format.json {
                out.warn(schedule::unattended(context).as_slice());
            }
            out.report(format, &all, |all| schedules::draw(all, runner::now()))
        }
        Schedule::Rm(one) => {
            schedule::remove(context, &one.name)?;
            match one.format.json {
                true => out.json(&serde_json::json!({"name": one.name, "removed": true})),
                false => out.text(format_args!("removed {}\n", one.name)),
            }
        }
        Schedule::Pause(one) => show(&schedule::set_paused(context, &one.name, true)?, one.format, out),
        Schedule::Resume(one) => show(&schedule::set_paused(context, &one.name, false)?, one.format, out),
        Schedule::Run { name, foreground } => {
            let Started { runs, summary, earlier } = schedule::run(context, &name)?;
            if let Some(summary) = summary
                && !foreground.quiet
            {
                out.say(backlog::headline(&summary));
                backlog::surprises(&summary).iter().for_each(|line| out.say(line));
            }
            return match &runs.iter().map(|id| context.home.run(id)).collect::<Vec<_>>()[..] {
                [only] if only.plan_as_submitted()?.work.batch.is_none() => {
                    run::hand_over(context, only, &foreground, out)
                }
                all => run::hand_over_batch(context, all, &earlier, &foreground, out),
            };
        }
    }
    .map(|()| 0)
}

fn show(one: &Listing, format: Format, out: &mut Output) -> Result<()> {
    out.report(format, one, |one| schedules::draw(slice::from_ref(one), runner::now()))
}

fn order(args: Vec<String>) -> Result<Order> {
    let parsed =
        Cli::try_parse_from(["cohort", "run"].into_iter().chain(args.iter().map(String::as_str))).map_err(|error| {
            Error::new(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
                .hint(SECOND_DASHES)
        })?;
    let Command::Run(run) = parsed.command else { return Err(Error::new(SECOND_DASHES)) };
    let RunSpec { target, tasks, options, .. } = run.spec()?;
    let unfit = [
        (run.foreground.wait || run.foreground.detach_after.is_some(), "wait for its run"),
        (run.foreground.format.json || run.dry_run, "print anything, as --json and --dry-run do"),
        (matches!(&tasks, Tasks::File(file) | Tasks::Each(file) if file.as_os_str() == "-"), "read stdin"),
        (options.key.is_some() && !tasks.is_backlog(), "have --key without --each, since only the first one would run"),
        (!options.after.is_empty(), "have --after, which names one run"),
    ];
    match unfit.into_iter().find(|(is_asked, _)| *is_asked) {
        Some((_, what)) => Err(Error::new(format!("a firing cannot {what}"))),
        None => Ok(Order { args, target, tasks, options }),
    }
}
