//! The chores of a landing whose commits `apply --branch` or `pr` has made. It merges nothing and moves no branch.

use std::io;

use super::merge::kept_none;
use super::{Lander, git_in_checkout, reject_all};
use crate::engine::landing::{Publication, StepCandidate};
use crate::judge::batch;
use crate::model::span;
use crate::model::text::short;

use crate::model::hooks::DraftWork;
use crate::model::id::StepId;
use crate::model::land::{
    Abandonment, Batch, BatchMember, Candidate, Checks, LandOutcome, LandingFact, PreparedCommits,
};
use crate::model::work::{ConcernKind, LeftOut};
use crate::worktree::{self, Git, Tree};

impl Lander<'_> {
    /// The batch of the one piece of work in `members`.
    pub(super) fn batch_of(
        &self,
        prepared: &PreparedCommits,
        members: &[StepCandidate],
    ) -> io::Result<Vec<LandingFact>> {
        let make = |tree: &Tree| {
            let [StepCandidate { step, candidate }] = members else { return Err(io::Error::other("it has no work")) };
            let git = git_in_checkout(tree);
            if candidate.run != self.land_at(step)?.run {
                return after_repair(&git, step.clone(), candidate);
            }
            let mut candidate = (**candidate).clone();
            if prepared.checks == Checks::Skip {
                candidate.checks.clear();
            }
            let works = || [&candidate].into_iter();
            let mut hooks = None;
            if prepared.commit != prepared.base {
                let commits = git.first_parents(&prepared.base, &prepared.commit)?;
                let work =
                    DraftWork { trailer: None, ticked: None, commits, message: prepared.message.clone(), merge: None };
                let draft = vec![(&candidate, work)];
                hooks = self.hook_suite(&git, &prepared.base, &prepared.hooks_from, draft, works())?;
            }
            let commit = prepared.commit.clone();
            let batch = Batch {
                tip: prepared.tests_from.as_ref().unwrap_or(&prepared.work.from).clone(),
                approved: candidate.is_approved.then(|| commit.clone()),
                tree: git.tree_of(&commit)?,
                members: vec![BatchMember {
                    step: step.clone(),
                    commit: commit.clone(),
                    hook_edits: None,
                    tick: None,
                    task_note: None,
                    notes: Vec::new(),
                }],
                commit,
                hooks,
                suites: batch::suites(works(), None),
                files: Some(prepared.work.clone()),
                uncommitted: prepared.uncommitted.clone(),
            };
            let began = worktree::recently();
            let merged = self.merged(tree, batch)?;
            tree.repository.sync(began).map(|()| vec![merged])
        };
        self.with_git(make, |error| reject_all(members.iter().map(|member| &member.step), error))
    }

    /// Ends the step of a batch that has passed. The command that waits for it does the rest.
    pub(super) fn accept(&self, publication: &Publication) -> io::Result<Vec<LandingFact>> {
        let batch = &publication.batch;
        let Some(member) = publication.members.first().filter(|_| !publication.is_withdrawn) else {
            return Ok(vec![LandingFact::Abandoned(Abandonment::Withdrawn)]);
        };
        let is_refuted = |left_out: &mut LeftOut| {
            let kind = left_out.concern.kind;
            let has_passed = matches!(kind, ConcernKind::Hook | ConcernKind::Landing)
                || kind == ConcernKind::Verify && !batch.suites.is_empty();
            has_passed && left_out.ends == member.candidate.ends
        };
        if self.work(&member.candidate.work).is_ok_and(|mut work| work.record.left_out.take_if(is_refuted).is_some()) {
            self.tree_ops.run.home().update_work(&member.candidate.work, |it| _ = it.left_out.take_if(is_refuted))?;
        }
        let outcome = LandOutcome::Accepted { summary: format!("{} may go on {}", short(&batch.commit), self.onto()) };
        let notes = batch.members.iter().flat_map(|member| member.notes.clone()).collect();
        Ok(vec![LandingFact::Ended { step: StepId::RUN.child(0), outcome, notes }])
    }
}

/// The command makes the commits of a `repair`, unless that has thrown the work away.
fn after_repair(git: &Git, step: StepId, repair: &Candidate) -> io::Result<Vec<LandingFact>> {
    let spans = span::all(&repair.units);
    if worktree::are_nil(git, &spans)? {
        return Ok(vec![LandingFact::Rejected { step, rejection: kept_none(repair).into() }]);
    }
    Ok(vec![LandingFact::Ended { step, outcome: LandOutcome::Repaired { run: repair.run.clone() }, notes: Vec::new() }])
}
