//! The schedules.

use askama::Template;

use crate::model::Millis;
use crate::model::error::Result;
use crate::ops::schedule::{self, Listing};
use crate::ui::schedules as words;
use crate::web::forms::{self, Form, Kind, Manner, variables};
use crate::web::site::{Call, Page, Site};

#[derive(Template)]
#[template(path = "schedules.html", config = "src/ui/html/askama.toml")]
struct Schedules<'a> {
    root: &'a str,
    all: Vec<(Vec<Form>, Listing)>,
    /// Nothing would fire them.
    warning: Option<String>,
    now: Millis,
}

pub fn draw(site: &Site, _: &Call) -> Result<Page> {
    let all = schedule::list(&site.context)?;
    let warning = if all.iter().any(|one| one.next.is_some()) { schedule::unattended(&site.context) } else { None };
    let all = all.into_iter().map(|one| (forms::schedule::offered(&one), one)).collect();
    let page = Page::new("Schedules", "schedules", &Schedules { root: &site.root, all, warning, now: runner::now() })?;
    // Each look runs `crontab`.
    Ok(Page { every: 1000, ..page })
}
