//! An agent's events as the lines of a transcript.

use crate::model::text::Secrets;
use crate::runtime::event::Event;

/// How many lines of a tool's output a transcript shows.
const TOOL_LINES: usize = 8;

#[derive(Default)]
pub struct Narrator {
    /// The id of each tool call that has not returned, and how it was shown.
    open: Vec<(String, String)>,
    /// The last line is that of the last of those.
    ends_with_call: bool,
}

impl Narrator {
    pub fn narrate(&mut self, event: Event, secrets: &Secrets) -> Option<String> {
        let is_call = matches!(event, Event::ToolStart { .. });
        let lines = match event {
            Event::Text(said) if !said.trim().is_empty() => format!("{}\n", said.trim_end()),
            Event::ToolStart { id, name, detail, .. } => {
                let call = format!("{name} {}\n", secrets.gist(&detail, 300));
                self.open.push((id, call.clone()));
                format!("→ {call}")
            }
            Event::ToolEnd { id, output, .. } => self.heading_of(&id) + &quoted(&output, secrets),
            Event::Denied(tool) => format!("! {tool} was denied\n"),
            Event::Retry(fault) => format!("! retrying: {}\n", fault.error),
            Event::Outcome(Some(Err(fault))) => format!("! {}\n", fault.error),
            Event::Text(_)
            | Event::Session(_)
            | Event::Model(_)
            | Event::Turn
            | Event::Speaking
            | Event::ExitExcused
            | Event::Malformed
            | Event::ForgetDenials
            | Event::Usage { .. }
            | Event::Totals { .. }
            | Event::Outcome(_)
            | Event::Live(_)
            | Event::Finished => return None,
        };
        self.ends_with_call = is_call;
        Some(lines)
    }

    /// Calls that are made together end in any order, so an output names its call unless it comes right below that.
    fn heading_of(&mut self, id: &str) -> String {
        let Some(place) = self.open.iter().position(|(open, _)| open == id) else { return String::new() };
        let (_, call) = self.open.remove(place);
        if self.ends_with_call && place == self.open.len() { String::new() } else { format!("← {call}") }
    }
}

fn quoted(output: &str, secrets: &Secrets) -> String {
    let hidden = output.lines().count().saturating_sub(TOOL_LINES);
    let shown = output.lines().take(TOOL_LINES).map(|line| secrets.clip(line, 300));
    shown.chain((hidden > 0).then(|| format!("… {hidden} more lines"))).map(|line| format!("  │ {line}\n")).collect()
}
