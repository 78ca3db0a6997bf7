//! `cohort top`: what is selected, and what the keys do.

mod diff;
mod draw;
mod input;
mod keys;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};
use std::{process, slice, thread};

use nix::sys::signal::{SigSet, Signal};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::execute;

use self::diff::Diff;
use self::input::{Draft, Purpose, Typed};
use crate::judge::actions;
use crate::model::error::{Error, Result};
use crate::model::id::{RunId, StepId};
use crate::model::outcome::{State, StepState};
use crate::model::status::Status;
use crate::model::work::WorkAction;
use crate::ops::Context;
use crate::ops::control::{self, dismiss, resume};
use crate::ops::deliver::follow;
use crate::ops::deliver::{from_anywhere, land};
use crate::ops::query::board::Board;
use crate::ops::query::logs::LogReader;
use crate::ops::query::status;
use crate::ops::submit::recheck;
use crate::ops::submit::rerun;
use crate::store::RunDir;

const REFRESH: Duration = Duration::from_secs(1);
/// While a request is under way.
const BUSY_REFRESH: Duration = Duration::from_millis(100);
/// How long a message hides the list of keys.
const MESSAGE: Duration = Duration::from_secs(5);
const TRANSCRIPT: usize = 64 << 10;
/// An agent's events are far longer than their transcript.
const LOG_TAIL: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pane {
    Runs,
    Steps,
    Transcript,
}

struct Top<'a> {
    context: &'a Context,
    board: Board,
    colour: bool,
    pane: Pane,
    run: Option<RunId>,
    /// Without a choice, the selection follows the step that is running.
    chosen_step: Option<usize>,
    /// Lines above the end of the transcript, which stands still while this is not 0.
    scroll: usize,
    following: Option<(RunId, StepId, LogReader)>,
    transcript: String,
    /// What is done only after a `y`.
    confirming: Option<(WorkAction, RunId)>,
    /// The selected run's diff, while it is shown in place of the transcript.
    diff: Option<Diff>,
    /// The text that is being typed.
    draft: Option<Draft>,
    request: Option<Receiver<String>>,
    message: String,
}

pub fn show(context: &Context, colour: bool) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::new("`cohort top` needs a terminal").hint("`cohort status` prints the same once"));
    }
    let mut top = Top {
        context,
        board: Board::default(),
        colour,
        pane: Pane::Runs,
        run: None,
        chosen_step: None,
        scroll: 0,
        following: None,
        transcript: String::new(),
        confirming: None,
        diff: None,
        draft: None,
        request: None,
        message: String::new(),
    };
    top.board.refresh(context, None)?;
    restore_on_signals()?;
    // This also has a panic restore the terminal.
    let outcome = ratatui::try_init().map_err(Error::from).and_then(|mut terminal| {
        // Otherwise a pasted line feed would send the text, and the rest would be taken for keys.
        execute!(io::stdout(), event::EnableBracketedPaste)?;
        top.run(&mut terminal)
    });
    let _ = execute!(io::stdout(), event::DisableBracketedPaste);
    ratatui::restore();
    outcome
}

fn restore_on_signals() -> io::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]);
    signals.thread_block()?;
    let leave = move || {
        let signal = signals.wait().map_or(0, |signal| signal as i32);
        // Holding this keeps a frame from being drawn after the restore.
        let mut stdout = io::stdout().lock();
        let _ = ratatui::try_restore();
        let _ = execute!(stdout, ratatui::crossterm::cursor::Show, event::DisableBracketedPaste);
        process::exit(128 + signal);
    };
    thread::Builder::new().spawn(leave).map(drop)
}

