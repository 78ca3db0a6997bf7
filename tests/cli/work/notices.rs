//! What is told of a backlog: each task that lands or cannot, and the batch once it has come to rest.

use serde_json::{Value, json};

use super::{LAND, Project};
use crate::support::*;

plain_and_confined!(
    each_landed_task_is_announced_once_and_holds_up_no_landing,
    a_landing_by_hand_announces_work_that_has_gone_on_and_tries_until_it_gets_through,
    a_task_that_cannot_land_is_told_of_once_and_a_digest_follows_only_real_movement,
);

const NOTIFY: &str = "--notify 'cat > $WORLD/told-$COHORT_STATE; mark told $COHORT_STATE $COHORT_TASK_ID'";
const DIGEST: &str = "--notify-batch 'cat > $WORLD/digest; mark digest $COHORT_STATE $COHORT_SUMMARY'";

/// The marks that start with `word`, less that word, once nothing runs.
fn heard(project: &Project, word: &str) -> Vec<String> {
    project.until_quiet();
    project.marks().iter().filter_map(|mark| Some(mark.strip_prefix(word)?.trim().to_owned())).collect()
}

fn outside(project: &Project, name: &str) -> String {
    std::fs::read_to_string(project.path(name)).unwrap()
}

fn each_landed_task_is_announced_once_and_holds_up_no_landing(project: &Project) {
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    let hook = "test $(readlink /proc/self/ns/mnt) = $TEST_MOUNTS && gate hook && ls two && mark landed $COHORT_TASK_ID $COHORT_COMMIT";
    let [one, two] = project.each(&format!("{LAND} {NOTIFY} {DIGEST} --on-landed '{hook}'"));
    project.until_reached("hook");
    project.until_state(&project.landing_of(&one), "complete");
    let waits = [format!("--batch {one}"), project.landing_of(&one)];
    project.cohort(&format!("wait {} --timeout 100ms", waits[0])).code(124);
    project.open("hook");
    waits.iter().for_each(|what| _ = project.cohort(&format!("wait {what}")).code(0));
    assert_eq!(project.marks().iter().filter(|mark| mark.starts_with("landed")).count(), 2);
    let commit = |id: &str| project.work(id)["commit"].as_str().unwrap().to_owned();
    assert_eq!(heard(project, "landed"), [format!("T1 {}", commit(&one)), format!("T2 {}", commit(&two))]);
    assert_eq!(heard(project, "told"), ["complete T1", "complete T2"]);
    assert_eq!(heard(project, "digest"), ["complete TODO.md: 2 of 2 landed"]);
    assert_has(outside(project, "digest"), &[&format!("{two}  landed  T2 two")]);

    project.cohort(&format!("land {one} --wait"));
    project.gc();
    assert_eq!((heard(project, "landed").len(), heard(project, "digest").len()), (2, 1));
    assert_eq!(project.cohort("list --all --json").json(), json!([]));
}

fn a_landing_by_hand_announces_work_that_has_gone_on_and_tries_until_it_gets_through(project: &Project) {
    let hook = "test -e $WORLD/ready && mark landed $COHORT_TASK_ID $COHORT_RUN_ID $COHORT_COMMIT";
    let first = project.agent("touch one", &format!("--on-landed '{hook}'"), 0);
    let rerun = project.ended(project.cohort(&format!("rerun {first} --from 1")).ok(), 0);
    let head = project.follow_up(&rerun, "touch two", 0);
    let landing = project.land(&first, 0);
    project.until_status(&landing, |status| status["notice"]["retryAt"].is_number());
    let about = format!("--on-landed for task {first}");
    assert_has(project.cohort("status").ok(), &[&landing, &format!("{about} has failed")]);
    assert_has(project.cohort(&format!("status {landing}")).ok(), &[&format!("{about} is not delivered yet")]);
    project.gc();
    assert!(project.has_run(&landing) && !project.has_run(&head));

    project.sh("touch $WORLD/ready").ok();
    until("it gets through", || {
        project.cohort(&format!("status {landing} --json")).json()["notice"]["state"] == "delivered"
    });
    assert_eq!(heard(project, "landed"), [format!("{first} {head} {}", project.sh("git rev-parse main").ok())]);
    assert!(!project.cohort("status").ok().contains(&landing));
}

