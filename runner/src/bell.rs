//! A FIFO that wakes its listener. Ringing never blocks, and needs neither a pid nor disk space.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;

use crate::durable::at;

/// The listening end.
#[derive(Debug)]
pub struct Bell(File);

impl Bell {
    pub fn listen(path: &Path) -> io::Result<Bell> {
        match nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR) {
            Ok(()) | Err(Errno::EEXIST) => {}
            Err(errno) => return Err(at(path)(errno.into())),
        }
        // Open for writing too, or every ringer that leaves would look like the end of the file.
        let file = OpenOptions::new().read(true).write(true).custom_flags(O_NONBLOCK).open(path);
        file.map(Bell).map_err(at(path))
    }

    /// Takes over a bell that the parent process handed down.
    pub fn handed_over(descriptor: OwnedFd) -> Bell {
        Bell(descriptor.into())
    }

    /// Takes the notes rung since the last call.
    pub fn take(&self) -> Vec<u8> {
        let mut notes = Vec::new();
        // An empty FIFO ends the read with "would block", after what was there has been stored. The
        // limit keeps a ringer that never stops from holding the listener here.
        let _ = (&self.0).take(1 << 20).read_to_end(&mut notes);
        notes
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The ringing end, if anyone listens. Polling it reports an error once the listener is gone.
pub fn open_to_ring(path: &Path) -> Option<File> {
    OpenOptions::new().write(true).custom_flags(O_NONBLOCK).open(path).ok()
}

/// Wakes the listener, if there is one, to look at the disk again.
pub fn ring(path: &Path) {
    send(path, b'.');
}

/// As [`ring`], through an end that is already open.
pub fn ring_through(end: &File) {
    send_through(end, b'.');
}

pub(crate) fn send(path: &Path, note: u8) {
    if let Some(end) = open_to_ring(path) {
        send_through(&end, note);
    }
}

fn send_through(mut end: &File, note: u8) {
    // A full FIFO will wake its listener anyway.
    let _ = end.write(&[note]);
}
