//! What needs a person, and what is at work: the one scan behind `status`, `list --attention`, `top`, MCP and the page.
//!
//! It has a row for each unfinished run, for each piece of work in a worktree that is not settled, however old, and
//! for each other run that has failed lately. A piece of work is shown by its head. A batch has a line of
//! progress, which stands for the runs of it that only wait.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::model::Millis;
use crate::model::batch_progress::{BatchProgress, TaskState};
use crate::model::error::Result;
use crate::model::id::RunId;
use crate::model::outcome::{Reason, State};
use crate::model::patch::Size;
use crate::model::plan::Parent;
use crate::model::span;
use crate::model::status::{Status, StepStatus};
use crate::model::work::{Role, WorkState};
use crate::ops::Context;
use crate::ops::deliver::changes;
use crate::ops::query::status;
use crate::ops::query::summary::RunSummary;
use crate::ops::query::work_cache::{self, KnownWork, WorkCache};
use crate::store::{ProgressCache, RunDir, Stamp};
use crate::worktree::diff;

/// A failure that left no work behind is shown while its run is among this many of the newest, and for this long.
const NEWEST: usize = 1000;
const LATELY: Millis = 7 * 24 * 3_600_000;
/// How many rows a section has on a screen or a page.
pub const SHOWN: usize = 30;
/// How many of a batch's blocked tasks have a row. Its line counts them all.
const BLOCKED_SHOWN: usize = 3;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    /// It has a question or an open gate, is paused, has lost its supervisor, or has an agent that may be getting nowhere.
    Waiting,
    Failed,
    NeedsReview,
    LeftOut,
    Empty,
    /// It goes on by itself once the work that it waits for is mended.
    Blocked,
    Ready,
    Proposed,
    /// It needs nobody.
    AtWork,
}

#[derive(Default)]
pub struct Overview {
    /// Those with any run that is in view, oldest first.
    pub batches: Vec<BatchProgress>,
    /// The runs that have no row, since the line of their batch stands for them.
    #[cfg_attr(not(any(feature = "mcp", feature = "top", feature = "web")), expect(dead_code))]
    pub folded: HashSet<RunId>,
    /// The sections that have rows.
    pub groups: Vec<Group>,
}

pub struct Group {
    pub section: Section,
    /// Oldest first. At work, those that run come before those that are queued.
    pub rows: Vec<Row>,
    /// How many rows are left out.
    pub more: usize,
}

pub struct Row {
    /// With its `work`.
    pub summary: RunSummary,
    run: Arc<KnownRun>,
}

/// A viewer keeps one from look to look, and so reads again only what has changed.
#[derive(Default)]
pub struct Scanner {
    runs: HashMap<RunId, Entry>,
    pub works: WorkCache,
    progress: HashMap<RunId, ProgressCache>,
    /// The batches that this look has read. One of an earlier release has no record, and so no line.
    batches: HashMap<RunId, Option<BatchProgress>>,
}

struct Entry {
    stamps: [Option<Stamp>; 2],
    work: RunId,
    /// `None` for a run that could not have a row when it was read.
    run: Option<Arc<KnownRun>>,
}

struct KnownRun {
    summary: RunSummary,
    size: OnceLock<Option<Size>>,
    /// If it is a landing, the pieces of work that it did not land.
    not_landed: OnceLock<Option<Vec<RunId>>>,
}

/// Where to look, besides the recent runs.
pub struct Marks {
    active: HashSet<RunId>,
    open_work: HashSet<RunId>,
}

impl Marks {
    pub fn read(context: &Context) -> Result<Marks> {
        context.check_home()?;
        // In this order, a run that ends in between is in one of the two.
        let active = context.home.active().map_err(|error| context.unusable(error))?.into_iter().collect();
        Ok(Marks { active, open_work: context.home.open_work()?.into_iter().collect() })
    }

    fn has(&self, run: &RunId, work: &RunId) -> bool {
        self.active.contains(run) || self.open_work.contains(work)
    }

