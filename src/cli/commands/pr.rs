//! `cohort pr`.

use super::work;
use crate::cli::args::Pr;
use crate::cli::output::Output;
use crate::cli::run;
use crate::model::error::Result;
use crate::model::text;
use crate::ops::Context;
use crate::ops::deliver::{follow, pull_request};
use crate::store::RunDir;

/// With several runs, one that is refused does not hold the others up, and the exit code is then 1.
pub fn pr(context: &Context, args: &Pr, out: &mut Output) -> Result<u8> {
    let options = pull_request::Options {
        draft: args.draft,
        branch: args.branch.clone(),
        onto: args.onto.clone(),
        landing: work::landing(&args.commits, args.retries.unwrap_or(0)),
        ..Default::default()
    };
    let named = match args.selection.batch(context)? {
        Some(batch) => {
            let (runs, notes) = pull_request::batch::choose(context, &batch, args.follow)?;
            notes.iter().for_each(|note| out.say(note));
            runs
        }
        None => args.selection.runs(context)?,
    };
    let runs = pull_request::in_order(&named, &options)?;
    let is_single = args.selection.ids.len() == 1;
    if args.follow {
        let options = args.follow_options();
        let started = each(&runs, is_single, out, |run, out| {
            follow::start(context, run, &options).inspect(|submitted| out.warn(&submitted.notes)).map(|it| it.run)
        })?;
        let code = match &started[..] {
            [only] if is_single => run::hand_over(context, only, &args.foreground(), out)?,
            _ => run::hand_over_all(&started, &args.foreground(), out)?,
        };
        return Ok(code.max(u8::from(started.len() < runs.len())));
    }
    let opened = each(&runs, is_single, out, |run, out| {
        let request = pull_request::open(context, run, &options)?;
        out.warn(&request.warnings);
        if !args.format.json {
            out.say(text::printable(&what_was_done(&request)));
            out.text(format_args!("{}\n", text::printable(&request.url)))?;
            out.flush()?;
        }
        Ok(request)
    })?;
    match &opened[..] {
        _ if !args.format.json => {}
        [only] if is_single => out.json(only)?,
        _ => out.json(&opened)?,
    }
    Ok(u8::from(opened.len() < runs.len()))
}

/// What has come of each of the `runs` that was not refused.
fn each<T>(
    runs: &[RunDir],
    is_single: bool,
    out: &mut Output,
    mut propose: impl FnMut(&RunDir, &mut Output) -> Result<T>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    for run in runs {
        match propose(run, out) {
            Ok(done) => all.push(done),
            Err(error) if is_single => return Err(error),
            Err(error) => out.error(&error.within(format!("{} was not proposed", run.id()))),
        }
    }
    Ok(all)
}

fn what_was_done(
    pull_request::PullRequest { branch, remote, base, updated, merged, .. }: &pull_request::PullRequest,
) -> String {
    let base = base.as_deref().unwrap_or("the default branch");
    match (merged, updated) {
        (true, _) => format!("its pull request has been merged into {base}"),
        (false, true) => format!("pushed {branch} to {remote}, and updated its pull request into {base}"),
        (false, false) => format!("pushed {branch} to {remote}, and opened its pull request into {base}"),
    }
}
