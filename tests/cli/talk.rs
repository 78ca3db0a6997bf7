//! Steering, questions, rejections and attaching, with commands and with a stand-in for a live pi.

use std::fs;

use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::support::*;

/// Gives the world the runtimes `live` and `peer`, which speaks ACP.
pub fn add_live_agent(world: &World, more_settings: &str) {
    world.program("live", &fs::read_to_string(fixture("live-pi")).unwrap());
    world.program("peer", &fs::read_to_string(fixture("acp-agent")).unwrap());
    world.settings(&format!(
        "[runtimes.peer]\nacp = ['peer']\n[runtimes.live]\nformat = 'pi'\nflags = true\nlive = true\n{more_settings}"
    ));
}

pub fn live() -> World {
    let world = World::new();
    add_live_agent(&world, "");
    world
}

fn messages(world: &World, id: &str, step: usize) -> Value {
    each(&world.status(id)["steps"][step]["messages"], "state")
}

#[test]
fn a_message_that_is_empty_huge_or_has_no_one_to_hear_it_is_refused() {
    let world = live();
    let id = world
        .chain("[{parallel: [{agent: live, task: DO gate a}, {agent: live, task: DO gate b}]}, {run: 'true'}]", "");
    ["a", "b"].iter().for_each(|gate| world.until_reached(gate));
    world.cohort(&format!("steer {id} --step 1.1 ' '")).refused(&["empty"]);
    world
        .sh(&format!("head -c 1048577 /dev/zero | tr '\\0' x | cohort steer {id} --step 1.1 -"))
        .refused(&["limit of 1"]);
    world.cohort(&format!("steer {id} hello")).refused(&["several", "1.1, 1.2"]);
    world.cohort(&format!("steer {id} --step 2 hello")).refused(&["step 2 has no agent", "continue"]);
    world.cohort(&format!("continue {id} hello")).refused(&["running", "steer"]);
    world.cohort(&format!("answer {id} hello")).refused(&["no open question"]);
    assert_has(world.cohort(&format!("send {id} hello")).code(0).stderr, &["inbox", "cohort steer"]);

    world.cohort(&format!("steer {id} --step 1 'DO mark heard'")).ok();
    ["a", "b"].iter().for_each(|gate| world.open(gate));
    world.wait(&id, 0);
    assert_eq!(world.marks(), ["heard", "heard"]);
}

#[test]
fn a_message_that_a_cancel_overtakes_is_undelivered_for_good_and_shows_no_secret() {
    let mut world = live();
    world.set("API_KEY", "sk-123456789");
    let id = world.run("live 'DO gate a'");
    world.until_reached("a");
    world.cohort(&format!("steer {id} 'DO mark sk-123456789'")).ok();
    world.cohort(&format!("cancel {id}")).ok();
    assert_eq!(
        world.status(&id)["steps"][0]["messages"],
        json!([{"text": "DO mark [hidden]", "state": "undelivered"}])
    );
    for command in ["status", "logs", "report"] {
        assert_has(world.cohort(&format!("{command} {id}")).ok(), &["undelivered"]);
    }
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
    assert_eq!((world.marks().len(), messages(&world, &id, 0)), (0, json!(["undelivered"])));
}

#[test]
fn a_runtime_with_no_live_mode_starts_over_with_the_message_only_if_interrupted() {
    let world = World::new();
    world.program("plain", "#!/bin/sh\ncat; [ $COHORT_ATTEMPT = 2 ] || gate a\n");
    world.settings("[runtimes.plain]");
    let id = world.run("plain task");
    world.until_reached("a");
    world.cohort(&format!("steer {id} more")).refused(&["no live mode", "--interrupt"]);
    world.cohort(&format!("steer {id} --interrupt more")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "task\n\nmore");
    assert_eq!(messages(&world, &id, 0), json!(["delivered"]));
    world.cohort(&format!("continue {id} more")).refused(&["no conversations", "fork"]);
}

/// It prints 30 MB of replies, each of which costs a token, and then waits at the gate `full`.
pub const FLOOD: &str = r#"#!/bin/sh
reply='{"type":"message_end","message":{"role":"assistant","usage":{"input":1},"pad":"'$(head -c 10000 /dev/zero | tr '\0' x)'"}}'
yes "$reply" | head -n ${1:-3000} >&3
gate full
"#;

