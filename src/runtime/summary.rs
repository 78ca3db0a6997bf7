//! Follows an agent's events as they are written, and keeps only what they add up to.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use runner::attempt::Attempt;
use runner::{crash, durable, overflow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dialogue::{Dialogue, Received};
use super::event::{Event, Signal};
use super::lines::Lines;
use super::{Cli, Parser};
use crate::model::fact::{Activity, Launch, Start};
use crate::model::outcome::{Fault, Reason};
use crate::model::pin::Runtime;
use crate::model::task::Session;
use crate::model::text::Secrets;
use crate::model::usage::{Tokens, Usage};

const MOST_DENIALS: usize = 20;
/// How much of the stream past the log's head is kept on disk before a checkpoint stands for it.
const CHECKPOINT_EVERY: u64 = 8 << 20;

pub struct Summary {
    cli: &'static dyn Cli,
    parser: Box<dyn Parser>,
    attempt: Attempt,
    log_limit: u64,
    stdout_lines: Lines,
    session_lines: Lines,
    /// The place in stdout of the last checkpoint.
    saved_at: u64,
    sessions_dir: PathBuf,
    runtime: Runtime,
    asked_model: Option<String>,
    sum: Sum,
    pub dialogue: Option<Dialogue>,
}

/// All that a summary has taken from the stream so far.
#[derive(Deserialize)]
struct Checkpoint {
    parser: Value,
    stdout: Lines,
    session: Lines,
    sum: Sum,
    received: Option<Received>,
}

/// What the events so far add up to.
#[derive(Debug, Default, Serialize, Deserialize)]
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
        launch: &Launch,
        attempt: Attempt,
        log_limit: u64,
        sessions_dir: PathBuf,
    ) -> Option<Summary> {
        let cli = super::cli(&runtime.format)?;
        let totals = launch.start.session().map(|session| (session.tokens_so_far, session.cost_so_far));
        Some(Summary {
            cli,
            parser: cli.parser(&launch.start),
            attempt,
            log_limit,
            stdout_lines: Lines::default(),
            session_lines: Lines::default(),
            saved_at: 0,
            sessions_dir,
            runtime: runtime.clone(),
            asked_model: launch.model.clone(),
            sum: Sum { totals: totals.unwrap_or_default(), ..Sum::default() },
            dialogue: None,
        })
    }

    /// Follows the dialogue of a live attempt too, starting with all that it has been sent. `seed` names the attempt.
    pub fn join_dialogue(&mut self, seed: String) -> io::Result<()> {
        let dialogue = self.dialogue.insert(Dialogue::new(self.cli, seed));
        let Some(input) = durable::optional(File::open(self.attempt.input()))? else { return Ok(()) };
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        while input.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            dialogue.sent(&line);
            line.clear();
        }
        Ok(())
    }

    fn checkpoint_file(&self) -> PathBuf {
        self.attempt.dir().join("checkpoint.json")
    }

    /// Goes on from the last checkpoint, if there is one: the stream before it is no longer whole.
    pub fn restore(&mut self) -> io::Result<()> {
        let Some(saved) = durable::optional(durable::read_json::<Checkpoint>(&self.checkpoint_file()))? else {
            return Ok(());
        };
        self.parser = self.cli.restore(saved.parser)?;
        self.stdout_lines = saved.stdout;
        self.session_lines = saved.session;
        self.saved_at = saved.stdout.offset();
        self.sum = saved.sum;
        if let Some((dialogue, received)) = self.dialogue.as_mut().zip(saved.received) {
            dialogue.received = received;
        }
        Ok(())
    }

    /// Frees the room that the stream takes beyond its log, once that is worth a checkpoint.
    pub fn make_room(&mut self) -> io::Result<()> {
        let offset = self.stdout_lines.offset();
        if overflow::size_before(self.log_limit, offset).min(offset - self.saved_at) < CHECKPOINT_EVERY {
            return Ok(());
        }
        let checkpoint = json!({
            "parser": self.parser.save(),
            "stdout": self.stdout_lines,
            "session": self.session_lines,
            "sum": self.sum,
            "received": self.dialogue.as_ref().map(|dialogue| &dialogue.received),
        });
        crash::around("summary.checkpoint", || durable::replace_json(&self.checkpoint_file(), &checkpoint))?;
        overflow::release(&self.attempt.stdout(), offset);
        self.saved_at = offset;
        Ok(())
    }

    /// Takes in what was written since the last call.
    pub fn catch_up(&mut self, complete: bool, secrets: &Secrets) -> io::Result<()> {
        let (parser, sum, dialogue) = (&mut self.parser, &mut self.sum, &mut self.dialogue);
        let new = overflow::read(&self.attempt.stdout(), self.log_limit, self.stdout_lines.offset())?;
        self.stdout_lines.read_from(new, complete, |line, offset| {
            parser.parse(line, &mut |event| {
                if let Some(dialogue) = dialogue {
                    sum.follow(dialogue, &event, offset);
                }
                sum.add(event, secrets);
            })
        })?;
        let Some(session) = sum.activity.session.as_mut().filter(|_| self.runtime.flags) else { return Ok(()) };
        if session.file.is_none() {
            let config_dir = self.runtime.pin.config_dir.as_deref().unwrap_or(Path::new(""));
            session.file = self.cli.session_file(&session.id, config_dir, &self.sessions_dir);
        }
        if let Some(file) = session.file.clone().filter(|_| self.cli.traits().reads_session_file) {
            // The file is the CLI's own. Without it the verdict stands, with less detail.
            let visit = |line: &[u8], _| parser.parse_session(line, &mut |event| sum.add(event, secrets));
            let _ = self.session_lines.read(&file, complete, visit);
        }
        Ok(())
    }

    /// Whether its prompt is known to be in its conversation.
    pub fn has_taken_prompt(&self) -> bool {
        match &self.dialogue {
            Some(dialogue) => dialogue.has_taken_prompt(),
            None => self.sum.activity.turns > 0 || self.sum.outcome.is_some(),
        }
    }

    pub fn sum(&self) -> &Sum {
        &self.sum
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
    let visit = |line: &[u8], _| parser.parse_session(line, &mut |event| sum.add(event, &secrets));
    Lines::default().read(session_file, false, visit).ok()?;
    sum.activity.model
}

