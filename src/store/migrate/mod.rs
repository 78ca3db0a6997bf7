//! Runs that an earlier release stored. No other module knows that there is more than one format.
//!
//! A reader converts such a run in memory, and writes nothing. A run that has to change is first
//! rewritten by the holder of its lock, in three steps:
//!
//! 1. The converted facts are synced as `facts.migrated`. Beside an old plan, that file means nothing.
//! 2. The converted plan replaces `plan.json`. This rename commits the migration.
//! 3. `facts.migrated` is renamed to `facts.jsonl`. Until then, readers take it in that file's place.

mod convert;
mod old;
mod work;

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::sync::Arc;

use runner::{crash, durable};

use self::old::OldFormat;
use super::{LoadError, RunDir, batch};
use crate::engine::Engine;
use crate::model::FORMAT;
use crate::model::fact::{Entry, Request};
use crate::model::plan::Plan;

/// A run in today's format, and where that came from.
pub(super) enum Stored {
    Current(Plan),
    Converted(Plan, OldFormat),
}

/// What became of a call to [`RunDir::migrate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// The run is in today's format, as it may have been before.
    Done,
    /// A keeper of the older release is at work, so the run is left to that release.
    InUse,
}

impl RunDir {
    /// Reads a plan of any format up to today's.
    pub(super) fn read_plan(&self) -> Result<Stored, LoadError> {
        let path = self.plan_file();
        let Some(bytes) = durable::optional(fs::read(&path)).map_err(durable::at(&path))? else {
            self.check_present()?;
            return Err(LoadError::corrupt(&path, "it is missing"));
        };
        let corrupt = |error| LoadError::corrupt(&path, error);
        let format = old::format_of(&bytes).map_err(corrupt)?;
        if format > FORMAT {
            return Err(LoadError::too_new(&path, format_args!("it has format {format}")));
        }
        match OldFormat::numbered(format) {
            None => Ok(Stored::Current(serde_json::from_slice(&bytes).map_err(corrupt)?)),
            Some(format) => {
                let old = serde_json::from_slice(&bytes).map_err(corrupt)?;
                Ok(Stored::Converted(convert::plan(self, old)?, format))
            }
        }
    }

    /// `None` for a run in today's format, and for one whose plan is missing, damaged or too new.
    fn old_format(&self) -> io::Result<Option<OldFormat>> {
        let path = self.plan_file();
        let plan = durable::optional(fs::read(&path)).map_err(durable::at(&path))?;
        Ok(plan.and_then(|plan| old::format_of(&plan).ok()).and_then(OldFormat::numbered))
    }

    /// Whether an earlier release stored the run, and it has not been migrated since.
    pub fn has_old_format(&self) -> io::Result<bool> {
        Ok(self.old_format()?.is_some())
    }

    fn migrated_facts_file(&self) -> PathBuf {
        self.path().join("facts.migrated")
    }

    /// Opens the facts that go with a plan in today's format.
    pub(super) fn open_facts(&self) -> io::Result<Option<File>> {
        // In this order, the last step of a migration cannot hide the new facts from a reader.
        for path in [self.migrated_facts_file(), self.facts_file()] {
            if let Some(file) = durable::optional(File::open(&path)).map_err(durable::at(&path))? {
                return Ok(Some(file));
            }
        }
        self.check_present().map(|()| None)
    }

    fn convert_facts(&self, format: OldFormat) -> Result<Vec<Entry>, LoadError> {
        let path = self.facts_file();
        let mut facts = Vec::new();
        match durable::optional(File::open(&path)).map_err(durable::at(&path))? {
            Some(file) => {
                let read = format.read_facts(BufReader::new(file), |entry| facts.push(entry));
                read.map_err(|flaw| LoadError::of_facts(&path, flaw))?;
            }
            None => self.check_present()?,
        }
        convert::facts(format, &mut facts);
        Ok(facts)
    }

    /// Loads an old run for a reader, who holds no lock.
    pub(super) fn load_converted(&self, plan: Plan, format: OldFormat) -> Result<Engine, LoadError> {
        let facts = self.convert_facts(format);
        if !self.has_old_format()? {
            // It was migrated meanwhile, so those may have been its new facts.
            return self.load();
        }
        Ok(replay(plan, facts?))
    }

    /// Rewrites an old run in today's format, or finishes a migration that was cut short. The caller holds
    /// the run's lock.
    pub fn migrate(&self) -> Result<Migration, LoadError> {
        let migrated = self.migrated_facts_file();
        if !self.has_old_format()? && !migrated.try_exists().map_err(durable::at(&migrated))? {
            return Ok(Migration::Done);
        }
        if let Stored::Converted(plan, format) = self.read_plan()? {
            let facts = self.convert_facts(format)?;
            let lines = batch::separate_batches(&facts)?;
            let engine = replay(plan, facts);
            if self.has_local_keeper(&engine) {
                return Ok(Migration::InUse);
            }
            crash::around("migrate.facts", || durable::replace(&migrated, &lines))?;
            crash::around("migrate.plan", || durable::replace_json(&self.plan_file(), &**engine.plan()))?;
            // An old keeper that lingers as a watchdog can no longer start this run's supervisor.
            self.attempts_on_disk().iter().for_each(|attempt| attempt.dismiss());
        }
        // A process that died just after renaming the plan has not synced that.
        durable::sync(self.path())?;
        crash::around("migrate.finish", || fs::rename(&migrated, self.facts_file())).map_err(durable::at(&migrated))?;
        durable::sync(self.path())?;
        Ok(Migration::Done)
    }

    /// Whether a keeper of an older release is at work. It brings back a supervisor of its own release.
    pub fn has_old_keeper(&self, engine: &Engine) -> io::Result<bool> {
        Ok(self.has_local_keeper(engine) && self.has_old_format()?)
    }

    /// A keeper on a cluster does not count: it starts no supervisor, and reads neither plan nor facts.
    fn has_local_keeper(&self, engine: &Engine) -> bool {
        let mut attempts = engine.in_flight().keys().map(|job| self.attempt(job));
        attempts.any(|attempt| attempt.is_kept().unwrap_or(false) && attempt.lifeline().is_some())
    }

    /// Whether every release that could supervise the run, as it is stored, would carry out all of `request`.
    pub fn can_take(&self, request: &Request) -> io::Result<bool> {
        Ok(self.old_format()?.is_none_or(|format| format.knows(request)))
    }
}

fn replay(plan: Plan, facts: Vec<Entry>) -> Engine {
    let mut engine = Engine::new(Arc::new(plan));
    facts.into_iter().for_each(|entry| engine.apply(entry));
    engine
}