#[test]
fn the_dialogue_and_the_usage_go_on_past_the_logs_limit_and_a_killed_supervisor() {
    let world = World::new();
    add_live_agent(&world, "[limits]\nlogSize = '64KiB'");
    world.program("flood", FLOOD);
    let id = world.run("live 'DO flood'");
    send(pid(&world.until_status(&id, |status| status["totalTokens"]["total"] == 3000)["pid"]), SIGKILL);
    let overflow = format!("du -k {}", world.run_file(&id, "steps/1/1/stdout.overflow").display());
    // The build for macOS cannot free part of a file.
    assert!(world.sh(&overflow).ok().split('\t').next().unwrap().parse::<u32>().unwrap() < 9000 || IS_PORTABLE);
    world.cohort(&format!("steer {id} 'DO echo last'")).ok();
    world.open("full");

    let result = world.wait(&id, 0);
    assert_eq!((&result["output"], &result["totalTokens"]["total"]), (&json!("last"), &json!(3240)));
    world.until_quiet();
    assert_eq!(world.sh("find $COHORT_HOME/runs -size +70k").ok(), "");
}

#[test]
fn a_steps_question_sends_a_notice_stops_its_clocks_and_outlives_its_supervisor() {
    let world = World::new();
    let steps = "[{run: 'cohort ask \"Which one?\"; gate answered', timeout: 4s, idleTimeout: 3s}]";
    let id = world.chain(steps, "--notify 'mark $COHORT_STATE $COHORT_SUMMARY'");
    let status = world
        .until_status(&id, |status| status["question"] == "Which one?" && status["notice"]["state"] == "delivered");
    assert_has(&world.marks()[0], &["running", "it asks: Which one?"]);
    assert_has(world.cohort(&format!("status {id}")).ok(), &["step 1 asks: Which one?", "cohort answer"]);
    send(pid(&status["pid"]), SIGKILL);

    // A step that is started later, with a longer limit, is the clock.
    world.wait(&world.run("--timeout 5s -- sleep 100"), 1);
    world.cohort(&format!("answer {id} -- --that")).ok();
    // Its clocks go on afterwards.
    let result = world.wait(&id, 1);
    assert_eq!(result["output"], "--that\n");
    assert!(["timeout", "idle"].contains(&result["reason"].as_str().unwrap()));
}

#[test]
fn an_agents_question_outlives_a_restart() {
    let world = live();
    let id = world.run("live 'DO cohort ask Which?'");
    world.until_status(&id, |status| status["question"] == "Which?" && status["steps"][0]["currentTool"] == "bash");
    world.restart();
    assert_eq!(world.wait(&id, 3)["reason"], "question");
    world.cohort(&format!("resume {id}")).refused(&["cohort answer"]);
    world.cohort(&format!("answer {id} 'DO echo told'")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "told");
}

#[test]
fn the_answer_to_an_ask_step_is_its_output_and_a_rerun_keeps_it() {
    let world = World::new();
    let steps = |last| {
        format!(
            "[{{ask: Which version?, as: v}}, {{run: cat, if: \"outputs.v == '1.2'\"}}, {{run: {last}, task: 'v{{outputs.v}}'}}]"
        )
    };
    let id = world.chain(&steps("'false'"), "");
    let result = world.wait(&id, 3);
    assert_eq!([&result["reason"], &world.status(&id)["question"]], ["question", "Which version?"]);
    world.cohort(&format!("approve {id}")).refused(&["cohort answer"]);
    world.sh(&format!("printf 1.2 | cohort answer {id} -")).ok();
    assert_eq!(each(&world.wait(&id, 1), "output"), json!(["1.2", "1.2", ""]));

    fs::write(world.path("test.chain.yaml"), steps("cat")).unwrap();
    assert_eq!(world.cohort(&format!("rerun {id} --wait")).ok(), "v1.2");
    assert_eq!(world.cohort("result last --step v").ok(), "1.2");
    world.wait(&world.cohort("rerun last --from v").ok(), 3);
    world.cohort("reject last").ok();
    assert_eq!(world.wait("last", 1)["reason"], "rejected");
}

#[test]
fn a_rejection_with_nowhere_to_go_fails_the_run_and_a_resume_asks_again() {
    let world = World::new();
    let id = world.chain("{chain: [{approve: go}, {run: mark went}], finally: [{run: mark $COHORT_OUTCOME}]}", "");
    world.wait(&id, 3);
    world.cohort(&format!("reject {id} 'not today'")).ok();
    let result = world.wait(&id, 1);
    assert_eq!([&result["reason"], &result["error"]], ["rejected", "step 1: it was rejected: not today"]);
    world.cohort(&format!("reject {id}")).refused(&["not waiting"]);
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 3);
    world.cohort(&format!("approve {id}")).ok();
    world.wait(&id, 0);
    assert_eq!(world.marks(), ["failed", "went", "complete"]);
}

