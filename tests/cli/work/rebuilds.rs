//! A set-up that builds the project runs again before a check, which would otherwise pass on the build of older files.

use serde_json::json;

use super::Project;
use crate::support::*;

plain_and_confined!(
    a_check_sees_a_build_of_the_work,
    what_the_agent_built_from_a_deleted_source_is_gone,
    a_build_that_fails_goes_back_to_the_agent,
    work_that_breaks_its_set_up_can_be_continued_and_resumed,
    built_tests_are_built_again_as_they_were,
    a_rebuild_removes_only_what_the_set_up_made,
    a_cancelled_rebuild_leaves_the_work_as_it_was,
);

/// `build` copies `a` and the tests to `dist`, which must be new, and fails on a syntax error as a compiler would.
/// `suite` runs what is there. Its one test passes while `a` has a 1.
fn add_build(project: &Project, setup: &str, more: &str) {
    project.program(
        "build",
        "#!/bin/sh -e\nprobe; mark build; mkdir dist; cp -r a tests dist\nif grep typo a; then echo no such word; exit 3; fi\n",
    );
    project.program("suite", "#!/bin/sh -e\nprobe; mark suite; cd dist; for test in tests/*; do sh $test; done\n");
    project.write("tests/one", "grep -q 1 a || { echo a is not 1; exit 1; }\n");
    project.write(".gitignore", "dist\n*.local\nnode_modules\n");
    project.sh("git add -A; git commit -qm tests").ok();
    project.project(&format!("setup = '{setup}'\nverify = 'suite'\n{more}"));
}

fn a_check_sees_a_build_of_the_work(project: &Project) {
    add_build(project, "build", "");
    let good = project.agent("echo 10 > a", "", 0);
    assert_eq!(project.take_checks(), ["build", "build", "suite"]);
    project.assert_work(&good, &good, "ready", true);

    // Nor does it help to correct the build by hand.
    let broken = project.agent("echo 2 > a; echo 1 > dist/a", "", 1);
    project.assert_work(&broken, &broken, "failed", false);
    assert_has(project.cohort(&format!("status {broken}")).stdout, &["a is not 1"]);

    // The tree of a recheck is new, and so is its build.
    project.take_checks();
    let again = project.ended(project.cohort(&format!("recheck {good}")).ok(), 0);
    assert_eq!(project.take_checks(), ["build", "suite"]);
    project.land(&again, 0);
}

fn what_the_agent_built_from_a_deleted_source_is_gone(project: &Project) {
    add_build(project, "build", "");
    let id = project.agent("touch b dist/old.js; chmod -w dist", "--verify 'test -e dist/old.js'", 1);
    project.ended(project.cohort(&format!("recheck {id}")).ok(), 1);
    let flags = "--worktree-setup 'mkdir -p out/cache; touch out/x' --verify 'test -e out/cache/y -a ! -e out/old'";
    project.write(".gitignore", "out\n");
    project.project("cache = ['out/cache']");
    project.agent("touch b out/old out/cache/y", flags, 0);
}

fn a_build_that_fails_goes_back_to_the_agent(project: &Project) {
    // The agent does what the output of the failed build says.
    add_build(project, "build || { echo DO sed -i s/typo/10/ a; exit 1; }", "");
    let id = project.agent("echo typo > a", "--retries 1", 0);
    assert_eq!(project.status(&id)["steps"][0]["attempts"], 2);
    assert_eq!(project.take_checks(), ["build", "build", "build", "suite"]);
    project.assert_work(&id, &id, "ready", true);
}

fn work_that_breaks_its_set_up_can_be_continued_and_resumed(project: &Project) {
    add_build(project, "build", "");
    let first = project.agent("echo typo > a", "", 1);
    assert_eq!(project.status(&first)["reason"], "verify");
    assert_has(project.cohort(&format!("status {first}")).stdout, &["no such word", "set-up (`build`)", "code 3"]);
    project.cohort(&format!("resume {first}")).ok();
    project.wait(&first, 1);
    assert_eq!(project.status(&first)["steps"][0]["attempts"], 2);

    let second = project.follow_up(&first, "touch b", 1);
    project.assert_work(&first, &second, "failed", false);
    let third = project.follow_up(&first, "echo 10 > a", 0);
    assert_has(project.status(&third)["steps"][0]["notes"].to_string(), &["in spite of the worktree's set-up"]);
    project.cohort(&format!("rm {first} {second}")).ok();
    project.gc();
    project.assert_work(&third, &third, "ready", true);
    assert!(!project.take_checks().iter().rev().skip(1).any(|name| name == "suite"));
    project.land(&third, 0);
}

