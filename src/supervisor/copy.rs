//! Writes the copy of an output that `output:` asks for. Its path may be among the user's own files.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use runner::durable;

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// Does what `> path` would under `umask`, but so that a reader sees the file whole or not at all.
/// `writer` names the caller, to keep its draft apart from any other file.
pub fn write(
    path: &Path,
    writer: &str,
    umask: u32,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let existing = durable::optional(fs::metadata(path)).map_err(durable::at(path))?;
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        // Such as /dev/null. A pipe that nobody reads is an error, and not a wait.
        let device = File::options().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
        let mut out = BufWriter::new(device.map_err(durable::at(path))?);
        return fill(&mut out).and_then(|()| out.flush()).map_err(|error| io::Error::other(durable::at(path)(error)));
    }

    let target = follow_links(path);
    let new_dirs: Vec<&Path> = target.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
    for dir in new_dirs.iter().rev() {
        fs::DirBuilder::new().recursive(true).mode(0o777 & !umask).create(dir).map_err(durable::at(dir))?;
    }
    let draft = target.with_file_name(format!(".cohort-{writer}"));
    durable::remove(&draft)?;
    let file = durable::private().create_new(true).open(&draft).map_err(durable::at(&target))?;
    // Some filesystems have no modes to set.
    let _ = file.set_permissions(existing.map_or(Permissions::from_mode(0o666 & !umask), |found| found.permissions()));
    durable::replace_through(&target, &draft, file, fill)?;
    new_dirs.iter().try_for_each(|dir| durable::sync_parents(dir, 1))
}

/// Where the links at `path` lead, though nothing may be there yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS).last().unwrap_or_default()
}
