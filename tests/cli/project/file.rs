//! What the file may say.

use serde_json::json;

use super::*;

const EVERY_KEY: &str = r#"verify = """
true
test -e a"""
setup = "true"
cache = ["./.mypy_cache/", "sub/target"]
protect = ["tests/**", "!tests/data", "Makefile"]
review = "reviewer"
parallelChecks = 4
env = { PORT = "{port}", DEPTH = 2 }
worktree = true
runtime = "live"
retries = 2
timeout = "1h"
maxCost = 3
"#;

#[test]
fn every_key_reaches_the_plan_however_the_file_was_saved() {
    let world = project(EVERY_KEY);
    let expected = json!({
        "verify": "true\ntest -e a",
        "setup": "true",
        "cache": [".mypy_cache", "sub/target"],
        "protect": ["tests/**", "!tests/data", "Makefile"],
        "review": "reviewer",
        "parallelChecks": 4,
        "env": {"PORT": "{port}", "DEPTH": "2"},
        "defaults": {"worktree": true, "sandbox": null, "runtime": "live", "retries": 2, "timeout": 3_600_000, "maxCost": 3.0},
    });
    let rules = || plan(&world, &completed(&world, "run -- true"))["project"].take();
    assert_eq!(rules(), expected);
    // These are the same contents, so the trust holds.
    world.write(FILE, format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n")));
    assert_eq!(rules(), expected);
    world.project(&EVERY_KEY.replace("parallelChecks = 4", "\n\nparallel_checks = '4'").replace("maxCost", "MAX-COST"));
    assert_eq!(rules(), expected);
    world.project("protect = []");
    assert_eq!(rules(), json!({"protect": []}));
}

#[test]
fn a_fault_is_refused_with_its_line_and_a_hint() {
    let world = crate::branches::repository();
    world.settings("sandbox = { write = ['~/cache'], hide = ['~/cache/keys'] }");
    let faults = [
        ("verfy = 'x'", 2, "did you mean `verify`"),
        ("worktreeSetup = 'x'", 2, "did you mean `setup`"),
        ("permissions = 'full'", 2, "no key `permissions`"),
        ("verify = make test", 2, "it is TOML"),
        ("verify = ['a', 'b']", 2, "takes text in quotes"),
        ("verify = 'make\u{a0}test'", 2, "no-break space"),
        ("verify = false", 2, "takes text in quotes"),
        ("verify = ' '", 2, "is empty"),
        ("verify = \"a\\u0000\"", 2, "NUL"),
        ("max_cost = 1\nmaxCost = 2", 3, "on line 2 already"),
        ("maxCost = -1", 2, "US dollars"),
        ("maxCost = nan", 2, "`maxCost`"),
        ("retries = 1.5", 2, "whole number"),
        ("timeout = 'soon'", 2, "`timeout`"),
        ("timeout = 01:00:00", 2, "time of day"),
        ("parallelChecks = 0", 2, "at least 1"),
        ("[worktree]\nsetup = 'x'", 2, "worktree = true"),
        ("review = 'reviwer'", 2, "did you mean `reviewer`"),
        ("protect = [\n  'tests',\n  'a[',\n]", 4, "unclosed"),
        ("protect = ['[z-a]']", 2, "range"),
        ("protect = ['./tests']", 2, "matches nothing"),
        (r"protect = ['tests\unit']", 2, "write `/`"),
        ("protect = ['#x']", 2, "matches nothing"),
        ("protect = 'tests, Makefile'", 2, "takes a list"),
        ("cache = ['/tmp']", 2, "not a folder among"),
        ("cache = ['a/../..']", 2, "not a folder among"),
        ("cache = ['.']", 2, "not a folder among"),
        ("cache = ['~/.cache']", 2, "not a folder among"),
        ("cache = ['.git/hooks']", 2, "not a folder among"),
        ("cache = ['*/target']", 2, "is a pattern"),
        ("[env]\nA = 'a'\nCOHORT_HOME = '/'", 4, "cohort's own"),
        ("env = { 'A=B' = 'a' }", 2, "cannot name a variable"),
        ("[env]\nA = 'a'\nverify = 'x'", 4, "move it above"),
        ("sandbox = false", 2, "turn it off"),
        ("[sandbox]\nhide = ['a']\nnetwork = true", 4, "turn the network on"),
        ("sandbox = { write = ['~/cache/a', '~/.ssh'] }", 2, "/home/.ssh"),
        ("sandbox.write = ['~/cache/keys']", 2, "only tighten"),
        ("sandbox.write = ['~/cache/../bin']", 2, "only tighten"),
        ("sandbox.read = ['a']", 2, "no key `read`"),
        ("notify = 'x'", 2, "only your own settings"),
        ("daily_max_cost = 1", 2, "only your own settings"),
        ("[runtimes.pi]\ncommand = ['x']", 2, "only your own settings"),
        ("[limits]\ndepth = 9", 2, "only your own settings"),
    ];
    for (toml, line, words) in faults {
        world.write(FILE, format!("# A comment\n{toml}\n"));
        for command in ["trust", "run -- true"] {
            world.cohort(command).refused(&[&format!("config.toml:{line}: "), words, "\nhint: "]);
        }
    }
    world.sh(&format!("rm {FILE}; mkfifo {FILE}; cohort run -- true")).refused(&["neither a file"]);
    assert_eq!(world.cohort("list --json").json(), json!([]));
}

#[test]
fn the_users_own_settings_are_no_projects_file() {
    let mut world = World::new();
    world.write(FILE, "notify = 'mark told'");
    world.set("COHORT_CONFIG", world.path("project").join(FILE).display());
    completed(&world, "run -- true");
    until("it has told", || world.marks() == ["told"]);
}
