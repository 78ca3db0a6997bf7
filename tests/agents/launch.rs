//! What reaches the model, and what an agent is allowed to do.

use nix::sys::signal::Signal::{SIGINT, SIGKILL};
use serde_json::json;

use crate::lab::{Lab, model};
use crate::support::{assert_has, each, pid, send, until};

for_each_cli!(
    the_prompt_arrives_as_text,
    an_empty_prompt_fails_without_a_launch,
    the_system_prompt_model_thinking_and_args_apply,
    tools_restrict_and_a_denial_shows,
    edit_permissions_allow_writing_in_the_project,
    full_permissions_allow_writing_anywhere,
    an_answer_that_breaks_the_schema_fails,
    cancel_leaves_no_tool_process,
    a_killed_agent_leaves_no_tool_process,
);

fn the_prompt_arrives_as_text(cli: &str) {
    let lab = Lab::new();
    lab.world.write("private.txt", "the-file's-contents");
    lab.sh("mkdir -p ~/.pi/agent/prompts ~/.claude/commands; printf 'Tidies\\n\\nfrom-a-template' | tee ~/.pi/agent/prompts/tidy.md ~/.claude/commands/tidy.md").ok();
    let large = format!("--help @private.txt @missing.txt\n{}end", "naïve words ".repeat(25_000));
    let prompts = ["/compact", "/mcp", "/tidy @private.txt", &large];
    let id = lab.chain(prompts.iter().map(|task| json!({"agent": cli, "task": task})).collect(), "");

    let status = lab.wait(&id, 0);
    let requests = lab.requests();
    assert_eq!(requests.len(), prompts.len());
    for (request, prompt) in requests.iter().zip(prompts) {
        assert!(request.prompts() == [prompt], "{prompt:.40} arrived as {:.400}", request.prompts().join("|"));
        assert_eq!(request.count("the-file's-contents") + request.count("from-a-template"), 0);
    }
    assert_eq!(each(&status, "turns"), json!([1, 1, 1, 1]));
    assert_eq!(lab.result(&id), "ok");
}

fn an_empty_prompt_fails_without_a_launch(cli: &str) {
    let lab = Lab::new();
    let status = lab.wait(&lab.chain(json!([{"run": "echo"}, {"agent": cli}]), ""), 1);
    assert_has(status["error"].as_str().unwrap(), &["prompt is empty"]);
    assert_eq!(lab.requests().len(), 0);
}

fn the_system_prompt_model_thinking_and_args_apply(cli: &str) {
    let lab = Lab::new();
    let chosen = model(cli, "scripted-b");
    lab.agent("adds", &format!("model: {chosen}\nthinking: high"), "Speak like a \"pirate\".\nAlways.");
    lab.agent("replaces", "systemPromptMode: replace\nthinking: low", "Speak like a judge.");
    let args = match cli {
        "codex" => ["--config", "developer_instructions=\"From the arguments.\""],
        _ => ["--append-system-prompt", "From the arguments."],
    };
    let steps = json!([{"agent": "adds", "task": "one"}, {"agent": "replaces", "task": "two", "args": args}]);
    let status = lab.wait(&lab.chain(steps, &format!("--runtime {cli}")), 0);

    let [added, replaced] = &lab.requests()[..] else { panic!("{:?}", lab.requests()) };
    let own_words = match cli {
        "pi" => "coding assistant",
        "claude" => "# Harness",
        _ => "coding agent",
    };
    assert_has(added.system_prompt(), &[own_words, "Speak like a \"pirate\".\nAlways."]);
    assert_has(replaced.system_prompt(), &["Speak like a judge.", "From the arguments."]);
    assert!(!replaced.system_prompt().contains(own_words));
    assert_eq!((added.prompts(), replaced.prompts()), (vec!["one"], vec!["two"]));

    assert_eq!((added.model(), replaced.model()), ("scripted-b", "scripted"));
    assert_eq!(each(&status, "model"), json!([chosen, model(cli, "scripted")]));
    let (place, levels) = match cli {
        "pi" => ("/thinking/budget_tokens", json!([15360, 2048])),
        "claude" => ("/output_config/effort", json!(["high", "low"])),
        _ => ("/reasoning/effort", json!(["high", "low"])),
    };
    assert_eq!(json!([added.0.pointer(place), replaced.0.pointer(place)]), levels);
}

fn tools_restrict_and_a_denial_shows(cli: &str) {
    let lab = Lab::new();
    lab.agent("reader", "tools: read, grep", "Read.");
    lab.agent("talker", "tools: []", "Talk.");
    let task = "BASH:touch written";
    let steps = json!([{"agent": "reader", "task": task}, {"agent": "talker", "task": task}]);
    let id = lab.chain(steps, &format!("--runtime {cli} --permissions full"));
    let status = lab.wait(&id, 0);

    assert!(!lab.world.path("project/written").exists());
    assert_eq!(each(&status, "denials"), json!([["bash"], ["bash"]]));
    assert_has(lab.cohort(&format!("status {id}")).ok(), &["denied"]);
    let (reading, none): (&[&str], &[&str]) = match cli {
        "pi" => (&["grep", "read"], &[]),
        "claude" => (&["Grep", "Read"], &[]),
        _ => (&["exec_command", "message_user", "view_image", "write_stdin"], &["message_user"]),
    };
    assert_eq!(lab.requests()[0].tools(), reading);
    assert_eq!(lab.last_request().tools(), none);
    if cli == "codex" {
        assert_has(status["notes"].to_string(), &["keeps one, in a read-only sandbox"]);
    }
}

