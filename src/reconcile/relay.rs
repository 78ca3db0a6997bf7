//! Stands in for the first release, whose supervisors free slots and end dependencies, but cannot
//! start the supervisor of a run in a later format that waited for that.
//!
//! So while a run waits, a watchdog of this release watches each run of format 1 that is at work.

use std::io;
use std::os::fd::AsFd;

use runner::lock::Lock;
use runner::spawn::{self, Role};
use runner::{crash, durable};

use crate::model::id::RunId;
use crate::queue::Queue;
use crate::store::{Home, RunDir};

/// Call this with the runs that one with no process waits for. A failure leaves it to the next reconcile.
pub fn watch_older_runs<'a>(home: &Home, ids: impl IntoIterator<Item = &'a RunId>) {
    for run in ids.into_iter().map(|id| home.run(id)).filter(RunDir::has_first_format) {
        let _ = watch(&run);
    }
}

/// As [`watch_older_runs`], for whichever runs are at work.
pub fn watch_older_holders(home: &Home) {
    let holders = Queue::of(home).holders().unwrap_or_default();
    watch_older_runs(home, holders.iter().filter(|id| home.run(id).is_supervised().unwrap_or(false)));
}

fn watch(run: &RunDir) -> io::Result<()> {
    let Some(only_one) = Lock::try_take(&run.relay_lock())? else { return Ok(()) };
    let log = durable::append(&run.log_file())?;
    let stdio = [Some(only_one.as_fd()), None, Some(log.as_fd())];
    crash::around("reconcile.relay", || spawn::own(Role::Watchdog, &run.arguments(), stdio)).map(drop)
}
