//! Sees to it that some process would notice the supervisor's death.
//!
//! A keeper at work does. One that has finished lingers until the next is at work. When there has
//! been none, as when the first step waits for a slot or runs on a cluster, a sentry stands in.

use std::io;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use runner::attempt::{Attempt, wake_code};
use runner::spawn::{self, Child, Role};
use runner::{crash, lock};

use crate::reconcile::{self, Due, Finding};
use crate::store::RunDir;

pub struct Guards {
    run: RunDir,
    lingering: Vec<Attempt>,
    sentry: Option<Child>,
}

impl Guards {
    pub fn new(run: &RunDir) -> Guards {
        Guards { run: run.clone(), lingering: Vec::new(), sentry: None }
    }

    /// Takes note of a keeper whose attempt has been judged. The newest is guard enough.
    pub fn finished(&mut self, attempt: Attempt) {
        if attempt.lifeline().is_some() {
            self.dismiss();
            self.lingering.push(attempt);
        }
    }

    /// Call this before sleeping.
    pub fn arrange(&mut self, keeper_at_work: bool) -> io::Result<()> {
        if keeper_at_work {
            self.dismiss();
        } else if self.sentry.is_none() && !self.lingering.iter().any(|attempt| attempt.lifeline().is_some()) {
            let (arguments, stderr) = (reconcile::arguments(&self.run), io::stderr());
            self.sentry = Some(crash::around("supervisor.sentry", || {
                spawn::own(Role::Sentry, &arguments, [None, None, Some(stderr.as_fd())])
            })?);
        }
        Ok(())
    }

    pub fn dismiss(&mut self) {
        self.lingering.drain(..).for_each(|attempt| crash::around("supervisor.dismiss", || attempt.dismiss()));
        self.sentry.take().into_iter().for_each(Child::kill);
    }
}

/// What a keeper runs when it finds the run's lock free. Returns a [`wake_code`].
pub fn wake(run: &RunDir) -> io::Result<u8> {
    match reconcile::repair(run)? {
        // The dead supervisor may have freed a slot without passing it on.
        Finding::Idle | Finding::Due(Due::Gone | Due::Corrupt(_)) => {
            reconcile::dispatch(run.home()).map(|_| wake_code::UNWANTED)
        }
        Finding::Supervised | Finding::Due(_) => Ok(wake_code::OWNED),
        Finding::Foreign => Err(io::Error::other("the run has moved to where this process cannot see")),
    }
}

/// Replaces the run's supervisor each time it dies, until the run needs none.
pub fn sentry(run: &RunDir) -> io::Result<()> {
    loop {
        lock::wait_until_free(&run.lock_file())?;
        match wake(run) {
            Ok(wake_code::UNWANTED) => return Ok(()),
            Ok(_) => thread::sleep(Duration::from_millis(5)),
            Err(_) => thread::sleep(Duration::from_secs(1)),
        }
    }
}
