//! Conversations that are forked and continued, and what they cost.

use std::path::Path;

use serde_json::{Value, json};

use crate::lab::{Lab, REPLY_TOKENS, model};
use crate::support::{assert_has, each};

for_each_cli!(
    a_step_forks_the_previous_conversation,
    verify_goes_back_into_the_same_conversation,
    a_fallback_carries_on_without_repeating_the_prompt,
    a_conversation_that_is_gone_fails_and_then_starts_over,
    a_token_budget_pauses_and_can_be_raised,
    a_cost_budget_pauses_between_steps,
    a_stopped_fork_is_charged_only_for_its_own_replies,
);

const CODEX_PRICE: &str = "[runtimes.codex]\nprice = { input = 3, output = 15 }";

fn totals(list: &Value) -> Value {
    each(&each(list, "tokens"), "total")
}

fn a_step_forks_the_previous_conversation(cli: &str) {
    let lab = Lab::new();
    lab.world.settings(CODEX_PRICE);
    lab.world.write("elsewhere/file", "");
    lab.agent("pirate", "", "Speak like a pirate.");
    lab.agent("judge", "", "Speak like a judge.");
    let steps = json!([
        {"agent": "pirate", "task": "first"},
        {"agent": "judge", "task": "second", "context": "fork"},
        {"agent": "judge", "task": "BASH:pwd", "context": "fork", "cwd": "elsewhere"},
    ]);
    let id = lab.chain(steps, &format!("--runtime {cli}"));
    let status = lab.wait(&id, 0);

    let second = &lab.requests()[1];
    if cli == "codex" {
        assert_eq!(second.prompts(), ["first", "Speak like a judge.\n\nsecond"]);
    } else {
        assert_eq!(second.prompts(), ["first", "second"]);
        assert_eq!((second.count("like a judge"), second.count("like a pirate")), (1, 0));
    }
    assert_eq!(lab.last_request().prompts().len(), 3);
    assert_eq!(Path::new(lab.result(&id).trim()), lab.world.path("project/elsewhere"));

    let [ids, files] = ["sessionId", "sessionFile"].map(|field| each(&status, field));
    assert!(ids[0] != ids[1] && ids[1] != ids[2], "{ids}");
    let original = std::fs::read_to_string(files[0].as_str().unwrap()).unwrap();
    assert!(original.contains("first") && !original.contains("BASH:pwd"));

    assert_eq!(totals(&status), json!([REPLY_TOKENS, REPLY_TOKENS, 2 * REPLY_TOKENS]));
    assert_eq!(status["totalTokens"]["total"], lab.tokens_served());
    let one = status["steps"][0]["cost"].as_f64().unwrap();
    assert!(one > 0.0);
    assert_eq!(each(&status, "cost"), json!([one, one, 2.0 * one]));
}

fn verify_goes_back_into_the_same_conversation(cli: &str) {
    let lab = Lab::new();
    lab.world.write("sub/file", "");
    lab.agent("pirate", "", "Speak like a pirate.");
    // What the check prints is the model's next prompt, and so a directive.
    let verify = "test -e fixed || { printf '%s:touch fixed\\n' BASH; exit 1; }";
    let step = json!({"agent": "pirate", "task": "the-task", "cwd": "sub", "verify": verify, "retries": 1});
    let status = lab.wait(&lab.chain(json!([step]), &format!("--runtime {cli}")), 0);

    assert!(lab.world.path("project/sub/fixed").exists());
    let request = lab.last_request();
    let [task, feedback] = request.prompts()[..] else { panic!("{:?}", request.prompts()) };
    assert_eq!(task, "the-task");
    assert_has(feedback, &["failed", "BASH:touch fixed"]);
    assert_eq!(request.count("like a pirate"), 1);

    let history = &status["steps"][0]["history"];
    assert_eq!(totals(history), json!([REPLY_TOKENS, 2 * REPLY_TOKENS]));
    assert_eq!(status["totalTokens"]["total"], lab.tokens_served());
    let costs = each(history, "cost");
    assert_eq!(costs[1].as_f64(), costs[0].as_f64().map(|one| 2.0 * one));
    assert_eq!(status["totalCost"].is_null(), cli == "codex");
}