#[test]
fn two_gates_send_work_back_to_one_agent_and_a_rerun_pays_for_no_round_again() {
    let world = live();
    let steps = |last| {
        format!(
            "
- {{agent: live, task: DO mark first, as: w}}
- {{approve: one, onReject: w}}
- {{run: mark between}}
- {{approve: two, onReject: w, as: gate}}
- {{run: {last}, needs: [gate]}}"
        )
    };
    let id = world.chain(&steps("'false'"), "");
    for command in ["reject ID 'DO mark second'", "approve ID", "reject ID 'DO mark third'", "approve ID", "approve ID"]
    {
        world.wait(&id, 3);
        world.cohort(&command.replace("ID", &id)).ok();
    }
    world.wait(&id, 1);
    fs::write(world.path("test.chain.yaml"), steps("mark last")).unwrap();
    world.wait(&world.cohort("rerun last").ok(), 3);
    world.cohort("approve last").ok();
    world.wait("last", 0);
    assert_eq!(world.marks(), ["first", "second", "between", "third", "between", "last"]);
}

#[test]
fn keys_that_cannot_work_are_refused_at_submit() {
    let world = live();
    let table = [
        ("[{agent: live, task: t, as: work}, {approve: go, onReject: wrok}]", "did you mean `work`"),
        ("[{run: 'true', as: w}, {approve: go, onReject: w}]", "cannot be a command"),
        ("[{agent: live, task: t, as: w}, {approve: go, onReject: w}, {run: 'true', needs: [w]}]", "only the gate"),
        ("[{agent: live, task: t, context: continue}]", "not in a loop"),
        ("[{agent: live, task: t, ask: true}]", "mayAsk"),
        ("[{run: 'true', onReject: w}]", "does not apply"),
        ("[{ask: 'Is {previous} right?'}]", "cohort ask"),
    ];
    for (steps, words) in table {
        world.try_chain(steps, "").refused(&["test.chain.yaml:1", words]);
    }
    world.cohort("ask Why?").refused(&["is for a step"]);
    assert_has(world.cohort("run -w -- cohort fork --wake job").code(1).stderr, &["--wake needs"]);
}

#[test]
fn a_continuation_has_the_merged_work_the_inputs_and_the_item_of_its_step() {
    let world = live();
    world.repository(&[("file", "")]);
    let steps = r#"
inputs: {word: hello}
chain:
  - {run: 'touch before; echo [1,2]', as: list}
  - expand: {from: {output: list}}
    parallel: {agent: live, task: 'DO touch made-{item}', env: {N: 'n{item}'}, verify: 'mark $N $COHORT_ITEM $COHORT_INPUT_WORD'}
  - {run: 'true'}"#;
    let old = world.chain(steps, "--worktree");
    world.wait(&old, 0);
    assert_eq!(
        world.cohort(&format!("continue {old} --step 2.1 -w 'DO touch more; echo *'")).ok(),
        "before file made-1 made-2 more"
    );
    assert_eq!(world.marks()[2], "n1 1 hello");
    world.sh(&format!("cohort rm {old} && cohort apply last")).ok();
    assert_eq!(world.sh("echo *").ok(), "before file made-1 made-2 more");
}

/// Runs `cohort attach` on a terminal of its own.
pub fn attach(world: &World, arguments: &str) -> Output {
    if cfg!(target_os = "macos") {
        world.sh(&format!("/usr/bin/script -q /dev/null cohort attach {arguments}"))
    } else {
        world.sh(&format!("script -qec 'cohort attach {arguments}' /dev/null"))
    }
}

#[test]
fn work_by_hand_at_a_gate_is_saved_and_checked_and_the_gate_asks_again() {
    let mut world = live();
    world.set("AT_TERMINAL", "test -t 0 && touch by-hand; setsid sleep 1000 &");
    world.repository(&[("file", "")]);
    let id = world
        .chain("[{agent: live, task: DO echo answer, verify: 'mark $(ls)'}, {approve: go}, {run: cat}]", "--worktree");
    world.wait(&id, 3);
    attach(&world, &id).ok();
    assert_eq!(world.wait(&id, 3)["reason"], "approval");
    world.cohort(&format!("approve {id}")).ok();
    assert_eq!(world.wait(&id, 0)["output"], "answer");
    assert_eq!(world.marks(), ["file", "by-hand file"]);
    assert_has(world.cohort(&format!("diff {id}")).ok(), &["b/by-hand"]);
}

