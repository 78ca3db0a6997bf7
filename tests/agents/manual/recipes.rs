//! `docs/recipes.md`, with a test for each section.

use serde_json::json;

use super::github::GitHub;
use super::page;
use super::reader::Reader;
use super::shop::{self, DISCOUNT, DOCSTRING, NODE_DISCOUNT, RECEIPT, RUST_DISCOUNT};
use super::tools;
use crate::support::{assert_has, make_due, until};

const PAGE: &str = "docs/recipes.md";

const PYTHON: &str = "A Python project";
const NODE: &str = "A Node project";
const RUST: &str = "A Rust project";
const NIGHTLY: &str = "A backlog every night";
const TEAM: &str = "A team on GitHub";
const FROM_AN_AGENT: &str = "From Claude Code, Codex or pi";

for_each_cli!(an_agent_hands_the_backlog_over_and_reports);

fn recipe(heading: &str, cli: &str) -> Reader {
    let page = page::read(PAGE);
    let (_, text) = page::sections(&page).find(|(found, _)| *found == heading).expect(heading);
    Reader::new(text, cli)
}

#[test]
fn every_recipe_has_a_test() {
    let page = page::read(PAGE);
    let headings: Vec<&str> = page::sections(&page).map(|(heading, _)| heading).collect();
    assert_eq!(headings, [PYTHON, NODE, RUST, NIGHTLY, TEAM, FROM_AN_AGENT]);
    assert!(page::examples(page::opening(&page)).is_empty());
}

#[test]
fn a_python_project_gets_a_virtualenv_in_each_worktree() {
    let mut reader = recipe(PYTHON, "pi");
    shop::in_python(&reader, &shop::backlog(&[DISCOUNT.title]));
    reader.script_tasks(&[DISCOUNT]);

    reader.run("cohort init");
    reader.run("git add .cohort");

    reader.assert_landed("T1");
    reader.sh("test ! -e .venv").ok();
    assert_has(reader.sh("uv run python -m pytest").ok(), &["3 passed"]);
    reader.finish();
}

#[test]
fn a_stale_lock_file_that_no_landing_could_pass_with_fails_the_trial() {
    let reader = recipe(PYTHON, "pi");
    shop::in_python(&reader, "");
    reader.sh("sed -i '/^version/s/= .*/= \"9.9\"/' pyproject.toml && git commit -qam 'Raise the version'").ok();

    assert_has(reader.sh("cohort init 2>&1").code(1).stdout, &["it rewrites uv.lock", "commit"]);
}

#[test]
fn a_node_project_gets_its_packages_and_an_ignored_file_in_each_worktree() {
    let mut reader = recipe(NODE, "claude");
    shop::in_node(&reader);
    reader.script_tasks(&[NODE_DISCOUNT]);

    reader.run("echo .env >> .worktreeinclude");
    reader.run("git add .cohort");

    reader.assert_landed("T1");
    reader.sh("test ! -e node_modules").ok();
    assert_eq!(reader.sh("git ls-files .env").ok(), "");
    assert_has(reader.sh("npm ci && npm test").ok(), &["pass 2"]);
    reader.finish();
}

#[test]
fn a_rust_project_is_built_in_each_worktree() {
    let mut reader = recipe(RUST, "codex");
    shop::in_rust(&reader);
    reader.script_tasks(&[RUST_DISCOUNT]);

    reader.run("cohort init");
    reader.run("git add .cohort");

    reader.assert_landed("T1");
    reader.sh("test ! -e target").ok();
    assert_has(reader.sh("cargo test").ok(), &["2 passed"]);
    reader.finish();
}

#[test]
fn a_schedule_lands_the_task_that_was_added_since_it_was_tried() {
    let mut reader = recipe(NIGHTLY, "claude");
    shop::after_init(&reader, &shop::backlog(&[DISCOUNT.title]));
    reader.script_tasks(&[DISCOUNT, RECEIPT]);

    reader.skip(&["cohort cron --install"]);
    tools::pretend_cron_is_installed(&reader.lab);
    reader.run("cohort schedule add");
    reader.run("cohort schedule run");
    reader.assert_landed("T1");

    reader.run("echo '- [ ] T2");
    make_due(&reader.lab.world, "backlog");
    assert_has(reader.sh("cohort reconcile").ok(), &["fired"]);
    reader.sh("cohort wait --batch --timeout 120").ok();
    reader.run("cohort schedule list");
    reader.assert_landed("T1 T2");
    reader.finish();
}

