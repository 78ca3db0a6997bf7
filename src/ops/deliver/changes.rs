//! Shows and applies what steps changed in their worktrees.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use serde::Serialize;

use crate::engine::{Engine, TaskRun, TreeStage};
use crate::model::error::{Error, Result};
use crate::model::id::StepId;
use crate::model::plan::Worktrees;
use crate::model::span::{self, Change, Unit};
use crate::model::status::WorktreeStatus;
use crate::model::text::{self, Secrets};
use crate::ops::Context;
use crate::ops::query::result::step_id;
use crate::store::RunDir;
use crate::supervisor::confine;
use crate::worktree::{Applied, Checkout, Git, History, Recovery, Repository, Tree, UNFILTERED, checkout};

#[derive(Debug, Serialize)]
pub struct Application {
    pub steps: Vec<StepId>,
    pub outcome: Outcome,
    /// The files that changed, or that conflict.
    pub files: Vec<String>,
    /// The files of a conflict are submodules, which `apply` does not move.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub submodules: bool,
}

/// What came of an `apply`.
pub struct Report {
    /// What people should know besides.
    pub notes: Vec<String>,
    pub applications: Vec<Application>,
    /// What stopped it before the remaining steps.
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    AlreadyApplied,
    Conflict,
}

/// The saved changes of some of a run's steps.
pub struct Changes {
    pub run: RunDir,
    pub(super) worktrees: Worktrees,
    secrets: Secrets,
    pub units: Vec<Unit>,
    /// Each step's own changes, chosen or not.
    every_step: Vec<Unit>,
    notes: BTreeMap<StepId, Vec<String>>,
    /// Steps with changes that were left out because they did not complete.
    pub passed_over: Vec<StepId>,
    /// Worktrees that may hold work which is not among the saved changes.
    pub kept: Vec<PathBuf>,
}

fn unit_of(task: &TaskRun) -> Option<Unit> {
    let spans = task.changes.clone()?;
    Some(Unit { steps: vec![task.id.clone()], step_ends: vec![spans.last()?.to.clone()], spans, handovers: Vec::new() })
}

/// Each step's own changes, complete or not.
pub fn all(run: &RunDir) -> Result<Changes> {
    of_steps(run, &run.load()?, &[StepId::RUN])
}

/// Those of the steps named by `selectors`, or else of the complete ones.
pub fn select(run: &RunDir, selectors: &[String]) -> Result<Changes> {
    let engine = run.load()?;
    of_steps(
        run,
        &engine,
        &selectors.iter().map(|selector| step_id(&engine, run, selector)).collect::<Result<Vec<_>>>()?,
    )
}

/// Those of the complete steps, or if there are none those of the others.
pub fn to_review(run: &RunDir, engine: &Engine) -> Result<Changes> {
    let complete = of_steps(run, engine, &[])?;
    if complete.units.is_empty() { Ok(Changes { units: engine.units(|_| true), ..complete }) } else { Ok(complete) }
}

/// What the run's last agent has changed.
pub fn last_turn(run: &RunDir, engine: &Engine) -> Result<Changes> {
    Ok(Changes { units: engine.last_turn(), passed_over: Vec::new(), ..of_steps(run, engine, &[])? })
}

/// All that the steps within `selectors` have done so far, with what is in their trees and not yet saved.
pub fn live(context: &Context, run: &RunDir, selectors: &[String]) -> Result<Changes> {
    let engine = run.load()?;
    let named = selectors.iter().map(|selector| step_id(&engine, run, selector)).collect::<Result<Vec<_>>>()?;
    let is_named =
        |step: &StepId| named.is_empty() && !engine.is_alternative(step) || named.iter().any(|id| step.is_within(id));
    let mut changes = Changes { units: Vec::new(), passed_over: Vec::new(), ..of_steps(run, &engine, &[])? };
    let (scratch, list_lock) = (tempfile::tempdir()?, context.home.trees_lock());
    let environ = confine::guarded(engine.plan(), &context.home, context.environ.clone())?;
    for (id, state) in engine.trees().filter(|(_, tree)| tree.merged.is_none()) {
        let tree = Tree {
            repository: Repository { git: Git::in_repository(&environ, &changes.worktrees.git_dir), syncs_in: None },
            run: engine.plan().recorded_as(),
            path: &state.path,
            checkout: &changes.worktrees.checkout,
            scratch: scratch.path(),
            list_lock: &list_lock,
        };
        let at_work = engine.tasks().rfind(|task| task.tree().as_ref() == Some(id) && task.started_at().is_some());
        let history = History { start: &state.start, tip: &state.tip, excluded: &state.excluded, tasks: None };
        let unsaved = match at_work.filter(|_| state.stage == TreeStage::Ready).map(|task| (task, tree.files(&history)))
        {
            Some((task, Ok(to))) => Some((&task.id, Change { from: state.tip.clone(), to, files: 0 })),
            Some((_, Err(error))) if tree.exists() => return Err(error.into()),
            Some((_, Err(_))) | None => None,
        };
        let parts = state.changes.iter().map(|(step, change)| (step, change));
        let parts = parts.chain(unsaved.iter().map(|(step, change)| (*step, change)));
        changes.units.extend(Unit::of(parts.filter(|(step, _)| is_named(step))));
    }
    Ok(changes)
}

