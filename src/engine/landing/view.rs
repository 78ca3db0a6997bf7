//! The status of a landing's step, which speaks for the hidden steps below it.

use super::state::{LandRun, LandStage};
use crate::engine::view::Surroundings;
use crate::engine::{Engine, TaskRun};
use crate::model::land::LandOutcome;
use crate::model::outcome::{Rest, StepState};
use crate::model::status::StepStatus;
use crate::model::units;

impl Engine {
    pub(in crate::engine) fn add_landing(&self, step: &mut StepStatus, land: &LandRun, around: &Surroundings) {
        if let LandStage::Watching(fault) = &land.stage
            && !self.state().has_ended()
        {
            step.status = if self.rest().is_some() || fault.is_some() { StepState::Paused } else { StepState::Queued };
            step.waiting_for = Some("its work".into());
            step.notes = fault.iter().map(|fault| format!("left out: {}", fault.error)).collect();
            return;
        }
        let Some(began_at) = land.began_at else { return };
        step.attempts = 1 + land.repairs;
        step.started_at = Some(began_at);
        step.ended_at = land.ended_at;
        step.duration_ms = land.ended_at.map(|end| end.saturating_sub(began_at));
        step.exit_code = None;
        step.history.clear();
        step.notes = land.lines();
        match (&land.stage, self.rest()) {
            (LandStage::Ended(LandOutcome::Landed { verified_tree, .. }), _) => {
                step.verified_tree.clone_from(verified_tree)
            }
            (LandStage::Ended(LandOutcome::Dismissed), _) => step.status = StepState::Skipped,
            // Its error says so already.
            (LandStage::Ended(LandOutcome::LeftOut(_)), _) => step.notes.clone_from(&land.notes),
            (
                LandStage::Ended(
                    LandOutcome::Present { .. } | LandOutcome::Accepted { .. } | LandOutcome::Repaired { .. },
                ),
                _,
            ) => {}
            (_, Some(Rest::Paused(_))) => step.status = StepState::Paused,
            (_, Some(Rest::Cancelled | Rest::Failed(_) | Rest::Complete)) => step.status = StepState::Cancelled,
            (LandStage::Awaiting(run), None) => {
                step.status = StepState::Queued;
                step.waiting_for = Some(format!("run {run}"));
            }
            (LandStage::Ready, None) => self.add_batch(step, around),
            (LandStage::Due | LandStage::Watching(_) | LandStage::SendingBack(_) | LandStage::Rejected(_), None) => {
                step.status = StepState::Running
            }
        }
    }

    fn add_batch(&self, step: &mut StepStatus, around: &Surroundings) {
        let Some(open) = self.landing.batch.as_ref().filter(|open| open.steps().any(|member| *member == step.id))
        else {
            step.status = StepState::Queued;
            step.waiting_for = Some(
                if around.awaits_other_landing { "another landing in this repository" } else { "its batch" }.into(),
            );
            return;
        };
        step.status = StepState::Running;
        step.waiting_for.clone_from(&open.blocked);
        let post_merge = open.post_merge.iter().map(|it| &it.step);
        let mut tasks = open.suite.iter().chain(post_merge).flat_map(|suite| self.tasks_within(suite));
        let Some(task) = tasks.find(|task: &&TaskRun| task.running().is_some() || task.is_queued()) else { return };
        let own = self.step(task, around);
        let others = match open.batch.members.len() - 1 {
            0 => String::new(),
            count => format!(", with {}", units::count(count as u64, "other")),
        };
        let what = if task.spec.check().is_some() { "check" } else { "set-up" };
        let what = if task.spec.runs_hooks() { "hooks" } else { what };
        let at_work = format!("its {what}{others}");
        step.waiting_for = if task.is_queued() { own.waiting_for } else { Some(at_work) };
        step.status = own.status;
        step.pid = own.pid;
        step.keeper_pid = own.keeper_pid;
        step.slurm = own.slurm;
        step.last_activity_at = own.last_activity_at;
    }
}
