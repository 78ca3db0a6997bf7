//! `--notify-batch`: the member of a batch that comes to rest last sends the digest.
//!
//! Each member publishes its rest and then looks at the others, so of two that finish together at least one sees both.
//! Whatever counts as moving here is a member that will come to rest, and look in its turn.

use std::io;

use super::Supervisor;
use super::tree_ops::lasting;
use crate::model::announcement::{Announcement, Topic};
use crate::model::batch::BatchRecord;
use crate::model::fact::{Entry, Fact};
use crate::model::id::{Part, RunId};
use crate::model::land::LandingFact;
use crate::model::outcome::State;
use crate::reconcile::{follower, readiness};
use crate::store::{DigestSender, Home, RunDir};

/// How many tasks a digest names. Those that need a person come first.
const MOST_LINES: usize = 200;

impl Supervisor<'_> {
    /// Makes the batch due another digest if `fact` begins real work. To cancel or dismiss what is at rest does not.
    pub(super) fn note_movement(&mut self, fact: &Fact) -> io::Result<()> {
        let is_movement = match fact {
            // A follower looks at each change of its request. What is real work in that is a repair.
            Fact::Launched(launch) => launch.job.part != Part::Notice && self.engine.follower().is_none(),
            _ => matches!(fact, Fact::Landing(LandingFact::Taken { .. })),
        };
        if is_movement && self.plan.work.notifies_batch {
            self.run.home().digest_mark(self.plan.batch_id())?.clear()?;
        }
        Ok(())
    }

    pub(super) fn check_batch(&mut self) -> io::Result<()> {
        if let Some(digest) = self.claim_digest()? {
            self.record(Fact::Announced(Box::new(digest)))?;
        }
        self.record(Fact::BatchChecked)
    }

    fn claim_digest(&self) -> io::Result<Option<Announcement>> {
        let home = self.run.home();
        let earlier = self.engine.announced().filter(|topic| matches!(topic, Topic::Digest { .. })).count();
        let own = DigestSender { run: self.run.id().clone(), earlier };
        let mark = home.digest_mark(self.plan.batch_id())?;
        if mark.sender().is_some_and(|sender| sender != own) {
            return Ok(None);
        }
        let Ok(Some(batch)) = lasting(home.batch(self.plan.batch_id()))? else { return Ok(None) };
        let Some(script) = &batch.notify else { return Ok(None) };
        if has_mover(home, &batch) {
            // Its own mark would keep the member that is moving from sending the digest.
            return mark.clear().map(|()| None);
        }
        mark.set(&own)?;

        let progress = home.batch_progress(&batch);
        let summary = progress.line();
        let mut lines = vec![summary.clone()];
        lines.extend(progress.by_urgency().iter().take(MOST_LINES).map(|task| task.line()));
        if progress.tasks.len() > MOST_LINES {
            lines.push(format!("and {} more", progress.tasks.len() - MOST_LINES));
        }
        let state = match progress.exit_code() {
            0 => State::Complete,
            1 => State::Failed,
            _ => State::Paused,
        };
        Ok(Some(Announcement {
            topic: Topic::Digest { batch: batch.id.clone(), state, text: lines.join("\n") + "\n" },
            argv: Announcement::shell(script),
            cwd: self.plan.workflow.cwd.clone(),
            summary,
        }))
    }
}

/// The landing goes first, since it may start a repair until it is at rest. Then come the tasks that start last, so
/// that a batch which is far from done costs only a few reads.
fn has_mover(home: &Home, batch: &BatchRecord) -> bool {
    // Only the last run of a piece of work can be unfinished.
    let last_run = |work: &RunId| Some(home.work(work).ok()?.record.runs.pop()?.run);
    let mut members = batch
        .landing
        .iter()
        .cloned()
        .chain(batch.works.iter().rev().filter_map(last_run))
        .chain(batch.followers.iter().cloned());
    members.any(|id| is_moving(&home.run(&id)))
}

/// A run that is at rest may be about to wake, for a request or for the work that had blocked it.
fn is_moving(run: &RunDir) -> bool {
    match run.status() {
        Some(status) if !status.state.is_at_rest() && status.follows.is_none() => return true,
        Some(status) if !status.goes_on_by_itself() && !run.has_request(status.requests + 1) => {
            return false;
        }
        Some(_) | None => {}
    }
    let Ok(mut engine) = run.load() else { return false };
    for request in run.requests_after(engine.requests()).unwrap_or_default() {
        engine.apply(Entry { at: runner::now(), fact: Fact::Requested(request) });
    }
    let needs_supervisor = || {
        let found = readiness::readiness(run.home(), &engine, &engine.waits());
        found.is_some_and(|found| readiness::needs_supervisor(&engine, &found))
    };
    if engine.rest().is_none() && engine.follower().is_some() {
        return engine.is_cancelled() || follower::moves(run.home(), &engine);
    }
    engine.rest().is_none() || engine.blocked_by().is_some() && needs_supervisor()
}
