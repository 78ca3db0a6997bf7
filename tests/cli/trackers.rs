//! Backlogs that the real trackers have written, and ticks that they read back.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// The trackers run in a network namespace of their own, so neither telemetry nor a check for updates can leave it.
fn with_trackers() -> World {
    let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit/install-trackers");
    let folder = Output::from(Command::new(installer).output().unwrap()).ok();
    let node = which::which("node").unwrap();
    let world = World::new();
    for name in ["backlog", "task-master"] {
        let offline = "DO_NOT_TRACK=1 TASKMASTER_SKIP_AUTO_UPDATE=1 exec unshare --map-root-user --net";
        world.program(name, &format!("#!/bin/sh\n{offline} {} {folder}/{name} \"$@\"\n", node.display()));
    }
    world.repository(&[("README.md", "")]);
    world
}

fn tasks(world: &World, source: &str) -> Value {
    world.cohort(&format!("run --each {source} --dry-run --json -- cat")).code(0).json()["tasks"].clone()
}

/// Lands `count` tasks, with an agent that leaves a file of its own for each.
fn land(world: &World, source: &str, count: usize) {
    world
        .cohort(&format!("run --each {source} --limit {count} --land --verify true -- sh -c 'cat > $COHORT_RUN_ID'"))
        .ok();
    until("the landings", || world.sh("git rev-list --count before..HEAD").ok() == count.to_string());
    world.until_quiet();
}

/// What the commits since the tag `before` have changed in `path`, without the diff's own lines.
fn changed_lines(world: &World, path: &str) -> Vec<String> {
    let diff = world.sh(&format!("git diff -U0 before HEAD -- {path} | grep '^[-+][^-+]' | tr -s ' '")).ok();
    diff.lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs tests/kit/install-trackers"]
fn backlog_md_reads_back_the_ticks_of_the_tasks_that_it_wrote() {
    let world = with_trackers();
    world
        .sh("set -e
            backlog init demo --defaults --integration-mode none
            sed -i 's/\"Done\"/\"Live now\"/' backlog/config.yml
            backlog task create Old --status 'Live now'
            backlog task create \"Parse: it's #2\" -d 'Read the header.' --ac 'Tabs work' --dep 1
            backlog task create 'Print it' --dep 2 --priority high
            backlog task create Later
            mv backlog/tasks/task-1* backlog/completed/
            git add -A; git commit -qm tasks; git tag before")
        .ok();
    let read = tasks(&world, "backlog");
    assert_eq!(each(&read, "id"), json!(["TASK-2", "TASK-3", "TASK-4"]));
    assert_eq!(each(&read, "title"), json!(["Parse: it's #2", "Print it", "Later"]));
    assert_eq!(each(&read, "after"), json!([[], ["TASK-2"], []]));
    assert_has(read[0]["text"].as_str().unwrap(), &["Read the header.", "Tabs work", "backlog/tasks/task-2"]);

    land(&world, "backlog/tasks", 2);
    assert_eq!(changed_lines(&world, "backlog"), ["-status: To Do", "+status: Live now"].repeat(2));
    let listed = world.sh("backlog task list --status 'Live now' --plain").ok();
    assert_has(&listed, &["TASK-2", "TASK-3"]);
    assert!(!listed.contains("TASK-4"), "{listed}");
    assert_eq!(each(&tasks(&world, "backlog"), "id"), json!(["TASK-4"]));
}

#[test]
#[ignore = "needs tests/kit/install-trackers"]
fn taskmaster_reads_back_the_ticks_of_the_tasks_that_it_wrote() {
    let world = with_trackers();
    let file = ".taskmaster/tasks/tasks.json";
    world.write(".taskmaster/config.json", r#"{"global": {"anonymousTelemetry": false}}"#);
    world.write(".taskmaster/state.json", r#"{"currentTag": "next", "migrationNoticeShown": true}"#);
    world.write(file, r#"{"master": {"tasks": []}, "next": {"tasks": []}}"#);
    world
        .sh("set -e
            task-master add-task --title 'Parse \"it\"' --description 'Read the header.' --details 'Tabs too.'
            task-master add-task --title 'Print it' --description 'As a table.' --dependencies 1
            git add -A; git commit -qm tasks; git tag before")
        .ok();
    let read = tasks(&world, file);
    assert_eq!(each(&read, "title"), json!(["Parse \"it\"", "Print it"]));
    assert_eq!(each(&read, "after"), json!([[], ["1"]]));
    assert_has(read[0]["text"].as_str().unwrap(), &["Read the header.", "Tabs too."]);

    land(&world, file, 1);
    assert_eq!(changed_lines(&world, file), [r#"- "status": "pending","#, r#"+ "status": "done","#]);
    // It prints notices of its own around the JSON.
    let listed = world.sh("task-master list --json | sed -n '/^{/,/^}/p'").json();
    assert_eq!(each(&listed["tasks"], "status"), json!(["done", "pending"]));
}
