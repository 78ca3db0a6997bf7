//! Changes a worktree's files from one git tree to another, and leaves its index and all other files alone.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::case;
use super::difference::{self, Difference};
use super::git::Git;
use super::index::Index;

/// Doing it twice changes nothing.
pub fn switch(git: &Git, scratch: &Path, from: &str, to: &str) -> io::Result<()> {
    let mut differences = difference::between(git, from, to)?;
    differences.retain(|it| !it.is_submodule());
    if differences.is_empty() {
        return Ok(());
    }
    let target = Index::empty(git, scratch)?;
    target.set(differences.iter().map(|it| (&it.path, &it.new)))?;
    let present = Index::empty(git, scratch)?;
    present.set(differences.iter().map(|it| (&it.path, &it.old)))?;
    outlast_timestamps(git.dir(), &differences);
    present.git.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", &target.write_tree()?])?;
    let written: Vec<PathBuf> = differences.iter().filter(|it| !it.new.is_absent()).map(|it| it.path.clone()).collect();
    case::respell(git.dir(), &written)
}

/// Python takes a file of the same size that was written in the same second for the one that it has compiled. The
/// old tests would then be the new ones again.
fn outlast_timestamps(top: &Path, differences: &[Difference]) {
    let rewritten = differences.iter().filter(|it| !it.old.is_absent() && !it.new.is_absent());
    let written = rewritten.filter_map(|it| top.join(&it.path).symlink_metadata().ok()?.modified().ok()).max();
    let Some(written) = written.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) else { return };
    // The clock of files lags by up to a tick.
    let next_second = UNIX_EPOCH + Duration::from_secs(written.as_secs() + 1) + Duration::from_millis(20);
    let wait = next_second.duration_since(SystemTime::now()).unwrap_or_default();
    std::thread::sleep(wait.min(Duration::from_secs(2)));
}
