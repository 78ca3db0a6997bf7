//! What a run waits for outside itself: other runs, and pieces of work.

use std::sync::Arc;

use super::node::Brake;
use super::{Engine, FollowRun};
use crate::model::Millis;
use crate::model::id::{RunId, StepId};
use crate::model::outcome::{Fault, Reason, Rest};
use crate::model::start::{LateStart, StartFrom, Started};

/// A wait for another run. That run rings when it rests, and the reconciler sees to a deadline and to a crash.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// The step that waits, or [`StepId::RUN`] for a wait before the run's start.
    pub step: StepId,
    pub run: RunId,
    pub until: Until,
    pub deadline: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Ended,
    /// It has ended, or is paused.
    Rested,
    /// The piece of work that has this id has changed. All such waits of a run are judged together.
    WorkChanged,
}

/// How far a run has got with all that comes before its first step, in order.
#[derive(Clone, Debug, Default)]
pub(super) struct Preconditions {
    /// How many of the runs of `--after` are complete, or are not waited for any longer.
    pub released: usize,
    /// Its baseline has passed, or a person has said to go on without that.
    pub past_baseline: bool,
    pub dependencies_are_met: bool,
    pub ignores_dependencies: bool,
    pub has_started: bool,
}

impl Engine {
    /// The other runs and the pieces of work that it waits for.
    pub fn waits(&self) -> Vec<Wait> {
        let before_start = self.waits_before_start();
        if !before_start.is_empty() {
            return before_start;
        }
        self.awaited_by_follower().map_or_else(|| self.awaited_by_landing(), |wait| vec![wait])
    }

    pub(super) fn waits_before_start(&self) -> Vec<Wait> {
        let wait = |run: &RunId, until| Wait { step: StepId::RUN, run: run.clone(), until, deadline: None };
        if self.graph.root().brake != Brake::Off {
            Vec::new()
        } else if let Some(run) = self.awaited_run() {
            vec![wait(run, Until::Ended)]
        } else if let Some(baseline) = self.awaited_baseline() {
            vec![wait(baseline, Until::Rested)]
        } else {
            let dependencies = self.unmet_dependencies().into_iter().flat_map(|start| &start.dependencies);
            dependencies.map(|dependency| wait(&dependency.work, Until::WorkChanged)).collect()
        }
    }

    /// The next run of `--after`.
    pub(super) fn awaited_run(&self) -> Option<&RunId> {
        self.plan.after.get(self.preconditions.released)
    }

    /// Its baseline, unless it is past that.
    pub fn awaited_baseline(&self) -> Option<&RunId> {
        self.plan.baseline.as_ref().filter(|_| !self.preconditions.past_baseline)
    }

    /// Present until the pieces of work that it waits for are done.
    pub fn unmet_dependencies(&self) -> Option<&LateStart> {
        let is_past = self.preconditions.dependencies_are_met || self.preconditions.ignores_dependencies;
        if is_past || !self.plan.has_dependencies() { None } else { self.plan.start.as_ref() }
    }

    pub fn ignores_dependencies(&self) -> bool {
        self.preconditions.ignores_dependencies
    }

    /// Present until the files that its worktrees start from are settled.
    pub fn pending_start(&self) -> Option<&LateStart> {
        self.plan.start.as_ref().filter(|start| !self.preconditions.has_started && start.from != StartFrom::Directory)
    }

    /// Whether it has a late start, and has got no further than that.
    pub fn is_yet_to_start(&self) -> bool {
        self.pending_start().or(self.unmet_dependencies()).is_some()
    }

    /// Why it is paused, if that is for work which needs a person. It goes on by itself when that changes.
    pub fn blocked_by(&self) -> Option<&Fault> {
        match self.rest() {
            Some(Rest::Paused(fault)) if fault.reason == Reason::Blocked => Some(fault),
            Some(Rest::Paused(fault)) if self.halt.is_none() && self.awaited_by_follower().is_some() => Some(fault),
            Some(_) | None => None,
        }
    }

    pub(super) fn release(&mut self) {
        match self.awaited_run() {
            Some(_) => self.preconditions.released += 1,
            None => self.preconditions.past_baseline = true,
        }
    }

    pub(super) fn started(&mut self, started: Started) {
        self.preconditions.has_started = true;
        self.secrets = self.secrets.and(&started.secrets);
        Arc::make_mut(&mut self.plan).start_from(started);
    }

    /// What a queued run's status says of these `waits`.
    pub(super) fn describe_waits(&self, waits: &[Wait]) -> String {
        const NAMED: usize = 3;
        match waits.first() {
            None => String::new(),
            Some(Wait { until: Until::WorkChanged, .. }) => match self.unmet_dependencies() {
                None => self.follower().map_or("its work".into(), FollowRun::describe_wait),
                Some(start) => {
                    let named = start.dependencies.iter().take(NAMED).map(|dependency| dependency.name());
                    let more = start.dependencies.len().checked_sub(NAMED + 1).map(|more| format!("{} more", more + 1));
                    named.chain(more).collect::<Vec<_>>().join(", ")
                }
            },
            Some(Wait { run, .. }) if self.awaited_baseline() == Some(run) => format!("the baseline, run {run}"),
            Some(Wait { run, .. }) => format!("run {run}"),
        }
    }
}
