//! Tasks that wait for one another, and work that lands by itself.

use super::{LAND, Project};
use crate::support::*;

plain_and_confined!(
    a_task_starts_from_the_branch_once_what_it_waits_for_has_landed,
    tasks_behind_a_failure_are_blocked_with_no_process_and_go_on_once_it_is_mended,
    without_land_a_task_starts_from_the_merged_work_of_a_diamond,
);

fn a_task_starts_from_the_branch_once_what_it_waits_for_has_landed(project: &Project) {
    project.backlog(&[
        ("T1 one", "echo 1 > one"),
        ("T2 two (after T1, T3)", "cat one three > two"),
        ("T3 three", "echo 3 > three"),
    ]);
    let [one, two, three] = project.each(LAND);
    project.wait(&project.landing_of(&one), 0);
    [&one, &two, &three].iter().for_each(|id| project.assert_work(id, id, "landed", true));
    assert_eq!(project.read("two"), "1\n3\n");
    let [] = project.each(LAND);
    project.gc();
    assert!(!project.has_run(&one));
    let [] = project.each(LAND);
}

fn tasks_behind_a_failure_are_blocked_with_no_process_and_go_on_once_it_is_mended(project: &Project) {
    project.backlog(&[
        ("T1 one", "touch one breaks-own"),
        ("T2 two (after T1)", "cp one two"),
        ("T3 three (after T2)", "cp two three"),
        ("T4 four", "touch four"),
    ]);
    let [one, two, three, four] = project.each(LAND);
    let landing = project.landing_of(&one);
    project.wait(&landing, 3);
    project.until_quiet();
    project.assert_work(&four, &four, "landed", true);
    project.assert_work(&two, &two, "blocked", false);
    project.assert_work(&three, &three, "blocked", false);
    assert_has(project.cohort("status").ok(), &["Blocked", &format!("task T1, whose run {one} has failed")]);
    assert_eq!(project.cohort("pool --json").json()[0]["inUse"], 0);
    project.cohort(&format!("resume {two}")).refused(&["is blocked", "--ignore-dependencies"]);
    project.cohort(&format!("rerun {two}")).refused(&["has not started"]);
    project.gc();
    let [] = project.each(LAND);

    // No command of the test's looks at a run from here on, so each has to be woken by the one before.
    project.start_follow_up(&one, "rm breaks-own");
    project.until_state(&landing, "complete");
    assert_eq!(project.files_on_main(), "TODO.md a four one three two");
}

fn without_land_a_task_starts_from_the_merged_work_of_a_diamond(project: &Project) {
    project.backlog(&[
        ("T1 top", "seq 9 > n"),
        ("T2 left (after T1)", "sed -i s/1/one/ n"),
        ("T3 right (after T1)", "sed -i s/9/nine/ n"),
        ("T4 bottom (after T2, T3)", "cat n mine | xargs > all"),
    ]);
    project.write("mine", "uncommitted\n");
    let [top, left, right, bottom] = project.each("--worktree --verify 'check own'");
    project.wait(&bottom, 0);
    project.land(&format!("{bottom} {left} {top}"), 1);
    project.assert_work(&bottom, &bottom, "left_out", false);
    project.land(&format!("{bottom} {right}"), 0);
    assert_eq!(project.read("all"), "one 2 3 4 5 6 7 8 nine uncommitted\n");
}

#[test]
fn work_that_needs_review_waits_for_a_person_and_lands_when_approved() {
    let project = Project::new(false);
    project.write("tests/t", "1\n");
    project.sh("git add tests").ok();
    project.backlog(&[("T1 one", "rm tests/t"), ("T2 two (after T1)", "touch two")]);
    let [one, two] = project.each(LAND);
    let landing = project.landing_of(&one);
    project.wait(&landing, 3);
    project.assert_work(&one, &one, "needs_review", false);
    assert_has(project.work(&two)["concerns"].to_string(), &["task T1", "needs review"]);
    project.cohort(&format!("approve {one}")).ok();
    project.until_state(&landing, "complete");
    assert_eq!(project.files_on_main(), "TODO.md a two");
}

