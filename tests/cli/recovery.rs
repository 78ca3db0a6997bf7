use std::fs;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::support::*;

/// A run that is in the second of its three steps.
fn mid_chain(world: &World, flags: &str) -> (String, Value) {
    let steps = "[{run: 'mark one; echo kept'}, {run: 'mark two; setsid sleep 1000 & gate a; cat; exit 3', continueOnError: true}, {run: 'mark three; cat'}]";
    let id = world.chain(steps, flags);
    world.until_reached("a");
    let status = world.until_running(&id, 1);
    (id, status)
}

fn kill_supervisor_and_keeper(world: &World) {
    let ours: Vec<i32> = world
        .processes()
        .into_iter()
        .filter(|(_, arguments)| arguments.starts_with("cohort __"))
        .map(|(pid, _)| pid)
        .collect();
    world.kill_together(&ours);
}

#[test]
fn a_killed_supervisor_is_replaced_with_no_help_however_often() {
    let world = World::new();
    let (id, mut status) = mid_chain(&world, "");
    let step = status["steps"][1]["pid"].clone();
    for _ in 0..15 {
        send(pid(&status["pid"]), SIGKILL);
        status = world.until_status(&id, |new| new["pid"] != status["pid"]);
        assert_eq!(status["steps"][1]["pid"], step);
    }
    world.open("a");
    assert_eq!(each(&world.until_state(&id, "complete"), "exitCode"), json!([0, 3, 0]));
    assert_eq!(world.marks(), ["one", "two", "three"]);
    assert_eq!(world.cohort(&format!("result {id}")).ok(), "kept");
}

#[test]
fn a_supervisor_that_is_killed_between_steps_is_replaced() {
    let world = World::new();
    let (id, status) = mid_chain(&world, "");
    send(pid(&status["pid"]), SIGSTOP);
    world.open("a");
    until("the step has ended", || world.run_file(&id, "steps/2/1/exit.json").exists());
    send(pid(&status["pid"]), SIGKILL);
    world.until_state(&id, "complete");
    assert_eq!(world.marks(), ["one", "two", "three"]);
}

#[test]
fn a_run_keeps_its_own_program_when_another_is_installed_in_its_place() {
    let world = World::new();
    world.write("c.chain.yaml", "[{run: gate a}, {run: echo done}]");
    world.program("upgrade", "#!/bin/sh\nmark upgrade \"$@\"\nexit 1\n");
    let id = world.sh(&format!("cp {BINARY} installed && ./installed run c.chain.yaml")).ok();
    let supervisor = pid(&world.until_running(&id, 0)["pid"]);
    world.sh("mv $WORLD/bin/upgrade installed").ok();
    send(supervisor, SIGKILL);
    world.open("a");
    // No command is run meanwhile, so the next supervisor and keeper can only be the program that was replaced.
    world.until_state(&id, "complete");
    assert_eq!(world.wait(&id, 0)["output"], "done\n");
    assert_eq!(world.marks(), [""; 0]);
}

#[test]
fn with_the_keeper_killed_too_survivors_are_ended_and_the_attempt_is_lost() {
    let world = World::new();
    let id = world.chain("[{run: mark one}, {run: 'mark two; (setsid sleep 1000 &); env -i sleep 1000 & gate a'}]", "");
    world.until_running(&id, 1);
    world.until_reached("a");
    kill_supervisor_and_keeper(&world);

    let before = world.sh("find $COHORT_HOME -printf '%p %T@ %s\n'").ok();
    assert_eq!(world.cohort("list --json").json()[0]["stale"], true);
    assert_has(world.cohort("reconcile --dry-run").ok(), &[&id, "would start"]);
    assert_eq!(world.sh("find $COHORT_HOME -printf '%p %T@ %s\n'").ok(), before);

    world.cohort(&format!("status {id}")).ok();
    let lost = world.until_state(&id, "failed");
    assert!(lost["reason"] == "lost" && lost["swept"].as_u64() >= Some(3), "{lost}");
    world.until_quiet();
    world.open("a");
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
    assert_eq!(world.marks(), ["one", "two", "two"]);
}

