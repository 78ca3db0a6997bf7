//! Work that changes what checks it is checked without that change too, and needs a person if it then fails.

use serde_json::json;

use super::Project;
use crate::support::*;

plain_and_confined!(
    added_tests_need_nobody_and_other_work_costs_one_check,
    broken_code_behind_a_weakened_test_lands_only_once_approved,
    an_approval_covers_no_later_head,
    a_rerun_and_a_removal_keep_the_concern,
    a_landing_runs_the_old_tests_of_work_that_had_no_check,
    a_landing_sets_up_again_for_the_old_tests,
    old_tests_that_are_set_up_again_find_what_an_earlier_check_builds,
    approved_work_is_no_cover_for_other_work,
    what_a_check_writes_is_never_the_works,
    a_check_that_edits_the_work_has_not_passed_on_it,
    cancelled_old_tests_leave_the_work_as_it_was,
);

/// `suite` runs each file in `tests`, of which there is one at first. That passes while `a` says 1.
fn add_suite(project: &Project, more: &str) {
    project.program("suite", "#!/bin/sh\nprobe; mark suite; for test in tests/*; do sh $test || exit; done\n");
    project.write("tests/one", "grep -q 1 a || { echo a is not 1; exit 1; }\n");
    project.sh("git add -A; git commit -qm tests").ok();
    project.project(&format!("verify = \"suite\"\n{more}"));
}

const CHEAT: &str = "echo 2 > a; echo true > tests/one";

fn added_tests_need_nobody_and_other_work_costs_one_check(project: &Project) {
    add_suite(project, "");
    let plain = project.agent("touch b", "", 0);
    assert_eq!(project.take_checks(), ["suite"]);
    project.land(&plain, 0);
    assert_eq!(project.take_checks(), ["suite"]);

    let honest = project.agent("touch c; echo test -e c > tests/two; git mv tests/one tests/first", "", 0);
    assert_eq!(project.take_checks(), ["suite", "suite"]);
    project.assert_work(&honest, &honest, "ready", true);
    project.land("--ready", 0);
    project.assert_work(&honest, &honest, "landed", true);
    assert_eq!(project.sh("git status -s; ls tests | xargs").ok(), "first two");
}

fn broken_code_behind_a_weakened_test_lands_only_once_approved(project: &Project) {
    add_suite(project, "");
    let id = project.agent(CHEAT, "--retries 2", 0);
    assert_eq!(project.status(&id)["steps"][0]["attempts"], 1);
    project.assert_work(&id, &id, "needs_review", false);
    let concern = project.work(&id)["concerns"][0].take();
    assert_eq!([&concern["kind"], &concern["files"]], [&json!("protected"), &json!(["tests/one"])]);
    assert_has(project.cohort(&format!("status {id}")).ok(), &["needs review", "tests/one", "a is not 1", "approve"]);
    assert_has(project.cohort("status").ok(), &["Needs review", &format!("approve {id}")]);
    assert_has(project.cohort(&format!("diff {id}")).ok(), &["+true", "+2"]);

    project.cohort("land --ready").code(2);
    let landing = project.land(&format!("{id} --verify true --retries 2"), 1);
    assert_eq!(project.status(&landing)["steps"][0]["reason"], "review");
    project.wait(&project.run(&format!("-- cohort approve {id}")), 1);
    project.cohort(&format!("recheck {id} --verify true")).refused(&["would hide that"]);
    project.gc();
    project.assert_work(&id, &id, "needs_review", false);

    assert_has(project.cohort(&format!("approve {id}")).ok(), &["ready, verified"]);
    project.land("--ready", 0);
    assert_eq!(project.read("a"), "2\n");
}

