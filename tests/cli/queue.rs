use std::fs;

use serde_json::json;

use crate::support::*;

/// A world whose one slot is held until the gate `slot` opens.
fn full() -> (World, String) {
    let world = World::new();
    world.cohort("pool runs 1").ok();
    let holder = world.run("-- gate slot");
    world.until_running(&holder, 0);
    (world, holder)
}

#[test]
fn a_thousand_queued_runs_hold_no_process_and_drain_in_order() {
    let (world, _) = full();
    let last = world.sh("for i in $(seq 1000); do cohort run -- mark $i; done | tail -n 1").ok();
    assert_eq!(world.processes().iter().filter(|(_, arguments)| arguments.starts_with("cohort __")).count(), 2);
    assert_eq!(
        world.cohort("pool runs --json").json(),
        json!({"name": "runs", "limit": 1, "inUse": 1, "waiting": 1000})
    );
    assert_eq!(world.cohort("reconcile").ok(), "");
    world.open("slot");
    for hundreds in 1..=10 {
        until("another hundred have run", || world.marks().len() >= hundreds * 100);
    }
    world.until_state(&last, "complete");
    assert_eq!(world.marks(), (1..=1000).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_queued_run_starts_in_its_submitters_world_whoever_starts_it() {
    let (world, _) = full();
    world.write("sub/private/tool", "echo $FOO ${BAR-none} $(basename $PWD)");
    let id = world.sh("cd sub; chmod +x private/tool; FOO=1 PATH=$PWD/private:$PATH cohort run -- sh -c tool").ok();
    world.kill_everything();
    assert_has(
        world.sh(&format!("cd /; env -i BAR=1 COHORT_HOME=$COHORT_HOME {BINARY} reconcile")).ok(),
        &["started a supervisor"],
    );
    world.until_state(&id, "complete");
    assert_eq!(world.cohort(&format!("result {id}")).ok(), "1 none sub");
}

#[test]
fn a_timeout_starts_at_spawn_and_not_at_submit() {
    let (world, _) = full();
    let id = world.run("--timeout 2s -- true");
    world.cohort(&format!("wait {id} --timeout 2.2s")).code(124);
    world.open("slot");
    world.wait(&id, 0);
    assert!(world.status(&id)["queuedMs"].as_u64() > Some(2000));
}

#[test]
fn runs_that_can_never_start_fail_once_and_those_behind_them_start() {
    let (world, _) = full();
    fs::create_dir(world.path("project/doomed")).unwrap();
    let [homeless, corrupt, blocked, cancelled, fine] =
        ["--cwd doomed", "", "", "", ""].map(|flags| world.run(&format!("{flags} -- mark ran")));
    fs::remove_dir(world.path("project/doomed")).unwrap();
    fs::write(world.run_file(&corrupt, "plan.json"), "{\"broken").unwrap();
    fs::create_dir(world.run_file(&blocked, "events.jsonl")).unwrap();
    world.cohort(&format!("cancel {cancelled}")).ok();
    world.open("slot");

    world.until_state(&fine, "complete");
    assert_has(world.wait(&homeless, 1)["error"].as_str().unwrap(), &["doomed"]);
    assert_eq!(world.wait(&corrupt, 1)["reason"], "corrupt");
    assert_eq!(fs::read_to_string(world.run_file(&corrupt, "plan.json")).unwrap(), "{\"broken");
    let given_up = world.wait(&blocked, 1);
    assert_eq!(given_up["reason"], "supervisor");
    assert_has(given_up["error"].as_str().unwrap(), &["events.jsonl"]);
    world.until_quiet();
    assert_eq!((world.marks().len(), world.cohort("reconcile").ok()), (1, String::new()));

    fs::remove_dir(world.run_file(&blocked, "events.jsonl")).unwrap();
    world.cohort(&format!("resume {blocked}")).ok();
    world.wait(&blocked, 0);
}

#[test]
fn a_wait_on_a_queued_run_repairs_a_dead_holder() {
    let (world, holder) = full();
    let id = world.run("-- true");
    world.kill_everything();
    world.wait(&id, 0);
    assert_eq!(world.status(&holder)["reason"], "lost");
}

#[test]
fn a_raised_limit_starts_waiters_at_once() {
    let (world, holder) = full();
    let id = world.run("-- true");
    assert_eq!(world.status(&id)["state"], "queued");
    world.cohort("pool runs 0").ok();
    world.until_state(&id, "complete");
    world.cohort(&format!("cancel {holder}")).ok();
}

#[test]
fn after_waits_for_success_and_fails_otherwise() {
    let world = World::new();
    let first = world.run("-- sh -c 'gate a; mark first'");
    let second = world.run(&format!("--after {first} -- sh -c 'mark second; false'"));
    let third = world.run(&format!("--after {second} -- mark third"));
    assert_eq!(world.status(&third)["waitingFor"], format!("run {second}"));
    world.open("a");
    assert_eq!(world.until_state(&third, "failed")["reason"], "dependency");
    assert_eq!(world.marks(), ["first", "second"]);
    world.until_state(&world.run(&format!("--after {first} -- true")), "complete");
}

#[test]
fn a_key_makes_a_submit_safe_to_repeat() {
    let world = World::new();
    let ids = world.sh("for i in $(seq 12); do cohort run --key k -- mark once & done; wait").ok();
    let id = ids.lines().next().unwrap();
    assert!(ids.lines().count() == 12 && ids.lines().all(|other| other == id));
    world.wait(id, 0);
    assert_eq!(world.marks(), ["once"]);
    world.cohort("run --key k -- mark other").refused(&["different plan", id]);
    assert_ne!(world.sh("mkdir other; cd other; cohort run --key k -- true").ok(), id);
    world.cohort(&format!("rm {id}")).ok();
    assert_ne!(world.run("--key k -- mark once"), id);
}

#[test]
fn a_pool_counts_steps_in_flight_and_serves_the_oldest_first() {
    let world = World::new();
    let holders = ["a", "b"].map(|gate| world.run(&format!("--pool heavy -- gate {gate}")));
    holders.iter().for_each(|id| _ = world.until_running(id, 0));
    world.cohort("pool heavy 1").ok();
    let waiters = ["1", "2", "3"].map(|name| {
        let id = world.run(&format!("--pool heavy -- mark {name}"));
        world.until_status(&id, |status| status["steps"][0]["waitingFor"] == "a slot in the pool heavy");
        id
    });
    world.cohort(&format!("cancel {}", waiters[1])).ok();
    // A waiter has no keeper, and its supervisor is replaced all the same.
    send(pid(&world.status(&waiters[0])["pid"]), nix::sys::signal::SIGKILL);
    world.open("a");
    world.wait(&holders[0], 0);
    until("one slot is in use", || {
        world.cohort("pool heavy --json").json() == json!({"name": "heavy", "limit": 1, "inUse": 1, "waiting": 2})
    });
    world.open("b");
    assert!(world.until_state(&waiters[2], "complete")["steps"][0]["queuedMs"].is_number());
    assert_eq!(world.marks(), ["1", "3"]);
}

#[test]
fn steps_in_several_pools_do_not_deadlock() {
    let world = World::new();
    world.sh("cohort pool a 1 && cohort pool b 1").ok();
    let alone = "'mkdir held && sleep 0.01 && rmdir held'";
    let ids = ["a, b", "b, a", "a, b"]
        .map(|pools| world.chain(&format!("[{{run: {alone}, pool: [{pools}], count: 6}}]"), ""));
    ids.iter().for_each(|id| _ = world.wait(id, 0));
}

#[test]
fn agents_are_in_the_pools_of_their_runtime_and_provider() {
    let mut world = crate::agents::replaying();
    world.set("AFTER", "gate a");
    let id = world.run("claude task");
    world.until_reached("a");
    assert_eq!(each(&world.cohort("pool --json").json(), "name"), json!(["anthropic", "claude", "runs"]));
    world.open("a");
    world.wait(&id, 0);
}

#[test]
fn a_queued_run_keeps_its_own_submitters_resource_limits() {
    let world = World::new();
    world.cohort("pool runs 1").ok();
    world.sh("ulimit -Sn 40; cohort run -- sh -c 'ulimit -n > first; gate a'").ok();
    world.write("wide.chain.yaml", "[{run: 'mark $(ulimit -n); gate b', count: 60, concurrency: 60}]");
    let id = world.sh("ulimit -Sn 50; cohort run wide.chain.yaml").ok();
    world.open("a");
    until("all are running", || world.marks().len() == 60);
    world.open("b");
    world.wait(&id, 0);
    assert_eq!((world.read("first"), world.marks()), ("40\n".into(), vec!["50".to_owned(); 60]));
}

#[test]
fn a_resumed_run_goes_back_to_its_place_in_a_long_line() {
    let (world, _) = full();
    let submit = "cohort run -- sh -c 'gate first; mark 1'; for i in $(seq 2 50); do cohort run -- mark $i; done";
    let ids: Vec<String> = world.sh(submit).ok().lines().map(str::to_owned).collect();
    world.cohort(&format!("cancel {} {}", ids[2], ids[4])).ok();
    world.open("slot");
    world.until_reached("first");
    world.cohort(&format!("cancel {}", ids[1])).ok();
    world.cohort(&format!("resume {}", ids[2])).ok();
    until("only the holder has processes", || {
        world.processes().iter().all(|(_, arguments)| !arguments.contains(" __") || arguments.contains(&ids[0]))
    });
    world.open("first");
    world.until_state(&ids[49], "complete");
    let expected = (1..=50).filter(|number| ![2, 5].contains(number));
    assert_eq!(world.marks(), expected.map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_child_at_the_back_of_a_long_line_borrows_from_its_resumed_parent() {
    let world = World::new();
    world.cohort("pool runs 1").ok();
    // The first child takes the parent's slot, so the second has to wait.
    let first_attempt = "gate a; cohort run -- gate b; cohort run -- touch $WORLD/c.open; false";
    let parent = world.run(&format!("-- sh -c 'if [ $COHORT_ATTEMPT = 1 ]; then {first_attempt}; else gate c; fi'"));
    world.sh("cohort run -- gate other; for i in $(seq 40); do cohort run -- true; done").ok();
    world.open("a");
    world.until_state(&parent, "failed");
    world.open("b");
    world.until_reached("other");
    world.cohort(&format!("resume {parent}")).ok();
    until("it is in line again", || !world.processes().iter().any(|(_, arguments)| arguments.contains(&parent)));
    world.open("other");
    world.until_state(&parent, "complete");
    world.cohort("wait").code(0);
}
