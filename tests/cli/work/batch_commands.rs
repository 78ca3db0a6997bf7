//! The commands that take a whole batch, and the waits for one.

use serde_json::{Value, json};

use super::{LAND, Project};
use crate::support::*;

fn states(results: &Value) -> Value {
    each(&each(results, "batchTask"), "state")
}

#[test]
fn a_wait_for_a_backlog_returns_once_all_has_landed() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    let done = project.cohort(&format!("run --each TODO.md {LAND} --wait live")).code(0);
    assert_eq!(project.files_on_main(), "TODO.md a one two");
    let commit = project.sh("git rev-parse --short=10 main").ok();
    assert_has(&done.stderr, &["landed  T2 two", &commit, "TODO.md: 2 of 2 landed"]);
    assert_eq!(project.cohort(&format!("run --each TODO.md {LAND} --wait --json live")).code(0).json(), json!([]));

    let single = project.cohort(&format!("run {LAND} --wait --json live 'DO touch three'")).code(0).json();
    assert_eq!(json!([single["state"], single["work"]["state"]]), json!(["complete", "landed"]));
    assert_eq!(project.files_on_main(), "TODO.md a one three two");
}

#[test]
fn a_wait_says_what_needs_a_person_and_follows_the_work_once_that_is_mended() {
    let project = Project::new(false);
    project.write("tests/t", "1\n");
    project.sh("git add tests").ok();
    project.backlog(&[
        ("T1 one", "touch one breaks-own"),
        ("T2 two (after T1)", "gate go; cp one two"),
        ("T3 three", "true"),
        ("T4 four", "rm tests/t"),
    ]);
    let [one, _, three, four] = project.each(LAND);
    let results = project.cohort("wait --batch --json").code(1).json();
    assert_eq!(states(&results), json!(["failed", "blocked", "empty", "needs_review"]));

    project.start_follow_up(&one, "rm breaks-own");
    project.until_reached("go");
    project.cohort("wait --batch --timeout 10ms").code(124);
    project.open("go");
    // This starts nothing, and waits for the work that its tasks have already.
    project.cohort(&format!("run --each TODO.md {LAND} --wait live")).code(3);
    assert_has(project.files_on_main(), &["one", "two"]);

    project.cohort(&format!("approve {four}")).ok();
    project.cohort(&format!("rm --force {three}")).ok();
    let results = project.cohort(&format!("wait --batch {three} --json")).code(0).json();
    assert_eq!(states(&results), json!(["landed", "landed", "removed", "landed"]));
    assert_eq!(results[2]["batchTask"]["id"], "T3");
}

#[test]
fn a_wait_returns_for_a_batch_that_is_queued_behind_a_paused_run() {
    let project = Project::new(false);
    let gated = project.chain("[{approve: 'Go?'}]", "");
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    project.cohort(&format!("run --each TODO.md {LAND} --after {gated} --wait live")).code(3);
    project.cohort(&format!("approve {gated}")).ok();
    assert_has(project.cohort("wait --batch").ok(), &["2 of 2 landed"]);
}

#[test]
fn a_wait_repairs_a_batch_whose_processes_were_all_killed() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one; gate go"), ("T2 two (after T1)", "cp one two")]);
    let [_, _] = project.each(&format!("{LAND} --retries 1"));
    project.until_reached("go");
    project.kill_everything();
    project.open("go");
    assert_has(project.cohort("wait --batch").ok(), &["2 of 2 landed"]);
}

#[test]
fn cancel_ends_all_of_a_batch_before_any_more_of_it_starts_and_resume_carries_it_on() {
    let project = Project::new(false);
    project.cohort("pool runs 1").ok();
    project.backlog(&[
        ("T1 one", "touch one; gate go"),
        ("T2 two", "mark agent; touch two"),
        ("T3 three (after T1)", "mark agent; cp one three"),
    ]);
    let [one, ..] = project.each::<3>(LAND);
    let landing = project.landing_of(&one);
    project.until_reached("go");
    assert_has(project.cohort(&format!("cancel --batch {landing}")).ok(), &["0 of 3 landed, 3 cancelled"]);
    project.until_quiet();
    assert_eq!(project.status(&landing)["state"], "cancelled");
    assert!(project.marks().is_empty());
    project.cohort("wait --batch").code(3);

    project.open("go");
    project.cohort("resume --batch --ignore-dependencies").code(2);
    project.cohort("resume --batch").ok();
    assert_has(project.cohort("wait --batch").ok(), &["3 of 3 landed"]);
    project.cohort("resume --batch").refused(&["nothing to resume"]);
    assert_eq!(project.cohort("cancel --batch --json").json(), json!([]));
}

