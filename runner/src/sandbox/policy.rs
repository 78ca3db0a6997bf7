//! What a confined process may see and change.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::paths::real;
use crate::durable;

/// The program that enforces a policy: bubblewrap.
pub const PROGRAM: &str = "bwrap";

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
    /// What a hidden file has in place of nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The file that has that text instead.
    #[serde(default, rename = "textFile", skip_serializing_if = "Option::is_none")]
    pub text_file: Option<PathBuf>,
}

/// The whole machine is readable, but for the places named here. The deepest of them decides.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxPolicy {
    /// The path of bubblewrap.
    pub program: PathBuf,
    pub network: bool,
    /// Variables that do not get in.
    pub unset: Vec<String>,
    /// Variables that get in with another value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced: BTreeMap<String, String>,
    /// In this order, a place comes before all that lie in it.
    pub(crate) places: BTreeMap<PathBuf, Place>,
}

impl SandboxPolicy {
    pub fn new(program: PathBuf, network: bool) -> SandboxPolicy {
        SandboxPolicy { program, network, unset: Vec::new(), replaced: BTreeMap::new(), places: BTreeMap::new() }
    }

    /// This replaces what was said of the same path before. One that is to be opened up must be [`real`]
    /// already: a link that turns up in it later is refused.
    pub fn set(&mut self, path: impl AsRef<Path>, access: Access) {
        let path = match access {
            Access::Write | Access::Read => path.as_ref().to_owned(),
            Access::Locked | Access::Hidden | Access::Private => real(path.as_ref()),
        };
        if path.is_absolute() && path.parent().is_some() {
            self.places.insert(path, Place { access, source: None, text: None, text_file: None });
        }
    }

    /// Shows the real path `source` at `path`.
    pub fn show(&mut self, source: PathBuf, path: PathBuf, access: Access) {
        let source = Some(source).filter(|source| *source != path);
        self.places.insert(path, Place { access, source, text: None, text_file: None });
    }

    /// Hides the file at the real `path` behind one that has `text`.
    pub fn substitute(&mut self, path: PathBuf, text: String) {
        self.places.insert(path, Place { access: Access::Hidden, source: None, text: Some(text), text_file: None });
    }

    /// Moves the texts of [`SandboxPolicy::substitute`] to files in `dir`, so that the policy can be stored for longer
    /// than they are. Nothing needs them after a power cut, which ends the process.
    pub fn move_texts(&mut self, dir: &Path) -> io::Result<()> {
        for (number, place) in self.places.values_mut().enumerate() {
            let Some(text) = place.text.take() else { continue };
            let file = dir.join(number.to_string());
            durable::make_dirs(dir)?;
            durable::write(&file, text.as_bytes())?;
            place.text_file = Some(file);
        }
        Ok(())
    }

    /// Empties each file that [`SandboxPolicy::substitute`] has given more than `most` bytes.
    pub fn limit_texts(&mut self, most: usize) {
        self.places.values_mut().for_each(|place| _ = place.text.take_if(|text| text.len() > most));
    }

    /// Shows at `path`, read-only, what can be seen at the real path `source`.
    pub fn repeat(&mut self, source: PathBuf, path: PathBuf) {
        if let Some(text) = self.places.get(&source).and_then(|place| place.text.clone()) {
            self.substitute(path, text);
        } else if self.shows(&source) {
            self.show(source, path, Access::Read);
        }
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
