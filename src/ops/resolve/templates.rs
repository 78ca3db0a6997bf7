//! Checks what templates name, and that no shell string is taken for one.

use super::Resolver;
use crate::catalog::chain::Step;
use crate::model::error::{Result, suggest};
use crate::model::template::{self, Piece, Scope};

/// Marks an output that a later step of the loop gives.
pub const LATER: char = '>';

impl Resolver<'_> {
    pub(super) fn check_template(&self, step: &Step, key: &str, template: &str, scope: Scope) -> Result<()> {
        template::split(template, scope).into_iter().try_for_each(|piece| match piece {
            Piece::Output(name) => self.require_output(step, key, name, true),
            Piece::Text(_) | Piece::Task | Piece::Previous | Piece::ChainDir | Piece::Until | Piece::Item(_) => Ok(()),
        })
    }

    pub(super) fn require_output(&self, step: &Step, key: &str, name: &str, or_later: bool) -> Result<()> {
        if self.outputs.iter().any(|known| known == name || or_later && known.strip_prefix(LATER) == Some(name)) {
            return Ok(());
        }
        let hint = if self.outputs.is_empty() {
            "name an earlier step's output with `as`".into()
        } else {
            suggest(name, self.outputs.iter().map(|known| known.trim_start_matches(LATER)))
        };
        Err(self.at(step, key, format!("no earlier step has an output called `{name}`")).hint(hint))
    }

    /// An agent's words never become shell code. `${name}` is the shell's own syntax, and stays.
    pub(super) fn refuse_placeholders(&self, step: &Step, key: &str, script: &str, scope: Scope) -> Result<()> {
        let pieces = template::split(script, scope);
        let mut before = pieces.iter().step_by(2).take(pieces.len() / 2);
        let Some(Piece::Text(text)) = before.find(|piece| matches!(piece, Piece::Text(text) if !text.ends_with('$')))
        else {
            return Ok(());
        };
        let rest = &script[text.as_ptr() as usize - script.as_ptr() as usize + text.len()..];
        let placeholder = rest.split_inclusive('}').next().unwrap_or(rest);
        let error = self.at(step, key, format!("`{key}` is not a template, so {placeholder} would not be replaced"));
        Err(error.hint(format!(
            "read it from stdin, pass it in `env`, or use the list form, as in run: [echo, \"{placeholder}\"]"
        )))
    }
}
