//! Scenarios of runs: their steps, the queue, requests, reruns and upkeep.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::promises::check_promises;
use super::recovery::*;
use crate::pins::add_installer;
use crate::support::*;

pub fn a_chain(world: &World) {
    let steps = "[{run: work echo one, pool: p}, {agent: pi, env: {AFTER: work true}, output: copy}, {parallel: [{run: work cat}]}]";
    let id = submit(world, "a", steps, "--notify 'mark told $COHORT_EVENT_ID $COHORT_STATE'");
    assert_eq!(settle(world, &id)["output"], "=== Parallel Task 1 (work cat) ===\nhello\n");
    assert_eq!(fs::read_to_string(world.run_file(&id, "chain/copy")).unwrap(), "hello");
    until_with_repairs(world, &id, |status| status["notice"]["state"] == "delivered");
    assert!(world.marks().iter().any(|mark| mark.starts_with(&format!("told {id}-")) && mark.ends_with("complete")));
}

pub fn every_construct(world: &World) {
    let steps = r#"
- {run: "work echo '[1, 2]'", as: list, outputSchema: {type: array}, verify: 'true'}
- {expand: {from: {output: list}}, parallel: {run: [work, echo, "{item}"]}, collect: {as: all}}
- {repeat: [{run: work cat}], until: 'test $COHORT_STEP = 3.2.2', max: 2}
- approve: go
- {run: work cat}"#;
    let id = submit(world, "a", steps, "");
    assert_eq!(settle(world, &id)["reason"], "approval");
    persist(world, &format!("approve {id}"));
    let collected: Value = serde_json::from_str(settle(world, &id)["output"].as_str().unwrap()).unwrap();
    assert_eq!(each(&collected, "output"), json!(["1\n", "2\n"]));
}

pub fn control_and_the_queue(world: &World) {
    world.sh("cohort pool runs 2 && cohort pool p 1").ok();
    let holder = submit(world, "a", "[{run: work gate a, pool: p}]", "");
    until_with_repairs(world, &holder, |status| {
        status["steps"][0]["pid"].is_number() && world.path("a.reached").exists()
    });
    let waiter = submit(world, "b", "[{run: work echo b, pool: p}]", "");
    let queued = submit(world, "c", "[{run: work echo c}]", "");
    let follower = submit(world, "d", "[{run: work echo d}]", &format!("--after {queued}"));
    until_with_repairs(world, &waiter, |status| status["steps"][0]["status"] != "pending");
    persist(world, &format!("cancel {holder}"));
    for (id, output) in [(&waiter, "b\n"), (&queued, "c\n")] {
        assert_eq!(settle(world, id)["output"], output);
    }
    if settle(world, &follower)["reason"] == "dependency" {
        persist(world, &format!("resume {follower}"));
    }
    assert_eq!(settle(world, &follower)["output"], "d\n");
    world.open("a");
    assert_eq!(
        persist(world, &format!("wait {holder}")).code / 3,
        1 - i32::from(world.status(&holder)["reason"] == "lost")
    );
    persist(world, &format!("resume {holder}"));
    assert_eq!(settle(world, &holder)["state"], "complete");
}

/// Enough runs are cancelled together that their requests share a sync.
pub fn a_mass_cancel(world: &World) {
    let ids = ["a", "b", "c", "d"].map(|key| submit(world, key, "[{approve: go}, {run: work true}]", ""));
    ids.iter().for_each(|id| assert_eq!(settle(world, id)["reason"], "approval"));
    persist(world, &format!("cancel {}", ids.join(" "))).ok();
    ids.iter().for_each(|id| assert_eq!(settle(world, id)["state"], "cancelled"));
}

pub fn a_graph(world: &World) {
    world.repository(&[("file", "first\n")]);
    let steps = r#"
chain:
  - {run: 'work true; touch a', as: a, if: {run: 'true'}}
  - {parallel: [{run: 'work true; touch b'}, {run: mark never, if: "steps.a.status != 'complete'"}]}
  - {run: work grep -c ^diff, task: "{diff}"}
finally: [{run: mark $COHORT_OUTCOME}]"#;
    assert_eq!(settle(world, &submit(world, "a", steps, "--worktree"))["output"], "2\n");
    let marks = world.marks();
    assert!(!marks.contains(&"never".to_owned()) && marks.contains(&"complete".to_owned()));
}

pub fn a_rerun(world: &World) {
    world.repository(&[("file", "first\n")]);
    let old = submit(world, "a", "[{run: 'work true; echo made > new'}, {run: work false}]", "--worktree");
    assert_eq!(settle(world, &old)["reason"], "exit");
    world.write("../a.chain.yaml", "[{run: 'work true; echo made > new'}, {run: work cat new}]");
    let result = settle(world, &persist(world, &format!("rerun {old}")).ok());
    assert_eq!([&result["output"], &result["results"][0]["reusedFrom"]], ["made\n", &old]);
    // A `rerun` that was killed may have left a run of its own.
    settle_all(world);
}

pub fn a_changed_script(world: &World) {
    world.repository(&[("test.sh", "exit 1\n")]);
    let old = submit(world, "a", "[{run: 'work true; touch made'}, {run: 'work true; sh test.sh'}]", "");
    assert_eq!(settle(world, &old)["reason"], "exit");
    world.write("test.sh", "echo new\n");
    let result = settle(world, &persist(world, &format!("rerun {old}")).ok());
    assert_eq!([&result["output"], &result["results"][0]["reusedFrom"]], ["new\n", &old]);
    settle_all(world);
    world.write("source", "");
    persist(world, &format!("rerun {old}")).refused(&["changes to source\n"]);
}

