use serde_json::json;
use std::path::Path;

use crate::agents::replaying;
use crate::support::*;

fn repository() -> World {
    let world = World::new();
    world.repository(&[("file", "1\n2\n3\n4\n5\n6\n7\n8\n"), (".gitignore", "node_modules\n"), ("sub/inner", "")]);
    world
}

/// Everything of the user's that a worktree must leave alone.
fn checkout(world: &World) -> String {
    world.sh("git --no-optional-locks status --short; git diff --cached; git branch --all; git stash list; git worktree list | wc -l; cksum .git/index").ok()
}

#[test]
fn a_tree_has_the_uncommitted_work_and_leaves_the_checkout_alone() {
    let world = repository();
    world.sh("echo staged > staged; git add staged; echo edited > file; echo untracked > untracked").ok();
    let before = checkout(&world);
    let id = world.chain(
        "[{run: 'gate a; cat ../file ../staged ../untracked; echo one > new'}, {run: 'cat - new; pwd'}, {run: cat}]",
        "--worktree --cwd sub",
    );
    world.write("untracked", "changed after the submit\n");
    world.open("a");
    let result = world.wait(&id, 0);
    assert_eq!(
        result["output"],
        format!(
            "edited\nstaged\nuntracked\none\n{}/sub\n",
            Path::new(&world.env["COHORT_HOME"]).join("trees").join(&id).display()
        )
    );
    assert_eq!(checkout(&world), before);
    assert_has(world.cohort(&format!("status {id}")).ok(), &["1 file changed", "cohort apply"]);
    assert_eq!(world.cohort(&format!("diff {id}")).ok().matches("diff --git").count(), 1);
}

