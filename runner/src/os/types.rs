//! What both sides of [`os`](super) give back.

use serde::{Deserialize, Serialize};

/// The system that this build is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux,
    /// Linux with the code that macOS gets. This build exists to test that code.
    PortableLinux,
    MacOs,
}

/// One process, told apart from any later one that gets its pid during the same boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// When it started, in a unit of the system's own. It is only ever compared.
    #[serde(rename = "startTicks")]
    pub start_time: u64,
}

/// A row of the process table.
pub(crate) struct Stat {
    pub process: Process,
    pub parent: i32,
    /// The pid of the process that began its session, or 0 if that is unknown.
    pub session: i32,
    /// A zombie with no thread left.
    pub dead: bool,
    /// Its environment has the entry that the table was asked about.
    pub is_marked: bool,
}
