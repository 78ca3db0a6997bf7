//! `cohort run`, `rerun`, `recheck`, `continue` and `land`. The foreground is a start and then a wait: there is no second engine.

use std::io;
use std::path::Path;
use std::time::Duration;
use std::{process, slice, thread};

use nix::sys::signal::{SigSet, Signal};

use super::args::{Continue, Foreground, Land, Recheck, Rerun, Run};
use super::batch;
use super::output::{Output, can_redraw, wants_colour};
use crate::model::batch::BatchRecord;
use crate::model::batch::EarlierWork;
use crate::model::error::{Error, Result};
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::model::units;
use crate::ops::Context;
use crate::ops::deliver::land;
use crate::ops::query::wait::{self, Until};
use crate::ops::query::{self, batch_wait, result, status, work_cache};
use crate::ops::submit::{self, DryRun, Submission, continuation, recheck, rerun};
use crate::store::RunDir;
use crate::ui::line::Line;
use crate::ui::progress::Progress;
use crate::ui::{backlog, plan, screen, tables};

const INTERRUPTED: i32 = 130;

pub fn run(context: &Context, args: &Run, out: &mut Output) -> Result<u8> {
    let spec = args.spec()?;
    let is_list = spec.tasks.is_backlog();
    let Foreground { quiet, format, .. } = args.foreground;
    if args.dry_run {
        let dry_run = submit::dry_run(context, spec)?;
        let DryRun { preview, summary } = &dry_run;
        out.warn(&preview.plan.notes);
        summary.iter().for_each(|summary| out.say(backlog::headline(summary)));
        out.report(format, &dry_run.outline(), |_| {
            let plan = plan::draw(&preview.plan, preview.file.as_deref());
            match summary {
                Some(summary) if summary.tasks.is_empty() => backlog::listing(summary),
                Some(summary) => [backlog::listing(summary), vec![Line::new()], plan].concat(),
                None => plan,
            }
        })?;
        return Ok(0);
    }
    if !is_list {
        let lands = spec.options.delivers();
        let submitted = submit::submit_one(context, spec)?;
        out.warn(&submitted.notes);
        if submitted.existing && !quiet {
            out.say("this key was submitted before, so nothing new was started");
        }
        if lands && args.foreground.waits() {
            return watch_until_landed(context, &submitted.run, &args.foreground, out);
        }
        return hand_over(context, &submitted.run, &args.foreground, out);
    }
    let Submission { runs: submitted, summary, earlier } = submit::submit(context, spec)?;
    if let Some(summary) = summary.filter(|_| !quiet) {
        out.say(backlog::headline(&summary));
        backlog::surprises(&summary).iter().for_each(|line| out.say(line));
    }
    submitted.iter().for_each(|one| out.warn(&one.notes));
    let existing = submitted.iter().filter(|one| one.existing).count();
    if existing > 0 && !quiet {
        let tasks = units::count(submitted.len() as u64, "task");
        out.say(format_args!("{existing} of the {tasks} had been submitted under this key before"));
    }
    let runs: Vec<RunDir> = submitted.into_iter().map(|one| one.run).collect();
    hand_over_batch(context, &runs, &earlier, &args.foreground, out)
}

/// A wait is for the work of `runs`, and for the `earlier` work that the backlog's open tasks had already.
pub fn hand_over_batch(
    context: &Context,
    runs: &[RunDir],
    earlier: &EarlierWork,
    args: &Foreground,
    out: &mut Output,
) -> Result<u8> {
    let awaited = if args.waits() { query::batch::of_submit(&context.home, runs, earlier)? } else { None };
    let code = match awaited {
        Some(awaited) => {
            print_ids(runs, args, out)?;
            batch::watch(context, &awaited, args, out)?
        }
        None => hand_over_all(runs, &Foreground { wait: false, detach_after: None, ..*args }, out)?,
    };
    Ok(if code == 0 && args.waits() && earlier.has_stuck_task { State::Paused.exit_code() } else { code })
}

fn print_ids(runs: &[RunDir], args: &Foreground, out: &mut Output) -> Result<()> {
    if !args.format.json {
        runs.iter().try_for_each(|run| out.text(format_args!("{}\n", run.id())))?;
    }
    out.flush()
}

