//! A run's work as commits: on a branch of its own, or under a run that is stacked on it.

use std::io;
use std::path::PathBuf;

use runner::crash;
use serde::Serialize;

use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::plan::{Plan, Worktrees};
use crate::model::text;
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::query::result;
use crate::store::RunDir;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{self, Git, Repository};

const SUBJECT_LENGTH: usize = 72;
const BODY_LENGTH: usize = 2000;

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

/// Makes the branch `name`, or else `cohort/ID`. A branch that exists is never moved.
pub fn make(context: &Context, run: &RunDir, changes: &Changes, name: Option<&str>) -> Result<Branch> {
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
    crash::around("branch.mark", || changes.mark_applied())?;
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
        Error::new(format!("--base {name} names no commit and no run")).hint("`git branch` and `cohort list` show them")
    })?;
    let (id, state) = (run.id(), result::current(&run).state);
    if !state.has_ended() {
        return Err(Error::new(format!("the run {id} is {state}, so its work is not settled"))
            .hint(format!("`cohort wait {id}` first")));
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
        .hint(format!("`cohort apply {id}`, and submit without --base"))),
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
    for span in changes.units.iter().flat_map(changes::Unit::spans) {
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

/// A plan, and those of the runs that it continues, newest first.
pub fn lineage(context: &Context, plan: &Plan) -> Vec<Plan> {
    let earlier = |plan: &Plan| context.home.run(plan.continues.as_ref()?).plan().ok();
    std::iter::successors(Some(plan.clone()), earlier).collect()
}

/// What to tell others of a run's work. It has no secret in it.
pub struct Account {
    pub title: String,
    /// Oldest first, since a continuation's work is that of its first run too.
    pub tasks: Vec<String>,
    pub answer: Option<String>,
}

/// Each part is cut to `length`.
pub fn account(context: &Context, run: &RunDir, plan: &Plan, length: usize) -> Account {
    let (plans, secrets) = (lineage(context, plan), context.secrets(&context.settings().unwrap_or_default()));
    let tasks = plans.iter().rev().map(|plan| plan.workflow.task.trim()).filter(|task| !task.is_empty());
    let first_line = tasks.clone().next().and_then(|task| task.lines().next());
    let title = secrets.gist(plan.label.as_deref().or(first_line).unwrap_or(&plan.workflow.name), SUBJECT_LENGTH);
    let tidy = |part: &str| text::printable(&text::clip(&secrets.hide(part.trim()), length));
    let has_agent = plan.workflow.tasks().last().is_some_and(|task| task.agent().is_some());
    let answer = run.result().filter(|_| has_agent).map(|result| tidy(&result.output));
    Account {
        title: text::printable(&title),
        tasks: tasks.map(tidy).collect(),
        answer: answer.filter(|answer| !answer.is_empty()),
    }
}

/// The task says why, and the answer what was done.
pub fn message(context: &Context, run: &RunDir, plan: &Plan) -> String {
    let Account { title, tasks, answer } = account(context, run, plan, BODY_LENGTH);
    let body = tasks.into_iter().chain(answer).filter(|part| *part != title);
    let parts: Vec<String> =
        [title.clone()].into_iter().chain(body).chain([format!("Cohort-Run: {}", run.id())]).collect();
    parts.join("\n\n")
}

pub fn sync(context: &Context, git: &Git) -> Result<()> {
    let scratch = tempfile::tempdir_in(context.home.cache())?;
    Ok(Repository { git: git.clone(), syncs_in: Some(scratch.path()) }.sync(worktree::recently())?)
}
