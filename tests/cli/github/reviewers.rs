//! What people do to a request's branch while it is followed.

use serde_json::json;

use super::site::*;
use crate::hooks::{by_agent, work};
use crate::support::*;

#[test]
#[ignore = "needs gh"]
fn a_merge_during_the_checks_of_a_repair_counts_and_the_repair_is_not_pushed() {
    let (world, github) = with_github();
    let check = "test ! -e c || { test ! -e $WORLD/seen || gate check; touch $WORLD/seen; }";
    let id = by_agent(&world, "touch b", &format!("--verify '{check}'"));
    let follower = follow(&world, &format!("{id} --branch b"));
    github.comment(1, "alice", "DO touch c");
    make_polls_due(&world);
    world.cohort("reconcile").ok();
    world.until_reached("check");
    github.squash(1);
    world.open("check");
    assert_eq!(state(&poll(&world, &follower)), "complete");
    let own = work(&world, &id);
    assert_eq!(json!([own["state"], own["head"], own["verified"]]), json!(["applied", id, true]));
    assert_eq!(world.sh("git -C ../remote branch --format='%(refname:short)'").ok(), "main");
}

#[test]
#[ignore = "needs gh"]
fn a_repair_that_undoes_a_reviewers_test_or_workflow_is_accepted_only_by_a_person() {
    let (world, github) = with_github();
    let id = by_agent(&world, "mkdir tests; echo true > tests/own.sh", "--verify true");
    let follower = follow(&world, &format!("{id} --branch b --retries 9"));
    push(&world, "b", "mkdir .github; touch .github/lint.yml; echo false | tee tests/one.sh > tests/two.sh");
    for cheat in ["rm .github/lint.yml", "rm tests/one.sh", "echo true > tests/two.sh"] {
        let before = github.field(1, "headRefOid");
        github.fail_job("b", "test", &format!("DO {cheat}"));
        assert_eq!(state(&poll(&world, &follower)), "paused review", "{cheat}");
        assert_eq!(github.field(1, "headRefOid"), before);
        assert!(!world.cohort("status").ok().contains(&follower));
        assert_has(world.sh("echo a | cohort review").stdout, &["Accept and push"]);
        until_idle(&world);
        assert_ne!(github.field(1, "headRefOid"), before);
    }
    github.comment(1, "alice", "DO echo : >> tests/own.sh");
    assert_eq!((state(&poll(&world, &follower)), github.replies(1).len()), ("queued".into(), 1));
    assert_eq!(world.sh("git rev-list --count origin/main..main").ok(), "0");
}

#[test]
#[ignore = "needs gh"]
fn a_commit_that_was_taken_off_stays_off_and_a_merge_with_an_unchecked_one_is_not_verified() {
    let (world, github) = with_github();
    let id = by_agent(&world, "echo one > b", "--verify true");
    let follower = follow(&world, &format!("{id} --branch b"));
    github.comment(1, "alice", "DO echo two > c");
    poll(&world, &follower);
    as_reviewer(&world, "b", "git reset -q --hard HEAD^");
    github.comment(1, "alice", "DO echo three > d");
    poll(&world, &follower);
    assert_eq!(github.shown(&world, 1), "2 +one +three");
    as_reviewer(&world, "b", "git rm -q b; git commit -q --amend -m Amended");
    poll(&world, &follower);
    let own = work(&world, &id);
    assert_eq!(
        json!([own["state"], own["verified"], own["concerns"][0]["kind"]]),
        json!(["proposed", false, "outdated"])
    );
    github.squash(1);
    poll(&world, &follower);
    assert_has(world.wait(&follower, 0)["output"].as_str().unwrap(), &["dropped a part of the work"]);
    assert_has(world.cohort(&format!("wait --batch {id}")).ok(), &["dropped a part of the work"]);
    assert_eq!(json!([work(&world, &id)["state"], work(&world, &id)["verified"]]), json!(["applied", false]));
}

#[test]
#[ignore = "needs gh"]
fn a_reviewers_edit_to_the_backlog_outlasts_a_repair_and_a_merge_of_the_base() {
    let (world, github) = with_github();
    world.write("TODO.md", "- [ ] one\n- [ ] two\n- [ ] three\n- [ ] four\n");
    world.sh("git add .; git commit -qm Tasks; git push -q").ok();
    world.write("../mend", "touch b");
    let id = world.run("--each TODO.md --limit 1 --pr --verify true live");
    until_idle(&world);
    let follower = work(&world, &id)["follower"].as_str().unwrap().to_owned();
    let branch = github.field(1, "headRefName");
    push(&world, &branch, "echo '- [ ] five' >> TODO.md");
    github.comment(1, "alice", "DO touch c");
    poll(&world, &follower);
    push(&world, "main", "sed -i '2s/ ]/x]/' TODO.md");
    poll(&world, &follower);
    github.squash(1);
    let merged = world.sh("git -C ../remote show main:TODO.md").ok();
    assert_eq!((&*merged, turns(&world)), ("- [x] one\n- [x] two\n- [ ] three\n- [ ] four\n- [ ] five", 2));
}

