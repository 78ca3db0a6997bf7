//! What a confined process may see and change.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use serde::{Deserialize, Serialize};

pub use crate::linux::bubblewrap::{PROGRAM, run};
use crate::{durable, linux};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Access {
    Write,
    Read,
    /// Read-only if it lies in a writable place, and otherwise as the place around it.
    Locked,
    /// Empty and read-only.
    Hidden,
    /// Empty and writable, and gone afterwards.
    Private,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub access: Access,
    /// What is shown there, if that is not what the host has there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<PathBuf>,
}

/// The whole machine is readable, but for the places named here. The deepest of them decides.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walls {
    /// The path of [`PROGRAM`].
    pub program: PathBuf,
    pub network: bool,
    /// Variables that do not get in.
    pub unset: Vec<String>,
    /// In this order, a place comes before all that lie in it.
    pub(crate) places: BTreeMap<PathBuf, Place>,
}

/// A process to start within walls.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// Without one, `argv[0]` is looked up inside.
    pub program: Option<PathBuf>,
    pub argv: Vec<OsString>,
    pub environ: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    /// It is opened inside, since a descriptor from outside could be opened again for writing.
    pub input: Option<PathBuf>,
}

impl Walls {
    pub fn new(program: PathBuf, network: bool) -> Walls {
        Walls { program, network, unset: Vec::new(), places: BTreeMap::new() }
    }

    /// This replaces what was said of the same path before. One that is to be opened up must be [`real`]
    /// already: a link that turns up in it later is refused.
    pub fn set(&mut self, path: impl AsRef<Path>, access: Access) {
        let path = match access {
            Access::Write | Access::Read => path.as_ref().to_owned(),
            Access::Locked | Access::Hidden | Access::Private => real(path.as_ref()),
        };
        if path.is_absolute() && path.parent().is_some() {
            self.places.insert(path, Place { access, source: None });
        }
    }

    /// Shows the real path `source` at `path`.
    pub fn show(&mut self, source: PathBuf, path: PathBuf, access: Access) {
        let source = Some(source).filter(|source| *source != path);
        self.places.insert(path, Place { access, source });
    }

    /// Whether a write to this real path from inside would reach it.
    pub fn lets_write(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|place| place.access == Access::Write && place.source.is_none())
    }

    /// Whether this real path can be read from inside.
    pub fn shows(&self, path: &Path) -> bool {
        let nearest =
            path.ancestors().filter_map(|dir| self.places.get(dir)).find(|place| place.access != Access::Locked);
        nearest.is_none_or(|place| matches!(place.access, Access::Write | Access::Read) && place.source.is_none())
    }

    fn nearest(&self, path: &Path) -> Option<&Place> {
        path.ancestors().find_map(|dir| self.places.get(dir))
    }

    pub fn paths_with(&self, access: Access) -> impl Iterator<Item = &PathBuf> {
        self.places.iter().filter(move |(_, place)| place.access == access).map(|(path, _)| path)
    }
}

/// `path` with no link in it, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned()).components().collect()
}

/// Opens the folder `inner` of `top`, and makes what is missing of it. Below `top` it follows no link,
/// whatever a confined process does there meanwhile. [`linux::path_of`] then leads to it.
pub fn enter(top: &Path, inner: &Path, mode: u32) -> io::Result<File> {
    let (mut dir, mut reached) = (File::open(top).map_err(durable::at(top))?, top.to_owned());
    for part in inner.components().filter(|part| *part != Component::CurDir) {
        reached.push(part);
        let refusal =
            || io::Error::other(format!("{} is a link, or is no folder within {}", reached.display(), top.display()));
        let Component::Normal(name) = part else { return Err(refusal()) };
        let next = linux::path_of(&dir).join(name);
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
