//! A follower together with `continue`, `rerun`, `cancel`, `dismiss`, `rm`, `gc`, the sandbox and MCP.

use serde_json::json;

use super::site::*;
use crate::hooks::{by_agent, work};
use crate::sandbox::OPEN;
use crate::support::*;

#[test]
#[ignore = "needs gh"]
fn a_continuation_and_a_rerun_are_pushed_and_undo_nothing_of_a_reviewers() {
    let (world, github) = with_github();
    world.write("../word", "one\n");
    let id = by_agent(&world, "cat $WORLD/word > b", "--verify true");
    let follower = follow(&world, &format!("{id} --branch b"));
    assert_eq!(world.cohort(&format!("pr {id} --follow")).ok(), follower);
    world.cohort(&format!("pr {id} --follow --retries 1")).refused(&["follows the work", "cohort cancel"]);
    world.cohort(&format!("rerun {follower}")).refused(&["follows a pull request"]);
    push(&world, "b", "echo theirs > c");
    github.comment(1, "alice", "DO echo asked > d");
    poll(&world, &follower);

    world.cohort(&format!("continue {id} 'DO echo more > e'")).ok();
    until_idle(&world);
    assert_eq!(github.shown(&world, 1), "4 +one +theirs +asked +more");
    world.cohort("gc --older-than 0").ok();
    world.write("../word", "two\n");
    let id = by_agent(&world, "cat $WORLD/word > f", "--verify true");
    let follower = follow(&world, &format!("{id} --branch f"));
    push(&world, "f", "echo theirs > c");
    github.comment(2, "alice", "DO echo asked > d");
    poll(&world, &follower);
    world.write("../word", "three\n");
    world.cohort(&format!("rerun {id} --from 1")).ok();
    until_idle(&world);
    assert_eq!(github.shown(&world, 2), "4 +theirs +asked +three");
}

#[test]
#[ignore = "needs gh"]
fn a_cancel_stops_its_repair_and_a_dismissal_or_a_removal_ends_it() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "");
    let follower = follow(&world, &format!("{id} --branch b"));
    github.comment(1, "alice", "DO gate repair; echo asked > c");
    make_polls_due(&world);
    world.cohort("reconcile").ok();
    world.until_reached("repair");
    assert_eq!(world.cohort(&format!("rm {follower} --force --json")).json()[0]["removed"], false);
    world.cohort(&format!("cancel {follower}")).ok();
    until_idle(&world);
    assert_eq!(json!([work(&world, &id)["state"], work(&world, &id)["head"]]), json!(["proposed", id]));
    world.cohort(&format!("rm {follower}")).ok();

    world.open("repair");
    let follower = follow(&world, &id);
    assert_eq!((github.shown(&world, 1), github.replies(1).len()), ("2 +asked".into(), 1));
    world.cohort(&format!("dismiss {id}")).ok();
    assert_has(world.wait(&follower, 0)["output"].as_str().unwrap(), &["dismissed"]);

    let id = by_agent(&world, "touch d", "");
    let follower = follow(&world, &id);
    assert_has(world.cohort(&format!("rm {id} --json")).stdout, &[&format!("the follower {follower} needs it")]);
    world.cohort(&format!("rm {id} --force")).ok();
    assert_has(world.wait(&follower, 0)["output"].as_str().unwrap(), &["removed"]);
    assert_eq!([1, 2].map(|number| github.field(number, "state")), ["OPEN", "OPEN"]);
}

#[test]
#[ignore = "needs gh"]
fn a_repair_that_the_merge_overtakes_is_given_up() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "");
    let follower = follow(&world, &id);
    github.comment(1, "alice", "DO gate repair; touch c");
    make_polls_due(&world);
    world.cohort("reconcile").ok();
    world.until_reached("repair");
    github.squash(1);
    world.open("repair");
    world.wait(&follower, 0);
    assert_eq!(json!([work(&world, &id)["state"], github.pulls().len()]), json!(["applied", 1]));
}

#[test]
#[ignore = "needs gh and bubblewrap"]
fn the_repairs_and_the_checks_of_confined_work_are_confined() {
    let (world, github) = with_github();
    let flags = format!("live --pr {OPEN} --verify 'mark check $COHORT_SANDBOX'");
    let id = world.run(&format!("{flags} 'DO touch b'"));
    until_idle(&world);
    let follower = work(&world, &id)["follower"].as_str().unwrap().to_owned();
    github.comment(1, "alice", "DO mark repair $COHORT_SANDBOX; cohort pr last --follow; mark $?; echo asked > c");
    poll(&world, &follower);
    assert_eq!(github.shown(&world, 1), "2 +asked");
    assert_eq!(world.marks(), ["agent", "check 1", "check 1", "agent", "repair 1", "2", "check 1", "check 1"]);
}

#[test]
#[cfg(feature = "mcp")]
#[ignore = "needs gh"]
fn issues_are_started_and_requests_followed_over_mcp() {
    let (world, github) = with_github();
    github.call("issue", json!({"title": "Add b", "body": "DO touch b", "author": "alice"}));
    let id = by_agent(&world, "touch c", "");
    let mut client = crate::mcp::Client::start(&world);
    let follower = client.call("pr", json!({"id": id, "follow": true, "retries": 1}))["runId"].clone();
    client.call("run", json!({"target": "live", "issues": "", "pr": true, "verify": "true"}));
    until("both are open", || github.pulls().len() == 2);
    assert_eq!(work(&world, &id)["follower"], follower);
    let waited = client.call("pr", json!({"id": id, "batch": true, "follow": true, "detachAfter": "100ms"}));
    assert_eq!(json!([waited["runs"][0]["runId"], waited["runs"][0]["finished"]]), json!([follower, false]));
}

#[test]
#[ignore = "needs gh"]
fn a_branch_or_a_base_that_its_follower_would_not_use_is_refused() {
    let (world, github) = with_github();
    let id = world.run("--worktree -- sh -c 'gate work; touch b'");
    let follower = world.cohort(&format!("pr {id} --follow --branch b")).ok();
    assert_eq!(world.cohort(&format!("pr {id} --follow --branch b")).ok(), follower);
    for other in ["--branch c", "--onto other"] {
        world.cohort(&format!("pr {id} --follow {other}")).refused(&["follows the work"]);
    }
    world.open("work");
    until_idle(&world);
    github.squash(1);
    assert_eq!(state(&poll(&world, &follower)), "complete");
    world.cohort(&format!("pr {id} --follow --branch c")).refused(&["without --follow"]);
}
