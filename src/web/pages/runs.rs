//! The first page: what needs a person, what is at work, and then all runs, or those that a search finds.

use askama::Template;

use crate::model::batch_progress::BatchProgress;
use crate::model::error::{Error, Result};
use crate::model::id::RunId;
use crate::model::outcome::State;
use crate::model::patch::Size;
use crate::model::status::Status;
use crate::model::{Millis, text, units};
use crate::ops::query::overview::{self, Group, Overview};
use crate::ops::query::status;
use crate::ops::query::summary::RunSummary;
use crate::ops::review::queue;
use crate::store::RunDir;
use crate::ui::html::class;
use crate::ui::{self, screen, tables, work};
use crate::web::site::{Call, Page, Site};

const SHOWN: usize = 30;
pub const TITLE_LENGTH: usize = 140;

/// How many runs one page of a search looks through.
const SEARCHED: usize = 5000;
const STATES: [&str; 6] = ["queued", "running", "paused", "complete", "failed", "cancelled"];
const SPANS: [(&str, &str); 3] = [("1d", "the last day"), ("7d", "the last week"), ("30d", "the last 30 days")];

#[derive(Template)]
#[template(path = "runs.html", config = "src/ui/html/askama.toml")]
struct Runs<'a> {
    root: &'a str,
    call: &'a Call,
    batches: Vec<BatchProgress>,
    sections: Vec<Section>,
    /// How many runs need a person.
    needy: usize,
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
    /// The state of its piece of work.
    pub work: String,
    pub work_class: &'static str,
}

/// A run's state, with what qualifies it.
pub fn word(site: &Site, status: &Status) -> String {
    let is_stale = status::is_unsupervised(&site.context.home, status);
    screen::state(status) + if is_stale && !status.stale { " (stale)" } else { "" }
}

pub fn rows(site: &Site, mut runs: Vec<RunSummary>) -> Vec<Row> {
    site.add_work(runs.iter_mut().map(|run| &mut run.status));
    runs.iter().map(|run| row(site, run, None)).collect()
}

pub fn row(site: &Site, RunSummary { status, steps, done }: &RunSummary, size: Option<Size>) -> Row {
    let why = if status.state == State::Cancelled { String::new() } else { work::reasons(status).join("; ") };
    let [_, cost] = tables::usage(status);
    let minutes = runner::now().saturating_sub(status.started_at) / 60_000;
    let details = [
        size.map(ui::overview::size),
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
    let (tone, work) = work::column(status);
    Row {
        id: status.run_id.clone(),
        state: status.state,
        word: word(site, status),
        title: work::title(status, TITLE_LENGTH),
        why: text::gist(&why, 240),
        details: details.into_iter().flatten().collect(),
        work,
        work_class: class(tone),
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

    fn admits(&self, run: &RunDir, status: &Status) -> bool {
        let texts = [&status.label, &status.task, &status.schedule, &status.cause.error].into_iter().flatten();
        let texts: Vec<&str> = texts.map(String::as_str).collect();
        let all =
            format!("{} {} {} {}", status.run_id, status.name, status.cwd.display(), texts.join(" ")).to_lowercase();
        let missing: Vec<&String> = self.words.iter().filter(|word| !all.contains(*word)).collect();
        // A status has the start of a long task, and only the title of a backlog's.
        let has_more = status.backlog_task.is_some() || status.task.as_ref().is_some_and(|task| task.ends_with('…'));
        let is_in_task = || {
            let task = status::whole_task(run, status).unwrap_or_default().to_lowercase();
            missing.iter().all(|word| task.contains(*word))
        };
        self.state.is_none_or(|state| state == status.state)
            && status.started_at >= self.since
            && (missing.is_empty() || has_more && is_in_task())
    }
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    let is_filtered = ["q", "state", "since", "before"].iter().any(|name| call.get(name).is_some());
    let shows_all = call.get("all").is_some();
    let most = if shows_all { usize::MAX } else { overview::SHOWN };
    let Overview { batches, folded, groups } = if is_filtered { Overview::default() } else { site.overview(most)? };
    let (mut sections, needy) = sections(site, &groups);
    let (filter, before) = (Filter::of(call)?, call.get("before"));
    let is_shown =
        |id: &RunId| folded.contains(id) || sections.iter().flat_map(|section| &section.rows).any(|row| row.id == *id);
    let mut runs = status::newest(&site.context)?;
    if before.is_some() {
        runs.find(|run| Some(run.id().as_str()) == before);
    }
    let mut found = Vec::new();
    let mut further = None;
    for (count, run) in (1..).zip(runs.by_ref().filter(|run| !is_shown(run.id()))) {
        let status = status::last_published(&run);
        found.extend(filter.admits(&run, &status).then(|| RunSummary::of(status)));
        if found.len() == SHOWN || count == SEARCHED {
            further = Some(call.link(&[("before", run.id().as_str())]));
            break;
        }
    }
    let further = further.filter(|_| runs.next().is_some());
    sections.push(Section { heading: if is_filtered { "Found" } else { "Earlier" }, rows: rows(site, found), more: 0 });
    sections.retain(|section| !section.rows.is_empty());
    let title = if needy > 0 { format!("({needy}) Runs") } else { "Runs".into() };
    let page =
        Page::new(title, "runs", &Runs { root: &site.root, call, batches, sections, needy, is_filtered, further })?;
    Ok(if is_filtered || shows_all { page.slow() } else { page })
}

/// Also returns how many runs need a person.
fn sections(site: &Site, groups: &[Group]) -> (Vec<Section>, usize) {
    let needy = groups.iter().filter(|group| queue::has(group.section));
    let section = |group: &Group| {
        let size = |row: &overview::Row| {
            if group.section == overview::Section::AtWork { None } else { row.size(&site.context) }
        };
        let rows = group.rows.iter().map(|one| row(site, &one.summary, size(one))).collect();
        Section { heading: ui::overview::heading(group.section), rows, more: group.more }
    };
    (groups.iter().map(section).collect(), needy.map(|group| group.rows.len() + group.more).sum())
}
