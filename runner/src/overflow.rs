//! A stream whole, though its log has a limit.
//!
//! What comes after the log's head is also written to a sparse file, at its place in the stream. The one
//! reader gives back the room of what it has taken in, so that file holds little at any time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::durable::{self, optional};
use crate::{log, os};

pub(crate) fn file_of(log: &Path) -> PathBuf {
    log.with_extension("overflow")
}

/// What there is now of the stream of `log`, from `offset` on. `limit` is that of the log.
pub fn read(log: &Path, limit: u64, offset: u64) -> io::Result<Box<dyn Read>> {
    let Some(head) = optional(File::open(log))? else { return Ok(Box::new(io::empty())) };
    // Measured first: the log gets its tail only once the overflow exists.
    let length = head.metadata()?.len();
    let Some(rest) = optional(File::open(file_of(log)))? else { return Ok(Box::new(part(head, offset, length)?)) };
    let (border, end) = (log::head_size(limit), rest.metadata()?.len());
    Ok(Box::new(part(head, offset, border)?.chain(part(rest, offset.max(border), end)?)))
}

fn part(mut file: File, start: u64, end: u64) -> io::Result<io::Take<File>> {
    file.seek(SeekFrom::Start(start))?;
    Ok(file.take(end.saturating_sub(start)))
}

/// How much of the overflow lies before `offset`.
pub fn size_before(limit: u64, offset: u64) -> u64 {
    offset.saturating_sub(log::head_size(limit))
}

/// Gives back the room of all before `offset`, where the filesystem can.
pub fn release(log: &Path, offset: u64) {
    if let Ok(file) = File::options().write(true).open(file_of(log)) {
        os::punch_hole(&file, offset);
    }
}

pub fn exists(log: &Path) -> bool {
    file_of(log).exists()
}

pub fn remove(log: &Path) -> io::Result<()> {
    durable::remove(&file_of(log))
}
