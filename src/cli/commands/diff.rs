//! `cohort diff`.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::{SigSet, Signal};
use serde_json::json;

use super::work::mention_the_rest;
use crate::cli::args::Diff;
use crate::cli::output::{Output, wants_colour};
use crate::model::error::{Error, Result};
use crate::model::span::Unit;
use crate::model::text;
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes, Display};
use crate::ops::deliver::comparison;
use crate::store::RunDir;
use crate::ui::{patch, tables};

pub fn diff(context: &Context, args: &Diff, out: &mut Output) -> Result<()> {
    let changes = match &args.other {
        Some(other) => {
            let old = comparison::named(context, &args.id)?;
            let (changes, notes) = comparison::compare(context, &old, comparison::named(context, other)?)?;
            out.warn(&notes);
            changes
        }
        None => of_one(context, args, out)?,
    };
    if args.format.json {
        let entry = |unit: &Unit| match args.stat {
            true => Ok(json!({"steps": unit.steps, "files": changes.stat(context, unit)?})),
            false => Ok(json!({"steps": unit.steps, "patch": changes.patch_text(context, unit, u64::MAX)?})),
        };
        return out.json(&changes.units.iter().map(entry).collect::<Result<Vec<_>>>()?);
    }
    if !args.stat && io::stdout().is_terminal() && !changes.units.is_empty() {
        page(context, &changes, out)?;
    } else {
        for unit in &changes.units {
            heading(unit).map_or(Ok(()), |heading| out.text(heading + "\n"))?;
            match args.stat {
                true => out.lines(&tables::stat(&changes.stat(context, unit)?))?,
                false => io::copy(&mut changes.patch(context, unit)?, &mut out.stdout).map(drop)?,
            }
        }
    }
    out.flush()?;
    mention_the_rest(&changes, out);
    if !args.live && changes.run.status().is_some_and(|status| !status.state.is_at_rest()) {
        out.say("the run is still at work; --live shows what it has done so far");
    }
    Ok(())
}

fn of_one(context: &Context, args: &Diff, out: &mut Output) -> Result<Changes> {
    let (run, step) = comparison::find(context, &args.id)?;
    let work = run.work()?;
    let is_later = |head: &RunDir| work.record.position(head.id()) > work.record.position(run.id());
    let head = work.head_run().filter(|head| head.id() != run.id());
    if args.last_turn {
        if step.is_some() {
            return Err(Error::new("a step's changes are those of one turn already").hint("leave out --last-turn"));
        }
        let later = head.filter(is_later);
        out.warn(
            later
                .as_ref()
                .map(|head| format!("this is the last turn of its work, in the run {}", head.id()))
                .as_slice(),
        );
        let shown = later.unwrap_or(run);
        return changes::last_turn(&shown, &shown.load()?);
    }
    let gone_on = |head| format!("its work has gone on in the run {head}, and that is what would be approved or land");
    out.warn(head.map(|head| gone_on(head.id().clone())).as_slice());
    let steps: Vec<String> = args.step.iter().cloned().chain(step).collect();
    if args.live { changes::live(context, &run, &steps) } else { changes::select(&run, &steps) }
}

/// `git apply` passes over a line like this. A comparison has none.
fn heading(unit: &Unit) -> Option<String> {
    (!unit.steps.is_empty()).then(|| format!("# step {}", unit.name()))
}

/// Shows the changes as git would on a terminal.
pub fn page(context: &Context, changes: &Changes, out: &mut Output) -> Result<()> {
    let Display { colour, pager } = changes.display(context);
    let colour = colour && wants_colour(&io::stdout());
    let write = |to: &mut dyn Write| -> Result<()> {
        for unit in &changes.units {
            let mut reader = patch::Reader::default();
            for line in heading(unit)
                .map(|heading| Ok(heading.into_bytes()))
                .into_iter()
                .chain(BufReader::new(changes.diff(context, unit)?).split(b'\n'))
            {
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
