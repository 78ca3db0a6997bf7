//! The supervisor's one place to sleep. It wakes for its bell, a keeper's death, a deadline, or the
//! loss of its run's directory.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use runner::bell::Bell;
use tokio::io::Interest;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;

use super::chores;
use crate::store::RunDir;

/// Descriptors that are not to be spent on lifelines: the supervisor's own, and those of its chores.
const RESERVED: u64 = 32 + 8 * chores::MOST_AT_ONCE as u64;
/// Nobody can ring a bell that has been deleted or unmounted, so its path is looked at this often. A file watch
/// would not do: a user has only about a hundred, and may have thousands of runs.
const CHECK_PRESENCE_EVERY: Duration = Duration::from_secs(4);

pub struct Sleeper {
    // Declared before the runtime that it is registered with, so that it is dropped first.
    rung: Receiver,
    bell: Bell,
    run: RunDir,
    deaths: Arc<Notify>,
    runtime: Runtime,
}

impl Sleeper {
    pub fn new(run: &RunDir) -> io::Result<Sleeper> {
        let runtime = runtime::Builder::new_current_thread().enable_all().max_io_events_per_tick(64).build()?;
        let bell = Bell::listen(&run.bell_file())?;
        let rung = runtime.block_on(async { Receiver::from_owned_fd_unchecked(bell.as_fd().try_clone_to_owned()?) })?;
        Ok(Sleeper { rung, bell, run: run.clone(), deaths: Arc::default(), runtime })
    }

    /// Forgets the rings so far. Call it before looking at what they could be about.
    pub fn clear(&self) {
        self.bell.take();
    }

    /// Wakes when the keeper at the other end of `lifeline` has exited. Returns false, and does not, if
    /// the system cannot tell, or there is no descriptor to spare.
    pub fn follow(&self, lifeline: File) -> bool {
        let is_short = Arc::strong_count(&self.deaths) as u64 + RESERVED > runner::resources::most_descriptors();
        if is_short || !runner::os::REPORTS_CLOSED_FIFO {
            return false;
        }
        let deaths = self.deaths.clone();
        self.runtime.spawn(async move {
            if let Ok(lifeline) = Sender::from_file_unchecked(lifeline) {
                let _ = lifeline.ready(Interest::ERROR).await;
            }
            deaths.notify_one();
        });
        true
    }

    pub fn sleep(&self, until: Option<Instant>) {
        let due = until.map(|until| SystemTime::now() + until.saturating_duration_since(Instant::now()));
        self.runtime.block_on(async {
            tokio::select! {
                // Tokio reports readiness until a read has said "would block".
                Ok(()) = self.rung.readable() => while self.rung.try_read(&mut [0; 512]).is_ok_and(|count| count > 0) {},
                () = self.deaths.notified() => {}
                () = self.run_is_gone_or_late(due) => {}
                () = tokio::time::sleep_until(until.unwrap_or_else(Instant::now).into()), if until.is_some() => {}
            }
        });
        runner::spawn::reap();
    }

    /// A timer stands still while the machine sleeps, so the wall clock may pass `due` long before the timer does.
    async fn run_is_gone_or_late(&self, due: Option<SystemTime>) {
        loop {
            tokio::time::sleep(CHECK_PRESENCE_EVERY).await;
            if !self.run.exists() || due.is_some_and(|due| due <= SystemTime::now()) {
                return;
            }
        }
    }
}
