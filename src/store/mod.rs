//! The state directory. This is the only place that knows its paths.

mod backlog;
mod batch;
mod batch_progress;
mod bounds;
mod checks;
mod digest;
mod draft;
mod family;
mod follow;
mod follow_up;
pub mod garbage;
mod history;
mod ignored;
mod inherit;
mod journal;
pub mod ledger;
mod load;
mod migrate;
mod output;
mod ports;
pub mod program;
mod redactor;
mod run;
mod schedules;
mod shares;
mod skim;
mod standing;
mod submissions;
mod survey;
mod tickets;
mod totals;
mod trust;
mod work;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use runner::lock::Lock;
use runner::{crash, durable};

pub use self::backlog::Drafts;
pub use self::batch_progress::ProgressCache;
pub use self::bounds::Bounds;
pub use self::checks::{CheckInput, HeldCheck};
pub use self::digest::DigestSender;
pub use self::draft::{Draft, Fill};
pub use self::family::{Child, Family, Message};
pub use self::follow_up::work_of_rerun;
pub use self::history::History;
pub use self::journal::Journal;
pub use self::load::LoadError;
pub use self::migrate::Migration;
pub use self::output::{printed_by, tail, tail_without};
pub use self::run::{RunDir, Stall, Stamp};
pub use self::schedules::ScheduleLock;
pub use self::standing::Standing;
pub use self::submissions::SourceLock;
pub use self::survey::survey_scope;
pub use self::tickets::{Line, Tickets};
pub use self::trust::Trusted;
pub use self::work::{StoredWork, WorkVersion};
use crate::model::id::{RunId, StepId};
use crate::model::plan::Parent;

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
}

