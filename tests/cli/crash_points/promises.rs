//! What must hold after every scenario, by the records that the steps themselves kept.

use std::fs;

use serde_json::Value;

use super::recovery::until_settled;
use crate::support::*;

/// Records that a step ran, and whether another attempt of it was running too.
pub const WORK: &str = "#!/bin/sh\nname=$COHORT_RUN_ID/$COHORT_STEP\nexec 9> $WORLD/lock-$COHORT_RUN_ID-$COHORT_STEP\nflock -n 9 || mark overlap\nmark ran $name\nexec \"$@\"\n";

pub fn check_promises(world: &World) {
    until_settled(world);
    assert_eq!(world.sh("cd $COHORT_HOME; find active drafts queue/held queue/waiting -mindepth 1; find runs -name env -o -name '*.env'").ok(), "");
    let marks = world.marks();
    assert!(!marks.contains(&"overlap".to_owned()));
    let mut unexplained = marks.iter().filter(|mark| mark.starts_with("ran ")).count();
    for run in world.cohort("list --json").json().as_array().unwrap() {
        let id = run["runId"].as_str().unwrap();
        let result: Value = serde_json::from_slice(&fs::read(world.run_file(id, "result.json")).unwrap()).unwrap();
        assert_eq!((&result["state"], each(&result, "status")), (&run["state"], each(&world.status(id), "status")));
        for step in
            run["steps"].as_array().unwrap().iter().filter(|step| step["until"].is_null() && step["approve"].is_null())
        {
            let ran =
                marks.iter().filter(|mark| **mark == format!("ran {id}/{}", step["id"].as_str().unwrap())).count();
            let history = step["history"].as_array().cloned().unwrap_or_default();
            let unfinished = history
                .iter()
                .filter(|attempt| attempt["reason"] == "lost" || attempt["status"] == "cancelled")
                .count();
            let is_own = step["status"] == "complete"
                && step["finally"].is_null()
                && !step["run"].as_str().is_some_and(|run| run.starts_with("land ") || run.starts_with("follow "))
                && step["run"] != "exec true"
                && step["reusedFrom"].is_null()
                && !["live", "peer", "critic"].iter().any(|it| step["runtime"] == *it);
            assert!(ran <= 1 + unfinished && (ran > 0 || !is_own), "it ran {ran} times: {step}");
            unexplained -= ran;
        }
    }
    assert_eq!(unexplained, 0, "a step ran that no run knows of");
}
