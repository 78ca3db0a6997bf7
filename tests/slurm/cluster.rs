//! A cluster for one test, and the means to look at it and to break it.
//!
//! A cluster lives in a network namespace, so a test runs itself again under `with-slurm`.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Output, World, assert_has, is_alive, pid, send, until};

/// The cluster's folder. It is set in the inner run of a test, and survives `with-agents`.
const INSIDE: &str = "COHORT_TEST_CLUSTER";
const KIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kit");

/// A [`World`] whose steps go to Slurm unless they say otherwise.
pub struct Cluster {
    world: World,
    pub dir: PathBuf,
}

pub fn on_cluster(test: impl FnOnce(Cluster)) {
    enter("", &[], test);
}

/// With overrides for `slurm.conf`.
pub fn on_cluster_with(settings: &str, test: impl FnOnce(Cluster)) {
    enter(settings, &[], test);
}

/// The agent CLIs talk to a scripted model in the cluster's network namespace.
pub fn on_cluster_with_agents(test: impl FnOnce(Cluster)) {
    enter("", &["env", "WITH_AGENTS_NETNS=entered", &format!("{KIT}/with-agents")], |mut cluster| {
        let path = format!("{}:{}", cluster.path("bin").display(), env::var("PATH").unwrap());
        cluster.env.extend(env::vars().filter(|(name, _)| !name.starts_with("COHORT_")));
        cluster.set("PATH", path);
        test(cluster);
    });
}

fn enter(settings: &str, wrapper: &[&str], test: impl FnOnce(Cluster)) {
    if let Some(dir) = env::var_os(INSIDE) {
        let mut cluster = Cluster { world: World::new(), dir: dir.into() };
        cluster.world.set("SLURM_CONF", cluster.dir.join("slurm.conf").display());
        cluster.settings("backend = 'slurm'");
        return test(cluster);
    }
    let inner = Command::new(format!("{KIT}/with-slurm"))
        .env("WITH_SLURM_SET", settings)
        .args(["sh", "-c", &format!(r#"{INSIDE}=$WITH_SLURM_DIR exec "$@""#), "sh"])
        .args(wrapper)
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture", "--color=never"])
        .stdin(Stdio::null())
        .output();
    let inner = Output::from(inner.unwrap());
    assert!(inner.code == 0, "{}\n{}", inner.stdout, inner.stderr);
    assert_has(inner.stdout, &["1 passed"]);
}

impl Cluster {
    /// Runs a script as the cluster's administrator. What it starts is no part of the world.
    #[track_caller]
    pub fn admin(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).env("SLURM_CONF", self.dir.join("slurm.conf")).stdin(Stdio::null());
        Output::from(shell.output().unwrap()).ok()
    }

    /// Every job that the controller remembers, oldest first, in a format of `squeue`.
    #[track_caller]
    pub fn jobs(&self, format: &str) -> Vec<String> {
        self.admin(&format!("squeue -h -t all -S i -o '{format}'")).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn until_no_job_is_left(&self) {
        until("no job is pending or running", || self.admin("squeue -h").is_empty());
    }

    /// Signals `slurmctld`, `n1` or `n2`, and waits for it to die.
    pub fn stop(&self, daemon: &str, signal: Signal) {
        let pid = fs::read_to_string(self.dir.join(format!("{daemon}.pid"))).unwrap().trim().parse().unwrap();
        send(pid, signal);
        until(&format!("{daemon} is dead"), || !is_alive(pid));
    }

    pub fn start_controller(&self) {
        self.admin("slurmctld");
        until("the controller answers", || self.admin("scontrol ping || true").contains("is UP"));
    }

    /// Restarts both nodes in a mount namespace that `mounts` has set up in the world's root.
    pub fn give_nodes_a_view(&self, mounts: &str) {
        for node in ["n1", "n2"] {
            self.stop(node, Signal::SIGTERM);
            let root = self.path("");
            let script = format!("cd {}; {mounts}; env -u PWD -u OLDPWD slurmd -N {node}", root.display());
            self.admin(&format!("unshare --mount sh -ec '{script}'"));
        }
        until("both nodes answer", || self.admin("sinfo -hN -o %t") == "idle\nidle");
    }

    /// Kills a run's supervisor, and waits for the run to replace it.
    #[track_caller]
    pub fn kill_supervisor(&self, id: &str) {
        let old = pid(&self.until_status(id, |status| status["pid"].is_number())["pid"]);
        // A guard is in place before the supervisor first sleeps.
        until("it has a sentry", || self.processes().iter().any(|(_, arguments)| arguments.contains("__sentry")));
        send(old, Signal::SIGKILL);
        self.until_status(id, |status| status["pid"].is_number() && status["pid"] != old);
    }

    /// Puts a shell script in front of one of Slurm's commands, which it can call as `$real`.
    pub fn wrap(&self, command: &str, script: &str) {
        let (world, real) = (self.path(""), self.admin(&format!("command -v {command}")));
        self.program(command, &format!("#!/bin/sh\nexport WORLD='{}'\nreal='{real}'\n{script}\n", world.display()));
    }

    pub fn sorted_marks(&self) -> Vec<String> {
        let mut marks = self.marks();
        marks.sort();
        marks
    }
}

/// The `error` of a status, a result or a step.
#[track_caller]
pub fn error(value: &Value) -> &str {
    value["error"].as_str().unwrap_or_else(|| panic!("no error in {value:#}"))
}

impl Deref for Cluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

/// Every test also asserts that it leaves no job behind.
impl Drop for Cluster {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.until_no_job_is_left();
        }
    }
}
