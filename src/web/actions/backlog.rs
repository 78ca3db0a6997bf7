//! Carries out the two forms that hand a backlog over: its preview, and then its start.

use crate::model::error::{Error, Result};
use crate::model::spec::{Origin, RunSpec, Target, Tasks};
use crate::ops::Context;
use crate::ops::query::batch;
use crate::ops::submit::{self, DryRun};
use crate::store::RunDir;
use crate::web::forms::{self, Form};
use crate::web::pages::start::context_in;
use crate::web::previews::Preview;
use crate::web::site::{Call, Site};

pub fn offered(site: &Site, call: &Call) -> Result<Vec<Form>> {
    Ok(vec![forms::start::backlog_form(&context_in(site, call)?)?])
}

pub fn offered_by_preview(site: &Site, call: &Call) -> Result<Vec<Form>> {
    Ok(Vec::from_iter(forms::start::previewed(call.part("id"), &*site.previews.get(call.part("id"))?)))
}

pub fn preview(site: &Site, call: &Call) -> Result<String> {
    Ok(page_of(site, read(&context_in(site, call)?, call)?))
}

fn page_of(site: &Site, preview: Preview) -> String {
    format!("/previews/{}", site.previews.add(preview))
}

/// If the backlog has changed since its preview, this starts nothing and leads to a new one.
pub fn start(site: &Site, call: &Call) -> Result<String> {
    let id = call.part("id");
    let shown = site.previews.get(id)?;
    let form = Call::of_fields(shown.fields.clone());
    let context = context_in(site, &form)?;
    let mut now = read(&context, &form)?;
    if now.summary.tasks != shown.summary.tasks || now.destination != shown.destination {
        now.notes.insert(0, "Nothing was started, since this has changed after the last preview.".into());
        return Ok(page_of(site, now));
    }
    site.previews.take(id)?;
    let submission = submit::submit(&context, spec(&context, &form)?)?;
    let runs: Vec<RunDir> = submission.runs.into_iter().map(|one| one.run).collect();
    let started = batch::of_submit(&context.home, &runs, &submission.earlier)?;
    Ok(started.map_or("/".into(), |batch| format!("/batches/{}", batch.id)))
}

fn read(context: &Context, call: &Call) -> Result<Preview> {
    let DryRun { preview, summary } = submit::dry_run(context, spec(context, call)?)?;
    let destination = match &preview.plan.work.landing {
        Some(landing) => format!("Each lands on {} once it is verified.", landing.onto),
        None if preview.plan.work.follower.is_some() => "Each gets a pull request once it is verified.".into(),
        None if preview.plan.workflow.has_trees() => "Their work is kept apart until you land it.".into(),
        None => "They work in the directory itself.".into(),
    };
    Ok(Preview {
        fields: call.fields.clone(),
        summary: summary.ok_or_else(|| Error::new("that is no backlog"))?,
        destination,
        notes: preview.plan.notes.clone(),
    })
}

fn spec(context: &Context, call: &Call) -> Result<RunSpec> {
    let tasks = match (call.get("each"), call.get("issues")) {
        (Some(name), None) => {
            let source = context.cwd()?.join(name);
            // Reading a pipe could hold the server up for good.
            if !source.is_file() && !source.is_dir() {
                return Err(Error::new(format!("there is no file or folder {}", source.display())));
            }
            Tasks::Each(source)
        }
        (None, Some(search)) => Tasks::Issues(search.into()),
        _ => return Err(Error::new("name the backlog's file or folder, or else a search for issues")),
    };
    let target = call.get("target").ok_or_else(|| Error::new("choose an agent or a chain"))?;
    let options = forms::start::options(call)?;
    Ok(RunSpec { target: Target::Named(target.into()), tasks, options, origin: Origin::User })
}
