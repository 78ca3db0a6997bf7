//! Scenarios of worktrees, and of taking their changes.

use std::fs;

use serde_json::json;

use super::recovery::*;
use crate::support::*;

pub fn worktrees(world: &World) {
    world.repository(&[("file", "first\n"), ("doomed", "")]);
    let steps = "[{run: 'work true; echo second > file'}, {run: 'work true; cat file extra > new; rm -f doomed', worktree: true}]";
    let id = submit(world, "a", steps, "--worktree-setup 'echo extra > extra'");
    assert_eq!(settle(world, &id)["state"], "complete");
    persist(world, &format!("apply {id}")).ok();
    assert_eq!(world.read("new"), "second\nextra\n");
    assert_eq!(world.sh("git status --short; git worktree list | wc -l").ok(), " D doomed\n M file\n?? new\n1");
}

/// A git that is started past the tree's wrapper pops the user's stash, which gets its entry back.
pub fn a_popped_stash(world: &World) {
    world.repository(&[("file", "first\n")]);
    let git = world.sh("echo mine >> file; git stash -q; command -v git").ok();
    let id = submit(
        world,
        "a",
        &format!("[{{run: 'work true; test -e b || {git} stash pop; touch b c; git stash -qu -- c'}}]"),
        "--worktree",
    );
    assert_eq!(settle(world, &id)["state"], "complete");
    assert_has(world.sh("git stash show -p").ok(), &["+mine"]);
}

/// A step adds an included file to git, and writes an ignored one. Neither is committed, and the second is kept.
pub fn ignored_files(world: &World) {
    world.repository(&[(".gitignore", "*.own\n"), (".worktreeinclude", "key.own\n"), ("key.own", "key\n")]);
    let steps =
        "[{run: 'work true; cp key.own new.own; touch b; git add -f key.own'}, {approve: go}, {run: work cat new.own}]";
    let id = submit(world, "a", steps, "--worktree");
    assert_eq!(settle(world, &id)["reason"], "approval");
    assert_eq!(fs::read_to_string(world.run_file(&id, "ignored/run/new.own")).unwrap(), "key\n");
    persist(world, &format!("approve {id}"));
    assert_eq!(settle(world, &id)["output"], "key\n");
    assert_eq!(world.sh("git log --all --name-only | grep -c own$").stdout, "0\n");
}

/// An `apply` fails at its last file, so it is undone, and is then tried again.
pub fn an_undone_apply(world: &World) {
    world.repository(&[("a", "first\n"), ("doomed", "bye\n"), ("z/kept", "")]);
    let id = submit(world, "a", "[{run: 'work true; echo second | tee a > z/new; rm -f doomed'}]", "--worktree");
    assert_eq!(settle(world, &id)["state"], "complete");
    let apply = || world.sh(&format!("{} cohort apply {id}", heeding_modes())).code;
    world.sh("echo mine > mine; chmod a-w z").ok();
    while apply() == KILLED {
        assert!(["first\n", "second\n"].contains(&world.read("a").as_str()));
    }
    assert_eq!(world.sh("chmod u+w z; git status --short").ok(), "?? mine");
    assert!(apply() == 0 || apply() == 0);
    assert_eq!(world.sh("git status --short").ok(), " M a\n D doomed\n?? mine\n?? z/new");
}

pub fn a_branch(world: &World) {
    world.repository(&[("a", "first\n")]);
    let id = submit(world, "a", "[{run: 'work true; echo second > a'}]", "--base main");
    assert_eq!(settle(world, &id)["state"], "complete");
    persist(world, &format!("apply {id} --branch b")).ok();
    assert_eq!(world.sh("git rev-list --count b; git show b:a; git status --short").ok(), "2\nsecond");
}

/// A confined step commits, and starts a run through its channel.
pub fn a_sandbox(world: &World) {
    world.repository(&[("a", "")]);
    let script = "work true; test -e b || { touch b; git add b; git commit -qm mine; }; until cohort run -w --key k -- true || [ $? = 1 ]; do :; done";
    let id = submit(world, "a", &json!([{"run": script}]).to_string(), "--worktree --sandbox-write ..");
    assert_eq!(settle(world, &id)["state"], "complete");
    settle_all(world);
    persist(world, &format!("apply {id} --branch b")).ok();
    assert_eq!(world.sh("git log --format=%s b").ok(), "mine\nfirst");
    assert_eq!(persist(world, &format!("children {id} --json")).json().as_array().unwrap().len(), 1);
}

pub fn a_spare(world: &World) {
    crate::spares::large(world);
    for key in ["a", "b"] {
        let id = submit(
            world,
            key,
            "[{run: 'work true; touch ignored-$COHORT_RUN_ID; { ls ignored*; cat */*; } | wc -l'}]",
            "--worktree",
        );
        assert_eq!(settle(world, &id)["output"], "1001\n");
    }
    world.until_quiet();
    persist(world, "gc").ok();
    assert_eq!(world.sh("git worktree list | wc -l; ls $COHORT_HOME/spares").stdout, "1\n");
}

/// The trees of a paused run are found after a restart, one with a repository in it.
pub fn a_restart(world: &World) {
    world.repository(&[("file", "first\n")]);
    let id = submit(
        world,
        "a",
        "[{run: 'work true; echo saved > file'}, {approve: go}, {run: work cat file}]",
        "--worktree",
    );
    assert_eq!(settle(world, &id)["reason"], "approval");
    world.until_quiet();
    world.restart();
    world.sh(&format!("cd $COHORT_HOME/trees/{id}; echo unsaved > file; git init -q nested")).ok();
    persist(world, &format!("approve {id}"));
    assert_eq!(settle(world, &id)["output"], "saved\n");
    let salvaged = "git show $(git for-each-ref --format='%(refname)' 'refs/cohort/*/salvaged-*'):file; ls -d $COHORT_HOME/trees/*-salvaged-*/nested | wc -l";
    assert_eq!(world.sh(salvaged).ok(), "unsaved\n1");
}
