//! Nodes that do not see what the submitting host sees.

use crate::cluster::{error, on_cluster};
use crate::support::assert_has;

#[test]
fn the_pin_is_checked_on_the_node() {
    on_cluster(|cluster| {
        cluster.program("tool", "#!/bin/sh\nmark pinned\n");
        cluster.program("other", "#!/bin/sh\nmark other\n");
        cluster.give_nodes_a_view("mount --bind bin/other bin/tool");
        let id = cluster.run("--retries 2 -- tool");
        let paused = cluster.wait(&id, 3);
        assert_eq!(paused["reason"], "runtime_changed");
        assert_has(error(&paused), &["on the node", "bin/tool"]);
        assert!(cluster.marks().is_empty());

        cluster.until_no_job_is_left();
        cluster.give_nodes_a_view("true");
        cluster.cohort(&format!("resume {id}")).ok();
        cluster.wait(&id, 0);
        assert_eq!(cluster.marks(), ["pinned"]);
    });
}

#[test]
fn a_working_directory_that_the_node_lacks_is_an_error() {
    on_cluster(|cluster| {
        cluster.write("only-here/file", "");
        cluster.give_nodes_a_view("mount -t tmpfs none project");
        let result = cluster.wait(&cluster.chain("- {run: mark ran, cwd: only-here}", ""), 1);
        assert_eq!(result["reason"], "spawn");
        assert_has(error(&result), &["the working directory", "project/only-here"]);
        assert!(cluster.marks().is_empty());
    });
}

#[test]
fn a_state_directory_that_the_node_cannot_see_is_an_error() {
    on_cluster(|cluster| {
        cluster.give_nodes_a_view("mkdir -p -m 700 state; mount -t tmpfs none state");
        let result = cluster.wait(&cluster.run("-- mark ran"), 1);
        assert_eq!(result["reason"], "spawn");
        assert_has(error(&result), &["the node cannot see the state directory", "shared filesystem"]);
        assert!(cluster.marks().is_empty());
    });
}

#[test]
fn a_step_is_confined_on_its_node_or_does_not_run() {
    on_cluster(|cluster| {
        let result = cluster.wait(&cluster.chain("- {run: touch here; mark ran, sandbox: true}", ""), 1);
        assert_has(error(&result), &["denied a write"]);
        cluster.sh("rm here; mkdir ../tools; cp $(command -v bwrap) ../tools; ln -s ../tools/bwrap ../bin").ok();
        cluster.give_nodes_a_view("mount -t tmpfs none tools");
        let result = cluster.wait(&cluster.chain("- {run: touch here, sandbox: true}", ""), 1);
        assert_has(error(&result), &["is not on this machine", "install the package"]);
        assert!(cluster.marks().is_empty() && !cluster.path("project/here").exists());
    });
}
