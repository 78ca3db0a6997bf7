//! The chains that come with the program.

use std::fs;

use serde_json::json;

use crate::agents::{call, replaying};
use crate::support::*;

/// The run must fail in its first step, with these words, and no agent may have been paid.
#[track_caller]
fn fails_at_once(world: &World, arguments: &str, words: &str) {
    let id = world.run(arguments);
    let result = world.wait(&id, 1);
    assert_has(result["error"].as_str().unwrap(), &["step 1:"]);
    assert_has(world.cohort(&format!("logs {id}")).stderr, &[words]);
    assert_eq!(world.sh("ls $WORLD | grep -c ^call-").stdout, "0\n");
}

#[test]
fn every_example_submits_without_a_warning() {
    let world = replaying();
    let readme = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md")).unwrap();
    let yaml = readme.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    world.repository(&[("fix.chain.yaml", yaml)]);
    let submits = [
        "survey",
        "backlog --worktree --input area=src",
        "fix-lints --max-cost 20",
        "until-green --worktree task",
        "review task",
        "fix.chain.yaml --worktree --max-cost 5 task",
    ];
    for arguments in submits {
        let said = world.cohort(&format!("run --dry-run {arguments}")).code(0).stderr;
        // What Codex does for a read-only agent is a fact about Codex, and no fault of the chain.
        assert!(said.lines().all(|line| line.contains("codex reads files through its shell")), "{said}");
    }
}

#[test]
fn fix_lints_is_green_only_if_the_linter_ran() {
    let mut world = replaying();
    world.repository(&[("a.txt", "bad\n")]);
    let chain = "fix-lints";
    fails_at_once(&world, chain, "set LINT");
    world.set("LINT", "lint");
    fails_at_once(&world, chain, "set TEST");
    world.set("TEST", "true");
    world.set("LINT", "no-such-linter");
    fails_at_once(&world, chain, "exited with 127");
    world.set("LINT", "lint");
    for crash in ["echo Traceback >&2; exit 1", "echo a.txt:1: bad; exit 2", "kill -KILL $$"] {
        world.program("lint", &format!("#!/bin/sh\n{crash}\n"));
        fails_at_once(&world, chain, "the linter did not run properly");
    }
    world.set("LINT", "true");
    assert_eq!(world.wait(&world.run(chain), 0)["output"], "[]");
}

#[test]
fn review_sees_new_files_and_leaves_the_index_alone() {
    let mut world = replaying();
    world.repository(&[("sub/a.txt", "old\n"), (".gitignore", "ignored\n")]);
    world.set("COHORT_HOME", world.path("project/state").display());
    fails_at_once(&world, "review", "no changes to review");
    world.write("new file.txt", "fresh\n");
    world.write("ignored", "private\n");
    world.sh("git init -q nested").ok();
    let index = fs::read(world.path("project/.git/index")).unwrap();
    world.wait(&world.run("--cwd sub review"), 0);
    let prompt = call(&world, "2.1-1").1;
    assert_has(&prompt, &["new file.txt", "+fresh"]);
    assert_eq!(prompt.matches("diff --git").count(), 1);
    assert_eq!(fs::read(world.path("project/.git/index")).unwrap(), index);
}

#[test]
fn until_green_needs_its_tests_before_it_plans() {
    let mut world = replaying();
    let arguments = "until-green 'add a flag'";
    fails_at_once(&world, arguments, "set TEST");
    world.set("TEST", "true");
    assert_eq!(each(&world.wait(&world.run(arguments), 0), "agent"), json!([null, "planner", "worker", null]));
    assert_eq!(call(&world, "2-1").1, "add a flag");
}
