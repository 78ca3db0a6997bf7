//! Virtualenvs that pip and uv have made.

use super::{VALUE, assert_tests_the_tree, change, with_tools};
use crate::branches::finished;
use crate::landing::land;
use crate::support::*;

const SETUPTOOLS: &str = "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n";
const HATCH: &str = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n";
/// No one folder on `sys.path` can give this name, so setuptools installs an import finder.
const RENAMED: &str = "[tool.setuptools]\npackages = ['shop']\npackage-dir = {shop = 'library'}\n";
const TEST: &str =
    "from shop import price\n\ndef test_value():\n    assert price.VALUE == open('expected').read().strip()\n";
const WITH_UV: &str = "uv venv -q .venv && uv pip install -q pytest";

/// A project with its package in `folder`, once `install` has run in the checkout.
fn project(folder: &str, build: &str, install: &str) -> World {
    let world = with_tools();
    world.repository(&[
        ("pyproject.toml", &format!("[project]\nname = 'shop'\nversion = '1'\n{build}")),
        (&format!("{folder}/__init__.py"), ""),
        (&format!("{folder}/price.py"), &format!("VALUE = '{VALUE}'\n")),
        ("tests/test_price.py", TEST),
        ("expected", VALUE),
        (".gitignore", ".venv\n*.egg-info\n/build\nuv.lock\n"),
    ]);
    world.sh(install).ok();
    world
}

fn activate(world: &mut World, venv: &str) {
    let venv = world.path(venv).display().to_string();
    world.set("PATH", format!("{venv}/bin:{}", world.env["PATH"]));
    world.set("VIRTUAL_ENV", venv);
}

fn installed(world: &World) -> String {
    world.sh("ls .venv/lib/*/site-packages").ok()
}

