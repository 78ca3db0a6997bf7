//! Caps that many agents share, and costs that are unknown under one.

use std::collections::HashSet;
use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;
use crate::talk::{add_live_agent, attach};
use crate::usage::{PRICE, at_noon, cap};

const AGENTS: usize = 30;

/// Once all have started, it makes a reply of a cent each second. Each has text, and so could be its last.
const SPEND: &str = r#"#!/bin/sh
touch "$WORLD/started/$$"
while [ ! -e "$WORLD/go" ]; do sleep 0.3; done
while mark reply; do
    echo '{"type":"message_end","message":{"role":"assistant","content":"Next","stopReason":"toolUse","usage":{"input":1}}}' >&3
    sleep 1
done
"#;

/// A reply of pi's from a model that it has no price for.
const FREE_REPLY: &str = r#"#!/bin/sh
mark reply
echo '{"type":"message_end","message":{"role":"assistant","provider":"local","model":"m","content":"","stopReason":"toolUse","usage":{"input":100,"cost":{"total":0}}}}' >&3
exec gate more
"#;

/// Has the runtime `claude`, which makes `replies` replies of a cent and runs `between` after each.
fn late(replies: u32, between: &str) -> World {
    let mut world = at_noon(World::new());
    add_live_agent(&world, &format!("{PRICE}[runtimes.claude]\nlive = false\n"));
    world.program("claude", &fs::read_to_string(fixture("late-claude")).unwrap());
    world.set("REPLIES", replies);
    world.set("BETWEEN", between);
    world
}

/// Has `submit` put 30 agents under a cap of 60 replies, and lets them all begin at once.
fn thirty_agents(submit: impl Fn(&World) -> String) {
    let world = at_noon(World::new());
    add_live_agent(&world, PRICE);
    world.program("spend", SPEND);
    world.write("tasks", (0..AGENTS).map(|number| format!("DO spend {number}\n")).collect::<String>());
    fs::create_dir(world.path("started")).unwrap();
    let ids = submit(&world).replace('\n', " ");
    until("all have started", || fs::read_dir(world.path("started")).unwrap().count() == AGENTS);
    fs::write(world.path("go"), "").unwrap();
    world.cohort(&format!("wait {ids} --timeout 100s")).code(3);
    world.until_quiet();
    assert_passed_by_two_replies_each_at_most(&world, 60);
}

fn assert_passed_by_two_replies_each_at_most(world: &World, cap: usize) {
    let replies = world.marks().len();
    println!("{replies} replies under a cap of {cap}");
    // The build for macOS reads the whole process table before it stops an agent, which takes long with thirty at once.
    let each = if IS_PORTABLE { 3 } else { 2 };
    assert!((cap..=cap + each * AGENTS).contains(&replies), "{replies} replies under a cap of {cap}");
}

#[test]
fn thirty_agents_share_the_cap_of_a_run() {
    thirty_agents(|world| world.chain("[{agent: live, task: DO spend, count: 30, concurrency: 30}]", "--max-cost 0.6"));
}

#[test]
fn thirty_agents_share_the_cap_of_a_tree_of_runs() {
    let steps = "[{run: 'cohort wait $(cohort run --each tasks live) || true'}, {run: mark after}]";
    thirty_agents(|world| world.chain(steps, "--max-tokens 60"));
}

#[test]
fn thirty_agents_share_the_cap_of_a_day() {
    thirty_agents(|world| {
        cap(world, 0.6);
        world.run("--each tasks live")
    });
}

#[test]
fn thirty_agents_that_report_late_share_the_cap_of_a_day() {
    let world = late(100, "sleep 1");
    cap(&world, 1.5);
    world.write("tasks", (0..AGENTS).map(|number| format!("task {number}\n")).collect::<String>());
    let ids = world.run("--each tasks claude").replace('\n', " ");
    world.cohort(&format!("wait {ids} --timeout 100s")).code(3);
    assert_passed_by_two_replies_each_at_most(&world, 150);
}

