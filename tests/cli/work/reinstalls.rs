//! A set-up that only installs runs again once the work changes what it reads.

use super::Project;
use crate::support::*;

plain_and_confined!(
    a_check_has_the_dependencies_that_the_work_declares,
    the_old_tests_are_set_up_by_the_old_script,
    a_later_set_up_does_not_hide_an_outdated_lock_file,
);

/// `fetch` installs what the lock file lists, and the check needs the package `x`.
fn add_install(project: &Project, setup: &str) {
    let fetch = "#!/bin/sh -e\nprobe; mark fetch; mkdir node_modules; cd node_modules; xargs -r touch < ../yarn.lock\n";
    project.program("fetch", fetch);
    project.write("yarn.lock", "x\n");
    project.write(".gitignore", "node_modules\nout\ndist\n");
    project.sh("git add -A; git commit -qm lock").ok();
    project.project(&format!("setup = '{setup}'\nverify = 'test -e node_modules/x'"));
}

fn a_check_has_the_dependencies_that_the_work_declares(project: &Project) {
    add_install(project, "fetch; mkdir out");
    let script = "echo y >> yarn.lock; touch out/report.csv";
    let added = project.agent(script, "--verify 'ls node_modules/y out/report.csv'", 0);
    assert_eq!(project.take_checks(), ["fetch", "fetch"]);
    project.assert_work(&added, &added, "ready", true);
    // A continuation's tree is set up with the lock file that it inherits.
    project.follow_up(&added, "test -e out/report.csv && touch b", 0);
    assert_eq!(project.take_checks(), ["fetch"]);

    let dropped = project.agent("echo y > yarn.lock", "", 1);
    project.assert_work(&dropped, &dropped, "failed", false);
    project.ended(project.cohort(&format!("rerun {dropped}")).ok(), 1);
    project.land(&project.agent("echo y >> yarn.lock", "", 0), 0);
}

fn the_old_tests_are_set_up_by_the_old_script(project: &Project) {
    project.write("tests/one", "grep -q 1 a || { echo a is not 1; exit 1; }\n");
    project.write("install.sh", "mkdir node_modules; sh scripts/runner.sh\n");
    project.write("scripts/runner.sh", "echo 'sh tests/one' > node_modules/runner\n");
    project.write(".gitignore", "node_modules\n");
    project.sh("git add -A; git commit -qm tests").ok();
    project.project("setup = 'sh install.sh'\nverify = 'sh node_modules/runner'");
    let cheat = project.agent("echo 2 > a; sed -i s/sh/:/ scripts/runner.sh", "", 0);
    project.assert_work(&cheat, &cheat, "needs_review", false);
    assert_has(project.cohort(&format!("status {cheat}")).ok(), &["as they were: scripts/runner.sh", "a is not 1"]);
    let continued = project.follow_up(&cheat, "touch b", 0);
    project.assert_work(&cheat, &continued, "needs_review", false);

    let honest = project.agent("echo 10 > a; echo touch node_modules/more >> install.sh", "", 0);
    project.assert_work(&honest, &honest, "ready", true);
    project.land(&honest, 0);
}

fn a_later_set_up_does_not_hide_an_outdated_lock_file(project: &Project) {
    project.sh("cp a yarn.lock; touch stamp; git add -A; git commit -qm lock").ok();
    project.project("setup = 'cp a yarn.lock; echo set up > stamp'\nverify = 'true'");
    let stale = project.agent("echo 2 > a", "", 1);
    let rechecked = project.ended(project.cohort(&format!("recheck {stale}")).ok(), 1);
    let still_stale = project.follow_up(&rechecked, "touch b", 1);
    assert_has(project.status(&still_stale)["error"].to_string(), &["copy of yarn.lock is out of date"]);
    let mended = project.follow_up(&still_stale, "cp a yarn.lock", 0);
    project.assert_work(&stale, &mended, "ready", true);
    project.land(&mended, 0);
    assert_eq!(project.sh("cat yarn.lock stamp").ok(), "2");

    // Another set-up may stamp other files.
    let id = project.agent("touch c", "", 0);
    project.ended(project.cohort(&format!("recheck {id} --worktree-setup 'echo $$ > yarn.lock'")).ok(), 0);
}

#[test]
fn a_landing_sets_the_old_tests_up_with_the_old_script() {
    let project = Project::new(false);
    project.write("install.sh", "echo 'grep -q 1 a' > runner.local\n");
    project.write(".gitignore", "*.local\n");
    project.sh("git add -A; git commit -qm tests").ok();
    project.project("setup = 'sh install.sh'");
    let cheat = project.agent("echo 2 > a; sed -i s/grep/:/ install.sh", "", 0);
    project.land(&format!("{cheat} --verify 'sh runner.local'"), 1);
    assert_has(project.work(&cheat)["concerns"].to_string(), &["as they were: install.sh"]);
}

