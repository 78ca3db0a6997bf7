//! Starts a keeper here or on a cluster, and tells whether it is still at work.
//!
//! This is the only place that knows the difference.

mod cluster;
mod prospect;
pub mod sandbox;
mod slurm;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use runner::attempt::{Attempt, Job, Remains};
use runner::{crash, resources};
use tracing::warn;

use self::cluster::Cluster;
use crate::model::id::JobId;
use crate::model::outcome::Fault;
use crate::model::status::Remote;
use crate::model::task::Slurm;
use crate::store::RunDir;

/// Set in a step that runs on another host, where the state directory's locks mean nothing.
pub const REMOTE_VARIABLE: &str = "COHORT_REMOTE";

/// How a keeper's work came to an end.
#[derive(Debug)]
pub enum End {
    Exited(Box<runner::attempt::Exit>),
    /// Its outcome is unknown. This many of its processes were found and ended.
    Lost(u32),
    /// Nothing ran.
    Void,
    /// Nothing ran, and nothing would if it were asked again in the same way.
    Unstartable(Fault),
    /// Its outcome is unknown, and it may still be running.
    Vanished(Fault),
}

/// The keepers of one run.
pub struct Backend {
    run: RunDir,
    grace: Duration,
    local: HashMap<JobId, Attempt>,
    cluster: Cluster,
}

impl Backend {
    pub fn new(run: &RunDir, grace: Duration) -> Backend {
        Backend { run: run.clone(), grace, local: HashMap::new(), cluster: Cluster::new(run) }
    }

    /// Writes a keeper's orders. They are written as for this host, and fitted here to another.
    pub fn prepare(&self, id: &JobId, mut job: Job, slurm: Option<&Slurm>) -> io::Result<()> {
        if slurm.is_some() {
            job.owner = None;
            job.channel = None;
            job.env.push((REMOTE_VARIABLE.into(), "slurm".into()));
            job.inherit = ["SLURM_", "SLURMD_", "CUDA_VISIBLE_DEVICES"].map(str::to_owned).into();
        } else {
            // The supervisor has just checked these, with the help of a cache that only holds here.
            job.required.clear();
        }
        self.run.attempt(id).write_job(&job)
    }

    /// Starts a prepared job, and returns what [`Backend::adopt`] does.
    pub fn start(&mut self, id: &JobId, slurm: Option<&Slurm>) -> io::Result<Option<File>> {
        let attempt = self.run.attempt(id);
        match slurm {
            None => match crash::around("supervisor.keeper", || attempt.start_keeper()) {
                // The attempt is void, as if its keeper had met the limit itself.
                Err(error) if resources::limit_met(&error).is_some() => warn!("{}", resources::explain(&error)),
                Err(error) => return Err(error),
                Ok(_) => {}
            },
            Some(_) => self.cluster.name_job(id, &attempt)?,
        }
        Ok(self.adopt(id, slurm))
    }

    /// Takes up a job that may have been started. A keeper here comes with its lifeline; one on
    /// the cluster is looked after by [`Backend::tick`].
    pub fn adopt(&mut self, id: &JobId, slurm: Option<&Slurm>) -> Option<File> {
        let attempt = self.run.attempt(id);
        let Some(request) = slurm else { return self.local.entry(id.clone()).or_insert(attempt).lifeline() };
        self.cluster.adopt(id, attempt, request);
        None
    }

    pub fn stop(&mut self, id: &JobId) -> io::Result<()> {
        match self.local.get(id) {
            Some(attempt) => crash::around("supervisor.stop", || attempt.stop()),
            None => self.cluster.stop(id)?,
        }
        Ok(())
    }

    /// Does what is due for remote jobs, and says when to call again.
    pub fn tick(&mut self) -> Option<Instant> {
        self.cluster.tick()
    }

    /// `None` while the keeper is at work. Once this has given an end, the job is forgotten.
    pub fn end(&mut self, id: &JobId) -> io::Result<Option<End>> {
        let Some(attempt) = self.local.get(id) else { return self.cluster.end(id) };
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
        self.local.remove(id);
        Ok(Some(end))
    }

    /// Whether a keeper on this host would notice the supervisor's death.
    pub fn has_local_keeper(&self) -> bool {
        !self.local.is_empty()
    }

    pub fn remote(&self, id: &JobId) -> Option<Remote> {
        self.cluster.view(id)
    }
}
