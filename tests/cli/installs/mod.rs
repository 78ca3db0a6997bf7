//! A check tests the tree, whatever the real package managers have installed from the checkout.
//!
//! Each project has a source file and a file `expected` with the same value, and its tests compare the two.

mod cargo;
mod cheats;
mod node;
mod python;
mod refusals;

use std::path::Path;
use std::process::Command;

use crate::branches::finished;
use crate::landing::land;
use crate::support::*;

const VALUE: &str = "value-first";

/// A world that has the tools on its path, and no use for the network.
fn with_tools() -> World {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit/install-build-tools");
    let tools = Output::from(Command::new(script).output().unwrap()).ok();
    let mut world = World::new();
    let node = which::which("node").unwrap();
    let [node, cargo] = [&node, Path::new(env!("CARGO"))].map(|program| program.parent().unwrap().display());
    world.set("PATH", format!("{}:{tools}/bin:{node}:{cargo}", world.env["PATH"]));
    for name in ["PIP_FIND_LINKS", "UV_FIND_LINKS"] {
        world.set(name, format!("{tools}/wheels"));
    }
    for name in ["PIP_NO_INDEX", "PIP_DISABLE_PIP_VERSION_CHECK", "UV_OFFLINE", "UV_NO_CACHE", "CARGO_NET_OFFLINE"] {
        world.set(name, "true");
    }
    world.set("UV_PYTHON_DOWNLOADS", "never");
    world.set("npm_config_offline", true);
    world.set("npm_config_update_notifier", false);
    world
}

/// A script that gives these files a value that no other run has.
fn change(files: &str) -> String {
    format!("sed -i s/value-[a-z0-9]*/value-$COHORT_RUN_ID/ {files}")
}

/// Work that breaks `source` fails its check, though the checkout would pass. A change that only the tree's files
/// can pass with is verified and lands, with and without the sandbox.
#[track_caller]
fn assert_tests_the_tree(world: &World, source: &str, flags: &str) {
    let broken = world.run(&format!("--worktree {flags} -- sh -c '{}'", change(source)));
    assert_eq!(world.wait(&broken, 1)["reason"], "verify");
    for sandbox in ["", "--sandbox"] {
        let id = finished(world, &change(&format!("{source} expected")), &format!("Change {flags} {sandbox}"));
        assert_has(land(world, &id, 0)["output"].as_str().unwrap(), &["verified by"]);
        assert_eq!(world.sh("git show --format= --name-only main | xargs").ok(), format!("expected {source}"));
    }
}
