//! Cuts around the swap of a branch and the update of its checkout, and around the submit of a list.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Disks;
use super::{on_each_filesystem, world_for_a_disk};
use crate::landing::assert_tidy;
use crate::support::*;

const RUNS: usize = 6;

fn start_afresh(world: &World, disks: &Disks) {
    world.kill_everything();
    fs::create_dir_all(world.path("disk2/project")).unwrap();
    world.sh("cd $WORLD; rm -rf disk1/state disk2/project marks; mkdir disk2/project").ok();
    let lines: String = (0..=RUNS).map(|line| format!("<{line}>\n-\n-\n")).collect();
    world.repository(&[("a", &lines)]);
    world.write("list", (1..=RUNS).map(|task| format!("{task}\n")).collect::<String>());
    disks.sync();
}

/// Returns the ids, in order.
fn submit_through_a_cut(world: &World, disks: &mut Disks, random: &mut Rng) -> String {
    let submit = "cohort run --each list --key k --worktree --retries 9 -- sh -c 'read n; sed -i \"s/<$n>/done/\" a; echo $n > $n'";
    let mut first =
        world.command("sh").args(["-c", submit]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(Duration::from_millis(random.u64(20..120)));
    let had_succeeded = first.try_wait().unwrap().is_some_and(|status| status.success());
    disks.cut();
    first.wait().unwrap();
    let runs = world.sh("cohort reconcile > /dev/null; cohort list --json").json().as_array().unwrap().len();
    assert!(runs == RUNS || runs == 0 && !had_succeeded, "{runs} runs were submitted");
    let ids = world.sh(submit).ok().replace('\n', " ");
    world.cohort(&format!("wait {ids}")).ok();
    ids
}

/// What a command has reported of a piece of work is on disk, and so is the mark that keeps it in view.
fn dismiss_through_a_cut(world: &World, disks: &mut Disks, ids: &str) {
    let first = ids.split(' ').next().unwrap();
    for (flag, state) in [("", "dismissed"), ("--undo", "ready")] {
        world.cohort(&format!("dismiss {first} {flag}")).ok();
        disks.cut();
        assert_eq!(world.cohort(&format!("status {first} --json")).json()["work"]["state"], state);
    }
    assert_has(world.cohort("status").ok(), &ids.split(' ').collect::<Vec<_>>());
}

/// Returns how many cuts it took.
fn land_through_cuts(world: &World, disks: &mut Disks, random: &mut Rng, ids: &str) -> u64 {
    world.sh("sed -i 's/<0>/mine/' a; echo staged > s; git add s").ok();
    disks.sync();
    let mode = if random.bool() { "--one-by-one" } else { "" };
    let id = world.cohort(&format!("land {ids} {mode} --verify 'mark $(git rev-parse HEAD)'")).ok();
    let mut cuts = 0;
    // A landing gives up on a batch that is lost too often in a row.
    while world.cohort(&format!("status {id} --json")).json()["endedAt"].is_null() && cuts < 12 {
        // The move is over too soon for a random moment to fall in it often.
        until("the branch is about to move", || {
            world.path("project/.git/cohort-land-move").exists() || world.processes().is_empty()
        });
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        disks.cut();
        cuts += 1;
        assert!(world.read("a").starts_with("mine\n") && world.read("s") == "staged\n", "an edit was lost");
    }
    world.wait(&id, 0);
    cuts
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn through_power_cuts_each_change_lands_once_and_checked() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        let (mut disks, mut cuts) = (Disks::new(&world, filesystem), 0);
        let mut random = Rng::with_seed(setting("POWER_SEED", 1));
        while cuts < setting("POWER_CUTS", 100) / 4 {
            start_afresh(&world, &disks);
            let ids = submit_through_a_cut(&world, &mut disks, &mut random);
            dismiss_through_a_cut(&world, &mut disks, &ids);
            cuts += 3 + land_through_cuts(&world, &mut disks, &mut random, &ids);
            world.until_quiet();
            assert_eq!(world.sh("git log --reverse --format=%s | xargs").ok(), "first 1 2 3 4 5 6");
            let tips = world.sh("git rev-parse main; git reflog --format=%H main | head -n -1").ok();
            assert!(tips.lines().all(|tip| world.marks().iter().any(|passed| passed == tip)));
            for id in ids.split(' ') {
                let work = &world.cohort(&format!("status {id} --json")).json()["work"];
                assert!(work["state"] == "landed" && work["verified"] == true, "{work}");
                world.sh(&format!("git merge-base --is-ancestor {} main", work["commit"])).ok();
            }
            assert_eq!(
                world.sh("git fsck --no-dangling; git status -s; grep -c done a").ok(),
                " M a\nA  s\n?? list\n6"
            );
            // A cut may fall while a submit writes this ref, which nothing writes again.
            world.sh("rm -f .git/refs/cohort/*/run.lock").ok();
            assert_tidy(&world);
        }
        println!("{filesystem}: {cuts} cuts of lists and landings");
    });
}
