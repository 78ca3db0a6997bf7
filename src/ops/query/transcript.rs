//! A stretch of one job's log, read without the run's facts and without the rest of the log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use runner::durable::optional;
use serde::Deserialize;

use crate::model::id::{JobId, Part};
use crate::model::status::StepStatus;
use crate::model::text;
use crate::runtime::event::Event;
use crate::runtime::lines::Lines;
use crate::runtime::{self, Brief, Cli};
use crate::store::RunDir;

/// How many bytes a stretch has: of text, and of an agent's events, which are far longer than what they say.
const TEXT: u64 = 64 << 10;
const EVENTS: u64 = 1 << 20;
/// Characters of one tool's call or output.
const TOOL_TEXT: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Stdout, as a conversation if it is an agent's.
    Transcript,
    Stdout,
    Stderr,
}

pub enum Entry {
    Printed(String),
    Said(String),
    /// It has no output while it runs.
    Tool {
        name: String,
        detail: String,
        output: Option<String>,
    },
    Trouble(String),
}

#[derive(Default)]
pub struct Stretch {
    /// Each with a name that it keeps as the log grows.
    pub entries: Vec<(String, Entry)>,
    /// The id of each tool call that has not returned, and its place among the entries.
    open: Vec<(String, usize)>,
    pub start: u64,
    pub end: u64,
    /// Of the whole log.
    pub size: u64,
}

/// The stretch that ends at byte `to`, or else the last.
pub fn read(run: &RunDir, step: &StepStatus, job: &JobId, stream: Stream, to: Option<u64>) -> io::Result<Stretch> {
    let attempt = run.attempt(job);
    let path = if stream == Stream::Stderr { attempt.stderr() } else { attempt.stdout() };
    let Some(mut file) = optional(File::open(path))? else { return Ok(Stretch::default()) };
    let agent = agent_of(run, step, job).filter(|_| stream == Stream::Transcript);
    let size = file.metadata()?.len();
    let end = to.map_or(size, |to| to.min(size));
    let start = end.saturating_sub(if agent.is_some() { EVENTS } else { TEXT });
    file.seek(SeekFrom::Start(start))?;
    let (mut source, mut stretch) = (file.take(end - start), Stretch { start, end, size, ..Stretch::default() });
    let Some(Agent { cli, auth_method }) = agent else {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        let partial = bytes.iter().position(|&byte| byte == b'\n').filter(|&at| start > 0 && at + 1 < bytes.len());
        let whole = &bytes[partial.map_or(0, |at| at + 1)..];
        stretch.start = end - whole.len() as u64;
        stretch.entries.extend(
            (!whole.is_empty()).then(|| ("text".into(), Entry::Printed(String::from_utf8_lossy(whole).into()))),
        );
        return Ok(stretch);
    };
    let (mut parser, mut first) = (cli.parser(&Brief { is_midway: start > 0, auth_method, ..Brief::default() }), None);
    Lines::after(start).read_from(source, false, |line, after| {
        first.get_or_insert(after - line.len() as u64);
        let mut number = 0;
        parser.parse(line, &mut |event| {
            number += 1;
            stretch.take_in(format!("{after}-{number}"), event);
        });
    })?;
    Ok(Stretch { start: first.unwrap_or(start), ..stretch })
}

/// What it takes to read an agent's events.
struct Agent {
    cli: &'static dyn Cli,
    auth_method: Option<String>,
}

fn agent_of(run: &RunDir, step: &StepStatus, job: &JobId) -> Option<Agent> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Runtime {
        format: String,
        auth_method: Option<String>,
    }
    #[derive(Deserialize)]
    struct Plan {
        runtimes: BTreeMap<String, Runtime>,
    }
    let own =
        step.history.iter().find(|attempt| attempt.attempt == job.number).and_then(|attempt| attempt.runtime.as_ref());
    let name = own.or(step.runtime.as_ref()).filter(|_| job.part == Part::Work)?;
    // One that a resume has brought in is not in the plan.
    let runtime = run.skim_plan::<Plan>()?.runtimes.remove(name);
    let cli = runtime::cli(runtime.as_ref().map_or(name, |runtime| &runtime.format))?;
    Some(Agent { cli, auth_method: runtime.and_then(|runtime| runtime.auth_method) })
}

impl Stretch {
    fn take_in(&mut self, name: String, event: Event) {
        let entry = match event {
            Event::Text(said) if !said.trim().is_empty() => Entry::Said(text::trim_lines(&said).into()),
            Event::ToolStart { id, name, detail, .. } => {
                self.open.push((id, self.entries.len()));
                Entry::Tool { name, detail: text::clip(&detail, TOOL_TEXT), output: None }
            }
            Event::ToolEnd { id, output, .. } => {
                let output = Some(text::clip(&output, TOOL_TEXT));
                let call = self.open.iter().position(|(open, _)| *open == id).map(|place| self.open.remove(place).1);
                match call.map(|index| &mut self.entries[index].1) {
                    Some(Entry::Tool { output: open, .. }) => return *open = output,
                    Some(_) | None => Entry::Tool { name: "output".into(), detail: String::new(), output },
                }
            }
            Event::Denied(tool) => Entry::Trouble(format!("{tool} was denied")),
            Event::Retry(fault) => Entry::Trouble(format!("retrying: {}", fault.error)),
            Event::Outcome(Some(Err(fault))) => Entry::Trouble(fault.error),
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
            | Event::Finished => return,
        };
        self.entries.push((name, entry));
    }
}

/// The start of an agent's final answer, and whether there is more.
pub fn answer(run: &RunDir, job: &JobId) -> io::Result<Option<(String, bool)>> {
    let Some(file) = optional(File::open(run.answer_file(job)))? else { return Ok(None) };
    let mut bytes = Vec::new();
    (&file).take(TEXT).read_to_end(&mut bytes)?;
    Ok(Some((String::from_utf8_lossy(&bytes).into(), file.metadata()?.len() > TEXT)))
}

/// The same of a run's final output, once it has ended.
pub fn final_output(run: &RunDir) -> Option<(String, bool)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Result {
        output: String,
        #[serde(default)]
        output_truncated: bool,
    }
    run.skim_result()
        .map(|result: Result| (result.output, result.output_truncated))
        .filter(|(text, _)| !text.trim().is_empty())
}
