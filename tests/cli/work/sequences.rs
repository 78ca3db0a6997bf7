//! Random commands are played in two projects, and only one of them also gets the `rm`s and `gc`s. The two must agree
//! on the branch, on the checks that run, and on all the work that remains.
//!
//! `WORK_CASES` sets how many sequences, `WORK_MOVES` how long each is, and `WORK_SEED` the first one's seed.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use serde_json::Value;

use super::Project;
use crate::support::*;

/// Every agent runs this, so that the move and not the task decides what a rerun or a resumed agent does.
const TURN: &str = "#!/bin/sh\nprobe; sh -c \"$(cat \"$WORLD/turn\")\"\n";

/// In `command`, `@N` is the run that was started as the `N`th, from 0.
#[derive(Debug)]
struct Move {
    command: String,
    /// What an agent does if the command has one take a turn.
    turn: String,
}

/// One of the two projects.
struct Side {
    project: Project,
    /// In the order in which they were started, less the landings.
    runs: Vec<String>,
}

/// What can be seen after a move, with nothing in it that differs between two projects by chance.
#[derive(Debug)]
struct View {
    code: i32,
    checks: Vec<String>,
    /// The tree of each commit of the branch.
    trees: String,
    /// By the number of the run.
    runs: BTreeMap<usize, RunView>,
}

#[derive(Debug, PartialEq)]
struct RunView {
    state: String,
    work: Value,
}

impl Side {
    fn new(is_confined: bool) -> Side {
        let project = Project::new(is_confined);
        project.program("turn", TURN);
        Side { project, runs: Vec::new() }
    }

    fn play(&mut self, Move { command, turn }: &Move) -> View {
        let project = &self.project;
        fs::write(project.path("turn"), turn).unwrap();
        let id_of =
            |word: &str| word.strip_prefix('@').map(|number| self.runs[number.parse::<usize>().unwrap()].clone());
        let named = command.split(' ').find_map(id_of).unwrap_or_default();
        let words: Vec<String> = command.split(' ').map(|word| id_of(word).unwrap_or(word.into())).collect();
        let verb = words[0].as_str();
        let output = match verb {
            "run" => project.try_chain(&chain(self.runs.len()), &format!("{} {}", project.flags, words[1..].join(" "))),
            "release" => project.sh(&format!("touch ../{named}.open")),
            _ => project.cohort(&words.join(" ")),
        };
        assert!(output.code <= 2, "{command}: {output:?}");
        let started = output.stdout.trim();
        match verb {
            _ if output.code != 0 => {}
            "run" | "continue" | "rerun" => {
                self.runs.push(started.to_owned());
                self.until_ended_or_held(started);
            }
            "resume" => self.until_ended_or_held(&named),
            "land" => _ = project.cohort(&format!("wait {started} --timeout 100s")),
            "cancel" | "release" => {
                project
                    .sh(&format!("cohort wait {named} --timeout 100s; rm -f ../{named}.open ../{named}.reached"))
                    .ok();
            }
            _ => {}
        }
        self.view(output.code)
    }

    fn until_ended_or_held(&self, id: &str) {
        let is_held = || self.project.path(&format!("{id}.reached")).exists();
        let is_quiet = |step: &Value| {
            let is_member = step["run"].as_str().is_some_and(|script| script.starts_with("touch member"));
            !is_member || step["status"] == "complete"
        };
        until("it ends, or only its agent is left and is at its gate", || {
            let (is_held, status) = (is_held(), self.project.status(id));
            let steps = status["steps"].as_array().unwrap();
            status["endedAt"].is_number() || is_held && steps[0]["pid"].is_number() && steps.iter().all(is_quiet)
        });
    }

    fn view(&self, code: i32) -> View {
        let log = self.project.sh("git log --first-parent --format='%H %T' main").ok();
        let commits: Vec<(&str, &str)> = log.lines().map(|line| line.split_once(' ').unwrap()).collect();
        let mut listed = self.project.cohort("list --json").ok().replace(&self.project.env["WORLD"], "");
        for (number, id) in self.runs.iter().enumerate() {
            listed = listed.replace(id, &format!("@{number}"));
        }
        for (commit, tree) in &commits {
            listed = listed.replace(commit, tree);
        }
        let run_view = |run: &Value| {
            let number = run["runId"].as_str()?.strip_prefix('@')?.parse().ok()?;
            assert!(run["work"].is_object(), "{run:#}");
            Some((number, RunView { state: run["state"].as_str()?.to_owned(), work: run["work"].clone() }))
        };
        View {
            code,
            checks: self.project.take_checks(),
            trees: commits.iter().map(|(_, tree)| format!("{tree} ")).collect(),
            runs: serde_json::from_str::<Vec<Value>>(&listed).unwrap().iter().filter_map(run_view).collect(),
        }
    }
}

/// Two of the three shapes have a check that is not the agent's own, which a continuation must carry.
fn chain(number: usize) -> String {
    let agent = format!("{{agent: live, task: DO turn, verify: check own-{number}}}");
    match number % 3 {
        0 => format!("[{agent}, {{run: 'true', verify: check shared}}]"),
        1 => format!("[{agent}]"),
        _ => format!("[{{parallel: [{agent}, {{run: touch member-{number}, verify: check shared}}], worktree: true}}]"),
    }
}

