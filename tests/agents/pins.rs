//! Each CLI is removed in mid-chain, from a private copy of its installation.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::lab::Lab;
use crate::support::*;

for_each_cli!(a_removed_global_package_runs_from_its_kept_copy, a_removed_local_package_runs_from_its_kept_copy);

/// The real program, and the folder of its npm package.
fn installed(cli: &str) -> (PathBuf, PathBuf) {
    let program = which::which(cli).unwrap().canonicalize().unwrap();
    let is_package = |dir: &&Path| dir.ancestors().nth(2).is_some_and(|above| above.ends_with("node_modules"));
    let package = program.ancestors().find(is_package).unwrap().to_owned();
    (program, package)
}

/// `lay_out` is run in the copy of the package, and prints the program that is to be on the path.
fn outlives_its_installation(cli: &str, lay_out: &str) {
    let (lab, (program, package)) = (Lab::new(), installed(cli));
    let copy = lab
        .world
        .path("install/node_modules")
        .join(package.strip_prefix(package.join("../..").canonicalize().unwrap()).unwrap());
    let program = copy.join(program.strip_prefix(&package).unwrap());
    let [package, copy, program] = [&package, &copy, &program].map(|path| path.display());
    let install = format!(
        "set -e; mkdir -p {copy}; cp -a {package}/. {copy}; cd {copy}; program={program}; ln -s $({lay_out}) $WORLD/bin/{cli}"
    );
    lab.sh(&install).ok();

    let steps = json!([{"run": "gate a"}, {"agent": cli, "task": "BASH:echo from-$((6 * 7))"}]);
    let id = lab.chain(steps, "");
    lab.world.until_reached("a");
    lab.sh("rm -r $WORLD/install").ok();
    lab.world.open("a");
    let status = lab.wait(&id, 0);
    assert_has(lab.result(&id), &["from-42"]);
    assert_has(status["runtimes"][cli]["kept"]["program"].as_str().unwrap(), &["/kept/"]);

    let next = lab.cohort(&format!("continue {id} SAY:again")).ok();
    assert_eq!(lab.wait(&next, 0)["runtimes"][cli], status["runtimes"][cli]);
    assert_eq!(lab.result(&next), "again");
}

fn a_removed_global_package_runs_from_its_kept_copy(cli: &str) {
    outlives_its_installation(cli, "echo $program");
}

fn a_removed_local_package_runs_from_its_kept_copy(cli: &str) {
    outlives_its_installation(cli, "cp -al node_modules/. ../..; rm -r node_modules; echo $program");
}

#[test]
fn a_removed_native_claude_runs_from_its_kept_copy() {
    outlives_its_installation("claude", "mv $program $WORLD/install/2.0.0; echo $WORLD/install/2.0.0");
}

#[test]
fn a_removed_standalone_codex_runs_from_its_kept_copy() {
    let lay_out = "mv node_modules/@openai/*/vendor/* $WORLD/install/release; echo $WORLD/install/release/bin/codex";
    outlives_its_installation("codex", lay_out);
}
