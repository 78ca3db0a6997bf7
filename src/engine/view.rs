//! The status that the facts add up to.

use std::collections::HashMap;

use super::stage::{Kind, Stage};
use super::task::{JobRecord, Phase, TaskRun};
use super::{Engine, TreeStage};
use crate::model::fact::{Activity, Ending};
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::outcome::{Fault, Reason, Rest, State, StepState};
use crate::model::plan::{Permissions, Task};
use crate::model::status::{
    ActivityState, AttemptStatus, GroupStatus, Remote, Status, StepStatus, Totals, WorktreeStatus,
};
use crate::model::usage::Usage;
use crate::model::{Millis, SCHEMA_VERSION, text};

/// What is known of a job in flight. None of it is a fact, and all of it can be found again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    pub pid: Option<i32>,
    pub keeper_pid: Option<i32>,
    pub last_activity_at: Option<Millis>,
    pub activity: Option<Activity>,
    pub remote: Option<Remote>,
}

/// What a status shows besides the facts.
#[derive(Debug, Default)]
pub struct Surroundings<'a> {
    pub now: Millis,
    pub pid: Option<i32>,
    pub live: HashMap<&'a JobId, &'a Live>,
    pub children: Vec<(StepId, RunId)>,
}

impl Engine {
    pub fn status(&self, around: &Surroundings) -> Status {
        let plan = &self.plan;
        let state = self.state();
        let (mut groups, mut steps) = (Vec::new(), Vec::new());
        for stage in self.stages.values() {
            let first = steps.len();
            steps.extend(stage.tasks().iter().map(|task| self.step(task, around)));
            match (stage.group(), &mut steps[first..]) {
                (_, []) => steps.push(self.stand_in(stage)),
                (Some(group), tasks) => {
                    let count = |state| tasks.iter().filter(|task| task.status == state).count() as u32;
                    groups.push(GroupStatus {
                        id: stage.id.clone(),
                        label: group.label.clone(),
                        concurrency: group.concurrency,
                        total: tasks.len() as u32,
                        running: count(StepState::Running),
                        complete: count(StepState::Complete),
                        failed: count(StepState::Failed),
                    });
                }
                // A loop that ran out of rounds fails at its last check.
                (None, [check, ..]) if stage.fault.is_some() => {
                    (check.status, check.cause) = (StepState::Failed, stage.fault.clone().into())
                }
                (None, _) => {}
            }
        }
        let in_flight: Usage =
            around.live.values().flat_map(|live| &live.activity).map(|activity| activity.usage).sum();
        let waiting_for = match &plan.after {
            Some(after) if !self.released => format!("run {after}"),
            _ => "a slot in the pool runs".into(),
        };
        Status {
            schema_version: SCHEMA_VERSION,
            run_id: plan.run_id.clone(),
            state,
            cause: self.rest().and_then(Rest::fault).into(),
            mode: plan.work.mode,
            name: plan.work.name.clone(),
            label: plan.label.clone(),
            pid: around.pid.filter(|_| state == State::Running),
            cwd: plan.work.cwd.clone(),
            started_at: plan.submitted_at(),
            last_update: around.now,
            ended_at: self.rest.as_ref().filter(|_| state.has_ended()).map(|&(_, at)| at),
            queued_ms: self.queued_ms,
            waiting_for: (state == State::Queued).then_some(waiting_for),
            runtimes: self.runtimes.iter().map(|(name, runtime)| (name.clone(), runtime.pin.clone())).collect(),
            totals: Totals {
                failed_steps: steps.iter().filter(|step| step.status == StepState::Failed).count() as u32,
                swept: steps.iter().map(|step| step.swept).sum(),
                ..(self.spent + in_flight).into()
            },
            budget: self.budget,
            parent: plan.parent.clone(),
            context: plan.fork,
            notice: self.notices.view(&plan.run_id),
            notes: self.notes(),
            revision: self.revision,
            requests: self.requests,
            stale: false,
            too_new: false,
            legacy: false,
            tree: None,
            groups,
            steps,
        }
    }

