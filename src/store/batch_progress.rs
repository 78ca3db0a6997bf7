//! Reads how far each task of a batch has got. This asks nothing of git, and writes nothing.

use std::collections::HashMap;

use super::{Home, RunDir, Stamp, Standing, StoredWork};
use crate::judge;
use crate::model::batch::{BatchRecord, TaskLabel};
use crate::model::batch_progress::{BatchProgress, TaskProgress, TaskState};
use crate::model::id::RunId;
use crate::model::outcome::{Reason, State, StepState};
use crate::model::span;
use crate::model::status::Status;
use crate::model::usage::Usage;
use crate::model::work::LandingStep;

/// A viewer keeps one from look to look, and so reads again only the tasks that have changed.
#[derive(Default)]
pub struct ProgressCache {
    tasks: HashMap<RunId, Entry>,
}

struct Entry {
    runs: Vec<RunId>,
    stamps: Vec<Option<Stamp>>,
    task: TaskProgress,
    /// Present if its work is complete, so that its state depends on this step.
    landing: Option<LandingStep>,
    /// The same for work that has a follower.
    follower: Option<RunId>,
}

impl Home {
    pub fn batch_progress(&self, batch: &BatchRecord) -> BatchProgress {
        ProgressCache::default().read(self, batch)
    }
}

impl ProgressCache {
    pub fn read(&mut self, home: &Home, batch: &BatchRecord) -> BatchProgress {
        let mut landings: HashMap<RunId, Option<Status>> = HashMap::new();
        let mut tasks = Vec::new();
        let mut has_followers = !batch.followers.is_empty();
        for id in &batch.works {
            let known = self.tasks.remove(id).filter(|entry| entry.stamps == stamps(home, id, &entry.runs));
            let entry = known.unwrap_or_else(|| Entry::read(home, id));
            let mut task = entry.task.clone();
            if let Some(name) = batch.names.get(id) {
                task.id.clone_from(&name.id);
                task.title.clone_from(&name.title);
            }
            if let Some(step) = &entry.landing {
                let landing = home.run(&step.run);
                let status = landings.entry(step.run.clone()).or_insert_with(|| landing.status());
                if !status.as_ref().is_some_and(|status| will_take(&landing, status, step)) {
                    task.state = TaskState::Ready;
                    task.why = Some(format!("its landing {} has stopped", step.run));
                }
            }
            if let Some(follower) = &entry.follower {
                add_follower(&mut task, &home.run(follower));
            }
            has_followers |= entry.follower.is_some() || task.state == TaskState::Merged;
            self.tasks.insert(id.clone(), entry);
            tasks.push(task);
        }
        BatchProgress {
            id: batch.id.clone(),
            source: batch.source.clone(),
            landing: batch.landing.clone(),
            has_followers,
            tasks,
        }
    }
}

fn will_take(landing: &RunDir, status: &Status, step: &LandingStep) -> bool {
    let is_over = |state| matches!(state, StepState::Failed | StepState::Skipped);
    let is_open = status.steps.get(step.index).is_some_and(|step| !is_over(step.status));
    status.goes_on_by_itself() && is_open || landing.has_request(status.requests + 1)
}

/// For a task that is proposed, or is to be.
fn add_follower(task: &mut TaskProgress, follower: &RunDir) {
    let status = follower.status();
    if follower.state().is_some_and(|state| !state.is_at_rest()) {
        let awaited = status.and_then(|status| status.waiting_for);
        task.why = awaited.map(|what| format!("its follower waits for {what}")).or(task.why.take());
        return;
    }
    let cause = status.and_then(|status| status.cause.error).map(|error| format!(": {error}")).unwrap_or_default();
    task.why = Some(format!("its follower {} has stopped{cause}", follower.id()));
    if task.state == TaskState::Proposing {
        task.state = TaskState::Ready;
    }
}

/// A run's folder changes with its status, and with each request.
fn stamps(home: &Home, work: &RunId, runs: &[RunId]) -> Vec<Option<Stamp>> {
    let of_runs = runs.iter().map(|id| home.run(id)).flat_map(|run| [Stamp::of(run.path()), run.status_stamp()]);
    [home.work_stamp(work)].into_iter().chain(of_runs).collect()
}

impl Entry {
    fn read(home: &Home, id: &RunId) -> Entry {
        let task = TaskProgress {
            work: id.clone(),
            head: None,
            id: None,
            title: String::new(),
            state: TaskState::Failed,
            why: None,
            commit: None,
            usage: Usage::default(),
        };
        let mut entry = Entry { runs: Vec::new(), stamps: Vec::new(), task, landing: None, follower: None };
        // Each stamp is taken before what it stands for is read.
        let of_record = home.work_stamp(id);
        match home.work(id) {
            Ok(work) => {
                entry.runs = work.record.runs.iter().map(|member| member.run.clone()).collect();
                entry.stamps = stamps(home, id, &entry.runs);
                entry.stamps[0] = of_record;
                entry.fill(home, &work);
            }
            Err(error) => entry.task.why = Some(format!("it cannot be read: {error}")),
        }
        entry
    }

