//! Agent files that were written for other products.

use serde_json::json;

use crate::agents::{call, replaying};
use crate::definitions::{agent, plan, warnings};
use crate::support::*;

const CODEX_AGENT: &str = "name = \"auditor\"
description = \"Finds holes\"
model = \"tool\"
model_reasoning_effort = \"high\"
sandbox_mode = \"read-only\"
web_search = \"disabled\"
developer_instructions = \"\"\"
Audit the handlers.
Say little.
\"\"\"

[features]
shell_tool = false
";

#[test]
fn a_codex_agent_runs_on_codex_within_its_limits() {
    let mut world = replaying();
    world.write(".codex/agents/other-name.toml", CODEX_AGENT);
    world.write(".codex/agents/scout.md", "Notes, which Codex does not read either.");
    world.write("../home/.codex/agents/mine.toml", "developer_instructions = 'Mine'");
    world.write("../elsewhere/agents/moved.toml", "developer_instructions = 'Moved'");
    assert_eq!(world.cohort("run --dry-run auditor task").code(0).stderr, "");
    world.wait(&world.run("auditor task"), 0);
    let limits = ["--sandbox read-only", "--config=web_search=\"disabled\"", "--config=features.shell_tool=false"];
    assert_has(call(&world, "1-1").0, &limits);
    assert_has(call(&world, "1-1").0, &["--model tool", "model_reasoning_effort=\"high\"", "Audit the handlers."]);
    world.cohort("run auditor task --runtime pi").refused(&[
        "pi cannot hold `auditor`",
        "web_search",
        "--runtime codex",
    ]);
    world.cohort("run --dry-run mine task --runtime pi").code(0);

    assert_eq!([&agent(&world, "mine")["runtime"], &agent(&world, "scout")["scope"]], ["codex", "builtin"]);
    world.set("CODEX_HOME", world.path("elsewhere").display());
    assert!(agent(&world, "moved").is_object() && agent(&world, "mine").is_null());
}

#[test]
fn a_codex_agent_as_people_save_it_gives_the_same_plan() {
    let world = replaying();
    let expected = plan(&world, "a.toml", CODEX_AGENT);
    let other_case = CODEX_AGENT.replace("sandbox_mode", "Sandbox-Mode").replace("read-only", "Read-Only");
    let other_case = other_case.replace("[features]\nshell_tool", "[Features]\nShell_Tool");
    for text in [CODEX_AGENT.replace('\n', "\r\n"), format!("\u{feff}\n\n{CODEX_AGENT}\n"), other_case] {
        assert_eq!(plan(&world, "a.toml", &text), expected, "{text}");
    }
}

#[test]
fn what_a_codex_agent_does_not_get_is_said() {
    let world = replaying();
    world.write("../home/.codex/config.toml", "[mcp_servers.hub]\ncommand = 'hub'");
    let cases = [
        ("nickname_candidates = ['A']", ":1: `nickname_candidates` has no effect"),
        ("\ndeveloper_instruction = 'a'", "did you mean `developer_instructions`"),
        ("sandbox_mode = 'danger-full-access'", "--permissions full"),
        ("approval_policy = 'on-request'", "is denied"),
        ("[sandbox_workspace_write]\nnetwork_access = true", ":2: `sandbox_workspace_write.network_access` has no"),
        ("[mcp_servers.docs]\ncommand = 'a'\nenv.KEY = 'hush'", ":2: `mcp_servers.docs` has no effect"),
        ("[mcp_servers.hub]\ndisabled_tools = ['push']", ":2: `mcp_servers.hub.disabled_tools` turns off every"),
    ];
    for (text, words) in cases {
        let said = warnings(&world, "a.toml", text, "task");
        assert_has(&said, &[words]);
        assert!(said.lines().count() == 1 && !said.contains("hush"), "{said}");
        let call = &plan(&world, "a.toml", text)["chain"][0]["task"]["call"]["agent"];
        let args = Vec::from_iter(text.contains("hub").then_some("--config=mcp_servers.hub.enabled=false"));
        assert_eq!([&call["permissions"], &call["args"]], [&json!("edit"), &json!(args)], "{text}");
    }
}