#[test]
fn a_failed_steps_commits_and_binary_files_survive_hostile_settings_and_gc() {
    let world = repository();
    let hostile = r#"printf '#!/bin/sh\nexit 1\n' > .git/hooks/post-checkout; chmod +x .git/hooks/post-checkout; cp .git/hooks/post-checkout .git/hooks/reference-transaction
        for s in commit.gpgSign=true diff.noprefix=true color.ui=always status.showUntrackedFiles=no diff.external=false apply.whitespace=error; do git config ${s%=*} ${s#*=}; done"#;
    world.sh(hostile).ok();
    world.write("../step.sh", r"echo 'committed ' > c; git add c; git -c core.hooksPath=/dev/null commit -q --no-gpg-sign -m 'by the step'; printf '\0\1\377' > data.bin; rm file; exit 1");
    let id = world.run("--worktree -- sh -c 'sh $WORLD/step.sh'");
    let reference = world.wait(&id, 1)["results"][0]["worktree"]["ref"].clone();

    assert_has(world.cohort("gc --older-than 0").ok(), &["kept", "not applied"]);
    assert_has(world.sh(&format!("git gc -q --prune=now; git log {reference}")).ok(), &["by the step"]);
    assert_has(world.cohort(&format!("apply {id}")).code(0).stderr, &["did not complete"]);
    world.cohort(&format!("apply {id} --step 1")).ok();
    assert_eq!(world.sh("cat c; od -An -to1 data.bin; ls").ok(), "committed \n 000 001 377\nc\ndata.bin\nsub");
    world.write(&format!(".git/refs/cohort/{id}/run.lock"), "left by a power cut");
    assert_has(world.cohort("gc --older-than 0").ok(), &["removed"]);
    assert_eq!(world.sh("git for-each-ref refs/cohort; find .git/ -name '*.lock'").ok(), "");
}

#[test]
fn each_step_applies_whole_or_not_at_all() {
    let world = repository();
    let steps = "[{parallel: [{run: sed -i s/1/one/ file}, {run: 'sed -i s/1/uno/ file; echo > also'}, {run: 'sed -i s/8/eight/ file; chmod +x file'}], worktree: true}]";
    let id = world.chain(steps, "");
    world.wait(&id, 0);
    world.sh("sed -i s/4/four/ file").ok();
    let applied = world.cohort(&format!("apply {id} --json")).code(1).json();
    assert_eq!(
        (each(&applied, "outcome"), &applied[1]["files"]),
        (json!(["applied", "conflict", "applied"]), &json!(["file"]))
    );
    assert_eq!(
        world.sh("test -x file && cat file; git status --short").ok(),
        "one\n2\n3\nfour\n5\n6\n7\neight\n M file"
    );
    assert_eq!(
        each(&world.cohort(&format!("apply {id} --json")).json(), "outcome"),
        json!(["already_applied", "conflict", "already_applied"])
    );
    assert_has(world.cohort(&format!("rm {id}")).code(1).stdout, &["step 1.2 were not applied"]);
    world.cohort(&format!("rm {id} --force")).ok();
}

#[test]
fn what_the_set_up_brings_in_stays_out_of_the_result() {
    let world = repository();
    world.settings("[worktree]\nsetup = 'mkdir node_modules conf; echo secret | tee .env > conf/local; echo 9 >> file'\nsetupTimeout = '1h'");
    let id = world.run("--worktree -- sh -c 'test -d node_modules && cat .env > /dev/null && echo work > conf/mine && git add -A && git commit -qm all'");
    world.wait(&id, 0);
    world.cohort(&format!("apply {id}")).ok();
    assert_eq!(world.sh("git status --short -uall").ok(), "?? conf/mine");

    world.settings("[worktree]\nsetup = 'sleep 1000'\nsetupTimeout = '50ms'");
    let result = world.wait(&world.run("--worktree -- mark never"), 1);
    assert_eq!((&result["reason"], world.marks().len()), (&json!("timeout"), 0));
}

#[test]
fn a_retry_and_a_resume_keep_the_work_so_far() {
    let world = repository();
    let id = world.run("--worktree --retries 1 -- sh -c 'echo $COHORT_ATTEMPT >> log; test $COHORT_ATTEMPT = 3'");
    world.wait(&id, 1);
    world.cohort(&format!("resume {id}")).ok();
    world.wait(&id, 0);
    world.cohort(&format!("apply {id}")).ok();
    assert_eq!(world.read("log"), "1\n2\n3\n");
}

#[test]
fn a_tree_is_kept_when_a_commit_could_not_hold_all_of_it() {
    let world = repository();
    for script in [
        "git init -q nested; echo work > nested/f",
        "git update-index --assume-unchanged file; echo work > file",
        "rm .git; echo work > file",
    ] {
        let id = world.run(&format!("--worktree -- sh -c '{script}'"));
        let tree = world.wait(&id, script.starts_with("rm").into())["results"][0]["worktree"].clone();
        assert!(tree["kept"].is_string(), "{script}");
        world.sh(&format!("grep -rq work {}", tree["path"])).ok();
        assert_has(world.cohort(&format!("rm {id}")).code(1).stdout, &["was kept"]);
    }
}

#[test]
fn twelve_runs_at_once_all_start_and_leave_nothing_behind() {
    let world = repository();
    let before = checkout(&world);
    world.sh("for i in $(seq 12); do cohort run --worktree -- sh -c \"echo > $i; gate a\" & done; wait").ok();
    until("all are running", || {
        each(&world.cohort("list --json").json(), "steps")
            .as_array()
            .unwrap()
            .iter()
            .all(|steps| steps[0]["pid"].is_number())
    });
    world.open("a");
    world.cohort("wait").code(0);
    assert_eq!(world.cohort("list --state complete --json").json().as_array().unwrap().len(), 12);
    assert_eq!(checkout(&world), before);
}

#[test]
fn a_worktree_needs_a_repository_with_a_commit() {
    let world = World::new();
    world.cohort("run --worktree -- true").refused(&["not a git repository"]);
    world.sh("git init -q").ok();
    world.cohort("run --worktree -- true").refused(&["no commit"]);
}

#[test]
fn the_lint_example_merges_what_passed_and_retries_the_rest() {
    let mut world = replaying();
    let names: Vec<String> = (1..=30).map(|number| format!("src/file {number}.txt")).collect();
    world.repository(&names.iter().map(|name| (name.as_str(), "bad\n")).collect::<Vec<_>>());
    world.program("lint", "#!/bin/sh\n! grep -rnH --include '*.txt' bad \"$@\"\n");
    world.set("LINT", "lint");
    world.set("TEST", "true");
    world.set("AFTER", r#"case $COHORT_ITEM in *0.txt) [ -z "$SMARTER" ] || echo good > "$COHORT_ITEM";; *) echo good > "$COHORT_ITEM";; esac"#);
    let id = world.run(&format!("--max-cost 1 {}", fixture("chains/fix-lints.chain.yaml")));
    assert_eq!(world.wait(&id, 0)["failedSteps"], 3);
    assert_eq!(
        world.sh(&format!("cohort apply {id} > /dev/null; git status --short | wc -l; lint . | wc -l")).ok(),
        "27\n3"
    );

    world.sh(&format!("SMARTER=1 cohort resume {id} --failed")).ok();
    assert_eq!(world.wait(&id, 0)["totalTokens"]["total"], 120 * (27 + 3 * 4));
    assert_eq!(world.sh(&format!("cohort apply {id} > /dev/null && lint .")).ok(), "");
}

#[test]
fn a_shared_tree_applies_as_one_net_change() {
    let world = repository();
    let steps = "[{run: 'echo one >> log; echo > scratch; test -e $WORLD/fixed', continueOnError: true}, {run: 'gate a; echo two >> log; rm scratch; rm -r sub; echo > sub', needs: []}]";
    let id = world.chain(steps, "--worktree");
    world.until_status(&id, |status| status["steps"][0]["status"] == "failed");
    world.open("a");
    world.wait(&id, 0);
    assert!(!world.cohort(&format!("diff {id}")).ok().contains("scratch"));
    world.write("../fixed", "");
    world.cohort(&format!("resume {id} --failed")).ok();
    world.wait(&id, 0);

    world.write("log", "the user's\n");
    assert_has(world.cohort(&format!("apply {id}")).code(1).stderr, &["git apply --3way"]);
    assert_eq!(world.sh("git status --short; mv log mine").ok(), "?? log");
    world.cohort(&format!("apply {id}")).ok();
    assert_eq!((world.read("log"), world.read("sub")), ("one\ntwo\none\n".into(), "\n".into()));
    world.cohort(&format!("rm {id}")).ok();
}

#[test]
fn personal_git_settings_and_submodules_hide_no_work() {
    let world = repository();
    world.sh("git config core.fileMode false").ok();
    world.run("--worktree --wait -- sh -c 'echo work > NOTES.md; chmod +x file'");
    assert_has(world.cohort("diff last").ok(), &["NOTES.md", "new mode 100755"]);

    world.sh("mkdir lib; git update-index --add --cacheinfo 160000 $(git rev-parse HEAD) lib; git commit -qm lib").ok();
    world.run("--worktree --wait -- sh -c 'echo work > lib/new'");
    assert_has(world.cohort("diff last").stderr, &["was kept"]);
}

#[test]
fn a_supervisor_killed_while_git_is_at_work_is_replaced() {
    let world = repository();
    world.program("git", "#!/bin/sh\ncase \"$*\" in *read-tree*) gate git;; esac\nexec /usr/bin/git \"$@\"\n");
    let id = world.run("--worktree -- mark ran");
    world.until_reached("git");
    let supervisor = world.processes().into_iter().find(|(_, arguments)| arguments.contains("__supervise")).unwrap().0;
    send(supervisor, nix::sys::signal::SIGKILL);
    world.open("git");
    world.until_state(&id, "complete");
    assert_eq!(world.marks(), ["ran"]);
}
