//! `cohort review`: the review queue in a terminal.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::diff;
use crate::cli::args::Format;
use crate::cli::keyboard;
use crate::cli::output::Output;
use crate::model::error::{Error, Result};
use crate::model::patch::Position;
use crate::model::{text, units};
use crate::ops::Context;
use crate::ops::deliver::changes;
use crate::ops::query::overview::{Group, Scanner};
use crate::ops::review::diff::{self as pages, Window};
use crate::ops::review::item::{Accept, Item};
use crate::ops::review::queue::{self, Landings};
use crate::ops::review::{self, Shown, comments, decide};
use crate::store::RunDir;
use crate::ui::comment_file::CommentFile;
use crate::ui::line::Tone;
use crate::ui::review as words;

/// The diff below an item, and that in the editor.
const ON_SCREEN: Window = Window { start: Position { file: 0, row: 0 }, room: 16 << 10, reads_large_files: false };
const IN_EDITOR: Window = Window { room: 8 << 20, ..ON_SCREEN };

struct Session<'a> {
    context: &'a Context,
    out: &'a mut Output,
    landings: Landings,
    /// What is to land together at the end, each with its branch.
    marked: Vec<(Shown, String)>,
    has_failed: bool,
    /// What must go by before the next key counts.
    pause: Duration,
}

/// What comes after a key.
enum Next {
    /// The same item, with only its keys shown again.
    Stay,
    Redraw,
    Forward,
    Back,
    Quit,
}

/// Exits 1 if a decision was refused.
pub fn review(context: &Context, named: &[RunDir], format: Format, out: &mut Output) -> Result<u8> {
    let mut landings = Landings::default();
    let groups = queue::of(context, Scanner::default().scan(context, usize::MAX)?, &mut landings)?;
    let heads =
        named.iter().map(|run| Ok(run.work()?.head_run().unwrap_or(run.clone()))).collect::<Result<Vec<_>>>()?;
    if format.json {
        return out.json(&listing(context, &groups, &heads)).map(|()| 0);
    }
    let mut runs = heads;
    if runs.is_empty() {
        let rows = groups.iter().flat_map(|group| &group.rows);
        runs = rows.map(|row| context.home.run(&row.summary.status.run_id)).collect();
        out.text(if runs.is_empty() { "Nothing needs you.".into() } else { words::summary(&groups) } + "\n")?;
    }
    let mut session = Session { context, out, landings, marked: Vec::new(), has_failed: false, pause: Duration::ZERO };
    let mut index = 0;
    while let Some(run) = runs.get(index) {
        match session.go_through(run, &format!("{} of {}", index + 1, runs.len()))? {
            Next::Stay | Next::Redraw => {}
            Next::Forward => index += 1,
            Next::Back => index = index.saturating_sub(1),
            Next::Quit => break,
        }
    }
    if let Err(error) = session.land_marked() {
        session.out.error(&error);
        session.has_failed = true;
    }
    Ok(session.has_failed.into())
}

fn listing(context: &Context, groups: &[Group], only: &[RunDir]) -> Vec<serde_json::Value> {
    let rows = groups.iter().flat_map(|group| group.rows.iter().map(|row| (group.section, &row.summary.status)));
    let rows = rows.filter(|(_, status)| only.is_empty() || only.iter().any(|run| *run.id() == status.run_id));
    let entries = rows.map(|(section, status)| {
        let comments = context.home.run(&status.run_id).work().map(|work| work.unsent_comments()).unwrap_or_default();
        json!({"runId": status.run_id, "section": section, "state": status.state, "work": status.work, "comments": comments})
    });
    entries.collect()
}

