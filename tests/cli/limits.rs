//! Whatever the machine refuses, the status is true, names the cause, and nothing is left running.

use std::fs;
use std::time::Instant;

use runner::spawn::Role;
use serde_json::json;

use crate::support::*;

#[test]
fn a_process_that_only_has_a_keepers_name_is_ended() {
    let world = World::new();
    world.write("__keep", "gate $1");
    let id = world.run(
        "-- bash -c 'setsid sh __keep a & (exec -a cohort setsid env -i WORLD=$WORLD PATH=$PATH sh __keep b) & wait'",
    );
    world.until_reached("a");
    world.until_reached("b");
    world.cohort(&format!("cancel {id}")).ok();
    assert_eq!(world.processes().iter().find(|(_, arguments)| arguments.starts_with("sh __keep")), None);
}

#[test]
#[ignore = "needs strace"]
fn without_pidfds_nothing_is_started_and_the_cause_is_named() {
    let world = World::new();
    for call in ["pidfd_open", "pidfd_send_signal"] {
        let refusing = format!("strace -qqf -o /dev/null -e inject={call}:error=EPERM cohort");
        world.sh(&format!("{refusing} run -- mark ran")).refused(&[call, "seccomp"]);
        assert_has(world.sh(&format!("{refusing} doctor")).code(1).stdout, &[call]);
    }
    // A run that is started later, from under such a filter, fails before its step exists.
    let id = world.chain("[{approve: go}, {run: mark ran}]", "");
    world.wait(&id, 3);
    world.sh(&format!("strace -qqf -o /dev/null -e inject=pidfd_open:error=ENOSYS cohort approve {id}")).ok();
    assert_has(world.wait(&id, 1)["error"].as_str().unwrap(), &["pidfd_open"]);
    assert!(world.marks().is_empty());
}

#[test]
#[ignore = "mounts a filesystem, in a namespace of its own"]
fn without_proc_the_cause_is_named() {
    let world = World::new();
    for command in ["run -- true", "doctor"] {
        let output = with_own_mounts(&world, &format!("mount -t tmpfs tmpfs /proc; cohort {command}"));
        assert!(output.code != 0);
        assert_has(output.stdout + &output.stderr, &["/proc"]);
    }
}

#[test]
#[ignore = "needs root, for a user with no account"]
fn a_user_with_no_home_and_no_account_gets_a_message() {
    let world = World::new();
    let program = copy_for_anyone(&world);
    world
        .sh(&format!("cd /; env -i {} {program} list", as_user(54_321)))
        .refused(&["no home directory", "COHORT_HOME"]);
}

fn as_user(id: u32) -> String {
    format!("setpriv --reuid={id} --regid={id} --clear-groups")
}

fn copy_for_anyone(world: &World) -> String {
    world.sh(&format!("cp {BINARY} $WORLD/cohort; chmod -R a+rwX $WORLD")).ok();
    world.path("cohort").display().to_string()
}

#[test]
#[ignore = "needs root, for a user with no other processes"]
fn a_run_that_meets_the_limit_on_processes_says_so_and_leaves_none() {
    let world = World::new();
    world.write("c.chain.yaml", "[{run: [sleep, '1000'], count: 12, concurrency: 12, retries: 1000}]");
    let (cohort, user) = (copy_for_anyone(&world), as_user(54_322));
    for most in [2, 5, 8, 9] {
        let id = world.sh(&format!("{user} prlimit --nproc={most} {cohort} run c.chain.yaml")).ok();
        let status = world.until_status(&id, |status| status.to_string().contains("ulimit -u"));
        assert!(!status.to_string().contains("storage"), "{status}");
        assert_eq!(world.sh(&format!("{user} {cohort} cancel {id} --json")).json()["state"], "cancelled");
        world.until_quiet();
    }
}

#[test]
fn a_group_wider_than_the_limit_on_descriptors_runs_whole() {
    let world = World::new();
    world.write("c.chain.yaml", "[{run: [sleep, '1000'], count: 80, concurrency: 80}]");
    let id = world.sh("ulimit -n 64; cohort run c.chain.yaml").ok();
    let status =
        world.until_status(&id, |status| each(status, "pid").as_array().unwrap().iter().all(|pid| pid.is_number()));
    send(pid(&status["steps"][79]["keeperPid"]), nix::sys::signal::SIGKILL);
    world.until_status(&id, |status| status["steps"][79]["reason"] == "lost");
    assert_eq!(world.status(&id)["pid"], status["pid"]);
    world.cohort(&format!("cancel {id}")).ok();
}

