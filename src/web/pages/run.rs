//! One run: what can be done with it, its graph and timeline, and the log of one of its steps.

use askama::Template;

use super::runs::{self, Row};
use crate::judge::actions;
use crate::model::error::Result;
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::outcome::{Reason, StepState};
use crate::model::plan::Parent;
use crate::model::status::{Status, StepStatus};
use crate::model::work::WorkAction;
use crate::model::{text, units};
use crate::ops::query::summary::RunSummary;
use crate::ops::query::transcript::{self, Entry, Stream, Stretch};
use crate::ops::query::{logs, status};
use crate::store::RunDir;
use crate::ui::html::{self, Timeline};
use crate::ui::work;
use crate::web::forms::{self, Form, Kind, Manner, variables};
use crate::web::graph::{self, BOX, Graph};
use crate::web::site::{Call, Page, Site, Tab};

/// How many steps a page has. A run with more has no graph.
const SHOWN: usize = 150;
const CHILDREN_SHOWN: usize = 64;

#[derive(Template)]
#[template(path = "run.html", config = "src/ui/html/askama.toml")]
struct Run<'a> {
    root: &'a str,
    head: Head,
    status: &'a Status,
    /// Unless a form says it.
    cause: Option<&'a String>,
    facts: Vec<(&'static str, String)>,
    work: Option<Work>,
    /// Its whole task, if its title has only a part.
    task: Option<String>,
    left_out: Vec<LeftOut>,
    relatives: Vec<(&'static str, &'a RunId)>,
    graph: Option<Graph<'a>>,
    /// For a long run: which of its steps are in the timeline, and the links to others.
    extent: String,
    tabs: Vec<Tab>,
    timeline: Timeline<'a>,
    /// What a step's id follows in the link to it.
    step_link: String,
    focus: Option<Focus<'a>>,
    children: Vec<Row>,
    output: Option<(String, bool)>,
}

/// What has become of the run's piece of work.
struct Work {
    class: &'static str,
    phrase: String,
    remarks: Vec<String>,
}

impl Work {
    fn of(status: &Status) -> Option<Work> {
        let Some(own) = &status.work else {
            return status.dismissed.then(|| Work { class: "faint", phrase: "dismissed".into(), remarks: Vec::new() });
        };
        let (tone, phrase) = work::phrase(own);
        let mut remarks = work::remarks(own);
        remarks.retain(|remark| status.cause.error.as_ref() != Some(remark));
        remarks.extend(own.commit.iter().map(|commit| format!("commit {commit}")));
        Some(Work { class: html::class(tone), phrase, remarks })
    }
}

/// A piece of work that a landing has not landed, with what can be done about that.
struct LeftOut {
    id: RunId,
    title: String,
    reasons: Vec<String>,
    forms: Vec<Form>,
}

impl LeftOut {
    fn of(site: &Site, head: &Status) -> LeftOut {
        let forms = forms::run::with_actions(site, head, |action| action == WorkAction::SendBack);
        LeftOut {
            id: head.run_id.clone(),
            title: work::title(head, runs::TITLE_LENGTH),
            reasons: work::reasons(head),
            forms,
        }
    }
}

fn whole_task(run: &RunDir, status: &Status) -> Option<String> {
    let task = status::whole_task(run, status)?;
    (!work::title(status, runs::TITLE_LENGTH).ends_with(&task)).then_some(task)
}

/// What is on top of each of a run's pages.
pub struct Head {
    pub title: String,
    pub word: String,
    /// The run that its work has gone on in, whose pages have the forms.
    pub latest: Option<RunId>,
    pub forms: Vec<Form>,
    pub tabs: Vec<Tab>,
}

impl Head {
    pub fn of(site: &Site, status: &Status, is_diff: bool) -> Head {
        let tab = |label: &str, path: &str, is_current| Tab {
            label: label.into(),
            link: format!("{}/runs/{}{path}", site.root, status.run_id),
            is_current,
        };
        let has_diff = is_diff || status.steps.iter().any(StepStatus::has_changes);
        let mut tabs =
            if has_diff { vec![tab("Steps", "", !is_diff), tab("Changes", "/diff", is_diff)] } else { Vec::new() };
        let head = Some(actions::subject(status).clone()).filter(|head| *head != status.run_id);
        if has_diff && head.is_none() {
            let link = format!("{}/review/{}", site.root, status.run_id);
            tabs.push(Tab { label: "Review".into(), link, is_current: false });
        }
        let forms = forms::run::offered(site, status);
        Head {
            latest: head,
            title: work::title(status, runs::TITLE_LENGTH),
            word: runs::word(site, status),
            forms,
            tabs,
        }
    }
}

