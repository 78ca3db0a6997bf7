//! The short-lived process that asks GitHub about the requests of all followers at once, and wakes those whose request
//! has changed. So a quiet request costs its follower no process and no fact.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;

use runner::environ::{self, Environ};
use runner::lock::Lock;

use crate::forge::{self, Gh, RequestSummary};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::follow::Poll;
use crate::model::outcome::Class;
use crate::reconcile;
use crate::store::RunDir;

struct PolledRun {
    run: RunDir,
    poll: Poll,
    environ: Environ,
}

/// `due` is the follower for which it was started.
pub fn poll(due: &RunDir, _: Lock) -> io::Result<()> {
    let home = due.home();
    let now = runner::now();
    let mut by_account: BTreeMap<_, Vec<PolledRun>> = BTreeMap::new();
    for follower in home.active()?.iter().filter_map(|id| PolledRun::read(home.run(id))) {
        by_account.entry(forge::account(&follower.environ)).or_default().push(follower);
    }
    // This comes first, so that a poller which cannot finish is not started again at once.
    if let Some(poll) = due.poll() {
        due.set_poll(Some(&Poll { at: now, ..poll }))?;
    }
    for followers in by_account.into_values().filter(|all| all.iter().any(|it| it.poll.is_due(now))) {
        let addresses: Vec<&String> = followers.iter().flat_map(|follower| follower.poll.addresses()).collect();
        let found = Gh::find(home, &followers[0].environ, Path::new("/")).and_then(|gh| gh.summaries(&addresses));
        for follower in followers {
            // It may have been removed meanwhile, which is no reason to leave the others out.
            if let Err(error) = follower.take(&found) {
                tracing::warn!("a poll was not recorded: {error}");
            }
        }
    }
    Ok(())
}

impl PolledRun {
    fn read(run: RunDir) -> Option<PolledRun> {
        let poll = run.poll().filter(|_| run.status().is_some_and(|status| status.goes_on_by_itself()))?;
        Some(PolledRun { environ: environ::read(&run.env_file(), None).ok()?, poll, run })
    }

    fn take(self, found: &Result<HashMap<String, RequestSummary>>) -> io::Result<()> {
        let mut poll = self.poll.clone();
        poll.back_off(runner::now());
        poll.failure = found.as_ref().err().map(|error| match error.kind {
            ErrorKind::Forge { class, .. } => class,
            _ => Class::Other,
        });
        if let Ok(summaries) = found {
            poll.fingerprint = forge::fingerprint(&poll, summaries);
        }
        let has_changed = (&poll.fingerprint, poll.failure) != (&self.poll.fingerprint, self.poll.failure);
        if has_changed {
            poll.delay = poll.interval;
        }
        if let Err(Error { kind: ErrorKind::Forge { until: Some(until), .. }, .. }) = found {
            poll.delay = poll.delay.max(until.saturating_sub(poll.at));
        }
        self.run.set_poll(Some(&poll))?;
        if has_changed {
            reconcile::wake_up(&self.run);
        }
        Ok(())
    }
}
