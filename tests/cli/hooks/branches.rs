//! Hooks on the commits of `apply --branch` and `pr`.

use serde_json::json;

use super::*;
use crate::branches::{finished, repository};
use crate::landing::assert_tidy;
use crate::proposals::with_remote;
use crate::talk::add_live_agent;

#[test]
fn a_branch_has_the_formatters_edits_and_is_made_once() {
    let world = repository();
    hook(&world, "pre-commit", &format!("mark ran; {FORMATTER}"));
    let id = finished(&world, "echo b > b.txt", "B --verify 'grep b b.txt'");
    assert_has(world.cohort("apply last --branch b").code(0).stderr, &["hook edited b.txt"]);
    assert_eq!(world.cohort("apply last --branch b --json").json()["outcome"], "already_applied");
    assert_eq!(world.sh("git show b:b.txt; git status -s; ls").ok(), "B\na");
    assert_eq!((world.marks().len(), &work(&world, &id)["state"]), (2, &json!("applied")));
    assert_tidy(&world);
    world.cohort("gc --older-than 0").ok();
    assert_eq!(world.sh("cohort list --json; git for-each-ref refs/cohort").ok(), "[]");
}

#[test]
fn a_refusal_makes_no_branch_until_the_agent_or_a_person_has_mended_it() {
    let world = repository();
    add_live_agent(&world, "");
    hook(&world, "pre-commit", "! git diff --cached | grep -q PRIVATE-KEY || { echo DO rm key; exit 1; }");
    hook(&world, "commit-msg", CONVENTIONAL);
    let id = by_agent(&world, "echo PRIVATE-KEY > key; touch b", "");
    world.cohort(&format!("apply {id} --branch")).refused(&["pre-commit hook refused", "DO rm key", "--retries"]);
    assert_eq!(
        (world.sh("git branch").ok(), &work(&world, &id)["concerns"][0]["kind"]),
        ("* main".into(), &json!("hook"))
    );
    assert_eq!(world.cohort(&format!("apply {id} --branch --retries 2")).ok(), format!("cohort/{id}"));
    assert_eq!(world.sh(&format!("git log --format=%s --name-only main..cohort/{id} | xargs")).ok(), "fix: mended b");
    assert_eq!(work(&world, &id)["state"], "applied");

    let other = finished(&world, "touch c", "C");
    world.cohort(&format!("apply {other} --branch c")).refused(&["refused its message", "--message"]);
    world.cohort(&format!("apply {other} --branch c --retries 1")).refused(&["could not go back to its agent"]);
    world.cohort(&format!("apply {other} --branch c -m 'fix: c'")).ok();
    world.cohort(&format!("apply {other} --branch d --no-hooks")).ok();
    assert_eq!(world.sh("git show -s --format=%s c d").ok(), "fix: c\nC");
    world.cohort(&format!("apply {other} --no-hooks")).refused(&["--branch"]);
}

#[test]
fn the_work_below_a_stacked_run_and_that_of_a_failed_step_go_through_the_hooks_too() {
    let world = repository();
    hook(&world, "pre-commit", &format!("{NO_KEYS} || exit 1; {FORMATTER}"));
    let below = finished(&world, "echo PRIVATE-KEY > key", "Below");
    let above = finished(&world, "touch b", &format!("Above --base {below}"));
    world.cohort(&format!("apply {above} --branch")).refused(&["PRIVATE-KEY"]);

    let failed = world.run("--worktree -- sh -c 'echo c > c.txt; false'");
    world.wait(&failed, 1);
    world.cohort(&format!("apply {failed} --step 1 --branch c")).ok();
    assert_eq!(world.sh("git show c:c.txt").ok(), "C");
}

#[test]
fn a_pull_request_is_checked_as_formatted_and_follows_its_work_until_it_is_merged() {
    let world = with_remote();
    hook(&world, "pre-commit", FORMATTER);
    let id = by_agent(&world, "echo one > b.txt", "--verify 'mark $(cat b.txt)'");
    world.cohort(&format!("pr {id} --branch b")).ok();
    world.cohort(&format!("continue {id} -w 'DO echo two >> b.txt'")).ok();
    world.cohort(&format!("rm {id}")).ok();
    world.cohort("pr last").ok();
    assert_eq!(world.marks(), ["one", "ONE", "one two", "ONE TWO"]);
    assert_eq!(world.sh("cd ../remote; git rev-list --count b; git show b:b.txt").ok(), "3\nONE\nTWO");
    assert_eq!(work(&world, "last")["state"], "proposed");
    world.sh("git merge -q --squash b && git commit -qm Squashed").ok();
    assert_eq!(work(&world, "last")["state"], "applied");
}

#[test]
fn not_even_a_draft_is_pushed_past_a_hook() {
    let world = with_remote();
    hook(&world, "pre-commit", NO_KEYS);
    let id = finished(&world, "echo PRIVATE-KEY > key", "Key");
    world.cohort(&format!("pr {id} --draft")).refused(&["nothing was pushed", "pre-commit hook refused"]);
    assert_eq!(world.sh("git branch; git -C ../remote branch").ok(), "* main\n  main");
}

#[test]
fn a_repair_that_throws_the_work_away_or_mends_nothing_is_not_its_head() {
    for (mending, words) in [("rm key", "kept none of it"), ("touch b", "hook refused it")] {
        let world = repository();
        add_live_agent(&world, "");
        hook(&world, "pre-commit", &format!("! test -e key || {{ echo DO {mending}; exit 1; }}"));
        let id = by_agent(&world, "touch key", "");
        world.cohort(&format!("apply {id} --branch --retries 1")).refused(&[words]);
        let left_out = work(&world, &id);
        assert_eq!(json!([left_out["head"], left_out["state"]]), json!([id, "left_out"]));
    }
}

#[test]
fn tracked_hooks_hold_for_work_whose_checkout_is_gone() {
    let world = repository();
    script(&world, ".githooks/pre-commit", NO_KEYS);
    world
        .sh("git add -A; git commit -qm hooks; git config core.hooksPath .githooks; git worktree add -q ../other")
        .ok();
    let id = finished(&world, "echo PRIVATE-KEY > key", "Key --cwd ../other");
    world.sh("git worktree remove ../other").ok();
    world.cohort(&format!("apply {id} --branch")).refused(&["hook refused it"]);
}
