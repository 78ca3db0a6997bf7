//! What a new process inherits.

use nix::libc;

/// The flags of `posix_spawn` for a child that has a session of its own, and only the descriptors that it is given.
pub const DETACH: libc::c_int = libc::POSIX_SPAWN_SETSID as libc::c_int;

/// Whether polling the writing end of a FIFO reports that its last reader has gone.
pub const REPORTS_CLOSED_FIFO: bool = true;

/// Closes every descriptor above stderr.
///
/// # Safety
/// Nothing in this process may own such a descriptor.
pub unsafe fn close_inherited() {
    // SAFETY: the call takes plain integers, and the caller vouches that no descriptor is in use.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The highest soft limit on open files that may be set under the hard limit `hard`.
pub fn most_descriptors(hard: u64) -> u64 {
    hard
}
