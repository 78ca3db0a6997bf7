//! No attempt runs twice, whatever dies and whenever.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::cluster::{Cluster, error, on_cluster, on_cluster_with};
use crate::support::{assert_has, each, is_alive, pid, send, until};

/// Kills the supervisor as it passes `point` for the second of three jobs.
fn crash_at(point: &str) {
    on_cluster(|mut cluster| {
        let tallies = cluster.path("tallies");
        fs::create_dir(&tallies).unwrap();
        cluster.set(runner::crash::VARIABLE, format!("{}|{point}|2", tallies.display()));
        let id = cluster.chain("- {run: mark $COHORT_STEP, count: 3}", "");
        cluster.wait(&id, 0);

        let passes = fs::read(tallies.join(point)).unwrap_or_default().len();
        assert!(passes >= 2, "{point} was passed {passes} times, so nothing crashed");
        let log = fs::read_to_string(cluster.run_file(&id, "runner.log")).unwrap();
        assert_eq!(log.matches("supervising").count(), 2, "{log}");
        assert_eq!(cluster.sorted_marks(), ["1.1", "1.2", "1.3"]);
        assert_eq!(each(&cluster.status(&id), "attempts"), json!([1, 1, 1]));
        assert_eq!(cluster.jobs("%i"), ["1", "2", "3"]);
    });
}

#[test]
fn a_crash_before_the_name_is_synced() {
    crash_at("slurm.name.before");
}

#[test]
fn a_crash_after_the_name_is_synced() {
    crash_at("slurm.name.after");
}

#[test]
fn a_crash_before_sbatch() {
    crash_at("slurm.sbatch.before");
}

#[test]
fn a_crash_after_sbatch() {
    crash_at("slurm.sbatch.after");
}

fn assert_one_job_ran(cluster: &Cluster, id: &str) {
    cluster.wait(id, 0);
    assert_eq!(cluster.marks(), ["ran"]);
    assert_eq!(cluster.jobs("%i"), ["1"]);
    assert_eq!(cluster.status(id)["steps"][0]["slurm"]["jobId"], "1");
}

#[test]
fn an_sbatch_that_outlives_its_supervisor_is_waited_for() {
    on_cluster(|cluster| {
        cluster.wrap("sbatch", r#"gate sbatch; exec "$real" "$@""#);
        let id = cluster.run("-- mark ran");
        cluster.until_reached("sbatch");
        cluster.kill_supervisor(&id);
        cluster.open("sbatch");
        assert_one_job_ran(&cluster, &id);
    });
}

#[test]
fn an_sbatch_that_times_out_may_have_made_its_job() {
    on_cluster(|cluster| {
        let complaint = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation";
        cluster.wrap("sbatch", &format!(r#""$real" "$@" > /dev/null; echo '{complaint}' >&2; exit 1"#));
        assert_one_job_ran(&cluster, &cluster.run("-- mark ran"));
    });
}

#[test]
fn of_two_jobs_with_one_name_only_one_runs_the_attempt() {
    on_cluster(|cluster| {
        cluster.wrap("sbatch", r#""$real" "$@" > /dev/null; exec "$real" "$@""#);
        let id = cluster.run("-- sh -c 'mark ran; gate end'");
        until("one has given way", || cluster.jobs("%T").contains(&"FAILED".into()));
        cluster.open("end");
        cluster.wait(&id, 0);
        assert_eq!(cluster.marks(), ["ran"]);
    });
}

#[test]
fn a_submit_waits_for_the_controller() {
    on_cluster_with("MessageTimeout=3", |cluster| {
        cluster.stop("slurmctld", Signal::SIGTERM);
        let id = cluster.run("-- mark ran");
        cluster.until_status(&id, |status| status["steps"][0]["slurm"]["reason"] == "the controller does not answer");
        cluster.start_controller();
        assert_one_job_ran(&cluster, &id);
    });
}

#[test]
fn a_killed_keeper_pauses_the_run_in_spite_of_retries() {
    on_cluster(|cluster| {
        let id = cluster.run("--retries 2 -- sh -c 'mark $COHORT_ATTEMPT; gate end'");
        let status = cluster.until_running(&id, 0);
        send(pid(&status["steps"][0]["keeperPid"]), Signal::SIGKILL);
        let paused = cluster.wait(&id, 3);
        assert_eq!(paused["reason"], "lost");
        assert_has(error(&paused), &["Slurm job 1 ended as FAILED", "may still be running"]);
        assert_eq!(cluster.marks(), ["1"]);

        cluster.open("end");
        until("the first copy has ended", || !is_alive(pid(&status["steps"][0]["pid"])));
        cluster.cohort(&format!("resume {id}")).ok();
        cluster.wait(&id, 0);
        assert_eq!(cluster.marks(), ["1", "2"]);
    });
}

#[test]
fn a_forgotten_job_counts_only_if_it_left_an_outcome() {
    on_cluster_with("MinJobAge=2", |cluster| {
        let id =
            cluster.chain("- parallel: [{run: gate end; echo kept}, {run: mark held, slurm: {args: [--hold]}}]", "");
        cluster.until_reached("end");
        cluster.until_status(&id, |status| status["steps"][1]["slurm"]["reason"] == "JobHeldUser");
        let own = cluster.processes().into_iter().filter(|(_, arguments)| arguments.starts_with("cohort __"));
        cluster.kill_together(&own.map(|(pid, _)| pid).collect::<Vec<_>>());
        cluster.open("end");
        cluster.admin("scancel 2");
        until("both are forgotten", || cluster.jobs("%i").is_empty());

        let paused = cluster.wait(&id, 3);
        assert_has(error(&paused), &["Slurm no longer knows the job"]);
        assert_eq!(cluster.cohort(&format!("result {id} --step 1.1")).stdout, "kept\n");
        assert!(cluster.jobs("%i").is_empty() && cluster.marks().is_empty());
    });
}
