//! What holds for any definition or template, however badly it is written.

use std::path::Path;

use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::chain::{self, Format};
use super::{agent, codex_agent, front_matter, read_text};
use crate::fuzz::config;
use crate::model::limits::Limits;
use crate::model::task::Permissions;
use crate::model::template::{self, Piece, Scope};
use crate::model::tools;

/// Lines of the kinds that real files hold, and some noise.
fn line() -> impl Strategy<Value = String> {
    let known = vec![
        "",
        "# a comment",
        "name: a",
        "description: Use when: it fails",
        "description: >",
        "description: \"quoted",
        "  indented",
        "<example>",
        "</example>",
        "user: \"do it\"",
        "Context: é",
        "model: inherit",
        "color: red",
        "memory:",
        "  scope: project",
        "- stray",
        "## scout",
        "## ",
        "```",
        "~~~",
        "as: x",
        "reads: a+b",
        "outputSchema: {",
        "Task: go",
        "- run: [a, {b}]",
        "chain:",
        "  - {agent: a, count: 1e99}",
        "&a [*a]",
        "{\"chain\": [",
        "]}",
        "'",
        ":",
    ];
    prop_oneof![8 => select(known).prop_map(str::to_owned), 1 => "[ -,.-~é\t]{0,12}"]
}

/// Lines, a few of which are a real key with an unlikely value.
fn definition() -> impl Strategy<Value = String> {
    let key = "name|description|tools|disallowedTools|model|skills|reads|output|outputSchema|timeout|count|as|readonly";
    let value = r#"([-\[\]{}(),:#"'|>+*&!\\ \t\u{a0}\u{2028}\u{85}é]|a|1|Read|true|\n  ){0,8}"#;
    let setting = (key, value).prop_map(|(key, value)| format!("{key}: {value}"));
    let lines = prop::collection::vec(prop_oneof![line(), setting], 0..5).prop_map(|lines| lines.join("\n")).boxed();
    (lines.clone(), lines, 0..4).prop_map(|(head, body, shape)| match shape {
        0 => format!("{head}\n{body}"),
        1 => format!("## scout\n{body}"),
        2 => format!("---\n{head}\n---"),
        _ => format!("\n---\n{head}\n---\n## scout\n{body}\n"),
    })
}

/// Whether a message about the file `f` names a line that `text` has.
fn names_a_line(message: &str, text: &str) -> bool {
    let line = message.strip_prefix("f:").and_then(|rest| rest.split(':').next()?.parse().ok());
    line.is_some_and(|line| (1..=text.lines().count().max(1)).contains(&line))
}

fn spelling(piece: Piece) -> String {
    match piece {
        Piece::Text(text) => text.into(),
        Piece::Brace => template::AS_IS.into(),
        Piece::Task => "{task}".into(),
        Piece::Previous => "{previous}".into(),
        Piece::ChainDir => "{chain_dir}".into(),
        Piece::Until => "{until}".into(),
        Piece::Diff => "{diff}".into(),
        Piece::Input(name) => format!("{{inputs.{name}}}"),
        Piece::Output(name, None) => format!("{{outputs.{name}}}"),
        Piece::Output(name, Some(path)) => format!("{{outputs.{name}.{path}}}"),
        Piece::Item(name, None) => format!("{{{name}}}"),
        Piece::Item(name, Some(path)) => format!("{{{name}.{path}}}"),
    }
}

/// The ways that people write a list of tools.
fn written(tools: &[&str], style: usize) -> String {
    match style {
        0 => format!("tools: {}", tools.join(", ")),
        1 => format!("Tools: {tools:?} # for now"),
        2 => tools.iter().fold("tools:".into(), |text, tool| format!("{text}\n  - {tool} # why\n")),
        3 => format!("tools:{}", tools.join(" ")),
        4 => format!("allowed-tools : '{}'", tools.join(",")),
        5 => format!("tools: {:?}", [tools, &["run bash or edit", "a server/*"]].concat()),
        6 => tools.iter().fold("tools:\n  '*': false".into(), |text, tool| format!("{text}\n  {tool}: true")),
        _ => format!("  tools: {}", tools.join(", ")),
    }
}

/// The ways that people take a tool away.
fn forbidden(tool: &str, style: usize) -> String {
    match style {
        0 => format!("tools:\n  webfetch: true\n  '{tool}': false # why"),
        1 => format!("Tools: {{'*': true, \"{tool}\": No}}"),
        2 => format!("tools: read, bash, edit, hub/*\npermission:\n  '{tool}': ask"),
        3 => format!("permission:\n  '{tool}':\n    '*': allow\n    'rm *': deny"),
        _ => format!("disallowedTools: ['{tool}']\ntools: read, bash, edit, mcp__hub"),
    }
}