    fn notes(&self) -> Vec<String> {
        let salvaged = self.salvaged.iter().map(|(tree, place)| {
            let owner = if *tree == StepId::RUN { "the run".into() } else { format!("step {tree}") };
            format!("after a restart, the worktree of {owner} went back to its last save; what it held is in {place}")
        });
        let unreadable =
            self.unreadable.iter().map(|number| format!("request {number} was damaged, and had no effect"));
        self.plan.notes.iter().cloned().chain(salvaged).chain(unreadable).collect()
    }

    /// The state of a step that has not begun.
    fn unreached(&self) -> StepState {
        if self.state().has_ended() { StepState::Skipped } else { StepState::Pending }
    }

    /// The one step shown for a stage without tasks: a gate, or a fan-out with no items.
    fn stand_in(&self, stage: &Stage) -> StepStatus {
        let spec = stage.group().and_then(|group| group.tasks.first());
        let mut step = spec.map_or_else(StepStatus::default, |spec| described(spec));
        (step.id, step.cause) = (stage.id.clone(), stage.fault.clone().into());
        step.status = match (&stage.fault, stage.is_done()) {
            (Some(_), _) => StepState::Failed,
            (None, true) => StepState::Complete,
            (None, false) => self.unreached(),
        };
        if let Kind::Gate { question, .. } = &stage.kind {
            step.approve = Some(question.clone());
            if let Some(Rest::Paused(fault)) = self.rest().filter(|_| self.gate() == Some(&stage.id)) {
                (step.status, step.cause) = (StepState::Paused, Some(fault.clone()).into());
            }
        } else if let Some(expand) = stage.unexpanded().filter(|_| step.status == StepState::Pending) {
            step.waiting_for = Some(format!("the items of {}", expand.output));
        } else if stage.is_done() {
            step.notes.push("the list was empty, so nothing ran".into());
        }
        step
    }

    fn step(&self, task: &TaskRun, around: &Surroundings) -> StepStatus {
        let live = task.running().and_then(|job| around.live.get(job)).copied();
        let verdicts = || task.jobs.iter().flat_map(|record| &record.verdict);
        let last = task
            .last_attempt()
            .map(|(_, verdict)| verdict)
            .filter(|_| task.running().is_none_or(|job| job.part != Part::Work));
        let started_at = task.started_at();
        let ended_at = verdicts().next_back().and_then(|verdict| verdict.ended_at).filter(|_| task.running().is_none());
        let mut step = StepStatus {
            id: task.id.clone(),
            until: task.is_check,
            key: task.item.as_ref().map(|item| text::clip(&item.key, 200)),
            attempts: task.records(Part::Work).count() as u32,
            exit_code: last.and_then(|verdict| verdict.exit_code),
            signal: last.and_then(|verdict| verdict.signal),
            pid: live.and_then(|live| live.pid),
            keeper_pid: live.and_then(|live| live.keeper_pid),
            started_at,
            ended_at,
            duration_ms: started_at.zip(ended_at).map(|(start, end)| end.saturating_sub(start)),
            queued_ms: task
                .queued_since
                .map(|since| around.now.saturating_sub(since) + task.queued_ms.unwrap_or(0))
                .or(task.queued_ms),
            last_activity_at: live.and_then(|live| live.last_activity_at),
            swept: verdicts().map(|verdict| verdict.swept).sum(),
            log_cut: last.is_some_and(|verdict| verdict.log_cut),
            implicit: self.plan.fork.is_some() && task.is_complete() && task.returned.is_none(),
            slurm: live.and_then(|live| live.remote.clone()).or_else(|| verdicts().next_back()?.remote.clone()),
            children: around.children.iter().filter(|(step, _)| *step == task.id).map(|(_, run)| run.clone()).collect(),
            notes: step_notes(task),
            ..described(&task.spec)
        };
        self.add_state(&mut step, task);
        self.add_worktree(&mut step, task);
        if task.spec.agent().is_some() {
            self.add_agent(&mut step, task, live, around.now);
        }
        if task.spec.agent().is_some() || step.attempts > 1 {
            step.history = history(task, live);
        }
        step
    }

