//! More turns in a conversation that has stopped: `continue`, `resume -m`, loops, rejections and forks that wake.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::*;

for_each_cli!(
    a_run_is_continued_twice_and_the_old_ones_removed,
    a_resume_brings_a_message_or_another_runtime,
    a_loop_and_a_rejection_go_on_in_the_same_conversation,
    forks_wake_their_parent_once,
    a_fork_of_a_worktree_run_has_its_files,
);

fn a_run_is_continued_twice_and_the_old_ones_removed(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[("file", "")]);
    lab.agent("mender", "", "You mend things.");
    let first = lab.run(&format!("mender --runtime {cli} --worktree --verify 'mark $(ls)' 'BASH:echo 1 > one'"));
    lab.wait(&first, 0);
    let second = lab.cohort(&format!("continue {first} 'BASH:cat one > two'")).ok();
    let status = lab.wait(&second, 0);
    assert_eq!((&status["continues"], &status["totalTokens"]["total"]), (&json!(first), &json!(2 * REPLY_TOKENS)));
    assert_eq!(lab.cohort(&format!("status {first} --json")).json()["supersededBy"], second);
    lab.cohort(&format!("rm {first}")).ok();

    let third = lab.cohort(&format!("continue {second} HISTORY")).ok();
    let status = lab.wait(&third, 0);
    lab.cohort(&format!("rm {second}")).ok();
    assert_eq!(status["totalTokens"]["total"], REPLY_TOKENS);
    assert_eq!(
        status["totalCost"],
        [json!(0.0006), json!(0.0008), Value::Null]
            [["pi", "claude", "codex"].iter().position(|it| *it == cli).unwrap()]
    );
    assert_eq!(lab.last_request().prompts(), ["BASH:echo 1 > one", "BASH:cat one > two", "HISTORY"]);
    assert_eq!(lab.last_request().count("You mend things."), 1);
    assert_eq!(lab.world.marks(), ["file one", "file one two", "file one two"]);
    lab.cohort(&format!("rm {third}")).code(1);
    lab.sh(&format!("git gc -q --prune=now && cohort apply {third}")).ok();
    assert_eq!(lab.sh("cat one two").ok(), "1\n1");
}

fn a_resume_brings_a_message_or_another_runtime(cli: &str) {
    let lab = Lab::new();
    let id = lab.run(&format!("{cli} 'BASH:gate tool'"));
    lab.world.until_reached("tool");
    lab.sh(&format!("cohort cancel {id} && cohort resume {id} -m SAY:told")).ok();
    assert_eq!(lab.wait(&id, 0)["steps"][0]["messages"], json!([{"text": "SAY:told", "state": "delivered"}]));
    assert_eq!((lab.result(&id).as_str(), lab.last_request().prompts()[0]), ("told", "BASH:gate tool"));

    let other = if cli == "pi" { "codex" } else { "pi" };
    let step = json!({"agent": cli, "model": model(cli, "fail-401"), "task": "SAY:done"});
    let id = lab.chain(json!([{"repeat": [step], "until": "test $COHORT_STEP = 1.2.2", "max": 2}]), "");
    lab.wait(&id, 1);
    assert_has(lab.cohort(&format!("resume {id} --runtime {other}")).code(0).stderr, &["left out"]);
    let status = lab.wait(&id, 0);
    assert_eq!(each(&status, "runtime"), json!([other, null, other, null]));
    assert_has(lab.cohort(&format!("logs {id}")).ok(), &["refused the credentials", "done"]);
}

fn a_loop_and_a_rejection_go_on_in_the_same_conversation(cli: &str) {
    let lab = Lab::new();
    let step = json!({"agent": cli, "task": "round {until}", "context": "continue"});
    let id = lab.chain(
        json!([{"repeat": [step], "until": "echo after-$COHORT_STEP; test $COHORT_STEP = 1.3.2", "max": 3}]),
        "",
    );
    assert_eq!(lab.wait(&id, 0)["totalTokens"]["total"], 3 * REPLY_TOKENS);
    assert_eq!(lab.last_request().prompts(), ["round", "round after-1.1.2", "round after-1.2.2"]);

    let steps = json!([{"agent": cli, "task": "SAY:draft", "as": "write"}, {"run": "mark $(cat); echo checked"},
        {"approve": "Good?", "onReject": "write"}, {"run": "cat", "task": "{previous}{outputs.write}"}]);
    let id = lab.chain(steps, "");
    for text in ["SAY:better", "SAY:best"] {
        lab.wait(&id, 3);
        lab.cohort(&format!("reject {id} {text}")).ok();
    }
    lab.wait(&id, 3);
    lab.cohort(&format!("approve {id}")).ok();
    lab.wait(&id, 0);
    assert_eq!(lab.last_request().prompts(), ["SAY:draft", "SAY:better", "SAY:best"]);
    assert_eq!((lab.world.marks().join(" "), lab.result(&id)), ("draft better best".into(), "checked\nbest".into()));
}

fn forks_wake_their_parent_once(cli: &str) {
    let lab = Lab::new();
    lab.world.program(
        "two",
        "#!/bin/sh\ncohort fork --wake 'BASH:gate fork; echo first-$((6*7))' 'BASH:echo second-$((6*7))'\n",
    );
    let id = lab.run(&format!("{cli} --permissions full --verify 'mark checked' BASH:two"));
    lab.world.until_status(&id, |status| status["steps"][0]["waitingFor"] == "its forks");
    assert!(lab.world.marks().is_empty());
    lab.world.open("fork");

    let status = lab.wait(&id, 0);
    assert_eq!(each(&status["steps"][0]["messages"], "state"), json!(["delivered"]));
    let request = lab.last_request();
    assert_eq!(request.prompts()[0], "BASH:two");
    assert_eq!([request.count("first-42"), request.count("second-42"), lab.world.marks().len()], [1, 1, 1]);
    assert_eq!(lab.cohort(&format!("inbox {id}")).ok(), "");
}

fn a_fork_of_a_worktree_run_has_its_files(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[("file", "")]);
    lab.world.program("outlive", "#!/bin/sh\necho mine > made; cohort fork 'BASH:gate fork; cat made'\n");
    let parent = lab.run(&format!("{cli} --worktree --permissions full BASH:outlive"));
    lab.wait(&parent, 0);
    lab.world.open("fork");
    let inner = lab.result(&parent).lines().find(|line| line.len() == 8).unwrap().to_owned();
    // Codex's read-only sandbox cannot pass a gate.
    if cli != "codex" {
        lab.wait(&inner, 0);
        assert_eq!(lab.result(&inner).trim(), "mine");
    }
    lab.cohort(&format!("cancel {inner}")).ok();

    for flags in ["", "--worktree"] {
        let fork =
            lab.cohort(&format!("fork --from {parent} {flags} 'BASH:cat made; touch more 2> /dev/null; true'")).ok();
        lab.wait(&fork, 0);
        assert_eq!((lab.result(&fork).trim(), lab.sh("git status --short").ok()), ("mine", String::new()));
    }
    lab.cohort("apply last").ok();
    assert_eq!(lab.sh("git status --short").ok(), "?? more");
}
