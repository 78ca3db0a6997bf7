//! What a continuation's agent is told, with a stand-in for a live pi.

use std::fs;

use crate::support::*;
use crate::talk::live;

#[test]
fn the_tenth_continuation_says_once_that_the_project_has_moved() {
    let world = live();
    world.repository(&[("a", "a")]);
    let mut id = world.run("--worktree live 'DO echo 0 >> f'");
    world.wait(&id, 0);
    for turn in 1..=10 {
        id = world.cohort(&format!("continue {id} 'DO echo {turn} >> f; wc -l < f'")).ok();
        assert_eq!(world.wait(&id, 0)["output"], (turn + 1).to_string());
    }
    let plan = fs::read_to_string(world.run_file(&id, "plan.json")).unwrap();
    assert_eq!(plan.matches("The project has moved").count(), 1);
}

#[test]
fn without_its_conversation_the_agent_starts_a_new_one_and_is_told_its_earlier_task() {
    let world = live();
    world.repository(&[("a", "a")]);
    let old = world.run("--worktree live 'DO echo first >> f'");
    world.wait(&old, 0);
    world.sh(&format!("find $COHORT_HOME/runs/{old}/steps -name '0_*.jsonl' -delete")).ok();

    let next = world.cohort(&format!("continue {old} 'DO echo second >> f; echo $(cat f)'")).code(0);
    assert_has(&next.stderr, &["has been deleted", "starts a new one"]);
    let id = next.stdout.trim();
    assert_eq!(world.wait(id, 0)["output"], "first second");
    let heard = world.sh(&format!("find $COHORT_HOME/runs/{id}/steps -name 'stdout*' | xargs cat")).ok();
    assert_has(heard, &["> DO echo first >> f", "hold your work so far"]);
    world.cohort(&format!("apply {id}")).ok();
    assert_eq!(world.read("f"), "first\nsecond\n");
}