impl Session<'_> {
    fn read(&mut self, run: &RunDir) -> Result<Item> {
        Item::read(self.context, run, review::status_of(self.context, run), &mut self.landings)
    }

    /// Shows an item, and takes keys until one leads away from it.
    fn go_through(&mut self, run: &RunDir, place: &str) -> Result<Next> {
        if !run.exists() {
            self.out.say(format_args!("the run {} has been removed", run.id()));
            return Ok(Next::Forward);
        }
        let mut item = match self.read(run) {
            Ok(item) => item,
            Err(error) => {
                self.out.error(&error.within(format!("the run {} is skipped", run.id())));
                self.has_failed = true;
                // The keys of a script would be taken for the wrong items.
                return Ok(if io::stdin().is_terminal() { Next::Forward } else { Next::Quit });
            }
        };
        self.out.lines(&words::draw(&item, place))?;
        if let Err(error) = self.show_diff(&item) {
            self.out.flush()?;
            self.out.error(&error);
            item.accept = None;
        }
        loop {
            let keys = keys(&item);
            let menu: Vec<String> = keys.iter().map(|(key, what)| format!("[{key}] {what}")).collect();
            let Some(key) = self.ask(&menu.join("  "))? else { return Ok(Next::Quit) };
            let is_attempt = key.to_digit(10).is_some_and(|it| (1..=item.attempts.len()).contains(&(it as usize)));
            if !is_attempt && !keys.iter().any(|(known, _)| *known == key) {
                self.out.say(format_args!("`{key}` does nothing here"));
                // The keys after it in a script were meant for other items.
                if !io::stdin().is_terminal() {
                    self.has_failed = true;
                    return Ok(Next::Quit);
                }
                continue;
            }
            match self.take(key, &item) {
                Ok(Next::Stay) => {}
                Ok(next) => return Ok(next),
                Err(error) if error.is_closed_pipe() => {}
                Err(error) => {
                    self.out.error(&error);
                    self.has_failed = true;
                    if !io::stdin().is_terminal() {
                        return Ok(Next::Quit);
                    }
                    // The error would scroll away below the item.
                    return Ok(if self.ask("Press a key to see it again.")?.is_some() {
                        Next::Redraw
                    } else {
                        Next::Quit
                    });
                }
            }
        }
    }

    fn ask(&mut self, question: &str) -> Result<Option<char>> {
        self.out.lines(&[Vec::new(), Tone::Strong.line(question)])?;
        self.out.flush()?;
        Ok(keyboard::next_key(std::mem::take(&mut self.pause))?)
    }

    fn tell(&mut self, what: String) -> Result<Next> {
        self.pause = keyboard::PAUSE_AFTER_DECISION;
        self.out.lines(&[Tone::Good.line(what)]).map(|()| Next::Forward)
    }

    fn take(&mut self, key: char, item: &Item) -> Result<Next> {
        let (context, run) = (self.context, &item.shown.run);
        let id = run.id();
        if "abdm".contains(key) {
            self.marked.retain(|(shown, _)| shown.run.id() != id);
        }
        match key {
            'a' => match decide::accept(context, item)? {
                Some(landing) => self.tell(format!("accepted {id}; the run {} lands it", landing.id())),
                None => self.tell(format!("accepted {id}")),
            },
            'm' => {
                self.marked.extend(item.branch.clone().map(|branch| (item.shown.clone(), branch)));
                self.tell(format!("marked {id}"))
            }
            'b' => self.send_back(item),
            'c' => self.comment(item).map(|()| Next::Redraw),
            'r' => {
                let Some(text) = self.write(item, "Write your answer below.")? else { return Ok(Next::Stay) };
                decide::answer(context, item, &text).map_err(|error| kept_text(error, &text))?;
                self.tell(format!("answered {id}"))
            }
            'd' => {
                decide::dismiss(context, item)?;
                self.tell(format!("dismissed {id}; `cohort dismiss {id} --undo` brings it back"))
            }
            'v' => diff::page(context, &changes::to_review(run, &run.load()?)?, self.out).map(|()| Next::Stay),
            't' => diff::page(context, &changes::last_turn(run, &run.load()?)?, self.out).map(|()| Next::Stay),
            's' => Ok(Next::Forward),
            'p' => Ok(Next::Back),
            'q' => Ok(Next::Quit),
            digit => self.look_at_attempt(item, digit.to_digit(10).unwrap_or(1) as usize - 1),
        }
    }

    fn show_diff(&mut self, item: &Item) -> Result<()> {
        let Some(engine) = item.engine.as_ref().filter(|_| item.status.work.is_some() && !item.is_undecided) else {
            return Ok(());
        };
        let page = pages::page(self.context, engine, &changes::to_review(&item.shown.run, engine)?, ON_SCREEN)?;
        self.out.lines(&words::draw_diff(&page))
    }

    fn look_at_attempt(&mut self, item: &Item, index: usize) -> Result<Next> {
        let attempt = &item.attempts[index];
        diff::page(self.context, &changes::select(&item.shown.run, &[attempt.step.to_string()])?, self.out)?;
        if !attempt.can_choose || self.ask(&format!("Choose {} instead? [y/n]", attempt.title))? != Some('y') {
            return Ok(Next::Stay);
        }
        decide::choose(self.context, item, &attempt.step).map(|()| Next::Redraw)
    }

    fn send_back(&mut self, item: &Item) -> Result<Next> {
        let id = item.shown.run.id();
        let next = if item.has_feedback() {
            decide::send_back(self.context, item, None)?
        } else if item.takes_comments() {
            self.comment(item)?;
            let comments = item.shown.run.work()?.unsent_comments();
            if comments.is_empty() {
                self.out.say("there is no comment, so nothing was sent");
                return Ok(Next::Stay);
            }
            let commented = Item { shown: item.shown.clone(), comments, ..self.read(&item.shown.run)? };
            decide::send_back(self.context, &commented, None)?
        } else {
            let Some(text) = self.write(item, "Write what must change below.")? else { return Ok(Next::Stay) };
            decide::send_back(self.context, item, Some(&text)).map_err(|error| kept_text(error, &text))?
        };
        self.tell(format!("sent {id} back; it goes on in the run {}", next.id()))
    }

    /// Has the item's comments edited.
    fn comment(&mut self, item: &Item) -> Result<()> {
        let (context, run) = (self.context, &item.shown.run);
        let engine = run.load()?;
        let page = pages::page(context, &engine, &changes::to_review(run, &engine)?, IN_EDITOR)?;
        let (file, text) = CommentFile::new(&page.patch, &item.comments);
        self.in_editor(&text, |path, saved| {
            // That is how an edit is given up in git.
            if saved.trim().is_empty() {
                return Ok(());
            }
            let mut added = file.read(path, saved)?;
            let is_kept = |old: &&_| added.iter().any(|new| new.is_same(old));
            let removed: Vec<String> =
                item.comments.iter().filter(|old| !is_kept(old)).map(|it| it.id.clone()).collect();
            added.retain(|new| !item.comments.iter().any(|old| new.is_same(old)));
            comments::change(context, run, added, &removed)
        })
    }

    /// A text from the editor, unless that is left empty.
    fn write(&mut self, item: &Item, instruction: &str) -> Result<Option<String>> {
        let lines = item.status.question.iter().flat_map(|question| question.lines()).chain([instruction]);
        let head: Vec<String> = lines.map(|line| format!("# {line}").trim_end().to_owned()).collect();
        let text = self.in_editor(&format!("{}\n\n", head.join("\n")), |_, saved| {
            let own = saved.lines().filter(|line| !head.iter().any(|known| known == line.trim_end()));
            Ok(text::trim_lines(&own.collect::<Vec<_>>().join("\n")).to_owned())
        })?;
        if text.is_empty() {
            self.out.say("the text is empty, so nothing was sent");
        }
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// Gives `take` what the editor saves. If that fails, the file is kept.
    fn in_editor<T>(&mut self, text: &str, take: impl Fn(&Path, &str) -> Result<T>) -> Result<T> {
        let file = tempfile::Builder::new().prefix("cohort-review-").suffix(".md").tempfile()?.into_temp_path();
        fs::write(&file, text)?;
        loop {
            let saved = keyboard::edit(self.context, &file).and_then(|()| self.context.read_text(&file, "the file"));
            let error = match saved.and_then(|saved| take(&file, &saved)) {
                Ok(taken) => return Ok(taken),
                Err(error) => error,
            };
            self.out.error(&error);
            if self.ask("Edit it again? [y/n]")? != Some('y') {
                let path = file.keep().map_err(io::Error::from)?;
                return Err(Error::new(format!("nothing was saved, and what you wrote is in {}", path.display())));
            }
        }
    }

    fn land_marked(&mut self) -> Result<()> {
        let marked = std::mem::take(&mut self.marked);
        let count = units::count(marked.len() as u64, "run");
        if marked.is_empty()
            || self.ask(&format!("Accept the {count} that you marked, and land them together? [y/n]"))? != Some('y')
        {
            return Ok(());
        }
        for landing in decide::land_together(self.context, &marked)? {
            self.tell(format!("they land in the run {}", landing.id()))?;
        }
        Ok(())
    }
}

