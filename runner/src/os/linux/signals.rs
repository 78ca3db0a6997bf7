//! Sleeping until a descriptor is ready or a signal comes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// A descriptor that is readable once one of some signals has come.
pub struct Signals(SignalFd);

impl Signals {
    /// The caller has blocked `set`, in every thread.
    pub fn catch(set: &SigSet) -> io::Result<Signals> {
        Ok(Signals(SignalFd::with_flags(set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    /// Sleeps until one of `polled` is ready or `timeout` has passed. It may return sooner.
    pub fn poll(&self, polled: &mut [PollFd], timeout: Option<Duration>) {
        let _ = ppoll(polled, timeout.map(Into::into), None);
    }

    /// Takes the signals that have come since the last call.
    pub fn take(&self) -> Vec<Signal> {
        let come = std::iter::from_fn(|| self.0.read_signal().ok().flatten());
        come.filter_map(|signal| Signal::try_from(signal.ssi_signo.cast_signed()).ok()).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
