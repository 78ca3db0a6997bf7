//! The review queue as a list, in which work can be chosen and landed together.

use askama::Template;

use super::outcome::Outcome;
use super::runs::{self, Row};
use crate::model::error::Result;
use crate::model::plan::Plan;
use crate::model::status::Status;
use crate::ops::query::overview;
use crate::ops::review::queue::Branches;
use crate::ops::review::{self, item};
use crate::ui;
use crate::web::forms::review::CHOSEN;
use crate::web::forms::{self, Form, Kind, Manner, variables};
use crate::web::site::{Call, Page, Site};

#[derive(Template)]
#[template(path = "queue.html", config = "src/ui/html/askama.toml")]
struct Queue<'a> {
    root: &'a str,
    outcome: Option<Outcome>,
    sections: Vec<(&'static str, Vec<Entry>)>,
    /// Present if any work can be chosen.
    land: Option<Form>,
}

struct Entry {
    row: Row,
    is_verified: bool,
    /// The state that it is shown in and its branch, if it can land with no approval.
    choice: Option<(String, String)>,
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let mut branches = Branches::default();
    let mut plans: Vec<Plan> = Vec::new();
    let mut choice = |status: &Status| {
        let run = site.context.home.run(&status.run_id);
        let plan = run.plan_as_submitted().ok()?;
        let branch = branches.of(&site.context, &plan)?;
        if plans.iter().all(|other| other.variables != plan.variables) {
            plans.push(plan);
        }
        // The overview's copy of the status may lack what has happened to other runs of the work.
        Some((review::version(&site.status(&run)), branch))
    };
    let mut entry = |row: &overview::Row| Entry {
        row: runs::row(site, &row.summary, row.size(&site.context)),
        is_verified: row.summary.status.work.as_ref().is_some_and(|work| work.verified),
        choice: Some(&row.summary.status).filter(|status| item::can_land_as_it_is(status)).and_then(&mut choice),
    };
    let groups = site.review_queue()?;
    let sections =
        groups.iter().map(|it| (ui::overview::heading(it.section), it.rows.iter().map(&mut entry).collect()));
    let sections = sections.collect();
    let land = Form { variables: variables::fields(&site.context, &plans), ..forms::review::land_together() };
    let count: usize = groups.iter().map(|group| group.rows.len()).sum();
    let page = Queue {
        root: &site.root,
        outcome: Outcome::of(site, call)?,
        sections,
        land: (!plans.is_empty()).then_some(land),
    };
    Ok(Page::new(if count > 0 { format!("({count}) Review") } else { "Review".into() }, "review", &page)?.slow())
}
