//! Scenarios of live agents.

use serde_json::Value;

use super::recovery::*;
use crate::support::*;
use crate::talk::{FLOOD, add_live_agent, attach};

/// A live agent is steered, and asks. No message is in its conversation twice, or other than its state says.
pub fn a_dialogue(world: &World) {
    add_live_agent(world, "[limits]\nlogSize = '64KiB'");
    world.program("flood", FLOOD);
    world.open("full");
    let id = submit(world, "a", r#"[{agent: live, task: "DO work gate a; flood 900"}]"#, "");
    until_with_repairs(world, &id, |status| world.path("a.reached").exists() || status["state"] == "complete");
    let steer = format!("steer {id} 'DO mark steered; until cohort ask Which?; do :; done'");
    say(world, &id, &steer, |status| status["steps"][0]["messages"].is_array() || status["state"] == "complete");
    world.open("a");
    until_with_repairs(world, &id, |status| {
        if status["question"].is_string() {
            world.cohort(&format!("answer {id} 'DO echo this'"));
        }
        status["state"] == "complete"
    });
    let is_delivered = world.status(&id)["steps"][0]["messages"][0]["state"] == "delivered";
    assert_eq!(world.marks().iter().filter(|mark| *mark == "steered").count(), usize::from(is_delivered));
}

/// An ACP agent is cancelled in its turn, and resumed with a message.
pub fn a_peer(world: &World) {
    add_live_agent(world, "");
    let id = submit(world, "a", "[{agent: peer, task: HOLD}]", "");
    until_with_repairs(world, &id, |status| status["steps"][0]["currentTool"] == "bash");
    persist(world, &format!("cancel {id}"));
    assert_eq!(settle(world, &id)["state"], "cancelled");
    say(world, &id, &format!("resume {id} -m 'DO echo done'"), |status| status["steps"][0]["messages"].is_array());
    assert_eq!(settle(world, &id)["output"], "done");
}

/// A fork wakes its parent, a rejection goes back to that, and then a person takes it over.
pub fn more_turns(world: &World) {
    add_live_agent(world, "");
    world.repository(&[("file", "")]);
    let fork = "cohort fork --wake --key k job";
    let steps = format!(
        "[{{agent: live, as: w, task: 'DO touch made; until {fork}; do :; done'}}, {{approve: go, onReject: w}}]"
    );
    let id = submit(world, "a", &steps, "--worktree");
    let has_round = |status: &Value| status["steps"].as_array().unwrap().len() > 2;
    assert_eq!(settle(world, &id)["reason"], "approval");
    say(world, &id, &format!("reject {id} 'DO touch again'"), has_round);
    assert_eq!(settle(world, &id)["reason"], "approval");
    persist(world, &format!("approve {id}"));
    assert_eq!(settle(world, &id)["state"], "complete");
    assert!(world.status(&id)["steps"][0]["messages"][1].is_null(), "it was woken twice");
    attach(world, &id);
    settle_all(world);
    assert_has(persist(world, "diff last").ok(), &["b/made"]);
}
