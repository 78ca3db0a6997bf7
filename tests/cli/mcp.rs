//! MCP's `run` and `list` beside the command line's, and its wording of hints.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::options::EVERY_FLAG;
use crate::support::*;
use crate::talk::live;

pub struct Client {
    server: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Client {
    pub fn start(world: &World) -> Client {
        let mut server = world.command(BINARY).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Client { server, output };
        let about = json!({"name": "test", "version": "1"});
        client.request("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}));
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        serde_json::from_str::<Value>(&self.output.next().unwrap().unwrap()).unwrap()["result"].take()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let mut result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].take()
    }

    #[track_caller]
    pub fn refusal(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(result["isError"], true, "{result}");
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        let _ = self.server.wait();
    }
}

#[test]
fn run_and_list_have_a_parameter_for_every_flag() {
    let world = World::new();
    let tools = Client::start(&world).request("tools/list", json!({}));
    for command in ["run", "list", "pr"] {
        let tool = tools["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == command).unwrap();
        let parameters = tool["inputSchema"]["properties"].as_object().unwrap();
        let flags = world.flags(command);
        assert!(flags.len() >= 3, "{flags:?}");
        for flag in flags {
            let name = if flag == "input" { "inputs".into() } else { flag.replace('-', "") };
            assert!(parameters.keys().any(|parameter| parameter.to_lowercase() == name), "{command} --{flag}");
        }
    }
}

#[test]
fn the_same_options_make_the_same_plan_as_on_the_command_line() {
    let world = live();
    let first = world.for_every_option();
    let by_flags = world.run(&format!("options task --after {first} {EVERY_FLAG}"));
    let mut client = Client::start(&world);
    let mut arguments = json!({
        "target": "options", "task": "task", "inputs": {"area": "api"}, "after": first, "label": "All", "base": "HEAD",
        "notify": "true", "maxCost": 2.5, "maxTokens": 9000, "waitForQuota": "2m", "worktreeSetup": "touch ready",
        "noSyncWork": true, "runtime": "live", "model": "small", "thinking": "low", "permissions": "edit",
        "timeout": "5m", "idleTimeout": "4m", "retries": 2, "verify": "test -e ready", "pool": ["one", "two"],
        "mayAsk": true, "backend": "local", "key": "k",
    });
    let repeated = client.call("run", arguments.clone());
    assert_eq!((&repeated["runId"], &repeated["existing"]), (&json!(by_flags), &json!(true)));
    arguments["key"] = "other".into();
    let by_tool = client.call("run", arguments)["runId"].as_str().unwrap().to_owned();
    assert_eq!(world.options_in_plan(&by_tool), world.options_in_plan(&by_flags));
    world.cohort(&format!("wait {by_flags} {by_tool}")).ok();
}

#[test]
fn run_takes_its_tasks_from_a_file_or_a_list_and_can_wait_or_only_look() {
    let world = World::new();
    world.write("tasks", "one\n\ntwo\n");
    let mut client = Client::start(&world);
    let dry = client.call("run", json!({"command": ["cat"], "each": "tasks", "dryRun": true}));
    assert_eq!((&dry["runs"], &dry["plan"]["name"]), (&json!(2), &json!("cat")));
    assert_eq!(client.call("list", json!({}))["runs"], json!([]));

    let whole = client.call("run", json!({"command": ["cat"], "taskFile": "tasks", "detachAfter": "2m"}));
    assert_eq!(whole["output"], "one\n\ntwo\n");
    let two = client.call("run", json!({"command": ["cat"], "each": "tasks", "key": "k", "detachAfter": "2m"}));
    assert_eq!(each(&two["runs"], "state"), json!(["complete", "complete"]));
    let three = client.call("run", json!({"command": ["cat"], "tasks": ["one", "two", "three"], "key": "k"}));
    assert_eq!(each(&three["runs"], "existing"), json!([true, true, false]));
    assert_eq!(world.wait(three["runs"][2]["runId"].as_str().unwrap(), 0)["output"], "three");

    for file in ["-", "/dev/stdin"] {
        assert_has(client.refusal("run", json!({"command": ["cat"], "taskFile": file})), &["no plain file"]);
    }
    assert_has(client.refusal("run", json!({"command": ["cat"], "task": "a", "tasks": ["b"]})), &["only one of"]);
    assert_has(client.refusal("run", json!({"command": ["cat"], "tasks": []})), &["no task"]);
}

#[test]
fn list_finds_what_the_command_does() {
    let world = World::new();
    world.repository(&[("file", "")]);
    let complete = world.run("-- true");
    let failed = world.run("-- false");
    let unapplied = world.run("--worktree -- touch new");
    let elsewhere = world.run("--cwd ../home -- true");
    world.cohort(&format!("wait {complete} {failed} {unapplied} {elsewhere}")).code(1);
    let mut client = Client::start(&world);
    let table = [
        (json!({}), json!([elsewhere, unapplied, failed, complete])),
        (json!({"all": true, "limit": 1}), json!([elsewhere])),
        (json!({"state": "failed"}), json!([failed])),
        (json!({"here": true, "since": "1h"}), json!([unapplied, failed, complete])),
        (json!({"since": "1ms", "state": "failed"}), json!([])),
        (json!({"unapplied": true}), json!([unapplied])),
        (json!({"attention": true}), json!([unapplied, failed])),
    ];
    for (filter, expected) in table {
        assert_eq!(each(&client.call("list", filter.clone())["runs"], "runId"), expected, "{filter}");
    }
}

#[test]
fn a_hint_names_tools_and_parameters() {
    let world = World::new();
    world.write("a.chain.yaml", "{inputs: {area: {required: true}}, chain: [{run: 'echo {inputs.area}'}]}");
    let id = world.chain("[{ask: Which?}]", "");
    world.wait(&id, 3);
    let mut client = Client::start(&world);
    let answer = format!(r#"`answer {{"id":"{id}","text":"TEXT"}}`"#);
    let table = [
        ("resume", json!({"id": id}), answer.as_str()),
        ("status", json!({"id": "nosuchid"}), "the tool `list`"),
        ("run", json!({"command": ["true"], "cwd": "nowhere"}), "choose another with `cwd`"),
        ("run", json!({"target": "true"}), "as `command`"),
        ("run", json!({"target": "a.chain.yaml"}), r#""inputs": {"area":"VALUE"}"#),
    ];
    for (tool, arguments, hint) in table {
        let refusal = client.refusal(tool, arguments);
        assert_has(&refusal, &[hint]);
        assert!(!refusal.contains("`cohort ") && !refusal.contains(" --"), "{refusal}");
    }
}

#[test]
fn a_backlog_is_handed_over_watched_cancelled_and_resumed_as_a_batch() {
    let world = World::new();
    world.repository(&[("TODO.md", "- [x] T0 old\n- [ ] T1 one\n- [ ] T2 two (after T1)\n")]);
    let mut client = Client::start(&world);
    let command = ["sh", "-c", "gate go; touch $COHORT_RUN_ID"];
    let mut arguments = json!({"command": command, "each": "TODO.md", "land": true, "verify": "true"});
    let started = client.call("run", arguments.clone());
    assert_eq!(json!([started["summary"]["open"], started["summary"]["done"]]), json!([2, 1]));
    let batch = json!({"id": started["batch"], "batch": true});
    world.until_reached("go");
    // A step can be at work before its status says so.
    let status = until_some("a task is shown as working", || {
        Some(client.call("status", batch.clone())).filter(|status| status["counts"]["working"] == 1)
    });
    assert_eq!(json!([status["finished"], status["counts"]]), json!([false, {"working": 1, "waiting": 1}]));
    assert_eq!(each(&client.call("cancel", batch.clone())["tasks"], "state"), json!(["cancelled", "cancelled"]));

    world.open("go");
    client.call("resume", batch);
    arguments["detachAfter"] = "2m".into();
    let repeated = client.call("run", arguments.clone());
    assert_eq!(json!([repeated["runs"], repeated["finished"]]), json!([[], true]));
    let done = client.call("wait", json!({"id": "last", "batch": true}));
    assert_eq!(json!([done["success"], done["progress"]]), json!([true, "TODO.md: 2 of 2 landed"]));
    assert_eq!(done["tasks"][1]["commit"], world.sh("git rev-parse HEAD").ok());
    assert_eq!(client.call("run", arguments)["batch"], json!(null));
}
