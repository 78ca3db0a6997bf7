//! What every backend does: it starts keepers in one kind of place, stops them, and tells how they ended.

use std::fs::File;
use std::io;
use std::time::Instant;

use runner::attempt::{Exit, Job};

use crate::model::id::JobId;
use crate::model::outcome::Fault;
use crate::model::status::Remote;

/// Set in a step that runs on another host, where the state directory's locks mean nothing.
pub const REMOTE_VARIABLE: &str = "COHORT_REMOTE";

/// How a keeper's work came to an end.
#[derive(Debug)]
pub enum End {
    Exited(Box<Exit>),
    /// Its outcome is unknown. This many of its processes were found and ended.
    Lost(u32),
    /// Nothing ran.
    Void,
    /// Nothing ran, and nothing would if it were asked again in the same way.
    Unstartable(Fault),
    /// Its outcome is unknown, and it may still be running.
    Vanished(Fault),
}

/// The jobs of one run that are in one kind of place. The supervisor may die between any two calls, so all that
/// [`Backend::adopt`] needs to find a job again must be in the attempt's directory.
pub trait Backend {
    /// What a task asks of this backend. The bound leaves the other methods usable through `dyn Backend`.
    type Request
    where
        Self: Sized;

    /// Fits a keeper's orders, which are written as for this host, to the place where it will run.
    fn adapt(&self, job: &mut Job);

    /// Starts a job whose orders are written. [`Backend::adopt`] comes next.
    fn start(&mut self, id: &JobId) -> io::Result<()>;

    /// Tracks a job that may have been started. Returns its keeper's lifeline, if it has one on this host.
    fn adopt(&mut self, id: &JobId, request: &Self::Request) -> Option<File>
    where
        Self: Sized;

    fn tracks(&self, id: &JobId) -> bool;

    /// Asks a job to end, without waiting for that.
    fn stop(&mut self, id: &JobId) -> io::Result<()>;

    /// Does the polling that is due, and says when to call again.
    fn tick(&mut self) -> Option<Instant>;

    /// `None` while the job is at work. Once this has given an end, the job is no longer tracked.
    fn end(&mut self, id: &JobId) -> io::Result<Option<End>>;

    /// What the status shows of a job on another host.
    fn remote(&self, id: &JobId) -> Option<Remote>;
}
