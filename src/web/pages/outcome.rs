//! The line that says what has come of the last decision in the review queue. It is in the next page's query.

use serde::{Deserialize, Serialize};

use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::status::Status;
use crate::model::work::WorkAction;
use crate::ui::{screen, work};
use crate::web::forms::{self, Form, hidden};
use crate::web::site::{Call, Site};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decided {
    Accepted,
    SentBack,
    Dismissed,
}

impl Decided {
    /// `started` is the landing or the continuation that has come of it.
    pub fn query(self, about: Option<&RunId>, started: Option<&RunId>) -> String {
        let named = |name, run: Option<&RunId>| run.map(|run| format!("&{name}={run}")).unwrap_or_default();
        let word = serde_urlencoded::to_string([("decided", self)]).unwrap_or_default();
        format!("?{word}{}{}", named("about", about), named("started", started))
    }
}

pub struct Outcome {
    pub text: String,
    /// With its state.
    pub started: Option<(RunId, String)>,
    pub undo: Option<Form>,
}

impl Outcome {
    pub fn of(site: &Site, call: &Call) -> Result<Option<Outcome>> {
        let Some(decided) = call.word::<Decided>("decided")? else { return Ok(None) };
        let about = status_named(site, call, "about");
        let title = about.as_ref().map_or("the chosen work".into(), |status| format!("“{}”", work::title(status, 60)));
        let verb = match decided {
            Decided::Accepted => "accepted",
            Decided::SentBack => "sent back",
            Decided::Dismissed => "dismissed",
        };
        let dismissed = about.filter(|_| decided == Decided::Dismissed).map(|status| status.run_id);
        let undo = dismissed.and_then(|id| {
            let status = site.status(&site.context.home.run(&id));
            let restore = forms::run::with_actions(site, &status, |action| action == WorkAction::Restore).pop()?;
            Some(restore.labelled("Undo").with([hidden("next", id)]))
        });
        let started = status_named(site, call, "started").map(|it| (it.run_id.clone(), screen::state(&it)));
        Ok(Some(Outcome { text: format!("You {verb} {title}."), started, undo }))
    }
}

/// Of the run that a field of the query names.
pub fn status_named(site: &Site, call: &Call, name: &str) -> Option<Status> {
    site.context.home.run(&call.get(name)?.parse().ok()?).status()
}
