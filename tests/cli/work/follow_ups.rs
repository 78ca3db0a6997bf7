//! A follow-up has all that its work had, and runs all of the work's checks.

use std::fs;

use serde_json::json;

use super::Project;
use crate::support::*;

plain_and_confined![
    it_goes_on_from_the_head_whichever_run_is_named,
    it_runs_every_check_of_the_chain,
    it_runs_the_check_that_failed,
    it_has_the_files_and_checks_of_the_other_members,
    it_is_work_of_its_own_if_the_other_members_conflict,
    it_may_be_an_earlier_runs_agent_in_the_heads_files,
    one_that_came_to_nothing_does_not_hide_good_work,
    one_that_failed_with_changes_is_the_head,
    it_is_not_verified_while_its_chain_is_unfinished,
];

fn it_goes_on_from_the_head_whichever_run_is_named(project: &Project) {
    let first = project.agent("touch b", "--verify 'check one'", 0);
    let second = project.follow_up(&first, "touch c", 0);
    let third = project.follow_up(&first, "echo *", 0);
    assert_eq!(project.wait(&third, 0)["output"], "a b c");
    assert_eq!(project.take_checks(), ["one"; 3]);
    for id in [&first, &second, &third] {
        project.assert_work(id, &third, "ready", true);
        let work = project.work(id);
        assert_eq!(json!([work["id"], work["task"]]), json!([first, "DO probe; touch b"]));
    }
    project.land(&second, 0);
    assert_eq!(project.files_on_main(), "a b c");
}

fn it_runs_every_check_of_the_chain(project: &Project) {
    let steps = "[{agent: live, task: DO touch b, verify: check one}, {run: touch c, verify: check two}]";
    let first = project.steps(steps, "--worktree", 0);
    project.take_checks();
    let broken = project.follow_up(&first, "touch breaks-two", 1);
    assert_eq!(project.take_checks(), ["one", "two"]);
    project.assert_work(&first, &broken, "failed", false);
    let mended = project.follow_up(&first, "rm breaks-two", 0);
    assert_eq!(project.take_checks(), ["one", "two"]);
    project.assert_work(&first, &mended, "ready", true);
    project.land(&first, 0);
    assert_eq!(project.take_checks(), ["one", "two"]);
    assert_eq!(project.files_on_main(), "a b c");
}

fn it_runs_the_check_that_failed(project: &Project) {
    let chains = [
        "[{agent: live, task: DO touch breaks-two, verify: check two}]",
        "[{agent: live, task: DO touch breaks-two}, {run: 'true', verify: check two}]",
        "[{agent: live, task: DO touch breaks-two}, {run: touch c, verify: check two}]",
        "[{repeat: [{agent: live, task: DO touch breaks-two}], until: check two, max: 1}]",
    ];
    for steps in chains {
        let first = project.steps(steps, "--worktree", 1);
        project.take_checks();
        project.follow_up(&first, "touch b", 1);
        assert_eq!(project.take_checks(), ["two"], "{steps}");
        project.cohort(&format!("land {first}")).refused(&["failed"]);
        project.follow_up(&first, "rm breaks-two", 0);
        assert_eq!(project.take_checks(), ["two"], "{steps}");
        assert_eq!(project.work(&first)["state"], "ready", "{steps}");
    }
}

fn it_has_the_files_and_checks_of_the_other_members(project: &Project) {
    let members = "{agent: live, task: DO touch b, verify: check one}, {run: touch c, verify: check two}";
    let first = project.steps(&format!("[{{parallel: [{members}], worktree: true}}]"), "", 0);
    project.take_checks();
    let next = project.follow_up(&format!("{first} --step 1.1"), "touch d; echo *", 0);
    assert_eq!(project.take_checks(), ["one", "two"]);
    project.assert_work(&first, &next, "ready", true);
    project.sh("cohort gc --older-than 0 && git gc -q --prune=now").ok();
    assert!(!project.has_run(&first));
    project.land(&next, 0);
    assert_eq!(project.files_on_main(), "a b c d");
}

