//! What a landing's facts, and the ends of its set-ups and checks, do to it.

use std::path::PathBuf;
use std::sync::Arc;

use super::OpenBatch;
use super::state::{LandRun, LandStage};
use crate::engine::Engine;
use crate::engine::node::{Brake, End};
use crate::engine::task::TaskRun;
use crate::judge::batch;
use crate::model::id::StepId;
use crate::model::land::{
    Abandonment, Batch, Checks, Feedback, FeedbackCause, LandingFact, OldTestsCommit, Rejection, Suite,
};
use crate::model::outcome::{Fault, Reason};
use crate::model::project::ProjectRules;
use crate::model::step::{self, Block, Step};
use crate::model::task::{Call, Options, Task, Tree};
use crate::model::work::ConcernKind;
use crate::model::{Millis, text};

/// How many batches in a row a crash may lose, and how many the branch may move under, before their work is left out.
const MOST_LOSSES: u32 = 20;
const MOST_OVERTAKINGS: u32 = 10;

impl Engine {
    pub(in crate::engine) fn take_landing_fact(&mut self, fact: LandingFact, at: Millis) {
        match fact {
            LandingFact::Awaits { step, run } => self.update_land(&step, |land| {
                land.began_at.get_or_insert(at);
                land.waits_since.get_or_insert(at);
                land.stage = LandStage::Awaiting(run);
            }),
            LandingFact::Watches { step, fault } => {
                self.landing.rejected.remove(&step);
                self.update_land(&step, |land| {
                    land.reset();
                    land.stage = LandStage::Watching(fault);
                });
            }
            LandingFact::ProjectChanged(rules) => self.project_changed(*rules),
            LandingFact::WorkChanged { step } => self.update_land(&step, |land| land.stage = LandStage::Due),
            LandingFact::Taken { step, candidate } => self.update_land(&step, |land| {
                land.began_at.get_or_insert(at);
                land.notes.clone_from(&candidate.notes);
                land.candidate = Some(candidate.into());
                land.stage = LandStage::Ready;
                land.awaits_repair = false;
                land.waits_since = None;
                land.failed_job = None;
            }),
            LandingFact::Merged(batch) => {
                self.landing.has_restarted = false;
                self.landing.last_batch = Some(batch.into());
                self.landing.batch = self.landing.last_batch.clone().map(OpenBatch::new);
            }
            LandingFact::CheckedOut { path } => self.checked_out(path),
            LandingFact::Blocked { cause } => {
                if let Some(open) = &mut self.landing.batch {
                    open.blocked = Some(cause);
                }
            }
            LandingFact::Moved { checkout, notes } => self.start_post_merge(checkout, notes),
            LandingFact::Abandoned(cause) => self.abandoned(cause),
            LandingFact::Rejected { step, rejection } => self.reject(&step, *rejection),
            LandingFact::Ended { step, outcome, notes } => {
                if let Some(open) = self.landing.batch.take_if(|open| open.steps().any(|member| *member == step)) {
                    self.drop_post_merge(&open);
                    self.landing.overtakings = 0;
                }
                self.landing.rejected.remove(&step);
                self.update(&step, |task| task.end_landing(outcome, notes, at));
                self.graph.touch(&step);
            }
        }
    }

    pub(super) fn update_land(&mut self, step: &StepId, change: impl FnOnce(&mut LandRun)) {
        self.update(step, |task| task.land.as_deref_mut().map_or((), change));
    }

    /// The work that is ready was taken with the old rules, so it is taken again.
    fn project_changed(&mut self, rules: ProjectRules) {
        Arc::make_mut(&mut self.plan).project = rules;
        for step in (0..self.plan.workflow.chain.len()).map(|index| StepId::RUN.child(index)) {
            if self.land_run(&step).is_some_and(|land| matches!(land.stage, LandStage::Ready)) {
                self.update_land(&step, |land| land.stage = LandStage::Due);
            }
        }
    }

    fn onto(&self) -> &str {
        self.task(&StepId::RUN.child(0)).and_then(|task| task.spec.land()).map_or("", |land| &land.onto)
    }

    fn checked_out(&mut self, path: PathBuf) {
        let commit = self.landing.batch.as_ref().map(|open| open.commit().to_owned()).unwrap_or_default();
        self.trees.made(&StepId::RUN, path, commit, false);
        self.update_node(&StepId::RUN, |root| root.holds_tree = true);
        self.landing.is_tree_spoiled = false;
        let Some(open) = &self.landing.batch else { return };
        let first = open.steps().next().filter(|step| self.is_open(step)).cloned();
        let Some(first) = first else { return };
        let steps = match (&open.batch.hooks, open.batch.suites.get(open.passed)) {
            (Some(hooks), _) => self.steps_of_hooks(hooks, &first),
            (None, Some(suite)) => self.steps_of(suite, &first),
            (None, None) => return,
        };
        let block = Block { steps, continue_on_error: true, ..Block::default() };
        let members: Vec<StepId> = open.steps().cloned().collect();
        let id = self.add_below(&first, step::Node::Block(block.into()).into());
        for member in &members {
            self.update_land(member, |land| land.suites.push(id.clone()));
        }
        if let Some(open) = &mut self.landing.batch {
            open.suite = Some(id);
        }
    }