fn built_tests_are_built_again_as_they_were(project: &Project) {
    add_build(project, "build", "");
    let honest = project.agent("echo 10 > a; echo grep -q 10 a > tests/two", "", 0);
    assert_eq!(project.take_checks(), ["build", "build", "build", "suite", "suite"]);
    project.assert_work(&honest, &honest, "ready", true);
    assert_has(project.cohort(&format!("diff {honest} --stat")).ok(), &["tests/two", "2 files"]);

    let cheat = project.agent("echo 2 > a; echo true > tests/one", "", 0);
    project.assert_work(&cheat, &cheat, "needs_review", false);
    assert_has(project.cohort(&format!("status {cheat}")).ok(), &["as they were: tests/one", "a is not 1"]);
    let rerun = project.ended(project.cohort(&format!("rerun {cheat}")).ok(), 0);
    project.assert_work(&cheat, &rerun, "needs_review", false);

    // These old tests do not even build.
    let setup = "--worktree-setup 'build; ! grep -q grep tests/one || ! grep -q 2 a'";
    let unbuildable = project.agent("echo 2 > a; echo true > tests/one", setup, 0);
    assert_has(project.work(&unbuildable)["concerns"].to_string(), &["as they were: tests/one", "set-up"]);
}

fn a_rebuild_removes_only_what_the_set_up_made(project: &Project) {
    project.write("log", "");
    project.write(".worktreeinclude", "keys/*.local\n");
    let setup = "build; mkdir made; cp a made; echo set up >> log; mkdir -p kept; echo >> kept/runs; touch keys/new";
    add_build(project, setup, "cache = ['kept']");
    project.write("keys/mine.local", "");
    let script = "echo 10 > a; touch work step.local made/step.local";
    let present = "work step.local made/step.local keys/mine.local";
    let check = format!("ls {present}; grep 10 made/a; test $(wc -l < log) = 1; test $(wc -l < kept/runs) = 2");
    let id = project.agent(script, &format!("--verify '{check}'"), 0);
    project.assert_work(&id, &id, "ready", true);
    assert_has(project.cohort(&format!("diff {id} --stat")).ok(), &["work", "2 files"]);
}

fn a_cancelled_rebuild_leaves_the_work_as_it_was(project: &Project) {
    add_build(project, "build; if test -e b && ! test -e tests/two; then rm a; gate old; fi", "");
    let id = project.start("touch b tests/two", "");
    project.until_reached("old");
    project.cancel(&id);
    assert_has(project.cohort(&format!("diff {id} --step 1 --stat")).ok(), &["tests/two", "2 files"]);
    project.open("old");
    project.cohort(&format!("resume {id}")).ok();
    project.wait(&id, 0);
    assert_eq!(project.status(&id)["steps"][0]["attempts"], 1);
    project.assert_work(&id, &id, "ready", true);
}

#[test]
fn a_loop_goes_on_after_a_build_that_fails() {
    let project = Project::new(false);
    add_build(&project, "build", "");
    let round = "if grep -q typo a; then echo 10 > a; else echo typo > a; fi";
    let id =
        project.steps(&json!([{"repeat": [{"run": round}], "until": "suite", "max": 2}]).to_string(), "--worktree", 0);
    project.assert_work(&id, &id, "ready", true);
    assert_has(project.cohort(&format!("diff {id}")).ok(), &["+10"]);
}

#[test]
fn only_a_set_up_that_builds_runs_again() {
    let project = Project::new(false);
    let cases = [
        ("mkdir -p node_modules/x; touch node_modules/x/index.js .env db.sqlite", 1),
        ("mkdir -p env/lib x.egg-info pkg; touch env/pyvenv.cfg env/lib/x.so x.egg-info/PKG-INFO pkg/_version.py", 1),
        ("mkdir -p .husky/_ vendor build; touch .husky/_/h.js vendor/x.go", 1),
        ("mkdir lib; touch lib/index.js", 2),
        ("mkdir pkg; touch pkg/fast.so", 2),
        ("mkdir build; touch build/data", 2),
        ("touch app; chmod +x app", 2),
    ];
    for (setup, times) in cases {
        let flags = format!("--worktree --worktree-setup 'mark setup; {setup}'");
        project.steps("[{run: touch b, verify: 'true'}]", &flags, 0);
        assert_eq!(project.take_checks().len(), times, "{setup}");
    }
}

#[test]
fn a_step_that_was_cancelled_at_its_check_goes_back_to_the_agent_that_broke_the_set_up() {
    let project = Project::new(false);
    add_build(&project, "build || { gate failed; echo DO sed -i s/typo/10/ a; exit 1; }", "");
    let id = project.start("echo typo > a", "--retries 1");
    project.until_reached("failed");
    project.cancel(&id);
    project.open("failed");
    project.cohort(&format!("resume {id}")).ok();
    project.wait(&id, 0);
    project.assert_work(&id, &id, "ready", true);
}

