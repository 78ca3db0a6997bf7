//! Messages to an agent at work.

use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::lab::*;
use crate::support::*;

for_each_cli!(
    a_message_arrives_as_text_in_the_running_turn,
    an_interrupt_stops_the_tool_or_the_request_and_drops_no_message,
    a_message_during_the_check_gets_another_turn_and_another_check,
    an_agent_that_is_not_live_is_stopped_and_continued,
    the_live_mode_leaves_the_settings_alone,
    in_a_storm_each_delivered_message_arrives_once_and_no_other,
);

fn states(status: &Value) -> Value {
    each(&status["steps"][0]["messages"], "state")
}

fn a_message_arrives_as_text_in_the_running_turn(cli: &str) {
    let lab = Lab::new();
    lab.world.write("private.txt", "the-file's-contents");
    let id = lab.run(&format!("{cli} 'BASH:gate tool'"));
    lab.world.until_reached("tool");
    let agent = lab.world.until_running(&id, 0)["steps"][0]["pid"].clone();
    let large = format!("{}end", "naïve words ".repeat(25_000));
    let texts = ["/compact now", "read @private.txt", "--help me", r#"{"type":"abort"}"#, &large, "SAY:steered"];
    for text in texts {
        assert_has(lab.with_text(&format!("steer {id} -"), text).ok(), &["pending", "running turn"]);
    }
    assert_eq!(lab.world.status(&id)["steps"][0]["pid"], agent);
    assert_has(lab.cohort(&format!("logs {id}")).ok(), &["(pending): SAY:steered"]);
    lab.world.open("tool");

    let status = lab.wait(&id, 0);
    assert_eq!((states(&status), &status["steps"][0]["attempts"]), (json!(vec!["delivered"; 6]), &json!(1)));
    let request = lab.last_request();
    for text in texts {
        let quoted = json!(text).to_string();
        assert_eq!(request.count(quoted.trim_matches('"')), 1, "{text:.40}");
    }
    assert_eq!(request.count("the-file's-contents"), 0);
    assert_eq!(status["totalTokens"]["total"], lab.tokens_served());
    assert_has(lab.cohort(&format!("logs {id}")).ok(), &["(delivered): SAY:steered"]);
    lab.cohort(&format!("steer {id} more")).refused(&["continue"]);
}

fn an_interrupt_stops_the_tool_or_the_request_and_drops_no_message(cli: &str) {
    let lab = Lab::new();
    let id = lab.run(&format!("{cli} 'BASH:gate tool; mark finished'"));
    lab.world.until_reached("tool");
    lab.cohort(&format!("steer {id} the-queued-one")).ok();
    lab.cohort(&format!("steer {id} --interrupt HANG")).ok();
    until("the tool has ended", || !lab.world.processes().iter().any(|(_, line)| line.contains("bin/gate tool")));
    until("the model is asked", || lab.last_request().count("HANG") > 0);
    lab.cohort(&format!("steer {id} --interrupt SAY:steered")).ok();

    let status = lab.wait(&id, 0);
    assert_eq!((states(&status), &status["steps"][0]["attempts"]), (json!(vec!["delivered"; 3]), &json!(1)));
    assert_eq!((lab.result(&id), lab.last_request().count("the-queued-one")), ("steered".into(), 1));
    assert!(lab.world.marks().is_empty());
}

fn a_message_during_the_check_gets_another_turn_and_another_check(cli: &str) {
    let lab = Lab::new();
    let steps = json!([{"agent": cli, "task": "SAY:first", "verify": "gate check; mark $(cat)"}, {"agent": cli, "task": "ECHO"}]);
    let id = lab.chain(steps, "");
    lab.world.until_reached("check");
    lab.cohort(&format!("steer {id} SAY:second")).ok();
    lab.cohort(&format!("steer {id} --step 2 'for the next'")).ok();
    lab.world.open("check");

    let status = lab.wait(&id, 0);
    assert_eq!((states(&status), lab.world.marks()), (json!(["delivered"]), vec!["first".into(), "second".into()]));
    assert_eq!(lab.requests()[1].prompts(), ["SAY:first", "SAY:second"]);
    assert_eq!(lab.result(&id), "ECHO\n\nfor the next");
}

fn an_agent_that_is_not_live_is_stopped_and_continued(cli: &str) {
    let lab = Lab::new();
    lab.world.settings(&format!("[runtimes.{cli}]\nlive = false"));
    let id = lab.run(&format!("{cli} 'BASH:gate tool'"));
    lab.world.until_reached("tool");
    lab.cohort(&format!("steer {id} SAY:steered")).refused(&["not live", "live = false", "--interrupt"]);
    lab.cohort(&format!("steer {id} --interrupt SAY:steered")).ok();

    let status = lab.wait(&id, 0);
    assert_eq!((states(&status), lab.result(&id)), (json!(["delivered"]), "steered".into()));
    assert_eq!(lab.last_request().prompts().iter().filter(|prompt| prompt.contains("gate tool")).count(), 1);
}

fn the_live_mode_leaves_the_settings_alone(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[("file", "")]);
    let settings = || lab.sh("cat ~/.codex/config.toml ~/.pi/agent/settings.json ~/.claude/settings.json").stdout;
    let before = settings();
    lab.wait(&lab.run(&format!("{cli} 'BASH:touch made'")), 0);
    lab.cohort("continue last --wait again").ok();
    assert_eq!(settings(), before);
}

/// `STORM_KILLS` sets how many supervisors are killed, and `STORM_SEED` when.
fn in_a_storm_each_delivered_message_arrives_once_and_no_other(cli: &str) {
    let (wanted, mut random) = (setting("STORM_KILLS", 40), fastrand::Rng::with_seed(setting("STORM_SEED", 1)));
    let lab = Lab::new();
    let (mut runs, mut kills, mut sent) = (Vec::<String>::new(), 0, 0);
    while kills < wanted {
        if runs.last().is_none_or(|id| lab.world.status(id)["endedAt"].is_number()) {
            runs.push(lab.run(&format!("{cli} 'run-{}.\nBASH:sleep 0.3'", runs.len())));
        }
        let id = runs.last().unwrap();
        let work = ["", "\nBASH:sleep 0.2", "\nSLEEP:0.2"][random.usize(..3)];
        let flag = if random.usize(..4) == 0 { "--interrupt" } else { "" };
        sent += 1;
        assert!([0, 2].contains(&lab.cohort(&format!("steer {id} {flag} 'note-{sent}.{work}'")).code));
        // These pauses are the storm's own dice, and wait for nothing.
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..20)));
        for (supervisor, _) in lab.world.processes().iter().filter(|(_, line)| line.starts_with("cohort __supervise")) {
            send(*supervisor, SIGKILL);
            kills += 1;
        }
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..600)));
    }
    let statuses: Vec<Value> = runs.iter().map(|id| lab.wait(id, 0)).collect();
    let (requests, mut delivered) = (lab.requests(), 0);
    for message in statuses.iter().flat_map(|status| status["steps"][0]["messages"].as_array()).flatten() {
        let note = message["text"].as_str().unwrap().lines().next().unwrap();
        let most = requests.iter().map(|request| request.count(note)).max().unwrap();
        assert_eq!(
            (most, message["state"] == "pending"),
            (usize::from(message["state"] == "delivered"), false),
            "{message}"
        );
        delivered += most;
    }
    assert!(delivered > sent / 2, "only {delivered} of {sent} arrived");
    println!("{kills} kills over {} runs; {delivered} of {sent} messages delivered", runs.len());
}
