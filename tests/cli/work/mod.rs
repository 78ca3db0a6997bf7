//! A piece of work keeps its identity through follow-ups, races and removals, with and without the sandbox.

/// Makes two tests of each function that takes a [`Project`]: one plain, and one whose first runs are confined.
macro_rules! plain_and_confined {
    ($($name:ident),* $(,)?) => {
        mod plain {
            $(#[test]
            fn $name() {
                super::$name(&super::Project::new(false));
            })*
        }

        mod confined {
            $(#[test]
            #[ignore = "needs bubblewrap"]
            fn $name() {
                let project = super::Project::new(true);
                super::$name(&project);
                project.assert_all_was_confined();
            })*
        }
    };
}

mod batch_commands;
mod best_of;
mod dependencies;
mod follow_ups;
mod notices;
mod protected;
mod queue;
#[cfg(target_os = "linux")]
mod races;
mod rebuilds;
mod rechecks;
mod reinstalls;
mod removals;
mod repeats;
mod reviews;
mod rewrites;
mod sequences;
mod stashes;
mod states;
mod submodules;
mod ticks;
mod uncommitted;

use std::fs;
use std::ops::Deref;

use serde_json::{Value, json};

use crate::sandbox::OPEN;
use crate::support::*;
use crate::talk::live;

/// `probe` records whether it runs in a sandbox.
const PROBE: &str = r#"#!/bin/sh
if [ "$(readlink /proc/self/ns/mnt)" = "$TEST_MOUNTS" ]; then : > "$WORLD/unconfined"; else : > "$WORLD/confined"; fi
"#;
/// `check NAME` marks its name, and passes unless the tree has the file `breaks-NAME`.
const CHECK: &str = "#!/bin/sh\nprobe; mark \"$1\"; test ! -e \"breaks-$1\"\n";

const LAND: &str = "--land --verify 'check own'";

/// A world with a repository, the agent `live`, and the programs `probe` and `check`.
pub struct Project {
    world: World,
    /// What each first run is submitted with. Later runs must come by their sandbox themselves.
    flags: String,
}

impl Deref for Project {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Project {
    fn new(is_confined: bool) -> Project {
        let mut world = live();
        world.set("TEST_MOUNTS", fs::read_link("/proc/self/ns/mnt").unwrap_or_default().display());
        world.program("probe", PROBE);
        world.program("check", CHECK);
        world.repository(&[("a", "1\n")]);
        Project { world, flags: if is_confined { OPEN.into() } else { String::new() } }
    }

    fn assert_all_was_confined(&self) {
        assert!(self.path("confined").exists(), "nothing probed its sandbox");
        assert!(!self.path("unconfined").exists(), "something ran outside the sandbox");
    }

    /// Submits an agent that runs `script` in a worktree.
    #[track_caller]
    fn start(&self, script: &str, flags: &str) -> String {
        self.run(&format!("--worktree {} {flags} live 'DO probe; {script}'", self.flags))
    }

    /// As [`Project::start`], and waits for the run to end with `code`.
    #[track_caller]
    fn agent(&self, script: &str, flags: &str, code: i32) -> String {
        self.ended(self.start(script, flags), code)
    }

    /// Runs a chain to its end.
    #[track_caller]
    fn steps(&self, steps: &str, flags: &str, code: i32) -> String {
        self.ended(self.chain(steps, &format!("{} {flags}", self.flags)), code)
    }

    /// Submits a continuation. `run` may have flags after the id.
    #[track_caller]
    fn start_follow_up(&self, run: &str, script: &str) -> String {
        self.cohort(&format!("continue {run} 'DO probe; {script}'")).ok()
    }

    #[track_caller]
    fn follow_up(&self, run: &str, script: &str, code: i32) -> String {
        self.ended(self.start_follow_up(run, script), code)
    }

    #[track_caller]
    fn land(&self, arguments: &str, code: i32) -> String {
        self.ended(self.cohort(&format!("land {arguments}")).ok(), code)
    }

    #[track_caller]
    fn ended(&self, id: String, code: i32) -> String {
        self.wait(&id, code);
        id
    }

    #[track_caller]
    fn cancel(&self, id: &str) {
        self.cohort(&format!("cancel {id}")).ok();
        self.until_state(id, "cancelled");
    }

    #[track_caller]
    fn gc(&self) {
        self.cohort("gc --older-than 0").ok();
    }

    fn has_run(&self, id: &str) -> bool {
        self.run_file(id, "plan.json").exists()
    }

    #[track_caller]
    fn work(&self, id: &str) -> Value {
        self.cohort(&format!("status {id} --json")).json()["work"].take()
    }

    #[track_caller]
    fn assert_work(&self, id: &str, head: &str, state: &str, verified: bool) {
        let work = self.work(id);
        assert_eq!(json!([work["head"], work["state"], work["verified"]]), json!([head, state, verified]), "{work:#}");
    }

    /// The kind of each of its work's concerns.
    #[track_caller]
    fn concerns(&self, id: &str) -> Value {
        each(&self.work(id)["concerns"], "kind")
    }

    /// Writes and commits a TODO.md. Each task is its line, and the script that its agent runs.
    fn backlog(&self, tasks: &[(&str, &str)]) {
        let items = tasks.iter().map(|(line, script)| format!("- [ ] {line}\n  - DO probe; {script}\n"));
        self.write("TODO.md", format!("# Plan\n\n{}", items.collect::<String>()));
        self.sh("git add TODO.md && git commit -qm plan").ok();
    }

    /// Submits the backlog, and returns the ids of the runs that this starts.
    #[track_caller]
    fn each<const N: usize>(&self, flags: &str) -> [String; N] {
        let printed = self.cohort(&format!("run --each TODO.md {} {flags} live", self.flags)).ok();
        printed.lines().map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
    }

    #[track_caller]
    fn until_work(&self, id: &str, state: &str) {
        until(&format!("the work of {id} is {state}"), || self.work(id)["state"] == state);
    }

    /// The automatic landing that was submitted with the run `id`.
    fn landing_of(&self, id: &str) -> String {
        let plan: Value = serde_json::from_slice(&fs::read(self.run_file(id, "plan.json")).unwrap()).unwrap();
        plan["pieceOfWork"]["landing"]["run"].as_str().unwrap().into()
    }

    fn files_on_main(&self) -> String {
        self.sh("git ls-tree --name-only main | xargs").ok()
    }

    /// The names of the checks that have run since this was last asked, sorted.
    fn take_checks(&self) -> Vec<String> {
        let mut names = self.marks();
        names.sort();
        fs::write(self.path("marks"), "").unwrap();
        names
    }
}