/// A digest of the checkout's virtualenv.
fn digest(world: &World) -> String {
    world.sh("find .venv -type f ! -name '*.pyc' | sort | xargs -d '\\n' sha256sum | sha256sum").ok()
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn pips_pth_file_leads_to_the_tree_and_an_install_there_leaves_the_users_virtualenv_alone() {
    let mut world = project("src/shop", SETUPTOOLS, "python3 -m venv .venv && .venv/bin/pip install -q pytest -e .");
    assert_has(installed(&world), &["__editable__.shop-1.pth"]);
    let before = digest(&world);
    let by_path = "sh -c '$COHORT_CHECKOUT/.venv/bin/pip install -e .'";
    let id = world.run(&format!("--worktree -- {by_path}"));
    world.wait(&id, 1);
    assert_has(world.cohort(&format!("status {id}")).ok(), &["not the worktree's own"]);

    activate(&mut world, "project/.venv");
    assert_tests_the_tree(&world, "src/shop/price.py", "--verify 'pytest -q'");
    finished(
        &world,
        &change("src/shop/price.py expected"),
        "Change --worktree-setup 'pip install -e .' --verify pytest",
    );
    assert_eq!(digest(&world), before);
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn pips_import_finder_leads_to_the_tree_from_a_virtualenv_that_is_named_by_its_path() {
    let install = "python3 -m venv .venv && .venv/bin/pip install -q pytest -e .";
    let world = project("library", &format!("{SETUPTOOLS}{RENAMED}"), install);
    assert_has(installed(&world), &["__editable___shop_1_finder.py"]);
    let check = "--verify '$COHORT_CHECKOUT/.venv/bin/pytest -q && .venv/bin/python -m pytest -q'";
    assert_tests_the_tree(&world, "library/price.py", check);

    let deleted = world.run(&format!("--worktree {check} -- rm library/price.py"));
    assert_eq!(world.wait(&deleted, 1)["reason"], "verify");
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn a_virtualenv_that_is_copied_linked_or_included_imports_the_tree() {
    let world = project("src/shop", HATCH, &format!("{WITH_UV} -e ."));
    let before = digest(&world);
    let flags = "--verify '. .venv/bin/activate && env -u PYTHONPATH pytest -q'";
    let copy = "--worktree-setup 'cp -a $COHORT_CHECKOUT/.venv .'";
    assert_tests_the_tree(&world, "src/shop/price.py", &format!("{flags} {copy}"));

    let good = change("src/shop/price.py expected");
    finished(&world, &good, &format!("Change {flags} --worktree-setup 'ln -s $COHORT_CHECKOUT/.venv .'"));
    finished(&world, &format!("cp -a $COHORT_CHECKOUT/.venv .; {good}"), &format!("Change {flags}"));
    world.write(".worktreeinclude", ".venv\n");
    finished(&world, &good, &format!("Change {flags} --worktree-setup 'uv pip install -e .'"));
    assert_eq!(digest(&world), before);
}

#[test]
#[ignore = "needs the build tools"]
fn uv_builds_each_merge_of_a_landing_anew() {
    let build = format!("{HATCH}[tool.uv]\nenvironments = ['sys_platform == \"linux\"']\n");
    let mut world = project("src/shop", &build, "true");
    world.env.remove("UV_NO_CACHE");
    let check = r#".venv/bin/python -c "from shop import price; print(price.VALUE)" | grep -xFf expected"#;
    let flags = "Change --worktree-setup 'uv sync -q --no-editable'";
    let first = finished(&world, "touch new", flags);
    let second = finished(&world, &change("src/shop/price.py expected"), flags);
    land(&world, &format!("{first} {second} --one-by-one --verify '{check}'"), 0);
}

#[test]
#[ignore = "needs the build tools"]
fn uv_builds_anew_for_a_check() {
    // As with an optional C extension, the tests pass without what the build makes.
    let build =
        "import shutil, setuptools\nshutil.copy('shop/price.py', 'shop/fast.py')\nsetuptools.setup(packages=['shop'])";
    let settings = format!("{SETUPTOOLS}[tool.uv]\nenvironments = ['sys_platform == \"linux\"']\n");
    let mut world = project("shop", &settings, "echo fast.py >> .gitignore");
    world.write("setup.py", build);
    world.sh("git add -A; git commit -qm build").ok();
    world.env.remove("UV_NO_CACHE");
    let flags =
        "--worktree --worktree-setup 'uv sync -q' --verify 'if test -e shop/fast.py; then python3 shop/fast.py; fi'";
    world.wait(&world.run(&format!("{flags} -- sh -c 'echo 1/0 >> shop/price.py'")), 1);
    world.wait(&world.run(&format!("{flags} -- sh -c 'echo 1/1 >> shop/price.py'")), 0);
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn uv_neither_tests_the_checkout_nor_points_an_active_virtualenv_at_a_tree() {
    let build = format!(
        "{HATCH}[dependency-groups]\ndev = ['pytest']\n[tool.uv]\nenvironments = ['sys_platform == \"linux\"']\n"
    );
    let mut world = project("src/shop", &build, "uv sync -q");
    activate(&mut world, "project/.venv");
    let before = digest(&world);
    assert_tests_the_tree(&world, "src/shop/price.py", "--verify 'uv run pytest -q'");

    let good = change("src/shop/price.py expected");
    finished(&world, &good, "Change --worktree-setup 'uv pip install -e .' --verify pytest");
    finished(&world, &good, "Change --verify 'uv run --active pytest'");
    world.set("UV_PROJECT_ENVIRONMENT", world.path("project/.venv").display());
    finished(&world, &good, "Change --verify 'uv run pytest'");
    assert_eq!(digest(&world), before);
}

#[test]
#[ignore = "needs the build tools"]
fn every_other_way_to_install_the_checkout_leads_to_the_tree() {
    let exact = format!("{HATCH}[tool.hatch.build]\ndev-mode-exact = true\n");
    let renamed = format!("{SETUPTOOLS}{RENAMED}");
    let cases = [
        ("src/shop", SETUPTOOLS, format!("{WITH_UV} -e . -C editable_mode=strict")),
        ("src/shop", &exact, format!("{WITH_UV} editables -e .")),
        ("library", &renamed, format!("git rm -q library/__init__.py; git commit -qm namespace; {WITH_UV} -e .")),
        ("src/shop", HATCH, format!("{WITH_UV} .")),
    ];
    for (folder, build, install) in cases {
        let world = project(folder, build, &install);
        let script = change(&format!("{folder}/price.py expected"));
        finished(&world, &script, "Change --verify '$COHORT_CHECKOUT/.venv/bin/pytest -q'");
    }
}

#[test]
#[ignore = "needs the build tools"]
fn a_copy_that_the_set_up_installed_does_not_stand_for_later_work() {
    let world = project("src/shop", HATCH, "true");
    let flags = format!("Change --worktree-setup '{WITH_UV} .' --verify .venv/bin/pytest");
    finished(&world, &change("src/shop/price.py expected"), &flags);
}

#[test]
fn a_sitecustomize_of_the_users_still_runs_and_a_landing_gets_a_steps_own_python_path() {
    let world = World::new();
    world.repository(&[("lib/sitecustomize.py", "print('theirs')\n"), ("lib/price.py", "")]);
    let steps = "[{run: echo VALUE=1 > lib/price.py, env: {PYTHONPATH: lib}, \
                 verify: 'mark $(python3 -c \"import price; print(price.VALUE)\")'}]";
    let id = world.chain(steps, "--worktree");
    world.wait(&id, 0);
    crate::landing::land(&world, &id, 0);
    assert_eq!(world.marks(), ["theirs 1"].repeat(2));
}

#[test]
#[ignore = "needs bubblewrap and the build tools"]
fn a_version_file_that_a_build_wrote_is_found_from_a_stand_in_for_the_virtualenv() {
    let world = project("src/shop", HATCH, &format!("{WITH_UV} -e ."));
    world.write("src/shop/__init__.py", "from . import _version\n");
    world.sh("echo _version.py >> .gitignore; git commit -qam version; touch src/shop/_version.py").ok();
    assert_tests_the_tree(&world, "src/shop/price.py", "--verify '.venv/bin/python -m pytest -q'");
}
