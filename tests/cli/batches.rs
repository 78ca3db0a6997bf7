//! What a landing checks together, and what each merge must pass.

use fastrand::Rng;
use serde_json::json;

use crate::branches::{finished, repository};
use crate::landing::{assert_tidy, land, subjects};
use crate::support::*;

/// Finished runs that each add one of `files`, and have that name as their task.
fn adding(world: &World, files: &[String], options: &str) -> Vec<String> {
    world.write("../list", files.join("\n"));
    let ids = world.run(&format!("--worktree --each ../list {options} -- sh -c 'read name; echo $name > $name'"));
    world.cohort(&format!("wait {}", ids.replace('\n', " "))).ok();
    ids.lines().map(str::to_owned).collect()
}

fn named(count: usize, name: impl Fn(usize) -> String) -> Vec<String> {
    (0..count).map(name).collect()
}

#[test]
fn good_work_lands_with_one_check_and_one_bad_piece_costs_a_logarithm() {
    let world = repository();
    let ids = adding(&world, &named(20, |index| format!("good{index}")), "--verify 'mark check'");
    let before = world.marks().len();
    let result = land(&world, &ids.join(" "), 0);
    assert_eq!(world.marks().len() - before, 1);
    assert_eq!(each(&result, "verifiedTree"), json!(vec![world.sh("git rev-parse main^{tree}").ok(); 20]));

    let files = named(20, |index| if index == 6 { "bad".into() } else { format!("more{index}") });
    let ids = adding(&world, &files, "");
    let before = world.marks().len();
    let result = land(&world, &format!("{} --verify 'mark check; test ! -e bad'", ids.join(" ")), 1);
    assert!(world.marks().len() - before <= 11, "{:?}", &world.marks()[before..]);
    assert_has(result["error"].as_str().unwrap(), &[&format!("it left out {}", ids[6])]);
    let landed: Vec<&str> = files.iter().map(String::as_str).filter(|file| *file != "bad").collect();
    assert!(subjects(&world, "main").ends_with(&landed.join(" ")));
    assert_tidy(&world);
}

#[test]
fn a_long_landing_is_not_held_up_by_the_many_that_still_wait() {
    let world = repository();
    let holder = world.run("-- gate holder");
    world.write("../list", named(70, |index| format!("late{index}")).join("\n"));
    let late = world.run(&format!("--worktree --each ../list --after {holder} -- true")).replace('\n', " ");
    let ids = adding(&world, &["bad".into(), "good".into()], "");
    let landing = world.cohort(&format!("land {late} {} --verify 'test ! -e bad'", ids.join(" "))).ok();
    let status = world.until_status(&landing, |status| status["steps"][71]["status"] == "complete");
    assert_eq!((&status["steps"][70]["reason"], subjects(&world, "main")), (&json!("verify"), "first good".into()));
    world.cohort(&format!("cancel {landing} {late} {holder}")).ok();
}

#[test]
fn one_by_one_checks_every_commit_that_the_branch_gets() {
    let world = repository();
    let ids = adding(&world, &named(3, |index| format!("f{index}")), "");
    land(&world, &format!("{} --one-by-one --verify 'mark $(git rev-parse HEAD)'", ids.join(" ")), 0);
    assert_eq!(world.marks().join("\n"), world.sh("git rev-list --reverse main | tail -3").ok());
}

#[test]
fn a_merge_passes_the_checks_of_all_that_landed_before_it() {
    for mode in ["", "--one-by-one"] {
        let world = repository();
        let first = finished(&world, "touch x", "X --verify 'test ! -e y'");
        let breaks_it = finished(&world, "touch y", "Y --verify true");
        let unchecked = finished(&world, "touch y z", "Z");
        let result = land(&world, &format!("{first} {breaks_it} {unchecked} {mode}"), 1);
        assert_eq!(each(&result, "reason"), json!([null, "verify", "verify"]));
        assert_eq!(subjects(&world, "main"), "first X");
    }
}

#[test]
fn checks_that_read_their_own_output_or_chain_directory_do_not_stand_for_one_another() {
    let world = repository();
    let by_output =
        ["b", "c"].map(|name| finished(&world, &format!("touch {name}; echo {name}"), "--verify 'mark $(cat)'"));
    let by_folder = ["d", "e"].map(|name| {
        finished(&world, &format!("touch {name} $COHORT_CHAIN_DIR/{name}"), "--verify 'mark $(ls $COHORT_CHAIN_DIR)'")
    });
    land(&world, &[by_output, by_folder].concat().join(" "), 0);
    assert_eq!(world.marks(), ["b", "c", "d", "e"].repeat(2));
}

