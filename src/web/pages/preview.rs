//! What was understood of a backlog, before anything is started.

use askama::Template;

use super::start::context_in;
use crate::model::error::Result;
use crate::ui::backlog;
use crate::web::forms::{self, Form, Kind, Manner, variables};
use crate::web::previews::Preview;
use crate::web::site::{Call, Page, Site};

#[derive(Template)]
#[template(path = "preview.html", config = "src/ui/html/askama.toml")]
struct Shown<'a> {
    root: &'a str,
    preview: &'a Preview,
    headline: String,
    /// The one that starts it, if it has a task to start.
    forms: Vec<Form>,
    change: Form,
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let id = call.part("id");
    let preview = site.previews.get(id)?;
    let context = context_in(site, &Call::of_fields(preview.fields.clone()))?;
    let body = Shown {
        root: &site.root,
        preview: &preview,
        headline: backlog::headline(&preview.summary),
        forms: Vec::from_iter(forms::start::previewed(id, &preview)),
        change: forms::start::backlog_form(&context)?.filled_in(&preview.fields),
    };
    Page::new("Start a backlog", "start", &body).map(Page::slow)
}
