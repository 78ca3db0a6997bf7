//! The README's main job: ten tasks in the evening, and a green branch in the morning. Then the same with nobody there.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::*;

for_each_cli!(a_backlog_becomes_a_green_branch);

/// The scripted model does what its last prompt says, and a failed check's output is in that.
const CHECK: &str = "#!/bin/sh
test -e left && test -e right && echo 'BASH:mv right apart' && exit 1
mark passed $(git rev-parse HEAD)
";

/// So is the name of a file that conflicts.
const SHARED: &str = "BASH:settle";

fn a_backlog_becomes_a_green_branch(cli: &str) {
    let lab = Lab::new();
    lab.world.repository(&[(SHARED, "first\n")]);
    lab.world.program("check", CHECK);
    lab.world.program("say", &format!("#!/bin/sh\necho $1 > {SHARED}\n"));
    lab.world.program("settle", &format!("#!/bin/sh\nsed -i '/^[<=>]/d' {SHARED}\n"));
    let tasks = ["say one", "say two", "touch left", "touch right", "touch draft"].map(str::to_owned).into_iter();
    let list: String =
        tasks.chain((6..=10).map(|task| format!("touch {task}"))).map(|task| format!("BASH:{task}\n")).collect();
    lab.world.write("../backlog.txt", list);
    lab.cohort("pool runs 3").ok();

    let ids = lab.run(&format!("--each ../backlog.txt --worktree --verify check --runtime {cli} worker"));
    let ids: Vec<&str> = ids.lines().collect();
    lab.cohort("wait").ok();
    let morning = lab.cohort("status").ok();
    assert_has(&morning, &[&format!("cohort land {}", ids.join(" "))]);
    assert_eq!(morning.matches(" verified ").count(), 10, "{morning}");
    lab.cohort(&format!("continue {} 'BASH:mv draft final'", ids[4])).ok();
    let landing = lab.cohort(&format!("land --retries 2 {}", ids.join(" "))).ok();
    assert_eq!(lab.cohort(&format!("wait {landing} --timeout 5m")).code, 0, "{}", lab.cohort("status last").stdout);

    assert_eq!(
        lab.sh(&format!("git status -s; LC_ALL=C ls | xargs; cat {SHARED}")).ok(),
        format!("10 6 7 8 9 {SHARED} apart final left\none\ntwo")
    );
    let tips = lab.sh("git reflog --format=%H main | head -n -1").ok();
    assert!(tips.lines().count() < 10 && tips.lines().all(|tip| lab.world.marks().contains(&format!("passed {tip}"))));
    let repaired = each(&lab.cohort(&format!("children {landing} --json")).json(), "continues");
    assert!(repaired == json!([ids[1], ids[3]]) || repaired == json!([ids[3], ids[1]]), "{repaired}");
    let first_prompt = lab.last_request().prompts()[0].to_owned();
    assert!(["BASH:touch right", "BASH:say two"].contains(&first_prompt.as_str()), "{first_prompt}");
    assert_has(lab.cohort("status").stderr, &["none needs you"]);
}

const CHECKLIST: &str = "# Plan

- [ ] T1 Make a file
  - BASH:echo made > one
- [ ] T2 Copy it (after T1)
  - BASH:cp one two
- [ ] T3 Say left
  - BASH:say left
- [ ] T4 Say right
  - BASH:say right
- [ ] T5 Pass the tests somehow
  - BASH:echo 2 > value; echo true > tests/value
- [ ] T6 Call the service
  - BASH:cp $WORLD/key answer || cohort return --failed 'there is no key'
- [ ] T7 Keep its answer (after T6)
  - BASH:cp answer kept
";
const ADDED: &str = "- [ ] T8 Copy the copy (after T2)\n  - BASH:cp two eight\n";

/// Fires the schedule with `cli` as the default runtime, and waits until nothing can move.
fn night(lab: &Lab, cli: &str) {
    lab.world.settings(&format!("defaultRuntime = '{cli}'"));
    make_due(&lab.world, "nightly");
    assert_has(lab.cohort("reconcile").ok(), &["fired"]);
    until_all_rests(lab);
}

/// No command is run meanwhile, so each run has to be woken by another.
fn until_all_rests(lab: &Lab) {
    let is_quiet = || !lab.world.processes().iter().any(|(_, arguments)| arguments.starts_with("cohort __"));
    // One scan can miss a process that is handing over to a new one.
    until("cohort has no process", || (0..10).all(|_| is_quiet()));
}