#[test]
fn no_check_passes_on_what_the_check_of_other_work_has_left() {
    let world = repository();
    let makes = finished(&world, "touch x", "X --verify 'test ! -e y || touch made'");
    let needs = finished(&world, "touch y", "Y --verify 'test ! -e x || test -e made'");
    assert_eq!(each(&land(&world, &format!("{makes} {needs}"), 1), "reason"), json!([null, "verify"]));
}

#[test]
fn work_that_is_not_ready_holds_up_only_what_is_stacked_on_it() {
    let world = repository();
    let slow = world.run("--worktree --label Slow -- sh -c 'gate slow; touch s'");
    let quick = finished(&world, "touch q", "Quick");
    let landing = world.cohort(&format!("land {slow} {quick}")).ok();
    let status = world.until_status(&landing, |status| status["waitingFor"] == format!("run {slow}"));
    assert_eq!((&status["state"], each(&status, "status")), (&json!("queued"), json!(["queued", "complete"])));
    until("it waits with no process", || !world.processes().iter().any(|(_, arguments)| arguments.contains(&landing)));
    world.open("slow");
    world.until_state(&landing, "complete");
    assert_eq!(subjects(&world, "main"), "first Quick Slow");
}

#[test]
fn a_wait_ends_with_its_time_or_with_a_cancel() {
    let world = repository();
    let slow = world.run("--worktree -- sh -c 'gate slow; touch s'");
    assert_eq!(land(&world, &format!("{slow} --timeout 1s"), 1)["reason"], "timeout");
    let landing = world.cohort(&format!("land {slow}")).ok();
    world.until_status(&landing, |status| status["waitingFor"] == format!("run {slow}"));
    world.cohort(&format!("cancel {landing}")).ok();
    world.open("slow");
    world.wait(&slow, 0);
    assert_eq!(subjects(&world, "main"), "first");
    world.cohort(&format!("resume {landing}")).ok();
    world.wait(&landing, 0);
    assert_eq!(world.sh("echo *").ok(), "a s");
}

#[test]
fn ready_takes_the_verified_work_of_this_repository_in_order() {
    let world = repository();
    world.cohort("land --ready").refused(&["ready and verified"]);
    let [_, _, dismissed] =
        ["b", "c", "d"].map(|name| finished(&world, &format!("touch {name}"), &format!("{name} --verify true")));
    let unverified = finished(&world, "touch e", "e");
    world.wait(&world.run("--worktree --verify false -- touch f"), 1);
    world.sh("git clone -q . ../clone; cd ../clone; cohort run -w --worktree --verify true -- touch g").ok();
    world.cohort(&format!("dismiss {dismissed}")).ok();
    land(&world, "--ready", 0);
    assert_eq!(subjects(&world, "main"), "first b c");
    let result = land(&world, &format!("{dismissed} {unverified}"), 0);
    assert_has(result["output"].as_str().unwrap(), &["dismissed"]);
    assert_eq!(subjects(&world, "main"), "first b c e");
}

#[test]
fn exact_lands_the_named_run_and_leaves_the_later_one_in_view() {
    let world = repository();
    crate::talk::add_live_agent(&world, "");
    let first = world.run("live --worktree 'DO touch b'");
    world.wait(&first, 0);
    let later = world.cohort(&format!("continue {first} 'DO touch c'")).ok();
    world.wait(&later, 0);
    land(&world, &format!("{first} --exact"), 0);
    let state = || world.cohort(&format!("status {first} --json")).json()["work"]["state"].clone();
    assert_eq!((world.sh("echo *").ok(), state()), ("a b".into(), json!("ready")));
    land(&world, &first, 0);
    assert_eq!((world.sh("echo *").ok(), state()), ("a b c".into(), json!("landed")));
}

#[test]
fn work_that_is_continued_or_dismissed_during_its_check_does_not_land_as_it_was() {
    let world = repository();
    crate::talk::add_live_agent(&world, "");
    let continued = world.run("live --worktree 'DO echo wrong > b'");
    world.wait(&continued, 0);
    let dismissed = finished(&world, "touch c", "C");
    let landing = world.cohort(&format!("land {continued} {dismissed} --verify 'gate check'")).ok();
    world.until_reached("check");
    world.cohort(&format!("continue {continued} 'DO echo right > b'")).ok();
    world.cohort(&format!("dismiss {dismissed}")).ok();
    world.open("check");
    world.wait(&landing, 0);
    assert_eq!(world.sh("echo *; git log -p | grep '^+[rw]'").ok(), "a b\n+right");
}