impl Sum {
    /// Passes an event on to the dialogue, and takes in what that makes of it.
    fn follow(&mut self, dialogue: &mut Dialogue, event: &Event, offset: u64) {
        match event {
            Event::Session(id) => dialogue.opened(id),
            Event::Turn => dialogue.replied(offset),
            // An interrupt of ours also ends a turn in an error, and the dialogue goes on after that.
            Event::Outcome(Some(Err(fault))) => {
                dialogue.set_failed(fault.reason == Reason::Provider || !dialogue.has_taken_prompt())
            }
            Event::Outcome(Some(Ok(_))) => dialogue.set_failed(false),
            Event::Live(signal) => {
                let (had_prompt, was_busy) = (dialogue.has_taken_prompt(), dialogue.is_busy());
                // A conversation that has been steered is worth more than a new one.
                self.activity.progressed |= dialogue.hear(signal, offset) && had_prompt;
                if dialogue.is_busy() && !was_busy {
                    self.outcome = None;
                    self.finished = false;
                }
                if let Signal::Refused(id, why) = signal
                    && dialogue.is_prompt(id)
                {
                    self.outcome = Some(Err(Fault::new(Reason::Exit, format!("its CLI refused the prompt: {why}"))));
                }
            }
            _ => {}
        }
    }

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
            Event::Model(_) | Event::Text(_) | Event::Denied(_) | Event::Live(_) => {}
        }
    }
}
