//! A run's work as commits: on a branch of its own, or under a run that is stacked on it.

use std::io;
use std::path::PathBuf;

use runner::crash;
use serde::Serialize;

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

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    pub branch: String,
    pub outcome: changes::Outcome,
    /// Oldest first.
    pub commits: Vec<Commit>,
    /// With a conflict: those in which the work needs a change that is not its own.
    pub files: Vec<String>,
    /// The files that were uncommitted at the submit.
    pub left_out: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

pub fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

/// `apply --branch`.
pub fn make(context: &Context, run: &RunDir, changes: &Changes, name: Option<&str>) -> Result<Branch> {
    let branch = create(context, run, changes, name)?;
    if branch.outcome != changes::Outcome::Conflict {
        crash::around("branch.mark", || changes.mark_applied())?;
    }
    Ok(branch)
}

/// Makes the branch `name`, or else `cohort/ID`. A branch that exists is never moved.
pub fn create(context: &Context, run: &RunDir, changes: &Changes, name: Option<&str>) -> Result<Branch> {
    let (plan, branch) = (run.plan()?, name.map_or_else(|| format!("cohort/{}", run.id()), str::to_owned));
    let (git, reference) = (changes.git(context), format!("refs/heads/{branch}"));
    if branch.starts_with('-') || git.run(&["check-ref-format", &reference]).is_err() {
        return Err(Error::new(format!("`{branch}` cannot name a branch")).hint("see `git help check-ref-format`"));
    }
    let (mut line, entangled) = commit(context, run, &plan, changes)?;
    let left_out = names(&line.left_out()?);
    if let Some(Entangled(files)) = entangled {
        let outcome = changes::Outcome::Conflict;
        return Ok(Branch { branch, outcome, commits: Vec::new(), files: names(&files), left_out });
    }
    let outcome = match git.resolve(&reference)? {
        None => changes::Outcome::Applied,
        Some(tip) if line.is_like(&tip)? => {
            line.tip = tip;
            changes::Outcome::AlreadyApplied
        }
        Some(_) => {
            return Err(Error::new(format!("the branch {branch} exists, and holds something else"))
                .hint("name another with --branch NAME, or delete it"));
        }
    };
    sync(context, &git)?;
    if outcome == changes::Outcome::Applied {
        crash::around("branch.name", || line.name(&branch))?;
        sync(context, &git)?;
    }
    let commits = line.commits()?.into_iter().map(|(id, subject)| Commit { id, subject }).collect();
    Ok(Branch { branch, outcome, commits, files: Vec::new(), left_out })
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
    match commit(context, &run, &plan, &changes)? {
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
) -> Result<(Line<'a>, Option<Entangled>)> {
    let nothing = || {
        Error::new(format!("the run {} has no changes to commit", run.id()))
            .hint("only complete steps count, unless --step names others")
    };
    let base = &plan.worktrees.as_ref().ok_or_else(nothing)?.base;
    let mut line = Line::begin(changes.git_in_checkout(context), plan.recorded_as(), base)?;
    let message = message(context, run, plan);
    for span in changes.units.iter().flat_map(|unit| &unit.spans) {
        let added = crash::around("branch.commit", || line.add(span, &message)).map_err(uncommittable)?;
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

pub fn message(context: &Context, run: &RunDir, plan: &Plan) -> String {
    let secrets = context.secrets(&context.settings().unwrap_or_default());
    account::commit_message(plan, run.answer(plan).as_deref(), &secrets)
}

pub fn sync(context: &Context, git: &Git) -> Result<()> {
    let scratch = tempfile::tempdir_in(context.home.cache())?;
    Ok(Repository { git: git.clone(), syncs_in: Some(scratch.path()) }.sync(worktree::recently())?)
}
