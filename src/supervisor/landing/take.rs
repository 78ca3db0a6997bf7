//! Finds the run that has a step's work, and takes from it all that the landing will need.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use runner::{crash, durable};

use super::{Lander, git_in_checkout};
use crate::engine::Engine;
use crate::engine::landing::TakeRequest;
use crate::model::account;
use crate::model::check::{self, Check};
use crate::model::id::StepId;
use crate::model::land::{Candidate, Land, LandOutcome, LandingFact, Rejection, Setup};
use crate::model::outcome::{Fault, Reason, State};
use crate::model::plan::{Plan, Worktrees};
use crate::model::sandbox::Sandbox;
use crate::model::span::{self, Unit};
use crate::model::text;
use crate::model::text::short;
use crate::model::work::ConcernKind;
use crate::runtime;
use crate::store::{RunDir, StoredWork};
use crate::supervisor::tree_ops::lasting;
use crate::worktree::{self, Git};

const CHAIN_DIR_VARIABLE: &str = "COHORT_CHAIN_DIR";

impl Lander<'_> {
    pub(super) fn take(&self, requests: &[TakeRequest]) -> io::Result<Vec<LandingFact>> {
        if let Some(rules) = self.changed_project() {
            return Ok(vec![LandingFact::ProjectChanged(Box::new(rules))]);
        }
        let take_all = |tree: &worktree::Tree| {
            let git = git_in_checkout(tree);
            let mut facts = Vec::new();
            for request in requests {
                facts.push(match lasting(self.look_at(&git, request))? {
                    Ok(fact) => fact,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
                    Err(error) => left_out(&request.step, Reason::Corrupt, format!("it cannot be read: {error}")),
                });
            }
            // The inputs of the checks, before the facts that name them.
            let steps = requests.iter().map(|request| &request.step);
            crash::around("land.inputs", || self.tree_ops.run.sync_steps(steps)).map(|()| facts)
        };
        let give_up = |error| requests.iter().map(|it| left_out(&it.step, Reason::Exit, format!("{error}"))).collect();
        self.with_git(take_all, give_up)
    }

    fn look_at(&self, git: &Git, request: &TakeRequest) -> io::Result<LandingFact> {
        let landing = &self.tree_ops.run;
        let step = &request.step;
        let land = self.land_at(step)?;
        let work = self.work(land.work_id())?;
        if land.prepared.is_some() && request.sent_by.is_none() {
            return self.take_run(git, step.clone(), land, &landing.home().run(&land.run));
        }
        let repair = request.sent_by.as_ref().map(|sender| landing.family().child_of(sender)).transpose()?.flatten();
        // A repair that is not complete is followed as in any landing, unless it needs a person.
        let is_repairing =
            repair.as_ref().and_then(RunDir::state).is_some_and(|it| !matches!(it, State::Complete | State::Paused));
        if land.automatic.is_some() && !is_repairing {
            return self.take_or_watch(step, land, &work, |head| self.take_run(git, step.clone(), land, head));
        }
        if work.record.dismissal.is_some() {
            return Ok(ended(step, LandOutcome::Dismissed));
        }
        let named = land.exact.then(|| landing.home().run(&land.run));
        let found = repair.or(named).or_else(|| work.head_run());
        let Some((state, run)) = found.and_then(|run| Some((run.state()?, run))) else {
            return Ok(ended(step, after_removal(land, &work)));
        };
        let id = run.id();
        let step = step.clone();
        Ok(match (state, &request.previous) {
            // It has come to rest since it was asked about.
            (State::Complete | State::Paused, _) if land.automatic.is_some() => LandingFact::WorkChanged { step },
            (State::Complete, _) => self.take_run(git, step, land, &run)?,
            (State::Queued | State::Running, _) if request.deadline.is_some_and(|at| at <= runner::now()) => {
                left_out(&step, Reason::Timeout, format!("the run {id} was still {state} when its time was up"))
            }
            (State::Queued | State::Running, _) => {
                run.add_waiter_if_present(&landing.home().lock_queue()?, landing.id())?;
                LandingFact::Awaits { step, run: id.clone() }
            }
            // The repair came to nothing, so the work is as it was before.
            (State::Failed, Some(previous)) if request.sent_by.is_some() => {
                LandingFact::Taken { step, candidate: Box::new((**previous).clone()) }
            }
            (State::Cancelled, Some(_)) if request.sent_by.is_some() => {
                let rejection = Rejection::new(Reason::Dependency, ConcernKind::Landing, "its repair was cancelled");
                LandingFact::Rejected { step, rejection: rejection.into() }
            }
            (State::Failed | State::Cancelled | State::Paused, _) => left_out(
                &step,
                Reason::Dependency,
                format!("the run {id} is {state}, and only complete work is landed"),
            ),
        })
    }

    fn take_run(&self, git: &Git, step: StepId, land: &Land, run: &RunDir) -> io::Result<LandingFact> {
        let engine = run.load()?;
        let id = run.id();
        let plan = engine.plan();
        if *id == land.run && land.requests.is_some_and(|shown| shown != engine.requests()) {
            return Ok(left_out(&step, Reason::Dependency, format!("the run {id} has changed since it was shown")));
        }
        let prepared = land.prepared.as_ref().filter(|_| *id == land.run);
        let units = prepared.map_or_else(|| engine.complete_units(), |it| it.units.clone());
        let is_repair = plan.work.repairs.is_some();
        let spans = span::all(&units);
        // The merge judges what a repair has kept, and what is taken back of work that is on a branch.
        let record = run.work()?.record;
        let is_for_the_merge = is_repair || record.was_delivered();
        let is_empty = spans.is_empty() || !is_for_the_merge && worktree::are_nil(git, &spans)?;
        let Some(trees) = plan.worktrees.as_ref().filter(|_| !is_empty) else {
            return Ok(left_out(&step, Reason::Dependency, format!("the run {id} has no changes to land")));
        };
        let ends = span::ends(&units);
        let concerns = engine.concerns_for_review();
        // A branch of its own is where a person will look at it, and a pull request lists its concerns.
        let is_approved = record.is_approved(id, &ends) || land.prepared.is_some() && !concerns.is_empty();
        let has_landed = record.landings.iter().any(|landed| landed.ends == ends);
        if let Some(concern) = concerns.first().filter(|_| !is_approved && !has_landed) {
            let error = format!("it needs review: {}", concern.headline());
            return Ok(left_out(&step, Reason::Review, error));
        }
        let confined = plan.confined();
        let is_provided_for = |sandbox: &Sandbox| {
            self.plan
                .confinement
                .as_ref()
                .is_some_and(|own| sandbox.write.iter().all(|path| own.writable.contains_key(path)))
        };
        if confined.as_ref().is_some_and(|confined| !is_provided_for(&confined.sandbox)) {
            let error =
                format!("the run {id} has a sandbox that its work had not when this landing began; land it again");
            return Ok(left_out(&step, Reason::Dependency, error));
        }

        let mut notes = Vec::new();
        if engine.units(|_| true) != units {
            notes.push("the changes of its steps that did not complete were not taken".into());
        }
        notes.extend(plan.work.unfinished.clone());
        let ignored: Vec<_> = run.ignored_by(&engine)?.into_iter().map(|file| file.path).collect();
        if !ignored.is_empty() {
            notes.push(format!("git ignores {}, which the run wrote and which does not land", text::paths(&ignored)));
        }
        let users_home = runtime::variable(&self.tree_ops.environ, "HOME");
        let redactor = run.home().redactor(plan, engine.secrets().and(&self.plan.secrets), users_home);
        let candidate = Candidate {
            work: plan.work_id().clone(),
            run: id.clone(),
            is_head: !land.exact,
            is_repair,
            is_approved,
            requests: engine.requests(),
            recorded_as: plan.recorded_as().clone(),
            base: trees.base.clone(),
            ends,
            message: match &land.commits.message {
                Some(message) => account::with_trailer(&redactor.apply(message), id),
                None => account::commit_message(plan, run.answer(plan).as_deref(), &redactor),
            },
            redactor,
            setup: self.setup_for(plan, trees),
            checks: check::with_project(
                match &land.verify {
                    Some(script) => vec![self.own_check(script)],
                    None => self.take_checks(git, &step, run, &engine, trees, &units)?,
                },
                self.plan.project.verify.as_deref(),
            ),
            sandbox: confined.map(|confined| confined.sandbox),
            stacked_on: plan.work.stacked_on.clone(),
            ignored,
            task: plan.submitted_task(),
            // Work that lands on another branch has left what it started from behind.
            builds_on: if plan.work.landing.as_ref().is_some_and(|own| own.onto == land.onto) {
                plan.work.builds_on.clone()
            } else {
                Vec::new()
            },
            units,
            notes,
        };
        let is_unfinished = plan.work.unfinished.is_some() || engine.unfinished_steps(None).is_some();
        if land.only_verified && (candidate.checks.is_empty() || is_unfinished) {
            let error = format!("its work has gone on in the run {id}, which is not verified; name that to land it");
            return Ok(left_out(&step, Reason::Verify, error));
        }
        Ok(LandingFact::Taken { step, candidate: Box::new(candidate) })
    }

    /// The project's set-up as it is now, unless the run had another.
    fn setup_for(&self, plan: &Plan, trees: &Worktrees) -> Option<Setup> {
        let own = trees.setup.as_ref().filter(|script| Some(*script) != plan.project.setup.as_ref());
        let script = own.or(self.plan.project.setup.as_ref()).or(trees.setup.as_ref())?;
        Some(Setup { script: script.clone(), timeout: trees.setup_timeout })
    }

    /// `--verify` runs in the folder that the landing was submitted from.
    fn own_check(&self, script: &str) -> Check {
        let cwd = self.plan.workflow.cwd.strip_prefix(&self.tree_ops.worktrees.checkout).unwrap_or(Path::new(""));
        Check { script: script.to_owned(), cwd: cwd.to_owned(), ..Check::default() }
    }

    /// The run's checks, with copies of the files that they read.
    fn take_checks(
        &self,
        git: &Git,
        step: &StepId,
        run: &RunDir,
        engine: &Engine,
        trees: &Worktrees,
        units: &[Unit],
    ) -> io::Result<Vec<Check>> {
        let landing = &self.tree_ops.run;
        let folder = RunDir::check_files(step, run);
        let taken: HashSet<&String> = units.iter().flat_map(|unit| &unit.step_ends).collect();
        let mut checks: Vec<Check> = run.checks(engine, &taken).into_iter().map(|held| held.check).collect();
        landing.copy_inputs(&run.move_inputs(&mut checks, &folder))?;
        if may_read_chain_dir(git, run, &checks, units)? {
            let copy = folder.join("chain");
            durable::remove_tree(&landing.path().join(&copy))?;
            durable::copy_tree(&run.chain_dir(), &landing.path().join(&copy))?;
            for check in &mut checks {
                check.move_paths(&run.chain_dir(), &landing.path().join(&copy));
                check.chain_dir = Some(copy.clone());
            }
        }
        checks.iter_mut().for_each(|check| check.move_paths(&trees.checkout, &self.tree_ops.worktrees.checkout));
        Ok(checks)
    }
}