pub fn a_schedule(world: &World) {
    persist(world, "schedule add n --cron '0 0 0 1 1 * 2999' --env WORLD -- -- work true");
    make_due(world, "n");
    if world.cohort("reconcile").code == KILLED {
        // Nothing may take away what says that it has fired.
        world.sh("cohort wait; cohort gc --older-than 0");
    }
    persist(world, "reconcile");
    let id = persist(world, "schedule list --json").json()[0]["last"]["runId"].take();
    id.as_str().iter().for_each(|id| assert_eq!(settle(world, id)["state"], "complete"));
    let runs: BTreeSet<String> = world.marks().into_iter().collect();
    assert_eq!(runs.len(), 1, "{runs:?}");
    if world.cohort("list --json").json() == json!([]) {
        // The firing was on record, and so `gc` could take its run.
        fs::remove_file(world.path("marks")).unwrap();
    }
    persist(world, "schedule rm n");
    assert_eq!(persist(world, "schedule list --json").json(), json!([]));
}

pub fn a_project(world: &World) {
    world.repository(&[("a", "")]);
    persist(world, "init").ok();
    assert_has(world.read(".cohort/chains/change.chain.yaml"), &["review: reviewer"]);
    persist(world, "run --dry-run -- true").ok();
    world.write(".cohort/config.toml", "retries = 1");
    persist(world, "trust").ok();
    persist(world, "run --dry-run -- true").ok();
}

pub fn a_ledger(world: &World) {
    let id = submit(world, "a", "[{agent: pi, task: a}, {agent: pi, task: b}]", "--max-cost 1");
    let spent = settle(world, &id)["totalTokens"].take();
    let sum = || persist(world, "usage --json").json()[0]["tokens"].take();
    assert_eq!(sum(), spent);
    world.until_quiet();
    persist(world, &format!("rm {id}"));
    assert_eq!(sum(), spent);
    #[cfg(feature = "web")]
    assert!((0..2).any(|_| crate::web::Server::start(world).is_some()));
}

/// A paused run is put back in format 1, so that approving it migrates it.
pub fn an_older_run(world: &World) {
    let id = submit(world, "a", "[{run: work echo one}, {approve: go}, {run: work cat}]", "");
    assert_eq!(settle(world, &id)["reason"], "approval");
    world.until_quiet();
    crate::formats::put_in_format_1(world, &id);
    persist(world, &format!("approve {id}"));
    assert_eq!(settle(world, &id)["output"], "one\n");
    crate::formats::assert_migrated(world, &id);
}

pub fn deaths(world: &World) {
    world.program("supervisor", "#!/bin/sh\npgrep -f \"^cohort __supervise .* $COHORT_RUN_ID\"\n");
    let steps = r#"
- run: work true; kill -9 $(supervisor); until [ -n "$(supervisor)" ]; do sleep 0.01; done; mark replaced
- run: work sh -c "[ $COHORT_ATTEMPT != 1 ] || { kill -9 $PPID; sleep 1000; }""#;
    let id = submit(world, "a", steps, "");
    // A `wait` would race the keeper to replace the supervisor, and the keeper's points would be missed.
    let abandoned = || !world.processes().iter().any(|(_, arguments)| arguments.starts_with("cohort __"));
    until("the keeper has had its turn", || world.marks().contains(&"replaced".to_owned()) || abandoned());
    assert_eq!(settle(world, &id)["state"], "complete");
}

pub fn a_tree(world: &World) {
    let again = |command: &str| format!("until {command}; do :; done");
    let script = format!(
        "work true; {}; {}; gate a",
        again("cohort run --key child -- work gate b"),
        again("cohort send $COHORT_RUN_ID note")
    );
    let id = submit(world, "a", &json!([{"run": script}]).to_string(), "");
    until_with_repairs(world, &id, |_| world.path("a.reached").exists());
    persist(world, &format!("cancel {id}"));
    let children = persist(world, &format!("children {id} --json")).json();
    assert!(children.as_array().unwrap().len() == 1 && children[0]["state"] != "running", "{children}");

    let first = world.cohort(&format!("inbox {id}"));
    assert_has(
        first.stdout + &persist(world, &format!("inbox {id}")).ok(),
        &["note", children[0]["runId"].as_str().unwrap()],
    );
    assert_eq!(world.cohort(&format!("inbox {id}")).ok(), "");
    check_promises(world);
    fs::remove_file(world.path("marks")).unwrap();
    persist(world, "gc --older-than 0").ok();
    assert_eq!(world.sh("find $COHORT_HOME/runs $COHORT_HOME/trash -mindepth 1").ok(), "");
}

/// pi is updated under a run, which goes on with its kept copy. That goes when the run does.
pub fn an_update(world: &World) {
    add_installer(world);
    world.sh("install-pi 1 nested").ok();
    let id = submit(world, "a", "[{approve: go}, {agent: pi, task: go}]", "");
    assert_eq!(settle(world, &id)["reason"], "approval");
    world.sh("install-pi 2 nested").ok();
    persist(world, &format!("approve {id}"));
    assert_eq!(settle(world, &id)["output"], "v1");
    world.until_quiet();
    persist(world, "gc --older-than 0").ok();
    assert_eq!(world.sh("find $COHORT_HOME/kept -mindepth 1 -type d").ok(), "");
}

pub fn a_mended_output(world: &World) {
    let id = submit(world, "a", "[{run: 'touch $COHORT_CHAIN_DIR/out; work echo one', output: out/copy}]", "");
    assert_eq!(settle(world, &id)["reason"], "storage");
    fs::remove_file(world.run_file(&id, "chain/out")).unwrap();
    persist(world, &format!("resume {id}"));
    assert_eq!(settle(world, &id)["state"], "complete");
    assert_eq!(fs::read_to_string(world.run_file(&id, "chain/out/copy")).unwrap(), "one\n");
}
