//! Whether a run that waits for pieces of work can go on. This writes nothing.
//!
//! Each run looks only at the work that it names. One that is blocked pauses, and so blocks those that wait for it.

use super::follower::{self, FollowerNeeds};
use crate::engine::{Engine, Until, Wait};
use crate::model::id::StepId;
use crate::model::outcome::{Fault, Reason, State, StepState};
use crate::model::start::LateStart;
use crate::model::units;
use crate::model::work::Dependency;
use crate::store::{Home, RunDir, Standing};

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// These steps of a landing or a follower have work to look at. [`StepId::RUN`] says that the run can start.
    Ready(Vec<StepId>),
    /// What it waits for is getting on by itself.
    Pending,
    /// It cannot go on without a person.
    Blocked(Fault),
}

/// `None` unless some of the run's `waits` are for pieces of work.
pub fn readiness(home: &Home, engine: &Engine, waits: &[Wait]) -> Option<Readiness> {
    let watched: Vec<&Wait> = waits.iter().filter(|wait| wait.until == Until::WorkChanged).collect();
    if watched.is_empty() {
        return None;
    }
    Some(match engine.unmet_dependencies() {
        Some(start) => of_dependencies(home, start),
        None if let Some((follow, state)) = engine.plan().workflow.follow().zip(engine.follower()) => {
            match follower::needs(&home.run(&engine.plan().run_id), follow, state) {
                FollowerNeeds::Attempt => Readiness::Ready(vec![watched[0].step.clone()]),
                FollowerNeeds::Nothing => Readiness::Pending,
                FollowerNeeds::Pause(fault) => Readiness::Blocked(fault),
            }
        }
        None => of_landing(home, engine, &watched),
    })
}

/// Whether a run that has no supervisor needs one for this.
pub fn needs_supervisor(engine: &Engine, readiness: &Readiness) -> bool {
    match readiness {
        Readiness::Ready(_) => true,
        Readiness::Pending => engine.blocked_by().is_some(),
        Readiness::Blocked(fault) => engine.blocked_by() != Some(fault),
    }
}

fn of_dependencies(home: &Home, start: &LateStart) -> Readiness {
    let mut all = Readiness::Ready(vec![StepId::RUN]);
    for dependency in &start.dependencies {
        match progress_of(home, dependency, start.branch()) {
            Progress::Done => {}
            Progress::Pending => all = Readiness::Pending,
            Progress::Stuck(why) => {
                let error = format!("it waits for {}, {why}", dependency.name());
                return Readiness::Blocked(Fault::new(Reason::Blocked, error));
            }
        }
    }
    all
}

/// How far a dependency has got.
enum Progress {
    Done,
    Pending,
    /// It needs a person, for this reason.
    Stuck(String),
}

fn progress_of(home: &Home, dependency: &Dependency, branch: Option<&str>) -> Progress {
    let work = match home.current_work(&dependency.work) {
        Ok(work) => work,
        Err(error) => return Progress::Stuck(format!("which cannot be read: {error}")),
    };
    Progress::Stuck(match (work.standing(branch), branch) {
        (Standing::Landed(_) | Standing::Merged(_) | Standing::DoneByHand | Standing::Dropped, _) => {
            return Progress::Done;
        }
        (Standing::Complete(head), None) if dependency.task.is_some() && head.is_empty_work() => {
            format!("whose run {} has changed nothing", head.id())
        }
        (Standing::Complete(_), None) => return Progress::Done,
        (Standing::Working, _) => return Progress::Pending,
        (Standing::Complete(head), Some(branch)) if is_watched(&head, branch) => return Progress::Pending,
        (Standing::Complete(head), Some(branch)) => format!("whose run {} is yet to be landed on {branch}", head.id()),
        (Standing::Deferred(head, why), _) => format!("whose run {} has not landed: {why}", head.id()),
        (Standing::Stopped(head, _), _) if is_blocked(&head) => "which is blocked".into(),
        (Standing::Stopped(head, State::Failed), _) => format!("whose run {} has failed", head.id()),
        (Standing::Stopped(head, state), _) => format!("whose run {} is {state}", head.id()),
        (Standing::Dismissed, _) => "which is dismissed".into(),
        (Standing::Removed, _) => "whose runs are removed".into(),
    })
}

fn is_blocked(run: &RunDir) -> bool {
    run.status().is_some_and(|status| status.cause.reason == Some(Reason::Blocked))
}

/// Whether an automatic landing will put the work of `head` on `branch`, or say why not.
pub fn is_watched(head: &RunDir, branch: &str) -> bool {
    let own = head.plan_as_submitted().ok().and_then(|plan| plan.work.landing);
    let Some(own) = own.filter(|own| own.onto == branch) else { return false };
    let landing = head.home().run(&own.run);
    let Some(status) = landing.status() else { return landing.exists() };
    let is_going = !status.state.is_at_rest() || status.cause.reason == Some(Reason::Blocked);
    let is_over = |state| matches!(state, StepState::Complete | StepState::Failed | StepState::Skipped);
    let is_open = status.steps.get(own.index).is_some_and(|step| !is_over(step.status));
    // Its step may have ended just now, with a record that the caller has not seen.
    let has_landed = || head.work().is_ok_and(|work| matches!(work.standing(Some(branch)), Standing::Landed(_)));
    is_going && is_open || landing.has_request(status.requests + 1) || has_landed()
}

fn of_landing(home: &Home, engine: &Engine, watched: &[&Wait]) -> Readiness {
    let onto = |step: &StepId| Some(engine.task(step)?.spec.land()?.onto.as_str());
    let mut due = Vec::new();
    let mut dismissed = Vec::new();
    let mut stuck = 0_u64;
    let mut is_moving = !engine.only_watches();
    for Wait { step, run, .. } in watched {
        // A landing is woken for each of its tasks, and most of the others are then yet to end. Whether those move or
        // are stuck no longer matters once one moves.
        if (is_moving || !due.is_empty()) && home.is_in_first_run(run) {
            continue;
        }
        match home.work(run).map(|work| work.standing(onto(step))) {
            // Looking at a record that cannot be read ends its step.
            Ok(Standing::Landed(_) | Standing::Complete(_) | Standing::Removed) | Err(_) => due.push(step.clone()),
            Ok(Standing::Dismissed | Standing::Merged(_) | Standing::DoneByHand | Standing::Dropped) => {
                dismissed.push(step.clone())
            }
            Ok(Standing::Working) => is_moving = true,
            Ok(Standing::Stopped(..) | Standing::Deferred(..)) => stuck += 1,
        }
    }
    if !due.is_empty() {
        Readiness::Ready(due)
    } else if is_moving {
        Readiness::Pending
    } else if stuck > 0 {
        let error = format!("{} cannot land without a person", units::count(stuck, "task"));
        Readiness::Blocked(Fault::new(Reason::Blocked, error))
    } else {
        // These go last, so that work which is brought back meanwhile still lands.
        Readiness::Ready(dismissed)
    }
}
