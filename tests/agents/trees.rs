//! Agents that start agents: forks, pools, the inbox and MCP.

use serde_json::{Value, json};

use crate::lab::{Lab, REPLY_TOKENS, model, provider};
use crate::support::{assert_has, each};

for_each_cli!(
    an_agent_forks_three_copies_under_a_pool_of_one,
    a_finished_run_is_forked,
    a_running_step_is_forked_from_outside,
    a_conversation_outside_cohort_is_forked,
    a_fork_with_a_worktree_edits_only_that,
);

fn children(lab: &Lab, id: &str) -> Value {
    lab.cohort(&format!("children {id} --json")).code(0).json()
}

fn an_agent_forks_three_copies_under_a_pool_of_one(cli: &str) {
    let lab = Lab::new();
    lab.cohort(&format!("pool {} 1", provider(cli))).ok();
    lab.world.program(
        "delegate",
        "#!/bin/sh -e\ncohort fork 'one HISTORY' 'two HISTORY' 'three HISTORY'\ncohort wait --children\n\
         cohort inbox --json > first.json\ncohort inbox > second.txt\n",
    );
    // Codex stops waiting for a command after 10 s unless it is told otherwise.
    let call = match cli {
        "codex" => format!("TOOL:exec_command {}", json!({"cmd": "delegate", "login": false, "yield_time_ms": 30_000})),
        _ => "BASH:delegate".into(),
    };
    let task = format!("The password is swordfish.\n{call}");
    let id = lab.chain(json!([{"agent": cli, "task": task}]), "--permissions full");
    lab.wait(&id, 0);

    let inbox: Value = lab.world.read("first.json").parse().unwrap();
    assert_eq!(each(&inbox, "label"), json!(["one HISTORY", "two HISTORY", "three HISTORY"]));
    for answer in each(&inbox, "text").as_array().unwrap() {
        assert_eq!(answer.as_str().unwrap().parse::<Value>().unwrap(), json!([task]));
    }
    assert_eq!(lab.world.read("second.txt"), "");
    let ledger = children(&lab, &id);
    assert_eq!(each(&ledger, "delivered"), json!([true, true, true]));
    assert_eq!(each(&ledger, "context"), json!(["fork", "fork", "fork"]));
    assert_eq!(each(&each(&ledger, "totalTokens"), "total"), json!(vec![REPLY_TOKENS; 3]));
    assert_eq!(lab.world.status(&id)["totalTokens"]["total"], 2 * REPLY_TOKENS);
    assert_eq!(lab.peak(), 1);
}

fn a_finished_run_is_forked(cli: &str) {
    let lab = Lab::new();
    lab.agent("pirate", &format!("model: {}", model(cli, "scripted-b")), "Speak like a pirate.");
    let parent = lab.run(&format!("pirate --runtime {cli} 'The password is swordfish.'"));
    let cost = lab.wait(&parent, 0)["totalCost"].clone();
    let fork = || lab.cohort(&format!("fork --from {parent} --key once HISTORY")).ok();
    let id = fork();
    assert_eq!(fork(), id);

    let status = lab.wait(&id, 0);
    assert_eq!(lab.result(&id), r#"["The password is swordfish."]"#);
    assert_eq!(json!([status["context"], status["steps"][0]["implicit"]]), json!(["fork", true]));
    assert_eq!(json!([status["totalTokens"]["total"], status["totalCost"]]), json!([REPLY_TOKENS, cost]));
    let request = lab.last_request();
    assert_eq!(request.model(), "scripted-b");
    assert_has(request.system_prompt(), &["Speak like a pirate."]);
    assert!(!request.tools().iter().any(|tool| ["edit", "write", "Edit", "Write"].contains(tool)));

    // Codex's sandbox keeps a fork from the state directory.
    if cli != "codex" {
        let job = "BASH:cohort fork again 2> $COHORT_SCRATCH/why; cohort return \"$(cat $COHORT_SCRATCH/why)\"";
        let id = lab.cohort(&format!("fork --from {parent} '{job}'")).ok();
        assert_eq!(lab.wait(&id, 0)["steps"][0]["implicit"], Value::Null);
        assert_has(lab.result(&id), &["a fork cannot fork again"]);
    }
}

fn a_running_step_is_forked_from_outside(cli: &str) {
    let lab = Lab::new();
    let task = "The password is swordfish.\nBASH:gate tool";
    let parent = lab.chain(json!([{"agent": cli, "task": task}]), "--permissions full");
    lab.world.until_reached("tool");
    let id = lab.cohort(&format!("fork --from {parent} HISTORY")).ok();

    assert_eq!(lab.wait(&id, 0)["totalTokens"]["total"], REPLY_TOKENS);
    assert_eq!(lab.result(&id).parse::<Value>().unwrap(), json!([task]));
    lab.world.open("tool");
    assert_eq!(lab.wait(&parent, 0)["totalTokens"]["total"], 2 * REPLY_TOKENS);
    assert_eq!(lab.last_request().count("HISTORY"), 0);
}

fn a_conversation_outside_cohort_is_forked(cli: &str) {
    let lab = Lab::new();
    let prompt = "The password is swordfish.\nBASH:cohort fork HISTORY > id";
    // Claude Code keeps a conversation's model by itself, unless the environment names one.
    lab.world.settings("[runtimes.claude]\nenv = { ANTHROPIC_MODEL = '' }");
    lab.converse(cli, &format!("--model {}", model(cli, "scripted-b")), prompt);
    let id = lab.world.read("id").trim().to_owned();

    let status = lab.wait(&id, 0);
    assert_eq!(json!([status["context"], status["parent"]["runtime"]]), json!(["fork", cli]));
    assert_eq!(lab.result(&id).parse::<Value>().unwrap(), json!([prompt]));
    assert_eq!(status["totalTokens"]["total"], REPLY_TOKENS);
    assert_eq!(status["steps"][0]["model"], model(cli, "scripted-b"));
}

fn a_fork_with_a_worktree_edits_only_that(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[("file", "old\n")]);
    let parent = lab.run(&format!("{cli} hello"));
    lab.wait(&parent, 0);
    let id = lab.cohort(&format!("fork --from {parent} --worktree 'BASH:echo new > file'")).ok();

    assert_eq!(lab.wait(&id, 0)["context"], "fork");
    assert_eq!(lab.world.read("file"), "old\n");
    assert_has(lab.cohort(&format!("diff {id}")).ok(), &["-old\n+new"]);
}