    fn add_state(&self, step: &mut StepStatus, task: &TaskRun) {
        let last_fault = || match &task.jobs.last()?.verdict.as_ref()?.ending {
            Ending::Failed(fault) | Ending::Held(fault) => Some(fault.clone()),
            Ending::Complete | Ending::Stopped => None,
        };
        let (state, fault) = match (&task.phase, self.rest()) {
            (Phase::Ended(Ok(())), _) => (StepState::Complete, None),
            (Phase::Ended(Err(fault)), _) => (StepState::Failed, Some(fault.clone())),
            (Phase::Running, _) => {
                step.waiting_for = task.running().and_then(|job| match job.part {
                    Part::Setup => Some("the worktree's set-up".into()),
                    Part::Verify => Some("verify".into()),
                    Part::Work | Part::Notice => None,
                });
                (StepState::Running, None)
            }
            (Phase::Waiting, _) => (self.unreached(), None),
            (Phase::Due(_), Some(_)) if task.jobs.is_empty() => (self.unreached(), None),
            (Phase::Due(_), Some(Rest::Paused(fault))) => (StepState::Paused, Some(fault.clone())),
            (Phase::Due(_), Some(Rest::Cancelled)) => (StepState::Cancelled, Rest::Cancelled.fault()),
            (Phase::Due(_), Some(Rest::Complete | Rest::Failed(_))) => {
                (StepState::Cancelled, Some(Fault::new(Reason::Dependency, "stopped because another step failed")))
            }
            (Phase::Due(Some(delay)), None) => {
                step.waiting_for = Some(if delay.for_quota { "quota" } else { "a retry" }.into());
                step.retry_at = Some(delay.until);
                (StepState::Queued, last_fault())
            }
            (Phase::Due(None), None) if task.is_queued() => {
                let pools = task.pools();
                step.waiting_for =
                    Some(format!("a slot in the pool{} {}", if pools.len() > 1 { "s" } else { "" }, pools.join(", ")));
                (StepState::Queued, None)
            }
            (Phase::Due(None), None) if self.halt.is_some() && !task.jobs.is_empty() => {
                (StepState::Paused, last_fault())
            }
            (Phase::Due(None), None) => (StepState::Pending, None),
        };
        (step.status, step.cause) = (state, fault.into());
    }

    fn add_worktree(&self, step: &mut StepStatus, task: &TaskRun) {
        let Some(tree) = task.tree().and_then(|id| self.trees.get(&id)).filter(|_| !task.jobs.is_empty()) else {
            return;
        };
        let files = task.changes.as_ref().map(|changes| changes.iter().map(|change| change.files).sum());
        let saved = task.changes.as_ref().is_some_and(|changes| !changes.is_empty());
        step.worktree = Some(WorktreeStatus {
            path: (tree.stage != TreeStage::Removed).then(|| tree.path.clone()),
            reference: saved.then(|| WorktreeStatus::reference(&self.plan.run_id, &task.id)),
            files_changed: files,
            kept: match &tree.stage {
                TreeStage::Kept(reason) => Some(reason.clone()),
                TreeStage::AwaitingSetup | TreeStage::Ready | TreeStage::Suspect(_) | TreeStage::Removed => None,
            },
        });
        let is_over = self.state().has_ended() || task.has_ended();
        let could_edit = task.spec.agent().is_none_or(|agent| agent.permissions != Permissions::ReadOnly);
        if could_edit && files == Some(0) && tree.doubt.is_none() && !task.is_check && is_over {
            step.notes.push("no changes: it could edit but changed nothing".into());
        }
    }

    fn add_agent(&self, step: &mut StepStatus, task: &TaskRun, live: Option<&Live>, now: Millis) {
        let activities: Vec<&Activity> = task.records(Part::Work).filter_map(|record| activity(record, live)).collect();
        let usage: Usage = activities.iter().map(|activity| activity.usage).sum();
        let session = activities.iter().rev().find_map(|activity| activity.session.as_ref());
        step.attempted_models = task.records(Part::Work).filter_map(|record| model(record, live)).collect();
        step.attempted_models.dedup();
        step.model = step.attempted_models.last().cloned().or(task.model().map(str::to_owned));
        step.session_id = session.map(|session| session.id.clone());
        step.session_file = session.and_then(|session| session.file.clone());
        step.tokens = (!activities.is_empty()).then_some(usage.tokens);
        step.cost = usage.cost().filter(|_| !activities.is_empty());
        step.turns = activities.iter().map(|activity| activity.turns).sum();
        step.denials = activities.iter().flat_map(|activity| activity.denials.clone()).collect();
        if let Some(live) = live.filter(|_| task.running().is_some_and(|job| job.part == Part::Work)) {
            step.current_tool = live.activity.as_ref().and_then(|activity| activity.current_tool.clone());
            step.last_output = live.activity.as_ref().and_then(|activity| activity.last_output.clone());
            let silent =
                live.last_activity_at.is_some_and(|at| now.saturating_sub(at) >= self.plan.limits.attention_after);
            step.activity_state = Some(if silent { ActivityState::NeedsAttention } else { ActivityState::Active });
        }
    }
}

