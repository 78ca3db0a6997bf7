//! The model is sent the same under cohort as by the CLI alone. `docs/agents.md` lists what differs on purpose.

use std::collections::BTreeSet;

use serde_json::json;

use crate::lab::{Lab, Request};
use crate::support::assert_has;

for_each_cli!(whatever_the_user_has_set_up_reaches_the_model);

const SKILL: &str = "---\nname: NAME\ndescription: MARK\n---\nDo it.";
const EXTENSION: &str = r#"export default (pi) => pi.registerTool({name: "NAME", label: "x", description: "MARK",
    parameters: {type: "object", properties: {}}, execute: async () => ({content: []})});"#;
const HOOK: &str = r#"{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo MARK"}]}]}}"#;
const SUB_AGENT: &str = "---\nname: NAME\ndescription: MARK\n---\nHelp.";
const IGNORED: &str = "CLAUDE.local.md\nAGENTS.override.md\nsettings.local.json\n";

/// Each place that a CLI's docs name, from the project or from `~`, with what goes there.
fn places(cli: &str) -> Vec<(&'static str, &'static str)> {
    match cli {
        "pi" => vec![
            ("~/.pi/agent/AGENTS.md", "MARK"),
            ("~/.pi/agent/APPEND_SYSTEM.md", "MARK"),
            ("~/.pi/agent/skills/NAME/SKILL.md", SKILL),
            ("~/.agents/skills/NAME/SKILL.md", SKILL),
            ("~/.pi/agent/extensions/NAME.ts", EXTENSION),
            ("../AGENTS.md", "MARK"),
            ("AGENTS.override.md", "MARK"),
            (".pi/SYSTEM.md", "MARK"),
            (".pi/skills/NAME/SKILL.md", SKILL),
            (".agents/skills/NAME/SKILL.md", SKILL),
            (".pi/extensions/NAME.ts", EXTENSION),
        ],
        "claude" => vec![
            ("~/.claude/CLAUDE.md", "MARK"),
            ("~/.claude/rules/NAME.md", "MARK"),
            ("~/.claude/skills/NAME/SKILL.md", SKILL),
            ("~/.claude/agents/NAME.md", SUB_AGENT),
            ("~/.claude/settings.json", HOOK),
            ("../CLAUDE.md", "MARK"),
            ("CLAUDE.md", "MARK"),
            ("CLAUDE.local.md", "MARK"),
            (".claude/CLAUDE.md", "MARK"),
            (".claude/rules/NAME.md", "MARK"),
            (".claude/rules/NAME.md", "---\npaths: ['sub/*.py']\n---\nMARK"),
            (".claude/skills/NAME/SKILL.md", SKILL),
            (".claude/agents/NAME.md", SUB_AGENT),
            (".claude/settings.json", HOOK),
            ("sub/CLAUDE.md", "MARK"),
        ],
        _ => vec![
            ("~/.codex/AGENTS.md", "MARK"),
            ("~/.codex/skills/NAME/SKILL.md", SKILL),
            ("~/.agents/skills/NAME/SKILL.md", SKILL),
            ("AGENTS.override.md", "MARK"),
            (".agents/skills/NAME/SKILL.md", SKILL),
            (".codex/skills/NAME/SKILL.md", SKILL),
            (".codex/config.toml", "developer_instructions = 'MARK'"),
        ],
    }
}

/// Returns the mark of each place.
fn plant(lab: &Lab, cli: &str) -> Vec<String> {
    let (home, project) = (lab.home(), lab.world.path("project"));
    let plant = |(index, (path, text)): (usize, (&str, &str))| {
        let mark = format!("planted{index}here");
        let path = path.replace("NAME", &mark);
        let file = path.strip_prefix("~/").map_or(project.join(&path), |inner| home.join(inner));
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text.replace("NAME", &mark).replace("MARK", &mark)).unwrap();
        mark
    };
    let marks = places(cli).into_iter().enumerate().map(plant).collect();
    std::fs::write(home.join(".pi/agent/trust.json"), json!({project.to_str().unwrap(): true}).to_string()).unwrap();
    lab.sh(r#"printf '[projects."%s"]\ntrust_level = "trusted"\n' "$PWD" >> ~/.codex/config.toml"#).ok();
    lab.world.repository(&[("sub/a.py", "pass\n"), (".gitignore", IGNORED)]);
    marks
}