#[test]
fn twenty_runs_keep_to_a_pool_of_two() {
    let lab = Lab::new();
    lab.cohort("pool local 2").ok();
    let submit = |task: &str| lab.run(&format!("codex {task}"));
    // These two hold both slots, so that the rest are sure to queue.
    let holders = [submit("HANG"), submit("HANG")];
    lab.until_requests(2);
    let others: Vec<String> = (2..20).map(|_| submit("SLEEP:0.3")).collect();
    let waiting = lab.world.until_status(&others[17], |status| status["steps"][0]["waitingFor"].is_string());
    assert_has(waiting["steps"][0]["waitingFor"].as_str().unwrap(), &["local"]);
    assert_eq!(lab.requests().len(), 2);

    lab.cohort(&format!("cancel {}", holders.join(" "))).ok();
    others.iter().for_each(|id| drop(lab.wait(id, 0)));
    assert_eq!((lab.requests().len(), lab.peak()), (20, 2));
}

/// The first block of this language in `docs/trees.md` that holds `word`.
fn recipe(language: &str, word: &str) -> &'static str {
    let blocks = include_str!("../../docs/trees.md").split("```").filter_map(|block| block.strip_prefix(language));
    blocks.into_iter().find(|block| block.contains(word)).unwrap()
}

#[test]
fn the_prompt_hook_delivers_a_result_to_claude_once() {
    let lab = Lab::new();
    std::fs::create_dir_all(lab.home().join(".claude")).unwrap();
    std::fs::write(lab.home().join(".claude/settings.json"), recipe("json", "UserPromptSubmit")).unwrap();
    lab.converse("claude", "", "BASH:cohort run -- expr 4000 + 242000 > id");
    lab.wait(lab.world.read("id").trim(), 0);
    assert_eq!(lab.last_request().count("246000"), 0);

    for prompt in ["Any news?", "And now?"] {
        lab.converse("claude", "--continue", prompt);
        assert_eq!(lab.last_request().count("246000"), 1, "after {prompt}");
    }
}

#[test]
fn claude_delegates_through_mcp() {
    let lab = Lab::new();
    lab.sh(recipe("sh", "mcp add")).ok();
    let run = json!({"target": "pi", "task": "SAY:from the child"});
    let prompt = format!("TOOL:mcp__cohort__run {run}\nTOOL:mcp__cohort__wait {}", json!({"id": "last"}));
    let answer = lab.converse("claude", "mcp__cohort", &prompt);
    assert_has(answer, &[r#""finished":true"#, r#""output":"from the child""#]);
}

#[test]
fn a_sandboxed_codex_step_delegates_through_mcp() {
    let lab = Lab::new();
    lab.sh(recipe("sh", "mcp add")).ok();
    let run = json!({"target": "codex", "task": "SAY:from the child"});
    let task = format!("TOOL:mcp__cohort.run {run}");
    let unapproved = lab.wait(&lab.chain(json!([{"agent": "codex", "task": task}]), ""), 0);
    assert_eq!(each(&unapproved, "denials"), json!([["mcp__cohort__run"]]));

    lab.world.write("more.toml", recipe("toml", "env_vars").replace("OPENAI_API_KEY", "SCRIPTED_API_KEY"));
    lab.sh("cat more.toml >> ~/.codex/config.toml").ok();
    let task = format!("{task}\nTOOL:mcp__cohort.wait {}", json!({"id": "last"}));
    let id = lab.chain(json!([{"agent": "codex", "task": task}]), "--permissions read-only");
    lab.wait(&id, 0);
    assert_has(lab.result(&id), &[r#""finished":true"#, r#""output":"from the child""#]);
    assert_eq!(each(&children(&lab, &id), "state"), json!(["complete"]));
}

#[test]
fn a_list_of_tools_limits_mcp_servers() {
    let lab = Lab::new();
    lab.sh(recipe("sh", "mcp add")).ok();
    lab.agent("watcher", "tools: mcp__cohort__status, mcp__cohort__wait", "Watch.");
    let offered = |agent: &str, cli: &str| {
        lab.wait(&lab.run(&format!("{agent} --runtime {cli} hello")), 0);
        lab.last_request()
    };
    for cli in ["claude", "codex"] {
        assert!(!offered("scout", cli).tools().iter().any(|tool| tool.starts_with("mcp__")), "{cli}");
    }
    let tools = &offered("watcher", "codex").0["tools"];
    let server = tools.as_array().unwrap().iter().find(|tool| tool["name"] == "mcp__cohort").unwrap();
    assert_eq!(each(&server["tools"], "name"), json!(["status", "wait"]));
}
