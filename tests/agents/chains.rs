//! Whole chains, from the submit to the result.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::lab::{Lab, REPLY_TOKENS};
use crate::support::{assert_has, each, fixture, pid, send};

#[test]
fn a_chain_of_pi_agents_outlives_its_terminal() {
    let lab = Lab::new();
    let steps = json!([
        {"agent": "scout", "task": "SAY:{task}"},
        {"agent": "planner", "task": "SAY:plan for {previous}"},
        {"run": "gate command; tr a-z A-Z"},
    ]);
    lab.world.write("plan.chain.json", steps.to_string());
    // `script` gives it a terminal, which hangs up when the shell is killed.
    lab.sh("script -qc 'cohort run plan.chain.json parser > id; kill -HUP 0' /dev/null");
    let id = lab.world.read("id").trim().to_owned();
    let status = || lab.cohort(&format!("status {}", &id[..4])).ok();

    lab.world.until_reached("command");
    lab.world.until_running(&id, 2);
    assert_has(status(), &["running", "scout", "planner"]);
    lab.world.open("command");
    let ended = lab.wait(&id, 0);
    assert_has(status(), &["complete", "240"]);
    assert_eq!(lab.result(&id), "PLAN FOR PARSER");
    assert_eq!(ended["totalTokens"], json!({"input": 200, "output": 40, "total": 240}));
    assert_eq!(ended["totalCost"], 0.0012);
    assert_eq!(ended["runtimes"]["pi"]["version"], lab.sh("pi --version").ok());
}

#[test]
fn a_chain_of_all_three_falls_back_and_survives_a_killed_supervisor() {
    let lab = Lab::with_own_retries();
    let steps = json!([
        {"agent": "pi", "task": "SAY:pi", "model": "local/fail-429", "fallbackModels": ["local/scripted"]},
        {"agent": "claude", "task": "BASH:gate tool\nSAY:{previous} claude", "model": "fail-429", "fallbackModels": ["scripted"]},
        {"agent": "codex", "task": "BASH:echo {previous} codex", "model": "fail-429", "fallbackModels": ["scripted"]},
    ]);
    let id = lab.chain(steps, "");
    lab.world.until_reached("tool");
    let supervisor = lab.world.status(&id)["pid"].clone();
    send(pid(&supervisor), Signal::SIGKILL);
    lab.world.until_status(&id, |status| status["pid"].is_number() && status["pid"] != supervisor);
    lab.world.open("tool");

    let status = lab.wait(&id, 0);
    assert_eq!(lab.result(&id), "pi claude codex");
    assert_eq!(each(&status, "attempts"), json!([2, 2, 2]));
    assert_eq!(lab.tokens_served(), 5 * REPLY_TOKENS);
    assert_eq!(status["totalTokens"]["total"], lab.tokens_served());
    assert_has(lab.cohort(&format!("logs {id}")).ok(), &["gate tool", "echo pi claude codex"]);
}

#[test]
fn the_review_example_asks_all_three_and_merges() {
    let lab = Lab::new();
    lab.world.repository(&[("lock.rs", "old line\n")]);
    lab.world.write("lock.rs", "new line\n");
    let id = lab.run(&format!("{} 'SAY:a finding'", fixture("chains/review.chain.yaml")));
    let status = lab.wait(&id, 0);

    assert_eq!(each(&status, "runtime"), json!([null, "pi", "claude", "codex", "pi"]));
    assert_eq!(each(&status, "status"), json!(vec!["complete"; 5]));
    let requests = lab.requests();
    let [reviews @ .., merge] = &requests[..] else { panic!("the model was never asked") };
    assert_eq!(reviews.len(), 3);
    for review in reviews {
        assert_has(review.prompts().concat(), &["-old line\n+new line"]);
        assert_has(review.system_prompt(), &["You review a change."]);
    }
    assert_eq!(merge.count("a finding"), 3);
}

#[test]
fn the_backlog_example_fixes_reviews_and_merges_on_each_cli() {
    for cli in ["pi", "claude", "codex"] {
        let lab = Lab::new();
        lab.world.repository(&[("code", "")]);
        // The scripted model obeys its prompt, so each fix is a file that tells its reviewer what to say.
        let verdicts = [json!({"ok": true, "notes": ""}), json!({"ok": false, "notes": "BASH:touch answered"})];
        for (name, verdict) in ["one", "two"].iter().zip(verdicts) {
            let verdict = verdict.to_string().replace("BASH:", "BASH\\u003a");
            lab.world.write(&format!("../{name}"), format!("SAY:{verdict}\n"));
        }
        let bug = |name: &str| json!({"id": name, "title": format!("BASH:cp {} .", lab.world.path(name).display())});
        let bugs = json!({"bugs": [bug("one"), bug("two")]}).to_string().replace("BASH:", "BASH\\u003a");
        let flags =
            format!("--worktree --runtime {cli} --permissions full --input test=true --input 'area=SAY:{bugs}'");
        let id = lab.run(&format!("{} {flags}", fixture("chains/backlog.chain.yaml")));
        let status = lab.wait(&id, 0);
        assert_eq!([&status["steps"][4]["status"], &status["steps"][7]["status"]], ["skipped", "complete"], "{cli}");
        assert_eq!(lab.sh(&format!("cohort apply {id} > /dev/null; ls | xargs")).ok(), "answered code one two");

        let served = lab.tokens_served();
        lab.sh("git clean -qf").ok();
        lab.wait(&lab.cohort(&format!("rerun {id}")).ok(), 0);
        assert_eq!(lab.tokens_served(), served, "{cli}");
    }
}