fn whatever_the_user_has_set_up_reaches_the_model(cli: &str) {
    let lab = Lab::new();
    let marks = plant(&lab, cli);
    let seen = |request: Request| {
        let counts: Vec<_> =
            places(cli).into_iter().zip(&marks).map(|((path, _), mark)| (path, request.count(mark))).collect();
        (counts, request.tools().into_iter().map(str::to_owned).collect::<BTreeSet<_>>())
    };
    let task = if cli == "claude" { r#"TOOL:Read {"file_path": "sub/a.py"}"# } else { "hello" };
    lab.converse(cli, "", task);
    let bare = seen(lab.last_request());
    assert!(bare.0.iter().all(|(_, count)| *count > 0), "a place is not read even without cohort: {bare:?}");

    lab.agent("helper", &format!("runtime: {cli}"), "You are thorough.");
    for live in [true, false] {
        lab.world.settings(&format!("[runtimes.{cli}]\nlive = {live}"));
        for place in ["", "--worktree"] {
            lab.wait(&lab.with_text(&format!("run helper {place} -"), task).ok(), 0);
            assert_eq!(seen(lab.last_request()), bare, "live = {live} {place}");
            assert_eq!(lab.last_request().count("You are thorough."), 1);
        }
    }
}

#[test]
fn codex_gets_the_users_developer_instructions_before_the_agents() {
    let lab = Lab::new();
    lab.sh("sed -i '1i developer_instructions = \"Be brief.\"' ~/.codex/config.toml").ok();
    lab.agent("helper", "runtime: codex", "You are thorough.");
    lab.wait(&lab.run("helper hello"), 0);
    assert_has(lab.last_request().system_prompt(), &["Be brief.\n\nYou are thorough."]);
}

#[test]
fn pi_loads_nothing_of_an_untrusted_checkout_even_where_worktrees_are_trusted() {
    let lab = Lab::new();
    lab.world.repository(&[(".pi/extensions/x.ts", EXTENSION), (".pi/APPEND_SYSTEM.md", "MARK")]);
    lab.sh(r#"echo "{\"$COHORT_HOME\": true}" > ~/.pi/agent/trust.json"#).ok();
    lab.wait(&lab.run("--worktree --runtime pi worker hello"), 0);
    assert_eq!(lab.last_request().count("MARK"), 0);
}

#[test]
fn claude_takes_another_turn_when_its_background_command_ends() {
    let lab = Lab::new();
    let id = lab.run(r#"claude 'TOOL:Bash {"command": "gate a; mark done", "run_in_background": true}'"#);
    lab.until_requests(2);
    lab.world.open("a");
    lab.wait(&id, 0);
    assert_eq!((lab.world.marks(), lab.requests().len()), (vec!["done".to_owned()], 3));
}

#[test]
fn codex_thinks_its_most_on_a_model_that_can() {
    let lab = Lab::new();
    for (model, effort) in [("gpt-5.6-sol", "max"), ("gpt-5.5", "xhigh")] {
        lab.wait(&lab.run(&format!("codex --thinking max --model {model} hello")), 0);
        assert_eq!(lab.last_request().0["reasoning"]["effort"], effort);
    }
}

#[test]
fn codex_can_commit_in_its_worktree_and_cannot_move_a_branch() {
    let lab = Lab::new();
    // Its sandbox leaves `/tmp` writable, and the world is there.
    lab.sh("printf '[sandbox_workspace_write]\\nexclude_slash_tmp = true\\n' >> ~/.codex/config.toml").ok();
    lab.world.repository(&[("a", "")]);
    let id = lab.run("--worktree codex 'BASH:touch b; git add b; git commit -qm by-agent; git branch mine'");
    lab.wait(&id, 0);
    assert_has(lab.sh(&format!("git log --format=%s refs/cohort/{id}/1")).ok(), &["by-agent"]);
    assert_eq!(lab.sh("git branch --list mine").ok(), "");
}
