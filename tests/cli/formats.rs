//! Stored runs: damage is told from a power cut and from a later release's work, and every format opens.

use std::collections::BTreeMap;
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
        let hole = String::from_utf8_lossy(&facts).find(if in_last_batch { "rested" } else { "launched" }).unwrap();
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

/// A world whose state directory is the sample that `tests/kit/write-state` had a release of `format` write.
fn sample(format: u64) -> World {
    let world = World::new();
    world.sh(&format!("cp -r {} $COHORT_HOME", fixture(&format!("state-{format}")))).ok();
    world
}

/// The id of each run that has a label, by that.
fn labelled(world: &World) -> BTreeMap<String, String> {
    let runs = world.cohort("list --json").json();
    let text = |run: &Value, field: &str| run[field].as_str().unwrap().to_owned();
    runs.as_array()
        .unwrap()
        .iter()
        .filter(|run| run["label"].is_string())
        .map(|run| (text(run, "label"), text(run, "runId")))
        .collect()
}

#[test]
fn a_state_directory_of_each_format_opens_whole_and_reading_changes_no_run() {
    for format in 1..=FORMAT {
        let world = sample(format);
        // The import of old work adds one file to a continuation, which its own release passes over.
        let all_files =
            || world.sh("cd $COHORT_HOME/runs; find . -type f ! -name work.json -exec cksum {} + | sort").ok();
        let before = all_files();
        let ids = labelled(&world);
        let mut expected = BTreeMap::from([
            ("complete", "complete"),
            ("failed", "failed"),
            ("limited", "failed"),
            ("cancelled", "cancelled"),
            ("paused", "paused"),
        ]);
        if format > 1 {
            expected.extend(["continued", "landed", "landing", "scheduled"].map(|label| (label, "complete")));
        }
        if format > 2 {
            expected.insert("miswritten", "failed");
            let work = world.cohort(&format!("status {} --json", ids["miswritten"])).json()["work"].take();
            // It was rechecked, had two concerns, and is approved.
            assert!(work["head"] != ids["miswritten"] && work["state"] == "ready", "{work}");
            assert_has(world.cohort("status").ok(), &["TODO.md: 1 of 3 landed, 1 blocked, 1 failed"]);
        }
        assert!(ids.keys().eq(expected.keys()), "{ids:?}");
        for (label, id) in &ids {
            assert_eq!(stored_format(&world, id), format);
            assert_eq!(world.cohort(&format!("status {id} --json")).json()["state"], expected[label.as_str()]);
            assert_has(world.cohort(&format!("status {id}")).stdout, &[id]);
            world.cohort(&format!("logs {id}")).ok();
        }

        let complete = &ids["complete"];
        assert_eq!(world.cohort(&format!("result {complete}")).ok(), "hello");
        let members = world.cohort(&format!("result {complete} --step each")).json();
        assert_eq!(each(&members, "output"), json!(["a\n", "b\n"]));
        assert_eq!(world.cohort(&format!("result {} --json", ids["failed"])).json()["reason"], "exit");
        let logs = world.cohort(&format!("logs {}", ids["failed"]));
        assert_has(logs.stdout + &logs.stderr, &["before the failure", "why"]);
        if format > 1 {
            assert_eq!(world.cohort(&format!("result {}", ids["landed"])).ok(), "two");
            assert_has(world.cohort(&format!("result {}", ids["landing"])).ok(), &["landed", "main"]);
            let work = world.cohort(&format!("status {} --json", ids["continued"])).json()["work"].take();
            let found = json!([work["id"], work["head"], work["state"], work["verified"]]);
            assert_eq!(found, json!([ids["continued"], ids["landed"], "landed", true]));
        }

        // The first `usage` imports the runs, and the second reads the ledger alone. One run was removed.
        let tokens = &[json!([120]), json!([360, 120]), json!([480, 240])][format as usize - 1];
        for _ in 0..2 {
            assert_eq!(each(&each(&world.cohort("usage --by runtime --json").json(), "tokens"), "total"), *tokens);
        }
        assert_eq!(world.cohort("reconcile").ok(), "");
        assert_eq!(all_files(), before);
    }
}