    fn could_have_row(&self, status: &Status, work: &RunId) -> bool {
        !status.state.has_ended()
            || status.has_failure()
            || status.undelivered().is_some()
            || self.has(&status.run_id, work)
    }
}

/// The overview for a caller that looks once. It repairs the active runs, and forgets the work that needs nothing more.
pub fn repaired(context: &Context) -> Result<Overview> {
    let marks = Marks::read(context)?;
    let mut scanner = Scanner::default();
    let open = scanner.open_work(context, &marks);
    let overview = scanner.arrange(context, &marks, &open, status::repaired, SHOWN);
    // A reader may have no right to write, and a mark that stays only has its work looked at again.
    let _ = drop_marks(context, &open);
    Ok(overview)
}

fn drop_marks(context: &Context, open: &[Arc<KnownWork>]) -> io::Result<()> {
    let needs_nothing = |work: &&Arc<KnownWork>| match &work.status {
        Some(status) => {
            status.state.is_settled()
                || !work.is_task && !matches!(status.state, WorkState::Working | WorkState::Blocked)
        }
        None => work.head.is_none() || work.is_plain,
    };
    let done: Vec<_> = open.iter().filter(needs_nothing).collect();
    if done.is_empty() {
        return Ok(());
    }
    let lock = context.home.lock_queue()?;
    for work in done {
        let now = context.home.work(&work.stored.id)?;
        if now.record == work.stored.record && now.version() == work.version {
            context.home.mark_settled(&lock, &now.id)?;
        }
    }
    Ok(())
}

impl Scanner {
    /// The overview, with at most `most` rows in a section. This writes nothing.
    pub fn scan(&mut self, context: &Context, most: usize) -> Result<Overview> {
        let marks = Marks::read(context)?;
        let open = self.open_work(context, &marks);
        Ok(self.arrange(context, &marks, &open, status::observed, most))
    }

    /// Those of `runs` that have a row and are not merely at work, however long ago they ended.
    pub fn needing_attention(&mut self, context: &Context, marks: &Marks, mut runs: Vec<Status>) -> Vec<Status> {
        runs.retain(|status| marks.could_have_row(status, &context.home.run(&status.run_id).work_id(Some(status))));
        let known: Vec<_> = runs.iter().map(|status| KnownRun::new(status.clone())).collect();
        let places = self.place(context, &known, 0);
        let is_needy = |place: &Option<Place>| place.as_ref().is_some_and(|place| place.section != Section::AtWork);
        runs.into_iter().zip(places).filter(|(_, place)| is_needy(place)).map(|(status, _)| status).collect()
    }

    fn open_work(&mut self, context: &Context, marks: &Marks) -> Vec<Arc<KnownWork>> {
        self.works.get(context, marks.open_work.iter().filter_map(|id| context.home.work(id).ok()).collect())
    }