fn it_is_work_of_its_own_if_the_other_members_conflict(project: &Project) {
    let members = "{agent: live, task: DO echo 2 > a}, {run: echo 3 > a}";
    let first = project.steps(&format!("[{{parallel: [{members}], worktree: true}}]"), "", 0);
    let said = project.cohort(&format!("continue {first} --step 1.1 'DO probe; touch b'")).code(0);
    assert_has(&said.stderr, &["conflict", "a piece of work of its own"]);
    let next = project.ended(said.ok(), 0);
    assert_eq!(project.work(&next)["id"], next);
    project.land(&next, 0);
    project.gc();
    assert_eq!(project.work(&first)["head"], first);
    assert_has(project.cohort(&format!("diff {first} --step 1.2")).ok(), &["+3"]);
}

fn it_may_be_an_earlier_runs_agent_in_the_heads_files(project: &Project) {
    let steps =
        "[{agent: live, task: DO touch b, verify: check one}, {agent: live, task: DO touch c, verify: check two}]";
    let first = project.steps(steps, "--worktree", 0);
    project.follow_up(&first, "touch d", 0);
    project.take_checks();
    let third = project.follow_up(&format!("{first} --step 1"), "touch e", 0);
    assert_eq!(project.take_checks(), ["one", "two"]);
    project.assert_work(&first, &third, "ready", true);
    project.land(&first, 0);
    assert_eq!(project.files_on_main(), "a b c d e");
}

fn one_that_came_to_nothing_does_not_hide_good_work(project: &Project) {
    let first = project.agent("touch b", "--verify 'check one'", 0);
    let failed = project.follow_up(&first, "cohort return --failed no", 1);
    project.assert_work(&failed, &first, "ready", true);
    let cancelled = project.start_follow_up(&first, "gate a");
    project.until_reached("a");
    project.assert_work(&first, &cancelled, "working", false);
    project.cancel(&cancelled);
    project.assert_work(&cancelled, &first, "ready", true);
    project.land(&cancelled, 0);
    assert_eq!(project.files_on_main(), "a b");
}

fn one_that_failed_with_changes_is_the_head(project: &Project) {
    let first = project.agent("touch b", "--verify 'check one'", 0);
    let failed = project.follow_up(&first, "touch c; cohort return --failed no", 1);
    project.assert_work(&first, &failed, "failed", false);
    project.cohort(&format!("land {first}")).refused(&[&failed, "failed"]);
    project.land(&format!("{first} --exact"), 0);
    assert_eq!(project.files_on_main(), "a b");
    project.assert_work(&first, &failed, "failed", false);
}

fn it_is_not_verified_while_its_chain_is_unfinished(project: &Project) {
    let steps = "[{agent: live, task: DO touch breaks-one, verify: check one}, {run: touch c}]";
    let first = project.steps(steps, "--worktree", 1);
    let next = project.follow_up(&first, "mv breaks-one b", 0);
    project.assert_work(&first, &next, "ready", false);
    assert_eq!(project.concerns(&first), json!(["unfinished"]));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_sandbox_from_the_settings_stays_when_the_settings_lose_it() {
    let project = Project::new(false);
    let usual = fs::read_to_string(&project.env["COHORT_CONFIG"]).unwrap();
    project.settings(&format!("{usual}\n[sandbox]\nwrite = ['{}']\n", project.env["WORLD"]));
    let first = project.agent("touch b", "--verify 'check one'", 0);
    project.settings(&usual);
    let rerun = project.ended(project.cohort(&format!("rerun {first} --from 1")).ok(), 0);
    let next = project.follow_up(&rerun, "touch c", 0);
    project.gc();
    project.land(&next, 0);
    assert_eq!(project.take_checks(), ["one"; 4]);
    project.assert_all_was_confined();
}
