//! People amend, revert and reset what has landed.

use super::{LAND, Project};
use crate::support::*;

#[test]
fn an_amended_landing_is_still_landed_and_is_not_landed_again() {
    for message in ["--no-edit", "-m Mine"] {
        let project = Project::new(false);
        project.backlog(&[
            ("T1 one", "touch one junk"),
            ("T2 two (after T1)", "gate go; cp one two"),
            ("T3 three (after T1, T2)", "cp two three"),
        ]);
        let [one, ..] = project.each::<3>(LAND);
        project.until_reached("go");
        project.sh(&format!("git rm -q junk && git commit -q --amend {message}")).ok();
        project.assert_work(&one, &one, "landed", true);
        project.land(&one, 0);
        project.open("go");
        project.until_still(&one, 0);
        assert_eq!(project.files_on_main(), "TODO.md a one three two");
    }
}

#[test]
fn work_does_not_land_by_itself_once_what_it_waited_for_is_reset_or_reverted() {
    for (undo, progress) in
        [("reset -q --hard HEAD~", "0 of 2 landed, 1 ready"), ("revert --no-edit --reference HEAD", "1 of 2")]
    {
        let project = Project::new(false);
        project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "gate go; touch two")]);
        let [one, two] = project.each(LAND);
        project.until_reached("go");
        project.sh(&format!("git {undo}")).ok();
        project.open("go");
        assert_has(project.cohort(&format!("wait --batch {one}")).code(3).stdout, &[progress]);
        assert_has(project.cohort("status").ok(), &[progress]);
        assert_has(project.work(&two)["concerns"].to_string(), &["task T1 was reverted or reset"]);
        project.cohort(&format!("approve {two}")).ok();
        project.until_work(&two, "landed");
    }
}

#[test]
fn nothing_starts_behind_a_reverted_task_until_it_is_back() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one"), ("T2 two (after T1)", "cp one two")]);
    let [_] = project.each(&format!("{LAND} --limit 1 --wait"));
    project.sh("git revert --no-edit HEAD").ok();
    let repeated = project.cohort(&format!("run --each TODO.md {LAND} --wait live")).code(3);
    assert_has(repeated.stderr, &["2 open, 0 done", "nothing to start", "which was reverted"]);
    project.sh("git revert --no-edit HEAD").ok();
    let [_] = project.each(&format!("{LAND} --wait"));
}

#[test]
fn work_that_is_squashed_into_another_branch_is_not_offered_again() {
    let project = Project::new(false);
    project.backlog(&[("T1 one", "touch one junk")]);
    let [one] = project.each(&format!("{LAND} --onto night --wait"));
    project.sh("git merge --squash night && git rm -f junk && git commit -m Night && git branch -D night").ok();
    project.assert_work(&one, &one, "landed", true);
    project.land(&one, 0);
    assert_eq!(project.files_on_main(), "TODO.md a one");
}
