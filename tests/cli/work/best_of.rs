//! `--best-of`: one attempt is the work, and the others count for nothing but stay within reach.

use std::fs;

use serde_json::{Value, json};

use super::{LAND, Project};
use crate::support::*;
use crate::talk::add_live_agent;

plain_and_confined!(
    the_smallest_attempt_that_passes_is_the_work_and_goes_on_alone,
    the_reviewer_chooses_and_a_person_may_choose_another,
    with_no_attempt_left_nothing_is_verified,
    a_cancelled_run_has_no_work_until_it_has_chosen,
);

/// The script for an agent, of which each attempt runs its own part.
fn by_attempt(scripts: &[&str]) -> String {
    let cases = (1..).zip(scripts).map(|(number, script)| format!("1.{number}.*) {script};; "));
    format!("case $COHORT_STEP in {}esac", cases.collect::<String>())
}

fn choice(project: &Project, id: &str) -> Value {
    let group = project.status(id)["groups"][0].take();
    json!([group["chosen"], group["chosenBy"]])
}

fn files_in(project: &Project, arguments: &str) -> String {
    project.sh(&format!("cohort diff {arguments} | sed -n 's/^diff --git a\\/\\([^ ]*\\).*/\\1/p' | xargs")).ok()
}

fn the_smallest_attempt_that_passes_is_the_work_and_goes_on_alone(project: &Project) {
    project.write("tests/one", "true\n");
    project.write(".gitignore", "*.log\n");
    project.sh("git add . && git commit -qm tests").ok();
    project.project("verify = 'check project'");
    let scripts =
        ["seq 9 > long; touch x.log", "touch breaks-own", "seq 3 > short; echo brief", "true", "rm tests/one"];
    let id = project.agent(&by_attempt(&scripts), "--best-of 5 --verify 'check own'", 0);
    assert_eq!(choice(project, &id), json!(["1.3", "size"]));
    assert_eq!(json!([project.wait(&id, 0)["output"], project.status(&id)["failedSteps"]]), json!(["brief", 0]));
    let notes =
        ["1.3, was chosen as the smallest", "1.2, dropped out", "1.4, dropped out: it changed nothing", "deletes"];
    assert_has(project.cohort(&format!("status {id}")).ok(), &notes);
    project.assert_work(&id, &id, "ready", true);
    assert_eq!(files_in(project, &id), "short");
    assert_eq!(files_in(project, &format!("{id}:1.1")), "long");
    assert_eq!(files_in(project, &format!("{id}:1.1 {id}")), "long short");
    project.cohort(&format!("resume {id} --choose 1.2")).refused(&["cannot be chosen"]);
    project.cohort(&format!("resume {id} --failed")).refused(&["nothing to resume"]);

    project.take_checks();
    let again = project.ended(project.cohort(&format!("recheck {id}")).ok(), 0);
    assert_eq!(project.take_checks(), ["own", "project"]);
    project.assert_work(&id, &again, "ready", true);
    let next = project.follow_up(&id, "test ! -e x.log && cp short more", 0);
    project.assert_work(&id, &next, "ready", true);
    project.cohort(&format!("continue {id} --step 1.1 more")).refused(&["has gone on from the chosen attempt"]);
    project.cohort(&format!("rm {id} {again}")).ok();
    project.land(&next, 0);
    assert_eq!(project.sh("git diff --name-only main~ main | xargs").ok(), "more short");
}

