//! Keeps a run's secrets off the branches that `pr` and `apply --branch` make.

use std::collections::BTreeSet;

use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::redactor::Redactor;
use crate::model::span;
use crate::model::work::LeftOut;
use crate::ops::Context;
use crate::store::RunDir;
use crate::worktree::{Git, leaks};

/// It knows the caller's secrets too, since a run of an earlier release has stored none.
pub fn redactor(context: &Context, run: &RunDir) -> Result<Redactor> {
    let engine = run.load()?;
    let secrets = engine.secrets().and(&context.secrets(&context.settings().unwrap_or_default()));
    Ok(context.home.redactor(engine.plan(), secrets, context.variable("HOME")))
}

/// Refuses `commits` if one adds a secret to a file that no person has approved. The work then has that concern.
pub fn refuse_leaks(context: &Context, run: &RunDir, git: &Git, redactor: &Redactor, commits: &[String]) -> Result<()> {
    let mut found = BTreeSet::new();
    for commit in commits {
        found.extend(leaks::new_between(git, &redactor.secrets, &format!("{commit}^"), commit)?);
    }
    if found.is_empty() {
        return Ok(());
    }
    let id = run.id();
    let work = run.work()?;
    let ends = span::ends(&run.load()?.complete_units());
    let Some(concern) = work.record.concern_of_leaks(id, &ends, found) else { return Ok(()) };
    let error = Error::new(format!("no branch was made, moved or pushed: {}", concern.text));
    if let Some(head) = work.head_run().filter(|head| head.id() != id) {
        return Err(error.hint(format!("its work has gone on in the run {}; take that", head.id())));
    }
    context
        .home
        .update_work(&work.id, |record| record.left_out = Some(LeftOut { ends, concern, task_change: None }))?;
    Err(error.hint(hint![
        Verb::Continue.on(id),
        " can have its agent take that out; if it is no secret, ",
        Verb::Approve.on(id),
        " lets it through"
    ]))
}