/// Proof that the caller holds the queue lock, which orders submits, requests and admissions.
#[derive(Debug)]
pub struct QueueLock(#[expect(dead_code, reason = "held until dropped")] Lock);

const FOLDERS: [&str; 9] =
    ["runs", "drafts", "keys", "pools", "cache", "queue/held", "queue/waiting", "trees", "active"];

impl Home {
    /// `root` must be absolute. Nothing is created until [`Home::prepare`].
    pub fn at(root: PathBuf) -> Home {
        Home { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn exists(&self) -> bool {
        self.root.join("runs").is_dir()
    }

    /// Creates what is missing, and checks that nobody else can plant a run here.
    pub fn prepare(&self) -> io::Result<()> {
        let is_new = !FOLDERS.iter().all(|folder| self.root.join(folder).is_dir());
        if is_new {
            durable::make_dirs(&self.root)?;
        }
        let root = fs::metadata(&self.root).map_err(durable::at(&self.root))?;
        if root.uid() != nix::unistd::geteuid().as_raw() {
            return Err(durable::at(&self.root)(io::Error::new(
                ErrorKind::PermissionDenied,
                "it belongs to another user",
            )));
        }
        if is_new {
            // A directory that holds other things is not ours to close.
            if root.mode() & 0o077 != 0 && root.mode() & 0o200 != 0 && durable::names(&self.root)?.is_empty() {
                fs::set_permissions(&self.root, fs::Permissions::from_mode(0o700))?;
            }
            FOLDERS.iter().try_for_each(|folder| durable::make_dirs(&self.root.join(folder)))?;
            durable::sync(&self.root)?;
            let _ = durable::sync_parents(&self.root, 1);
        }
        Ok(())
    }

    pub fn lock_queue(&self) -> io::Result<QueueLock> {
        let lock = Lock::take(&self.root.join("queue/lock")).map(QueueLock)?;
        // On a full disk this is left to a later holder, since a cancel needs the lock too.
        let _ = self.enter_backlog(&lock);
        Ok(lock)
    }

    pub fn run(&self, id: &RunId) -> RunDir {
        RunDir::new(self.clone(), id.clone(), self.root.join("runs").join(id.as_str()))
    }

    /// Every run. The cost grows with the history.
    pub fn all_runs(&self) -> io::Result<Vec<RunId>> {
        ids_in(&self.root.join("runs"))
    }

    /// The runs that may still need something. Repair looks at no others.
    pub fn active(&self) -> io::Result<Vec<RunId>> {
        ids_in(&self.active_dir())
    }

    pub fn active_dir(&self) -> PathBuf {
        self.root.join("active")
    }

    fn marker(&self, id: &RunId) -> PathBuf {
        self.active_dir().join(id.as_str())
    }

    pub fn is_active(&self, id: &RunId) -> bool {
        self.marker(id).exists()
    }

    /// The marker is durable once [`Home::active_dir`] is synced.
    pub fn mark_active(&self, _: &QueueLock, id: &RunId) -> io::Result<()> {
        durable::append(&self.marker(id)).map(drop)
    }

    pub fn mark_inactive(&self, _: &QueueLock, id: &RunId) -> io::Result<()> {
        crash::around("store.inactive", || durable::remove(&self.marker(id)))
    }

    /// Removes what killed submits left. A live submit holds the lock for as long as it has a draft.
    pub fn clear_drafts(&self, _: &QueueLock) -> io::Result<usize> {
        durable::remove_tree(&self.backlog_draft())?;
        let drafts = self.drafts()?;
        drafts.iter().try_for_each(|id| durable::remove_tree(&self.root.join("drafts").join(id.as_str())))?;
        Ok(drafts.len())
    }

    pub fn drafts(&self) -> io::Result<Vec<RunId>> {
        ids_in(&self.root.join("drafts"))
    }

    /// The run that was submitted under a key, unless it has been removed.
    pub fn keyed(&self, _: &QueueLock, slot: &str) -> io::Result<Option<RunDir>> {
        let id = durable::optional(fs::read_to_string(self.key_file(slot)))?.and_then(|text| text.parse().ok());
        Ok(id.map(|id| self.run(&id)).filter(RunDir::exists))
    }

    pub fn forget_key(&self, _: &QueueLock, slot: &str) -> io::Result<()> {
        durable::remove(&self.key_file(slot))
    }

    fn key_file(&self, slot: &str) -> PathBuf {
        self.root.join("keys").join(slot)
    }

    pub fn history(&self) -> History<'_> {
        History::new(self)
    }

    pub fn tickets(&self) -> Tickets {
        Tickets::new(&self.root)
    }

    pub fn family(&self, parent: &Parent) -> Family {
        let dir = match parent {
            Parent::Run { run_id } => self.run(run_id).path().to_owned(),
            Parent::Conversation { runtime, session_id } => {
                let digest = runner::digest::of_bytes(session_id.as_bytes());
                self.root.join("conversations").join(format!("{runtime}-{}", &digest[..24]))
            }
        };
        Family::new(self.clone(), dir)
    }

    /// Every `reconcile --watch` has a claim on it.
    pub fn watched_file(&self) -> PathBuf {
        self.root.join("watched")
    }

    /// The secret of `cohort serve`, which is made with `new` the first time. Bookmarks rely on it to last.
    #[cfg(feature = "web")]
    pub fn web_token(&self, new: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
        let (path, _only_one) = (self.root.join("web-token"), self.lock_queue()?);
        if let Some(token) = durable::optional(fs::read_to_string(&path))?.filter(|token| token.trim().len() >= 32) {
            return Ok(token.trim().to_owned());
        }
        let token = new()?;
        crash::around("web.token", || durable::replace(&path, token.as_bytes())).map(|()| token)
    }

    /// Files that only save time. Any of them may be deleted while no run is active.
    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// What the tools of confined steps have cached, in a folder for each repository.
    pub fn build_caches(&self) -> PathBuf {
        self.root.join("build-caches")
    }

    /// The real path of the one that `key` stands for.
    pub fn build_cache(&self, key: &str) -> PathBuf {
        runner::sandbox::real(&self.build_caches()).join(&runner::digest::of_bytes(key.as_bytes())[..16])
    }

    /// Copies of pinned programs. It is made with the first of them.
    pub fn kept(&self) -> PathBuf {
        self.root.join("kept")
    }

    /// The files of worktrees that are done with. Any may be taken away at any time, by a rename.
    pub fn spares(&self) -> PathBuf {
        self.root.join("spares")
    }

    /// Kept short, since sockets and some build tools fail in long paths.
    pub fn tree(&self, run: &RunId, tree: &StepId) -> PathBuf {
        self.root.join("trees").join(if *tree == StepId::RUN { run.to_string() } else { format!("{run}-{tree}") })
    }

    /// The inverse of [`Home::tree`], given a folder's name.
    pub fn tree_id(run: &RunId, name: &str) -> Option<StepId> {
        match name.strip_prefix(run.as_str())? {
            "" => Some(StepId::RUN),
            rest => rest.strip_prefix('-')?.parse().ok(),
        }
    }

    /// The run whose worktree holds the real path `dir`.
    pub fn tree_owner(&self, dir: &Path) -> Option<RunDir> {
        let trees = self.root.join("trees").canonicalize().ok()?;
        let name = dir.strip_prefix(trees).ok()?.iter().next()?.to_str()?;
        Some(self.run(&name.split('-').next()?.parse().ok()?))
    }

    /// Where a worktree is moved if it must make way and cannot be saved whole.
    pub fn tree_aside(&self, run: &RunId, name: &str) -> PathBuf {
        self.root.join("trees").join(format!("{run}-{name}"))
    }

    /// Git is not safe against two processes adding or removing worktrees at once.
    pub fn trees_lock(&self) -> PathBuf {
        self.root.join("trees/lock")
    }

    /// The worktrees that a run has on disk, found without its facts.
    pub fn trees_of(&self, run: &RunId) -> io::Result<Vec<PathBuf>> {
        let names = durable::names(&self.root.join("trees"))?.into_iter();
        Ok(names
            .filter(|name| name.split('-').next() == Some(run.as_str()))
            .map(|name| self.root.join("trees").join(name))
            .collect())
    }

    fn trash(&self) -> PathBuf {
        self.root.join("trash")
    }

    /// Deletes the runs that were taken out of view, by this process or by one that was cut short.
    pub fn empty_trash(&self) -> io::Result<()> {
        let Some(_only_one) = durable::optional(Lock::take_dir(&self.trash()))? else { return Ok(()) };
        let mut paths = durable::names(&self.trash())?.into_iter().map(|name| self.trash().join(name));
        paths.try_for_each(|path| if path.is_dir() { durable::remove_tree(&path) } else { durable::remove(&path) })
    }

    pub fn free_space(&self) -> io::Result<u64> {
        fs2::available_space(self.root.ancestors().find(|dir| dir.exists()).unwrap_or(&self.root))
    }
}

fn ids_in(dir: &Path) -> io::Result<Vec<RunId>> {
    Ok(durable::names(dir)?.into_iter().filter_map(|name| name.try_into().ok()).collect())
}
