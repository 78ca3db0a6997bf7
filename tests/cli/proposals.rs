//! `cohort pr` checks the commit that it pushes. `gh` is a script here, and `github/` has the real one.

use std::process::Stdio;

use serde_json::json;

use crate::branches::{finished, repository};
use crate::hooks::{by_agent, work};
use crate::landing::assert_tidy;
use crate::sandbox::OPEN;
use crate::support::*;
use crate::talk::add_live_agent;

/// Keeps the latest body in `body`.
const GH: &str = r#"#!/bin/sh
url=https://example.invalid/o/r/pull/1
case $2 in
    list) test -e $WORLD/body && echo "[{\"url\": \"$url\"}]" || echo [] ;;
    graphql) echo true ;;
    *) cat > $WORLD/body; echo $url ;;
esac
"#;

pub fn with_remote() -> World {
    let world = repository();
    add_live_agent(&world, "");
    world.program("gh", GH);
    world.sh("git init -q --bare -b none ../remote; git remote add origin ../remote; git push -q origin main").ok();
    world
}

#[track_caller]
pub fn assert_nothing_pushed(world: &World) {
    assert_eq!(world.sh("git branch; git -C ../remote branch; ls ../body").stdout, "* main\n  main\n");
}

#[test]
fn the_checks_run_on_the_pushed_commit_after_the_set_up_in_a_clean_tree() {
    let world = with_remote();
    world.sh("touch mine").ok();
    let id = finished(&world, "touch b", "B --worktree-setup 'touch made' --verify 'mark $(git rev-parse HEAD) $(ls)'");
    let opened = world.cohort("pr last --branch b --json").code(0).json();
    let pushed = world.sh("git -C ../remote rev-parse b").ok();
    assert_eq!(json!([opened["commit"], opened["verified"]]), json!([pushed, true]));
    assert_eq!(world.marks()[1], format!("{pushed} a b made"));
    assert_has(world.read("../body"), &[&format!("Passed on this work, as of {pushed}")]);
    assert!(!world.read("../body").contains("Concerns"));
    assert_eq!(world.cohort("status last --json").json()["runId"], id);
    assert_tidy(&world);
}

#[test]
fn work_that_passed_only_with_uncommitted_files_is_refused_or_is_a_draft_that_says_so() {
    let mut world = with_remote();
    world.set("API_TOKEN", "sk-123456789");
    world.sh("touch mine").ok();
    let id = finished(&world, "touch b", "B --verify 'echo using $API_TOKEN; ls mine'");
    let words = ["nothing was pushed", "its check failed", "uncommitted changes to mine", "using [hidden]", "--draft"];
    world.cohort(&format!("pr {id}")).refused(&words);
    assert_nothing_pushed(&world);
    assert_eq!(work(&world, &id)["concerns"][0]["kind"], "verify");

    let opened = world.cohort(&format!("pr {id} --draft --json")).code(0);
    assert_eq!(opened.json()["verified"], false);
    assert_has(&opened.stderr, &["it is unverified"]);
    assert_has(world.read("../body"), &["Unverified: not all", "## Concerns", "its check failed"]);
    assert!(!world.read("../body").contains("sk-123456789"));
    let proposed = work(&world, &id);
    assert_eq!(
        json!([proposed["state"], proposed["verified"], proposed["concerns"][0]["kind"]]),
        json!(["proposed", false, "verify"])
    );
    assert!(!world.cohort("status").ok().contains("Failed"));
}

#[test]
fn an_update_is_checked_with_the_branchs_other_commits_and_a_failure_leaves_the_branch_alone() {
    let world = with_remote();
    let id = by_agent(&world, "touch b", "--verify '! { test -e x && test -e y; }'");
    world.cohort(&format!("pr {id} --branch b")).ok();
    world.sh("git switch -q b; touch x; git add x; git commit -qm Mine; git push -q origin b; git switch -q main").ok();
    world.cohort(&format!("continue {id} -w 'DO touch y'")).ok();
    world.cohort(&format!("pr {id}")).refused(&["its check failed"]);
    assert_eq!(world.sh("git rev-list --count b; git -C ../remote rev-list --count b").ok(), "3\n3");
}

