//! A landing's set-ups and checks are jobs like those of any run.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::branches::{finished, repository};
use crate::landing::{assert_tidy, land, subjects};
use crate::support::*;

/// A finished run whose check passes there, and does `in_landing` once the branch has the file `late`.
fn checked_later(world: &World, in_landing: &str, options: &str) -> String {
    world.program("check", &format!("#!/bin/sh\ntest -e late || exit 0\n{in_landing}\n"));
    let id = finished(world, "touch b", &format!("B --verify check {options}"));
    world.sh("touch late; git add late; git commit -qm late").ok();
    id
}

#[test]
fn a_check_fails_by_its_own_report_by_silence_and_by_a_signal_to_its_group() {
    let cases = [
        ("cohort return --failed 'three tests are red'", "", "three tests are red"),
        ("sleep 1000", "--idle-timeout 2s", "2s"),
        ("kill 0", "", "SIGTERM"),
    ];
    for (script, options, cause) in cases {
        let world = repository();
        let id = checked_later(&world, script, options);
        let good = finished(&world, "touch c", "C");
        let result = land(&world, &format!("{id} {good}"), 1);
        assert_has(result["results"][0]["error"].as_str().unwrap(), &[cause]);
        assert_eq!(subjects(&world, "main"), "first late C");
        world.until_quiet();
    }
}

#[test]
fn a_check_waits_for_its_pool() {
    let world = repository();
    world.cohort("pool database 1").ok();
    let id = checked_later(&world, "mark check", "--pool database");
    world.run("--pool database -- sh -c 'gate other; mark other'");
    world.until_reached("other");
    let landing = world.cohort(&format!("land {id}")).ok();
    world.until_status(&landing, |status| {
        status["steps"][0]["waitingFor"].as_str().is_some_and(|it| it.contains("database"))
    });
    world.open("other");
    world.wait(&landing, 0);
    assert_eq!(world.marks(), ["other", "check"]);
}

#[test]
fn a_check_outlives_its_supervisor_and_one_that_a_crash_loses_runs_again() {
    let world = repository();
    let id = checked_later(&world, "mark $(ls); touch litter; gate check", "");
    let landing = world.cohort(&format!("land {id}")).ok();
    let supervisor = pid(&world.until_running(&landing, 0)["pid"]);
    world.until_reached("check");
    send(supervisor, Signal::SIGKILL);
    world.until_status(&landing, |status| status["pid"].as_i64().is_some_and(|pid| pid != i64::from(supervisor)));
    assert_eq!(world.marks().len(), 1);

    for (crash, checks) in [(World::kill_everything as fn(&World), 2), (World::restart, 3)] {
        crash(&world);
        world.cohort("reconcile").ok();
        until("it is checked again", || world.marks().len() == checks);
    }
    world.open("check");
    assert_eq!(each(&world.wait(&landing, 0), "attempts"), json!([1]));
    assert_eq!(world.marks(), ["a b late"].repeat(3));
    assert_tidy(&world);
}

#[test]
fn the_check_of_a_failed_step_goes_with_the_files_that_a_later_step_took_from_it() {
    let world = repository();
    let chain =
        "[{run: touch broken, verify: 'test ! -e broken', continueOnError: true}, {run: touch b, verify: 'true'}]";
    let id = world.chain(chain, "--worktree");
    world.wait(&id, 0);
    assert_eq!(world.cohort(&format!("status {id} --json")).json()["work"]["verified"], false);
    assert_eq!(land(&world, &id, 1)["reason"], "verify");
}

#[test]
fn each_set_up_gets_a_checkout_without_the_others_files_and_a_failed_one_leaves_out_only_its_work() {
    let world = repository();
    world.sh("echo 'deps*' > .gitignore; git add -A; git commit -qm ignore").ok();
    let with = |name: &str, setup: &str| {
        finished(
            &world,
            &format!("touch {name}"),
            &format!("{name} --worktree-setup '{setup}' --verify 'mark $(ls -d deps*)'"),
        )
    };
    let ids = [with("b", "mkdir deps1"), with("c", "mkdir deps2")];
    let broken = with("d", "mkdir deps3; test ! -e b");
    land(&world, &ids.join(" "), 0);
    assert_eq!(world.marks()[3..], ["deps1", "deps2"]);
    assert_has(land(&world, &broken, 1)["results"][0]["error"].as_str().unwrap(), &["set-up"]);
}

#[test]
fn a_cancelled_repair_leaves_the_work_out_and_starts_no_other() {
    let world = repository();
    crate::talk::add_live_agent(&world, "");
    let id = world.run("live --worktree 'DO touch b'");
    world.program("check", "#!/bin/sh\necho DO gate repair; exit 1\n");
    let landing = world.cohort(&format!("land {id} --retries 3 --verify check")).ok();
    world.until_reached("repair");
    let repairs = || each(&world.cohort(&format!("children {landing} --json")).json(), "runId");
    world.cohort(&format!("cancel {}", repairs()[0])).ok();
    assert_has(world.wait(&landing, 1)["output"].as_str().unwrap(), &["its repair was cancelled"]);
    assert_eq!(repairs().as_array().unwrap().len(), 1);
    let work = &world.cohort(&format!("status {id} --json")).json()["work"];
    assert_eq!((&work["head"], &work["state"]), (&json!(id), &json!("left_out")));
}

#[test]
fn a_secret_in_a_check_reaches_no_status_and_no_record() {
    let mut world = repository();
    world.set("SOME_TOKEN", "hunter2-hunter2-hunter2");
    let [good, bad] = ["b", "c"].map(|name| finished(&world, &format!("touch {name}"), name));
    let check = "true hunter2-hunter2-hunter2; test ! -e c || echo 9 >> a";
    let result = land(&world, &format!("{good} {bad} --verify '{check}'"), 1);
    assert_has(result["output"].as_str().unwrap(), &["verified by `true ", "changed a"]);
    assert_eq!(
        world
            .sh("cd $COHORT_HOME; grep -rl hunter2 work runs/*/status.json runs/*/result.json runs/*/events.jsonl")
            .stdout,
        ""
    );
}

#[test]
fn a_paused_landing_finishes_its_check_and_goes_on_with_the_rest_when_resumed() {
    let world = repository();
    let ids = ["b", "c"].map(|name| finished(&world, &format!("touch {name}"), name));
    let landing = world.cohort(&format!("land {} --one-by-one --verify 'gate check'", ids.join(" "))).ok();
    world.until_reached("check");
    world.cohort(&format!("pause {landing}")).ok();
    world.open("check");
    world.wait(&landing, 3);
    assert_eq!(subjects(&world, "main"), "first b");
    world.cohort(&format!("resume {landing}")).ok();
    world.wait(&landing, 0);
    assert_eq!(subjects(&world, "main"), "first b c");
    assert_tidy(&world);
}
