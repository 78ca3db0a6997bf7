//! Cuts while requests are opened, mended, answered and merged. GitHub's own disk keeps its power.

use std::fs;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Disks;
use super::{on_each_filesystem, world_for_a_disk};
use crate::github::site::{GitHub, make_polls_due};
use crate::support::*;

const REQUESTS: u64 = 2;
/// A step has nine retries, and each cut may take one.
const MOST_CUTS_OF_A_STAGE: u64 = 3;

/// An agent that was cut off is only told to finish. A real one remembers its task, and this one looks it up.
const DO_AGAIN: &str = "grep -o 'echo [a-z]* > [a-z0-9]*' $COHORT_HOME/runs/$COHORT_RUN_ID/plan.json | sh";

/// Reconciles until `condition` holds, with cuts at first. Returns how many cuts that was.
fn cut_until(world: &World, disks: &mut Disks, random: &mut Rng, what: &str, condition: impl Fn() -> bool) -> u64 {
    let mut cuts = 0;
    until(what, || {
        make_polls_due(world);
        world.cohort("reconcile").ok();
        if cuts < MOST_CUTS_OF_A_STAGE {
            std::thread::sleep(Duration::from_millis(random.u64(..1500)));
            disks.cut();
            cuts += 1;
        }
        condition()
    });
    cuts
}

/// Returns how many cuts it took.
fn play(world: &World, disks: &mut Disks, random: &mut Rng) -> u64 {
    fs::create_dir_all(world.path("disk2/project")).unwrap();
    world.sh("cd $WORLD; rm -rf disk1/state disk2/project remote marks; mkdir disk2/project").ok();
    world.repository(&[("a", "1\n")]);
    // The remote and the list lie beside the project, as a test without disks has them.
    world.sh("ln -sfn $WORLD/remote $WORLD/disk2/remote; mkdir $WORLD/remote").ok();
    let github = GitHub::of(world);
    fs::write(world.path("mend"), DO_AGAIN).unwrap();
    world.write("../tasks.txt", "DO echo b > b\nDO echo c > c\n");
    disks.sync();

    world.run("--each ../tasks.txt --pr --retries 9 --verify true live");
    let requests = || 1..=REQUESTS;
    let mut cuts = cut_until(world, disks, random, "all are open", || github.pulls().len() as u64 == REQUESTS);
    requests().for_each(|number| github.comment(number, "alice", &format!("DO echo asked > asked{number}")));
    let is_answered = || requests().all(|number| !github.replies(number).is_empty());
    cuts += cut_until(world, disks, random, "all have a reply", is_answered);
    requests().for_each(|number| _ = github.squash(number));
    cuts += cut_until(world, disks, random, "all have ended", || world.sh("ls $COHORT_HOME/active").ok().is_empty());

    let merged = world.sh("git -C $WORLD/remote show main:asked1 main:asked2 main:b main:c | xargs").ok();
    assert_eq!(merged, "asked asked b c");
    assert_eq!((github.pulls().len(), github.replies(1).len(), github.replies(2).len()), (2, 1, 1));
    assert_has(world.cohort("wait --batch").ok(), &["2 of 2 merged"]);
    world.until_quiet();
    world.sh("git fsck --no-dangling").ok();
    cuts
}

#[test]
#[ignore = "needs root, loop devices, xfsprogs and gh"]
fn through_power_cuts_each_request_is_opened_once_and_each_comment_answered_once() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        let mut disks = Disks::new(&world, filesystem);
        let mut random = Rng::with_seed(setting("POWER_SEED", 1) * 2 + u64::from(filesystem == "xfs"));
        let mut cuts = 0;
        while cuts < setting("POWER_CUTS", 100) / 16 {
            cuts += play(&world, &mut disks, &mut random);
        }
        println!("{filesystem}: {cuts} cuts of followed requests");
    });
}
