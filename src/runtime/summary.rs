//! Follows an agent's events as they are written, and keeps only what they add up to.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use runner::durable::optional;

use super::event::Event;
use super::{Cli, Parser};
use crate::model::fact::{Activity, Start};
use crate::model::outcome::Fault;
use crate::model::pin::Runtime;
use crate::model::task::Session;
use crate::model::text::Secrets;
use crate::model::usage::{Tokens, Usage};

/// A longer line is passed over. It leaves room for an answer as large as the default prompt limit.
const LONGEST_LINE: u64 = 10 << 20;
const MOST_DENIALS: usize = 20;

/// Reads a growing file a whole line at a time. Between calls it holds only its place.
#[derive(Debug, Default)]
pub struct Lines {
    offset: u64,
    /// The place is inside a line that is too long.
    skipping: bool,
}

impl Lines {
    /// Starts at the first whole line after `offset`.
    pub fn after(offset: u64) -> Lines {
        Lines { offset, skipping: offset > 0 }
    }

    /// Visits each new line. Once the file is `complete`, its last line needs no line feed.
    pub fn read(&mut self, path: &Path, complete: bool, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let Some(mut file) = optional(File::open(path))? else { return Ok(()) };
        // Only what is there now, so that a fast writer cannot keep the reader here.
        let new = file.metadata()?.len().saturating_sub(self.offset);
        file.seek(SeekFrom::Start(self.offset))?;
        let mut reader = BufReader::with_capacity(new.min(1 << 16) as usize, file.take(new));
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
            let ended = line.ends_with(b"\n") || complete && length < LONGEST_LINE;
            if length == 0 || !ended && length < LONGEST_LINE {
                return Ok(());
            }
            self.offset += length;
            if !std::mem::replace(&mut self.skipping, !ended) && ended {
                visit(&line);
            }
        }
    }
}

pub struct Summary {
    cli: &'static dyn Cli,
    parser: Box<dyn Parser>,
    stdout: (PathBuf, Lines),
    session_lines: Lines,
    sessions_dir: PathBuf,
    runtime: Runtime,
    asked_model: Option<String>,
    sum: Sum,
}

/// What the events so far add up to.
#[derive(Debug, Default)]
pub struct Sum {
    pub outcome: Option<Result<String, Fault>>,
    /// The closing event has come.
    pub finished: bool,
    /// The failure that the CLI is waiting out by itself.
    pub retrying: Option<Fault>,
    /// Its last word was text and not a tool call, so it may be about to finish.
    pub may_be_done: bool,
    activity: Activity,
    tokens: Tokens,
    reported_cost: Option<f64>,
    totals: (Tokens, f64),
}

impl Summary {
    /// `None` for a runtime that prints plain text.
    pub fn new(
        runtime: &Runtime,
        start: &Start,
        model: Option<&str>,
        stdout: PathBuf,
        sessions_dir: PathBuf,
    ) -> Option<Summary> {
        let cli = super::cli(&runtime.format)?;
        let totals = start.session().map(|session| (session.tokens_so_far, session.cost_so_far)).unwrap_or_default();
        Some(Summary {
            cli,
            parser: cli.parser(start),
            stdout: (stdout, Lines::default()),
            session_lines: Lines::default(),
            sessions_dir,
            runtime: runtime.clone(),
            asked_model: model.map(str::to_owned),
            sum: Sum { totals, ..Sum::default() },
        })
    }

    /// Takes in what was written since the last call.
    pub fn catch_up(&mut self, complete: bool, secrets: &Secrets) -> io::Result<()> {
        let (parser, sum) = (&mut self.parser, &mut self.sum);
        self.stdout
            .1
            .read(&self.stdout.0, complete, |line| parser.parse(line, &mut |event| sum.add(event, secrets)))?;
        let Some(session) = sum.activity.session.as_mut().filter(|_| self.runtime.flags) else { return Ok(()) };
        if session.file.is_none() {
            let config_dir = self.runtime.pin.config_dir.as_deref().unwrap_or(Path::new(""));
            session.file = self.cli.session_file(&session.id, config_dir, &self.sessions_dir);
        }
        if let Some(file) = session.file.clone().filter(|_| self.cli.traits().reads_session_file) {
            // The file is the CLI's own. Without it the verdict stands, with less detail.
            let _ = self
                .session_lines
                .read(&file, complete, |line| parser.parse_session(line, &mut |event| sum.add(event, secrets)));
        }
        Ok(())
    }