/// What was noted of each of a step's jobs, once.
fn step_notes(task: &TaskRun) -> Vec<String> {
    let attempts = task.records(Part::Work).count() as u32;
    let mut notes = Vec::new();
    for record in &task.jobs {
        for note in record.verdict.iter().flat_map(|verdict| &verdict.notes) {
            let note = match record.launch.job.part {
                Part::Work if record.launch.job.number < attempts => {
                    format!("attempt {}: {note}", record.launch.job.number)
                }
                Part::Verify => format!("verify: {note}"),
                Part::Work | Part::Setup | Part::Notice => note.clone(),
            };
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}

/// The fields that the plan alone decides.
fn described(spec: &Task) -> StepStatus {
    StepStatus {
        agent: spec.agent().map(|agent| agent.name.clone()),
        run: spec.agent().is_none().then(|| text::clip(&spec.title(), 1000)),
        runtime: spec.agent().map(|agent| agent.runtime.clone()),
        name: spec.options.name.clone(),
        label: spec.options.label.clone(),
        phase: spec.options.phase.clone(),
        ..StepStatus::default()
    }
}

fn activity<'a>(record: &'a JobRecord, live: Option<&'a Live>) -> Option<&'a Activity> {
    match &record.verdict {
        Some(verdict) => verdict.agent.as_ref(),
        None => live?.activity.as_ref(),
    }
}

/// The model that answered, which a CLI's loose matching can make another than the one asked for.
fn model(record: &JobRecord, live: Option<&Live>) -> Option<String> {
    activity(record, live).and_then(|activity| activity.model.clone()).or_else(|| record.launch.model.clone())
}

/// An attempt that `verify` rejected has failed, whatever its own process said.
fn history(task: &TaskRun, live: Option<&Live>) -> Vec<AttemptStatus> {
    let mut history: Vec<AttemptStatus> = Vec::new();
    for record in &task.jobs {
        match (record.launch.job.part, record.verdict.as_ref().map(|verdict| &verdict.ending), history.last_mut()) {
            (Part::Work, ..) => history.push(attempt(record, live)),
            (Part::Verify, Some(Ending::Failed(fault)), Some(last)) if fault.reason == Reason::Verify => {
                (last.status, last.cause) = (StepState::Failed, Some(fault.clone()).into());
            }
            (Part::Setup | Part::Verify | Part::Notice, ..) => {}
        }
    }
    history
}

fn attempt(record: &JobRecord, live: Option<&Live>) -> AttemptStatus {
    let (status, fault) = match record.verdict.as_ref().map(|verdict| &verdict.ending) {
        None => (StepState::Running, None),
        Some(Ending::Complete) => (StepState::Complete, None),
        Some(Ending::Stopped) => (StepState::Cancelled, None),
        Some(Ending::Failed(fault) | Ending::Held(fault)) => (StepState::Failed, Some(fault.clone())),
    };
    let usage = activity(record, live).map(|activity| activity.usage);
    AttemptStatus {
        attempt: record.launch.job.number,
        status,
        cause: fault.into(),
        started_at: record.at,
        ended_at: record.verdict.as_ref().and_then(|verdict| verdict.ended_at),
        exit_code: record.verdict.as_ref().and_then(|verdict| verdict.exit_code),
        model: model(record, live),
        tokens: usage.map(|usage| usage.tokens),
        cost: usage.and_then(|usage| usage.cost()),
    }
}
