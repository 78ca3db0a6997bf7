//! What the facts call for next.

use super::stage::{Kind, Stage};
use super::task::{Phase, TaskRun};
use super::{Engine, TreeStage};
use crate::model::Millis;
use crate::model::fact::Launch;
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::outcome::{Fault, Reason, Rest};
use crate::model::plan::{Context, Session};

/// Each action is answered by a fact, after which it is no longer called for. `Stop` and the two
/// `Await`s are answered later, and are asked for again until then.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    AwaitDependency(RunId),
    AwaitAdmission,
    Expand(StepId),
    /// Record the checkout as it is now, for this stage's worktrees.
    Snapshot(StepId),
    MakeTree {
        step: StepId,
        tree: StepId,
        commit: String,
    },
    /// Once the step has a slot in each of its pools.
    Launch(Launch),
    Stop(JobId),
    Save(StepId),
    CloseTree(StepId),
    Rest(Rest),
}

#[derive(Debug, Default)]
pub struct Decision {
    pub actions: Vec<Action>,
    /// When there will be more to do even without a new fact.
    pub wake_at: Option<Millis>,
}

/// What a run with no supervisor needs before one is worth starting.
#[derive(Debug, PartialEq)]
pub enum Need {
    Nothing,
    Dependency(RunId),
    Slot,
    Supervisor,
}

impl Decision {
    fn wake_by(&mut self, at: Millis) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

impl Engine {
    pub fn next(&self, now: Millis) -> Decision {
        let mut decision = Decision::default();
        for (job, not_before) in self.notices.pending() {
            match not_before <= now {
                true => decision.actions.push(Action::Launch(Launch::plain(job))),
                false => decision.wake_by(not_before),
            }
        }
        if self.rest.is_some() {
            return decision;
        }
        let stage = self.current.as_ref().map(|id| &self.stages[id]);
        match (self.goal(stage), stage, &self.plan.after) {
            (Some(rest), ..) => self.wind_down(rest, stage, &mut decision),
            (None, _, Some(after)) if !self.released => decision.actions.push(Action::AwaitDependency(after.clone())),
            (None, ..) if self.queued_since.is_some() => decision.actions.push(Action::AwaitAdmission),
            (None, stage, _) => stage.into_iter().for_each(|stage| self.carry_on(stage, now, &mut decision)),
        }
        decision
    }

    pub fn need(&self, now: Millis) -> Need {
        match &self.next(now).actions[..] {
            _ if !self.in_flight.is_empty() => Need::Supervisor,
            [] if self.rest.is_some() => Need::Nothing,
            [Action::AwaitDependency(run)] => Need::Dependency(run.clone()),
            [Action::AwaitAdmission] => Need::Slot,
            _ => Need::Supervisor,
        }
    }

    /// Where the run is heading, once it is to start nothing new.
    fn goal(&self, stage: Option<&Stage>) -> Option<Rest> {
        let Some(stage) = stage else { return Some(Rest::Complete) };
        if let Some(fault) = self.abort.clone().or_else(|| stage.failure()) {
            Some(Rest::Failed(fault))
        } else if self.is_cancelled() {
            Some(Rest::Cancelled)
        } else if let Some(fault) = &self.halt {
            Some(Rest::Paused(fault.clone()))
        } else if let (Kind::Gate { question, .. }, true) = (&stage.kind, self.released) {
            Some(Rest::Paused(Fault::new(Reason::Approval, format!("step {} asks: {question}", stage.id))))
        } else {
            None
        }
    }

    fn wind_down(&self, rest: Rest, stage: Option<&Stage>, decision: &mut Decision) {
        let (ending, interrupt) = match &rest {
            Rest::Paused(fault) => (false, fault.reason == Reason::Budget),
            Rest::Complete | Rest::Failed(_) | Rest::Cancelled => (true, true),
        };
        let before = decision.actions.len();
        let mut running = false;
        // After `resume --failed`, a stage beyond the current one may have been left part-way.
        let later = stage.into_iter().flat_map(|stage| self.stages.range(&stage.id..).map(|(_, stage)| stage));
        for task in later.flat_map(Stage::open) {
            if let Some(job) = task.running() {
                running = true;
                // A check costs no tokens, so a budget lets it finish.
                if ending || interrupt && task.spec.agent().is_some() && job.part == Part::Work {
                    decision.actions.push(Action::Stop(job.clone()));
                }
            } else if ending || task.has_ended() {
                decision.actions.extend(tidy(task));
            } else if task.is_verifying() && matches!(task.phase, Phase::Due(None)) && self.lets_steps_finish() {
                decision.actions.push(self.step_forward(task, None));
            }
        }
        if !running && decision.actions.len() == before {
            let shared = self.trees.get(&StepId::RUN).filter(|tree| {
                matches!(tree.stage, TreeStage::AwaitingSetup | TreeStage::Ready | TreeStage::Suspect(_))
            });
            decision.actions.push(if ending && shared.is_some() {
                Action::CloseTree(StepId::RUN)
            } else {
                Action::Rest(rest)
            });
        }
    }

