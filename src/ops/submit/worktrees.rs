//! What a submit checks and records for a run whose steps have worktrees.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use runner::crash;

use crate::compile::Compiler;
use crate::model::error::{Error, Result};
use crate::model::fact::Change;
use crate::model::id::{RunId, StepId};
use crate::model::plan::{Plan, Worktrees};
use crate::model::status::WorktreeStatus;
use crate::model::task::{Call, Task};
use crate::model::{Millis, text};
use crate::ops::Context;
use crate::supervisor::confine;
use crate::worktree::{self, Git, Repository, checkout};

const SETUP_TIMEOUT: Millis = 600_000;

/// The repository, if any task needs a worktree or a `{diff}`. It has no base yet.
pub fn plan(
    context: &Context,
    compiler: &mut Compiler,
    tasks: &[&Task],
    cwd: &Path,
    setup: Option<String>,
) -> Result<Option<Worktrees>> {
    let reads_diff = tasks.iter().any(|task| task.options.reads_diff);
    // An agent that is only offered the diff is told that there is none. Any other step would work on nothing.
    let needs_diff = !compiler.is_diff_offered || tasks.iter().any(|task| task.options.review.is_some());
    let without_diff = |cause: String| match needs_diff {
        true => Err(Error::new(format!("{{diff}}, or what a reviewer is shown, would be empty: {cause}"))
            .hint("run it in a git repository that has a commit, and is not the state directory")),
        false => Ok(None),
    };
    let tasks: Vec<&Task> = tasks.iter().copied().filter(|task| task.options.tree.is_some()).collect();
    if tasks.is_empty() && !reads_diff {
        return Ok(None);
    }
    // A confined caller may have made a repository of its own, with settings that git would act on.
    let located = match context.bounds.as_ref().map(|bounds| &bounds.checkout) {
        None => checkout::locate(&Git::new(&context.environ, cwd)),
        Some(Some(top)) if cwd.starts_with(top) => checkout::locate(&Git::new(&context.environ, top)),
        Some(_) => Err(std::io::Error::other("a step in a sandbox can use only the repository of its run")),
    };
    if let Some(error) = located.as_ref().err().filter(|_| tasks.is_empty()) {
        return without_diff(format!("git cannot record {}: {error}", cwd.display()));
    }
    let (checkout, git_dir) = located.map_err(|error| {
        Error::new(format!("a worktree cannot be made from {}: {error}", cwd.display()))
            .hint("run it in a git repository with at least one commit")
    })?;
    if checkout::state_within(&checkout, context.home.root()).iter().any(|inner| inner.as_os_str().is_empty()) {
        if tasks.is_empty() {
            return without_diff("the state directory is the checkout itself".into());
        }
        let error =
            Error::new("the state directory is the checkout itself, so a worktree would hold other runs' secrets");
        return Err(error.hint("set COHORT_HOME to a directory of its own"));
    }
    let git = Git::new(&context.environ, &checkout);
    let dirs: BTreeSet<&Path> = tasks.iter().map(|task| task.options.cwd.as_deref().unwrap_or(cwd)).collect();
    dirs.into_iter().try_for_each(|dir| check_directory(&git, dir))?;

    refuse_paths_into(&checkout, context.home.root(), &tasks)?;

    let setup = setup.filter(|command| !command.trim().is_empty());
    for note in notes(compiler, &git, &tasks, setup.as_deref()).into_iter().filter(|_| !tasks.is_empty()) {
        compiler.note(note);
    }
    let setup_timeout = compiler.settings.worktree.setup_timeout.as_ref().map_or(SETUP_TIMEOUT, |time| time.0);
    Ok(Some(Worktrees { setup, setup_timeout, ..of(checkout, git_dir) }))
}

/// With no base and no set-up.
pub fn of(checkout: PathBuf, git_dir: PathBuf) -> Worktrees {
    Worktrees { checkout, git_dir, base: String::new(), setup: None, setup_timeout: SETUP_TIMEOUT, recorded_as: None }
}

fn check_directory(git: &Git, dir: &Path) -> Result<()> {
    let real = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    if !real.starts_with(git.dir()) {
        let error = format!("a step with a worktree has the `cwd` {}, outside {}", dir.display(), git.dir().display());
        return Err(Error::new(error).hint("give it a directory within the repository"));
    }
    if checkout::is_ignored_dir(git, &real)? {
        let error =
            format!("git ignores {}, so nothing that a step did there in a worktree would be saved", dir.display());
        return Err(Error::new(error).hint("run it in a directory that git tracks, or without a worktree"));
    }
    Ok(())
}