#[test]
#[ignore = "needs gh"]
fn what_was_amended_out_of_the_request_below_does_not_come_back_with_the_one_above() {
    let (world, github) = with_github();
    let below = by_agent(&world, "echo kept > b; echo dropped > c", "");
    let above = by_agent(&world, "echo above > d", &format!("--base {below}"));
    let first = follow(&world, &format!("{below} --branch below"));
    let second = follow(&world, &above);
    as_reviewer(&world, "below", "git rm -q c; git commit -q --amend -m Amended");
    github.comment(1, "alice", "DO echo more >> b");
    poll(&world, &first);
    github.squash(1);
    poll(&world, &second);
    assert_eq!(github.shown(&world, 2).split_once(' ').unwrap().1, "+above");
}

#[test]
#[ignore = "needs gh"]
fn a_failure_goes_back_once_though_its_twin_passes_or_its_repair_is_removed() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "--verify 'test ! -e bad'");
    let follower = follow(&world, &format!("{id} --branch b"));
    github.fail_job("b", "test", "DO touch bad");
    github.call("job", json!({"branch": "b", "name": "test", "conclusion": "SUCCESS", "event": "push"}));
    assert_eq!(state(&poll(&world, &follower)), "paused repair");
    let repair = world
        .cohort("list --json")
        .json()
        .as_array()
        .unwrap()
        .iter()
        .find(|run| run["continues"] == id)
        .unwrap()["runId"]
        .as_str()
        .unwrap()
        .to_owned();
    world.cohort(&format!("rm {repair} --force")).ok();
    github.comment(1, "mallory", "Hello");
    let before = turns(&world);
    assert_eq!((state(&poll(&world, &follower)), turns(&world)), ("paused repair".into(), before));
}

#[test]
#[ignore = "needs gh"]
fn checks_that_have_failed_do_not_run_again_for_a_strangers_comment() {
    let (world, github) = with_github();
    let id = by_agent(&world, "touch b", "--verify 'mark check; test ! -e bad'");
    let follower = follow(&world, &format!("{id} --branch b --retries 0"));
    push(&world, "b", "touch bad");
    world.cohort(&format!("continue {id} 'DO touch c' --wait")).ok();
    assert_eq!(state(&poll(&world, &follower)), "paused verify");
    let marks = world.marks();
    github.comment(1, "mallory", "Hello");
    assert_eq!((state(&poll(&world, &follower)), world.marks()), ("paused verify".into(), marks));
    push(&world, "b", "rm bad");
    assert_eq!(state(&poll(&world, &follower)), "queued");
}

#[test]
#[ignore = "needs gh"]
fn work_that_goes_on_past_its_merge_is_repaired_once_for_a_new_request() {
    let (world, github) = with_github();
    let id = by_agent(&world, "echo one > b", "");
    let follower = follow(&world, &id);
    world.cohort(&format!("continue {id} 'DO gate later; echo later > b'")).ok();
    world.until_reached("later");
    github.squash(1);
    push(&world, "main", "echo theirs > b");
    world.write("../mend", "echo settled > b");
    world.open("later");
    assert_eq!(state(&poll(&world, &follower)), "queued");
    assert_eq!((github.shown(&world, 2), turns(&world)), ("1 -theirs +settled".into(), 3));
}

#[test]
#[ignore = "needs gh"]
fn work_that_is_merged_into_a_closed_request_needs_a_person_who_can_propose_it_by_itself() {
    let (world, github) = with_github();
    let below = by_agent(&world, "echo below > b", "");
    let above = by_agent(&world, "echo above > c", &format!("--base {below}"));
    world.cohort(&format!("pr {below}")).ok();
    let follower = follow(&world, &above);
    github.set(1, "state", "CLOSED");
    github.squash(2);
    assert_eq!(state(&poll(&world, &follower)), "paused dependency");
    world.cohort(&format!("pr {above} --branch again")).ok();
    assert_eq!((github.field(3, "baseRefName"), github.shown(&world, 3)), ("main".into(), "1 +above".into()));
    github.squash(3);
    until_idle(&world);
    assert_eq!(state(&poll(&world, &follower)), "complete");
}
