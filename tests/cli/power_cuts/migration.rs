//! Cuts the power while runs of an old format are being migrated.

use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::disk::Disks;
use super::{on_each_filesystem, world_for_a_disk};
use crate::formats::{assert_migrated, put_in_format_1};
use crate::support::*;

const RUNS: usize = 6;

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn a_power_cut_leaves_a_run_whole_in_one_format_or_the_other() {
    on_each_filesystem(|filesystem| {
        let world = world_for_a_disk();
        let mut disks = Disks::new(&world, filesystem);
        let mut random = Rng::with_seed(setting("POWER_SEED", 1));
        std::fs::create_dir_all(world.path("disk2/project")).unwrap();
        for _ in 0..setting("POWER_CUTS", 100) / 10 {
            let ids = [(); RUNS].map(|()| world.chain("[{run: echo kept}, {approve: go}]", ""));
            for id in &ids {
                world.wait(id, 3);
            }
            world.until_quiet();
            ids.iter().for_each(|id| put_in_format_1(&world, id));
            disks.sync();

            let approve_all = format!("for id in {}; do cohort approve $id & done; wait", ids.join(" "));
            let mut command = world.command("sh");
            let mut approving =
                command.args(["-c", &approve_all]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            // A migration is over too soon for a random moment to fall in it often.
            let watched = &ids[random.usize(..RUNS)];
            until("a migration is about to begin", || world.run_file(watched, "request-1").exists());
            std::thread::sleep(Duration::from_millis(random.u64(..40)));
            disks.cut();
            approving.wait().unwrap();

            for id in &ids {
                // It is refused if the first approval outlasted the cut.
                world.cohort(&format!("approve {id}"));
                let result = world.wait(id, 0);
                assert_eq!(result["results"][0]["output"], "kept\n");
                assert_eq!(each(&result, "attempts"), json!([1, 0]));
                assert_migrated(&world, id);
            }
        }
        world.until_quiet();
    });
}
