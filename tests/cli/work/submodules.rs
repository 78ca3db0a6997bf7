//! What work has done to a submodule outlasts the worktree that it was done in.

use super::Project;
use crate::support::*;

const SETUP: &str = "setup = 'git submodule update --init'\n";

/// It has the submodules `one` and `two`, each at the tag `v1` of a library that also has `v2`.
fn with_submodules(settings: &str) -> Project {
    let project = Project::new(false);
    let library = "git clone -q . ../library; cd ../library; git tag v1; \
        git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m next; git tag v2; git checkout -q v1";
    project.sh(&format!("git config --global protocol.file.allow always; {library}")).ok();
    project.sh("for name in one two; do git submodule -q add $WORLD/library $name; done; git commit -qm both").ok();
    project.project(&format!("{settings}verify = 'true'"));
    project
}

fn landed_submodules(project: &Project) -> String {
    let name = "echo $path $(git -C ../library describe --tags $id)";
    project.sh(&format!("git ls-tree HEAD | grep ^16 | while read _ _ id path; do {name}; done | xargs")).ok()
}

#[test]
fn a_continuation_keeps_a_submodule_that_was_moved_added_or_removed() {
    for settings in ["", SETUP] {
        let project = with_submodules(settings);
        let script = "git submodule update --init; git -C one checkout -q v2; git rm -q two; \
            git submodule -q add $WORLD/library three";
        let second = project.follow_up(&project.agent(script, "", 0), "touch b", 0);
        project.assert_work(&second, &second, "ready", true);
        project.land(&second, 0);
        assert_eq!(landed_submodules(&project), "one v2 three v1", "{settings}");
    }
}

#[test]
fn a_repair_keeps_a_submodule_that_was_moved() {
    let project = with_submodules(SETUP);
    let id = project.agent("git -C one checkout -q v2; touch y", "", 0);
    project.sh("touch x; git add x; git commit -qm x").ok();
    let check = "test ! -e y || { echo DO mv y z; exit 1; }";
    project.land(&format!("{id} --retries 1 --verify '{check}'"), 0);
    assert_eq!(landed_submodules(&project), "one v2 two v1");
}

#[test]
fn a_continuation_fails_if_it_cannot_have_the_commit_that_a_step_made_in_a_submodule() {
    let project = with_submodules(SETUP);
    let commit = "git -C one -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m own";
    let second = project.follow_up(&project.agent(commit, "", 0), "touch b", 1);
    assert_has(project.status(&second)["error"].to_string(), &["commit of the submodule one", "push it"]);
}

#[test]
fn a_move_that_the_user_has_made_too_is_still_the_works() {
    let project = with_submodules(SETUP);
    project.sh("git -C one checkout -q v2").ok();
    let second = project.follow_up(&project.agent("git -C one checkout -q v2", "", 0), "touch b", 0);
    project.sh("git -C one checkout -q v1").ok();
    project.land(&second, 0);
    assert_eq!(landed_submodules(&project), "one v2 two v1");
}

#[test]
fn a_check_that_commits_does_not_undo_a_move() {
    let project = with_submodules("");
    let script = "git submodule update --init one; git -C one checkout -q v2";
    let first = project.agent(script, "--verify 'git commit -q --allow-empty -m check'", 0);
    project.land(&project.follow_up(&first, "touch b", 0), 0);
    assert_eq!(landed_submodules(&project), "one v2 two v1");
}

#[test]
fn a_commit_of_the_users_in_a_submodule_is_no_part_of_the_work() {
    for settings in ["", SETUP] {
        let project = with_submodules(settings);
        project.sh("git -C one -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m mine").ok();
        let id = project.agent("touch b", "", 0);
        assert_eq!(project.status(&id)["steps"][0]["worktree"]["filesChanged"], 1, "{settings}");
    }
}
