//! Waits for children that have ended.
//!
//! This uses `rustix`. The `wait` of `nix` would lose the status of a child that a real-time signal killed, and `nix` has
//! no `waitid` for macOS.

use std::io;

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions};

/// A child that has ended, with its exit code or the signal that killed it.
pub(crate) struct Reaped {
    pub pid: i32,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// Reaps any one child. `None` if none has ended yet and `options` say not to wait, and an error if there are no children.
pub(crate) fn any(options: WaitOptions) -> io::Result<Option<Reaped>> {
    Ok(rustix::process::wait(options)?.map(|(pid, status)| Reaped {
        pid: pid.as_raw_nonzero().get(),
        code: status.exit_status(),
        signal: status.terminating_signal(),
    }))
}

/// Waits for the child `pid` to end, and leaves it unreaped. Until it is reaped, its pid cannot pass to a stranger.
pub fn wait_unreaped(pid: i32) -> io::Result<()> {
    let pid = Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).map(drop)?)
}
