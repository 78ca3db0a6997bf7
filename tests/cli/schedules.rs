//! Schedules: each firing happens once, and one that does not happen is shown.

use std::fs;

use nix::sys::signal::SIGTERM;
use serde_json::{Value, json};

use crate::support::*;

/// Adds one that the clock will not make due during a test.
fn add(world: &World, name: &str, arguments: &str) -> Output {
    world.cohort(&format!("schedule add {name} --cron '0 0 0 1 1 * 2999' {arguments}"))
}

fn only(world: &World) -> Value {
    world.cohort("schedule list --json").json()[0].take()
}

/// Returns the id of the latest firing's run.
fn fire(world: &World, name: &str) -> String {
    make_due(world, name);
    world.cohort("reconcile").ok();
    only(world)["last"]["runId"].as_str().unwrap().into()
}

#[test]
fn missed_times_become_one_firing_under_many_reconcilers() {
    let world = World::new();
    assert_has(add(&world, "n", "--env WORLD -- -- mark fired").code(0).stderr, &["nothing runs `cohort reconcile`"]);
    assert_eq!(world.cohort("reconcile").ok(), "");
    make_due(&world, "n");
    assert_has(world.cohort("reconcile --dry-run").ok(), &["schedule n: would fire"]);
    let said = world
        .sh("cd /; for _ in 1 2 3 4 5 6 7 8; do env -i COHORT_HOME=$COHORT_HOME $(which cohort) reconcile & done; wait")
        .ok();
    assert_eq!(said.matches("fired").count(), 1, "{said}");
    let id = only(&world)["last"]["runId"].as_str().unwrap().to_owned();
    world.wait(&id, 0);
    assert_eq!((world.marks(), &world.status(&id)["schedule"]), (vec!["fired".into()], &json!("n")));
    assert_has(
        world.cohort("schedule list").ok(),
        &["2999-01-01 00:00", &id, "complete, fired", "cohort run -- mark fired"],
    );
}

