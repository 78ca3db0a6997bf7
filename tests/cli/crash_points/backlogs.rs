//! Scenarios of tasks that are submitted together.

use std::collections::BTreeSet;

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

/// A batch under a total cap comes to rest twice.
pub fn two_digests(world: &World) {
    let flags = "--total-cost 1 --notify-batch 'mark digest $COHORT_STATE $COHORT_EVENT_ID'";
    let id = submit(world, "a", "[{approve: go}, {run: work true}]", flags);
    let events = |state: &str| {
        let marks = world.marks().into_iter();
        marks.filter(|mark| mark.starts_with(&format!("digest {state}"))).collect::<BTreeSet<_>>().len()
    };
    assert_eq!(settle(world, &id)["reason"], "approval");
    until_with_repairs(world, &id, |status| status["notice"]["state"] == "delivered");
    persist(world, &format!("approve {id}"));
    assert_eq!(settle(world, &id)["state"], "complete");
    until_with_repairs(world, &id, |status| events("complete") > 0 && status["notice"]["state"] == "delivered");
    assert_eq!((events("paused"), events("complete")), (1, 1));
}

/// Two tasks of an untracked checklist land on a new branch, the second after the first, and each landing is told of.
pub fn a_checklist(world: &World) {
    let checklist = "- [ ] T1 make\n- [ ] T2 copy (after T1)\n";
    world.repository(&[("a", "")]);
    world.write("TODO.md", checklist);
    world.program("task", "#!/bin/sh\nif grep -q copy; then test -e one && touch two; else touch one; fi\n");
    let notices = "--on-landed 'mark landed $COHORT_TASK_ID $COHORT_COMMIT' --notify-batch 'mark digest'";
    let submit = format!("run --each TODO.md --land --onto night --verify true --retries 1 {notices} -- work task");
    persist(world, &submit).ok();
    until_settled(world);

    let commits = world.sh("git log --reverse --format='%(trailers:key=Cohort-Task,separator=) %H' main..night").ok();
    let expected: Vec<String> = commits.lines().map(|it| it.replace("Cohort-Task: TODO.md#", "landed ")).collect();
    assert!(expected.len() == 2 && expected[0].starts_with("landed T1 "), "{commits}");
    let mut told = world.marks();
    told.retain(|mark| mark.starts_with("landed "));
    told.sort();
    told.dedup();
    assert_eq!(told, expected);
    assert!(world.marks().contains(&"digest".to_owned()));
    assert_eq!(world.sh("git ls-tree --name-only night | xargs; git status -s").ok(), "a one two\n?? TODO.md");
    assert_eq!(world.read("TODO.md"), checklist.replace("[ ]", "[x]"));
    assert_eq!(persist(world, &submit).ok(), "");
}

/// A batch under a total cap waits for a person, who ticks its second task by hand. Each standstill has a digest.
pub fn a_changed_checklist(world: &World) {
    world.repository(&[("TODO.md", "- [ ] T1 one\n- [ ] T2 two (after T1)\n")]);
    let flags = "--each TODO.md --worktree --retries 1 --total-cost 1 --notify-batch 'mark digest'";
    submit(world, "a", "[{approve: go}, {agent: pi, task: go, env: {AFTER: work touch one}}]", flags);
    let digests = || world.marks().iter().filter(|mark| *mark == "digest").count();
    until("the first digest is sent", || {
        until_settled(world);
        digests() > 0
    });
    // A submit that was killed may have made the runs without printing their ids.
    let runs = persist(world, "list --json").json();
    let of_task = |id: &str| runs.as_array().unwrap().iter().find(|run| run["backlogTask"]["id"] == id).unwrap();
    let [one, two] = ["T1", "T2"].map(|id| of_task(id)["runId"].as_str().unwrap());
    let before = digests();
    assert_eq!(of_task("T2")["reason"], "blocked", "{runs:#}");

    world.sh("sed -i '/T2/s/\\[ ]/[x]/' TODO.md").ok();
    persist(world, &format!("resume --batch {one} --total-cost 2"));
    persist(world, &format!("approve {one}"));
    until_settled(world);
    assert_eq!([&world.status(one)["state"], &world.status(two)["state"]], ["complete", "cancelled"]);
    assert_eq!(persist(world, &format!("status {two} --json")).json()["work"]["state"], "dismissed");
    assert!(digests() > before, "the second digest was lost");
}