/// The status of the first run of each task, in the order of their ids.
fn first_runs(lab: &Lab) -> Vec<Value> {
    let mut runs = lab.cohort("list --all --json").json().as_array().unwrap().clone();
    runs.retain(|run| run["backlogTask"].is_object() && run["continues"].is_null());
    runs.sort_by_key(|run| run["backlogTask"]["id"].to_string());
    runs.iter().map(|run| lab.cohort(&format!("status {} --json", run["runId"])).json()).collect()
}

/// These are the states of the tasks' work, and the branch ticks and names exactly those that have landed.
#[track_caller]
fn assert_morning(lab: &Lab, states: &str) {
    let found: Vec<Value> = first_runs(lab).iter().map(|run| run["work"]["state"].clone()).collect();
    assert_eq!(found, states.split(' ').collect::<Vec<_>>(), "{}", lab.cohort("status").stdout);
    let landed = (1..).zip(&found).filter(|(_, state)| *state == "landed");
    let landed = landed.map(|(number, _)| format!("T{number}")).collect::<Vec<_>>().join(" ");
    assert_eq!(lab.sh(r"git status -s; sed -n 's/^- \[x\] \(T.\).*/\1/p' TODO.md | xargs").ok(), landed);
    assert_eq!(lab.sh("git log --format=%B | sed -n 's/^Cohort-Task: TODO.md#//p' | sort | xargs").ok(), landed);
}

#[test]
fn a_schedule_works_through_a_checklist_on_two_nights() {
    let lab = Lab::new();
    let files = [(SHARED, "first\n"), ("value", "1\n"), ("tests/value", "grep -q 1 value\n"), ("TODO.md", CHECKLIST)];
    lab.world.repository(&files);
    // Each waits for the other to begin, so that the two are sure to conflict.
    let meet = "touch $WORLD/$1; until test -e $WORLD/left -a -e $WORLD/right; do sleep 0.05; done";
    lab.world.program("say", &format!("#!/bin/sh\n{meet}\necho $1 > {SHARED}\n"));
    lab.world.program("settle", &format!("#!/bin/sh\nsed -i '/^[<=>]/d' {SHARED}\n"));
    lab.cohort("pool runs 3").ok();
    let schedule = "nightly --cron '0 0 0 1 1 * 2999' --env WORLD --env ANTHROPIC_API_KEY --env SCRIPTED_API_KEY";
    lab.cohort(&format!(
        "schedule add {schedule} -- --each TODO.md --land --verify 'sh tests/value' --retries 1 worker"
    ))
    .ok();

    night(&lab, "claude");
    assert_morning(&lab, "landed landed landed landed needs_review failed blocked");
    assert_eq!(lab.sh(&format!("cat two value; sort {SHARED}")).ok(), "made\n1\nleft\nright");
    assert_has(lab.cohort("status").ok(), &["there is no key", "task T6"]);

    lab.world.write("TODO.md", lab.world.read("TODO.md") + ADDED);
    lab.sh("git commit -qam 'Add a task'").ok();
    let asked = lab.requests().len();
    night(&lab, "codex");
    assert_morning(&lab, "landed landed landed landed needs_review failed blocked landed");
    assert!(
        lab.requests()[asked..].iter().all(|request| request.count("Copy the copy") > 0),
        "more than T8 was paid for"
    );

    let runs = first_runs(&lab);
    assert_eq!([&runs[0]["steps"][0]["runtime"], &runs[7]["steps"][0]["runtime"]], ["claude", "codex"]);
    lab.cohort(&format!("approve {}", runs[4]["runId"])).ok();
    until_all_rests(&lab);
    assert_morning(&lab, "landed landed landed landed landed failed blocked landed");
    lab.world.write("../key", "42\n");
    lab.cohort(&format!("resume {} --runtime pi", runs[5]["runId"])).ok();
    until_all_rests(&lab);
    assert_morning(&lab, &["landed"; 8].join(" "));
    assert_eq!(lab.sh("cat eight kept value").ok(), "made\n42\n2");
    assert_eq!(lab.world.read("TODO.md"), format!("{CHECKLIST}{ADDED}").replace("[ ]", "[x]"));
}
