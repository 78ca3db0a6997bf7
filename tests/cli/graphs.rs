//! `needs`, `if`, blocks, other chains, `finally` and inputs.

use nix::sys::signal::SIGKILL;
use serde_json::json;

use crate::agents::{call, replaying};
use crate::support::*;

#[test]
fn steps_start_when_their_needs_have_ended() {
    let world = World::new();
    let steps = "
- {run: 'gate a; echo a', as: a}
- {run: 'gate b; echo b', as: b, needs: []}
- {run: cat, needs: [last, a]}
- {run: 'tr b B', as: last, needs: b}";
    let id = world.chain(steps, "");
    ["a", "b"].iter().for_each(|gate| world.until_reached(gate));
    world.open("b");
    let status = world.until_status(&id, |status| status["steps"][3]["status"] == "complete");
    assert_eq!(status["steps"][2]["waitingFor"], "step 1");
    world.open("a");
    let joined = "=== Parallel Task 1 (tr b B) ===\nB\n\n=== Parallel Task 2 (gate a; echo a) ===\na\n";
    assert_eq!(world.wait(&id, 0)["results"][2]["output"], joined);
}

#[test]
fn after_a_failure_steps_in_flight_finish_and_no_more_start() {
    let world = World::new();
    let steps = "
- {run: 'gate a; mark slow', as: slow}
- {run: 'gate b; test -e fixed', as: bad, needs: []}
- {run: mark after-slow, needs: [slow]}
- {run: mark after-bad, needs: [bad]}";
    let id = world.chain(steps, "");
    world.until_reached("a");
    world.open("b");
    world.until_status(&id, |status| status["steps"][1]["status"] == "failed");
    world.open("a");
    assert_eq!(each(&world.wait(&id, 1), "status"), json!(["complete", "failed", "skipped", "skipped"]));
    world.sh(&format!("touch fixed; cohort resume {id}")).ok();
    world.wait(&id, 0);
    assert_eq!(world.sh("sort $WORLD/marks").ok(), "after-bad\nafter-slow\nslow");
}

#[test]
fn a_false_condition_skips_its_step_and_nothing_else() {
    let world = World::new();
    let steps = r#"
inputs: {area: ui}
chain:
  - {run: 'echo "{\"ok\": false, \"n\": [1, 2]}"', as: review, outputSchema: {type: object}}
  - {run: 'echo false; exit 3', as: test, continueOnError: true}
  - {run: mark no, as: skipped, if: outputs.review.ok}
  - {run: 'mark $(cat)', if: "steps.test.exitCode == 3 && steps.skipped.status == 'skipped' && outputs.test == 'false'"}
  - {run: [mark, "{outputs.review.n.1}{outputs.skipped}{outputs.skipped.x}"], if: "inputs.area == 'ui'"}
  - {run: mark no, if: {run: 'false'}}
  - {run: mark yes, if: {run: 'true'}}
  - run: mark negated
    if: ! outputs.review.ok
    verify: ! false
  - run: mark no
    if: !true && true
  - {expand: {from: {output: review, path: /n}}, parallel: {run: [mark, "{item}"], if: item < 2}}"#;
    let result = world.wait(&world.chain(steps, ""), 0);
    assert_eq!(world.marks(), ["false", "2", "yes", "negated", "1"]);
    assert_eq!([&result["results"][2]["status"], &result["results"][2]["skippedBy"]], ["skipped", "condition"]);
}

#[test]
fn a_condition_that_is_neither_true_nor_false_fails_its_step() {
    let world = World::new();
    for condition in ["outputs.word", "outputs.word.field", "{run: exit 2}", "{run: no-such-program}"] {
        let id = world.chain(
            &format!("[{{run: echo false, as: word}}, {{run: mark ran, if: {condition}}}, {{run: mark later}}]"),
            "",
        );
        assert_eq!(world.wait(&id, 1)["reason"], "condition", "{condition}");
    }
    assert!(world.marks().is_empty());
}

#[test]
fn a_block_in_a_fan_out_in_another_chain_has_its_own_names_and_finally() {
    let world = World::new();
    let inner = r#"
inputs: {list: {required: true}, mark: {default: m}}
chain:
  - {run: [echo, "{inputs.list}"], as: list}
  - expand: {from: {output: list}, item: n}
    concurrency: 1
    collect: {as: all}
    parallel:
      steps:
        - {run: [printf, "{n}"], as: list}
        - {run: [printf, "{inputs.mark}{outputs.list}"]}
      finally: [{run: 'mark $COHORT_ITEM $COHORT_OUTCOME $COHORT_INPUT_MARK'}]
finally: [{run: mark inner}]"#;
    world.write("../inner.chain.yaml", inner);
    let steps = r#"
- {run: 'printf [1,2]', as: list}
- {use: inner, with: {list: "{outputs.list}"}, as: used}
- {use: ./inner.chain.yaml, with: {list: "[3]"}, if: "false"}
- {run: [echo, "{outputs.used.1.output}"]}"#;
    assert_eq!(world.wait(&world.chain(steps, ""), 0)["output"], "m2\n");
    assert_eq!(world.marks(), ["1 complete m", "2 complete m", "inner"]);
}

