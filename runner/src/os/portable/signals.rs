//! Sleeping until a descriptor is ready or a signal comes, with a handler that writes to a socket.
//!
//! The signals stay blocked, except in this thread while it sleeps or takes them. So a handler interrupts no other call,
//! and a signal that was sent before [`Signals::take`] is among those that it returns.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Where the handler writes. A process has one [`Signals`] at a time.
static WRITER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: libc::c_int) {
    let errno = Errno::last_raw();
    let byte = signal as u8;
    // SAFETY: `write` may be called in a handler, and `byte` outlives the call. The descriptor is closed only after the
    // handler is removed.
    unsafe { libc::write(WRITER.load(Ordering::SeqCst), (&raw const byte).cast(), 1) };
    Errno::set_raw(errno);
}

/// A descriptor that is readable once one of some signals has come.
pub struct Signals {
    set: SigSet,
    reader: UnixStream,
    _writer: UnixStream,
    earlier: Vec<(Signal, SigAction)>,
}

impl Signals {
    /// The caller has blocked `set`, in every thread.
    pub fn catch(set: &SigSet) -> io::Result<Signals> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        WRITER.store(writer.as_raw_fd(), Ordering::SeqCst);
        let mut signals = Signals { set: *set, reader, _writer: writer, earlier: Vec::new() };
        let action = SigAction::new(SigHandler::Handler(note), SaFlags::empty(), SigSet::empty());
        for signal in set {
            // SAFETY: the handler only writes to a socket, and leaves `errno` as it was.
            signals.earlier.push((signal, unsafe { sigaction(signal, &action) }?));
        }
        Ok(signals)
    }

    /// Sleeps until one of `polled` is ready or `timeout` has passed. It may return sooner.
    pub fn poll(&self, polled: &mut [PollFd], timeout: Option<Duration>) {
        let rounded_up = |timeout: Duration| PollTimeout::try_from(timeout.as_micros().div_ceil(1000));
        let timeout = timeout.map_or(PollTimeout::NONE, |timeout| rounded_up(timeout).unwrap_or(PollTimeout::MAX));
        self.unblocked(|| _ = poll(polled, timeout));
    }

    /// Takes the signals that have come since the last call.
    pub fn take(&self) -> Vec<Signal> {
        self.unblocked(|| ());
        let mut come = Vec::new();
        // An empty socket ends the read with "would block", after what was there has been stored.
        let _ = (&self.reader).read_to_end(&mut come);
        come.into_iter().filter_map(|signal| Signal::try_from(libc::c_int::from(signal)).ok()).collect()
    }

    fn unblocked(&self, work: impl FnOnce()) {
        let _ = self.set.thread_unblock();
        work();
        let _ = self.set.thread_block();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.earlier {
            // SAFETY: this is the action that was in place before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}
