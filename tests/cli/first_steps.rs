//! What a newcomer meets first: the help, `init`, completions, and the examples of the manual.

use std::fs;

use serde_json::json;

use crate::agents::replaying;
use crate::support::*;

#[test]
fn the_help_goes_by_job_and_knows_other_words() {
    let world = World::new();
    let help = world.cohort("--help").ok();
    assert!(
        help.find("Start work:  cohort run") < help.find("Look after it:") && help.contains("\n  cancel "),
        "{help}"
    );
    for word in ["stop", "kill"] {
        let said = world.cohort(&format!("{word} last")).code(2).stderr;
        assert!(said.contains("'cancel'") && !said.contains("'top'"), "{said}");
    }
    assert_has(world.cohort("docs Chains").ok(), &["# Chains"]);
    world.cohort("docs chians").refused(&["did you mean `chains`"]);
}

#[test]
fn logs_result_and_diff_are_of_the_last_run_and_only_what_matters_is_said() {
    let world = World::new();
    world.repository(&[("a", "")]);
    world.settings("[runtimes.plain]\ncommand = ['cat']\n[runtimes.bad]\nformat = 'pi'\ncommand = ['sh', '-c', 'echo no key was found >&2; false']");
    world.wait(&world.chain("[{run: echo new > a}, {run: echo done}]", "--worktree"), 0);
    assert_eq!(world.cohort("result").ok(), "done");
    assert_has(world.cohort("logs").ok() + &world.cohort("diff").ok(), &["── step 2", "+new"]);
    assert!(!world.cohort("status last").ok().contains("no changes"));
    let said = world.cohort("run -w --worktree plain task").code(0).stderr;
    assert!(said.contains("no changes") && !said.contains("cost unknown"), "{said}");
    assert_eq!(world.cohort("run -w bad task").code(1).stderr.matches("no key was found").count(), 1);
}

#[test]
#[ignore = "needs tmux"]
fn the_progress_fits_sixty_columns() {
    let world = crate::talk::live();
    crate::talk::add_live_agent(&world, crate::usage::PRICE);
    let long = "a title that goes on and on, well past the edge of a small window";
    world.write(
        "a.chain.yaml",
        json!([{"agent": "live", "label": long, "model": long, "task": "a"}, {"run": "gate a"}]).to_string(),
    );
    world.sh(&format!("tmux -S ../tmux new -d -x 60 -y 20 \"cohort run -w --label '{long}' a.chain.yaml\"")).ok();
    until("it shows each state, time and cost", || {
        let screen = world.sh("tmux -S ../tmux capture-pane -p").ok();
        let has = |words: [&str; 3]| screen.lines().any(|line| words.iter().all(|word| line.contains(word)));
        has(["running", "s  ", "$1.00"]) && has(["complete", "s  ", "$1.00"])
    });
    world.open("a");
}

#[test]
fn init_writes_what_works_and_replaces_nothing() {
    let world = replaying();
    world.repository(&[("Makefile", "test:\n"), ("sub/a", "")]);
    world.program("make", "#!/bin/sh\nmark make $1\n");
    assert_eq!(each(&world.sh("cd sub; cohort init --json").json(), "created"), json!([true, true, true]));
    let started = world.cohort("run change task");
    assert_eq!(started.stderr, "");
    world.wait(&started.ok(), 0);
    // The trial, and three attempts, since a replayed reviewer accepts nothing.
    assert_eq!(world.marks(), ["make test"; 4]);
    world.sh("sed -i 's/^# \\([a-zA-Z]* = \\)/\\1/' $COHORT_CONFIG; grep -c ^[ds] $COHORT_CONFIG | grep -q 3; cohort check change").ok();
    world.write(".cohort/chains/change.chain.yaml", "mine");
    assert_eq!(each(&world.cohort("init --no-trial --json").json(), "created"), json!([false, false, false]));
    assert_eq!(world.read(".cohort/chains/change.chain.yaml"), "mine");
}

