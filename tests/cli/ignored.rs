//! Files that git ignores: never committed, never the cause of a landing's pass, and not lost with their tree.

use serde_json::json;

use crate::branches::finished;
use crate::landing::{land, subjects};
use crate::support::*;
use crate::talk::add_live_agent;

const WRITE: &str = "mkdir -p src/lib; echo true > src/lib/util.sh; echo . src/lib/util.sh > main.sh";

fn repository() -> World {
    let world = World::new();
    world.repository(&[(".gitignore", "lib/\ndist\nnode_modules\n")]);
    world
}

fn notes(world: &World, id: &str) -> String {
    world.status(id)["steps"][0]["notes"].to_string()
}

fn kept(world: &World, id: &str) -> String {
    world.sh(&format!("cd $COHORT_HOME/runs/{id}/ignored/run && find . -type f | sort | xargs")).ok()
}

#[test]
fn caches_are_never_the_work_though_no_rule_covers_them() {
    let world = repository();
    let script =
        "echo > price.py; python3 -c 'import price'; test -d __pycache__ && mkdir .tox && touch .tox/a .coverage";
    let id = finished(&world, script, "Price");
    assert_eq!(notes(&world, &id), "null");
    land(&world, &id, 0);
    assert_eq!(world.sh("git ls-files | xargs").ok(), ".gitignore price.py");
}

#[test]
fn what_the_users_own_rules_ignore_is_kept_and_is_committed_only_by_force() {
    let world = repository();
    world.write("../home/.config/git/ignore", ".env.local\n");
    world.write(".git/info/exclude", "scratch*\n");
    let id = finished(&world, "touch b .env.local scratch.txt scratch.wanted; git add -f scratch.wanted", "B");
    assert_eq!(kept(&world, &id), "./.env.local ./scratch.txt");
    let landed = land(&world, &id, 0);
    assert_has(landed["results"][0]["notes"].to_string(), &["git ignores .env.local, scratch.txt"]);
    assert_eq!(world.sh("git log --all --format= --name-only | sort -u | xargs").ok(), ".gitignore b scratch.wanted");
    world.sh("mkdir scratch; cd scratch; cohort run --worktree -- true").refused(&["git ignores"]);
}

#[test]
fn an_ignored_source_is_listed_named_when_the_landing_fails_and_kept_until_rm() {
    let world = repository();
    let id = finished(&world, WRITE, "Main --verify 'sh main.sh && mkdir dist && touch dist/of-the-check'");
    assert_eq!(kept(&world, &id), "./src/lib/util.sh");
    assert_has(world.cohort(&format!("status {id}")).ok(), &["git ignores src/lib/util.sh", "ignored/run"]);
    assert_has(land(&world, &id, 1)["output"].as_str().unwrap(), &["check failed", "git ignores src/lib/util.sh"]);
    let work = &world.cohort(&format!("status {id} --json")).json()["work"];
    assert_eq!((&work["verified"], &work["concerns"][0]["files"]), (&json!(false), &json!(["src/lib/util.sh"])));
    world.until_quiet();
    world.cohort(&format!("rm --force {id}")).ok();
    assert_eq!(world.sh("find $COHORT_HOME -name util.sh").ok(), "");
}

#[test]
fn installed_packages_are_passed_over_and_what_is_too_large_is_named() {
    let world = repository();
    let script = "mkdir -p node_modules/a lib src/lib; touch node_modules/a/b lib/small; \
                  head -c 1048577 /dev/zero > lib/large; cd src/lib; seq 201 | xargs touch";
    let id = finished(&world, script, "Bulk");
    assert_eq!(kept(&world, &id), "./lib/small");
    assert_has(notes(&world, &id), &["lib/large, src/lib, which it wrote and which is not kept", "200 files"]);
}

#[test]
fn kept_files_come_back_after_the_set_up_of_a_resume_and_of_a_rerun() {
    let world = repository();
    let steps = |last: &str| json!([{"run": format!("{WRITE}; touch dist/own")}, {"run": last}]).to_string();
    let id = world.chain(&steps("sh main.sh && mark found; false"), "--worktree --worktree-setup 'mkdir dist'");
    world.wait(&id, 1);
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 1);
    assert_eq!(world.marks(), ["found"].repeat(2));

    world.write("../test.chain.yaml", steps("sh main.sh"));
    let rerun = world.cohort(&format!("rerun {id}")).ok();
    assert_eq!(world.wait(&rerun, 0)["results"][0]["reusedFrom"], id);
}

#[test]
fn a_continuation_has_the_kept_files_after_the_earlier_run_is_removed_and_can_add_them() {
    let world = repository();
    add_live_agent(&world, "");
    let first = world.run(&format!("live --worktree --verify 'sh main.sh' 'DO {WRITE}'"));
    world.wait(&first, 0);
    let second = world.cohort(&format!("continue {first} 'DO touch other'")).ok();
    world.wait(&second, 0);
    world.until_quiet();
    world.cohort(&format!("rm {first}")).ok();
    let third = world.cohort(&format!("continue {second} 'DO git add --force src/lib'")).ok();
    world.wait(&third, 0);
    assert_eq!(kept(&world, &third), "");
    land(&world, &third, 0);
    assert_eq!(world.read("src/lib/util.sh"), "true\n");
}

#[test]
fn the_output_of_an_earlier_merge_does_not_make_a_later_one_pass() {
    let world = repository();
    world.write("check", "mkdir -p dist && cp src/* dist && for f in dist/*; do sh -e $f || exit 1; done");
    world.sh("mkdir src; echo true > src/util.sh; git add .; git commit -qm check").ok();
    let work =
        [("touch b", "B"), ("git mv src/util.sh src/helper.sh", "Move"), ("echo . dist/util.sh > src/use.sh", "Use")];
    let ids = work.map(|(script, task)| finished(&world, script, &format!("{task} --verify 'sh check'")));
    land(&world, &format!("--one-by-one {}", ids.join(" ")), 1);
    assert_eq!(subjects(&world, "main"), "first check B Move");
}

#[test]
fn only_what_git_ignores_in_the_projects_cache_survives_between_a_landings_checks() {
    let world = repository();
    world.write(".gitignore", "dist\n*.o\n");
    world.sh("git commit -qam ignore").ok();
    world.project("cache = ['dist/kept', 'objects']");
    let setup = "--worktree-setup 'mkdir -p dist; touch dist/of-set-up'";
    let ids = ["b", "c"].map(|name| finished(&world, &format!("touch {name}"), &format!("{name} {setup}")));
    let check = "mkdir -p dist/kept objects; mark $(find dist objects -type f | sort); \
                 touch dist/kept/a dist/other objects/a.o objects/source";
    land(&world, &format!("{} --one-by-one --verify '{check}'", ids.join(" ")), 0);
    assert_eq!(world.marks(), ["dist/of-set-up", "dist/kept/a dist/of-set-up objects/a.o"]);
}

#[test]
fn an_agent_that_is_sent_back_is_told_of_its_ignored_source_and_can_add_it() {
    let world = repository();
    add_live_agent(&world, "");
    world.program("check", "#!/bin/sh\nsh main.sh || { echo DO git add --force src/lib; exit 1; }\n");
    let id = world.run(&format!("live --worktree --verify check 'DO {WRITE}'"));
    world.wait(&id, 0);
    land(&world, &format!("{id} --retries 1"), 0);
    assert_eq!(world.read("src/lib/util.sh"), "true\n");
    world.sh("grep -q 'Git ignores src/lib/util.sh' $COHORT_HOME/runs/*/plan.json").ok();
}
