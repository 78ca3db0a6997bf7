//! A backlog is edited between two submits, or while its tasks wait.

use super::{LAND, Project};
use crate::support::*;

plain_and_confined!(
    a_new_task_with_the_id_of_a_landed_one_starts,
    a_repeated_submit_gives_waiting_tasks_the_dependencies_that_they_have_now,
    an_ordered_list_goes_on_past_a_deleted_task,
);

const FAILS: &str = "touch one breaks-own";

impl Project {
    #[track_caller]
    pub(super) fn until_still(&self, batch: &str, code: i32) {
        self.cohort(&format!("wait --batch {batch}")).code(code);
    }
}

fn a_new_task_with_the_id_of_a_landed_one_starts(project: &Project) {
    for (title, file) in
        [("Add tests for the login page", "1"), ("Add tests for the help page", "2"), ("Add tests", "3")]
    {
        project.backlog(&[(&format!("T1 {title}"), &format!("touch {file}"))]);
        let [_] = project.each(&format!("{LAND} --wait"));
        project.edit("TODO.md", "[x]", "[ ]");
        let [] = project.each(LAND);
    }
    assert_eq!(project.files_on_main(), "1 2 3 TODO.md a");
}

fn a_repeated_submit_gives_waiting_tasks_the_dependencies_that_they_have_now(project: &Project) {
    project.backlog(&[
        ("T1 one", FAILS),
        ("T2 two (after T1)", "touch two"),
        ("T3 three (after T2)", "cp two three"),
        ("T4 four (after T2)", "cp five four"),
    ]);
    let [one, two, three, four] = project.each(LAND);
    project.until_still(&one, 1);
    let [] = project.each(LAND);
    project.edit("TODO.md", "two (after T1)", "two");
    project.edit("TODO.md", "- [ ] T4 four (after T2)", "- [ ] T5 five\n  - DO touch five\n- [ ] T4 four (after T5)");
    project.cohort("run --each TODO.md --land --verify true misspelt").refused(&["misspelt"]);
    project.assert_work(&two, &two, "blocked", false);
    let [new_two, _, _] = project.each(LAND);
    let [] = project.each(LAND);
    project.until_still(&new_two, 0);
    project.until_work(&three, "landed");
    assert_eq!(project.files_on_main(), "TODO.md a five four three two");
    for old in [two, four] {
        project.until_state(&old, "cancelled");
        project.assert_work(&old, &old, "dismissed", false);
    }
}

fn an_ordered_list_goes_on_past_a_deleted_task(project: &Project) {
    project.backlog(&[("T1 one", "gate go; touch one"), ("T2 two", "touch two"), ("T3 three", "cp one three")]);
    let [one, _, _] = project.each(&format!("{LAND} --in-order"));
    project.edit("TODO.md", "- [ ] T2 two\n  - DO probe; touch two\n", "");
    let [] = project.each(LAND);
    project.open("go");
    project.until_still(&one, 0);
    assert_eq!(project.files_on_main(), "TODO.md a one three");
}

#[test]
fn a_task_that_names_a_deleted_one_is_blocked_until_it_no_longer_does() {
    let project = Project::new(false);
    project.backlog(&[
        ("T1 one", "gate go; touch one"),
        ("T2 two (after T1)", "touch two"),
        ("T3 three (after T2)", "touch three"),
    ]);
    let [one, _, three] = project.each(LAND);
    project.edit("TODO.md", "- [ ] T2 two (after T1)\n  - DO probe; touch two\n", "");
    project.open("go");
    project.until_still(&one, 3);
    project.assert_work(&three, &three, "blocked", false);
    project.edit("TODO.md", " (after T2)", "");
    let [_] = project.each(&format!("{LAND} --wait"));
    assert_eq!(project.files_on_main(), "TODO.md a one three");
}

#[test]
fn to_tick_a_task_of_an_ordered_list_starts_nothing_out_of_order() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", FAILS), ("T2 two", "touch two"), ("T3 three", "cp one three")]);
    let ordered = format!("{LAND} --in-order");
    let [one, _, _] = project.each(&ordered);
    project.until_still(&one, 1);
    project.edit("TODO.md", "[ ] T2", "[x] T2");
    let [three] = project.each(&ordered);
    project.until_work(&three, "blocked");
    project.follow_up(&one, "rm breaks-own", 0);
    project.until_work(&three, "landed");
    assert_eq!(project.files_on_main(), "TODO.md a one three");
}

