//! The right to land in a repository. A landing holds it from a merge until that batch is published or dropped, so
//! two landings do not overtake each other's checks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use runner::bell;
use runner::lock::{self, Lock};

use crate::supervisor::Supervisor;
use crate::supervisor::chores::Subject;
use crate::worktree::land;

#[derive(Default)]
pub struct LandingLock {
    held: Option<Arc<Lock>>,
    /// Another landing had it at the last try.
    is_awaited: bool,
    /// A thread will ring the supervisor when that one lets go.
    has_waiter: Arc<AtomicBool>,
}

impl LandingLock {
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }
}

impl Supervisor<'_> {
    /// `None` while another landing has it.
    pub(super) fn hold_landing_lock(&mut self) -> io::Result<Option<Arc<Lock>>> {
        let trees = self.plan.worktrees.as_ref().ok_or_else(|| io::Error::other("the plan has no repository"))?;
        let file = land::lock_file(&trees.git_dir);
        let state = &mut self.landing_lock;
        if state.held.is_none() {
            // If the repository is gone, the chore finds that out and says so.
            let file = if trees.git_dir.exists() { &file } else { &land::lock_file(self.run.path()) };
            state.held = Lock::try_take(file)?.map(Arc::new);
        }
        if state.held.is_none() && !state.has_waiter.swap(true, Ordering::SeqCst) {
            let bell = self.run.bell_file();
            let has_waiter = Arc::clone(&state.has_waiter);
            thread::Builder::new().spawn(move || {
                let _ = lock::wait_until_free(&file);
                has_waiter.store(false, Ordering::SeqCst);
                bell::ring(&bell);
            })?;
        }
        if std::mem::replace(&mut state.is_awaited, state.held.is_none()) != state.is_awaited {
            self.publisher.touch();
        }
        Ok(state.held.clone())
    }

    pub(in crate::supervisor) fn release_landing_lock(&mut self) {
        if self.engine.open_batch().is_none() && !self.chores.has(&Subject::Landing) {
            self.landing_lock.held = None;
        }
    }
}