#[test]
fn ones_own_agent_or_chain_comes_before_a_shipped_chain() {
    let world = replaying();
    assert_eq!(world.cohort("check review --json").json()["mode"], "chain");
    world.write(".cohort/agents/review.md", "---\nname: review\ndescription: mine\n---\nReview.");
    world.write(".cohort/chains/survey.chain.yaml", "[{run: echo mine}]");
    assert_eq!(world.cohort("check review --json").json()["mode"], "single");
    assert_eq!(world.run("-w survey"), "mine");
    assert_eq!(
        each(&world.cohort("chains --json").json(), "name"),
        json!(["survey", "backlog", "fix-lints", "until-green"])
    );
}

#[test]
fn bash_completes_runs_agents_and_chains() {
    let world = World::new();
    let id = world.run("-- true");
    world.write(".cohort/chains/scan.chain.yaml", "[{run: 'true'}]");
    let complete = |line: &str| {
        let call = r#"source <(cohort completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_TYPE=9
            $(complete -p cohort | sed 's/.*-F \([^ ]*\).*/\1/') cohort "${@: -1}" 2>/dev/null; echo "${COMPREPLY[@]}""#;
        Output::from(world.command("bash").args(["-c", call, "bash", "cohort"]).args(line.split(' ')).output().unwrap())
            .ok()
    };
    assert_eq!(complete(&format!("logs {}", &id[..4])), id);
    assert_eq!(complete("run sc"), "scout scan");
    assert_eq!(complete("run scout,pl"), "scout,planner");
    assert_eq!(complete("can"), "cancel");
}

/// A unit test parses the `cohort` commands of the shell examples.
#[test]
fn every_example_of_the_manual_is_valid() {
    let top = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([top.join("README.md")]);
    let world = replaying();
    world.repository(&[(".cohort/chains/release-notes.chain.yaml", "{inputs: {since: v1}, chain: [{run: 'true'}]}")]);
    // What a fragment may rely on.
    let before: String = ["review", "targets", "crates"]
        .map(|name| format!("- {{run: 'true', as: {name}, outputSchema: {{}}}}\n"))
        .concat();
    let check = |file: &str, text: &str| {
        world.write(file, text);
        world.cohort(&format!("check {file}"))
    };
    let mut count = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        for block in fs::read_to_string(&page).unwrap().split("```").skip(1).step_by(2) {
            let (language, text) = block.split_once('\n').unwrap();
            let is_project = text.starts_with("# .cohort/config.toml");
            let is_settings = language == "toml" && !is_project && !text.contains("developer_instructions");
            world.settings(if is_settings { text } else { "" });
            let outcome = match language {
                "" | "text" => continue,
                "sh" => world.command("sh").args(["-nc", text]).output().unwrap().into(),
                "json" => {
                    serde_json::from_str::<serde_json::Value>(text).unwrap();
                    continue;
                }
                "yaml" if text.starts_with('-') => {
                    check("a.chain.yaml", &format!("inputs: {{area: a}}\nchain:\n{before}{text}"))
                }
                "yaml" if text.contains("chain:") => check("a.chain.yaml", text),
                "yaml" => check("a.chain.yaml", &format!("{text}chain: [{{run: 'true'}}]")),
                "markdown" => check(if text.contains("\n## ") { "a.chain.md" } else { "a.md" }, text),
                "toml" if text.contains("developer_instructions") => check("a.toml", text),
                "toml" if is_project => {
                    world.write("example/.cohort/config.toml", text);
                    world.sh("cd example && git init -q && cohort trust")
                }
                // These are Codex's own settings, which a test of the real CLIs uses.
                "toml" if text.contains("env_vars") => continue,
                "toml" => world.cohort("agents"),
                other => panic!("nothing checks {other}"),
            };
            assert!(
                outcome.code == 0 && !outcome.stderr.contains("unknown key"),
                "{}:\n{text}{outcome:?}",
                page.display()
            );
            count += 1;
        }
    }
    assert!(count > 40, "{count}");
}