    pub fn sum(&self) -> &Sum {
        &self.sum
    }

    pub fn take_outcome(&mut self) -> Option<Result<String, Fault>> {
        self.sum.outcome.take()
    }

    /// A price in the settings comes before the CLI's own figure, which can be a guess.
    pub fn activity(&self) -> Activity {
        let Sum { activity, tokens, reported_cost, totals, .. } = &self.sum;
        let named = [&activity.model, &self.asked_model]
            .into_iter()
            .flatten()
            .find(|model| self.runtime.prices.contains_key(*model));
        let priced = self.runtime.price(named.map(String::as_str)).map(|price| price.of(*tokens));

        Activity {
            usage: Usage::new(*tokens, priced.or(*reported_cost).or((tokens.total == 0).then_some(0.0))),
            session: activity.session.clone().map(|session| Session {
                tokens_so_far: totals.0,
                cost_so_far: totals.1,
                ..session
            }),
            // Without its flags, a conversation cannot be continued.
            progressed: (activity.progressed || self.parser.has_called_tool()) && self.runtime.flags,
            ..activity.clone()
        }
    }
}

/// The model that a conversation last used, where its file says and the CLI might not keep to it.
pub fn last_model(cli: &dyn Cli, session_file: &Path) -> Option<String> {
    let (mut parser, mut sum, secrets) = (cli.parser(&Start::Fresh), Sum::default(), Secrets::default());
    let visit = |line: &[u8]| parser.parse_session(line, &mut |event| sum.add(event, &secrets));
    Lines::default().read(session_file, false, visit).ok()?;
    sum.activity.model
}

impl Sum {
    fn add(&mut self, event: Event, secrets: &Secrets) {
        let activity = &mut self.activity;
        self.may_be_done = match &event {
            Event::Text(text) => !text.trim().is_empty(),
            Event::ToolStart { .. } | Event::ToolEnd { .. } => false,
            _ => self.may_be_done,
        };
        match event {
            Event::Session(id) => {
                // The id goes into paths and argument lists.
                let plain = id.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
                if plain && id.len() <= 128 && activity.session.as_ref().is_none_or(|session| session.id != id) {
                    activity.session = Some(Session { id, ..Session::default() });
                }
            }
            Event::Model(model) if !model.is_empty() => activity.model = Some(secrets.gist(&model, 200)),
            Event::Turn => (activity.turns, self.retrying) = (activity.turns.saturating_add(1), None),
            Event::Text(text) if !text.trim().is_empty() => {
                // A command that outlives Codex's patience has no end event.
                activity.current_tool = None;
                activity.last_output =
                    text.lines().rfind(|line| !line.trim().is_empty()).map(|line| secrets.gist(line, 200));
            }
            Event::ToolStart { name, .. } => {
                (activity.current_tool, activity.progressed) = (Some(secrets.gist(&name, 80)), true)
            }
            Event::ToolEnd { .. } => activity.current_tool = None,
            Event::Denied(tool) if activity.denials.len() < MOST_DENIALS => {
                activity.denials.push(secrets.gist(&tool, 80))
            }
            Event::ForgetDenials => activity.denials.clear(),
            Event::Usage { tokens, cost } => (self.tokens, self.reported_cost) = (tokens, cost),
            Event::Totals { tokens, cost } => self.totals = (tokens, cost),
            Event::Retry(fault) => self.retrying = Some(fault),
            Event::Outcome(outcome) => {
                activity.progressed |= matches!(outcome, Some(Ok(_)));
                (self.outcome, self.finished) = (outcome, false);
            }
            Event::Finished => (self.finished, self.retrying) = (true, None),
            Event::Model(_) | Event::Text(_) | Event::Denied(_) => {}
        }
    }
}
