//! What the submitter is warned of.

use super::Compiler;
use crate::catalog::chain::{Chain, Step};

const MOST_NOTES: usize = 40;

impl Compiler<'_> {
    /// Each note is given once. Past [`MOST_NOTES`], a last one counts the rest.
    pub fn note(&mut self, note: String) {
        if !self.noted.insert(note.clone()) {
            return;
        }
        if self.noted.len() <= MOST_NOTES {
            self.notes.push(note);
            return;
        }
        self.notes.truncate(MOST_NOTES);
        let rest = self.noted.len() - MOST_NOTES;
        self.notes.push(format!("warnings not shown: {rest} more; fix those above to see them"));
    }

    pub(super) fn note_warnings_of(&mut self, chain: &Chain) {
        chain.warnings.iter().for_each(|warning| self.note(warning.clone()));
        self.unknown_key_notes.extend(chain.unknown_key_warnings.iter().cloned());
    }

    /// A note at a key of a step.
    pub(super) fn warn(&mut self, step: &Step, key: &str, message: impl std::fmt::Display) {
        self.note(self.at(step, key, message).to_string());
    }
}
