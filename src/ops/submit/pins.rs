//! What the operations do about pins: keep copies of their programs, and remove those that no run needs.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use crate::model::fact::Request;
use crate::model::id::RunId;
use crate::model::pin::Runtime;
use crate::ops::Context;
use crate::runtime::kept::{self, Copies, Hold};
use crate::runtime::pin::Pinner;
use crate::store::{LoadError, RunDir, garbage};

/// Keeps the agent CLIs among `runtimes`, with a note for each that cannot be kept.
///
/// The caller has the hold until these pins are on disk.
pub fn keep<'a>(
    context: &Context,
    runtimes: impl IntoIterator<Item = (&'a String, &'a Runtime)>,
    notes: &mut Vec<String>,
) -> Option<Hold> {
    let (copies, mut hold) = (copies(context), None);
    for (name, runtime) in runtimes.into_iter().filter(|(_, runtime)| kept::is_wanted(runtime)) {
        let held = hold.take().map_or_else(|| copies.hold(), Ok);
        if let Err(error) = held.and_then(|held| copies.keep(hold.insert(held), &runtime.pin)) {
            notes.push(format!("no copy of {name} could be kept, so an update of it will pause the run: {error}"));
        }
    }
    hold
}

/// Why a new run in `cwd` could not use an earlier run's runtime, as a sentence.
pub fn loss(context: &Context, runtime: &Runtime, cwd: &Path) -> Option<String> {
    let (pinner, environ) = (Pinner { cache: context.home.cache() }, &context.environ);
    let change = pinner.change(runtime.pin.files()).filter(|_| copies(context).find(runtime, environ, cwd).is_none());
    change.or_else(|| pinner.switch(&runtime.pin, environ, cwd))
}

/// Removes the copies that no run needs but those that are `gone`, and counts them and their bytes.
///
/// Any stored run may need its copies, since even a complete one can be continued.
pub fn collect_garbage(context: &Context, gone: &BTreeSet<&RunId>, dry_run: bool) -> io::Result<(usize, u64)> {
    let copies = copies(context);
    let unneeded = || {
        let mut names = copies.names()?;
        for id in context.home.all_runs()?.iter().filter(|id| !gone.contains(id)) {
            if names.is_empty() {
                break;
            }
            match needed_by(&context.home.run(id)) {
                Ok(needed) => names.retain(|name| !needed.contains(name)),
                Err(LoadError::Corrupt(_)) => {}
                // There is no telling which it needs.
                Err(LoadError::TooNew(_) | LoadError::Io(_)) => names.clear(),
            }
        }
        Ok(names)
    };
    // Submits wait while copies are removed, so the first look is taken without the lock.
    let names = unneeded()?;
    let bytes = names.iter().map(|name| garbage::room(&copies.dir.join(name))).sum();
    let count =
        if dry_run || names.is_empty() && !copies.has_draft() { names.len() } else { copies.remove(unneeded)? };
    Ok((count, bytes))
}

fn needed_by(run: &RunDir) -> Result<Vec<String>, LoadError> {
    let engine = run.load()?;
    let mut names: Vec<String> = engine.runtimes().values().map(|runtime| kept::name(&runtime.pin)).collect();
    for request in run.requests_after(engine.requests())? {
        if let Request::Resume(resume) = request {
            names.extend(resume.pins.values().chain(resume.switch.as_ref().map(|to| &to.runtime.pin)).map(kept::name));
        }
    }
    Ok(names)
}

fn copies(context: &Context) -> Copies {
    Copies { dir: context.home.kept(), cache: context.home.cache() }
}
