//! Why a run must stay: it is in use, or it holds work that nobody has taken.

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::judge::work::may_fall_away;
use crate::model::Millis;
use crate::model::error::Result;
use crate::model::hint::Verb;
use crate::model::id::{RunId, StepId};
use crate::model::outcome::State;
use crate::model::plan::Parent;
use crate::model::work::{Removed, WorkStatus};
use crate::ops::deliver::changes;
use crate::ops::query::live_landings::LiveLandings;
use crate::ops::query::work;
use crate::ops::{Context, schedule};
use crate::reconcile::{self, Finding};
use crate::store::{RunDir, StoredWork};

/// A run that might be removed.
pub struct Removable<'a> {
    run: &'a RunDir,
    engine: &'a Engine,
    work: StoredWork,
    status: Option<WorkStatus>,
}

fn is_live(run: &RunDir) -> bool {
    reconcile::outcome(run).is_none()
}

/// Why no flag can remove the run.
pub fn in_use(run: &RunDir, engine: Option<&Engine>, landings: &mut LiveLandings) -> Result<Option<String>> {
    let home = run.home();
    let id = run.id();
    let plan = engine.map(Engine::plan);
    let waits =
        |waiter: &RunDir| waiter.status().is_some_and(|status| matches!(status.state, State::Queued | State::Paused));
    let unreadable_and_idle =
        engine.is_none() && !matches!(reconcile::inspect(run), Ok(Finding::Supervised) | Err(_)) && !home.is_active(id);
    Ok(if is_live(run) && !unreadable_and_idle {
        let state = run.status().map(|status| status.state).filter(|state| !state.has_ended());
        Some(format!("it is {}; {} ends it", state.unwrap_or(State::Running), Verb::Cancel.on(id)))
    } else if plan.and_then(|plan| plan.firing.as_ref()).is_some_and(|it| schedule::is_under_way(home, it)) {
        Some("its schedule has yet to record it; `cohort reconcile` does that".into())
    } else if let Some((_, child)) = run.family().descendants()?.iter().find(|(_, child)| is_live(child)) {
        Some(format!("it has a live child, {}", child.id()))
    } else if let Some(plan) = plan.filter(|plan| plan.workflow.has_trees())
        && let Some(landing) = landings.of(home, plan.work_id())?
    {
        Some(format!("the landing {landing} has its work, and has not ended"))
    } else if let Some(dependant) = plan.map(|plan| dependant_of(run, plan.work_id())).transpose()?.flatten() {
        Some(format!("the run {dependant} is to start from its work"))
    } else {
        run.waiters()?.iter().find(|id| waits(&home.run(id))).map(|waiter| format!("the run {waiter} waits for it"))
    })
}

/// A run that is yet to take the changes of `run`. One that starts from a branch needs only the work's record.
fn dependant_of(run: &RunDir, work: &RunId) -> Result<Option<RunId>> {
    let needs_it = |waiter: &RunDir| {
        let start = waiter.plan_as_submitted().ok().and_then(|plan| plan.start);
        start.is_some_and(|start| start.branch().is_none())
            && is_live(waiter)
            && waiter.load().is_ok_and(|it| it.is_yet_to_start())
    };
    let waiters = run.home().work_waiters(work)?;
    let is_wanted = || run.work().is_ok_and(|work| work.is_head(run.id()) && work.record.dismissal.is_none());
    Ok(waiters.into_iter().find(needs_it).filter(|_| is_wanted()).map(|waiter| waiter.id().clone()))
}