#[test]
fn the_facts_of_each_format_give_the_status_that_their_release_did() {
    for format in 1..=FORMAT {
        let world = sample(format);
        for (label, id) in labelled(&world) {
            let stored = world.status(&id);
            fs::remove_file(world.run_file(&id, "status.json")).unwrap();
            let check = |rebuilt: Value| {
                for field in ["state", "reason", "error", "steps", "totalTokens", "totalCost", "runtimes"] {
                    assert_eq!(stored[field], rebuilt[field], "{field} of {label} in format {format}");
                }
            };
            check(world.cohort(&format!("status {id} --json")).json());
            // Writing the status again is a change, so the run is migrated for it.
            world.cohort(&format!("reconcile --take-over {id}"));
            world.until_quiet();
            assert_migrated(&world, &id);
            check(world.status(&id));
        }
    }
}

#[test]
fn the_paused_and_failed_runs_of_each_format_go_on_to_their_end() {
    for format in 1..=FORMAT {
        let mut world = sample(format);
        let ids = labelled(&world);
        let paused = &ids["paused"];
        world.cohort(&format!("approve {paused}")).ok();
        // The sample is from another host.
        world.cohort(&format!("reconcile --take-over {paused}"));
        assert_eq!(world.wait(paused, 0)["output"], "before the gate\n");

        let failed = &ids["failed"];
        world.set("FIXED", "yes");
        world.cohort(&format!("resume {failed}")).ok();
        let result = world.wait(failed, 0);
        assert_eq!(result["output"], "before the failure\n");
        assert_eq!(each(&result, "attempts"), json!([1, 3]));

        // The release of format 1 had no `--skip`.
        let cancelled = &ids["cancelled"];
        world.cohort(&format!("resume {cancelled} --skip 1")).ok();
        assert_eq!(each(&world.wait(cancelled, 0), "status"), json!(["skipped"]));

        [paused, failed, cancelled].iter().for_each(|id| assert_migrated(&world, id));
        assert_eq!(stored_format(&world, &ids["complete"]), format);
    }
}

#[test]
fn a_stored_schedule_is_listed_and_fires() {
    for format in 2..=FORMAT {
        let world = sample(format);
        let last = || world.cohort("schedule list --json").json()[0]["last"]["runId"].as_str().unwrap().to_owned();
        let earlier = last();
        assert_eq!(earlier, labelled(&world)["scheduled"]);
        make_due(&world, "yearly");
        world.cohort("reconcile").ok();
        assert_ne!(last(), earlier);
        assert_eq!(world.wait(&last(), 0)["output"], "fired\n");
    }
}

#[test]
fn a_run_reads_the_same_after_a_kill_at_any_point_of_its_migration() {
    for point in ["facts.before", "facts.after", "plan.after", "finish.before", "finish.after"] {
        let mut world = sample(1);
        let ids = labelled(&world);
        let id = &ids["limited"];
        let stored = world.status(id);
        fs::create_dir(world.path("tally")).unwrap();
        world.set("COHORT_CRASH", format!("{}|migrate.{point}|1", world.path("tally").display()));
        // The command itself migrates the run, since the old release would pass over `--skip`.
        world.cohort(&format!("resume {id} --skip 1")).code(137);

        // This replays the facts. The new plan with the old facts would have none, and so an agent yet to run.
        world.cohort(&format!("steer {id} hello")).refused(&["no agent that is running or yet to run"]);
        fs::remove_file(world.run_file(id, "status.json")).unwrap();
        world.cohort(&format!("wait {id}")).code(1);
        world.until_quiet();
        assert_eq!(world.status(id)["steps"], stored["steps"], "{point}");
        assert_migrated(&world, id);
    }
}

#[test]
fn a_damaged_run_of_an_old_format_is_failed_and_its_files_are_kept() {
    let world = World::new();
    let id = paused(&world);
    put_in_format_1(&world, &id);
    world.sh(&format!("sed -i '2s/{{/x/' $COHORT_HOME/runs/{id}/facts.jsonl")).ok();
    let facts = fs::read(world.run_file(&id, "facts.jsonl")).unwrap();
    assert_has(world.cohort("reconcile").ok(), &["failed the run", "line 2 is corrupt"]);
    assert_eq!(stored_format(&world, &id), 1);
    assert_eq!(fs::read(world.run_file(&id, "facts.jsonl")).unwrap(), facts);
}