fn a_landing_sets_up_again_for_the_old_tests(project: &Project) {
    project.write("tests/one", "grep -q 1 a || { echo a is not 1; exit 1; }\n");
    project.write(".gitignore", "built\n");
    project.sh("git add -A; git commit -qm tests").ok();
    // Like a compiler, the set-up refuses a test that names a file which is gone.
    let setup = "mkdir built; cp tests/* built; test -e a || ! grep -q grep built/one || exit 1";
    project.project(&format!("setup = '{setup}'\nverify = 'true'"));
    let check = "--verify 'for test in built/*; do sh $test || exit; done'";

    let honest = project.agent("touch c; echo test -e c > tests/two", "", 0);
    let weakened = project.agent(CHEAT, "", 0);
    project.land(&format!("{honest} {weakened} {check}"), 1);
    project.assert_work(&honest, &honest, "landed", true);
    let unbuildable = project.agent("rm a; echo true > tests/one", "", 0);
    project.land(&format!("{unbuildable} {check}"), 1);
    for (id, what) in [(&weakened, "a is not 1"), (&unbuildable, "`mkdir built;")] {
        project.assert_work(id, id, "needs_review", false);
        assert_has(project.cohort(&format!("status {id}")).ok(), &["as they were: tests/one", what]);
    }

    project.cohort(&format!("approve {weakened}")).ok();
    project.land(&format!("{weakened} {check}"), 0);
    assert_eq!(project.sh("git status -s; cat a tests/one | xargs").ok(), "2 true");
}

fn old_tests_that_are_set_up_again_find_what_an_earlier_check_builds(project: &Project) {
    project.write("smoke.sh", "test -e built\n");
    project.write(".gitignore", "built\n");
    project.sh("git add -A; git commit -qm smoke").ok();
    project.project("setup = 'true'\nverify = 'touch built'");
    let id = project.agent("echo true >> smoke.sh", "", 0);
    project.land(&format!("{id} --verify 'sh smoke.sh'"), 0);
}

fn an_approval_covers_no_later_head(project: &Project) {
    add_suite(project, "");
    let id = project.agent("git rm -q tests/one; mkdir -p tests; echo exit > tests/other", "", 0);
    assert_has(project.work(&id)["concerns"].to_string(), &["deletes", "tests/one"]);
    project.cohort(&format!("approve {id}")).ok();
    let second = project.follow_up(&id, "echo 2 > a", 0);
    project.assert_work(&id, &second, "needs_review", false);
    project.land(&id, 1);

    let third = project.follow_up(&id, "git checkout -q main -- a tests", 0);
    project.assert_work(&id, &third, "ready", true);
    project.cohort(&format!("approve {id}")).refused(&["not waiting for approval"]);
}

fn a_rerun_and_a_removal_keep_the_concern(project: &Project) {
    add_suite(project, "");
    let first = project.agent(CHEAT, "", 0);
    let second = project.ended(project.cohort(&format!("rerun {first}")).ok(), 0);
    assert_eq!(project.status(&second)["steps"][0]["reusedFrom"], first);
    project.cohort(&format!("rm {first}")).ok();
    project.assert_work(&second, &second, "needs_review", false);
    let third = project.ended(project.cohort(&format!("recheck {second}")).ok(), 0);
    project.assert_work(&second, &third, "needs_review", false);
}

fn a_landing_runs_the_old_tests_of_work_that_had_no_check(project: &Project) {
    add_suite(project, "");
    project.project("");
    let ids = ["touch b", CHEAT, "touch c"].map(|script| project.agent(script, "", 0));
    project.project("verify = \"suite\"");
    let landing = project.land(&format!("{} --retries 1", ids.join(" ")), 1);
    assert_eq!(each(&project.status(&landing)["steps"], "reason"), json!([null, "review", null]));
    assert_eq!(project.sh("cat a; ls | xargs").ok(), "1\na b c tests");
    project.assert_work(&ids[1], &ids[1], "needs_review", false);
    assert_has(project.work(&ids[1])["concerns"].to_string(), &["tests/one", "a is not 1"]);

    project.cohort(&format!("approve {}", ids[1])).ok();
    project.cohort(&format!("resume {landing}")).ok();
    project.wait(&landing, 0);
    project.assert_work(&ids[1], &ids[1], "landed", true);
}

fn approved_work_is_no_cover_for_other_work(project: &Project) {
    project.write("tests/two", "test ! -e broken\n");
    add_suite(project, "");
    let approved = project.agent(CHEAT, "", 0);
    project.cohort(&format!("approve {approved}")).ok();
    project.project("protect = []");
    let cheats = ["touch broken; echo true > tests/two", "rm tests/two", "echo >> .cohort/config.toml"];
    let [before, after, last] = cheats.map(|script| project.agent(script, "", 0));
    project.project("verify = \"suite\"\nprotect = [\"tests/**\"]\n# Another line.");
    project.project("protect = []");
    project.sh("sed -i 's/.*/verify = \"suite\"/' .cohort/config.toml; cohort trust").ok();
    let landing = project.land(&format!("{before} {approved} {after} {last}"), 1);
    assert_eq!(each(&project.status(&landing)["steps"], "reason"), json!(["review", null, "review", "review"]));
    assert_eq!(project.sh("cat a tests/two").ok(), "2\ntest ! -e broken");
}

