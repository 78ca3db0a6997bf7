//! Confining a process: the policy, and the program that enforces it.

pub(crate) mod command;
pub(crate) mod error;
mod paths;
pub(crate) mod policy;

pub use self::command::Command;
pub use self::error::{HOW_TO_INSTALL, SetupError};
pub use self::paths::{enter, is_within, real};
pub use self::policy::{Access, PROGRAM, Place, SandboxPolicy};
pub use crate::os::sandbox::{check_support, run, run_init};
pub use crate::role::INIT_SUBCOMMAND;
