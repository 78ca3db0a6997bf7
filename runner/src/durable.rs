//! Private files that a reader sees whole or not at all, and that survive a power cut.

use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How long a state directory may be away, as in a remount, before it counts as gone.
pub const LONGEST_ABSENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct AtPath(PathBuf, io::Error);

impl fmt::Display for AtPath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.0.display(), self.1)
    }
}

impl std::error::Error for AtPath {}

/// Names `path` in an error, keeping its kind and its [`errno`].
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error + '_ {
    move |error| io::Error::new(error.kind(), AtPath(path.to_owned(), error))
}

pub(crate) fn errno(error: &io::Error) -> Option<Errno> {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<AtPath>()) {
        Some(AtPath(_, cause)) => errno(cause),
        None => error.raw_os_error().map(Errno::from_raw),
    }
}

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether an error is likely to pass once room, memory, processes or descriptors are freed.
pub fn is_transient(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem | OutOfMemory | WouldBlock)
        || matches!(errno(error), Some(Errno::EMFILE | Errno::ENFILE))
}

/// Options that create a file for its owner alone.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).write(true).create(true);
    options
}

pub fn create(path: &Path) -> io::Result<File> {
    private().read(true).truncate(true).open(path).map_err(at(path))
}

pub fn append(path: &Path) -> io::Result<File> {
    private().append(true).open(path).map_err(at(path))
}

/// Opens a file that a confined process may have replaced: by a link to one that it cannot read, or by a FIFO.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(path);
    let plain =
        |file: File| if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is no plain file")) };
    file.and_then(plain).map_err(at(path))
}

/// Writes a file without syncing it, for contents that nothing needs after a power cut.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file = create(path)?;
    file.write_all(bytes).map_err(at(path))?;
    Ok(file)
}

pub fn make_dirs(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

pub fn remove(path: &Path) -> io::Result<()> {
    optional(fs::remove_file(path)).map(drop).map_err(at(path))
}

/// Copies folders, files and links, if `from` is there. It syncs nothing.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let Some(found) = optional(from.symlink_metadata())? else { return Ok(()) };
    if found.is_dir() {
        make_dirs(to)?;
        fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| copy_tree(&entry.path(), &to.join(entry.file_name()))))
    } else if found.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(from)?, to)
    } else if found.is_file() {
        let mut copy = private().mode(found.permissions().mode()).truncate(true).open(to).map_err(at(to))?;
        io::copy(&mut open_plain(from)?, &mut copy)?;
        // Git compares an index's time with its files'.
        copy.set_modified(found.modified()?)
    } else {
        Ok(())
    }
}

/// Removes a directory and all in it, read-only directories too.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removed = match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            unlock_dirs(path);
            fs::remove_dir_all(path)
        }
        removed => removed,
    };
    optional(removed).map(drop).map_err(at(path))
}

fn unlock_dirs(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        if dir.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
            pending.extend(fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}

/// Syncs a file or a directory.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(at(path))
}

/// Syncs the `levels` directories above `path`, which makes that many new names durable.
pub fn sync_parents(path: &Path, levels: usize) -> io::Result<()> {
    path.ancestors().skip(1).take(levels).try_for_each(sync)
}

/// Replaces `path` with what `fill` writes: write, sync, rename, sync the directory.
///
/// The temporary name is fixed, so that crashes leave at most one behind. The caller must therefore
/// be the only writer of `path`, which it is by holding a lock.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    replace_through(path, &draft, create(&draft)?, fill)
}

/// As [`replace_with`], through a `file` that the caller has created under the name `draft`.
pub fn replace_through(
    path: &Path,
    draft: &Path,
    file: File,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    let written = fill(&mut out)
        .and_then(|()| out.flush())
        .and_then(|()| out.get_ref().sync_data())
        .and_then(|()| fs::rename(draft, path));
    if let Err(error) = written {
        let _ = fs::remove_file(draft);
        return Err(at(path)(error));
    }
    sync_parents(path, 1)
}

pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_with(path, |out| out.write_all(bytes))
}

pub fn replace_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_with(path, |out| {
        serde_json::to_writer(&mut *out, value)?;
        out.write_all(b"\n")
    })
}

/// Reads a JSON file. One that does not parse gives `ErrorKind::InvalidData`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let bytes = fs::read(path).map_err(at(path))?;
    serde_json::from_slice(&bytes).map_err(|error| at(path)(io::Error::new(ErrorKind::InvalidData, error)))
}

/// The names in a directory, in no order. A missing directory is an empty one.
pub fn names(dir: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in optional(fs::read_dir(dir)).map_err(at(dir))?.into_iter().flatten() {
        names.extend(entry.map_err(at(dir))?.file_name().into_string());
    }
    Ok(names)
}

/// Whether nothing has been read through `file`, or through a descriptor that shares its offset.
pub fn is_unread(mut file: &File) -> bool {
    io::Seek::stream_position(&mut file).is_ok_and(|offset| offset == 0)
}
