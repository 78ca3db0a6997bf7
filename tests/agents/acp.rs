//! opencode and Gemini CLI, over the Agent Client Protocol.

use serde_json::json;

use crate::lab::{Lab, model};
use crate::support::{assert_has, each};

for_each_cli!(
    [opencode, gemini]
    it_works_answers_and_is_continued,
    it_cannot_write_when_it_is_read_only,
    it_is_steered_interrupted_and_cancelled,
    a_failure_has_its_class_and_falls_back,
);

fn it_works_answers_and_is_continued(cli: &str) {
    let lab = Lab::new();
    lab.agent("helper", &format!("runtime: {cli}\nmodel: {}", model(cli, "scripted-b")), "You are thorough.");
    let id = lab.run("helper 'BASH:touch made\nSAY:done'");
    let status = lab.wait(&id, 0);
    assert_eq!((lab.result(&id), lab.world.path("project/made").exists()), ("done".into(), true));
    assert_eq!(
        (&status["steps"][0]["model"], lab.last_request().count("You are thorough.")),
        (&json!(model(cli, "scripted-b")), 1)
    );
    assert_has(lab.cohort(&format!("logs {id}")).ok(), &["→ bash touch made", "done"]);

    let next = lab.cohort(&format!("continue {id} HISTORY")).ok();
    let later = lab.wait(&next, 0);
    assert_has(lab.result(&next), &["touch made"]);
    assert!(!lab.cohort(&format!("logs {next}")).ok().contains("→"), "its history was taken for new work");
    match cli {
        "opencode" => assert_eq!([&status["totalCost"], &later["totalCost"]], [0.0012, 0.0006]),
        _ => assert_eq!([&status["totalTokens"]["total"], &later["totalTokens"]["total"]], [240, 120]),
    }
}

fn it_cannot_write_when_it_is_read_only(cli: &str) {
    let lab = Lab::new();
    let file = lab.world.path("project/made");
    lab.world.write("opencode.json", r#"{"permission": {"bash": "ask", "edit": "ask", "*": "allow"}}"#);
    let (write, key) = if cli == "gemini" { ("write_file", "file_path") } else { ("write", "filePath") };
    let task = format!("BASH:touch made\nTOOL:{write} {}\nSAY:tried", json!({key: file, "content": "x"}));
    lab.wait(&lab.with_text(&format!("run {cli} --permissions read-only -"), &task).ok(), 0);
    assert!(!file.exists());
    lab.wait(&lab.with_text(&format!("run {cli} -"), task.split_once('\n').unwrap().1).ok(), 0);
    assert!(file.exists());
}

fn it_is_steered_interrupted_and_cancelled(cli: &str) {
    let lab = Lab::new();
    let id = lab.run(&format!("{cli} 'BASH:gate a'"));
    lab.world.until_reached("a");
    lab.world.until_status(&id, |status| status["steps"][0]["currentTool"] == "bash");
    lab.cohort(&format!("steer {id} 'BASH:gate b'")).ok();
    lab.world.open("a");
    lab.world.until_reached("b");
    lab.cohort(&format!("steer {id} --interrupt 'BASH:gate c'")).ok();
    lab.world.until_reached("c");
    lab.cohort(&format!("cancel {id}")).ok();
    let step = &lab.wait(&id, 4)["steps"][0];
    assert_eq!((each(&step["messages"], "state"), &step["attempts"]), (json!(["delivered", "delivered"]), &json!(1)));
    assert!(lab.world.processes().iter().all(|(_, arguments)| !arguments.contains("gate ")));

    lab.cohort(&format!("resume {id} -m HISTORY")).ok();
    lab.wait(&id, 0);
    assert_eq!(lab.result(&id).matches("gate a").count(), 1);
}

fn a_failure_has_its_class_and_falls_back(cli: &str) {
    let lab = Lab::new();
    assert_eq!(
        lab.wait(&lab.run(&format!("{cli} --model {} hello", model(cli, "fail-401"))), 1)["errorClass"],
        "authentication"
    );
    // opencode says nothing of its retries, so they cannot be cut short.
    let first = if cli == "gemini" { "fail-429" } else { "nope" };
    let step = json!({"agent": cli, "model": first, "fallbackModels": [model(cli, "scripted")], "task": "SAY:fine"});
    assert_eq!(lab.wait(&lab.chain(json!([step]), ""), 0)["steps"][0]["attempts"], 2);
}

#[test]
fn opencode_forks_a_conversation_but_never_into_another_directory() {
    let lab = Lab::new();
    let steps = |cwd| json!([{"agent": "opencode", "task": "first"}, {"agent": "opencode", "task": "HISTORY", "context": "fork", "cwd": cwd}]);
    lab.world.write("sub/file", "");
    let id = lab.chain(steps("."), "");
    lab.wait(&id, 0);
    assert_has(lab.result(&id), &["first"]);
    assert_has(lab.wait(&lab.chain(steps("sub"), ""), 1)["error"].as_str().unwrap(), &["can go on only in"]);
}
