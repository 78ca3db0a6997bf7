//! `facts.jsonl` and `events.jsonl`: files of JSON lines that only grow.
//!
//! An end that was cut short was never synced, so nothing depends on it. Readers ignore it, and the
//! next writer drops it.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use runner::{crash, durable};
use serde::Serialize;

use super::migrate::{Migration, Stored};
use super::{LoadError, RunDir, batch};
use crate::engine::Engine;
use crate::model::fact::Entry;
use crate::model::plan::Plan;

impl RunDir {
    /// The run as its facts have it.
    pub fn load(&self) -> Result<Engine, LoadError> {
        match self.read_plan()? {
            Stored::Current(plan) => self.replay(plan).map(|(engine, _)| engine),
            Stored::Converted(plan, format) => self.load_converted(plan, format),
        }
    }

    /// Also returns the length of the whole batches.
    fn replay(&self, plan: Plan) -> Result<(Engine, u64), LoadError> {
        let mut engine = Engine::new(Arc::new(plan));
        let Some(file) = self.open_facts()? else { return Ok((engine, 0)) };
        let length = batch::read(BufReader::new(file), |entry| engine.apply(entry))
            .map_err(|flaw| LoadError::of_facts(&self.facts_file(), flaw))?;
        Ok((engine, length))
    }

    /// Loads the run for its lock's holder, who alone may add to it.
    pub fn open_journal(&self) -> Result<(Engine, Journal), LoadError> {
        if self.migrate()? == Migration::InUse {
            return Err(io::Error::other("an older cohort is still at work on this run").into());
        }
        let (engine, length) = self.replay(self.plan_as_submitted()?)?;
        let path = self.facts_file();
        let facts = durable::append(&path)?;
        let is_torn = facts.metadata()?.len() > length;
        if is_torn {
            facts.set_len(length)?;
        }
        // The last supervisor may have died between a write and its sync. One fact is the submitter's:
        // it shares its sector with the start of the next batch, and so is never lost without it.
        if is_torn || engine.revision() > 1 {
            facts.sync_data().map_err(durable::at(&path))?;
        }
        let events = open_events(&self.path().join("events.jsonl"))?;
        let journal = Journal { run: self.clone(), facts, events, pending: Default::default() };
        Ok((engine, journal))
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
    run: RunDir,
    facts: File,
    events: File,
    /// Lines for the facts and for the events.
    pending: (Vec<u8>, Vec<u8>),
}

impl Journal {
    pub fn add_fact(&mut self, entry: &Entry) -> io::Result<()> {
        batch::encode(entry, &mut self.pending.0)
    }

    pub fn has_pending_facts(&self) -> bool {
        !self.pending.0.is_empty()
    }

    pub fn has_no_events(&self) -> io::Result<bool> {
        Ok(self.events.metadata()?.len() == 0)
    }

    pub fn add_event(&mut self, event: &impl Serialize) -> io::Result<()> {
        batch::encode(event, &mut self.pending.1)
    }

    /// After an error, the journal must be opened again.
    pub fn commit(&mut self) -> io::Result<()> {
        let (mut facts, events) = std::mem::take(&mut self.pending);
        if !facts.is_empty() {
            // Otherwise they may rest on files that only seemed to be missing.
            self.run.check_present()?;
            batch::seal(&mut facts, self.facts.metadata()?.len());
            crash::around("store.facts", || self.facts.write_all(&facts).and_then(|()| self.facts.sync_data()))
                .map_err(durable::at(&self.run.facts_file()))?;
        }
        self.events.write_all(&events).map_err(|error| durable::at(&self.run.path().join("events.jsonl"))(error))
    }
}
