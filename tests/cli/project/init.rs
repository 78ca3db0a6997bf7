//! What `init` finds, writes, trusts and tries.

use serde_json::json;

use super::*;

type Files<'a> = &'a [(&'a str, &'a str)];

const VENV: &str = "python3 -m venv .venv && . .venv/bin/activate && ";
const PYTEST: &str = ". .venv/bin/activate && python -m pytest";
const TEST_PY: (&str, &str) = ("tests/test_a.py", "");
const TESTED: (&str, &str) = ("package.json", "\u{feff}{\"scripts\": {\"test\": \"node --test\"}}\r\n");

fn repository(files: Files) -> World {
    let world = World::new();
    world.repository(files);
    world
}

/// What `init` reports of the project's file.
#[track_caller]
fn init(world: &World, flags: &str, code: i32) -> Value {
    world.cohort(&format!("init --json {flags}")).code(code).json()[2].take()
}

/// An empty one is not written.
#[track_caller]
fn assert_writes(files: Files, setup: &str, verify: &str) {
    let report = init(&repository(files), "--no-trial", 0);
    let value = |key: &str| {
        let setting = report["settings"].as_array().unwrap().iter().find(|setting| setting["key"] == key);
        setting.map_or("", |setting| setting["value"].as_str().unwrap())
    };
    assert_eq!([value("setup"), value("verify")], [setup, verify], "{files:?}");
    assert_eq!(report["trusted"], true);
}

#[test]
fn a_python_project_gets_a_virtualenv_with_what_its_tests_need() {
    let extras = "[project.optional-dependencies]\ndocs = ['sphinx']\ndev = ['ruff']\nci = ['pytest-cov>=1']";
    let groups = "[project]\n[dependency-groups]\ntest = ['pytest']";
    let optional = "[tool.poetry.group.test]\noptional = true\ndependencies = { pytest = '*' }";
    let table: [(Files, &str); 9] = [
        (&[], "pip install pytest"),
        (
            &[("pyproject.toml", "[tool.ruff]"), ("requirements.txt", "flake8-pytest")],
            "pip install -r requirements.txt pytest",
        ),
        (
            &[("requirements.txt", ""), ("requirements-dev.txt", "pytest==8\r\n")],
            "pip install -r requirements.txt -r requirements-dev.txt",
        ),
        (&[("pyproject.toml", "[project]")], "pip install -e . pytest"),
        (&[("pyproject.toml", extras)], "pip install -e '.[ci]'"),
        (&[("pyproject.toml", groups)], "pip install 'pip>=25.1' && pip install --group test -e ."),
        (&[("setup.py", "setup(extras_require={'tests': ['mock']})")], "pip install -e '.[tests]' pytest"),
        (&[("pyproject.toml", optional)], "poetry install --with test"),
        (&[("pyproject.toml", "[project]"), ("poetry.lock", "")], "poetry install && pip install pytest"),
    ];
    for (files, install) in table {
        assert_writes(&[files, &[TEST_PY]].concat(), &format!("{VENV}{install}"), PYTEST);
    }
    let with_uv = |pyproject| [("pyproject.toml", pyproject), ("uv.lock", ""), TEST_PY];
    assert_writes(&with_uv("[dependency-groups]\ndev = ['pytest']"), "uv sync", "uv run python -m pytest");
    assert_writes(&with_uv(groups), "uv sync --group test", "uv run --group test python -m pytest");
    assert_writes(&with_uv("[project]"), "uv sync", "uv run --with pytest python -m pytest");
    let django = [("manage.py", ""), ("requirements.txt", "django"), ("app/tests.py", "")];
    let install = format!("{VENV}pip install -r requirements.txt");
    assert_writes(&django, &install, ". .venv/bin/activate && python manage.py test");
    assert_writes(&[("requirements.txt", "pytest")], &install, "");
}

