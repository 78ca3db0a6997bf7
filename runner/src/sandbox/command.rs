//! A process to start in a sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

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
