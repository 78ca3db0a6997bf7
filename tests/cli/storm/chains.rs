//! Random kills over many chains.

use std::collections::HashMap;
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use serde_json::Value;

use super::{is_near_giving_up, is_still};
use crate::sandbox::OPEN;
use crate::support::*;
use crate::talk::add_live_agent;

const CHAINS_AT_ONCE: usize = 6;

/// Records its start and its end, and passes its input on with a dot added.
const WORK: &str = r#"#!/bin/sh
name=$COHORT_RUN_ID/$COHORT_STEP
exec 9> $WORLD/lock-$COHORT_RUN_ID-$COHORT_STEP; flock -n 9 || mark overlap $name
mark start $name; ${MAKES:+touch $MAKES}; setsid sleep 1000 > /dev/null 2>&1 & sleep 0.05; cat; printf .; mark end $name $COHORT_ATTEMPT
"#;

const CHAINS: [(&str, &str); 9] = [
    (
        "{worktreeSetup: cat tests/one, chain: [{steps: [{agent: live, task: DO echo >> tests/one, verify: sleep 0.05, review: critic}, {run: work, task: ''}], worktree: true}]}",
        ".",
    ),
    ("[{run: work}, {run: 'until cohort ask More?; do :; done; cat'}]", ".\n."),
    (
        "[{agent: peer, task: DO sleep 0.1}, {agent: live, task: DO sleep 0.1, as: w}, {approve: go, onReject: w}, {ask: How many?}, {run: work}, {run: 'until cohort ask More?; do :; done; cat'}]",
        ".\n..",
    ),
    (
        "{chain: [{run: work, as: a}, {steps: [{run: work}, {run: work, if: 'false'}], finally: [{run: 'true'}], as: b, needs: []}, {run: tr -cd ., needs: [a, b], if: {run: 'true'}}], finally: [{run: 'true'}]}",
        "..",
    ),
    (
        "[{steps: [{parallel: [{run: work, verify: touch report, env: {MAKES: a}}, {steps: [{run: work, verify: touch report, env: {MAKES: b}}]}], merge: true}, {run: 'grep ^diff | wc -l', task: '{diff}'}], worktree: true}]",
        "2\n",
    ),
    ("[{run: work}, {run: work, pool: p}, {run: work, verify: 'true'}, {run: work}]", "...."),
    (
        "[{run: 'echo [1,2,3]', as: list}, {expand: {from: {output: list}}, parallel: {run: work, task: ''}, concurrency: 2}, {run: tr -cd .}]",
        "...",
    ),
    ("[{repeat: [{run: work}], until: 'test $(wc -c) = 2', max: 3}, {run: work, worktree: true}]", "..."),
    (
        "{worktreeSetup: mkdir dist && touch dist/local, chain: [{parallel: [{run: work, verify: touch report, env: {MAKES: a}}, {run: work}], worktree: true}, {run: tr -cd .}]}",
        "..",
    ),
];

/// Until its `exec`, a keeper's child looks like the keeper, so now and then a kill hits a step itself.
fn was_killed(outcome: &Value) -> bool {
    let says = |key: &str, text| outcome[key].as_str().is_some_and(|said| said.contains(text));
    outcome["reason"] == "lost" || says("error", "killed by SIGKILL") || says("output", "`) was killed by signal 9")
}

/// Gives a run what it waits for. With `more_work`, its agent is sent back or steered.
fn reply(world: &World, id: &str, more_work: bool) {
    let status = world.status(id);
    let command = match (status["reason"].as_str(), more_work) {
        _ if status["question"].is_string() => "answer ID .",
        // A kill has hit its baseline's own process.
        (Some("baseline"), _) => "resume ID",
        (Some("approval"), true) => "reject ID again",
        (Some("approval"), false) => "approve ID",
        // The answer to this may become the run's output.
        (_, true) if status["steps"][0]["live"] == true => "steer ID 'DO echo .'",
        _ => return,
    };
    // The status may be behind, so this can be refused.
    assert!([0, 2].contains(&world.cohort(&command.replace("ID", id)).code));
}

