//! Makes durable whatever was changed in some directories, without being told what that was.
//!
//! There are two ways. Syncing the whole filesystem needs no search, but waits for every other writer on the disk.
//! Syncing only the files that changed waits for nobody else, but has to find them. So a machine that is known to be
//! quiet gets the first, and any other the second.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use serde::{Deserialize, Serialize};

use crate::lock::Lock;
use crate::{durable, os};

/// With no more than this waiting to be written on the whole machine, a sync of the filesystem is quick.
const QUIET_BYTES: u64 = 16 << 20;
/// Past either of these, the search and its syncs would take longer than the other writers do.
const MOST_SEARCHED: usize = 250_000;
const MOST_CHANGED: usize = 2_000;
/// Some filesystems keep times only to the second, or to two.
const CLOCK_SLACK_SECONDS: i64 = 2;

/// Where and since when there may be changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// Each counts with all that is below it on the same filesystem. It need not exist.
    pub dirs: Vec<PathBuf>,
    /// Unix milliseconds.
    pub since: u64,
    /// A directory through which processes that end together share one sync of the filesystem.
    pub shared_in: Option<PathBuf>,
}

impl Changes {
    pub fn sync(&self) -> io::Result<()> {
        let is_quiet = os::unwritten_bytes().is_some_and(|bytes| bytes <= QUIET_BYTES);
        for (device, (handle, dirs)) in self.by_filesystem()? {
            let changed = if is_quiet { None } else { self.search(device, &dirs) };
            match changed {
                Some(paths) if sync_each(&paths)? => {}
                Some(_) | None => self.sync_filesystem(device, &handle).map_err(durable::at(dirs[0]))?,
            }
        }
        Ok(())
    }

    /// For each device, a descriptor on it and the directories that it holds.
    fn by_filesystem(&self) -> io::Result<BTreeMap<u64, (File, Vec<&Path>)>> {
        let mut filesystems = BTreeMap::new();
        for dir in &self.dirs {
            let Some(handle) = dir.ancestors().find_map(|dir| File::open(dir).ok()) else { continue };
            let device = handle.metadata()?.dev();
            filesystems.entry(device).or_insert((handle, Vec::new())).1.push(dir.as_path());
        }
        Ok(filesystems)
    }

    /// The files and directories that changed. `None` if they are too many or cannot all be seen.
    ///
    /// A name that was added or removed, a link's too, shows as a change of its directory.
    fn search(&self, device: u64, dirs: &[&Path]) -> Option<Vec<PathBuf>> {
        let since = (self.since / 1000) as i64 - CLOCK_SLACK_SECONDS;
        let is_changed = |found: &Metadata| found.dev() == device && found.ctime() >= since;
        let above = dirs.iter().flat_map(|dir| dir.ancestors()).filter_map(|dir| dir.canonicalize().ok());
        let mut changed: Vec<PathBuf> = above.filter(|dir| dir.metadata().is_ok_and(|dir| is_changed(&dir))).collect();

        let mut pending: Vec<PathBuf> = dirs.iter().map(|&dir| dir.to_owned()).collect();
        let mut searched = 0;
        while let Some(dir) = pending.pop() {
            for entry in durable::optional(fs::read_dir(dir)).ok()?.into_iter().flatten() {
                let entry = entry.ok()?;
                let Some(found) = durable::optional(entry.metadata()).ok()? else { continue };
                if is_changed(&found) && (found.is_file() || found.is_dir()) {
                    changed.push(entry.path());
                }
                if found.is_dir() && found.dev() == device {
                    pending.push(entry.path());
                }
                searched += 1;
                if searched > MOST_SEARCHED || changed.len() > MOST_CHANGED {
                    return None;
                }
            }
        }
        changed.sort();
        changed.dedup();
        Some(changed)
    }

