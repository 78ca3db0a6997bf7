//! `cohort report --batch`: all the tasks of a batch on one HTML page that loads nothing.

use std::io::Write;

use askama::Template;
use jiff::tz::TimeZone;

use crate::model::batch::BatchRecord;
use crate::model::error::Result;
use crate::model::units;
use crate::ops::Context;
use crate::ops::query;
use crate::ops::query::overview::size_of;
use crate::ops::query::work_cache::WorkCache;
use crate::ui::html::batch::{self, Section};
use crate::ui::{html, overview, screen};

#[derive(Template)]
#[template(path = "batch_report.html", config = "src/ui/html/askama.toml")]
struct Page {
    title: String,
    facts: Vec<(&'static str, String)>,
    sections: Vec<Section>,
}

pub fn write(context: &Context, record: &BatchRecord, out: &mut dyn Write) -> Result<()> {
    let progress = query::batch::progress(context, record);
    let mut sections = batch::sections(context, &progress, |heads| WorkCache::default().add_to(context, heads));
    for row in sections.iter_mut().flat_map(|section| &mut section.rows) {
        let size = row.head.as_ref().and_then(|head| size_of(context, &context.home.run(head)));
        row.size = size.map(overview::size).unwrap_or_default();
    }
    let time = |millis| units::zoned(millis, &TimeZone::UTC).strftime("%F %T %Z").to_string();
    let usage = progress.usage();
    let mut facts = vec![
        ("Batch", record.id.to_string()),
        ("Submitted", if record.submitted > 0 { time(record.submitted / 1_000_000) } else { String::new() }),
        ("As of", time(runner::now())),
        ("Usage", screen::spending(usage.tokens, usage.cost())),
        ("Landing", record.landing.as_ref().map(ToString::to_string).unwrap_or_default()),
    ];
    facts.retain(|(_, value)| !value.is_empty());
    Ok(out.write_all(html::render(&Page { title: progress.line(), facts, sections })?.as_bytes())?)
}
