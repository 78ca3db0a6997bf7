//! The commands that take a whole batch, and the waits for one.

use serde_json::{Value, json};

use super::Project;
use crate::support::*;

const LAND: &str = "--land --verify 'check own'";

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
