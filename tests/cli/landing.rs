//! `cohort land`, and the tree that a check speaks for.

use serde_json::{Value, json};

use crate::branches::{finished, repository};
use crate::support::*;
use crate::talk::add_live_agent;

/// Passes unless both of these files are there.
const APART: &str = "--verify '! { test -e x && test -e y; }'";

#[track_caller]
pub fn land(world: &World, arguments: &str, code: i32) -> Value {
    world.wait(&world.cohort(&format!("land {arguments}")).ok(), code)
}

pub fn subjects(world: &World, branch: &str) -> String {
    world.sh(&format!("git log --first-parent --reverse --format=%s {branch} | xargs")).ok()
}

/// Every command that a user would type next must work, and find nothing of cohort's.
#[track_caller]
pub fn assert_tidy(world: &World) {
    let left = "find .git/ -name '*.lock' -o -name 'cohort-land-move*' -o -name cohort-apply -o -name '*-scratch'; ls $COHORT_HOME/trees | grep -v lock";
    assert_eq!(world.sh(left).stdout, "");
}

#[test]
fn what_conflicts_or_fails_together_is_left_out_and_the_rest_goes_on() {
    let world = repository();
    let work = [("touch x", "X"), ("touch y", "Y"), ("sed -i s/1/one/ a", "One"), ("sed -i s/1/uno/ a", "Uno")];
    let [x, y, one, uno] = work.map(|(script, task)| finished(&world, script, &format!("{task} {APART}")));
    let bare = finished(&world, "touch b", "Bare");
    let landed = world.cohort(&format!("land -w --one-by-one {x} {y} {one} {uno} {bare}")).code(1);
    assert_has(
        &landed.stdout,
        &["verified by `! {", "its check", "conflicts with main in a", "unverified: it has no check"],
    );
    assert_has(&landed.stderr, &[&format!("it left out {y} and 1 more")]);
    assert_eq!(subjects(&world, "main"), "first X One Bare");
    let status = world.cohort("status last --json").json();
    assert_eq!(each(&status, "reason"), json!([null, "verify", null, "conflict", null]));
    let tree = |commit: &str| world.sh(&format!("git rev-parse {commit}^{{tree}}")).ok();
    assert_eq!(each(&status, "verifiedTree"), json!([tree("main~2"), null, tree("main~"), null, null]));
    assert_eq!(world.sh("git diff-files --quiet && git status --short && echo *").ok(), "a b x");
    assert_tidy(&world);

    assert_has(land(&world, &x, 0)["output"].as_str().unwrap(), &["already on main"]);
    world.cohort(&format!("rm {x} {one} {bare}")).ok();
    world.cohort(&format!("rm {y}")).code(1);
    world.sh(&format!("git rm -q x; git commit -qm Mine; cohort resume {}", status["runId"])).ok();
    assert_has(world.wait(status["runId"].as_str().unwrap(), 1)["error"].as_str().unwrap(), &[&uno]);
    assert_eq!(subjects(&world, "main"), "first X One Bare Mine Y");
}

#[test]
fn uncommitted_changes_stay_as_they_are_and_what_would_overwrite_them_is_left_out() {
    let world = repository();
    world.sh("touch gone; echo ignored > .gitignore; git add -A; git commit -qm more").ok();
    let beside = finished(&world, "sed -i s/1/one/ a; rm gone; mkdir gone; touch gone/new; ln -s a link", "Beside");
    let blocked = ["sed -i s/8/eight/ a", "echo theirs > notes", "echo theirs > ignored; git add -f ignored"];
    let blocked = blocked.map(|script| finished(&world, script, "Blocked")).join(" ");
    world.sh("sed -i s/5/staged/ a; git add a; sed -i s/8/mine/ a; echo mine | tee notes > ignored").ok();
    let result = land(&world, &format!("{beside} {blocked}"), 1);
    assert_has(
        result["output"].as_str().unwrap(),
        &["changes to a in", "changes to notes in", "changes to ignored in"],
    );
    assert_eq!(subjects(&world, "main"), "first more Beside");
    let versions =
        world.sh("for v in HEAD ''; do git show $v:a | xargs; done; cat a notes ignored | xargs; git status -s").ok();
    assert_eq!(
        versions,
        "one 2 3 4 5 6 7 8\none 2 3 4 staged 6 7 8\none 2 3 4 staged 6 7 mine mine mine\nMM a\n?? notes"
    );
    assert_eq!(world.sh("git stash list; git log --all -p | grep -c mine").stdout, "0\n");
    assert_tidy(&world);
}

