//! Tells what a set-up command brought into a tree from what its steps did there.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::index::{Ignoring, Index, listing, with_pathspecs};

/// While these keep their paths and times, uv takes the build of their folder from its own cache. That build has older
/// code, and does not bring back the files that it generated in the tree. So a rebuild or a reused tree finds them new.
pub const BUILD_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

/// Up to this many, what a set-up command brought in is listed file by file, so that a step can
/// still add files of its own beside them.
const LISTED_SINGLY: usize = 200;

/// Files among what was brought in that a step has written since.
#[derive(Default)]
pub struct Changed {
    /// It has added these to git, so they are its work.
    pub added: Vec<PathBuf>,
    pub others: Vec<PathBuf>,
}

/// The new files and folders. `before` has what the tree was made from.
pub fn brought_in(before: &Index) -> io::Result<Vec<String>> {
    let mut new = before.untracked(Ignoring::AlsoCaches, &[])?;
    if new.len() > LISTED_SINGLY {
        let is_bulk =
            |entry: &PathBuf| new.iter().filter(|file| file.starts_with(entry)).nth(LISTED_SINGLY / 10).is_some();
        let mut bulk = before.untracked(Ignoring::AlsoCaches, &["--directory", "--no-empty-directory"])?;
        bulk.retain(is_bulk);
        new.retain(|file| !bulk.iter().any(|dir| file.starts_with(dir)));
        new.extend(bulk);
    }
    Ok(new.iter().map(|path| path.to_string_lossy().into_owned()).collect())
}

/// `index` is the tree's own, and `seal` a file that was written when the set-up had ended.
pub fn changed(index: &Index, brought_in: &[PathBuf], seal: &Path) -> io::Result<Changed> {
    let changed_at = |path: &Path| path.symlink_metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    let sealed_at = changed_at(seal);
    if brought_in.is_empty() || sealed_at.is_none() {
        return Ok(Changed::default());
    }
    let list = |args: &[&str]| -> io::Result<Vec<PathBuf>> {
        let files = index.git.list(&with_pathspecs(args, "literal", brought_in))?;
        Ok(files.into_iter().filter(|file| changed_at(&index.git.dir().join(file)) > sealed_at).collect())
    };
    Ok(Changed { added: list(&["ls-files", "-z"])?, others: list(&listing(Ignoring::AlsoCaches))? })
}
