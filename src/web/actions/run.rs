//! The forms of a run.

use std::slice;

use crate::model::error::{Error, Result};
use crate::model::fact::Request;
use crate::model::units;
use crate::ops::control::{self, approval, dismiss, resume, talk};
use crate::ops::deliver::{follow, from_anywhere, land, pull_request};
use crate::ops::query::batch;
use crate::ops::review::decide;
use crate::ops::submit::{continuation, recheck, rerun};
use crate::web::forms::start::budget;
use crate::web::forms::{self, Form, variables};
use crate::web::site::{Call, Site};

pub fn offered(site: &Site, call: &Call) -> Result<Vec<Form>> {
    Ok(forms::run::offered(site, &site.status(&call.run(site)?)))
}

pub fn act(site: &Site, call: &Call) -> Result<String> {
    let context = &variables::added_to(&site.context, call);
    let run = &call.run(site)?;
    let (step, text) = (call.get("step"), call.text("text"));
    let is_on = |name| call.get(name).is_some();
    let mut shown = run.clone();
    match call.part("action") {
        "answer" => _ = talk::answer(context, run, step, text.unwrap_or_default())?,
        "approve" if is_on("exact") => _ = approval::approve_exactly(context, run)?,
        "approve" => _ = approval::approve(context, run)?,
        "reject" => _ = talk::reject(context, run, step, text)?,
        "steer" => _ = talk::steer(context, run, step, text.unwrap_or_default(), is_on("interrupt"))?,
        "pause" => _ = control::pause(context, run)?,
        // The page shows that it is cancelling, so this does not wait for its end.
        "cancel" => _ = control::request(context, run, &Request::Cancel, None)?,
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
            let from = Vec::from_iter(call.get("from").map(Into::into));
            let request = rerun::Request { from, reuse: is_on("reuse"), ..Default::default() };
            shown = rerun::prepare(context, run, &request)?.submit(context)?.0.run;
        }
        "recheck" => {
            let request = recheck::Request { verify: call.text("verify"), worktree_setup: call.text("worktree-setup") };
            shown = recheck::recheck(context, run, &request)?.run;
        }
        "apply" => _ = from_anywhere::apply(context, run)?,
        "pr" if is_on("follow") => {
            let options = follow::Options {
                draft: is_on("draft"),
                onto: call.text("onto"),
                branch: call.text("branch"),
                retries: call.parse("retries")?,
                budget: budget(call)?,
                ..Default::default()
            };
            shown = follow::start(context, run, &options)?.run;
        }
        "pr" if call.get("retries").or(call.get("max-cost")).is_some() => {
            return Err(Error::new("retries and a cap are for a follower").hint("tick the box that follows it"));
        }
        "pr" => {
            let options = pull_request::Options {
                branch: call.text("branch"),
                draft: is_on("draft"),
                onto: call.get("onto").map(Into::into),
                ..Default::default()
            };
            from_anywhere::pull_request(context, run, &options)?;
        }
        "dismiss" => _ = dismiss::dismiss(context, slice::from_ref(run), text.as_deref())?,
        "restore" => _ = dismiss::restore(context, slice::from_ref(run))?,
        action @ ("land" | "send-back") => {
            let status = site.status(run);
            forms::require_one_of(call, &forms::run::offered(site, &status))?;
            let options = land::Options {
                onto: Some(call.get("onto").ok_or_else(|| Error::new("name the branch to land on"))?.into()),
                verify: call.text("verify"),
                retries: call.parse("retries")?.unwrap_or(u32::from(action == "send-back")),
                ..Default::default()
            };
            shown = decide::land_as_shown(context, &[status], options)?;
        }
        other => return Err(Error::new(format!("a run has no action `{other}`"))),
    }
    Ok(call.next_in_queue().unwrap_or(format!("/runs/{}", shown.id())))
}