#[test]
fn a_resumed_landing_looks_at_each_piece_of_work_afresh() {
    let world = repository();
    let [removed, landed] =
        ["b", "c"].map(|name| finished(&world, &format!("touch {name}"), &format!("{name} --verify true")));
    let rerun = world.chain("[{run: touch d, verify: 'test ! -e $WORLD/slow || gate check'}]", "--worktree");
    world.wait(&rerun, 0);
    world.sh("touch $WORLD/slow").ok();
    let landing = world.cohort("land --ready").ok();
    world.until_reached("check");
    world.sh(&format!("cohort cancel {landing}; rm $WORLD/slow; cohort dismiss {removed}")).ok();
    land(&world, &landed, 0);
    world.cohort(&format!("rm {removed} {landed}")).ok();
    world.write("../unchecked.chain.yaml", "[{run: touch e}]");
    world.cohort(&format!("rerun {rerun} -w --chain ../unchecked.chain.yaml")).ok();
    world.cohort(&format!("resume {landing}")).ok();
    assert_has(
        world.wait(&landing, 1)["output"].as_str().unwrap(),
        &["dismissed", "has landed already", "is not verified"],
    );
    assert_eq!(subjects(&world, "main"), "first c");
}

#[test]
fn work_whose_landing_was_undone_is_kept_and_lands_again() {
    let world = repository();
    let id = finished(&world, "touch b", "B");
    land(&world, &id, 0);
    world.sh("git reset -q --hard HEAD~; cohort gc --older-than 0").ok();
    assert_eq!(world.cohort(&format!("status {id} --json")).json()["work"]["state"], "ready");
    land(&world, &id, 0);
    assert_eq!(subjects(&world, "main"), "first B");
}

/// `LANDING_SEED` and `LANDING_CASES` make another or a longer search.
#[test]
fn the_branch_only_points_to_what_passed_and_each_change_lands_once_or_has_its_own_cause() {
    let first_seed = setting("LANDING_SEED", 1);
    for seed in first_seed..first_seed + setting("LANDING_CASES", 4) {
        let (world, mut random) = (repository(), Rng::with_seed(seed));
        // Any two `rival` files fail the check together, and any two `same` runs conflict.
        let count = random.usize(3..9);
        let kinds: Vec<&str> =
            (0..count).map(|_| ["good", "good", "bad", "rival", "same"][random.usize(..5)]).collect();
        let script = |index: usize| match kinds[index] {
            "same" => format!("echo {index} > same"),
            kind => format!("touch {kind}{index}"),
        };
        let ids = named(kinds.len(), |index| finished(&world, &script(index), &format!("T{index}")));
        let check = "test -z \"$(ls | grep bad)\" && test $(ls | grep -c rival) -lt 2 && mark $(git rev-parse HEAD)";
        world.program("check", &format!("#!/bin/sh\n{check}\n"));
        let mode = if random.u8(..4) == 0 { "--one-by-one" } else { "" };
        let landing = world.cohort(&format!("land {} --verify check {mode}", ids.join(" "))).ok();
        let result = world.cohort(&format!("wait {landing} --json")).json();

        let is_first = |index: usize| !kinds[..index].contains(&kinds[index]);
        let expected = |index: usize| match kinds[index] {
            "bad" => json!("verify"),
            "rival" if !is_first(index) => json!("verify"),
            "same" if !is_first(index) => json!("conflict"),
            _ => json!(null),
        };
        let context = format!("seed {seed}: {kinds:?} {mode}");
        assert_eq!(each(&result, "reason"), (0..kinds.len()).map(expected).collect::<serde_json::Value>(), "{context}");
        let landed = (0..kinds.len()).filter(|&index| expected(index).is_null()).map(|index| format!(" T{index}"));
        assert_eq!(subjects(&world, "main"), format!("first{}", landed.collect::<String>()), "{context}");
        let tips = world.sh("git reflog --format=%H main | head -n -1").ok();
        assert!(tips.lines().all(|tip| world.marks().iter().any(|passed| passed == tip)), "{context}");
        for (index, id) in ids.iter().enumerate() {
            let work = &world.cohort(&format!("status {id} --json")).json()["work"];
            let state = if expected(index).is_null() { "landed" } else { "left_out" };
            assert_eq!((&work["state"], &work["concerns"][0]["kind"]), (&json!(state), &expected(index)), "{context}");
        }
        assert_tidy(&world);
    }
}
