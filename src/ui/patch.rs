//! A diff for a reader, line by line.

use super::line::Tone;

/// Tells a file's header from its hunks, in which a removed line may look like one.
#[derive(Default)]
pub struct Reader {
    in_hunk: bool,
}

impl Reader {
    /// Git's own colours.
    pub fn tone(&mut self, line: &str) -> Tone {
        self.in_hunk = line.starts_with("@@") || self.in_hunk && !line.starts_with(['d', '#']);
        match line.chars().next() {
            _ if !self.in_hunk => Tone::Strong,
            Some('@') => Tone::Busy,
            Some('+') => Tone::Good,
            Some('-') => Tone::Bad,
            Some(_) | None => Tone::Plain,
        }
    }
}
