//! This release beside the first, built from history, on one state directory.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::agents::replaying;
use crate::support::*;

const FORMAT_1: &str = "cb03607";

/// A world in which `old` is the first release.
fn mixed() -> World {
    let build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit/build-release")).arg(FORMAT_1).output();
    let world = replaying();
    std::os::unix::fs::symlink(Output::from(build.unwrap()).ok(), world.path("bin/old")).unwrap();
    world.repository(&[("file", "1\n2\n3\n4\n5\n")]);
    world
}

fn submit(world: &World, release: &str, steps: &str, flags: &str) -> String {
    world.write("../mixed.chain.yaml", steps);
    world.sh(&format!("{release} run ../mixed.chain.yaml {flags}")).ok()
}

/// The path of every field in a document, with its kind.
fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => object.iter().for_each(|(key, inner)| fields(inner, &format!("{path}.{key}"), found)),
        Value::Array(list) => list.iter().for_each(|inner| fields(inner, &format!("{path}[]"), found)),
        Value::Null => {}
        Value::Bool(_) => _ = found.insert(format!("{path}: boolean")),
        Value::Number(_) => _ = found.insert(format!("{path}: number")),
        Value::String(_) => _ = found.insert(format!("{path}: string")),
    }
}

#[test]
#[ignore = "builds the first release"]
fn each_release_takes_over_the_first_ones_run_from_the_other() {
    let world = mixed();
    let steps = "[{run: 'mark one; gate a; sed -i s/1/one/ file'}, {run: 'mark two; gate b; sed -i s/5/five/ file', verify: 'true'}, {run: 'mark three; gate c; cat file'}]";
    let id = submit(&world, "old", steps, "--worktree");
    for (index, (gate, next)) in [("a", "cohort"), ("b", "old"), ("c", "cohort")].into_iter().enumerate() {
        let status = world.until_running(&id, index);
        // A keeper would bring back a supervisor of its own release.
        let keeper = pid(&status["steps"][index]["keeperPid"]);
        world.stop_together(&[keeper]);
        send(pid(&status["pid"]), SIGKILL);
        until("it is taken over", || !world.sh(&format!("{next} reconcile")).ok().is_empty());
        send(keeper, nix::sys::signal::SIGCONT);
        world.open(gate);
    }
    assert_eq!(world.sh(&format!("old wait {id} --json")).code(0).json()["output"], "one\n2\n3\n4\nfive\n");
    assert_eq!(world.marks(), ["one", "two", "three"]);
    world.sh(&format!("! grep -q batch $COHORT_HOME/runs/{id}/facts.jsonl && old apply {id} && cohort rm {id}")).ok();
}

#[test]
#[ignore = "builds the first release"]
fn the_first_release_leaves_todays_runs_alone() {
    let world = mixed();
    let earlier = submit(&world, "old", "[{run: 'true'}]", "");
    world.wait(&earlier, 0);
    let kept = submit(&world, "old", "[{approve: go}]", "");
    let done = world.chain("[{run: echo work > new}]", "--worktree");
    let paused = world.chain("[{approve: go}, {run: mark approved}]", "");
    let live = world.chain("[{run: 'mark began; gate a'}]", "--worktree");
    world.sh(&format!("cohort wait {kept} {done} {paused}")).code(3);
    let status = world.until_running(&live, 0);
    let keeper = pid(&status["steps"][0]["keeperPid"]);
    world.stop_together(&[keeper]);
    world.kill_together(&[pid(&status["pid"])]);

    for _ in 0..12 {
        world.sh(&format!("old reconcile; old status {live}; old status {paused}; old doctor; old gc --older-than 0"));
    }
    assert_has(world.sh("old reconcile").stdout, &["needs a newer cohort"]);
    assert!(!world.run_file(&earlier, "").exists());
    assert_eq!(world.cohort("status last --json").json()["runId"], live);

    send(keeper, nix::sys::signal::SIGCONT);
    world.open("a");
    world.cohort(&format!("approve {paused}")).ok();
    world.sh(&format!("cohort wait {live} {paused} && cohort apply {done} && cohort cancel {kept}")).ok();
    assert_eq!((world.marks().len(), world.read("new")), (2, "work\n".into()));
}

#[test]
#[ignore = "builds the first release"]
fn runs_of_both_releases_share_a_queue_and_follow_each_other_unaided() {
    let world = mixed();
    world.cohort("pool runs 1").ok();
    let releases = ["old", "old", "cohort", "old", "cohort", "cohort", "old"];
    let mut ids = vec![world.sh("old run -- gate a").ok()];
    world.until_reached("a");
    ids.extend(
        releases.iter().enumerate().map(|(index, release)| world.sh(&format!("{release} run -- mark {index}")).ok()),
    );
    world.open("a");
    // Reading the file repairs nothing.
    ids.iter().for_each(|id| _ = world.until_state(id, "complete"));
    assert_eq!(world.marks(), ["0", "1", "2", "3", "4", "5", "6"]);

    world.cohort("pool runs 0").ok();
    for (gate, first, second) in [("b", "old", "cohort"), ("c", "cohort", "old")] {
        let id = world.sh(&format!("{first} run -- gate {gate}")).ok();
        let follower = world.sh(&format!("{second} run --after {id} -- true")).ok();
        world.open(gate);
        world.until_state(&follower, "complete");
    }
}