fn of_steps(run: &RunDir, engine: &Engine, named: &[StepId]) -> Result<Changes> {
    if engine.plan().workflow.is_landing() {
        return Err(Error::new(format!("the run {} is a landing, and has no changes of its own", run.id()))
            .hint("name a run that it lands, or see `git log`"));
    }
    let no_trees = || {
        Error::new(format!("the run {} used no worktree, so it has no saved changes", run.id()))
            .hint("its steps worked in the directory itself; see `git diff`")
    };
    let worktrees =
        engine.plan().worktrees.clone().filter(|_| engine.plan().workflow.has_trees()).ok_or_else(no_trees)?;
    let units = match named {
        [] => engine.complete_units(),
        [attempt] if engine.attempt_of(attempt) == Some(attempt) => engine.units_of_attempt(attempt),
        _ => engine.tasks().filter(|task| named.iter().any(|id| task.id.is_within(id))).filter_map(unit_of).collect(),
    };
    let taken: HashSet<&StepId> = units.iter().flat_map(|unit| &unit.steps).collect();
    let is_merged = |task: &TaskRun| task.tree().and_then(|id| engine.tree(&id)?.merged).is_some();
    let is_left = |task: &&TaskRun| {
        named.is_empty() && !taken.contains(&task.id) && !is_merged(task) && !engine.is_alternative(&task.id)
    };
    let left = engine.tasks().filter(is_left).filter_map(unit_of);
    let passed_over = left.flat_map(|unit| unit.steps).collect();
    let kept = engine
        .trees()
        .filter(|(_, tree)| matches!(tree.stage, TreeStage::Kept(_)))
        .map(|(_, tree)| tree.path.clone())
        .collect();
    let every_step = engine.tasks().filter_map(unit_of).collect();
    let notes_of =
        |task: &TaskRun| task.jobs().flat_map(|(_, verdict)| verdict).flat_map(|it| it.notes.clone()).collect();
    let notes = engine.tasks().map(|task| (task.id.clone(), notes_of(task))).collect();
    Ok(Changes {
        run: run.clone(),
        worktrees,
        secrets: engine.secrets().clone(),
        units,
        every_step,
        notes,
        passed_over,
        kept,
    })
}

pub struct Display {
    pub colour: bool,
    /// A line for the shell.
    pub pager: Option<String>,
}

/// How much of a file a unit changes. A binary file has no lines.
#[derive(Debug, Serialize)]
pub struct FileStat {
    pub path: String,
    pub added: Option<u64>,
    pub removed: Option<u64>,
}

