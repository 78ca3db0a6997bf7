//! An agent that asks a person.

use serde_json::json;

use crate::lab::*;
use crate::support::*;

for_each_cli!(
    the_answer_is_the_tools_output,
    a_question_outlives_its_tool_call,
    only_an_agent_that_may_ask_is_told_how
);

fn the_answer_is_the_tools_output(cli: &str) {
    let lab = Lab::new();
    let id = lab.run(&format!("{cli} --permissions full 'BASH:cohort ask Which?'"));
    lab.world
        .until_status(&id, |status| status["question"] == "Which?" && status["steps"][0]["currentTool"].is_string());
    lab.cohort(&format!("answer {id} the-blue-one")).ok();
    let status = lab.wait(&id, 0);
    assert_eq!((lab.result(&id).trim(), &status["steps"][0]["messages"]), ("the-blue-one", &json!(null)));
}

fn a_question_outlives_its_tool_call(cli: &str) {
    let lab = Lab::new();
    let call = match cli {
        "pi" => r#"bash {"command": "cohort ask Which?", "timeout": 2}"#,
        "claude" => r#"Bash {"command": "cohort ask Which?", "timeout": 2000}"#,
        _ => r#"exec_command {"cmd": "cohort ask Which?", "login": false, "yield_time_ms": 2000}"#,
    };
    let id = lab.chain(json!([{"agent": cli, "task": format!("TOOL:{call}\nSAY:gave up")}]), "--permissions full");
    lab.world.until_status(&id, |status| status["state"] == "paused" || status["steps"][0]["lastOutput"] == "gave up");
    assert_eq!(lab.world.status(&id)["question"], "Which?");
    lab.cohort(&format!("answer {id} SAY:heard")).ok();
    until("it ends", || lab.cohort(&format!("wait {id}")).code != 3);
    assert_eq!(each(&lab.wait(&id, 0)["steps"][0]["messages"], "state"), json!(["delivered"]));
    assert_eq!(lab.last_request().count("SAY:heard"), 1);
}

fn only_an_agent_that_may_ask_is_told_how(cli: &str) {
    let lab = Lab::new();
    lab.wait(
        &lab.chain(
            json!([{"agent": cli, "task": "a"}, {"agent": cli, "task": "b", "mayAsk": true}]),
            "--permissions full",
        ),
        0,
    );
    assert_eq!(lab.requests().iter().map(|request| request.count("$COHORT_BIN")).collect::<Vec<_>>(), [0, 1]);
}
