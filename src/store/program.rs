//! A copy of this program in the state directory, which an upgrade leaves alone.
//!
//! A cluster's nodes run it as their keeper. On a system where a process can start its own program only by its path, every
//! supervisor runs it too.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use runner::lock::Lock;
use runner::{crash, durable, os};

/// How the names of the copies' folders in the cache start.
pub(super) const PREFIX: &str = "keeper";

/// Whether `program` is one of the copies in `cache`.
pub fn is_copy(cache: &Path, program: &Path) -> bool {
    cache.canonicalize().is_ok_and(|cache| program.starts_with(cache))
}

/// The folder that has, or would have, the copy of this very program.
pub(super) fn folder(cache: &Path) -> io::Result<PathBuf> {
    let own = os::own_program()?.metadata()?;
    Ok(cache.join(format!("{PREFIX}-{}-{}-{}.{}", own.ino(), own.size(), own.mtime(), own.mtime_nsec())))
}

/// The copy in `cache`. It is made if need be, as a hard link where that is possible.
pub fn copy(cache: &Path) -> io::Result<PathBuf> {
    let own = os::own_program()?;
    if is_copy(cache, &own) {
        return Ok(own);
    }
    let folder = folder(cache)?;
    let copy = folder.join("cohort");
    if copy.exists() {
        return Ok(copy);
    }
    durable::make_dirs(&folder)?;
    let _only_writer = Lock::take(&folder.join("lock"))?;
    let write = || {
        durable::replace_with(&copy, |out| {
            io::copy(&mut File::open(&own)?, out)?;
            out.get_ref().set_permissions(Permissions::from_mode(0o700))
        })
    };
    if !copy.exists() {
        crash::around("program.copy", || fs::hard_link(&own, &copy).or_else(|_| write()))?;
    }
    Ok(copy)
}
