//! The mark beside a batch's record which says that its digest was sent, and that none of it has moved since.

use std::io;
use std::path::PathBuf;

use runner::lock::Lock;
use runner::{crash, durable};
use serde::{Deserialize, Serialize};

use super::Home;
use super::submissions::BATCHES;
use crate::model::id::RunId;

/// The run that has taken the digest on.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct DigestSender {
    pub run: RunId,
    /// How many digests it had announced before. While it has no more than that, a crash has cut it short.
    pub earlier: usize,
}

/// Only one member of a batch has this at a time.
pub struct DigestMark {
    file: PathBuf,
    _lock: Lock,
}

impl Home {
    pub fn digest_mark(&self, batch: &RunId) -> io::Result<DigestMark> {
        durable::make_dirs(&self.root.join(BATCHES))?;
        let [file, lock] = self.digest_files(batch);
        Ok(DigestMark { file, _lock: Lock::take(&lock)? })
    }

    /// The mark, and its lock.
    pub(super) fn digest_files(&self, batch: &RunId) -> [PathBuf; 2] {
        ["digest", "lock"].map(|extension| self.batch_file(batch).with_extension(extension))
    }
}

impl DigestMark {
    /// A mark that cannot be read counts as none, which at worst repeats a digest.
    pub fn sender(&self) -> Option<DigestSender> {
        durable::read_json(&self.file).ok()
    }

    pub fn set(&self, sender: &DigestSender) -> io::Result<()> {
        crash::around("digest.mark", || durable::replace_json(&self.file, sender))
    }

    pub fn clear(&self) -> io::Result<()> {
        if !self.file.exists() {
            return Ok(());
        }
        crash::around("digest.clear", || durable::remove(&self.file))?;
        durable::sync_parents(&self.file, 1)
    }
}
