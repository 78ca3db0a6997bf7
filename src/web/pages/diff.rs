//! A run's saved changes, file by file.

use std::io::BufReader;

use askama::Template;

use super::run::Head;
use crate::model::error::Result;
use crate::model::status::Status;
use crate::ops::deliver::changes;
use crate::ops::query::summary::RunSummary;
use crate::ui::html::diff::{self, Diff};
use crate::web::forms::{Kind, Manner};
use crate::web::site::{Call, Page, Site, Tab};

/// About how many bytes of the page the files take.
const ROOM: usize = 512 << 10;

#[derive(Template)]
#[template(path = "diff.html", config = "src/ui/html/askama.toml")]
struct Changes<'a> {
    root: &'a str,
    head: Head,
    status: &'a Status,
    /// One for each tree, if there are several.
    parts: Vec<Tab>,
    /// No step that changed anything has completed.
    is_unfinished: bool,
    skipped: usize,
    diff: Diff,
    further: String,
}

pub fn stamp(site: &Site, call: &Call) -> Option<String> {
    site.stamp(&call.run(site).ok()?)
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let run = call.run(site)?;
    let (status, complete) = (RunSummary::of(site.status(&run)).status, changes::select(&run, &[])?);
    let is_unfinished = complete.units.is_empty();
    let changes = if is_unfinished { changes::all(&run)? } else { complete };
    let (part, skipped): (usize, usize) = (call.parse("part")?.unwrap_or(0), call.parse("from")?.unwrap_or(0));
    let diff = match changes.units.get(part) {
        Some(unit) => diff::read(BufReader::new(changes.diff(&site.context, unit)?), skipped, ROOM)?,
        None => Diff::default(),
    };
    let tabs = changes.units.iter().enumerate().filter(|_| changes.units.len() > 1).map(|(index, unit)| Tab {
        label: format!("step {}", unit.name()),
        link: call.link(&[("part", &index.to_string()), ("from", "")]),
        is_current: index == part,
    });
    let further = call.link(&[("from", &(skipped + diff.files.len()).to_string())]);
    let head = Head::of(site, &status, true);
    let page = Changes {
        root: &site.root,
        head,
        status: &status,
        parts: tabs.collect(),
        is_unfinished,
        skipped,
        diff,
        further,
    };
    Page::new(format!("Changes of {}", run.id()), "runs", &page)
}
