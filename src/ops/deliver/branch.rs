//! A run's work as commits: for a branch of its own, or under a run that is stacked on it.

use std::io;
use std::path::PathBuf;

use runner::crash;

use crate::model::error::{Error, Result};
use crate::model::hint::{Verb, hint};
use crate::model::id::RunId;
use crate::model::option::SpecOption;
use crate::model::plan::{Plan, Worktrees};
use crate::model::redactor::Redactor;
use crate::model::work::StackedRun;
use crate::model::{account, text};
use crate::ops::Context;
use crate::ops::deliver::changes::{self, Changes};
use crate::ops::deliver::{secrets, stack};

use crate::store::RunDir;
use crate::worktree::branch::{Entangled, Line};
use crate::worktree::{self, Git, Repository, case};

pub fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

/// What `--base` names.
pub struct NamedBase {
    /// A ref's, or else the tip that a run's branch would have.
    pub commit: String,
    /// That run, and the user's own commit below its work.
    pub run: Option<RunId>,
    pub stack_base: Option<String>,
    pub stack: Vec<StackedRun>,
}

/// The run that `--base` names, unless it names a commit.
pub fn base_run(context: &Context, worktrees: &Worktrees, name: &str) -> Result<Option<RunDir>> {
    let git = Git::new(&context.environ, &worktrees.checkout);
    if !name.starts_with('-') && git.resolve(&format!("{name}^{{commit}}"))?.is_some() {
        return Ok(None);
    }
    let run = context.try_find(name).ok().flatten().ok_or_else(|| {
        Error::new(format!("--base {name} names no commit and no run")).hint(hint![
            "`git branch` and ",
            Verb::List,
            " show them"
        ])
    })?;
    let plan = run.plan()?;
    match plan.worktrees.as_ref().filter(|_| plan.workflow.has_trees()) {
        None => Err(Error::new(format!("the run {} used no worktree, so it has no work to start from", run.id()))),
        Some(trees) if trees.git_dir != worktrees.git_dir => {
            Err(Error::new(format!("the run {} is of another repository, {}", run.id(), plan.workflow.cwd.display())))
        }
        Some(_) => Ok(Some(run)),
    }
}

/// For a commit, or a run that has ended.
pub fn base(context: &Context, worktrees: &Worktrees, name: &str) -> Result<NamedBase> {
    let git = Git::new(&context.environ, &worktrees.checkout);
    let Some(run) = base_run(context, worktrees, name)? else {
        let commit = git.run(&["rev-parse", "--verify", &format!("{name}^{{commit}}")])?;
        return Ok(NamedBase { commit, run: None, stack_base: None, stack: Vec::new() });
    };
    let id = run.id();
    let plan = run.plan()?;
    let changes = changes::select(&run, &[])?;
    let redactor = secrets::redactor(context, &run)?;
    let mut line = begin(context, &plan, &changes, &redactor)?;
    match commit(&mut line, &run, &changes, &message(&run, &plan, &redactor, None))? {
        None => {
            sync(context, &changes.git(context))?;
            let stack_base = Some(below_stack(&git, &plan, &line.start)?);
            Ok(NamedBase { commit: line.tip, run: Some(id.clone()), stack_base, stack: stack::up_to(context, &run)? })
        }
        Some(Entangled(files)) => Err(Error::new(format!(
            "the work of the run {id} needs changes to {} that are not its own",
            text::paths(&files)
        ))
        .hint(hint![Verb::Apply.on(id), ", and submit without ", SpecOption::Base])),
    }
}

/// The user's own commit that the work of `plan` began on: its `start`, less the work that it is stacked on.
pub fn below_stack(git: &Git, plan: &Plan, start: &str) -> Result<String> {
    Ok(match (plan.work.stacked_on.first(), &plan.work.stack_base) {
        (None, _) => start.to_owned(),
        // A repair may have put the stack on an older commit.
        (Some(_), Some(base)) => git.run(&["merge-base", base, start])?,
        (Some(_), None) => git.last_on_a_branch(start)?,
    })
}

/// A line with no commits yet, from where the run of `plan` started.
pub fn begin<'a>(context: &'a Context, plan: &'a Plan, changes: &Changes, redactor: &Redactor) -> Result<Line<'a>> {
    let base = &plan.worktrees.as_ref().ok_or_else(|| no_changes(&plan.run_id))?.base;
    let line = Line::begin(changes.git_in_checkout(context), plan.recorded_as(), base)?;
    Ok(line.redacting(redactor).for_backlog(plan.task_file()))
}

/// Adds `changes` to `line`, as far as the first that conflicts.
pub fn commit(line: &mut Line, run: &RunDir, changes: &Changes, message: &str) -> Result<Option<Entangled>> {
    for span in changes.units.iter().flat_map(|unit| &unit.spans) {
        let added = crash::around("branch.commit", || line.add(span, message)).map_err(uncommittable)?;
        if let Err(entangled) = added {
            return Ok(Some(entangled));
        }
    }
    if line.tip == line.start { Err(no_changes(run.id())) } else { Ok(None) }
}

fn no_changes(run: &RunId) -> Error {
    Error::new(format!("the run {run} has no changes to commit"))
        .hint("only complete steps count, unless --step names others")
}

pub fn uncommittable(error: io::Error) -> Error {
    let error = Error::from(error).within("its commits could not be made");
    if error.is_interruption() || error.hint.is_some() {
        return error;
    }
    error.hint("`git commit` needs a name, an address and any key that it signs with")
}

/// `given` is what a person has written for it.
pub fn message(run: &RunDir, plan: &Plan, redactor: &Redactor, given: Option<&str>) -> String {
    match given {
        Some(given) => account::with_trailer(&redactor.apply(given), run.id()),
        None => account::commit_message(plan, run.answer(plan).as_deref(), redactor),
    }
}

pub fn sync(context: &Context, git: &Git) -> Result<()> {
    let scratch = tempfile::tempdir_in(context.home.cache())?;
    Ok(Repository { git: git.clone(), syncs_in: Some(scratch.path()) }.sync(worktree::recently())?)
}

/// `name`, unless a branch has it in another case. That is refused on every filesystem, since two such branches would
/// trouble whoever fetches them on one that ignores case.
pub fn without_clash(git: &Git, name: &str) -> Result<String> {
    match case::clashing_branch(git, name)? {
        Some(other) => Err(Error::new(format!("`{name}` differs only in case from the branch {other}"))
            .hint(format!("write {other}, or choose another name"))),
        None => Ok(name.to_owned()),
    }
}