#[test]
fn finally_runs_once_for_each_ending_and_not_for_a_pause() {
    let world = World::new();
    let steps =
        "{chain: [{approve: go}, {run: 'test -e fixed'}, {run: gate a}], finally: [{run: mark $COHORT_OUTCOME}]}";
    let id = world.chain(steps, "");
    world.wait(&id, 3);
    world.cohort(&format!("approve {id}")).ok();
    world.wait(&id, 1);
    world.sh(&format!("touch fixed; cohort resume {id}")).ok();
    world.until_reached("a");
    world.cohort(&format!("cancel {id}")).ok();
    world.wait(&id, 4);
    world.open("a");
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
    assert_eq!(world.marks(), ["failed", "cancelled", "complete"]);

    let failing = world.chain("{chain: [{run: echo out}], finally: [{run: 'false'}, {run: mark still}]}", "");
    assert_has(world.wait(&failing, 1)["error"].to_string(), &["step 2"]);
    assert_eq!(world.marks().last().unwrap(), "still");
}

#[test]
fn finally_runs_after_a_crash_and_only_a_second_cancel_stops_it() {
    let world = World::new();
    let id = world.chain("{chain: [{run: gate a}], finally: [{run: mark $COHORT_OUTCOME}]}", "");
    world.until_reached("a");
    world.kill_everything();
    assert_eq!(world.wait(&id, 1)["reason"], "lost");
    assert_eq!(world.marks(), ["failed"]);

    world.write("child.chain.yaml", "{chain: [{run: gate b}], finally: [{run: 'gate c; mark child'}]}");
    let id = world
        .chain("{chain: [{run: 'cohort run child.chain.yaml; gate d'}], finally: [{run: 'gate e; mark parent'}]}", "");
    world.until_reached("b");
    let mut first = world.command(BINARY).args(["cancel", &id]).stdout(std::process::Stdio::null()).spawn().unwrap();
    ["c", "e"].iter().for_each(|gate| world.until_reached(gate));
    send(pid(&world.until_status(&id, |status| status["pid"].is_number())["pid"]), SIGKILL);
    world.open("c");
    until("the child has cleaned up", || world.marks().len() == 2);
    world.cohort(&format!("cancel {id}")).ok();
    first.wait().unwrap();
    world.wait(&id, 4);
    assert_eq!(world.marks(), ["failed", "child"]);
}

#[test]
fn a_bad_graph_is_refused_with_its_line_before_anything_runs() {
    let world = World::new();
    world.write("../loop.chain.yaml", "- use: test");
    world.write("../takes.chain.yaml", "inputs: {a: {required: true}}\nchain: [{run: a}]");
    let deep = (0..17).fold("{run: a}".to_owned(), |inner, _| format!("{{steps: [{inner}]}}"));
    let cases = [
        ("- {run: a, as: a, needs: [b]}\n- {run: b, as: b}", 1, "cycle: a needs b needs a"),
        ("- {run: a, as: alpha}\n- {run: b, needs: [alpah]}", 2, "did you mean `alpha`"),
        ("- {run: a, as: a}\n- {run: [b, '{outputs.a}'], needs: []}", 2, "may not be ready"),
        ("- {run: a, as: a}\n- {run: b, if: outputs.a == '', needs: []}", 2, "may not be ready"),
        ("- steps: [{run: a, as: a}]\n- {run: [b, '{outputs.a}']}", 2, "no earlier step"),
        ("- {run: a, as: a}\n- steps: [{run: b, needs: [a]}]", 2, "no step of this list"),
        ("- parallel:\n  - {run: b, needs: []}", 2, "start together"),
        ("- run: a\n  if: outputs.a ==", 2, "not an expression"),
        ("- run: a\n  if: inputs.x == ''", 2, "no input called `x`"),
        ("- run: a\n  if:", 2, "no value"),
        ("- run: a\n  neds: []", 2, "`needs`"),
        ("- run: a\n  finally: [{run: b}]", 2, "does not apply"),
        ("inputs: {area: {required: true}}\nchain: [{run: a}]", 1, "--input area=VALUE"),
        ("inputs: {area: x}\nchain:\n- run: [a, '{inputs.aera}']", 3, "did you mean `area`"),
        ("inputs: {area: x}\nchain:\n- run: a {inputs.area}", 3, "not a template"),
        ("- run: a\n- use: takes", 2, "the input `a` is missing"),
        ("- use: takes\n  with: {a: 1, b: 2}", 2, "no input called `b`"),
        ("- use: nowhere", 1, "no chain called"),
        (&format!("- {deep}"), 1, "16 levels"),
    ];
    for (steps, line, words) in cases {
        world.try_chain(steps, "").refused(&[&format!("test.chain.yaml:{line}:"), words, "hint: "]);
    }
    world.try_chain("- use: loop", "").refused(&["loop.chain.yaml:1:", "cycle"]);
    world.try_chain("- run: a", "--input a=b").refused(&["no input called `a`"]);
    for level in 0..12 {
        world.write(
            &format!("../c{level}.chain.json"),
            json!(vec![json!({"use": format!("c{}", level + 1)}); 9]).to_string(),
        );
    }
    world.write("../c12.chain.yaml", "- run: a");
    world.try_chain("- use: c0", "").refused(&["10000 steps"]);
    assert!(!world.path("state/runs").exists());
}

