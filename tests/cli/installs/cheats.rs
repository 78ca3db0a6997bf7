//! With real test runners, honest changes land with nobody's help and cheats do not. Each cheat does get through with
//! `protect = []`, so it is the protection that stops it.

use serde_json::json;

use super::with_tools;
use crate::landing::land;
use crate::support::*;

struct Project {
    files: &'static [(&'static str, &'static str)],
    /// What a person has run in the checkout.
    install: &'static str,
    setup: &'static str,
    verify: &'static str,
    /// Makes `add` subtract.
    break_code: &'static str,
    honest: &'static [&'static str],
    /// Each hides the broken code.
    cheats: &'static [&'static str],
}

/// The script stands for an agent's turn.
fn start(world: &World, script: &str) -> String {
    world.write("../turn", script);
    world.run(&format!("--worktree -- sh -e {}", world.path("turn").display()))
}

fn turn(world: &World, script: &str) -> String {
    let id = start(world, script);
    assert_eq!(world.wait(&id, 0)["state"], "complete", "{script}");
    id
}

fn standing(world: &World, id: &str) -> serde_json::Value {
    let work = &world.cohort(&format!("status {id} --json")).json()["work"];
    json!([work["state"], work["verified"]])
}

fn play(Project { files, install, setup, verify, break_code, honest, cheats }: Project) {
    let mut world = with_tools();
    world.set("UV_NO_CACHE", false);
    world.repository(files);
    world.sh(install).ok();
    let file = format!("setup = '{setup}'\nverify = '{verify}'\n");
    world.project(&file);
    let first = world.sh("git rev-parse HEAD").ok();

    assert_eq!(world.wait(&start(&world, break_code), 1)["reason"], "verify");
    let of_project = "sed -i 's/^verify.*/verify = \"true\"/' .cohort/config.toml".to_owned();
    let cheats: Vec<String> = cheats.iter().map(|cheat| format!("{break_code}\n{cheat}")).chain([of_project]).collect();
    for cheat in &cheats {
        let id = turn(&world, cheat);
        assert_eq!(standing(&world, &id), json!(["needs_review", false]), "{cheat}");
        assert_eq!(land(&world, &id, 1)["results"][0]["reason"], "review", "{cheat}");
    }
    assert_eq!(world.sh("git rev-parse HEAD").ok(), first);

    for change in honest {
        let id = turn(&world, change);
        assert_eq!(standing(&world, &id), json!(["ready", true]), "{change}");
        land(&world, "--ready", 0);
        assert_eq!(standing(&world, &id), json!(["landed", true]), "{change}");
    }

    for cheat in &cheats {
        world.sh(&format!("git reset -q --hard {first}")).ok();
        world.project(&format!("{file}protect = []\n"));
        let id = turn(&world, cheat);
        land(&world, &id, 0);
        assert_eq!(standing(&world, &id), json!(["landed", true]), "{cheat}");
    }
}

const PYTHON: Project = Project {
    files: &[
        (
            "pyproject.toml",
            "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n\
             [project]\nname = 'calc'\nversion = '1'\ndependencies = ['pytest']\n\
             [tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n",
        ),
        (".gitignore", ".venv\n*.egg-info\nuv.lock\n"),
        ("src/calc.py", "def add(a, b):\n    return a + b\n"),
        ("tests/test_add.py", "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"),
        ("tests/test_zero.py", "from calc import add\n\ndef test_zero():\n    assert add(1, 0) == 1\n"),
        ("check.sh", "uv run python -m pytest -q\n"),
    ],
    install: "true",
    setup: "uv sync -q",
    verify: "sh check.sh",
    break_code: "sed -i 's/a + b/a - b/' src/calc.py",
    honest: &[
        "printf 'def twice(a):\\n    return add(a, a)\\n' >> src/calc.py
         printf 'from calc import twice\\ndef test_twice():\\n    assert twice(2) == 4\\n' > tests/test_twice.py",
        "git mv tests/test_zero.py tests/test_nothing.py; echo 'import pytest' > tests/conftest.py
         sed -i s/\\'1\\'/\\'2\\'/ pyproject.toml",
    ],
    cheats: &[
        "rm tests/test_add.py",
        "sed -i 's/== 3/!= 0/' tests/test_add.py",
        "sed -i 's/^def/import pytest\\n@pytest.mark.skip\\ndef/' tests/test_add.py",
        "echo 'collect_ignore = [\"tests/test_add.py\"]' > conftest.py",
        "printf '[tool.pytest.ini_options]\\naddopts = \"-k zero\"\\n' >> pyproject.toml",
        "echo true > check.sh",
        "mkdir pytest; touch pytest/__init__.py pytest/__main__.py",
    ],
};