#[test]
fn a_retry_never_overlaps_the_lost_attempt() {
    let world = World::new();
    world.settings("[limits]\nstopGrace = '700ms'");
    let id = world.run("--retries 1 -- flock -n held sh -c 'trap \"\" TERM; [ $COHORT_ATTEMPT = 2 ] || gate a'");
    world.until_reached("a");
    send(pid(&world.until_running(&id, 0)["steps"][0]["keeperPid"]), SIGKILL);
    assert_eq!(each(&world.wait(&id, 0)["results"][0]["history"], "reason"), json!(["lost", null]));
}

#[test]
fn a_stopped_supervisor_with_old_files_is_not_declared_dead() {
    let world = World::new();
    let (id, status) = mid_chain(&world, "");
    send(pid(&status["pid"]), SIGSTOP);
    assert_eq!(world.sh("find $COHORT_HOME -exec touch -h -d '2 days ago' {} + && cohort reconcile").ok(), "");
    world.open("a");
    send(pid(&status["pid"]), SIGCONT);
    assert_eq!(each(&world.wait(&id, 0), "attempts"), json!([1, 1, 1]));
}

fn edit_json(path: std::path::PathBuf, edit: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn after_a_reboot_runs_go_on_and_a_stranger_with_their_pids_lives() {
    for same_boot in [true, false] {
        let world = World::new();
        world.cohort("pool runs 1").ok();
        let (id, _) = mid_chain(&world, "--retries 1");
        let queued = world.run("-- mark queued");
        world.kill_everything();

        let mut stranger = std::process::Command::new("sleep").arg("1000").spawn().unwrap();
        let stat = fs::read_to_string(format!("/proc/{}/stat", stranger.id())).unwrap();
        let ticks: u64 = stat.split(' ').nth(21).unwrap().parse().unwrap();
        // Across a reboot, even the start time can be the same.
        edit_json(world.run_file(&id, "steps/2/1/child"), |child| {
            *child = json!({"pid": stranger.id(), "startTicks": ticks - u64::from(same_boot)})
        });
        edit_json(world.run_file(&id, "status.json"), |status| status["pid"] = stranger.id().into());
        edit_json(world.run_file(&id, "steps/2/1/started"), |started| started["keeperPid"] = stranger.id().into());
        if !same_boot {
            let boot = "$(cat /proc/sys/kernel/random/boot_id)";
            world.sh(&format!("cd $COHORT_HOME; sed -i s/{boot}/earlier/ runs/*/plan.json runs/*/steps/*/*/started; rm queue/*/*; : > history")).ok();
        }

        world.open("a");
        assert_has(world.cohort("reconcile").ok(), &[&id]);
        assert_eq!(each(&world.until_state(&id, "complete"), "attempts"), json!([1, 2, 1]));
        world.until_state(&queued, "complete");
        assert_eq!(world.marks().iter().filter(|mark| *mark == "one").count(), 1);
        assert_eq!(world.cohort("list --json").json().as_array().unwrap().len(), 2);
        assert!(stranger.try_wait().unwrap().is_none());
        stranger.kill().unwrap();
        stranger.wait().unwrap();
    }
}

#[test]
fn a_cancel_works_on_a_run_with_no_process_of_ours() {
    let world = World::new();
    let (id, _) = mid_chain(&world, "--retries 3");
    kill_supervisor_and_keeper(&world);
    assert_eq!(world.cohort(&format!("cancel {id} --json")).json()["state"], "cancelled");
    assert_eq!(world.marks(), ["one", "two"]);
}

#[test]
fn damaged_views_are_rebuilt_from_the_facts() {
    let world = World::new();
    let ids = [0, 1, 2, 3].map(|number| world.run(&format!("-- sh -c 'mark {number}; echo {number}'")));
    let (running, early) = mid_chain(&world, "");
    ids.iter().for_each(|id| _ = world.wait(id, 0));
    until("they have been retired", || fs::read_dir(world.path("state/active")).unwrap().count() == 1);
    fs::write(world.run_file(&ids[0], "status.json"), "").unwrap();
    fs::write(world.run_file(&ids[1], "status.json"), "{\"state\": \"comp").unwrap();
    edit_json(world.run_file(&ids[2], "status.json"), |status| status["state"] = "running".into());
    fs::remove_file(world.run_file(&ids[3], "result.json")).unwrap();
    fs::write(world.run_file(&running, "status.json"), "").unwrap();

    assert_eq!(
        each(&world.cohort("list --json").json(), "state"),
        json!(["running", "complete", "complete", "complete", "complete"])
    );
    assert_eq!(fs::read(world.run_file(&ids[0], "status.json")).unwrap(), b"");
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(world.wait(id, 0)["output"], format!("{number}\n"));
        assert!(world.status(id)["state"] == "complete" && world.run_file(id, "result.json").exists());
    }
    assert_eq!(world.sh(&format!("cat $COHORT_HOME/runs/{}/status.corrupt-*", ids[1])).ok(), "{\"state\": \"comp");
    world.cohort("reconcile").ok();
    until("it is rebuilt", || fs::metadata(world.run_file(&running, "status.json")).unwrap().len() > 0);
    assert_eq!(world.status(&running)["pid"], early["pid"]);
    world.open("a");
    world.wait(&running, 0);
    assert_eq!(world.marks().len(), 7);
}

