//! What would read the checkout, and cannot be redirected, is refused before any step runs.

use serde_json::json;

use crate::branches::finished;
use crate::support::*;

/// A project with a virtualenv that has its `src` in a `.pth` file.
fn project() -> World {
    let world = World::new();
    world.repository(&[("src/shop.py", ""), (".gitignore", ".venv\n.env\n/build\n"), (".env", "")]);
    world.sh("python3 -m venv --without-pip .venv; echo $PWD/src > $(echo .venv/lib/*/site-packages)/shop.pth").ok();
    world
}

#[test]
fn a_check_that_would_read_the_checkout_is_refused_wherever_it_is_written() {
    let world = project();
    let id = finished(&world, "touch new", "New");
    let top = world.path("project").display().to_string();
    let cases = [
        ("cd \"$COHORT_CHECKOUT\" && make", "leave that path out"),
        (&format!("make -C{top}/src"), "write `src`"),
        ("PYTHONPATH=${COHORT_CHECKOUT}/src pytest", "write `src`"),
        ("$COHORT_CHECKOUT/.venv/bin/python -I -m pytest", "leave that option out"),
        ("PYTHONPATH=tests $COHORT_CHECKOUT/.venv/bin/pytest", ":$PYTHONPATH"),
        ("cargo test --target-dir /var/shared", "another tree's output"),
    ];
    for (check, words) in cases {
        let flag = format!("--verify {}", shlex::try_quote(check).unwrap());
        world.cohort(&format!("run --worktree {flag} -- mark ran")).refused(&["the check `", words]);
        world.cohort(&format!("land {id} {flag}")).refused(&[words]);
        let steps = json!([{"repeat": [{"run": "mark ran"}], "until": check, "max": 1}]);
        world.try_chain(&steps.to_string(), "--worktree").refused(&[words]);
        world.cohort(&format!("run --dry-run {flag} -- true")).ok();
    }
    let setup = "--worktree-setup '$COHORT_CHECKOUT/.venv/bin/pip install -e .'";
    world.cohort(&format!("run --worktree {setup} -- mark ran")).refused(&["the set-up `", "your own virtualenv"]);
    world.project("verify = 'make -C $COHORT_CHECKOUT'");
    world.cohort("run --worktree -- mark ran").refused(&["test your checkout"]);
    world.cohort(&format!("land {id}")).refused(&["test your checkout"]);
    assert_eq!(world.marks(), [""; 0]);
}

#[test]
fn a_check_may_name_what_only_the_checkout_has() {
    let world = project();
    let check = ". $COHORT_CHECKOUT/.env; $COHORT_CHECKOUT/.venv/bin/python -c \"import shop; shop.NEW\"";
    finished(&world, "echo NEW=1 > src/shop.py", &format!("New --verify '{check}'"));
}

#[test]
fn a_copied_cmake_folder_fails_the_set_up() {
    let world = project();
    world.write("build/CMakeCache.txt", format!("CMAKE_HOME_DIRECTORY:INTERNAL={}\n", world.path("project").display()));
    let id = world.run("--worktree --worktree-setup 'cp -a $COHORT_CHECKOUT/build .' -- mark ran");
    assert_has(world.wait(&id, 1)["error"].as_str().unwrap(), &["cmake -B build"]);
    assert_eq!(world.marks(), [""; 0]);
}
