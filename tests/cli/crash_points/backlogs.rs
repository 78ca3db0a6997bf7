//! Scenarios of tasks that are submitted together.

use serde_json::Value;

use super::recovery::*;
use crate::support::*;

pub fn a_list(world: &World) {
    world.write("list", "a\nb\nc\n");
    let submit = "run --each list --key k -- work cat";
    if world.cohort(submit).code == KILLED {
        persist(world, "reconcile");
        assert!([0, 3].contains(&persist(world, "list --json").json().as_array().unwrap().len()));
    }
    let outputs: Vec<Value> =
        persist(world, submit).ok().lines().map(|id| settle(world, id)["output"].clone()).collect();
    assert_eq!(outputs, ["a", "b", "c"]);
}

/// A task is paused by its baseline and goes on regardless, and another's baseline passes.
pub fn a_baseline(world: &World) {
    world.repository(&[("a", "")]);
    world.write("../list", "a\n");
    world.project("verify = 'test -e good'");
    let submit =
        |key: &str| persist(world, &format!("run --each ../list --key {key} --worktree -- work touch good")).ok();
    let held = submit("a");
    assert_eq!(settle(world, &held)["reason"], "baseline");
    assert!(world.marks().is_empty());
    persist(world, &format!("resume --batch {held}"));
    assert_eq!(settle(world, &held)["state"], "complete");
    world.write("good", "");
    assert_eq!(settle(world, &submit("b"))["state"], "complete");
    until("the baselines are gone", || {
        persist(world, "reconcile");
        persist(world, "list --json").json().as_array().unwrap().len() == 2
    });
}