    /// One sync of the filesystem serves everyone who asked before it began.
    ///
    /// They count them in the length of a file, which takes no room on the disk. It is odd from the
    /// start of a sync, and even again only if that succeeds.
    fn sync_filesystem(&self, device: u64, handle: &File) -> io::Result<()> {
        let path = self.shared_in.as_ref().map(|dir| dir.join(format!("syncs-{device}")));
        let Some((path, count)) = path.and_then(|path| durable::append(&path).ok().map(|count| (path, count))) else {
            return os::sync_filesystem(handle);
        };
        sync_in_turn(&path, &count, count.metadata()?.len(), handle)
    }
}

/// Waits for its turn at `count`, and syncs unless a whole sync has been made since the count was `asked`.
fn sync_in_turn(path: &Path, count: &File, asked: u64, handle: &File) -> io::Result<()> {
    let enough = asked.next_multiple_of(2) + 2;
    let _turn = Lock::take(path)?;
    let now = count.metadata()?.len();
    if now >= enough && now.is_multiple_of(2) {
        return Ok(());
    }
    let begun = now.next_multiple_of(2) + 1;
    count.set_len(begun)?;
    os::sync_filesystem(handle)?;
    count.set_len(begun + 1)
}

/// Syncs those of `paths` that exist. Returns false, with some left out, if one cannot be opened.
fn sync_each(paths: &[PathBuf]) -> io::Result<bool> {
    let open = |path| durable::optional(File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path));
    // With every write under way first, the filesystem commits them together.
    for path in paths {
        if let Ok(Some(file)) = open(path) {
            os::start_writeback(&file);
        }
    }
    let mut last_of_device = BTreeMap::new();
    for path in paths {
        let Ok(file) = open(path) else { return Ok(false) };
        let Some(file) = file else { continue };
        match os::sync_in_batch(&file) {
            Ok(()) => _ = last_of_device.insert(file.metadata()?.dev(), (path, file)),
            // The filesystem has nothing to sync.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) => return Err(durable::at(path)(error)),
        }
    }
    last_of_device.values().try_for_each(|(path, file)| os::finish_syncs(file).map_err(durable::at(path)))?;
    Ok(true)
}

/// Syncs files and directories whose names are known.
pub fn these(paths: &[PathBuf]) -> io::Result<()> {
    if paths.len() <= MOST_CHANGED && sync_each(paths)? {
        return Ok(());
    }
    let dirs = paths.iter().filter_map(|path| path.parent()).map(Path::to_owned).collect();
    let whole = Changes { dirs, since: 0, shared_in: None };
    whole.by_filesystem()?.values().try_for_each(|(handle, _)| os::sync_filesystem(handle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_files_and_the_directories_of_names_but_follows_no_link() {
        let [root, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let top = root.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("a/b")).unwrap();
        fs::write(top.join("a/b/file"), "").unwrap();
        fs::write(outside.path().join("other"), "").unwrap();
        std::os::unix::fs::symlink(outside.path(), top.join("link")).unwrap();

        let search = |since| {
            let changes = Changes { dirs: Vec::new(), since, shared_in: None };
            let mut found = changes.search(top.metadata().unwrap().dev(), &[&top, &top.join("gone")]).unwrap();
            found.retain(|path| path.starts_with(&top));
            found
        };
        assert_eq!(search(crate::now() - 60_000), ["", "a", "a/b", "a/b/file"].map(|name| top.join(name)));
        assert!(search(crate::now() + 60_000).is_empty());
    }

    #[test]
    fn only_a_sync_that_began_later_and_succeeded_is_shared() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("syncs-0");
        // The count when it asks, the count when its turn comes, and the count that it leaves.
        for (asked, turn, left) in [(0, 0, 2), (0, 2, 2), (1, 2, 4), (1, 4, 4), (0, 3, 6), (1, 1, 4)] {
            let count = durable::append(&path).unwrap();
            count.set_len(turn).unwrap();
            sync_in_turn(&path, &count, asked, &File::open(dir.path()).unwrap()).unwrap();
            assert_eq!(count.metadata().unwrap().len(), left, "{asked} {turn}");
        }
    }
}