#[test]
fn a_conflict_goes_back_to_its_agent_within_retries_and_is_otherwise_left_out_until_it_is_mended() {
    for retries in [0, 1] {
        let project = Project::new(false);
        project.backlog(&[("T1 one", "gate go; echo one > a"), ("T2 two (after T1)", "cp a two")]);
        let [one, two] = project.each(&format!("{LAND} --retries {retries}"));
        project.until_reached("go");
        project.sh("echo mine > a && git commit -qam mine").ok();
        project.open("go");
        let landing = project.landing_of(&one);
        project.wait(&landing, 3);
        project.assert_work(&one, &one, "left_out", false);
        project.until_work(&two, "blocked");
        assert_eq!(project.cohort(&format!("children {landing} --json")).json().as_array().unwrap().len(), retries);
        project.cohort(&format!("rerun {one} --from 1")).ok();
        project.until_state(&landing, "complete");
        assert_eq!(project.read("two"), "one\n");
    }
}

#[test]
fn a_dismissed_or_removed_task_stays_so_until_only_names_it_and_its_dependants_follow_the_new_work() {
    for removal in ["dismiss", "rm --force"] {
        let project = Project::new(false);
        project.backlog(&[
            ("T1 one", "touch one; test -e $WORLD/ok || touch breaks-own"),
            ("T2 two (after T1)", "cp one two"),
        ]);
        let [one, two] = project.each(LAND);
        let landing = project.landing_of(&one);
        project.wait(&landing, 3);
        project.cohort(&format!("{removal} {one}")).ok();
        project.gc();
        assert!(!project.has_run(&one));
        let repeated = project.cohort(&format!("run --each TODO.md {LAND} live")).code(0);
        assert_has(repeated.stderr, &["2 open", "nothing to start", "--only T1 starts it again"]);
        project.sh("touch $WORLD/ok").ok();
        let [_] = project.each(&format!("{LAND} --only T1"));
        project.until_state(&landing, "complete");
        project.assert_work(&two, &two, "landed", true);
        let [] = project.each(&format!("{LAND} --only T1"));
    }
}

#[test]
fn a_task_that_a_person_has_done_and_ticked_releases_its_dependants() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch breaks-own"), ("T2 two (after T1)", "cp one two")]);
    let [one, _] = project.each(LAND);
    let landing = project.landing_of(&one);
    project.wait(&landing, 3);
    project.sh("touch one && sed -i '/T1 one/s/\\[ ]/[x]/' TODO.md && git add one TODO.md && git commit -qm mine").ok();
    let [] = project.each(LAND);
    project.until_state(&landing, "complete");
    assert_eq!(project.files_on_main(), "TODO.md a one two");
}

#[test]
fn a_cancelled_landing_blocks_the_tasks_that_wait_and_a_landing_by_hand_releases_them() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "gate go; touch one"), ("T2 two (after T1)", "cp one two")]);
    let [one, two] = project.each(LAND);
    let landing = project.landing_of(&one);
    project.cancel(&landing);
    project.open("go");
    project.until_state(&two, "paused");
    assert_has(project.work(&two)["concerns"].to_string(), &["yet to be landed on main"]);
    project.land(&one, 0);
    project.until_state(&two, "complete");
    project.cohort(&format!("resume {landing}")).ok();
    project.wait(&landing, 0);
    assert_eq!(project.files_on_main(), "TODO.md a one two");
}

#[test]
fn a_blocked_task_can_be_paused_cancelled_dismissed_or_started_regardless() {
    let project = Project::new(false);
    let tasks =
        ["T2 b (after T1)", "T3 c (after T1)", "T4 d (after T1)", "T5 e (after T1)"].map(|line| (line, "mktemp -p ."));
    project.backlog(&[&[("T1 a", "touch one breaks-own")], &tasks[..]].concat());
    let [one, paused, cancelled, dismissed, forced] = project.each(LAND);
    project.wait(&project.landing_of(&one), 3);
    project.cohort(&format!("pause {paused}")).ok();
    project.cancel(&cancelled);
    project.cohort(&format!("resume {cancelled}")).ok();
    project.until_work(&cancelled, "blocked");
    project.cohort(&format!("dismiss {dismissed}")).ok();
    project.cohort(&format!("resume {forced} --ignore-dependencies")).ok();
    project.until_work(&forced, "landed");
    project.follow_up(&one, "rm breaks-own", 0);
    project.until_work(&cancelled, "landed");
    project.until_quiet();
    assert_eq!(project.status(&paused)["reason"], "requested");
    assert_eq!(project.status(&dismissed)["state"], "cancelled");
}

