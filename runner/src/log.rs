//! A log of bounded size that keeps a stream's head and tail, and rides out a full disk.
//!
//! The head goes straight into the log. What follows circles in a side file, which
//! [`Log::finish`] appends in order.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::attempt::Stream;
use crate::{durable, os};

/// How much output waits in memory for room on the disk before the rest is dropped.
const BACKLOG: usize = 8 << 20;
const ROOM_FOR_RECORDS: u64 = 4 << 20;
const WRITEBACK_EVERY: u64 = 8 << 20;

pub struct Log {
    file: File,
    ring_path: PathBuf,
    ring: Option<File>,
    overflow_path: Option<PathBuf>,
    overflow: Option<File>,
    head_size: u64,
    ring_size: u64,
    /// Bytes that reached the head or the ring.
    stored: u64,
    backlog: Vec<u8>,
    dropped: u64,
}

fn ring_size(limit: u64) -> u64 {
    (limit / 8).max(1)
}

pub fn head_size(limit: u64) -> u64 {
    limit.saturating_sub(ring_size(limit))
}

impl Log {
    pub fn create(path: &Path, limit: u64) -> io::Result<Log> {
        Ok(Log {
            // Not truncated: this may be a second keeper, about to find the attempt claimed.
            file: durable::private().open(path).map_err(durable::at(path))?,
            ring_path: path.with_extension("tail"),
            ring: None,
            overflow_path: None,
            overflow: None,
            head_size: head_size(limit),
            ring_size: ring_size(limit),
            stored: 0,
            backlog: Vec::new(),
            dropped: 0,
        })
    }

    /// Also writes all that follows the head to the file at `path`.
    pub fn with_overflow(self, path: PathBuf) -> Log {
        Log { overflow_path: Some(path), ..self }
    }

    /// Never fails and never waits: the writer at the other end must not be held up.
    pub fn write(&mut self, mut bytes: &[u8]) {
        self.flush();
        if self.backlog.is_empty() && self.dropped == 0 {
            bytes = self.store(bytes);
        }
        if self.dropped == 0 && self.backlog.len() + bytes.len() <= BACKLOG {
            self.backlog.extend_from_slice(bytes);
        } else {
            self.dropped += bytes.len() as u64;
        }
    }

    pub fn received(&self) -> u64 {
        self.stored + self.backlog.len() as u64 + self.dropped
    }

    pub fn is_behind(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn has_dropped(&self) -> bool {
        self.dropped > 0
    }

    /// Frees room on the disk for the records of how the attempt ended.
    pub fn give_up_end(&mut self) {
        let kept = self.stored.min(self.head_size).saturating_sub(ROOM_FOR_RECORDS);
        self.dropped += self.stored - kept + std::mem::take(&mut self.backlog).len() as u64;
        (self.stored, self.ring) = (kept, None);
        let _ = self.file.set_len(kept);
        self.overflow = None;
        let _ = self.overflow_path.take().map(|path| durable::remove(&path));
    }

    pub fn flush(&mut self) {
        if self.is_behind() {
            let backlog = std::mem::take(&mut self.backlog);
            let left = self.store(&backlog).len();
            self.backlog = backlog;
            self.backlog.drain(..self.backlog.len() - left);
        }
    }

    /// Stores what fits on the disk, and returns the rest.
    fn store<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while !bytes.is_empty() {
            let Ok(count @ 1..) = self.store_some(bytes) else { break };
            self.stored += count as u64;
            bytes = &bytes[count..];
        }
        bytes
    }

    fn store_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let up_to = |room: u64| &bytes[..room.min(bytes.len() as u64) as usize];
        if self.stored < self.head_size {
            if self.stored % WRITEBACK_EVERY + bytes.len() as u64 >= WRITEBACK_EVERY {
                os::start_writeback(&self.file);
            }
            return self.file.write_at(up_to(self.head_size - self.stored), self.stored);
        }
        let ring = match &mut self.ring {
            Some(ring) => ring,
            none => {
                // Nameless, so that a killed keeper leaves nothing behind.
                let ring = durable::create(&self.ring_path)?;
                durable::remove(&self.ring_path)?;
                none.insert(ring)
            }
        };
        let offset = (self.stored - self.head_size) % self.ring_size;
        let bytes = up_to(self.ring_size - offset);
        if let (Some(path), None) = (&self.overflow_path, &self.overflow) {
            self.overflow = Some(durable::create(path)?);
        }
        self.overflow.iter().try_for_each(|overflow| overflow.write_all_at(bytes, self.stored))?;
        ring.write_at(bytes, offset)
    }

    /// Completes and syncs the log. It may be called again, to use room that has appeared since.
    pub fn finish(&mut self) -> Stream {
        self.flush();
        let unwritten = self.backlog.len() as u64 + self.dropped;
        let bytes = self.stored + unwritten;
        let cut = self.append_tail().and_then(|cut| match self.stored {
            0 => Ok(cut),
            _ => self.overflow.iter().chain([&self.file]).try_for_each(File::sync_data).map(|()| cut),
        });
        match cut {
            Ok(cut) => Stream { bytes, cut, unwritten },
            Err(_) => {
                let _ = self.file.set_len(self.stored.min(self.head_size));
                Stream { bytes, cut: 0, unwritten: bytes.saturating_sub(self.head_size).max(unwritten).max(1) }
            }
        }
    }

    /// Returns how many bytes the cut left out.
    fn append_tail(&mut self) -> io::Result<u64> {
        let Some(ring) = &mut self.ring else { return Ok(0) };
        let passed = self.stored - self.head_size;
        let mut kept = passed;
        self.file.seek(SeekFrom::Start(self.head_size))?;
        if passed > self.ring_size {
            const MARK_ROOM: u64 = 64;
            kept = self.ring_size.saturating_sub(MARK_ROOM);
            write!(self.file, "\n[cohort: {} bytes cut here]\n", passed - kept)?;
        }
        ring.seek(SeekFrom::Start((passed - kept) % self.ring_size))?;
        let to_end = io::copy(&mut (&*ring).take(kept), &mut self.file)?;
        ring.rewind()?;
        io::copy(&mut (&*ring).take(kept - to_end), &mut self.file)?;
        Ok(passed - kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_everything_up_to_the_limit_and_head_and_tail_beyond() {
        let dir = tempfile::tempdir().unwrap();
        for size in [0, 1, 6999, 7000, 7001, 8000, 8001, 9000, 25_123] {
            let path = dir.path().join(format!("{size}.log"));
            let stream: Vec<u8> = (0..size).map(|n| (n % 251) as u8).collect();
            let mut log = Log::create(&path, 8000).unwrap();
            stream.chunks(333).for_each(|chunk| log.write(chunk));
            log.finish();
            let summary = log.finish();
            let kept = std::fs::read(&path).unwrap();
            assert_eq!((summary.bytes, summary.unwritten), (size as u64, 0));
            if size <= 8000 {
                assert_eq!((kept, summary.cut), (stream, 0));
            } else {
                let mark = format!("\n[cohort: {} bytes cut here]\n", summary.cut);
                let tail = &stream[7000 + summary.cut as usize..];
                assert_eq!(kept, [&stream[..7000], mark.as_bytes(), tail].concat());
                assert!(kept.len() <= 8000 && tail.len() > 900);
            }
        }
    }
}
