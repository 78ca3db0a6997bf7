//! The record of each piece of work, in `work/<id>.json`, and the marks in `work/open` of those that may need a person.
//!
//! A record is replaced whole, under the queue lock. Runs are submitted and requests filed under the same lock, so a
//! new run of a piece of work and a resume of an old one cannot both win.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use runner::{crash, durable};
use serde::{Deserialize, Serialize};

use super::{Home, LoadError, QueueLock, RunDir};
use crate::judge::work::{self, Progress};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::model::work::Replacement;
use crate::model::work::{Comment, Member, Removed, Role, WorkRecord};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Versioned<T> {
    schema_version: u32,
    #[serde(flatten)]
    record: T,
}

impl<T> Versioned<T> {
    pub(super) fn current(record: T) -> Versioned<T> {
        Versioned { schema_version: FORMAT, record }
    }
}

/// A piece of work as it is stored now.
#[derive(Clone, Debug)]
pub struct StoredWork {
    home: Home,
    pub id: RunId,
    pub record: WorkRecord,
}

/// Changes whenever a run of a piece of work is started, resumed or removed, and when the work is dismissed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkVersion {
    runs: Vec<RunId>,
    /// How many requests the last of them has had.
    requests: u32,
    is_dismissed: bool,
}

impl WorkVersion {
    pub fn has_run(&self, id: &RunId) -> bool {
        self.runs.contains(id)
    }
}

impl Home {
    pub(super) fn work_dir(&self) -> PathBuf {
        self.root.join("work")
    }

    fn work_file(&self, id: &RunId) -> PathBuf {
        self.work_dir().join(format!("{id}.json"))
    }

    fn open_mark(&self, id: &RunId) -> PathBuf {
        self.work_dir().join("open").join(id.as_str())
    }

    pub fn work(&self, id: &RunId) -> Result<StoredWork, LoadError> {
        let path = self.work_file(id);
        let mut record = match durable::optional(std::fs::read(&path)).map_err(durable::at(&path))? {
            None => WorkRecord::of_first_run(id),
            Some(bytes) => {
                let corrupt = |error| LoadError::corrupt(&path, error);
                #[derive(Deserialize)]
                struct Anything {}
                let format = serde_json::from_slice::<Versioned<Anything>>(&bytes).map_err(corrupt)?.schema_version;
                if format > FORMAT {
                    return Err(LoadError::too_new(&path, format_args!("it has format {format}")));
                }
                serde_json::from_slice::<Versioned<WorkRecord>>(&bytes).map_err(corrupt)?.record
            }
        };
        // A run is named here before it comes into view, and its submit may have been killed in between.
        record.runs.retain(|member| member.removed.is_some() || self.run(&member.run).exists());
        Ok(StoredWork { home: self.clone(), id: id.clone(), record })
    }

    /// Changes whenever the record of the work `id` does, and costs less than reading it.
    pub fn work_stamp(&self, id: &RunId) -> Option<super::Stamp> {
        super::Stamp::of(&self.work_file(id))
    }

    /// Every piece of work that has ended and may still need a person, however old it is.
    pub fn open_work(&self) -> io::Result<Vec<RunId>> {
        super::ids_in(&self.work_dir().join("open"))
    }

    pub fn mark_open(&self, _: &QueueLock, id: &RunId) -> io::Result<()> {
        let mark = self.open_mark(id);
        // Until the older runs have been imported there is no folder, and the import finds this one too.
        match crash::around("work.open", || durable::optional(durable::append(&mark)))? {
            Some(_) => durable::sync_parents(&mark, 1),
            None => Ok(()),
        }
    }

    /// This is not synced, since a mark that comes back only has its work looked at once more.
    pub fn mark_settled(&self, _: &QueueLock, id: &RunId) -> io::Result<()> {
        crash::around("work.settled", || durable::remove(&self.open_mark(id)))
    }

    /// Removes a record that cannot be read.
    pub fn forget_work(&self, lock: &QueueLock, id: &RunId) -> io::Result<()> {
        crash::around("work.forget", || durable::remove(&self.work_file(id)))?;
        self.mark_settled(lock, id)
    }
}

impl RunDir {
    /// The id of its piece of work. Most runs are the first of theirs, which `status` shows without the plan.
    pub fn work_id(&self, status: Option<&Status>) -> RunId {
        let is_first = status
            .is_some_and(|status| status.continues.is_none() && status.rerun_of.is_none() && status.rechecks.is_none());
        let plan = if is_first { None } else { self.plan_as_submitted().ok() };
        plan.map_or_else(|| self.id().clone(), |plan| plan.work_id().clone())
    }

    /// The latest run that has gone on from this one.
    pub fn superseded_by(&self, status: &Status) -> Option<RunId> {
        let work = status.state.has_ended().then(|| self.home().work(&self.work_id(Some(status))).ok())??;
        work.record.successor_of(self.id()).cloned()
    }

