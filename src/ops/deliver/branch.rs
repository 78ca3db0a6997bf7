//! A run's work as commits: for a branch of its own, or under a run that is stacked on it.

use std::io;
use std::path::PathBuf;

use runner::crash;

use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::plan::{Plan, Worktrees};
use crate::model::{account, text};
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::query::result;
use crate::store::RunDir;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{self, Git, Repository};

pub fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

/// The commit that `--base` names: a ref's, or else the tip that a run's branch would have, and then that run.
pub fn base(context: &Context, worktrees: &Worktrees, name: &str) -> Result<(String, Option<RunId>)> {
    let git = Git::new(&context.environ, &worktrees.checkout);
    if let Some(commit) = git.resolve(&format!("{name}^{{commit}}"))?.filter(|_| !name.starts_with('-')) {
        return Ok((commit, None));
    }
    let run = context.try_find(name).ok().flatten().ok_or_else(|| {
        Error::new(format!("--base {name} names no commit and no run")).hint(hint![
            "`git branch` and ",
            Verb::List,
            " show them"
        ])
    })?;
    let (id, state) = (run.id(), result::current(&run).state);
    if !state.has_ended() {
        return Err(Error::new(format!("the run {id} is {state}, so its work is not settled"))
            .hint(hint![Verb::Wait.on(id), " first"]));
    }
    let (plan, changes) = (run.plan()?, changes::select(&run, &[])?);
    if changes.git(context).dir() != worktrees.git_dir {
        return Err(Error::new(format!("the run {id} is of another repository, {}", plan.workflow.cwd.display())));
    }
    match commit(context, &run, &plan, &changes, &message(context, &run, &plan, None))? {
        (line, None) => sync(context, &changes.git(context)).map(|()| (line.tip, Some(id.clone()))),
        (_, Some(Entangled(files))) => Err(Error::new(format!(
            "the work of the run {id} needs changes to {} that are not its own",
            text::paths(&files)
        ))
        .hint(hint![Verb::Apply.on(id), ", and submit without ", SpecOption::Base])),
    }
}

pub fn commit<'a>(
    context: &'a Context,
    run: &RunDir,
    plan: &'a Plan,
    changes: &Changes,
    message: &str,
) -> Result<(Line<'a>, Option<Entangled>)> {
    let nothing = || {
        Error::new(format!("the run {} has no changes to commit", run.id()))
            .hint("only complete steps count, unless --step names others")
    };
    let base = &plan.worktrees.as_ref().ok_or_else(nothing)?.base;
    let mut line = Line::begin(changes.git_in_checkout(context), plan.recorded_as(), base)?;
    for span in changes.units.iter().flat_map(|unit| &unit.spans) {
        let added = crash::around("branch.commit", || line.add(span, message)).map_err(uncommittable)?;
        if let Err(entangled) = added {
            return Ok((line, Some(entangled)));
        }
    }
    if line.tip == line.start { Err(nothing()) } else { Ok((line, None)) }
}

pub fn uncommittable(error: io::Error) -> Error {
    let error = Error::from(error).within("its commits could not be made");
    if error.is_interruption() || error.hint.is_some() {
        return error;
    }
    error.hint("`git commit` needs a name, an address and any key that it signs with")
}

/// `given` is what a person has written for it.
pub fn message(context: &Context, run: &RunDir, plan: &Plan, given: Option<&str>) -> String {
    if let Some(given) = given {
        return account::with_trailer(given, run.id());
    }
    let secrets = context.secrets(&context.settings().unwrap_or_default());
    account::commit_message(plan, run.answer(plan).as_deref(), &secrets)
}

pub fn sync(context: &Context, git: &Git) -> Result<()> {
    let scratch = tempfile::tempdir_in(context.home.cache())?;
    Ok(Repository { git: git.clone(), syncs_in: Some(scratch.path()) }.sync(worktree::recently())?)
}
