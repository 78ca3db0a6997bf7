//! Stands in for the first release, whose supervisors free slots and end dependencies, but cannot
//! start the supervisor of a run in a later format that waited for that.
//!
//! So while a run waits, a sentry of this release watches each run of format 1 that is at work.

use std::io;
use std::os::fd::AsFd;

use runner::lock::Lock;
use runner::spawn::{self, Role};
use runner::{crash, durable};

use crate::queue::Queue;
use crate::store::{Home, RunDir};

/// Call this after leaving a run to wait with no process. A failure only leaves it to the next reconcile.
pub fn watch_older_runs(home: &Home) {
    for id in Queue::of(home).holders().unwrap_or_default() {
        let run = home.run(&id);
        if run.has_first_format() {
            let _ = watch(&run);
        }
    }
}

fn watch(run: &RunDir) -> io::Result<()> {
    let Some(only_one) = Lock::try_take(&run.relay_lock())? else { return Ok(()) };
    let log = durable::append(&run.log_file())?;
    let stdio = [Some(only_one.as_fd()), None, Some(log.as_fd())];
    crash::around("reconcile.relay", || spawn::own(Role::Sentry, &run.arguments(), stdio)).map(drop)
}
