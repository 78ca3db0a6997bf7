//! The commands that show and take what runs did in their worktrees.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::{SigSet, Signal};
use serde_json::json;

use crate::cli::args::{Commits, Format, Steps};
use crate::cli::output::{Output, wants_colour};
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::span::Unit;
use crate::model::{text, units};
use crate::ops::Context;
use crate::ops::control::dismiss;
use crate::ops::deliver::changes::{self, Application, Changes, Display, Outcome, Report};
use crate::ops::deliver::land::prepared;
use crate::ops::deliver::{new_branch, pull_request};
use crate::store::RunDir;
use crate::ui::{patch, tables};

pub fn diff(context: &Context, args: &Steps, stat: bool, live: bool, out: &mut Output) -> Result<()> {
    let run = context.find(&args.id)?;
    if let Some(head) = run.work()?.head_run().filter(|head| head.id() != run.id()) {
        out.warn(&[format!(
            "its work has gone on in the run {}, and that is what would be approved or land",
            head.id()
        )]);
    }
    let changes = if live { changes::live(context, &run, &args.step)? } else { changes::select(&run, &args.step)? };
    if args.format.json {
        let entry = |unit: &Unit| match stat {
            true => Ok(json!({"steps": unit.steps, "files": changes.stat(context, unit)?})),
            false => Ok(json!({"steps": unit.steps, "patch": changes.patch_text(context, unit, u64::MAX)?})),
        };
        return out.json(&changes.units.iter().map(entry).collect::<Result<Vec<_>>>()?);
    }
    if !stat && io::stdout().is_terminal() && !changes.units.is_empty() {
        page(context, &changes, out)?;
    } else {
        for unit in &changes.units {
            // `git apply` passes over a line like this.
            out.text(format_args!("# step {}\n", unit.name()))?;
            match stat {
                true => out.lines(&tables::stat(&changes.stat(context, unit)?))?,
                false => io::copy(&mut changes.patch(context, unit)?, &mut out.stdout).map(drop)?,
            }
        }
    }
    out.flush()?;
    mention_the_rest(&changes, out);
    if !live && run.status().is_some_and(|status| !status.state.is_at_rest()) {
        out.say("the run is still at work; --live shows what it has done so far");
    }
    Ok(())
}

fn page(context: &Context, changes: &Changes, out: &mut Output) -> Result<()> {
    let Display { colour, pager } = changes.display(context);
    let colour = colour && wants_colour(&io::stdout());
    let write = |to: &mut dyn Write| -> Result<()> {
        for unit in &changes.units {
            let (heading, mut reader) = (format!("# step {}", unit.name()).into_bytes(), patch::Reader::default());
            for line in [Ok(heading)].into_iter().chain(BufReader::new(changes.diff(context, unit)?).split(b'\n')) {
                let line = String::from_utf8_lossy(&line?).into_owned();
                let tone = reader.tone(&line);
                // The files' own escape codes are shown, and not obeyed or dropped.
                let line = text::printable(&line.replace('\x1b', "␛"));
                writeln!(to, "{}", if colour { tone.paint(&line) } else { line })?;
            }
        }
        Ok(to.flush()?)
    };
    let Some(pager) = pager else { return write(&mut out.stdout) };
    let mut command = Command::new("/bin/sh");
    let usual = [("LESS", "FRX"), ("LV", "-c")].into_iter().filter(|(name, _)| context.variable(name).is_none());
    let mut child = command.args(["-c", &pager]).envs(usual).stdin(Stdio::piped()).spawn()?;
    // Ctrl-C is for the pager, which must not be left behind on the terminal.
    SigSet::from(Signal::SIGINT).thread_block().map_err(io::Error::from)?;
    let written = child.stdin.take().map_or(Ok(()), |stdin| write(&mut io::BufWriter::new(stdin)));
    const NOT_FOUND: i32 = 127;
    if child.wait()?.code() == Some(NOT_FOUND) { write(&mut out.stdout) } else { written }
}

/// For the landing that `pr` and `apply --branch` wait for.
pub fn landing(commits: &Commits, retries: u32) -> prepared::Options<'static> {
    fn tell(landing: &RunId) {
        Output::new().say(format_args!("checking its commits in the run {landing}"));
    }
    prepared::Options { commits: commits.options(), retries, on_start: Some(&tell) }
}

pub fn pull_request(
    context: &Context,
    run: &RunDir,
    options: &pull_request::Options,
    format: Format,
    out: &mut Output,
) -> Result<()> {
    let opened = pull_request::open(context, run, options)?;
    out.warn(&opened.warnings);
    if format.json {
        return out.json(&opened);
    }
    out.say(format_args!(
        "pushed {} to {}, and {} its pull request",
        opened.branch,
        opened.remote,
        if opened.updated { "updated" } else { "opened" }
    ));
    out.text(format_args!("{}\n", text::printable(&opened.url)))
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

pub fn branch(
    context: &Context,
    args: &Steps,
    name: Option<&str>,
    options: &prepared::Options,
    out: &mut Output,
) -> Result<u8> {
    let run = context.find(&args.id)?;
    let changes = changes::select(&run, &args.step)?;
    let made = new_branch::make(context, &run, &changes, name, options)?;
    made.notes.iter().for_each(|note| out.say(note));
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

fn mention_the_rest(changes: &Changes, out: &Output) {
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

pub fn dismiss(context: &Context, runs: &[RunDir], why: Option<&str>, format: Format, out: &mut Output) -> Result<()> {
    out.report(format, &dismiss::dismiss(context, runs, why)?, |all| tables::dismissals(all))
}

pub fn restore(context: &Context, runs: &[RunDir], format: Format, out: &mut Output) -> Result<()> {
    out.report(format, &dismiss::restore(context, runs)?, |all| tables::dismissals(all))
}
