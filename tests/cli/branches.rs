//! A run's work as commits, runs that are stacked on it, and finding the work that is left.

use serde_json::{Value, json};

use crate::support::*;

pub fn repository() -> World {
    let world = World::new();
    world.repository(&[("a", "1\n2\n3\n4\n5\n6\n7\n8\n")]);
    world
}

pub fn finished(world: &World, script: &str, flags: &str) -> String {
    let id = world.chain(
        &json!([{"run": format!("cat >/dev/null; {script}"), "task": "{task}"}]).to_string(),
        &format!("--worktree {flags}"),
    );
    world.wait(&id, 0);
    id
}

#[test]
fn a_branch_has_the_steps_commits_and_one_more_and_nothing_that_was_uncommitted() {
    let world = repository();
    world.sh("sed -i s/8/mine/ a; echo secret > notes").ok();
    let id = finished(&world, "sed -i s/1/one/ a; git add -A; git commit -qm 'Spell one' -m Why; touch b", "'Tidy up'");
    let made = world.cohort(&format!("apply {id} --branch")).code(0);
    assert_eq!(made.stdout, format!("cohort/{id}\n"));
    assert_has(&made.stderr, &["2 commits", "a, notes"]);

    let log = world.sh(&format!("git log --format='%an %cn %s: %b' --name-only main..cohort/{id} | grep .")).ok();
    assert_eq!(log, format!("Test Test Tidy up: Cohort-Run: {id}\nb\nTest Test Spell one: Why\na"));
    assert_eq!(world.sh(&format!("git log -p cohort/{id} | grep -c 'mine\\|secret'")).stdout, "0\n");
    assert_eq!(world.sh("git status --short").ok(), " M a\n?? notes");

    assert_eq!(world.cohort(&format!("apply {id} --branch --json")).json()["outcome"], "already_applied");
    world.cohort(&format!("apply {id} --branch main")).refused(&["main exists"]);
    world.cohort(&format!("apply {id} --branch 'a b'")).refused(&["cannot name"]);
    world.cohort(&format!("rm {id}")).ok();
}

#[test]
fn work_that_needs_uncommitted_files_makes_no_branch_and_names_them() {
    let world = repository();
    world.sh("echo draft > notes").ok();
    let id = finished(&world, "echo more >> notes; touch b", "");
    assert_has(world.cohort(&format!("apply {id} --branch")).code(1).stderr, &["uncommitted changes to notes"]);
    world.cohort(&format!("apply {} --branch", finished(&world, "true", ""))).refused(&["no changes"]);
    assert_eq!(world.sh("git branch").ok(), "* main");
}

#[test]
fn commits_are_signed_if_the_users_are() {
    let world = repository();
    let id = finished(&world, "touch b; git add b; git commit -qm own; touch c", "");
    let signature = "-----BEGIN PGP SIGNATURE-----\\nx\\n-----END PGP SIGNATURE-----\\n";
    world.program(
        "sign",
        &format!("#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; printf -- '{signature}'\n"),
    );
    world.sh("git config commit.gpgSign true; git config gpg.program false").ok();
    world.cohort(&format!("apply {id} --branch b")).refused(&["could not be made", "sign"]);
    world.sh(&format!("git config gpg.program sign; cohort apply {id} --branch b")).ok();
    assert_eq!(world.sh("git rev-list main..b | git cat-file --batch | grep -c ^gpgsig").ok(), "2");
}

#[test]
fn a_run_is_stacked_on_a_ref_or_on_another_runs_work_and_stays_there_in_a_rerun() {
    let world = repository();
    let first = finished(&world, "touch b", "First");
    world.sh("touch mine").ok();
    let second = finished(&world, "touch c; echo *", &format!("Second --base {first}"));
    assert_eq!(world.cohort(&format!("result {second}")).ok(), "a b c");
    world.cohort(&format!("rm --force {first}")).ok();
    assert_eq!(world.cohort(&format!("rerun {second} --from 1 -w")).ok(), "a b c");
    world.cohort("apply last --branch both").ok();
    assert_eq!(world.sh("git log --format=%s both").ok(), "Second\nFirst\nfirst");

    assert_eq!(world.cohort("run -w --base both~1 -- ls").ok(), "a\nb");
    world.cohort("run --base nowhere -- ls").refused(&["no commit and no run"]);
}

#[test]
fn a_stat_counts_lines_by_file() {
    let world = repository();
    let id = finished(&world, "sed -i '1d;2s/2/two/' a; printf '\\0' > 'b c'", "");
    assert_eq!(
        world.cohort(&format!("diff {id} --stat --json")).json()[0]["files"],
        json!([{"path": "a", "added": 1, "removed": 2}, {"path": "b c", "added": null, "removed": null}])
    );
    assert_has(world.cohort(&format!("diff {id} --stat")).ok(), &["+1", "-2", "binary", "2 files"]);
}

#[test]
fn a_list_shows_tasks_and_finds_what_needs_a_person() {
    let mut world = repository();
    world.set("API_KEY", "sk-123456789");
    let [taken, left] =
        ["Taken", "'Left with sk-123456789'"].map(|task| finished(&world, "touch $COHORT_RUN_ID", task));
    world.cohort(&format!("apply {taken} --branch")).ok();
    let failed = world.run("--cwd .. -- false");
    world.wait(&failed, 1);

    let listed = |flags: &str| -> Value { each(&world.cohort(&format!("list --json {flags}")).json(), "runId") };
    assert_eq!(listed("--unapplied"), json!([left]));
    assert_eq!(listed("--attention"), json!([failed, left]));
    assert_eq!(listed("--here --since 1h"), json!([left, taken]));
    assert_eq!(listed("--since 1ms"), json!([]));
    assert_has(world.cohort("list").ok(), &["Left with [hidden]", "Taken"]);
}