#[test]
fn other_projects_get_their_own_tools_commands() {
    let untested = ("package.json", r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#);
    let yarn = ("package.json", r#"{"packageManager": "yarn@4.1.0", "scripts": {"test": "jest"}}"#);
    let member = ("packages/a/package.json", TESTED.1);
    let table: [(Files, &str, &str); 14] = [
        (&[TESTED, ("package-lock.json", "")], "npm ci", "npm test"),
        (
            &[TESTED, ("package-lock.json", ""), (".gitignore", "*-lock.json")],
            "npm install --no-package-lock",
            "npm test",
        ),
        (&[TESTED, ("pnpm-lock.yaml", "")], "pnpm install --frozen-lockfile", "pnpm test"),
        (&[TESTED, ("yarn.lock", "")], "yarn install --frozen-lockfile", "yarn test"),
        (&[yarn, ("yarn.lock", "")], "yarn install --immutable", "yarn test"),
        (&[untested, member, ("pnpm-workspace.yaml", "")], "pnpm install", "pnpm --recursive test"),
        (&[untested, ("Makefile", "test := 1\nall check: a\n")], "npm install --no-package-lock", "make check"),
        (&[untested, ("go.mod", ""), ("Makefile", "test:")], "go mod download", "go test ./..."),
        (
            &[("Cargo.toml", ""), TESTED, ("yarn.lock", "")],
            "cargo fetch && yarn install --frozen-lockfile",
            "cargo test --workspace && yarn test",
        ),
        (
            &[("the app/go.mod", ""), ("docs/Makefile", "test:")],
            "(cd './the app' && go mod download)",
            "(cd './the app' && go test ./...)",
        ),
        (&[("pom.xml", ""), (".gitmodules", "")], "git submodule update --init --recursive", "mvn test"),
        (&[("Makefile", ".PHONY: test\nall:\n\techo test: a\n")], "", ""),
        (&[("package.json", "{")], "npm install --no-package-lock", ""),
        (&[("a", "")], "", ""),
    ];
    for (files, setup, verify) in table {
        assert_writes(files, setup, verify);
    }
}

#[test]
fn it_tries_both_in_a_tree_and_says_which_fails_and_why() {
    let world = repository(&[TESTED]);
    let npm = "#!/bin/sh\ntouch made-by-$1; mark $1; test ! -e $WORLD/no-$1 || { echo $1 is broken >&2; exit 1; }\n";
    world.program("npm", npm);
    world.sh("touch ../no-install ../no-test").ok();
    let said = world.cohort("init").code(1).stdout;
    assert_has(said, &["found npm (package.json)", "npm test", "install is broken", "the set-up does not work"]);
    world.sh("rm ../no-install").ok();
    let trial = init(&world, "", 1)["trial"].take();
    assert_eq!(json!([trial["outcome"], trial["output"]]), json!(["check_failed", "test is broken"]));
    world.sh("rm ../no-test").ok();
    assert_has(
        world.cohort("init").ok(),
        &["the check passes in a new worktree", "then: cohort run change", "--each TODO.md"],
    );

    assert_eq!(world.marks(), ["install", "install", "test", "install", "test"]);
    assert_eq!(
        world.sh("git status --short; git for-each-ref refs/cohort; git worktree list | tail -n +2").ok(),
        "?? .cohort/"
    );
    assert_eq!(world.cohort("list --json").json(), json!([]));
}

#[test]
fn the_trial_fails_for_commands_with_which_nothing_could_land() {
    let table = [
        ("echo new > uv.lock", "true", "setup_failed"),
        ("echo new > inner/Cargo.lock", "true", "setup_failed"),
        ("true", "echo new > notes", "check_failed"),
        ("echo new > notes; echo new > Cargo.lock", "echo new > report", "passed"),
    ];
    for (setup, verify, outcome) in table {
        let world = repository(&[("uv.lock", ""), ("inner/Cargo.lock", ""), ("notes", "")]);
        world.project(&format!("setup = '{setup}'\nverify = '{verify}'"));
        assert_eq!(init(&world, "", (outcome != "passed").into())["trial"]["outcome"], outcome, "{setup}");
    }
}

#[test]
fn it_trusts_and_runs_only_what_it_wrote() {
    let world = repository(&[(FILE, "verify = 'mark theirs'")]);
    let report = init(&world, "", 0);
    assert_eq!(json!([report["created"], report["trusted"], report["trial"]]), json!([false, false, null]));
    assert_has(world.cohort("init").ok(), &["not trusted", "cohort trust"]);
    world.cohort("run -- true").refused(&["cohort trust"]);
    assert!(world.marks().is_empty());

    world.sh(&format!("rm {FILE}")).ok();
    world.wait(&world.run("-- cohort init"), 1);
    assert_has(world.cohort("init").ok(), &["there is no check"]);
    completed(&world, "run -- true");
}

#[test]
fn without_a_repository_it_asks_for_no_worktree() {
    let world = World::new();
    world.write("Makefile", "test:");
    assert_has(world.cohort("init").ok(), &["make test", "a git repository with a commit"]);
    assert_has(world.read(FILE), &["# worktree = true"]);
}

/// Each project passes while its file `answer` says 42, and has no dependencies.
#[test]
#[ignore = "needs npm and make"]
fn what_it_writes_tells_good_work_from_bad_with_the_real_tools() {
    let node: Files = &[TESTED, ("a.test.js", "require('assert').equal(require('fs').readFileSync('answer'), '42')")];
    let cargo: Files = &[
        ("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'"),
        ("src/lib.rs", "#[test] fn a() { assert_eq!(include_str!(\"../answer\"), \"42\") }"),
        (".gitignore", "/target"),
    ];
    for files in [node, cargo, &[("Makefile", "test:\n\tgrep -q 42 answer\n")]] {
        let mut world = repository(&[files, &[("answer", "42")]].concat());
        let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
        world.set("PATH", format!("{}:{}", toolchain.display(), world.env["PATH"]));
        world.set("npm_config_offline", true);
        assert_eq!(init(&world, "", 0)["trial"]["outcome"], "passed");
        assert_eq!(world.wait(&world.run("--worktree -- sh -c 'printf 41 > answer'"), 1)["reason"], "verify");
    }
}