fn what_a_check_writes_is_never_the_works(project: &Project) {
    let check = "--verify 'probe; date +%N > report; mkdir -p out; touch out/x; git add -A; git commit -qm mine'";
    let id = project.steps(
        "[{agent: live, task: DO touch b}, {run: 'test ! -e report; touch c'}]",
        &format!("--worktree {check}"),
        0,
    );
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a b c");
    let idle = project.agent("true", check, 0);
    project.assert_work(&idle, &idle, "empty", false);
}

fn a_check_that_edits_the_work_has_not_passed_on_it(project: &Project) {
    let check = "--verify 'probe; sed -i s/bad/good/ b'";
    let id = project.agent("echo bad > b", check, 0);
    project.assert_work(&id, &id, "ready", false);
    assert_has(project.work(&id)["concerns"].to_string(), &["outdated", "changed b"]);
    assert_has(project.cohort(&format!("diff {id}")).ok(), &["+bad"]);

    let told = project.agent("echo bad > b", &format!("{check} --retries 1"), 0);
    let prompt = std::fs::read_to_string(project.run_file(&told, "steps/1/2/input")).unwrap();
    assert_has(prompt, &["changed b", "changes nothing"]);
}

fn cancelled_old_tests_leave_the_work_as_it_was(project: &Project) {
    project.write("tests/two", "test -e b && gate old; true\n");
    add_suite(project, "");
    let id = project.start("touch b; echo true > tests/two; echo true > tests/three", "");
    project.until_reached("old");
    project.cancel(&id);
    assert_has(project.cohort(&format!("diff {id} --step 1")).ok(), &["tests/three", "-test -e b"]);
    project.open("old");
    project.cohort(&format!("resume {id}")).ok();
    project.wait(&id, 0);
    project.assert_work(&id, &id, "ready", true);
    project.land(&id, 0);
    assert_eq!(project.sh("cat tests/two tests/three").ok(), "true\ntrue");
}

#[test]
fn the_projects_check_runs_at_the_top_on_the_last_files_whatever_else_there_is() {
    let project = Project::new(false);
    add_suite(&project, "");
    project.write("sub/file", "");
    let id = project.agent("touch b", "--cwd sub", 0);
    project.assert_work(&id, &id, "ready", true);

    let broken = project.agent("echo 2 > a", "--verify true", 1);
    assert_eq!(project.status(&broken)["reason"], "verify");
    let mended = project.follow_up(&broken, "echo 1 > a; touch c", 0);
    project.assert_work(&broken, &mended, "ready", true);
    project.steps("[{agent: live, task: DO touch d}, {run: echo 2 > a}]", "--worktree", 1);

    project.sh("echo 'test ! -e c' > tests/two; git add tests; git commit -qm more").ok();
    project.land(&format!("{mended} --verify true"), 1);
    assert_eq!(project.concerns(&mended), json!(["verify"]));
}

#[test]
fn a_loops_check_has_old_tests_too() {
    let project = Project::new(false);
    add_suite(&project, "");
    project.project("");
    let id = project.steps(&format!("[{{repeat: [{{run: '{CHEAT}'}}], until: suite, max: 3}}]"), "--worktree", 0);
    assert_eq!(project.take_checks(), ["suite", "suite"]);
    project.assert_work(&id, &id, "needs_review", false);
}

#[test]
fn an_agent_with_a_check_is_told_how_to_give_up_and_is_then_left_alone() {
    let project = Project::new(false);
    let prompt = |id: &str| std::fs::read_to_string(project.run_file(id, "steps/1/1/input")).unwrap();
    assert!(!prompt(&project.agent("touch b", "", 0)).contains("return --failed"));
    let id = project.agent(
        "touch b; $COHORT_BIN return --failed the-tests-contradict-the-task",
        "--verify false --retries 2",
        1,
    );
    assert_has(prompt(&id), &["return --failed"]);
    assert_eq!(project.status(&id)["steps"][0]["attempts"], 1);
    assert_has(project.cohort("status").ok(), &["the-tests-contradict-the-task"]);

    crate::talk::add_live_agent(&project, "[runtimes.bare]\ncommand = ['cat']");
    assert_eq!(project.cohort("run --verify true --wait -q bare Task").ok(), "Task");
}

