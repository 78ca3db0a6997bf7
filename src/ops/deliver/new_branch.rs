//! `cohort apply --branch`: a run's work on a branch of its own.

use runner::crash;
use serde::Serialize;

use crate::model::error::{Error, Result};
use crate::model::land::Checks;
use crate::model::redactor::Redactor;
use crate::ops::Context;
use crate::ops::deliver::branch::{self, names};
use crate::ops::deliver::changes::{self, Changes, Outcome};
use crate::ops::deliver::land::prepared::{self, Ending, Options, Request};
use crate::ops::deliver::secrets;
use crate::store::RunDir;
use crate::worktree::Git;
use crate::worktree::branch::{Entangled, Line};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    pub branch: String,
    pub outcome: Outcome,
    /// Oldest first.
    pub commits: Vec<Commit>,
    /// With a conflict: those in which the work needs a change that is not its own.
    pub files: Vec<String>,
    /// The files that were uncommitted at the submit.
    pub left_out: Vec<String>,
    /// What the commit hooks changed.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

/// Makes the branch `name`, or else `cohort/ID`. A branch that exists is never moved.
pub fn make(
    context: &Context,
    run: &RunDir,
    changes: &Changes,
    name: Option<&str>,
    options: &Options,
) -> Result<Branch> {
    let plan = run.plan()?;
    let git = changes.git(context);
    let redactor = secrets::redactor(context, run)?;
    let name = checked_name(&git, run, name, &redactor)?;
    let message = branch::message(run, &plan, &redactor, options.commits.message.as_deref());
    let mut line = branch::begin(context, &plan, changes, &redactor)?;
    let entangled = branch::commit(&mut line, run, changes, &message)?;
    let mut made = Branch {
        branch: name.clone(),
        outcome: Outcome::Conflict,
        commits: Vec::new(),
        files: Vec::new(),
        left_out: names(&line.left_out()?),
        notes: Vec::new(),
    };
    if let Some(Entangled(files)) = entangled {
        return Ok(Branch { files: names(&files), ..made });
    }
    if let Some(tip) = made_before(&git, run, &line, &name)? {
        made.outcome = Outcome::AlreadyApplied;
        line.tip = tip;
        branch::sync(context, &git)?;
    } else {
        let commits = line.commits_after(&branch::below_stack(&git, &plan, &line.start)?)?;
        secrets::refuse_leaks(context, run, &git, &redactor, &commits)?;
        let request = Request {
            run,
            changes,
            work: &line,
            tests_from: None,
            update: None,
            branch: &name,
            message: &message,
            checks: Checks::Skip,
            if_failed: None,
        };
        match prepared::run(context, &request, options)? {
            Ending::Repaired(repair) => {
                let changes = changes::select(&repair, &[])?;
                return make(context, &repair, &changes, Some(&name), &options.after_repair());
            }
            Ending::Accepted(accepted) => {
                made.outcome = Outcome::Applied;
                made.notes = accepted.notes;
                line.tip = accepted.commit;
            }
        }
        create(context, &git, &line, &name)?;
    }
    crash::around("branch.mark", || changes.mark_applied())?;
    made.commits = line.commits()?.into_iter().map(|(id, subject)| Commit { id, subject }).collect();
    Ok(made)
}

/// `name`, or else `cohort/ID`.
pub fn checked_name(git: &Git, run: &RunDir, name: Option<&str>, redactor: &Redactor) -> Result<String> {
    let name = name.map_or_else(|| format!("cohort/{}", run.id()), str::to_owned);
    if let Some(found) = redactor.secrets.find(name.as_bytes()).first() {
        let error = Error::new(format!("the branch's name has the secret of ${} in it", found.variable));
        return Err(error.hint("name another with --branch NAME"));
    }
    if name.starts_with('-') || git.run(&["check-ref-format", &format!("refs/heads/{name}")]).is_err() {
        return Err(Error::new(format!("`{name}` cannot name a branch")).hint("see `git help check-ref-format`"));
    }
    branch::without_clash(git, &name)
}

/// The tip of the branch `name`, if an earlier command has made that of `line`. Any other such branch is an error.
pub fn made_before(git: &Git, run: &RunDir, line: &Line, name: &str) -> Result<Option<String>> {
    let Some(tip) = git.resolve(&format!("refs/heads/{name}"))? else { return Ok(None) };
    if line.is_like(&tip)? || prepared::was_accepted(git, run, line, &tip)? {
        return Ok(Some(tip));
    }
    Err(Error::new(format!("the branch {name} exists, and holds something else"))
        .hint("name another with --branch NAME, or delete it"))
}

pub fn create(context: &Context, git: &Git, line: &Line, name: &str) -> Result<()> {
    branch::sync(context, git)?;
    crash::around("branch.name", || line.name(name))?;
    branch::sync(context, git)
}