#[test]
fn a_tick_that_is_taken_back_releases_nothing() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", FAILS)]);
    let [one] = project.each(LAND);
    project.until_still(&one, 1);
    project.cohort(&format!("dismiss {one}")).ok();
    project.edit("TODO.md", "[ ] T1", "[x] T1");
    let [] = project.each(LAND);
    project.backlog(&[("T1 one", FAILS), ("T2 two (after T1)", "touch two")]);
    let [two] = project.each(LAND);
    project.until_still(&two, 3);
    project.assert_work(&two, &two, "blocked", false);
}

#[test]
fn a_waiting_task_with_no_worktree_does_not_run_once_it_is_ticked() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "gate go"), ("T2 two (after T1)", "touch two")]);
    let [one, two] = project.each("");
    project.edit("TODO.md", "[ ] T2", "[x] T2");
    let [] = project.each("");
    project.open("go");
    project.until_still(&one, 0);
    assert_eq!(project.status(&two)["state"], "cancelled");
    assert!(!project.path("project/two").exists());
}

#[test]
fn work_that_reaches_the_branch_through_another_releases_its_dependants() {
    for is_repeated in [false, true] {
        let project = Project::new(false);
        project.backlog(&[("T1 one", "gate go; touch one"), ("T2 two (after T1)", "cp one two")]);
        let [one, two] = project.each(LAND);
        project.cancel(&project.landing_of(&one));
        project.open("go");
        project.until_work(&two, "blocked");
        project.sh("git branch hotfix").ok();
        project.land(&format!("{one} --onto hotfix"), 0);
        project.sh("git merge -q hotfix").ok();
        if is_repeated {
            let [] = project.each(LAND);
        } else {
            project.land(&one, 0);
        }
        project.until_state(&two, "complete");
    }
}

#[test]
fn a_reworded_task_is_not_taken_for_an_older_one_that_it_resembles() {
    let project = Project::new(false);
    project.backlog(&[("Write parser error tests", "touch one")]);
    let [_] = project.each(&format!("{LAND} --wait"));
    project.backlog(&[("Write lexer error tests", FAILS)]);
    let [_] = project.each(LAND);
    project.edit("TODO.md", "Write lexer", "Write more lexer");
    let [] = project.each(LAND);
}

#[test]
fn each_copy_of_a_line_starts_under_a_key() {
    let project = Project::new(false);
    project.write("list", "mktemp -p .\nmktemp -p .\n");
    let submit = "run --each list --key k --land --verify true --limit 1 --wait -- sh";
    assert_ne!(project.cohort(submit).ok(), project.cohort(submit).ok());
    assert_eq!(project.sh("git rev-list --count main").ok(), "3");
}

#[test]
fn gc_takes_the_followers_of_work_that_was_removed_while_they_waited() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", FAILS), ("T2 two (after T1)", "touch two")]);
    let [one, two] = project.each(LAND);
    project.until_still(&one, 1);
    project.cohort(&format!("rm --force {one}")).ok();
    project.cohort(&format!("dismiss {two}")).ok();
    project.until_quiet();
    project.gc();
    assert_eq!(project.sh("ls $COHORT_HOME/followers").ok(), "");
}

#[test]
fn a_wait_with_land_does_not_count_earlier_work_that_nothing_will_land() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one")]);
    let [one] = project.each("--worktree --wait");
    let repeated = project.cohort(&format!("run --each TODO.md {LAND} --wait live")).code(3);
    assert_has(repeated.stderr, &[&format!("`cohort land {one}`"), "0 of 1", "1 ready"]);
}

#[test]
fn a_rerun_has_the_words_that_its_task_has_now() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "true")]);
    let [one] = project.each(LAND);
    project.until_still(&one, 3);
    assert_has(project.cohort(&format!("status {one}")).ok(), &[&format!("rerun {one} --from 1")]);
    project.backlog(&[("T1 one", "touch one")]);
    project.cohort(&format!("rerun {one} --from 1")).ok();
    project.until_still(&one, 0);
    assert_has(project.read("TODO.md"), &["[x] T1"]);
}

#[test]
fn a_renamed_backlog_is_followed() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "gate go; touch one"), ("T2 two (after T1)", "cp one two")]);
    let [one, _] = project.each(LAND);
    project.until_reached("go");
    for change in ["mkdir docs && git mv TODO.md docs/PLAN.md", "git commit -qm move"] {
        project.sh(change).ok();
        assert_eq!(project.cohort(&format!("run --each docs/PLAN.md {LAND} live")).ok(), "");
    }
    project.open("go");
    project.until_still(&one, 0);
    assert_eq!(project.sh("git show main:docs/PLAN.md | grep -c '.x. T'; git status -s").ok(), "2");
    assert_eq!(project.cohort(&format!("run --each docs/PLAN.md {LAND} live")).ok(), "");
}

