//! Failures of the provider, fallback, and waiting for quota.

use serde_json::{Value, json};

use crate::lab::{Lab, REPLY_TOKENS, model};
use crate::support::{assert_has, each};

for_each_cli!(
    each_failure_has_its_class,
    an_answer_that_is_cut_off_fails,
    a_refused_connection_fails,
    fallback_does_not_wait_for_the_clis_own_retries,
    a_launch_error_has_no_fallback,
    resume_changes_the_model,
);

const FAILURES: [(&str, &str); 5] = [
    ("fail-429", "rate_limit"),
    ("fail-401", "authentication"),
    ("fail-404", "unavailable_model"),
    ("fail-500", "server_error"),
    ("overflow", "context_overflow"),
];

fn each_failure_has_its_class(cli: &str) {
    let lab = Lab::new();
    let failing = FAILURES
        .map(|(name, _)| json!({"agent": cli, "model": model(cli, name), "task": "hello", "continueOnError": true}));
    let id = lab.chain(failing.into_iter().chain([json!({"run": "cat"})]).collect(), "");
    let status = lab.wait(&id, 0);

    for (step, (_, class)) in status["steps"].as_array().unwrap().iter().zip(FAILURES) {
        assert_eq!(json!([step["status"], step["reason"], step["errorClass"]]), json!(["failed", "provider", class]));
    }
    assert_eq!(status["totalTokens"]["total"], 0);
    assert_eq!(lab.result(&id), "", "an error became the next step's input");
}

fn an_answer_that_is_cut_off_fails(cli: &str) {
    let lab = Lab::new();
    let id = lab.run(&format!("{cli} 'SAY:half an ans\nCUT'"));
    assert_eq!(lab.wait(&id, 1)["errorClass"], "cut_off");
    assert_eq!(lab.cohort(&format!("result {id}")).code(1).stdout, "");
    assert_eq!(lab.wait(&lab.run(&format!("{cli} 'SAY:half an ans\nTRUNCATE'")), 1)["errorClass"], "cut_off");
}

fn a_refused_connection_fails(cli: &str) {
    let lab = Lab::new();
    // Codex would by default try to connect for ever.
    lab.sh("sed -i '/unbounded_connection_retries/d' ~/.codex/config.toml").ok();
    let server = lab.world.processes().into_iter().find(|(_, arguments)| arguments.contains("model-server"));
    lab.world.kill_together(&[server.unwrap().0]);
    assert_eq!(lab.wait(&lab.run(&format!("{cli} hello")), 1)["errorClass"], "server_error");
}

fn fallback_does_not_wait_for_the_clis_own_retries(cli: &str) {
    let lab = Lab::with_own_retries();
    let models: Vec<String> =
        FAILURES.iter().map(|(name, _)| *name).chain(["scripted"]).map(|name| model(cli, name)).collect();
    let step = json!({"agent": cli, "model": models[0], "fallbackModels": models[1..], "task": "SAY:the-answer"});
    let id = lab.chain(json!([step]), "");
    let status = lab.wait(&id, 0);

    let history = &status["steps"][0]["history"];
    assert_eq!(each(history, "model"), json!(models));
    let classes: Value = FAILURES.iter().map(|(_, class)| json!(class)).chain([Value::Null]).collect();
    assert_eq!(each(history, "errorClass"), classes);
    assert_eq!(status["totalTokens"]["total"], REPLY_TOKENS);
    assert_eq!(lab.result(&id), "the-answer");

    let requests = lab.requests();
    requests.iter().for_each(|request| assert_eq!(request.prompts(), ["SAY:the-answer"]));
    // Left alone, pi asks 4 times, Claude Code 11, and Codex 30, of which the first 5 are silent.
    let most = if cli == "codex" { 15 } else { 3 };
    let asked = requests.iter().filter(|request| request.model() == "fail-500").count();
    assert!(asked <= most, "the failing model was asked {asked} times");
}

fn a_launch_error_has_no_fallback(cli: &str) {
    let lab = Lab::new();
    let step = json!({"agent": cli, "task": "hello", "args": ["--no-such-flag"], "fallbackModels": [model(cli, "scripted-b")]});
    let status = lab.wait(&lab.chain(json!([step]), ""), 1);
    assert_eq!(json!([status["reason"], status["steps"][0]["attempts"]]), json!(["exit", 1]));
    assert_has(status["error"].as_str().unwrap(), &["no-such-flag"]);
}