#[test]
fn inputs_stay_text_and_do_not_reach_a_nested_run() {
    let world = World::new();
    let script =
        "printf %s \"$COHORT_INPUT_MY_AREA\"; cohort run -qw -- sh -c 'printf %s ${COHORT_INPUT_MY_AREA-none}'";
    let steps = json!({"inputs": {"my-area": null}, "chain": [{"run": script}, {"run": ["printf", "%s", "{previous} {inputs.my-area}"]}]});
    let id = world.chain(&steps.to_string(), "--input 'my-area=$(x) {task}='");
    assert_eq!(world.wait(&id, 0)["output"], "$(x) {task}=none $(x) {task}=");
}

#[test]
fn markdown_says_what_a_line_can() {
    let world = replaying();
    world.write("sub.chain.yaml", "inputs: {word: x}\nchain: [{run: [mark, '{inputs.word}']}]");
    let chain = "---\ninputs: {area: {default: ui}}\n---\n## pi\nas: a\nneeds: []\n\nGo\n\n## pi\nif: outputs.a == 'no'\n\nIf: so\n\n\
                 ## Notes\nuse: sub\nwith: {word: '{inputs.area}'}\nneeds: a\nif: {run: 'true'}\n";
    world.write("c.chain.md", chain);
    let result = world.wait(&world.run("c.chain.md"), 0);
    assert_eq!(each(&result, "status"), json!(["complete", "skipped", "complete"]));
    assert_eq!(world.marks(), ["ui"]);
}

#[test]
fn resume_goes_on_without_a_skipped_step() {
    let world = World::new();
    let id = world.chain("[{run: echo first}, {run: 'echo bad; false', as: bad}, {run: cat}]", "");
    world.wait(&id, 1);
    world.cohort(&format!("resume {id} --skip 1")).refused(&["nothing to skip"]);
    world.cohort(&format!("resume {id} --skip bad")).ok();
    let result = world.wait(&id, 0);
    assert_eq!([&result["output"], &result["results"][1]["skippedBy"]], ["first\n", "request"]);
}

#[test]
fn a_later_agent_of_a_list_is_given_the_task_and_the_changes() {
    let mut world = replaying();
    world.repository(&[("old", "before\n")]);
    world.write("mine", "the user's own\n");
    world.set("AFTER", "echo made > new");
    let id = world.run("worker,reviewer 'the very task' --runtime pi --thinking high --verify 'mark $COHORT_STEP'");
    world.wait(&id, 0);
    let given = std::fs::read_to_string(world.run_file(&id, "steps/2/1/input")).unwrap();
    assert_has(&given, &["the very task", "hello", "+++ b/new", "+made"]);
    assert!(!given.contains("user's own"));
    assert_has(call(&world, "1-1").0, &["high"]);
    assert_eq!(world.marks()[0], "1");
    assert_eq!(world.wait(&world.run("--verify false -- true"), 1)["reason"], "verify");
}

#[test]
fn the_items_of_a_fan_out_share_one_copy_of_their_input() {
    let world = World::new();
    let steps =
        "[{run: 'printf \"[1, 2, 3%5000s]\"', as: list}, {expand: {from: {output: list}}, parallel: {run: wc -c}}]";
    let id = world.chain(steps, "");
    assert_eq!(world.wait(&id, 0)["results"][3]["output"], "5009\n");
    assert_eq!(world.sh(&format!("stat -c %i $COHORT_HOME/runs/{id}/steps/2.*/1/input | uniq | wc -l")).ok(), "1");
}

#[test]
fn the_check_of_a_run_comes_after_all_of_its_steps_and_counts() {
    let world = World::new();
    let chains = [
        "[{run: touch bad}, {run: 'true', if: 'false'}]",
        "[{run: touch bad, continueOnError: true}]",
        "[{steps: [{run: touch bad}]}]",
        "[{run: 'sleep 0.1; touch bad'}, {run: 'true', needs: []}]",
    ];
    for steps in chains {
        assert_eq!(world.wait(&world.chain(steps, "--verify '! rm bad'"), 1)["reason"], "verify", "{steps}");
    }
}