/// Returns once the run has ended.
fn see_through(world: &World, going: &[String], id: &str, unaided: bool) -> Value {
    until("it ends", || {
        // One that waits for an answer holds its slot.
        going.iter().map(String::as_str).chain([id]).for_each(|other| reply(world, other, false));
        let status = if unaided { world.status(id) } else { world.cohort(&format!("status {id} --json")).json() };
        status["endedAt"].is_number()
    });
    world.cohort(&format!("wait {id} --json --timeout 100s")).json()
}

fn storm(supervisors_only: bool) {
    let (wanted, mut random) = (setting("STORM_KILLS", 100), fastrand::Rng::with_seed(setting("STORM_SEED", 1)));
    let world = World::new();
    world.program("work", WORK);
    add_live_agent(&world, "[runtimes.critic]\ncommand = ['sh', '-c', 'sleep 0.05; echo LGTM']");
    world.repository(&[("file", ""), ("tests/one", "")]);
    world.project("setup = 'true'");
    world.write("../list", "one\ntwo\n");
    world.sh("git worktree add -q ../trunk").ok();
    crate::hooks::hook(
        &world,
        "pre-commit",
        "for file in $(git diff --cached --name-only); do echo tidy > $file; done",
    );
    crate::hooks::hook(&world, "post-merge", "true");
    world.sh(if supervisors_only { "cohort pool p 2" } else { "cohort pool p 2 && cohort pool runs 4" }).ok();

    world.cohort("schedule add n --cron '0 0 0 1 1 * 2999' --env WORLD -- --retries 9 -- work").ok();
    let mut firings = 0;
    let mut undecided = Vec::<String>::new();
    let (mut all, mut going, mut kills, mut landings) = (Vec::new(), Vec::<String>::new(), 0, 0);
    while kills < wanted {
        for id in undecided.extract_if(.., |id| world.status(id)["state"] == "complete") {
            // The other attempt may have been lost.
            assert!([0, 2].contains(&world.cohort(&format!("resume {id} --choose 1.2")).code));
            going.push(id);
        }
        going.retain(|id| matches!(world.status(id)["state"].as_str(), Some("queued" | "running" | "paused")));
        going.iter().for_each(|id| reply(&world, id, random.bool()));
        if going.len() < CHAINS_AT_ONCE && random.usize(..6) == 0 {
            let batch = [0, 1].map(|index| {
                world.chain(
                    &format!("[{{run: 'touch landed-{0} tests/{0}'}}]", landings + index),
                    "--worktree --retries 9",
                )
            });
            let landing = world.cohort(&format!("land {} --onto trunk --verify 'sleep 0.05'", batch.join(" "))).ok();
            going.extend(batch.iter().chain([&landing]).cloned());
            all.extend(batch.map(|work| (work, Some(""))).into_iter().chain([(landing, None)]));
            landings += 2;
        } else if going.len() < CHAINS_AT_ONCE && !supervisors_only && random.usize(..8) == 0 {
            let list = world.chain("[{run: work, verify: 'true'}]", "--each ../list --worktree");
            going.extend(list.lines().map(str::to_owned));
            all.extend(list.lines().map(str::to_owned).zip([Some("one."), Some("two.")]));
        } else if going.len() < CHAINS_AT_ONCE && !supervisors_only && random.usize(..8) == 0 {
            let before = world.cohort("schedule list --json").json()[0]["last"]["runId"].take();
            make_due(&world, "n");
            let mut doomed =
                world.command(BINARY).arg("reconcile").stdout(std::process::Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
            doomed.kill().and_then(|()| doomed.wait()).unwrap();
            kills += 1;
            let schedule = until_some("it has fired or skipped", || {
                world.cohort("reconcile").ok();
                Some(world.cohort("schedule list --json").json()[0].take()).filter(|schedule| schedule["next"] != 1)
            });
            if let Some(id) = schedule["last"]["runId"].as_str().filter(|&id| before != id) {
                going.push(id.to_owned());
                all.push((id.to_owned(), Some(".")));
                firings += 1;
            }
        } else if going.len() < CHAINS_AT_ONCE && random.usize(..8) == 0 {
            let steps = "[{agent: live, task: DO echo >> file; echo ., verify: sleep 0.05, review: critic}]";
            let id = world.chain(steps, "--best-of 2");
            going.push(id.clone());
            undecided.push(id.clone());
            all.push((id, Some(".")));
        } else if going.len() < CHAINS_AT_ONCE {
            let (steps, output) = CHAINS[random.usize(..CHAINS.len())];
            let retries = if random.bool() { "--retries 2" } else { "" };
            // The stand-ins for agents are in the source tree, which a sandbox may not show.
            let sandbox = if random.usize(..3) == 0 && has_sandbox() && !steps.contains("agent") { OPEN } else { "" };
            let id = world.chain(steps, &format!("{retries} {sandbox}"));
            going.push(id.clone());
            all.push((id, Some(output)));
        }
        // Until its first keeper exists, a supervisor has nobody to notice its death.
        let guarded = |arguments: &str| {
            going.iter().any(|id| arguments.trim_end().ends_with(id) && world.status(id)["pid"].is_number())
        };
        let mut victims = world.processes();
        victims.retain(|(_, arguments)| {
            if supervisors_only {
                arguments.starts_with("cohort __supervise") && guarded(arguments)
            } else {
                arguments.starts_with("cohort __")
            }
        });
        victims.retain(|(pid, arguments)| is_still(*pid, arguments));
        random.shuffle(&mut victims);
        for (pid, _) in victims.into_iter().take(random.usize(1..=6)) {
            if going.iter().any(|id| is_near_giving_up(&world, id)) {
                break;
            }
            send(pid, SIGKILL);
            kills += 1;
        }
        if !supervisors_only && random.usize(..8) == 0 {
            world.cohort("reconcile").ok();
        }
        std::thread::sleep(Duration::from_millis(random.u64(..30)));
    }

    let mut lost = 0;
    for (id, output) in &all {
        let mut result = see_through(&world, &going, id, supervisors_only);
        if was_killed(&result) && !supervisors_only {
            lost += 1;
            world.cohort(&format!("resume {id}")).ok();
            result = see_through(&world, &going, id, false);
        }
        assert!(result["state"] == "complete" && output.is_none_or(|output| result["output"] == output), "{result}");
    }
    world.until_quiet();
    let landed = world
        .sh("cd ../trunk; git status -s; git rev-list --count main..; grep -rl --include=landed-* tidy . | wc -l")
        .ok();
    assert_eq!(landed, format!("{landings}\n{landings}"));
    check_the_steps_own_records(&world, &all, supervisors_only);
    let stored = world.cohort("list --all --json").json();
    let stored = stored.as_array().unwrap();
    assert_eq!(stored.iter().filter(|status| status["schedule"] == "n").count(), firings);
    let used: u64 = stored.iter().filter_map(|status| status["totalTokens"]["total"].as_u64()).sum();
    world.cohort("gc --older-than 0").ok();
    assert_eq!(world.cohort("usage --json").json()[0]["tokens"]["total"].as_u64().unwrap_or(0), used);
    println!("{kills} kills over {} runs, of which {lost} needed a resume", all.len());
}

fn check_the_steps_own_records(world: &World, runs: &[(String, Option<&str>)], none_lost: bool) {
    let mut marks: HashMap<String, usize> = HashMap::new();
    world.marks().into_iter().for_each(|mark| *marks.entry(mark).or_default() += 1);
    assert_eq!(marks.keys().find(|mark| mark.starts_with("overlap")), None);
    for (id, _) in runs {
        for step in world.status(id)["steps"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["run"] == "work" && step["skippedBy"].is_null())
        {
            let name = format!("{id}/{}", step["id"].as_str().unwrap());
            let earlier: &[Value] = step["history"].as_array().map_or(&[], |history| &history[..history.len() - 1]);
            assert!(
                earlier.iter().all(|attempt| was_killed(attempt) && !none_lost),
                "a finished step ran again: {step}"
            );
            assert!(marks[&format!("start {name}")] <= earlier.len() + 1, "it ran more often than is recorded: {step}");
            assert_eq!(marks.get(&format!("end {name} {}", step["attempts"])), Some(&1), "a false success: {step}");
        }
    }
}

#[test]
fn with_only_supervisors_killed_every_run_completes_unaided() {
    storm(true);
}

#[test]
fn with_anything_killed_nothing_is_stuck_repeated_or_false() {
    storm(false);
}
