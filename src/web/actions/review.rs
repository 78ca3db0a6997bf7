//! The forms of the review queue.

use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::work::QuotedLine;
use crate::ops::review::comments::{self, NewComment};
use crate::ops::review::{Shown, decide};
use crate::web::forms::review::CHOSEN;
use crate::web::forms::{self, Form, variables};
use crate::web::pages::outcome::Decided;
use crate::web::site::{Call, Site};

pub fn offered(site: &Site, call: &Call) -> Result<Vec<Form>> {
    Ok(forms::review::offered(site, &site.item(&call.run(site)?)?))
}

pub fn act(site: &Site, call: &Call) -> Result<String> {
    let context = &variables::added_to(&site.context, call);
    let item = site.item(&call.run(site)?)?;
    forms::require_one_of(call, &forms::review::offered(site, &item))?;
    let run = &item.shown.run;
    let (decided, other) = match call.part("action") {
        "accept" => (Decided::Accepted, decide::accept(context, &item)?),
        "send-back" => (Decided::SentBack, Some(decide::send_back(context, &item, call.text("text").as_deref())?)),
        "dismiss" => (Decided::Dismissed, decide::dismiss(context, &item).map(|()| None)?),
        staying => {
            match staying {
                "comment" => comments::change(context, run, vec![comment(call)?], &[])?,
                "remove" => comments::change(context, run, Vec::new(), call.text("comment").as_slice())?,
                "choose" => decide::choose(context, &item, &call.parse("step")?.unwrap_or_default())?,
                other => return Err(Error::new(format!("the queue has no action `{other}`"))),
            }
            let query = call.get("query").filter(|query| query.starts_with('?') && query.is_ascii());
            return Ok(format!("/review/{}{}", run.id(), query.unwrap_or_default()));
        }
    };
    let next = call.next_in_queue().unwrap_or("/review".into());
    Ok(next + &decided.query(Some(run.id()), other.as_ref().map(|other| other.id())))
}

fn comment(call: &Call) -> Result<NewComment> {
    let exactly = |name: &str| call.fields.get(name).cloned().unwrap_or_default();
    let line = call.word("kind")?.zip(call.parse("number")?);
    let line = line.map(|(kind, number)| QuotedLine { file: exactly("file"), kind, number, code: exactly("code") });
    Ok(NewComment { line, text: call.text("text").unwrap_or_default() })
}

pub fn offered_by_queue(_: &Site, _: &Call) -> Result<Vec<Form>> {
    Ok(vec![forms::review::land_together()])
}

pub fn land_together(site: &Site, call: &Call) -> Result<String> {
    let mut chosen = Vec::new();
    for (id, value) in call.fields.iter().filter_map(|(name, value)| Some((name.strip_prefix(CHOSEN)?, value))) {
        let run = site.context.home.run(&id.parse::<RunId>().map_err(Error::new)?);
        let (version, branch) = value.split_once(' ').unwrap_or_default();
        chosen.push((Shown { run, version: version.into() }, branch.to_owned()));
    }
    if chosen.is_empty() {
        return Err(Error::new("no work is chosen").hint("tick what is to land"));
    }
    chosen.sort_by_cached_key(|(shown, _)| shown.run.plan_as_submitted().map(|plan| plan.submitted).ok());
    let landings = decide::land_together(&variables::added_to(&site.context, call), &chosen)?;
    Ok(format!("/review{}", Decided::Accepted.query(None, landings.first().map(|landing| landing.id()))))
}