#[test]
#[ignore = "builds the first release"]
fn a_keeper_spares_the_other_releases_run_and_either_can_cancel_it() {
    let world = mixed();
    for (gate, parent, child) in [("a", "old", "cohort"), ("b", "cohort", "old")] {
        // The first release cannot make a run the child of one that it cannot read.
        let id = world.sh(&format!("{parent} run -wq -- sh -c 'env -u COHORT_RUN_ID {child} run -- gate {gate}; until [ -e $WORLD/{gate}.reached ]; do :; done'")).ok();
        let step = world.until_running(&id, 0)["steps"][0].clone();
        assert!(is_alive(pid(&step["pid"])) && step["attempts"] == 1);
        world.sh(&format!("{parent} cancel {id}"));
        world.until_state(&id, "cancelled");
    }
}

#[test]
#[ignore = "builds the first release"]
fn the_first_releases_stored_runs_resume_and_apply() {
    let world = mixed();
    world.write("untracked", "mine\n");
    let steps = "[{run: 'mark one; sed -i s/1/one/ file'}, {run: 'test -e $WORLD/fixed && cat untracked > new'}]";
    let id = submit(&world, "old", steps, "--worktree --key same");
    world.sh(&format!("old wait {id}")).code(1);
    assert_eq!(submit(&world, "cohort", steps, "--worktree --key same"), id);

    world.sh(&format!("touch ../fixed; mv file moved; cohort resume {id}")).ok();
    world.wait(&id, 0);
    assert_eq!(world.sh(&format!("cohort apply {id} > /dev/null; head -qn 1 moved new")).ok(), "one\nmine");
    assert_eq!(world.marks(), ["one"]);
    fs::remove_file(world.run_file(&id, "status.json")).unwrap();
    assert_eq!(world.sh(&format!("old status {id} --json")).json()["state"], "complete");
}

#[test]
#[ignore = "builds the first release"]
fn every_json_field_and_exit_code_of_the_first_release_is_still_there() {
    let steps = r#"
- {run: "echo '[1]'", as: list, outputSchema: {type: array}, output: copy, label: l, phase: p, verify: 'true'}
- {expand: {from: {output: list}}, parallel: {run: touch new}, collect: {as: all}, worktree: true}
- {agent: claude, task: go}
- {run: exit 3, retries: 1, continueOnError: true}
- approve: go"#;
    let commands = [
        "wait ID",
        "status ID",
        "status",
        "approve ID",
        "wait ID",
        "result ID",
        "result ID --step 1",
        "list",
        "children ID",
        "diff ID",
        "apply ID",
        "pool",
        "agents",
        "check ../mixed.chain.yaml",
        "doctor",
        "reconcile",
        "cancel ID",
        "rm ID",
    ];
    let [old, new] = ["old", "cohort"].map(|release| {
        let world = mixed();
        let id = submit(&world, release, steps, "--label mixed --max-tokens 9999 --notify true");
        let (mut found, mut codes) = (BTreeSet::new(), Vec::new());
        for command in commands {
            world.until_quiet();
            let output = world.sh(&format!("{release} {} --json", command.replace("ID", &id)));
            fields(&output.json(), command, &mut found);
            codes.push((command, output.code));
        }
        for kind in ["status", "result", "chain"] {
            fields(&world.sh(&format!("{release} schema {kind}")).json(), kind, &mut found);
        }
        (found, codes)
    });
    assert_eq!(json!(old.0.difference(&new.0).collect::<Vec<_>>()), json!([]));
    assert_eq!(old.1, new.1);
}

#[test]
#[ignore = "builds the first release"]
fn a_run_of_the_first_release_is_run_again_without_paying_twice() {
    let world = mixed();
    let steps = "[{agent: pi, env: {AFTER: 'mark agent; echo work > new'}}, {run: 'mark two; cat'}, {run: typo - new}]";
    world.write("own.chain.yaml", steps);
    let old = world.sh("old run own.chain.yaml task --worktree --model plain").ok();
    world.sh(&format!("old wait {old}")).code(1);
    world.cohort(&format!("resume {old} --skip 3")).refused(&["format 1", "cohort rerun"]);
    world.write("own.chain.yaml", steps.replace("typo", "cat"));
    let new = world.cohort(&format!("rerun {old}")).ok();
    assert_eq!(world.wait(&new, 0)["output"], "hellowork\n");
    assert_eq!(world.marks(), ["agent", "two"]);
}