#[test]
fn resume_leaves_a_blocked_task_blocked_and_recheck_waits_for_the_landing() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    let [one, two] = project.each("--land --verify 'test -e $WORLD/ok'");
    project.cohort("wait --batch").code(1);
    assert_eq!(each(&project.cohort("resume --batch --json").json(), "runId"), json!([one]));
    project.cohort("wait --batch").code(1);
    project.assert_work(&two, &two, "blocked", false);
    project.write("../ok", "");
    project.cohort("recheck --batch --wait").code(0);
    assert_eq!(project.files_on_main(), "TODO.md a one two");
}

#[test]
fn land_takes_what_can_land_of_a_batch_and_a_wait_follows_that_landing() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two", "touch breaks-own"), ("T3 three", "gate go; touch three")]);
    let [one, two, _] = project.each("--worktree --verify 'check own'");
    project.wait(&two, 1);
    let other = project.agent("touch other", "--verify 'check own'", 0);
    let landing = project.cohort(&format!("land --batch {one}")).code(0);
    assert_has(&landing.stderr, &[&format!("passed over {two} (failed): T2 two")]);
    project.open("go");
    assert_has(project.cohort("wait --batch").code(1).stdout, &["2 of 3 landed, 1 failed"]);
    assert_eq!(project.files_on_main(), "TODO.md a one three");
    project.cohort("land --batch").refused(&["none of that batch's work"]);
    project.assert_work(&other, &other, "ready", true);
}

#[test]
fn land_uses_the_branch_of_a_landing_that_was_cancelled() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "gate go; touch one")]);
    let [one] = project.each(&format!("{LAND} --onto night"));
    project.cohort("land --batch").refused(&["none of that batch's work"]);
    project.cancel(&project.landing_of(&one));
    project.open("go");
    assert_eq!(states(&project.cohort("wait --batch --json").code(3).json()), json!(["ready"]));
    project.cohort("land --batch --wait").code(0);
    assert_eq!(project.sh("git ls-tree --name-only night | xargs").ok(), "TODO.md a one");
}

#[test]
fn the_report_has_what_needs_a_person_first_and_outlasts_the_runs_until_gc_takes_the_last() {
    let project = Project::new(false);
    project.backlog(&[
        ("T1 the <b>first", "touch one"),
        ("T2 two (after T3)", "touch two"),
        ("T3 three", "echo 3 > breaks-own"),
    ]);
    let [one, three, two] = project.each(&format!("{LAND} --notify-batch true"));
    project.cohort("wait --batch").code(1);
    let commit = project.sh("git rev-parse --short=10 main").ok();
    let page = project.cohort("report --batch").ok();
    assert_has(&page, &["1 of 3 landed, 1 blocked, 1 failed", "1 file +0 -0", &format!("cohort resume {three}")]);
    let places = ["T3 three", "T2 two", "T1 the &#60;b&#62;first"].map(|name| page.find(name).unwrap());
    assert!(places.is_sorted(), "{page}");

    project.gc();
    assert!(!project.has_run(&one));
    assert_has(project.cohort(&format!("report --batch {one}")).ok(), &["T1 the", &commit]);
    project.cohort(&format!("dismiss {two} {three}")).ok();
    assert_has(project.cohort("wait --batch").ok(), &["1 of 3 landed, 2 dismissed"]);
    project.until_quiet();
    project.gc();
    assert_eq!(project.sh("find $COHORT_HOME/runs $COHORT_HOME/batches -mindepth 1").ok(), "");
    project.cohort(&format!("report --batch {one}")).refused(&["there is no run"]);
}

#[test]
fn a_step_cannot_wait_for_its_own_batch() {
    let project = Project::new(false);
    project.write("../list", "a\nb\n");
    let done = project.cohort("run --each ../list --wait -- sh -c 'cohort wait --batch $COHORT_RUN_ID'").code(1);
    assert_has(project.cohort(&format!("logs {}", done.stdout.lines().next().unwrap())).stderr, &["wait for itself"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_confined_step_reaches_its_own_batches_and_not_the_one_that_it_is_part_of() {
    let project = Project::new(true);
    project.write("list", "a\nb\n");
    let script = "! cohort cancel --batch $COHORT_RUN_ID && cohort run --each list -- true && cohort wait --batch";
    project.cohort(&format!("run --each list {} --wait -- sh -c '{script}'", project.flags)).code(0);
}

#[test]
fn work_that_a_landing_by_hand_has_left_out_or_that_needs_review_is_not_done() {
    let project = Project::new(false);
    project.write("tests/t", "1\n");
    project.sh("git add tests").ok();
    project.backlog(&[("T1 one", "echo one > a"), ("T2 two", "echo two > a"), ("T3 three", "rm tests/t")]);
    let [one, _, _] = project.each("--worktree --verify true");
    let wait = || states(&project.cohort(&format!("wait --batch {one} --json")).code(3).json());
    assert_eq!(wait(), json!(["complete", "complete", "needs_review"]));
    project.land(&format!("--batch {one}"), 1);
    assert_eq!(wait(), json!(["landed", "left_out", "needs_review"]));
}