pub fn hand_over_all(runs: &[RunDir], args: &Foreground, out: &mut Output) -> Result<u8> {
    let Foreground { detach_after, quiet, format, .. } = *args;
    print_ids(runs, args, out)?;
    if !args.waits() {
        let statuses = || runs.iter().map(status::observed).collect::<Vec<_>>();
        return if format.json { out.json(&statuses()).map(|()| 0) } else { Ok(0) };
    }
    let waited = wait::wait(runs, Until::All, detach_after.map(Duration::from_millis), |_| {})?;
    let code =
        waited.iter().map(|(status, settled)| if *settled { status.state } else { State::Running }.exit_code()).max();
    let statuses: Vec<Status> = waited.into_iter().map(|(status, _)| status).collect();
    if format.json {
        out.json(&runs.iter().zip(&statuses).map(|(run, status)| result::of(run, status)).collect::<Vec<_>>())?;
    } else if !quiet {
        out.say_lines(&tables::runs(&statuses, runner::now()));
    }
    Ok(code.unwrap_or(0))
}

pub fn land(context: &Context, runs: &[RunDir], args: &Land, out: &mut Output) -> Result<u8> {
    let submitted = match &args.batch {
        Some(id) => land::batch::land(context, &query::batch::find(context, id)?, &args.options())?,
        None => land::land(context, runs, &args.options())?,
    };
    out.warn(&submitted.notes);
    hand_over(context, &submitted.run, &args.foreground, out)
}

pub fn rerun(context: &Context, args: &Rerun, out: &mut Output) -> Result<u8> {
    let request = rerun::Request {
        from: args.from.clone(),
        reuse: args.reuse,
        chain: args.chain.clone(),
        inputs: args.inputs.values(),
    };
    let prepared = rerun::prepare(context, &context.find(&args.id)?, &request)?;
    out.warn(&prepared.notes);
    out.warn(prepared.warnings());
    if args.dry_run {
        out.report(args.foreground.format, &prepared.fates()?, |fates| tables::fates(fates))?;
        out.flush()?;
        return prepared.refusal.map_or(Ok(0), Err);
    }
    let (submitted, fates) = prepared.submit(context)?;
    if !args.foreground.quiet {
        out.say(tables::reuse_summary(&fates));
    }
    hand_over(context, &submitted.run, &args.foreground, out)
}

pub fn recheck(context: &Context, args: &Recheck, out: &mut Output) -> Result<u8> {
    let request = recheck::Request { verify: args.verify.clone(), worktree_setup: args.worktree_setup.clone() };
    let batch = args.selection.batch(context)?;
    let named = match &batch {
        Some(batch) => query::batch::heads(context, batch),
        None => args.selection.runs(context)?,
    };
    let done = recheck::recheck_each(context, &named, &request)?;
    done.submitted.iter().for_each(|one| out.warn(&one.notes));
    done.refusals.iter().for_each(|refusal| out.say(refusal));
    let runs: Vec<RunDir> = done.submitted.into_iter().map(|one| one.run).collect();
    let is_delivered =
        |batch: &BatchRecord| batch.landing.is_some() || context.home.batch_progress(batch).has_followers;
    if let Some(batch) = batch.filter(|batch| args.foreground.waits() && is_delivered(batch)) {
        print_ids(&runs, &args.foreground, out)?;
        return batch::watch(context, &batch, &args.foreground, out);
    }
    let code = match (&runs[..], args.selection.ids.len()) {
        ([only], 1) => hand_over(context, only, &args.foreground, out)?,
        _ => hand_over_all(&runs, &args.foreground, out)?,
    };
    // A batch has work that a recheck is not for, and nobody has named that.
    Ok(if done.refusals.is_empty() || args.selection.batch.is_some() { code } else { 2 })
}

pub fn continue_run(context: &Context, args: &Continue, out: &mut Output) -> Result<u8> {
    let (step, model, label) = (args.step.clone(), args.model.clone(), args.label.clone());
    let options = continuation::Options { step, model, label, budget: args.caps.budget() };
    let text = message_text(context, args.text.clone(), "the message")?;
    let submitted = continuation::continue_run(context, &context.find(&args.id)?, text, &options)?;
    out.warn(&submitted.notes);
    hand_over(context, &submitted.run, &args.foreground, out)
}

pub fn hand_over(context: &Context, run: &RunDir, args: &Foreground, out: &mut Output) -> Result<u8> {
    if args.waits() {
        return watch(context, run, args, out);
    }
    announce(run, args, out).map(|()| 0)
}

fn announce(run: &RunDir, args: &Foreground, out: &mut Output) -> Result<()> {
    if args.format.json { out.json(&status::observed(run)) } else { out.text(format_args!("{}\n", run.id())) }
}

