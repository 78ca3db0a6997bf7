//! `cohort land`: submits a landing, which is a run with one step for each piece of work.

pub mod batch;
pub mod prepared;
pub mod send_back;

use std::collections::{HashMap, HashSet};

use crate::model::error::{Error, Result};
use crate::model::hint::{Hint, Verb, hint};
use crate::model::hooks::CommitOptions;
use crate::model::id::RunId;
use crate::model::land::Land;
use crate::model::outcome::State;
use crate::model::plan::{Plan, Worktrees};
use crate::model::sandbox::Confinement;
use crate::model::spec::{self, CompiledWorkflow, Origin, RunSpec, Target, Tasks};
use crate::model::step::Step;
use crate::model::task::{self, Call, Task};
use crate::model::usage::Budget;
use crate::model::work::WorkState;
use crate::model::{Millis, text, units};

use crate::ops::query::{result, work};
use crate::ops::submit::{self, Submitted, landing, worktrees};
use crate::ops::{Context, Defaults};
use crate::store::RunDir;

use crate::worktree::{Git, checkout};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Without it, the caller's current branch.
    pub onto: Option<String>,
    pub verify: Option<String>,
    pub retries: u32,
    /// For each wait for a run, and for each set-up and check.
    pub timeout: Option<Millis>,
    /// Also take all of the repository's work that is ready and verified.
    pub ready: bool,
    /// Land the named runs, and no later ones of their work.
    pub exact: bool,
    /// The runs that a person was shown, each with how many requests it had had. Only that state of it lands.
    pub shown: HashMap<RunId, u32>,
    pub one_by_one: bool,
    pub commits: CommitOptions,
    pub label: Option<String>,
    pub notify: Option<String>,
    pub budget: Budget,
}

/// A piece of work that is to land.
struct Entry {
    named: RunDir,
    /// That of the run which would land now.
    plan: Plan,
}

pub fn land(context: &Context, runs: &[RunDir], options: &Options) -> Result<Submitted> {
    let cwd = submit::directory(context, None)?;
    let (top, git_dir) = checkout::locate(&Git::new(&context.environ, &cwd)).map_err(|error| {
        Error::new(format!("nothing can be landed from {}: {error}", cwd.display()))
            .hint("run it in a checkout of the runs' repository")
    })?;
    let git = Git::new(&context.environ, &top);
    let onto = landing::branch(&git, options.onto.as_deref())?;
    if landing::tip(&git, &onto)?.is_none() {
        return Err(Error::new(format!("there is no branch {onto}")).hint(format!("`git branch {onto}` makes it")));
    }
    landing::require_landable(&git, &git_dir, &onto)?;
    let worktrees = worktrees::of(top, git_dir);

    let asked_for: HashSet<&RunId> = runs.iter().map(RunDir::id).collect();
    let mut runs = runs.to_vec();
    if options.ready {
        runs.extend(ready(context, &worktrees)?);
    }
    let entries = entries(&runs, &worktrees, options.exact)?;
    if options.commits.message.is_some() && entries.len() > 1 {
        return Err(Error::new("--message is for one piece of work").hint("land the others by themselves"));
    }
    let verify = options.verify.clone().filter(|check| !check.trim().is_empty());
    let notes = notes(context, &entries, verify.is_some())?;
    landing::refuse_behind_upstream(&git, &onto)?;

    let step = |Entry { named, plan }: &Entry| {
        let land = Land {
            run: named.id().clone(),
            work: Some(plan.work_id().clone()).filter(|work| work != named.id()),
            onto: onto.clone(),
            verify: verify.clone(),
            retries: options.retries,
            exact: options.exact,
            requests: options.shown.get(named.id()).copied(),
            alone: options.one_by_one,
            commits: options.commits.clone(),
            prepared: None,
            automatic: None,
            only_verified: !asked_for.contains(named.id()),
        };
        let title = plan.label.as_ref().or(plan.first_task()).unwrap_or(&plan.workflow.name);
        let options = task::Options {
            label: Some(format!("{} {}", named.id(), text::gist(title, 80))),
            timeout: options.timeout,
            sandbox: plan.confined().map(|confined| confined.sandbox),
            continue_on_error: true,
            ..Default::default()
        };
        let task = Task { call: Call::Land(Box::new(land)), input: String::new(), options };
        // No step waits for the one before it.
        Step { needs: Some([].into()), ..task.into() }
    };
    let settings = context.settings()?;
    let defaults = Defaults::default();
    let name = format!("land {} on {onto}", units::count(entries.len() as u64, "run"));
    let steps = entries.iter().map(step).collect();
    let compiled = CompiledWorkflow {
        workflow: context.compiler(&settings, &defaults, cwd).workflow(name, String::new(), steps, Vec::new())?,
        runtimes: Default::default(),
        worktrees: Some(worktrees),
        confinement: confinement(&entries),
        notes,
    };
    let options = spec::Options {
        label: options.label.clone(),
        notify: options.notify.clone(),
        budget: options.budget,
        // Nothing that its checks write is kept.
        no_sync_work: true,
        ..Default::default()
    };
    let target = Target::Compiled(Box::new(compiled));
    submit::submit_one(
        context,
        RunSpec { target, tasks: Tasks::Text(String::new()), options, origin: Origin::Delivery },
    )
}

