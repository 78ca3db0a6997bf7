//! The commands that change what runs do.

use crate::cli::args::{Format, One, Steps};
use crate::cli::output::Output;
use crate::model::error::Result;
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::model::{text, units};
use crate::ops::changes::{self, Application, Changes, Outcome, Report};
use crate::ops::{Context, branch, control, pools};
use crate::store::RunDir;
use crate::ui::{screen, tables};

/// Shows where a request has left a run.
pub fn acknowledge(status: &Status, format: Format, out: &mut Output) -> Result<()> {
    let why = match status.state {
        _ if status.stale => screen::advice(status),
        State::Paused => screen::trouble(status, &[]),
        State::Queued | State::Running | State::Complete | State::Failed | State::Cancelled => Vec::new(),
    };
    out.report(format, status, |status| [vec![screen::headline(status, runner::now())], why].concat())
}

pub fn cancel(context: &Context, runs: &[RunDir], keep_children: bool, format: Format, out: &mut Output) -> Result<()> {
    let statuses = control::cancel(context, runs, keep_children)?;
    for status in statuses.iter().filter(|status| !status.state.has_ended()) {
        let when = if status.too_new { " once a newer cohort looks at it" } else { "" };
        out.say(format_args!("{} has not stopped yet; the request is on disk, and it will{when}", status.run_id));
    }
    match &statuses[..] {
        [_, _, ..] if format.json => out.json(&statuses),
        all => all.iter().try_for_each(|status| acknowledge(status, format, out)),
    }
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

pub fn apply(context: &Context, args: &Steps, out: &mut Output) -> Result<u8> {
    let changes = changes::select(&context.find(&args.id)?, &args.step)?;
    let Report { notes, applications, error } = changes.apply(context)?;
    notes.iter().for_each(|note| out.say(note));
    if error.is_none() || !applications.is_empty() {
        out.report(args.format, &applications, |all| tables::applications(all))?;
        out.flush()?;
    }
    error.map_or(Ok(()), Err)?;
    mention_the_rest(&changes, out);
    let conflict = applications.iter().find(|one| one.outcome == Outcome::Conflict);
    if let Some(Application { steps, submodules, .. }) = conflict {
        let step = if let [only] = &steps[..] { format!(" --step {only}") } else { String::new() };
        let diff = format!("cohort diff {}{step}", args.id);
        match submodules {
            true => out.say(format_args!("bring each submodule to the commit that `{diff}` names, then apply again")),
            false => out.say(format_args!("to settle it by hand: git add --all && {diff} | git apply --3way")),
        }
    }
    // If the only copy of the work is a kept tree, nothing of it is in the checkout.
    Ok((conflict.is_some() || applications.is_empty() && !changes.kept.is_empty()).into())
}

pub fn branch(context: &Context, args: &Steps, name: Option<&str>, out: &mut Output) -> Result<u8> {
    let run = context.find(&args.id)?;
    let changes = changes::select(&run, &args.step)?;
    let made = branch::make(context, &run, &changes, name)?;
    let listed = |files: &[String]| text::paths(&files.iter().map(Into::into).collect::<Vec<_>>());
    if args.format.json {
        out.json(&made)?;
    } else if made.outcome != Outcome::Conflict {
        out.text(format_args!("{}\n", made.branch))?;
    }
    out.flush()?;
    if made.outcome == Outcome::Conflict {
        let is_users = made.files.iter().all(|file| made.left_out.contains(file));
        let cause = if is_users { "depends on your uncommitted" } else { "conflicts with other" };
        out.say(format_args!("no branch was made: the work {cause} changes to {}", listed(&made.files)));
        out.say(format_args!("`cohort apply {}` brings it into your files, and --step takes a part of it", args.id));
        return Ok(1);
    }
    let is_old = if made.outcome == Outcome::AlreadyApplied { "already has" } else { "has" };
    out.say(format_args!("{} {is_old} {}", made.branch, units::count(made.commits.len() as u64, "commit")));
    if !made.left_out.is_empty() {
        out.say(format_args!(
            "the run saw your uncommitted changes to {}, and the branch lacks them",
            listed(&made.left_out)
        ));
    }
    mention_the_rest(&changes, out);
    Ok(0)
}

pub fn mention_the_rest(changes: &Changes, out: &Output) {
    if changes.units.is_empty() {
        out.say("there are no saved changes to take");
    }
    for tree in &changes.kept {
        out.say(format_args!("the worktree {} was kept, and may hold more", tree.display()));
    }
    if !changes.passed_over.is_empty() {
        let steps: Vec<String> = changes.passed_over.iter().take(20).map(ToString::to_string).collect();
        out.say(format_args!(
            "left out, as they did not complete: the changes of step {}; --step takes them",
            steps.join(", ")
        ));
    }
}
