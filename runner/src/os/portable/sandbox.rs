//! There is no sandbox on this side. A step that needs one is refused, and never runs unconfined.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::attempt::Outcome;
use crate::environ::Environ;
use crate::sandbox::command::{Command, Confined, Ended};
use crate::sandbox::error::refusal;
use crate::sandbox::policy::SandboxPolicy;
use crate::spawn::Stdio;

fn unsupported() -> io::Error {
    refusal(
        "it is built on Linux's namespaces, and the build for macOS has nothing in their place",
        "run cohort on Linux, in a virtual machine for example, or do without the sandbox",
    )
}

/// Whether this build has a sandbox at all.
pub fn check_support() -> io::Result<()> {
    Err(unsupported())
}

pub fn start(_: &SandboxPolicy, _: Command, _: Stdio, _: &Environ) -> io::Result<Confined> {
    Err(unsupported())
}

pub fn run(_: &SandboxPolicy, _: Command, _: Stdio, _: Option<Duration>) -> io::Result<Option<Outcome>> {
    Err(unsupported())
}

pub fn ending(_reports: &UnixStream) -> Option<Ended> {
    None
}

pub fn run_init() -> io::Result<()> {
    Err(unsupported())
}
