//! A process to start in a sandbox, and what is known of it afterwards.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::attempt::Outcome;
use crate::os::Process;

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

/// A confined process that has started.
pub(crate) struct Confined {
    /// The first process of its sandbox.
    pub init: Process,
    pub main: Process,
    /// It becomes readable when the main process has ended.
    pub reports: UnixStream,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ended {
    pub outcome: Outcome,
    /// Nothing was read of the file that was its stdin.
    pub ignored_input: bool,
}