    fn arrange(
        &mut self,
        context: &Context,
        marks: &Marks,
        open: &[Arc<KnownWork>],
        read_active: fn(&RunDir) -> Status,
        most: usize,
    ) -> Overview {
        let newest = context.home.history().newest().take(NEWEST).map(|(id, _)| id);
        let mut older: Vec<&RunId> = marks.active.iter().chain(open.iter().flat_map(|work| &work.head)).collect();
        older.sort();
        let mut runs = self.read(context, marks, newest.chain(older.into_iter().cloned()), read_active);
        // The runs of one list have the same time, and are to stay in its order.
        runs.reverse();

        let places = self.place(context, &runs, runner::now().saturating_sub(LATELY));
        let mut sections: BTreeMap<Section, Vec<(u64, Arc<KnownRun>)>> = BTreeMap::new();
        let mut placed: Vec<_> = places.into_iter().zip(runs).filter_map(|(place, run)| Some((place?, run))).collect();
        placed.sort_by_key(|(place, _)| place.submitted);
        let mut in_view: Vec<RunId> = Vec::new();
        let mut blocked: HashMap<RunId, usize> = HashMap::new();
        let mut folded = HashSet::new();
        for (Place { section, submitted }, run) in placed {
            let status = &run.summary.status;
            let batch = if status.baseline { None } else { self.batch(context, status) };
            let is_folded = batch.is_some_and(|batch| {
                if !in_view.contains(&batch.id) {
                    in_view.push(batch.id.clone());
                }
                let is_landing = batch.landing.as_ref() == Some(&status.run_id);
                match section {
                    Section::AtWork => !status.stale && (is_landing || status.state != State::Running),
                    Section::Blocked => {
                        let count = blocked.entry(batch.id.clone()).or_default();
                        *count += 1;
                        *count > BLOCKED_SHOWN
                    }
                    _ => false,
                }
            });
            if is_folded {
                folded.insert(status.run_id.clone());
            } else {
                sections.entry(section).or_default().push((submitted, run));
            }
        }
        let mut read = std::mem::take(&mut self.batches);
        self.progress.retain(|id, _| read.contains_key(id));
        let mut batches: Vec<BatchProgress> = in_view.iter().filter_map(|id| read.remove(id).flatten()).collect();
        batches.iter_mut().for_each(|batch| batch.correct(open.iter().filter_map(|work| work.status.as_ref())));
        // A blocked landing has no place at all.
        let has_row = |id: &RunId| sections.values().flatten().any(|(_, run)| run.summary.status.run_id == *id);
        folded.extend(batches.iter().filter_map(|batch| batch.landing.clone()).filter(|id| !has_row(id)));
        let mut groups = Vec::new();
        for (section, mut runs) in sections {
            let more = runs.len().saturating_sub(most);
            if section == Section::AtWork {
                runs.sort_by_key(|(submitted, run)| (run.summary.status.state != State::Running, *submitted));
                runs.truncate(most);
            } else {
                runs.drain(..more);
            }
            let mut rows: Vec<Row> =
                runs.into_iter().map(|(_, run)| Row { summary: run.summary.clone(), run }).collect();
            self.works.add_to(context, rows.iter_mut().map(|row| &mut row.summary.status));
            groups.push(Group { section, rows, more });
        }
        Overview { batches, folded, groups }
    }

    /// The batch of a run, which is read once in a look.
    fn batch(&mut self, context: &Context, status: &Status) -> Option<&BatchProgress> {
        let id = status.batch.as_ref()?;
        let read = || {
            let record = context.home.batch(id).ok()??;
            Some(self.progress.entry(id.clone()).or_default().read(&context.home, &record))
        };
        self.batches.entry(id.clone()).or_insert_with(read).as_ref()
    }

    /// Whether its automatic landing or its follower is about to take the work of this run.
    fn is_being_delivered(&mut self, context: &Context, status: &Status) -> bool {
        let mut tasks = self.batch(context, status).into_iter().flat_map(|batch| &batch.tasks);
        tasks
            .any(|task| matches!(task.state, TaskState::Landing | TaskState::Proposing) && *task.run() == status.run_id)
    }

    /// Those of the runs `ids` that could have a row, each once.
    fn read(
        &mut self,
        context: &Context,
        marks: &Marks,
        ids: impl Iterator<Item = RunId>,
        read_active: fn(&RunDir) -> Status,
    ) -> Vec<Arc<KnownRun>> {
        let mut before = std::mem::take(&mut self.runs);
        let mut runs = Vec::new();
        for id in ids {
            let run = context.home.run(&id);
            let stamps = [Stamp::of(run.path()), run.status_stamp()];
            if stamps[0].is_none() || self.runs.contains_key(&id) {
                continue;
            }
            let is_current =
                |entry: &Entry| entry.stamps == stamps && (entry.run.is_some() || !marks.has(&id, &entry.work));
            let entry = before.remove(&id).filter(is_current).unwrap_or_else(|| {
                let status = if marks.active.contains(&id) { read_active(&run) } else { status::observed(&run) };
                let work = run.work_id(Some(&status));
                let run = marks.could_have_row(&status, &work).then(|| KnownRun::new(status));
                Entry { stamps, work, run }
            });
            runs.extend(entry.run.clone().filter(|run| marks.could_have_row(&run.summary.status, &entry.work)));
            self.runs.insert(id, entry);
        }
        runs
    }

