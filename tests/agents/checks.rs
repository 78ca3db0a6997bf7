//! An agent that reviews a change, and one that gives up on its check.

use crate::lab::*;
use crate::support::*;

for_each_cli!(a_reviewer_is_shown_the_diff_and_its_verdict_counts, an_agent_can_give_up_with_its_usual_permissions);

fn a_reviewer_is_shown_the_diff_and_its_verdict_counts(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[("file", "")]);
    // The scripted model obeys the line that it finds in the diff.
    lab.world.settings("[runtimes.author]\ncommand = ['sh', '-c', 'echo \"SAY:VERDICT: $(cat)\" > file']");
    for (verdict, state) in [("ACCEPT", "ready"), ("OBJECT", "needs_review")] {
        let id = lab.run(&format!("author --worktree --review {cli} {verdict}"));
        lab.wait(&id, 0);
        assert_eq!(lab.cohort(&format!("status {id} --json")).json()["work"]["state"], state);
    }
}

fn an_agent_can_give_up_with_its_usual_permissions(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[("file", "")]);
    let task = r#"BASH:"$COHORT_BIN" return --failed "the tests contradict the task""#;
    let id = lab.run(&format!("{cli} --worktree --verify 'mark checked' --retries 1 '{task}'"));
    assert_has(lab.wait(&id, 1)["error"].to_string(), &["the tests contradict the task"]);
    assert_eq!(lab.last_request().count("If you cannot do the task properly"), 1);
    assert!(lab.world.marks().is_empty());
}

#[test]
fn one_task_is_tried_on_three_clis_and_a_fourth_turn_goes_to_the_winner() {
    let lab = Lab::new();
    lab.world.repository(&[("file", "")]);
    let task = "BASH:case $COHORT_STEP in 1.1.*) seq 9 > file;; 1.2.*) seq 2 > file;; 1.3.*) touch broken;; esac";
    let id = lab.run(&format!("--best-of pi,claude,codex --verify 'test ! -e broken' worker '{task}'"));
    lab.wait(&id, 0);
    let status = lab.cohort(&format!("status {id} --json")).json();
    assert_eq!(each(&status["steps"], "status"), serde_json::json!(["complete", "complete", "failed"]));
    assert_eq!([&status["groups"][0]["chosen"], &status["steps"][1]["runtime"]], ["1.2", "claude"]);
    let next = lab.cohort(&format!("continue {id} 'BASH:echo 3 >> file'")).ok();
    lab.wait(&next, 0);
    lab.cohort(&format!("land -w {id}")).ok();
    assert_eq!(lab.world.read("file"), "1\n2\n3\n");
}