impl<'a> Removable<'a> {
    pub fn read(context: &Context, run: &'a RunDir, engine: &'a Engine) -> Result<Removable<'a>> {
        let stored = run.work()?;
        Ok(Removable { run, engine, status: work::status(context, &stored), work: stored })
    }

    pub fn work(&self) -> &StoredWork {
        &self.work
    }

    /// What its work's record keeps of it.
    pub fn remains(&self) -> Removed {
        let own = self.work.record.position(self.run.id()).map(|index| &self.work.record.runs[index]);
        let stands = self.work.is_head(self.run.id()) && !self.is_open();
        let status = self.status.clone().filter(|_| stands).map(Box::new);
        Removed { changed: own.is_some_and(|member| self.work.has_changed(member)), stands, status }
    }

    /// Whether its piece of work still needs somebody.
    fn is_open(&self) -> bool {
        let is_task = || self.work.head_run().and_then(|head| head.load().ok()).is_some_and(|it| work::is_task(&it));
        self.status.as_ref().is_some_and(|status| !status.state.is_settled()) && is_task()
    }

    /// Why only `--force` removes it. `gc` gives the time before which it takes what has ended or was dismissed.
    ///
    /// `gone` are the runs that the same command has removed, or would have.
    pub fn holds(&self, context: &Context, cutoff: Option<Millis>, gone: &BTreeSet<RunId>) -> Option<String> {
        let id = self.run.id();
        let why = match &self.work.record.dismissal {
            Some(dismissal) if cutoff.is_some_and(|cutoff| dismissal.at > cutoff) => {
                Some("it was dismissed only lately".into())
            }
            Some(_) => None,
            None => self.holds_files(context).or_else(|| self.keeps_task_in_view(cutoff.is_some())),
        };
        let why = why.or_else(|| self.is_head_of_others(gone)).or_else(|| self.is_fallback());
        let why = why.or_else(|| self.is_followed()).or_else(|| self.is_awaited())?;
        Some(format!("{why}; {} gives that up", Verb::RemoveByForce.on(id)))
    }

    fn holds_files(&self, context: &Context) -> Option<String> {
        let run = self.run;
        let engine = self.engine;
        let id = self.run.id();
        let trees = engine.plan().worktrees.as_ref().and_then(|_| run.home().trees_of(id).ok()).unwrap_or_default();
        if let Some(tree) = trees.first() {
            return Some(format!("its worktree {} was kept, and may hold work", tree.display()));
        }
        if let Some((_, place)) = engine.salvaged().last().filter(|_| engine.state() != State::Complete) {
            return Some(format!("what its worktree held after a restart is in {place}"));
        }
        // A repair that led nowhere has nothing that is still wanted.
        if engine.plan().work.repairs.is_some() && self.status.is_some() && !self.is_open() {
            return None;
        }
        let steps: Vec<String> =
            changes::unapplied(context, run, engine).iter().take(10).map(StepId::to_string).collect();
        let first = steps.first()?;
        Some(format!(
            "the changes of step {} were not applied; see `cohort diff {id} --step {first}`",
            steps.join(", ")
        ))
    }

    /// `rm` of a work's last run is the user's own word that it is done with, and `gc` is not.
    fn keeps_task_in_view(&self, is_gc: bool) -> Option<String> {
        let id = self.run.id();
        let state = self.status.as_ref()?.state;
        (is_gc && self.work.is_head(id) && self.is_open()).then(|| {
            format!("its work is {state}, and has neither landed nor been dismissed with {}", Verb::Dismiss.on(id))
        })
    }

    /// Any run of a piece of work can be named to show, continue or land its head, so the head is the last to go.
    fn is_head_of_others(&self, gone: &BTreeSet<RunId>) -> Option<String> {
        let id = self.run.id();
        if self.status.is_none() || !self.work.is_head(id) {
            return None;
        }
        let members = self.work.record.runs.iter().map(|member| &member.run);
        let remains = |other: &&RunId| *other != id && !gone.contains(*other) && self.run.home().run(other).exists();
        let others: Vec<&str> = members.filter(remains).map(RunId::as_str).take(10).collect();
        (!others.is_empty()).then(|| format!("it has the work of {}, which must be removed first", others.join(", ")))
    }

    /// A live run or a repair may come to nothing, and then the run before it is the head again.
    fn is_fallback(&self) -> Option<String> {
        let work = &self.work;
        let head = work.head()?;
        let is_live = work.unfinished().is_some();
        if !is_live && !self.is_open() {
            return None;
        }
        let own = work.record.position(self.run.id())?;
        let is_fallback =
            may_fall_away(&work.record.runs[..=head], is_live).any(|index| work.head_before(index) == Some(own));
        is_fallback.then(|| format!("its work falls back on it if {} comes to nothing", work.record.runs[head].run))
    }

    /// A follower needs the head of its own work, and of the work that its request is stacked on. It names them by
    /// their first runs.
    fn is_followed(&self) -> Option<String> {
        let is_needed = self.work.is_head(self.run.id()) || self.work.id == *self.run.id();
        if !is_needed || self.work.record.dismissal.is_some() {
            return None;
        }
        let waiters = self.run.home().work_waiters(&self.work.id).unwrap_or_default();
        let is_follower = |run: &&RunDir| run.status().is_some_and(|it| it.follows.is_some() && !it.state.has_ended());
        waiters.iter().find(is_follower).map(|follower| format!("the follower {} needs it", follower.id()))
    }

    fn is_awaited(&self) -> Option<String> {
        if self.engine.has_unsettled_notice() {
            return Some("its notice is not delivered yet".into());
        }
        match &self.engine.plan().parent {
            Some(Parent::Run { run_id }) if is_live(&self.run.home().run(run_id)) => {
                Some(format!("its parent {run_id} is live, and its usage counts there"))
            }
            Some(Parent::Run { .. } | Parent::Conversation { .. }) | None => None,
        }
    }
}
