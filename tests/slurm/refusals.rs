//! Refusals that pass, and those that do not.

use std::fs;

use serde_json::Value;

use crate::cluster::{Cluster, error, on_cluster};
use crate::support::{assert_has, until};

const OVER_THE_LIMIT: &str = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit
sbatch: error: Batch job submission failed: Job violates accounting/QOS policy' >&2; exit 1";

#[track_caller]
fn until_delayed(cluster: &Cluster, id: &str, words: &str) {
    let says = |step: &Value| step["slurm"]["reason"].as_str().is_some_and(|reason| reason.contains(words));
    cluster.until_status(id, |status| status["steps"].as_array().unwrap().iter().any(says));
}

/// Makes the first step's refusals date from long ago.
fn exhaust_patience(cluster: &Cluster, id: &str) {
    let file = cluster.run_file(id, "steps/1/1/slurm-doubt");
    assert!(file.exists());
    fs::write(file.with_extension("new"), "0").unwrap();
    fs::rename(file.with_extension("new"), file).unwrap();
}

#[test]
fn a_drained_partition_is_waited_for_and_a_cancel_ends_the_wait() {
    on_cluster(|cluster| {
        cluster.admin("scontrol update partitionname=main state=drain");
        let [kept, cancelled] = ["kept", "cancelled"].map(|word| cluster.run(&format!("-- mark {word}")));
        until_delayed(&cluster, &cancelled, "Required partition not available");
        cluster.cohort(&format!("cancel {cancelled}")).ok();
        until_delayed(&cluster, &kept, "Required partition not available");
        cluster.admin("scontrol update partitionname=main state=up");
        cluster.wait(&kept, 0);
        assert_eq!(cluster.marks(), ["kept"]);
    });
}

#[test]
fn a_group_wider_than_the_submit_limit_goes_through() {
    on_cluster(|cluster| {
        cluster.wrap("sbatch", &format!("[ -z \"$(squeue -h)\" ] && exec \"$real\" \"$@\"\n{OVER_THE_LIMIT}"));
        let id = cluster.chain("- parallel: [{run: gate first}, {run: mark second}]", "");
        until_delayed(&cluster, &id, "QOSMaxSubmitJobPerUserLimit");
        assert_eq!(cluster.admin(&format!("find '{}' -name slurm-doubt", cluster.run_file(&id, "").display())), "");
        cluster.open("first");
        cluster.wait(&id, 0);
        assert_eq!(cluster.jobs("%i").len(), 2);
    });
}

#[test]
fn a_submit_limit_that_never_lifts_fails_the_step() {
    on_cluster(|cluster| {
        cluster.wrap("sbatch", OVER_THE_LIMIT);
        let id = cluster.run("-- true");
        until_delayed(&cluster, &id, "QOSMaxSubmitJobPerUserLimit");
        exhaust_patience(&cluster, &id);
        let result = cluster.wait(&id, 1);
        assert_eq!(result["reason"], "spawn");
        assert_has(error(&result), &["after 30 minutes", "QOSMaxSubmitJobPerUserLimit"]);
    });
}

#[test]
fn a_refused_account_is_final_whatever_the_site_prints() {
    on_cluster(|cluster| {
        let banner = "yes 'sbatch: Connection to scratch is temporarily slow' | head -n 50 >&2";
        let verdict = "Batch job submission failed: Invalid account or account/partition combination specified";
        cluster.wrap("sbatch", &format!("mark asked; {banner}; echo 'sbatch: error: {verdict}' >&2; exit 1"));
        assert_has(error(&cluster.wait(&cluster.run("-- true"), 1)), &[verdict]);
        assert_eq!(cluster.marks(), ["asked"]);
    });
}

#[test]
fn a_dependency_that_can_never_be_met_leaves_the_queue() {
    on_cluster(|cluster| {
        let failing = cluster.admin("sbatch --parsable --hold --output=/dev/null --wrap=false");
        let id = cluster.chain(&format!("- {{run: 'true', slurm: {{args: ['--dependency=afterok:{failing}']}}}}"), "");
        until_delayed(&cluster, &id, "Dependency");
        cluster.admin(&format!("scontrol release {failing}"));
        assert_has(error(&cluster.wait(&id, 1)), &["DependencyNeverSatisfied"]);
    });
}

#[test]
fn a_node_limit_is_given_time_to_lift() {
    on_cluster(|cluster| {
        cluster.admin("scontrol update nodename=n2 state=drain reason=test");
        let [lifted, lasting] = [(); 2].map(|()| cluster.chain("- {run: 'true', slurm: {args: [--nodes=2]}}", ""));
        // A job that is beyond the limit when it is submitted has the reason `PartitionConfig`.
        until("both are pending", || cluster.jobs("%T") == ["PENDING"; 2]);
        cluster.admin("scontrol update partitionname=main maxnodes=1");
        until_delayed(&cluster, &lasting, "PartitionNodeLimit");
        exhaust_patience(&cluster, &lasting);
        assert_has(error(&cluster.wait(&lasting, 1)), &["after 30 minutes", "PartitionNodeLimit"]);
        until_delayed(&cluster, &lifted, "PartitionNodeLimit");
        cluster.admin("scontrol update partitionname=main maxnodes=2; scontrol update nodename=n2 state=resume");
        cluster.wait(&lifted, 0);
    });
}