impl Top<'_> {
    fn run(&mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let (mut refreshed, mut answered) = (Instant::now(), Instant::now());
        loop {
            self.follow();
            terminal.draw(|frame| draw::frame(self, frame))?;
            let interval = if self.request.is_some() { BUSY_REFRESH } else { REFRESH };
            let mut wait = interval.saturating_sub(refreshed.elapsed());
            // A resize needs no handling: the next frame is drawn to the new size.
            while event::poll(std::mem::take(&mut wait))? {
                match event::read()? {
                    Event::Key(key) if key.kind == KeyEventKind::Press && !self.press(key) => return Ok(()),
                    Event::Paste(text) => self.draft.iter_mut().for_each(|draft| draft.paste(&text)),
                    _ => {}
                }
            }
            if refreshed.elapsed() >= interval {
                match self.request.as_ref().map(Receiver::try_recv) {
                    None if answered.elapsed() >= MESSAGE => self.message.clear(),
                    None | Some(Err(TryRecvError::Empty)) => {}
                    Some(answer) => {
                        (self.message, self.request, answered) = (answer.unwrap_or_default(), None, Instant::now())
                    }
                }
                self.board
                    .refresh(self.context, self.run.as_ref())
                    .unwrap_or_else(|error| self.message = error.to_string());
                refreshed = Instant::now();
            }
        }
    }

    fn row(&self) -> usize {
        self.board.rows.iter().position(|(_, id)| Some(id) == self.run.as_ref()).unwrap_or(0)
    }

    fn status(&self) -> Option<&Status> {
        self.board.status(&self.board.rows.get(self.row())?.1)
    }

    fn step(&self) -> usize {
        let steps = self.status().map_or(&[][..], |status| &status.steps);
        let first = |state| steps.iter().position(|step| step.status == state);
        let automatic = steps.iter().position(|step| step.question.is_some());
        let automatic = automatic
            .or(first(StepState::Running))
            .or(first(StepState::Failed))
            .or(steps.iter().rposition(|step| step.attempts > 0));
        self.chosen_step.or(automatic).unwrap_or(0).min(steps.len().saturating_sub(1))
    }

    /// Brings the transcript up to date with the selection.
    fn follow(&mut self) {
        self.run = self.status().map(|status| status.run_id.clone());
        if let Some(id) = &self.run {
            self.board.add_work(self.context, id);
        }
        let subject = self.status().map(|status| actions::subject(status).clone());
        self.diff.take_if(|diff| Some(&diff.run) != subject.as_ref());
        let step = self.status().and_then(|status| status.steps.get(self.step())).map(|step| step.id.clone());
        let wanted = self.run.clone().zip(step);
        if self.following.as_ref().map(|(run, step, _)| (run, step)) != wanted.as_ref().map(|(run, step)| (run, step)) {
            (self.transcript, self.scroll) = (String::new(), 0);
            let same_run =
                self.following.take().filter(|(run, ..)| Some(run) == self.run.as_ref()).map(|(.., reader)| reader);
            self.following = wanted.and_then(|(run, step)| {
                let mut reader = same_run
                    .or_else(|| LogReader::new(&self.context.home.run(&run), None, false, Some(LOG_TAIL)).ok())?;
                reader.turn_to(step.clone());
                Some((run, step, reader))
            });
        }
        if let Some((.., reader)) = self.following.as_mut().filter(|_| self.scroll == 0) {
            // A run that is removed meanwhile leaves the board at the next refresh.
            let _ = reader.append_to(&mut self.transcript, TRANSCRIPT);
        }
    }

    /// Returns false to quit.
    fn press(&mut self, key: KeyEvent) -> bool {
        self.message.clear();
        if let Some(mut draft) = self.draft.take() {
            match draft.press(key) {
                Typed::More => self.draft = Some(draft),
                Typed::Dropped => {}
                Typed::Done => {
                    self.ask(draft.run.clone(), "sending to", |context, run| draft.send(context, run).map(made))
                }
            }
            return true;
        }
        let confirmed = self.confirming.take();
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('y') if let Some((action, id)) = confirmed.clone() => self.carry_out(action, id),
            KeyCode::Char('u') if let Some((WorkAction::Rerun, id)) = confirmed.clone() => {
                self.rerun(id, rerun::Request { reuse: true, ..Default::default() })
            }
            KeyCode::Char('f') if let Some((WorkAction::Rerun, id)) = confirmed.clone() => {
                let step = self.status().and_then(|status| status.steps.get(self.step()));
                let from = step.map(|step| step.id.to_string()).into_iter().collect();
                self.rerun(id, rerun::Request { from, ..Default::default() })
            }
            KeyCode::Char('f') if let Some((WorkAction::Pr, id)) = confirmed.clone() => {
                self.ask(id, "following", |context, run| {
                    Ok(format!("{} follows it", follow::start(context, run, &Default::default())?.run.id()))
                })
            }
            _ if confirmed.is_some() => {}
            KeyCode::Char('d' | 'q') | KeyCode::Esc if self.diff.is_some() => {
                (self.diff, self.pane) = (None, Pane::Runs)
            }
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('i') => self.begin_typing(Purpose::Interrupt),
            KeyCode::Char(key) if let Some(action) = keys::action(key) => self.choose(action),
            KeyCode::Tab | KeyCode::Enter | KeyCode::Right => self.pane = self.pane.next(),
            KeyCode::BackTab | KeyCode::Left => self.pane = self.pane.next().next(),
            KeyCode::Up | KeyCode::Char('k') => self.travel(-1),
            KeyCode::Down | KeyCode::Char('j') => self.travel(1),
            KeyCode::PageUp => self.travel(-10),
            KeyCode::PageDown => self.travel(10),
            KeyCode::Home | KeyCode::Char('g') => self.travel(-isize::MAX),
            KeyCode::End | KeyCode::Char('G') => self.travel(isize::MAX),
            _ => {}
        }
        true
    }

    /// An action that does not apply is tried all the same, since its refusal says what to do instead.
    fn choose(&mut self, action: WorkAction) {
        let Some(id) = self.status().map(|status| actions::subject(status).clone()) else { return };
        if keys::question(action, &id).is_some() {
            self.confirming = Some((action, id));
        } else {
            self.carry_out(action, id);
        }
    }

    fn carry_out(&mut self, action: WorkAction, id: RunId) {
        match action {
            WorkAction::Answer => self.begin_typing(Purpose::Answer),
            WorkAction::Reject => self.begin_typing(Purpose::Reject),
            WorkAction::Steer => self.begin_typing(Purpose::Steer),
            WorkAction::Continue => self.begin_typing(Purpose::Continue),
            WorkAction::Diff => match Diff::read(self.context, id) {
                Ok(diff) => (self.diff, self.pane) = (Some(diff), Pane::Transcript),
                Err(error) => self.message = error.to_string(),
            },
            WorkAction::Approve => {
                self.ask(id, "approving", |context, run| control::approval::approve(context, run).map(made))
            }
            WorkAction::Pause => self.ask(id, "pausing", |context, run| control::pause(context, run).map(made)),
            WorkAction::Cancel => self.ask(id, "cancelling", |context, run| {
                Ok(made(control::cancel(context, slice::from_ref(run), false)?.remove(0)))
            }),
            WorkAction::Resume => self.ask(id, "resuming", |context, run| {
                let options = resume::Options { failed: run.state() == Some(State::Complete), ..Default::default() };
                Ok(made(resume::resume(context, run, &options)?.0))
            }),
            WorkAction::Rerun => self.rerun(id, rerun::Request::default()),
            WorkAction::Recheck => self.ask(id, "checking again", |context, run| {
                Ok(made(status::observed(&recheck::recheck(context, run, &Default::default())?.run)))
            }),
            WorkAction::Land | WorkAction::SendBack => self.ask(id, "landing", move |context, run| {
                let options =
                    land::Options { retries: u32::from(action == WorkAction::SendBack), ..Default::default() };
                Ok(made(status::observed(&land::land_where_submitted(context, run, &options)?.run)))
            }),
            WorkAction::Apply => self.ask(id, "applying", |context, run| {
                let notes = from_anywhere::apply(context, run)?.into_iter();
                Ok(notes.fold(format!("{} is applied", run.id()), |line, note| format!("{line}; {note}")))
            }),
            WorkAction::Pr => self.ask(id, "proposing", |context, run| {
                Ok(from_anywhere::pull_request(context, run, &Default::default())?.url)
            }),
            WorkAction::Dismiss => self.ask(id, "dismissing", |context, run| {
                dismiss::dismiss(context, slice::from_ref(run), None)?;
                Ok(format!("{} is dismissed; u brings it back", run.id()))
            }),
            WorkAction::Restore => self.ask(id, "restoring", |context, run| {
                dismiss::restore(context, slice::from_ref(run))?;
                Ok(format!("{} is back in view", run.id()))
            }),
        }
    }

    fn rerun(&mut self, id: RunId, request: rerun::Request) {
        self.ask(id, "running again", move |context, run| {
            let prepared = rerun::prepare(context, run, &request)?;
            if let Some(refusal) = &prepared.refusal {
                return Ok(format!("press R, then f or u: {}", refusal.message));
            }
            Ok(made(status::observed(&prepared.submit(context)?.0.run)))
        })
    }

    /// The text is for the selected step, if that can take it. Otherwise the run chooses.
    fn begin_typing(&mut self, purpose: Purpose) {
        let Some(status) = self.status() else { return };
        let step = status.steps.get(self.step()).filter(|step| match purpose {
            Purpose::Steer | Purpose::Interrupt => {
                step.agent.is_some() && (self.chosen_step.is_some() || step.pid.is_some())
            }
            Purpose::Answer => step.question.is_some(),
            Purpose::Reject | Purpose::Continue => false,
        });
        let run = actions::subject(status).clone();
        let step = step.filter(|_| run == status.run_id).map(|step| step.id.clone());
        self.draft = Some(Draft::new(purpose, run, step));
    }

    fn travel(&mut self, by: isize) {
        match self.pane {
            Pane::Runs => {
                let row = self.board.rows.get(self.row().saturating_add_signed(by)).or(self.board.rows.last());
                (self.run, self.chosen_step) = (row.map(|(_, id)| id.clone()), None);
            }
            Pane::Steps => self.chosen_step = Some(self.step().saturating_add_signed(by)),
            Pane::Transcript if let Some(diff) = &mut self.diff => diff.travel(by),
            Pane::Transcript => self.scroll = self.scroll.saturating_add_signed(-by),
        }
    }

    /// A request can take seconds, so it is made on a thread.
    fn ask(
        &mut self,
        id: RunId,
        doing: &str,
        request: impl FnOnce(&Context, &RunDir) -> Result<String> + Send + 'static,
    ) {
        let (context, (answer, answered)) = (self.context.clone(), mpsc::channel());
        (self.message, self.request) = (format!("{doing} {id}…"), Some(answered));
        thread::spawn(move || {
            let outcome = request(&context, &context.home.run(&id));
            answer.send(outcome.unwrap_or_else(|error| error.to_string()))
        });
    }
}

fn made(status: Status) -> String {
    format!("the request was made; {} is {}", status.run_id, status.state)
}

impl Pane {
    fn next(self) -> Pane {
        match self {
            Pane::Runs => Pane::Steps,
            Pane::Steps => Pane::Transcript,
            Pane::Transcript => Pane::Runs,
        }
    }
}
