//! Syncing, mounts and the attributes of files.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::statfs;
use rustix::fs::{AtFlags, CWD, IFlags, StatxFlags, statx};

/// The folders whose files the kernel makes up as they are read.
pub const VIRTUAL_FOLDERS: &[&str] = &["/proc", "/sys"];

/// A path that leads to an open file or directory, whatever is renamed or replaced meanwhile.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    Ok(format!("/proc/self/fd/{}", file.as_raw_fd()).into())
}

/// Names the mount that holds `path`. From Linux 6.8, no later mount of the same boot has its number.
pub fn mount_id(path: &Path) -> Option<u64> {
    let wanted = StatxFlags::MNT_ID | StatxFlags::from_bits_retain(libc::STATX_MNT_ID_UNIQUE);
    let found = statx(CWD, path, AtFlags::empty(), wanted).ok()?;
    (found.stx_mask & wanted.bits() != 0).then_some(found.stx_mnt_id)
}

/// How much the whole machine has yet to write to its disks.
pub fn unwritten_bytes() -> Option<u64> {
    let memory = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name: &str| -> Option<u64> {
        memory.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    Some((kibibytes("Dirty:")? + kibibytes("Writeback:")?) << 10)
}

/// Syncs the whole filesystem that holds `file`.
pub fn sync_filesystem(file: &File) -> io::Result<()> {
    Ok(nix::unistd::syncfs(file)?)
}

/// Syncs one of several files. [`finish_syncs`] must follow the last one of each device.
pub fn sync_in_batch(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Each `fsync` has flushed the drive's cache already.
pub fn finish_syncs(_last: &File) -> io::Result<()> {
    Ok(())
}

/// Starts writing a file to disk without waiting, so that a later sync has less to do.
pub fn start_writeback(file: &File) {
    // SAFETY: the descriptor is open for as long as `file` is borrowed; no memory is passed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Frees the blocks of a file's first `length` bytes. A filesystem that cannot keeps them.
pub fn punch_hole(file: &File, length: u64) {
    if let Ok(length) = length.try_into() {
        let _ = fallocate(file, FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length);
    }
}

/// Whether a reboot would erase what is there.
pub fn is_in_memory(path: &Path) -> bool {
    statfs::statfs(path).is_ok_and(|found| found.filesystem_type() == statfs::TMPFS_MAGIC)
}

/// What a folder has besides its mode: the size of its extended attributes' names, and the flags of `chattr`.
pub fn extras(path: &Path) -> Option<(usize, u32)> {
    let chosen = IFlags::APPEND | IFlags::IMMUTABLE | IFlags::NODUMP | IFlags::NOATIME | IFlags::SYNC | IFlags::DIRSYNC;
    let flags = File::open(path).ok().and_then(|dir| rustix::fs::ioctl_getflags(dir).ok());
    let names = rustix::fs::llistxattr(path, &mut [0u8; 0][..]).unwrap_or(0);
    Some((names, flags.map_or(0, |flags| (flags & chosen).bits())))
}
