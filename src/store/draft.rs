//! Puts a new run on disk: built under a hidden name, synced, and then renamed into view.

use std::fs::{self, File};
use std::io;

use runner::lock::Lock;
use runner::{crash, durable, os};

use super::{Home, QueueLock, RunDir, batch};
use crate::model::fact::Entry;
use crate::model::id::RunId;
use crate::model::plan::{Parent, Plan};
use crate::model::status::Status;

/// What a new run starts with.
pub struct Draft<'a> {
    pub plan: &'a Plan,
    pub env: &'a [u8],
    pub facts: &'a [Entry],
    pub status: &'a Status,
    pub fill: Option<Fill<'a>>,
}

/// Adds the files that a run's first facts speak of, and syncs the whole draft.
pub type Fill<'a> = &'a dyn Fn(&RunDir) -> io::Result<()>;

impl RunDir {
    /// Builds a run that is marked active. Once this returns, it is in view and survives a power cut.
    ///
    /// It is locked until then, and `meanwhile` may share that lock while the disk is busy.
    pub fn create<T>(&self, queue: &QueueLock, draft: &Draft, meanwhile: impl FnOnce(&Lock) -> T) -> io::Result<T> {
        let hidden = self.hidden();
        let files = crash::around("submit.draft", || hidden.fill(draft))?;
        // With every write under way first, the filesystem commits them together.
        files.iter().for_each(os::start_writeback);
        draft.fill.map_or(Ok(()), |fill| crash::around("submit.inherit", || fill(&hidden)))?;
        let lock = Lock::take(&hidden.lock_file())?;
        let value = meanwhile(&lock);
        files.iter().try_for_each(File::sync_data).map_err(durable::at(hidden.path()))?;
        durable::sync(hidden.path())?;
        durable::sync(&self.home().active_dir())?;
        crash::around("submit.index", || self.index(queue, draft.plan))?;
        crash::around("submit.rename", || fs::rename(hidden.path(), self.path()))?;
        durable::sync_parents(self.path(), 1).map(|()| value)
    }

    /// Returns the files that have to be synced.
    pub(super) fn fill(&self, draft: &Draft) -> io::Result<[File; 3]> {
        durable::make_dirs(self.path())?;
        let files = [
            durable::write(&self.plan_file(), &serde_json::to_vec(draft.plan)?)?,
            durable::write(&self.env_file(), draft.env)?,
            durable::write(&self.status_file(), &serde_json::to_vec(draft.status)?)?,
        ];
        if let Some(parent) = draft.plan.ancestors.first().filter(|_| draft.plan.wakes_parent) {
            self.add_waiter(&parent.run)?;
        }
        // An admission that is lost with these facts is granted again.
        durable::write(&self.facts_file(), &batch::first_batch(draft.facts)?).map(|_| files)
    }

    /// Has `waiter` woken when this run rests, unless this one has been removed.
    pub fn add_waiter_if_present(&self, _: &QueueLock, waiter: &RunId) -> io::Result<()> {
        if self.exists() { crash::around("land.follow", || self.add_waiter(waiter)) } else { Ok(()) }
    }

    /// Returns whether `waiter` was one.
    pub fn remove_waiter(&self, waiter: &RunId) -> io::Result<bool> {
        let entry = self.path().join("followers").join(waiter.as_str());
        crash::around("baseline.leave", || durable::optional(fs::remove_file(entry))).map(|removed| removed.is_some())
    }

    pub(super) fn add_waiter(&self, waiter: &RunId) -> io::Result<()> {
        let waiters = self.path().join("followers");
        durable::make_dirs(&waiters)?;
        durable::create(&waiters.join(waiter.as_str())).map(drop)
    }

    /// Names the run wherever it will be looked for. A name with no run behind it is ignored.
    fn index(&self, queue: &QueueLock, plan: &Plan) -> io::Result<()> {
        if let Some(key) = &plan.key {
            durable::replace(&self.home().key_file(&key.slot), self.id().as_str().as_bytes())?;
        }
        self.home().name_relatives(queue, plan, &[self.id()])?;
        self.home().history().add(queue, plan)
    }
}

impl Home {
    /// Names new runs in their parent and in the run that they wait for, which are those of `plan`.
    pub(super) fn name_relatives(&self, queue: &QueueLock, plan: &Plan, ids: &[&RunId]) -> io::Result<()> {
        if let Some(parent) = &plan.parent {
            let from_step = plan
                .ancestors
                .first()
                .filter(|nearest| matches!(parent, Parent::Run { run_id } if *run_id == nearest.run));
            let step = from_step.and_then(|ancestor| ancestor.step.as_ref());
            self.family(parent).add_children(queue, ids, step)?;
        }
        // Only a short cut: a reconcile finds the waiter without it.
        plan.after.iter().try_for_each(|after| ids.iter().try_for_each(|id| self.run(after).add_waiter(id)))
    }
}
