//! `run --pr` and `pr --batch`: a request for each task, and stacks that are carried on.

use serde_json::{Value, json};

use super::site::*;
use crate::hooks::{by_agent, work};
use crate::support::*;

fn followers(world: &World, ids: &str) -> Vec<String> {
    ids.lines().map(|id| work(world, id)["follower"].as_str().unwrap_or_default().to_owned()).collect()
}

/// Three tasks, each of which builds on the last. `merge` is how each request is merged.
fn a_stack_is_carried_on(merge: Value) {
    let (world, github) = with_github();
    let tasks =
        ["one > b", "two >> b", "three >> b"].map(|words| format!("- [ ] Add {}\n  DO echo {words}\n", &words[..3]));
    world.write("TODO.md", tasks.concat());
    world.sh("git add .; git commit -qm Tasks; git push -q").ok();
    let submit = "run --each TODO.md --in-order --pr --verify true --on-landed 'mark merged $COHORT_COMMIT' live";
    let ids = world.cohort(submit).ok();
    until_idle(&world);
    let followers = followers(&world, &ids);
    assert_eq!([1, 2, 3].map(|number| github.shown(&world, number)), ["1 +one", "1 +two", "1 +three"]);
    assert_eq!(github.field(3, "baseRefName"), github.field(2, "headRefName"));

    let mut commits = Vec::new();
    for (follower, word) in followers.iter().zip(["+one", "+two", "+three"]) {
        let into_main = |pull: &Value| pull["state"] == "OPEN" && pull["baseRefName"] == "main";
        let mut merge = merge.clone();
        merge["number"] = github.pulls().into_iter().find(into_main).expect("none goes into main")["number"].clone();
        assert_eq!(github.shown(&world, merge["number"].as_u64().unwrap()).split_once(' ').unwrap().1, word);
        commits.push(format!("merged {}", github.call("merge", merge).as_str().unwrap()));
        assert_eq!(state(&poll(&world, follower)), "complete");
    }
    assert_eq!(
        world.sh("git -C ../remote show main:b main:TODO.md").ok(),
        format!("one\ntwo\nthree\n{}", tasks.concat().replace("[ ]", "[x]").trim_end())
    );
    assert_eq!(world.marks()[3..], commits);
    assert_has(world.cohort("wait --batch").ok(), &["3 of 3 merged"]);
    world.cohort("gc --older-than 0").ok();
    assert_eq!(world.cohort(submit).ok(), "");
}

#[test]
#[ignore = "needs gh"]
fn a_stack_is_carried_on_after_squashes_that_leave_their_branches() {
    a_stack_is_carried_on(json!({}));
}

#[test]
#[ignore = "needs gh"]
fn a_stack_is_carried_on_when_deleting_a_branch_closes_the_request_above_it() {
    a_stack_is_carried_on(json!({"deletes": "ref"}));
}

#[test]
#[ignore = "needs gh"]
fn a_stack_is_carried_on_after_merge_commits() {
    a_stack_is_carried_on(json!({"how": "merge", "deletes": "button"}));
}

#[test]
#[ignore = "needs gh"]
fn a_squash_is_no_conflict_to_a_follower_that_sees_it_before_the_one_below() {
    let (world, github) = with_github();
    let below = by_agent(&world, "echo one > b", "");
    let above = by_agent(&world, "echo two >> b", &format!("--base {below}"));
    let first = follow(&world, &below);
    let second = follow(&world, &above);
    github.squash(1);
    // With no poll of its own, the first is not woken.
    world.sh(&format!("mv $COHORT_HOME/active/{first} ../active")).ok();
    assert_has(poll(&world, &second)["waitingFor"].as_str().unwrap(), &["to see its merge"]);
    world.sh(&format!("mv ../active $COHORT_HOME/active/{first}")).ok();
    poll(&world, &second);
    assert_eq!((github.shown(&world, 2).split_once(' ').unwrap().1, turns(&world)), ("+two", 2));
}

#[test]
#[ignore = "needs gh"]
fn ticks_on_neighbouring_lines_need_no_agent_and_work_on_two_tasks_waits_for_both_merges() {
    let (world, github) = with_github();
    let tasks = "- [ ] T1 one\n- [ ] T2 two\n- [ ] T3 three (after T1, T2)\n";
    world.write("TODO.md", tasks);
    world.sh("git add .; git commit -qm Tasks; git push -q").ok();
    world.write("../mend", "echo made > $COHORT_RUN_ID");
    let ids = world.run("--each TODO.md --pr --verify true live");
    until_idle(&world);
    let followers = followers(&world, &ids);
    assert_has(world.status(&followers[2])["waitingFor"].as_str().unwrap(), &["the merge of"]);
    for number in 1..=3 {
        assert_eq!(github.pulls().len() as u64, number.max(2));
        assert!(github.shown(&world, number).ends_with(" +made") && github.shown(&world, number).len() == 7);
        github.squash(number);
        poll(&world, &followers[2]);
    }
    assert_eq!(
        (world.sh("git -C ../remote show main:TODO.md").stdout, turns(&world)),
        (tasks.replace("[ ]", "[x]"), 3)
    );
}

#[test]
#[ignore = "needs gh"]
fn only_verified_work_is_proposed_from_githubs_base_and_the_batch_waits_until_it_needs_people() {
    let (world, github) = with_github();
    configure(&world, "pollInterval = '100ms'");
    push(&world, "main", "touch newer");
    world.sh("touch private; git add private; git commit -qm Private").ok();
    world.write(
        "TODO.md",
        "- [ ] Good\n  DO test -e newer && test ! -e private && touch b\n- [ ] Bad\n  DO touch bad\n",
    );
    world.cohort("run --each TODO.md --pr live").refused(&["has no check"]);
    let flags = "--each TODO.md --pr --verify 'test ! -e bad' --notify-batch 'cat > ../digest' --wait --json";
    let waited = world.cohort(&format!("run {flags} live")).code(1);
    assert_has(&waited.stderr, &["without the commits that only you have"]);
    assert_eq!(json!([waited.json()[0]["batchTask"]["state"], github.pulls().len()]), json!(["proposed", 1]));
    until_idle(&world);
    assert_has(world.read("../digest"), &["0 of 2 merged, 1 proposed, 1 failed"]);

    let bad = waited.json()[1]["runId"].as_str().unwrap().to_owned();
    world.cohort(&format!("continue {bad} 'DO mv bad c'")).ok();
    world.cohort(&format!("wait --batch {bad}")).code(3);
    github.squash(1);
    until("the untracked checklist is ticked", || {
        world.cohort("reconcile").ok();
        world.read("TODO.md").starts_with("- [x] Good")
    });
    world.cohort(&format!("cancel --batch {bad}")).ok();
    until_idle(&world);
    assert_has(
        world.cohort(&format!("wait --batch {bad}")).code(3).stdout,
        &["1 of 2 merged, 1 proposed", "has stopped"],
    );
}

#[test]
#[ignore = "needs gh"]
fn a_batch_is_proposed_afterwards_less_what_is_not_ready() {
    let (world, github) = with_github();
    world.write("../tasks.txt", "DO echo b > b\nDO true\nDO echo c > c\n");
    world.cohort("run --each ../tasks.txt --worktree --wait live");
    assert_has(world.cohort("pr --batch").code(0).stderr, &["(empty)"]);
    let followers = follow(&world, "--batch");
    assert_eq!((github.pulls().len(), followers.lines().count()), (2, 2));
}