/// Lines of the kinds that Codex's agent files hold, and some noise.
fn toml_line() -> impl Strategy<Value = String> {
    let known = vec![
        "",
        "name = 'a'",
        "developer_instructions = '''\nsandbox_mode = 'danger-full-access'\n'''",
        "Sandbox-Mode = 'workspace-write'",
        "default_permissions = ':danger-full-access'",
        "approval_policy = 'on-request'",
        "features.shell_tool = true",
        "web_search = 'live'",
        "[mcp_servers.a]",
        "[[skills.config]]",
        "[[other]]",
        "[features]",
        "[metadata]",
        "enabled = false",
    ];
    prop_oneof![12 => select(known).prop_map(str::to_owned), 1 => "[ -\"$-~é]{0,8}"]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_agent_has_at_most_the_tools_it_asked_for(
        before in prop::collection::vec(line(), 0..6),
        after in prop::collection::vec(line(), 0..6),
        asked in subsequence(vec!["Read", "grep", "Glob", "Bash", "edit"], 0..4),
        style in 0..8usize,
    ) {
        // A `*` below an empty list asks for every tool.
        let after: Vec<String> = after.iter().map(|line| if asked.is_empty() { line.replace('*', "") } else { line.clone() }).collect();
        let text = format!("---\n{}\n{}\n{}\n---\ntools: write", before.join("\n"), written(&asked, style), after.join("\n"));
        if let Ok(agent) = agent::parse(Path::new("a.md"), &text) {
            let asked: Vec<String> = asked.iter().filter_map(|tool| tools::canonical(tool)).collect();
            // A stray line below the list can only add a name that is no tool's.
            let granted = agent.tools.unwrap_or_else(tools::usual).into_iter().filter(|tool| tools::usual().contains(tool));
            prop_assert!(granted.into_iter().all(|tool| asked.contains(&tool)), "{text}");
        }
    }

    #[test]
    fn a_tool_that_is_taken_away_is_never_given(
        before in prop::collection::vec(line(), 0..3),
        after in prop::collection::vec(line(), 0..3),
        (tool, given) in select(vec![("Bash", "bash"), ("edit", "edit"), ("read", "read"), ("hub/push", "mcp__hub"), ("hub/*", "mcp__hub")]),
        style in 0..5usize,
    ) {
        let text = format!("---\n{}\n{}\n{}\n---\n", before.join("\n"), forbidden(tool, style), after.join("\n"));
        // Within an example, a key is a quotation.
        if let Ok(agent) = agent::parse(Path::new("a.md"), &text.replace("example>", "")) {
            let is_given = |name: &String| name == given || name.starts_with(&format!("{given}__"));
            prop_assert!(agent.tools.is_some_and(|tools| !tools.iter().any(is_given)), "{text}");
        }
    }

    #[test]
    fn a_codex_agent_keeps_its_sandbox_or_is_refused_with_a_line(
        before in prop::collection::vec(toml_line(), 0..4),
        after in prop::collection::vec(toml_line(), 0..4),
        key in "sandbox_mode|SANDBOX_MODE|sandboxMode|sandbox|sandbx_mode",
        value in "read-only|Read_Only| readonly|read",
    ) {
        let text = format!("{}\n{key} = '{value}'\n{}", before.join("\n"), after.join("\n"));
        match codex_agent::parse(Path::new("f"), &text) {
            Ok(agent) => {
                prop_assert_eq!(agent.permissions, Some(Permissions::ReadOnly), "{}", text);
                prop_assert!(agent.codex_limits.iter().all(|limit| limit.contains("false")), "{text}");
            }
            Err(error) => prop_assert!(names_a_line(&error.message, &text) && error.hint.is_some(), "{error}"),
        }
    }

    #[test]
    fn a_chain_is_read_or_refused_with_a_line(lines in prop::collection::vec(line(), 0..10), fenced: bool) {
        let text = format!("{}{}", if fenced { "---\nname: a\n---\n" } else { "" }, lines.join("\n"));
        for format in [Format::Json, Format::Yaml, Format::Markdown] {
            match chain::parse(Path::new("c"), &text, "c", format, &Default::default()) {
                Ok(chain) => prop_assert!(!chain.chain.is_empty()),
                Err(error) => prop_assert!(error.message.split(':').nth(1).is_some_and(|line| line.parse::<u32>().is_ok()), "{error}"),
            }
        }
    }

    #[test]
    fn a_refusal_names_a_line_of_the_file(text in definition()) {
        let path = Path::new("f");
        for error in [agent::parse(path, &text).err(), chain::parse(path, &text, "f", Format::Markdown, &Default::default()).err()].iter().flatten() {
            prop_assert!(names_a_line(&error.message, &text), "{error}");
        }
    }

    #[test]
    fn fields_and_the_body_are_on_the_lines_that_they_name(text in definition()) {
        if let Ok(Some(document)) = front_matter::parse(Path::new("f"), &text, &["name", "description"]) {
            let lines: Vec<&str> = text.split('\n').collect();
            for field in &document.fields {
                prop_assert_eq!(front_matter::key_of(lines[field.line - 1]).map(|(key, _)| key), Some(field.key));
            }
            prop_assert!(document.body.is_empty() || lines[document.body_line - 1..].join("\n") == document.body);
        }
    }

    #[test]
    fn line_endings_and_a_byte_order_mark_change_nothing(text in definition(), ending in "\n|\r\n|\r", mark in "\u{feff}?") {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, mark + &text.replace('\n', &ending)).unwrap();
        prop_assert_eq!(read_text(&super::OwnFiles, file.path(), &Limits::default()).unwrap(), text);
    }

    #[test]
    fn a_quoted_value_is_read_back(value in r#"[a #:,"'\\é\[|>-]{0,8}"#, is_double: bool, comment in r#"( # (why|it's|"so"))?"#) {
        let quoted = if is_double { serde_json::to_string(&value).unwrap() } else { format!("'{}'", value.replace('\'', "''")) };
        let text = format!("---\noutput: {quoted}{comment}\n---\n");
        let document = front_matter::parse(Path::new("f"), &text, &["output"]).unwrap().unwrap();
        prop_assert_eq!(document.fields[0].scalar(), value, "{}", text);
    }

    #[test]
    fn the_steps_of_a_markdown_chain_are_read_back(
        tasks in prop::collection::vec("Do( it|\n\nthen|\n### a|\n```\n## a\n```\nso|\n~~~~\n~~~\n## a\n~~~~\nso|\n```a```| ## é){0,4}", 1..4),
    ) {
        let text: String = tasks.iter().map(|task| format!("## scout\nmodel: m\n\n{task}\n\n")).collect();
        let chain = chain::parse(Path::new("f"), &text, "f", Format::Markdown, &Default::default()).unwrap();
        let found: Vec<String> = chain.chain.iter().filter_map(|step| step.task.clone()).map(|task| task.0).collect();
        prop_assert_eq!(found, tasks);
    }

    #[test]
    fn the_pieces_of_a_template_spell_it(
        text in r"(\{|\}|\{task\}|\{as-is:|\{item|\{outputs\.|\{inputs\.|diff|until|previous|chain_dir|\.|é|a| ){0,10}",
        in_fan_out: bool,
        in_loop: bool,
    ) {
        let items = Vec::from_iter(in_fan_out.then(|| "item".to_owned()));
        let pieces = template::split(&text, Scope { items: &items, in_loop, has_diff: true });
        prop_assert_eq!(pieces.iter().filter(|piece| **piece == Piece::Task).count(), text.matches("{task}").count());
        prop_assert!(in_loop || !pieces.contains(&Piece::Until));
        prop_assert_eq!(pieces.into_iter().map(spelling).collect::<String>(), text);
    }
}