fn kept_text(error: Error, text: &str) -> Error {
    Error { message: format!("{}. You wrote:\n{text}", error.message), ..error }
}

/// The keys that do something with an item.
fn keys(item: &Item) -> Vec<(char, String)> {
    let has_diff = item.status.steps.iter().any(|step| step.has_changes()) && !item.is_undecided;
    let has_turns = has_diff && item.status.work.as_ref().is_some_and(|work| work.id != work.head);
    let can_land = matches!(item.accept, Some(Accept::Land(_)));
    let has_question = item.status.question.is_some();
    let own = [
        ('a', item.accept.as_ref().map(|accept| words::accept_label(item, accept))),
        ('b', item.send_back.map(|way| words::send_back_label(item, way))),
    ];
    let others = [
        ('m', can_land, "Mark to land together"),
        ('r', has_question, "Answer"),
        ('c', item.takes_comments(), "Comment"),
        ('d', item.can_dismiss, "Dismiss"),
        ('v', has_diff, "Whole diff"),
        ('t', has_turns, "Last turn"),
        ('1', !item.attempts.is_empty(), "Attempt 1, and so on"),
        ('s', true, "Skip"),
        ('p', true, "Previous"),
        ('q', true, "Quit"),
    ];
    let others = others.into_iter().map(|(key, is_possible, what)| (key, is_possible.then(|| what.to_owned())));
    own.into_iter().chain(others).filter_map(|(key, what)| Some((key, what?))).collect()
}
