//! A check's line fails if any command in it does, wherever it runs. `src/shell/tests.rs` has the table of lines.

use serde_json::json;

use crate::branches::{finished, repository};
use crate::landing::{land, subjects};
use crate::support::*;
use crate::talk::add_live_agent;

/// The shell alone passes each of these, whether or not there is a file `bad`.
const LINES: [&str; 4] = [
    "test ! -e bad\r\necho checked\r\n",
    "test ! -e bad 2>&1 | tail -n 20",
    "! { seq 200000; ls; } | grep -q bad\nyes | head -1",
    "echo \"$(test ! -e bad)\"",
];

fn flag(name: &str, line: &str) -> String {
    format!("--{name} {}", shlex::try_quote(line).unwrap())
}

#[test]
fn a_hidden_failure_counts_in_a_run_and_in_a_landing() {
    let world = repository();
    let start = |line: &str, file: &str| world.run(&format!("--worktree {} -- touch {file}", flag("verify", line)));
    let runs = LINES.map(|line| (start(line, "bad"), start(line, "good")));
    for (bad, good) in &runs {
        assert_eq!(world.wait(bad, 1)["reason"], "verify");
        world.wait(good, 0);
    }
    world.sh("touch bad; git add bad; git commit -qm bad").ok();
    for (_, good) in &runs {
        assert_eq!(land(&world, good, 1)["reason"], "verify");
    }
    assert_eq!(land(&world, &format!("{} {}", runs[0].1, flag("verify", "false | cat")), 1)["reason"], "verify");
    assert_eq!(subjects(&world, "main"), "first bad");
}

#[test]
fn it_counts_in_a_loop_a_continuation_and_a_set_up_but_not_in_a_command_or_a_condition() {
    let world = repository();
    add_live_agent(&world, "");
    let looped = world.chain("[{repeat: [{run: 'true'}], until: 'false; true', max: 2}]", "");
    assert_eq!(world.wait(&looped, 1)["reason"], "verify");
    assert_eq!(world.chain("[{run: 'false; echo ran', if: {run: 'false | cat'}}]", "-w"), "ran");

    let steps = json!([{"agent": "live", "task": "DO touch good"}, {"run": "true", "verify": LINES[1]}]);
    let first = world.chain(&steps.to_string(), "--worktree");
    world.wait(&first, 0);
    let second = world.cohort(&format!("continue {first} 'DO touch bad'")).ok();
    assert_eq!(world.wait(&second, 1)["reason"], "verify");

    let set_up = flag("worktree-setup", LINES[0]);
    let id = finished(&world, "touch good", &format!("Good --verify true {set_up}"));
    world.sh("touch bad; git add bad; git commit -qm bad").ok();
    assert_has(land(&world, &id, 1)["results"][0]["error"].as_str().unwrap(), &["set-up"]);
    let unprepared = world.run(&format!("--worktree {set_up} -- true"));
    assert_has(world.wait(&unprepared, 1)["error"].as_str().unwrap(), &["set-up"]);
}

#[test]
fn a_line_that_cannot_have_its_meaning_is_refused_before_anything_starts() {
    let world = repository();
    let id = finished(&world, "touch b", "B");
    world.cohort("run --verify 'tests &' -- true").refused(&["ends with `&`", "wait $!"]);
    world.cohort(&format!("land {id} --verify 'tests &>log'")).refused(&[">FILE 2>&1"]);
    world.cohort("run --worktree --worktree-setup 'a & b & wait' -- true").refused(&["set-up", "wait $first"]);
    world.try_chain("- run: a\n  verify: |\n    a\n    b |& c\n", "").refused(&[
        "test.chain.yaml:3",
        "line 2",
        "2>&1 |",
    ]);
    world.try_chain("[{run: a, verify: ''}]", "").refused(&["always pass"]);
    world.try_chain("[{repeat: [{run: a}], until: 'if a', max: 2}]", "").refused(&["`until`", "`then`"]);
    world.project("verify = 'diff <(a) b'");
    world.cohort("run --worktree -- true").refused(&["the project's `verify`", "bash -eo pipefail"]);
    world.cohort(&format!("land {id}")).refused(&["the project's `verify`"]);
    assert_eq!(world.cohort("list --json").json().as_array().unwrap().len(), 1);
}

#[test]
fn a_command_that_a_worktree_lacks_points_to_the_set_up() {
    let world = repository();
    let error =
        |flags: &str| world.wait(&world.run(&format!("{flags} --verify mocha -- touch b")), 1)["error"].to_string();
    assert_has(error("--worktree"), &["127", "node_modules", "cohort init"]);
    assert!(!error("--worktree --worktree-setup true").contains("cohort init"));
    assert!(!error("").contains("cohort init"));
}
