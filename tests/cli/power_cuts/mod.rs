//! Cuts the power to a real filesystem under running chains. `POWER_CUTS` sets how many times for
//! each filesystem, and `POWER_SEED` the chains and the moments.
//!
//! A failure keeps the filesystems' images among the test's files.

mod backlog;
mod chains;
mod disk;
mod follower;
mod landing;
mod migration;
mod oracle;
mod round;

use std::fs;
use std::io::Write;

use self::disk::Disks;
use self::oracle::Finding;
use self::round::Round;
use crate::agents::replaying;
use crate::support::*;

/// The state, the project and the home are on the disks. The marks and the settings are not.
fn world_for_a_disk() -> World {
    let mut world = replaying();
    world.set("COHORT_HOME", world.path("disk1/state").display());
    world.set("HOME", world.path("disk3/home").display());
    fs::remove_dir(world.path("project")).unwrap();
    std::os::unix::fs::symlink("disk2/project", world.path("project")).unwrap();
    chains::install_programs(&world);
    world
}

/// Work is synced in one way on a quiet machine, and in another on a busy one.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Quiet,
    Busy,
}

/// The machine counts as busy for as long as this is open, since it has yet to write this to its disk.
fn unwritten_file(world: &World) -> fs::File {
    let mut file = tempfile::tempfile_in(world.path("tmp")).unwrap();
    file.write_all(&vec![1; 24 << 20]).unwrap();
    file
}

/// Plays rounds until one ends in a finding that is `wanted`, or the cuts are used up.
fn search(world: &World, filesystem: &str, load: Load, wanted: fn(&Finding) -> bool) -> Option<String> {
    let mut random = fastrand::Rng::with_seed(setting("POWER_SEED", 1) * 2 + load as u64);
    let mut disk = Disks::new(world, filesystem);
    let (mut cuts, mut runs) = (0, 0);
    while cuts < setting("POWER_CUTS", 100) / 2 {
        let _unwritten = (load == Load::Busy).then(|| unwritten_file(world));
        let mut round = Round::start(world, &mut disk, &mut random);
        let finding = round.play().err();
        cuts += round.cuts.len() as u64;
        runs += 1;
        if let Some(finding) = finding.filter(wanted) {
            return Some(format!("{filesystem}, {load:?}, run {runs}, cut {:?}: {finding}", round.cuts));
        }
    }
    println!("{filesystem}, {load:?}: {cuts} cuts over {runs} runs");
    None
}

fn on_each_filesystem(test: impl Fn(&str) + Sync) {
    let test = &test;
    std::thread::scope(|scope| {
        for filesystem in ["ext4", "xfs"] {
            scope.spawn(move || test(filesystem));
        }
    });
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn a_power_cut_loses_no_complete_work() {
    for load in [Load::Quiet, Load::Busy] {
        on_each_filesystem(|filesystem| {
            let world = world_for_a_disk();
            if let Some(finding) = search(&world, filesystem, load, |_| true) {
                panic!("{finding}");
            }
        });
    }
}

/// The control: it shows that the cuts are real, and that the oracle can see what they do.
#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn without_work_syncs_a_power_cut_loses_work() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        world.settings("syncWork = false");
        let finding = search(&world, filesystem, Load::Quiet, |finding| matches!(finding, Finding::LostWork(_)));
        println!("{}", finding.unwrap_or_else(|| panic!("nothing was lost on {filesystem}")));
    });
}
