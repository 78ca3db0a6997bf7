//! Cuts all through a random graph of tasks that land by themselves, and through the submits that repeat it.

use std::fs;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Disks;
use super::{on_each_filesystem, world_for_a_disk};
use crate::support::*;
use crate::task_graph::TaskGraph;

const TASKS: usize = 6;
/// A task has nine retries, and each cut may take one.
const MOST_CUTS: u64 = 8;

/// Returns how many cuts it took.
fn work_through_cuts(world: &World, disks: &mut Disks, random: &mut Rng, graph: &TaskGraph) -> u64 {
    let mut cuts = 0;
    while cuts < MOST_CUTS && !graph.has_landed(world) {
        let mut submit = graph.start_submit(world, random.usize(2..=TASKS));
        // A submit's commit and the move of a branch are over too soon for a random moment to fall in them often.
        let (sign, longest_delay) = match random.usize(..4) {
            0 => ("disk1/state/backlog.new", 30),
            1 => ("disk1/state", 600),
            _ => ("project/.git/cohort-land-move", 150),
        };
        until("the moment is near", || world.path(sign).exists() || world.processes().is_empty());
        std::thread::sleep(Duration::from_millis(random.u64(..longest_delay)));
        disks.cut();
        submit.wait().unwrap();
        cuts += 1;
        graph.assert_no_tick_is_early(world);
        world.cohort("reconcile").ok();
    }
    cuts
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn through_power_cuts_each_task_lands_once_ticked_and_after_what_it_waits_for() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        let mut disks = Disks::new(&world, filesystem);
        let mut random = Rng::with_seed(setting("POWER_SEED", 1) * 2 + u64::from(filesystem == "xfs"));
        let mut cuts = 0;
        while cuts < setting("POWER_CUTS", 100) / 8 {
            fs::create_dir_all(world.path("disk2/project")).unwrap();
            world.sh("cd $WORLD; rm -rf disk1/state disk2/project marks; mkdir disk2/project").ok();
            let graph = TaskGraph::write(&world, &mut random, TASKS);
            disks.sync();
            cuts += work_through_cuts(&world, &mut disks, &mut random, &graph);
            graph.submit(&world);
            graph.wait_unaided(&world);
            graph.assert_each_landed_once(&world);
            world.sh("git fsck --no-dangling").ok();
        }
        println!("{filesystem}: {cuts} cuts of graphs of tasks");
    });
}