#[test]
fn a_lock_that_a_killed_git_has_left_does_not_keep_a_task_from_starting() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "gate go; touch one"), ("T2 two (after T1)", "cp one two")]);
    let [_, two] = project.each(LAND);
    project.write(&format!(".git/refs/cohort/{two}/run.lock"), "");
    project.open("go");
    project.wait(&project.landing_of(&two), 0);
}

#[test]
fn onto_makes_its_branch_and_land_needs_a_check() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    project.cohort("run --each TODO.md --land live").refused(&["no check", "--verify"]);
    project.cohort(&format!("run --each TODO.md {LAND} --onto 'a b' live")).refused(&["cannot name a branch"]);
    project.cohort(&format!("run --each TODO.md {LAND} --only T2 live")).refused(&["T2 waits for T1"]);
    project.cohort(&format!("run --each TODO.md {LAND} --onto night --dry-run live")).ok();
    assert_eq!(project.sh("git branch --list night").ok(), "");
    let [one] = project.each(&format!("{LAND} --onto night --limit 1"));
    project.wait(&project.landing_of(&one), 0);
    let [two] = project.each(&format!("{LAND} --onto night"));
    project.wait(&project.landing_of(&two), 0);
    assert_eq!(project.sh("git ls-tree --name-only night | xargs").ok(), "TODO.md a one two");
    assert_eq!(project.files_on_main(), "TODO.md a");
}

#[test]
fn a_landing_that_has_waited_takes_the_projects_check_as_it_is_now() {
    let project = Project::new(false);
    project.project("verify = 'check old'");
    project.backlog(&[("T1 one", "gate go; touch one breaks-new")]);
    let [one] = project.each("--land");
    project.until_reached("go");
    project.project("verify = 'check new'");
    project.open("go");
    project.wait(&project.landing_of(&one), 3);
    project.assert_work(&one, &one, "left_out", false);
}

#[test]
fn base_waits_for_its_run_and_after_waits_for_each_and_passes_no_files_on() {
    let project = Project::new(false);
    let first = project.start("gate first; echo 1 > one", "");
    let second = project.run("-- gate second");
    let stacked = project.start("cp one two", &format!("--base {first}"));
    let after = project.cohort(&format!("run --worktree --after {first} --after {second} -- test ! -e one")).code(0);
    assert_has(&after.stderr, &["passes no files on", "--base ID"]);
    let after = after.ok();
    assert_eq!(project.status(&stacked)["waitingFor"], format!("run {first}"));
    project.open("first");
    project.wait(&stacked, 0);
    project.until_status(&after, |status| status["waitingFor"] == format!("run {second}"));
    project.open("second");
    project.wait(&after, 0);
    project.land(&format!("{stacked} {first}"), 0);
    assert_eq!(project.read("two"), "1\n");
}

#[test]
fn agents_that_only_read_a_backlog_leave_its_tasks_for_those_that_edit() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one")]);
    let scout = "run --each TODO.md --runtime live --wait scout";
    assert_eq!(project.cohort(scout).ok().lines().count(), 1);
    assert_eq!(project.cohort(scout).ok(), "");
    project.cohort("run --each TODO.md --permissions read-only --wait live").ok();
    let [_] = project.each(LAND);
}

#[test]
fn a_landing_that_was_thrown_away_is_not_done_and_releases_nothing() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    let night = format!("{LAND} --onto night");
    let [one] = project.each(&format!("{night} --limit 1"));
    project.wait(&project.landing_of(&one), 0);
    project.sh("git branch -f night main").ok();
    let repeated = project.cohort(&format!("run --each TODO.md {night} live")).code(0);
    assert_has(repeated.stderr, &["which the branch lacks now", &format!("cohort land {one}"), "T2: it waits for T1"]);
    project.land(&format!("{one} --onto night"), 0);
    let [_] = project.each(&night);
}

#[test]
fn without_land_a_task_that_changed_nothing_is_not_done_and_blocks_those_after_it() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "true"), ("T2 two (after T1)", "touch two")]);
    let [one, _] = project.each("--worktree");
    assert_has(project.cohort(&format!("wait --batch {one}")).code(3).stdout, &["0 of 2 complete, 1 blocked, 1 empty"]);
    project.follow_up(&one, "touch one", 0);
    project.until_still(&one, 0);
}
