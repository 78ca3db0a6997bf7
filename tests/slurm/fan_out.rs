//! One wide run, through everything that can happen to it.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, error, on_cluster_with_agents};
use crate::support::{assert_has, each, is_alive, pid, until};

const CHAIN: &str = r#"
- agent: pi
  task: "BASH:mark agent $SLURM_JOB_ID; gate agent\nSAY:[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16]"
  outputSchema: {type: array}
  as: items
- expand: {from: {output: items}, item: item}
  parallel: {run: 'mark start $COHORT_ITEM; gate $COHORT_ITEM; mark end $COHORT_ITEM; echo $COHORT_ITEM'}
  concurrency: 16
  retries: 3
  collect: {as: all}
- {agent: claude, task: "SAY:all done"}
"#;

/// Item `n` is the step at index `n`.
fn items(status: &Value, fits: impl Fn(&Value) -> bool) -> Vec<usize> {
    (1..=16).filter(|&item| fits(&status["steps"][item])).collect()
}

fn is_at_work(step: &Value) -> bool {
    step["status"] == "running" && step["pid"].is_number()
}

fn count(cluster: &Cluster, mark: &str) -> usize {
    cluster.marks().iter().filter(|line| *line == mark).count()
}

#[test]
fn sixteen_ways_through_a_killed_supervisor_a_restarted_controller_a_killed_node_and_a_cancel() {
    on_cluster_with_agents(|cluster| {
        let id = cluster.chain(CHAIN, "");
        let open = |items: &[usize]| items.iter().for_each(|item| cluster.open(&item.to_string()));

        // The agent is in the middle of a tool call.
        cluster.until_reached("agent");
        cluster.until_status(&id, |status| status["steps"][0]["currentTool"].is_string());
        cluster.kill_supervisor(&id);
        cluster.open("agent");

        let status = cluster.until_status(&id, |status| {
            items(status, is_at_work).len() == 8 && items(status, |step| step["slurm"]["state"] == "PENDING").len() == 8
        });
        let on = |node: &str| items(&status, |step| step["slurm"]["node"] == node);
        let (on_n1, on_n2) = (on("n1"), on("n2"));
        assert_eq!((on_n1.len(), on_n2.len()), (4, 4));
        cluster.kill_supervisor(&id);

        // Two tasks finish while there is no controller, and two others take their places after it.
        cluster.stop("slurmctld", Signal::SIGTERM);
        open(&on_n1[..2]);
        cluster.until_status(&id, |status| items(status, |step| step["status"] == "complete") == on_n1[..2]);
        cluster.start_controller();
        let status = cluster.until_status(&id, |status| items(status, is_at_work).len() == 8);
        assert_eq!(cluster.jobs("%j").len(), 17);

        // The dead node's processes go on until they are told to stop.
        cluster.stop("n2", Signal::SIGKILL);
        cluster.until_status(&id, |status| on_n2.iter().all(|&item| status["steps"][item]["status"] != "running"));
        until("the dead node's tasks have stopped", || {
            !on_n2.iter().any(|&item| is_alive(pid(&status["steps"][item]["pid"])))
        });
        // The jobs that were still pending are withdrawn, and those at work on the other node finish.
        let withdrawn = items(&status, |step| step["slurm"]["state"] == "PENDING");
        cluster.until_status(&id, |status| items(status, |step| step["status"] == "pending") == withdrawn);
        let others: Vec<usize> = (1..=16).filter(|item| !on_n2.contains(item)).collect();
        open(&others);
        let paused = cluster.wait(&id, 3);
        assert_eq!(paused["reason"], "lost");
        assert_has(error(&paused), &["the node n2 of Slurm job", "failed"]);
        let finished: Vec<usize> = others.iter().copied().filter(|item| !withdrawn.contains(item)).collect();
        assert_eq!((items(&cluster.status(&id), |step| step["status"] == "complete"), withdrawn.len()), (finished, 6));
        assert_eq!(cluster.jobs("%j").len(), 17, "`retries` must not apply");

        cluster.admin("slurmd -N n2");
        cluster.cohort(&format!("resume {id}")).ok();
        until("they have started again", || on_n2.iter().all(|item| count(&cluster, &format!("start {item}")) == 2));
        let status = cluster.until_status(&id, |status| {
            items(status, is_at_work) == on_n2 && items(status, |step| step["status"] == "complete") == others
        });
        cluster.cohort(&format!("cancel {id}")).ok();
        assert!(!on_n2.iter().any(|&item| is_alive(pid(&status["steps"][item]["pid"]))));
        cluster.wait(&id, 4);
        cluster.until_no_job_is_left();

        open(&on_n2);
        cluster.cohort(&format!("resume {id}")).ok();
        let result = cluster.wait(&id, 0);
        assert_eq!(result["output"], "all done");
        let outputs = each(&result, "output");
        for item in 1..=16 {
            let starts = if on_n2.contains(&item) { 3 } else { 1 };
            let marks = ["start", "end"].map(|mark| count(&cluster, &format!("{mark} {item}")));
            assert_eq!((marks, &outputs[item]), ([starts, 1], &json!(format!("{item}\n"))), "item {item}");
        }
        let agent = &cluster.status(&id)["steps"][0];
        assert_eq!(count(&cluster, &format!("agent {}", agent["slurm"]["jobId"].as_str().unwrap())), 1);
        assert_eq!((&agent["attempts"], &agent["tokens"]["total"]), (&json!(1), &json!(240)));
    });
}