#[test]
fn the_limits_on_file_size_and_processor_time_are_named() {
    let world = World::new();
    let error = |script: &str| world.sh(script).code(1).json()["error"].as_str().unwrap().to_owned();
    assert_has(error("ulimit -f 2000; cohort run -wq --json -- dd if=/dev/zero of=big count=9999"), &["ulimit -f"]);
    assert_has(error("cohort run -wq --json -- sh -c 'kill -XCPU $$'"), &["ulimit -t"]);
    let printed = world.sh("ulimit -f 2000; cohort run -w --json -- seq 1000000").code(0);
    assert_eq!(printed.json()["results"][0]["logCut"], true);
    assert_has(printed.stderr, &["`ulimit -f` lowers `logSize`"]);
}

#[test]
fn every_process_ends_once_the_state_directory_is_deleted() {
    let world = World::new();
    world.cohort("pool p 1").ok();
    let holder = world.run("--pool p -- gate never");
    world.until_reached("never");
    let waits_for_pool = world.run("--pool p -- true");
    let waits_after_step = world.chain("[{run: 'true'}, {run: 'true', pool: p}]", "");
    let waits_to_retry = world.run("--retries 100 -- false");
    world.run(&format!("--after {holder} -- true"));
    world.until_status(&waits_for_pool, |status| status["steps"][0]["status"] == "queued");
    world.until_status(&waits_after_step, |status| status["steps"][1]["status"] == "queued");
    world.until_status(&waits_to_retry, |status| status["steps"][0]["status"] == "queued");
    let supervisor = pid(&world.status(&waits_for_pool)["pid"]);
    for role in [Role::Supervisor, Role::Watchdog, Role::Keeper] {
        until(role.argument(), || world.processes().iter().any(|(_, arguments)| arguments.contains(role.argument())));
    }

    // A rename first, so that no process sees a directory that is half deleted, and leaves without its grace.
    let deleted_at = Instant::now();
    world.sh("mv $COHORT_HOME ../deleted && rm -r ../deleted").ok();
    until("the supervisor has ended", || !is_alive(supervisor));
    assert!(deleted_at.elapsed() >= runner::durable::LONGEST_ABSENCE);
    world.until_quiet();
    assert!(!world.path("state").exists());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_state_directory_that_is_away_for_a_moment_costs_nothing() {
    let world = World::new();
    let id = world.chain("[{run: 'mark one; gate a; echo kept'}, {run: 'mark two; cat'}]", "");
    let status = world.until_running(&id, 0);
    let bell = fs::File::options().write(true).open(world.run_file(&id, "bell")).unwrap();
    fs::rename(world.path("state"), world.path("away")).unwrap();
    world.open("a");
    until("the step has ended", || !is_alive(pid(&status["steps"][0]["pid"])));
    // This fails if the keeper has already rung.
    let _ = std::io::Write::write_all(&mut &bell, b".");
    let supervisor = pid(&status["pid"]);
    let holds_bell = || {
        let mut links =
            fs::read_dir(format!("/proc/{supervisor}/fd")).unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
        links.any(|link| link.ends_with("bell"))
    };
    until("the supervisor has noticed", || !holds_bell());

    fs::rename(world.path("away"), world.path("state")).unwrap();
    assert_eq!(world.until_state(&id, "complete")["pid"], json!(null));
    assert_eq!((world.wait(&id, 0)["output"].as_str(), world.marks().len()), (Some("kept\n"), 2));
}

#[test]
fn with_the_state_directory_gone_for_good_every_process_ends() {
    let world = World::new();
    let id =
        world.chain("[{parallel: [{run: gate a}, {run: 'while echo; do sleep 0.1; done'}]}, {run: mark never}]", "");
    world.until_running(&id, 1);
    fs::rename(world.path("state"), world.path("away")).unwrap();
    world.open("a");
    world.until_quiet();
    assert!(world.marks().is_empty() && !world.path("state").exists());
}

#[test]
fn failing_a_corrupt_run_passes_its_slot_on() {
    let world = World::new();
    world.cohort("pool runs 1").ok();
    let [corrupt, next] = ["gate never", "true"].map(|command| world.run(&format!("-- {command}")));
    world.until_reached("never");
    world.kill_everything();
    fs::write(world.run_file(&corrupt, "plan.json"), "{").unwrap();
    assert_eq!(world.cohort(&format!("status {corrupt} --json")).json()["reason"], "corrupt");
    world.until_state(&next, "complete");
}

#[test]
#[ignore = "mounts a filesystem, in a namespace of its own"]
fn a_disk_that_stays_full_gathers_no_processes() {
    let world = World::new();
    world.repository(&[("file", "")]);
    // Each of a supervisor's tries writes the file `stalled` again.
    let script = r#"set -e
        mkdir $COHORT_HOME; mount -t tmpfs -o size=1m tmpfs $COHORT_HOME
        printf '[{run: gate a}, {run: "true"}]' > ../c.chain.yaml
        one=$(cohort run ../c.chain.yaml); two=$(cohort run --worktree ../c.chain.yaml)
        for id in $one $two; do until cohort status $id --json | grep -q keeperPid; do sleep 0.01; done; done
        cat /dev/zero > $COHORT_HOME/filler || :
        touch $WORLD/a.open
        # With its status gone, a supervisor has something to write.
        for id in $one $two; do mv $COHORT_HOME/runs/$id/status.json $COHORT_HOME/$id; done
        for try in 1 2 3 4 5 6; do
            rm -f $COHORT_HOME/runs/*/stalled; echo > $COHORT_HOME/runs/$one/bell; echo > $COHORT_HOME/runs/$two/bell
            cat /dev/zero >> $COHORT_HOME/filler || :
            for id in $one $two; do until [ -e $COHORT_HOME/runs/$id/stalled ]; do sleep 0.01; done; done
        done
        grep -lsa "^cohort.__.*$COHORT_HOME" /proc/[0-9]*/cmdline | wc -l
        rm $COHORT_HOME/filler; cohort wait $one $two > /dev/null"#;
    let processes: u32 = with_own_mounts(&world, script).ok().parse().unwrap();
    assert!((2..=6).contains(&processes), "{processes}");
}

#[test]
#[ignore = "mounts a filesystem, in a namespace of its own"]
fn a_worktree_that_does_not_fit_is_removed_and_fails_its_step() {
    let world = World::new();
    world.repository(&[("big", &"x".repeat(3 << 20)), ("small", "")]);
    let script =
        "mkdir $COHORT_HOME; mount -t tmpfs -o size=2m tmpfs $COHORT_HOME; cohort run -wq --json --worktree -- true
        ls $COHORT_HOME/trees >&2; cohort run -wq -- true && cohort rm last >&2";
    let output = with_own_mounts(&world, script).code(0);
    assert_eq!(output.json()["reason"], "storage");
    assert_has(&output.stderr, &["no space for it", "lock\nremoved"]);
    assert_eq!(world.sh("git worktree list | wc -l").ok(), "1");
}

#[test]
#[ignore = "mounts a filesystem, in a namespace of its own"]
fn gc_needs_no_free_inode() {
    let script = r#"set -e
        mkdir $COHORT_HOME; mount -t tmpfs -o nr_inodes=200 tmpfs $COHORT_HOME
        cohort run -wq -- true; cohort run -wq -- true
        while [ -n "$(ls $COHORT_HOME/active)" ]; do sleep 0.01; done
        i=0; while touch $COHORT_HOME/filler$i 2> /dev/null; do i=$((i + 1)); done
        cohort gc --older-than 0 | wc -l; cohort run -wq -- echo room"#;
    assert_eq!(with_own_mounts(&World::new(), script).ok(), "2\nroom");
}

#[test]
fn json_past_its_limit_is_refused_before_it_is_parsed() {
    let world = World::new();
    // This is 7 MB of text, and would be 600 MB as a tree of values.
    world.write("list.json", format!("[{}]", vec![r#"{"a":1}"#; 900_000].join(",")));
    let checked = "[{run: cat list.json, outputSchema: {type: array}}]";
    let expanded = "[{run: cat list.json, as: list}, {expand: {from: {output: list}}, parallel: {run: 'true'}}]";
    for steps in [checked, expanded] {
        world.write("c.chain.yaml", steps);
        let id = world.sh("ulimit -v 400000; cohort run c.chain.yaml").ok();
        assert_has(world.wait(&id, 1)["error"].as_str().unwrap(), &["past the limit of 4 MiB for JSON"]);
    }
}
