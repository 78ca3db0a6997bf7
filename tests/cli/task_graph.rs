//! A random graph of tasks in a checklist, and what must hold of its branch whatever has been killed.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Child, Stdio};

use fastrand::Rng;

use crate::support::*;

/// Names its run, and writes into its own file which of the others' files it has found.
const TASK: &str = r#"#!/bin/sh
id=$(sed -n 's/.*Write done\/\(T[0-9]*\).*/\1/p')
mark "task $id $COHORT_RUN_ID"
mkdir -p done && found=$(ls done) && echo $found > "done/$id"
"#;

const FLAGS: &str = "--each TODO.md --land --retries 9 --verify 'mark passed $(git rev-parse HEAD)'";
const NOTE: &str = "\nA note that is not committed.\n";

type Ids = BTreeSet<String>;

/// How the user keeps the checklist.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kept {
    Committed,
    Edited,
    Untracked,
}

#[derive(Debug)]
pub struct TaskGraph {
    /// What each task waits for.
    after: BTreeMap<String, Ids>,
    text: String,
    kept: Kept,
}

impl TaskGraph {
    /// Makes the project a repository with a checklist of `count` tasks, in no order.
    pub fn write(world: &World, random: &mut Rng, count: usize) -> TaskGraph {
        let mut after = BTreeMap::new();
        let mut lines = Vec::new();
        for number in 0..count {
            let most = random.usize(..3);
            let needs: Vec<String> =
                random.choose_multiple(0..number, most).iter().map(|it| format!("T{it}")).collect();
            let waits = if needs.is_empty() { String::new() } else { format!(" (after {})", needs.join(", ")) };
            lines.push(format!("- [ ] T{number} Write done/T{number}{waits}\n"));
            after.insert(format!("T{number}"), needs.into_iter().collect());
        }
        random.shuffle(&mut lines);
        let text = format!("# Plan\n\n{}", lines.concat());
        let kept = [Kept::Committed, Kept::Edited, Kept::Untracked][random.usize(..3)];
        world.program("task", TASK);
        world.repository(&[("a", ""), (if kept == Kept::Untracked { "b" } else { "TODO.md" }, &text)]);
        let graph = TaskGraph { after, text, kept };
        world.write("TODO.md", graph.users_text());
        graph
    }

    fn users_text(&self) -> String {
        if self.kept == Kept::Edited { format!("{}{NOTE}", self.text) } else { self.text.clone() }
    }

    /// Each submit with a limit adds a landing, whose tasks wait for those of the earlier ones.
    pub fn start_submit(&self, world: &World, limit: usize) -> Child {
        let arguments = shlex::split(&format!("run {FLAGS} --limit {limit} -- task")).unwrap();
        world.command(BINARY).args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Returns the ids of the runs that this starts.
    #[track_caller]
    pub fn submit(&self, world: &World) -> String {
        world.run(&format!("{FLAGS} -- task"))
    }

    pub fn has_landed(&self, world: &World) -> bool {
        files(world, "main").len() == self.after.len()
    }

    /// Waits until nothing is running. It repairs nothing, so each run has to be woken by another.
    #[track_caller]
    pub fn wait_unaided(&self, world: &World) {
        // One scan can miss a process that is handing over to a new one.
        until("nothing is running", || (0..10).all(|_| world.processes().is_empty()));
        let active = world.sh("cd $COHORT_HOME/active; for id in $(ls); do cat ../runs/$id/status.json; done").stdout;
        assert!(self.has_landed(world) && active.is_empty(), "it is stuck: {self:?}\n{active}");
    }

    /// The user's file may be behind the branch for a moment, and is never ahead of it or otherwise changed.
    #[track_caller]
    pub fn assert_no_tick_is_early(&self, world: &World) {
        let text = world.read("TODO.md");
        assert_eq!(text.replace("[x]", "[ ]"), self.users_text(), "{self:?}");
        assert!(ticked(&text).is_subset(&files(world, "main")), "a task is ticked before it has landed:\n{text}");
    }

    /// Call this once nothing is running.
    #[track_caller]
    pub fn assert_each_landed_once(&self, world: &World) {
        let mut landed = Ids::new();
        for commit in world.sh("git rev-list --first-parent --reverse main").ok().lines() {
            let trailers = format!("git log -1 --format='%(trailers:key=Cohort-Task,valueonly)' {commit}");
            for trailer in world.sh(&trailers).ok().lines() {
                let id = trailer.strip_prefix("TODO.md#").unwrap();
                let found = world.sh(&format!("git show {commit}:done/{id}")).ok();
                let found: Ids = found.split_whitespace().map(str::to_owned).collect();
                assert!(self.after[id].is_subset(&found), "{id} started with only {found:?}: {self:?}");
                assert!(landed.insert(id.to_owned()), "{id} has landed twice");
            }
            assert_eq!(files(world, commit), landed, "the files and the trailers of {commit} disagree");
            if self.kept != Kept::Untracked {
                let text = world.sh(&format!("git show {commit}:TODO.md")).stdout;
                assert_eq!(ticked(&text), landed, "the ticks and the files of {commit} disagree");
                assert_eq!(text.replace("[x]", "[ ]"), self.text);
            }
        }
        assert!(landed.iter().eq(self.after.keys()), "only {landed:?} have landed");
        assert_eq!(world.read("TODO.md"), self.users_text().replace("[ ]", "[x]"), "{self:?}");
        let changed = match self.kept {
            Kept::Committed => "",
            Kept::Edited => " M TODO.md",
            Kept::Untracked => "?? TODO.md",
        };
        assert_eq!(world.sh("git status -s").ok(), changed);

        let marks: BTreeSet<String> = world.marks().into_iter().collect();
        let tips = world.sh("git rev-parse main; git reflog --format=%H main | head -n -1").ok();
        assert!(tips.lines().all(|tip| marks.contains(&format!("passed {tip}"))), "the branch has moved unchecked");
        for id in &landed {
            let runs = marks.iter().filter(|mark| mark.starts_with(&format!("task {id} "))).count();
            assert_eq!(runs, 1, "{id} was started in {runs} runs");
        }
        assert_eq!(self.submit(world), "", "a task that has landed starts again");
    }
}

/// The tasks whose files a commit has.
fn files(world: &World, commit: &str) -> Ids {
    let paths = world.sh(&format!("git ls-tree --name-only {commit} done/")).ok();
    paths.lines().map(|path| path.trim_start_matches("done/").to_owned()).collect()
}

fn ticked(text: &str) -> Ids {
    text.lines().filter_map(|line| line.strip_prefix("- [x] ")?.split(' ').next()).map(str::to_owned).collect()
}
