//! Checks in the worktrees of one repository take turns.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::branches::{finished, repository};
use crate::support::*;

/// A run in a worktree whose check waits at the gate `name`.
fn checking(world: &World, name: &str) -> String {
    world.run(&format!("--worktree --verify 'mark {name}; gate {name}' -- touch {name}"))
}

#[track_caller]
fn until_behind(world: &World, id: &str, holder: &str) -> Value {
    world.until_status(id, |status| status["steps"][0]["waitingFor"].as_str().is_some_and(|it| it.contains(holder)))
}

#[test]
fn checks_go_one_at_a_time_and_the_status_names_the_holder() {
    let world = repository();
    let first = checking(&world, "one");
    world.until_reached("one");
    // A linked worktree is the same repository.
    world.sh("git worktree add -q ../linked").ok();
    let second = world.run("--cwd ../linked --worktree --verify 'mark two; gate two' -- true");
    assert_eq!(until_behind(&world, &second, &first)["steps"][0]["status"], "queued");
    let third = world.chain("[{repeat: [{run: 'true'}], until: mark three, max: 1}]", "--worktree");
    world.until_status(&third, |status| status["steps"][1]["status"] == "queued");
    assert_has(world.cohort(&format!("status {second}")).ok(), &["its turn to check", &first]);
    let pools = world.cohort("pool --json").json();
    let pool = pools.as_array().unwrap().iter().find(|pool| pool["name"] != "runs").unwrap();
    assert_eq!([&pool["limit"], &pool["inUse"], &pool["waiting"]], [1, 1, 2]);

    // None of these is a check in one of its worktrees.
    world.run("-w --verify true -- true");
    world.run("-w --worktree --worktree-setup true -- true");
    world.sh("git clone -q . ../other && cd ../other && cohort run -w --worktree --verify true -- true").ok();

    world.open("one");
    world.until_reached("two");
    world.until_status(&third, |status| status["steps"][1]["waitingFor"].to_string().contains(&second));
    world.open("two");
    world.wait(&third, 0);
    assert_eq!(world.marks(), ["one", "two", "three"]);
}

#[test]
fn a_check_has_no_timeout_until_it_has_its_turn() {
    let world = repository();
    let holder = checking(&world, "one");
    world.until_reached("one");
    let waiter = world.chain("[{run: 'true', verify: 'true', timeout: 3s}]", "--worktree");
    until_behind(&world, &waiter, &holder);
    // Once this has timed out, the other's time would be up too.
    assert_eq!(world.wait(&world.run("--timeout 3s -- sleep 1000"), 1)["reason"], "timeout");
    world.open("one");
    world.wait(&waiter, 0);
}

#[test]
fn parallel_checks_says_how_many_overlap() {
    let world = repository();
    world.project("parallelChecks = 2");
    let holders = ["one", "two"].map(|name| checking(&world, name));
    ["one", "two"].iter().for_each(|name| world.until_reached(name));
    let third = checking(&world, "three");
    holders.iter().for_each(|holder| _ = until_behind(&world, &third, holder));
    world.open("one");
    world.until_reached("three");

    // A check that allows no other waits for all.
    world.project("");
    let alone = checking(&world, "four");
    world.open("two");
    world.wait(&holders[1], 0);
    until_behind(&world, &alone, &third);
    ["three", "four"].iter().for_each(|name| world.open(name));
    world.wait(&alone, 0);
}

#[test]
fn a_landing_takes_its_turn() {
    let world = repository();
    let id = finished(&world, "touch b", "B --verify 'mark landing'");
    world.sh("touch late; git add late; git commit -qm late").ok();
    let holder = world.run("--worktree --verify 'gate one; mark holder' -- true");
    world.until_reached("one");
    let landing = world.cohort(&format!("land {id}")).ok();
    until_behind(&world, &landing, &holder);
    world.open("one");
    world.wait(&landing, 0);
    assert_eq!(world.marks(), ["landing", "holder", "landing"]);
}

#[test]
fn a_run_that_a_check_submits_borrows_its_turn() {
    let world = repository();
    world.program("inner", "#!/bin/sh\ncohort run -w --worktree --verify 'mark inner' -- true\n");
    world.program("outer", "#!/bin/sh\ngate one; cohort run -w --worktree --verify inner -- true\n");
    let holder = world.run("--worktree --verify outer -- true");
    world.until_reached("one");
    let other = world.run("--worktree --verify 'mark other' -- true");
    until_behind(&world, &other, &holder);
    world.open("one");
    world.wait(&holder, 0);
    world.wait(&other, 0);
    assert_eq!(world.marks(), ["inner", "other"]);
}

#[test]
fn a_turn_outlives_a_supervisor_and_is_passed_on_at_a_cancel() {
    let world = repository();
    let holder = checking(&world, "one");
    world.until_reached("one");
    let cancelled = checking(&world, "two");
    until_behind(&world, &cancelled, &holder);
    let last = world.run("--worktree --verify 'mark last' -- true");
    until_behind(&world, &last, &holder);

    let supervisor = pid(&world.until_running(&holder, 0)["pid"]);
    send(supervisor, Signal::SIGKILL);
    world.until_status(&holder, |status| status["pid"].as_i64().is_some_and(|pid| pid != i64::from(supervisor)));
    world.cohort(&format!("cancel {cancelled}")).ok();
    assert_eq!(world.marks(), ["one"]);
    world.cohort(&format!("cancel {holder}")).ok();
    world.wait(&last, 0);

    world.open("two");
    world.cohort(&format!("resume {cancelled}")).ok();
    assert_eq!(world.wait(&cancelled, 0)["results"][0]["attempts"], 1);
    assert_eq!(world.marks(), ["one", "last", "two"]);
    world.until_quiet();
    assert_eq!(world.sh("find $COHORT_HOME/queue/held $COHORT_HOME/queue/waiting -mindepth 1").ok(), "");
}
