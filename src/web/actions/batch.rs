//! The forms of a batch.

use crate::model::error::{Error, Result};
use crate::model::units;
use crate::ops::control::{self, resume};
use crate::ops::deliver::land;
use crate::ops::query::batch;
use crate::ops::review::decide;
use crate::web::forms::{self, Form, variables};
use crate::web::site::{Call, Site};

pub fn offered(site: &Site, call: &Call) -> Result<Vec<Form>> {
    let batch = batch::find(&site.context, call.part("id"))?;
    Ok(forms::batch::offered(site, &batch::progress(&site.context, &batch)))
}

pub fn act(site: &Site, call: &Call) -> Result<String> {
    let context = &variables::added_to(&site.context, call);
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
            let mut heads = forms::batch::landable(site, &batch::progress(context, &batch));
            // A task may have ended since the form was checked.
            heads.retain(|head| call.get("runs").unwrap_or_default().split(' ').any(|id| id == head.run_id.as_str()));
            let onto = call.get("onto").ok_or_else(|| Error::new("name the branch to land on"))?;
            let options = land::Options { onto: Some(onto.into()), ..Default::default() };
            return Ok(format!("/runs/{}", decide::land_as_shown(context, &heads, options)?.id()));
        }
        other => return Err(Error::new(format!("a batch has no action `{other}`"))),
    }
    Ok(format!("/batches/{}", batch.id))
}