    /// Whether the pause at hand lets a step that has done its work go on to its `verify`.
    fn lets_steps_finish(&self) -> bool {
        self.queued_since.is_none()
            && self.halt.as_ref().is_some_and(|halt| matches!(halt.reason, Reason::Requested | Reason::Budget))
    }

    fn carry_on(&self, stage: &Stage, now: Millis, decision: &mut Decision) {
        if stage.unexpanded().is_some() {
            return decision.actions.push(Action::Expand(stage.id.clone()));
        }
        let concurrency = stage.group().map_or(1, |group| group.concurrency as usize);
        let held_back = stage.open().any(TaskRun::awaits_quota);
        let room = if held_back { 0 } else { concurrency.saturating_sub(stage.open().len()) };
        for task in stage.open().chain(stage.waiting().take(room)) {
            let action = match &task.phase {
                Phase::Running => None,
                Phase::Ended(_) => tidy(task),
                Phase::Due(Some(delay)) if delay.until > now => {
                    decision.wake_by(delay.until);
                    None
                }
                Phase::Due(_) if held_back && task.jobs.is_empty() => None,
                Phase::Due(_) | Phase::Waiting => Some(self.step_forward(task, Some(stage))),
            };
            // Every task of a stage asks for the same snapshot.
            let repeated = matches!(action, Some(Action::Snapshot(_)))
                && decision.actions.iter().any(|asked| Some(asked) == action.as_ref());
            decision.actions.extend(action.filter(|_| !repeated));
        }
    }

    /// The next thing to do for a task that is due: its worktree, that tree's set-up, or a job.
    fn step_forward(&self, task: &TaskRun, stage: Option<&Stage>) -> Action {
        let launch = || Action::Launch(task.next_launch(|| self.origin(task)));
        let (Some(id), Some(worktrees)) = (task.tree(), &self.plan.worktrees) else { return launch() };
        let make =
            |commit: &String| Action::MakeTree { step: task.id.clone(), tree: id.clone(), commit: commit.clone() };
        match self.trees.get(&id).map(|tree| (&tree.stage, &tree.tip)) {
            Some((TreeStage::Ready, _)) => launch(),
            Some((TreeStage::AwaitingSetup, _)) => Action::Launch(Launch::plain(task.next_job(Part::Setup))),
            Some((TreeStage::Suspect(_), _)) if task.unsaved => Action::Save(task.id.clone()),
            Some((TreeStage::Suspect(_), _)) => Action::CloseTree(id.clone()),
            Some((TreeStage::Kept(_) | TreeStage::Removed, tip)) => make(tip),
            // A new tree sees what the steps before it did, wherever they did it.
            None => match (self.trees.get(&StepId::RUN), stage) {
                (Some(shared), _) => make(&shared.tip),
                (None, Some(stage)) if self.checkout_used => {
                    stage.base.as_ref().map_or_else(|| Action::Snapshot(stage.id.clone()), make)
                }
                (None, _) => make(&worktrees.base),
            },
        }
    }

    /// The conversation that a task's first attempt forks.
    fn origin(&self, task: &TaskRun) -> Option<Session> {
        match &task.spec.agent()?.context {
            Context::Fresh => None,
            Context::Fork(session) => Some(session.clone()),
            Context::Previous => {
                let mut earlier = self.stages_before(&task.id).flat_map(|stage| stage.tasks().iter().rev());
                let previous = earlier.find(|earlier| earlier.spec.agent().is_some())?;
                previous.session().filter(|_| previous.spec.runtime() == task.spec.runtime()).cloned()
            }
        }
    }
}

/// What is left to do about a task's worktree once nothing more is to run in it.
fn tidy(task: &TaskRun) -> Option<Action> {
    if task.unsaved {
        Some(Action::Save(task.id.clone()))
    } else {
        task.holds_tree.then(|| Action::CloseTree(task.id.clone()))
    }
}
