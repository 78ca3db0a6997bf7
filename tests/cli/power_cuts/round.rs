//! One run in a new project, from `cohort run` to `cohort rm`, with cuts all along the way.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use super::chains::{CHAINS, Chain};
use super::disk::Disks;
use super::oracle::{self, Checked, Finding, succeeds};
use crate::support::*;

/// The longest wait for a cut at a random moment: about as long as a step or an `apply` takes.
const LONGEST_DELAY_MS: u64 = 150;

pub struct Round<'a, 'w> {
    world: &'w World,
    disk: &'a mut Disks<'w>,
    random: &'a mut Rng,
    chain: &'static Chain,
    id: String,
    /// The status of each step that has been seen complete, as it was then.
    complete: BTreeMap<String, Value>,
    /// When each cut came.
    pub cuts: Vec<&'static str>,
}

impl<'a, 'w> Round<'a, 'w> {
    /// Clears away the round before, however it ended, and submits a chain.
    pub fn start(world: &'w World, disk: &'a mut Disks<'w>, random: &'a mut Rng) -> Round<'a, 'w> {
        let chain = &CHAINS[random.usize(..CHAINS.len())];
        world.kill_everything();
        for folder in ["disk1/state", "disk2/project", "disk3/home"].map(|name| world.path(name)) {
            if folder.exists() {
                fs::remove_dir_all(&folder).unwrap();
            }
            fs::create_dir(folder).unwrap();
        }
        for (path, contents) in chain.files_before() {
            world.write(&path, contents);
        }
        world.repository(&[]);
        disk.sync();

        // Most runs are resumed instead, since a retry waits half a second.
        let retries = if random.usize(..4) == 0 { 1 } else { 0 };
        let id = world.chain(chain.yaml, &format!("task --retries {retries} {}", chain.flags));
        Round { world, disk, random, chain, id, complete: BTreeMap::new(), cuts: Vec::new() }
    }

    pub fn play(&mut self) -> Checked {
        self.cut_the_run()?;
        self.check_the_complete_run()?;
        if self.chain.has_worktrees() {
            self.cut_an_apply()?;
            self.cut_after_an_apply()?;
        }
        self.world.until_quiet();
        oracle::repository_is_sound(self.world)
    }

    fn cut(&mut self, moment: &'static str) {
        self.cuts.push(moment);
        self.disk.cut();
    }

    fn random_delay(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(..LONGEST_DELAY_MS))
    }

    /// Cuts again and again, recoveries included, until the run is complete.
    fn cut_the_run(&mut self) -> Checked {
        loop {
            let moment = match self.random.usize(..8) {
                0 => {
                    self.drive_until(|_| false)?;
                    "after the run"
                }
                1..=3 => {
                    let before = self.complete.len();
                    self.drive_until(|round| round.complete.len() > before)?;
                    "after a step"
                }
                _ => {
                    let due = Instant::now() + self.random_delay();
                    self.drive_until(|_| Instant::now() >= due)?;
                    "at random"
                }
            };
            self.cut(moment);

            let status = succeeds(self.world, &format!("cohort status {} --json", self.id))?.json();
            self.note_complete_steps(&status);
            self.check_complete_steps()?;
            if status["state"] == "complete" {
                return Ok(());
            }
        }
    }

    /// Watches the run and resumes what is lost, until `condition` holds or the run is complete.
    fn drive_until(&mut self, condition: impl Fn(&Round) -> bool) -> Checked {
        until_some("the run gets further", || {
            // A cut can leave this file empty, until a supervisor writes it again.
            let status: Value =
                serde_json::from_slice(&fs::read(self.world.run_file(&self.id, "status.json")).ok()?).ok()?;
            self.note_complete_steps(&status);
            match status["state"].as_str().unwrap() {
                "complete" => Some(Ok(())),
                "queued" | "running" => condition(self).then_some(Ok(())),
                _ => self.resume_if_lost().err().map(Err),
            }
        })
    }

    fn resume_if_lost(&self) -> Checked {
        let result = self.world.cohort(&format!("wait {} --json --timeout 100s", self.id)).json();
        if result["reason"] == "lost" {
            succeeds(self.world, &format!("cohort resume {}", self.id))?;
        } else if result["state"] != "complete" {
            return Err(Finding::Broken(format!("the run stopped with {}: {}", result["reason"], result["error"])));
        }
        Ok(())
    }

    fn note_complete_steps(&mut self, status: &Value) {
        for step in status["steps"].as_array().unwrap().iter().filter(|step| step["status"] == "complete") {
            self.complete.entry(step["id"].as_str().unwrap().to_owned()).or_insert_with(|| step.clone());
        }
    }

    fn check_complete_steps(&self) -> Checked {
        for step in self.chain.steps {
            if let Some(status) = self.complete.get(step.id) {
                oracle::work_is_whole(self.world, &self.id, step, status)?;
            }
        }
        Ok(())
    }

    fn check_the_complete_run(&self) -> Checked {
        let result = succeeds(self.world, &format!("cohort wait {} --json --timeout 100s", self.id))?.json();
        self.world.until_quiet();
        assert_eq!(self.complete.len(), self.chain.steps.len(), "{result}");
        for step in result["results"].as_array().unwrap() {
            oracle::ran_as_recorded(self.world, &self.id, &self.complete[step["id"].as_str().unwrap()], step)?;
        }
        oracle::checkout_is(self.world, "the complete run", &self.chain.files_unapplied())?;
        oracle::repository_is_sound(self.world)
    }

    fn cut_an_apply(&mut self) -> Checked {
        let (before, after) = (self.chain.files_unapplied(), self.chain.files_applied());
        let mut command = self.world.command(BINARY);
        let mut apply = command.args(["apply", &self.id]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // It writes for so short a time that a random moment seldom falls there.
        if self.random.bool() {
            until("apply writes", || oracle::checkout(self.world) != before || apply.try_wait().unwrap().is_some());
        } else {
            std::thread::sleep(self.random_delay());
        }
        let had_succeeded = apply.try_wait().unwrap().is_some_and(|status| status.success());
        self.cut("during apply");
        apply.wait().unwrap();
        if had_succeeded {
            oracle::checkout_is(self.world, "a finished apply", &after)
        } else {
            oracle::checkout_is_between(self.world, &before, &after)
        }
    }

    fn cut_after_an_apply(&mut self) -> Checked {
        succeeds(self.world, &format!("cohort apply {}", self.id))?;
        if self.random.bool() {
            self.cut("after apply");
        } else {
            succeeds(self.world, &format!("cohort rm {}", self.id))?;
            self.cut("after apply and rm");
        }
        oracle::checkout_is(self.world, "a finished apply", &self.chain.files_applied())
    }
}
