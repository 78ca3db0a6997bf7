//! One batch: how far each of its tasks has got, and what can be done with all of them.

use askama::Template;

use crate::model::batch_progress::{BatchProgress, TaskState};
use crate::model::error::Result;
use crate::model::outcome::Cap;
use crate::ops::query::batch;
use crate::ui::html::batch::{Section, sections};
use crate::web::forms::{self, Form, Kind, Manner};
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
    let paused = progress.tasks.iter().filter(|task| task.state == TaskState::Paused);
    let mut statuses = paused.filter_map(|task| site.context.home.run(task.run()).status());
    let is_capped = statuses.any(|status| status.cause.cap == Some(Cap::Total));
    let body = Batch {
        root: &site.root,
        title: progress.line(),
        progress: &progress,
        forms: forms::of_batch(&progress, is_capped),
        sections: sections(&site.context, &progress, |heads| site.add_work(heads)),
        run_link: format!("{}/runs/", site.root),
    };
    let page = Page::new(progress.line(), "runs", &body)?;
    Ok(if progress.tasks.len() > FEW_TASKS { page.slow() } else { page })
}
