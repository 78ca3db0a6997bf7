//! The lock that git leaves on a ref when it is killed, or loses its power, in the middle of writing that ref.

use std::io;
use std::time::Duration;

use runner::durable;

use super::git::Git;

/// Git holds a ref's lock for milliseconds, and another git waits a tenth of a second for it.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// Call this before writing a ref that is cohort's to make or to move. Git would refuse that for ever.
pub fn drop_stale(git: &Git, reference: &str) -> io::Result<()> {
    let lock = git.path(&["--git-common-dir"])?.join(format!("{reference}.lock"));
    let age = lock.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
    if age.is_some_and(|age| age > STALE_AFTER) { durable::remove(&lock) } else { Ok(()) }
}
