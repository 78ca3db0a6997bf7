//! Upgrades from each earlier release, which is built from this repository's history.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use nix::sys::signal::SIGCONT;
use serde_json::{Value, json};

use crate::agents::replaying;
use crate::formats::{assert_migrated, stored_format};
use crate::support::*;
use crate::talk::add_live_agent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Release {
    commit: &'static str,
    format: u64,
}

pub const FIRST: Release = Release { commit: "cb03607", format: 1 };
pub const SECOND: Release = Release { commit: "e1bc66b", format: 2 };
const RELEASES: [Release; 2] = [FIRST, SECOND];

/// A world with a repository, in which the program `old` is `release`. It panics if that cannot be built.
pub fn with_release(release: Release) -> World {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit/build-release");
    let program = Output::from(Command::new(script).arg(release.commit).output().unwrap()).ok();
    let world = replaying();
    std::os::unix::fs::symlink(program, world.path("bin/old")).unwrap();
    world.repository(&[("file", "1\n2\n3\n4\n5\n")]);
    world
}

/// The ids of the runs that [`write_worktree_runs`] leaves. Each agent's run adds the file of its field's name.
pub struct WorktreeRuns {
    pub continued: String,
    /// It continues `continued`, and has not landed.
    pub continuation: String,
    pub landed: String,
    /// The complete landing of `landed`.
    pub landing: String,
    pub unlanded: String,
    pub landed_beside: String,
    /// Its check fails on a branch that has the file `landed_beside`, until `$WORLD/fixed` exists.
    pub left_out: String,
    /// The failed landing of `landed_beside` and `left_out`.
    pub partial_landing: String,
    /// Its file is in the checkout, and not committed.
    pub applied: String,
}

/// Has the second release, the first that could continue and land, fill a fresh state directory.
pub fn write_worktree_runs() -> (World, WorktreeRuns) {
    let world = with_release(SECOND);
    add_live_agent(&world, "");
    let settle = |arguments: &str, code: i32| {
        let id = world.sh(&format!("old {arguments}")).ok();
        world.sh(&format!("old wait {id}")).code(code);
        id
    };
    let add = |file: &str, check: &str| settle(&format!("run --worktree --verify '{check}' live 'DO touch {file}'"), 0);
    let continued = add("continued", "test -e continued");
    let continuation = settle(&format!("continue {continued} 'DO touch continuation'"), 0);
    let landed = add("landed", "test -e landed");
    let unlanded = add("unlanded", "test -e unlanded");
    let landed_beside = add("landed_beside", "test -e landed_beside");
    let left_out = add("left_out", "test ! -e landed_beside || test -e $WORLD/fixed");
    let applied = add("applied", "test -e applied");
    let landing = settle(&format!("land {landed}"), 0);
    let partial_landing = settle(&format!("land {landed_beside} {left_out}"), 1);
    world.sh(&format!("old apply {applied}")).ok();
    world.until_quiet();
    let runs = WorktreeRuns {
        continued,
        continuation,
        landed,
        landing,
        unlanded,
        landed_beside,
        left_out,
        partial_landing,
        applied,
    };
    (world, runs)
}

fn submit(world: &World, release: &str, steps: &str, flags: &str) -> String {
    world.write("../mixed.chain.yaml", steps);
    world.sh(&format!("{release} run ../mixed.chain.yaml {flags}")).ok()
}

/// The path of every field in a document, with its kind.
fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => object.iter().for_each(|(key, inner)| fields(inner, &format!("{path}.{key}"), found)),
        Value::Array(list) => list.iter().for_each(|inner| fields(inner, &format!("{path}[]"), found)),
        Value::Null => {}
        Value::Bool(_) => _ = found.insert(format!("{path}: boolean")),
        Value::Number(_) => _ = found.insert(format!("{path}: number")),
        Value::String(_) => _ = found.insert(format!("{path}: string")),
    }
}

fn is_old_program(world: &World, process: &Value) -> bool {
    fs::read_link(format!("/proc/{}/exe", pid(process))).unwrap() == world.path("bin/old").canonicalize().unwrap()
}

fn tokens_used(world: &World) -> Value {
    world.cohort("usage --json").json()[0]["tokens"]["total"].take()
}

fn files_on_main(world: &World) -> String {
    world.sh("git ls-tree --name-only main | xargs").ok()
}

