//! A run's changes, as the dashboard shows them.

use std::io::{BufRead, BufReader, Read};

use crate::model::error::Result;
use crate::model::id::RunId;
use crate::ops::Context;
use crate::ops::deliver::changes;
use crate::ui::line::{Line, Tone};
use crate::ui::patch;

const MOST_BYTES: u64 = 4 << 20;

pub struct Diff {
    pub run: RunId,
    pub lines: Vec<Line>,
    /// The first line in view.
    pub top: usize,
}

impl Diff {
    pub fn read(context: &Context, run: RunId) -> Result<Diff> {
        let (changes, mut lines, mut room) =
            (changes::live(context, &context.home.run(&run), &[])?, Vec::new(), MOST_BYTES);
        for unit in &changes.units {
            let (mut text, mut reader) =
                (BufReader::new(changes.diff(context, unit)?).take(room), patch::Reader::default());
            for line in (&mut text).split(b'\n') {
                let line = String::from_utf8_lossy(&line?).replace('\x1b', "␛");
                lines.push(reader.tone(&line).line(line));
            }
            room = text.limit();
        }
        if room == 0 {
            lines.push(Tone::Caution.line(format!("… `cohort diff {run}` has the rest")));
        } else if lines.is_empty() {
            lines.push(Tone::Faint.line("It has changed nothing."));
        }
        Ok(Diff { run, lines, top: 0 })
    }

    pub fn travel(&mut self, by: isize) {
        self.top = self.top.saturating_add_signed(by).min(self.lines.len() - 1);
    }
}
