//! The first page: what needs a person, what is at work, and then all runs, or those that a search finds.

use askama::Template;

use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::status::Status;
use crate::model::{Millis, text, units};
use crate::ops::deliver::checks::Standing;
use crate::ops::query::glance::{self, Glance};
use crate::ops::query::morning::{Need, Work};
use crate::ops::query::status;
use crate::ui::{morning, screen, tables};
use crate::web::site::{Call, Page, Site};

const SHOWN: usize = 30;
/// How many runs one page of a search looks through.
const SEARCHED: usize = 5000;
const STATES: [&str; 6] = ["queued", "running", "paused", "complete", "failed", "cancelled"];
const SPANS: [(&str, &str); 3] = [("1d", "the last day"), ("7d", "the last week"), ("30d", "the last 30 days")];

#[derive(Template)]
#[template(path = "runs.html", config = "src/ui/html/askama.toml")]
struct Runs<'a> {
    root: &'a str,
    call: &'a Call,
    sections: Vec<Section>,
    is_filtered: bool,
    /// The link to the older runs.
    further: Option<String>,
}

struct Section {
    heading: &'static str,
    rows: Vec<Row>,
    /// How many are left out.
    more: usize,
}

pub struct Row {
    pub id: RunId,
    pub state: State,
    pub word: String,
    pub title: String,
    /// Its question, or its error.
    pub why: String,
    pub details: Vec<String>,
    /// Of its work: the class, and the word.
    pub standing: Option<(&'static str, &'static str)>,
}

pub fn title(status: &Status) -> String {
    let names: Vec<String> =
        [&status.label, &status.task].into_iter().flatten().map(|name| text::gist(name, 140)).collect();
    if names.is_empty() { text::gist(&status.name, 140) } else { names.join(": ") }
}

/// A run's state, with what qualifies it.
pub fn word(site: &Site, status: &Status) -> String {
    let is_stale = glance::is_stale(&site.context.home.run(&status.run_id), status);
    screen::state(status) + if is_stale { " (stale)" } else { "" }
}

pub fn row(site: &Site, Glance { status, steps, done }: &Glance, work: Option<&Work>) -> Row {
    let failed = status.steps.iter().find_map(|step| Some(format!("step {}: {}", step.id, step.cause.error.as_ref()?)));
    let why =
        status.question.clone().or(status.cause.error.clone()).or(failed).filter(|_| status.state != State::Cancelled);
    let [_, cost] = tables::usage(status);
    let minutes = runner::now().saturating_sub(status.started_at) / 60_000;
    let details = [
        work.map(morning::size),
        status.schedule.as_ref().map(|name| format!("schedule {name}")),
        status.cwd.file_name().map(|name| name.to_string_lossy().into_owned()),
        (*steps > 1).then(|| format!("{done}/{steps} steps")),
        Some(cost).filter(|cost| cost.starts_with('$')),
        Some(match minutes {
            0 => "just now".into(),
            1..60 => format!("{minutes}m ago"),
            60.. => format!("{} ago", units::duration(minutes * 60_000)),
        }),
    ];
    let class = |standing| if standing == Standing::Verified { "complete" } else { "paused" };
    Row {
        id: status.run_id.clone(),
        state: status.state,
        word: word(site, status),
        title: title(status),
        why: text::gist(&why.unwrap_or_default(), 240),
        details: details.into_iter().flatten().collect(),
        standing: work.map(|work| (class(work.standing), morning::standing(work.standing).1)),
    }
}

struct Filter {
    words: Vec<String>,
    state: Option<State>,
    since: Millis,
}

impl Filter {
    fn of(call: &Call) -> Result<Filter> {
        let span = call.get("since").map(units::parse_duration).transpose().map_err(Error::new)?;
        Ok(Filter {
            words: call.get("q").unwrap_or_default().split_whitespace().map(str::to_lowercase).collect(),
            state: call.word("state")?,
            since: span.map_or(0, |span| runner::now().saturating_sub(span)),
        })
    }

    fn admits(&self, status: &Status) -> bool {
        let texts = [&status.label, &status.task, &status.schedule, &status.cause.error].into_iter().flatten();
        let texts: Vec<&str> = texts.map(String::as_str).collect();
        let all =
            format!("{} {} {} {}", status.run_id, status.name, status.cwd.display(), texts.join(" ")).to_lowercase();
        self.state.is_none_or(|state| state == status.state)
            && status.started_at >= self.since
            && self.words.iter().all(|word| all.contains(word))
    }
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let is_filtered = ["q", "state", "since", "before"].iter().any(|name| call.get(name).is_some());
    let (mut sections, needy) = if is_filtered { (Vec::new(), 0) } else { overview(site)? };
    let (filter, before) = (Filter::of(call)?, call.get("before"));
    let is_shown = |id: &RunId| sections.iter().flat_map(|section| &section.rows).any(|row| row.id == *id);
    let mut runs = status::newest(&site.context)?;
    if before.is_some() {
        runs.find(|run| Some(run.id().as_str()) == before);
    }
    let (mut rows, mut further) = (Vec::new(), None);
    for (count, run) in (1..).zip(runs.by_ref().filter(|run| !is_shown(run.id()))) {
        let glance = glance::glance(&run, |_| {});
        rows.extend(filter.admits(&glance.status).then(|| row(site, &glance, None)));
        if rows.len() == SHOWN || count == SEARCHED {
            further = Some(call.link(&[("before", run.id().as_str())]));
            break;
        }
    }
    let further = further.filter(|_| runs.next().is_some());
    sections.push(Section { heading: if is_filtered { "Found" } else { "Earlier" }, rows, more: 0 });
    sections.retain(|section| !section.rows.is_empty());
    let title = if needy > 0 { format!("({needy}) Runs") } else { "Runs".into() };
    let page = Page::new(title, "runs", &Runs { root: &site.root, call, sections, is_filtered, further })?;
    Ok(if is_filtered { page.slow() } else { page })
}

/// Also returns how many runs need a person.
fn overview(site: &Site) -> Result<(Vec<Section>, usize)> {
    let found = site.survey()?;
    let section = |wanted: Need| {
        let own = found.needy.iter().filter(|(need, ..)| *need == wanted);
        let rows = own.map(|(_, glance, work)| row(site, glance, work.as_deref())).collect();
        Section { heading: morning::heading(wanted), rows, more: 0 }
    };
    let mut sections = Vec::from([Need::Word, Need::Repair, Need::Landing].map(section));
    if let Some(last) = sections.iter_mut().rfind(|section| !section.rows.is_empty()) {
        last.more = found.more_needy;
    }
    let rows = found.going.iter().map(|glance| row(site, glance, None)).collect();
    sections.push(Section { heading: "At work", rows, more: found.more_going });
    Ok((sections, found.needy.len()))
}
