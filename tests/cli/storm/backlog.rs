//! Random kills over random graphs of tasks that land by themselves, and over the submits that repeat them.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::{SIGCONT, SIGKILL};

use super::{is_near_giving_up, is_still};
use crate::support::*;
use crate::task_graph::TaskGraph;

const TASKS: usize = 8;
/// More could rightly use up a task's retries, or the losses that a landing allows a batch.
const MOST_KILLS: u64 = 40;

/// Kills a supervisor, a keeper or a watchdog, or a submit. Returns how many kills that was.
fn kill_anything(world: &World, random: &mut Rng, graph: &TaskGraph) -> u64 {
    if random.usize(..6) == 0 {
        let mut submit = graph.start_submit(world, random.usize(1..TASKS));
        // Its commit is over too soon for a random moment to fall in it often.
        until("it writes", || world.path("state/backlog.new").exists() || submit.try_wait().unwrap().is_some());
        std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
        submit.kill().unwrap();
        return u64::from(submit.wait().unwrap().code().is_none());
    }
    if random.usize(..4) == 0 {
        world.cohort("reconcile").ok();
    }
    let mut active = fs::read_dir(world.path("state/active")).into_iter().flatten().flatten();
    if active.any(|mark| is_near_giving_up(world, &mark.file_name().to_string_lossy())) {
        return 0;
    }
    let mut victims = world.processes();
    victims.retain(|(pid, arguments)| arguments.starts_with("cohort __") && is_still(*pid, arguments));
    random.choice(victims).map(|(pid, _)| send(pid, SIGKILL)).into_iter().count() as u64
}

/// Kills a supervisor whose status has its pid. Before that, nobody would notice its death.
fn kill_a_supervisor(world: &World, random: &mut Rng) -> u64 {
    let mut victims = world.processes();
    victims.retain(|(_, arguments)| arguments.starts_with("cohort __supervise"));
    let Some((pid, arguments)) = random.choice(victims) else { return 0 };
    world.stop_together(&[pid]);
    let status = world.status(arguments.split_whitespace().next_back().unwrap());
    let is_guarded = status["state"] == "running" && status["pid"] == pid;
    send(pid, if is_guarded { SIGKILL } else { SIGCONT });
    u64::from(is_guarded)
}

/// Plays one graph after another. `play` returns how many kills it made.
fn storm(play: impl Fn(&World, &mut Rng, &TaskGraph) -> u64) {
    let mut random = Rng::with_seed(setting("STORM_SEED", 1));
    let mut kills = 0;
    let mut graphs = 0;
    while kills < setting("STORM_KILLS", 100) / 2 {
        let world = World::new();
        let graph = TaskGraph::write(&world, &mut random, TASKS);
        kills += play(&world, &mut random, &graph);
        graph.wait_unaided(&world);
        graph.assert_each_landed_once(&world);
        graphs += 1;
    }
    println!("{kills} kills over {graphs} graphs");
}

/// Has `kill` strike until all has landed, or it has struck often enough. Returns how many kills that was.
fn strike(world: &World, random: &mut Rng, graph: &TaskGraph, kill: impl Fn(&mut Rng) -> u64) -> u64 {
    let mut kills = 0;
    until("all has landed", || {
        kills += kill(random);
        graph.assert_no_tick_is_early(world);
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        kills >= MOST_KILLS || graph.has_landed(world)
    });
    kills
}

#[test]
fn with_only_supervisors_killed_every_task_lands_unaided() {
    storm(|world, random, graph| {
        assert!(graph.start_submit(world, random.usize(1..TASKS)).wait().unwrap().success());
        graph.submit(world);
        strike(world, random, graph, |random| kill_a_supervisor(world, random))
    });
}

#[test]
fn with_anything_killed_each_task_lands_once_ticked_and_after_what_it_waits_for() {
    storm(|world, random, graph| {
        let kills = strike(world, random, graph, |random| kill_anything(world, random, graph));
        graph.submit(world);
        world.cohort("reconcile").ok();
        kills
    });
}