/// As [`land`], for a caller that may be in any directory.
#[cfg(feature = "top")]
pub fn land_where_submitted(context: &Context, run: &RunDir, options: &Options) -> Result<Submitted> {
    land(&Context { cwd: Some(run.plan()?.workflow.cwd), ..context.clone() }, std::slice::from_ref(run), options)
}

/// The heads of the repository's work that is ready and verified, in the order in which it was submitted. What
/// has a follower is for a pull request.
fn ready(context: &Context, here: &Worktrees) -> Result<Vec<RunDir>> {
    let mut found = Vec::new();
    for stored in work::open(context)? {
        let Some((head, plan)) = stored.head_run().and_then(|head| head.plan().ok().map(|plan| (head, plan))) else {
            continue;
        };
        let is_ready = || work::status(context, &stored).is_some_and(|it| it.state == WorkState::Ready && it.verified);
        if plan.worktrees.as_ref().is_some_and(|trees| trees.git_dir == here.git_dir)
            && stored.live_follower().is_none()
            && is_ready()
        {
            found.push((plan.work.first.map_or(plan.submitted, |first| first.submitted), head));
        }
    }
    found.sort_by_key(|(submitted, _)| *submitted);
    Ok(found.into_iter().map(|(_, head)| head).collect())
}

/// One for each piece of work. It refuses a run that could never be landed in this repository.
fn entries(runs: &[RunDir], here: &Worktrees, exact: bool) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    for named in runs {
        let id = named.id();
        let own = named.plan()?;
        match own.worktrees.as_ref().filter(|_| own.workflow.has_trees()) {
            None => {
                return Err(Error::new(format!("the run {id} used no worktree, so it has no changes to land"))
                    .hint("its steps worked in the directory itself; --worktree keeps their work apart"));
            }
            Some(trees) if trees.git_dir != here.git_dir => {
                return Err(Error::new(format!("the run {id} is of another repository, {}", trees.checkout.display()))
                    .hint("land it from there"));
            }
            Some(_) => {}
        }
        if seen.insert(if exact { id.clone() } else { own.work_id().clone() }) {
            let head = if exact { None } else { named.work()?.head_run() };
            entries.push(Entry { named: named.clone(), plan: head.map_or(Ok(own), |head| head.plan())? });
        }
    }
    if entries.is_empty() {
        return Err(Error::new("no work of this repository is both ready and verified")
            .hint(hint![Verb::Status, " shows what there is; work that is not verified lands when it is named"]));
    }
    Ok(entries)
}

/// What the user should know at once. It is an error if nothing could land.
fn notes(context: &Context, entries: &[Entry], has_verify: bool) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let mut hopeless = Vec::new();
    for Entry { named, plan } in entries {
        let run = context.home.run(&plan.run_id);
        if run.id() != named.id() {
            notes.push(format!("the work of {} is in the run {}, so that is landed", named.id(), run.id()));
        }
        match state_if_landable(context, &run) {
            Err(error) => hopeless.push(error),
            Ok(State::Complete) if !has_verify && work::checks(&run, &run.load()?).is_empty() => {
                notes.push(format!("{} has no check, so it is landed unverified; --verify gives one", run.id()));
            }
            Ok(_) => {}
        }
    }
    if hopeless.len() == entries.len() {
        return Err(hopeless.swap_remove(0));
    }
    notes.extend(hopeless.into_iter().map(|error| error.message));
    Ok(notes)
}

/// The run's state, unless it is known to have nothing to land.
fn state_if_landable(context: &Context, run: &RunDir) -> Result<State> {
    let id = run.id();
    let state = result::current(run).state;
    let refusal = |why: String, hint: Hint| Err(Error::new(format!("the run {id} {why}")).hint(hint));
    match state {
        _ if run.work()?.record.dismissal.is_some() => {
            refusal("is dismissed".into(), hint![Verb::Restore.on(id), " brings it back"])
        }
        State::Failed | State::Cancelled => refusal(
            format!("is {state}, and only complete work is landed"),
            hint![Verb::Status.on(id), " says what it needs"],
        ),
        State::Complete if work::is_empty(context, &run.work()?.record, &run.load()?) => {
            refusal("has no changes to land".into(), hint![Verb::Result.on(id), " may say why"])
        }
        State::Complete | State::Queued | State::Running | State::Paused => Ok(state),
    }
}

/// What the sandboxes of all the work were found to reach when it was submitted, before it could plant any link.
fn confinement(entries: &[Entry]) -> Option<Confinement> {
    let all = entries.iter().filter_map(|entry| entry.plan.confined()).map(|confined| confined.confinement);
    all.reduce(|mut joined, other| {
        joined.locked.extend(other.locked);
        joined.writable.extend(other.writable);
        joined
    })
}
