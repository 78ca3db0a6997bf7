use serde_json::json;

use crate::support::*;

#[test]
fn a_pause_lets_running_steps_finish_and_a_resume_repeats_none() {
    let world = World::new();
    let steps = "[{parallel: [{run: 'mark one; gate a; echo kept', verify: mark checked, as: one}, {run: mark two}], concurrency: 1}, {run: 'cat; echo $FOO', task: '{outputs.one}'}]";
    let id = world.chain(steps, "");
    world.until_reached("a");
    world.cohort(&format!("pause {id}")).ok();
    world.open("a");
    let paused = world.wait(&id, 3);
    assert_eq!(
        (&paused["reason"], each(&paused, "status")),
        (&json!("requested"), json!(["complete", "pending", "pending"]))
    );
    world.until_quiet();
    assert!(!world.run_file(&id, "result.json").exists());

    world.sh(&format!("FOO=resumer cohort resume {id}")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "kept\n\n");
    assert_eq!(world.marks(), ["one", "checked", "two"]);
}

#[test]
fn a_resume_after_a_failure_takes_the_callers_environment_and_resets_retries() {
    let world = World::new();
    let id = world
        .chain("[{run: 'mark one; echo kept'}, {run: 'test $COHORT_ATTEMPT = 4 && cat && echo $FOO', retries: 1}]", "");
    world.wait(&id, 1);
    world.sh(&format!("FOO=resumer cohort resume {id}")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "kept\nresumer\n");
    assert_eq!(world.marks(), ["one"]);
    assert!(world.run_file(&id, "result.1.json").exists());
    assert_eq!(world.sh("grep -rl -D skip FOO=resumer $COHORT_HOME").stdout, "");
    world.cohort(&format!("resume {id}")).refused(&["nothing to resume"]);
    world.cohort(&format!("pause {id}")).refused(&["already complete"]);
    assert_eq!(world.cohort(&format!("cancel {id} --json")).json()["state"], "complete");
}

#[test]
fn a_resume_voids_a_cancel() {
    let world = World::new();
    let id = world.run("-- gate a");
    world.until_reached("a");
    assert_eq!(world.cohort(&format!("cancel {id} --json")).json()["state"], "cancelled");
    world.open("a");
    world.cohort(&format!("resume {id}")).ok();
    assert_eq!(each(&world.wait(&id, 0), "attempts"), json!([2]));
}

#[test]
fn a_wait_for_several_gives_the_worst_or_the_first() {
    let world = World::new();
    let [good, bad, slow] = ["true", "false", "gate a"].map(|command| world.run(&format!("-- {command}")));
    world.cohort(&format!("wait {good} {bad}")).code(1);
    world.cohort(&format!("wait {good} {slow} --timeout 20ms")).code(124);
    assert_eq!(each(&world.cohort(&format!("wait {slow} {good} --any --json")).code(0).json(), "id"), json!([good]));
    assert_eq!(each(&world.cohort("status --json").json(), "runId"), json!([slow]));
    world.cohort(&format!("cancel {slow}")).ok();
    world.cohort(&format!("wait {good} {bad} {slow}")).code(4);
}
