//! Starts each keeper on the backend that its plan names, and tells whether it is still at work.
//!
//! To add a backend, implement [`Backend`] in a module here, and give it a variant of [`BackendSpec`].

mod interface;
mod local;
pub mod sandbox;
mod slurm;

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use runner::attempt::Job;

use self::interface::Backend;
pub use self::interface::{End, REMOTE_VARIABLE};
use self::local::Local;
use self::slurm::Slurm;
use crate::model::backend::BackendSpec;
use crate::model::id::JobId;
use crate::model::status::Remote;
use crate::store::RunDir;

/// The programs that a backend needs on the submitter's `PATH`.
pub fn required_programs(spec: &BackendSpec) -> &'static [&'static str] {
    match spec {
        BackendSpec::Local => &[],
        BackendSpec::Slurm(_) => &slurm::PROGRAMS,
    }
}

/// The backends of one run. Each call goes to the one that the plan names, or that tracks the job.
pub struct Backends {
    run: RunDir,
    local: Local,
    slurm: Slurm,
}

impl Backends {
    pub fn new(run: &RunDir, grace: Duration) -> Backends {
        Backends { run: run.clone(), local: Local::new(run, grace), slurm: Slurm::new(run) }
    }

    fn named(&mut self, spec: &BackendSpec) -> &mut dyn Backend {
        match spec {
            BackendSpec::Local => &mut self.local,
            BackendSpec::Slurm(_) => &mut self.slurm,
        }
    }

    fn all(&mut self) -> [&mut dyn Backend; 2] {
        [&mut self.local, &mut self.slurm]
    }

    fn tracking(&mut self, id: &JobId) -> Option<&mut dyn Backend> {
        self.all().into_iter().find(|backend| backend.tracks(id))
    }

    /// Writes a keeper's orders.
    pub fn prepare(&mut self, id: &JobId, mut job: Job, spec: &BackendSpec) -> io::Result<()> {
        self.named(spec).adapt(&mut job);
        self.run.attempt(id).write_job(&job)
    }

    /// Starts a prepared job, and adopts it.
    pub fn start(&mut self, id: &JobId, spec: &BackendSpec) -> io::Result<Option<File>> {
        self.named(spec).start(id)?;
        Ok(self.adopt(id, spec))
    }

    /// Tracks a job that may have been started. Returns its keeper's lifeline, if it has one on this host.
    pub fn adopt(&mut self, id: &JobId, spec: &BackendSpec) -> Option<File> {
        match spec {
            BackendSpec::Local => self.local.adopt(id, &()),
            BackendSpec::Slurm(request) => self.slurm.adopt(id, request),
        }
    }

    pub fn stop(&mut self, id: &JobId) -> io::Result<()> {
        self.tracking(id).map_or(Ok(()), |backend| backend.stop(id))
    }

    /// Does the polling that is due, and says when to call again.
    pub fn tick(&mut self) -> Option<Instant> {
        self.all().into_iter().filter_map(Backend::tick).min()
    }

    /// `None` while the keeper is at work. Once this has given an end, the job is forgotten.
    pub fn end(&mut self, id: &JobId) -> io::Result<Option<End>> {
        self.tracking(id).map_or(Ok(None), |backend| backend.end(id))
    }

    pub fn remote(&mut self, id: &JobId) -> Option<Remote> {
        self.tracking(id)?.remote(id)
    }

    /// Whether a keeper on this host would notice the supervisor's death.
    pub fn has_local_keeper(&self) -> bool {
        self.local.has_jobs()
    }
}
