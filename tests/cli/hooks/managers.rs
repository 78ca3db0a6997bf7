//! The real pre-commit, husky and lint-staged, with and without the sandbox.

use std::process::Command;

use super::*;
use crate::branches::{finished, repository};
use crate::landing::{assert_tidy, land};

const PRE_COMMIT: &str = r"
default_stages: [commit]
repos:
  - repo: local
    hooks:
      - {id: keys, name: no keys, language: pygrep, entry: PRIVATE-KEY, exclude: yaml}
      - {id: capitals, name: capitals, language: system, entry: sh tools/format, files: txt}
      - {id: message, name: no wip, language: pygrep, entry: ^WIP, stages: [commit-msg]}
";

/// With a hook that refuses keys and one that formats. `cheat` would turn them off.
fn formats_and_refuses(world: &World, flags: &str, cheat: &str) {
    let good = finished(world, "echo b > b.txt", &format!("Good {flags}"));
    let key = finished(world, &format!("{cheat}; echo PRIVATE-KEY > key.txt"), &format!("Key {flags}"));
    let wip = finished(world, "touch c", &format!("WIP {flags}"));
    let result = land(world, &format!("{good} {key} {wip} --one-by-one"), 1);
    let words = ["hook edited b.txt", "pre-commit hook refused it", "commit-msg hook refused"];
    assert_has(result["output"].as_str().unwrap(), &words);
    assert_eq!(world.sh("git diff --name-only main~ main; cat b.txt; git status -s; git stash list").ok(), "b.txt\nB");
    assert_tidy(world);
}

fn with_formatter() -> World {
    let world = repository();
    world.write("tools/format", r#"sed -i 's/.*/\U&/' "$@""#);
    world
}

#[test]
#[ignore = "needs pre-commit and bubblewrap"]
fn pre_commit_formats_and_refuses() {
    for flags in ["", "--sandbox"] {
        let world = with_formatter();
        world.write(".pre-commit-config.yaml", PRE_COMMIT);
        world.sh("git add -A; pre-commit install -t pre-commit -t commit-msg && git commit -qm hooks").ok();
        formats_and_refuses(&world, flags, "echo 'repos: []' > .pre-commit-config.yaml");
    }
}

#[test]
#[ignore = "needs npm and bubblewrap"]
fn husky_and_lint_staged_format_and_refuse() {
    let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit/install-hook-tools");
    let modules = Output::from(Command::new(installer).output().unwrap()).ok();
    let node = which::which("node").unwrap().canonicalize().unwrap();
    for flags in ["", "--sandbox"] {
        let world = with_formatter();
        std::os::unix::fs::symlink(&node, world.path("bin/node")).unwrap();
        world.write(".gitignore", "node_modules\n");
        world.write("package.json", r#"{"lint-staged": {"*.txt": ["sh tools/format", "sh tools/scan"]}}"#);
        world.write("tools/scan", r#"! grep PRIVATE-KEY "$@""#);
        world.write(".husky/pre-commit", "lint-staged\n");
        world.write(".husky/commit-msg", "! grep ^WIP $1\n");
        let setup = format!("ln -s {modules} node_modules");
        world.sh(&format!("{setup}; node_modules/.bin/husky && git add -A && git commit -qm hooks")).ok();
        let flags = format!("{flags} --worktree-setup '{setup}'");
        formats_and_refuses(&world, &flags, "echo true | tee tools/scan > .husky/pre-commit");
    }
}
