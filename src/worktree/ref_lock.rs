//! The lock that git leaves on a ref when it is killed, or loses its power, in the middle of writing that ref.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use runner::durable;

use super::git::Git;

/// Git holds a ref's lock for milliseconds, and another git waits a tenth of a second for it.
const STALE_AFTER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Call this before writing a ref that is cohort's to make or to move. Git would refuse that for ever.
///
/// A recent lock may still be in use, so this waits until it has gone or is stale.
pub fn drop_stale(git: &Git, reference: &str) -> io::Result<()> {
    let lock = git.path(&["--git-common-dir"])?.join(format!("{reference}.lock"));
    let written = || lock.metadata().and_then(|found| found.modified()).ok();
    let Some(first_written) = written() else { return Ok(()) };
    // Its time lies ahead if the clock has been set back.
    let stale_at = Instant::now() + STALE_AFTER.saturating_sub(first_written.elapsed().unwrap_or_default());
    while written() == Some(first_written) {
        if Instant::now() >= stale_at {
            return durable::remove(&lock);
        }
        thread::sleep(LOOK_EVERY);
    }
    Ok(())
}
