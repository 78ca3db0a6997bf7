//! Carries out a form. Each returns the address of the page that shows what came of it.

use std::slice;

use super::pages::start::context_in;
use super::site::{Call, Site};
use super::start_form::{self, budget};
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::spec::{Origin, RunSpec, Target, Tasks};
use crate::model::units;
use crate::ops::Context;
use crate::ops::control::approval;
use crate::ops::control::{self, dismiss, resume, talk};
use crate::ops::deliver::{from_anywhere, land, pull_request};
use crate::ops::query::{batch, definitions};
use crate::ops::schedule;
use crate::ops::submit::recheck;
use crate::ops::submit::{self, continuation, rerun};

fn page_of(run: &RunId) -> String {
    format!("/runs/{run}")
}

pub fn on_run(site: &Site, call: &Call) -> Result<String> {
    let (context, run, step, text) = (&site.context, &call.run(site)?, call.get("step"), call.text("text"));
    let is_on = |name| call.get(name).is_some();
    // An answer must not reach a question that its giver has not seen.
    if call.parse("seen")?.is_some_and(|seen: u32| seen != run.requests_filed()) {
        return Err(Error::new("the run has moved on since this was shown").hint("look at it again"));
    }
    let mut shown = run.clone();
    match call.part("action") {
        "answer" => _ = talk::answer(context, run, step, text.unwrap_or_default())?,
        "approve" if is_on("exact") => _ = approval::approve_exactly(context, run)?,
        "approve" => _ = approval::approve(context, run)?,
        "reject" => _ = talk::reject(context, run, step, text)?,
        "steer" => _ = talk::steer(context, run, step, text.unwrap_or_default(), is_on("interrupt"))?,
        "pause" => _ = control::pause(context, run)?,
        "cancel" => _ = control::cancel(context, slice::from_ref(run), false)?,
        "resume" => {
            let (failed, repin, budget) = (is_on("failed"), is_on("repin"), budget(call)?);
            let total_cost = call.get("total-cost").map(units::parse_dollars).transpose().map_err(Error::new)?;
            let options = resume::Options { failed, repin, budget, total_cost, message: text, ..Default::default() };
            if total_cost.is_none() {
                resume::resume(context, run, &options)?;
            } else if let Some(refusal) =
                control::batch::resume(context, &batch::of_run(run)?, &options)?.refusals.pop()
            {
                return Err(refusal);
            }
        }
        "continue" => {
            let options = continuation::Options { step: step.map(Into::into), ..Default::default() };
            shown = continuation::continue_run(context, run, text.unwrap_or_default(), &options)?.run;
        }
        "rerun" => {
            let from = Vec::from_iter(call.text("from"));
            let request = rerun::Request { from, reuse: is_on("reuse"), ..Default::default() };
            shown = rerun::prepare(context, run, &request)?.submit(context)?.0.run;
        }
        "recheck" => {
            let request = recheck::Request { verify: call.text("verify"), worktree_setup: call.text("worktree-setup") };
            shown = recheck::recheck(context, run, &request)?.run;
        }
        "apply" => _ = from_anywhere::apply(context, run)?,
        "pr" => {
            let options = pull_request::Options {
                draft: is_on("draft"),
                branch: call.text("branch"),
                onto: call.text("onto"),
                ..Default::default()
            };
            from_anywhere::pull_request(context, run, &options)?;
        }
        "dismiss" => _ = dismiss::dismiss(context, slice::from_ref(run), text.as_deref())?,
        "restore" => _ = dismiss::restore(context, slice::from_ref(run))?,
        action @ ("land" | "send-back") => {
            let usual = u32::from(action == "send-back");
            let (onto, verify, retries) =
                (call.text("onto"), call.text("verify"), call.parse("retries")?.unwrap_or(usual));
            shown = land::land_where_submitted(
                context,
                run,
                &land::Options { onto, verify, retries, ..Default::default() },
            )?
            .run;
        }
        other => return Err(Error::new(format!("a run has no action `{other}`"))),
    }
    Ok(page_of(shown.id()))
}

pub fn on_batch(site: &Site, call: &Call) -> Result<String> {
    let context = &site.context;
    let batch = batch::find(context, call.part("id"))?;
    match call.part("action") {
        "cancel" => _ = control::batch::cancel(context, &batch, false)?,
        "resume" => {
            let total_cost = call.get("total-cost").map(units::parse_dollars).transpose().map_err(Error::new)?;
            let resumed =
                control::batch::resume(context, &batch, &resume::Options { total_cost, ..Default::default() })?;
            resumed.refusals.into_iter().next().map_or(Ok(()), Err)?;
        }
        "land" => {
            let head = batch::heads(context, &batch).into_iter().next();
            let cwd = head.map(|head| head.plan_as_submitted()).transpose()?.map(|plan| plan.workflow.cwd);
            let options = land::Options { onto: call.text("onto"), ..Default::default() };
            return Ok(page_of(land::batch::land(&Context { cwd, ..context.clone() }, &batch, &options)?.run.id()));
        }
        other => return Err(Error::new(format!("a batch has no action `{other}`"))),
    }
    Ok(format!("/batches/{}", batch.id))
}

pub fn start(site: &Site, call: &Call) -> Result<String> {
    let (context, name) = (context_in(site, call)?, call.get("chain").unwrap_or_default());
    let chain = definitions::chains(&context)?.usable.into_iter().find(|chain| chain.name == name);
    let chain = chain.ok_or_else(|| Error::new(format!("there is no saved chain `{name}` there")))?;
    let target = Target::Named(chain.path.map_or(chain.name, |path| path.to_string_lossy().into_owned()));
    let options = start_form::options(call)?;
    let tasks = Tasks::Text(call.text("text").unwrap_or_default());
    Ok(page_of(submit::submit_one(&context, RunSpec { target, tasks, options, origin: Origin::User })?.run.id()))
}

pub fn on_schedule(site: &Site, call: &Call) -> Result<String> {
    let (context, name, mut fired) = (&site.context, call.part("name"), Vec::new());
    match call.part("action") {
        "fire" => fired = schedule::run(context, name)?.runs,
        "pause" => _ = schedule::set_paused(context, name, true)?,
        "resume" => _ = schedule::set_paused(context, name, false)?,
        "remove" => schedule::remove(context, name)?,
        other => return Err(Error::new(format!("a schedule has no action `{other}`"))),
    }
    Ok(fired.first().map_or("/schedules".into(), page_of))
}