#[test]
fn a_limit_of_a_codex_agent_that_would_be_lost_is_refused() {
    let world = replaying();
    let cases = [
        ("sandbox_mode = read-only", 2, "not valid TOML"),
        ("sandbox_mode = 'strict'", 2, "not one of read-only"),
        ("sandbox_mod = 'read-only'", 2, "did you mean `sandbox_mode`"),
        ("readonly = true", 2, "did you mean `sandbox_mode`"),
        ("[mcp_servers.a]\nsandbox_mode = 'read-only'", 3, "above the first"),
        ("default_permissions = 'locked'", 2, "not one of :read-only"),
        ("approval_policy = 'untrusted'", 2, "cannot hold"),
        ("tools = ['read']", 2, "Markdown"),
        ("disallowed_tools = ['bash']", 2, "Markdown"),
        ("[features]\nshell_tool = 'false'", 3, "without quotes"),
        ("[shell_environment_policy]\ninherit = 'none'", 3, "cannot hold"),
    ];
    for (text, line, words) in cases {
        world.write(".codex/agents/a.toml", format!("name = 'worker'\n{text}\n"));
        world.cohort("run worker task").refused(&[&format!("a.toml:{line}:"), words, "hint:"]);
    }
    assert_has(world.cohort("agents").stderr, &["a.toml:3:"]);
    world.write(".codex/agents/reviewer.toml", "");
    world.cohort("run reviewer task").refused(&["reviewer.toml:1:", "no keys"]);
}

#[test]
fn tools_as_other_products_write_them_never_come_to_more() {
    let world = replaying();
    let cases = [
        ("tools: ['read', 'hub/*', 'My Docs/find']", "read mcp__hub__* mcp__My_Docs__find", ""),
        ("tools: [read/*, edit/createFile, ext/a.ts]", "read edit/createFile ext/a.ts", ""),
        ("tools: ['read', 'run bash tests']", "read", ":2: `tools`: no runtime has a tool called `run bash tests`"),
        ("tools:\n  - \"run bash tests\"", "", "left out"),
        ("tools: 'Read Grep'", "read grep", ""),
        ("tools: {write: false, bash: false}", "read grep find ls", ""),
        (
            "tools:\n  edit: false\n\n  Write: true # docs\n  glob: no\n  webfetch: true",
            "read grep bash write webfetch",
            "",
        ),
        ("tools:\n  read: true\n  list: true", "read ls", ""),
        ("tools:\n  '*': false\n  grep: true\n  hub_*: true", "grep", "`hub_*`"),
        ("permission:\n  edit: deny\n  bash: ask\n  webfetch: allow", "read grep find ls webfetch", "nobody is there"),
        ("permission:\n  bash:\n    'git push': deny", "read grep find ls edit write", "these patterns"),
        ("tools: read, bash\npermission:\n  '*': deny\n  read: allow\n  edit: allow", "read", ""),
        ("tools: hub/*, docs/*\ndisallowedTools: hub/push", "mcp__docs__*", "it gets none"),
        ("tools: hub/pull, read\ndisallowedTools: mcp__hub", "read", ""),
    ];
    for (keys, tools, words) in cases {
        let said = warnings(&world, ".claude/agents/a.md", &format!("---\n{keys}\n---\nPrompt"), "task");
        assert_eq!(agent(&world, "a")["tools"], json!(tools.split_whitespace().collect::<Vec<_>>()), "{keys}");
        assert!(said.contains(words) && said.contains("a.md") != words.is_empty(), "{keys}: {said}");
    }
    let refused = [
        ("tools:\n  bash: maybe", ":2:"),
        ("tools:\n  wrte: false", ":2:"),
        ("tools:\n  bash: false\n  bash: true", ":4:"),
        ("tools:\n  '*_push': false", ":2:"),
        ("permission:\n  external_directory: deny", ":2:"),
        ("permission: read-only", ":2:"),
    ];
    for (keys, line) in refused {
        world.write("a.md", format!("---\n{keys}\n---\nPrompt"));
        world.cohort("run a.md task").refused(&[&format!("a.md{line}"), "hint:"]);
    }
    let sandboxed = plan(&world, "a.md", "---\nsandbox_mode: read-only\n---\nPrompt");
    assert_has(sandboxed.to_string(), &[r#""permissions":"read-only""#]);
}
