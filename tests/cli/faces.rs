//! The dashboard, the report, the MCP server, and the generated documents.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::agents::replaying;
use crate::support::*;
use crate::talk::add_live_agent;

const HOSTILE: &str = "\x1b]0;title\x07<script>alert(1)</script>\u{9b}2J";

#[test]
fn other_peoples_text_stays_text() {
    let world = World::new();
    world.repository(&[("file", "")]);
    let id = world.run(&format!(
        "--worktree --label '{HOSTILE}' -- sh -c 'echo \"$0\" | tee file /dev/stderr; false' '{HOSTILE}'"
    ));
    world.wait(&id, 1);
    for command in ["status ID", "status ID --json", "list", "wait ID", "report ID"] {
        let output = world.cohort(&command.replace("ID", &id));
        assert!(
            output.stdout.contains("title") && !(output.stdout + &output.stderr).contains(['\x1b', '\x07', '\u{9b}']),
            "{command}"
        );
    }
    let page = world.cohort(&format!("report {id}")).ok();
    assert_has(&page, &["<!DOCTYPE html>", "Timeline", "prefers-color-scheme", "class=\"added\"", "alert(1)"]);
    assert!(["<script", "src=", "http:", "https:", "url("].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let world = World::new();
    world.run("-w -- seq 500000");
    for command in ["result last", "logs last", "report last", "man", "completions bash", "list"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output: Output = world.command(BINARY).args(command.split(' ')).stdout(writer).output().unwrap().into();
        assert_eq!(output.code(0).stderr, "", "{command}");
    }
}

#[test]
fn the_command_reference_is_current_and_every_command_has_examples() {
    let reference = World::new().cohort("man --markdown").code(0).stdout;
    let stored = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md")).unwrap();
    assert!(reference == stored, "run: cargo run -q -- man --markdown > docs/cli.md");
    assert_eq!(reference.matches("\n## ").count() - 1, reference.matches("\nExamples:\n").count());
}

#[test]
fn the_schemas_describe_what_is_really_read_and_written() {
    let world = replaying();
    let schema = |name: &str| jsonschema::validator_for(&world.cohort(&format!("schema {name}")).json()).unwrap();
    let chain = json!({"chain": [{"agent": "pi", "model": "429", "fallbackModels": ["plain"], "timeout": "5m"}, {"parallel": [{"run": ["false"], "count": 2}]}]});
    let id = world.chain(&chain.to_string(), "task");
    schema("chain").validate(&chain).unwrap();
    assert!(!schema("chain").is_valid(&json!({"chain": [{"agnet": "pi"}]})));
    schema("result").validate(&world.wait(&id, 1)).unwrap();
    schema("status").validate(&world.status(&id)).unwrap();
}

#[test]
fn runs_started_over_mcp_outlive_the_server() {
    let world = World::new();
    let mut server = world.command(BINARY).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut request = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
        let answer: Value = serde_json::from_str(&output.next().unwrap().unwrap()).unwrap();
        if method == "initialize" {
            writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).unwrap();
        }
        answer["result"].clone()
    };
    request(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}),
    );
    assert_eq!(
        each(&request("tools/list", json!({}))["tools"], "name"),
        json!(
            "agents answer apply cancel continue diff dismiss land list logs pr recheck result resume run status steer wait"
                .split(' ')
                .collect::<Vec<_>>()
        )
    );
    let mut call = |tool: &str, arguments: Value| request("tools/call", json!({"name": tool, "arguments": arguments}));

    assert_eq!(call("run", json!({"target": "nobody"}))["isError"], true);
    assert_eq!(call("agents", json!({}))["structuredContent"]["agents"][0]["name"], "scout");
    let [quick, doomed, slow] = [json!(["cat"]), json!(["gate", "never"]), json!(["gate", "a"])]
        .map(|command| call("run", json!({"command": command, "task": "hi"}))["structuredContent"]["runId"].clone());
    assert_eq!(call("wait", json!({"id": quick}))["structuredContent"]["output"], "hi");
    assert_eq!(call("result", json!({"id": quick, "step": "1"}))["structuredContent"]["results"][0]["output"], "hi");
    assert_eq!(call("cancel", json!({"id": doomed}))["structuredContent"]["state"], "cancelled");
    assert_eq!(call("wait", json!({"id": slow, "timeoutSeconds": 0.01}))["structuredContent"]["finished"], false);
    assert_eq!(call("status", json!({"id": slow}))["structuredContent"]["state"], "running");

    add_live_agent(&world, "");
    world.repository(&[("file", "")]);
    let mut last = |tool: &str, mut arguments: Value| {
        arguments["id"] = "last".into();
        call(tool, arguments)["structuredContent"].take()
    };
    world.chain("[{ask: Which?}, {agent: live, task: 'DO gate b; touch {previous}'}]", "--worktree");
    assert_eq!(last("wait", json!({}))["question"], "Which?");
    last("answer", json!({"text": "one"}));
    world.until_reached("b");
    assert_eq!(last("steer", json!({"text": "never"}))["steps"][0]["state"], "pending");
    last("cancel", json!({}));
    last("resume", json!({"message": "DO touch two"}));
    assert_eq!(last("wait", json!({}))["state"], "complete");
    assert_has(
        last("logs", json!({}))["text"].as_str().unwrap(),
        &["(undelivered): never", "(delivered): DO touch two"],
    );
    last("continue", json!({"text": "DO touch three"}));
    last("wait", json!({}));
    assert_has(last("diff", json!({}))["patches"][0]["patch"].as_str().unwrap(), &["b/two", "b/three"]);
    assert_eq!(last("apply", json!({}))["applications"][0]["files"], json!(["three", "two"]));
    let landing =
        call("land", json!({"ids": ["last"], "verify": "test -e three"}))["structuredContent"]["runId"].take();
    assert_has(world.wait(landing.as_str().unwrap(), 0)["output"].as_str().unwrap(), &["landed on main"]);
    drop(input);
    assert!(server.wait().unwrap().success());
    world.open("a");
    world.until_state(slow.as_str().unwrap(), "complete");
}

