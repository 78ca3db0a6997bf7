use std::fs;

use serde_json::json;

use crate::agents::replaying;
use crate::support::*;

#[test]
fn outputs_are_handed_on_byte_for_byte_and_never_expanded() {
    let world = World::new();
    let mut bytes = b"{task} {previous} $(touch x) `touch x` \xff\0\r\n".repeat(8000);
    bytes.extend(b"no line feed");
    world.write("data", &bytes);
    let id = world.chain(
        "[{run: cat data, as: first}, {run: cat}, {run: cat, task: '{previous}|{outputs.first}|{task}|{other}'}]",
        "'{previous}'",
    );
    let result = world.wait(&id, 0);
    let printed = world.command(BINARY).args(["result", &id]).output().unwrap().stdout;
    assert_eq!(printed, [&bytes[..], b"|", &bytes, b"|{previous}|{other}"].concat());
    assert_eq!(fs::read(result["outputFile"].as_str().unwrap()).unwrap(), printed);
    assert!(result["output"].as_str().unwrap().len() <= 200 << 10 && !world.path("project/x").exists());
    assert_eq!(world.command(BINARY).args(["result", &id, "--step", "first"]).output().unwrap().stdout, bytes);
}

#[test]
fn arguments_and_variables_are_templates_and_keep_their_spelling() {
    let world = World::new();
    world.write("sub/file", "");
    let steps = r#"
- run: [printf, "%s|", "{task}", 3.10, 007, true]
- run: for task in a; do echo "$(basename "$PWD") $V $N ${task}"; done
  cwd: sub
  env: {V: "<{previous}>", N: 1.50}"#;
    assert_eq!(world.chain(steps, "-w 'a b; c'"), "sub <a b; c|3.10|007|true|> 1.50 a");
    assert_eq!(world.run("-w -- echo {task}"), "{task}");
}

#[test]
fn a_failure_stops_the_chain_unless_it_may_continue() {
    let world = World::new();
    let result = world.wait(
        &world.chain("[{run: 'echo a; exit 3', continueOnError: true}, {run: 'cat; exit 4'}, {run: mark never}]", ""),
        1,
    );
    assert_eq!(each(&result, "status"), json!(["failed", "failed", "skipped"]));
    assert_eq!(
        (each(&result, "exitCode"), &result["output"], &result["error"]),
        (json!([3, 4, null]), &json!("a\n"), &json!("step 2: exited with code 4"))
    );
    world.cohort("result last --step 9").refused(&["no step `9`"]);
}

#[test]
fn retries_back_off_and_each_attempt_is_recorded() {
    let world = World::new();
    let id = world.run("--retries 2 -- sh -c 'echo $COHORT_ATTEMPT; [ $COHORT_ATTEMPT = 3 ]'");
    let result = world.wait(&id, 0);
    let history = &result["results"][0]["history"];
    let gap =
        |index: usize| history[index + 1]["startedAt"].as_u64().unwrap() - history[index]["endedAt"].as_u64().unwrap();
    assert_eq!((&result["output"], each(history, "exitCode")), (&json!("3\n"), json!([1, 1, 0])));
    assert!(gap(0) >= 500 && gap(1) >= 1000);

    world.until_quiet();
    let events = fs::read_to_string(world.run_file(&id, "events.jsonl")).unwrap();
    let types: Vec<String> = events
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["type"].to_string())
        .collect();
    assert_has(
        types.join(" "),
        &[
            "\"run.submitted",
            "attempt.failed\" \"attempt.started\" \"attempt.complete\" \"step.complete\" \"run.complete",
        ],
    );
    assert_has(fs::read_to_string(world.run_file(&id, "runner.log")).unwrap(), &["INFO supervising"]);
}

#[test]
fn later_edits_to_the_sources_do_not_reach_a_run() {
    let world = World::new();
    let id = world.chain("[{run: gate a}, {run: echo original}]", "");
    fs::write(world.path("test.chain.yaml"), "[{run: echo edited}]").unwrap();
    world.open("a");
    assert_eq!(world.wait(&id, 0)["output"], "original\n");
}

#[test]
fn logs_are_followed_across_steps_to_the_end() {
    let world = World::new();
    let id = world.chain("[{run: 'echo one; gate a; echo two'}, {run: echo three}]", "");
    let follower = world
        .command(BINARY)
        .args(["logs", &id, "--follow"])
        .stdout(fs::File::create(world.path("seen")).unwrap())
        .spawn();
    until("the first line shows", || fs::read_to_string(world.path("seen")).unwrap().ends_with("one\n"));
    world.open("a");
    assert!(follower.unwrap().wait().unwrap().success());
    assert!(fs::read_to_string(world.path("seen")).unwrap().ends_with("one\ntwo\n── step 2: echo three ──\nthree\n"));
    assert_eq!(world.cohort(&format!("logs {id} --step 2")).ok(), "three");
    assert_eq!(
        world.cohort(&format!("logs {id} --step 2 --json")).json(),
        json!({"step": "2", "attempt": "1", "stream": "stdout", "text": "three\n"})
    );
}

