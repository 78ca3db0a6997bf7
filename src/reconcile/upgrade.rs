//! Takes a run over from the release that stored it, before it is asked for what that release cannot do.

use std::time::{Duration, Instant};
use std::{io, thread};

use runner::lock::Lock;

use crate::store::{Migration, RunDir};

/// A supervisor that has just published its run's rest is given this long to leave.
const PATIENCE: Duration = Duration::from_secs(2);

/// Migrates the run if it is old. Fails if its own release is still at work on it.
pub fn require_current_format(run: &RunDir) -> io::Result<()> {
    let give_up_at = Instant::now() + PATIENCE;
    while run.has_old_format()? {
        if let Some(lock) = Lock::try_take(&run.lock_file())? {
            let migration = run.migrate();
            // Unlock, look again: whoever found the lock held took it for a supervisor's.
            drop(lock);
            super::repaired(run);
            if migration? == Migration::Done {
                break;
            }
        }
        if Instant::now() >= give_up_at {
            let id = run.id();
            return Err(io::Error::other(format!(
                "the run {id} is still being run by an older cohort, which cannot do this; \
                 try again once the run has paused or ended"
            )));
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