/// Checks that have a chain directory of their own cannot stand for one another, so they get one only if the work
/// names it anywhere.
fn may_read_chain_dir(git: &Git, run: &RunDir, checks: &[Check], units: &[Unit]) -> io::Result<bool> {
    if checks.is_empty() || durable::names(&run.chain_dir())?.is_empty() {
        return Ok(false);
    }
    let path = run.chain_dir().to_string_lossy().into_owned();
    let mut texts = checks.iter().flat_map(|check| check.env.values().chain([&check.script]));
    if texts.any(|text| text.contains(CHAIN_DIR_VARIABLE) || text.contains(&path)) {
        return Ok(true);
    }
    for end in span::ends(units) {
        if git.has_text(&end, CHAIN_DIR_VARIABLE)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The run that was to land is gone. That dismisses its work, unless it had landed.
fn after_removal(land: &Land, work: &StoredWork) -> LandOutcome {
    let removed = work.head().and_then(|head| work.record.runs[head].removed.as_ref());
    let last_landing = work.record.landings.last().map(|landed| &landed.commit);
    match removed.map_or(last_landing, |removed| removed.status.as_ref()?.commit.as_ref()) {
        _ if land.exact => {
            LandOutcome::LeftOut(Fault::new(Reason::Dependency, format!("the run {} is removed", land.run)))
        }
        Some(commit) => LandOutcome::Present { summary: format!("it has landed already, as {}", short(commit)) },
        None => LandOutcome::Dismissed,
    }
}

fn ended(step: &StepId, outcome: LandOutcome) -> LandingFact {
    LandingFact::Ended { step: step.clone(), outcome, notes: Vec::new() }
}

fn left_out(step: &StepId, reason: Reason, error: String) -> LandingFact {
    ended(step, LandOutcome::LeftOut(Fault::new(reason, error)))
}
