use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn only_ended_runs_are_removed_and_the_rest_are_explained() {
    let world = World::new();
    let [done, live] = ["true", "gate a"].map(|command| world.run(&format!("-- {command}")));
    let paused = world.chain("[{approve: go}]", "");
    world.wait(&done, 0);
    world.wait(&paused, 3);
    assert_eq!(world.cohort("gc").ok(), "");
    assert_has(world.cohort(&format!("rm --force {live} {paused}")).code(1).stdout, &["it is running", "it is paused"]);
    assert_has(world.cohort("gc --older-than 0 --dry-run").ok(), &[&format!("would remove {done}")]);
    assert_has(world.cohort("gc --older-than 0").ok(), &[&format!("removed {done}"), &format!("kept {live}")]);
    world.cohort(&format!("status {done}")).refused(&["no run"]);
    assert_eq!(each(&world.cohort("list --json").json(), "runId"), json!([paused, live]));
    world.open("a");
    world.wait(&live, 0);
    world.until_quiet();

    fs::write(world.run_file(&live, "plan.json"), "").unwrap();
    assert_eq!(world.cohort(&format!("status {live} --json")).json()["state"], "complete");
    assert_has(world.cohort(&format!("rm {live}")).code(1).stdout, &["cannot be read"]);
    world.cohort(&format!("rm {live} --force")).ok();
}

#[test]
fn deleting_the_state_directory_leaves_nothing_running() {
    let world = World::new();
    let id = world.run("-- sleep 1000");
    let supervisor = pid(&world.until_running(&id, 0)["pid"]);
    fs::remove_dir_all(world.path("state")).unwrap();
    send(supervisor, nix::sys::signal::SIGKILL);
    world.until_quiet();
    assert!(!world.path("state").exists());
}

#[test]
fn old_pi_cohort_runs_are_shown_and_never_written_to() {
    let world = World::new();
    let ours = world.run("-- true");
    world.wait(&ours, 0);
    let old = json!({"runId": "x", "state": "running", "mode": "chain", "startedAt": 5, "steps": [{"agent": "scout", "status": "completed"}]});
    for id in ["0f3a-old", &ours] {
        world.write(&format!("../tmp/pi-cohort-uid-0/async-subagent-runs/{id}/status.json"), old.to_string());
    }
    world.sh("cd ../tmp/pi-cohort-*/*; ln -s 0f3a-old planted").ok();
    let before = world.sh("find ../tmp -printf '%p %T@\n'").ok();

    let status = world.cohort("status 0f3 --json").json();
    assert_eq!((&status["legacy"], each(&status, "status")), (&json!(true), json!(["complete"])));
    assert_has(world.cohort("status 0f3").ok(), &["legacy"]);
    assert_eq!(each(&world.cohort("list --all --json").json(), "state"), json!(["complete", "running"]));
    assert_eq!(each(&world.cohort("list --json").json(), "runId"), json!([ours]));
    world.cohort("cancel 0f3").code(2);
    assert_eq!(world.sh("find ../tmp -printf '%p %T@\n'").ok(), before);
}

#[test]
fn the_doctor_gives_each_finding_its_fix() {
    let world = crate::agents::replaying();
    let id = world.run("-- gate a");
    world.until_running(&id, 0);
    world.kill_everything();
    assert_has(
        world.cohort("doctor").ok(),
        &["runtime pi", "free space", &format!("{id} is stale"), "fix: cohort reconcile", "fix: cohort cron --install"],
    );
    world.settings("nonsense");
    assert_has(world.cohort("doctor").code(1).stdout, &["config.toml:1"]);
}

#[test]
fn gc_clears_the_conversations_and_caches_that_no_run_needs_and_says_how_much() {
    let world = World::new();
    let from = |session: &str, command: &str| {
        world.sh(&format!("CLAUDECODE=1 CLAUDE_CODE_SESSION_ID={session} cohort {command}"))
    };
    from("done", "run -w -- head -c 3000000 /dev/urandom").code(0);
    from("unread", "run -w -- cohort send parent hello").code(0);
    world.until_quiet();
    world.sh("cd $COHORT_HOME/cache; echo x > 1-2; mkdir .tmp-in-use").ok();
    assert_has(world.cohort("gc").stderr, &["nothing to remove"]);
    assert_has(world.cohort("gc --older-than 0 --dry-run").stderr, &["would remove 1 conversation, ", "would free 3."]);
    assert_has(world.cohort("gc --older-than 0").stderr, &["removed 1 conversation, ", "cached file", "freed 3."]);
    assert_eq!(world.sh("ls -A $COHORT_HOME/cache | grep -v ^keeper-").ok(), ".tmp-in-use");
    assert_has(from("unread", "inbox").ok(), &["hello"]);
}
