//! The steps that run the user's git hooks in a landing: the commit hooks before a batch's checks, and `post-merge`
//! once the branch has moved.

use std::path::PathBuf;

use super::OpenBatch;
use crate::engine::Engine;
use crate::engine::node::Brake;
use crate::engine::task::TaskRun;
use crate::model::Millis;
use crate::model::hooks::{HookCall, Refusal};
use crate::model::id::StepId;
use crate::model::land::{Batch, Feedback, FeedbackCause, HookSuite, Rejection};
use crate::model::outcome::{Fault, Reason};
use crate::model::step::Step;
use crate::model::task::{Call, Options, Task, Tree};
use crate::model::work::ConcernKind;

/// The step that runs `post-merge` for the open batch.
#[derive(Clone, Debug)]
pub(super) struct PostMerge {
    pub step: StepId,
    /// What the user should know of their checkout.
    pub notes: Vec<String>,
}

impl Engine {
    /// The hooks run on this host, as a person's commit would, whichever backend the checks have.
    pub(super) fn steps_of_hooks(&self, suite: &HookSuite, first: &StepId) -> Vec<Step> {
        let task = |call: Call, label: &str, timeout: Millis| {
            let options = Options {
                label: Some(label.into()),
                cwd: self.plan.worktrees.as_ref().map(|trees| trees.checkout.clone()),
                timeout: Some(self.at_most_timeout(timeout, first)),
                sandbox: suite.sandbox.clone(),
                tree: Some(Tree::Shared),
                ..Options::default()
            };
            Step::from(Task { call, input: String::new(), options })
        };
        let call = HookCall::Commit(suite.draft.clone());
        let timeout = call.timeout();
        let setups = suite.setups.iter().map(|setup| task(Call::Shell(setup.script.clone()), "set-up", setup.timeout));
        setups.chain([task(Call::Hooks(call.into()), "commit hooks", timeout)]).collect()
    }

    fn at_most_timeout(&self, timeout: Millis, step: &StepId) -> Millis {
        self.task(step).and_then(|task| task.spec.options.timeout).map_or(timeout, |most| most.min(timeout))
    }

    /// For a batch of one, whose step `failed` ran the hooks.
    pub(super) fn rejection_by_hooks(failed: &TaskRun, fault: &Fault, batch: &Batch) -> Rejection {
        let attempt = failed.last_attempt().filter(|_| fault.reason == Reason::Exit);
        let Some((job, refusal)) = attempt.and_then(|(job, it)| Some((job, Refusal::from_code(it.exit_code?)?))) else {
            return Rejection::new(fault.reason, ConcernKind::Landing, format!("the commit hooks: {}", fault.error));
        };
        let cause = match refusal {
            Refusal::Files => FeedbackCause::PreCommit(job.clone()),
            Refusal::Message => FeedbackCause::CommitMessage(job.clone()),
            Refusal::MissingProgram => return Rejection::new(Reason::Exit, ConcernKind::Landing, refusal.text()),
        };
        Rejection {
            feedback: batch.files.clone().map(|files| Feedback { files, cause }),
            // Files that have passed are worth keeping, whatever becomes of their message.
            discards_repair: refusal == Refusal::Files,
            ..Rejection::new(Reason::Verify, ConcernKind::Hook, refusal.text())
        }
    }

    pub(super) fn start_post_merge(&mut self, checkout: PathBuf, notes: Vec<String>) {
        let Some(open) = &self.landing.batch else { return };
        let Some(first) = open.steps().next().cloned() else { return };
        let members: Vec<StepId> = open.steps().cloned().collect();
        let call = HookCall::PostMerge(open.batch.tip.clone());
        let options = Options {
            label: Some("post-merge".into()),
            cwd: Some(checkout),
            timeout: Some(self.at_most_timeout(call.timeout(), &first)),
            continue_on_error: true,
            // A hook may start an indexer or a server, which `git merge` would leave running.
            keep_processes: true,
            ..Options::default()
        };
        let step =
            self.add_below(&first, Task { call: Call::Hooks(call.into()), input: String::new(), options }.into());
        for member in &members {
            self.update_land(member, |land| land.suites.push(step.clone()));
        }
        if let Some(open) = &mut self.landing.batch {
            open.blocked = None;
            open.post_merge = Some(PostMerge { step, notes });
        }
    }

    /// Whether the batch's steps are kept open for its `post-merge`. A pause or a cancel keeps that from starting.
    pub(super) fn awaits_post_merge(&self, open: &OpenBatch) -> bool {
        let Some(node) = open.post_merge.as_ref().and_then(|it| self.graph.get(&it.step)) else { return false };
        let may_start = self.halt.is_none() && node.brake == Brake::Off && self.graph.root().brake == Brake::Off;
        node.task().is_some_and(|task| task.running().is_some() || !task.has_ended() && may_start)
    }

    /// The notes of the move and of its `post-merge`, if that has had its turn.
    pub(super) fn notes_after_post_merge(&self, open: &OpenBatch) -> Option<Vec<String>> {
        let PostMerge { step, notes } = open.post_merge.as_ref()?;
        let task = self.task(step)?;
        let failure = match task.fault() {
            Some(fault) => Some(format!("the post-merge hook failed: {}", fault.error)),
            None if task.is_complete() => None,
            None => Some("the post-merge hook did not finish, since the landing was stopped".to_owned()),
        };
        Some(notes.iter().cloned().chain(failure).collect())
    }

    /// Keeps a `post-merge` that has not finished from running after a resume.
    pub(super) fn drop_post_merge(&mut self, open: &OpenBatch) {
        if let Some(post_merge) = &open.post_merge {
            self.graph.brake(&post_merge.step, Brake::Final);
        }
    }
}
