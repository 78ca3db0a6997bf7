//! A folder of the project, as a new worktree would have it.

use std::path::{Path, PathBuf};

use runner::durable;

use crate::catalog::{OwnFiles, read_text};
use crate::model::limits::Limits;
use crate::worktree::{Git, checkout};

pub struct Folder {
    pub path: PathBuf,
    /// All that is below it and not ignored, relative to it.
    pub files: Vec<PathBuf>,
}

impl Folder {
    /// Outside a repository, it has only its own entries.
    pub fn of_checkout(git: &Git) -> Folder {
        let own_entries = |_| durable::names(git.dir()).unwrap_or_default().into_iter().map(PathBuf::from).collect();
        Folder { path: git.dir().to_owned(), files: checkout::paths(git).unwrap_or_else(own_entries) }
    }

    pub fn inner(&self, name: &str) -> Folder {
        let files = self.files.iter().filter_map(|file| file.strip_prefix(name).ok());
        Folder { path: self.path.join(name), files: files.map(Path::to_owned).collect() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == Path::new(name)) && self.path.join(name).is_file()
    }

    pub fn first_of<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        names.iter().copied().find(|name| self.has(name))
    }

    /// Empty if the file is missing or cannot be read. The tool that needs it then says why, in the trial.
    pub fn text(&self, name: impl AsRef<Path>) -> String {
        let path = self.path.join(name);
        if path.is_file() { read_text(&OwnFiles, &path, &Limits::default()).unwrap_or_default() } else { String::new() }
    }
}
