//! Carries out what the engine decides for a landing. Each action is a chore, and its checks are ordinary jobs.

mod automatic;
mod hooks;
mod lock;
mod merge;
mod old_tests;
mod prepared;
mod publish;
mod take;
mod ticks;
mod tree;

use std::io;
use std::sync::Arc;

pub use self::lock::LandingLock;
use super::Supervisor;
use super::chores::Subject;
use super::tree_ops::{TreeOps, lasting, persist};
use crate::engine::landing::LandAction;
use crate::model::fact::{Fact, Request};
use crate::model::id::{RunId, StepId};
use crate::model::land::{Candidate, Land, LandingFact, Rejection};
use crate::model::outcome::Reason;
use crate::model::plan::Plan;
use crate::model::text::Secrets;
use crate::model::work::{Concern, ConcernKind};
use crate::store::StoredWork;
use crate::worktree::{Git, Tree, leaks};

/// What a landing's chores work with.
struct Lander<'a> {
    tree_ops: &'a TreeOps,
    plan: &'a Plan,
    secrets: &'a Secrets,
    /// How many requests the supervisor had read when it set the chore.
    requests_read: u32,
}

impl Supervisor<'_> {
    pub(super) fn land(&mut self, action: LandAction) -> io::Result<()> {
        if self.chores.has(&Subject::Landing) || self.chores.has(&Subject::Tree(StepId::RUN)) {
            return Ok(());
        }
        match action {
            LandAction::Take(requests) => {
                self.add_landing_chore(Subject::Landing, move |lander| lander.take(&requests))
            }
            LandAction::Merge { members, .. }
                if let Some(prepared) = self.plan.workflow.prepared_commits().cloned() =>
            {
                self.add_landing_chore(Subject::Landing, move |lander| lander.batch_of(&prepared, &members))
            }
            LandAction::Publish(publication) if self.plan.workflow.prepared_commits().is_some() => {
                self.add_landing_chore(Subject::Landing, move |lander| lander.accept(&publication))
            }
            LandAction::Merge { members, landed, after_restart } => {
                let Some(lock) = self.hold_landing_lock()? else { return Ok(()) };
                self.add_landing_chore(Subject::Landing, move |it| it.merge(&lock, &members, &landed, after_restart))
            }
            LandAction::CheckOut { batch, commit, fresh } => {
                self.may_have_strays = true;
                self.add_landing_chore(Subject::Tree(StepId::RUN), move |it| it.check_out(&batch, &commit, fresh))
            }
            LandAction::Recommit { batch, members } => {
                self.add_landing_chore(Subject::Tree(StepId::RUN), move |lander| lander.recommit(&batch, &members))
            }
            LandAction::Publish(publication) => {
                let lock = self.hold_landing_lock()?;
                if lock.is_none() && !publication.is_withdrawn {
                    return Ok(());
                }
                self.add_landing_chore(Subject::Landing, move |lander| lander.publish(lock.as_deref(), &publication))
            }
            LandAction::LeaveOut(request) => {
                self.add_landing_chore(Subject::Landing, move |lander| lander.leave_out(&request))
            }
        }
    }

    fn add_landing_chore(
        &mut self,
        subject: Subject,
        work: impl FnOnce(&Lander) -> io::Result<Vec<LandingFact>> + Send + 'static,
    ) -> io::Result<()> {
        let plan = Arc::clone(&self.plan);
        let secrets = self.secrets.clone();
        let requests_read = self.engine.requests();
        self.add_git_chore(subject, move |tree_ops| {
            let facts = work(&Lander { tree_ops, plan: &plan, secrets: &secrets, requests_read })?;
            Ok(facts.into_iter().map(Fact::Landing).collect())
        })
    }
}

impl Lander<'_> {
    /// The concern about secrets that `to` has and `from` lacks, unless a person has approved them.
    fn look_for_secrets(&self, git: &Git, candidate: &Candidate, from: &str, to: &str) -> io::Result<Option<Concern>> {
        let found = leaks::new_between(git, &candidate.redactor.secrets, from, to)?;
        if found.is_empty() {
            return Ok(None);
        }
        Ok(self.work(&candidate.work)?.record.concern_of_leaks(&candidate.run, &candidate.ends, found))
    }

    fn land_at(&self, step: &StepId) -> io::Result<&Land> {
        let task = step.split().and_then(|(_, index)| self.plan.workflow.chain.get(index)?.tasks().pop());
        task.and_then(|task| task.land()).ok_or_else(|| io::Error::other(format!("step {step} lands nothing")))
    }

    /// The branch that every step lands on.
    fn onto(&self) -> &str {
        self.land_at(&StepId::RUN.child(0)).map_or("", |land| &land.onto)
    }

    fn work(&self, id: &RunId) -> io::Result<StoredWork> {
        Ok(self.tree_ops.run.home().work(id)?)
    }

    /// Whether the work is still as it was taken: nobody has dismissed, resumed, removed or continued it. If its
    /// record cannot be read it is not, and taking it again says why.
    fn is_current(&self, candidate: &Candidate) -> bool {
        let run = self.tree_ops.run.home().run(&candidate.run);
        let is_unchanged = run.exists() && !run.has_request(candidate.requests + 1);
        let is_wanted =
            |work: StoredWork| work.record.dismissal.is_none() && (!candidate.is_head || work.is_head(&candidate.run));
        is_unchanged && self.work(&candidate.work).is_ok_and(is_wanted)
    }

    fn is_cancelled(&self) -> bool {
        let unread = self.tree_ops.run.requests_after(self.requests_read).unwrap_or_default();
        unread.iter().any(|request| matches!(request, Request::Cancel | Request::CancelAlone))
    }

    /// Runs git in the landing's tree. If that fails for good, `give_up` says what becomes of the work.
    fn with_git(
        &self,
        work: impl Fn(&Tree) -> io::Result<Vec<LandingFact>>,
        give_up: impl FnOnce(io::Error) -> Vec<LandingFact>,
    ) -> io::Result<Vec<LandingFact>> {
        // A cancel ends a git that hangs, which says nothing of the work.
        let once =
            |tree: &Tree| work(tree).or_else(|error| if self.is_cancelled() { Ok(Vec::new()) } else { Err(error) });
        Ok(self.tree_ops.with_tree(&StepId::RUN, |tree| lasting(persist(|| once(tree))))?.unwrap_or_else(give_up))
    }
}

/// The checkout's attributes name the merge drivers.
fn git_in_checkout<'a>(tree: &Tree<'a>) -> Git<'a> {
    let git = &tree.repository.git;
    if tree.checkout.exists() { git.at(tree.checkout) } else { git.clone() }
}

/// Leaves out the work of each of `steps`, for a cause that is not in the work.
fn reject_all<'a>(steps: impl Iterator<Item = &'a StepId>, cause: impl ToString) -> Vec<LandingFact> {
    let rejection = Rejection::new(Reason::Exit, ConcernKind::Landing, cause.to_string());
    steps.map(|step| LandingFact::Rejected { step: step.clone(), rejection: rejection.clone().into() }).collect()
}