#[test]
#[ignore = "needs tmux"]
fn the_dashboard_steers_answers_and_rejects() {
    let mut world = live();
    world.set("LANG", "C.UTF-8");
    let id =
        world.chain("[{agent: live, task: DO gate a}, {ask: Which colour?}, {run: 'mark $(cat)'}, {approve: go}]", "");
    world.until_reached("a");
    let tmux = |command: &str| world.sh(&format!("tmux -S $WORLD/tmux {command}")).ok();
    let shows = |text: &str| until(text, || tmux("capture-pane -p").contains(text));
    tmux("new-session -d -x 110 -y 24 'cohort top'");
    shows("s steer");
    tmux("send-keys s 'DO mark quickly' Enter");
    shows("(pending): DO mark quickly");
    world.open("a");
    shows("Which colour?");
    until("it is paused", || world.status(&id)["state"] == "paused");
    tmux("send-keys n blued BSpace Enter");
    shows("asks: go");
    tmux("send-keys x Enter");
    assert_eq!(world.until_state(&id, "failed")["reason"], "rejected");
    assert_eq!(world.marks(), ["quickly", "blue"]);
    tmux("send-keys q");
}

#[test]
fn a_rejection_that_a_cancel_overtakes_is_sent_by_the_resume() {
    let world = live();
    world.cohort("pool one 1").ok();
    let id = world.chain("[{agent: live, task: DO mark first, as: w, pool: one}, {approve: go, onReject: w}]", "");
    world.wait(&id, 3);
    assert_has(world.cohort(&format!("steer {id} --step w more")).code(2).stderr, &["cohort reject"]);
    let holder = world.run("--pool one -- gate held");
    world.until_reached("held");
    world.sh(&format!("cohort reject {id} 'DO mark second' && cohort cancel {id} && cohort resume {id}")).ok();
    world.open("held");
    world.wait(&holder, 0);
    world.wait(&id, 3);
    assert_eq!(world.marks(), ["first", "second"]);
    world.cohort(&format!("cancel {id}")).ok();
}

#[test]
fn a_rejection_goes_to_the_gate_that_it_names() {
    let world = World::new();
    let id = world.chain("[{approve: a, as: a}, {approve: b, as: b, needs: []}, {run: 'true', as: c}]", "");
    world.wait(&id, 3);
    world.cohort(&format!("reject {id} --step c")).refused(&["step 3 is not waiting"]);
    world.cohort(&format!("reject {id} --step=b")).ok();
    assert_eq!(world.wait(&id, 1)["error"], "step 2: it was rejected");
}

#[test]
fn the_clocks_go_on_when_a_step_stops_waiting_for_its_answer() {
    let world = World::new();
    let id = world.chain("[{run: 'timeout 1 cohort ask Which; sleep 1000', timeout: 2s}]", "");
    assert_eq!(world.wait(&id, 1)["reason"], "timeout");
}

#[test]
fn a_steered_agent_may_return_again() {
    let world = live();
    let id = world.run("live 'DO cohort return old; gate a'");
    world.until_reached("a");
    world.cohort(&format!("steer {id} 'DO cohort return new'")).ok();
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "new");
}

#[test]
fn a_fork_does_not_outlive_the_tree_that_it_shares_and_its_end_is_in_the_inbox() {
    let world = live();
    world.repository(&[("file", "")]);
    world.program("split", "#!/bin/sh\ncohort fork --wake 'DO gate fork' > $WORLD/fork\n");
    let id = world.run("--worktree live 'DO split; gate parent'");
    ["parent", "fork"].iter().for_each(|gate| world.until_reached(gate));
    world.cohort(&format!("cancel --keep-children {id}")).ok();
    let fork = fs::read_to_string(world.path("fork")).unwrap();
    world.wait(fork.trim(), 4);
    assert_has(world.cohort(&format!("inbox {id}")).ok(), &[fork.trim()]);
}

#[test]
fn a_continuation_of_applied_work_adds_only_what_is_new() {
    let world = live();
    world.repository(&[("file", "")]);
    world.cohort("run -w --worktree live 'DO echo 3 >list; touch draft'").ok();
    world.cohort("apply last").ok();
    world.cohort("continue last -w 'DO echo 4 >>list; rm draft'").ok();
    world.cohort("apply last").ok();
    assert_eq!(world.sh("echo * $(cat list)").ok(), "file list 3 4");
}

#[test]
fn a_failed_chain_goes_on_after_a_continuation_whose_work_it_can_see() {
    let world = live();
    world.repository(&[("file", "")]);
    let steps = "[{agent: live, task: t}, {run: test -e fixed}, {run: mark deployed}]";
    let [apart, here] = ["--worktree", ""].map(|place| {
        let id = world.chain(steps, place);
        world.wait(&id, 1);
        world.cohort(&format!("continue {id} -w 'DO touch fixed'")).ok();
        id
    });
    world.cohort(&format!("resume {apart}")).refused(&["would not see", "cohort apply"]);
    world.cohort(&format!("resume {here}")).ok();
    world.wait(&here, 0);
    assert_eq!((world.marks(), &world.status(&here)["supersededBy"]), (vec!["deployed".into()], &Value::Null));
}