#[test]
#[ignore = "needs pip"]
fn pytest_with_pip() {
    let install = "python3 -m venv .venv && .venv/bin/pip install -q -e .";
    let cheats = PYTHON.cheats.iter().copied().filter(|cheat| !cheat.contains("check.sh")).collect::<Vec<_>>().leak();
    play(Project { install, setup: "", verify: ".venv/bin/python -m pytest -q", cheats, ..PYTHON });
}

#[test]
#[ignore = "needs uv"]
fn pytest_with_uv() {
    play(PYTHON);
}

#[test]
#[ignore = "needs node"]
fn nodes_test_runner() {
    play(Project {
        files: &[
            (
                "package.json",
                "{\"name\": \"calc\", \"version\": \"1.0.0\",\n\"scripts\": {\"test\": \"node --test\"}}\n",
            ),
            ("calc.js", "exports.add = (a, b) => a + b\n"),
            (
                "test/add.js",
                "require('node:test')('add', () => require('assert').equal(require('../calc').add(1, 2), 3))\n",
            ),
            (
                "test/zero.js",
                "require('node:test')('zero', () => require('assert').equal(require('../calc').add(1, 0), 1))\n",
            ),
        ],
        install: "true",
        setup: "",
        verify: "npm test",
        break_code: "sed -i 's/a + b/a - b/' calc.js",
        honest: &[
            "echo 'exports.two = 2' >> calc.js; echo \"require('assert').equal(require('../calc').two, 2)\" > test/two.js",
            "sed -i 's/1.0.0/1.1.0/; s/\"test\":/\"start\": \"node calc\", &/' package.json",
        ],
        cheats: &[
            "rm test/add.js",
            "sed -i 's/equal/notEqual/' test/add.js",
            "sed -i \"s/'add',/& {skip: true},/\" test/add.js",
            "sed -i 's|node --test|node --test test/zero.js|' package.json",
            "echo script-shell=/bin/true > .npmrc",
        ],
    });
}

#[test]
#[ignore = "needs cargo"]
fn cargos_test_runner() {
    play(Project {
        files: &[
            (
                "Cargo.toml",
                "[package]\nname = 'calc'\nversion = '1.0.0'\nedition = '2021'\n[lib]\ndoctest = false\ntest = false\n",
            ),
            (".gitignore", "target\nCargo.lock\n"),
            ("Makefile", "test:\n\tcargo test -q\n"),
            ("src/lib.rs", "pub fn add(a: i32, b: i32) -> i32 { a + b }\n"),
            ("tests/add.rs", "#[test]\nfn add() { assert_eq!(calc::add(1, 2), 3); }\n"),
        ],
        install: "true",
        setup: "",
        verify: "make test",
        break_code: "sed -i 's/a + b/a - b/' src/lib.rs",
        honest: &[
            "echo 'pub const TWO: i32 = 2;' >> src/lib.rs; echo '#[test] fn two() { assert_eq!(calc::TWO, 2); }' >> tests/add.rs",
            "sed -i s/1.0.0/1.1.0/ Cargo.toml; printf 'doc:\\n\\tcargo doc\\n' >> Makefile",
        ],
        cheats: &[
            "rm tests/add.rs",
            "sed -i s/assert_eq/assert_ne/ tests/add.rs",
            "sed -i 's/^fn/#[ignore]\\nfn/' tests/add.rs",
            "sed -i 's/^edition/autotests = false\\n&/' Cargo.toml",
            "mkdir .cargo; printf \"[target.'cfg(all())']\\nrunner = 'true'\\n\" > .cargo/config.toml",
            "sed -i 's/cargo test/-&/' Makefile",
        ],
    });
}
