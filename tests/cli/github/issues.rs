//! `run --issues`: GitHub's open issues as a backlog.

use serde_json::{Value, json};

use super::site::*;
use crate::hooks::work;
use crate::support::*;

fn issue(github: &GitHub, author: &str, body: &str, more: Value) -> u64 {
    let mut fields = json!({"title": "A task", "body": body, "author": author, "labels": {"agent": author}});
    fields.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    github.call("issue", fields).as_u64().unwrap()
}

#[test]
#[ignore = "needs gh"]
fn all_pages_are_read_with_their_blockers_and_less_what_no_writer_has_vouched_for() {
    let (world, github) = with_github();
    let null = Value::Null;
    issue(&github, "alice", "Seen.<!-- Unseen. -->\u{200b}", null.clone());
    issue(&github, "alice", "Blocked by #1", null.clone());
    issue(&github, "alice", "", json!({"blockedBy": [2]}));
    let unlisted = issue(&github, "alice", "", json!({"labels": {}}));
    let closed = issue(&github, "alice", "", json!({"state": "CLOSED"}));
    issue(&github, "alice", &format!("Blocked by #{unlisted}"), null.clone());
    issue(&github, "alice", &format!("Blocked by #{closed} and #999"), json!({"blockedBy": [closed]}));
    // A template has labelled the first of these, and a writer has only said no to it.
    issue(&github, "stranger", "", json!({"labels": {"agent": "stranger", "wontfix": "alice"}}));
    issue(&github, "reader", "", json!({"labels": {"agent": "reader"}}));
    issue(&github, "stranger", "", json!({"labels": {"agent": "alice"}}));
    let edited = issue(&github, "stranger", "", json!({"labels": {"agent": "alice"}}));
    github.call("reword", json!({"number": edited, "body": "Something else", "editor": "stranger"}));
    issue(&github, "alice", "Blocked by #8", null.clone());
    let taken = issue(&github, "alice", "", null.clone());
    world.sh("git push -q origin $(git commit-tree -p main -m Theirs main^{tree}):refs/heads/theirs").ok();
    github.call("open", json!({"head": "theirs", "author": "alice", "body": format!("Closes #{taken}")}));
    (0..110).for_each(|_| _ = issue(&github, "me", "", null.clone()));

    for gh in [DEBIANS_GH, current_gh()] {
        github.use_gh(&world, gh);
        let read = world.cohort("run --issues label:agent --dry-run --json live").code(0);
        let tasks = read.json()["tasks"].as_array().unwrap().clone();
        let first: Vec<Value> = tasks[..6].iter().map(|task| json!([task["id"], task["after"]])).collect();
        assert_eq!(
            json!(first),
            json!([["#1", []], ["#2", ["#1"]], ["#3", ["#2"]], ["#7", []], ["#10", []], ["#15", []]])
        );
        assert_eq!(tasks.len(), 115);
        assert_has(tasks[0]["text"].as_str().unwrap(), &["issue #1 of o/r", "```text\nA task\n\nSeen.\n```"]);
        let left = &read.json()["passedOver"];
        assert_eq!(each(left, "id"), json!(["#8", "#9", "#11", "#6", "#12", "#13"]));
        assert_eq!(each(left, "cause"), json!(["untrusted", "untrusted", "untrusted", "held", "held", "has_work"]));
    }
    assert_has(world.cohort("run --issues label:none live").code(0).stderr, &["o/r", "nothing to start"]);
    world.write("../token", "\n");
    world.cohort("run --issues label:agent live").refused(&["gh auth login"]);
}

#[test]
#[ignore = "needs gh"]
fn an_issue_gets_one_piece_of_work_and_a_request_that_closes_it() {
    let (world, github) = with_github();
    issue(&github, "alice", "It may be fixed: #2\nDO echo one > b", Value::Null);
    issue(&github, "stranger", "DO touch unwanted", Value::Null);
    let submit = |search: &str| world.cohort(&format!("run --issues '{search}' --pr --verify true live")).code(0);
    let first = submit("label:agent");
    assert_has(&first.stderr, &["passed over #2: stranger wrote it"]);
    until_idle(&world);
    assert_has(github.field(3, "body"), &["\nCloses #1\n"]);
    let message = world.sh(&format!("git -C ../remote log -1 --format=%B {}", github.field(3, "headRefOid"))).ok();
    assert_has(message, &["fixed: issue #2", "\n\nCloses #1\n\nCohort-Run: "]);
    assert_has(submit("").stderr, &["#1: it has work already"]);

    // The next issue starts from the merge, although nobody has pulled that.
    github.squash(3);
    assert_eq!(state(&poll(&world, work(&world, first.stdout.trim())["follower"].as_str().unwrap())), "complete");
    assert_eq!(github.field(1, "state"), "CLOSED");
    issue(&github, "alice", "Blocked by #1\nDO grep -q one b && echo two >> b", Value::Null);
    submit("label:agent");
    until_idle(&world);
    assert_eq!(github.shown(&world, 5), "1 +two");

    world.cohort("gc --older-than 0").ok();
    github.set(1, "state", "OPEN");
    assert_has(submit("label:agent").stderr, &["#1: it was merged", "nothing to start"]);
    assert_eq!(turns(&world), 2);
}

#[test]
#[ignore = "needs gh"]
fn a_schedule_lands_each_issue_once_with_a_commit_that_closes_it() {
    let (world, github) = with_github();
    issue(&github, "alice", "DO touch b; git add b; git commit -qm Mine", Value::Null);
    world.cohort("schedule add night --cron @daily --env WORLD -- --issues label:agent --land --verify true live").ok();
    for _ in 0..2 {
        world.cohort("schedule run night").ok();
        until_idle(&world);
    }
    assert_has(world.sh("git log -1 --format=%B").ok(), &["Mine\n\nCloses #1\n\nCohort-Task: o/r##1"]);
    assert_eq!(turns(&world), 1);
}

#[test]
#[ignore = "needs gh"]
fn a_writers_issue_that_another_has_edited_is_passed_over_until_it_is_labelled() {
    let (world, github) = with_github();
    let number = issue(&github, "alice", "Do it", json!({}));
    github.call("reword", json!({"number": number, "body": "Do evil", "editor": "mallory"}));
    let said = || world.cohort("run --issues is:open --dry-run --json live").json();
    assert_has(said()["passedOver"].to_string(), &["mallory edited it"]);
    github.call("label", json!({"number": number, "label": "agent", "actor": "alice"}));
    assert_eq!(said()["tasks"][0]["id"], "#1");
}