#[test]
#[ignore = "builds earlier releases"]
fn a_run_in_flight_is_finished_by_its_own_release_even_if_its_supervisor_is_killed() {
    for release in RELEASES {
        let world = with_release(release);
        let steps = "
- run: 'mark one; gate a; sed -i s/1/one/ file'
- run: 'mark two; gate b'
- {agent: pi, task: go}
- {run: 'mark three; cohort return $(head -n 1 file)'}";
        let id = submit(&world, "old", steps, "--worktree");
        let status = world.until_running(&id, 0);
        // While the keeper is stopped, only the new program could start a supervisor.
        let keeper = pid(&status["steps"][0]["keeperPid"]);
        world.stop_together(&[keeper]);
        world.kill_together(&[pid(&status["pid"])]);
        assert_eq!(world.cohort("reconcile").ok(), "");
        world.sh(&format!("cohort status {id} && cohort usage && cohort gc --older-than 0")).ok();
        send(keeper, SIGCONT);
        world.open("a");
        assert!(is_old_program(&world, &world.until_running(&id, 1)["pid"]));
        world.open("b");

        let result = world.wait(&id, 0);
        assert_eq!(result["output"], "one");
        assert_eq!(each(&result, "attempts"), json!([1, 1, 1, 1]));
        assert_eq!(world.marks(), ["one", "two", "three"]);
        assert_eq!(stored_format(&world, &id), release.format);
        world.until_quiet();
        assert_eq!(tokens_used(&world), 120);
        world.sh(&format!("cohort apply {id} && cohort rm {id} && grep -q one file")).ok();
        assert_eq!(tokens_used(&world), 120);
    }
}

#[test]
#[ignore = "builds earlier releases"]
fn a_run_in_flight_whose_processes_are_all_dead_is_migrated_and_finished() {
    for release in RELEASES {
        let world = with_release(release);
        let steps = "[{run: 'mark one; sed -i s/1/one/ file'}, {run: 'gate a; head -n 1 file', retries: 1}]";
        let id = submit(&world, "old", steps, "--worktree");
        world.until_reached("a");
        world.kill_everything();
        world.open("a");
        let result = world.wait(&id, 0);
        assert_eq!(result["output"], "one\n");
        assert_eq!(each(&result, "attempts"), json!([1, 2]));
        assert_eq!(world.marks(), ["one"]);
        assert_migrated(&world, &id);
    }
}

#[test]
#[ignore = "builds earlier releases"]
fn the_first_release_is_never_sent_a_request_that_it_would_drop() {
    let world = with_release(FIRST);
    let id = submit(&world, "old", "[{run: gate a}, {agent: pi, task: go}, {approve: go}]", "");
    world.until_reached("a");
    world.cohort(&format!("steer {id} hello")).refused(&["older cohort"]);
    world.sh(&format!("COHORT_RUN_ID={id} COHORT_STEP=1 cohort ask Which?")).refused(&["older cohort"]);
    assert!(!world.run_file(&id, "request-1").exists());

    world.open("a");
    world.wait(&id, 3);
    world.cohort(&format!("reject {id} no")).ok();
    assert_eq!(world.wait(&id, 1)["reason"], "rejected");
    assert_migrated(&world, &id);
}

#[test]
#[ignore = "builds earlier releases"]
fn an_agent_under_the_second_release_can_be_steered_but_cannot_be_woken_by_a_new_fork() {
    let world = with_release(SECOND);
    add_live_agent(&world, "");
    let id = world.sh("old run live 'DO gate a; cohort fork --wake job 2> $WORLD/refusal'").ok();
    world.until_reached("a");
    world.cohort(&format!("steer {id} 'DO echo steered'")).ok();
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "steered");
    assert_has(world.read("../refusal"), &["older cohort"]);
    assert_eq!(stored_format(&world, &id), 2);
}

#[test]
#[ignore = "builds earlier releases"]
fn runs_in_flight_can_be_cancelled_and_waited_for_by_new_ones() {
    for release in RELEASES {
        let world = with_release(release);
        world.cohort("pool runs 1").ok();
        let holder = world.sh("old run -- gate never").ok();
        let queued = world.sh("old run -- mark old").ok();
        let follower = world.run(&format!("--after {queued} -- mark new"));
        world.until_reached("never");
        world.cohort(&format!("cancel {holder}")).ok();
        world.wait(&follower, 0);
        assert_eq!(world.status(&holder)["state"], "cancelled");
        assert_eq!(world.marks(), ["old", "new"]);
    }
}