#[test]
fn an_mcp_result_for_a_step_is_capped_and_says_so() {
    let world = World::new();
    let steps = "[{run: 'echo [$(seq -s, 20000)]', outputSchema: {type: array}}, {run: seq 1000, count: 60, task: ''}, {run: 'echo [1]', outputSchema: {}}]";
    let id = world.chain(steps, "");
    world.wait(&id, 0);
    let mut server = world.command(BINARY).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})).unwrap();
    output.next().unwrap().unwrap();
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).unwrap();
    let [long, wide, short] = ["1", "2", "3"].map(|step| {
        let params = json!({"name": "result", "arguments": {"id": id, "step": step}});
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": step, "method": "tools/call", "params": params})).unwrap();
        serde_json::from_str::<Value>(&output.next().unwrap().unwrap()).unwrap()["result"]["structuredContent"].take()
    });
    drop(input);
    assert!(server.wait().unwrap().success());

    let step = &long["results"][0];
    assert_eq!(step["output"].as_str().unwrap().len(), 20 << 10);
    assert!(step["outputTruncated"] == true && step["structured"].is_null() && step["outputFile"].is_string());
    assert_has(long["note"].as_str().unwrap(), &["was cut"]);
    assert_eq!(wide["results"].as_array().unwrap().len() as u64 + wide["resultsOmitted"].as_u64().unwrap(), 60);
    assert!(wide.to_string().len() < 66 << 10);
    assert!(short["results"][0]["structured"] == json!([1]) && short["note"].is_null());
}

#[test]
#[ignore = "needs tmux"]
fn the_dashboard_shows_and_controls_runs_and_restores_the_terminal() {
    let mut world = World::new();
    world.set("LANG", "C.UTF-8");
    world.cohort("top").refused(&["terminal"]);
    let id = world.chain("[{approve: go}, {run: 'echo live output; sleep 1000'}]", &format!("--label '{HOSTILE}'"));
    world.wait(&id, 3);
    let tmux = |command: &str| world.sh(&format!("tmux -S $WORLD/tmux {command}")).ok();
    let shows = |text: &str| until(text, || tmux("capture-pane -p").contains(text));
    tmux(
        "new-session -d -x 80 -y 24 'before=$(stty -g); cohort top; [ $before = $(stty -g) ] && echo restored; gate end'",
    );
    shows("1 paused");
    assert_ne!(tmux("display -p '#{pane_title}'"), "title");
    tmux("send-keys a");
    shows("\nlive output");
    tmux("resize-window -x 20 -y 5");
    tmux("resize-window -x 100 -y 30");
    tmux("send-keys c y");
    shows("cancelled");
    tmux("send-keys q");
    shows("restored");
    assert_eq!(tmux("display -p '#{alternate_on}'"), "0");
    world.open("end");
}

#[test]
#[ignore = "needs tmux"]
fn the_dashboard_shows_a_diff_and_lands_it() {
    let mut world = crate::branches::repository();
    world.set("LANG", "C.UTF-8");
    crate::branches::finished(&world, "echo added > b", "B");
    let tmux = |command: &str| world.sh(&format!("tmux -S $WORLD/tmux {command}")).ok();
    let shows = |text: &str| until(text, || tmux("capture-pane -p").contains(text));
    tmux("new-session -d -x 100 -y 30 'cd /; cohort top'");
    shows("complete");
    tmux("send-keys d");
    shows("\n+added");
    tmux("send-keys d l");
    shows("y/n");
    tmux("send-keys y");
    shows("land 1 run on main");
    world.wait("last", 0);
    tmux("send-keys q");
    assert_eq!(world.sh("git show main:b").ok(), "added");
}
