//! What only the build for macOS does. The feature `portable` makes that build on Linux.

use std::fs;

use nix::sys::signal::SIGKILL;
use serde_json::json;

use crate::support::*;

/// Keeps the label that is loaded in the file `loaded`.
const LAUNCHCTL: &str = r#"#!/bin/sh
mark launchctl $1
case $1 in
    print) test "$(cat $WORLD/loaded)" = "${2##*/}" ;;
    bootout) rm $WORLD/loaded ;;
    bootstrap) test ! -e $WORLD/loaded && test ! -e $WORLD/no-session && basename "$3" .plist > $WORLD/loaded ;;
esac
"#;

/// Does what launchd does with the agent whose file is its argument.
const LAUNCHD: &str = r#"
import plistlib, subprocess, sys
agent = plistlib.load(open(sys.argv[1], "rb"))
assert agent["RunAtLoad"] and agent["AbandonProcessGroup"] and agent["StartInterval"] == 60
subprocess.run(agent["ProgramArguments"], env=agent["EnvironmentVariables"], check=True)
"#;

/// Has the process kill itself the first time that it passes `point`.
fn crash_at(world: &mut World, point: &str) {
    fs::create_dir_all(world.path("tally")).unwrap();
    world.set("COHORT_CRASH", format!("{}|{point}|1", world.path("tally").display()));
}

fn with_caffeinate() -> World {
    let world = World::new();
    // It gets no environment.
    world.program("caffeinate", &format!("#!/bin/sh\necho \"$*\" >> {}\n", world.path("awake").display()));
    world
}

#[test]
fn doctor_says_that_this_build_has_not_been_run_on_a_mac() {
    assert_has(
        World::new().cohort("doctor").stdout,
        &["type-checked", "has never been run on a Mac", "cohort docs macos"],
    );
}

#[test]
fn whatever_asks_for_a_sandbox_is_refused_and_nothing_runs() {
    let world = World::new();
    world.repository(&[("a", "")]);
    let reason = ["the build for macOS has nothing in their place", "run cohort on Linux"];
    world.cohort("run --sandbox -- mark flag").refused(&reason);
    world.cohort("run --sandbox --worktree -- mark tree").refused(&reason);
    world.try_chain("[{run: mark first}, {run: mark key, sandbox: true}]", "").refused(&reason);
    world.project("sandbox = true");
    world.cohort("run -- mark project").refused(&reason);
    assert_has(world.cohort("doctor").code(1).stdout, &reason);
    assert_eq!(world.marks(), [""; 0]);
}

/// macOS hides the environment of its own programs, so the token alone would miss these.
#[test]
fn an_orphan_without_the_token_is_found_by_its_session() {
    let world = World::new();
    let orphan = "(env -i sh -c 'echo $$ > orphan; exec sleep 1000' &); until [ -s orphan ]; do sleep 0.01; done\n";
    world.write("orphan.sh", orphan);
    let orphan =
        || until_some("it has started", || fs::read_to_string(world.path("project/orphan")).ok()?.trim().parse().ok());

    assert_eq!(world.wait(&world.run("-- sh orphan.sh"), 0)["swept"], 1);
    assert!(!is_alive(orphan()));

    // An agent starts each tool in a session of its own.
    for (gate, kills_keeper) in [("a", false), ("b", true)] {
        fs::remove_file(world.path("project/orphan")).unwrap();
        let id = world.chain(&format!("[{{run: \"setsid sh -c 'sh orphan.sh; gate {gate}' & wait\"}}]"), "");
        world.until_reached(gate);
        if kills_keeper {
            send(pid(&world.until_running(&id, 0)["steps"][0]["keeperPid"]), SIGKILL);
        } else {
            world.cohort(&format!("cancel {id}")).ok();
        }
        world.wait(&id, if kills_keeper { 1 } else { 4 });
        assert!(!is_alive(orphan()));
    }
}

#[test]
fn the_machine_is_kept_awake_for_as_long_as_a_supervisor_lives() {
    let world = with_caffeinate();
    let id = world.chain("[{run: 'true'}, {run: gate a}]", "");
    let supervisor = pid(&world.until_running(&id, 1)["pid"]);
    let asked = || fs::read_to_string(world.path("awake")).unwrap_or_default();
    until("it has asked", || !asked().is_empty());
    world.open("a");
    world.wait(&id, 0);
    assert_eq!(asked(), format!("-i -w {supervisor}\n"));
}

#[test]
fn a_kill_around_copying_the_program_or_keeping_awake_repeats_nothing() {
    for point in ["program.copy.before", "program.copy.after", "supervisor.awake.before", "supervisor.awake.after"] {
        let mut world = with_caffeinate();
        crash_at(&mut world, point);
        let submit = || world.try_chain("[{run: mark one}, {run: mark two}]", "--key once");
        submit();
        let id = submit().ok();
        assert_eq!(each(&world.wait(&id, 0), "attempts"), json!([1, 1]));
        assert_eq!(world.marks(), ["one", "two"]);
        assert!(world.path("tally").join(point).exists());
    }
}