/// The step whose log is shown.
struct Focus<'a> {
    row: html::Row<'a>,
    jobs: Vec<Tab>,
    streams: Vec<Tab>,
    /// Tells this log from the others, so that what is unfolded in one is not in the next.
    name: String,
    stretch: Stretch,
    earlier: Option<String>,
    latest: Option<String>,
    /// The end of its stderr, below its stdout.
    complaint: String,
    answer: Option<(String, bool)>,
}

/// What one pass over a run's steps keeps.
#[derive(Default)]
struct Window {
    steps: Vec<StepStatus>,
    /// How many could be in it.
    matching: usize,
    focus: Option<(u8, StepStatus)>,
}

fn window(status: &Status, call: &Call) -> Result<Window> {
    let (from, only): (usize, Option<StepState>) = (call.parse("from")?.unwrap_or(0), call.word("only")?);
    let (chosen, mut window): (Option<StepId>, _) = (call.parse("step")?, Window::default());
    for step in &status.steps {
        if only.is_none_or(|state| state == step.status) {
            window.matching += 1;
            if window.matching > from && window.steps.len() < SHOWN {
                window.steps.push(step.clone());
            }
        }
        // The chosen one, or else the first that runs, the one that failed the run, the first that has failed, or the
        // last that began.
        let rank = match step.status {
            _ if chosen.as_ref() == Some(&step.id) => 5,
            StepState::Running => 4,
            _ if step.alternative => 0,
            StepState::Failed if status.cause.error_step.as_ref() == Some(&step.id) => 3,
            StepState::Failed => 2,
            _ => u8::from(step.attempts > 0 || step.reused_from.is_some()),
        };
        if rank == 1 && window.focus.as_ref().is_some_and(|(best, _)| *best == 1)
            || rank > window.focus.as_ref().map_or(0, |(best, _)| *best)
        {
            window.focus = Some((rank, step.clone()));
        }
    }
    Ok(window)
}

/// A run that is over changes only when its folder or its work does.
pub fn stamp(site: &Site, call: &Call) -> Option<String> {
    let run = call.run(site).ok().filter(|run| !run.home().is_active(run.id()))?;
    let has_children = !run.family().children().ok()?.is_empty();
    if has_children { None } else { site.stamp(&run) }
}

pub fn draw(site: &Site, call: &Call) -> Result<Page> {
    // A run at work is drawn anew once a second for its times, and not at every look.
    let (run, now) = (call.run(site)?, runner::now() / 1000 * 1000);
    let whole = site.status(&run);
    let window = window(&whole, call)?;
    let head = Head::of(site, &whole, false);
    let RunSummary { status, steps, .. } = RunSummary::of(whole);
    let now = now.max(status.last_update);
    let has_graph = steps > 1 && window.steps.len() == steps;
    let plan = if steps <= SHOWN { run.plan().ok() } else { None };
    let landing = plan.as_ref().filter(|plan| plan.workflow.is_landing() && status.state.has_ended());
    let left_out = landing.into_iter().flat_map(|plan| forms::run::left_out(site, plan));
    let left_out = left_out.map(|head| LeftOut::of(site, &head)).collect();
    let parent = match &status.parent {
        Some(Parent::Run { run_id }) => Some(run_id),
        Some(Parent::Conversation { .. }) | None => None,
    };

    let relatives = [
        ("Started by", parent),
        ("Continues", status.continues.as_ref()),
        ("Rerun of", status.rerun_of.as_ref()),
        ("Recheck of", status.rechecks.as_ref()),
        ("Follows", status.follows.as_ref()),
        ("Followed by", status.work.as_ref().and_then(|work| work.follower.as_ref())),
        ("Gone on as", status.superseded_by.as_ref().filter(|heir| Some(*heir) != head.latest.as_ref())),
    ];
    let children = run.family().children()?.into_iter().take(CHILDREN_SHOWN);
    let focused = window.focus.as_ref().map(|(_, step)| std::slice::from_ref(step)).unwrap_or_default();
    let from: usize = call.parse("from")?.unwrap_or(0);
    let kept = call.link(&[("step", ""), ("job", ""), ("stream", ""), ("to", "")]);
    let page = Run {
        root: &site.root,
        head,
        left_out,
        task: whole_task(&run, &status),
        cause: status
            .cause
            .error
            .as_ref()
            .filter(|_| !matches!(status.cause.reason, Some(Reason::Question | Reason::Approval))),
        facts: html::facts(&status, &site.context.time_zone(), now),
        work: Work::of(&status),
        relatives: relatives.into_iter().filter_map(|(name, id)| Some((name, id?))).collect(),
        graph: plan.filter(|_| has_graph).map(|plan| graph::lay_out(&plan.workflow, &window.steps)),
        extent: match window.steps.len() {
            0 => "no such step".into(),
            count => format!("{} to {} of {}", from + 1, from + count, window.matching),
        },
        tabs: if steps > SHOWN { page_tabs(call, from, window.matching) } else { Vec::new() },
        timeline: Timeline::new(&status, &window.steps, now),
        step_link: if kept == "?" { "?step=".into() } else { kept + "&step=" },
        focus: Timeline::new(&status, focused, now).rows.pop().map(|row| focus(&run, call, row)).transpose()?,
        children: runs::rows(site, children.map(|child| RunSummary::of(status::last_published(&child.run))).collect()),
        output: status.state.has_ended().then(|| transcript::final_output(&run)).flatten().filter(|_| steps > 1),
        status: &status,
    };
    Page::new(format!("{} · {}", text::gist(&page.head.title, 60), status.state), "runs", &page)
}

