//! `facts.jsonl` and `events.jsonl`: files of JSON lines that only grow.
//!
//! A last line that was cut short was never synced, so nothing depends on it. Readers ignore it,
//! and the next writer drops it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runner::{crash, durable};
use serde::Serialize;

use super::RunDir;
use crate::engine::Engine;
use crate::model::fact::Entry;

pub(super) fn encode(line: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.push(b'\n');
    Ok(())
}

impl RunDir {
    /// The run as its facts have it. Errors are as for [`RunDir::plan`].
    pub fn load(&self) -> io::Result<Engine> {
        self.replay().map(|(engine, _)| engine)
    }

    /// Also returns the length of the whole lines.
    fn replay(&self) -> io::Result<(Engine, u64)> {
        let mut engine = Engine::new(Arc::new(self.plan()?));
        let path = self.facts_file();
        let Some(file) = durable::optional(File::open(&path)).map_err(durable::at(&path))? else {
            return Ok((engine, 0));
        };
        let (mut reader, mut line, mut length) = (BufReader::new(file), Vec::new(), 0);
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            match serde_json::from_slice(&line) {
                Ok(entry) => engine.apply(entry),
                // A power cut can leave zeros where an unsynced write was going.
                Err(_) if line.contains(&0) && reader.fill_buf()?.is_empty() => break,
                Err(error) => {
                    let error = format!("line {} is corrupt: {error}", engine.revision() + 1);
                    return Err(durable::at(&path)(io::Error::new(ErrorKind::InvalidData, error)));
                }
            }
            length += line.len() as u64;
            line.clear();
        }
        Ok((engine, length))
    }

    /// Loads the run for its lock's holder, who alone may add to it.
    pub fn open_journal(&self) -> io::Result<(Engine, Journal)> {
        let (engine, length) = self.replay()?;
        let path = self.facts_file();
        let facts = durable::append(&path)?;
        if facts.metadata()?.len() > length {
            facts.set_len(length)?;
        }
        // The last supervisor may have died between a write and its sync. One fact is the submitter's.
        let unsynced = engine.revision() > 1;
        let events = open_events(&self.path().join("events.jsonl"))?;
        Ok((engine, Journal { path, facts, events, pending: (Vec::new(), Vec::new()), unsynced }))
    }
}

fn open_events(path: &Path) -> io::Result<File> {
    let file = durable::private().read(true).append(true).open(path).map_err(durable::at(path))?;
    let length = file.metadata()?.len();
    let mut end = vec![0; length.min(1 << 16) as usize];
    let start = length - end.len() as u64;
    file.read_exact_at(&mut end, start)?;
    let whole = start + end.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last as u64 + 1);
    if whole < length {
        file.set_len(whole)?;
    }
    Ok(file)
}

/// Facts are gathered and then committed together, so that one sync serves a whole turn.
pub struct Journal {
    path: PathBuf,
    facts: File,
    events: File,
    /// Lines for the facts and for the events.
    pending: (Vec<u8>, Vec<u8>),
    unsynced: bool,
}

impl Journal {
    pub fn add_fact(&mut self, entry: &Entry) -> io::Result<()> {
        self.unsynced = true;
        encode(entry, &mut self.pending.0)
    }

    pub fn has_no_events(&self) -> io::Result<bool> {
        Ok(self.events.metadata()?.len() == 0)
    }

    pub fn add_event(&mut self, event: &impl Serialize) -> io::Result<()> {
        encode(event, &mut self.pending.1)
    }

    /// After an error, the journal must be opened again.
    pub fn commit(&mut self) -> io::Result<()> {
        let (facts, events) = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.unsynced) {
            crash::around("store.facts", || self.facts.write_all(&facts).and_then(|()| self.facts.sync_data()))
                .map_err(durable::at(&self.path))?;
        }
        self.events.write_all(&events).map_err(durable::at(&self.path.with_file_name("events.jsonl")))
    }
}