#[test]
fn gc_keeps_the_copy_of_the_installed_program_and_of_a_run_at_work() {
    let world = World::new();
    let copies =
        || world.sh("cohort gc --older-than 0 > /dev/null; ls -d $COHORT_HOME/cache/keeper-*/cohort | wc -l").ok();
    let id = world.sh(&format!("cp {BINARY} earlier && ./earlier run -- gate a && rm earlier")).ok();
    world.run("--wait -- true");
    assert_eq!(copies().trim(), "2");
    world.open("a");
    world.wait(&id, 0);
    world.until_quiet();
    assert_eq!(copies().trim(), "1");
}

#[test]
fn a_run_that_a_step_starts_with_another_release_outlives_that_step() {
    let world = World::new();
    world.sh(&format!("cp {BINARY} later")).ok();
    let id = world.run("-- ./later run --wait -- gate a");
    world.until_reached("a");
    let child = world.cohort(&format!("children {id} --json")).json()[0]["runId"].take();
    world.cohort(&format!("cancel --keep-children {id}")).ok();
    world.open("a");
    assert_eq!(each(&world.wait(child.as_str().unwrap(), 0), "attempts"), json!([1]));
}

#[test]
fn the_launchd_agent_survives_any_path_and_is_loaded_once() {
    let mut world = World::new();
    world.set("COHORT_HOME", world.path(r#"a <"state"> & dir"#).display());
    world.program("launchctl", LAUNCHCTL);
    let id = world.run("-- gate a");
    world.until_running(&id, 0);
    world.kill_everything();

    let file = world.cohort("cron --install").ok();
    assert!(file.starts_with(world.path("home/Library/LaunchAgents").to_str().unwrap()));
    assert_eq!(fs::read_to_string(&file).unwrap(), world.cohort("cron --launchd").stdout);
    assert_has(Output::from(world.command("python3").args(["-c", LAUNCHD, &file]).output().unwrap()).ok(), &[&id]);
    assert_has(world.cohort("cron --install").code(0).stderr, &["already"]);
    assert_has(world.cohort("doctor").stdout, &["launchd reconciles"]);

    world.set("COHORT_CONFIG", world.path("other.toml").display());
    assert_eq!(world.cohort("cron --install").ok(), file);
    let calls = world.marks().join(" ").replace("launchctl ", "");
    assert_eq!(calls, "print bootstrap print print bootout bootstrap");

    world.sh("rm ../loaded; touch ../no-session").ok();
    world.cohort("cron --install").refused(&["launchd did not load", "next login"]);
}

#[test]
fn an_install_that_is_killed_is_finished_by_the_next() {
    for point in ["launchd.write.before", "launchd.write.after"] {
        let mut world = World::new();
        world.program("launchctl", LAUNCHCTL);
        world.cohort("cron --install").ok();
        world.set("COHORT_CONFIG", world.path("other.toml").display());
        crash_at(&mut world, point);
        world.cohort("cron --install").code(137);
        assert_has(world.cohort("cron --install").code(0).stderr, &["has loaded"]);
        assert_has(world.sh("test -e ../loaded && cat ~/Library/LaunchAgents/*.plist").ok(), &["other.toml"]);
    }
}

/// The calls that cohort's own processes made, in a trace that has each one's pid and name.
#[cfg(target_os = "linux")]
fn own_calls(trace: &str) -> Vec<&str> {
    // strace sometimes keeps the old name of a process that has become another program.
    let mut others = std::collections::HashSet::new();
    let mut own = Vec::new();
    for (pid, call) in trace.lines().filter_map(|line| line.split_once("<cohort> ")) {
        if !others.contains(pid) {
            own.push(call);
        }
        if call.strip_prefix("execve(").is_some_and(|rest| !rest.split(", ").next().unwrap().ends_with("/cohort\"")) {
            others.insert(pid);
        }
    }
    own
}

/// `sysinfo` reads `/proc` on Linux, as it asks the kernel on macOS. Only cohort's own use of it would be a fault.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs strace"]
fn it_makes_none_of_the_calls_that_only_linux_has() {
    let world = World::new();
    world.repository(&[("a", "1\n")]);
    let script = r#"set -e
        cohort doctor > /dev/null || true
        id=$(cohort run --worktree --verify 'grep -q 2 a' -- sh -c 'echo 2 > a; sleep 1000 & head -c 20000000 /dev/zero')
        cohort wait $id; cohort land --wait $id
        cohort run --wait -- sh -c 'seq 2100 | xargs touch'
        cohort cancel $(cohort run -- sleep 1000)"#;
    world.write("../script", script);
    world.sh("strace --follow-forks --decode-pids=comm -qq -o ../trace sh ../script").ok();
    let trace = fs::read_to_string(world.path("trace")).unwrap();
    let own = own_calls(&trace);
    for expected in ["kill(", "fsync(", "sync(", "poll(", "wait4("] {
        assert!(own.iter().any(|call| call.starts_with(expected)), "the trace has no {expected}");
    }
    let calls = "pidfd_ signalfd prctl(PR_SET_CHILD syncfs sync_file_range fallocate close_range memfd_create unshare setns \
        landlock_ ppoll";
    let paths =
        ["execve(\"/proc/", "/proc/self/fd/", "/proc/self/ns/", "/proc/meminfo", "/proc/sys/net/", "/proc/thread-self"];
    let is_linux_only = |call: &&&str| {
        calls.split_whitespace().any(|name| call.starts_with(name)) || paths.iter().any(|path| call.contains(path))
    };
    assert_eq!(own.iter().filter(is_linux_only).take(10).collect::<Vec<_>>(), [&""; 0]);
}