#[test]
fn a_watcher_fires_by_the_clock_and_skips_while_the_last_run_goes_on() {
    let world = World::new();
    let mut watcher = world
        .command(BINARY)
        .args(["reconcile", "--watch", "--interval", "50ms"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    until("it watches", || runner::lock::Claim::exists(&world.path("state/watched")));
    let added =
        world.cohort("schedule add n --cron '* * * * * *' --env WORLD -- -- sh -c 'mark fired; gate a'").code(0);
    assert_eq!(added.stderr, "");
    until("two are skipped", || only(&world)["skipped"]["count"].as_u64() >= Some(2));
    assert_has(world.cohort("schedule list").ok(), &["running", "skipped", "had not ended"]);
    world.cohort("schedule run n").refused(&["has not ended"]);
    assert_eq!(world.marks().len(), 1);
    world.open("a");
    until("it fires again", || world.marks().len() > 1);
    assert_eq!(world.cohort("schedule pause N --json").json()["next"], json!(null));
    send(watcher.id() as i32, SIGTERM);
    watcher.wait().unwrap();

    make_due(&world, "n");
    assert!(!world.cohort("reconcile").ok().contains("schedule"));
    assert!(world.cohort("schedule resume n --json").json()["next"].as_u64() > Some(1));
    world.cohort("schedule rm n").ok();
    assert_eq!(world.cohort("schedule list --json").json(), json!([]));
}

#[test]
fn each_firing_reads_the_chain_and_has_only_the_stored_variables() {
    let mut world = World::new();
    [("API_KEY", "sk-123456"), ("OTHER", "x"), ("LC_ALL", "C"), ("TZ", "JST-9")]
        .iter()
        .for_each(|(name, value)| world.set(name, value));
    world.write("a.chain.yaml", "[{run: echo first}]");
    let added = add(&world, "n", "--json --env API_KEY -- a.chain.yaml").code(0);
    assert_eq!(added.json()["env"], json!(["API_KEY", "HOME", "LC_ALL", "PATH"]));
    assert_eq!(
        (&added.json()["nextLocal"], &added.json()["next"]),
        (&json!("2999-01-01 00:00 JST"), &json!(32472111600000u64))
    );
    assert!(!added.stdout.contains("sk-123456"));
    assert_eq!(world.sh("stat -c %a $COHORT_HOME/schedules/n.json").ok(), "600");

    world.write("a.chain.yaml", "[{run: 'echo $API_KEY$OTHER $LC_ALL ${PWD##*/}'}]");
    world.env.remove("API_KEY");
    make_due(&world, "n");
    world.sh("cd /; cohort reconcile").ok();
    world.wait("last", 0);
    assert_eq!(world.cohort("result last").ok(), "sk-123456 C project");
}

#[test]
fn a_list_is_read_at_each_firing() {
    let world = World::new();
    world.write("list", "a\n");
    add(&world, "n", "-- --each list -- grep -q a").ok();
    world.write("list", "a\nb\n");
    let ids = world.cohort("schedule run n").ok();
    world.cohort(&format!("wait {}", ids.replace('\n', " "))).code(1);
    assert_eq!([&only(&world)["last"]["runs"], &only(&world)["last"]["state"]], [&json!(2), &json!("failed")]);
}

#[test]
fn a_firing_that_cannot_be_submitted_is_shown_and_told() {
    let world = World::new();
    world.settings("notify = 'mark told $COHORT_STATE'");
    let breakages = [
        ("rm a.chain.yaml", "a.chain.yaml"),
        ("rm -r ../sub", "does not exist"),
        ("echo ? > $COHORT_CONFIG", "config.toml:1"),
    ];
    world.write("sub/a.chain.yaml", "[{run: 'true'}]");
    world.sh("cd sub; cohort schedule add n --cron @yearly --env WORLD -- a.chain.yaml").ok();
    for (told, (breakage, cause)) in (1..).zip(breakages) {
        world.sh(&format!("mkdir -p sub; cd sub; {breakage}")).ok();
        let id = fire(&world, "n");
        assert_has(world.wait(&id, 1)["error"].as_str().unwrap(), &["could not submit", cause]);
        until("it is told", || world.marks() == vec!["told failed"; told]);
        let overview = world.cohort("status").ok();
        assert_has(&overview, &[&id, "schedule n", "cohort schedule run n"]);
        assert_eq!(overview.matches("could not submit").count(), 1);
        world.cohort(&format!("resume {id}")).refused(&["cohort schedule run n"]);
    }
    world.cohort("schedule run n").refused(&["could not submit"]);
}

#[test]
fn what_could_never_fire_is_refused() {
    let world = World::new();
    let refusals = [
        ("a/b --cron @daily -- -- true", "cannot name"),
        ("n --cron '* * *' -- -- true", "not a cron expression"),
        ("n --cron '0 0 L * *' -- -- true", "cron has no `L`"),
        ("n --cron '0 0 30 2 *' -- -- true", "never comes due"),
        ("n --cron @daily --env UNSET -- -- true", "UNSET is not set"),
        ("n --cron @daily --env A=secret -- -- true", "the name A alone"),
        ("n --cron @daily -- --wait -- true", "cannot wait"),
        ("n --cron @daily -- --key k -- true", "--key"),
        ("n --cron @daily -- --each - -- true", "stdin"),
        ("n --cron @daily -- --wiat -- true", "--wiat"),
        ("n --cron @daily -- true", "-- -- make test"),
        ("n --cron @daily -- nobody", "no chain, agent or runtime"),
    ];
    refusals.iter().for_each(|(arguments, words)| world.cohort(&format!("schedule add {arguments}")).refused(&[words]));
    world.sh("TZ=Europe/Berln cohort schedule add n --cron @daily -- -- true").refused(&["no known time zone"]);
    add(&world, "nightly", "-- -- echo hi").ok();
    assert_eq!(world.cohort("schedule run nightly --wait").ok(), "hi");
    add(&world, "Nightly", "-- -- true").refused(&["already"]);
    world.cohort("schedule pause nihgtly").refused(&["did you mean `nightly`"]);
}

#[test]
fn one_that_cannot_be_read_is_named_and_stops_no_other() {
    let world = World::new();
    add(&world, "a", "-- -- true").ok();
    fs::write(world.path("state/schedules/damaged.json"), "{").unwrap();
    fs::write(world.path("state/schedules/later.json"), r#"{"schemaVersion": 9}"#).unwrap();
    make_due(&world, "a");
    assert_has(world.cohort("reconcile").code(1).stdout, &["schedule a, run", "is damaged", "a newer cohort"]);
    assert_has(world.cohort("schedule list").ok(), &["is damaged", "a newer cohort"]);
    world.sh("cohort schedule rm damaged && cohort schedule rm later && cohort reconcile").ok();
}

#[test]
fn a_run_that_the_daily_cap_has_paused_goes_on_at_a_later_days_firing() {
    let world = World::new();
    crate::talk::add_live_agent(&world, crate::usage::PRICE);
    world.sh("sed -i '1i dailyMaxCost = 0' $COHORT_CONFIG").ok();
    add(&world, "n", "-- live task").ok();
    let id = fire(&world, "n");
    assert_eq!(world.wait(&id, 3)["reason"], "budget");
    world.until_quiet();
    world.sh(&format!(r#"sed -i 1d $COHORT_CONFIG; sed -i 's/"lastUpdate":[0-9]*/"lastUpdate":1/' $COHORT_HOME/runs/{id}/status.json"#)).ok();
    assert_eq!(fire(&world, "n"), id);
    world.wait(&id, 0);
}

#[test]
fn a_firing_has_the_profiles_the_endpoints_and_the_proxy_of_add() {
    let mut world = World::new();
    let kept = "CLAUDE_CONFIG_DIR CODEX_HOME PI_CODING_AGENT_DIR OPENCODE_CONFIG GEMINI_CLI_HOME XDG_DATA_HOME \
                ANTHROPIC_BASE_URL CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_MAX_OUTPUT_TOKENS AWS_PROFILE \
                GOOGLE_APPLICATION_CREDENTIALS NO_PROXY no_proxy NODE_EXTRA_CA_CERTS SSL_CERT_FILE";
    let dropped = "ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_SESSION_ID CODEX_CI";
    kept.split_whitespace().chain(dropped.split(' ')).for_each(|name| world.set(name, "value"));
    world.set("https_proxy", "http://me:hunter22@localhost:1");
    let added = add(&world, "n", "-- -- env").code(0);
    let shown = [added.stdout, added.stderr, world.sh("cohort schedule list; cohort schedule list --json").ok()];
    assert!(!shown.concat().contains("hunter22"));

    make_due(&world, "n");
    world.sh("env -i COHORT_HOME=$COHORT_HOME $(which cohort) reconcile").ok();
    let id = only(&world)["last"]["runId"].as_str().unwrap().to_owned();
    world.wait(&id, 0);
    let seen = fs::read_to_string(world.run_file(&id, "steps/1/1/stdout.log")).unwrap();
    kept.split_whitespace().for_each(|name| assert_has(&seen, &[&format!("{name}=value")]));
    assert_has(&seen, &["https_proxy=http://me:hunter22@", &format!("COHORT_CONFIG={}", world.env["COHORT_CONFIG"])]);
    assert_eq!(dropped.split(' ').find(|name| seen.contains(name)), None);
}

#[test]
fn a_key_that_its_agent_would_lose_is_refused() {
    let mut world = crate::agents::replaying();
    for key in ["ANTHROPIC_API_KEY", "GROQ_API_KEY", "AWS_SECRET_ACCESS_KEY", "OWN_KEY", "STRIPE_API_KEY"] {
        world.set(key, "sk-123456");
    }
    world.sh("mkdir ~/.codex; printf 'model_provider = \"own\"\n[model_providers.own]\nenv_key = \"OWN_KEY\"' > ~/.codex/config.toml").ok();
    let table = [
        ("", "claude", "ANTHROPIC_API_KEY"),
        ("CLAUDE_CODE_USE_BEDROCK=1", "claude", "AWS_SECRET_ACCESS_KEY"),
        ("ANTHROPIC_CUSTOM_HEADERS='x-api-key: sk-123456'", "claude", "ANTHROPIC_API_KEY, ANTHROPIC_CUSTOM_HEADERS"),
        ("", "codex", "OWN_KEY"),
        ("", "pi", "ANTHROPIC_API_KEY"),
        ("", "--model groq/some pi", "GROQ_API_KEY"),
    ];
    for (setting, target, keys) in table {
        let refused = world.sh(&format!("{setting} cohort schedule add n --cron @daily -- {target} task"));
        assert!(!refused.stderr.contains("sk-123456"));
        refused.refused(&[&format!("may use {keys}, which"), "--env", "env -u"]);
    }
    if has_sandbox() {
        add(&world, "granted", "-- --sandbox-env STRIPE_API_KEY -- true").refused(&["may use STRIPE_API_KEY"]);
    }
    add(&world, "named", "--env ANTHROPIC_API_KEY -- claude task").ok();
    world.sh("env -u ANTHROPIC_API_KEY cohort schedule add without --cron @daily -- claude task").ok();
}

#[test]
fn a_stored_time_that_fits_only_one_day_field_does_not_fire() {
    let mut world = World::new();
    world.set("TZ", "UTC");
    world.cohort("schedule add n --cron '0 0 3 1-7 * */7 2999' -- -- true").ok();
    assert_eq!(only(&world)["nextLocal"], "2999-01-06 03:00 UTC");
    // As an earlier release stored it: the first of the month, which is a Tuesday.
    let file = world.path("state/schedules/n.json");
    let mut stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    stored.as_object_mut().unwrap().retain(|key, _| key != "since" && key != "spent");
    stored["next"] = json!(32472154800000u64);
    fs::write(file, stored.to_string()).unwrap();
    assert_eq!(only(&world)["nextLocal"], "2999-01-06 03:00 UTC");
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_that_is_set_back_neither_silences_it_nor_fires_a_time_twice() {
    let mut world = World::new();
    world.set("TZ", "UTC");
    let at = |time: &str, command: &str| world.sh(&format!("faketime -f '@20{time}:05' cohort {command}")).ok();
    at("40-01-01 00:30", "schedule add n --cron @hourly -- -- true");
    let passes = [
        ("40-01-01 01:00", true),
        ("40-01-01 02:00", true),
        // Back over both of those.
        ("40-01-01 00:55", false),
        ("40-01-01 01:00", false),
        ("40-01-01 02:00", false),
        ("40-01-01 03:00", true),
        // Ahead by two hours and back: the time between has not fired.
        ("40-01-01 05:10", true),
        ("40-01-01 03:10", false),
        ("40-01-01 04:00", true),
        ("40-01-01 05:00", false),
        ("40-01-01 06:00", true),
        // Ahead by a year and back.
        ("41-01-01 06:10", true),
        ("41-01-01 06:20", false),
        ("40-01-01 06:30", false),
        ("40-01-01 07:00", true),
    ];
    for (time, fires) in passes {
        assert_eq!(at(time, "reconcile").contains("fired"), fires, "{time}");
        world.until_quiet();
    }
}

#[test]
#[ignore = "needs faketime"]
fn a_notice_does_not_wait_for_a_clock_that_was_set_back() {
    let world = World::new();
    let id = world.run("--notify 'test -e ready' -- true");
    world.until_status(&id, |status| status["notice"]["retryAt"].is_number());
    world.kill_everything();
    world.write("ready", "");
    until("it is delivered", || {
        world.sh("faketime -f -365d cohort reconcile").ok();
        world.status(&id)["notice"]["state"] == "delivered"
    });
}

#[test]
fn a_stuck_task_holds_up_no_other_and_a_firing_may_have_nothing_to_start() {
    let world = crate::talk::live();
    world.repository(&[("docs/TODO.md", "- [ ] T1 one\n  - DO gate a\n- [ ] T2 two (after T1)\n  - DO touch two\n")]);
    let arguments = "--each TODO.md --land --verify true live";
    let typed = world.sh(&format!("cd docs; cohort run {arguments}")).ok();
    world.sh(&format!("cd docs; cohort schedule add n --cron @yearly --env WORLD -- {arguments}")).ok();
    world.sh("mv docs/TODO.md aside").ok();
    let misfire = fire(&world, "n");
    world.sh("mv aside docs/TODO.md").ok();

    make_due(&world, "n");
    assert_has(world.sh("cd /; cohort reconcile").ok(), &["schedule n", "nothing to start"]);
    assert_eq!([&only(&world)["last"]["runs"], &only(&world)["skipped"]], [&json!(0), &json!(null)]);
    assert_has(world.cohort("schedule list").ok(), &["nothing to start, fired"]);
    assert_eq!(world.cohort(&format!("status {misfire} --json")).json()["dismissed"], true);
    let again = world.cohort("schedule run n").code(0);
    assert_has(&again.stderr, &["docs/TODO.md, read as", "nothing to start", typed.lines().next().unwrap()]);

    for name in ["three", "four"] {
        world.sh(&format!("printf -- '- [ ] {name}\\n  - DO gate {name}\\n' >> docs/TODO.md")).ok();
        let id = fire(&world, "n");
        assert_eq!(
            (&world.status(&id)["backlogTask"]["title"], &only(&world)["last"]["runs"]),
            (&json!(name), &json!(1))
        );
    }
    world.kill_everything();
}

#[test]
fn a_plain_list_leaves_out_only_the_lines_that_are_still_at_work() {
    let world = World::new();
    world.write("list", "gate a\nmark b\n");
    add(&world, "n", "--env WORLD -- --each list -- sh").ok();
    let first = world.cohort("schedule run n").ok();
    let [slow, quick] = first.lines().collect::<Vec<_>>()[..] else { panic!("{first}") };
    world.wait(quick, 0);
    for _ in 0..2 {
        assert_has(world.cohort("schedule run n --wait").code(0).stderr, &[&format!("its last run, {slow}, has not")]);
    }
    assert_eq!(world.marks(), ["b", "b", "b"]);
    world.open("a");
    world.wait(slow, 0);
    assert_eq!(world.cohort("schedule run n").ok().lines().count(), 2);
}

#[test]
fn a_list_with_a_key_starts_each_line_once() {
    let world = World::new();
    world.write("list", "mark a\n");
    add(&world, "n", "--env WORLD -- --each list --key k -- sh").ok();
    world.cohort("schedule run n --wait").ok();
    world.write("list", "mark a\nmark b\n");
    world.cohort("schedule run n --wait").ok();
    world.until_quiet();
    assert_has(world.cohort("schedule run n").code(0).stderr, &["nothing to start"]);
    world.cohort("gc --older-than 0").ok();
    assert_eq!(world.cohort("schedule run n").ok(), "");
    assert_eq!(world.marks(), ["a", "b"]);
}

#[test]
fn a_blocked_run_gives_way_to_the_next_firing() {
    let world = World::new();
    world.write("list", "test -e mended\nmark second\n");
    add(&world, "n", "--env WORLD -- --each list --in-order -- sh").ok();
    let blocked = world.cohort("schedule run n").ok().lines().nth(1).unwrap().to_owned();
    world.until_status(&blocked, |status| status["reason"] == "blocked");
    world.write("mended", "");
    world.cohort("schedule run n --wait").ok();
    assert_eq!((world.marks(), &world.status(&blocked)["state"]), (vec!["second".into()], &json!("cancelled")));
}

#[test]
fn a_task_that_the_daily_cap_paused_goes_on_though_other_firings_came_between() {
    let world = World::new();
    crate::talk::add_live_agent(&world, crate::usage::PRICE);
    world.sh("sed -i '1i dailyMaxCost = 0' $COHORT_CONFIG").ok();
    world.write("TODO.md", "- [ ] one\n");
    add(&world, "n", "-- --each TODO.md live").ok();
    let id = fire(&world, "n");
    assert_eq!(world.wait(&id, 3)["reason"], "budget");
    assert_eq!(world.cohort("schedule run n").ok(), "");
    world.until_quiet();
    world.sh(&format!(r#"sed -i 1d $COHORT_CONFIG; sed -i 's/"lastUpdate":[0-9]*/"lastUpdate":1/' $COHORT_HOME/runs/{id}/status.json"#)).ok();
    assert_eq!(world.cohort("schedule run n").ok(), "");
    world.wait(&id, 0);
}
