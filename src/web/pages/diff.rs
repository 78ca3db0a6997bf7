//! A run's saved changes, file by file.

use askama::Template;

use super::files::{self, Files};
use super::run::Head;
use crate::model::error::Result;
use crate::model::status::Status;
use crate::ops::deliver::changes;
use crate::ops::review::diff;
use crate::web::forms::{Kind, Manner, variables};
use crate::web::site::{Call, Page, Site};

#[derive(Template)]
#[template(path = "diff.html", config = "src/ui/html/askama.toml")]
struct Changes<'a> {
    root: &'a str,
    head: Head,
    status: &'a Status,
    /// Why these are not the changes that would land.
    caution: Option<String>,
    files: Files,
}

pub fn stamp(site: &Site, call: &Call) -> Option<String> {
    site.stamp(&call.run(site).ok()?)
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let run = call.run(site)?;
    let status = site.status(&run);
    let engine = run.load()?;
    let (changes, caution) = match call.get("step") {
        Some(step) => {
            (changes::select(&run, &[step.into()])?, Some(format!("These are only the changes of step {step}.")))
        }
        None => {
            let is_unfinished = engine.complete_units().is_empty() && engine.saved_commits().next().is_some();
            (changes::to_review(&run, &engine)?, is_unfinished.then(|| "These changes are not complete.".into()))
        }
    };
    let files = Files::new(call, "", diff::page(&site.context, &engine, &changes, files::window(call)?)?, None);
    let mut head = Head::of(site, &status, true);
    if call.get("step").is_some() {
        head.forms.clear();
    }
    Page::new(
        format!("Changes of {}", run.id()),
        "runs",
        &Changes { root: &site.root, head, status: &status, caution, files },
    )
}