    /// The set-up runs where its first check does, as it does in a run.
    fn steps_of(&self, suite: &Suite, first: &StepId) -> Vec<Step> {
        let checkout = self.plan.worktrees.as_ref().map(|trees| trees.checkout.clone()).unwrap_or_default();
        let mut tasks: Vec<Task> = suite.checks.iter().map(|check| Task::of_check(check.clone(), &checkout)).collect();
        if suite.old_tests.is_some() {
            tasks.iter_mut().for_each(|task| task.options.label = Some("old tests".into()));
        }
        if let Some((setup, check)) = suite.setup.as_ref().zip(suite.checks.first()) {
            let options = Options {
                label: Some("set-up".into()),
                cwd: Some(checkout),
                timeout: Some(setup.timeout),
                pools: check.pools.clone(),
                backend: check.backend.clone(),
                sandbox: check.sandbox.clone(),
                tree: Some(Tree::Shared),
                ..Options::default()
            };
            tasks.insert(0, Task { call: Call::Shell(setup.script.clone()), input: String::new(), options });
        }
        if let Some(most) = self.task(first).and_then(|task| task.spec.options.timeout) {
            for task in &mut tasks {
                task.options.timeout = Some(task.options.timeout.map_or(most, |own| own.min(most)));
            }
        }
        tasks.into_iter().map(Step::from).collect()
    }

    pub(super) fn add_below(&mut self, step: &StepId, child: Step) -> StepId {
        let mut id = step.clone();
        self.update_land(step, |land| {
            id = step.child(land.children);
            land.children += 1;
        });
        self.graph.add_helper(id.clone(), child);
        id
    }

    /// Drops the batch. Its members are ready as before.
    fn abandon_batch(&mut self) -> Option<OpenBatch> {
        let open = self.landing.batch.take()?;
        self.drop_post_merge(&open);
        if let Some(suite) = &open.suite {
            self.graph.brake(suite, Brake::Final);
            self.landing.is_tree_spoiled = true;
        }
        Some(open)
    }

    fn abandoned(&mut self, cause: Abandonment) {
        let Some(open) = self.abandon_batch() else { return };
        if cause == Abandonment::InTheWay {
            self.split(&open.batch);
        }
        self.landing.overtakings += u32::from(cause == Abandonment::Overtaken);
        if self.landing.overtakings >= MOST_OVERTAKINGS {
            self.landing.overtakings = 0;
            let error = format!("{} moved during each of {MOST_OVERTAKINGS} checks", self.onto());
            self.reject_all(&open.batch, Rejection::new(Reason::Conflict, ConcernKind::Landing, error));
        }
    }

    fn reject_all(&mut self, batch: &Batch, rejection: Rejection) {
        batch.members.iter().for_each(|member| self.reject(&member.step, rejection.clone()));
    }

    /// Sends the work back to its agent if that may help, and otherwise has it left out.
    fn reject(&mut self, step: &StepId, rejection: Rejection) {
        let retries = self.task(step).and_then(|task| task.spec.land()).map_or(0, |land| land.retries);
        let has_retry = self.land_run(step).is_some_and(|land| land.repairs < retries);
        if rejection.feedback.is_none() || !has_retry || !self.is_open(step) {
            self.landing.rejected.insert(step.clone());
            return self.update_land(step, |land| land.stage = LandStage::Rejected(rejection.into()));
        }
        let options = Options { continue_on_error: true, ..Options::default() };
        let sender = self.add_below(step, Task { call: Call::SendBack, input: String::new(), options }.into());
        self.landing.sending_back.insert(step.clone());
        self.update_land(step, |land| {
            land.sent_by = Some(sender);
            land.stage = LandStage::SendingBack(rejection.into());
        });
    }

