//! Has the programs in a worktree read that tree, where an install, a link or a build folder would lead them to the
//! submitter's checkout.
//!
//! What this needs besides the tree's own files is in the tree's support folder, which is made on demand and goes
//! when the tree does:
//!
//! | Entry | Holds |
//! |---|---|
//! | `cohort-python` | the modules that each Python loads as it starts |
//! | `cohort-git-wrapper-…` | the `git` that gives the tree a stash of its own |
//! | `venv-…` | a virtualenv of the tree's own, which sees the packages of one of the user's |
//! | `modules-…` | what stands in for an entry of `NODE_PATH` |
//! | `target` | cargo's output, unless git ignores the tree's own `target` |

mod builds;
mod environment;
mod git;
mod node;
mod python;
pub mod refusal;
mod repair;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runner::sandbox::{Access, real};
use runner::{crash, digest, durable};

pub use self::builds::{BUILD_FOLDERS, is_build_folder, touch_sources};
pub use self::git::drop_git_wrapper;
pub use self::python::is_virtualenv;
pub use self::repair::Source;
use super::git::Git;

/// One tree, and the places that its programs must be kept from. All of these paths are real.
pub struct Redirect<'a> {
    /// Git in the checkout.
    git: Git<'a>,
    repository: PathBuf,
    tree: PathBuf,
    state: PathBuf,
    support: PathBuf,
    /// What a sandbox hides, which must not be copied to where a step can read it.
    hidden: Vec<PathBuf>,
}

/// The places of a [`Redirect`], as the plan and the store name them.
pub struct Places<'a> {
    pub repository: &'a Path,
    pub tree: &'a Path,
    pub state: &'a Path,
    pub support: &'a Path,
}

impl<'a> Redirect<'a> {
    /// `git` is in the checkout.
    pub fn new(git: Git<'a>, places: Places) -> Redirect<'a> {
        Redirect {
            hidden: super::drivers::hidden(git.environ(), git.dir()),
            git,
            repository: real(places.repository),
            tree: real(places.tree),
            state: real(places.state),
            support: real(places.support),
        }
    }

    fn checkout(&self) -> &Path {
        self.git.dir()
    }

    /// Whether a real path belongs to this tree alone.
    fn is_own(&self, path: &Path) -> bool {
        path.starts_with(&self.tree) || path.starts_with(&self.support)
    }

    /// The same place in the tree, for a real path of the checkout. The state directory may lie within that.
    fn twin(&self, path: &Path) -> Option<PathBuf> {
        let is_state = self.state.starts_with(self.checkout()) && path.starts_with(&self.state);
        let inner = path.strip_prefix(self.checkout()).ok().filter(|_| !is_state)?;
        Some(self.tree.join(inner).components().collect())
    }

    /// The entry of the support folder that stands in for `original`.
    fn stand_in(&self, kind: &str, original: &Path) -> PathBuf {
        let digest = digest::of_bytes(original.as_os_str().as_encoded_bytes());
        self.support.join(format!("{kind}-{}", &digest[..8]))
    }

    /// Makes the folder `entry`, whole or not at all, unless it is there. `fill` gets an empty folder.
    fn provide(&self, entry: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        if entry.exists() {
            return Ok(());
        }
        durable::make_dirs(&self.support)?;
        let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(&self.support)?;
        fill(draft.path())?;
        // A chore may have made the same entry meanwhile.
        crash::around("tree.support", || fs::rename(draft.path(), entry))
            .or_else(|error| if entry.exists() { Ok(()) } else { Err(durable::at(entry)(error)) })
    }
}

/// What a confined step is shown of a support folder. It can write within some entries, and cannot replace any.
pub fn shown_of(support: &Path, is_read_only: bool) -> io::Result<Vec<(PathBuf, Access)>> {
    let names = durable::names(support)?;
    let access = |name: &str| {
        let is_written = name.starts_with(python::STAND_IN) || name == builds::TARGET;
        if is_written && !is_read_only { Access::Write } else { Access::Read }
    };
    Ok(names.iter().filter(|name| !name.starts_with("draft-")).map(|name| (support.join(name), access(name))).collect())
}