fn the_reviewer_chooses_and_a_person_may_choose_another(project: &Project) {
    let script = "#!/bin/sh\nprobe; asked=$(cat); case $asked in\n\
        *CHOICE:*) mark choice; echo \"$asked\" > $WORLD/asked; touch scribble 2> /dev/null; cat $WORLD/choice;;\n\
        *) if test -e bad; then echo No; else echo LGTM; fi;; esac\n";
    project.program("critic", script);
    add_live_agent(project, "[runtimes.critic]\ncommand = ['critic']");
    project.project("review = 'critic'\nverify = 'check c'");
    let scripts = by_attempt(&["touch bad", "echo 2 > small", "seq 9 > large; echo thorough"]);
    fs::write(project.path("choice"), "CHOICE: 1.3\n").unwrap();
    let id = project.agent(&scripts, "--best-of 3", 0);
    assert_eq!(choice(project, &id), json!(["1.3", "reviewer"]));
    let asked = fs::read_to_string(project.path("asked")).unwrap();
    assert_has(&asked, &["attempt 1.2\ndiff --git a/small", "attempt 1.3 reports:\nthorough", "+9"]);
    assert!(!asked.contains("a/bad"));
    project.assert_work(&id, &id, "ready", true);

    project.take_checks();
    project.cohort(&format!("resume {id} --choose 1.1")).ok();
    project.wait(&id, 0);
    project.assert_work(&id, &id, "needs_review", false);
    project.cohort(&format!("approve {id}")).ok();
    project.cohort(&format!("resume {id} --choose 1.2")).ok();
    project.wait(&id, 0);
    assert_eq!((choice(project, &id), project.marks().len()), (json!(["1.2", "person"]), 0));
    project.land(&id, 0);
    assert_eq!(project.files_on_main(), ".cohort a small");
    project.cohort(&format!("resume {id} --choose 1.3")).refused(&["has been landed"]);
    project.cohort(&format!("continue {id} --step 1.3 more")).refused(&["has been landed"]);
    project.gc();
    assert!(!project.has_run(&id));

    // It cannot bring back one that has dropped out.
    fs::write(project.path("choice"), "CHOICE: 1.1\n").unwrap();
    let id = project.agent(&scripts.replace("small", "little"), "--best-of 3", 0);
    assert_eq!(choice(project, &id), json!(["1.2", "size"]));
}

fn with_no_attempt_left_nothing_is_verified(project: &Project) {
    let flags = "--best-of 2 --verify 'check own'";
    let failed = project.agent(&by_attempt(&["true", "touch breaks-own b"]), flags, 1);
    project.assert_work(&failed, &failed, "failed", false);
    project.cohort(&format!("land {failed}")).refused(&["is failed"]);
    let mended = project.follow_up(&format!("{failed} --step 1.2"), "rm breaks-own", 0);
    project.assert_work(&failed, &mended, "ready", true);
    assert_eq!(files_in(project, &mended), "b");

    let empty = project.agent("true", flags, 0);
    project.assert_work(&empty, &empty, "empty", false);
    let doubted = project.agent(&by_attempt(&["touch breaks-own", "mkdir .cohort; touch .cohort/x"]), flags, 0);
    assert_eq!(choice(project, &doubted), json!(["1.2", "last_resort"]));
    project.assert_work(&doubted, &doubted, "needs_review", false);

    let unchecked = project.agent(&by_attempt(&["seq 2 > breaks-own", "seq 1 > breaks-own"]), flags, 1);
    project.cohort(&format!("continue {unchecked} more")).refused(&["chosen none", "--step 1.1"]);
    let screen = project.sh(&format!("echo q | cohort review {unchecked}")).ok();
    assert!(screen.contains("No attempt is chosen") && !screen.contains("[b]"), "{screen}");
    let rechecked = project.ended(project.cohort(&format!("recheck {unchecked} --verify 'check other'")).ok(), 0);
    assert_eq!(choice(project, &rechecked), json!(["1.2", "size"]));
    project.assert_work(&unchecked, &rechecked, "ready", true);
}

fn a_cancelled_run_has_no_work_until_it_has_chosen(project: &Project) {
    let scripts = by_attempt(&["mark turn; seq 5 > one", "gate slow; touch two"]);
    let id = project.start(&scripts, "--best-of 2 --verify probe");
    project.until_reached("slow");
    project.until_status(&id, |status| status["steps"][0]["status"] == "complete");
    project.cancel(&id);
    assert_eq!(files_in(project, &id), "");
    project.cohort(&format!("rm {id}")).code(1);
    project.open("slow");
    let again = project.ended(project.cohort(&format!("rerun {id}")).ok(), 0);
    assert_eq!((files_in(project, &again), project.marks()), ("two".into(), vec!["turn".to_owned()]));
    project.assert_work(&id, &again, "ready", true);
}

