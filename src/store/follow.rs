//! What followers keep on disk: each one's poll and results, and the rate limits that all calls to GitHub respect.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use runner::lock::Lock;
use runner::{crash, durable};

use super::{Home, RunDir, StoredWork};
use crate::model::follow::{FollowResult, Poll, RateLimit};
use crate::model::id::{JobId, RunId};

impl Home {
    /// The one process that polls GitHub holds it.
    pub fn poll_lock_file(&self) -> PathBuf {
        self.root.join("poll.lock")
    }

    /// Makes `follower` that of the work `id`, unless another has not ended. Returns that other one.
    pub fn claim_following(&self, id: &RunId, follower: &RunId) -> io::Result<Option<RunDir>> {
        self.add_work_waiter(id, follower)?;
        let lock = self.lock_queue()?;
        let mut work = self.work(id)?;
        let other = work.live_follower().filter(|run| run.id() != follower);
        if other.is_none() && work.head_run().is_some() && work.record.following.run.as_ref() != Some(follower) {
            work.record.following.run = Some(follower.clone());
            work.save(&lock)?;
        }
        Ok(other)
    }

    fn rate_limit_file(&self) -> PathBuf {
        self.root.join("rate-limit.json")
    }

    /// By a digest of each account, less those that have passed.
    pub fn rate_limits(&self) -> BTreeMap<String, RateLimit> {
        let mut all: BTreeMap<String, RateLimit> = durable::read_json(&self.rate_limit_file()).unwrap_or_default();
        all.retain(|_, limit| limit.until > runner::now());
        all
    }

    pub fn set_rate_limit(&self, account: &str, limit: RateLimit) -> io::Result<()> {
        let _lock = Lock::take(&self.root.join("rate-limit.lock"))?;
        let mut all = self.rate_limits();
        all.insert(account.to_owned(), limit);
        crash::around("follow.limit", || durable::replace_json(&self.rate_limit_file(), &all))
    }
}

impl RunDir {
    fn poll_file(&self) -> PathBuf {
        self.path().join("poll.json")
    }

    /// If it cannot be read, the follower's next attempt is due, and writes it again.
    pub fn poll(&self) -> Option<Poll> {
        durable::read_json(&self.poll_file()).ok()
    }

    /// The follower and the poller both write it, so they take turns.
    pub fn set_poll(&self, poll: Option<&Poll>) -> io::Result<()> {
        let _lock = self.home().lock_queue()?;
        crash::around("follow.poll", || match poll {
            Some(poll) => durable::replace_json(&self.poll_file(), poll),
            None => durable::remove(&self.poll_file()),
        })
    }

    fn follow_result_file(&self, job: &JobId) -> PathBuf {
        self.attempt(job).dir().join("follow.json")
    }

    pub fn follow_result(&self, job: &JobId) -> io::Result<FollowResult> {
        durable::read_json(&self.follow_result_file(job))
    }

    pub fn set_follow_result(&self, job: &JobId, result: &FollowResult) -> io::Result<()> {
        crash::around("follow.result", || durable::replace_json(&self.follow_result_file(job), result))
    }
}

impl StoredWork {
    /// The last run to follow its pull request, or else the one that it was submitted with.
    pub fn follower(&self) -> Option<RunId> {
        let submitted_with = || self.head_run()?.plan_as_submitted().ok()?.work.follower;
        self.record.following.run.clone().or_else(submitted_with)
    }

    /// That run, unless it has ended.
    pub fn live_follower(&self) -> Option<RunDir> {
        let run = self.home().run(&self.follower()?);
        run.state().is_some_and(|state| !state.has_ended()).then_some(run)
    }
}