#[test]
fn a_branch_may_be_checked_out_elsewhere_sparsely_or_nowhere() {
    let world = repository();
    world.sh("mkdir d; echo 1 > d/f; git add d; git commit -qm d; git branch idle; git worktree add -q ../other").ok();
    world.sh("cd ../other; git sparse-checkout set none; touch mine").ok();
    let id = finished(&world, "touch b; echo 2 > d/f", "B");
    for branch in ["idle", "other"] {
        land(&world, &format!("{id} --onto {branch}"), 0);
        assert_eq!(subjects(&world, branch), "first d B");
    }
    assert_eq!(world.sh("echo *; git status -s; cd ../other; echo *; git status -s").ok(), "a d\na b mine\n?? mine");
    assert_tidy(&world);
}

#[test]
fn a_branch_that_moves_during_a_check_is_merged_and_checked_again() {
    let world = repository();
    let id = finished(&world, "touch b", "B");
    let landing = world.cohort(&format!("land {id} --verify 'mark $(ls); gate check'")).ok();
    world.until_reached("check");
    world.sh("touch c; git add c; git commit -qm C").ok();
    world.open("check");
    world.wait(&landing, 0);
    assert_eq!((subjects(&world, "main"), world.marks()), ("first C B".into(), vec!["a b".into(), "a b c".into()]));
}

#[test]
fn two_landings_take_turns_and_a_cancelled_one_lands_nothing() {
    let world = repository();
    let [x, y, z] = ["x", "y", "z"].map(|name| finished(&world, &format!("touch {name}"), name));
    let first = world.cohort(&format!("land {x} --verify 'gate x'")).ok();
    world.until_reached("x");
    let second = world.cohort(&format!("land {y} --verify 'mark $(ls)'")).ok();
    world.until_status(&second, |status| status["steps"][0]["waitingFor"] == "another landing in this repository");
    world.open("x");
    [first, second].iter().for_each(|id| _ = world.wait(id, 0));
    assert_eq!(world.marks(), ["a x y"]);

    let third = world.cohort(&format!("land {z} --verify 'gate z'")).ok();
    world.until_reached("z");
    world.cohort(&format!("cancel {third}")).ok();
    assert_eq!(subjects(&world, "main"), "first x y");
    assert_tidy(&world);
}

#[test]
fn a_check_finds_nothing_that_an_earlier_one_has_left() {
    let world = repository();
    world.sh("printf 'cache\\ndeps\\n' > .gitignore; git add -A; git commit -qm ignore").ok();
    let ids = ["b", "c", "d"].map(|name| finished(&world, &format!("touch {name}"), "--worktree-setup 'mkdir deps'"));
    let check = "mark $(ls); touch cache litter; setsid sleep 1000 & test ! -e d || echo 9 >> a";
    let result = land(&world, &format!("{} --one-by-one --verify '{check}'", ids.join(" ")), 1);
    assert_eq!(world.marks(), ["a b deps", "a b c deps", "a b c d deps"]);
    assert_has(result["results"][2]["error"].as_str().unwrap(), &["changed a, so it did not pass"]);
}

#[test]
fn a_runs_own_checks_get_its_directory_inputs_output_and_time() {
    let mut world = repository();
    world.sh("mkdir -p sub lib; touch sub/f lib/f; git add -A; git commit -qm dirs").ok();
    world.set("SOME_PATH", world.path("project/lib").display());
    let chain = r#"
inputs: {word: {required: true}}
chain:
  - {run: 'touch ../lib/new; echo said', cwd: sub, env: {V: '{inputs.word}!'}, verify: 'mark ${PWD##*/} $V $COHORT_INPUT_WORD $(cat) $(ls $SOME_PATH)'}
  - {repeat: [{run: 'true'}], until: mark until, max: 1}
  - {run: 'true', timeout: 1s, verify: 'test ! -e late || sleep 1000'}"#;
    let id = world.chain(chain, "--worktree --input word=hi");
    world.wait(&id, 0);
    world.sh("touch late; git add late; git commit -qm late").ok();
    assert_has(land(&world, &id, 1)["output"].as_str().unwrap(), &["timed out after 1"]);
    assert_eq!(world.marks(), ["sub hi! hi said f new", "until"].repeat(2));
}