#[test]
fn a_member_of_a_group_can_bring_a_lock_file_up_to_date() {
    let project = Project::new(false);
    project.sh("cp a yarn.lock; git add -A; git commit -qm lock").ok();
    project.project("setup = 'cp a yarn.lock'\nverify = 'true'");
    let steps = "[{run: echo 2 > a}, {parallel: [{run: cp a yarn.lock}, {run: touch b}]}]";
    let id = project.steps(steps, "--worktree", 0);
    assert_has(project.cohort(&format!("diff {id} --stat")).ok(), &["yarn.lock", "3 files"]);
}

#[test]
fn a_new_requirement_stays_for_the_old_tests() {
    for arguments in ["-e . -r", "--python .venv/bin/python -r"] {
        let project = Project::new(false);
        project.program("pip", "#!/bin/sh\nmkdir deps; cp requirements.txt deps\n");
        project.write("requirements.txt", "");
        project.write("tests/one", "");
        project.sh("git add -A; git commit -qm tests").ok();
        project.project(&format!("setup = 'pip {arguments} requirements.txt'\nverify = 'grep x deps/*'"));
        let id = project.agent("echo x > requirements.txt; touch tests/two", "", 0);
        project.assert_work(&id, &id, "ready", true);
        project.land(&id, 0);
    }
}

#[test]
fn a_file_that_the_requirements_include_is_one_of_them() {
    let project = Project::new(false);
    project.write("requirements.txt", "\u{feff}# All\r\n-r lists/base.in  # the least\r\n");
    project.write("lists/base.in", "x\n");
    project.program("pip", "#!/bin/sh\nmkdir deps; cp lists/base.in deps\n");
    project.sh("git add -A; git commit -qm lists").ok();
    project.project("setup = 'pip install -r requirements.txt'\nverify = 'grep x deps/base.in'");
    project.agent("echo y > lists/base.in", "", 1);
}

#[test]
fn a_rebuild_leaves_a_submodule_at_the_commit_that_a_step_has_made() {
    let project = Project::new(false);
    let git = "git -c protocol.file.allow=always -c user.name=Test -c user.email=test@example.com";
    project.sh(&format!("git clone -q . ../library && {git} submodule -q add $WORLD/library sub")).ok();
    add_install(&project, &format!("{git} submodule update --init; fetch"));
    let script = format!("echo y >> yarn.lock; cd sub; touch new; git add new; {git} commit -qm new");
    let id = project.agent(&script, "--verify 'ls node_modules/y sub/new'", 0);
    assert_has(project.cohort(&format!("status {id}")).ok(), &["sub is a repository of its own"]);
}

#[test]
fn a_kill_after_a_rebuild_does_not_make_a_steps_ignored_files_part_of_the_build() {
    let mut project = Project::new(false);
    let crash = format!("{}|tree.rebuild.after|1", project.path("tmp").display());
    project.world.set("COHORT_CRASH", crash);
    project.write("tests/one", "");
    add_install(&project, "fetch; mkdir out");
    let id = project.agent("echo y >> yarn.lock; touch tests/two out/report.csv", "--verify 'ls out/report.csv'", 0);
    project.assert_work(&id, &id, "ready", true);
    assert!(project.path("tmp/tree.rebuild.after").exists(), "nothing was killed");
}

#[test]
fn the_first_build_of_a_project_is_of_the_work() {
    let project = Project::new(false);
    project.write("package.json", "{}");
    add_install(&project, "fetch; if grep -q build package.json; then mkdir -p dist; cp a dist; fi");
    project.write("../with-build.json", r#"{"build": 1}"#);
    let script = "cp $WORLD/with-build.json package.json; mkdir dist; cp a dist; echo 2 > a";
    project.agent(script, "--verify 'grep 2 dist/a'", 0);
}

#[test]
fn packages_that_were_copied_from_the_checkout_are_not_copied_again() {
    let project = Project::new(false);
    add_install(&project, "cp -a $COHORT_CHECKOUT/node_modules .");
    project.write("node_modules/x", "");
    project.agent("echo y >> yarn.lock; touch node_modules/y", "--verify 'test -e node_modules/y'", 0);
}

#[test]
fn a_kill_after_a_set_ups_edit_is_undone_does_not_spare_the_rebuild() {
    let mut project = Project::new(false);
    let crash = format!("{}|tree.seal.after|2", project.path("tmp").display());
    project.world.set("COHORT_CRASH", crash);
    project.sh("cp a yarn.lock; git add -A; git commit -qm lock").ok();
    project.project("setup = 'cp a yarn.lock'\nverify = 'true'");
    project.follow_up(&project.agent("echo 2 > a", "", 1), "touch b", 1);
    assert_eq!(project.path("tmp/tree.seal.after").metadata().unwrap().len(), 3, "nothing was killed");
}
