//! A landing beside the user's own git: its locks, its settings and its remotes.

use serde_json::json;

use crate::branches::{finished, repository};
use crate::landing::{assert_tidy, land, subjects};
use crate::support::*;

fn until_blocked(world: &World, landing: &str) {
    let is_blocked = |step: &serde_json::Value| step["waitingFor"].as_str().is_some_and(|it| it.contains("your git"));
    world.until_status(landing, |status| is_blocked(&status["steps"][0]));
}

/// Has git stop at a gate whenever it checks out a file whose name ends in `.slow`.
fn add_slow_filter(world: &World) {
    let filter = "git config filter.slow.smudge 'test ! -e $WORLD/slow || gate smudge >&2; tr a-z A-Z'; git config filter.slow.clean 'tr A-Z a-z'";
    world.sh(&format!("{filter}; echo '*.slow filter=slow' > .gitattributes; git add -A; git commit -qm filter")).ok();
}

#[test]
fn it_waits_for_a_switch_to_its_branch_and_brings_that_checkout_along() {
    let world = repository();
    add_slow_filter(&world);
    world.sh("git branch other; echo x > f.slow; git add -A; git commit -qm slow").ok();
    let id = finished(&world, "touch b", "B");
    world.sh("git switch -q other; touch $WORLD/slow").ok();
    let mut switch = world.command("git").args(["switch", "-q", "main"]).spawn().unwrap();
    world.until_reached("smudge");
    let landing = world.cohort(&format!("land {id} --onto main")).ok();
    until_blocked(&world, &landing);
    world.open("smudge");
    assert!(switch.wait().unwrap().success());
    world.wait(&landing, 0);
    assert_eq!(world.sh("git status -s; echo *").ok(), "a b f.slow");
    assert_tidy(&world);
}

#[test]
fn it_waits_for_a_merge_of_the_users_and_a_cancel_ends_that_wait() {
    let world = repository();
    let id = finished(&world, "touch b", "B");
    world.sh("git switch -qc side; touch c; git add c; git commit -qm C; git switch -q main").ok();
    let landing = world.cohort(&format!("land {id} --verify 'mark $(ls); gate check'")).ok();
    world.until_reached("check");
    world.sh("git merge -q --no-ff --no-commit side").ok();
    world.open("check");
    until_blocked(&world, &landing);
    world.cohort(&format!("cancel {landing}")).ok();
    assert_eq!(world.status(&landing)["state"], "cancelled");
    world.sh(&format!("git commit -qm Merge; cohort resume {landing}")).ok();
    world.wait(&landing, 0);
    assert_eq!((subjects(&world, "main"), world.marks()), ("first Merge B".into(), vec!["a b".into(), "a b c".into()]));
}

#[test]
fn a_cancel_while_the_files_are_prepared_leaves_the_branch_and_the_checkout_alone() {
    let world = repository();
    add_slow_filter(&world);
    let id = finished(&world, "echo x > f.slow", "F");
    world.sh("touch $WORLD/slow").ok();
    let landing = world.cohort(&format!("land {id}")).ok();
    world.until_reached("smudge");
    world.cohort(&format!("cancel {landing}")).ok();
    assert_eq!(world.wait(&landing, 4)["state"], "cancelled");
    assert_eq!((subjects(&world, "main"), world.sh("git status -s; echo *").ok()), ("first filter".into(), "a".into()));
    assert_tidy(&world);
}

#[test]
fn settings_that_forbid_merge_commits_get_a_linear_history() {
    for setting in ["merge.ff only", "branch.main.mergeOptions --ff-only"] {
        let world = repository();
        world.sh(&format!("git config {setting}")).ok();
        let id = finished(&world, "touch b; git add b; git commit -qm Own; touch c", "Rest");
        world.sh("touch d; git add d; git commit -qm Mine").ok();
        land(&world, &id, 0);
        assert_eq!(
            (subjects(&world, "main"), world.sh("git rev-list --merges main").ok()),
            ("first Mine Own Rest".into(), "".into())
        );
    }
}

#[test]
fn a_branch_that_is_behind_its_upstream_is_refused_and_one_that_falls_behind_is_reported() {
    let world = repository();
    world.sh("git clone -q --bare . ../remote; git remote add origin ../remote; git fetch -q; git branch -qu origin/main").ok();
    let advance = "git push -q origin $(git commit-tree -p origin/main -m theirs main^{tree}):refs/heads/main";
    let id = finished(&world, "touch b", "B");
    world.sh(advance).ok();
    world.cohort(&format!("land {id}")).refused(&["behind origin/main by 1 commit", "git pull"]);
    world.sh("git pull -q --ff-only").ok();
    let landing = world.cohort(&format!("land {id} --verify 'gate check'")).ok();
    world.until_reached("check");
    world.sh(advance).ok();
    world.open("check");
    assert_has(world.wait(&landing, 0)["output"].as_str().unwrap(), &["origin/main has 1 commit", "git pull"]);
}

#[test]
fn a_change_that_a_merge_driver_drops_is_a_conflict() {
    for script in ["echo theirs > a", "echo theirs > a; touch b"] {
        let world = repository();
        world.sh("git config merge.ours.driver true; echo 'a merge=ours' > .gitattributes; git add -A; git commit -qm ours").ok();
        let id = finished(&world, script, "Theirs");
        world.sh("echo mine > a; git commit -qam Mine").ok();
        assert_eq!(world.cohort(&format!("status {id} --json")).json()["work"]["state"], "ready");
        assert_eq!(land(&world, &id, 1)["reason"], "conflict");
        let work = &world.cohort(&format!("status {id} --json")).json()["work"];
        assert_eq!((&work["state"], &work["concerns"][0]["files"]), (&json!("left_out"), &json!(["a"])));
        assert_eq!(subjects(&world, "main"), "first ours Mine");
    }
}

#[test]
fn a_deleted_branch_leaves_the_work_out_and_in_view() {
    let world = repository();
    world.sh("git branch night").ok();
    let id = finished(&world, "touch b", "B");
    let landing = world.cohort(&format!("land {id} --onto night --verify 'gate check'")).ok();
    world.until_reached("check");
    world.sh("git branch -qD night").ok();
    world.open("check");
    assert_has(world.wait(&landing, 1)["output"].as_str().unwrap(), &["night has been deleted"]);
    assert_eq!(world.cohort(&format!("status {id} --json")).json()["work"]["actions"][0], "land");
}
