//! Gives confined hooks refs that they can write. lint-staged keeps a backup in the stash, and fails if it cannot.
//!
//! The tree's git directory is a confined job's own copy. So it can name another common directory: one with copies
//! of the refs, and links to all the rest.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use runner::durable;

use crate::worktree::git::Git;

const COPIED: [&str; 4] = ["HEAD", "refs", "packed-refs", "reftable"];

pub fn with<T>(git: &Git, scratch: &Path, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let shared = git.path(&["--git-common-dir"])?;
    let private = tempfile::tempdir_in(scratch)?;
    for name in durable::names(&shared)?.iter().filter(|name| *name != "logs" && !name.ends_with(".lock")) {
        match COPIED.contains(&name.as_str()) {
            true => copy_refs(&shared.join(name), &private.path().join(name))?,
            false => symlink(shared.join(name), private.path().join(name))?,
        }
    }
    let pointer = git.path(&["--git-dir"])?.join("commondir");
    let before = fs::read(&pointer)?;
    fs::write(&pointer, private.path().as_os_str().as_encoded_bytes())?;
    let outcome = work();
    fs::write(&pointer, before).and(outcome)
}

/// Other runs make and delete refs meanwhile, and hooks have no use for cohort's own.
fn copy_refs(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return durable::optional(durable::copy_tree(from, to)).map(drop);
    }
    durable::make_dirs(to)?;
    let is_wanted = |name: &&String| !name.ends_with(".lock") && !from.join(name).ends_with("refs/cohort");
    durable::names(from)?.iter().filter(is_wanted).try_for_each(|name| copy_refs(&from.join(name), &to.join(name)))
}
