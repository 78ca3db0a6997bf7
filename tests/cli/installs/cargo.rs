//! Build folders that cargo would share between trees.

use super::{VALUE, assert_tests_the_tree, change, with_tools};
use crate::support::*;

const SOURCE: &str = "src/main.rs";
const CHECK: &str = "--verify 'test $(cargo run -q) = $(cat expected)'";

fn project() -> World {
    let world = with_tools();
    world.repository(&[
        ("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'\n"),
        (SOURCE, &format!("fn main() {{ println!(\"{VALUE}\") }}\n")),
        ("expected", VALUE),
        (".gitignore", "/target\nCargo.lock\n"),
    ]);
    world
}

/// The checkout is built after the step has broken its source, so that cargo would take that output for fresh.
#[track_caller]
fn assert_broken_work_fails(world: &World, flags: &str) {
    world.sh("rm -f ../edited.*").ok();
    let id = world.run(&format!("--worktree {CHECK} {flags} -- sh -c '{}; gate edited'", change(SOURCE)));
    world.until_reached("edited");
    world.sh("touch src/main.rs; cargo build -q").ok();
    world.open("edited");
    assert_eq!(world.wait(&id, 1)["reason"], "verify");
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn a_tree_does_not_share_the_folder_that_a_variable_names() {
    let mut world = project();
    world.set("CARGO_TARGET_DIR", world.path("shared").display());
    let by_cargo_alone =
        "cp -a . ../copy; sed -i s/first/broken/ ../copy/src/main.rs; cargo build -q; cd ../copy; cargo run -q";
    assert_eq!(world.sh(by_cargo_alone).ok(), VALUE, "cargo no longer mistakes one tree's output for another's");
    assert_broken_work_fails(&world, "");
    assert_tests_the_tree(&world, SOURCE, CHECK);
}

#[test]
#[ignore = "needs the build tools"]
fn a_tree_does_not_share_the_folder_that_a_link_or_cargos_settings_name() {
    let world = project();
    world.sh("cargo build -q").ok();
    assert_broken_work_fails(&world, "--worktree-setup 'ln -s $COHORT_CHECKOUT/target .'");
    world.sh("echo Cargo.lock > .gitignore; rm -r target; git commit -qam unignore").ok();
    world.write("../home/.cargo/config.toml", "[build]\ntarget-dir = 'shared'\n");
    assert_broken_work_fails(&world, "");
    assert_eq!(world.sh("git log --all --name-only | grep -c target").stdout, "0\n");
}

#[test]
#[ignore = "needs the build tools"]
fn copied_output_is_not_taken_for_that_of_the_trees_own_files() {
    let world = project();
    world.sh("sed -i s/first/uncommitted/ src/main.rs; cargo build -q").ok();
    let setup = "--worktree-setup 'cp -r $COHORT_CHECKOUT/target .'";
    world.wait(&world.run(&format!("--base main {setup} {CHECK} -- touch new")), 0);
}
