//! One item of the review queue: what was asked, what came of it, and its diff with the comments.

use askama::Template;

use super::files::{self, Files, ShownComment};
use super::outcome::{self, Outcome};
use crate::judge::actions;
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::patch::Position;
use crate::model::text;
use crate::model::work::WorkAction;
use crate::ops::deliver::changes;
use crate::ops::review::diff::{self, Window};
use crate::ops::review::item::{Accept, Attempt, Item};
use crate::store::Stamp;
use crate::ui::{html, review as words, work};
use crate::web::forms::{self, Form, Kind, Manner, hidden, variables};
use crate::web::site::{Call, Fields, Page, Site, Tab};

/// The attempts of `--best-of` share a page, and each has a link to the rest of its diff.
const OF_ATTEMPT: Window = Window { start: Position { file: 0, row: 0 }, room: 12 << 10, reads_large_files: false };

#[derive(Template)]
#[template(path = "review.html", config = "src/ui/html/askama.toml")]
struct Review<'a> {
    root: &'a str,
    item: &'a Item,
    title: String,
    outcome: Option<Outcome>,
    /// Such as `2 of 15`.
    place: Option<String>,
    previous: Option<&'a RunId>,
    /// Below the root.
    next: String,
    /// The run that its work has gone on in.
    head: Option<&'a RunId>,
    forms: Vec<Form>,
    views: Vec<Tab>,
    files: Option<Files>,
    /// Why the diff cannot be shown.
    trouble: Option<String>,
    /// Those that are not at their lines on this page.
    other_comments: Vec<ShownComment>,
    columns: Vec<Column<'a>>,
}

struct Column<'a> {
    attempt: &'a Attempt,
    choose: Option<Form>,
    files: Files,
}

#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum View {
    #[default]
    All,
    LastTurn,
    Attempts,
}

pub fn stamp(site: &Site, call: &Call) -> Option<String> {
    let started = outcome::status_named(site, call, "started").map(|status| status.state);
    Some(format!("{:?}", (site.stamp(&call.run(site).ok()?)?, Stamp::of(&site.context.home.active_dir()), started)))
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let run = call.run(site)?;
    let item = site.item(&run)?;
    let queue = site.queue_around(run.id())?;
    let place = queue.iter().position(|id| id == run.id());
    let next = queue.get(place.map_or(0, |place| place + 1));
    let view: View = if item.is_undecided { View::Attempts } else { call.word("view")?.unwrap_or_default() };
    let mut page = Review {
        root: &site.root,
        item: &item,
        title: work::title(&item.status, 140),
        outcome: Outcome::of(site, call)?,
        place: place.map(|place| format!("{} of {}", place + 1, queue.len())),
        previous: place.and_then(|place| queue.get(place.checked_sub(1)?)),
        next: next.map_or("/review".into(), |next| format!("/review/{next}")),
        head: Some(actions::subject(&item.status)).filter(|head| *head != run.id() && !item.can_dismiss),
        forms: forms_of(site, &item, next),
        views: views(call, &item, view),
        files: None,
        trouble: None,
        other_comments: Vec::new(),
        columns: Vec::new(),
    };
    if let Err(error) = page.add_changes(site, call, view) {
        page.trouble = Some(error.to_string());
        page.forms.retain(|form| form.shortcut != Some('a'));
    }
    // With the attempts side by side, it would not be plain which of them the key accepts.
    if view == View::Attempts {
        page.forms.retain(|form| form.shortcut != Some('a'));
    }
    let elsewhere = item.comments.iter().filter(|it| !page.files.as_ref().is_some_and(|files| files.has_comment(it)));
    page.other_comments = elsewhere.map(|comment| ShownComment::new(&item, call, comment)).collect();
    let page = Page::new(format!("Review: {}", text::gist(&page.title, 60)), "review", &page)?;
    Ok(Page { every: 1000, ..page })
}

/// The decisions, and the other actions that a run which cannot land may need. Each leads to the `next` item.
fn forms_of(site: &Site, item: &Item, next: Option<&RunId>) -> Vec<Form> {
    use WorkAction::*;
    let mut all = forms::review::decisions(site, item);
    if item.landing.is_none() && !matches!(item.accept, Some(Accept::Land(_))) {
        let is_needed = |action| matches!(action, Answer | Steer | Resume | Recheck | Rerun | Cancel | Restore);
        all.extend(forms::run::with_actions(site, &item.status, is_needed));
    }
    all.into_iter().map(|form| form.with([hidden("next", next.map_or("", RunId::as_str))])).collect()
}

fn views(call: &Call, item: &Item, current: View) -> Vec<Tab> {
    let has_turns = item.engine.as_ref().is_some_and(|engine| engine.last_turn() != engine.complete_units())
        && item.status.work.as_ref().is_some_and(|work| work.id != item.status.run_id);
    let all = [
        (View::All, "", "All changes".into(), !item.is_undecided),
        (View::LastTurn, "last-turn", "Only the last turn".into(), has_turns),
        (View::Attempts, "attempts", format!("The {} attempts", item.attempts.len()), !item.attempts.is_empty()),
    ];
    let tab = |(view, name, label, _): (View, &str, String, bool)| Tab {
        link: files::link(call, &[("view", name), ("file", ""), ("row", ""), ("large", "")]) + "#views",
        is_current: view == current,
        label,
    };
    let tabs: Vec<Tab> = all.into_iter().filter(|(.., is_offered)| *is_offered).map(tab).collect();
    if tabs.len() > 1 { tabs } else { Vec::new() }
}

impl<'a> Review<'a> {
    fn add_changes(&mut self, site: &Site, call: &Call, view: View) -> Result<()> {
        let item: &'a Item = self.item;
        let run = &item.shown.run;
        let Some(engine) = item.engine.as_ref().filter(|_| item.status.work.is_some()) else { return Ok(()) };
        let changes = match view {
            View::All => changes::to_review(run, engine)?,
            View::LastTurn => changes::last_turn(run, engine)?,
            View::Attempts => {
                for attempt in &item.attempts {
                    let step = attempt.step.to_string();
                    let changes = changes::select(run, std::slice::from_ref(&step))?;
                    let page = diff::page(&site.context, engine, &changes, OF_ATTEMPT)?;
                    let of_step = Call::of_fields(Fields::from([("step".into(), step.clone())]));
                    let files = Files::new(&of_step, &format!("{}/runs/{}/diff", site.root, run.id()), page, None);
                    let choose = forms::review::choose(item, attempt);
                    self.columns.push(Column { attempt, choose, files: Files { prefix: step + "-", ..files } });
                }
                return Ok(());
            }
        };
        let page = diff::page(&site.context, engine, &changes, files::window(call)?)?;
        self.files = Some(Files::new(call, "", page, Some(item)));
        Ok(())
    }
}
