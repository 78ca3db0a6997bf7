//! One batch: how far each of its tasks has got, and what can be done with all of them.

use askama::Template;

use crate::model::batch_progress::BatchProgress;
use crate::model::error::Result;
use crate::ops::query::batch;
use crate::ui::html::batch::{Section, sections};
use crate::web::forms::{self, Form, Kind, Manner, variables};
use crate::web::site::{Call, Page, Site};

/// A batch with more tasks is drawn again less often.
const FEW_TASKS: usize = 50;

#[derive(Template)]
#[template(path = "batch.html", config = "src/ui/html/askama.toml")]
struct Batch<'a> {
    root: &'a str,
    title: String,
    progress: &'a BatchProgress,
    forms: Vec<Form>,
    sections: Vec<Section>,
    /// What a run's id follows in the link to it.
    run_link: String,
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let record = batch::find(&site.context, call.part("id"))?;
    let progress = batch::progress(&site.context, &record);
    let body = Batch {
        root: &site.root,
        title: progress.line(),
        progress: &progress,
        forms: forms::batch::offered(site, &progress),
        sections: sections(&site.context, &progress, |heads| site.add_work(heads)),
        run_link: format!("{}/runs/", site.root),
    };
    let page = Page::new(progress.line(), "runs", &body)?;
    Ok(if progress.tasks.len() > FEW_TASKS { page.slow() } else { page })
}