    /// The piece of work that it is a run of.
    pub fn work(&self) -> Result<StoredWork, LoadError> {
        let mut work = self.home().work(&self.work_id(None))?;
        if work.record.position(self.id()).is_none() && self.exists() {
            // Its record was deleted, so nothing is known of the runs before it.
            work.record.runs.push(Member::new(self.id().clone(), Role::First));
        }
        Ok(work)
    }

    /// Its state, unless it has been removed. One with a request that could revive it counts as running.
    pub fn state(&self) -> Option<State> {
        let published = self.status().map(|status| (status.state, status.requests));
        let (state, requests) =
            match published.ok_or(()).or_else(|()| self.load().map(|it| (it.state(), it.requests()))) {
                Ok(known) => known,
                Err(_) if !self.exists() => return None,
                Err(LoadError::Corrupt(_)) => return Some(State::Failed),
                Err(LoadError::TooNew(_) | LoadError::Io(_)) => return Some(State::Running),
            };
        Some(if state.is_at_rest() && self.has_request(requests + 1) { State::Running } else { state })
    }
}

impl StoredWork {
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn run(&self, index: usize) -> RunDir {
        self.home.run(&self.record.runs[index].run)
    }

    /// Whether a run has changed files itself. One that cannot be read may have.
    pub fn has_changed(&self, member: &Member) -> bool {
        match (self.home.run(&member.run).load(), &member.removed) {
            (Ok(engine), _) => engine.has_own_changes(&member.inherits),
            (Err(_), removed) => removed.as_ref().is_none_or(|removed| removed.changed),
        }
    }

    fn progress(&self, member: &Member) -> Option<Progress> {
        let state = self.home.run(&member.run).state()?;
        // Only then can it matter, and finding out takes the run's facts.
        let matters = matches!(state, State::Failed | State::Cancelled) && member.role != Role::First;
        Some(Progress { state, changed: !matters || self.has_changed(member) })
    }

    /// Whether the run came to nothing, so that the one before it still stands for the work.
    pub fn is_void(&self, member: &Member) -> bool {
        self.progress(member).is_some_and(|progress| work::is_void(member, progress))
    }

    /// The index of the run that stands for it. `None` once all of its runs are removed.
    pub fn head(&self) -> Option<usize> {
        self.head_before(self.record.runs.len())
    }

    /// The head as it would be without the runs from `index` on.
    pub fn head_before(&self, index: usize) -> Option<usize> {
        match &self.record.runs[..index] {
            [only] if only.removed.is_none() => Some(0),
            runs => work::head(runs, |member| self.progress(member)),
        }
    }

    /// The head, unless it has been removed.
    pub fn head_run(&self) -> Option<RunDir> {
        self.head().map(|index| self.run(index)).filter(RunDir::exists)
    }

    pub fn is_head(&self, run: &RunId) -> bool {
        self.head().is_some_and(|index| self.record.runs[index].run == *run)
    }

    /// The run that has not ended, with its state.
    pub fn unfinished(&self) -> Option<(RunDir, State)> {
        let run = self.home.run(&self.record.runs.last()?.run);
        let state = run.state().filter(|state| !state.has_ended())?;
        Some((run, state))
    }

    /// The runs after `run` that count: up to the head, and less those that came to nothing.
    pub fn later_than(&self, run: &RunId) -> impl Iterator<Item = &Member> {
        let start = self.record.position(run).map_or(usize::MAX, |index| index + 1);
        let counted = self.record.runs.iter().take(self.head().map_or(0, |head| head + 1));
        counted.skip(start).filter(|member| !self.is_void(member))
    }

    /// The later run that keeps `run` from being resumed: one that is unfinished, or whose work `run` would not see.
    pub fn obstacle_to_resume(&self, run: &RunId) -> Option<&Member> {
        self.later_than(run).find(|member| {
            let is_unfinished = self.home.run(&member.run).state().is_some_and(|state| !state.has_ended());
            member.role != Role::Continuation || is_unfinished || self.has_changed(member)
        })
    }

    /// The commits of `run` that it need not keep, since another run of the work does. The head keeps all of its own.
    pub fn kept_by_others(&self, run: &RunId) -> BTreeSet<String> {
        let Some(own) = self.record.position(run).filter(|_| !self.is_head(run)) else { return BTreeSet::new() };
        let keeps = |member: &&Member| self.is_head(&member.run) || self.has_changed(member);
        let later = self.later_than(run).filter(keeps);
        later.chain([&self.record.runs[own]]).flat_map(|member| member.inherits.iter().cloned()).collect()
    }