impl Changes {
    /// Git in the repository's common directory.
    pub fn git<'a>(&self, context: &'a Context) -> Git<'a> {
        Git::in_repository(&context.environ, &self.worktrees.git_dir)
    }

    /// A checkout has the merge drivers, and perhaps settings of its own.
    pub fn git_in_checkout<'a>(&self, context: &'a Context) -> Git<'a> {
        Git::in_checkout(&context.environ, &self.worktrees)
    }

    pub fn mark_applied(&self) -> io::Result<()> {
        let mut parts = self.units.iter().flat_map(|unit| unit.parts());
        parts.try_for_each(|(step, end)| self.run.mark_applied(step, end))
    }

    pub fn stat(&self, context: &Context, unit: &Unit) -> Result<Vec<FileStat>> {
        let (repository, mut files) = (Repository { git: self.git(context), syncs_in: None }, BTreeMap::new());
        for span in &unit.spans {
            for (path, lines) in repository.lines_changed(span)? {
                let sum: &mut Option<[u64; 2]> = files.entry(path).or_insert(Some([0, 0]));
                *sum = sum.zip(lines).map(|(sum, lines)| [sum[0] + lines[0], sum[1] + lines[1]]);
            }
        }
        let stat = |(path, lines): (String, Option<[u64; 2]>)| FileStat {
            path,
            added: lines.map(|it| it[0]),
            removed: lines.map(|it| it[1]),
        };
        Ok(files.into_iter().map(stat).collect())
    }

    /// A patch that `git apply` takes, in a file that has no name.
    pub fn patch(&self, context: &Context, unit: &Unit) -> Result<File> {
        let (git, mut file) = (Git::in_repository(&context.environ, &self.worktrees.git_dir), tempfile::tempfile()?);
        let repository = Repository { git, syncs_in: None };
        unit.spans.iter().try_for_each(|change| repository.write_patch(&change.from, &change.to, &file))?;
        file.rewind()?;
        Ok(file)
    }

    /// As [`Changes::patch`], for a reader: with renames, and without binary contents.
    pub fn diff(&self, context: &Context, unit: &Unit) -> Result<File> {
        let (repository, mut file) = (Repository { git: self.git(context), syncs_in: None }, tempfile::tempfile()?);
        unit.spans.iter().try_for_each(|change| repository.write_diff(change, &file))?;
        file.rewind()?;
        Ok(file)
    }

    /// As [`Changes::diff`], for a page that may be passed on.
    pub fn diff_without_secrets(&self, context: &Context, unit: &Unit) -> Result<File> {
        let diff = self.diff(context, unit)?;
        if self.secrets.is_empty() {
            return Ok(diff);
        }
        let mut hidden = BufWriter::new(tempfile::tempfile()?);
        for line in BufReader::new(diff).split(b'\n') {
            let line = line?;
            writeln!(hidden, "{}", self.secrets.hide_part(&line, 0..line.len()))?;
        }
        let mut file = hidden.into_inner().map_err(io::Error::from)?;
        file.rewind()?;
        Ok(file)
    }

    /// How git would show a diff on a terminal.
    pub fn display(&self, context: &Context) -> Display {
        let git = self.git_in_checkout(context).for_user();
        let setting = |name| git.run(&["config", "--get", name]).ok();
        let usual = || git.run(&["var", "GIT_PAGER"]).ok();
        let pager = match git.run(&["config", "--type=bool-or-str", "--get", "pager.diff"]).as_deref() {
            Ok("false") => None,
            Ok(own) if own != "true" && context.variable("GIT_PAGER").is_none() => setting("pager.diff"),
            Ok(_) | Err(_) => usual(),
        };
        let colour = git.run(&["config", "--get-colorbool", "color.diff", "true"]).is_ok_and(|said| said == "true");
        Display { colour, pager: pager.filter(|pager| !["", "cat"].contains(&pager.as_str())) }
    }

    /// The start of a patch, as text.
    pub fn patch_text(&self, context: &Context, unit: &Unit, most: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.patch(context, unit)?.take(most).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Applies each step to the submitter's checkout, whole or not at all. Nothing is staged.
    pub fn apply(&self, context: &Context) -> Result<Report> {
        let top = checkout(context, &self.worktrees);
        let unusable = |error| Error::from(error).within(format!("{} cannot be changed", top.display()));
        // One step's changes may be to a filter that the next one's go through.
        let environ = confine::guarded(&self.run.plan()?, &context.home, context.environ.clone())?;
        let git = Git::new(&environ, &top);
        let mut checkout = Checkout::open(git.clone(), context.home.root())
            .map_err(|error| unusable(error).hint("run this in a checkout of the repository"))?;
        let recovery = checkout.recover().map_err(unusable)?.map(|recovery| {
            let fate = match recovery {
                Recovery::Undone => "so its unfinished step was undone first",
                Recovery::Left => "and HEAD has moved since, so the part that it wrote was left; apply that run again",
            };
            format!("an earlier `apply` in this checkout was cut short, {fate}")
        });
        let mut report = Report { notes: recovery.into_iter().collect(), applications: Vec::new(), error: None };
        for unit in &self.units {
            match self.apply_unit(unit, &git, &mut checkout) {
                Ok(application) => report.applications.push(application),
                Err(error) => {
                    report.error = Some(Error::from(error).within(format!("step {} was not applied", unit.name())));
                    break;
                }
            }
        }
        let applied = report.applications.iter().filter(|one| one.outcome == Outcome::Applied);
        for step in applied.flat_map(|one| &one.steps) {
            report.notes.extend(self.notes.get(step).into_iter().flatten().map(|note| format!("step {step}: {note}")));
        }
        if !checkout.spared.is_empty() {
            let files = text::paths(&checkout.spared);
            report.notes.push(format!("your uncommitted changes in {files} stay, though the run discarded its copy"));
        }
        if !checkout.unfiltered.is_empty() {
            let (files, backup) = (text::paths(&checkout.unfiltered), self.backup());
            report.notes.push(format!(
                "what git's filters leave out of {files} was not merged; the files as they were are under {backup}{UNFILTERED}"
            ));
        }
        Ok(report)
    }

    fn backup(&self) -> String {
        format!("{}before-apply", WorktreeStatus::references(self.run.id()))
    }

    fn apply_unit(&self, unit: &Unit, git: &Git, checkout: &mut Checkout) -> io::Result<Application> {
        let new = unit.new_to(|changes| checkout.contains(changes))?;
        let applied = checkout.apply(&new, &self.backup())?;
        let submodules = matches!(applied, Applied::Submodules(_));
        let (outcome, files) = match applied {
            Applied::Files(files) if files.is_empty() => (Outcome::AlreadyApplied, files),
            Applied::Files(files) => (Outcome::Applied, files),
            Applied::Overruled(_) if self.run.is_applied(unit) => (Outcome::AlreadyApplied, Vec::new()),
            Applied::Conflicts(_) if self.is_built_over(unit, git, checkout)? => (Outcome::AlreadyApplied, Vec::new()),
            Applied::Conflicts(files) | Applied::Overruled(files) | Applied::Submodules(files) => {
                (Outcome::Conflict, files)
            }
        };
        if outcome != Outcome::Conflict {
            unit.parts().try_for_each(|(step, end)| self.run.mark_applied(step, end))?;
        }
        let files = files.iter().map(|file| file.to_string_lossy().into_owned()).collect();
        Ok(Application { steps: unit.steps.clone(), outcome, files, submodules })
    }

    /// Whether a unit that was applied conflicts only because the checkout also has later steps' work on top of it.
    fn is_built_over(&self, unit: &Unit, git: &Git, checkout: &Checkout) -> io::Result<bool> {
        let Some(last) = unit.spans.last().filter(|_| self.run.is_applied(unit)) else { return Ok(false) };
        let applied = self.every_step.iter().filter(|later| self.run.is_applied(later));
        for later in applied.flat_map(|later| &later.spans) {
            let both = Change { to: later.to.clone(), ..last.clone() };
            if git.is_ancestor(&last.to, &later.from)? && checkout.contains(&[both])? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The submitter's checkout, or the caller's if that is gone, as a parent's worktree soon is.
fn checkout(context: &Context, worktrees: &Worktrees) -> PathBuf {
    let callers = || checkout::locate(&Git::new(&context.environ, context.cwd.as_ref()?)).ok().map(|(top, _)| top);
    (!worktrees.checkout.exists()).then(callers).flatten().unwrap_or_else(|| worktrees.checkout.clone())
}

/// The steps whose changes are nowhere else: not landed, proposed or applied, and not kept by another run of the work.
pub fn unapplied(context: &Context, run: &RunDir, engine: &Engine) -> Vec<StepId> {
    let mut units = engine.units(|_| true);
    if units.is_empty() {
        return Vec::new();
    }
    let mut taken = BTreeSet::new();
    if let Ok(work) = run.work() {
        taken = work.kept_by_others(run.id());
        let complete = engine.complete_units();
        let ends = span::ends(&complete);
        let git = engine.plan().worktrees.as_ref().map(|trees| Git::in_repository(&context.environ, &trees.git_dir));
        let is_kept = |commit: &str| git.as_ref().is_none_or(|git| git.is_on_a_branch(commit).unwrap_or(true));
        let has_landed = work.record.landings.iter().any(|landed| landed.ends == ends && is_kept(&landed.commit));
        if has_landed || work.record.proposal.is_some_and(|proposal| proposal.ends == ends) {
            taken.extend(complete.into_iter().flat_map(|unit| unit.step_ends));
        }
    }
    let is_left = |(step, end): &(&StepId, &String)| run.applied(step).as_ref() != Some(end) && !taken.contains(*end);
    units.retain(|unit| unit.parts().any(|part| is_left(&part)));
    // The checkout says nothing of work that began on another commit.
    let has_own_base = engine.plan().source.as_ref().is_some_and(|source| source.base.is_some());
    let trees = engine.plan().worktrees.as_ref().filter(|_| !units.is_empty() && !has_own_base);
    if let Some(checkout) = trees.and_then(|trees| {
        Checkout::open(Git::new(&context.environ, &checkout(context, trees)), context.home.root()).ok()
    }) {
        // The checkout is about to be their only copy.
        let is_safe = |unit: &Unit| {
            let new = unit.new_to(|earlier| checkout.contains(earlier));
            new.and_then(|new| Ok(checkout.contains(&new)? && checkout.sync(&new).is_ok())).unwrap_or(false)
        };
        units.retain(|unit| !is_safe(unit));
    }
    units.iter().flat_map(Unit::parts).filter(is_left).map(|(step, _)| step.clone()).collect()
}
