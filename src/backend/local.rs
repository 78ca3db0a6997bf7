//! A run's jobs on this host. Each keeper is a child of the supervisor, and its lock tells whether it is alive.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use runner::attempt::{Attempt, Job, Remains};
use runner::{crash, resources};
use tracing::warn;

use super::interface::{Backend, End};
use crate::model::id::JobId;
use crate::model::status::Remote;
use crate::store::RunDir;

pub struct Local {
    run: RunDir,
    /// The time between TERM and KILL for what a dead keeper left running.
    grace: Duration,
    jobs: HashMap<JobId, Attempt>,
}

impl Local {
    pub fn new(run: &RunDir, grace: Duration) -> Local {
        Local { run: run.clone(), grace, jobs: HashMap::new() }
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }
}

impl Backend for Local {
    type Request = ();

    fn adapt(&self, job: &mut Job) {
        // The supervisor has just checked these, with the help of a cache that only holds here.
        job.required.clear();
    }

    fn start(&mut self, id: &JobId) -> io::Result<()> {
        match crash::around("supervisor.keeper", || self.run.attempt(id).start_keeper()) {
            // The attempt is void, as if its keeper had met the limit itself.
            Err(error) if resources::limit_met(&error).is_some() => warn!("{}", resources::explain(&error)),
            Err(error) => return Err(error),
            Ok(_) => {}
        }
        Ok(())
    }

    fn adopt(&mut self, id: &JobId, (): &()) -> Option<File> {
        self.jobs.entry(id.clone()).or_insert(self.run.attempt(id)).lifeline()
    }

    fn tracks(&self, id: &JobId) -> bool {
        self.jobs.contains_key(id)
    }

    fn stop(&mut self, id: &JobId) -> io::Result<()> {
        if let Some(attempt) = self.jobs.get(id) {
            crash::around("supervisor.stop", || attempt.stop());
        }
        Ok(())
    }

    /// A keeper on this host rings the supervisor, so nothing is polled.
    fn tick(&mut self) -> Option<Instant> {
        None
    }

    fn end(&mut self, id: &JobId) -> io::Result<Option<End>> {
        let Some(attempt) = self.jobs.get(id) else { return Ok(None) };
        if attempt.is_kept()? {
            if attempt.lifeline().is_some() {
                return Ok(None);
            }
            // A dying process lets go of its bell and its lock in no fixed order.
            attempt.wait_for_keeper()?;
        }
        let end = match attempt.remains()? {
            Remains::Exited(exit) => End::Exited(Box::new(exit)),
            Remains::Lost => End::Lost(crash::around("supervisor.sweep", || attempt.end_survivors(self.grace))),
            Remains::Void => self.run.check_present().map(|()| End::Void)?,
        };
        self.jobs.remove(id);
        Ok(Some(end))
    }

    fn remote(&self, _: &JobId) -> Option<Remote> {
        None
    }
}
