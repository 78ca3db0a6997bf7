//! Sees to it that some process would notice the supervisor's death.
//!
//! A keeper at work does. One that has finished lingers until the next is at work. When there has
//! been none, as when the first step waits for a slot or runs on a cluster, a process of its own stands in.

use std::io;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use runner::attempt::{Attempt, repair_code};
use runner::spawn::{self, Child, Role};
use runner::{crash, lock, resources};
use tracing::warn;

use crate::reconcile::{self, Finding};
use crate::store::RunDir;

pub struct Watchdogs {
    run: RunDir,
    lingering: Vec<Attempt>,
    own_process: Option<Child>,
}

impl Watchdogs {
    pub fn new(run: &RunDir) -> Watchdogs {
        Watchdogs { run: run.clone(), lingering: Vec::new(), own_process: None }
    }

    /// Takes note of a keeper whose attempt has been judged. The newest is enough.
    pub fn finished(&mut self, attempt: Attempt) {
        if attempt.lifeline().is_some() {
            self.dismiss();
            self.lingering.push(attempt);
        }
    }

    /// Call this before sleeping. A run that can have no watchdog is better off going on without.
    pub fn arrange(&mut self, keeper_at_work: bool) {
        if keeper_at_work {
            self.dismiss();
        } else if self.own_process.is_none() && !self.lingering.iter().any(|attempt| attempt.lifeline().is_some()) {
            let stderr = io::stderr();
            let stdio = [None, None, Some(stderr.as_fd())];
            match crash::around("supervisor.watchdog", || spawn::own(Role::Watchdog, &self.run.arguments(), stdio)) {
                Ok(own_process) => self.own_process = Some(own_process),
                Err(error) => warn!("no watchdog: {}", resources::explain(&error)),
            }
        }
    }

    pub fn dismiss(&mut self) {
        self.lingering.drain(..).for_each(|attempt| crash::around("supervisor.dismiss", || attempt.dismiss()));
        self.own_process.take().into_iter().for_each(Child::kill);
    }
}

/// What a keeper runs when it finds the run's lock free. Returns a [`repair_code`].
pub fn repair(run: &RunDir) -> io::Result<u8> {
    match reconcile::repair(run)? {
        // The dead supervisor may have freed a slot without passing it on.
        Finding::Idle => reconcile::dispatch(run.home()).map(|_| repair_code::UNWANTED),
        Finding::Due(due) if due.frees_slots() => Ok(repair_code::UNWANTED),
        Finding::Supervised | Finding::Due(_) => Ok(repair_code::OWNED),
        Finding::TooNew(_) => Ok(repair_code::TOO_NEW),
        Finding::Foreign => Err(io::Error::other("the run has moved to where this process cannot see")),
    }
}

/// Replaces the run's supervisor each time it dies, until the run needs none that this process can start.
pub fn keep_watch(run: &RunDir) -> io::Result<()> {
    loop {
        lock::wait_until_free(&run.lock_file())?;
        match reconcile::repair(run) {
            Ok(Finding::Idle) => return reconcile::repair_after(run),
            Ok(Finding::Due(due)) if due.frees_slots() => return Ok(()),
            Ok(Finding::Foreign | Finding::TooNew(_)) => return Ok(()),
            Ok(Finding::Supervised | Finding::Due(_)) => thread::sleep(Duration::from_millis(5)),
            Err(_) => thread::sleep(Duration::from_secs(1)),
        }
    }
}
