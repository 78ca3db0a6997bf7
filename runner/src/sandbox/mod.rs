//! Confining a process: the policy, and the program that enforces it.

pub(crate) mod command;
mod paths;
pub(crate) mod policy;

pub use self::command::Command;
pub use self::paths::{enter, real};
pub use self::policy::{Access, Place, SandboxPolicy};
pub use crate::linux::bubblewrap::{PROGRAM, run};