/// The processor time, in microseconds, that all the parsers take over `text`. Other load does not add to it.
fn work(text: &str) -> i64 {
    let used = || {
        let usage = ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap();
        usage.num_microseconds()
    };
    let start = used();
    let _ = agent::parse(Path::new("f"), text);
    let _ = chain::parse(Path::new("f"), text, "f", Format::Markdown, &Default::default());
    template::split(text, Scope::default());
    used() - start
}

#[test]
fn sixteen_times_the_text_is_not_far_more_than_sixteen_times_the_work() {
    let table = [
        ("", "{", ""),
        ("", "{a.", ""),
        ("", "## a\n", ""),
        ("## a\n", "```\n", ""),
        ("## a\n", "model: m\n", ""),
        ("## a\n", "keyN: v\n", ""),
        ("---\n", "keyN: v\n", "---\n## a"),
        ("---\ndescription: a\n", "<example>\ntools: a\n", "</example>\n---"),
        ("---\ntools: ", "(", "\n---"),
        ("---\ntools: ", "toolN, ", "\n---"),
        ("---\nname: ", "' #", "\n---"),
        ("---\ntools: LIST\ndisallowedTools: ", "otherN, ", "\n---"),
    ];
    let mut slow = Vec::new();
    for (start, part, end) in table {
        let [small, large] = [250, 4000].map(|count| {
            let repeated = |part: &str| (0..count).map(|n| part.replace('N', &n.to_string())).collect::<String>();
            work(&format!("{}{}{end}", start.replace("LIST", &repeated("toolN, ")), repeated(part)))
        });
        // The clock may tick only every few milliseconds.
        if large > 64 * (small + 4000) {
            slow.push((start, part, small, large));
        }
    }
    assert_eq!(slow, []);
}