#[test]
fn a_bad_chain_is_refused_with_its_line_and_a_hint() {
    let world = replaying();
    let cases = [
        ("- run: mark ran\n- run: echo {previous}", ":2:", "stdin"),
        ("- run: mark ran\n- agent: scuot", ":2:", "did you mean `scout`"),
        ("- {run: mark ran, as: notes}\n- run: cat\n  task: '{outputs.note}'", ":3:", "did you mean `notes`"),
        ("- run: cat\n  task: '{outputs.later}'\n- {run: a, as: later}", ":2:", "no earlier step"),
        ("- run: a\n  timeout: soon", ":2:", "not a duration"),
        ("- run: a\n  retries: -1", ":2:", "whole number"),
        ("- run: a\n  model: big", ":2:", "does not apply"),
        ("- run: a\n  agent: scout", ":1:", "both"),
        ("- run: a\n  run: b", ":2:", "duplicate"),
        ("- agnet: scout", ":1:", "did you mean `agent`"),
        ("- {run: a, as: x}\n- {run: a, as: x}", ":2:", "two outputs"),
        ("- run: a\n  task: {previous}", ":2:", "quotes"),
        ("- repeat: [{run: a}]\n  until: b", ":1:", "needs `max`"),
        ("- parallel: [{approve: ok}]", ":1:", "only `agent` and `run`"),
        ("- run: a\n  outputSchema: {$ref: 'file:///etc/hostname'}", ":2:", "within the schema"),
        ("- run: a\n  outputSchema: {type: thing}", ":2:", "JSON Schema"),
        ("chain: []", ":1:", "at least one step"),
    ];
    for (steps, line, words) in cases {
        world.try_chain(steps, "task").refused(&[&format!("test.chain.yaml{line}"), words, "hint: "]);
    }
    world.write("c.chain.json", "{\"chain\": [\n{\"run\": \"a\",\n\"run\": \"b\"}]}");
    world.cohort("run c.chain.json").refused(&["c.chain.json:3", "duplicate"]);
    world.cohort("run scout").refused(&["no task"]);
    assert!(world.marks().is_empty() && !world.path("state").exists());
    world.try_chain("- run: 'true'\n  verfy: x", "-w").refused(&[":2: unknown key `verfy`", "`verify`"]);
}

#[test]
fn each_limit_is_refused_by_name_and_can_be_raised() {
    let world = replaying();
    world.write("big.chain.yaml", format!("- run: 'true'\n#{}", " ".repeat(4 << 20)));
    world.write("task", " ".repeat((8 << 20) + 1));
    world.cohort("check big.chain.yaml").refused(&["4 MiB", "definitionSize"]);
    world.cohort("run pi --task-file task").refused(&["8 MiB", "promptSize"]);
    world.sh("yes | cohort run pi -").refused(&["promptSize"]);
    world.try_chain("[{run: a, count: 10001}]", "").refused(&["10000 steps"]);
    world.write("long.chain.json", json!(vec![json!({"run": "a"}); 100_000]).to_string());
    world.sh("ulimit -d 65536; cohort check long.chain.json").refused(&["long.chain.json:1", "10000 steps"]);
    world.write("deep.chain.json", "[".repeat(100_000) + &"]".repeat(100_000));
    world.cohort("check deep.chain.json").refused(&["deep.chain.json:1", "too deeply"]);
    world
        .try_chain("[{repeat: [{repeat: [{run: a}], until: b, max: 4000000000}], until: b, max: 4000000000}]", "")
        .refused(&["`steps`"]);
    world.cohort("fork --from x 1 2 3 4 5 6 7 8 9").refused(&["8 forks"]);
    assert_eq!(
        world.wait(&world.chain("[{run: head -c 9000000 /dev/zero}, {agent: pi}]", ""), 1)["reason"],
        "size_limit"
    );

    world.settings("[limits]\ndefinition_size = '5 MiB'\nsteps = 10001");
    world.cohort("check big.chain.yaml").ok();
    world.try_chain("[{run: a, count: 10001}]", "--dry-run").ok();
    world.settings("[limits]\nstep = 1");
    world.cohort("run -- true").refused(&["config.toml:2", "unknown field `step`"]);
}
