//! The states of many pieces of work. Each is worked out again only when a file that it depends on has changed.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::id::RunId;
use crate::model::plan::Plan;
use crate::model::status::Status;
use crate::model::work::WorkStatus;
use crate::ops::Context;
use crate::ops::query::work;
use crate::store::{Home, RunDir, Stamp, StoredWork, WorkVersion};

/// Git is asked again after this long in any case, since a repository may keep no logs of its refs.
const LASTS: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct WorkCache(HashMap<RunId, Entry>);

pub struct KnownWork {
    pub stored: StoredWork,
    /// From before its state was worked out.
    pub version: WorkVersion,
    /// `None` if it has been removed.
    pub head: Option<RunId>,
    /// When its first run was submitted, in Unix nanoseconds.
    pub submitted: Option<u64>,
    /// Its head was compiled from a definition.
    pub has_source: bool,
    /// It is known to have no worktree.
    pub is_plain: bool,
    /// `None` without a worktree.
    pub status: Option<WorkStatus>,
    /// See [`work::is_task`].
    pub is_task: bool,
}

struct Entry {
    work: Arc<KnownWork>,
    read_at: Instant,
    ref_logs: Vec<PathBuf>,
    stamps: Vec<Option<Stamp>>,
}

impl WorkCache {
    /// In the order of `all`.
    pub fn get(&mut self, context: &Context, all: Vec<StoredWork>) -> Vec<Arc<KnownWork>> {
        let ids: Vec<RunId> = all.iter().map(|stored| stored.id.clone()).collect();
        let mut outdated = HashMap::new();
        for stored in all {
            if !outdated.contains_key(&stored.id) && !self.is_current(&context.home, &stored) {
                outdated.insert(stored.id.clone(), Reading::begin(&context.home, stored));
            }
        }
        let (with_trees, plain): (Vec<Reading>, Vec<Reading>) =
            outdated.into_values().partition(|it| !it.work.is_plain);
        let found = work::inspect(context, &with_trees.iter().map(|it| &it.work.stored).collect::<Vec<_>>());
        for (reading, found) in with_trees.into_iter().zip(found).chain(plain.into_iter().map(|it| (it, None))) {
            let Reading { mut work, ref_logs, stamps } = reading;
            work.is_task = found.as_ref().is_some_and(|found| found.is_task);
            work.status = found.map(|found| found.status);
            let entry = Entry { work: Arc::new(work), read_at: Instant::now(), ref_logs, stamps };
            self.0.insert(entry.work.stored.id.clone(), entry);
        }
        let known = ids.iter().map(|id| self.0[id].work.clone()).collect();
        self.0.retain(|_, entry| entry.read_at.elapsed() < LASTS);
        known
    }

    fn is_current(&self, home: &Home, stored: &StoredWork) -> bool {
        self.0.get(&stored.id).is_some_and(|entry| {
            entry.read_at.elapsed() < LASTS
                && entry.work.stored.record == stored.record
                && entry.stamps == [own_stamps(home, stored), stamps_of(&entry.ref_logs)].concat()
        })
    }

    /// The work of each run, unless its record cannot be read.
    pub fn of_runs(&mut self, context: &Context, runs: &[&Status]) -> Vec<Option<Arc<KnownWork>>> {
        let read =
            |status: &&Status| if status.legacy { None } else { stored(&context.home.run(&status.run_id), status) };
        let all: Vec<Option<StoredWork>> = runs.iter().map(read).collect();
        let is_read: Vec<bool> = all.iter().map(Option::is_some).collect();
        let mut known = self.get(context, all.into_iter().flatten().collect()).into_iter();
        is_read.into_iter().map(|is_read| if is_read { known.next() } else { None }).collect()
    }

    /// Fills in `work`, `dismissed`, `has_source` and `may_resume`.
    pub fn add_to<'a>(&mut self, context: &Context, runs: impl IntoIterator<Item = &'a mut Status>) {
        let runs: Vec<&mut Status> = runs.into_iter().collect();
        let known = self.of_runs(context, &runs.iter().map(|status| &**status).collect::<Vec<_>>());
        for (status, known) in runs.into_iter().zip(known) {
            status.dismissed = known.as_ref().is_some_and(|known| known.stored.record.dismissal.is_some());
            status.has_source = known.as_ref().is_some_and(|known| known.has_source);
            status.may_resume = known.as_ref().is_some_and(|it| it.stored.obstacle_to_resume(&status.run_id).is_none());
            status.work = known.and_then(|known| known.status.clone());
        }
    }
}

/// `status` with its `work` and `dismissed`, for a caller that looks once.
pub fn with_work(context: &Context, mut status: Status) -> Status {
    WorkCache::default().add_to(context, [&mut status]);
    status
}

/// As [`RunDir::work`], but mostly without reading the plan.
pub fn stored(run: &RunDir, status: &Status) -> Option<StoredWork> {
    let stored = run.home().work(&run.work_id(Some(status))).ok()?;
    if stored.record.position(run.id()).is_some() { Some(stored) } else { run.work().ok() }
}

/// A piece of work whose state is yet to be worked out. Each stamp is taken before what it stands for is read.
struct Reading {
    work: KnownWork,
    ref_logs: Vec<PathBuf>,
    stamps: Vec<Option<Stamp>>,
}

impl Reading {
    fn begin(home: &Home, stored: StoredWork) -> Reading {
        let mut stamps = own_stamps(home, &stored);
        let version = stored.version();
        let head = stored.head_run();
        let plan = head.as_ref().and_then(|head| head.plan().ok());
        let is_plain = plan.as_ref().is_some_and(|plan| !plan.workflow.has_trees());
        let has_source = plan.as_ref().is_some_and(|plan| plan.source.is_some());
        let ref_logs = plan.as_ref().map(ref_logs).unwrap_or_default();
        stamps.extend(stamps_of(&ref_logs));
        let submitted = plan.map(|plan| plan.work.first.map_or(plan.submitted, |first| first.submitted));
        let head = head.map(|head| head.id().clone());
        let work = KnownWork { stored, version, head, submitted, has_source, is_plain, status: None, is_task: false };
        Reading { work, ref_logs, stamps }
    }
}

fn own_stamps(home: &Home, stored: &StoredWork) -> Vec<Option<Stamp>> {
    let runs = stored.record.runs.iter().map(|member| home.run(&member.run));
    runs.flat_map(|run| [Stamp::of(run.path()), run.status_stamp()]).chain([home.work_stamp(&stored.id)]).collect()
}

fn stamps_of(files: &[PathBuf]) -> Vec<Option<Stamp>> {
    files.iter().map(|file| Stamp::of(file)).collect()
}

/// The files that git appends to when the checkout's HEAD moves, or the branch that the work began on.
fn ref_logs(plan: &Plan) -> Vec<PathBuf> {
    let Some(trees) = &plan.worktrees else { return Vec::new() };
    let of_branch = plan.work.branch.iter().map(|branch| trees.git_dir.join("logs/refs/heads").join(branch));
    of_branch.chain([trees.git_dir.join("logs/HEAD")]).collect()
}
