//! The schedules.

use askama::Template;

use crate::model::Millis;
use crate::model::error::Result;
use crate::ops::schedule::{self, Listing};
use crate::ui::schedules as words;
use crate::web::forms::{self, Form, Kind, Manner};
use crate::web::site::{Call, Page, Site};

#[derive(Template)]
#[template(path = "schedules.html", config = "src/ui/html/askama.toml")]
struct Schedules<'a> {
    root: &'a str,
    all: Vec<(Vec<Form>, Listing)>,
    now: Millis,
}

pub fn draw(site: &Site, _: &Call) -> Result<Page> {
    let all = schedule::list(&site.context)?.into_iter().map(|one| (forms::of_schedule(&one), one)).collect();
    Page::new("Schedules", "schedules", &Schedules { root: &site.root, all, now: runner::now() })
}