#[test]
fn torn_last_lines_are_dropped_and_a_corrupt_journal_fails_the_run_once() {
    let world = World::new();
    let [torn, corrupt] = [0, 1].map(|_| world.chain("[{run: mark once}, {approve: go}, {run: 'true'}]", ""));
    world.cohort(&format!("wait {torn} {corrupt}")).code(3);
    world.until_quiet();
    world.sh(&format!("cd $COHORT_HOME/runs; printf '{{\"at\":1' | tee -a {torn}/facts.jsonl >> {torn}/events.jsonl; sed -i 2s/a/X/ {corrupt}/facts.jsonl")).ok();
    world.cohort(&format!("approve {torn}")).ok();
    world.wait(&torn, 0);
    for line in fs::read_to_string(world.run_file(&torn, "events.jsonl")).unwrap().lines() {
        serde_json::from_str::<Value>(line).unwrap();
    }
    assert_has(world.cohort("reconcile").ok(), &["failed the run", "facts.jsonl: line 2"]);
    assert_eq!((world.cohort("reconcile").ok(), world.marks().len()), (String::new(), 2));
}

#[test]
fn a_run_from_elsewhere_or_from_the_future_is_left_alone() {
    let world = World::new();
    let (id, _) = mid_chain(&world, "--retries 1");
    world.kill_everything();
    edit_json(world.run_file(&id, "plan.json"), |plan| plan["schemaVersion"] = 4.into());
    assert_has(world.cohort("reconcile").code(1).stdout, &["needs a newer cohort"]);
    edit_json(world.run_file(&id, "plan.json"), |plan| {
        (plan["schemaVersion"], plan["site"]["host"], plan["site"]["bootId"]) =
            (3.into(), "other".into(), "other".into());
    });
    assert_eq!(world.cohort("reconcile").ok(), "");
    assert_eq!(world.cohort(&format!("status {id} --json")).json()["stale"], true);
    assert_has(world.cohort("doctor").stdout, &["--take-over"]);
    world.open("a");
    world.cohort(&format!("reconcile --take-over {id}")).ok();
    world.wait(&id, 0);
}

#[test]
#[ignore = "mounts a filesystem, in a namespace of its own"]
fn a_full_disk_stops_nothing_for_good() {
    let world = World::new();
    world.write("c.chain.yaml", "[{run: 'mark one; gate a; seq 20000'}, {run: 'mark two; wc -l'}]");
    let script = r#"set -e
        mkdir $COHORT_HOME; mount -t tmpfs -o size=1m tmpfs $COHORT_HOME
        id=$(cohort run c.chain.yaml); doomed=$(cohort run -- gate never)
        until [ -e $WORLD/a.reached -a -e $WORLD/never.reached ]; do sleep 0.01; done
        cat /dev/zero > $COHORT_HOME/filler || :
        cohort run -- mark unrecorded 2>&1 || echo refused $?
        touch $WORLD/a.open
        until cohort status $id --json | grep -q '"reason":"storage"'; do sleep 0.01; done
        cat $WORLD/marks
        cohort cancel $doomed > /dev/null
        while grep -qs 'never' /proc/$(sed 's/.*"pid":\([0-9]*\).*/\1/' $COHORT_HOME/runs/$doomed/steps/1/1/child)/cmdline; do sleep 0.01; done
        rm $COHORT_HOME/filler
        cohort wait $id > /dev/null; cohort result $id; cohort wait $doomed > /dev/null || echo $?; cohort list --json | grep -o runId | wc -l"#;
    let output = with_own_mounts(&world, script);
    assert_has(output.ok(), &["No space left", "refused 2\none\n20000\n4\n2"]);
    assert_eq!(world.marks(), ["one", "two"]);
}