#[test]
fn a_backlog_that_is_put_aside_holds_its_work_until_it_is_back() {
    let project = Project::new(false);
    project.write("TODO.md", "- [ ] T1 one\n  - DO gate go; touch one\n- [ ] T2 two (after T1)\n  - DO cp one two\n");
    let [one, _] = project.each(LAND);
    project.sh("git stash -qu").ok();
    project.open("go");
    project.until_still(&one, 3);
    project.sh("git stash pop -q").ok();
    let [] = project.each(&format!("{LAND} --wait"));
    assert_eq!(project.files_on_main(), "a one two");
}

#[test]
fn a_task_goes_on_by_itself_after_the_one_that_it_waits_for_was_submitted_again() {
    let project = Project::new(false);
    project.backlog(&[
        ("T1 one", "gate go; touch one"),
        ("T2 two (after T1)", "touch two"),
        ("T3 three (after T2)", "cp two three"),
    ]);
    let [_, old, three] = project.each(LAND);
    project.edit("TODO.md", "two (after T1)", "two");
    let [new] = project.each(&format!("{LAND} --only T1"));
    project.until_state(&three, "complete");
    project.cohort(&format!("resume {old}")).refused(&["started again", &new]);
    project.open("go");
}

#[test]
fn a_submit_from_another_branch_changes_no_waiting_task() {
    let project = Project::new(false);
    project.backlog(&[
        ("T1 one", "gate go; touch one"),
        ("T2 two (after T1)", "touch two"),
        ("T3 three (after T2)", "cp two three"),
    ]);
    let [one, _, _] = project.each(LAND);
    project.edit("TODO.md", "[ ] T2", "[x] T2");
    project.sh("git switch -qc feature && git commit -qam feature").ok();
    let [] = project.each(&format!("{LAND} --onto main"));
    project.open("go");
    project.until_still(&one, 0);
    assert_eq!(project.files_on_main(), "TODO.md a one three two");
}

#[test]
fn a_new_task_with_the_id_of_one_that_was_done_without_a_landing_starts() {
    for flags in ["--wait", "--wait --worktree"] {
        let project = Project::new(false);
        project.backlog(&[("T1 Add tests for the login page", "touch one")]);
        let [one] = project.each(flags);
        project.cohort(&format!("apply {one}"));
        let [] = project.each(flags);
        project.backlog(&[("T1 Add tests for the help page", "touch two")]);
        let [_] = project.each(flags);
    }
}

#[test]
fn a_spec_with_no_status_is_known_by_its_words_and_not_by_its_name() {
    let project = Project::new(false);
    let submit = || project.cohort(&format!("run --each plans {LAND} --wait live")).ok().lines().count();
    project.write("plans/next.md", "# Add an export\nDO touch one\n");
    project.sh("git add plans && git commit -qm plans").ok();
    assert_eq!(submit(), 1);
    project.sh("git mv plans/next.md plans/01.md && git commit -qm number").ok();
    assert_eq!(submit(), 0);
    project.write("plans/next.md", "# Mend the login\nDO touch two\n");
    project.sh("git rm -q plans/01.md && git add plans && git commit -qm next").ok();
    assert_eq!([submit(), submit()], [1, 0]);
}

#[test]
fn the_boxes_of_a_section_have_its_work_and_a_new_box_is_waited_for() {
    let project = Project::new(false);
    let text = "# One\n- [ ] T1 a\n  - DO gate go; touch 1\n- [ ] T2 b\n# Two\n- [ ] T4 d (after T1)\n  - DO cp 3 4\n";
    project.write("TODO.md", text);
    let by_section = format!("{LAND} --by section");
    let [one, _] = project.each(&by_section);
    project.until_reached("go");
    let [] = project.each(LAND);
    project.edit("TODO.md", "# Two", "- [ ] T3 c\n  - DO touch 3\n# Two");
    project.edit("TODO.md", "after T1", "after T3");
    let [] = project.each(&by_section);
    project.open("go");
    project.until_still(&one, 0);
    let [_, _] = project.each(&format!("{by_section} --wait"));
    assert_eq!(project.files_on_main(), "1 3 4 a");
}

#[test]
fn what_is_done_only_on_another_branch_is_not_done() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "true"), ("T2 two (after T1)", "touch two"), ("T3 three", "touch three")]);
    project.edit("TODO.md", "[ ] T1", "[x] T1");
    project.sh("git branch night && git commit -qam done").ok();
    let onto = project.cohort(&format!("run --each TODO.md {LAND} --onto night --wait live")).code(3);
    assert_has(onto.stderr, &["T1: it is done here, and open on night", "1 of 1 landed"]);
    let here = project.cohort(&format!("run --each TODO.md {LAND} --wait live")).code(3);
    assert_has(here.stderr, &["lands that on main", "1 of 2 landed, 1 ready"]);
}
