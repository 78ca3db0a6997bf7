//! Follows an agent's events as they are written, and keeps only what they add up to.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use runner::attempt::Attempt;
use runner::environ::Environ;
use runner::{crash, durable, overflow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::acp::Acp;
use super::dialogue::{Dialogue, Received};
use super::event::{Event, Signal};
use super::gemini_usage::GeminiUsage;
use super::lines::Lines;
use super::repeats::Repeats;
use super::{Brief, Cli, Parser, faults};
use crate::model::fact::Activity;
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
    sub_agents: BTreeMap<String, (PathBuf, Lines)>,
    /// The place in stdout of the last checkpoint.
    saved_at: u64,
    sessions_dir: PathBuf,
    runtime: Runtime,
    asked_model: Option<String>,
    cwd: PathBuf,
    sum: Sum,
    gemini: GeminiUsage,
    pub dialogue: Option<Dialogue>,
}

/// All that a summary has taken from the stream so far.
#[derive(Deserialize)]
struct Checkpoint {
    parser: Value,
    stdout: Lines,
    session: Lines,
    sub_agents: BTreeMap<String, (PathBuf, Lines)>,
    sum: Sum,
    received: Option<Received>,
}

/// What the events so far add up to.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sum {
    pub outcome: Option<Result<String, Fault>>,
    /// The closing event has come.
    pub finished: bool,
    /// Where in the stream that was, unless it still had background commands to wait for.
    pub finished_at: Option<u64>,
    /// An event that its answer may rest on was too long to read.
    pub has_lost_event: bool,
    pub repeats: Repeats,
    pub is_exit_excused: bool,
    /// The failure that the CLI is waiting out by itself.
    pub retrying: Option<Fault>,
    /// Its last word was text and not a tool call, so it may be about to finish.
    pub may_be_done: bool,
    activity: Activity,
    tokens: Tokens,
    reported_cost: Option<f64>,
    totals: (Tokens, f64),
    reading: Reading,
    #[serde(default)]
    reports: Reports,
}

/// How far the reports of usage have come.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Reports {
    /// The highest cost so far, which stands while a later reply has none.
    cost: f64,
    /// How many replies there had been when the cost last rose, and when the tokens did.
    turns_at_cost: u32,
    turns_at_tokens: u32,
    /// What the agent's own record shows, which its events may lag behind.
    recorded: Tokens,
}

/// How well the stream is understood.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Reading {
    lines: u64,
    has_had_event: bool,
    /// The first line, the first that is no JSON object, and the first malformed event, each with its number.
    first: Option<(u64, String)>,
    noise: Option<(u64, String)>,
    malformed: Option<(u64, String)>,
}

impl Reading {
    fn note(&mut self, line: &[u8], has_event: bool, is_malformed: bool, secrets: &Secrets) {
        self.lines += 1;
        self.has_had_event |= has_event;
        let text = line.trim_ascii();
        // A last line with no end was cut off, which is another fault.
        if text.is_empty() || !line.ends_with(b"\n") && text.starts_with(b"{") {
            return;
        }
        let quote = || (self.lines, secrets.gist(&String::from_utf8_lossy(text), 300));
        self.first.get_or_insert_with(quote);
        if is_malformed {
            self.malformed.get_or_insert_with(quote);
        } else if !(text.starts_with(b"{") && text.ends_with(b"}")) {
            self.noise.get_or_insert_with(quote);
        }
    }
}