fn a_task_that_cannot_land_is_told_of_once_and_a_digest_follows_only_real_movement(project: &Project) {
    project.write("tests/t", "1\n");
    project.sh("git add tests").ok();
    project.backlog(&[
        ("T1 one", "rm tests/t"),
        ("T2 two (after T1)", "touch two breaks-own"),
        ("T3 three (after T2)", "touch three"),
    ]);
    let [one, two, three] = project.each(&format!("{LAND} {NOTIFY} {DIGEST}"));
    let landing = project.landing_of(&one);
    project.wait(&landing, 3);
    project.until_quiet();
    project.cohort(&format!("resume {landing}")).ok();
    let mut told = heard(project, "told");
    told.sort();
    assert_eq!(told, ["complete T1", "needs_review T1"]);
    let status: Value = serde_json::from_str(&outside(project, "told-needs_review")).unwrap();
    assert_eq!([&status["runId"], &status["backlogTask"]["id"]], [&json!(one), &json!("T1")]);
    assert_has(status["notes"].to_string(), &["did not land (T1 one): it needs review"]);
    assert_eq!(heard(project, "digest"), ["paused TODO.md: 0 of 3 landed, 2 blocked, 1 needs review"]);

    project.cohort(&format!("approve {one}")).ok();
    assert_eq!(heard(project, "digest")[1..], ["failed TODO.md: 1 of 3 landed, 1 blocked, 1 failed"]);
    project.cohort(&format!("dismiss {three}")).ok();
    project.cohort(&format!("rm --force {two}")).ok();
    project.until_state(&landing, "complete");
    assert_eq!(heard(project, "told")[2..], ["failed T2"]);
    assert_eq!(heard(project, "digest").len(), 2);
}

#[test]
fn tasks_that_finish_together_send_one_digest_and_later_runs_another() {
    let project = Project::new(false);
    project.write("list", "gate a\ngate a\ngate a\ngate a\ngate a; test -e mended\n");
    let ids = project.cohort(&format!("run --each list {DIGEST} -- sh")).ok();
    ids.lines().for_each(|id| _ = project.until_running(id, 0));
    project.open("a");
    assert_eq!(heard(&project, "digest"), ["failed list: 4 of 5 complete, 1 failed"]);
    project.write("mended", "");
    project.cohort(&format!("rerun {}", ids.lines().last().unwrap())).ok();
    assert_eq!(heard(&project, "digest")[1..], ["complete list: 5 of 5 complete"]);
    assert_eq!(project.sh("ls $COHORT_HOME/active; find $COHORT_HOME/runs -name env").ok(), "");
}

#[test]
fn a_cancel_or_a_dismissal_can_be_what_brings_a_batch_to_rest() {
    let project = Project::new(false);
    let other = project.start("gate a", "");
    for (count, verb) in [(1, "cancel"), (2, "dismiss")] {
        let waiting = project.run(&format!("--base {other} {DIGEST} -- true"));
        project.cohort(&format!("{verb} {waiting}")).ok();
        until("it is sent", || project.marks().len() == count);
    }
    project.open("a");
    let digests = heard(&project, "digest");
    assert_has(&digests[0], &["paused", "1 cancelled"]);
    assert_has(&digests[1], &["complete", "1 dismissed"]);
}

#[test]
fn the_notice_of_a_plain_run_names_its_task() {
    let project = Project::new(false);
    let id = project.run("--notify 'mark told $COHORT_TASK_ID/$COHORT_TASK_TITLE/$COHORT_SUMMARY' live 'Fix $(it)'");
    assert_eq!(heard(&project, "told"), [format!("{id}/Fix $(it)/{id} complete (live: Fix $(it))")]);
}

#[test]
fn a_task_of_beads_is_closed_once_it_has_landed() {
    let project = Project::new(false);
    let issue =
        json!({"id": "p-1", "title": "One", "description": "DO touch one", "status": "open", "issue_type": "task"});
    project.write("sub/.beads/issues.jsonl", format!("{issue}\n"));
    let run = format!("run --each sub/.beads/issues.jsonl {LAND} live");
    if project.sh("command -v bd").code != 0 {
        project.cohort(&run).refused(&["`bd`", "not on PATH"]);
    }
    project.program("bd", "#!/bin/sh\nIFS='|'; mark \"bd ${PWD##*/} $*\"\n");
    project.cohort(&format!("{run} --wait")).ok();
    let commit = project.sh("git rev-parse main").ok();
    assert_eq!(heard(&project, "bd"), [format!("sub close|--reason|Landed as {commit}|--|p-1")]);
}
