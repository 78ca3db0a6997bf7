//! The forms of a schedule.

use crate::model::error::{Error, Result};
use crate::ops::schedule;
use crate::web::forms::{self, Form};
use crate::web::site::{Call, Site};

pub fn offered(site: &Site, call: &Call) -> Result<Vec<Form>> {
    Ok(forms::schedule::find(site, call.part("name")).iter().flat_map(forms::schedule::offered).collect())
}

pub fn act(site: &Site, call: &Call) -> Result<String> {
    let (context, name) = (&site.context, call.part("name"));
    let mut fired = Vec::new();
    match call.part("action") {
        "fire" => fired = schedule::run(context, name)?.runs,
        "pause" => _ = schedule::set_paused(context, name, true)?,
        "resume" => _ = schedule::set_paused(context, name, false)?,
        "remove" => schedule::remove(context, name)?,
        other => return Err(Error::new(format!("a schedule has no action `{other}`"))),
    }
    Ok(fired.first().map_or("/schedules".into(), |run| format!("/runs/{run}")))
}
