//! Whether a follower's next attempt is due, or a poll of its pull request. This writes nothing, and asks nothing of GitHub.

use std::io;

use runner::{digest, lock};
use serde_json::{Value, json};

use crate::engine::{Engine, FollowRun};
use crate::model::follow::{Awaited, Follow, Poll};
use crate::model::id::RunId;
use crate::model::outcome::{Fault, Reason, State};
use crate::store::{Home, RunDir, Standing, StoredWork};

pub enum FollowerNeeds {
    Attempt,
    Nothing,
    /// It needs a person.
    Pause(Fault),
}

pub fn needs(run: &RunDir, follow: &Follow, follower: &FollowRun) -> FollowerNeeds {
    // An attempt says why a record cannot be read.
    let Ok(work) = run.home().work(&follow.work) else { return FollowerNeeds::Attempt };
    if work.unfinished().is_some_and(|(_, state)| state != State::Paused) {
        return FollowerNeeds::Nothing;
    }
    let Some(wait) = follower.wait() else {
        return match work.standing(None) {
            Standing::Stopped(head, state) => FollowerNeeds::Pause(blocked_by(&head, state)),
            _ => FollowerNeeds::Attempt,
        };
    };
    let local = local_state(&work, &wait.below, follower.resumes);
    if wait.seen != seen(&local, run.poll().as_ref()) || wait.until.is_some_and(|until| until <= runner::now()) {
        return FollowerNeeds::Attempt;
    }
    wait.fault.clone().filter(|_| wait.on == Awaited::User).map_or(FollowerNeeds::Nothing, FollowerNeeds::Pause)
}

/// For a follower whose work has a `head` that is at rest and not complete.
pub fn blocked_by(head: &RunDir, state: State) -> Fault {
    Fault::new(Reason::Blocked, format!("it waits for the run {}, which is {state}", head.id()))
}

/// All on this machine that an attempt goes by, given the pieces of work `below` its own.
///
/// It leaves out what a failed attempt writes, which would only have the same attempt made again.
pub fn local_state(work: &StoredWork, below: &[RunId], resumes: u32) -> Value {
    let of_run = |run: RunDir| json!([run.id(), run.state(), run.requests_filed()]);
    let of_work = |work: &StoredWork| {
        let record = &work.record;
        json!({
            "head": work.head_run().map(of_run),
            "unfinished": work.unfinished().map(|(run, _)| of_run(run)),
            "published": record.proposal.as_ref().and_then(|it| Some((&it.url, it.published()?.ends))),
            "decisions": [json!(record.approval), json!(record.dismissal), json!(record.merged)],
            "landings": record.landings.len(),
        })
    };
    let of_below = |id: &RunId| {
        let below = work.home().work(id).ok()?;
        Some(json!([of_work(&below), below.live_follower().is_some()]))
    };
    json!([of_work(work), below.iter().map(of_below).collect::<Vec<_>>(), resumes])
}

pub fn seen(local: &Value, poll: Option<&Poll>) -> String {
    let state = json!([local, poll.map(|poll| (&poll.fingerprint, poll.failure))]);
    digest::of_bytes(state.to_string().as_bytes())
}

/// Whether a follower that waits will go on without a person, apart from what other runs do.
pub fn moves(home: &Home, engine: &Engine) -> bool {
    let Some((follow, follower)) = engine.plan().workflow.follow().zip(engine.follower()) else { return false };
    let is_due = matches!(needs(&home.run(&engine.plan().run_id), follow, follower), FollowerNeeds::Attempt);
    is_due || follower.is_due || follower.wait().is_some_and(|wait| wait.on == Awaited::Forge)
}

/// One poller serves all followers, so none is due while that is at work.
pub fn is_poll_due(run: &RunDir) -> io::Result<bool> {
    let home = run.home();
    let is_due = run.poll().is_some_and(|poll| poll.is_due(runner::now()));
    Ok(is_due && !lock::is_held(&home.poll_lock_file())?)
}
