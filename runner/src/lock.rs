//! File locks as the proof of life: the kernel frees one when its holder dies, and only then.
//!
//! An owner holds the lock exclusively. Everyone else asks with a shared lock and lets go at once.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::thread;
use std::time::Duration;

use fs2::FileExt;

use crate::durable::{self, at};

/// An exclusive lock. It is freed when the last descriptor for it closes, so a child that was
/// handed one keeps the lock held without a gap.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits for the lock.
    pub fn take(path: &Path) -> io::Result<Lock> {
        let file = open(path)?;
        FileExt::lock_exclusive(&file).map_err(at(path))?;
        Ok(Lock(file))
    }

    /// Waits for the lock on a directory, which needs no file of its own.
    pub fn take_dir(path: &Path) -> io::Result<Lock> {
        let dir = File::open(path).map_err(at(path))?;
        FileExt::lock_exclusive(&dir).map_err(at(path))?;
        Ok(Lock(dir))
    }

    /// Takes the lock, unless it has an owner.
    pub fn try_take(path: &Path) -> io::Result<Option<Lock>> {
        let file = open(path)?;
        // A passing probe defeats an exclusive try just as an owner does. Probing tells them apart.
        for _ in 0..5000 {
            if granted(FileExt::try_lock_exclusive(&file))? {
                return Ok(Some(Lock(file)));
            }
            if !granted(FileExt::try_lock_shared(&file))? {
                return Ok(None);
            }
            FileExt::unlock(&file)?;
            thread::sleep(Duration::from_millis(1));
        }
        Err(at(path)(io::Error::new(ErrorKind::WouldBlock, "a stopped process holds a shared lock on it")))
    }

    /// Takes over a lock that the parent process handed down.
    pub fn handed_over(descriptor: OwnedFd) -> Lock {
        Lock(descriptor.into())
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A lock that any number of processes hold at once, on a file that no [`Lock`] is taken on.
#[derive(Debug)]
pub struct Claim {
    _file: File,
}

impl Claim {
    pub fn make(path: &Path) -> io::Result<Claim> {
        let file = open(path)?;
        FileExt::lock_shared(&file).map_err(at(path))?;
        Ok(Claim { _file: file })
    }

    pub fn exists(path: &Path) -> bool {
        File::open(path).and_then(|file| granted(FileExt::try_lock_exclusive(&file))).is_ok_and(|is_free| !is_free)
    }
}

/// Whether the lock has an owner. This writes nothing.
pub fn is_held(path: &Path) -> io::Result<bool> {
    match durable::optional(File::open(path)).map_err(at(path))? {
        Some(file) => Ok(!granted(FileExt::try_lock_shared(&file))?),
        None => Ok(false),
    }
}

/// Sleeps until the lock has no owner.
pub fn wait_until_free(path: &Path) -> io::Result<()> {
    match durable::optional(File::open(path)).map_err(at(path))? {
        Some(file) => FileExt::lock_shared(&file).map_err(at(path)),
        None => Ok(()),
    }
}

fn open(path: &Path) -> io::Result<File> {
    durable::private().read(true).open(path).map_err(at(path))
}

fn granted(attempt: io::Result<()>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}