#[test]
fn a_shutdown_is_no_success_even_if_the_step_exits_0() {
    let world = World::new();
    let id = world.run("-- sh -c 'trap \"exit 0\" TERM; gate a & wait'");
    let step = world.until_running(&id, 0)["steps"][0].clone();
    let [child, keeper] = [pid(&step["pid"]), pid(&step["keeperPid"])];
    world.until_reached("a");
    send(keeper, SIGSTOP);
    [keeper, child].into_iter().for_each(|pid| send(pid, nix::sys::signal::SIGTERM));
    until("the child has exited", || !is_alive(child));
    send(keeper, SIGCONT);
    assert_eq!(world.wait(&id, 1)["reason"], "signal");
}

#[test]
#[ignore = "mounts a filesystem, in a namespace of its own"]
fn a_step_that_fills_the_disk_itself_fails_and_says_so() {
    let world = World::new();
    let script = "mkdir $COHORT_HOME; mount -t tmpfs -o size=8m tmpfs $COHORT_HOME; cohort run --wait --json -- head -c 30000000 /dev/zero";
    let output = with_own_mounts(&world, script);
    assert_eq!(output.code(1).json()["reason"], "storage");
}

#[test]
fn a_supervisor_killed_while_launching_a_wide_group_costs_no_attempt() {
    let mut world = World::new();
    world.set("COHORT_CRASH", format!("{}|supervisor.keeper.before|1", world.path("tmp").display()));
    let result = world.wait(&world.chain("[{run: mark ran, count: 16, concurrency: 16}]", ""), 0);
    assert_eq!((each(&result, "attempts"), world.marks().len()), (json!(vec![1; 16]), 16));
    assert_eq!(fs::read(world.path("tmp/supervisor.keeper.before")).unwrap().len(), 17);
}

#[test]
fn a_stranger_who_holds_the_bell_open_does_not_hide_a_supervisors_death() {
    let world = World::new();
    let (id, status) = mid_chain(&world, "");
    let _reader = fs::File::open(world.run_file(&id, "bell")).unwrap();
    send(pid(&status["pid"]), SIGKILL);
    world.open("a");
    world.until_state(&id, "complete");
}

/// A run whose only step has ended unjudged, and whose last `count` supervisors never got to work.
fn after_failed_starts(world: &World, count: usize) -> String {
    let id = world.chain("[{run: 'mark ran; gate a; echo kept'}]", "");
    world.stop_together(&[pid(&world.until_running(&id, 0)["pid"])]);
    world.open("a");
    until("the step has ended", || world.run_file(&id, "steps/1/1/exit.json").exists());
    world.kill_everything();
    (0..count).for_each(|_| reconcile_with_crash(world, "reconcile.supervisor.before"));
    id
}

fn reconcile_with_crash(world: &World, point: &str) {
    let tally = tempfile::tempdir_in(world.path("tmp")).unwrap();
    world.sh(&format!("COHORT_CRASH='{}|{point}|1' cohort reconcile", tally.path().display()));
    world.until_quiet();
    assert!(tally.path().join(point).exists(), "{point} was not reached");
}

#[test]
fn ten_failed_starts_in_a_row_fail_a_run_and_a_resume_repeats_nothing() {
    let world = World::new();
    let id = after_failed_starts(&world, 10);
    assert_eq!(world.wait(&id, 1)["reason"], "supervisor");
    world.cohort(&format!("resume {id}")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "kept\n");
    assert_eq!(world.marks(), ["ran"]);
}

#[test]
fn a_supervisor_that_synced_a_verdict_is_no_failed_start() {
    let world = World::new();
    let id = after_failed_starts(&world, 9);
    reconcile_with_crash(&world, "store.result.before");
    assert_eq!(world.wait(&id, 0)["output"], "kept\n");
    assert_eq!(world.marks(), ["ran"]);
}
