//! Lines of coloured text. Every cell is made printable as it is created, so no screen can pass
//! an escape sequence from a label or an output on to the terminal.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::outcome::{State, StepState};
use crate::model::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Bad,
    Busy,
    Caution,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    text: String,
    pub tone: Tone,
}

pub type Line = Vec<Cell>;

impl Tone {
    pub fn cell(self, text: impl ToString) -> Cell {
        Cell { text: text::printable(&text.to_string()).replace('\n', " ").replace('\t', "    "), tone: self }
    }

    pub fn line(self, text: impl ToString) -> Line {
        vec![self.cell(text)]
    }

    pub fn of_run(state: State) -> Tone {
        match state {
            State::Complete => Tone::Good,
            State::Failed => Tone::Bad,
            State::Running => Tone::Busy,
            State::Paused | State::Cancelled => Tone::Caution,
            State::Queued => Tone::Faint,
        }
    }

    /// The tone and the mark of a step.
    pub fn of_step(state: StepState) -> (Tone, char) {
        match state {
            StepState::Complete => (Tone::Good, '✓'),
            StepState::Failed => (Tone::Bad, '✗'),
            StepState::Running => (Tone::Busy, '●'),
            StepState::Paused => (Tone::Caution, '‖'),
            StepState::Cancelled => (Tone::Caution, '■'),
            StepState::Queued => (Tone::Caution, '◌'),
            StepState::Pending => (Tone::Faint, '○'),
            StepState::Skipped => (Tone::Faint, '-'),
        }
    }

    /// `text` must be printable.
    pub fn paint(self, text: &str) -> String {
        if self == Tone::Plain { text.to_owned() } else { format!("\x1b[{}m{text}\x1b[0m", self.code()) }
    }

    fn code(self) -> &'static str {
        match self {
            Tone::Plain => "0",
            Tone::Strong => "1",
            Tone::Faint => "2",
            Tone::Good => "32",
            Tone::Bad => "31",
            Tone::Busy => "36",
            Tone::Caution => "33",
        }
    }
}

#[cfg(feature = "top")]
impl Cell {
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// Lines cells up in columns, and leaves out a column that is empty throughout. A row's last cell
/// may run on.
pub fn table(mut rows: Vec<Line>) -> Vec<Line> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &mut rows {
        row.truncate(row.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1));
        let padded = row.len().saturating_sub(1);
        widths.iter_mut().zip(&row[..padded]).for_each(|(width, cell)| *width = cell.text.width().max(*width));
    }
    for row in &mut rows {
        let padded = row.len().saturating_sub(1);
        for (cell, &width) in row[..padded].iter_mut().zip(&widths).filter(|(_, width)| **width > 0) {
            cell.text += &" ".repeat(width + 2 - cell.text.width());
        }
    }
    rows
}

/// How lines are turned into text for one stream.
#[derive(Clone, Copy, Debug)]
pub struct Painter {
    pub colour: bool,
    /// Lines are cut to this many columns.
    pub width: Option<usize>,
}

impl Painter {
    pub fn paint(&self, lines: &[Line]) -> String {
        let mut out = String::new();
        for line in lines {
            let whole: usize = line.iter().map(|cell| cell.text.width()).sum();
            let cut_to = self.width.filter(|&width| whole > width);
            let mut room = cut_to.map_or(usize::MAX, |width| width.saturating_sub(1));
            for cell in line {
                let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).inspect(|&left| room = left).is_some();
                let text: String = cell.text.chars().take_while(fits).collect();
                out += &if self.colour { cell.tone.paint(&text) } else { text };
            }
            if cut_to.is_some() {
                out.push('…');
            }
            out.push('\n');
        }
        out
    }
}
