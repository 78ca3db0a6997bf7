//! A list of tasks first tries the project's set-up and check on the starting files.

use serde_json::{Value, json};

use crate::branches::repository;
use crate::sandbox::OPEN;
use crate::support::*;
use crate::talk::add_live_agent;

/// Each task marks itself, and makes the file that has its name and the file `done`.
const TASKS: &str = "--worktree -- sh -c 'read -r task; mark $task; touch $task done'";
/// It fails on the starting files alone.
const RED: &str = "verify = 'test -e done || { echo 2 tests are red; echo with $API_TOKEN >&2; exit 3; }'";
/// It waits on the starting files alone.
const SLOW: &str = "verify = 'test -e done || { mark baseline; gate baseline; }'";

fn project(toml: &str) -> World {
    let world = repository();
    world.project(toml);
    world
}

fn submit<const COUNT: usize>(world: &World, arguments: &str) -> [String; COUNT] {
    world.write("../list", (1..=COUNT).map(|number| format!("t{number}\n")).collect::<String>());
    let ids = world.run(&format!("--each ../list {arguments}"));
    ids.lines().map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
}

fn runs(world: &World) -> Vec<Value> {
    world.cohort("list --json").json().as_array().unwrap().clone()
}

fn baseline(world: &World) -> String {
    runs(world).iter().find(|run| run["baseline"] == true).unwrap()["runId"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_gone(world: &World, baseline: &str) {
    world.until_quiet();
    assert_eq!(world.sh(&format!("{{ git for-each-ref; find $COHORT_HOME; }} | grep {baseline}")).stdout, "");
    assert_eq!(world.cohort("reconcile").ok(), "");
}

#[test]
fn it_runs_once_on_the_starting_files_and_then_the_tasks_start_in_order() {
    let world = project("setup = 'touch ready'\nverify = 'test -e done || { mark $(ls); gate baseline; }'");
    world.cohort("pool runs 1").ok();
    world.write("uncommitted", "");
    let ids: [String; 5] = submit(&world, TASKS);
    world.write("later", "");
    world.until_reached("baseline");
    let baseline = baseline(&world);
    assert_eq!(world.status(&ids[0])["waitingFor"], format!("the baseline, run {baseline}"));
    assert_eq!(world.cohort("status last --json").json()["runId"], ids[4]);
    world.open("baseline");
    world.cohort("wait").ok();
    assert_eq!(world.marks(), ["a ready uncommitted", "t1", "t2", "t3", "t4", "t5"]);
    assert_gone(&world, &baseline);
}

#[test]
fn a_failure_pauses_the_tasks_with_its_output_until_they_are_resumed() {
    let mut world = project(RED);
    world.set("API_TOKEN", "a-long-secret-value");
    let ids: [String; 4] = submit(&world, TASKS);
    ids.iter().for_each(|id| assert_eq!(world.wait(id, 3)["reason"], "baseline"));
    let baseline = baseline(&world);
    let shown = world.cohort("status last").stdout;
    assert_has(&shown, &["2 tests are red", "resume --batch", &baseline]);
    assert!(!shown.contains("a-long-secret-value") && world.marks().is_empty(), "{shown}");
    assert_has(world.cohort("status").ok(), &["Waiting for you", &ids[0]]);
    assert_has(world.cohort(&format!("logs {baseline}")).ok(), &["2 tests are red"]);
    world.cohort("gc --older-than 0").ok();
    assert_has(world.cohort(&format!("rm {baseline}")).code(1).stdout, &["waits for it"]);

    world.cohort(&format!("cancel {}", ids[0])).ok();
    world.cohort(&format!("resume {}", ids[1])).ok();
    world.wait(&ids[1], 0);
    assert_eq!(world.marks(), ["t2"]);
    assert_eq!(each(&world.cohort("resume --batch --json").code(0).json(), "runId"), json!(ids[2..]));
    ids[2..].iter().for_each(|id| _ = world.wait(id, 0));
    assert_gone(&world, &baseline);

    // The one that was cancelled has been left so until now.
    assert_eq!(each(&world.cohort(&format!("resume --batch {} --json", ids[3])).json(), "runId"), json!([ids[0]]));
    world.wait(&ids[0], 0);
    world.cohort("resume --batch").refused(&["nothing to resume"]);
}

#[test]
fn a_failed_set_up_pauses_them_too() {
    let world = project("setup = 'echo no such package >&2; false; true'");
    let [id] = submit(&world, TASKS);
    assert_has(world.wait(&id, 3)["error"].as_str().unwrap(), &["set-up", "no such package"]);
    let baseline = baseline(&world);
    world.project("setup = 'true'");
    world.wait(&world.cohort(&format!("rerun {id}")).ok(), 0);
    assert_gone(&world, &baseline);
}

#[test]
fn only_a_list_in_worktrees_with_the_projects_check_has_one() {
    let world = project(RED);
    submit::<1>(&world, &format!("--no-baseline {TASKS}"));
    submit::<1>(&world, "-- true");
    world.run("--worktree -- touch done");
    world.project("");
    submit::<1>(&world, &format!("--verify 'test -e done' {TASKS}"));
    world.cohort("wait").ok();
    assert_eq!(each(&json!(runs(&world)), "state"), json!(vec!["complete"; 4]));
}

#[test]
fn it_is_stopped_once_its_tasks_are_cancelled_or_have_gone_on() {
    for (command, code) in [("cancel IDS", 4), ("resume --batch BASELINE", 0)] {
        let world = project(SLOW);
        let ids: [String; 2] = submit(&world, TASKS);
        world.until_reached("baseline");
        let baseline = baseline(&world);
        world.cohort(&command.replace("IDS", &ids.join(" ")).replace("BASELINE", &baseline)).ok();
        ids.iter().for_each(|id| _ = world.wait(id, code));
        assert_gone(&world, &baseline);
        ids.iter().for_each(|id| _ = world.cohort(&format!("rm --force {id}")).ok());
        assert_eq!(world.sh("git for-each-ref refs/cohort; ls $COHORT_HOME/runs").ok(), "");
    }
}

#[test]
fn a_cancel_of_it_pauses_the_tasks_and_a_crash_does_not() {
    let world = project(SLOW);
    let [id] = submit(&world, TASKS);
    world.until_reached("baseline");
    world.restart();
    world.cohort(&format!("status {id}")).ok();
    until("it runs again", || world.marks().len() == 2);
    assert_eq!(world.status(&id)["state"], "queued");
    world.cohort(&format!("cancel {}", baseline(&world))).ok();
    assert_has(world.wait(&id, 3)["error"].as_str().unwrap(), &["baseline", "cancelled"]);
}

#[test]
fn it_waits_for_the_run_that_its_tasks_wait_for() {
    let world = project(SLOW);
    world.open("baseline");
    let before = world.run("-- sh -c 'gate before; mark before'");
    let arguments = format!("--key k --after {before} {TASKS}");
    let [id] = submit(&world, &arguments);
    assert_eq!(submit::<1>(&world, &arguments), [id.as_str()]);
    world.open("before");
    world.wait(&id, 0);
    assert_eq!(world.marks(), ["before", "baseline", "t1"]);

    let failed = world.run("-- false");
    let [id] = submit(&world, &format!("--after {failed} {TASKS}"));
    assert_eq!(world.wait(&id, 1)["reason"], "dependency");
    world.until_quiet();
    assert_eq!(runs(&world).len(), 4);
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
}

#[test]
fn a_batch_is_the_heads_of_its_unsettled_work() {
    let world = repository();
    add_live_agent(&world, "");
    world.write("../a.chain.yaml", "[{agent: live, task: 'DO touch {task}', verify: 'test -e $WORLD/mended'}]");
    let ids: [String; 3] = submit(&world, "--worktree ../a.chain.yaml");
    let other = world.run("-- false");
    ids.iter().chain([&other]).for_each(|id| _ = world.wait(id, 1));
    let continued = world.cohort(&format!("continue {} 'DO touch more'", ids[0])).ok();
    world.wait(&continued, 1);
    world.cohort(&format!("rm --force {}", ids[0])).ok();
    world.cohort(&format!("dismiss {}", ids[1])).ok();
    world.write("../mended", "");
    assert_eq!(each(&world.cohort("resume --batch --json").code(0).json(), "runId"), json!([continued, ids[2]]));
    world.cohort("wait").ok();

    let several = world.cohort(&format!("resume {continued} {other} --json")).code(2);
    assert_eq!(each(&several.json(), "runId"), json!([other]));
    assert_has(several.stderr, &[&continued, "nothing to resume"]);
}

#[cfg(feature = "mcp")]
#[test]
fn mcp_has_a_baseline_and_resumes_its_batch() {
    let world = project(RED);
    let mut client = crate::mcp::Client::start(&world);
    let submitted = client.call("run", json!({"command": ["touch", "done"], "tasks": ["a", "b"], "worktree": true}));
    let ids = each(&submitted["runs"], "runId");
    let ids: Vec<String> = serde_json::from_value(ids).unwrap();
    ids.iter().for_each(|id| assert_eq!(world.wait(id, 3)["reason"], "baseline"));
    assert_eq!(each(&client.call("resume", json!({"id": ids[0], "batch": true}))["runs"], "runId"), json!(ids));
    ids.iter().for_each(|id| _ = world.wait(id, 0));
}

#[test]
#[ignore = "needs bubblewrap"]
fn it_is_confined_as_its_tasks_are() {
    let world = project("verify = 'mark in $COHORT_SANDBOX'");
    let [id] = submit(&world, &format!("{OPEN} {TASKS}"));
    world.wait(&id, 0);
    assert_eq!(world.marks()[..2], ["in 1", "t1"]);
}
