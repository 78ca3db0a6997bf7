//! A follower: the run that follows the pull request of one piece of work until that is merged or closed.
//!
//! It has one step. Each attempt of that step does what is due, and says what the step is to wait for next.

use serde::{Deserialize, Serialize};

use super::hooks::CommitOptions;
use super::id::RunId;
use super::outcome::{Class, Fault};
use super::{Millis, is_default};

/// The hidden subcommand that is one attempt.
pub const SUBCOMMAND: &str = "__follow";
pub const USUAL_RETRIES: u32 = 3;
/// While nothing changes, the time between two polls grows to this many times the first.
const SLOWEST_POLL: u64 = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Follow {
    pub work: RunId,
    /// The head that a person has named. It is pushed as `cohort pr` would push it. Any other must be verified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: Option<RunId>,
    /// How often the work may go back to its agent.
    pub retries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub draft: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub onto: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commits: CommitOptions,
}

/// What an attempt has come to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FollowResult {
    Waits(FollowWait),
    Merged {
        commit: String,
        summary: String,
    },
    /// The work needs no request any more.
    Ended {
        summary: String,
    },
    Failed(Fault),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowWait {
    pub on: Awaited,
    /// The same in words, such as `a review of URL`.
    pub what: String,
    /// A digest of all that the attempt went by. The next is due once that has changed.
    pub seen: String,
    /// The pieces of work that its own is stacked on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub below: Vec<RunId>,
    /// The next attempt is due then, even if nothing has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Awaited {
    /// A run of its own work, or the request of the work below.
    Work,
    /// CI, or the end of an outage or a rate limit.
    Forge,
    Reviewer,
    /// The user must see to the fault, so the run pauses. It still goes on by itself when anything changes.
    User,
}

/// GitHub has asked for no calls until then, for a rate limit or an outage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateLimit {
    pub until: Millis,
    pub class: Class,
}

/// `poll.json` in a follower's directory: the requests that it watches, and what was last seen of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Poll {
    /// The address of its own request, and those of the open requests below it.
    pub own: Option<String>,
    pub below: Vec<String>,
    pub fingerprint: String,
    /// Present if the last poll failed.
    pub failure: Option<Class>,
    pub at: Millis,
    /// The time until the next poll after a change, and from `at`.
    pub interval: Millis,
    pub delay: Millis,
}

impl Poll {
    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.own.iter().chain(&self.below)
    }

    /// A clock that is set back makes it due too.
    pub fn is_due(&self, now: Millis) -> bool {
        !(self.at..self.at.saturating_add(self.delay)).contains(&now)
    }

    /// Notes a poll that has found nothing new. One that was made early, for another follower's sake, slows nothing.
    pub fn back_off(&mut self, now: Millis) {
        if self.is_due(now) {
            self.delay = self.delay.saturating_mul(2).min(self.interval.saturating_mul(SLOWEST_POLL));
        }
        self.at = now;
    }
}
