//! Why a sandbox could not be set up.

use std::io;

pub const HOW_TO_INSTALL: &str = "install the package `bubblewrap`, with apt, dnf, pacman or zypper";

/// Why the sandbox could not be set up, and what to do about it. It travels inside an [`io::Error`].
#[derive(Debug)]
pub struct SetupError {
    pub message: String,
    pub fix: String,
}

impl std::fmt::Display for SetupError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}; {}", self.message, self.fix)
    }
}

impl std::error::Error for SetupError {}

pub(crate) fn refusal(cause: &str, fix: &str) -> io::Error {
    io::Error::other(SetupError { message: format!("the sandbox could not be set up: {cause}"), fix: fix.into() })
}