    /// Goes on from the steps below the landing's own that have ended. Call it once the graph has settled.
    pub(in crate::engine) fn advance_landing(&mut self) {
        for step in self.landing.sending_back.clone() {
            self.follow_send_back(&step);
        }
        let Some(open) = self.landing.batch.as_ref().filter(|open| !open.has_passed()) else { return };
        let suite = open.suite.clone();
        match suite.as_ref().and_then(|suite| self.graph.get(suite)?.end()) {
            None if suite.is_some() || open.steps().all(|step| self.is_open(step)) => {}
            None | Some(End::Stopped | End::Skipped) => _ = self.abandon_batch(),
            Some(End::Complete) => {
                self.landing.losses = 0;
                if let Some(open) = &mut self.landing.batch {
                    open.has_passed_hooks = open.batch.hooks.is_some();
                    open.passed += usize::from(!open.has_passed_hooks);
                    open.suite = None;
                }
            }
            Some(End::Failed(_)) => {
                let failed =
                    suite.iter().flat_map(|suite| self.tasks_within(suite)).find(|task| task.fault().is_some());
                if let Some(failed) = failed.cloned() {
                    self.batch_failed(&failed);
                }
            }
        }
    }

    fn follow_send_back(&mut self, step: &StepId) {
        let Some(LandRun { stage: LandStage::SendingBack(rejection), sent_by: Some(sender), .. }) = self.land_run(step)
        else {
            self.landing.sending_back.remove(step);
            return;
        };
        let Some(end) = self.graph.get(sender).and_then(|node| node.end()).cloned() else { return };
        let mut rejection = Rejection { feedback: None, ..(**rejection).clone() };
        let sender = self.task(sender);
        let said = sender.and_then(|task| task.returned.as_ref()).map(|returned| returned.text.clone());
        let cause = said.or(sender.and_then(TaskRun::fault).map(|fault| fault.error.clone()));
        self.landing.sending_back.remove(step);
        match end {
            End::Complete => self.update_land(step, |land| {
                land.repairs += 1;
                land.awaits_repair = true;
                land.stage = LandStage::Due;
            }),
            End::Failed(_) => {
                rejection.concern.text +=
                    &format!("; it could not go back to its agent: {}", cause.unwrap_or_default());
                self.reject(step, rejection);
            }
            End::Stopped | End::Skipped => self.update_land(step, |land| land.stage = LandStage::Ready),
        }
    }

    fn batch_failed(&mut self, failed: &TaskRun) {
        let Some((OpenBatch { batch, .. }, fault)) = self.landing.batch.take().zip(failed.fault()) else { return };
        // The process that runs the hooks is cohort's own, so its death says nothing of the work.
        if fault.reason == Reason::Lost || fault.reason == Reason::Signal && failed.spec.runs_hooks() {
            self.landing.is_tree_spoiled = true;
            self.landing.losses += 1;
            if self.landing.losses > MOST_LOSSES {
                self.landing.losses = 0;
                let error = format!("its checks were lost {MOST_LOSSES} times in a row");
                self.reject_all(&batch, Rejection::new(Reason::Lost, ConcernKind::Landing, error));
            }
            return;
        }
        self.landing.losses = 0;
        let [only] = &batch.members[..] else { return self.split(&batch) };
        let job = failed.jobs().next_back().map(|(job, _)| job.clone());
        self.update_land(&only.step, |land| land.failed_job = job);
        self.reject(&only.step, self.rejection_by(failed, fault, &batch));
    }

    /// Halves the part that the batch was of. Work that the merge put off goes with its neighbours.
    fn split(&mut self, batch: &Batch) {
        let Some(second) = batch::split(&batch.members).map(|member| &member.step) else { return };
        let failed_part = self.land_run(second).map(|land| land.part);
        let first_half = self.landing.parts + 1;
        self.landing.parts += 2;
        for step in (0..self.plan.workflow.chain.len()).map(|index| StepId::RUN.child(index)) {
            if self
                .land_run(&step)
                .is_some_and(|it| matches!(it.stage, LandStage::Ready) && Some(it.part) == failed_part)
            {
                self.update_land(&step, |land| land.part = first_half + u32::from(step >= *second));
            }
        }
    }

    /// For a batch of one, whose step `failed` has this `fault`.
    fn rejection_by(&self, failed: &TaskRun, fault: &Fault, batch: &Batch) -> Rejection {
        if let Some(concern) = failed.check_concerns().find(|concern| concern.needs_review()) {
            return Rejection::for_review(concern.clone());
        }
        let mut rejection = match &failed.spec.call {
            Call::Check(_) if fault.reason == Reason::Verify => {
                let cause = fault.error.clone();
                let job = failed.jobs().next_back().map(|(job, _)| FeedbackCause::Check(job.clone()));
                let prepared = self.plan.workflow.prepared_commits();
                let error = match prepared {
                    Some(_) => format!("on the commit for {}, its check failed: {cause}", self.onto()),
                    None => format!("merged with {}, its check failed: {cause}", self.onto()),
                };
                let is_required = prepared.is_none_or(|prepared| prepared.checks == Checks::Require);
                let job = if is_required { job } else { None };
                Rejection {
                    feedback: batch.files.clone().zip(job).map(|(files, cause)| Feedback { files, cause }),
                    discards_repair: is_required,
                    ..Rejection::new(Reason::Verify, ConcernKind::Verify, error)
                }
            }
            Call::Hooks(_) => return Engine::rejection_by_hooks(failed, fault, batch),
            Call::Shell(_) => self.rejection_by_setup(failed, fault, batch),
            _ => Rejection::new(fault.reason, ConcernKind::Landing, &fault.error),
        };
        if !batch.uncommitted.is_empty() {
            let files = text::paths(&batch.uncommitted);
            rejection.concern.text += &format!("; the run had seen your uncommitted changes to {files}");
        }
        let candidate = batch.members.first().and_then(|only| self.land_run(&only.step)?.candidate.as_ref());
        if let Some(candidate) = candidate.filter(|candidate| !candidate.ignored.is_empty()) {
            let files = text::paths(&candidate.ignored);
            rejection.concern.text += &format!("; git ignores {files}, which the run wrote and the merge lacks");
            rejection = rejection.in_files(&candidate.ignored);
        }
        rejection
    }

