//! Checks what templates name, and that no shell string is taken for one.

use super::Compiler;
use super::placeholders::{self, Names};
use super::steps::Place;
use crate::catalog::chain::Step;
use crate::model::error::{Result, suggest};
use crate::model::template::{self, Piece, Scope};

impl Compiler<'_> {
    pub(super) fn check_template(&mut self, step: &Step, key: &str, template: &str, place: Place) -> Result<()> {
        for piece in template::split(template, place.scope) {
            match piece {
                Piece::Output(name) => self.require_output(step, key, name, true)?,
                Piece::Task => self.reads_task = true,
                Piece::Previous => self.reads_task |= place.first,
                Piece::Text(_) | Piece::ChainDir | Piece::Until | Piece::Item(_) => {}
            }
        }
        let names = Names { outputs: &self.outputs, items: &self.items };
        for (written, advice) in placeholders::near_misses(template, place.scope, &names) {
            self.warn(
                step,
                key,
                format!("{written} in `{key}` is not a placeholder here, and stays as it is; {advice}"),
            );
        }
        Ok(())
    }

    pub(super) fn require_output(&self, step: &Step, key: &str, name: &str, or_later: bool) -> Result<()> {
        let is_in = |outputs: &[String]| outputs.iter().any(|known| known == name);
        if is_in(&self.outputs) || or_later && is_in(&self.later_outputs) {
            return Ok(());
        }
        let hint = if self.outputs.is_empty() && self.later_outputs.is_empty() {
            "name an earlier step's output with `as`".into()
        } else {
            suggest(name, self.outputs.iter().chain(&self.later_outputs).map(String::as_str))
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