    fn fill(&mut self, home: &Home, work: &StoredWork) {
        let statuses: Vec<Status> = self.runs.iter().filter_map(|id| home.run(id).status()).collect();
        let found = work.head_run().and_then(|head| Some((head.state()?, head)));
        let head = found.as_ref().map(|(_, head)| head.id().clone());
        let status = statuses.iter().find(|status| Some(&status.run_id) == head.as_ref());
        let task = &mut self.task;
        task.head = head;
        task.usage = statuses.iter().map(|status| usage_with_descendants(home, status)).sum();
        if let Some(first) = statuses.first() {
            TaskLabel { id: task.id, title: task.title } = TaskLabel::of(first);
        }
        let cause = status.map(|status| status.cause.clone()).unwrap_or_default();
        let is_queued = status.is_some_and(|status| status.state == State::Queued);
        let landed = work.record.landings.last();
        (task.state, task.why) = match work.standing_at(found) {
            // Landed work is dismissed only to take it out of view.
            Standing::Removed
            | Standing::Dismissed
            | Standing::DoneByHand
            | Standing::Dropped
            | Standing::Complete(_)
                if landed.is_some() =>
            {
                (TaskState::Landed, None)
            }
            Standing::Deferred(..) if landed.is_some() && work.record.left_out.is_none() => (TaskState::Landed, None),
            Standing::Landed(_) => (TaskState::Landed, None),
            Standing::Merged(merge) => {
                task.commit = Some(merge.commit.clone());
                (TaskState::Merged, Some(format!("{}{}", merge.url, merge.caveat())))
            }
            Standing::DoneByHand => (TaskState::DoneByHand, None),
            Standing::Dismissed | Standing::Dropped => {
                (TaskState::Dismissed, work.record.dismissal.as_ref().and_then(|it| it.why.clone()))
            }
            Standing::Removed => (TaskState::Removed, None),
            Standing::Working if is_queued => {
                let awaited = status.and_then(|status| status.waiting_for.as_ref());
                (TaskState::Waiting, awaited.map(|what| format!("it waits for {what}")))
            }
            Standing::Working => (TaskState::Working, None),
            Standing::Stopped(..) if cause.reason == Some(Reason::Blocked) => (TaskState::Blocked, cause.error),
            Standing::Stopped(_, State::Paused) => {
                let question = status.and_then(|status| status.question.as_ref());
                (TaskState::Paused, question.map(|question| format!("it asks: {question}")).or(cause.error))
            }
            Standing::Stopped(_, State::Cancelled) => (TaskState::Cancelled, None),
            Standing::Stopped(..) => (TaskState::Failed, cause.error),
            Standing::Deferred(head, why) => (state_of_deferred(work, &head), Some(why)),
            Standing::Complete(head) => {
                let own = head.plan_as_submitted().map(|plan| plan.work).unwrap_or_default();
                self.landing = own.landing;
                match self.landing {
                    Some(_) => (TaskState::Landing, None),
                    None if head.is_empty_work() => (TaskState::Empty, Some("it changed nothing".into())),
                    None if let Some((state, why)) = obstacle(work, &head) => (state, Some(why)),
                    None => {
                        self.follower = work.record.following.run.clone().or(own.follower);
                        if self.follower.is_some() {
                            state_of_followed(work, &head)
                        } else {
                            (TaskState::Complete, None)
                        }
                    }
                }
            }
        };
        if task.state == TaskState::Landed {
            task.commit = landed.map(|landed| landed.commit.clone());
        }
    }
}

fn state_of_followed(work: &StoredWork, head: &RunDir) -> (TaskState, Option<String>) {
    let is_published = head.load().is_ok_and(|engine| work.record.is_published(&span::ends(&engine.complete_units())));
    let url = work.record.proposal.as_ref().and_then(|proposal| proposal.url.clone());
    (if is_published { TaskState::Proposed } else { TaskState::Proposing }, url)
}

fn state_of_deferred(work: &StoredWork, head: &RunDir) -> TaskState {
    if head.load().is_ok_and(|engine| engine.complete_units().is_empty()) {
        return TaskState::Empty;
    }
    obstacle(work, head).map_or(TaskState::LeftOut, |(state, _)| state)
}

/// What keeps the complete run `head` from landing until a person has seen to it.
fn obstacle(work: &StoredWork, head: &RunDir) -> Option<(TaskState, String)> {
    let engine = head.load().ok()?;
    let ends = span::ends(&engine.complete_units());
    let concern = judge::work::obstacle(&work.record, head.id(), &ends, &engine.concerns_for_review())?;
    let state = if concern.needs_review() { TaskState::NeedsReview } else { TaskState::LeftOut };
    Some((state, concern.headline().into()))
}

fn usage_with_descendants(home: &Home, status: &Status) -> Usage {
    let has_children = status.steps.iter().any(|step| !step.children.is_empty());
    let below = if has_children { home.run(&status.run_id).family().descendants().ok() } else { None };
    let below = below.into_iter().flatten().filter_map(|(_, run)| run.status());
    below.map(|status| status.totals.usage()).chain([status.totals.usage()]).sum()
}
