//! Each `work.state`, `verified`, and `dismiss`.

use serde_json::json;

use super::Project;
use crate::support::*;

plain_and_confined![
    work_is_working_then_ready_then_landed,
    work_that_failed_or_changed_nothing_says_so,
    work_that_is_left_out_is_not_verified_until_it_has_moved_on,
    work_is_applied_by_the_command_or_by_hand,
    verified_needs_every_check_on_exactly_the_last_files,
    dismissed_work_is_out_of_view_and_not_landed_until_it_is_restored,
    a_follow_up_takes_back_a_dismissal,
];

fn work_is_working_then_ready_then_landed(project: &Project) {
    let id = project.start("touch b; gate a", "--verify 'check one'");
    project.until_reached("a");
    project.assert_work(&id, &id, "working", false);
    project.open("a");
    project.wait(&id, 0);
    project.assert_work(&id, &id, "ready", true);
    let work = project.work(&id);
    assert_eq!(json!([work["id"], work["task"], work["concerns"]]), json!([id, "DO probe; touch b; gate a", []]));
    assert_eq!(each(&project.cohort("list --json").json(), "work"), json!([work]));

    project.land(&id, 0);
    project.assert_work(&id, &id, "landed", true);
    assert_eq!(project.work(&id)["commit"], project.sh("git rev-parse main").ok());

    let next = project.follow_up(&id, "touch c", 0);
    project.assert_work(&id, &next, "ready", true);
    assert_eq!(project.work(&id)["commit"], json!(null));
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), "a b c");
}

fn work_that_failed_or_changed_nothing_says_so(project: &Project) {
    let failed = project.agent("touch breaks-one", "--verify 'check one'", 1);
    project.assert_work(&failed, &failed, "failed", false);
    assert_eq!(project.concerns(&failed), json!(["failed"]));

    let cancelled = project.start("gate a", "");
    project.until_reached("a");
    project.cancel(&cancelled);
    project.assert_work(&cancelled, &cancelled, "failed", false);

    let empty = project.agent("echo cannot be done", "--verify 'check one'", 0);
    project.assert_work(&empty, &empty, "empty", false);
    assert_has(project.work(&empty)["concerns"].to_string(), &["cannot be done"]);

    let undone = project.agent("touch b", "--verify 'check one'", 0);
    let undoing = project.follow_up(&undone, "rm b", 0);
    project.assert_work(&undone, &undoing, "empty", false);
}

fn work_that_is_left_out_is_not_verified_until_it_has_moved_on(project: &Project) {
    let first = project.agent("echo 2 > a; touch breaks-two", "--verify 'check one'", 0);
    let conflicting = project.agent("echo 3 > a", "--verify 'check one'", 0);
    let failing = project.agent("touch b", "--verify 'check two'", 0);
    project.land(&first, 0);
    project.land(&format!("{conflicting} {failing}"), 1);
    for (id, kind) in [(&conflicting, "conflict"), (&failing, "verify")] {
        project.assert_work(id, id, "left_out", false);
        assert_eq!(project.concerns(id), json!([kind]));
    }
    assert_eq!(project.work(&conflicting)["concerns"][0]["files"], json!(["a"]));

    let mended = project.follow_up(&conflicting, "echo 1 > a; touch c", 0);
    project.assert_work(&conflicting, &mended, "ready", true);
}

fn work_is_applied_by_the_command_or_by_hand(project: &Project) {
    let [by_command, by_hand] = ["touch b", "echo c > c"].map(|script| project.agent(script, "", 0));
    project.cohort(&format!("apply {by_command}")).ok();
    project.assert_work(&by_command, &by_command, "applied", false);
    project.assert_work(&by_hand, &by_hand, "ready", false);
    project.sh(&format!("cohort diff {by_hand} | git apply --index && git commit -qm mine")).ok();
    project.assert_work(&by_hand, &by_hand, "applied", false);
}

fn verified_needs_every_check_on_exactly_the_last_files(project: &Project) {
    let table = [
        ("[{run: touch b}]", false, json!([])),
        ("[{run: touch b, verify: check one}, {run: cat a}]", true, json!([])),
        ("[{run: touch b, verify: check one}, {run: touch c}]", false, json!(["outdated"])),
        ("[{run: touch b, verify: check one}, {run: touch c, verify: check one}]", true, json!([])),
        ("[{run: touch b, verify: check one}, {run: touch c, verify: check two}]", false, json!(["outdated"])),
        (
            "[{parallel: [{run: touch b, verify: check one}, {run: touch c, verify: check one}], worktree: true}]",
            false,
            json!(["outdated"]),
        ),
        ("[{run: touch b, verify: check one}, {run: exit 1, continueOnError: true}]", false, json!(["unfinished"])),
    ];
    for (steps, verified, concerns) in table {
        let id = project.steps(steps, "--worktree", 0);
        let work = project.work(&id);
        assert_eq!(json!([work["state"], work["verified"]]), json!(["ready", verified]), "{steps}");
        assert_eq!(each(&work["concerns"], "kind"), concerns, "{steps}");
    }

    let unchecked = project.agent("touch d", "", 0);
    project.land(&unchecked, 0);
    project.assert_work(&unchecked, &unchecked, "landed", false);
    let outdated = project.steps("[{run: touch e, verify: check one}, {run: touch f}]", "--worktree", 0);
    project.land(&outdated, 0);
    project.assert_work(&outdated, &outdated, "landed", true);
}

fn dismissed_work_is_out_of_view_and_not_landed_until_it_is_restored(project: &Project) {
    let first = project.agent("touch b", "--verify 'check one'", 0);
    let head = project.follow_up(&first, "touch c", 0);
    let other = project.agent("touch d", "--verify 'check one'", 0);
    let overview = || project.cohort("status").stdout;
    assert_has(overview(), &[&head]);

    let said = project.cohort(&format!("dismiss {head} -m 'Done by hand' --json")).json();
    assert_has(said.to_string(), &[&format!(r#""work":"{first}""#), r#""dismissed":true"#]);
    assert_eq!(project.work(&first)["state"], "dismissed");
    assert_eq!(each(&project.work(&first)["concerns"], "text"), json!(["Done by hand"]));
    assert!(!overview().contains(&head), "{}", overview());
    project.cohort(&format!("land {first}")).refused(&["dismissed", "--undo"]);
    project.land("--ready", 0);
    assert_eq!(project.files_on_main(), "a d");
    project.assert_work(&other, &other, "landed", true);

    project.cohort(&format!("dismiss {first} --undo")).ok();
    project.assert_work(&first, &head, "ready", true);
    assert_has(overview(), &[&head]);
    project.land("--ready", 0);
    assert_eq!(project.files_on_main(), "a b c d");
}

fn a_follow_up_takes_back_a_dismissal(project: &Project) {
    let id = project.agent("test -e $WORLD/fixed && touch b", "--verify 'test -e b'", 1);
    project.sh(&format!("cohort dismiss {id}; touch ../fixed; cohort resume {id} -m 'DO touch b'")).ok();
    project.wait(&id, 0);
    project.assert_work(&id, &id, "ready", true);
    for command in ["continue ID 'DO touch c'", "rerun ID"] {
        project.cohort(&format!("dismiss {id}")).ok();
        let next = project.ended(project.cohort(&command.replace("ID", &id)).ok(), 0);
        project.assert_work(&id, &next, "ready", true);
    }
}
