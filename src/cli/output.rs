//! Stdout and stderr.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use serde::Serialize;

use super::args::Format;
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::ui::line::{Line, Painter};

pub struct Output {
    pub stdout: BufWriter<Stdout>,
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && can_redraw(stream)
}

pub fn can_redraw(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Output {
    pub fn new() -> Output {
        Output { stdout: BufWriter::with_capacity(1 << 16, io::stdout()) }
    }

    pub fn text(&mut self, text: impl std::fmt::Display) -> Result<()> {
        Ok(write!(self.stdout, "{text}")?)
    }

    pub fn lines(&mut self, lines: &[Line]) -> Result<()> {
        self.text(Painter { colour: wants_colour(&io::stdout()), width: None }.paint(lines))
    }

    /// Indented for a person, and on one line for a program.
    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        let text =
            if io::stdout().is_terminal() { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
        let text = text.map_err(io::Error::from)?;
        // JSON lets these controls stand unescaped, and some terminals obey them.
        let is_control = |c: char| ('\x7f'..='\u{9f}').contains(&c);
        for part in text.split_inclusive(is_control) {
            match part.chars().next_back().filter(|&last| is_control(last)) {
                Some(last) => {
                    self.text(format_args!("{}\\u{:04x}", &part[..part.len() - last.len_utf8()], last as u32))?
                }
                None => self.text(part)?,
            }
        }
        self.text("\n")
    }

    pub fn report<T: Serialize>(
        &mut self,
        format: Format,
        value: &T,
        lines: impl FnOnce(&T) -> Vec<Line>,
    ) -> Result<()> {
        if format.json { self.json(value) } else { self.lines(&lines(value)) }
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.stdout.flush()?)
    }

    /// A line on stderr. That nobody reads it is no error.
    pub fn say(&self, line: impl std::fmt::Display) {
        let _ = io::stderr().write_all(text::printable(&format!("{line}\n")).as_bytes());
    }

    pub fn say_lines(&self, lines: &[Line]) {
        let _ = io::stderr()
            .write_all(Painter { colour: wants_colour(&io::stderr()), width: None }.paint(lines).as_bytes());
    }

    pub fn warn(&self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.say(format_args!("warning: {warning}")));
    }

    pub fn error(&self, error: &Error) {
        self.say(format_args!("error: {}", text::clip(&error.message, 4000)));
        error.hint.iter().for_each(|hint| self.say(format_args!("hint: {}", text::clip(&hint.to_string(), 2000))));
    }
}