#[test]
fn an_agent_that_is_stopped_to_report_goes_on_while_the_cap_has_room() {
    // No attempt gets past its conversation's second reply unless it is stopped there.
    let world = late(6, "[ $made != 2 ] || gate never");
    let id = world.chain("[{agent: claude, task: a, count: 3}]", "--max-cost 0.19");
    let result = world.wait(&id, 0);
    assert_eq!((&result["totalCost"], world.marks().len()), (&json!(0.18), 18));
    assert!(each(&result, "attempts").as_array().unwrap().iter().all(|attempts| attempts.as_u64() > Some(1)));
    assert_eq!(world.marks().into_iter().collect::<HashSet<_>>().len(), 3, "a conversation was begun again");
    world.until_quiet();
    assert!(!world.run_file(&id, "shares.json").exists());
}

/// Starts an agent that has $1.50 of the day's $2 reserved for three replies, and returns its run and status.
fn reserving(world: &World) -> (String, Value) {
    cap(world, 2.0);
    let id = world.run("claude task");
    let shares = || fs::read_to_string(world.run_file(&id, "shares.json")).unwrap_or_default();
    until("it has reserved for three replies", || shares().contains(r#""reserved":{"cost":1.5"#));
    let status = world.until_running(&id, 0);
    (id, status)
}

const TWO_DOLLARS: &str = "[{agent: live, task: a}, {agent: live, task: b}]";

#[test]
fn a_reservation_is_called_in_for_another_run_and_given_back_by_a_cancel() {
    let world = late(9, "[ $made -lt 3 ] || gate never");
    let (holder, _) = reserving(&world);
    world.wait(&world.run("live a"), 0);
    let status = world.until_status(&holder, |status| status["steps"][0]["history"][1].is_object());
    assert_eq!((&status["state"], &status["steps"][0]["history"][0]["cost"]), (&json!("running"), &json!(0.03)));
    world.until_status(&holder, |status| status["steps"][0]["turns"] == 4);
    world.sh(&format!("cohort cancel {holder} && cohort rm {holder}")).ok();
    world.wait(&world.run("live b"), 0);
    assert_has(world.wait(&world.run("live c"), 3)["error"].as_str().unwrap(), &["spent $2.04 today"]);
}

#[test]
fn a_reservation_holds_nobody_up_once_its_supervisor_is_gone() {
    let world = late(9, "[ $made -lt 3 ] || gate never");
    let (holder, _) = reserving(&world);
    world.kill_everything();
    // Any command would repair the run, so its lock is kept free by hiding it from repair.
    fs::remove_file(world.path("state/active").join(&holder)).unwrap();
    world.until_state(&world.chain(TWO_DOLLARS, ""), "complete");
    assert!(world.run_file(&holder, "shares.json").exists());
}

#[test]
fn what_a_killed_attempt_never_reported_counts_by_its_estimate() {
    for is_restart in [false, true] {
        let world = late(9, "[ $made -lt 3 ] || gate never");
        let (killed, status) = reserving(&world);
        match is_restart {
            true => world.restart(),
            false => send(pid(&status["steps"][0]["pid"]), Signal::SIGKILL),
        }
        assert_eq!(world.wait(&killed, 1)["totalCost"], Value::Null);
        world.until_quiet();
        world.cohort(&format!("rm --force {killed}")).ok();
        let paused = world.wait(&world.chain(TWO_DOLLARS, ""), 3);
        assert_has(paused["error"].as_str().unwrap(), &["spent $2.50 today", "$1.50 of that is an estimate"]);
    }
}

#[test]
fn a_child_that_is_removed_still_counts() {
    let world = late(0, "");
    let step = "{run: 'id=$(cohort run live a); cohort wait $id; until cohort rm --force $id; do sleep 0.05; done'}";
    let id = world.chain(&format!("[{step}, {{agent: live, task: b}}, {{run: mark after}}]"), "--max-cost 1.5");
    assert_has(world.wait(&id, 3)["error"].as_str().unwrap(), &["$2 spent"]);
}

#[test]
fn a_persons_turn_counts_when_they_leave() {
    let mut world = late(0, "");
    let reply = r#"{"type":"message","message":{"role":"assistant","usage":{"input":200}}}"#;
    world.set("AT_TERMINAL", format!("for file in ${{session%/*}}/*; do echo '{reply}' >> $file; done"));
    let id = world.chain("[{agent: live, task: a}, {approve: go}, {agent: live, task: DO mark b}]", "--max-cost 2");
    world.wait(&id, 3);
    attach(&world, &format!("{id} --step 1")).ok();
    world.until_status(&id, |status| status["state"] == "paused" && status["totalCost"] == 3.0);
    world.cohort(&format!("approve {id}"));
    world.until_status(&id, |status| status["reason"] == "budget");
    assert_eq!((&world.cohort("usage --json").json()[0]["cost"], world.marks().len()), (&json!(3.0), 0));
}

/// Has the runtimes `plain`, which prints text, and `tokens`, which reports no cost and has a price only for `m`.
fn with_unknown_costs(more_settings: &str) -> World {
    let world = at_noon(World::new());
    let tokens = "command = ['cat']\nformat = 'codex'\nflags = true\nprices.m = { input = 1, output = 1 }";
    add_live_agent(&world, &format!("{PRICE}[runtimes.tokens]\n{tokens}\n[runtimes.plain]\ncommand = ['cat']\n"));
    world.sh(&format!("echo '{more_settings}' >> $COHORT_CONFIG")).ok();
    world
}

#[test]
fn an_unknown_cost_is_refused_under_any_cap() {
    let world = with_unknown_costs("");
    let refused_under = |name: &str, flags: &str| {
        world.cohort(&format!("run plain a {flags}")).refused(&[name, "price = { input = 0, output = 0 }"]);
        world.cohort(&format!("run peer a {flags}")).refused(&[name, "[runtimes.peer]"]);
        let steps = "[{agent: tokens, task: a, model: m, fallbackModels: [n]}]";
        world.try_chain(steps, flags).refused(&[name, r#"prices."n" = {"#, "0 for a free local model"]);
        world.run(&format!("--dry-run tokens a --model m {flags}"));
    };
    refused_under("the cap cannot be kept", "--max-cost 1");
    world.project("maxCost = 1");
    refused_under("config.toml:1: `maxCost` cannot be kept", "");
    world.project("");
    let parent = world.chain("[{run: 'cohort run plain a 2>&1 || true'}]", "--max-cost 1");
    assert_has(world.wait(&parent, 0)["output"].as_str().unwrap(), &[&format!("run {parent} above it cannot be kept")]);
    cap(&world, 1.0);
    refused_under("`dailyMaxCost` cannot be kept", "");

    let free = with_unknown_costs("price = { input = 0, output = 0 }");
    assert_eq!(free.wait(&free.run("plain a --max-cost 1"), 0)["totalCost"], 0.0);
}

#[test]
fn a_continuation_and_a_fork_are_refused_like_a_new_run() {
    let world = crate::agents::replaying();
    let id = world.run("codex task");
    world.wait(&id, 0);
    world.cohort(&format!("continue {id} more --max-cost 1")).refused(&["cannot be kept", "[runtimes.codex]"]);
    world.settings("dailyMaxCost = 1");
    for command in [format!("continue {id} more"), format!("fork --from {id} more"), format!("rerun {id}")] {
        world.cohort(&command).refused(&["`dailyMaxCost` cannot be kept", "[runtimes.codex]"]);
    }
}

#[test]
fn a_resume_that_would_make_a_cost_unknown_is_refused() {
    let world = with_unknown_costs("");
    let paused = |step: &str, flags: &str| {
        let id = world.chain(&format!("[{{run: 'false'}}, {step}]"), flags);
        world.wait(&id, 1);
        id
    };
    let capped = paused("{agent: tokens, task: a, model: m}", "--max-cost 1");
    world.cohort(&format!("resume {capped} --model n")).refused(&["cannot be kept", "no cost for n"]);
    world.cohort(&format!("resume {capped} --runtime plain")).refused(&["cannot be kept", "plain"]);
    for step in ["{agent: plain, task: a}", "{repeat: [{agent: plain, task: a}], until: 'true', max: 2}"] {
        world.cohort(&format!("resume {} --max-cost 1", paused(step, ""))).refused(&["cannot be kept", "plain"]);
    }
}

#[test]
fn a_daily_cap_that_is_set_after_the_submit_holds_an_unknown_cost_back() {
    let world = with_unknown_costs("");
    let id = world.chain("[{run: gate a}, {agent: plain, task: a}]", "");
    cap(&world, 1.0);
    world.open("a");
    let paused = world.wait(&id, 3);
    assert_eq!((&world.status(&id)["cap"], each(&paused, "attempts")), (&json!("unknown_cost"), json!([1, 0])));
    world.cohort(&format!("resume {id}")).refused(&["`dailyMaxCost` cannot be kept"]);
    world.sh("echo 'price = { input = 0, output = 0 }' >> $COHORT_CONFIG").ok();
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
}

#[test]
fn a_model_that_turns_out_to_have_no_price_pauses_its_run_until_it_has_one() {
    let world = at_noon(World::new());
    add_live_agent(&world, "");
    world.program("spend", FREE_REPLY);
    cap(&world, 10.0);
    let id = world.run("live 'DO spend'");
    let paused = world.wait(&id, 3);
    assert_eq!((&paused["totalCost"], &world.status(&id)["cap"]), (&Value::Null, &json!("unknown_cost")));
    assert_has(paused["error"].as_str().unwrap(), &[r#"prices."local/m" = {"#, "[runtimes.live]"]);

    // Neither it nor a run that asks for that model pays to find that out again.
    world.cohort(&format!("resume {id}")).ok();
    assert_eq!(each(&world.wait(&id, 3), "attempts"), json!([1]));
    world.wait(&world.run("live 'DO spend' --model local/m"), 3);
    assert_eq!(world.marks().len(), 1);

    add_live_agent(&world, PRICE);
    world.open("more");
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
}

#[test]
fn a_model_that_was_asked_for_and_has_no_price_holds_back_no_default_model() {
    let world = at_noon(World::new());
    add_live_agent(&world, "prices.priced = { input = 1, output = 1 }");
    world.program("spend", FREE_REPLY);
    cap(&world, 10.0);
    world.wait(&world.run("live 'DO spend' --model local/m"), 3);
    let id = world.run("live 'DO mark default'");
    world.cohort(&format!("wait {id}"));
    assert_eq!(world.marks(), ["reply", "default"]);
}

#[test]
fn a_runtime_that_runs_as_written_is_never_stopped_to_report_and_needs_a_price() {
    let world = late(6, "sleep 0.1");
    let settings = "[runtimes.wrap]\ncommand = ['claude']\nformat = 'claude'\nflags = false\n";
    world.settings(settings);
    world.cohort("run wrap a --max-cost 2").refused(&["only when it ends", "price = {", "[runtimes.wrap]"]);
    assert_eq!(world.wait(&world.run("wrap a --max-tokens 1000"), 0)["totalCost"], 0.06);
    world.settings(&format!("{settings}price = {{ input = 100, output = 0 }}"));
    let result = world.wait(&world.run("wrap a --max-cost 2"), 0);
    assert_eq!((&result["totalCost"], each(&result, "attempts")), (&json!(0.06), json!([1])));
    let paused = world.wait(&world.run("wrap a --max-cost 0.015"), 3);
    assert!(!paused["error"].as_str().unwrap().contains("estimate"), "{paused}");

    world.settings(&format!("[runtimes.wrap]\ncommand = ['cat']\nformat = 'codex'\n{PRICE}"));
    world.cohort("run wrap a --max-cost 2").refused(&["its tokens only when it ends", "flags = true"]);
}

/// A world in which one run works at a time, and each turn of an agent costs a dollar.
fn a_dollar_a_turn() -> World {
    let world = World::new();
    add_live_agent(&world, PRICE);
    world.repository(&[("a", "1\n")]);
    world.cohort("pool runs 1").ok();
    world
}

/// The marks, once nothing runs.
fn turns(world: &World) -> String {
    world.until_quiet();
    world.marks().join(" ")
}

#[test]
fn a_total_cap_covers_a_batch_with_its_later_runs_and_outlasts_their_removal() {
    let world = a_dollar_a_turn();
    world.write("tasks", "DO mark a\nDO mark b\nDO mark c\nDO mark d\n");
    let ids = world.cohort("run --each tasks --worktree --total-cost 2 live").ok();
    let [a, b, c, d] = ids.lines().collect::<Vec<_>>()[..] else { panic!("{ids}") };
    assert_eq!(turns(&world), "a b");
    let paused = world.status(c);
    assert_eq!(json!([paused["state"], paused["reason"], paused["cap"]]), json!(["paused", "budget", "total"]));
    assert_has(
        world.cohort(&format!("status {c}")).ok(),
        &["$2.00 spent", &format!("resume --batch {c} --total-cost USD")],
    );
    assert_eq!(world.sh("git worktree list | wc -l").ok(), "1");

    world.sh(&format!("cohort rm --force {a} && cohort resume {c} && cohort cancel {d}")).ok();
    assert_eq!(turns(&world), "a b");
    world.cohort(&format!("resume --batch {c} --total-cost 4")).ok();
    assert_eq!(turns(&world), "a b c");
    world.cohort(&format!("continue {b} 'DO mark more' --wait")).ok();
    let rerun = world.cohort(&format!("rerun {c} --from 1")).ok();
    assert_eq!(world.until_state(&rerun, "paused")["cap"], "total");
    assert_eq!(turns(&world), "a b c more");
    world.cohort(&format!("resume {rerun} --total-cost 9")).refused(&["--total-cost"]);
    let uncapped = world.run("live 'DO mark free'");
    world.wait(&uncapped, 0);
    world.cohort(&format!("resume --batch {uncapped} --total-cost 9")).code(2);
}

#[test]
fn a_total_cap_covers_the_runs_below_a_task() {
    let world = a_dollar_a_turn();
    let steps = "[{run: 'cohort run live \"DO mark a\"; cohort run live \"DO mark b\"'}]";
    let id = world.chain(steps, "--total-cost 1");
    assert_eq!(turns(&world), "a");
    world.cohort(&format!("resume --batch {id} --total-cost 2")).ok();
    assert_eq!(turns(&world), "a b");
}

#[test]
fn a_total_cap_lets_finished_work_land_and_holds_its_repair_back() {
    let world = a_dollar_a_turn();
    world.cohort("pool runs 4").ok();
    world.write("tasks", "DO gate a; touch one\nDO gate b; touch two\n");
    let check = "--verify '! ls one two || { echo DO rm one; false; }' --retries 1";
    let notify = "--notify 'test $COHORT_STATE = complete || mark $COHORT_SUMMARY'";
    let ids = world.cohort(&format!("run --each tasks --land {check} {notify} --total-cost 2 live")).ok();
    for gate in ["a", "b"] {
        world.until_reached(gate);
    }
    world.open("a");
    until("the first has landed", || world.sh("git cat-file -e main:one").code == 0);
    world.open("b");
    assert_has(turns(&world), &["did not land", "its repair is paused", "the total cap of its batch"]);
    world.cohort(&format!("resume --batch {} --total-cost 3", ids.lines().last().unwrap())).ok();
    world.until_quiet();
    assert_eq!(world.cohort("usage --json").json()[0]["cost"], 3.0);
}

#[test]
fn a_total_cap_refuses_an_agent_whose_cost_is_unknown() {
    let world = World::new();
    world.program("plain", "#!/bin/sh\n");
    world.settings("[runtimes.plain]\ncommand = ['plain']\n");
    world.cohort("run --total-cost 1 plain task").refused(&["the total cap of its batch cannot be kept"]);
}

#[test]
fn each_firing_renews_a_schedules_total_cap_for_its_old_and_new_tasks_together() {
    let world = a_dollar_a_turn();
    let add = |name: &str| world.sh(&format!("printf -- '- [ ] {name}\\n  - DO mark {name}\\n' >> TODO.md")).ok();
    for name in ["a", "b", "c"] {
        add(name);
    }
    world.cohort("schedule add n --cron @yearly --env WORLD -- --each TODO.md --total-cost 1 live").ok();
    for expected in ["a", "a b", "a b c", "a b c d"] {
        if expected == "a b" {
            add("d");
        }
        world.cohort("schedule run n").ok();
        assert_eq!(turns(&world), expected);
    }
}
