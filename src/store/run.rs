//! One run's directory.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runner::attempt::Attempt;
use runner::durable::{self, optional, read_json};
use runner::{bell, crash, lock, resources, spawn};
use serde::de::IgnoredAny;

use super::migrate::Stored;
use super::{Family, Home, LoadError, QueueLock, ids_in};
use crate::model::Millis;
use crate::model::fact::{Request, Seat};
use crate::model::id::{JobId, Part, RunId, StepId};
use crate::model::plan::{Parent, Plan};
use crate::model::result::RunResult;
use crate::model::span::Unit;
use crate::model::status::Status;

const SUBSTITUTES: &str = "substitutes";

/// A sync of the whole filesystem waits for every other writer, so fewer requests than this are synced one by one.
const FEWEST_TO_SHARE_A_SYNC: usize = 4;

/// A cancel is an empty file, which even a full disk has room for.
fn request_body(request: &Request) -> io::Result<Vec<u8>> {
    Ok(if matches!(request, Request::Cancel) { Vec::new() } else { serde_json::to_vec(request)? })
}

#[derive(Clone, Debug)]
pub struct RunDir {
    home: Home,
    id: RunId,
    path: PathBuf,
}

/// Tells one version of a file from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(path: &Path) -> Option<Stamp> {
        fs::metadata(path).ok().map(|file| Stamp(file.ino(), file.size(), file.mtime(), file.mtime_nsec()))
    }
}

/// Why a run's processes cannot go on just now.
pub enum Stall {
    Storage(String),
    /// A limit on processes, descriptors or memory.
    Limit(String),
}

impl RunDir {
    pub(super) fn new(home: Home, id: RunId, path: PathBuf) -> RunDir {
        RunDir { home, id, path }
    }

    /// The run under the hidden name that it is built at.
    pub fn hidden(&self) -> RunDir {
        RunDir { path: self.home.root.join("drafts").join(self.id.as_str()), ..self.clone() }
    }

