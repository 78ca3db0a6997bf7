//! The names of pools.

use super::error::{Error, Result};

/// The pool that bounds whole runs.
pub const RUNS: &str = "runs";

pub fn check_name(name: &str) -> Result<()> {
    let valid = (1..=100).contains(&name.len())
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_alphanumeric() || "-_.:@".contains(c));
    if valid {
        Ok(())
    } else {
        Err(Error::new(format!("`{name}` cannot name a pool")).hint("use letters, digits, `-`, `_`, `.`, `:` and `@`"))
    }
}

pub fn check_for_step(name: &str) -> Result<()> {
    if name == RUNS {
        Err(Error::new("the pool `runs` is for whole runs").hint("choose another name for a pool of steps"))
    } else {
        check_name(name)
    }
}