impl Summary {
    /// `None` for a runtime that prints plain text.
    pub fn new(
        runtime: &Runtime,
        brief: Brief,
        attempt: Attempt,
        log_limit: u64,
        sessions_dir: PathBuf,
    ) -> Option<Summary> {
        let cli = super::cli(&runtime.format)?;
        let totals = brief.start.session().map(|session| (session.tokens_so_far, session.cost_so_far));
        Some(Summary {
            cli,
            parser: cli.parser(&Brief {
                model: brief.model.clone().filter(|_| !runtime.takes_model()),
                auth_method: runtime.auth_method.clone(),
                ..brief.clone()
            }),
            attempt,
            log_limit,
            stdout_lines: Lines::default(),
            session_lines: Lines::default(),
            sub_agents: BTreeMap::new(),
            saved_at: 0,
            sessions_dir,
            runtime: runtime.clone(),
            asked_model: brief.model,
            cwd: brief.cwd,
            sum: Sum { totals: totals.unwrap_or_default(), ..Sum::default() },
            gemini: GeminiUsage::default(),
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
        self.sub_agents = saved.sub_agents;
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
            "sub_agents": self.sub_agents,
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
        let too_long = self.stdout_lines.read_from(new, complete, |line, offset| {
            let (mut has_event, mut is_malformed) = (false, false);
            parser.parse(line, &mut |event| {
                has_event = true;
                is_malformed |= event == Event::Malformed;
                if event == Event::Finished {
                    let is_waiting = dialogue.as_ref().is_some_and(Dialogue::has_background_work);
                    sum.finished_at = (!is_waiting).then_some(offset);
                }
                match dialogue {
                    Some(dialogue) => sum.follow(dialogue, event, offset, secrets),
                    None => sum.add(event, secrets),
                }
            });
            sum.reading.note(line, has_event, is_malformed, secrets);
        })?;
        sum.has_lost_event |= too_long.iter().any(|head| may_hold_answer(self.cli, head));
        let Some(session) = sum.activity.session.as_mut().filter(|_| self.runtime.flags) else { return Ok(()) };
        let config_dir = self.runtime.pin.config_dir.as_deref().unwrap_or(Path::new(""));
        let find = |id: &str| self.cli.session_file(id, config_dir, &self.sessions_dir);
        if self.cli.traits().is_acp() {
            session.dir = Some(self.cwd.clone());
        } else if session.file.is_none() {
            session.file = find(&session.id);
        }
        let needs_supervisor = complete || sum.activity.turns > sum.reports.turns_at_tokens;
        if self.cli.name() == Acp::Gemini.name() && needs_supervisor {
            let since = self.attempt.started().map_or(0, |started| started.at);
            sum.reports.recorded = self.gemini.read(config_dir, &session.id, since);
            sum.count(std::cmp::max_by_key(sum.tokens, sum.reports.recorded, |tokens| tokens.total), None);
            return Ok(());
        }
        // These files are the CLI's own. Without them the verdict stands, with less detail.
        if let Some(file) = session.file.clone().filter(|_| self.cli.traits().reads_session_file) {
            let visit = |line: &[u8], _| parser.parse_session(line, &mut |event| sum.add(event, secrets));
            let _ = self.session_lines.read(&file, complete, visit);
        }
        // Reading one may add its own sub-agents to the list.
        for index in 0.. {
            let Some(id) = parser.sub_agents().get(index).cloned() else { break };
            if !self.sub_agents.contains_key(&id) {
                self.sub_agents.extend(find(&id).map(|file| (id.clone(), (file, Lines::default()))));
            }
            if let Some((file, lines)) = self.sub_agents.get_mut(&id) {
                let visit = |line: &[u8], _| parser.parse_sub_agent(&id, line, &mut |event| sum.add(event, secrets));
                let _ = lines.read(file, complete, visit);
            }
        }
        Ok(())
    }

    /// Whether it has printed lines, and none of them was an event.
    pub fn is_gibberish(&self) -> bool {
        !self.sum.reading.has_had_event && self.sum.reading.first.is_some()
    }

    /// What to blame if it turns out to have given no answer.
    pub fn misreading(&self) -> Option<Fault> {
        let Reading { first, noise, malformed, .. } = &self.sum.reading;
        // A wrapper's chatter says nothing against an answer, even an empty one.
        let noise = noise.as_ref().filter(|_| self.sum.outcome.is_none());
        let (number, line) = first.as_ref().filter(|_| self.is_gibberish()).or(malformed.as_ref()).or(noise)?;
        let program = self.runtime.command.first().map_or("", |name| name.rsplit('/').next().unwrap_or(name));
        let version = self.runtime.pin.version.as_deref().unwrap_or("(version unknown)");
        let error = format!("the events of {program} {version} cannot be understood, from line {number}: {line}");
        Some(Fault::new(Reason::Exit, error))
    }

    /// Its outcome by its events and its own record, or else by what it said as it gave up. Call this once it has ended.
    pub fn outcome(
        &self,
        stderr: &str,
        environ: impl FnOnce() -> io::Result<Environ>,
    ) -> io::Result<Option<Result<String, Fault>>> {
        if self.sum.has_lost_event {
            let error = "it printed an event of over 10 MiB that may hold its answer; have it write a file";
            return Ok(Some(Err(Fault::new(Reason::SizeLimit, error))));
        }
        let record = self.sum.activity.session.as_ref().zip(self.runtime.pin.config_dir.as_ref());
        Ok(match (self.sum.outcome.clone(), record) {
            (Some(Ok(_)), _) if self.dialogue.as_ref().is_some_and(Dialogue::is_turn_cancelled) => None,
            (Some(Ok(text)), Some((session, dir))) if self.cli.traits().is_acp() => {
                self.cli.recorded_outcome(&session.id, &text, dir, &environ()?).or(Some(Ok(text)))
            }
            (None, _) if self.sum.activity.turns == 0 => self.cli.refusal(stderr).map(Err),
            (outcome, _) => outcome,
        })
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

    pub fn polls_usage(&self) -> bool {
        self.parser.polls_usage()
    }

    /// What a person's turn has used, from what the conversation's file has gained since it had `length` bytes.
    pub fn of_person(mut self, session: &Session, length: u64, secrets: &Secrets) -> Option<Activity> {
        let (parser, sum) = (&mut self.parser, &mut self.sum);
        let mut before = Usage::default();
        let visit = |line: &[u8], end| {
            parser.parse_session(line, &mut |event| sum.add(event, secrets));
            if end <= length {
                before = Usage::new(sum.tokens, Some(sum.reports.cost));
            }
        };
        Lines::default().read(session.file.as_ref()?, true, visit).ok()?;
        sum.tokens = sum.tokens.since(before.tokens);
        sum.reports.cost -= before.known_cost;
        sum.reported_cost = sum.reported_cost.map(|cost| cost - before.known_cost);
        sum.totals.0 = std::cmp::max_by_key(sum.totals.0, session.tokens_so_far, |tokens| tokens.total);
        sum.activity.session = Some(session.clone());
        let Activity { session, model, usage, .. } = self.activity();
        (usage.tokens.total > 0).then(|| Activity { session, model, usage, ..Activity::default() })
    }

    /// A price in the settings comes before the CLI's own figure, which can be a guess.
    fn usage(&self) -> Usage {
        let Sum { activity, tokens, reported_cost, reports, .. } = &self.sum;
        let named = [&activity.model, &self.asked_model]
            .into_iter()
            .flatten()
            .find(|model| self.runtime.prices.contains_key(*model));
        let has_tokens = tokens.total > 0;
        let is_counted = self.cli.traits().reports_tokens || reported_cost.is_none() && has_tokens;
        let price = self.runtime.price(named.map(String::as_str)).filter(|price| is_counted || price.is_free());
        let is_idle = !has_tokens && (!self.cli.traits().is_acp() || activity.turns == 0);
        // pi and opencode give a cost of 0 for a model that they have no price for.
        let own_figure = reported_cost.filter(|&cost| cost > 0.0);
        if let Some(cost) = price.map(|price| price.of(*tokens)).or(own_figure).or(is_idle.then_some(0.0)) {
            return Usage::new(*tokens, Some(cost));
        }
        let lacks_price = match self.cli.reports_late() {
            true => reported_cost.is_some() && (has_tokens || activity.turns > 1),
            false => true,
        };
        Usage { unpriced: true, lacks_price, ..Usage::new(*tokens, Some(reports.cost)) }
    }

    /// How many replies `usage` lacks.
    fn unreported(&self, usage: Usage) -> u32 {
        let Sum { activity, reports, outcome, .. } = &self.sum;
        if !self.cli.reports_late() || matches!(outcome, Some(Ok(_))) && !usage.unpriced && !self.is_parting() {
            return 0;
        }
        let goes_by_price = super::metering::withholds_cost(&self.runtime) && !usage.unpriced;
        let reports_cost = self.cli.traits().reports_cost && !goes_by_price;
        let reported = if reports_cost { reports.turns_at_cost } else { reports.turns_at_tokens };
        // opencode never counts the reply that a cancel cuts short.
        activity.turns.saturating_sub(reported).max(u32::from(reports_cost && self.is_parting())).min(activity.turns)
    }

    fn is_parting(&self) -> bool {
        self.dialogue.as_ref().is_some_and(Dialogue::is_parting)
    }

    pub fn activity(&self) -> Activity {
        let Sum { activity, totals, .. } = &self.sum;
        let usage = self.usage();
        Activity {
            usage,
            unreported: self.unreported(usage),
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

/// `head` is the start of a line that was too long to read.
fn may_hold_answer(cli: &dyn Cli, head: &str) -> bool {
    let head: String = head.split_whitespace().collect();
    head.starts_with('{') && !cli.traits().bulky_events.iter().any(|words| head.contains(words))
}

/// The model that a conversation last used, where its file says and the CLI might not keep to it.
pub fn last_model(cli: &dyn Cli, session_file: &Path) -> Option<String> {
    let (mut parser, mut sum, secrets) = (cli.parser(&Brief::default()), Sum::default(), Secrets::default());
    let visit = |line: &[u8], _| parser.parse_session(line, &mut |event| sum.add(event, &secrets));
    Lines::default().read(session_file, false, visit).ok()?;
    sum.activity.model
}

impl Sum {
    /// Passes an event on to the dialogue, and takes in what that makes of it.
    fn follow(&mut self, dialogue: &mut Dialogue, mut event: Event, offset: u64, secrets: &Secrets) {
        if let Event::Live(Signal::Refused(id, why)) = &event
            && dialogue.is_prompt(id)
        {
            dialogue.hear(&Signal::Refused(id.clone(), String::new()), offset);
            let refusal = || Fault::new(Reason::Exit, format!("its CLI refused the prompt: {why}"));
            event =
                Event::Outcome(Some(Err(faults::of_setup(why.lines().next().unwrap_or(why)).unwrap_or_else(refusal))));
        }
        match &event {
            Event::Session(id) => dialogue.opened(id),
            Event::Turn => dialogue.replied(offset),
            Event::Malformed if dialogue.place().is_none() => dialogue.set_failed(true),
            // An interrupt of ours also ends a turn in an error, and the dialogue goes on after that.
            Event::Outcome(Some(Err(fault))) => dialogue
                .set_failed(matches!(fault.reason, Reason::Provider | Reason::Budget) || !dialogue.has_taken_prompt()),
            Event::Outcome(Some(Ok(_))) => dialogue.set_failed(false),
            Event::Live(signal) => {
                let (had_prompt, was_busy) = (dialogue.has_taken_prompt(), dialogue.is_busy());
                // A conversation that has been steered is worth more than a new one.
                if dialogue.hear(signal, offset) && had_prompt {
                    self.activity.progressed = true;
                    self.repeats.forget();
                }
                if dialogue.is_busy() && !was_busy {
                    self.outcome = None;
                    self.finished = false;
                }
            }
            _ => {}
        }
        self.add(event, secrets);
    }

    fn count(&mut self, tokens: Tokens, cost: Option<f64>) {
        if tokens.total > self.tokens.total {
            self.reports.turns_at_tokens = self.activity.turns;
        }
        if let Some(cost) = cost.filter(|&cost| cost > self.reports.cost) {
            self.reports.cost = cost;
            self.reports.turns_at_cost = self.activity.turns;
        }
        self.tokens = std::cmp::max_by_key(self.reports.recorded, tokens, |tokens| tokens.total);
        self.reported_cost = cost;
    }

    fn add(&mut self, event: Event, secrets: &Secrets) {
        let activity = &mut self.activity;
        self.may_be_done = match &event {
            Event::Text(text) => !text.trim().is_empty(),
            Event::Speaking => true,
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
            Event::ToolStart { id, name, detail, arguments } => {
                activity.current_tool = Some(secrets.gist(&name, 80));
                activity.progressed = true;
                self.repeats.start(id, &name, &arguments, &detail, secrets.gist(&format!("{name} {detail}"), 120));
            }
            Event::ToolEnd { id, has_failed, output } => {
                activity.current_tool = None;
                self.repeats.end(&id, has_failed, &output);
            }
            Event::Denied(tool) if activity.denials.len() < MOST_DENIALS => {
                activity.denials.push(secrets.gist(&tool, 80))
            }
            Event::ExitExcused => self.is_exit_excused = true,
            Event::ForgetDenials => activity.denials.clear(),
            Event::Usage { tokens, cost } => self.count(tokens, cost),
            Event::Totals { tokens, cost } => self.totals = (tokens, cost),
            Event::Retry(fault) => self.retrying = Some(fault),
            Event::Outcome(outcome) => {
                activity.progressed |= matches!(outcome, Some(Ok(_)));
                (self.outcome, self.finished) = (outcome, false);
            }
            Event::Finished => (self.finished, self.retrying) = (true, None),
            Event::Model(_)
            | Event::Text(_)
            | Event::Speaking
            | Event::Denied(_)
            | Event::Malformed
            | Event::Live(_) => {}
        }
    }
}
