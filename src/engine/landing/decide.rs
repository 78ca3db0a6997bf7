//! What a landing calls for next.

use std::collections::HashMap;
use std::sync::Arc;

use super::state::{LandRun, LandStage};
use crate::engine::node::{Brake, Progress};
use crate::engine::task::TaskRun;
use crate::engine::waits::{Until, Wait};
use crate::engine::{Engine, Worktree};
use crate::judge::batch::{self, Entry};
use crate::model::Millis;
use crate::model::id::{JobId, RunId, StepId};
use crate::model::land::{Batch, Candidate, LandOutcome, Rejection};

/// The supervisor does one of these at a time.
#[derive(Clone, Debug, PartialEq)]
pub enum LandAction {
    /// Find the run that has each step's work, and take what the landing needs of it if it has finished.
    Take(Vec<TakeRequest>),
    Merge {
        members: Vec<StepCandidate>,
        /// What this landing has landed so far.
        landed: Vec<Arc<Candidate>>,
        /// Git's objects may have been left empty by a power cut.
        after_restart: bool,
    },
    CheckOut {
        batch: Arc<Batch>,
        /// The batch's commit, or that of its old tests.
        commit: String,
        /// There is no tree that could be used again.
        fresh: bool,
    },
    /// Make the batch's commits again, as the hooks have left them.
    Recommit {
        batch: Arc<Batch>,
        members: Vec<StepCandidate>,
    },
    Publish(Publication),
    LeaveOut(LeaveOutRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TakeRequest {
    pub step: StepId,
    /// The step whose child run has the work now.
    pub sent_by: Option<StepId>,
    /// What was taken before it went back to its agent.
    pub previous: Option<Arc<Candidate>>,
    /// From then on, work that is not finished is left out.
    pub deadline: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepCandidate {
    pub step: StepId,
    pub candidate: Arc<Candidate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    pub batch: Arc<Batch>,
    pub members: Vec<StepCandidate>,
    /// The landing is being stopped, so this is only to find out whether the branch has moved.
    pub is_withdrawn: bool,
    /// The status says what it waits for, so it may wait.
    pub blocked: Option<String>,
    /// Present once the branch has moved and `post-merge` has had its turn: what the user should know of both.
    pub after_post_merge: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaveOutRequest {
    pub member: StepCandidate,
    pub rejection: Rejection,
    /// The job in which the commit hooks failed on it.
    pub failed_hooks: Option<JobId>,
    pub repairs: u32,
    pub sent_by: Option<StepId>,
}

impl Engine {
    /// The steps whose work the landing is still to settle, in order.
    fn open_steps(&self) -> impl Iterator<Item = (&TaskRun, &LandRun)> {
        let count = if self.plan.workflow.is_landing() { self.plan.workflow.chain.len() } else { 0 };
        let steps = (0..count).map(|index| StepId::RUN.child(index)).filter(|step| self.is_open(step));
        steps.filter_map(|step| self.task(&step)).filter_map(|task| Some((task, task.land.as_deref()?)))
    }

    pub(super) fn is_open(&self, step: &StepId) -> bool {
        self.graph.get(step).is_some_and(|node| {
            let is_idle = node.task().is_some_and(|task| !task.has_ended() && task.running().is_none());
            node.progress == Progress::Active && node.brake == Brake::Off && is_idle
        })
    }

    pub fn land_run(&self, step: &StepId) -> Option<&LandRun> {
        self.task(step)?.land.as_deref()
    }

    fn member_at(&self, step: &StepId) -> Option<StepCandidate> {
        Some(StepCandidate { step: step.clone(), candidate: self.land_run(step)?.candidate.clone()? })
    }

    /// What is owed even by a landing that is paused or cancelled: a record of what has been decided.
    pub(in crate::engine) fn owed_by_landing(&self) -> Option<LandAction> {
        if let Some(open) =
            self.landing.batch.as_ref().filter(|open| open.has_passed() && !self.awaits_post_merge(open))
        {
            return Some(LandAction::Publish(Publication {
                batch: open.batch.clone(),
                members: open.steps().filter_map(|step| self.member_at(step)).collect(),
                is_withdrawn: self.graph.root().brake >= Brake::Hard,
                blocked: open.blocked.clone(),
                after_post_merge: self.notes_after_post_merge(open),
            }));
        }
        let step = self.landing.rejected.iter().find(|step| self.is_open(step))?;
        let land = self.land_run(step)?;
        let LandStage::Rejected(rejection) = &land.stage else { return None };
        Some(LandAction::LeaveOut(LeaveOutRequest {
            member: self.member_at(step)?,
            rejection: (**rejection).clone(),
            failed_hooks: land
                .failed_job
                .clone()
                .filter(|job| self.task(&job.step).is_some_and(|it| it.spec.runs_hooks())),
            repairs: land.repairs,
            sent_by: land.sent_by.clone(),
        }))
    }

    /// What a landing would begin next.
    pub(in crate::engine) fn next_in_landing(&self) -> Option<LandAction> {
        match &self.landing.batch {
            Some(open) if open.suite.is_some() || self.users_of(&StepId::RUN).next().is_some() => None,
            Some(open) if open.post_merge.is_some() => None,
            Some(open) if open.has_passed_hooks => Some(LandAction::Recommit {
                batch: open.batch.clone(),
                members: open.steps().filter_map(|step| self.member_at(step)).collect(),
            }),
            Some(open) => Some(LandAction::CheckOut {
                batch: open.batch.clone(),
                commit: open.commit().to_owned(),
                fresh: self.landing.is_tree_spoiled || !self.tree(&StepId::RUN).is_some_and(Worktree::is_open),
            }),
            None => self.take().or_else(|| self.merge_next()),
        }
    }

    fn take(&self) -> Option<LandAction> {
        let due = self.open_steps().filter(|(_, land)| matches!(land.stage, LandStage::Due));
        let request = |(task, land): (&TaskRun, &LandRun)| TakeRequest {
            step: task.id.clone(),
            sent_by: if land.awaits_repair { land.sent_by.clone() } else { None },
            previous: land.candidate.clone(),
            deadline: deadline(task, land),
        };
        let requests: Vec<TakeRequest> = due.map(request).collect();
        (!requests.is_empty()).then_some(LandAction::Take(requests))
    }

    fn merge_next(&self) -> Option<LandAction> {
        let open: Vec<(&TaskRun, &LandRun)> = self.open_steps().collect();
        let works = open.iter().enumerate().filter_map(|(index, (task, _))| Some((task.spec.land()?.work_id(), index)));
        let places: HashMap<&RunId, usize> = works.collect();
        let entry = |(task, land): &(&TaskRun, &LandRun)| Entry {
            is_ready: matches!(land.stage, LandStage::Ready),
            part: land.part,
            needs: land
                .candidate
                .iter()
                .flat_map(|it| &it.stacked_on)
                .filter_map(|it| places.get(it).copied())
                .collect(),
            alone: task.spec.land().is_some_and(|land| land.alone),
        };
        let chosen = batch::next(&open.iter().map(entry).collect::<Vec<_>>());
        let members: Vec<StepCandidate> =
            chosen.into_iter().filter_map(|index| self.member_at(&open[index].0.id)).collect();
        if members.is_empty() {
            return None;
        }
        let lands = self.tasks().filter_map(|task| task.land.as_deref());
        let landed = lands.filter(|land| matches!(land.outcome(), Some(LandOutcome::Landed { .. })));
        let landed = landed.filter_map(|land| land.candidate.clone()).collect();
        Some(LandAction::Merge { members, landed, after_restart: self.landing.has_restarted })
    }

    /// The runs that the landing's steps wait for.
    pub(in crate::engine) fn awaited_by_landing(&self) -> Vec<Wait> {
        let wait = |(task, land): (&TaskRun, &LandRun)| {
            let (run, until) = match &land.stage {
                LandStage::Awaiting(run) => (run, Until::Rested),
                LandStage::Watching(_) => (task.spec.land()?.work_id(), Until::WorkChanged),
                _ => return None,
            };
            Some(Wait { step: task.id.clone(), run: run.clone(), until, deadline: deadline(task, land) })
        };
        self.open_steps().filter_map(wait).collect()
    }

    /// Whether every step that has not ended is watching its work.
    pub fn only_watches(&self) -> bool {
        self.open_steps().all(|(_, land)| matches!(land.stage, LandStage::Watching(_)))
    }

    /// Whether a step is doing more with `work` than to watch it.
    pub fn is_landing(&self, work: &RunId) -> bool {
        let has_it = |task: &TaskRun| task.spec.land().is_some_and(|land| land.work_id() == work);
        self.open_steps().any(|(task, land)| has_it(task) && !matches!(land.stage, LandStage::Watching(_)))
    }

    pub fn last_batch(&self) -> Option<&Batch> {
        self.landing.last_batch.as_deref()
    }

    /// The batch that is merged, and neither published nor dropped yet.
    pub fn open_batch(&self) -> Option<&Batch> {
        self.landing.batch.as_ref().map(|open| &*open.batch)
    }
}

fn deadline(task: &TaskRun, land: &LandRun) -> Option<Millis> {
    Some(land.waits_since?.saturating_add(task.spec.options.timeout?))
}
