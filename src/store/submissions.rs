//! What is kept of a submit besides its runs: the record of its batch, and which tasks of its source have work.

use std::io;
use std::path::PathBuf;

use runner::durable;
use runner::lock::Lock;

use super::Home;
use crate::model::backlog::SourceRecord;
use crate::model::batch::BatchRecord;
use crate::model::id::RunId;

pub(super) const BATCHES: &str = "batches";
pub(super) const SOURCES: &str = "sources";

/// Proof that no other submit is choosing among the tasks of one source.
pub struct SourceLock(#[expect(dead_code, reason = "held until dropped")] Lock);

impl Home {
    pub(super) fn batch_file(&self, id: &RunId) -> PathBuf {
        self.root.join(BATCHES).join(format!("{id}.json"))
    }

    /// `None` for work that was submitted by itself, or by an earlier release.
    pub fn batch(&self, id: &RunId) -> io::Result<Option<BatchRecord>> {
        durable::optional(durable::read_json(&self.batch_file(id)))
    }

    /// The ids of the batches that have a record.
    pub fn batches(&self) -> io::Result<Vec<RunId>> {
        let names = durable::names(&self.root.join(BATCHES))?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect())
    }

    /// `key` stands for the source, in letters and digits.
    pub fn source(&self, key: &str) -> io::Result<SourceRecord> {
        let file = self.root.join(SOURCES).join(format!("{key}.json"));
        Ok(durable::optional(durable::read_json(&file))?.unwrap_or_default())
    }

    pub fn lock_source(&self, key: &str) -> io::Result<SourceLock> {
        durable::make_dirs(&self.root.join(SOURCES))?;
        let lock = Lock::take(&self.root.join(SOURCES).join(format!("{key}.lock")))?;
        // A submit that was killed may have left its record on its way into view.
        self.enter_backlog(&self.lock_queue()?)?;
        Ok(SourceLock(lock))
    }
}