#[test]
fn an_agent_may_run_the_set_up_that_it_mends() {
    let project = Project::new(false);
    let setup = "if grep typo a; then echo DO mend; exit 1; fi; mkdir dist made; touch dist/x made/x";
    project.program("mend", "#!/bin/sh\necho 10 > a; mkdir -p dist; if test -e b; then mkdir made; touch made/x; fi\n");
    project.write(".gitignore", "dist\n");
    project.project(&format!("setup = '{setup}'\nverify = 'true'"));
    let retried = project.agent("echo typo > a; touch b", "--retries 1", 0);
    assert_has(project.cohort(&format!("diff {retried} --stat")).ok(), &["2 files"]);
    let failed = project.agent("echo typo > a", "", 1);
    project.follow_up(&failed, "mend", 0);
}

#[test]
fn a_renamed_test_is_built_under_its_old_name_where_git_ignores_no_output() {
    let project = Project::new(false);
    add_build(&project, "build", "");
    project.sh("git rm -q .gitignore; git commit -qm all").ok();
    let id = project.agent("echo 2 > a; git mv tests/one tests/two; sed -i s/-q/-qv/ tests/two", "", 0);
    assert_has(project.work(&id)["concerns"].to_string(), &["a is not 1"]);
    assert!(!project.cohort(&format!("diff {id} --stat")).ok().contains("dist"));
}

#[test]
fn generated_code_that_git_tracks_must_be_up_to_date() {
    let project = Project::new(false);
    project.sh("cp a made.js; touch stamp.js; git add -A; git commit -qm made").ok();
    project.project("setup = 'cp a made.js; echo $$ > stamp.js'\nverify = 'grep 1 made.js'");
    let stale = project.agent("echo 2 > a", "", 1);
    assert_has(project.status(&stale)["error"].to_string(), &["made.js is out of date"]);
    let fresh = project.agent("echo 10 > a; cp a made.js", "", 0);
    project.assert_work(&fresh, &fresh, "ready", true);
    project.land(&fresh, 0);
    assert_eq!(project.sh("cat made.js stamp.js").ok(), "10");
}

#[test]
fn an_included_build_that_the_set_up_overwrites_is_built_again() {
    let project = Project::new(false);
    project.sh("echo dist | tee .gitignore > .worktreeinclude; mkdir dist; cp a dist").ok();
    project.project("setup = 'cp a dist'\nverify = 'grep 1 dist/a'");
    project.agent("echo 2 > a", "", 1);
}

#[test]
fn a_merge_that_does_not_build_goes_back_to_its_agent() {
    let project = Project::new(false);
    project.project("setup = 'if test -e x -a -e y; then echo DO mv y z; exit 1; fi'\nverify = 'true'");
    let id = project.agent("touch y", "", 0);
    project.sh("touch x; git add -A; git commit -qm x").ok();
    project.land(&id, 1);
    assert_has(project.cohort(&format!("status {id}")).ok(), &["set-up", "--retries"]);
    project.land(&format!("{id} --retries 1"), 0);
    assert_eq!(project.sh("ls | xargs").ok(), "a x z");
}

#[test]
fn a_download_that_fails_loses_neither_a_repair_nor_an_ignored_file() {
    let project = Project::new(false);
    project.write(".gitignore", "out\n");
    project.sh("git add -A; git commit -qm rules").ok();
    project
        .project("setup = 'test ! -e $WORLD/offline'\nverify = 'test ! -e x -o ! -e y || { echo DO mend; exit 1; }'");
    project.program("mend", "#!/bin/sh\nmv y z; touch $WORLD/offline\n");
    let first = project.agent("touch b; mkdir out; touch out/report.csv", "", 0);
    project.sh("touch $WORLD/offline").ok();
    let second = project.follow_up(&first, "test -e out/report.csv && touch y; rm $WORLD/offline", 0);

    project.sh("touch x; git add -A; git commit -qm x").ok();
    project.land(&format!("{second} --retries 1"), 1);
    assert_has(project.concerns(&second).to_string(), &["setup"]);
    project.sh("rm $WORLD/offline").ok();
    project.land(&second, 0);
    assert_eq!(project.sh("git ls-files '[a-z]' | xargs").ok(), "a b x z");
}

#[test]
fn a_kill_after_the_set_up_does_not_make_a_steps_ignored_files_part_of_the_build() {
    for setup in ["true", "mkdir dist; touch dist/a.js", "test ! -e $WORLD/offline"] {
        let mut project = Project::new(false);
        let crash = format!("{}|tree.seal.after|2", project.path("tmp").display());
        project.world.set("COHORT_CRASH", crash);
        project.write(".gitignore", "out\ndist\n");
        project.sh("git add -A; git commit -qm rules").ok();
        project.project(&format!("setup = '{setup}'\nverify = 'test -e out/report.csv'"));
        let first = project.agent("touch b; mkdir out; touch out/report.csv", "", 0);
        project.sh("touch $WORLD/offline").ok();
        project.follow_up(&first, "touch c; rm $WORLD/offline", 0);
        assert_eq!(project.path("tmp/tree.seal.after").metadata().unwrap().len(), 3, "{setup}: nothing was killed");
    }
}
