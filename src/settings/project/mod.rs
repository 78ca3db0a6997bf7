//! A project's file, `.cohort/config.toml`. It has keys of its own, so it cannot say what only the user may.

mod key;
mod parse;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use runner::{digest, durable};

pub use self::key::Key;
use super::user::Settings;
use crate::catalog::{OwnFiles, at, read_text};
use crate::model::error::{Error, Result};
use crate::model::limits::Limits;
use crate::model::project::ProjectRules;

/// Its path from the top of a checkout.
pub const FILE: &str = ".cohort/config.toml";

#[derive(Clone, Debug, Default)]
pub struct Project {
    pub rules: ProjectRules,
    /// Absent if there is no file, or if the rules were handed down by a run.
    pub file: Option<ProjectFile>,
}

#[derive(Clone, Debug)]
pub struct ProjectFile {
    pub path: PathBuf,
    /// What trust is given to. Line endings and a byte order mark do not change it.
    pub digest: String,
    /// Each key that it has, with its line.
    pub lines: BTreeMap<Key, usize>,
}

/// What a file is read against.
pub struct Surroundings<'a> {
    /// The top of the checkout.
    pub top: &'a Path,
    pub user: &'a Settings,
    /// The user's home directory.
    pub home: Option<&'a str>,
}

impl Project {
    /// That of a checkout with no file.
    pub fn none() -> &'static Project {
        static NONE: LazyLock<Project> = LazyLock::new(Project::default);
        &NONE
    }

    pub fn load(around: &Surroundings) -> Result<Project> {
        let path = around.top.join(FILE);
        let Some(text) = text_of(&path, &around.user.limits())? else { return Ok(Project::default()) };
        let (rules, lines) = parse::parse(&path, &text, around)?;
        Ok(Project { rules, file: Some(ProjectFile { path, digest: digest_of(&text), lines }) })
    }

    /// Where a key is set, as `FILE:LINE`.
    pub fn source_of(&self, key: Key) -> String {
        match self.file.as_ref().and_then(|file| Some((&file.path, file.lines.get(&key)?))) {
            Some((path, line)) => format!("{}:{line}", path.display()),
            None => FILE.into(),
        }
    }

    /// Places an error from elsewhere at a key.
    pub fn place(&self, key: Key, error: Error) -> Error {
        error.within(self.source_of(key))
    }
}

/// The digest that trust in this text has.
pub fn digest_of(text: &str) -> String {
    digest::of_bytes(text.as_bytes())
}

/// `None` if there is no such file.
pub fn text_of(path: &Path, limits: &Limits) -> Result<Option<String>> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(durable::at(path)(error).into()),
        // To open a FIFO would be to wait for ever.
        Ok(_) if !path.is_file() => {
            Err(at(path, 1, "this is neither a file nor a link to one").hint("replace it, or remove it"))
        }
        Ok(_) => read_text(&OwnFiles, path, limits).map(Some),
    }
}