fn resume_changes_the_model(cli: &str) {
    let lab = Lab::new();
    let id = lab.run(&format!("{cli} --model {} SAY:the-answer", model(cli, "fail-404")));
    lab.wait(&id, 1);
    lab.cohort(&format!("resume {id} --model {}", model(cli, "scripted-b"))).ok();

    assert_eq!(lab.wait(&id, 0)["steps"][0]["model"], model(cli, "scripted-b"));
    assert_eq!(lab.result(&id), "the-answer");
    let request = lab.last_request();
    assert_eq!((request.model(), request.prompts()), ("scripted-b", vec!["SAY:the-answer"]));
}

#[test]
fn a_rate_limited_step_waits_for_quota() {
    let lab = Lab::new();
    let set_model = |from: &str, to: &str| lab.sh(&format!("sed -i '1s/{from}/{to}/' ~/.codex/config.toml")).ok();
    set_model("scripted", "fail-429");
    let id = lab.run("codex --wait-for-quota 10m SAY:the-answer");
    let waiting = lab.world.until_status(&id, |status| status["steps"][0]["retryAt"].is_number());
    assert_has(waiting["steps"][0]["waitingFor"].as_str().unwrap(), &["quota"]);

    set_model("fail-429", "scripted");
    assert_eq!(lab.wait(&id, 0)["steps"][0]["history"][0]["errorClass"], "rate_limit");
    assert_eq!(lab.last_request().prompts(), ["SAY:the-answer"]);
}

/// Codex is left out: of most replies it passes on only the status.
#[test]
fn providers_own_errors_get_their_class() {
    for cli in ["pi", "claude"] {
        let lab = Lab::new();
        let rows = include_str!("../../fixtures/provider-errors.jsonl").lines();
        let runs: Vec<_> =
            rows.map(|row| (row, lab.with_text(&format!("run {cli} -"), &format!("FAIL:{row}")).ok())).collect();
        for (row, id) in runs {
            let class = &row.parse::<Value>().unwrap()["class"];
            let status = lab.wait(&id, if class == "billing" { 3 } else { 1 });
            assert_eq!(&status["errorClass"], class, "{cli}: {}", status["error"]);
        }
    }
}

#[test]
fn codex_tells_an_empty_account_from_a_limit_that_will_reset() {
    let lab = Lab::new();
    let fail = |error: Value| {
        let reply = json!({"status": 429, "body": {"error": error}});
        lab.with_text("run codex --wait-for-quota 72h -", &format!("FAIL:{reply}")).ok()
    };
    assert_eq!(lab.wait(&fail(json!({"type": "insufficient_quota", "message": "?"})), 3)["errorClass"], "billing");
    let reset = runner::now() / 1000 + 100_000;
    let id = fail(json!({"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}));
    let status = lab.world.until_status(&id, |status| status["steps"][0]["waitingFor"] == "quota");
    assert!((reset..=reset + 60).contains(&(status["steps"][0]["retryAt"].as_u64().unwrap() / 1000)), "{status:#}");
    lab.cohort(&format!("cancel {id}")).ok();
}

#[test]
fn pi_falls_back_from_an_unknown_model_and_from_a_provider_with_no_key() {
    let lab = Lab::new();
    for args in [json!([]), json!(["--print"])] {
        for (model, class, words) in
            [("nope", "unavailable_model", "nope"), ("openai/gpt-5", "authentication", "No API key")]
        {
            let mut step = json!({"agent": "pi", "model": model, "task": "hello", "args": args});
            let failed = lab.wait(&lab.chain(json!([step]), ""), 1);
            assert_eq!(failed["errorClass"], class, "{failed:#}");
            assert_has(failed["error"].as_str().unwrap(), &[words]);
            step["fallbackModels"] = json!(["local/scripted"]);
            lab.wait(&lab.chain(json!([step]), ""), 0);
        }
    }
}

#[test]
fn the_doctor_tries_each_runtime_and_leaves_no_run() {
    let lab = Lab::new();
    let checks = lab.sh("ANTHROPIC_MODEL=fail-401 cohort doctor --live --json").code(1).json();
    let check =
        |name: String| checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().to_string();
    for cli in ["pi", "codex", "opencode", "gemini"] {
        assert_has(check(format!("answer of {cli}")), &["logged in", "scripted, version "]);
    }
    assert_has(check("answer of claude".into()), &["refused the credentials", "log in to claude"]);
    assert_eq!(lab.cohort("list --json").json(), json!([]));
}