    /// Takes the run out of view in one step. [`Home::empty_trash`] then deletes it.
    pub fn discard(&self, queue: &QueueLock) -> io::Result<()> {
        // The first run to go becomes the trash itself, since a full disk has no inode for a new folder.
        let trash = self.home.trash();
        let place = if trash.exists() { trash.join(self.id.as_str()) } else { trash };
        durable::remove_tree(&place)?;
        crash::around("remove.rename", || fs::rename(&self.path, place))?;
        durable::sync_parents(&self.path, 1)?;
        self.home.mark_inactive(queue, &self.id)
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn exists(&self) -> bool {
        self.path.is_dir()
    }

    /// A missing file means nothing while the whole directory is away, as in a remount.
    pub fn check_present(&self) -> io::Result<()> {
        fs::metadata(&self.path).map(drop).map_err(durable::at(&self.path))
    }

    /// How the hidden subcommands are told which run they serve.
    pub fn arguments(&self) -> [String; 2] {
        [self.home.root().to_string_lossy().into_owned(), self.id.to_string()]
    }

    pub fn lock_file(&self) -> PathBuf {
        self.path.join("lock")
    }

    pub fn is_supervised(&self) -> io::Result<bool> {
        lock::is_held(&self.lock_file())
    }

    pub fn bell_file(&self) -> PathBuf {
        self.path.join("bell")
    }

    pub fn ring(&self) {
        bell::ring(&self.bell_file());
    }

    pub fn env_file(&self) -> PathBuf {
        self.path.join("env")
    }

    pub fn log_file(&self) -> PathBuf {
        self.path.join(spawn::LOG_NAME)
    }

    pub fn chain_dir(&self) -> PathBuf {
        self.path.join("chain")
    }

    /// Held by every git command that works on this run's trees, which may outlive a killed supervisor.
    pub fn git_lock(&self) -> PathBuf {
        self.path.join("git.lock")
    }

    /// What leads the programs in one of its trees to that tree.
    pub fn support_dir(&self, tree: &StepId) -> PathBuf {
        self.path.join("support").join(tree.to_string())
    }

    pub fn git_scratch(&self) -> PathBuf {
        self.path.join("git.scratch")
    }

    pub(super) fn plan_file(&self) -> PathBuf {
        self.path.join("plan.json")
    }

    pub(super) fn facts_file(&self) -> PathBuf {
        self.path.join("facts.jsonl")
    }

    pub(super) fn status_file(&self) -> PathBuf {
        self.path.join("status.json")
    }

    pub(super) fn result_file(&self) -> PathBuf {
        self.path.join("result.json")
    }

    pub(super) fn step_dir(&self, step: &StepId) -> PathBuf {
        self.path.join("steps").join(step.to_string())
    }

    pub fn scratch_dir(&self, step: &StepId) -> PathBuf {
        self.step_dir(step).join("scratch")
    }

    pub fn diff_file(&self, step: &StepId) -> PathBuf {
        self.step_dir(step).join("diff")
    }

    pub fn sessions_dir(&self, step: &StepId) -> PathBuf {
        self.step_dir(step).join("sessions")
    }

    fn notice_dir(&self, number: &StepId) -> PathBuf {
        self.path.join("notices").join(number.to_string())
    }

    /// The status as it was when the run came to the rest that this notice tells of.
    pub fn notice_file(&self, number: &StepId) -> PathBuf {
        self.notice_dir(number).join("status.json")
    }

    pub fn attempt(&self, job: &JobId) -> Attempt {
        let dir = match job.part {
            Part::Notice => self.notice_dir(&job.step),
            Part::Setup | Part::Rebuild | Part::Work | Part::Verify | Part::OldTests | Part::Attach => {
                self.step_dir(&job.step)
            }
        };
        Attempt::at(dir.join(job.leaf()))
    }

    /// Lists the work's files that a check, a review or a rebuild has edited.
    pub fn edited_file(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("edited")
    }

    pub fn answer_file(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("output")
    }

    /// What a live agent is sent first. Its `input` has that within a line of its protocol.
    pub fn prompt_file(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("prompt")
    }

    /// The lock and the bell of a `cohort attach`.
    pub fn seat(&self, seat: &Seat) -> Attempt {
        Attempt::at(self.step_dir(&seat.step).join(format!("seat-{}", seat.number)))
    }

    pub fn system_prompt_file(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("system-prompt.md")
    }

    /// Every attempt directory, found without the plan.
    pub fn attempts_on_disk(&self) -> Vec<Attempt> {
        let inside =
            |dir: PathBuf| durable::names(&dir).unwrap_or_default().into_iter().map(move |name| dir.join(name));
        ["steps", "notices"]
            .into_iter()
            .flat_map(|kind| inside(self.path.join(kind)))
            .flat_map(inside)
            .map(Attempt::at)
            .collect()
    }

    /// In today's format, whichever it is stored in, and with what a late start has settled.
    pub fn plan(&self) -> Result<Plan, LoadError> {
        let plan = self.plan_as_submitted()?;
        if plan.start.is_none() {
            return Ok(plan);
        }
        Ok(Plan::clone(self.load()?.plan()))
    }

    /// It costs less than [`RunDir::plan`], and may lack the files that the run has started from.
    pub fn plan_as_submitted(&self) -> Result<Plan, LoadError> {
        let (Stored::Current(plan) | Stored::Converted(plan, _)) = self.read_plan()?;
        Ok(plan)
    }

    /// `None` if it is missing or corrupt.
    pub fn status(&self) -> Option<Status> {
        read_json(&self.status_file()).ok()
    }

    /// Changes whenever the status is replaced, and costs less than reading it.
    pub fn status_stamp(&self) -> Option<Stamp> {
        Stamp::of(&self.status_file())
    }

    /// Changes whenever a fact is added.
    pub fn facts_stamp(&self) -> Option<Stamp> {
        Stamp::of(&self.facts_file())
    }

    /// Returns the size written.
    pub fn write_status(&self, status: &Status) -> io::Result<u64> {
        crash::around("store.status", || durable::replace_json(&self.status_file(), status))?;
        Ok(fs::metadata(self.status_file())?.len())
    }

    /// Copies aside a status or result that does not parse, before it is rebuilt.
    pub fn preserve_corrupt(&self) {
        for (path, parses) in
            [(self.status_file(), self.status().is_some()), (self.result_file(), self.result().is_some())]
        {
            if !parses {
                let _ = fs::hard_link(&path, path.with_extension(format!("corrupt-{}", runner::now())));
            }
        }
    }

    /// `None` if it is missing or corrupt.
    pub fn result(&self) -> Option<RunResult> {
        read_json(&self.result_file()).ok()
    }

    /// Whether there is a result that looks whole, as told without reading all of it.
    pub fn has_result(&self) -> bool {
        super::tail(&self.result_file(), 2) == "}\n"
    }

    pub fn write_result(&self, result: &RunResult) -> io::Result<()> {
        crash::around("store.result", || durable::replace_json(&self.result_file(), result))
    }

    /// Moves the result aside for the resume that is request number `request`.
    pub fn retire_result(&self, request: u32) -> io::Result<()> {
        let aside = self.path.join(format!("result.{request}.json"));
        match crash::around("store.retire", || optional(fs::rename(self.result_file(), aside)))? {
            Some(()) => durable::sync(&self.path),
            None => Ok(()),
        }
    }

    fn request_file(&self, number: u32) -> PathBuf {
        self.path.join(format!("request-{number}"))
    }

    fn request_env_file(&self, number: u32) -> PathBuf {
        self.path.join(format!("request-{number}.env"))
    }

    pub fn has_request(&self, number: u32) -> bool {
        self.request_file(number).exists()
    }

    pub fn requests_filed(&self) -> u32 {
        (1..).take_while(|&number| self.has_request(number)).count() as u32
    }

    /// Files a request, with the environment that the run is to have from then on, and returns its number.
    pub fn file_request(&self, queue: &QueueLock, request: &Request, env: Option<&[u8]>) -> io::Result<u32> {
        let number = self.requests_filed() + 1;
        self.home.mark_active(queue, &self.id)?;
        durable::sync(&self.home.active_dir())?;
        match env {
            Some(env) => crash::around("control.env", || durable::replace(&self.request_env_file(number), env))?,
            None => durable::remove(&self.request_env_file(number))?,
        }
        let body = request_body(request)?;
        crash::around("control.request", || durable::replace(&self.request_file(number), &body))?;
        Ok(number)
    }

    /// Files the same request with each of `runs`. Many share one sync of the filesystem.
    pub fn file_request_with_each(runs: &[&RunDir], queue: &QueueLock, request: &Request) -> io::Result<()> {
        if runs.len() < FEWEST_TO_SHARE_A_SYNC {
            return runs.iter().try_for_each(|run| run.file_request(queue, request, None).map(drop));
        }
        let root = runs[0].home.root();
        let filesystem = fs::File::open(root).map_err(durable::at(root))?;
        let sync = || runner::os::sync_filesystem(&filesystem).map_err(durable::at(root));
        let draft = |file: &Path| file.with_added_extension("new");
        let body = request_body(request)?;
        // A request must not reach the disk before its body, or before the mark that has its run looked at.
        let must_sync_first = !body.is_empty() || runs.iter().any(|run| !run.home.is_active(&run.id));
        let mut files = BTreeSet::new();
        for run in runs {
            let number = run.requests_filed() + 1;
            let file = run.request_file(number);
            run.home.mark_active(queue, &run.id)?;
            durable::remove(&run.request_env_file(number))?;
            durable::write(&draft(&file), &body)?;
            files.insert(file);
        }
        if must_sync_first {
            sync()?;
        }
        for file in &files {
            crash::around("control.batch-request", || fs::rename(draft(file), file)).map_err(durable::at(file))?;
        }
        crash::around("control.batch-sync", sync)
    }

    pub fn request(&self, number: u32) -> Result<Option<Request>, LoadError> {
        let path = self.request_file(number);
        let Some(body) = optional(fs::read(&path)).map_err(durable::at(&path))? else { return Ok(None) };
        match serde_json::from_slice(&body) {
            Ok(request) => Ok(Some(request)),
            Err(_) if body.is_empty() => Ok(Some(Request::Cancel)),
            Err(_) if serde_json::from_slice::<IgnoredAny>(&body).is_ok() => {
                Err(LoadError::too_new(&path, "it is an unknown request"))
            }
            Err(_) => Ok(Some(Request::Unreadable)),
        }
    }

    /// The requests that follow the first `read`.
    pub fn requests_after(&self, read: u32) -> Result<Vec<Request>, LoadError> {
        (read + 1..).map_while(|number| self.request(number).transpose()).collect()
    }

    /// How often it has been cancelled since it was last resumed. Twice stops its `finally` too.
    pub fn cancels(&self) -> usize {
        let newest_first = (1..=self.requests_filed()).rev().filter_map(|number| self.request(number).ok().flatten());
        let since = newest_first.take_while(|request| !matches!(request, Request::Resume(_)));
        since.filter(|request| matches!(request, Request::Cancel | Request::CancelAlone)).take(2).count()
    }

    /// When a request was filed, or a moment before.
    pub fn request_time(&self, number: u32) -> Option<Millis> {
        let file = fs::metadata(self.request_file(number)).ok()?;
        Some(file.mtime() as Millis * 1000 + file.mtime_nsec() as Millis / 1_000_000)
    }

    /// Makes the environment that came with a request the run's own.
    pub fn adopt_env(&self, request: u32) -> io::Result<()> {
        let env = optional(fs::read(self.request_env_file(request)))?;
        env.map_or(Ok(()), |env| crash::around("store.adopt-env", || durable::replace(&self.env_file(), &env)))
    }

    /// For the files that a confined job sees in place of the user's. They may hold secrets, so they go with `env`.
    pub fn substitutes_dir(&self, job: &JobId) -> PathBuf {
        self.path.join(SUBSTITUTES).join(job.to_string().replace('/', "-"))
    }

    /// Deletes the environment, and those that came with the first `requests` requests.
    pub fn delete_env(&self, requests: u32) -> io::Result<()> {
        let copies = (1..=requests).map(|number| self.request_env_file(number));
        crash::around("store.delete-env", || {
            durable::remove_tree(&self.path.join(SUBSTITUTES))?;
            copies.chain([self.env_file()]).try_for_each(|file| durable::remove(&file))
        })
    }

    /// Deletes an environment whose request was never filed, because its command was killed.
    pub fn delete_orphaned_env(&self, _: &QueueLock) -> io::Result<()> {
        let orphan = self.request_env_file(self.requests_filed() + 1);
        durable::remove(&orphan).and_then(|()| durable::remove(&orphan.with_extension("env.new")))
    }

    /// The runs that wait for this one to end.
    pub fn waiters(&self) -> io::Result<Vec<RunId>> {
        ids_in(&self.path.join("followers"))
    }

    pub fn family(&self) -> Family {
        self.home.family(&Parent::Run { run_id: self.id.clone() })
    }

    /// How many supervisors were started since one last got to work.
    pub fn failed_starts(&self) -> u64 {
        fs::metadata(self.path.join("starts")).map_or(0, |file| file.len())
    }

    /// The count is the file's length, so it takes no space on the disk.
    pub fn set_failed_starts(&self, count: u64) -> io::Result<()> {
        durable::append(&self.path.join("starts"))?.set_len(count)
    }

    pub fn clear_starts(&self) -> io::Result<()> {
        durable::remove(&self.path.join("starts"))
    }

    /// On a full disk, the file that gives the cause lands empty.
    pub fn stall(&self) -> Option<Stall> {
        if let Ok(cause) = fs::read_to_string(self.path.join("limited")) {
            return Some(Stall::Limit(cause));
        }
        // A keeper that waits for room leaves no mark, so the disk itself is asked too.
        let full = || self.home.free_space().is_ok_and(|free| free == 0).then(String::new);
        let cause = fs::read_to_string(self.path.join("stalled")).ok().or_else(full)?;
        Some(Stall::Storage(if cause.is_empty() { "no space left on the disk".into() } else { cause }))
    }

    pub fn set_stall(&self, cause: Option<&io::Error>) {
        for (name, is_limit) in [("stalled", false), ("limited", true)] {
            let file = self.path.join(name);
            let _ = match cause.filter(|cause| resources::limit_met(cause).is_some() == is_limit) {
                Some(cause) => durable::write(&file, resources::explain(cause).as_bytes()).map(drop),
                None => durable::remove(&file),
            };
        }
    }

    /// The commit of a step's changes that was last applied.
    pub fn applied(&self, step: &StepId) -> Option<String> {
        fs::read_to_string(self.step_dir(step).join("applied")).ok()
    }

    /// Whether every step of `unit` was applied as it is now.
    pub fn is_applied(&self, unit: &Unit) -> bool {
        unit.parts().all(|(step, end)| self.applied(step).as_ref() == Some(end))
    }

    pub fn mark_applied(&self, step: &StepId, commit: &str) -> io::Result<()> {
        durable::make_dirs(&self.step_dir(step))?;
        crash::around("apply.mark", || durable::replace(&self.step_dir(step).join("applied"), commit.as_bytes()))?;
        // A viewer goes by the time of the run's folder.
        let _ = fs::File::open(&self.path).and_then(|dir| dir.set_modified(std::time::SystemTime::now()));
        Ok(())
    }
}