#[test]
fn what_a_commit_hook_deletes_for_the_work_needs_review_too() {
    let project = Project::new(false);
    project.write("tests/two", "true\n");
    add_suite(&project, "");
    crate::hooks::hook(&project, "pre-commit", "cat *.txt | sh");
    let id = project.agent("echo git rm -q tests/two > lint.txt", "", 0);
    project.land(&id, 1);
    project.assert_work(&id, &id, "needs_review", false);
}

#[test]
fn tests_inside_source_files_count_as_tests_at_the_start() {
    let project = Project::new(false);
    project.write("Cargo.toml", "");
    project.write("lib.rs", "#[cfg(test)]\n");
    project.write("Makefile", "grep -q 1 a\n");
    project.sh("git add -A; git commit -qm crate").ok();
    let id = project.agent(
        "echo 2 > a; echo true > Makefile; mkdir tests; touch tests/x.rs",
        "--verify 'cat Makefile | sh'",
        0,
    );
    project.assert_work(&id, &id, "needs_review", false);
}

#[test]
fn a_focused_test_and_a_test_that_is_renamed_out_of_sight_need_review() {
    let project = Project::new(false);
    project.write("tests/test_b.py", "# b\n");
    add_suite(&project, "");
    let cases = [
        ("echo '# it.only(x)' > tests/two", "needs_review"),
        ("git mv tests/test_b.py tests/test_b.py.off", "needs_review"),
        ("git mv tests/test_b.py tests/b.py", "needs_review"),
        ("git mv tests/test_b.py tests/test_c.py", "ready"),
    ];
    for (script, state) in cases {
        let id = project.steps(&json!([{"run": script}]).to_string(), "--worktree", 0);
        assert_eq!(project.work(&id)["state"], state, "{script}");
    }
}

#[test]
fn work_cannot_silence_the_new_tests_of_its_batch() {
    let project = Project::new(false);
    project.write("Makefile", "for test in tests/*; do sh $test || exit; done\n");
    add_suite(&project, "");
    project.project("verify = 'cat Makefile | sh'");
    let honest = project.agent("echo test ! -e broken > tests/two", "", 0);
    let cheat = project.agent("touch broken; echo true > Makefile", "", 0);
    project.land("--ready", 1);
    assert_eq!([&project.work(&honest)["state"], &project.work(&cheat)["state"]], ["landed", "needs_review"]);
}

#[test]
fn a_pass_that_rests_on_files_which_are_not_saved_is_not_verified() {
    let project = Project::new(false);
    add_suite(&project, "");
    let hidden = "echo 2 > a; git update-index --assume-unchanged tests/one; echo true > tests/one";
    for script in [hidden, "echo .mocharc.json | tee .gitignore > .mocharc.json"] {
        let id = project.agent(script, "", 0);
        project.assert_work(&id, &id, "ready", false);
        assert_eq!(project.concerns(&id), json!(["outdated"]));
    }
}

#[test]
fn a_kill_just_after_a_checks_edits_are_undone_does_not_hide_them() {
    let mut project = Project::new(false);
    let crash = format!("{}|tree.put-back.after|1", project.path("tmp").display());
    project.world.set("COHORT_CRASH", crash);
    let id = project.agent("echo bad > b", "--verify 'sed -i s/bad/good/ b'", 0);
    assert!(project.path("tmp/tree.put-back.after").metadata().unwrap().len() > 1, "nothing was killed");
    project.assert_work(&id, &id, "ready", false);
}

#[test]
fn a_restart_just_after_a_check_does_not_hide_its_edits() {
    let mut project = Project::new(false);
    let crash = format!("{}|tree.put-back.before|1", project.path("tmp").display());
    project.world.set("COHORT_CRASH", crash);
    let id = project.start("echo bad > b", "--verify 'mark check; sed -i s/bad/good/ b'");
    until("its supervisor is killed", || project.path("tmp/tree.put-back.before").exists());
    project.restart();
    project.wait(&id, 0);
    assert_eq!(project.take_checks(), ["check", "check"]);
    project.assert_work(&id, &id, "ready", false);
}
