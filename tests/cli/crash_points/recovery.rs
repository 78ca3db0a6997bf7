//! What a person does whose commands and runs may be killed: repeats, waits and resumes.

use serde_json::Value;

use crate::support::*;

pub const KILLED: i32 = 137;

/// Runs a command again if it is the one that gets killed.
pub fn persist(world: &World, arguments: &str) -> Output {
    let first = world.cohort(arguments);
    if first.code == KILLED { world.cohort(arguments) } else { first }
}

pub fn submit(world: &World, key: &str, steps: &str, flags: &str) -> String {
    world.write(&format!("../{key}.chain.yaml"), steps);
    persist(world, &format!("run ../{key}.chain.yaml --key {key} {flags}")).ok()
}

/// Waits for a run to come to rest other than by losing an attempt.
pub fn settle(world: &World, id: &str) -> Value {
    loop {
        let result = persist(world, &format!("wait {id} --json --timeout 100s")).json();
        if result["reason"] != "lost" {
            return result;
        }
        persist(world, &format!("resume {id}"));
    }
}

pub fn settle_all(world: &World) {
    let runs = persist(world, "list --json").json();
    runs.as_array().unwrap().iter().for_each(|run| _ = settle(world, run["runId"].as_str().unwrap()));
}

/// Waits as a person would: looking now and then, and resuming what was lost.
pub fn until_with_repairs(world: &World, id: &str, condition: impl Fn(&Value) -> bool) {
    until("the run gets there", || {
        let status = persist(world, &format!("status {id} --json")).json();
        if status["reason"] == "lost" {
            persist(world, &format!("resume {id}"));
        }
        condition(&status)
    });
}

/// Says something until it is on disk, as a person would whose command was killed.
pub fn say(world: &World, id: &str, command: &str, is_said: impl Fn(&Value) -> bool) {
    until("it is said", || {
        world.cohort(command).code == 0 || {
            until_with_repairs(world, id, |_| requests_are_read(world, id));
            is_said(&world.status(id))
        }
    });
}

fn requests_are_read(world: &World, id: &str) -> bool {
    !world.run_file(id, &format!("request-{}", world.status(id)["requests"].as_u64().unwrap() + 1)).exists()
}

/// Repairs as cron would, until nothing is running and nothing is due.
pub fn until_settled(world: &World) {
    until("repair has nothing to do", || {
        world.until_quiet();
        let pass = world.cohort("reconcile");
        // A pass says nothing of a run that has a supervisor, which may have been started as the last one left.
        pass.code == 0 && pass.stdout.is_empty() && world.processes().is_empty()
    });
}