#[test]
fn codex_keeps_to_the_limits_in_its_own_agent_file() {
    let lab = Lab::new();
    let limits =
        "web_search = 'disabled'\ntools.view_image = false\n[features]\nshell_tool = false\nmulti_agent = false";
    lab.world.write(".codex/agents/auditor.toml", format!("developer_instructions = 'Audit.'\n{limits}"));
    lab.wait(&lab.run("auditor task"), 0);
    assert_eq!(lab.last_request().tools(), ["goals", "message_user"]);
    assert_has(lab.last_request().system_prompt(), &["Audit."]);
}

fn edit_permissions_allow_writing_in_the_project(cli: &str) {
    let lab = Lab::new();
    let outside = lab.home().join("outside");
    let escape = match cli {
        "pi" => String::new(),
        "claude" => format!("TOOL:Write {}", json!({"file_path": outside, "content": "x"})),
        _ => format!("BASH:touch {}", outside.display()),
    };
    let task = format!("BASH:echo $COHORT_STEP > inside\n{escape}");
    let steps = json!([
        {"agent": cli, "task": task},
        {"agent": cli, "task": "BASH:echo changed > inside", "permissions": "read-only"},
    ]);
    let status = lab.wait(&lab.chain(steps, ""), 0);

    assert_eq!(lab.world.read("inside"), "1\n");
    assert!(!outside.exists());
    let denied = match cli {
        "pi" => json!(null),
        "claude" => json!(["Write"]),
        _ => json!(["bash"]),
    };
    assert_eq!(each(&status, "denials"), json!([denied, ["bash"]]));
}

fn full_permissions_allow_writing_anywhere(cli: &str) {
    let lab = Lab::new();
    let outside = lab.home().join("outside");
    let task = match cli {
        "claude" => format!("TOOL:Write {}", json!({"file_path": outside, "content": "x"})),
        _ => format!("BASH:printf x > {}", outside.display()),
    };
    let status = lab.wait(&lab.chain(json!([{"agent": cli, "task": task}]), "--permissions full"), 0);
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "x");
    assert_eq!(each(&status, "denials"), json!([null]));
}

#[test]
fn a_claude_rule_approves_only_its_command() {
    let lab = Lab::new();
    lab.agent("narrow", "runtime: claude\ntools: Bash(mark allowed)", "Mark.");
    let status = lab.wait(&lab.run("narrow 'BASH:mark allowed\nBASH:touch refused'"), 0);
    assert_eq!(lab.world.marks(), ["allowed"]);
    assert!(!lab.world.path("project/refused").exists());
    assert_eq!(each(&status, "denials"), json!([["Bash"]]));
}

#[test]
fn the_status_names_the_model_that_pi_chose_for_a_partial_name() {
    let lab = Lab::new();
    let status = lab.wait(&lab.run("pi --model ted-b hello"), 0);
    assert_eq!(lab.last_request().model(), "scripted-b");
    assert_eq!(status["steps"][0]["model"], "local/scripted-b");
}

fn an_answer_that_breaks_the_schema_fails(cli: &str) {
    let lab = Lab::new();
    let schema = json!({"type": "array", "items": {"type": "integer"}});
    let steps =
        ["JSON:[1, 2]", "JSON:[\"one\"]"].map(|task| json!({"agent": cli, "task": task, "outputSchema": schema}));
    let id = lab.chain(json!(steps), "");
    assert_eq!(each(&lab.wait(&id, 1), "reason"), json!([null, "schema"]));
    assert_eq!(lab.result(&format!("{id} --step 1")), "[1, 2]");
}

/// Starts an agent whose tool is still running, beside a process that has left its session.
fn start_busy_agent(lab: &Lab, cli: &str) -> String {
    let id = lab.run(&format!("{cli} --permissions full 'BASH:setsid nohup gate apart >/dev/null 2>&1 & gate tool'"));
    lab.world.until_reached("tool");
    lab.world.until_reached("apart");
    id
}

fn tools_running(lab: &Lab) -> Vec<(i32, String)> {
    lab.world.processes().into_iter().filter(|(_, arguments)| arguments.contains("bin/gate")).collect()
}

fn cancel_leaves_no_tool_process(cli: &str) {
    let lab = Lab::new();
    let id = start_busy_agent(&lab, cli);
    let tool = if cli == "claude" { "Bash" } else { "bash" };
    lab.world.until_status(&id, |status| status["steps"][0]["currentTool"] == tool);
    until("both tools show", || tools_running(&lab).len() == 2);

    lab.cohort(&format!("cancel {id}")).ok();
    assert_eq!(tools_running(&lab), []);
    assert_eq!(each(&lab.wait(&id, 4), "status"), json!(["cancelled"]));
}

fn a_killed_agent_leaves_no_tool_process(cli: &str) {
    // After SIGINT, Claude Code exits 0 and pi leaves its tools running.
    for signal in [SIGINT, SIGKILL] {
        let lab = Lab::new();
        let id = start_busy_agent(&lab, cli);
        send(pid(&lab.world.until_running(&id, 0)["steps"][0]["pid"]), signal);
        let status = lab.wait(&id, 1);
        assert_eq!(tools_running(&lab), [], "after {signal}");
        assert_ne!(status["reason"], "provider", "after {signal}");
    }
}