/// What the trees will lack.
fn notes(compiler: &Compiler, git: &Git, tasks: &[&Task], setup: Option<&str>) -> Vec<String> {
    let mut notes = Vec::new();
    let submodules = checkout::submodules(git);
    if !submodules.is_empty() && !setup.is_some_and(|setup| setup.contains("submodule")) {
        notes.push(format!(
            "a worktree has empty folders for the submodules {}; --worktree-setup 'git submodule update --init' fills them",
            text::paths(&submodules)
        ));
    }

    let commands = tasks.iter().filter(|task| task.agent().is_none()).filter_map(|task| task.runtime());
    let programs = commands.filter_map(|name| compiler.runtimes.get(name)).map(|runtime| &runtime.pin.program.path);
    let ignored: Vec<PathBuf> =
        programs.filter(|path| path.starts_with(git.dir()) && checkout::is_ignored(git, path)).cloned().collect();
    if !ignored.is_empty() {
        notes
            .push(format!("git ignores {}, so the checkout's copy runs and not the worktree's", text::paths(&ignored)));
    }
    notes
}

/// A path in a line for the shell cannot be moved into the tree, so the step would test or change the user's files.
fn refuse_paths_into(checkout: &Path, state: &Path, tasks: &[&Task]) -> Result<()> {
    let top = checkout.to_string_lossy();
    let names_checkout = |script: &str| {
        let is_in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        script.match_indices(&*top).any(|(at, _)| {
            let is_whole = !script[..at].ends_with(is_in_name) && !script[at + top.len()..].starts_with(is_in_name);
            is_whole && !(state.starts_with(checkout) && script[at..].starts_with(&*state.to_string_lossy()))
        })
    };
    for task in tasks {
        let scripts: Vec<&String> = match &task.call {
            Call::Shell(script) => vec![script],
            // A word that is just a path is moved into the tree.
            Call::Argv(words) | Call::Pinned { argv: words, .. } => {
                let is_path = |word: &str| word.starts_with(&*top) || !word.contains([' ', '<', '>']);
                words.iter().filter(|word| !is_path(word)).collect()
            }
            Call::Agent(_) | Call::Check(_) | Call::Land(_) | Call::SendBack | Call::Follow(_) | Call::Hooks(_) => {
                Vec::new()
            }
        };
        if scripts.into_iter().any(|script| names_checkout(script)) {
            let error = format!("a line for the shell names {top}, which is your checkout and not the step's worktree");
            return Err(Error::new(error)
                .hint("write the path from the step's directory, or start it with $COHORT_CHECKOUT if you mean your own files"));
        }
    }
    Ok(())
}

/// Records the checkout as it is now, in a commit that has the name of `run`.
pub fn snapshot(context: &Context, plan: &Plan, worktrees: &Worktrees, run: &RunId) -> Result<String> {
    let scratch = tempfile::tempdir_in(context.home.cache()).map_err(|error| context.unusable(error))?;
    // An earlier confined step may have written in the checkout.
    let environ = confine::guarded(plan, &context.home, context.environ.clone())?;
    let git = Git::new(&environ, &worktrees.checkout);
    let repository =
        Repository { git: git.at_repository(&worktrees.git_dir), syncs_in: plan.sync_work.then_some(scratch.path()) };
    let base = crash::around("submit.snapshot", || {
        let base = checkout::snapshot(&git, run, context.home.root(), scratch.path())?;
        repository.sync(worktree::recently()).map(|()| base)
    });
    base.map_err(|error| {
        Error::new(format!("the checkout could not be recorded: {error}"))
            .hint("`git add --all --dry-run` shows the cause")
    })
}

/// Git keeps a loose commit for two weeks, so this matters only to a run that waits longer.
pub fn keep_base(context: &Context, plan: &Plan) {
    if let Some(worktrees) = plan.worktrees.as_ref().filter(|trees| !trees.base.is_empty()) {
        let reference = WorktreeStatus::reference(&plan.run_id, &StepId::RUN);
        let _ = Git::new(&context.environ, &worktrees.checkout).run(&["update-ref", &reference, &worktrees.base]);
    }
}

/// Puts the reused work under the new run's refs, so that the old run can be removed.
pub fn keep_commits<'a>(
    context: &Context,
    plan: &Plan,
    changes: impl Iterator<Item = (&'a StepId, &'a Change)>,
) -> Result<()> {
    let Some(worktrees) = &plan.worktrees else { return Ok(()) };
    let refs = changes.map(|(step, change)| (WorktreeStatus::reference(&plan.run_id, step), change.to.clone()));
    let scratch = tempfile::tempdir_in(context.home.cache())?;
    let git = Git::in_repository(&context.environ, &worktrees.git_dir);
    let repository = Repository { git, syncs_in: plan.sync_work.then_some(scratch.path()) };
    Ok(runner::crash::around("rerun.refs", || repository.create_refs(&refs.collect()))?)
}
