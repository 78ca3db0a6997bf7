//! `recheck` corrects a check or a set-up, and no agent works again.

use serde_json::json;

use super::Project;
use crate::support::*;

plain_and_confined!(
    a_wrong_check_is_replaced_for_good,
    the_rest_of_the_chain_goes_on,
    a_continuation_is_checked_again_with_all_that_its_work_has_to_pass,
    a_corrected_project_file_mends_a_whole_batch,
);

impl Project {
    #[track_caller]
    fn recheck(&self, arguments: &str, code: i32) -> String {
        self.ended(self.cohort(&format!("recheck {arguments}")).ok(), code)
    }
}

fn a_wrong_check_is_replaced_for_good(project: &Project) {
    let id = project.agent("mark agent; touch b; echo my-report", "--verify 'check wrong; false'", 1);
    assert_has(project.cohort(&format!("status {id}")).ok(), &[&format!("recheck {id}")]);
    project.take_checks();
    let still = project.recheck(&format!("{id} --verify false"), 1);
    project.assert_work(&id, &still, "failed", false);
    let cancelled = project.cohort(&format!("recheck {id} --verify 'gate slow'")).ok();
    project.until_reached("slow");
    project.cancel(&cancelled);
    let head =
        project.recheck(&format!("{id} --verify 'check right && test -e made' --worktree-setup 'touch made'"), 0);
    assert_eq!(project.take_checks(), ["right"]);
    assert_eq!(project.wait(&head, 0)["output"], "my-report");
    project.assert_work(&id, &head, "ready", true);
    project.cohort(&format!("resume {id}")).refused(&["has gone on"]);

    project.cohort(&format!("rm {id} {still}")).ok();
    let next = project.follow_up(&head, "test -e b && touch c", 0);
    project.assert_work(&head, &next, "ready", true);
    project.land(&head, 0);
    assert_eq!(project.take_checks(), ["right", "right"]);
    assert_eq!(project.files_on_main(), "a b c");
}

fn the_rest_of_the_chain_goes_on(project: &Project) {
    let steps = "[{run: 'mark one; touch b'}, {agent: live, task: DO mark two; touch c, verify: 'false'}, {run: 'mark three; touch d'}]";
    let id = project.steps(steps, "--worktree", 1);
    let head = project.recheck(&format!("{id} --verify 'check c'"), 0);
    assert_eq!(project.marks(), ["one", "two", "c", "three", "c"]);
    project.assert_work(&id, &head, "ready", true);
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a b c d");
}

fn a_continuation_is_checked_again_with_all_that_its_work_has_to_pass(project: &Project) {
    let steps = "[{run: touch b, verify: check first && test ! -e $WORLD/down}, {agent: live, task: DO touch c, verify: check second}]";
    let id = project.steps(steps, "--worktree", 0);
    project.assert_work(&id, &id, "ready", false);
    let checked = project.recheck(&id, 0);
    project.assert_work(&id, &checked, "ready", true);

    project.sh("touch $WORLD/down").ok();
    project.follow_up(&id, "mark agent; touch d", 1);
    project.sh("rm $WORLD/down").ok();
    project.take_checks();
    let head = project.recheck(&id, 0);
    assert_eq!(project.take_checks(), ["first", "second"]);
    project.assert_work(&id, &head, "ready", true);
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a b c d");
}

fn a_corrected_project_file_mends_a_whole_batch(project: &Project) {
    project.project("verify = \"check p; test -e made\"\nworktree = true");
    project.write("../tasks", "DO mark agent; touch b\nDO mark agent; touch c\nDO mark agent\n");
    let submit = |flags: &str| project.cohort(&format!("run --each ../tasks {} {flags} live", project.flags)).ok();
    let paid = submit("--no-baseline");
    paid.lines().for_each(|id| _ = project.wait(id, 1));
    let held = submit("");
    held.lines().for_each(|id| _ = project.until_state(id, "paused"));
    project.take_checks();

    project.project("verify = \"false\"\nworktree = true");
    project.cohort(&format!("recheck --batch {} --wait", held.lines().next().unwrap())).code(3);
    assert!(project.take_checks().is_empty());

    project.project("verify = \"check q; test -e made\"\nsetup = \"touch made\"\nworktree = true");
    let first = paid.lines().next().unwrap();
    project.cohort(&format!("recheck --batch {first} --wait")).code(0);
    assert_eq!(project.take_checks(), ["q", "q", "q"]);
    project.land("--ready", 0);
    assert_eq!(project.files_on_main(), ".cohort a b c");

    project.take_checks();
    project.cohort(&format!("recheck --batch {} --wait", held.lines().next().unwrap())).code(0);
    assert_eq!(project.take_checks(), ["agent", "agent", "agent", "q", "q", "q", "q", "q", "q"]);
}

#[test]
fn only_a_check_or_a_set_up_can_be_corrected() {
    let project = Project::new(false);
    let failed = project.steps("[{run: 'touch b; false'}]", "--worktree", 1);
    project.cohort(&format!("recheck {failed} --verify true")).refused(&["not because of a check"]);
    let plain = project.steps("[{run: 'true', verify: 'false'}]", "", 1);
    project.cohort(&format!("recheck {plain}")).refused(&["no work in a worktree"]);
    let running = project.start("gate agent", "");
    project.cohort(&format!("recheck {running}")).refused(&["cancel"]);
    project.cancel(&running);

    let apart = project.steps("[{run: touch b, worktree: true}]", "", 0);
    project.cohort(&format!("recheck {apart} --verify false")).refused(&["worktree of its own"]);

    let unprepared = project.agent("touch b", "--worktree-setup false --verify true", 1);
    let head = project.recheck(&format!("{unprepared} --worktree-setup true"), 0);
    project.assert_work(&unprepared, &head, "ready", true);
    let group = "[{parallel: [{run: touch b, verify: 'false'}, {run: touch c, verify: 'false'}], worktree: true}]";
    let id = project.steps(group, "", 1);
    let head = project.recheck(&format!("{id} --verify 'check each'"), 0);
    assert_eq!(each(&project.status(&head)["steps"], "reusedFrom"), json!([id, id]));
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a b c");
}