    pub fn version(&self) -> WorkVersion {
        let present = self.record.runs.iter().map(|member| &member.run).filter(|id| self.home.run(id).exists());
        let runs: Vec<RunId> = present.cloned().collect();
        WorkVersion {
            requests: runs.last().map_or(0, |last| self.home.run(last).requests_filed()),
            is_dismissed: self.record.dismissal.is_some(),
            runs,
        }
    }

    /// A comment is sent with the record that names its continuation. So it is unsent again if that run never came into
    /// view, or has come to nothing.
    pub fn unsent_comments(&self) -> Vec<Comment> {
        let counts = |run: &RunId| self.record.runs.iter().any(|it| it.run == *run && !self.is_void(it));
        let sent_in: BTreeSet<&RunId> = self.record.comments.iter().flat_map(|comment| &comment.sent_in).collect();
        let sent_in: Vec<&RunId> = sent_in.into_iter().filter(|run| counts(run)).collect();
        let is_unsent = |comment: &&Comment| comment.sent_in.as_ref().is_none_or(|run| !sent_in.contains(&run));
        self.record.comments.iter().filter(is_unsent).cloned().collect()
    }

    /// Forgets the comments that were sent before these. The caller saves the record.
    pub fn mark_comments_sent(&mut self, sent: &[Comment], run: &RunId) {
        if sent.is_empty() {
            return;
        }
        self.record.comments = self.unsent_comments();
        for comment in self.record.comments.iter_mut().filter(|comment| sent.iter().any(|it| it.id == comment.id)) {
            comment.sent_in = Some(run.clone());
        }
    }

    /// Makes `member` the last of its runs, which takes back a dismissal.
    pub fn put_last(&mut self, lock: &QueueLock, member: Member) -> io::Result<()> {
        if let Some(Replacement::Work(next)) = &self.record.replacement
            && self.home.work(next)?.head_run().is_some()
        {
            return Err(io::Error::other(format!("its task has been started again, in the run {next}")));
        }
        // What a removed run had taken over was given up with the head that it led to.
        let counted = self.head().map_or(0, |head| head + 1);
        let mut runs: Vec<Member> = self.record.runs.drain(..counted).collect();
        runs.extend(self.record.runs.drain(..).filter(|later| later.removed.is_none()));
        runs.retain(|other| other.run != member.run);
        runs.push(member);
        self.record.runs = runs;
        if self.record.dismissal.take().is_some() {
            self.home.mark_open(lock, &self.id)?;
        }
        self.save(lock)
    }

    /// Keeps what the other runs need to know of `run`, which is about to be removed.
    pub fn note_removal(&mut self, lock: &QueueLock, run: &RunId, removed: Removed) -> io::Result<()> {
        let Some(index) = self.record.position(run).filter(|_| self.version().runs.len() > 1) else { return Ok(()) };
        if let Some(repair) = self.record.following.repairs.iter_mut().find(|repair| repair.run == *run) {
            repair.is_removed = true;
            self.save(lock)?;
        }
        let is_before_head = self.head().is_some_and(|head| index < head);
        if removed.stands || is_before_head && !self.is_void(&self.record.runs[index]) {
            self.record.runs[index].removed = Some(removed);
            self.save(lock)?;
        }
        Ok(())
    }

    /// Call this once a run has been removed. With the last one, all goes but what other work still asks: where it has
    /// landed or was merged, which request it has open, and what has replaced it.
    pub fn tidy(mut self, lock: &QueueLock) -> io::Result<()> {
        if !self.version().runs.is_empty() {
            return Ok(());
        }
        self.home.drop_work_waiters(&self.id)?;
        let WorkRecord { landings, merged, replacement, approved_task_changes, mut proposal, .. } = self.record;
        proposal.take_if(|proposal| proposal.url.is_none() || proposal.is_merged);
        if landings.is_empty() && merged.is_none() && replacement.is_none() && proposal.is_none() {
            return self.home.forget_work(lock, &self.id);
        }
        self.record =
            WorkRecord { landings, merged, proposal, replacement, approved_task_changes, ..WorkRecord::default() };
        self.save(lock)?;
        self.home.mark_settled(lock, &self.id)
    }

    pub fn save(&self, _: &QueueLock) -> io::Result<()> {
        let file = self.home.work_file(&self.id);
        if self.record == WorkRecord::of_first_run(&self.id) && !file.exists() {
            return Ok(());
        }
        crash::around("work.record", || durable::replace_json(&file, &Versioned::current(&self.record)))
    }
}

impl Home {
    /// Changes the record of the work `id`, under the lock.
    pub fn update_work(&self, id: &RunId, change: impl FnOnce(&mut WorkRecord)) -> io::Result<()> {
        let lock = self.lock_queue()?;
        let mut work = self.work(id)?;
        let before = work.record.clone();
        change(&mut work.record);
        if work.record == before { Ok(()) } else { work.save(&lock) }
    }
}