/// It names only runs that `tidy` still has.
fn draw(random: &mut Rng, number: usize, tidy: &BTreeMap<usize, RunView>) -> Move {
    let edit = match random.usize(..12) {
        0..4 => "true".to_owned(),
        4..9 => format!("rm -f breaks-*; touch file-{number}"),
        9..11 => format!("echo {number} > a"),
        _ => "touch breaks-shared".to_owned(),
    };
    let end = ["true", "true", "true", "cohort return --failed no", "gate $COHORT_RUN_ID"][random.usize(..5)];
    let mut commands = vec!["run --worktree task".to_owned(); 1];
    for (run, view) in tidy {
        let mut offer = |weight: usize, command: &str| {
            commands.extend(std::iter::repeat_n(command.replace("ID", &format!("@{run}")), weight));
        };
        if tidy.len() > 1 {
            offer(2, "gc --older-than 0");
            offer(2, "rm ID");
        }
        offer(1, if view.work["state"] == "dismissed" { "dismiss ID --undo" } else { "dismiss ID" });
        if view.state == "running" {
            offer(4, "cancel ID");
            offer(2, "release ID");
            continue;
        }
        let is_working = tidy.values().any(|other| other.state == "running" && other.work["id"] == view.work["id"]);
        offer(if is_working { 1 } else { 4 }, "continue ID 'DO turn'");
        offer(1, ["rerun ID", "rerun ID --from 1"][random.usize(..2)]);
        if view.state != "complete" {
            offer(3, ["resume ID", "resume ID -m 'DO turn'", "resume ID -m 'DO turn'"][random.usize(..3)]);
        }
        // A landing would wait for work that is held at its gate.
        if !is_working {
            offer(if view.work["state"] == "ready" { 3 } else { 1 }, "land ID");
        }
        if view.work["verified"] == true && view.work["state"] == "ready" {
            offer(1, "land --ready");
        }
    }
    Move { command: commands.swap_remove(random.usize(..commands.len())), turn: format!("{edit}; {end}") }
}

/// The two projects, and what each showed last.
struct Pair {
    full: Side,
    tidy: Side,
    all: BTreeMap<usize, RunView>,
    remaining: BTreeMap<usize, RunView>,
    /// The moves so far, for a failure to show.
    story: String,
}

impl Pair {
    fn play(&mut self, next: &Move) {
        self.story += &format!("{}    (turn: {})\n", next.command, next.turn);
        if next.command.starts_with("rm") || next.command.starts_with("gc") {
            self.remove(next);
        } else {
            self.play_both(next);
        }
        for (run, view) in &self.remaining {
            assert_eq!(view, &self.all[run], "{}@{run} differs", self.story);
        }
        let states: Vec<String> = self.remaining.iter().map(|(run, view)| format!("@{run} {}", view.state)).collect();
        self.story += &format!("    {}\n", states.join(", "));
    }

    fn remove(&mut self, next: &Move) {
        let left = self.tidy.play(next).runs;
        for (run, view) in self.remaining.iter().filter(|(run, _)| !left.contains_key(run)) {
            let is_in_view = left.values().any(|other| other.work["id"] == view.work["id"]);
            let is_settled = ["landed", "applied", "dismissed"].iter().any(|state| view.work["state"] == *state);
            let was_named = next.command.starts_with("rm") && view.work["state"] != "ready";
            assert!(is_in_view || is_settled || was_named, "{}the task of @{run} is lost", self.story);
        }
        self.remaining = left;
    }

    fn play_both(&mut self, next: &Move) {
        let Pair { full, tidy, story, .. } = self;
        let (expected, found) = std::thread::scope(|scope| {
            let expected = scope.spawn(|| full.play(next));
            let found = tidy.play(next);
            (expected.join().unwrap(), found)
        });
        assert_eq!(found.code, expected.code, "{story}");
        assert_eq!(found.checks, expected.checks, "{story}");
        assert_eq!(found.trees, expected.trees, "{story}");
        self.all = expected.runs;
        self.remaining = found.runs;
    }

    /// Gives `verb` each remaining run that `is_wanted`.
    fn play_each(&mut self, verb: &str, is_wanted: impl Fn(usize, &RunView) -> bool) {
        let wanted = self.remaining.iter().filter(|(run, view)| is_wanted(**run, view));
        let commands: Vec<String> = wanted.map(|(run, _)| format!("{verb} @{run}")).collect();
        commands.into_iter().for_each(|command| self.play(&Move { command, turn: String::new() }));
    }
}

/// It ends by landing all that is ready. Returns how many runs were removed.
fn play_sequence(seed: u64, is_confined: bool) -> usize {
    let mut random = Rng::with_seed(seed);
    let mut pair = Pair {
        full: Side::new(is_confined),
        tidy: Side::new(is_confined),
        all: BTreeMap::new(),
        remaining: BTreeMap::new(),
        story: format!("WORK_SEED={seed}\n"),
    };
    for number in 0..setting("WORK_MOVES", 16) as usize {
        pair.play(&draw(&mut random, number, &pair.remaining));
    }
    pair.play_each("cancel", |_, view| view.state == "running");
    pair.play(&Move { command: "gc --older-than 0".into(), turn: String::new() });
    pair.play_each("land", |run, view| view.work["state"] == "ready" && view.work["head"] == format!("@{run}"));
    if is_confined {
        pair.full.project.assert_all_was_confined();
        pair.tidy.project.assert_all_was_confined();
    }
    pair.all.len() - pair.remaining.len()
}

fn play_sequences(usual_cases: u64, is_confined: bool) {
    let first = setting("WORK_SEED", 1);
    let seeds = first..first + setting("WORK_CASES", usual_cases);
    let removed: usize = seeds.map(|seed| play_sequence(seed, is_confined)).sum();
    assert!(removed > 0, "no run was removed, so nothing was shown");
}

#[test]
fn removals_change_nothing_for_the_work_that_remains() {
    play_sequences(3, false);
}

#[test]
#[ignore = "needs bubblewrap"]
fn removals_change_nothing_for_confined_work() {
    play_sequences(1, true);
}