fn a_fallback_carries_on_without_repeating_the_prompt(cli: &str) {
    let lab = Lab::new();
    let task = "the-task\nBASH:mark once; gate tool";
    let step = json!({"agent": cli, "task": task, "fallbackModels": [model(cli, "scripted-b")]});
    let id = lab.chain(json!([step]), "--permissions full");
    lab.world.until_reached("tool");
    lab.cohort(&format!("cancel {id}")).ok();
    lab.cohort(&format!("resume {id} --model {}", model(cli, "fail-429"))).ok();
    let status = lab.wait(&id, 0);

    assert_eq!(lab.world.marks(), ["once"]);
    let request = lab.last_request();
    assert_eq!((request.model(), request.count("the-task")), ("scripted-b", 1));
    assert_eq!(each(&status["steps"][0]["history"], "errorClass"), json!([null, "rate_limit", null]));
    assert_eq!(totals(&status["steps"][0]["history"]), json!([REPLY_TOKENS, 0, REPLY_TOKENS]));
    let costs = each(&status["steps"][0]["history"], "cost");
    assert_eq!(costs[0], costs[2], "the attempt that was stopped cost as much as the last");
}

fn a_conversation_that_is_gone_fails_and_then_starts_over(cli: &str) {
    let lab = Lab::new();
    let id = lab.chain(json!([{"agent": cli, "task": "the-task", "verify": "test -e fixed"}]), "");
    std::fs::remove_file(lab.wait(&id, 1)["steps"][0]["sessionFile"].as_str().unwrap()).unwrap();
    lab.world.write("fixed", "");

    lab.cohort(&format!("resume {id}")).ok();
    assert_eq!(lab.wait(&id, 1)["reason"], "exit");
    assert_eq!(lab.requests().len(), 1);
    lab.cohort(&format!("resume {id}")).ok();
    lab.wait(&id, 0);
    assert_eq!(lab.last_request().count("the-task"), 1);
}

fn a_token_budget_pauses_and_can_be_raised(cli: &str) {
    let lab = Lab::new();
    let steps = json!([{"agent": cli, "task": "the-task\nBASH:mark once\nBASH:gate never"}, {"run": "mark after"}]);
    let id = lab.chain(steps, "--permissions full --max-tokens 150");
    let paused = lab.wait(&id, 3);
    assert_eq!(json!([paused["reason"], paused["totalTokens"]["total"]]), json!(["budget", 2 * REPLY_TOKENS]));
    assert_eq!(lab.world.marks(), ["once"]);

    lab.cohort(&format!("resume {id} --max-tokens 1000")).ok();
    let status = lab.wait(&id, 0);
    assert_eq!(lab.world.marks(), ["once", "after"]);
    assert_eq!(status["steps"][0]["sessionId"], paused["steps"][0]["sessionId"]);
    assert_eq!(lab.last_request().count("the-task"), 1);
    assert_eq!(status["totalTokens"]["total"], lab.tokens_served());
}

fn a_cost_budget_pauses_between_steps(cli: &str) {
    let lab = Lab::new();
    if cli == "codex" {
        lab.cohort("run codex --max-cost 1 hello").refused(&["price"]);
        lab.world.settings(CODEX_PRICE);
    }
    let id = lab.chain(json!([{"agent": cli, "task": "SAY:paid for"}, {"run": "cat"}]), "--max-cost 0.0001");
    let paused = lab.wait(&id, 3);
    assert_eq!(json!([paused["reason"], each(&paused, "status")]), json!(["budget", ["complete", "pending"]]));

    lab.cohort(&format!("resume {id} --max-cost 1")).ok();
    assert_eq!(lab.wait(&id, 0)["totalCost"], paused["totalCost"]);
    assert_eq!((lab.result(&id).as_str(), lab.requests().len()), ("paid for", 1));
}

/// The fork's totals start from its parent's, which cohort never saw being spent.
fn a_stopped_fork_is_charged_only_for_its_own_replies(cli: &str) {
    let lab = Lab::new();
    lab.converse(cli, "", "first");
    let again = if cli == "codex" { "resume --last -" } else { "--continue" };
    lab.world.write("job", "BASH:sleep 600");
    lab.converse(cli, again, r#"BASH:cohort fork "$(cat job)" > id"#);
    let id = lab.world.read("id").trim().to_owned();
    lab.world.until_status(&id, |status| status["steps"][0]["currentTool"].is_string());
    lab.cohort(&format!("cancel {id}")).ok();
    assert_eq!(lab.wait(&id, 4)["totalTokens"]["input"], 100);
}
