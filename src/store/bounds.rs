//! What the server of an attempt's channel holds its caller to.

use std::io;
use std::path::PathBuf;

use runner::attempt::Attempt;
use runner::durable;
use runner::sandbox::SandboxPolicy;
use serde::{Deserialize, Serialize};

use super::RunDir;
use crate::model::id::JobId;
use crate::model::sandbox::Sandbox;

const FILE: &str = "bounds.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Bounds {
    /// No step of a run that it starts has a looser one.
    pub sandbox: Sandbox,
    pub walls: SandboxPolicy,
    /// The one checkout that its runs may make worktrees of. It cannot have written that one's settings.
    pub checkout: Option<PathBuf>,
}

impl Bounds {
    pub fn of(attempt: &Attempt) -> io::Result<Bounds> {
        durable::read_json(&attempt.dir().join(FILE))
    }
}

impl RunDir {
    pub fn channel_dir(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("channel")
    }

    /// Nothing needs it after a power cut, which ends the attempt.
    pub fn write_bounds(&self, job: &JobId, bounds: &Bounds) -> io::Result<()> {
        durable::write(&self.attempt(job).dir().join(FILE), &serde_json::to_vec(bounds)?).map(drop)
    }
}