#[test]
fn a_rerun_is_checked_on_top_of_the_branch_after_the_first_run_is_removed() {
    let world = with_remote();
    let id = finished(&world, "echo $COHORT_RUN_ID > b", "B --verify 'mark $(cat b)'");
    world.cohort(&format!("pr {id} --branch b")).ok();
    let again = world.cohort(&format!("rerun {id} --from 1")).ok();
    world.wait(&again, 0);
    world.cohort("gc --older-than 0").ok();
    world.cohort(&format!("pr {again}")).ok();
    assert_eq!(world.marks(), [id.clone(), id, again.clone(), again.clone()]);
    assert_eq!(world.sh("git -C ../remote show b:b").ok(), again);
}

#[test]
fn a_failed_check_goes_back_to_the_agent() {
    let world = with_remote();
    world.program("check", "#!/bin/sh\ntest -e mine -o -e c || { echo DO touch c; exit 1; }\n");
    world.sh("touch mine").ok();
    let id = by_agent(&world, "touch b", "--verify check");
    assert_eq!(world.cohort(&format!("pr {id} --retries 1 --json")).code(0).json()["verified"], true);
    assert_eq!(world.sh(&format!("git -C ../remote ls-tree --name-only cohort/{id} | xargs")).ok(), "a b c");
    let proposed = work(&world, &id);
    assert_eq!(json!([proposed["state"], proposed["concerns"]]), json!(["proposed", []]));
}

#[test]
fn a_step_that_did_not_complete_is_among_the_bodys_concerns() {
    let world = with_remote();
    let id = world.chain("[{run: touch b}, {run: 'false', continueOnError: true}]", "--worktree");
    world.wait(&id, 0);
    world.cohort(&format!("apply {id} --branch")).ok();
    world.cohort(&format!("pr {id}")).refused(&["not finished: step 2 did not complete", "--draft"]);
    world.cohort(&format!("pr {id} --draft")).ok();
    assert_has(world.read("../body"), &["is not finished", "it has no check", "## Concerns", "did not complete"]);
}

#[test]
fn a_run_that_failed_or_was_cancelled_is_refused_or_is_a_draft_that_says_so() {
    for (last, code, words) in [("exit 1", 1, "its run failed"), ("gate last", 4, "its run was cancelled")] {
        let world = with_remote();
        let id = world.chain(&format!("[{{run: touch b, verify: test -f b}}, {{run: {last}}}]"), "--worktree");
        if code == 4 {
            world.until_reached("last");
            world.cohort(&format!("cancel {id}")).ok();
        }
        world.wait(&id, code);
        world.cohort(&format!("pr {id}")).refused(&[words, "--draft"]);
        assert_nothing_pushed(&world);
        assert_eq!(world.cohort(&format!("pr {id} --draft --json")).code(0).json()["verified"], false);
        assert_has(world.read("../body"), &[&format!("**This work is not finished: {words}.**"), "Unverified"]);
        assert_eq!(work(&world, &id)["concerns"][0]["kind"], "failed");
    }
}

