//! Cuts the power to a real filesystem under running chains. `POWER_CUTS` sets how many times for
//! each filesystem, and `POWER_SEED` the chains and the moments.
//!
//! A failure keeps the filesystem as `disk.img` among the test's files.

mod chains;
mod disk;
mod oracle;
mod round;

use std::fs;

use self::disk::Disk;
use self::oracle::Finding;
use self::round::Round;
use crate::agents::replaying;
use crate::support::*;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

/// The state, the project and the home are on the disk. The marks and the settings are not.
fn world_for_a_disk() -> World {
    let mut world = replaying();
    world.set("COHORT_HOME", world.path("disk/state").display());
    world.set("HOME", world.path("disk/home").display());
    fs::remove_dir(world.path("project")).unwrap();
    std::os::unix::fs::symlink("disk/project", world.path("project")).unwrap();
    chains::install_programs(&world);
    world
}

/// Plays rounds until one ends in a finding that is `wanted`, or the cuts are used up.
fn search(world: &World, filesystem: &str, wanted: fn(&Finding) -> bool) -> Option<String> {
    let mut random = fastrand::Rng::with_seed(setting("POWER_SEED", 1));
    let mut disk = Disk::new(world, filesystem);
    let (mut cuts, mut runs) = (0, 0);
    while cuts < setting("POWER_CUTS", 100) {
        let mut round = Round::start(world, &mut disk, &mut random);
        let finding = round.play().err();
        cuts += round.cuts.len() as u64;
        runs += 1;
        if let Some(finding) = finding.filter(wanted) {
            return Some(format!("{filesystem}, run {runs}, cut {:?}: {finding}", round.cuts));
        }
    }
    println!("{filesystem}: {cuts} cuts over {runs} runs");
    None
}

fn on_each_filesystem(test: fn(&str)) {
    std::thread::scope(|scope| {
        for filesystem in ["ext4", "xfs"] {
            scope.spawn(move || test(filesystem));
        }
    });
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn a_power_cut_loses_no_complete_work() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        if let Some(finding) = search(&world, filesystem, |_| true) {
            panic!("{finding}");
        }
    });
}

/// The control: it shows that the cuts are real, and that the oracle can see what they do.
#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn without_work_syncs_a_power_cut_loses_work() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        world.settings("syncWork = false");
        let finding = search(&world, filesystem, |finding| matches!(finding, Finding::LostWork(_)));
        println!("{}", finding.unwrap_or_else(|| panic!("nothing was lost on {filesystem}")));
    });
}