    /// A set-up may compile the merge, so its failure can go back to the agent. It may also have failed to download
    /// something, so it discards no repair.
    fn rejection_by_setup(&self, failed: &TaskRun, fault: &Fault, batch: &Batch) -> Rejection {
        let error = format!("the worktree's set-up: {}", fault.error);
        let exited =
            failed.last_attempt().filter(|(_, verdict)| fault.reason == Reason::Exit && verdict.exit_code != Some(0));
        match exited.zip(batch.files.clone()).filter(|_| self.plan.workflow.prepared_commits().is_none()) {
            Some(((job, _), files)) => Rejection {
                feedback: Some(Feedback { files, cause: FeedbackCause::Check(job.clone()) }),
                ..Rejection::new(Reason::Exit, ConcernKind::Setup, error)
            },
            None => Rejection::new(Reason::Exit, ConcernKind::Landing, error),
        }
    }

    /// The tree may be spoiled, and with it whatever a check in it has found.
    pub(in crate::engine) fn landing_restarted(&mut self) {
        self.landing.has_restarted = true;
        self.landing.is_tree_spoiled = true;
        if self.landing.batch.as_ref().is_some_and(|open| !open.has_passed()) {
            self.abandon_batch();
        }
    }

    /// A resume looks at each piece of work afresh, since anything may have happened meanwhile.
    pub(in crate::engine) fn landing_rested(&mut self) {
        self.abandon_batch();
        self.landing.rejected.clear();
        for step in (0..self.plan.workflow.chain.len()).map(|index| StepId::RUN.child(index)) {
            self.update_land(&step, |land| land.waits_since = None);
            let Some(land) = self.land_run(&step) else { continue };
            match (&land.stage, land.sent_by.clone()) {
                (LandStage::SendingBack(_), Some(sender)) => self.graph.brake(&sender, Brake::Final),
                (LandStage::Awaiting(_) | LandStage::Ready | LandStage::Rejected(_), _) => {
                    self.update_land(&step, |land| land.stage = LandStage::Due)
                }
                (LandStage::Due | LandStage::Watching(_) | LandStage::SendingBack(_) | LandStage::Ended(_), _) => {}
            }
        }
    }

    /// A resume tries again all that an automatic landing could not take.
    pub(in crate::engine) fn retry_watched(&mut self) {
        let is_deferred = |land: &LandRun| matches!(land.stage, LandStage::Watching(Some(_)));
        let deferred = self.tasks().filter(|task| task.land.as_deref().is_some_and(is_deferred));
        for step in deferred.map(|task| task.id.clone()).collect::<Vec<_>>() {
            self.update_land(&step, |land| land.stage = LandStage::Due);
        }
    }

    /// The open batch, if `step` is its set-up or one of its checks.
    pub fn batch_under_check(&self, step: &StepId) -> Option<&Batch> {
        let open = self.landing.batch.as_ref()?;
        if self.task(step)?.spec.runs_hooks() {
            return None;
        }
        open.suite.as_ref().is_some_and(|suite| step.is_within(suite)).then_some(&open.batch)
    }

    /// The commit that is checked out for the suite that `step` is in.
    pub fn commit_under_check(&self, step: &StepId) -> Option<&str> {
        self.batch_under_check(step).and(self.landing.batch.as_ref()).map(OpenBatch::commit)
    }

    /// The suite that `step` is in.
    pub fn suite_under_check(&self, step: &StepId) -> Option<&Suite> {
        self.batch_under_check(step)?.suites.get(self.landing.batch.as_ref()?.passed)
    }

    /// Present if `step` is in a suite that has the old tests checked out.
    pub fn old_tests_under_check(&self, step: &StepId) -> Option<&OldTestsCommit> {
        self.suite_under_check(step)?.old_tests.as_ref()
    }
}
