//! Puts many new runs on disk at one stroke.
//!
//! They are built in `backlog.new`, whose rename to `backlog` is the moment at which all of them are submitted.
//! Whoever holds the queue lock next moves into view any that are still there.

use std::fs;
use std::io;
use std::path::PathBuf;

use runner::{crash, durable, sync};

use super::submissions::{BATCHES, SOURCES};
use super::{Draft, History, Home, QueueLock, RunDir, SourceLock};
use crate::model::backlog::SourceRecord;
use crate::model::batch::BatchRecord;
use crate::model::id::RunId;
use crate::model::plan::Plan;

pub struct Drafts<'a> {
    home: &'a Home,
    lock: &'a QueueLock,
    /// In order, each with the slot of its key.
    runs: Vec<(RunId, Option<String>)>,
    /// Their baseline and their landing.
    helpers: Vec<Plan>,
    written: Vec<PathBuf>,
}

impl Home {
    pub(super) fn backlog_draft(&self) -> PathBuf {
        self.root.join("backlog.new")
    }

    fn backlog_dir(&self) -> PathBuf {
        self.root.join("backlog")
    }

    pub(super) fn enter_backlog(&self, lock: &QueueLock) -> io::Result<()> {
        let dir = self.backlog_dir();
        if !dir.exists() {
            return Ok(());
        }
        for folder in [BATCHES, SOURCES] {
            let into = self.root.join(folder);
            for name in durable::names(&dir.join(folder))? {
                durable::make_dirs(&into)?;
                crash::around("backlog.record", || fs::rename(dir.join(folder).join(&name), into.join(&name)))?;
                durable::sync_parents(&into.join(name), 2)?;
            }
            durable::remove_tree(&dir.join(folder))?;
        }
        // A run in view must be marked, or no repair would find it.
        let ids = super::ids_in(&dir)?;
        ids.iter().try_for_each(|id| self.mark_active(lock, id))?;
        durable::sync(&self.active_dir())?;
        for id in &ids {
            crash::around("backlog.enter", || fs::rename(dir.join(id.as_str()), self.run(id).path()))?;
        }
        durable::sync(&self.root.join("runs"))?;
        fs::remove_dir(dir)
    }
}

impl<'a> Drafts<'a> {
    pub fn begin(home: &'a Home, lock: &'a QueueLock) -> io::Result<Drafts<'a>> {
        home.enter_backlog(lock)?;
        home.clear_drafts(lock)?;
        durable::make_dirs(&home.backlog_draft())?;
        Ok(Drafts { home, lock, runs: Vec::new(), helpers: Vec::new(), written: vec![home.backlog_draft()] })
    }

    pub fn add(&mut self, draft: &Draft) -> io::Result<()> {
        self.runs.push((draft.plan.run_id.clone(), draft.plan.key.as_ref().map(|key| key.slot.clone())));
        self.write(draft).map(drop)
    }

    /// Adds the baseline that `waiters` await. It stays only while it has waiters, so those are synced.
    pub fn add_baseline(&mut self, draft: &Draft, waiters: &[RunId]) -> io::Result<()> {
        self.helpers.push(draft.plan.clone());
        let baseline = self.write(draft)?;
        waiters.iter().try_for_each(|id| baseline.add_waiter(id))?;
        self.written.push(baseline.path().join("followers"));
        Ok(())
    }

    /// Adds a landing or a follower.
    pub fn add_helper(&mut self, draft: &Draft) -> io::Result<()> {
        self.helpers.push(draft.plan.clone());
        self.write(draft).map(drop)
    }

    pub fn add_batch(&mut self, batch: &BatchRecord) -> io::Result<()> {
        self.add_record(BATCHES, batch.id.as_str(), &serde_json::to_vec(batch)?)
    }

    pub fn add_source(&mut self, _: &SourceLock, key: &str, source: &SourceRecord) -> io::Result<()> {
        self.add_record(SOURCES, key, &serde_json::to_vec(source)?)
    }

    /// Has the new run `waiter` woken whenever `work` changes.
    pub fn add_work_waiter(&mut self, work: &RunId, waiter: &RunId) -> io::Result<()> {
        self.written.push(self.home.work_waiters_dir(work));
        self.home.add_work_waiter(work, waiter)
    }

    fn add_record(&mut self, folder: &str, name: &str, bytes: &[u8]) -> io::Result<()> {
        let dir = self.home.backlog_draft().join(folder);
        let file = dir.join(format!("{name}.json"));
        durable::make_dirs(&dir)?;
        durable::write(&file, bytes)?;
        self.written.extend([file, dir]);
        Ok(())
    }

    fn write(&mut self, draft: &Draft) -> io::Result<RunDir> {
        let id = &draft.plan.run_id;
        // Whatever a killed submit leaves is found through this mark.
        self.home.mark_active(self.lock, id)?;
        let run = RunDir::new(self.home.clone(), id.clone(), self.home.backlog_draft().join(id.as_str()));
        crash::around("backlog.draft", || run.fill(draft))?;
        self.written.extend([run.plan_file(), run.env_file(), run.status_file(), run.path().to_owned()]);
        Ok(run)
    }

    /// Once this returns, the runs are in view and survive a power cut. They differ from `like` only in their tasks.
    pub fn commit(mut self, like: &Plan) -> io::Result<()> {
        crash::around("backlog.index", || self.index(like))?;
        self.written.extend([self.home.active_dir(), self.home.root.join("keys")]);
        sync::these(&self.written)?;
        crash::around("backlog.commit", || fs::rename(self.home.backlog_draft(), self.home.backlog_dir()))?;
        self.runs.clear();
        self.helpers.clear();
        durable::sync(self.home.root())?;
        self.home.enter_backlog(self.lock)
    }

    /// A name with no run behind it is ignored.
    fn index(&mut self, like: &Plan) -> io::Result<()> {
        let ids: Vec<&RunId> = self.runs.iter().map(|(id, _)| id).collect();
        for (id, slot) in self.runs.iter().filter_map(|(id, slot)| Some((id, slot.as_ref()?))) {
            let file = self.home.key_file(slot);
            durable::write(&file, id.as_str().as_bytes())?;
            self.written.push(file);
        }
        for helper in &self.helpers {
            self.home.name_relatives(self.lock, helper, &[&helper.run_id])?;
            History::new(self.home).add(self.lock, helper)?;
        }
        self.home.name_relatives(self.lock, like, &ids)?;
        History::new(self.home).add_all(self.lock, &ids, &like.submitter)
    }
}

/// One that was not committed leaves nothing.
impl Drop for Drafts<'_> {
    fn drop(&mut self) {
        let _ = durable::remove_tree(&self.home.backlog_draft());
        for id in self.runs.iter().map(|(id, _)| id).chain(self.helpers.iter().map(|plan| &plan.run_id)) {
            let _ = self.home.mark_inactive(self.lock, id);
        }
    }
}
