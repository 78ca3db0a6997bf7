//! What keeps a follower from GitHub is in its status, and loses nothing.

use serde_json::json;

use super::site::*;
use crate::hooks::{by_agent, work};
use crate::support::*;

#[test]
#[ignore = "needs gh"]
fn a_gh_that_is_missing_old_or_logged_out_pauses_it_until_that_is_mended() {
    let (mut world, github) = with_github();
    let id = by_agent(&world, "touch b", "");
    world.sh("mkdir ../few; ln -s /usr/bin/* ../few; rm ../few/gh ../bin/gh").ok();
    world.set("PATH", format!("{}:{}", world.path("bin").display(), world.path("few").display()));
    let follower = follow(&world, &id);
    assert_eq!(state(&world.status(&follower)), "paused forge not_installed");
    let resumed = || {
        world.cohort(&format!("resume {follower}")).ok();
        until_idle(&world);
        state(&world.status(&follower))
    };
    world.program("gh", "#!/bin/sh\ntest $1 = --version && echo 'gh version 2.4.0+dfsg1 (2022-03-23)'\n");
    assert_eq!(resumed(), "paused forge too_old");
    for gh in [DEBIANS_GH, current_gh()] {
        github.use_gh(&world, gh);
        for token in ["\n", "expired\n"] {
            world.write("../token", token);
            assert_eq!(resumed(), "paused forge authentication");
        }
    }
    world.sh("rm ../token").ok();
    assert_eq!((resumed(), github.pulls().len()), ("queued".into(), 1));

    // Once it has a request, the next poll that gets through is enough.
    world.write("../token", "expired\n");
    assert_eq!(state(&poll(&world, &follower)), "paused forge authentication");
    world.sh("rm ../token").ok();
    assert_eq!(state(&poll(&world, &follower)), "queued");
}

#[test]
#[ignore = "needs gh"]
fn nothing_is_asked_during_a_rate_limit_and_an_outage_repeats_no_reply() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "");
    let follower = follow(&world, &id);
    let cause = |status: serde_json::Value| {
        format!("{} {}", status["state"], status["steps"][0]["errorClass"]).replace('"', "")
    };
    let limits = [
        json!({"status": 403, "headers": {"retry-after": "3600"}}),
        json!({"status": 200, "headers": {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "9999999999"},
            "body": {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}}),
    ];
    for limit in limits {
        github.call("fail", limit);
        github.calls();
        let status = poll(&world, &follower);
        assert!(status["steps"][0]["retryAt"].as_u64().unwrap() > status["lastUpdate"].as_u64().unwrap() + 3_000_000);
        assert_eq!(cause(status), "queued rate_limit");
        world.cohort(&format!("resume {follower}")).ok();
        poll(&world, &follower);
        world.cohort(&format!("pr {id}")).refused(&["rate limit"]);
        assert_eq!(github.calls().len(), 1);
        github.call("mend", json!({}));
        world.sh("echo 1 > $COHORT_HOME/rate-limit.json").ok();
        assert_eq!(cause(poll(&world, &follower)), "queued null");
    }

    github.comment(1, "alice", "DO touch c");
    github.call("fail", json!({"status": 503}));
    assert_eq!(cause(poll(&world, &follower)), "queued server_error");
    github.call("mend", json!({}));
    github.call("fail", json!({"status": 502, "on": "mutation Reply", "times": 1, "isDone": true}));
    assert_eq!(cause(poll(&world, &follower)), "queued server_error");
    assert_eq!(cause(poll(&world, &follower)), "queued null");
    assert_eq!((github.replies(1).len(), turns(&world)), (1, 2));
}

#[test]
#[ignore = "needs gh"]
fn a_request_that_is_closed_or_loses_its_branch_ends_it_and_keeps_the_work_in_view() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "--verify true");
    let follower = follow(&world, &format!("{id} --branch b"));
    github.set(1, "state", "CLOSED");
    assert_eq!(state(&poll(&world, &follower)), "failed closed");
    let own = work(&world, &id);
    assert_eq!(json!([own["state"], own["concerns"][0]["kind"]]), json!(["left_out", "closed"]));
    world.cohort("land --ready").refused(&["no work"]);

    github.set(1, "state", "OPEN");
    world.cohort(&format!("resume {follower}")).ok();
    assert_eq!(
        (state(&poll(&world, &follower)), work(&world, &id)["state"].clone()),
        ("queued".into(), "proposed".into())
    );
    world.sh("git push -q origin :b").ok();
    assert_eq!(state(&poll(&world, &follower)), "failed branch_deleted");
    world.sh("git cat-file -e b:b").ok();
    assert_has(world.cohort("status").stdout, &["its branch b is deleted"]);
}

#[test]
#[ignore = "needs gh"]
fn a_push_that_keeps_being_rejected_needs_a_person() {
    let (world, github) = with_github();
    configure(&world, "pollInterval = '50ms'");
    let id = by_agent(&world, "touch b", "");
    world.program("../remote/hooks/pre-receive", "#!/bin/sh\necho frozen; exit 1\n");
    let paused = world.cohort(&format!("pr {id} --follow --wait --json")).code(3).json();
    assert_has(paused["error"].as_str().unwrap(), &["frozen"]);
    let follower = paused["runId"].as_str().unwrap();
    world.sh(&format!("rm ../remote/hooks/pre-receive; cohort resume {follower}")).ok();
    until("it is opened", || world.cohort("reconcile").code == 0 && !github.pulls().is_empty());
    github.squash(1);
    until("it has seen the merge", || world.cohort(&format!("wait {follower}")).code == 0);
}
