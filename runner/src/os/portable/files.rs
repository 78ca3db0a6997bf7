//! Syncing, mounts and the attributes of files.
//!
//! On macOS, `fsync` only hands data to the drive, and `F_FULLFSYNC` has the drive store it. Rust's `sync_all` and
//! `sync_data` make the second call there, so all other code is right as it is.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use super::native::sync_filesystem;

/// The folders whose files the kernel makes up as they are read. macOS has none but `/dev`.
pub const VIRTUAL_FOLDERS: &[&str] = &[];

/// No path leads through an open directory here. Only a run with a sandbox asks for one.
pub fn path_of(_file: &File) -> io::Result<PathBuf> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Mounts have no lasting number here, so a disk that is mounted again goes unnoticed.
pub fn mount_id(_path: &Path) -> Option<u64> {
    None
}

/// It is unknown, so a step's changes are always searched for.
pub fn unwritten_bytes() -> Option<u64> {
    None
}

/// Syncs one of several files. [`finish_syncs`] must follow the last one of each device.
pub fn sync_in_batch(file: &File) -> io::Result<()> {
    Ok(nix::unistd::fsync(file)?)
}

/// One full sync stores all that `fsync` has handed to the same drive before. One for each file would take far longer.
pub fn finish_syncs(last: &File) -> io::Result<()> {
    last.sync_all()
}

/// POSIX has no call that starts writing and does not wait.
pub fn start_writeback(_file: &File) {}

/// POSIX has no call that frees part of a file, so the blocks stay until the file is removed.
pub fn punch_hole(_file: &File, _length: u64) {}

/// macOS keeps none of its usual directories in memory.
pub fn is_in_memory(_path: &Path) -> bool {
    false
}

/// `None`, since it is unknown what a folder has besides its mode.
pub fn extras(_path: &Path) -> Option<(usize, u32)> {
    None
}
