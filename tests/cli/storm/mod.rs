//! Random kills of cohort's own processes. `STORM_KILLS` sets how many, and `STORM_SEED` which.

mod backlog;
mod chains;
mod follower;

use crate::support::*;

/// Ten failed starts in a row rightly fail a run, and on a slow machine the storm would cause that many.
/// It holds off from here, which leaves room for a start that is counted between a look and a kill.
const HOLD_OFF_AT: u64 = 8;

fn is_near_giving_up(world: &World, id: &str) -> bool {
    std::fs::metadata(world.run_file(id, "starts")).is_ok_and(|count| count.len() >= HOLD_OFF_AT)
}

/// A child that was caught before its `exec` has its parent's arguments, or has by now become something else.
fn is_still(pid: i32, arguments: &str) -> bool {
    let has_them = |pid| processes::arguments(pid) == arguments;
    !processes::parent(pid).is_some_and(has_them) && has_them(pid)
}
