//! Refuses a check or a set-up whose failure could go unnoticed.

use super::Compiler;
use crate::catalog::chain::Step;
use crate::model::error::{Error, Result};
use crate::shell::{self, Purpose};

impl Compiler<'_> {
    pub(super) fn require_sound_check(&self, step: &Step, key: &str, line: &str) -> Result<()> {
        require_sound(&format!("`{key}`"), line, Purpose::Check).map_err(|error| self.place(step, key, error))
    }
}

/// `name` is what the error calls the line.
pub fn require_sound(name: &str, line: &str, purpose: Purpose) -> Result<()> {
    let refusal = |error: Error| error.within(format!("{name} cannot be used"));
    shell::strict(line, purpose).map(drop).map_err(refusal)
}
