//! The review queue, for the web page and for `cohort review`: what needs a person, what they are shown of it, their
//! comments, and their decisions.
//!
//! A decision names the [`Shown`] state that it was made on, and is refused if that has changed.

pub mod comments;
pub mod decide;
pub mod diff;
pub mod item;
pub mod queue;

use crate::model::error::{Error, Result};
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::query::{status, work_cache};
use crate::store::RunDir;

/// A run, and its [`version`] as a person saw it.
#[derive(Clone)]
pub struct Shown {
    pub run: RunDir,
    pub version: String,
}

/// A run's status with its work. It counts the requests that are filed and not yet read.
pub fn status_of(context: &Context, run: &RunDir) -> Status {
    let status = Status { requests: run.requests_filed(), ..status::observed(run) };
    work_cache::with_work(context, status)
}

/// Changes whenever a run's files, concerns or questions do, or its work goes on. Only a request can change the files of a
/// run that is at rest.
pub fn version(status: &Status) -> String {
    let work = status.work.as_ref().map(|work| (&work.head, work.state, work.verified, &work.concerns));
    let waiting = status.steps.iter().filter(|step| step.question.is_some() || step.is_open_gate());
    let waiting: Vec<_> = waiting.map(|step| (&step.id, &step.question)).collect();
    let all = (waiting, &status.run_id, status.requests, status.state, status.dismissed, &status.superseded_by, work);
    fingerprint(&all)
}

/// A short digest, which tells one state of something that is shown from another.
pub fn fingerprint(what: &impl std::fmt::Debug) -> String {
    runner::digest::of_bytes(format!("{what:?}").as_bytes())[..16].to_owned()
}

impl Shown {
    /// Its status, unless that has changed since it was shown.
    fn current(&self, context: &Context) -> Result<Status> {
        let status = status_of(context, &self.run);
        if version(&status) != self.version {
            let error = format!("the run {} has moved on since it was shown, so nothing was done", self.run.id());
            return Err(Error::new(error).hint("look at it again"));
        }
        Ok(status)
    }
}