#[test]
fn nothing_is_pushed_if_the_checks_are_cancelled_or_the_work_goes_on_meanwhile() {
    for goes_on in [false, true] {
        let world = with_remote();
        let id = by_agent(&world, "touch b", "--verify 'test -z \"$HOLD\" || gate check'");
        let mut pr = world.command(BINARY);
        let pr = pr.args(["pr", &id]).env("HOLD", "1").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        world.until_reached("check");
        assert_has(world.cohort(&format!("rm --force {id}")).code(1).stdout, &["has its work"]);
        let checking = world.cohort("list --json").json()[0]["runId"].take();
        let command = if goes_on { format!("continue {id} 'DO touch c'") } else { format!("cancel {checking}") };
        let printed = world.cohort(&command).ok();
        world.open("check");
        Output::from(pr.wait_with_output().unwrap()).refused(&[if goes_on { "went on" } else { "is cancelled" }]);
        if goes_on {
            world.wait(&printed, 0);
        }
        assert_nothing_pushed(&world);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_checks_of_confined_work_are_confined() {
    let world = with_remote();
    let id = finished(&world, "touch b", &format!("B {OPEN} --verify 'mark sandbox $COHORT_SANDBOX'"));
    world.cohort(&format!("pr {id}")).ok();
    assert_eq!(world.marks(), ["sandbox 1", "sandbox 1"]);
}

#[test]
fn the_projects_check_must_pass_too_and_runs_once() {
    let world = with_remote();
    let [good, bad] = ["b", "c"].map(|name| finished(&world, &format!("touch {name}"), "Work --verify true"));
    world.project("verify = 'mark project; test ! -e c'");
    world.cohort(&format!("pr {bad}")).refused(&["its check failed"]);
    assert_nothing_pushed(&world);
    world.cohort(&format!("pr {good}")).ok();
    assert_has(world.read("../body"), &["mark project; test ! -e c\ntrue"]);
    assert_eq!(world.marks().len(), 2);

    world.write(".cohort/config.toml", "verify = 'true'");
    world.cohort(&format!("pr {bad}")).refused(&["cohort trust"]);
}

#[test]
fn stacked_work_has_the_concerns_of_the_work_below_it_until_that_is_approved() {
    let world = with_remote();
    world.sh("mkdir tests; echo true > tests/t; git add tests; git commit -qm Test; git push -q origin main").ok();
    let held = finished(&world, "rm tests/t", "A --verify true");
    assert_eq!(work(&world, &held)["state"], "needs_review");
    let middle = finished(&world, "touch b", &format!("B --base {held} --verify true"));
    let top = by_agent(&world, "touch c", &format!("--base {middle} --verify true"));
    world.cohort(&format!("continue {top} -w 'DO touch d'")).ok();
    world.cohort(&format!("rm --force {middle}")).ok();
    assert_eq!(world.cohort(&format!("pr {top} --json")).code(0).json()["verified"], false);
    assert_has(world.read("../body"), &["Unverified", &format!("the run {held} below it"), "tests/t"]);
    world.cohort(&format!("approve {held}")).ok();
    assert_eq!(world.cohort(&format!("pr {top} --json")).code(0).json()["verified"], true);
}

#[test]
fn a_secret_in_the_work_below_keeps_stacked_work_off_a_branch() {
    let world = with_remote();
    let id = world.sh("API_TOKEN=sk-123456789 cohort run --worktree -- sh -c 'echo $API_TOKEN > key'").ok();
    world.wait(&id, 0);
    let above = finished(&world, "touch b", &format!("B --base {id}"));
    for command in [format!("pr {above}"), format!("apply {above} --branch")] {
        world.cohort(&command).refused(&["$API_TOKEN in key"]);
    }
    assert_nothing_pushed(&world);
}

#[test]
fn the_repairs_of_each_piece_of_work_share_the_projects_cap() {
    let world = with_remote();
    add_live_agent(&world, crate::usage::PRICE);
    world.project("maxCost = 2");
    world.sh("git push -q origin main; touch mine").ok();
    let spent = || world.cohort("usage --json").json()[0]["cost"].take();
    // Each run costs $1. The repairs of the first two fail, and those of the third pass only with an ignored file.
    let [first, second] = ["touch b", "touch c"].map(|script| by_agent(&world, script, "--verify 'test -e mine'"));
    let third = by_agent(&world, "echo ignored >> .gitignore; touch ignored", "--verify 'test -e ignored'");
    let landed = world.cohort(&format!("land {first} {second} --wait --retries 5")).code(1);
    assert_has(landed.stdout, &["its repairs have spent $2.00, and their cap is $2.00"]);
    assert_eq!(spent(), 7.0);
    world.cohort(&format!("pr {third} --retries 5")).refused(&["its repairs have spent $2.00"]);
    assert_eq!(spent(), 9.0);
}
