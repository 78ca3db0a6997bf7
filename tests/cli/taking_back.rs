//! Work that takes something back. A commit from before that thing looks as if it had the work already.

use serde_json::Value;

use crate::branches::{finished, repository};
use crate::landing::land;
use crate::support::*;
use crate::talk::add_live_agent;

/// The state of the run's work once `gc` has had its chance.
fn state_after_gc(world: &World, id: &str) -> Value {
    world.cohort("gc --older-than 0").ok();
    world.cohort(&format!("status {id} --json")).json()["work"]["state"].take()
}

/// Lands the work of an agent, and returns its run.
fn landed(world: &World, script: &str) -> String {
    add_live_agent(world, "");
    let id = world.run(&format!("live --worktree --verify true 'DO {script}'"));
    land(world, &id, 0);
    id
}

fn go_on(world: &World, id: &str, script: &str) -> String {
    let next = world.cohort(&format!("continue {id} 'DO {script}'")).ok();
    world.wait(&next, 0);
    next
}

#[test]
fn a_continuation_that_takes_back_some_or_all_of_what_has_landed_is_ready_and_lands() {
    for (script, left) in [("rm debug", "a b"), ("rm debug b", "a")] {
        let world = repository();
        let first = landed(&world, "touch b debug");
        let next = go_on(&world, &first, script);
        world.cohort(&format!("rm {first} {next}")).code(1);
        assert_eq!(state_after_gc(&world, &next), "ready");
        land(&world, "--ready", 0);
        assert_eq!(world.sh("echo *").ok(), left);
    }
}

#[test]
fn a_continuation_does_not_bring_back_what_the_user_has_reverted() {
    let world = repository();
    let first = landed(&world, "touch b");
    world.sh("git revert --no-edit HEAD").ok();
    go_on(&world, &first, "touch c");
    land(&world, &first, 0);
    assert_eq!(world.sh("echo *").ok(), "a c");
}

#[test]
fn work_is_not_applied_because_some_other_commit_happens_to_be_like_it() {
    let world = repository();
    world.sh("git branch old; touch fix; git add fix; git commit -qm Fix").ok();
    let below = finished(&world, "touch b debug", "Below");
    let stacked = finished(&world, "rm debug", &format!("--base {below}"));
    let backport = finished(&world, "touch fix", "--base old");
    let revert = finished(&world, "rm fix", "");
    world.sh("touch junk").ok();
    let tidying = finished(&world, "rm junk", "");
    world.sh("git switch -q old").ok();
    for id in [&stacked, &backport, &revert, &tidying] {
        assert_eq!(state_after_gc(&world, id), "ready");
    }
    world.sh("git switch -q main; git rm -q fix; git commit -qm 'By hand'").ok();
    assert_eq!(world.cohort(&format!("status {revert} --json")).json()["work"]["state"], "applied");
}