fn page_tabs(call: &Call, from: usize, matching: usize) -> Vec<Tab> {
    let only = |state: &str| Tab {
        label: if state.is_empty() { "all" } else { state }.into(),
        link: call.link(&[("only", state), ("from", "")]),
        is_current: call.get("only").unwrap_or_default() == state,
    };
    let turn = |label: &str, to: usize| Tab {
        label: label.into(),
        link: call.link(&[("from", &to.to_string())]),
        is_current: false,
    };
    let before = (from > 0).then(|| turn("← previous", from.saturating_sub(SHOWN)));
    let after = (from.saturating_add(SHOWN) < matching).then(|| turn("next →", from + SHOWN));
    ["", "running", "failed"].map(only).into_iter().chain(before).chain(after).collect()
}

fn focus<'a>(run: &RunDir, call: &Call, row: html::Row<'a>) -> Result<Focus<'a>> {
    let (step, id) = (row.status, row.status.id.to_string());
    let named = jobs_of(run, step);
    let jobs: Vec<&JobId> = named.iter().map(|(job, _)| job).collect();
    // The jobs of a landing's step belong to several hidden steps.
    let key = |job: &JobId| if job.step == step.id { job.leaf() } else { format!("{}-{}", job.step, job.leaf()) };
    let chosen = jobs.iter().copied().find(|job| Some(key(job).as_str()) == call.get("job"));
    // A check that has passed is of less interest than the work.
    let job = chosen
        .or_else(|| jobs.iter().copied().rfind(|job| job.part == Part::Work || step.status != StepState::Complete));
    let streams = [(Stream::Transcript, "transcript"), (Stream::Stdout, "stdout"), (Stream::Stderr, "stderr")];
    let streams = &streams[usize::from(step.agent.is_none() || job.is_some_and(|job| job.part != Part::Work))..];
    let (stream, stream_name) =
        *streams.iter().find(|(_, name)| call.get("stream") == Some(name)).unwrap_or(&streams[0]);
    let leaf = job.map(key).unwrap_or_default();
    let link = |job: &str, stream: &str, to: &str| {
        call.link(&[("step", &id), ("job", job), ("stream", stream), ("to", to)]) + "#step"
    };

    let to = call.parse("to")?;
    let stretch = job.map(|job| transcript::read(run, step, job, stream, to)).transpose()?.unwrap_or_default();
    let job_tab = |(other, name): &(JobId, String)| Tab {
        label: name.clone(),
        link: link(&key(other), "", ""),
        is_current: Some(other) == job,
    };
    let stream_tab = |&(other, name): &(Stream, &str)| Tab {
        label: name.into(),
        link: link(&leaf, name, ""),
        is_current: other == stream,
    };
    let stderr =
        job.filter(|_| stream != Stream::Stderr).map(|job| crate::store::tail(&run.attempt(job).stderr(), 2000));
    Ok(Focus {
        jobs: if jobs.len() > 1 { named.iter().map(job_tab).collect() } else { Vec::new() },
        streams: streams.iter().filter(|_| job.is_some()).map(stream_tab).collect(),
        name: format!("{id}-{leaf}-{stream_name}"),
        earlier: (stretch.start > 0).then(|| link(&leaf, stream_name, &stretch.start.to_string())),
        latest: (stretch.end < stretch.size).then(|| link(&leaf, stream_name, "")),
        complaint: stderr.unwrap_or_default().trim_end().into(),
        answer: job.map(|job| transcript::answer(run, job)).transpose()?.flatten(),
        stretch,
        row,
    })
}

/// A step's jobs, oldest first, each with its name.
fn jobs_of(run: &RunDir, step: &StepStatus) -> Vec<(JobId, String)> {
    let own = run.jobs_on_disk(&step.id);
    if own.is_empty() && step.attempts > 0 && step.agent.is_none() {
        return logs::jobs_of_landing(run, &step.id);
    }
    own.into_iter().map(|job| (job.clone(), job_name(&job))).collect()
}

fn job_name(job: &JobId) -> String {
    let part = match job.part {
        Part::Setup => "set-up",
        Part::Rebuild => "rebuild",
        Part::Work | Part::Notice => "attempt",
        Part::Verify => "verify",
        Part::OldTests => "old tests",
        Part::Attach => "attached",
    };
    format!("{part} {}", job.number)
}