#[test]
#[ignore = "builds earlier releases"]
fn a_failed_worktree_run_keeps_its_key_and_is_resumed_applied_and_landed() {
    for release in RELEASES {
        let world = with_release(release);
        world.write("untracked", "mine\n");
        let steps = "[{run: 'mark one; sed -i s/1/one/ file'}, {run: 'test -e $WORLD/fixed && cat untracked > new'}]";
        let id = submit(&world, "old", steps, "--worktree --key same");
        world.sh(&format!("old wait {id}")).code(1);
        let other = submit(&world, "old", "[{run: touch other, verify: test -e other}]", "--worktree");
        world.sh(&format!("old wait {other}")).ok();
        assert_eq!(submit(&world, "cohort", steps, "--worktree --key same"), id);

        world.wait(&world.cohort(&format!("land {other}")).ok(), 0);
        assert_eq!(files_on_main(&world), "file other");
        world.sh(&format!("touch ../fixed; mv file moved; cohort resume {id}")).ok();
        world.wait(&id, 0);
        assert_migrated(&world, &id);
        assert_eq!(submit(&world, "cohort", steps, "--worktree --key same"), id);
        assert_eq!(world.sh(&format!("cohort apply {id} > /dev/null; head -qn 1 moved new")).ok(), "one\nmine");
        assert_eq!(world.marks(), ["one"]);
    }
}

#[test]
#[ignore = "builds earlier releases"]
fn the_second_releases_worktree_runs_show_what_became_of_them() {
    let (world, runs) = write_worktree_runs();
    let before = world.sh("old list --json").json();
    let after = world.cohort("list --json").json();
    for field in ["runId", "state", "reason", "totalTokens"] {
        assert_eq!(each(&after, field), each(&before, field));
    }
    let unapplied = each(&world.cohort("list --unapplied --json").json(), "runId");
    assert_eq!(unapplied, json!([runs.left_out, runs.unlanded, runs.continuation]));
    assert_eq!(world.cohort(&format!("status {} --json", runs.continued)).json()["supersededBy"], runs.continuation);
    assert_has(world.cohort(&format!("diff {}", runs.continuation)).ok(), &["b/continued", "b/continuation"]);
    assert_has(world.cohort(&format!("result {}", runs.landing)).ok(), &["landed", "main"]);
    assert_has(world.cohort(&format!("status {}", runs.partial_landing)).stdout, &["left out", &runs.left_out]);
    assert_eq!(tokens_used(&world), 7 * 120);
}

#[test]
#[ignore = "builds earlier releases"]
fn the_second_releases_worktree_runs_are_continued_and_landed_once() {
    let (world, runs) = write_worktree_runs();
    let commits = || world.sh("git rev-list --count main").ok();
    let before = commits();
    world.wait(&world.cohort(&format!("land {} {}", runs.landed, runs.landed_beside)).ok(), 0);
    world.cohort(&format!("apply {}", runs.applied)).ok();
    assert_eq!(commits(), before);
    assert_eq!(world.sh("git status --short").ok(), "?? applied");

    world.sh(&format!("touch ../fixed; cohort resume {}", runs.partial_landing)).ok();
    world.wait(&runs.partial_landing, 0);
    assert_migrated(&world, &runs.partial_landing);
    assert_eq!(files_on_main(&world), "file landed landed_beside left_out");

    world.wait(&world.cohort(&format!("continue {} 'DO touch third'", runs.continuation)).ok(), 0);
    world.wait(&world.cohort(&format!("land {} {}", runs.continued, runs.unlanded)).ok(), 0);
    assert_eq!(files_on_main(&world), "continuation continued file landed landed_beside left_out third unlanded");
}

/// The id, head, state and `verified` of a run's work.
fn work_of(world: &World, id: &str) -> Value {
    let work = world.cohort(&format!("status {id} --json")).json()["work"].take();
    json!([work["id"], work["head"], work["state"], work["verified"]])
}

#[test]
#[ignore = "builds earlier releases"]
fn the_second_releases_worktree_runs_are_pieces_of_work() {
    let (world, runs) = write_worktree_runs();
    for id in [&runs.continued, &runs.continuation] {
        assert_eq!(work_of(&world, id), json!([runs.continued, runs.continuation, "ready", true]));
        assert_eq!(world.cohort(&format!("status {id} --json")).json()["work"]["task"], "DO touch continued");
    }
    let states = [
        (&runs.landed, "landed", true),
        (&runs.landed_beside, "landed", true),
        (&runs.unlanded, "ready", true),
        (&runs.left_out, "left_out", false),
        (&runs.applied, "applied", true),
    ];
    for (id, state, verified) in states {
        assert_eq!(work_of(&world, id), json!([id, id, state, verified]));
    }
    let landed = world.cohort(&format!("status {} --json", runs.landed)).json();
    assert_eq!(landed["work"]["commit"], world.sh("git rev-parse main~").ok());
}

