use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn a_printed_id_is_always_found() {
    let world = World::new();
    let found = world
        .sh(r#"for i in $(seq 100); do cohort status "$(cohort run -- true)" > /dev/null && echo found; done"#)
        .ok();
    assert_eq!(found.lines().count(), 100);
    world.cohort("wait").code(0);
}

#[test]
fn nothing_holds_the_callers_descriptors() {
    let world = World::new();
    // The substitution ends only when every copy of its pipe is closed, descriptor 7 included.
    let id = world.sh("x=$(cohort run -- gate a 7>&1 2>&1); echo $x").ok();
    world.until_reached("a");
    world.open("a");
    world.wait(&id, 0);
}

#[test]
fn a_step_never_inherits_stdin() {
    let world = World::new();
    assert_eq!(world.sh("{ echo typed; gate a; } | { cohort run -q --wait -- cat; touch $WORLD/a.open; }").ok(), "");
    assert_eq!(world.sh("echo given | cohort run -q --wait --task-file - -- cat").ok(), "given");
}

#[test]
fn a_run_outlives_its_shell_and_its_process_group() {
    let world = World::new();
    for signal in ["HUP", "KILL"] {
        world.sh(&format!("setsid sh -c 'cohort run -- gate {signal} > id; kill -{signal} 0'"));
        world.open(signal);
        world.until_state(world.read("id").trim(), "complete");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_step_gets_its_submitters_world_and_default_signals() {
    let world = World::new();
    let script = r#"echo $FOO $(umask) ${GIT_DIR-none} ${CLAUDECODE-none} $CLAUDE_CODE_OAUTH_TOKEN $COHORT_STEP $COHORT_ATTEMPT
        test -d "$COHORT_SCRATCH" -a -d "$COHORT_CHAIN_DIR" -a -d "$COHORT_HOME/runs/$COHORT_RUN_ID" && grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -f2 | cut -c10-"#;
    world.write("step.sh", script);
    let output = world.sh("trap '' HUP INT; umask 027; FOO=1 GIT_DIR=x CLAUDECODE=1 CLAUDE_CODE_OAUTH_TOKEN=kept cohort run -q -w -- bash step.sh");
    assert_eq!(output.ok(), "1 0027 none none kept 1 1\n0000000\n0000000");
}

#[test]
fn state_is_private_and_forgets_the_environment() {
    let world = World::new();
    let id = world.sh("umask 022; KEY=canary cohort run -- gate a").ok();
    world.until_running(&id, 0);
    assert_eq!(world.sh("grep -rl -D skip canary $COHORT_HOME").ok(), world.run_file(&id, "env").to_str().unwrap());
    assert!(!world.processes().iter().any(|(_, arguments)| arguments.contains("canary")));
    world.open("a");
    world.wait(&id, 0);
    assert_eq!(
        world
            .sh("grep -rl -D skip canary $COHORT_HOME; find $COHORT_HOME -perm /077 ! -name cohort 2>/dev/null")
            .stdout,
        ""
    );
}

#[test]
fn what_cannot_start_is_named() {
    let world = World::new();
    world.program("orphan", "#!/no/such/interpreter\n");
    world.program("via-env", "#!/usr/bin/env no-such-node\n");
    world.program("windows", "#!/bin/sh\r\n");
    world.cohort("run -- orphan").refused(&["/no/such/interpreter", "hint:"]);
    world.cohort("run -- via-env").refused(&["no-such-node"]);
    world.cohort("run -- windows").refused(&["Windows line endings"]);
    world.cohort("run -- no-such-program").refused(&["no-such-program", "PATH"]);
    world.cohort("run --cwd nowhere -- true").refused(&["nowhere"]);
    world.cohort("run scout task").refused(&["no agent runtime is installed"]);
    world.cohort("run scout --runtime codex task").refused(&["`codex` was not found"]);
    world.cohort("run ls").refused(&["cohort run -- ls"]);
    world.sh("PATH=$WORLD/bin cohort run --backend slurm -- /bin/true").refused(&["Slurm is not installed"]);
    world.sh("touch file; COHORT_HOME=file/state cohort run -- true").refused(&["state directory", "COHORT_HOME"]);

    let result = world.wait(&world.chain("[{run: [orphan]}]", ""), 1);
    assert_eq!(result["reason"], "spawn");
    assert_has(result["error"].as_str().unwrap(), &["/no/such/interpreter"]);
}

#[test]
fn attaching_gives_progress_on_stderr_and_the_output_on_stdout() {
    let world = World::new();
    let output = world.cohort("run --wait -- sh -c 'echo out; echo why >&2; exit 7'").code(1);
    assert_eq!(output.stdout, "out\n");
    assert_has(output.stderr, &["run ", "step 1", "exited with code 7", "│ why", "cohort resume"]);
    assert_eq!(world.cohort("run --wait --quiet -- true").code(0).stderr, "");

    let id = world.cohort("run --detach-after 50ms -- gate a").code(124).stdout;
    world.cohort(&format!("result {id}")).code(124);
    world.cohort(&format!("wait {id} --timeout 10ms")).code(124);
    world.open("a");
    assert_eq!(world.wait(id.trim(), 0)["success"], true);
}

#[test]
fn an_interrupt_detaches_and_leaves_the_run_going() {
    let world = World::new();
    let child = world
        .command(BINARY)
        .args(["run", "--wait", "--", "gate", "a"])
        .stderr(fs::File::create(world.path("said")).unwrap())
        .spawn();
    let mut child = child.unwrap();
    until("it is attached", || fs::read_to_string(world.path("said")).unwrap().contains("step 1"));
    send(child.id() as i32, nix::sys::signal::SIGINT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_has(fs::read_to_string(world.path("said")).unwrap(), &["cohort cancel"]);
    world.open("a");
    world.wait("last", 0);
}

#[test]
fn a_dry_run_draws_the_plan_and_writes_nothing() {
    let world = World::new();
    let drawn =
        world.try_chain("[{run: mark ran, retries: 2}, {parallel: [{run: a}, {run: b, count: 3}]}]", "--dry-run").ok();
    assert_has(drawn, &["1 run mark ran", "retries 2", "2.2-4 run b"]);
    assert!(!world.path("state").exists() && world.marks().is_empty());
}

#[test]
fn runs_are_found_by_prefix_and_as_last() {
    let world = World::new();
    let ids: Vec<String> = (0..24).map(|number| world.run(&format!("--label n{number} -- true"))).collect();
    world.cohort("wait").code(0);
    assert_eq!(world.cohort(&format!("status {} --json", &ids[3][..6])).json()["label"], "n3");
    // There are 23 first letters.
    let (first, second) =
        ids.iter().flat_map(|a| ids.iter().map(move |b| (a, b))).find(|(a, b)| a != b && a[..1] == b[..1]).unwrap();
    world.cohort(&format!("status {}", &first[..1])).refused(&["ambiguous", first, second]);
    world.cohort("status ../runs").refused(&["no run"]);

    world.sh("mkdir other && cd other && cohort run -w -- true").ok();
    assert_eq!(world.cohort("status last --json").json()["runId"], ids[23]);
    assert_eq!(each(&world.cohort("list -n 3 --json").json(), "label"), json!([null, "n23", "n22"]));
    fs::remove_file(world.path("state/history")).unwrap();
    assert_eq!(world.cohort("jobs --json").json().as_array().unwrap().len(), 20);
    assert_eq!(world.cohort("status last --json").json()["runId"], ids[23]);
    assert_eq!(world.cohort("list --all --state complete --json").json().as_array().unwrap().len(), 25);
}

#[test]
fn the_readmes_chain_sizes_up_a_source_tree() {
    let world = World::new();
    world.write("src/long file.rs", "1\n2\n3\n");
    world.write("b.py", "1\n");
    world.write("target/ignored.rs", "1\n");
    let report = world.run(&format!("--wait {}", fixture("chains/survey.chain.yaml")));
    assert_eq!(report, "2 files, 4 lines\nThe longest:\n./src/long file.rs:3\n./b.py:1");
}

#[test]
fn a_task_that_starts_with_a_dash_goes_after_two() {
    let world = World::new();
    world.settings("[runtimes.echo]\ncommand = ['cat']");
    assert_eq!(world.run("--wait echo -- '- first'"), "- first");
    world.cohort("run echo task -- ls").refused(&["not both"]);
}

#[test]
fn what_would_have_no_effect_is_pointed_out() {
    let world = World::new();
    world.repository(&[("file", "")]);
    let warnings = |steps, flags| world.try_chain(steps, &format!("--dry-run {flags}")).code(0).stderr;
    assert_has(warnings("[{run: a}]", "--model m"), &["no agent step"]);
    assert_has(warnings("[{run: a}]", "--worktree-setup make"), &["no step has a worktree"]);
    assert_has(warnings("{worktreeSetup: make, chain: [{run: a}]}", ""), &["no step has a worktree"]);
    assert_has(warnings("[{parallel: [{run: a}], slurm: {time: '10'}}]", ""), &["`slurm` keys"]);
    assert_eq!(warnings("[{run: a}]", "--worktree-setup make --worktree"), "");
    assert_eq!(warnings("[{run: a, slurm: {time: '10'}}]", "--backend local"), "");
}

#[test]
fn a_prefix_is_looked_up_in_the_whole_of_a_long_index() {
    let world = World::new();
    let id = world.run("-- true");
    world.wait(&id, 0);
    world.until_quiet();
    // An unindexed twin would make the prefix ambiguous, were the runs themselves searched.
    fs::create_dir(world.path(&format!("state/runs/{}twin", &id[..4]))).unwrap();
    for padding in (65_520..65_545).chain([1 << 20]) {
        fs::write(world.path("state/history"), format!("{}\n{id} 00000000", "\n".repeat(padding))).unwrap();
        assert_eq!(world.cohort(&format!("status {} --json", &id[..4])).json()["runId"], id);
    }
}
