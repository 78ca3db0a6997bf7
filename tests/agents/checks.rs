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
