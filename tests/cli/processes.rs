use std::fs;

use serde_json::json;

use crate::support::*;

/// Leaves a grandchild in a session of its own that ignores TERM, and returns once it does.
const STUBBORN: &str = "#!/bin/sh\nsetsid sh -c 'trap \"\" TERM; echo $$ > stubborn; exec sleep 1000' &\nuntil [ -s stubborn ]; do sleep 0.01; done\n";

fn stubborn_world() -> World {
    let world = World::new();
    world.settings("[limits]\nstopGrace = '100ms'");
    world.program("stubborn", STUBBORN);
    world
}

fn stubborn_pid(world: &World) -> i32 {
    until_some("it has started", || fs::read_to_string(world.path("project/stubborn")).ok()?.trim().parse().ok())
}

#[test]
fn success_sweeps_what_is_left() {
    let world = stubborn_world();
    let result = world.wait(&world.run("-- stubborn"), 0);
    assert_eq!((&result["swept"], &result["results"][0]["swept"]), (&json!(1), &json!(1)));
    assert!(!is_alive(stubborn_pid(&world)));
}

#[test]
fn a_cancel_sweeps_what_is_left() {
    let world = stubborn_world();
    let id = world.run("-- sh -c 'stubborn; exec sleep 1000'");
    let grandchild = stubborn_pid(&world);
    world.cohort(&format!("cancel {id}")).ok();
    assert!(!is_alive(grandchild));
    let result = world.wait(&id, 4);
    assert_eq!((&result["reason"], &result["results"][0]["status"]), (&json!("requested"), &json!("cancelled")));
    assert!(result["swept"].as_u64() >= Some(1));
}

#[test]
fn timeouts_end_the_whole_tree() {
    for (flag, reason) in [("--timeout", "timeout"), ("--idle-timeout", "idle")] {
        let world = stubborn_world();
        let result =
            world.wait(&world.run(&format!("{flag} 1s -- sh -c 'stubborn; trap \"exit 0\" TERM; sleep 1000'")), 1);
        assert_eq!(result["reason"], reason);
        assert!(world.processes().iter().all(|(_, arguments)| !arguments.contains("sleep")));
    }
}

#[test]
fn output_keeps_the_idle_clock_from_running_out() {
    let world = World::new();
    world.wait(&world.run("--idle-timeout 3s -- sh -c 'for i in $(seq 40); do echo . >&2; sleep 0.1; done'"), 0);
}

#[test]
fn a_step_ends_with_its_main_process() {
    let world = World::new();
    assert_has(world.run("-w -- sh -c '(while echo tick; do sleep .05; done) & echo done'"), &["done"]);
}

#[test]
fn kept_processes_outlive_the_step_and_can_still_print() {
    let world = World::new();
    let id = world.chain("[{run: '(gate a; echo late; mark survived) &', keepProcesses: true}]", "");
    assert_eq!(world.wait(&id, 0)["swept"], 0);
    world.open("a");
    until("it has printed", || world.marks() == ["survived"]);
    world.until_quiet();
    assert_eq!(fs::read_to_string(world.run_file(&id, "steps/1/1/kept-stdout.log")).unwrap(), "late\n");
}

#[test]
fn a_signal_is_reported_and_reopening_stderr_loses_nothing() {
    let world = World::new();
    let id = world.run("-- sh -c 'echo one >&2; echo two > /dev/stderr; kill -SEGV $$'");
    let result = world.wait(&id, 1);
    assert_eq!((&result["reason"], &result["results"][0]["signal"]), (&json!("signal"), &json!(11)));
    assert_eq!(world.cohort(&format!("logs {id}")).stderr, "one\ntwo\n");
}

/// The pages of the program's own file are left out, since how many are mapped depends on the page cache.
fn peak_kib(pid: i32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name: &str| -> u64 {
        status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
    };
    field("VmHWM:").saturating_sub(field("RssFile:"))
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn huge_output_costs_no_memory_and_keeps_its_head_and_tail() {
    let world = World::new();
    world.settings("[limits]\nlogSize = '1MiB'");
    let flood = r"echo START; head -c 2000000000 /dev/zero; printf '\377\376\nEND\n'; gate a";
    world.write("flood.sh", flood);
    let id = world.chain("[{run: sh flood.sh}, {run: cat}]", "");
    let status = world.until_running(&id, 0);
    world.until_reached("a");
    assert!(peak_kib(pid(&status["steps"][0]["keeperPid"])) < 32 << 10 && peak_kib(pid(&status["pid"])) < 32 << 10);
    world.open("a");

    let result = world.wait(&id, 1);
    assert_eq!((each(&result, "status"), &result["reason"]), (json!(["complete", "failed"]), &json!("size_limit")));
    assert_eq!(
        (&result["results"][0]["logCut"], &result["results"][0]["outputTruncated"]),
        (&json!(true), &json!(true))
    );
    let log = fs::read(world.run_file(&id, "steps/1/1/stdout.log")).unwrap();
    assert!(log.len() <= 1 << 20 && log.starts_with(b"START\n") && log.ends_with(b"\xff\xfe\nEND\n"));
    assert_has(String::from_utf8_lossy(&log), &["bytes cut here]"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn one_enormous_event_line_costs_no_memory() {
    let world = World::new();
    world.settings("[runtimes.events]\ncommand = ['sh']\nformat = 'pi'");
    let script = format!("head -c 200000000 /dev/zero; echo; cat {}", fixture("transcripts/pi-plain.jsonl"));
    let id = world.chain(&json!([{"agent": "events", "task": script}, {"run": "cat; gate a"}]).to_string(), "");
    assert!(peak_kib(pid(&world.until_running(&id, 1)["pid"])) < 48 << 10);
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "hello");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "reads other processes' system calls, which many systems allow only to root"]
fn a_silent_step_is_not_polled() {
    let world = World::new();
    world.sh("mkfifo silence").ok();
    let id = world.run("-- cat silence");
    let status = world.until_running(&id, 0);
    // A process that sleeps is in one of these calls. A null or negative timeout is none.
    let sleeps_for_over = |millis: u32, pid: i32| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        threads.map(|thread| fs::read_to_string(thread.path().join("syscall")).unwrap()).all(|call| {
            let words: Vec<&str> = call.split(' ').collect();
            match words[0].parse() {
                Ok(nix::libc::SYS_flock) => true,
                Ok(nix::libc::SYS_ppoll) => words[3] == "0x0",
                _ => {
                    words.get(4).is_some_and(|timeout| u64::from_str_radix(&timeout[2..], 16).unwrap() as u32 > millis)
                }
            }
        })
    };
    until("the keeper sleeps for good, and the supervisor until it next looks for the run's directory", || {
        sleeps_for_over(2000, pid(&status["pid"]))
            && sleeps_for_over(u32::MAX - 1, pid(&status["steps"][0]["keeperPid"]))
    });
    world.write("silence", "");
    world.wait(&id, 0);
}

/// A shell that outlived its command for a moment would start the next one.
#[test]
fn a_cancelled_script_goes_no_further() {
    let world = World::new();
    world.program("nest", "#!/bin/sh\nif [ $1 = 0 ]; then gate a; else nest $(($1 - 1)); fi\nmark after $1\n");
    let id = world.run("-- nest 12");
    world.until_reached("a");
    world.cohort(&format!("cancel {id}")).ok();
    assert_eq!(world.marks(), [""; 0]);
}