#[test]
fn a_conflict_and_a_failed_check_go_back_to_the_agent() {
    let world = repository();
    add_live_agent(&world, "");
    // What a check prints is in the agent's next prompt.
    world.program("apart", "#!/bin/sh\ntest -e x -a -e y || exit 0\necho DO mv y z; exit 1\n");
    let run = |task: &str| world.run(&format!("live --worktree --verify apart 'DO {task}'"));
    let [x, y, other] =
        ["touch x; echo 1 > c", "touch own; git add own; git commit -qm Own; touch y", "echo 2 > c"].map(run);
    let result = land(&world, &format!("{x} {y} {other} --retries 2"), 1);
    assert_has(
        result["output"].as_str().unwrap(),
        &["landed from the run", "conflicts with main in c; it went back to its agent 2 times"],
    );
    assert_eq!(world.sh("git ls-files | xargs; cat c; git log --format=%s | grep -c ^Own").ok(), "a c own x z\n1\n1");
    let rounds = world.cohort(&format!("children {} --json", result["runId"])).json();
    assert_eq!(each(&rounds, "continues"), json!([y, other, rounds[1]["runId"]]));
    // Its markers keep the last try off the branch, whoever asks.
    assert_eq!(land(&world, rounds[2]["runId"].as_str().unwrap(), 1)["reason"], "conflict");
    assert_eq!(world.sh("git log | grep -c 'could not be landed'").stdout, "0\n");
    assert_tidy(&world);
}

#[test]
fn a_landing_waits_for_its_runs_and_takes_their_latest_work() {
    let world = repository();
    add_live_agent(&world, "");
    let id = world.run("live --worktree 'DO gate work; echo 1 > b'");
    let failed = world.run("--worktree -- sh -c 'touch c; gate work; false'");
    let landing = world.cohort(&format!("land {id} {failed}")).ok();
    world.open("work");
    assert_eq!(each(&world.wait(&landing, 1), "reason"), json!([null, "dependency"]));
    world.cohort(&format!("continue {id} 'DO echo 2 > b'")).ok();
    land(&world, &id, 0);
    assert_eq!(world.sh("git log --format= -p -- b | grep '^[+-][0-9]' | xargs").ok(), "-1 +2 +1");
}

#[test]
fn a_landing_gives_its_slot_to_a_run_that_it_waits_for() {
    let world = repository();
    world.cohort("pool runs 1").ok();
    let first = finished(&world, "touch b", "B");
    let holder = world.run("-- gate a");
    let second = world.run(&format!("--worktree --after {holder} -- touch c"));
    let landing = world.cohort(&format!("land {first} {second} --verify true")).ok();
    world.open("a");
    world.wait(&landing, 0);
    assert_eq!(world.sh("echo *").ok(), "a b c");
}

#[test]
fn several_commits_come_under_one_merge_and_a_stacked_run_needs_its_base() {
    let world = repository();
    let below = finished(&world, "touch b; git add b; git commit -qm Own; touch c", "Below");
    let above = finished(&world, "touch d", &format!("Above --base {below}"));
    assert_has(land(&world, &above, 1)["output"].as_str().unwrap(), &[&format!("stacked on the run {below}")]);
    land(&world, &format!("{below} {above}"), 0);
    assert_eq!(subjects(&world, "main"), "first Below Above");
    assert_eq!(world.sh("git log --format='%an %s' main~^2 | xargs").ok(), "Test Below Test Own Test first");
}

#[test]
fn what_cannot_be_landed_is_refused_by_its_cause() {
    let world = repository();
    let id = finished(&world, "touch b", "B");
    let refused = |arguments: &str, words: &str| world.cohort(&format!("land {arguments}")).refused(&[words]);
    refused(&finished(&world, "true", ""), "has no changes");
    refused(&world.run("-- true"), "used no worktree");
    refused(&format!("{id} --onto nowhere"), "no branch nowhere");
    world
        .sh(&format!(
            "git clone -q . ../clone; cd ../clone; git config user.name N; git config user.email e@x; cohort land {id}"
        ))
        .refused(&["another repository"]);
    world.sh(&format!("cd ..; cohort land {id}")).refused(&["nothing can be landed from"]);
    world.sh("git checkout -q --detach").ok();
    refused(&id, "HEAD is detached");
    world.sh("git checkout -q main; git rebase -q --root --exec false").code(1);
    refused(&id, "a rebase of main is in progress");
    refused(&format!("{id} --onto main"), "a rebase of main is in progress");
    world.sh("git rebase --abort; echo draft > notes").ok();
    let entangled = finished(&world, "echo more >> notes", "");
    assert_has(
        land(&world, &format!("{entangled} {id} --retries 1"), 1)["output"].as_str().unwrap(),
        &["depends on your uncommitted changes to notes"],
    );
    assert_eq!(subjects(&world, "main"), "first B");
}

