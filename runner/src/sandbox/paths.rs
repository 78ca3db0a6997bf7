//! Paths that a confined process cannot redirect with a link.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use nix::libc::{O_DIRECTORY, O_NOFOLLOW};

use crate::{durable, os};

/// `path` with no link in it, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned()).components().collect()
}

/// Whether `path` is in `dir`, as that is written or past its links. A process reports its directory without links, and on
/// macOS even `/tmp` is one.
pub fn is_within(path: &Path, dir: &Path) -> bool {
    path.starts_with(dir) || path.starts_with(real(dir))
}

/// Opens the folder `inner` of `top`, and makes what is missing of it. Below `top` it follows no link,
/// whatever a confined process does there meanwhile. [`os::path_of`] then leads to it.
pub fn enter(top: &Path, inner: &Path, mode: u32) -> io::Result<File> {
    let mut dir = File::open(top).map_err(durable::at(top))?;
    let mut reached = top.to_owned();
    for part in inner.components().filter(|part| *part != Component::CurDir) {
        reached.push(part);
        let refusal =
            || io::Error::other(format!("{} is a link, or is no folder within {}", reached.display(), top.display()));
        let Component::Normal(name) = part else { return Err(refusal()) };
        let next = os::path_of(&dir)?.join(name);
        match DirBuilder::new().mode(mode).create(&next) {
            Ok(()) => dir.sync_all()?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(durable::at(&reached)(error)),
        }
        let opened = File::options().read(true).custom_flags(O_DIRECTORY | O_NOFOLLOW).open(&next);
        dir = opened.map_err(|error| if next.is_symlink() { refusal() } else { durable::at(&reached)(error) })?;
    }
    Ok(dir)
}
