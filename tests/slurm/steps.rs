//! A step behaves on a node as it does here.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::cluster::{error, on_cluster};
use crate::support::{BINARY, assert_has, each, is_alive};

/// Leaves a process that `scancel` would miss, and notes its pid in `stray`.
const STRAY: &str = "(setsid sleep 600 & echo $! > stray)";

#[test]
fn logs_follow_a_running_job() {
    on_cluster(|cluster| {
        let id = cluster.run("-- sh -c 'echo early; gate middle; echo late; echo aside >&2; exit 7'");
        let mut logs = cluster.command(BINARY);
        logs.args(["logs", &id, "--follow", "--raw"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut logs = logs.spawn().unwrap();
        let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "early");
        cluster.open("middle");
        assert_eq!(lines.collect::<Vec<_>>(), ["late"]);
        assert_eq!(logs.wait_with_output().unwrap().stderr, b"aside\n");
        assert_eq!(each(&cluster.wait(&id, 1), "exitCode"), json!([7]));
    });
}

#[test]
fn a_timeout_ends_the_whole_tree() {
    on_cluster(|cluster| {
        let id = cluster.chain(&format!("- {{run: '{STRAY}; gate never', timeout: 2s}}"), "");
        assert_eq!(cluster.wait(&id, 1)["reason"], "timeout");
        assert!(!is_alive(cluster.read("stray").trim().parse().unwrap()));
    });
}

#[test]
fn a_cancel_ends_a_running_tree_and_withdraws_a_pending_job() {
    on_cluster(|cluster| {
        let steps =
            format!("- parallel: [{{run: '{STRAY}; gate never'}}, {{run: mark held, slurm: {{args: [--hold]}}}}]");
        let id = cluster.chain(&steps, "");
        cluster.until_reached("never");
        cluster.until_status(&id, |status| status["steps"][1]["slurm"]["reason"] == "JobHeldUser");
        cluster.cohort(&format!("cancel {id}")).ok();
        assert!(!is_alive(cluster.read("stray").trim().parse().unwrap()));
        cluster.wait(&id, 4);
        assert_eq!(cluster.jobs("%T")[1], "CANCELLED");
        assert!(cluster.marks().is_empty());
    });
}

#[test]
fn each_retry_and_each_verify_is_a_job() {
    on_cluster(|cluster| {
        let steps = "
- run: mark work $COHORT_ATTEMPT $SLURM_JOB_ID; echo $COHORT_ATTEMPT; test $COHORT_ATTEMPT != 1
  verify: mark verify $COHORT_ATTEMPT $SLURM_JOB_ID; grep -q 3
  retries: 2
";
        assert_eq!(cluster.wait(&cluster.chain(steps, ""), 0)["output"], "3\n");
        assert_eq!(cluster.marks(), ["work 1 1", "work 2 2", "verify 2 3", "work 3 4", "verify 3 5"]);
    });
}

#[test]
fn a_worktree_is_set_up_and_edited_on_a_node() {
    on_cluster(|cluster| {
        cluster.repository(&[("file", "old\n")]);
        let id = cluster.run("--worktree --worktree-setup 'echo $SLURM_JOB_ID > setup' -- sh -c 'echo $(cat setup) $SLURM_JOB_ID > file'");
        cluster.wait(&id, 0);
        assert_eq!(cluster.read("file"), "old\n");
        cluster.cohort(&format!("apply {id}")).ok();
        assert_eq!(cluster.read("file"), "1 2\n");
        assert_eq!(cluster.sh("git status --porcelain").ok(), " M file");
    });
}

#[test]
fn a_pool_holds_jobs_back_across_runs() {
    on_cluster(|cluster| {
        cluster.cohort("pool heavy 1").ok();
        let first = cluster.run("--pool heavy -- sh -c 'gate first; mark first'");
        cluster.until_reached("first");
        let second = cluster.run("--pool heavy -- mark second");
        cluster.until_status(&second, |status| status["steps"][0]["status"] == "queued");
        assert_eq!(cluster.jobs("%T"), ["RUNNING"]);
        cluster.open("first");
        cluster.wait(&second, 0);
        cluster.wait(&first, 0);
        assert_eq!(cluster.marks(), ["first", "second"]);
    });
}

#[test]
fn a_nested_run_is_refused() {
    on_cluster(|cluster| {
        let id = cluster.chain("- run: cohort run -- mark nested", "");
        assert_eq!(each(&cluster.wait(&id, 1), "exitCode"), json!([2]));
        assert_has(cluster.cohort(&format!("logs {id}")).stderr, &["runs on a cluster cannot start", "backend: local"]);
        assert_eq!(each(&cluster.cohort("list --json").json(), "runId"), json!([id]));
    });
}

#[test]
fn a_step_that_slurm_ends_has_failed_even_if_it_exits_with_0() {
    on_cluster(|cluster| {
        let script = "trap 'exit 0' TERM; gate never & wait";
        let id = cluster.chain(&format!("- run: {script}\n- {{run: mark next, backend: local}}"), "");
        cluster.until_reached("never");
        cluster.admin("scancel 1");
        let result = cluster.wait(&id, 1);
        assert_eq!(result["reason"], "signal");
        assert_has(error(&result), &["from outside"]);
        assert!(cluster.marks().is_empty());
    });
}

#[test]
fn a_state_directory_may_have_any_name() {
    on_cluster(|mut cluster| {
        let odd = cluster.path("it's 100%j $HOME");
        cluster.set("COHORT_HOME", odd.display());
        assert_eq!(cluster.wait(&cluster.run("-- echo fine"), 0)["output"], "fine\n");
    });
}
