//! One step's attempts, and what each verdict means for it: done, again, another model, or wait.

use std::path::PathBuf;
use std::sync::Arc;

use super::follow_run::FollowRun;
use super::landing::state::{LandRun, LandStage};
use super::quota::{Waits, backoff};

use super::talk::Talk;
use crate::model::fact::{Change, Ending, Item, Launch, Recheck, Returned, Reuse, Start, Verdict};
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::land::LandOutcome;
use crate::model::outcome::{Class, Fault, Reason};
use crate::model::talk::{Delivery, Liveness};
use crate::model::task::{Call, Session, Task, Tree};
use crate::model::work::{Concern, ConcernKind};
use crate::model::{Millis, text};

/// How often a landing's or a follower's own process is begun again after it was killed.
const MOST_RESTARTS: u32 = 20;

#[derive(Clone, Debug)]
pub struct TaskRun {
    pub id: StepId,
    pub spec: Arc<Task>,
    /// As the plan has it, before any `resume --runtime`.
    pub(super) written: Arc<Task>,
    pub talk: Talk,
    /// Present for a step of a landing.
    pub land: Option<Box<LandRun>>,
    pub(super) follow: Option<Box<FollowRun>>,
    /// Its conversation of the round before has the task, and is only told why the work was rejected.
    pub follows_up: bool,
    /// How far it had got when it was kept from ending, since its conversation has more to come.
    held: Option<Reached>,
    /// That of the nearest fan-out around it.
    pub item: Option<Arc<Item>>,
    /// It is a loop's `until` or a condition, for which an exit code is an answer.
    pub is_check: bool,
    /// It reviews the change of the step that it lies within.
    pub is_reviewer: bool,
    pub(super) reviews: Reviews,
    /// The worktree that it runs in, named by the step that owns it or by [`StepId::RUN`].
    tree: Option<StepId>,
    /// The run that it was taken over from, and the run and step that did the work.
    pub reused: Option<Box<(RunId, (RunId, StepId))>>,
    /// What the running attempt said its result is.
    pub returned: Option<Returned>,
    /// The failure that its running check or set-up has reported.
    reported: Option<Returned>,
    /// Its saved work in a worktree, oldest first. `None` until the first save.
    pub changes: Option<Vec<Change>>,
    pub(super) phase: Phase,
    pub(super) jobs: Vec<JobRecord>,
    /// It has run in a worktree since that was last saved.
    pub(super) unsaved: bool,
    /// Another step was at work in its tree at the same time.
    pub(super) overlapped: bool,
    pub(super) has_diff: bool,
    pub(super) queued_since: Option<Millis>,
    pub(super) queued_ms: Option<Millis>,
    /// What its next job is for.
    pub(super) stage: Stage,
    pub(super) retries_used: u32,
    model_override: Option<String>,
    /// Its place among the model and its fallbacks.
    model_index: usize,
    /// The earliest that a limit which this pass through them has met may be over.
    limited_until: Option<Millis>,
    quota: Option<Waits>,
    /// The conversation that the next attempt continues.
    conversation: Option<Session>,
    /// The failed check or the objection that the agent has not been told about yet.
    pub(super) feedback: Option<JobId>,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    Waiting,
    /// It has begun and needs another job.
    Due(Option<Delay>),
    Running,
    Ended(Result<(), Fault>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Attempt,
    /// The copy for `output`, which could not be written when the attempt ended.
    Copy,
    Check,
    OldTests,
    /// With the index of its reviewer among the steps within it, once there is one.
    Review(Option<usize>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reviews {
    /// How many reviewers there are within the step.
    pub count: usize,
    /// The last of them has seen the change as it is now.
    pub is_current: bool,
    pub objection: Option<Concern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reached {
    /// The end of a turn, but no answer that could stand.
    Nothing,
    Answer,
    /// An answer that has passed its check.
    Checked,
    /// One that has been reviewed too.
    End,
}

/// What a task that is between two turns waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pending {
    Answer,
    Forks,
}

#[derive(Clone, Debug)]
pub(super) struct Delay {
    pub since: Millis,
    pub until: Millis,
    pub for_quota: bool,
}

#[derive(Clone, Debug)]
pub(super) struct JobRecord {
    pub launch: Launch,
    pub spec: Arc<Task>,
    pub at: Millis,
    pub verdict: Option<Verdict>,
}

impl TaskRun {
    /// `around` is the tree that the steps around it share.
    pub(super) fn new(id: StepId, spec: Arc<Task>, item: Option<Arc<Item>>, around: &StepId) -> TaskRun {
        TaskRun {
            tree: spec.options.tree.map(|tree| match tree {
                Tree::Shared => around.clone(),
                Tree::Own => id.clone(),
            }),
            reused: None,
            land: spec.land().map(|land| Box::new(LandRun::of(land))),
            follow: spec.follow().map(|follow| Box::new(FollowRun::of(follow))),
            id,
            written: spec.clone(),
            spec,
            talk: Talk::default(),
            follows_up: false,
            held: None,
            item,
            is_check: false,
            is_reviewer: false,
            reviews: Reviews::default(),
            returned: None,
            reported: None,
            changes: None,
            phase: Phase::Waiting,
            jobs: Vec::new(),
            unsaved: false,
            overlapped: false,
            has_diff: false,
            queued_since: None,
            queued_ms: None,
            stage: Stage::Attempt,
            retries_used: 0,
            model_override: None,
            model_index: 0,
            limited_until: None,
            quota: None,
            conversation: None,
            feedback: None,
        }
    }

    pub(super) fn queue(&mut self, at: Millis) {
        if let Phase::Waiting | Phase::Due(_) = self.phase {
            self.phase = Phase::Due(None);
            self.queued_since.get_or_insert(at);
        }
    }

    pub(super) fn leave_queue(&mut self, at: Millis) {
        if let Some(since) = self.queued_since.take() {
            *self.queued_ms.get_or_insert(0) += at.saturating_sub(since);
        }
    }

    pub(super) fn refuse(&mut self, fault: Fault) {
        self.queued_since = None;
        self.phase = Phase::Ended(Err(fault));
        self.talk.close();
    }

    pub(super) fn end_landing(&mut self, outcome: LandOutcome, notes: Vec<String>, at: Millis) {
        let Some(land) = &mut self.land else { return };
        self.phase = Phase::Ended(if let LandOutcome::LeftOut(fault) = &outcome { Err(fault.clone()) } else { Ok(()) });
        land.stage = LandStage::Ended(outcome);
        land.notes.extend(notes);
        land.began_at.get_or_insert(at);
        land.ended_at = Some(at);
    }

    pub(super) fn launched(&mut self, launch: Launch, at: Millis) {
        self.leave_queue(at);
        self.unsaved |= launch.job.part != Part::Setup && self.tree().is_some();
        self.returned.take_if(|_| launch.job.part == Part::Work);
        self.reviews.is_current &= !matches!(launch.job.part, Part::Work | Part::Attach);
        self.reported = None;
        self.phase = Phase::Running;
        // Most tasks have one job, and a fan-out has thousands of tasks.
        self.jobs.reserve_exact(1);
        self.jobs.push(JobRecord { launch, spec: self.spec.clone(), at, verdict: None });
    }

    pub(super) fn reuse(&mut self, reuse: Reuse, at: Millis) {
        let launch = Launch::plain(self.next_job(Part::Work));
        self.reviews.objection = reuse.verdict.concerns.iter().find(|it| it.kind == ConcernKind::Review).cloned();
        self.jobs = vec![JobRecord { launch, spec: self.spec.clone(), at, verdict: Some(reuse.verdict) }];
        self.talk.messages.iter_mut().for_each(|message| message.state = Delivery::Delivered);
        self.reused = Some(Box::new((reuse.from, reuse.origin)));
        self.changes = reuse.tree.map(|tree| tree.changes);
        self.phase = Phase::Ended(Ok(()));
        if let Some(recheck) = reuse.recheck {
            self.phase = Phase::Due(None);
            self.stage = Stage::Check;
            self.retries_used = self.spec.options.retries;
            self.reviews.is_current = recheck == Recheck::Passed;
        }
    }

    /// Has a condition asked again.
    pub(super) fn restart(&mut self) {
        if self.has_ended() {
            self.phase = Phase::Waiting;
            self.reused = None;
            self.retries_used = 0;
        }
    }

    pub(super) fn copied(&mut self, path: Option<PathBuf>) {
        let attempt = self.jobs.iter_mut().rfind(|record| record.launch.job.part == Part::Work);
        if let Some(verdict) = attempt.and_then(|record| record.verdict.as_mut()) {
            verdict.saved_to = path;
            verdict.lacks_copy = false;
        }
        self.phase = self.reach(Reached::Answer);
        if self.has_ended() {
            self.talk.close();
        }
    }

    pub(super) fn voided(&mut self) {
        self.phase = Phase::Due(None);
        // The person has left.
        if self.jobs.pop().is_some_and(|record| record.launch.job.part == Part::Attach) {
            self.talk.seat = None;
            self.release();
        }
    }

    pub(super) fn take_return(&mut self, returned: Returned) {
        match self.running().map(|job| job.part) {
            // A message may have asked for something else.
            Some(Part::Work) if !self.talk.messages.is_empty() => self.returned = Some(returned),
            Some(Part::Work) => _ = self.returned.get_or_insert(returned),
            Some(Part::Setup | Part::Rebuild | Part::Verify | Part::OldTests) if returned.failed => {
                _ = self.reported.get_or_insert(returned)
            }
            Some(Part::Setup | Part::Rebuild | Part::Verify | Part::OldTests | Part::Attach | Part::Notice) | None => {}
        }
    }

    pub(super) fn saved(&mut self, change: Option<Change>) {
        self.unsaved = false;
        // Its tree is free for other steps again, so the old tests could no longer count on its files.
        if self.stage == Stage::OldTests && self.running().is_none() {
            self.stage = self.first_stage_of_check();
        }
        let changes = self.changes.get_or_insert_default();
        match (changes.last_mut(), change) {
            (Some(last), Some(change)) if last.from == change.from => *last = change,
            (_, change) => changes.extend(change),
        }
    }

    pub(super) fn judged(&mut self, verdict: Verdict, at: Millis, patience: Option<Millis>) {
        let Some(launch) = self.jobs.last().map(|record| record.launch.clone()) else { return };
        if launch.job.part == Part::Work {
            self.follow_conversation(&launch, &verdict);
            self.held = None;
            if self.conversation.is_some() {
                self.talk.relay_unheard();
            }
        }
        // A person's turn has raised the conversation's totals, which the next attempt must not count again.
        if launch.job.part == Part::Attach && self.conversation.is_some() {
            let session = verdict.agent.as_ref().and_then(|agent| agent.session.clone());
            self.conversation = session.or(self.conversation.take());
        }
        // An attempt that gave an answer had its prompt, whatever its events said.
        if verdict.output.is_some() || verdict.agent.as_ref().is_some_and(|agent| agent.progressed) {
            launch.messages.iter().for_each(|&number| self.talk.deliver(number, &launch.job, 0));
        }
        if launch.is_for_old_tests() {
            self.stage = self.first_stage_of_check();
        }
        if verdict.lacks_copy
            && let Some(record) = self.jobs.last_mut()
        {
            // `reach` looks there to learn that the output is still to be copied.
            record.verdict = Some(verdict.clone());
        }
        self.phase = match (&verdict.ending, launch.job.part) {
            (ending, Part::Attach) => self.after_person(ending),
            (Ending::Complete, Part::Work)
                if let Some((follower, result)) = self.follow.as_mut().zip(verdict.follow.clone()) =>
            {
                self.retries_used = 0;
                follower.take(*result).map_or(Phase::Due(None), Phase::Ended)
            }
            (Ending::Complete, Part::Work | Part::Verify) if launch.old_tests.is_some() => self.await_old_tests(),
            // A set-up has this reason if it is for the check to fail in its place.
            (Ending::Complete | Ending::Failed(Fault { reason: Reason::Verify, .. }), Part::Setup | Part::Rebuild) => {
                if launch.old_tests.is_some() {
                    self.await_old_tests()
                } else {
                    Phase::Due(None)
                }
            }
            // A failure of the old tests is for a person to judge, and another try would only invite a better cheat.
            (Ending::Failed(fault), Part::OldTests) if fault.reason == Reason::Verify => self.reach(Reached::Checked),
            (Ending::Stopped | Ending::Held(_), _) | (Ending::Complete, Part::Notice) => Phase::Due(None),
            (Ending::Complete, Part::Work) => self.reach(Reached::Answer),
            (Ending::Complete, Part::Verify | Part::OldTests) => self.reach(Reached::Checked),
            (Ending::Failed(fault), Part::Work) if self.is_check && fault.reason == Reason::Exit => {
                Phase::Ended(Ok(()))
            }
            (Ending::Failed(fault), Part::Work) if self.is_excused(fault, &launch) => self.reach(Reached::Nothing),
            (Ending::Failed(fault), _) => self.after_failure(&launch, fault, verdict.reset_at, at, patience),
        };
        if let Some(record) = self.jobs.last_mut() {
            record.verdict = Some(verdict);
        }
        if self.has_ended() {
            self.talk.close();
        }
    }

    /// What follows from having got this far. It does not end while its conversation has more to come.
    pub(super) fn reach(&mut self, reached: Reached) -> Phase {
        self.quota = None;
        self.stage = Stage::Attempt;
        match reached {
            _ if self.conversation.is_some() && self.talk.has_more() => self.held = Some(reached),
            Reached::Nothing => {}
            Reached::Answer if self.lacks_copy() => self.stage = Stage::Copy,
            Reached::Answer if self.spec.options.verify.is_some() => self.stage = Stage::Check,
            Reached::Answer | Reached::Checked if self.needs_review() => self.stage = Stage::Review(None),
            Reached::Answer | Reached::Checked | Reached::End => return Phase::Ended(Ok(())),
        }
        Phase::Due(None)
    }

    /// Whether the attempt that it has just had, or has been held after, lacks the copy of its output.
    fn lacks_copy(&self) -> bool {
        let attempt = self.records(Part::Work).next_back();
        attempt.and_then(|record| record.verdict.as_ref()).is_some_and(|verdict| verdict.lacks_copy)
    }

    /// Has a task that was kept from ending go on, if nothing more is to come after all.
    pub(super) fn release(&mut self) {
        if let (Phase::Due(_), Some(reached)) = (&self.phase, self.held) {
            self.held = None;
            self.phase = self.reach(reached);
        }
    }

    /// A turn that ended before something reached the agent is not its last word. Nor is one that was
    /// lost while it only waited for a person.
    fn is_excused(&self, fault: &Fault, launch: &Launch) -> bool {
        let was_sent = |(number, _): (u32, _)| launch.messages.contains(&number);
        self.conversation.is_some()
            && match fault.reason {
                Reason::Schema => self.talk.has_more() && !self.talk.pending().any(was_sent),
                Reason::Lost => self.talk.open_question().is_some(),
                _ => false,
            }
    }

    /// An agent that was at work carries on. Work that was finished is checked again.
    fn after_person(&mut self, ending: &Ending) -> Phase {
        self.talk.seat = None;
        match (self.held.take(), ending) {
            (_, Ending::Failed(fault)) if self.records(Part::Work).next().is_none() => Phase::Ended(Err(fault.clone())),
            (Some(Reached::Answer | Reached::Checked | Reached::End), _) => self.reach(Reached::Answer),
            (Some(Reached::Nothing), _) => self.reach(Reached::Nothing),
            (None, _) => Phase::Due(None),
        }
    }

    /// Keeps its conversation for a person.
    pub(super) fn seat(&mut self, seat: u32) {
        self.talk.seat = Some(seat);
        if self.is_complete() || self.stage != Stage::Attempt {
            self.conversation = self.conversation.take().or_else(|| self.session().cloned());
            self.held = Some(if self.is_complete() { Reached::End } else { Reached::Answer });
        }
        if self.running().is_none() {
            self.phase = Phase::Due(None);
        }
    }

    /// Gives it the conversation of another run's step as its own, with nothing left for its agent to do.
    pub(super) fn adopt_conversation(&mut self, session: Session) {
        self.conversation = Some(session);
        self.held = Some(Reached::Answer);
    }

    /// Has its further attempts made by another runtime, in a new conversation.
    pub(super) fn switch(&mut self, spec: Arc<Task>) {
        if spec.runtime() != self.spec.runtime() {
            self.spec = spec;
            self.conversation = None;
            self.model_override = None;
            self.model_index = 0;
        }
    }

    pub(super) fn waits_for(&self) -> Option<Pending> {
        match self.phase {
            Phase::Due(_) if self.held.is_none() || self.talk.is_due() => None,
            Phase::Due(_) if self.talk.open_question().is_some() => Some(Pending::Answer),
            Phase::Due(_) => self.talk.awaited().next().map(|_| Pending::Forks),
            Phase::Waiting | Phase::Running | Phase::Ended(_) => None,
        }
    }

    /// Whether its running attempt is in the way of a person, or of a message that cannot wait.
    pub(super) fn must_give_way(&self) -> bool {
        let Some(launch) = self.running_launch().filter(|launch| launch.job.part == Part::Work) else { return false };
        let mut urgent = self.talk.pending().filter(|(_, message)| message.interrupt);
        self.talk.seat.is_some()
            || launch.liveness != Liveness::Live && urgent.any(|(number, _)| !launch.messages.contains(&number))
    }

    /// A conversation in which nothing was achieved is dropped, and the task is sent into a new one.
    /// Any other is continued without the task, so no conversation ever gets its prompt twice.
    fn follow_conversation(&mut self, launch: &Launch, verdict: &Verdict) {
        let Some(activity) = &verdict.agent else { return };
        let resumed = matches!(launch.start, Start::Resume(_));
        match &activity.session {
            Some(session)
                if resumed
                    || activity.progressed
                    || self.talk.seat.is_some()
                    || self.talk.open_question().is_some() =>
            {
                self.conversation = Some(session.clone());
                self.feedback = None;
            }
            // The CLI gave up before opening it, so it is probably gone.
            None if matches!(&verdict.ending, Ending::Failed(fault) if fault.reason == Reason::Exit) => {
                self.conversation = None
            }
            Some(_) | None => {}
        }
    }

    fn after_failure(
        &mut self,
        launch: &Launch,
        fault: &Fault,
        reset_at: Option<Millis>,
        at: Millis,
        patience: Option<Millis>,
    ) -> Phase {
        if fault.reason == Reason::Provider {
            if fault.class == Some(Class::RateLimit) {
                self.limited_until = self.limited_until.into_iter().chain([reset_at.unwrap_or(at)]).min();
            }
            if self.model_index + 1 < self.models().len() {
                self.model_index += 1;
                return Phase::Due(None);
            }
            self.model_index = 0;
            if let Some((reset_at, patience)) = self.limited_until.take().zip(patience)
                && let Some(until) = self.quota.get_or_insert_default().next(at, reset_at, patience)
            {
                return Phase::Due(Some(Delay { since: at, until, for_quota: true }));
            }
            if fault.class == Some(Class::Billing) {
                return Phase::Due(None);
            }
        } else {
            self.quota = None;
        }
        // A check whose outcome was lost says nothing of the work, which is not done again for it.
        let rejected = matches!(fault.reason, Reason::Verify | Reason::Schema);
        if rejected {
            self.stage = Stage::Attempt;
            self.held = None;
            self.feedback = self.spec.agent().map(|_| launch.job.clone());
        }
        // A landing's or a follower's own process finds out how far it got, so it is always safe to repeat.
        let is_restart = matches!(self.spec.call, Call::Land(_) | Call::SendBack | Call::Follow(_))
            && matches!(fault.reason, Reason::Lost | Reason::Signal);
        if is_restart && self.retries_used < MOST_RESTARTS {
            self.retries_used += 1;
            return Phase::Due(None);
        }
        if !self.has_retry() || launch.job.part == Part::Work && self.has_given_up() {
            return Phase::Ended(Err(fault.clone()));
        }
        let delay = Delay { since: at, until: at + backoff(500, self.retries_used, 60_000), for_quota: false };
        self.retries_used += 1;
        Phase::Due((self.feedback.is_none() || !rejected).then_some(delay))
    }

    /// Whether its last attempt has left it with no model to fall back on, and no wait or retry ahead.
    pub(super) fn is_out_of_models(&self) -> bool {
        self.model_index == 0 && matches!(self.phase, Phase::Due(None))
    }

    pub(super) fn reopen(&mut self, tolerated: bool, model: Option<&str>) {
        match &self.phase {
            Phase::Ended(Err(_)) if tolerated || !self.spec.options.continue_on_error => {
                self.phase = Phase::Waiting;
                self.land.iter_mut().for_each(|land| land.reset());
            }
            Phase::Ended(_) => return,
            Phase::Due(_) => self.phase = Phase::Due(None),
            Phase::Waiting | Phase::Running => {}
        }
        (self.retries_used, self.quota) = (0, None);
        self.talk.reopen();
        if !matches!(self.phase, Phase::Running) {
            (self.model_index, self.limited_until) = (0, None);
            self.model_override = model.map(str::to_owned).or(self.model_override.take());
        }
        // It failed while it was being called back, and the turn that it had finished stands.
        if self.held.is_some() && matches!(self.phase, Phase::Waiting) {
            self.phase = Phase::Due(None);
            self.release();
        }
    }

    pub(super) fn first_model(&self) -> Option<&str> {
        self.model_override.as_deref().or(self.spec.agent()?.model.as_deref())
    }

    /// The model and its fallbacks. `None` is the CLI's default.
    fn models(&self) -> Vec<Option<&str>> {
        let Some(agent) = self.spec.agent() else { return Vec::new() };
        let first = self.first_model();
        let fallbacks = agent.fallback_models.iter().map(|model| Some(model.as_str()));
        [first].into_iter().chain(fallbacks.filter(|model| *model != first)).collect()
    }

    /// The model of the running or the next attempt.
    pub fn model(&self) -> Option<&str> {
        self.models().get(self.model_index).copied().flatten()
    }

    pub(super) fn next_job(&self, part: Part) -> JobId {
        JobId { step: self.id.clone(), part, number: self.records(part).count() as u32 + 1 }
    }

    /// The next attempt or its check. `origin` gives the conversation to fork, if there is one.
    pub(super) fn next_launch(&self, origin: impl FnOnce() -> Option<Session>) -> Launch {
        if let Some(launch) = self.launch_of_old_tests() {
            return launch;
        }
        if self.talk.seat.is_some() {
            let start = self.conversation.as_ref().or(self.session()).cloned().map(Start::Resume).unwrap_or_default();
            return Launch {
                model: self.model().map(str::to_owned),
                start,
                ..Launch::plain(self.next_job(Part::Attach))
            };
        }
        if self.is_verifying() {
            return Launch::plain(self.next_job(Part::Verify));
        }
        let start = self.conversation.clone().map(Start::Resume).or_else(|| origin().map(Start::Fork));
        // A new conversation has not had what an earlier one was told.
        let is_owed = |state| state == Delivery::Pending || state == Delivery::Delivered && self.conversation.is_none();
        let messages = (0..).zip(&self.talk.messages).filter(|(_, message)| is_owed(message.state));
        Launch {
            messages: messages.map(|(number, _)| number).collect(),
            liveness: Liveness::default(),
            tree: None,
            old_tests: None,
            session_length: 0,
            job: self.next_job(Part::Work),
            model: self.model().map(str::to_owned),
            has_fallback: self.model_index + 1 < self.models().len(),
            start: start.unwrap_or_default(),
            feedback: self.feedback.clone(),
        }
    }

    /// The pools that it needs a slot in.
    pub fn pools(&self) -> Vec<String> {
        TaskRun::pools_of(&self.spec, self.model())
    }

    pub(super) fn pools_of(spec: &Task, model: Option<&str>) -> Vec<String> {
        let mut pools = spec.options.pools.clone();
        if let Some(agent) = spec.agent() {
            let named = model.and_then(|model| model.split_once('/')).map(|(provider, _)| provider);
            pools.extend(
                [Some(agent.runtime.as_str()), named.or(agent.provider.as_deref())]
                    .into_iter()
                    .flatten()
                    .map(str::to_owned),
            );
        }
        pools.sort();
        pools.dedup();
        pools
    }

    pub fn tree(&self) -> Option<StepId> {
        self.tree.clone()
    }

    pub(super) fn records(&self, part: Part) -> impl DoubleEndedIterator<Item = &JobRecord> {
        self.jobs.iter().filter(move |record| record.launch.job.part == part)
    }

    /// Every job so far, oldest first.
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = (&JobId, Option<&Verdict>)> {
        self.jobs.iter().map(|record| (&record.launch.job, record.verdict.as_ref()))
    }

    /// What its running job, which is that `part`, has given to `cohort return`.
    pub fn returned_by(&self, part: Part) -> Option<&Returned> {
        if part == Part::Work { self.returned.as_ref() } else { self.reported.as_ref() }
    }

    /// When its first job was launched.
    pub fn started_at(&self) -> Option<Millis> {
        self.jobs.first().map(|record| record.at)
    }

    /// The last attempt that was judged.
    pub fn last_attempt(&self) -> Option<(&JobId, &Verdict)> {
        self.records(Part::Work).rev().find_map(|record| Some((&record.launch.job, record.verdict.as_ref()?)))
    }

    /// The conversation of the last judged attempt that had one.
    pub fn session(&self) -> Option<&Session> {
        let mut own = self.jobs.iter().rev().filter(|record| record.spec.runtime() == self.spec.runtime());
        own.find_map(|record| record.verdict.as_ref()?.agent.as_ref()?.session.as_ref()).or(self.conversation.as_ref())
    }

    /// The runtime that one of its jobs ran on.
    pub fn runtime_of(&self, job: &JobId) -> Option<&str> {
        self.jobs.iter().rfind(|record| record.launch.job == *job)?.spec.runtime()
    }

    pub fn running(&self) -> Option<&JobId> {
        self.running_launch().map(|launch| &launch.job)
    }

    pub fn running_launch(&self) -> Option<&Launch> {
        self.jobs.last().filter(|_| matches!(self.phase, Phase::Running)).map(|record| &record.launch)
    }

    /// Whether its agent has answered, and is only called back for something more.
    pub fn has_answered(&self) -> bool {
        matches!(self.held, Some(Reached::Answer | Reached::Checked | Reached::End))
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.phase, Phase::Ended(Ok(())))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    pub fn is_queued(&self) -> bool {
        self.queued_since.is_some()
    }

    pub fn fault(&self) -> Option<&Fault> {
        match &self.phase {
            Phase::Ended(outcome) => outcome.as_ref().err(),
            Phase::Waiting | Phase::Due(_) | Phase::Running => None,
        }
    }

    /// It has a job, or is between two.
    pub(super) fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Due(_) | Phase::Running)
    }

    /// Its work has been started and is not over. It is what a failure elsewhere lets finish.
    pub(super) fn is_in_flight(&self) -> bool {
        self.is_under_way() && self.records(Part::Work).next().is_some() && !self.is_in_review()
    }

    /// What a condition's command has said, once it has ended.
    pub(super) fn answer(&self) -> Option<Result<bool, Fault>> {
        let Phase::Ended(outcome) = &self.phase else { return None };
        let ending = self.last_attempt().map(|(_, verdict)| (&verdict.ending, verdict.exit_code));
        let fault = match (outcome, ending) {
            (Ok(()), Some((Ending::Failed(_), Some(1)))) => return Some(Ok(false)),
            (Err(fault), _) | (Ok(()), Some((Ending::Failed(fault), _))) => fault,
            (Ok(()), _) => return Some(Ok(true)),
        };
        let reason = if fault.reason == Reason::Lost { Reason::Lost } else { Reason::Condition };
        let command = text::whole_words(&self.spec.title(), 200);
        Some(Err(Fault::new(reason, format!("its condition (`{command}`) is neither true nor false: {}", fault.error))))
    }

    pub fn has_retry(&self) -> bool {
        self.retries_used < self.spec.options.retries
    }

    /// Its agent has said that it cannot pass its check or its review honestly.
    fn has_given_up(&self) -> bool {
        let is_judged = self.spec.options.verify.is_some() || self.spec.options.review.is_some();
        self.spec.agent().is_some() && is_judged && self.returned.as_ref().is_some_and(|returned| returned.failed)
    }

    /// Its provider has refused it, so starting its siblings would only add to the refusals.
    pub(super) fn awaits_quota(&self) -> bool {
        self.quota.is_some() && !self.has_ended()
    }
}
