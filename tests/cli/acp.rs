//! An ACP agent that offers nothing optional, played by a script.

use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::support::*;
use crate::talk::live;

#[test]
fn it_answers_and_what_it_does_not_report_is_unknown() {
    let world = live();
    let id = world.run("peer 'DO echo hello'");
    let result = world.wait(&id, 0);
    assert_eq!((&result["output"], &result["totalCost"]), (&json!("hello"), &Value::Null));
    assert_has(world.cohort(&format!("logs {id}")).ok(), &["→ bash sh", "hello"]);
    let next = world.cohort(&format!("continue {id} -w 'DO echo more'")).code(0);
    assert_has(next.stderr, &["never saved", "starts a new one"]);
    assert_eq!(next.stdout.trim(), "more");
    assert_has(world.cohort("run -w --model other peer task").code(1).stderr, &["no choice of model", "{model}"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_it_asks_is_answered_from_its_permissions() {
    let world = live();
    let submitted = world.cohort("run --permissions read-only --thinking high peer 'DO mark wrote'").code(0);
    assert_has(&submitted.stderr, &["only if it asks", "how much peer thinks"]);
    let id = submitted.stdout.trim();
    assert_has(world.wait(id, 1)["error"].as_str().unwrap(), &["denied bash"]);
    assert_eq!((&world.status(id)["steps"][0]["denials"], world.marks().len()), (&json!(["bash"]), 0));
}

#[test]
fn a_message_waits_for_the_turns_end_and_outlives_the_supervisor() {
    let world = live();
    let id = world.run("peer 'DO gate a; mark first'");
    world.until_reached("a");
    world.cohort(&format!("steer {id} 'DO mark second; echo two'")).ok();
    send(pid(&world.until_status(&id, |status| status["steps"][0]["currentTool"] == "bash")["pid"]), SIGKILL);
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "two");
    assert_eq!(world.marks(), ["first", "second"]);
    assert_eq!(world.status(&id)["steps"][0]["messages"][0]["state"], "delivered");
}

#[test]
fn an_interrupt_and_a_cancel_end_its_turn_by_the_protocol() {
    let world = live();
    let [steered, cancelled] = [(); 2].map(|()| world.run("peer HOLD"));
    for id in [&steered, &cancelled] {
        world.until_status(id, |status| status["steps"][0]["currentTool"] == "bash");
    }
    world.cohort(&format!("steer {steered} --interrupt 'DO echo instead'")).ok();
    assert_eq!(world.wait(&steered, 0)["output"], "instead");
    world.cohort(&format!("cancel {cancelled}")).ok();
    world.wait(&cancelled, 4);
    assert_eq!(world.marks(), ["cancelled", "cancelled"]);
}

#[test]
fn what_cannot_work_is_refused_at_submit() {
    let world = live();
    world.cohort("run --max-tokens 5 peer task").refused(&["cap cannot be kept", "--timeout"]);
    world.cohort("run --max-cost 5 peer task").refused(&["cap cannot be kept"]);
    world.settings("[runtimes.peer]\nacp = ['peer']\nformat = 'text'");
    world.cohort("run peer task").refused(&[":1", "remove `command`, `format`"]);
}

#[test]
fn a_command_of_the_users_under_a_built_in_name_runs_as_written() {
    let world = World::new();
    world.settings("[runtimes.opencode]\ncommand = ['cat']");
    assert_eq!(world.cohort("run -w opencode task").ok(), "task");
}

#[test]
fn a_program_that_does_not_speak_it_fails_with_its_first_line() {
    let world = World::new();
    world.program("chat", "#!/bin/sh\necho Welcome\ncat > /dev/null\n");
    world.program("odd", "#!/bin/sh\necho '{\"id\":\"hello\",\"result\":[]}'\ncat > /dev/null\n");
    world.settings("[runtimes.chat]\nacp = ['chat']\n[runtimes.odd]\nacp = ['odd']\n[limits]\nattentionAfter = '1s'");
    for (runtime, line) in [("chat", "line 1: Welcome"), ("odd", "line 1: {")] {
        let result = world.wait(&world.run(&format!("{runtime} task")), 1);
        assert_has(result["error"].as_str().unwrap(), &[runtime, "cannot be understood", line]);
    }
}

#[test]
fn an_answer_with_a_gap_a_nameless_error_and_a_tool_used_without_leave_each_fail() {
    let table = [
        (r#"s/"content":{"type":"text",/"content":{/"#, "", "cannot be understood"),
        (
            r#"s/reply "$id" '{"sessionId":"s"}'/echo '{"id":null,"error":{"code":-32600,"message":"what"}}'/"#,
            "",
            "what",
        ),
        (r#"s/"status":"in_progress"/"status":"completed"/"#, "--permissions read-only", "not granted"),
    ];
    for (edit, flags, words) in table {
        if !flags.is_empty() && !has_sandbox() {
            say_skipped("a read-only ACP agent, since there is no sandbox here");
            continue;
        }
        let world = live();
        world.write("../edit", edit);
        world.sh("sed -i -f ../edit ../bin/peer").ok();
        let result = world.wait(&world.run(&format!("peer {flags} 'DO echo hello'")), 1);
        assert_has(result["error"].as_str().unwrap(), &[words]);
    }
}
