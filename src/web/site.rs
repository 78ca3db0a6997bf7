//! What every page and action is given, and what a page gives back.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use askama::Template;
use runner::digest;

use super::previews::Previews;
use super::sent::SentForms;
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::status::Status;
use crate::model::text;
use crate::ops::Context;
use crate::ops::query::overview::{Group, Overview, Scanner};
use crate::ops::query::status;
use crate::ops::review::item::Item;
use crate::ops::review::queue::{self, Landings};
use crate::store::{RunDir, Stamp};

pub struct Site {
    pub context: Context,
    pub token: String,
    /// The start of every address. A browser sends a cookie to each port of a host, but only below the cookie's
    /// path. So other servers on this machine, which do not know this one, are never sent the token.
    pub root: String,
    pub previews: Previews,
    pub sent: SentForms,
    /// Tells this server's pages from an earlier one's, which may have had other variables.
    pub started: u64,
    scanner: Mutex<Scanner>,
    landings: Mutex<Landings>,
    /// The review queue as it was last listed. To list it again for each item would take too long after a landing.
    queue: Mutex<Vec<RunId>>,
}

impl Site {
    pub fn new(context: Context, token: String) -> Site {
        let root = format!("/{}", &digest::of_bytes(token.as_bytes())[..12]);
        Site {
            context,
            token,
            root,
            previews: Previews::default(),
            sent: SentForms::default(),
            started: runner::now_nanos(),
            scanner: Mutex::default(),
            landings: Mutex::default(),
            queue: Mutex::default(),
        }
    }

    pub fn overview(&self, most: usize) -> Result<Overview> {
        self.scanner().scan(&self.context, most)
    }

    /// Fills in `work` and `dismissed`.
    pub fn add_work<'a>(&self, runs: impl IntoIterator<Item = &'a mut Status>) {
        self.scanner().works.add_to(&self.context, runs);
    }

    /// A run's status with its work, which counts the requests that are not read yet. This repairs nothing.
    pub fn status(&self, run: &RunDir) -> Status {
        self.statuses([run.clone()]).remove(0)
    }

    pub fn statuses(&self, runs: impl IntoIterator<Item = RunDir>) -> Vec<Status> {
        let read = |run: RunDir| Status { requests: run.requests_filed(), ..status::last_published(&run) };
        let mut statuses: Vec<Status> = runs.into_iter().map(read).collect();
        self.add_work(&mut statuses);
        statuses
    }

    pub fn review_queue(&self) -> Result<Vec<Group>> {
        let groups = queue::of(&self.context, self.overview(usize::MAX)?, &mut lock(&self.landings))?;
        let rows = groups.iter().flat_map(|group| &group.rows);
        *lock(&self.queue) = rows.map(|row| row.summary.status.run_id.clone()).collect();
        Ok(groups)
    }

    /// The runs of the queue as it was last listed, or as it is now if `run` was not in it then.
    pub fn queue_around(&self, run: &RunId) -> Result<Vec<RunId>> {
        if !lock(&self.queue).contains(run) {
            self.review_queue()?;
        }
        let mut queue = lock(&self.queue);
        queue.retain(|id| self.context.home.run(id).exists());
        Ok(queue.clone())
    }

    pub fn item(&self, run: &RunDir) -> Result<Item> {
        Item::read(&self.context, run, self.status(run), &mut lock(&self.landings))
    }

    /// Stands for all that a run's pages show of it and its work. `None` while another run of the work goes on.
    pub fn stamp(&self, run: &RunDir) -> Option<String> {
        let stamps = [Stamp::of(run.path()), run.status_stamp()];
        let work = self.scanner().works.get(&self.context, vec![run.work().ok()?]).pop()?;
        let is_elsewhere = work.stored.unfinished().is_some_and(|(other, _)| other.id() != run.id());
        (!is_elsewhere).then(|| format!("{:?}", (stamps, &work.stored.record, &work.version, &work.status)))
    }

    fn scanner(&self) -> MutexGuard<'_, Scanner> {
        lock(&self.scanner)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub type Fields = BTreeMap<String, String>;

pub struct Call {
    pub path: Fields,
    /// Those of the query, or of the form.
    pub fields: Fields,
}

impl Call {
    pub fn of_fields(fields: Fields) -> Call {
        Call { path: Fields::new(), fields }
    }

    pub fn part(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    pub fn run(&self, site: &Site) -> Result<RunDir> {
        site.context.find(self.part("id"))
    }

    /// For a form of the review queue, the address of what comes next there.
    pub fn next_in_queue(&self) -> Option<String> {
        let next = self.fields.get("next")?;
        Some(next.parse::<RunId>().map_or("/review".into(), |run| format!("/review/{run}")))
    }

    /// A blank field is an absent one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// With the line feeds and the indent that it was typed with.
    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).and(self.fields.get(name)).map(|typed| text::trim_lines(typed).replace("\r\n", "\n"))
    }

    pub fn parse<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get(name)
            .map(|text| text.parse().map_err(|_| Error::new(format!("`{text}` will not do for `{name}`"))))
            .transpose()
    }

    /// A word of `T`'s JSON.
    pub fn word<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.get(name)
            .map(|word| serde_json::from_value(word.into()).map_err(|error| Error::new(error).within(name)))
            .transpose()
    }

    /// This page's query with other values. An empty one is left out.
    pub fn link(&self, changes: &[(&str, &str)]) -> String {
        let mut fields: BTreeMap<&str, &str> = self.fields.iter().map(|(name, value)| (&**name, &**value)).collect();
        fields.extend(changes.iter().copied());
        fields.retain(|name, value| *name != "token" && !value.is_empty());
        format!("?{}", serde_urlencoded::to_string(fields).unwrap_or_default())
    }
}

pub struct Page {
    pub title: String,
    /// Its entry of the menu.
    pub section: &'static str,
    /// Milliseconds between two looks for news.
    pub every: u32,
    pub body: String,
}

impl Page {
    pub fn new(title: impl Into<String>, section: &'static str, body: &impl Template) -> Result<Page> {
        Ok(Page { title: title.into(), section, every: 200, body: body.render().map_err(Error::new)? })
    }

    /// For one that is costly to draw, or seldom changes.
    pub fn slow(self) -> Page {
        Page { every: 2000, ..self }
    }
}

/// One of a row of links.
pub struct Tab {
    pub label: String,
    pub link: String,
    pub is_current: bool,
}