#[test]
fn each_task_of_a_backlog_has_an_attempt_on_each_runtime_under_one_cap() {
    let project = Project::new(false);
    let other = format!("command = ['sh', '{}']\nformat = 'pi'\nflags = true\nlive = true", fixture("live-pi"));
    add_live_agent(&project, &format!("[runtimes.other]\n{other}\nenv = {{ WHO = 'other' }}"));
    project.backlog(&[("T1 One", "echo $WHO > one; test $WHO || seq 3 >> one"), ("T2 Two (after T1)", "cp one two")]);
    let ids = project.cohort(&format!("run --each TODO.md {LAND} --best-of live,other worker")).ok();
    project.cohort("wait --batch").ok();
    assert_eq!(project.sh("cat one two | xargs; grep -c '\\[x\\]' TODO.md").ok(), "other other\n2");
    assert_eq!(each(&project.status(ids.lines().next().unwrap())["steps"], "runtime"), json!(["live", "other"]));

    let capped = project.run("--best-of 3 --max-tokens 200 --runtime live worker,worker 'DO touch x'");
    assert_eq!(project.wait(&capped, 3)["reason"], "budget");
    project.cancel(&capped);

    let refused = |arguments: &str, words| project.cohort(&format!("run {arguments} task")).refused(words);
    refused("--best-of 1 live", &["from 2 to 16"]);
    refused("--best-of live,other live", &["no agent that can edit would run on other"]);
    refused("--best-of live,other --model m worker", &["leave out --model"]);
    refused("--best-of live,nothing worker", &["nothing"]);
    refused("--best-of 2 --runtime live scout", &["no agent of this run can edit"]);
    refused("--best-of 2 --no-worktree live", &["--best-of", "--no-worktree"]);
}

#[test]
fn names_forks_reruns_and_comparisons_mean_the_chosen_attempt() {
    let project = Project::new(false);
    let first = by_attempt(&["seq 5 > a; echo first", "seq 2 > a; echo second", "seq 9 > a; echo third"]);
    let steps = format!("- {{agent: live, as: draft, task: 'DO {first}'}}\n- {{agent: live, task: 'DO touch b'}}");
    let id = project.steps(&steps, "--best-of 3", 0);
    assert_eq!(project.cohort(&format!("result {id} --step draft")).ok(), "second");
    assert_eq!(files_in(&project, &format!("{id}:1.2.1 {id}")), "b");
    assert_eq!(files_in(&project, &format!("{id}:1.2.2 {id}")), "");

    let fork = project.cohort(&format!("fork --from {id} 'DO wc -l < a'")).ok();
    assert_eq!(project.wait(&fork, 0)["output"], "2");
    project.cohort(&format!("dismiss {fork}"));

    let again = project.ended(project.cohort(&format!("rerun {id} --from 1.1.1")).ok(), 0);
    let answer = |step| project.cohort(&format!("result {again} --step {step}")).ok();
    assert_eq!(["1.1.1", "1.2.1", "1.3.1"].map(answer), ["first", "second", "third"]);

    let above = project.agent("touch c", &format!("--base {again}"), 0);
    assert_eq!(files_in(&project, &format!("{above} {again}")), "c");
    project.cohort(&format!("resume {again} --choose 1.3")).refused(&[&above, "stacked on it"]);
    project.cohort(&format!("dismiss {above}")).ok();

    let landing = project.cohort(&format!("land {again} --verify 'gate landing'")).ok();
    project.until_reached("landing");
    project.cohort(&format!("resume {again} --choose 1.3")).refused(&["is being landed"]);
    project.cancel(&landing);
    project.cohort(&format!("resume {again} --choose 1.3")).ok();
    project.wait(&again, 0);
}

#[test]
fn an_attempt_drops_out_if_its_check_saw_configuration_that_git_ignores() {
    let project = Project::new(false);
    project.write(".gitignore", "conftest.py\n");
    project.sh("git add . && git commit -qm ignore").ok();
    let id = project.agent(&by_attempt(&["echo > b; touch conftest.py", "seq 9 > b"]), "--best-of 2 --verify true", 0);
    assert_eq!(choice(&project, &id), json!(["1.2", "elimination"]));
}
