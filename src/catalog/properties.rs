//! The parsers never panic, and an agent never gets more tools than it asked for.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use super::agent;
use super::chain::{self, Format};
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

/// The ways that people write a list of tools.
fn written(tools: &[&str], style: usize) -> String {
    match style {
        0 => format!("tools: {}", tools.join(", ")),
        1 => format!("Tools: {tools:?} # for now"),
        2 => tools.iter().fold("tools:".into(), |text, tool| format!("{text}\n  - {tool} # why\n")),
        3 => format!("tools:{}", tools.join(" ")),
        4 => format!("allowed-tools : '{}'", tools.join(",")),
        _ => format!("  tools: {}", tools.join(", ")),
    }
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_agent_has_at_most_the_tools_it_asked_for(
        before in prop::collection::vec(line(), 0..6),
        after in prop::collection::vec(line(), 0..6),
        asked in subsequence(vec!["Read", "grep", "Glob", "Bash", "edit"], 0..4),
        style in 0..6usize,
    ) {
        let text = format!("---\n{}\n{}\n{}\n---\ntools: write", before.join("\n"), written(&asked, style), after.join("\n"));
        if let Ok(agent) = agent::parse(Path::new("a.md"), &text) {
            let asked: Vec<String> = asked.iter().filter_map(|tool| tools::canonical(tool)).collect();
            // A stray line below the list can only add a name that is no tool's.
            let granted = agent.tools.unwrap_or_else(tools::usual).into_iter().filter(|tool| tools::usual().contains(tool));
            prop_assert!(granted.into_iter().all(|tool| asked.contains(&tool)), "{text}");
        }
    }

    #[test]
    fn a_chain_is_read_or_refused_with_a_line(lines in prop::collection::vec(line(), 0..10), fenced: bool) {
        let text = format!("{}{}", if fenced { "---\nname: a\n---\n" } else { "" }, lines.join("\n"));
        for format in [Format::Json, Format::Yaml, Format::Markdown] {
            match chain::parse(Path::new("c"), &text, "c", format) {
                Ok(chain) => prop_assert!(!chain.chain.is_empty()),
                Err(error) => prop_assert!(error.message.split(':').nth(1).is_some_and(|line| line.parse::<u32>().is_ok()), "{error}"),
            }
        }
    }
}