    /// The place of each run that has a row. A failure that left no work behind has none if it was before `since`.
    fn place(&mut self, context: &Context, runs: &[Arc<KnownRun>], since: Millis) -> Vec<Option<Place>> {
        let statuses = runs.iter().map(|run| &run.summary.status);
        let ended: Vec<&Status> = statuses.filter(|status| status.state.has_ended()).collect();
        let mut works = self.works.of_runs(context, &ended).into_iter();
        let mut place = |run: &Arc<KnownRun>| {
            let status = &run.summary.status;
            let started = status.started_at.saturating_mul(1_000_000);
            let work = if status.state.has_ended() { works.next().flatten() } else { None };
            if has_undelivered_announcement(context, status) && status.ended_at.is_none_or(|at| at >= since) {
                return Some(Place { section: Section::Failed, submitted: started });
            }
            if !status.state.has_ended() {
                return Some(Place { section: section_of_unfinished(context, status)?, submitted: started });
            }
            let section = match section_of_ended(status, work.as_deref()) {
                Ended::Hidden => return None,
                Ended::Task(Section::Ready | Section::LeftOut) if self.is_being_delivered(context, status) => {
                    Section::AtWork
                }
                Ended::Task(section) => section,
                Ended::Failure if status.ended_at.is_some_and(|at| at < since) => return None,
                Ended::Failure if self.is_told_by_its_work(context, run) => return None,
                Ended::Failure => Section::Failed,
            };
            Some(Place { section, submitted: work.and_then(|work| work.submitted).unwrap_or(started) })
        };
        runs.iter().map(&mut place).collect()
    }

    /// Whether it is a failed landing that has nothing to add to the states of the work that it left out.
    fn is_told_by_its_work(&mut self, context: &Context, run: &KnownRun) -> bool {
        let read = || not_landed(&context.home.run(&run.summary.status.run_id));
        let Some(ids) = run.not_landed.get_or_init(read).as_ref().filter(|ids| !ids.is_empty()) else { return false };
        let works = self.works.get(context, ids.iter().filter_map(|id| context.home.work(id).ok()).collect());
        works.iter().all(|work| match work.status.as_ref().map(|status| status.state) {
            Some(WorkState::Ready | WorkState::Working) => work.stored.record.left_out.is_some(),
            Some(_) | None => true,
        })
    }
}

struct Place {
    section: Section,
    /// Unix nanoseconds.
    submitted: u64,
}

/// What a run that has ended is to the overview.
enum Ended {
    Hidden,
    /// The head of work that somebody is waiting for.
    Task(Section),
    /// It has failed, and left no such work.
    Failure,
}

/// The tasks of such a landing or follower are done, so no other row would say that their tracker has not heard of it.
fn has_undelivered_announcement(context: &Context, status: &Status) -> bool {
    let run = context.home.run(&status.run_id);
    status.undelivered().is_some()
        && (status.follows.is_some() || run.plan().is_ok_and(|plan| plan.workflow.is_landing()))
        && run.work().is_ok_and(|work| work.record.dismissal.is_none())
}

fn section_of_unfinished(context: &Context, status: &Status) -> Option<Section> {
    let stored = work_cache::stored(&context.home.run(&status.run_id), status);
    if stored.is_some_and(|stored| stored.record.dismissal.is_some()) {
        return None;
    }
    if status.follows.is_some() && status.state == State::Paused && status.cause.reason == Some(Reason::Review) {
        // The row of its work says so.
        return None;
    }
    if status.cause.reason == Some(Reason::Blocked) {
        // A blocked landing or follower has nothing to add to the rows of its work.
        let is_landing =
            context.home.run(&status.run_id).plan_as_submitted().is_ok_and(|plan| plan.workflow.is_landing());
        return if is_landing || status.follows.is_some() { None } else { Some(Section::Blocked) };
    }
    let waits = status.state == State::Paused
        || status::is_unsupervised(&context.home, status)
        || status.question.is_some()
        || status.has_open_gate()
        || status.steps.iter().any(StepStatus::needs_attention);
    Some(if waits { Section::Waiting } else { Section::AtWork })
}

