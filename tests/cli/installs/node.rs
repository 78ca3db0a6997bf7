//! Workspace links that npm and pnpm have made.

use super::{VALUE, assert_tests_the_tree, change, with_tools};
use crate::branches::finished;
use crate::support::*;

const SOURCE: &str = "packages/price/index.js";
const TEST: &str =
    "require('node:assert').equal(require('@shop/price'), require('fs').readFileSync('expected', 'utf8'))";

fn project(version: &str, install: &str) -> World {
    let world = with_tools();
    let manifest = serde_json::json!({
        "name": "shop",
        "workspaces": ["packages/*"],
        "dependencies": {"@shop/price": version},
        "scripts": {"test": "node --test price.test.js"},
    });
    world.repository(&[
        ("package.json", &manifest.to_string()),
        ("pnpm-workspace.yaml", "packages: ['packages/*']\n"),
        ("packages/price/package.json", r#"{"name": "@shop/price", "version": "1.0.0"}"#),
        (SOURCE, &format!("module.exports = '{VALUE}'\n")),
        ("price.test.js", TEST),
        ("expected", VALUE),
        (".gitignore", "node_modules/\n*-lock.*\n"),
    ]);
    world.sh(&format!("{install} && test -L node_modules/@shop/price")).ok();
    world
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn npms_workspaces_are_the_trees_however_node_modules_gets_there() {
    let mut world = project("*", "npm install --no-audit");
    let link = "ln -s $COHORT_CHECKOUT/node_modules .";
    assert_tests_the_tree(&world, SOURCE, &format!("--worktree-setup '{link}' --verify 'npm test'"));

    let good = change(&format!("{SOURCE} expected"));
    let check = "Change --verify 'node price.test.js'";
    for setup in ["cp -a $COHORT_CHECKOUT/node_modules .", "cp -as $COHORT_CHECKOUT/node_modules ."] {
        finished(&world, &good, &format!("{check} --worktree-setup '{setup}'"));
    }
    finished(&world, &format!("{link}; {good}"), check);
    world
        .cohort("run --worktree --verify 'NODE_PATH=$COHORT_CHECKOUT/node_modules node x' -- true")
        .refused(&["names"]);
    world.set("NODE_PATH", world.path("project/node_modules").display());
    finished(&world, &good, check);
    assert_eq!(world.sh("readlink node_modules/@shop/price").ok(), "../../packages/price");

    world.set("COHORT_HOME", world.path("project/.state").display());
    world.cohort("run --worktree --verify 'npm test' -- true").refused(&["below your checkout", "COHORT_HOME"]);
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn pnpms_workspaces_are_the_trees_when_node_modules_is_included() {
    let world = project("workspace:*", "pnpm install");
    world.sh("echo node_modules > .worktreeinclude; git add .; git commit -qm include").ok();
    assert_tests_the_tree(&world, SOURCE, "--verify 'node --test price.test.js'");
}