#[test]
fn a_passed_check_is_recorded_with_the_tree_that_it_saw() {
    let world = repository();
    let tree_with =
        |file: &str| world.sh(&format!("touch {file}; git add {file}; git write-tree; git rm -qf {file}")).ok();
    let (with_b, with_c) = (tree_with("b"), tree_with("c"));
    let id = world.chain("[{run: touch b, verify: touch after}, {run: 'true', verify: 'false'}]", "--worktree");
    assert_eq!(each(&world.wait(&id, 1), "verifiedTree"), json!([with_b, null]));
    let id = world.chain("[{run: touch c, verify: 'true'}]", "");
    assert_eq!(each(&world.wait(&id, 0), "verifiedTree"), json!([with_c]));
    assert_eq!(each(&world.cohort(&format!("rerun {id} -w --json")).json(), "verifiedTree"), json!([with_c]));
}

#[test]
fn a_check_sees_the_files_that_land_and_not_the_set_ups_changes_to_them() {
    let world = repository();
    let id = finished(&world, "touch b", "Task --worktree-setup 'echo good > a' --verify 'grep -q good a'");
    assert_eq!(land(&world, &id, 1)["reason"], "verify");
    let landed = land(&world, &format!("{id} --verify 'test -e b'"), 0);
    assert_eq!(each(&landed, "verifiedTree"), json!([world.sh("git rev-parse main^{tree}").ok()]));
}

#[test]
fn a_stacked_run_waits_for_the_one_below_to_be_on_that_very_branch() {
    let world = repository();
    let below = finished(&world, "touch lib", "Lib");
    let above = finished(&world, "touch app", &format!("App --base {below}"));
    world.cohort(&format!("apply {below} --branch elsewhere")).ok();
    assert_eq!(land(&world, &above, 1)["reason"], "dependency");
    land(&world, &format!("{above} {below}"), 0);
    assert_eq!(subjects(&world, "main"), "first Lib App");
    assert_eq!(world.cohort("list --attention --json").json(), json!([]));

    world.sh("git revert --no-edit HEAD").ok();
    assert_has(land(&world, &above, 0)["output"].as_str().unwrap(), &["reverted"]);
}

#[test]
fn work_is_not_lost_to_a_cancelled_turn_or_to_an_agent_that_drops_it() {
    let world = repository();
    add_live_agent(&world, "");
    let id = world.run("live --worktree 'DO touch b'");
    world.wait(&id, 0);
    let turn = world.cohort(&format!("continue {id} 'DO gate never'")).ok();
    world.until_reached("never");
    world.cohort(&format!("cancel {turn}")).ok();
    assert_eq!(each(&world.cohort("list --attention --json").json(), "runId"), json!([id]));

    world.program("check", "#!/bin/sh\ntest ! -e b || { echo DO rm b; exit 1; }\n");
    assert_has(land(&world, &format!("{id} --retries 1 --verify check"), 1).to_string(), &["kept none of it"]);
    world.cohort(&format!("rm {id}")).code(1);
    land(&world, &id, 0);
    assert_eq!(world.sh("echo *").ok(), "a b");
}

#[test]
fn a_landing_outlasts_a_killed_git() {
    let world = repository();
    let id = finished(&world, "touch x", "X");
    let git = which::which("git").unwrap();
    let dying = r#"case "$*" in
        *commit-tree*) mkdir $WORLD/committing 2>/dev/null && kill -9 $$;;
        *'update-ref -m'*) mkdir $WORLD/moving 2>/dev/null && touch $WORLD/project/.git/refs/heads/main.lock && kill -9 $$;;
    esac"#;
    world.program("git", &format!("#!/bin/sh\n{dying}\nexec {} \"$@\"\n", git.display()));
    world.cohort(&format!("land -w {id} --verify true")).ok();
    assert!(world.path("committing").exists() && world.path("moving").exists());
    assert_eq!(world.sh("git log -1 --format=%s; git status -s; ls x").ok(), "X\nx");
    assert_tidy(&world);
}
