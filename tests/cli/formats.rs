//! Stored runs: damage is told from a power cut and from a later release's work, and every format opens.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const FORMAT: u64 = 3;
const GATED: &str = "[{run: mark one}, {approve: go}, {run: mark two}]";

fn paused(world: &World) -> String {
    let id = world.chain(GATED, "");
    world.wait(&id, 3);
    world.until_quiet();
    id
}

/// Everything in a run's directory, to show that nothing was touched.
fn contents(world: &World, id: &str) -> String {
    world
        .sh(&format!(
            "cd $COHORT_HOME/runs/{id}; find . -type f ! -name runner.log ! -name starts -exec cksum {{}} + | sort"
        ))
        .ok()
}

/// For a test that needs a run of its own making in an old format.
pub fn put_in_format_1(world: &World, id: &str) {
    let plan = r#"sed -i 's/"schemaVersion":[0-9]*/"schemaVersion":1/' plan.json"#;
    let facts = r#"sed -i 's/,"batch":"[^"]*"}$/}/' facts.jsonl"#;
    world.sh(&format!("cd $COHORT_HOME/runs/{id} && {plan} && {facts}")).ok();
}

pub fn stored_format(world: &World, id: &str) -> u64 {
    let plan: Value = serde_json::from_slice(&fs::read(world.run_file(id, "plan.json")).unwrap()).unwrap();
    plan["schemaVersion"].as_u64().unwrap()
}

#[track_caller]
pub fn assert_migrated(world: &World, id: &str) {
    assert_eq!(stored_format(world, id), FORMAT);
    assert!(!world.run_file(id, "facts.migrated").exists());
}

#[test]
fn a_hole_in_the_last_batch_drops_it_and_a_hole_before_that_is_damage() {
    let world = World::new();
    for (in_last_batch, reason) in [(true, "approval"), (false, "corrupt")] {
        let id = paused(&world);
        let path = world.run_file(&id, "facts.jsonl");
        let mut facts = fs::read(&path).unwrap();
        let hole = String::from_utf8_lossy(&facts).find(if in_last_batch { "judged" } else { "launched" }).unwrap();
        facts[hole..hole + 20].fill(0);
        fs::write(path, facts).unwrap();
        // The status is written after the batch is synced, so a cut would have left an earlier one.
        fs::remove_file(world.run_file(&id, "status.json")).unwrap();
        assert_eq!(world.cohort(&format!("wait {id} --json")).json()["reason"], reason);
    }
    assert_eq!(world.marks(), ["one", "one"]);
}

#[test]
fn a_changed_fact_that_still_parses_is_damage() {
    let world = World::new();
    let id = paused(&world);
    world.sh(&format!("sed -i 's/\"exitCode\":0/\"exitCode\":1/' $COHORT_HOME/runs/{id}/facts.jsonl")).ok();
    assert_has(world.cohort("reconcile").ok(), &["failed the run", "checksum"]);
}

#[test]
fn whatever_a_later_release_wrote_this_one_stands_back_and_says_so() {
    let world = World::new();
    let later = [
        r#"echo '{"at":1,"fact":{"teleported":{}}}' >> facts.jsonl"#,
        r#"echo '{"teleport":"far"}' > request-1"#,
        r#"sed -i 's/"schemaVersion":3/"schemaVersion":4/' plan.json"#,
    ];
    for change in later {
        let id = paused(&world);
        world.sh(&format!("cd $COHORT_HOME/runs/{id}; {change}")).ok();
        let before = contents(&world, &id);

        assert_has(world.cohort("reconcile").code(1).stdout, &[&id, "needs a newer cohort"]);
        let status = world.cohort(&format!("status {id} --json")).code(0).json();
        assert_eq!([&status["state"], &status["tooNew"]], [&json!("paused"), &json!(true)]);
        assert_has(world.cohort(&format!("status {id}")).ok(), &["needs a newer cohort"]);
        for command in ["wait", "approve", "pause", "resume --failed", "reconcile --take-over"] {
            world.cohort(&format!("{command} {id}")).refused(&["needs a newer cohort"]);
        }
        world.cohort("gc --older-than 0").ok();
        assert_has(world.cohort(&format!("rm --force {id}")).code(1).stdout, &["kept"]);
        assert_eq!(contents(&world, &id), before);
    }
}

#[test]
fn a_live_run_is_handed_over_for_a_request_of_a_later_release_and_its_step_goes_on() {
    let world = World::new();
    let id = world.chain("[{run: 'gate a; mark one'}, {run: mark two}]", "");
    let status = world.until_running(&id, 0);
    world.sh(&format!("cd $COHORT_HOME/runs/{id}; echo '\"teleport\"' > draft; mv draft request-1; echo > bell")).ok();
    until("the supervisor has stood back", || !is_alive(pid(&status["pid"])));
    world.open("a");
    world.until_quiet();
    assert_eq!(world.marks(), ["one"]);

    // This stands in for the release that knows the request.
    fs::remove_file(world.run_file(&id, "request-1")).unwrap();
    assert_eq!(each(&world.wait(&id, 0), "attempts"), json!([1, 1]));
}

#[test]
fn a_damaged_request_is_passed_over_and_the_status_says_so() {
    let world = World::new();
    let id = paused(&world);
    fs::write(world.run_file(&id, "request-1"), "{\"appr").unwrap();
    world.cohort(&format!("approve {id}")).ok();
    world.wait(&id, 0);
    assert_has(world.status(&id)["notes"].to_string(), &["request 1 was damaged"]);
}

#[test]
fn a_state_directory_of_each_format_opens_whole() {
    for format in 1..=2 {
        let world = World::new();
        world.sh(&format!("cp -r {} $COHORT_HOME", fixture(&format!("state-{format}")))).ok();
        let runs = world.cohort("list --json").json();
        assert_eq!(each(&runs, "label"), json!(["paused", "cancelled", "failed", "complete"]));
        for run in runs.as_array().unwrap() {
            let id = run["runId"].as_str().unwrap();
            assert_eq!(run["state"], run["label"]);
            fs::remove_file(world.run_file(id, "status.json")).unwrap();
        }
        // With the views gone, the same must follow from the plans and the facts.
        for (stored, rebuilt) in
            runs.as_array().unwrap().iter().zip(world.cohort("list --json").json().as_array().unwrap())
        {
            for field in ["state", "reason", "steps", "totalTokens", "totalCost", "runtimes"] {
                assert_eq!(stored[field], rebuilt[field], "{field}");
            }
        }
        let complete = runs[3]["runId"].as_str().unwrap();
        assert_eq!(world.cohort(&format!("result {complete}")).ok(), "hello");
        assert_eq!(
            each(&world.cohort(&format!("result {complete} --step each")).json(), "output"),
            json!(["a\n", "b\n"])
        );

        let paused = runs[0]["runId"].as_str().unwrap();
        world.cohort(&format!("approve {paused}")).ok();
        world.cohort(&format!("reconcile --take-over {paused}"));
        assert_eq!(world.wait(paused, 0)["output"], "before the gate\n");
    }
}
