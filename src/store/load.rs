//! Why a run could not be loaded. Each cause calls for something else.

use std::path::Path;
use std::{fmt, io};

use runner::durable;

use super::batch::Flaw;
use crate::model::error::Error;

#[derive(Debug)]
pub enum LoadError {
    /// Its files are damaged. This alone may fail a run.
    Corrupt(String),
    /// A later release wrote part of it, so it is that release's to carry on.
    TooNew(String),
    /// It may be sound, and is left to be tried again.
    Io(io::Error),
}

impl LoadError {
    pub(super) fn corrupt(path: &Path, cause: impl fmt::Display) -> LoadError {
        LoadError::Corrupt(format!("{}: {cause}", path.display()))
    }

    pub(super) fn of_facts(path: &Path, flaw: Flaw) -> LoadError {
        match flaw {
            Flaw::Damaged { line, cause } => LoadError::corrupt(path, format!("line {line} is corrupt: {cause}")),
            Flaw::Unknown { line } => LoadError::too_new(path, format!("line {line} is an unknown fact")),
            Flaw::Io(error) => durable::at(path)(error).into(),
        }
    }

    pub(super) fn too_new(path: &Path, what: impl fmt::Display) -> LoadError {
        LoadError::TooNew(format!("{}: {what}, which needs a newer cohort", path.display()))
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            LoadError::Corrupt(cause) | LoadError::TooNew(cause) => out.write_str(cause),
            LoadError::Io(cause) => cause.fmt(out),
        }
    }
}

impl From<io::Error> for LoadError {
    fn from(cause: io::Error) -> LoadError {
        LoadError::Io(cause)
    }
}

impl From<LoadError> for io::Error {
    fn from(error: LoadError) -> io::Error {
        match error {
            LoadError::Corrupt(cause) | LoadError::TooNew(cause) => io::Error::other(cause),
            LoadError::Io(cause) => cause,
        }
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Error {
        match error {
            LoadError::Corrupt(cause) => Error::new(cause),
            LoadError::TooNew(cause) => Error::new(cause).hint("the run is unharmed; use the release that wrote it"),
            LoadError::Io(cause) => cause.into(),
        }
    }
}
