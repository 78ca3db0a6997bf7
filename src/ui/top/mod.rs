//! `cohort top`: what is selected, and what the keys do.

mod diff;
mod draw;
mod input;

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
use crate::model::error::{Error, Result};
use crate::model::id::{RunId, StepId};
use crate::model::outcome::StepState;
use crate::model::status::Status;
use crate::ops::Context;
use crate::ops::control::{self, resume};
use crate::ops::deliver::land;
use crate::ops::query::board::Board;
use crate::ops::query::logs::Follower;
use crate::ops::query::status;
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

/// What is done only after a `y`.
#[derive(Clone, Copy)]
enum Question {
    Cancel,
    Land,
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
    following: Option<(RunId, StepId, Follower)>,
    transcript: String,
    confirming: Option<(Question, RunId)>,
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
    top.board.refresh(context)?;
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
                self.board.refresh(self.context).unwrap_or_else(|error| self.message = error.to_string());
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
        self.diff.take_if(|diff| Some(&diff.run) != self.run.as_ref());
        let step = self.status().and_then(|status| status.steps.get(self.step())).map(|step| step.id.clone());
        let wanted = self.run.clone().zip(step);
        if self.following.as_ref().map(|(run, step, _)| (run, step)) != wanted.as_ref().map(|(run, step)| (run, step)) {
            (self.transcript, self.scroll) = (String::new(), 0);
            let same_run =
                self.following.take().filter(|(run, ..)| Some(run) == self.run.as_ref()).map(|(.., follower)| follower);
            self.following = wanted.and_then(|(run, step)| {
                let mut follower = same_run
                    .or_else(|| Follower::new(&self.context.home.run(&run), None, false, Some(LOG_TAIL)).ok())?;
                follower.turn_to(step.clone());
                Some((run, step, follower))
            });
        }
        if let Some((.., follower)) = self.following.as_mut().filter(|_| self.scroll == 0) {
            // A run that is removed meanwhile leaves the board at the next refresh.
            let _ = follower.append_to(&mut self.transcript, TRANSCRIPT);
        }
    }

    /// Returns false to quit.
    fn press(&mut self, key: KeyEvent) -> bool {
        self.message.clear();
        if let Some(mut draft) = self.draft.take() {
            match draft.press(key) {
                Typed::More => self.draft = Some(draft),
                Typed::Dropped => {}
                Typed::Done => self.ask(Some(draft.run.clone()), "sending to", |context, run| draft.send(context, run)),
            }
            return true;
        }
        let (confirmed, selected) = (self.confirming.take(), self.run.clone());
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('y') => match confirmed {
                Some((Question::Cancel, id)) => self.ask(Some(id), "cancelling", |context, run| {
                    Ok(control::cancel(context, slice::from_ref(run), false)?.remove(0))
                }),
                Some((Question::Land, id)) => self.ask(Some(id), "landing", |context, run| {
                    Ok(status::observed(&land::land_where_submitted(context, run, &Default::default())?.run))
                }),
                None => {}
            },
            _ if confirmed.is_some() => {}
            KeyCode::Char('d' | 'q') | KeyCode::Esc if self.diff.is_some() => {
                (self.diff, self.pane) = (None, Pane::Runs)
            }
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') => self.confirming = selected.map(|id| (Question::Cancel, id)),
            KeyCode::Char('l') => self.confirming = selected.map(|id| (Question::Land, id)),
            KeyCode::Char('d') => match selected.map(|id| Diff::read(self.context, id)).transpose() {
                Ok(diff) => (self.diff, self.pane) = (diff, Pane::Transcript),
                Err(error) => self.message = error.to_string(),
            },
            KeyCode::Char('p') => self.ask(selected, "pausing", control::pause),
            KeyCode::Char('a') => self.ask(selected, "approving", control::approve),
            KeyCode::Char('r') => self.ask(selected, "resuming", |context, run| {
                resume::resume(context, run, &resume::Options::default()).map(|(status, _)| status)
            }),
            KeyCode::Char('s') => self.begin_typing(Purpose::Steer),
            KeyCode::Char('i') => self.begin_typing(Purpose::Interrupt),
            KeyCode::Char('n') => self.begin_typing(Purpose::Answer),
            KeyCode::Char('x') => self.begin_typing(Purpose::Reject),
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

    /// The text is for the selected step, if that can take it. Otherwise the run chooses.
    fn begin_typing(&mut self, purpose: Purpose) {
        let Some(status) = self.status() else { return };
        let step = status.steps.get(self.step()).filter(|step| match purpose {
            Purpose::Steer | Purpose::Interrupt => {
                step.agent.is_some() && (self.chosen_step.is_some() || step.pid.is_some())
            }
            Purpose::Answer => step.question.is_some(),
            Purpose::Reject => false,
        });
        self.draft = Some(Draft::new(purpose, status.run_id.clone(), step.map(|step| step.id.clone())));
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
        id: Option<RunId>,
        doing: &str,
        request: impl FnOnce(&Context, &RunDir) -> Result<Status> + Send + 'static,
    ) {
        let Some(id) = id else { return };
        let (context, (answer, answered)) = (self.context.clone(), mpsc::channel());
        (self.message, self.request) = (format!("{doing} {id}…"), Some(answered));
        thread::spawn(move || {
            let outcome = request(&context, &context.home.run(&id));
            answer.send(outcome.map_or_else(
                |error| error.to_string(),
                |status| format!("the request was made; {} is {}", status.run_id, status.state),
            ))
        });
    }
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
