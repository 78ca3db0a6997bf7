//! The ports of each worktree, and the project's `env`.

use std::collections::BTreeSet;

use serde_json::json;

use crate::branches::repository;
use crate::landing::land;
use crate::sandbox::OPEN;
use crate::support::*;
use crate::talk::add_live_agent;

const PROJECT: &str = "env = { URL = 'db:{port}/test', MODE = 'project' }";

fn taken(world: &World) -> String {
    world.sh("ls $COHORT_HOME/ports").ok()
}

#[test]
fn each_tree_has_ten_ports_for_all_of_its_jobs_until_it_goes() {
    let world = repository();
    let say = "mark $(basename $PWD) $COHORT_PORT";
    let member = json!({"run": format!("{say}; gate $COHORT_STEP"), "verify": say});
    let steps = json!([{"parallel": [member, member, member], "worktree": true}]);
    let id = world.chain(&steps.to_string(), &format!("--worktree-setup '{say}'"));
    let gates = ["1.1", "1.2", "1.3"];
    gates.iter().for_each(|gate| world.until_reached(gate));
    gates.iter().for_each(|gate| world.open(gate));
    world.wait(&id, 0);

    let marks = world.marks();
    let distinct: BTreeSet<&String> = marks.iter().collect();
    assert_eq!((marks.len(), distinct.len()), (9, 3), "{marks:?}");
    let ports: BTreeSet<u16> = distinct.iter().map(|mark| mark.split_once(' ').unwrap().1.parse().unwrap()).collect();
    assert!(ports.len() == 3 && ports.iter().all(|port| port % 10 == 0 && *port > 10_000), "{ports:?}");
    assert_eq!(taken(&world), "");
    assert_eq!(world.run("-w -- sh -c 'echo ${COHORT_PORT-none}'"), "none");
}

#[test]
fn a_paused_run_keeps_its_ports_and_a_cancel_frees_them() {
    let world = repository();
    let say = "{run: mark $COHORT_PORT}";
    let id = world.chain(&format!("[{say}, {{approve: go}}, {say}, {{approve: again}}]"), "--worktree");
    world.wait(&id, 3);
    world.cohort("gc --older-than 0").ok();
    world.cohort(&format!("approve {id}")).ok();
    world.wait(&id, 3);
    assert_eq!(world.marks(), [taken(&world), taken(&world)]);
    world.cohort(&format!("cancel {id}")).ok();
    assert_eq!(taken(&world), "");
}

#[test]
fn the_projects_env_reaches_every_job_and_a_steps_own_wins() {
    let world = repository();
    world.project(PROJECT);
    let fits = r#"test "$URL $MODE" = "db:$COHORT_PORT/test project""#;
    let steps = json!([{"run": fits, "verify": fits}, {"run": "echo $MODE", "env": {"MODE": "own"}}]);
    assert_eq!(world.chain(&steps.to_string(), &format!("-w --worktree --worktree-setup '{fits}'")), "own");
    assert_eq!(world.run("-w -- sh -c 'echo ${URL-none} $MODE'"), "none project");

    let fan_out = "[{run: 'echo [7]', as: list}, {expand: {from: {output: list}, item: port}, parallel: {run: mark $P, env: {P: '{port}'}}}]";
    world.chain(fan_out, "-w --worktree");
    assert_eq!(world.marks(), ["7"]);
}

#[test]
fn a_rerun_reuses_no_step_that_had_another_env() {
    let world = repository();
    world.project(PROJECT);
    let id = world.chain("[{run: mark $MODE}, {run: 'false'}]", "");
    world.wait(&id, 1);
    world.wait(&world.cohort("rerun last").ok(), 1);
    world.project("env = { MODE = 'changed' }");
    world.wait(&world.cohort("rerun last").ok(), 1);
    assert_eq!(world.marks(), ["project", "changed"]);
}

#[test]
fn a_check_gets_the_ports_of_the_tree_that_it_runs_in_again() {
    let world = repository();
    add_live_agent(&world, "");
    world.project(PROJECT);
    let fits = r#"mark checked; test "$URL $OWN" = "db:$COHORT_PORT/test go:$COHORT_PORT"; test $COHORT_PORT = $(cat ../port-$(basename $PWD))"#;
    let env = json!({"OWN": "{task}:{port}"});
    let steps = json!([
        {"agent": "live", "task": "DO touch b", "env": env, "verify": fits},
        {"run": "true", "env": env, "verify": format!("{fits} # another")},
    ]);
    let first = world
        .chain(&steps.to_string(), "go --worktree --worktree-setup 'echo $COHORT_PORT > ../port-$(basename $PWD)'");
    world.wait(&first, 0);
    world.wait(&world.cohort(&format!("continue {first} 'DO touch c'")).ok(), 0);
    world.sh("touch late; git add late; git commit -qm late").ok();
    land(&world, &first, 0);
    assert_eq!(world.marks().len(), 6);
    assert_eq!(taken(&world), "");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_confined_check_has_its_ports_and_its_meaning() {
    let world = repository();
    world.project(PROJECT);
    let id = world.run(&format!("--worktree {OPEN} --verify 'mark $URL $COHORT_PORT; false | cat' -- true"));
    assert_eq!(world.wait(&id, 1)["reason"], "verify");
    let mark = world.marks().concat();
    let (url, port) = mark.split_once(' ').unwrap();
    assert_eq!(url, format!("db:{port}/test"));
}