fn section_of_ended(status: &Status, work: Option<&KnownWork>) -> Ended {
    if let Some(work) = work {
        let record = &work.stored.record;
        if record.dismissal.is_some() {
            return Ended::Hidden;
        }
        if work.head.as_ref() != Some(&status.run_id) {
            // A continuation that failed with nothing changed is not the head, but what was asked of it is still undone.
            let is_last =
                record.runs.last().is_some_and(|last| last.run == status.run_id && last.role == Role::Continuation);
            // Nor does a continuation run the steps that a failed chain never came to.
            let has_rest =
                work.is_plain && status.has_steps_not_run() && work.stored.obstacle_to_resume(&status.run_id).is_none();
            let is_undone = (is_last || has_rest) && status.state == State::Failed;
            return if is_undone { Ended::Failure } else { Ended::Hidden };
        }
        match work.status.as_ref().map(|status| status.state) {
            Some(WorkState::Landed | WorkState::Applied | WorkState::Dismissed) => return Ended::Hidden,
            // A request is about to revive it.
            Some(WorkState::Working | WorkState::Blocked) => return Ended::Task(Section::AtWork),
            Some(WorkState::Failed) if work.is_task => return Ended::Task(Section::Failed),
            Some(WorkState::Empty) if work.is_task => return Ended::Task(Section::Empty),
            Some(WorkState::NeedsReview) => return Ended::Task(Section::NeedsReview),
            Some(WorkState::LeftOut) => return Ended::Task(Section::LeftOut),
            Some(WorkState::Ready) => return Ended::Task(Section::Ready),
            Some(WorkState::Proposed) => return Ended::Task(Section::Proposed),
            Some(WorkState::Failed | WorkState::Empty) | None => {}
        }
    }
    // What a step has started is that step's to look after.
    let is_for_a_step = matches!(status.parent, Some(Parent::Run { .. }));
    // The work of a request that was closed is shown as left out.
    let is_closed = matches!(status.cause.reason, Some(Reason::Closed | Reason::BranchDeleted));
    if status.has_failure() && !is_for_a_step && !status.baseline && !is_closed {
        Ended::Failure
    } else {
        Ended::Hidden
    }
}

/// `None` unless it is a landing.
fn not_landed(run: &RunDir) -> Option<Vec<RunId>> {
    run.plan().ok().filter(|plan| plan.workflow.is_landing())?;
    let engine = run.load().ok()?;
    let steps = engine.tasks().filter(|task| !task.is_complete()).filter_map(|task| task.spec.land());
    Some(steps.map(|land| land.work.as_ref().unwrap_or(&land.run).clone()).collect())
}

impl KnownRun {
    fn new(mut status: Status) -> Arc<KnownRun> {
        status.runtimes.clear();
        Arc::new(KnownRun { summary: RunSummary::of(status), size: OnceLock::new(), not_landed: OnceLock::new() })
    }
}

impl Row {
    /// `None` if it has no changes. The first call asks git.
    pub fn size(&self, context: &Context) -> Option<Size> {
        let status = &self.summary.status;
        if !status.steps.iter().any(StepStatus::has_changes) {
            return None;
        }
        *self.run.size.get_or_init(|| size_of(context, &context.home.run(&status.run_id)))
    }
}

/// Of the saved changes of a run's complete steps. `None` if it has none. This asks git.
pub fn size_of(context: &Context, run: &RunDir) -> Option<Size> {
    let changes = changes::select(run, &[]).ok()?;
    let spans = span::all(&changes.units);
    diff::size(&changes.git(context), &spans).ok().filter(|size| size.files > 0)
}
