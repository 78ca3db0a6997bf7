//! What a new process inherits.

use std::os::fd::RawFd;
use std::path::Path;

pub use super::native::DETACH;
use crate::durable;

/// Whether polling the writing end of a FIFO reports that its last reader has gone. On macOS it does not.
pub const REPORTS_CLOSED_FIFO: bool = false;

/// Closes every descriptor above stderr.
///
/// # Safety
/// Nothing in this process may own such a descriptor.
pub unsafe fn close_inherited() {
    let open = durable::names(Path::new("/dev/fd")).unwrap_or_default();
    for descriptor in open.iter().filter_map(|name| name.parse::<RawFd>().ok()).filter(|&number| number > 2) {
        // SAFETY: the caller vouches that no descriptor is in use. The one that the listing had is closed already.
        unsafe { nix::libc::close(descriptor) };
    }
}

/// The highest soft limit on open files that may be set under the hard limit `hard`. macOS reports no hard limit, and
/// may still refuse a soft one above its `OPEN_MAX`.
pub fn most_descriptors(hard: u64) -> u64 {
    const OPEN_MAX: u64 = 10_240;
    hard.min(OPEN_MAX)
}
