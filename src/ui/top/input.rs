//! The line at the foot of the dashboard on which a message, an answer or a rejection is typed.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::error::Result;
use crate::model::id::{RunId, StepId};
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::control::talk;
use crate::ops::query::status;
use crate::ops::submit::continuation;
use crate::store::RunDir;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Steer,
    Interrupt,
    Answer,
    Reject,
    Continue,
}

pub enum Typed {
    More,
    Done,
    Dropped,
}

pub struct Draft {
    pub run: RunId,
    purpose: Purpose,
    step: Option<StepId>,
    text: String,
}

impl Draft {
    pub fn new(purpose: Purpose, run: RunId, step: Option<StepId>) -> Draft {
        Draft { run, purpose, step, text: String::new() }
    }

    pub fn press(&mut self, key: KeyEvent) -> Typed {
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) => return Typed::Done,
            (KeyCode::Esc, _) | (KeyCode::Char('c'), true) => return Typed::Dropped,
            (KeyCode::Backspace, _) => _ = self.text.pop(),
            (KeyCode::Char('u'), true) => self.text.clear(),
            (KeyCode::Char(typed), false) => self.text.push(typed),
            _ => {}
        }
        Typed::More
    }

    pub fn paste(&mut self, text: &str) {
        self.text += &text.replace("\r\n", "\n").replace('\r', "\n");
    }

    /// What it is for, and as much of the text's end as fits in `width`.
    pub fn line(&self, width: usize) -> String {
        let verb = match self.purpose {
            Purpose::Steer => "Steer",
            Purpose::Interrupt => "Interrupt",
            Purpose::Answer => "Answer",
            Purpose::Reject => "Reject",
            Purpose::Continue => "Continue",
        };
        let step = self.step.as_ref().map(|step| format!(" step {step}")).unwrap_or_default();
        let lead = format!("{verb} {}{step} (enter, or esc): ", self.run);
        let mut room = width.saturating_sub(lead.width() + 1);
        let fits = |c: &char| room.checked_sub(c.width().unwrap_or(1)).map(|left| room = left).is_some();
        let end: Vec<char> =
            self.text.chars().rev().map(|c| if c == '\n' { '↵' } else { c }).take_while(fits).collect();
        format!("{lead}{}▏", end.iter().rev().collect::<String>())
    }

    pub fn send(self, context: &Context, run: &RunDir) -> Result<Status> {
        let step = self.step.map(|step| step.to_string());
        match self.purpose {
            Purpose::Steer | Purpose::Interrupt => {
                talk::steer(context, run, step.as_deref(), self.text, self.purpose == Purpose::Interrupt)?;
                Ok(status::observed(run))
            }
            Purpose::Continue => {
                Ok(status::observed(&continuation::continue_run(context, run, self.text, &Default::default())?.run))
            }
            Purpose::Answer => talk::answer(context, run, step.as_deref(), self.text),
            Purpose::Reject => talk::reject(context, run, None, Some(self.text).filter(|text| !text.trim().is_empty())),
        }
    }
}