fn watch(context: &Context, run: &RunDir, args: &Foreground, out: &mut Output) -> Result<u8> {
    detach_on_interrupt(run.id().to_string())?;
    if !args.quiet {
        out.say(format_args!("run {}", run.id()));
    }
    let mut progress = (!args.quiet).then(|| Progress::new(can_redraw(&io::stderr()), wants_colour(&io::stderr())));
    let show = |status: &Status| progress.iter_mut().for_each(|progress| progress.show(status));
    let waited = wait::wait(slice::from_ref(run), Until::All, args.detach_after.map(Duration::from_millis), show)?;
    let Some((status, true)) = waited.into_iter().next() else {
        if !args.quiet {
            out.say(format_args!("it is still going; `cohort wait {}` waits for it", run.id()));
        }
        return announce(run, args, out).map(|()| State::Running.exit_code());
    };
    let printed = match args.format.json {
        true => out.json(&result::of(run, &status)),
        false => result::write_output(run, &status, &mut out.stdout).map_err(Error::from).and_then(|()| out.flush()),
    };
    explain(context, run, &status, out);
    printed.or_else(|error| if error.is_closed_pipe() { Ok(()) } else { Err(error) }).map(|()| status.state.exit_code())
}

/// As [`watch`], for a single task with `--land`. What it prints is of the run that has the work by then.
fn watch_until_landed(context: &Context, run: &RunDir, args: &Foreground, out: &mut Output) -> Result<u8> {
    detach_on_interrupt(format!("--batch {}", run.id()))?;
    if !args.quiet {
        out.say(format_args!("run {}", run.id()));
    }
    let mut progress = (!args.quiet).then(|| Progress::new(can_redraw(&io::stderr()), wants_colour(&io::stderr())));
    let show = || {
        if let Some((progress, status)) = progress.as_mut().zip(run.status()) {
            progress.show(&status);
        }
    };
    let timeout = args.detach_after.map(Duration::from_millis);
    let waited = batch_wait::wait(context, &query::batch::of_run(run)?, timeout, show)?;
    if !args.quiet {
        batch::say(&waited, out);
    }
    if !waited.is_finished {
        announce(run, args, out)?;
    } else if args.format.json {
        out.json(&batch::results(context, &waited.progress).first())?;
    } else if let Some(head) = waited.progress.tasks.first().and_then(|task| task.head.as_ref()) {
        let head = context.home.run(head);
        let status = status::observed(&head);
        result::write_output(&head, &status, &mut out.stdout)?;
        out.flush()?;
        explain(context, &head, &status, out);
    }
    Ok(waited.exit_code())
}

/// Says on stderr why a run did not complete, or why its work needs review, and what to do about it.
pub fn explain(context: &Context, run: &RunDir, status: &Status, out: &Output) {
    screen::left_out(status).iter().for_each(|note| out.say(note));
    // Working out the state of the work takes time, and only work in a worktree can need review.
    if status.state == State::Complete && run.plan().is_ok_and(|plan| !plan.workflow.has_trees()) {
        return;
    }
    let with_work = work_cache::with_work(context, status.clone());
    let causes = match status.state {
        State::Complete => screen::why_review(&with_work),
        _ => screen::trouble(status, &status::complaints(run, &screen::failures(status))),
    };
    if status.state != State::Complete || !causes.is_empty() {
        out.say_lines(&[vec![Line::new()], causes, screen::advice(&with_work)].concat());
    }
}

/// `id` names the run to `wait` and `cancel`.
fn detach_on_interrupt(id: String) -> io::Result<()> {
    let interrupt = SigSet::from(Signal::SIGINT);
    interrupt.thread_block()?;
    let farewell = move || {
        if interrupt.wait().is_ok() {
            Output::new().say(format_args!(
                "\ndetached; the run goes on. `cohort wait {id}` waits for it, and `cohort cancel {id}` ends it"
            ));
            process::exit(INTERRUPTED);
        }
    };
    thread::Builder::new().spawn(farewell).map(drop)
}

/// An argument's text, which is stdin's if it is `-`.
pub fn argument_text(context: &Context, argument: String, what: &str) -> Result<String> {
    if argument == "-" { context.read_text(Path::new("-"), what) } else { Ok(argument) }
}

/// As [`argument_text`], for what is said to or by a step.
pub fn message_text(context: &Context, argument: String, what: &str) -> Result<String> {
    if argument == "-" { context.read_message(what) } else { Ok(argument) }
}