#[test]
#[ignore = "builds earlier releases"]
fn the_second_releases_unlanded_work_survives_gc_and_lands_with_its_checks() {
    let (world, runs) = write_worktree_runs();
    let steps = "[{agent: live, task: DO touch chained}, {run: 'true', verify: 'test ! -e bad'}]";
    let first = submit(&world, "old", steps, "--worktree");
    let second = world.sh(&format!("old wait {first} >&2; old continue {first} 'DO touch bad'")).ok();
    world.sh(&format!("old wait {second}")).ok();
    world.until_quiet();

    world.sh("cohort gc --older-than 0 && git gc -q --prune=now").ok();
    let left = each(&world.cohort("list --json").json(), "runId");
    assert_eq!(left, json!([second, runs.left_out, runs.unlanded, runs.continuation]));
    assert_eq!(work_of(&world, &runs.continuation), json!([runs.continued, runs.continuation, "ready", true]));
    assert_eq!(work_of(&world, &second), json!([first, second, "ready", false]));

    let landing = world.cohort(&format!("land {second} {} {} {}", runs.left_out, runs.unlanded, runs.continuation));
    assert_eq!(each(&world.wait(&landing.ok(), 1), "reason"), json!(["verify", "verify", null, null]));
    assert_eq!(files_on_main(&world), "continuation continued file landed landed_beside unlanded");
    assert_eq!(work_of(&world, &runs.continuation), json!([runs.continued, runs.continuation, "landed", true]));
}

#[test]
#[ignore = "builds earlier releases"]
fn every_json_field_and_exit_code_of_an_earlier_release_is_still_there() {
    let steps = r#"
- {run: "echo '[1]'", as: list, outputSchema: {type: array}, output: copy, label: l, phase: p, verify: 'true'}
- {expand: {from: {output: list}}, parallel: {run: touch new}, collect: {as: all}, worktree: true}
- {agent: claude, task: go}
- {run: exit 3, retries: 1, continueOnError: true}
- approve: go"#;
    let commands = [
        "wait ID",
        "status ID",
        "status",
        "approve ID",
        "wait ID",
        "result ID",
        "result ID --step 1",
        "list",
        "children ID",
        "diff ID",
        "apply ID",
        "pool",
        "agents",
        "check ../mixed.chain.yaml",
        "doctor",
        "reconcile",
        "cancel ID",
        "rm ID",
    ];
    let survey = |release: Release, program: &str| {
        let world = with_release(release);
        let id = submit(&world, program, steps, "--label mixed --max-tokens 9999 --notify true");
        let mut found = BTreeSet::new();
        for (place, command) in commands.iter().enumerate() {
            world.until_quiet();
            let output = world.sh(&format!("{program} {} --json", command.replace("ID", &id)));
            fields(&output.json(), command, &mut found);
            found.insert(format!("{place}, {command}: exit {}", output.code));
        }
        for kind in ["status", "result", "chain"] {
            fields(&world.sh(&format!("{program} schema {kind}")).json(), kind, &mut found);
        }
        found
    };
    let today = survey(SECOND, "cohort");
    for release in RELEASES {
        assert_eq!(survey(release, "old").difference(&today).collect::<Vec<_>>(), [""; 0], "{release:?}");
    }
}

#[test]
#[ignore = "builds earlier releases"]
fn a_run_of_the_first_release_is_run_again_without_paying_twice() {
    let world = with_release(FIRST);
    let steps = "[{agent: pi, env: {AFTER: 'mark agent; echo work > new'}}, {run: 'mark two; cat'}, {run: typo - new}]";
    world.write("own.chain.yaml", steps);
    let old = world.sh("old run own.chain.yaml task --worktree --model plain").ok();
    world.sh(&format!("old wait {old}")).code(1);
    world.write("own.chain.yaml", steps.replace("typo", "cat"));
    let new = world.cohort(&format!("rerun {old}")).ok();
    assert_eq!(world.wait(&new, 0)["output"], "hellowork\n");
    assert_eq!(world.marks(), ["agent", "two"]);
}
