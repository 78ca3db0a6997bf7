//! Ticks tasks in the user's own files, which keep all else that they have. Doing it twice changes nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use runner::sandbox::real;
use runner::{crash, durable};

use crate::backlog;
use crate::model::backlog::Locator;
use crate::model::tick::DueTick;
use crate::worktree::swap::changed_meanwhile;

/// How often a file is read again because it was saved meanwhile.
const MOST_TRIES: usize = 20;

/// The tasks of each file of the repository.
pub(super) fn by_path(ticks: &[DueTick]) -> BTreeMap<&Path, Vec<&Locator>> {
    let mut files: BTreeMap<&Path, Vec<&Locator>> = BTreeMap::new();
    for tick in ticks {
        if let Some(path) = &tick.path {
            files.entry(path).or_default().push(&tick.locator);
        }
    }
    files
}

/// Call this once the branch has moved. `checkout` is the top of the one that has the branch. Returns what the user
/// should know.
pub fn deliver(ticks: &[DueTick], checkout: Option<&Path>) -> io::Result<Vec<String>> {
    let mut files: BTreeMap<PathBuf, Vec<&Locator>> = BTreeMap::new();
    for tick in ticks {
        let in_checkout = checkout.zip(tick.path.as_ref()).map(|(top, path)| top.join(path));
        let mut own: Vec<PathBuf> = in_checkout.iter().chain(&tick.untracked).map(|file| real(file)).collect();
        own.dedup();
        own.into_iter().for_each(|file| files.entry(file).or_default().push(&tick.locator));
    }
    let mut notes = Vec::new();
    for (file, locators) in files.iter().filter(|(file, _)| file.is_file()) {
        match tick_file(file, locators) {
            Ok(()) => {}
            Err(error) if durable::is_transient(&error) => return Err(error),
            Err(error) => notes.push(format!("{} could not be ticked, so tick it yourself: {error}", file.display())),
        }
    }
    Ok(notes)
}

fn tick_file(path: &Path, locators: &[&Locator]) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    let aside = path.with_file_name(OsString::from_iter([OsStr::new("."), name, OsStr::new(".cohort-tick")]));
    let outcome = (0..MOST_TRIES).find_map(|_| match try_once(path, &aside, locators) {
        Ok(false) => None,
        outcome => Some(outcome.map(drop)),
    });
    let _ = durable::remove(&aside);
    outcome.unwrap_or_else(|| Err(changed_meanwhile(path)))?;
    // An earlier try may have been killed before it had synced.
    durable::sync(path)?;
    durable::sync_parents(path, 1)
}

/// Returns false if the file was saved meanwhile, and so has been left alone.
fn try_once(path: &Path, aside: &Path, locators: &[&Locator]) -> io::Result<bool> {
    let old = fs::read(path)?;
    let new = backlog::tick_all(&old, locators).map_err(|it| io::Error::other(it.to_string()))?;
    if new == old {
        return Ok(true);
    }
    let found = path.metadata()?;
    // A rename would part the file from its other names.
    let is_linked = found.nlink() > 1;
    if !is_linked {
        durable::remove(aside)?;
        let mut file = durable::private().create_new(true).open(aside)?;
        file.write_all(&new)?;
        // Only root may give a file away.
        let _ = std::os::unix::fs::fchown(&file, Some(found.uid()), Some(found.gid()));
        file.set_permissions(found.permissions())?;
        file.sync_all()?;
    }
    crash::around("land.tick", || {
        if fs::read(path)? != old {
            return Ok(false);
        }
        if is_linked { overwrite(path, &old, &new) } else { fs::rename(aside, path) }.map(|()| true)
    })
}

/// Writes from the first byte that differs, with one call.
fn overwrite(path: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
    let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let file = File::options().write(true).open(path)?;
    file.write_all_at(&new[same..], same as u64)?;
    if new.len() < old.len() { file.set_len(new.len() as u64) } else { Ok(()) }
}