#[test]
fn an_issue_becomes_a_request_that_answers_its_reviewer_and_is_merged() {
    let mut reader = recipe(TEAM, "pi");
    shop::after_init(&reader, "");
    // A teammate has committed the project's file.
    reader.sh("cohort trust --revoke").ok();
    reader.lab.world.settings("[github]\npollInterval = '1s'\n");
    reader.script_tasks(&[DOCSTRING, DISCOUNT]);
    let github = GitHub::start(&reader.lab);
    let issue = json!({"title": DISCOUNT.title, "body": "", "author": "alice", "labels": {"agent": "alice"}});
    github.call(&reader.lab, "issue", issue);

    // The mock's `gh` is logged in already.
    reader.skip(&["gh auth login", "cohort cron --install"]);
    tools::pretend_cron_is_installed(&reader.lab);
    reader.run("cohort trust");
    reader.run_expecting("cohort run --issues", 3);

    let comment = json!({"number": 2, "author": "alice", "body": DOCSTRING.title});
    github.call(&reader.lab, "comment", comment);
    until("the reviewer has a reply", || {
        reader.sh("cohort reconcile").ok();
        github.call(&reader.lab, "item", json!({"number": 2}))["comments"].to_string().contains(DOCSTRING.answer)
    });
    github.call(&reader.lab, "merge", json!({"number": 2, "deletes": "button"}));
    until("cohort has seen the merge", || reader.sh("cohort reconcile; cohort wait --batch --timeout 120").code == 0);
    reader.run("cohort wait --batch");

    assert_eq!(github.call(&reader.lab, "item", json!({"number": 1}))["state"], "CLOSED");
    drop(github);
    reader.sh("git pull -q --ff-only ../remote main").ok();
    assert_has(reader.lab.world.read("shop.py"), &["discount=0", "The discount is in percent."]);
    assert_has(reader.sh("uv run python -m pytest").ok(), &["3 passed"]);
    reader.finish();
}

/// Sets `cli` up as `docs/trees.md` says, and returns the directives with which it hands `TODO.md` over.
fn connect(reader: &Reader, cli: &str) -> String {
    if cli == "pi" {
        return "BASH:cohort docs backlogs > /dev/null\nBASH:cohort run --each TODO.md --land --wait worker".to_owned();
    }
    let trees = page::read("docs/trees.md");
    let command = format!("{cli} mcp add");
    let add = page::block_with(&trees, "sh", &command).lines().find(|line| line.starts_with(&command));
    reader.sh(add.unwrap()).ok();
    if cli == "codex" {
        let settings = page::block_with(&trees, "toml", "env_vars").replace("OPENAI_API_KEY", "SCRIPTED_API_KEY");
        reader.lab.world.write("../codex.toml", settings);
        reader.sh("cat ../codex.toml >> ~/.codex/config.toml").ok();
    }
    let prefix = if cli == "codex" { "mcp__cohort." } else { "mcp__cohort__" };
    let run = json!({"target": "worker", "each": "TODO.md", "land": true});
    let wait = json!({"id": "last", "batch": true, "timeoutSeconds": 100});
    format!("TOOL:{prefix}run {run}\nTOOL:{prefix}wait {wait}")
}

fn an_agent_hands_the_backlog_over_and_reports(cli: &str) {
    let mut reader = recipe(FROM_AN_AGENT, cli);
    shop::after_init(&reader, &shop::backlog(&[DISCOUNT.title]));
    reader.script_tasks(&[DISCOUNT]);
    let directives = connect(&reader, cli);
    reader.script_reply("TODO.md to cohort", &directives);

    for shown in ["claude", "codex", "pi"] {
        if shown == cli {
            // The scripted model's report is what its tools have returned.
            assert_has(reader.run(shown), &["1 of 1 landed"]);
        } else {
            // That CLI has a test of its own.
            reader.skip(&[shown]);
        }
    }
    reader.run("git log");
    reader.assert_landed("T1");
    reader.finish();
}
